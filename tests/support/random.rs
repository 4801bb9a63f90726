//! Random numbers that can be had again.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::hash::{BuildHasher, RandomState};

/// SplitMix64.
pub struct Random(u64);

impl Random {
    /// Takes the seed from `RESTANTE_SEED`, or makes one up. A failing test shows it.
    pub fn seeded() -> Self {
        let given = std::env::var("RESTANTE_SEED").map(|text| text.parse().unwrap());
        let seed = given.unwrap_or_else(|_| RandomState::new().hash_one(0));
        println!("RESTANTE_SEED={seed}");
        Self(seed)
    }

    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// Another generator, which goes its own way.
    pub fn split(&mut self) -> Self {
        Self(self.below(u64::MAX))
    }

    pub fn one_in(&mut self, odds: u64) -> bool {
        self.below(odds) == 0
    }

    pub fn index(&mut self, length: usize) -> usize {
        self.below(length as u64) as usize
    }

    pub fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.index(choices.len())]
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }
}
