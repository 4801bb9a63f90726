//! The files that make a consistent copy of a running store. None is deleted while it is being
//! copied.

use std::collections::BTreeMap;
use std::ops::Range;
use std::task::Poll;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::format::names::{BACKUP_MARK, checkpoint_file};
use super::{Result, Store, StoreError};
use crate::time::Moment;

/// A backup that reads nothing for this long has been given up.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackupFile {
    pub name: String,
    /// For a segment, how many of its bytes belong to the copy. Any other file is copied whole.
    pub length: Option<u32>,
    /// The file of a segment's index, which the copy can do without.
    pub index: Option<String>,
}

pub(super) struct PinnedFiles {
    id: u64,
    lengths: BTreeMap<String, usize>,
    pub until: Moment,
}

impl PinnedFiles {
    pub fn contains(&self, name: &str) -> bool {
        self.lengths.contains_key(name)
    }
}

impl Store {
    /// The files hold every change so far. They may be read once that revision is durable.
    pub fn begin_backup(&mut self, id: u64, now: Moment) -> Result<Vec<BackupFile>> {
        // The mark makes a revision that covers every byte before it.
        self.mark();
        self.appender.revision = self.revision().next();
        self.write_out()?;
        if self.is_out_of_room() {
            return Err(StoreError::Full);
        }
        let segments = self
            .state
            .placement
            .segments
            .iter()
            .map(|(_, segment)| BackupFile {
                name: segment.name.file(),
                length: segment.length.or(Some(self.log.position().offset)),
                index: segment.length.map(|_| segment.name.index_file()),
            });
        let checkpoints = self.upkeep.checkpoints.iter();
        let checkpoints = checkpoints.map(|at| BackupFile {
            name: checkpoint_file(*at),
            length: None,
            index: None,
        });
        let files: Vec<_> = segments.chain(checkpoints).collect();
        let mut lengths = BTreeMap::new();
        for BackupFile {
            name,
            length,
            index,
        } in files.clone()
        {
            lengths.insert(name, length.map_or(usize::MAX, |length| length as usize));
            lengths.extend(index.map(|name| (name, usize::MAX)));
        }
        self.upkeep.pinned = Some(PinnedFiles {
            id,
            lengths,
            until: now.after(PATIENCE),
        });
        Ok(files)
    }

    /// Returns whether this backup is still the one under way.
    pub fn renew_backup(&mut self, id: u64, now: Moment) -> bool {
        let pinned = self.upkeep.pinned.as_mut().filter(|pinned| pinned.id == id);
        pinned
            .map(|pinned| pinned.until = now.after(PATIENCE))
            .is_some()
    }

    /// It is pending while the bytes come from the drive. They are fewer at the file's end, and
    /// `None` if the backup has no such file.
    pub fn read_for_backup(
        &mut self,
        name: &str,
        bytes: Range<usize>,
    ) -> Result<Poll<Option<Vec<u8>>>> {
        let listed = self
            .upkeep
            .pinned
            .as_ref()
            .and_then(|pinned| pinned.lengths.get_key_value(name));
        let Some((name, length)) = listed else {
            return Ok(Poll::Ready(None));
        };
        let Some(file) = self.space.disk.open(name)? else {
            return Ok(Poll::Ready(None));
        };
        let end = bytes.end.min(*length).min(file.bytes().len());
        let bytes = bytes.start.min(end)..end;
        if !file.is_cached(bytes.clone()) {
            file.read_ahead(bytes.start..bytes.end + 4 * bytes.len());
            return Ok(Poll::Pending);
        }
        Ok(Poll::Ready(Some(file.bytes()[bytes].to_vec())))
    }

    pub fn end_backup(&mut self) {
        self.upkeep.pinned = None;
        self.upkeep.request_review();
    }

    /// Whether the directory was written by a backup, and has not served since.
    pub fn is_backup(&mut self) -> Result<bool> {
        Ok(self.space.disk.open(BACKUP_MARK)?.is_some())
    }

    /// Makes what has been logged durable, and then the directory a store of its own.
    pub fn cease_to_be_backup(&mut self) -> Result<()> {
        self.flush()?;
        self.space.disk.remove(BACKUP_MARK)?;
        self.space.disk.flush_directory().wait()
    }
}
