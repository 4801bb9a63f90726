//! Removes the destinations that have been empty and unused for as long as their policy allows.
//!
//! Each is looked at once in that time, and goes if nothing has happened since the look before. So
//! using a destination costs nothing here, and it goes after one to two times its allowance.

use std::collections::{BTreeMap, BTreeSet};

use crate::broker::core::Core;
use crate::broker::destinations::{self, Totals};
use crate::broker::subscriptions;
use crate::budget::Budget;
use crate::store::catalog::Destination;
use crate::store::{DestinationId, SubscriptionId};
use crate::time::Moment;

const LOOK_COST: usize = 8;

#[derive(Default)]
pub struct UnusedDestinations {
    deadlines: BTreeSet<(Moment, DestinationId)>,
    /// Each one's deadline, and its count of messages at the last look if it was idle then.
    watched: BTreeMap<DestinationId, (Moment, Option<u64>)>,
}

impl UnusedDestinations {
    /// Returns when there is more to do.
    pub fn step(&mut self, core: &mut Core, budget: &mut Budget) -> Moment {
        while !budget.is_spent() {
            budget.spend(LOOK_COST);
            let due = self
                .deadlines
                .first()
                .filter(|(deadline, _)| *deadline <= core.now.mono);
            match core
                .agenda
                .next_new_unused_rule()
                .map(|id| (id, false))
                .or(due.map(|(_, id)| (*id, true)))
            {
                Some((id, is_due)) => self.look_at(core, id, is_due, budget),
                None => {
                    return self
                        .deadlines
                        .first()
                        .map_or(Moment::NEVER, |(deadline, _)| *deadline);
                }
            }
        }
        Moment::ORIGIN
    }

    fn look_at(&mut self, core: &mut Core, id: DestinationId, is_due: bool, budget: &mut Budget) {
        let earlier = self.watched.remove(&id).and_then(|(deadline, idle_at)| {
            self.deadlines.remove(&(deadline, id));
            idle_at
        });
        let Some(allowance) = core
            .destinations
            .get(id)
            .and_then(|it| it.policy().remove_unused_after)
        else {
            return;
        };
        let idle_at = is_idle(core, id, budget).then(|| Totals::of(core, id).enqueued);
        if is_due && idle_at.is_some() && idle_at == earlier && !core.store.is_full() {
            log::debug!(
                "removing {:?}, which is unused",
                core.destinations[id].address().to_string()
            );
            budget.spend(2 * LOOK_COST);
            return destinations::remove(core, id);
        }
        let deadline = core.now.mono.after(allowance);
        self.deadlines.insert((deadline, id));
        self.watched.insert(id, (deadline, idle_at));
    }
}

/// Wildcards do not keep a destination, since they will find it again. Its own settings do.
fn is_idle(core: &Core, id: DestinationId, budget: &mut Budget) -> bool {
    let homes = core.destinations.sides(id).map(|side| side.id).chain([id]);
    let is_own_durable = |subscription| {
        budget.spend(1);
        subscriptions::durable(&core.store, subscription).is_some()
            && destinations::ends_with(core, subscription, id)
    };
    let is_setting = |(key, _): &(String, String)| {
        !["remove_unused_after", "holds_dead_letters"].contains(&key.as_str())
    };
    let has_settings = matches!(
        core.store.destination(id),
        Some(Destination::Named { properties, .. }) if properties.iter().any(is_setting)
    );
    !has_settings
        && homes
            .flat_map(|id| core.store.lanes_of(id))
            .all(|lane| lane.live().messages == 0)
        && destinations::require_unused(core, id).is_ok()
        && !core
            .store
            .subscribers(id, SubscriptionId(0))
            .any(is_own_durable)
}
