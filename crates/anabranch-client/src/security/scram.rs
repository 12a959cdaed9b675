//! The client's side of SCRAM (RFC 5802), without I/O.
//!
//! **Invariant:** a login succeeds only once the broker has proved that it knows the password too.
//!
//! Like Kafka, it uses names and passwords as they are, without SASLprep.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::rand::{SecureRandom, SystemRandom};
use ring::{digest, hmac, pbkdf2};

use super::Secret;

/// Fewer would let a false broker guess the password cheaply; more would let it burn our time.
const ITERATIONS: RangeInclusive<u32> = 4096..=1_000_000;
const NONCE_BYTES: usize = 24;
/// For a new password, as in Kafka's tools. Every login pays for them.
const ITERATIONS_NEW: NonZeroU32 = NonZeroU32::new(4096).expect("not zero");

pub(crate) struct Hash {
    pub(crate) mechanism: &'static str,
    hmac: &'static hmac::Algorithm,
    pbkdf2: &'static pbkdf2::Algorithm,
}

impl Hash {
    fn salted(&self, password: &str, salt: &[u8], iterations: NonZeroU32) -> Vec<u8> {
        let mut salted = vec![0; self.hmac.digest_algorithm().output_len()];
        pbkdf2::derive(*self.pbkdf2, iterations, salt, password.as_bytes(), &mut salted);
        salted
    }
}

impl std::fmt::Debug for Hash {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.mechanism)
    }
}

pub(crate) static SHA_256: Hash =
    Hash { mechanism: "SCRAM-SHA-256", hmac: &hmac::HMAC_SHA256, pbkdf2: &pbkdf2::PBKDF2_HMAC_SHA256 };
pub(crate) static SHA_512: Hash =
    Hash { mechanism: "SCRAM-SHA-512", hmac: &hmac::HMAC_SHA512, pbkdf2: &pbkdf2::PBKDF2_HMAC_SHA512 };

/// A new password as a broker is told it.
pub(crate) struct SaltedPassword {
    pub(crate) salt: Vec<u8>,
    pub(crate) iterations: i32,
    pub(crate) bytes: Vec<u8>,
}

impl SaltedPassword {
    /// This takes milliseconds of CPU, by design.
    pub(crate) fn new(hash: &Hash, password: &str) -> Result<Self, &'static str> {
        if password.is_empty() {
            return Err("the password is empty");
        }
        let salt = salt(nonce()?);
        let bytes = hash.salted(password, &salt, ITERATIONS_NEW);
        Ok(Self { salt, iterations: ITERATIONS_NEW.get().cast_signed(), bytes })
    }
}

/// 130 random bits in base 36, like the salts of Kafka's tools and those that a broker makes up for unknown users.
/// Anyone can ask for a user's salt, so one of another shape would tell that the user exists.
fn salt(random: [u8; NONCE_BYTES]) -> Vec<u8> {
    let number = |bytes: &[u8]| bytes.iter().fold(0, |number, byte| (number << 8) | u128::from(*byte));
    let (high, low) = random.split_at(size_of::<u128>());
    // The last digit is drawn alone, since 2^130 / 36 is 2^128 / 9 and so fits.
    let leading = std::iter::successors(Some(number(high) / 9), |rest| Some(rest / 36).filter(|rest| *rest > 0));
    let digits = [number(low)].into_iter().chain(leading).filter_map(|rest| char::from_digit((rest % 36) as u32, 36));
    let mut salt = Vec::from_iter(digits.map(|digit| digit as u8));
    salt.reverse();
    salt
}

fn nonce() -> Result<[u8; NONCE_BYTES], &'static str> {
    let mut nonce = [0; NONCE_BYTES];
    SystemRandom::new().fill(&mut nonce).map_err(|_| "the system gives no random numbers")?;
    Ok(nonce)
}

/// A login that waits for the broker's challenge.
pub(crate) struct Scram {
    hash: &'static Hash,
    password: Secret,
    nonce: String,
    first_bare: String,
}

/// A login that waits for the broker's signature.
pub(crate) struct Proved {
    server_key: hmac::Key,
    transcript: String,
}

