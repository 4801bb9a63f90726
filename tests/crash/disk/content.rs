//! One simulated file: what the page cache shows, and what the medium is sure to hold.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use crate::support::random::Random;

/// The bytes are shared until they change, which keeps a power cut cheap.
#[derive(Clone)]
pub struct Content {
    pub cached: Rc<Vec<u8>>,
    medium: Rc<Vec<u8>>,
    /// The flushed length, and each one since.
    lengths: Vec<usize>,
    dirty: BTreeSet<usize>,
    /// Marked clean by a failed flush, but never written.
    forsaken: BTreeSet<usize>,
    sector: usize,
}

impl Content {
    pub fn flushed(bytes: Rc<Vec<u8>>, sector: usize) -> Self {
        Self {
            lengths: vec![bytes.len()],
            medium: bytes.clone(),
            cached: bytes,
            dirty: BTreeSet::new(),
            forsaken: BTreeSet::new(),
            sector,
        }
    }

    pub fn resize(&mut self, length: usize) {
        self.soil(length..self.cached.len());
        let cached = Rc::make_mut(&mut self.cached);
        cached.truncate(length);
        cached.append(&mut vec![0; length - cached.len()]);
        self.lengths.push(length);
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8], random: &mut Random) {
        // The system may write a sector back at any time, so any earlier version can survive.
        if self.dirty.contains(&(offset / self.sector)) && random.one_in(4) {
            self.write_back(offset / self.sector);
        }
        let range = offset..offset + bytes.len();
        Rc::make_mut(&mut self.cached)[range.clone()].copy_from_slice(bytes);
        self.soil(range);
    }

    pub fn flush(&mut self) {
        if self.forsaken.is_empty() {
            self.medium = self.cached.clone();
            self.dirty.clear();
        }
        while let Some(sector) = self.dirty.pop_first() {
            self.write_back(sector);
        }
        self.lengths = vec![self.cached.len()];
    }

    pub fn fail_to_flush(&mut self, random: &mut Random) {
        while let Some(sector) = self.dirty.pop_first() {
            if random.one_in(3) {
                self.write_back(sector);
            } else {
                self.forsaken.insert(sector);
            }
        }
    }

    /// What is left after a power cut, in which an unflushed change has `luck` chances in four.
    pub fn survivor(&self, luck: u64, random: &mut Random) -> Self {
        let length = *random.pick(&self.lengths);
        let mut bytes = self.medium.clone();
        if length != bytes.len() || !self.dirty.is_empty() {
            let bytes = Rc::make_mut(&mut bytes);
            *bytes = part(bytes, 0..length);
            for sector in self.dirty.range(..length.div_ceil(self.sector)) {
                let range = sector * self.sector..length.min((sector + 1) * self.sector);
                let new = part(&self.cached, range.clone());
                if random.one_in(12) {
                    tear(&mut bytes[range], &new, random);
                } else if random.below(4) < luck {
                    bytes[range].copy_from_slice(&new);
                }
            }
        }
        Self::flushed(bytes, self.sector)
    }

    fn soil(&mut self, bytes: Range<usize>) {
        if !bytes.is_empty() {
            for sector in bytes.start / self.sector..bytes.end.div_ceil(self.sector) {
                self.forsaken.remove(&sector);
                self.dirty.insert(sector);
            }
        }
    }

    fn write_back(&mut self, sector: usize) {
        let range = sector * self.sector..(sector + 1) * self.sector;
        let medium = Rc::make_mut(&mut self.medium);
        medium.resize(medium.len().max(range.end), 0);
        medium[range.clone()].copy_from_slice(&part(&self.cached, range));
    }
}

/// Reads as zeros beyond the end.
fn part(bytes: &[u8], range: Range<usize>) -> Vec<u8> {
    let mut part = vec![0; range.len()];
    let present = &bytes[range.start.min(bytes.len())..range.end.min(bytes.len())];
    part[..present.len()].copy_from_slice(present);
    part
}

/// Some stretch of the sector becomes new or garbage. Bytes that the write did not change survive.
fn tear(old: &mut [u8], new: &[u8], random: &mut Random) {
    let edge = random.index(old.len());
    let stretch = random.pick(&[0..edge, edge..old.len()]).clone();
    let noise = *random.pick(&[0, 0x5a]);
    for at in stretch {
        if old[at] != new[at] {
            old[at] = new[at] ^ noise;
        }
    }
}
