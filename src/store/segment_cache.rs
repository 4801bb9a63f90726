//! The sealed segments that are open for reading: a bounded number, however many there are.

use std::collections::BTreeMap;
use std::ops::Range;

use super::SegmentId;
use super::disk::{Disk, File};
use super::error::{Result, StoreError};
use super::format::index::Listing;
use super::format::names::SegmentName;

/// Each takes two file descriptors and two mappings.
const MAX_OPEN_SEGMENTS: usize = 48;
const WINDOW_BYTES: usize = 512 << 10;
const READ_AHEAD_BYTES: usize = 2 << 20;
/// After this many looks the reader waits for the drive, since the pages may be evicted as they
/// come.
const MAX_MISSES: u32 = 500;

pub struct Opened {
    pub file: Box<dyn File>,
    /// `None` if the index file is missing or its listing is damaged.
    pub index: Option<(Box<dyn File>, Listing)>,
    last_used: u64,
    /// These bytes were in the page cache when they were last looked for.
    warm: Range<usize>,
    /// How often in a row the bytes that were looked for were not.
    misses: u32,
}

impl Opened {
    /// Whether these bytes can be read without waiting for the drive. Either way, it has the kernel
    /// fetch what follows them.
    fn is_warm(&mut self, bytes: Range<usize>) -> bool {
        if self.warm.start <= bytes.start && bytes.end <= self.warm.end {
            return true;
        }
        let window = bytes.start..bytes.end.max(bytes.start + WINDOW_BYTES);
        let ahead = window.start..window.end + READ_AHEAD_BYTES;
        if self.misses == 0 && !self.file.is_cached(ahead.clone()) {
            self.file.read_ahead(ahead);
            if let Some((index, _)) = self.index.as_ref().filter(|_| self.warm.is_empty()) {
                index.read_ahead(0..usize::MAX);
            }
        }
        self.misses += 1;
        let is_warm = self.misses > MAX_MISSES || self.file.is_cached(window.clone());
        if is_warm {
            (self.warm, self.misses) = (window, 0);
        }
        is_warm
    }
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
                    warm: 0..0,
                    misses: 0,
                })
            }
        };
        opened.last_used = self.uses;
        Ok(opened)
    }

    /// A segment that is not open counts as warm, and is opened by whoever reads it.
    pub fn is_warm(&mut self, id: SegmentId, bytes: Range<usize>) -> bool {
        self.opened
            .get_mut(&id)
            .is_none_or(|opened| opened.is_warm(bytes))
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
