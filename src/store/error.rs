//! What can go wrong in the store.

use std::ops::Range;
use std::{fmt, io};

use super::DestinationId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreError {
    /// The disk has no room. Nothing was changed, and the call may be made again.
    Full,
    /// A call to the file system failed, perhaps half done. The store must not be used further.
    Io(String),
    /// Another process holds the directory.
    Locked { directory: String },
    /// The files do not add up to a store without guessing.
    NeedsRepair { directory: String, problem: String },
    /// A later release wrote the file.
    UnknownVersion { file: String, version: u32 },
}

/// The disk has no room for a change, which was therefore not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

pub type Result<T> = std::result::Result<T, StoreError>;

impl fmt::Display for StoreError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full => formatter.write_str("the store's disk is full"),
            Self::Io(failure) => formatter.write_str(failure),
            Self::Locked { directory } => {
                write!(
                    formatter,
                    "{directory} is in use by another Restante process, on this host or another"
                )
            }
            Self::NeedsRepair { directory, problem } => write!(
                formatter,
                "the store is damaged: {problem}. Nothing was changed. \
                 To salvage it, run: restante-tools repair {directory}"
            ),
            Self::UnknownVersion { file, version } => write!(
                formatter,
                "{file} has format version {version}, which only a later Restante can read"
            ),
        }
    }
}

impl std::error::Error for StoreError {}

impl From<StoreError> for io::Error {
    fn from(error: StoreError) -> Self {
        Self::other(error)
    }
}

/// Something found wrong on the disk that the store carries on from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub file: String,
    pub offset: u64,
    pub effect: Effect,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The file is derived from others, or the part is redundant.
    NothingLost(&'static str),
    /// This many bytes of records cannot be read; 0 where the file ends too soon.
    Records { bytes: u64 },
    /// Messages, named for the operator, cannot be read.
    Message {
        destination: DestinationId,
        name: String,
    },
    /// A segment that the store does not list. It is left alone.
    Stray,
}

impl Damage {
    pub fn to_records(file: String, gap: &Range<usize>) -> Self {
        Self {
            file,
            offset: gap.start as u64,
            effect: Effect::Records {
                bytes: gap.len() as u64,
            },
        }
    }

    pub fn needs_attention(&self) -> bool {
        !matches!(self.effect, Effect::NothingLost(_))
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            file,
            offset,
            effect,
        } = self;
        match effect {
            Effect::NothingLost(what) => write!(formatter, "{file}: {what}; nothing is lost"),
            Effect::Records { bytes: 0 } => {
                write!(
                    formatter,
                    "{file} is cut short at offset {offset}: its later records are lost"
                )
            }
            Effect::Records { bytes } => write!(
                formatter,
                "{file} is damaged at offset {offset}: the records in {bytes} bytes are lost"
            ),
            Effect::Message { name, .. } => {
                write!(
                    formatter,
                    "{file} is damaged at offset {offset}: lost {name}"
                )
            }
            Effect::Stray => write!(
                formatter,
                "{file} is no part of this store, and is not read"
            ),
        }
    }
}
