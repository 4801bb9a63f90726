//! Counts the messages that go by without being stored. The sums are logged once a second.

use std::collections::BTreeMap;

use crate::budget::{Budget, Progress};
use crate::store::catalog::Namespace;
use crate::store::{Cause, DestinationId, Need, Outcomes, Room, Store};

const GIVEN_UP: &str = "set_aside_given_up";

#[derive(Default)]
pub struct UnstoredCounts {
    /// What has been published to each destination, and has become of it, that the log lacks.
    unlogged: BTreeMap<DestinationId, (u64, Outcomes)>,
    /// The sends that have been refused since the start.
    refused: u64,
}

impl UnstoredCounts {
    pub fn is_logged(&self) -> bool {
        self.unlogged.is_empty()
    }

    pub fn count_refusal(&mut self) {
        self.refused += 1;
    }

    pub fn refused(&self) -> u64 {
        self.refused
    }

    pub fn count_message(&mut self, id: DestinationId) {
        self.unlogged.entry(id).or_default().0 += 1;
    }

    pub fn count_outcome(&mut self, id: DestinationId, cause: Cause) {
        self.unlogged.entry(id).or_default().1.count(cause, 1);
    }

    /// Logged or not.
    pub fn of(&self, store: &Store, id: DestinationId) -> (u64, Outcomes) {
        let (published, outcomes) = self.unlogged.get(&id).copied().unwrap_or_default();
        let logged = store.unstored_counts(id);
        (published + logged.0, outcomes + logged.1)
    }

    /// They are not worth any of the reserve, so on a full disk they stay in memory.
    pub fn log(&mut self, store: &mut Store, budget: &mut Budget) -> Progress {
        while let Some(entry) = self.unlogged.first_entry() {
            if budget.is_spent() || store.make_room(Room::RECORD, Need::NewData).is_err() {
                return Progress::More;
            }
            budget.spend(1);
            let (id, (published, outcomes)) = entry.remove_entry();
            store.count_unstored(id, published, outcomes);
        }
        Progress::Done
    }

    /// How many set-aside messages have ever been given up, for their age or for room.
    pub fn given_up(store: &Store) -> u64 {
        let stored = store
            .attribute(Namespace::Broker, GIVEN_UP)
            .and_then(<[u8]>::first_chunk);
        stored.map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }

    pub fn count_given_up(store: &mut Store, messages: u64) {
        let total = Self::given_up(store).saturating_add(messages);
        store.set_attribute(Namespace::Broker, GIVEN_UP, Some(&total.to_le_bytes()));
    }
}
