//! The server's side of SCRAM (RFC 5802), without I/O. It hashes no password, so it costs microseconds.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::scram_messages::{ClientFinal, ClientFirst};
use super::verdict::Failure;
use super::{ScramHash, Users};

/// A login that waits for the client's proof.
pub(super) struct Challenged {
    hash: ScramHash,
    pub(super) user: String,
    header: String,
    nonce: String,
    /// Both first messages.
    transcript: String,
}

impl Challenged {
    /// Also gives the challenge to send.
    pub(super) fn new(hash: ScramHash, message: &[u8], users: &Users, nonce: &str) -> Result<(Self, String), Failure> {
        let first = ClientFirst::parse(message).map_err(Failure::malformed)?;
        let credential = users.credential_or_decoy(&first.user, hash);
        let nonce = format!("{}{nonce}", first.nonce);
        let challenge = format!("r={nonce},s={},i={}", BASE64_STANDARD.encode(&credential.salt), credential.iterations);
        let transcript = format!("{},{challenge}", first.bare);
        Ok((Self { hash, user: first.user, header: first.header.into(), nonce, transcript }, challenge))
    }

    /// Gives the server's own proof. The credential is looked up again, since it may have been revoked meanwhile.
    pub(super) fn check(&self, message: &[u8], users: &Users) -> Result<String, Failure> {
        let last = ClientFinal::parse(message).map_err(|why| Failure::malformed(why).of(&self.user))?;
        // Before 2.6.1, librdkafka sends its own part of the nonce twice.
        if last.header != self.header.as_bytes() || !last.nonce.ends_with(&self.nonce) {
            return Err(Failure::malformed("it does not continue this login").of(&self.user));
        }
        let credential = users.credential_or_decoy(&self.user, self.hash);
        let transcript = format!("{},{}", self.transcript, last.unproved);
        if !credential.is_proved_by(&last.proof, transcript.as_bytes()) {
            return Err(Failure::wrong_password(&self.user));
        }
        Ok(format!("v={}", BASE64_STANDARD.encode(self.hash.sign(&credential.server_key, transcript.as_bytes()))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::login::Credential;

    const FIRST: &str = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
    const OURS: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const LAST: &str =
        "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

    fn users() -> Users {
        let (mut users, salt) = (Users::default(), BASE64_STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap());
        users.set("user", vec![Credential::from_password(ScramHash::Sha256, &salt, 4096, "pencil")]);
        users
    }

    fn challenge(first: &str, users: &Users) -> Result<(Challenged, String), Failure> {
        Challenged::new(ScramHash::Sha256, first.as_bytes(), users, OURS)
    }

    #[test]
    fn the_example_of_rfc_7677_logs_in_and_nothing_near_it_does() {
        let users = users();
        let (login, sent) = challenge(FIRST, &users).unwrap();
        assert_eq!(sent, format!("r=rOprNGfwEbeRWgbNEkqO{OURS},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096"));
        assert_eq!(login.check(LAST.as_bytes(), &users).unwrap(), "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        for at in 0..LAST.len() {
            let mut changed = LAST.as_bytes().to_vec();
            changed[at] ^= 1;
            assert!(login.check(&changed, &users).is_err() && login.check(&changed[..at], &users).is_err(), "{at}");
        }
        assert!(login.check(LAST.as_bytes(), &Users::default()).is_err(), "the user was deleted meanwhile");
        let (another, _) = Challenged::new(ScramHash::Sha256, FIRST.as_bytes(), &users, "other").unwrap();
        assert!(another.check(LAST.as_bytes(), &users).is_err(), "a replay");
    }

    #[test]
    fn a_first_message_is_read_strictly() {
        let user = |first| challenge(first, &Users::default()).ok().map(|(login, _)| login.user);
        assert_eq!(user("y,a=a=2C=3D2C,n=a=2C=3D2C,r=x,k=v").unwrap(), "a,=2C");
        let names = ["n,,n=,r=x", "n,,n=a=b,r=x", "n,,n=a\0,r=x", "n,a=root,n=a,r=x", "n,b,n=a,r=x"];
        let others = ["", "n,,", "p=tls-unique,,n=a,r=x", "n,,m=1,n=a,r=x", "n,,n=a,r=", "n,,n=a,r=x,tokenauth=true"];
        for bad in names.into_iter().chain(others) {
            assert_eq!(user(bad), None, "{bad}");
        }
    }
}
