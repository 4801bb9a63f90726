//! The sealed segments that are open for reading: a bounded number, however many there are.

use std::collections::BTreeMap;

use super::SegmentId;
use super::disk::{Disk, File};
use super::error::{Result, StoreError};
use super::format::index::Listing;
use super::format::names::SegmentName;

/// Each takes two file descriptors and two mappings.
const MAX_OPEN_SEGMENTS: usize = 48;

pub struct Opened {
    pub file: Box<dyn File>,
    /// `None` if the index file is missing or its listing is damaged.
    pub index: Option<(Box<dyn File>, Listing)>,
    last_used: u64,
}

#[derive(Default)]
pub struct SegmentCache {
    opened: BTreeMap<SegmentId, Opened>,
    uses: u64,
}

impl SegmentCache {
    pub fn open(&mut self, disk: &mut dyn Disk, name: SegmentName) -> Result<&Opened> {
        self.uses += 1;
        if self.opened.len() == MAX_OPEN_SEGMENTS && !self.opened.contains_key(&name.id) {
            let oldest = self.opened.values().map(|opened| opened.last_used).min();
            self.opened
                .retain(|_, opened| Some(opened.last_used) != oldest);
        }
        let opened = match self.opened.entry(name.id) {
            std::collections::btree_map::Entry::Occupied(place) => place.into_mut(),
            std::collections::btree_map::Entry::Vacant(place) => {
                let file = open_segment(disk, name)?;
                let index = disk.open(&name.index_file())?.and_then(|index| {
                    let listing = Listing::read(index.bytes(), name.salt).ok()?;
                    Some((index, listing))
                });
                place.insert(Opened {
                    file,
                    index,
                    last_used: 0,
                })
            }
        };
        opened.last_used = self.uses;
        Ok(opened)
    }

    pub fn get(&self, id: SegmentId) -> Option<&Opened> {
        self.opened.get(&id)
    }

    pub fn close(&mut self, id: SegmentId) {
        self.opened.remove(&id);
    }
}

/// Opens a segment that the store lists, and so cannot do without.
pub fn open_segment(disk: &mut dyn Disk, name: SegmentName) -> Result<Box<dyn File>> {
    disk.open(&name.file())?.ok_or_else(|| missing(disk, name))
}

pub fn missing(disk: &dyn Disk, name: SegmentName) -> StoreError {
    let problem = format!("{} is missing", name.file());
    StoreError::NeedsRepair {
        directory: disk.location(),
        problem,
    }
}
