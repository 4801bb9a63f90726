//! One simulated file: what the page cache shows, and what the medium is sure to hold.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use crate::support::random::Random;

/// The bytes are shared until they change, which keeps a power cut cheap.
#[derive(Clone)]
pub struct Content {
    pub cached: Rc<Vec<u8>>,
    medium: Rc<Vec<u8>>,
    /// Every length that it has had. A power cut leaves none before `flushed_length`.
    lengths: Vec<usize>,
    flushed_length: usize,
    /// The flushes that are under way, by ticket.
    flushes: BTreeMap<u64, Snapshot>,
    dirty: BTreeSet<usize>,
    /// Marked clean by a failed flush, but never written.
    dropped: BTreeSet<usize>,
    sector: usize,
}

/// What a flush found when it started. It makes no more than that durable.
#[derive(Clone)]
struct Snapshot {
    bytes: Rc<Vec<u8>>,
    sectors: BTreeSet<usize>,
    length: usize,
}

impl Content {
    pub fn flushed(bytes: Rc<Vec<u8>>, sector: usize) -> Self {
        Self {
            lengths: vec![bytes.len()],
            flushed_length: 0,
            flushes: BTreeMap::new(),
            medium: bytes.clone(),
            cached: bytes,
            dirty: BTreeSet::new(),
            dropped: BTreeSet::new(),
            sector,
        }
    }

    pub fn resize(&mut self, length: usize) {
        self.mark_dirty(length..self.cached.len());
        let cached = Rc::make_mut(&mut self.cached);
        cached.truncate(length);
        cached.append(&mut vec![0; length - cached.len()]);
        self.lengths.push(length);
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8], random: &mut Random) {
        // The system may write a sector back at any time, so any earlier version can survive.
        if self.dirty.contains(&(offset / self.sector)) && random.one_in(4) {
            self.store(offset / self.sector, &self.cached.clone(), u64::MAX);
        }
        let range = offset..offset + bytes.len();
        Rc::make_mut(&mut self.cached)[range.clone()].copy_from_slice(bytes);
        self.mark_dirty(range);
    }

    pub fn start_flush(&mut self, ticket: u64) {
        let snapshot = Snapshot {
            bytes: self.cached.clone(),
            sectors: self.dirty.clone(),
            length: self.lengths.len() - 1,
        };
        self.flushes.insert(ticket, snapshot);
    }

    /// A flush that `fails` writes only some sectors, and marks the others clean all the same.
    pub fn finish_flush(&mut self, ticket: u64, fails: bool, random: &mut Random) {
        let Some(Snapshot {
            bytes,
            sectors,
            length,
        }) = self.flushes.remove(&ticket)
        else {
            return;
        };
        if !fails {
            self.flushed_length = self.flushed_length.max(length);
            if self.dropped.is_empty()
                && self.flushes.is_empty()
                && Rc::ptr_eq(&bytes, &self.cached)
            {
                self.medium = bytes;
                return self.dirty.clear();
            }
        }
        for sector in sectors {
            let range = sector * self.sector..(sector + 1) * self.sector;
            let is_current = part(&bytes, range.clone()) == part(&self.cached, range);
            if is_current {
                self.dirty.remove(&sector);
            }
            if !fails || random.one_in(3) {
                self.store(sector, &bytes, ticket);
            } else if is_current {
                self.dropped.insert(sector);
            }
        }
    }

    /// What is left after a power cut, in which an unflushed change has `luck` chances in four.
    pub fn survivor(&self, luck: u64, random: &mut Random) -> Self {
        let length = *random.pick(&self.lengths[self.flushed_length..]);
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

    fn mark_dirty(&mut self, bytes: Range<usize>) {
        if !bytes.is_empty() {
            for sector in bytes.start / self.sector..bytes.end.div_ceil(self.sector) {
                self.dropped.remove(&sector);
                self.dirty.insert(sector);
            }
        }
    }

    /// The flushes that started before `ticket` have only an older version of the sector.
    fn store(&mut self, sector: usize, bytes: &[u8], ticket: u64) {
        let range = sector * self.sector..(sector + 1) * self.sector;
        let medium = Rc::make_mut(&mut self.medium);
        medium.resize(medium.len().max(range.end), 0);
        medium[range.clone()].copy_from_slice(&part(bytes, range));
        for (_, earlier) in self.flushes.range_mut(..ticket) {
            earlier.sectors.remove(&sector);
        }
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
