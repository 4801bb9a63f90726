//! A destination's counters, which only ever rise.

use serde::{Deserialize, Serialize};

use super::SideKind;
use crate::broker::core::Core;
use crate::store::catalog::Namespace;
use crate::store::{Cause, DestinationId, Outcomes, Store, SubscriptionId};

const DELETED: &str = "deleted_destinations";

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub enqueued: u64,
    /// These are summed over its subscribers.
    pub outcomes: Outcomes,
}

impl Totals {
    pub fn of(core: &Core, id: DestinationId) -> Self {
        let (enqueued, outcomes) = core.unstored.of(&core.store, id);
        let mut totals = Self { enqueued, outcomes };
        let sides = core
            .destinations
            .sides(id)
            .map(|side| (side.id, side.kind == SideKind::Delayed));
        for (id, is_delayed) in sides.chain([(id, false)]) {
            for lane in core.store.lanes_of(id) {
                let mut outcomes = lane.outcomes();
                if is_delayed {
                    // A delayed message counts when it is published, or when it leaves for another
                    // cause.
                    outcomes[Cause::Consumed] = 0;
                }
                totals.add(Self {
                    enqueued: if is_delayed {
                        outcomes.departed()
                    } else {
                        lane.end().0
                    },
                    outcomes,
                });
            }
        }
        totals
    }

    pub fn of_deleted(store: &Store) -> Self {
        let stored = store.attribute(Namespace::Broker, DELETED);
        stored
            .and_then(|bytes| postcard::from_bytes(bytes).ok())
            .unwrap_or_default()
    }

    /// The destination is about to be deleted, and what is pending there to be purged.
    pub(super) fn note_deleted(core: &mut Core, id: DestinationId) {
        let mut own = Self::of(core, id);
        let sides = core
            .destinations
            .sides(id)
            .map(|side| (side.id, side.kind == SideKind::Delayed));
        for (id, is_delayed) in sides.chain([(id, false)]) {
            let cursors = core
                .store
                .lanes_of(id)
                .flat_map(|lane| core.store.cursors_in(lane.id, SubscriptionId(0)));
            let pending = cursors
                .filter(|it| is_delayed || it.is_subscriber())
                .map(|it| it.pending().messages)
                .sum();
            own.outcomes.count(Cause::Purged, pending);
            own.enqueued += if is_delayed { pending } else { 0 };
        }
        if own != Self::default() {
            own.add(Self::of_deleted(&core.store));
            let encoded = postcard::to_stdvec(&own).expect("counts can be encoded");
            core.store
                .set_attribute(Namespace::Broker, DELETED, Some(&encoded));
        }
    }

    fn add(&mut self, other: Self) {
        self.enqueued = self.enqueued.wrapping_add(other.enqueued);
        self.outcomes = self.outcomes + other.outcomes;
    }
}
