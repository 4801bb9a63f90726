//! Numbers that nobody can predict, from the operating system.

use ring::rand::{SecureRandom, SystemRandom};

pub fn bytes<const COUNT: usize>() -> [u8; COUNT] {
    let mut bytes = [0; COUNT];
    let filled = SystemRandom::new().fill(&mut bytes);
    filled.expect("the system has a source of random bytes");
    bytes
}

pub fn number() -> u64 {
    u64::from_ne_bytes(bytes())
}
