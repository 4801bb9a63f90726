//! One log for all destinations, and what is live in it. It knows no JMS rule and no wire format.
//!
//! `format` lays the files out, `state` is what the records add up to, and `disk` is the way to
//! the files. The other modules each give [`Store`] one of its abilities.
//!
//! These invariants hold between any two calls, and [`Store::check_invariants`] tests the last
//! four.
//!
//! 1. The state changes only by applying records, in the same way while running and in recovery.
//!    The exceptions are hints that recovery can do without, and say so.
//! 2. A revision is durable only once a flush that started after it has ended well. After a failed
//!    write or flush, no revision ever becomes durable.
//! 3. A file is deleted only when the record that retires it is durable, and a checkpoint gets its
//!    name only when the log that it reflects is.
//! 4. No atomic group is open.
//! 5. A lane's live count is the number of its messages that are not gone.
//! 6. A cursor's pending count is the number of live messages that it has not settled, together
//!    with those that left the lane while it had them in flight.
//! 7. Every cursor belongs to a subscription and a lane that exist.

mod append;
mod backup;
mod changes;
pub mod checkpoint;
pub mod disk;
mod due;
mod empty_segment;
mod error;
mod flush;
pub mod format;
mod log;
mod oldest;
mod query;
mod read;
mod recovery;
pub mod replay;
mod segment_cache;
mod size_cache;
pub mod space;
pub mod state;
pub mod temp_file;
mod units;
mod upkeep;
mod walk;

use std::collections::BTreeMap;

pub use backup::BackupFile;
pub use due::{Due, DueScan, Soonest};
pub use error::{Damage, Effect, Full, Result, StoreError};
pub use flush::Revision;
pub use format::Room;
pub use format::catalog;
pub use format::record::Change;
pub use oldest::OldestFirst;
pub use query::{CursorView, LaneView};
pub use read::{Loaded, Located};
pub use size_cache::SizeCache;
pub use space::{Geometry, Need};
pub use state::{Deliveries, RunId, State};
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
    durable: Revision,
    flushing: Option<flush::Flushing>,
    segment_cache: segment_cache::SegmentCache,
    /// For the active segment, and for sealed ones until their index files are written.
    heap_indexes: BTreeMap<SegmentId, HeapIndex>,
    upkeep: upkeep::Upkeep,
    damage: Vec<Damage>,
    records_replayed: u64,
}

impl Store {
    /// Panics if the counts and the sets disagree. It reads the whole state, so it is for tests.
    pub fn check_invariants(&self) {
        assert_eq!(self.appender.open_groups, 0, "an atomic group is open");
        assert!(self.durable <= self.revision());
        self.state.check_invariants();
    }

    /// How many records recovery applied after its checkpoint.
    pub fn records_replayed(&self) -> u64 {
        self.records_replayed
    }

    /// What has been found wrong since the store was opened, and is not yet dealt with.
    pub fn damage(&self) -> &[Damage] {
        &self.damage
    }

    /// An operator has taken note of the damage so far.
    pub fn acknowledge_damage(&mut self) {
        self.damage.clear();
    }

    /// The size of the whole file system.
    pub fn capacity(&self) -> u64 {
        self.space.disk.capacity()
    }

    /// What is free on the file system now.
    pub fn available(&self) -> u64 {
        self.space.disk.available()
    }

    /// Whether the disk is full, or had less than a few segments' room at the last review.
    pub fn is_short_of_room(&self) -> bool {
        self.is_full() || self.upkeep.is_short_of_room
    }

    /// Whether the disk has run out of room for new messages.
    pub fn is_full(&self) -> bool {
        self.space.is_full || !self.space.takes_new_data()
    }

    /// The bytes of the listed segments, the next one and the reserve; indexes and checkpoints
    /// aside.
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
            .map_or(0, empty_segment::Spare::length);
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

/// The store's tables, for the tools and for tests. The broker asks [`Store`] instead.
pub fn tables_of(store: &Store) -> &State {
    &store.state
}
