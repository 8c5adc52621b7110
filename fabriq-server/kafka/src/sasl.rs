//! SASL's mechanisms PLAIN (RFC 4616) and SCRAM (RFC 5802). The user is a key's id, and the password its secret.

use std::num::NonZeroU32;

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

pub const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
/// The fewest that clients accept. A secret is random, so more would protect nothing.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
const WRONG: &str = "wrong or revoked access key: the username is the key's id, and the password is its secret";
const MALFORMED: &str = "the SASL message is malformed";

#[derive(Clone, Copy)]
pub struct Hash(pbkdf2::Algorithm, hmac::Algorithm);

const SHA_256: Hash = Hash(pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256);
const SHA_512: Hash = Hash(pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512);

pub enum Exchange {
    Plain,
    Scram(Hash),
    Challenged(Challenge),
}

pub struct Challenge {
    hash: Hash,
    user: String,
    /// What the client's last message must begin with.
    binding: String,
    nonce: String,
    salt: Vec<u8>,
    /// The two messages so far.
    transcript: String,
}

pub struct Step {
    pub challenge: String,
    /// The id of the key that the client has proved to have.
    pub key: Option<String>,
}

impl Exchange {
    pub fn begin(mechanism: &str) -> Option<Self> {
        let exchanges = [Self::Plain, Self::Scram(SHA_256), Self::Scram(SHA_512)];
        MECHANISMS.into_iter().zip(exchanges).find_map(|(name, exchange)| (name == mechanism).then_some(exchange))
    }

    pub fn step(&mut self, token: &[u8], secret_of: impl FnOnce(&str) -> Option<String>) -> Result<Step, &'static str> {
        let message = str::from_utf8(token).map_err(|_| MALFORMED)?;
        match self {
            Self::Plain => {
                let [role, user, password] = Vec::from_iter(message.split('\0'))[..] else { return Err(MALFORMED) };
                let is_right =
                    secret_of(user).is_some_and(|secret| secret.as_bytes().ct_eq(password.as_bytes()).into());
                let step = Step { challenge: String::new(), key: Some(user.to_owned()) };
                (is_right && ["", user].contains(&role)).then_some(step).ok_or(WRONG)
            }
            Self::Scram(hash) => {
                let random = fabriq_calls::random::<36>().map_err(|_| "the node has no random numbers")?;
                let (nonce, salt) = random.split_at(18);
                let (challenge, text) =
                    Challenge::new(*hash, message, &BASE64_STANDARD.encode(nonce), salt).ok_or(MALFORMED)?;
                *self = Self::Challenged(challenge);
                Ok(Step { challenge: text, key: None })
            }
            Self::Challenged(challenge) => {
                let signature = challenge.check(message, secret_of(&challenge.user)).ok_or(WRONG)?;
                Ok(Step { challenge: format!("v={signature}"), key: Some(challenge.user.clone()) })
            }
        }
    }
}

impl Challenge {
    fn new(hash: Hash, message: &str, own_nonce: &str, salt: &[u8]) -> Option<(Self, String)> {
        let [channel @ ("n" | "y"), role, bare] = Vec::from_iter(message.splitn(3, ','))[..] else { return None };
        let mut attributes = bare.split(',');
        let user = attributes
            .next()?
            .strip_prefix("n=")
            .filter(|user| role.is_empty() || role.strip_prefix("a=") == Some(user))?;
        let nonce = format!("{}{own_nonce}", attributes.next()?.strip_prefix("r=")?);
        let text = format!("r={nonce},s={},i={ITERATIONS}", BASE64_STANDARD.encode(salt));
        let binding = format!("c={},r=", BASE64_STANDARD.encode(format!("{channel},{role},")));
        let transcript = format!("{bare},{text}");
        Some((Self { hash, user: user.to_owned(), binding, nonce, salt: salt.to_vec(), transcript }, text))
    }

    /// The server's signature, if the client's proof is right. An unknown user takes as long as a known one.
    fn check(&self, message: &str, secret: Option<String>) -> Option<String> {
        let (head, proof) = message.rsplit_once(",p=")?;
        // Older librdkafka sends its own nonce once more before it.
        head.strip_prefix(&self.binding)?.split(',').next().filter(|nonce| nonce.ends_with(&self.nonce))?;
        let Hash(derivation, signing) = self.hash;
        let sign = |key: &[u8], text: &[u8]| hmac::sign(&hmac::Key::new(signing, key), text);
        let mut salted = vec![0; signing.digest_algorithm().output_len()];
        pbkdf2::derive(
            derivation,
            ITERATIONS,
            &self.salt,
            secret.as_deref().unwrap_or_default().as_bytes(),
            &mut salted,
        );
        let transcript = format!("{},{head}", self.transcript);
        let client_key = sign(&salted, b"Client Key");
        let signature =
            sign(digest::digest(signing.digest_algorithm(), client_key.as_ref()).as_ref(), transcript.as_bytes());
        let expected: Vec<u8> =
            client_key.as_ref().iter().zip(signature.as_ref()).map(|(key, sign)| key ^ sign).collect();
        let is_right = bool::from(expected.ct_eq(&BASE64_STANDARD.decode(proof).ok()?)) && secret.is_some();
        is_right.then(|| BASE64_STANDARD.encode(sign(sign(&salted, b"Server Key").as_ref(), transcript.as_bytes())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scram_gives_the_figures_of_rfc_7677() {
        let salt = BASE64_STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
        let own_nonce = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let (challenge, _) = Challenge::new(SHA_256, "n,,n=user,r=rOprNGfwEbeRWgbNEkqO", own_nonce, &salt).unwrap();
        let last = format!("c=biws,r=rOprNGfwEbeRWgbNEkqO{own_nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
        let check = |secret: Option<&str>| challenge.check(&last, secret.map(str::to_owned));
        assert_eq!(check(Some("pencil")).unwrap(), "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert_eq!([check(Some("pen")), check(None)], [None, None]);
    }

    #[test]
    fn plain_takes_only_the_keys_own_secret() {
        let key = |token: &[u8]| Exchange::Plain.step(token, |id| (id == "id").then(|| "secret".to_owned())).ok()?.key;
        assert_eq!(key(b"\0id\0secret").unwrap(), "id");
        for token in [&b"\0id\0"[..], b"\0other\0", b"other\0id\0secret", b"id\0secret", b"\xff"] {
            assert_eq!(key(token), None);
        }
    }
}
