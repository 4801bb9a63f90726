//! Password hashes: PBKDF2-HMAC-SHA256 (RFC 8018), in a loop that can pause.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD_NO_PAD as BASE64, Engine};
use ring::hmac;

use crate::random;

const PREFIX: &str = "$pbkdf2-sha256$i=";
const ITERATIONS: u32 = 600_000;
const MAX_ITERATIONS: u32 = 10_000_000;
const SALT_BYTES: usize = 16;

/// About a quarter of a millisecond on a processor without SHA instructions.
const ITERATIONS_PER_SLICE: u32 = 256;

pub type Digest = [u8; 32];

/// The text for a user's `password_hash`. It takes a good part of a second, so not on the loop.
pub fn hash_password(password: &str) -> String {
    hash_password_with_iterations(password, ITERATIONS)
}

/// For tests, which want logins to be cheap.
pub fn hash_password_with_iterations(password: &str, iterations: u32) -> String {
    let mut hash = PasswordHash::blank(iterations);
    let mut derivation = hash.begin(password);
    hash.digest = loop {
        if let Some(digest) = derivation.advance() {
            break digest;
        }
    };
    hash.to_string()
}

pub struct PasswordHash {
    pub iterations: u32,
    salt: Vec<u8>,
    pub digest: Digest,
}

impl PasswordHash {
    /// With a fresh salt, and the digest of no password.
    pub fn blank(iterations: u32) -> Self {
        Self {
            iterations,
            salt: random::bytes::<SALT_BYTES>().into(),
            digest: Digest::default(),
        }
    }

    /// Starts on the digest that `password` has with this salt and iteration count.
    pub fn begin(&self, password: &str) -> Derivation {
        let key = hmac::Key::new(hmac::HMAC_SHA256, password.as_bytes());
        let first_block = 1_u32.to_be_bytes();
        let link = sign(&key, &[&self.salt[..], &first_block].concat());
        Derivation {
            key,
            link,
            sum: link,
            remaining: self.iterations.saturating_sub(1),
        }
    }

    fn decode(text: &str) -> Option<Self> {
        let (iterations, rest) = text.strip_prefix(PREFIX)?.split_once('$')?;
        let (salt, digest) = rest.split_once('$')?;
        Some(Self {
            iterations: iterations.parse().ok()?,
            salt: BASE64.decode(salt).ok()?,
            digest: BASE64.decode(digest).ok()?.try_into().ok()?,
        })
    }
}

impl FromStr for PasswordHash {
    type Err = String;

    /// The error leaves `text` out, because it may be a password written there by mistake.
    fn from_str(text: &str) -> Result<Self, String> {
        match Self::decode(text) {
            Some(hash) if (1..=MAX_ITERATIONS).contains(&hash.iterations) => Ok(hash),
            Some(_) => Err(format!(
                "password_hash needs from 1 to {MAX_ITERATIONS} iterations"
            )),
            None => Err(format!(
                "password_hash is not of the form {PREFIX}ITERATIONS$SALT$HASH; \
                 make one with `restante hash-password`"
            )),
        }
    }
}

impl fmt::Display for PasswordHash {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (salt, digest) = (BASE64.encode(&self.salt), BASE64.encode(self.digest));
        write!(formatter, "{PREFIX}{}${salt}${digest}", self.iterations)
    }
}

/// A chain of HMACs under the password, whose links are summed by exclusive or.
pub struct Derivation {
    key: hmac::Key,
    link: Digest,
    sum: Digest,
    remaining: u32,
}

impl Derivation {
    /// Does one slice, and gives the digest once no more remain.
    pub fn advance(&mut self) -> Option<Digest> {
        let iterations = self.remaining.min(ITERATIONS_PER_SLICE);
        for _ in 0..iterations {
            self.link = sign(&self.key, &self.link);
            for (sum, byte) in self.sum.iter_mut().zip(self.link) {
                *sum ^= byte;
            }
        }
        self.remaining -= iterations;
        (self.remaining == 0).then_some(self.sum)
    }
}

/// `key` is one for HMAC-SHA256.
pub fn sign(key: &hmac::Key, data: &[u8]) -> Digest {
    let mut digest = Digest::default();
    digest.copy_from_slice(hmac::sign(key, data).as_ref());
    digest
}

#[cfg(test)]
mod tests {
    use ring::pbkdf2;

    use super::*;

    #[test]
    fn the_vectors_of_rfc_7914_hold() {
        for (password, text) in [
            (
                "passwd",
                "$pbkdf2-sha256$i=1$c2FsdA$VawEblbjCJ/sFpHCJUS2BflBhSFt3gRl5oudV8INrLw",
            ),
            (
                "Password",
                "$pbkdf2-sha256$i=80000$TmFDbA$TdzY9guYviGDDO5e8icB+WQaRBjQTAQUrv8Ih2s0q1Y",
            ),
        ] {
            let hash: PasswordHash = text.parse().unwrap();
            let mut derivation = hash.begin(password);
            assert_eq!((0..).find_map(|_| derivation.advance()), Some(hash.digest));
            assert_eq!(hash.to_string(), text);
        }
    }

    fn library_accepts(text: &str, password: &str) -> bool {
        let hash: PasswordHash = text.parse().unwrap();
        let (algorithm, password) = (pbkdf2::PBKDF2_HMAC_SHA256, password.as_bytes());
        let iterations = hash.iterations.try_into().unwrap();
        pbkdf2::verify(algorithm, iterations, &hash.salt, password, &hash.digest).is_ok()
    }

    #[test]
    fn pausing_changes_nothing_at_the_edges_of_a_slice() {
        let password = "longer than a block of SHA-256 ".repeat(3);
        for iterations in ITERATIONS_PER_SLICE..ITERATIONS_PER_SLICE + 3 {
            let text = hash_password_with_iterations(&password, iterations);
            assert!(library_accepts(&text, &password), "{iterations}");
        }
    }

    #[test]
    fn a_new_hash_is_slow_and_salted() {
        assert!(hash_password("a").starts_with("$pbkdf2-sha256$i=600000$"));
        let [first, second] = ["a"; 2].map(|password| hash_password_with_iterations(password, 1));
        assert_ne!(first, second);
    }

    #[test]
    fn a_damaged_hash_is_refused() {
        let good = hash_password_with_iterations("a", 1);
        for text in [
            &good[..good.len() - 3],
            &good.replace("i=1", "i=0"),
            &good.replace("i=1", "i=10000001"),
            &good.replace("sha256", "sha1"),
        ] {
            assert!(text.parse::<PasswordHash>().is_err(), "{text}");
        }
    }
}
