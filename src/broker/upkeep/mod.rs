//! The broker's own work. Each chore is on an agenda, does a budget's worth, and puts itself back
//! on if there is more. With nothing on the agenda, the broker sleeps.

mod abandoned;
mod expired;
mod expiry;
mod retention;
mod rewind;
mod scan;
mod store_limit;
mod trim;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Broker;
use crate::message::Timestamp;
use crate::store::{DestinationId, Stored, SubscriptionId};
use crate::time::{Moment, Now};

pub const RETRY_WHEN_FULL: Duration = Duration::from_millis(250);

const EFFORT: usize = 512;
/// Upkeep's share grows with the messages stored, so that it cannot fall behind for good.
const EFFORT_PER_APPEND: usize = 8;
const MAX_EFFORT: usize = 1 << 14;

/// Work that may still be done in a slice. One unit is about what handling a small message takes,
/// which is under a microsecond.
pub struct Budget(usize);

impl Budget {
    pub fn of(effort: usize) -> Self {
        Self(effort)
    }

    pub fn is_spent(&self) -> bool {
        self.0 == 0
    }

    pub fn spend(&mut self, effort: usize) {
        self.0 = self.0.saturating_sub(effort);
    }

    pub fn spend_on_bytes(&mut self, bytes: usize) {
        self.spend(1 + bytes / 2048);
    }

    pub fn spend_on(&mut self, stored: &Stored) {
        self.spend_on_bytes(stored.entry.size as usize);
    }
}

#[derive(Clone, Copy)]
pub enum Chore {
    CheckPasswords,
    FinishCommits,
    PublishScheduled,
    Rewind,
    Scan,
    Expire,
    Trim,
    TrimStore,
    RemoveAbandoned,
    CatchUp,
    LogCounts,
}

/// In the order of [`Chore`].
const CHORES: [fn(&mut Broker, &mut Budget, Now); 11] = [
    Broker::check_passwords,
    Broker::finish_commits,
    Broker::publish_scheduled,
    Broker::continue_rewinds,
    Broker::scan_filters,
    Broker::expire,
    Broker::trim,
    Broker::trim_store,
    Broker::remove_abandoned,
    Broker::catch_up,
    Broker::log_counts,
];

#[derive(Default)]
pub struct Chores {
    due: [Moment; CHORES.len()],
    next: usize,
    /// The time of the last slice.
    clock: Moment,
    appends: usize,
    expiry: expiry::Pass,
    scans: Walk,
    trims: Walk,
    /// When each retaining topic's oldest message gets too old.
    retention_deadlines: BTreeSet<(Moment, DestinationId)>,
    store_heads: store_limit::Heads,
    rewinds: BTreeMap<SubscriptionId, rewind::Rewind>,
    abandonment: abandoned::Pass,
}

/// Destinations whose subscriptions each need a visit.
#[derive(Default)]
struct Walk {
    requested: BTreeSet<DestinationId>,
    /// Those of the round under way, so that a busy destination cannot starve the others.
    round: BTreeSet<DestinationId>,
    /// Where the visit to the first of them goes on.
    from: SubscriptionId,
}

impl Walk {
    fn start_round(&mut self) {
        if self.round.is_empty() {
            self.round = std::mem::take(&mut self.requested);
        }
    }

    fn finish_destination(&mut self) {
        self.round.pop_first();
        self.from = SubscriptionId(0);
    }
}

impl Chores {
    pub fn all_due(started: Now) -> Self {
        Self {
            abandonment: abandoned::Pass::new(started.mono),
            ..Self::default()
        }
    }

    pub fn soon(&mut self, chore: Chore) {
        self.by(chore, Moment::ORIGIN);
    }

    pub fn by(&mut self, chore: Chore, deadline: Moment) {
        let due = &mut self.due[chore as usize];
        *due = deadline.min(*due);
    }

    /// Counts from the last slice, so after a sleep the chore is due at once.
    pub fn within(&mut self, chore: Chore, delay: Duration) {
        self.by(chore, self.clock.after(delay));
    }

    pub fn deadline(&self) -> Moment {
        self.due.into_iter().fold(Moment::NEVER, Moment::min)
    }

    pub fn note_append(&mut self, expires: Option<Timestamp>, now: Now) {
        self.appends += 1;
        if let Some(expires) = expires {
            self.expiry.expect(expires);
            self.by(Chore::Expire, self.expiry.next_start(now));
        }
    }

    pub fn is_rewinding(&self, subscription: SubscriptionId) -> bool {
        self.rewinds.contains_key(&subscription)
    }

    pub fn forget(&mut self, subscription: SubscriptionId) {
        self.rewinds.remove(&subscription);
    }
}

impl Broker {
    pub(super) fn do_chores(&mut self, now: Now) {
        self.chores.clock = now.mono;
        if self.clock.observe(now) {
            // Deadlines that were worked out from wall times no longer hold.
            self.chores.due = Default::default();
        }
        let effort = EFFORT + EFFORT_PER_APPEND * std::mem::take(&mut self.chores.appends);
        let mut budget = Budget::of(effort.min(MAX_EFFORT));
        for _ in 0..CHORES.len() {
            let chore = self.chores.next;
            self.chores.next = (chore + 1) % CHORES.len();
            if self.chores.due[chore] <= now.mono {
                self.chores.due[chore] = Moment::NEVER;
                CHORES[chore](self, &mut budget, now);
                if budget.is_spent() {
                    return;
                }
            }
        }
    }
}
