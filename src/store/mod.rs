//! One log for all destinations, and what is live in it. It knows no JMS rule and no wire format.
//!
//! `format` lays the files out, `state` is what the records add up to, and `disk` is the way to
//! the files. The other modules each give [`Store`] one of its abilities.

mod append;
mod changes;
pub mod checkpoint;
pub mod disk;
mod error;
pub mod format;
mod log;
mod read;
mod recovery;
pub mod replay;
mod shelf;
pub mod space;
pub mod state;
mod units;
mod upkeep;
mod walk;

use std::collections::BTreeMap;

pub use append::Revision;
pub use error::{Damage, Effect, Result, StoreError};
pub use format::catalog;
pub use format::record::Change;
pub use read::Stored;
pub use space::{Geometry, Need};
pub use state::{RunId, State};
pub use units::*;
pub use walk::LogWalk;

use format::index::HeapIndex;

/// Later damage is logged and counted, but not kept for the health check.
const MAX_DAMAGE_KEPT: usize = 100;

pub struct Store {
    space: space::Space,
    state: State,
    log: log::Log,
    appender: append::Appender,
    shelf: shelf::Shelf,
    /// For the active segment, and for sealed ones until their index files are written.
    heap_indexes: BTreeMap<SegmentId, HeapIndex>,
    chores: upkeep::Chores,
    damage: Vec<Damage>,
    records_replayed: u64,
}

impl Store {
    pub fn state(&self) -> &State {
        &self.state
    }

    /// How many records recovery applied after its checkpoint.
    pub fn records_replayed(&self) -> u64 {
        self.records_replayed
    }

    /// What has been found wrong since the store was opened.
    pub fn damage(&self) -> &[Damage] {
        &self.damage
    }

    /// Whether the disk has run out of room for new messages.
    pub fn is_full(&self) -> bool {
        self.space.is_full || !self.space.takes_new_data()
    }

    /// The bytes of the listed segments, the next one and the reserve; indexes and checkpoints aside.
    pub fn disk_bytes(&self) -> u64 {
        let sealed = self
            .state
            .placement
            .segments
            .iter()
            .filter_map(|(_, segment)| segment.length);
        let spare = self
            .log
            .spare
            .as_ref()
            .map_or(0, |spare| spare.file.bytes().len());
        sealed.map(u64::from).sum::<u64>()
            + (self.log.allocated() + spare + self.space.reserve_len()) as u64
    }

    fn report(&mut self, damage: Damage) {
        let level = if damage.needs_attention() {
            ::log::Level::Error
        } else {
            ::log::Level::Warn
        };
        ::log::log!(level, "{damage}");
        if self.damage.len() < MAX_DAMAGE_KEPT {
            self.damage.push(damage);
        }
    }
}
