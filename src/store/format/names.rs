//! The names of the store's files.

use serde::{Deserialize, Serialize};

use crate::store::{Position, SegmentId};

/// Preallocated room that a full disk cannot take away.
pub const RESERVE: &str = "reserve";

/// An empty file that carries the lock, because a lock on a directory does not reach other hosts.
pub const LOCK: &str = "lock";

/// A directory that exists while a repair replaces the files. Meanwhile they are no store.
pub const UNFINISHED_REPAIR: &str = "unfinished-repair";

/// Marks a directory that a backup has written and no broker has served, and lists its files.
pub const BACKUP_MARK: &str = "backup";

/// Ends the name of a file that is still being written, and means nothing after a crash.
pub const TEMP_SUFFIX: &str = ".tmp";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// Appended to as things happened. Recovery can replay it.
    Log,
    /// The live records of one or more segments, under the id of the first.
    Compacted,
}

/// The salt is in the name as well as the header, so that a damaged header costs no record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SegmentName {
    pub id: SegmentId,
    pub origin: Origin,
    pub salt: u32,
}

impl SegmentName {
    pub fn file(self) -> String {
        self.with_extension("seg")
    }

    pub fn index_file(self) -> String {
        self.with_extension("idx")
    }

    fn with_extension(self, extension: &str) -> String {
        let origin = match self.origin {
            Origin::Log => "",
            Origin::Compacted => "-compacted",
        };
        format!("{:010}-{:08x}{origin}.{extension}", self.id.0, self.salt)
    }

    fn parse(stem: &str) -> Option<Self> {
        let (stem, origin) = match stem.strip_suffix("-compacted") {
            Some(stem) => (stem, Origin::Compacted),
            None => (stem, Origin::Log),
        };
        let (id, salt) = stem.split_once('-')?;
        let (id, salt) = (segment_id(id)?, u32::from_str_radix(salt, 16).ok()?);
        Some(Self { id, origin, salt })
    }
}

/// A checkpoint is named by the position up to which it reflects the log.
pub fn checkpoint_file(position: Position) -> String {
    format!(
        "{:010}-{:010}.checkpoint",
        position.segment.0, position.offset
    )
}

fn segment_id(digits: &str) -> Option<SegmentId> {
    (digits.len() == 10).then_some(SegmentId(digits.parse().ok()?))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileName {
    Segment(SegmentName),
    Index(SegmentName),
    Checkpoint(Position),
}

impl FileName {
    /// `None` for any name that the store would not have written so.
    pub fn parse(name: &str) -> Option<Self> {
        let parsed = match name.rsplit_once('.')? {
            (stem, "seg") => Self::Segment(SegmentName::parse(stem)?),
            (stem, "idx") => Self::Index(SegmentName::parse(stem)?),
            (stem, "checkpoint") => {
                let (segment, offset) = stem.split_once('-')?;
                let (segment, offset) = (segment_id(segment)?, offset.parse().ok()?);
                Self::Checkpoint(Position { segment, offset })
            }
            _ => return None,
        };
        (parsed.file() == name).then_some(parsed)
    }

    pub fn file(self) -> String {
        match self {
            Self::Segment(name) => name.file(),
            Self::Index(name) => name.index_file(),
            Self::Checkpoint(position) => checkpoint_file(position),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_stores_own_names_parse() {
        for name in [
            "0000000012-9f3a77c1.seg",
            "0000000012-0000000a-compacted.idx",
            "0000000003-0000004096.checkpoint",
        ] {
            assert_eq!(
                FileName::parse(name).map(FileName::file).as_deref(),
                Some(name)
            );
        }
        for name in [
            "12-9f3a77c1.seg",
            "0000000012-9F3A77C1.seg",
            "notes.seg",
            "reserve",
        ] {
            assert_eq!(FileName::parse(name), None);
        }
    }
}
