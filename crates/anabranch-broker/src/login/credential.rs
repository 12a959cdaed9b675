//! What is kept of a password (RFC 5802): enough to check it, and not enough to log in with.
//!
//! Like Kafka, it takes passwords as they are, without SASLprep.

use std::fmt;
use std::num::NonZeroU32;

use ring::rand::{SecureRandom, SystemRandom};
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

/// The least that Kafka takes, and what its tools use.
pub(super) const ITERATIONS: u32 = 4096;
const WORD_BYTES: usize = 17;

/// The discriminants are the codes on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ScramHash {
    Sha256 = 1,
    Sha512 = 2,
}

impl ScramHash {
    pub(super) const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub(crate) fn from_code(code: i32) -> Option<Self> {
        Self::ALL.into_iter().find(|hash| *hash as i32 == code)
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|hash| hash.name() == name)
    }

    /// Its mechanism's.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        }
    }

    pub(crate) fn output_len(self) -> usize {
        self.algorithms().0.digest_algorithm().output_len()
    }

    pub(super) fn sign(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithms().0, key), message).as_ref().into()
    }

    fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithms().0.digest_algorithm(), bytes).as_ref().into()
    }

    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Self::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Credential {
    pub(crate) hash: ScramHash,
    pub(crate) salt: Vec<u8>,
    pub(crate) iterations: u32,
    pub(crate) stored_key: Vec<u8>,
    pub(crate) server_key: Vec<u8>,
}

impl Credential {
    pub(crate) fn from_salted_password(hash: ScramHash, salt: &[u8], iterations: u32, salted: &[u8]) -> Self {
        let stored_key = hash.digest(&hash.sign(salted, b"Client Key"));
        Self { hash, salt: salt.into(), iterations, stored_key, server_key: hash.sign(salted, b"Server Key") }
    }

    /// Takes milliseconds of CPU, by design.
    pub(super) fn from_password(hash: ScramHash, salt: &[u8], iterations: u32, password: &str) -> Self {
        let (mut salted, rounds) = (vec![0; hash.output_len()], NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN));
        pbkdf2::derive(hash.algorithms().1, rounds, salt, password.as_bytes(), &mut salted);
        Self::from_salted_password(hash, salt, iterations, &salted)
    }

    /// Takes as long as [`Self::from_password`].
    pub(super) fn is_of_password(&self, password: &str) -> bool {
        Self::from_password(self.hash, &self.salt, self.iterations, password).stored_key.ct_eq(&self.stored_key).into()
    }

    pub(super) fn is_proved_by(&self, proof: &[u8], transcript: &[u8]) -> bool {
        let signature = self.hash.sign(&self.stored_key, transcript);
        let client_key = Vec::from_iter(proof.iter().zip(&signature).map(|(a, b)| a ^ b));
        proof.len() == signature.len() && bool::from(self.hash.digest(&client_key).ct_eq(&self.stored_key))
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.hash.name())
    }
}

/// A new salt, nonce or key.
pub(super) fn random_word() -> String {
    let mut bytes = [0; WORD_BYTES];
    SystemRandom::new().fill(&mut bytes).expect("the system gives random numbers");
    word(&bytes)
}

/// 130 of the first bits in base 36. The salts of Kafka's own tools look so, and a salt must not tell who made it.
pub(super) fn word(bytes: &[u8]) -> String {
    let mut number = bytes[..WORD_BYTES].to_vec();
    number[0] &= 0b11;
    let mut digits = Vec::new();
    while number.iter().any(|byte| *byte != 0) {
        let remainder = number.iter_mut().fold(0, |carry, byte| {
            let value = (carry << 8) | u32::from(*byte);
            *byte = (value / 36) as u8;
            value % 36
        });
        digits.extend(char::from_digit(remainder, 36));
    }
    digits.into_iter().rev().collect()
}