impl Scram {
    pub(crate) fn start(hash: &'static Hash, username: &str, password: &Secret) -> Result<Self, &'static str> {
        Ok(Self::with_nonce(hash, username, password, BASE64_STANDARD.encode(nonce()?)))
    }

    fn with_nonce(hash: &'static Hash, username: &str, password: &Secret, nonce: String) -> Self {
        let first_bare = format!("n={},r={nonce}", username.replace('=', "=3D").replace(',', "=2C"));
        Self { hash, password: password.clone(), nonce, first_bare }
    }

    pub(crate) fn first_message(&self) -> String {
        format!("n,,{}", self.first_bare)
    }

    /// Answers the challenge. This takes milliseconds of CPU, by design.
    pub(crate) fn prove(self, challenge: &[u8]) -> Result<(String, Proved), &'static str> {
        const MALFORMED: &str = "the broker's SCRAM challenge is malformed";
        let challenge = str::from_utf8(challenge).map_err(|_| MALFORMED)?;
        let mut fields = challenge.split(',');
        let mut field = |name| fields.next().and_then(|field| field.strip_prefix(name)).ok_or(MALFORMED);
        let nonce = field("r=")?;
        let salt = BASE64_STANDARD.decode(field("s=")?).map_err(|_| MALFORMED)?;
        let iterations: NonZeroU32 = field("i=")?.parse().map_err(|_| MALFORMED)?;
        if !nonce.starts_with(&self.nonce) {
            return Err("the broker's SCRAM nonce does not continue ours");
        }
        if !ITERATIONS.contains(&iterations.get()) {
            return Err("the broker asks for fewer than 4,096 or more than 1,000,000 SCRAM iterations");
        }

        let algorithm = self.hash.hmac.digest_algorithm();
        let key = |bytes: &[u8]| hmac::Key::new(*self.hash.hmac, bytes);
        let salted = self.hash.salted(self.password.expose(), &salt, iterations);
        let client_key = hmac::sign(&key(&salted), b"Client Key");
        let stored_key = digest::digest(algorithm, client_key.as_ref());
        let unproved = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{unproved}", self.first_bare);
        let signature = hmac::sign(&key(stored_key.as_ref()), transcript.as_bytes());
        let proof: Vec<u8> = client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        let server_key = key(hmac::sign(&key(&salted), b"Server Key").as_ref());
        Ok((format!("{unproved},p={}", BASE64_STANDARD.encode(proof)), Proved { server_key, transcript }))
    }
}

impl Proved {
    pub(crate) fn verify(&self, answer: &[u8]) -> Result<(), &'static str> {
        let field = answer.split(|byte| *byte == b',').next().and_then(|field| field.strip_prefix(b"v="));
        let signature = field.and_then(|field| BASE64_STANDARD.decode(field).ok()).unwrap_or_default();
        hmac::verify(&self.server_key, self.transcript.as_bytes(), &signature)
            .map_err(|_| "the broker did not prove that it knows the password")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";

    fn start(username: &str) -> Scram {
        Scram::with_nonce(&SHA_256, username, &Secret("pencil".into()), NONCE[..20].into())
    }

    #[test]
    fn the_example_of_rfc_7677_logs_in_and_a_false_signature_does_not() {
        let scram = start("user");
        assert_eq!(scram.first_message(), "n,,n=user,r=rOprNGfwEbeRWgbNEkqO");
        let (message, proved) = scram.prove(format!("r={NONCE},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096").as_bytes()).unwrap();
        assert_eq!(message, format!("c=biws,r={NONCE},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        proved.verify(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=").unwrap();
        for bad in ["v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=", "v=", "e=invalid-proof", ""] {
            assert!(proved.verify(bad.as_bytes()).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_bad_challenge_is_refused() {
        let rests = ["s=AA==,i=4095", "s=AA==,i=1000001", "s=AA==,i=0", "s=!,i=4096", "s=AA=="];
        for bad in rests.map(|rest| format!("r={NONCE},{rest}")).into_iter().chain(["r=x,s=AA==,i=4096".into()]) {
            assert!(start("user").prove(bad.as_bytes()).is_err(), "{bad}");
        }
    }

    #[test]
    fn separators_in_a_name_are_escaped() {
        assert!(start("a=b,c").first_message().starts_with("n,,n=a=3Db=2Cc,r="));
    }
}
