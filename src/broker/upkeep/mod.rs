//! The broker's own work. Each task is on an agenda, does a budget's worth, and says when it has
//! more to do. With nothing on the agenda, the broker sleeps.

mod abandoned;
mod agenda;
pub mod expired;
mod expiry;
mod store_limit;
mod trim;
mod unused;

use std::time::Duration;

pub use agenda::{Agenda, Task};
pub use trim::{discard_oldest, note_returned, reconsider_limits, request_trim};

use super::consume::non_durable;
use super::core::Core;
use super::publish::{self, Cap, schedule};
use super::subscriptions::{self, rewind, set_aside};
use super::transaction::Transactions;
use crate::budget::Budget;
use crate::config::Overflow;
use crate::store::{Seq, SubscriptionId};
use crate::time::{Moment, Now};

pub const RETRY_WHEN_FULL: Duration = Duration::from_millis(250);
const LOG_COUNTS_INTERVAL: Duration = Duration::from_secs(1);

const EFFORT: usize = 512;
/// Upkeep's share grows with the messages stored, so that it cannot fall behind for good.
const EFFORT_PER_APPEND: usize = 8;
const MAX_EFFORT: usize = 1 << 13;

/// The tasks that keep state of their own from one step to the next.
pub struct Upkeep {
    expiry: expiry::Expiry,
    trimmer: trim::Trimmer,
    non_durables: non_durable::Trimmer,
    store_limit: store_limit::StoreLimit,
    abandonment: abandoned::Abandonment,
    set_aside: set_aside::SetAsideExpiry,
    unused: unused::UnusedDestinations,
    /// The index in [`Task::ALL`] of the task that goes first in the next step.
    next: usize,
    was_short_of_room: bool,
}

impl Upkeep {
    pub fn new(started: Now) -> Self {
        Self {
            expiry: expiry::Expiry::default(),
            trimmer: trim::Trimmer::default(),
            non_durables: non_durable::Trimmer::default(),
            store_limit: store_limit::StoreLimit::default(),
            abandonment: abandoned::Abandonment::new(started.mono),
            set_aside: set_aside::SetAsideExpiry::default(),
            unused: unused::UnusedDestinations::default(),
            next: 0,
            was_short_of_room: false,
        }
    }

    /// A reload has changed `remove_offline_after`, which then counts from now.
    pub fn restart_offline_times(&mut self, now: Now) {
        self.abandonment.note_new_rules(now.mono);
    }

    /// One bounded slice, last in the turn.
    pub fn step(&mut self, core: &mut Core, transactions: &mut Transactions) {
        if core.store.is_reclaiming() {
            return;
        }
        self.update_agenda(core);
        let effort = EFFORT + EFFORT_PER_APPEND * core.agenda.take_appends();
        let mut budget = Budget::of(effort.min(MAX_EFFORT));
        for _ in Task::ALL {
            let task = Task::ALL[self.next];
            self.next = (self.next + 1) % Task::ALL.len();
            if core.agenda.take_if_due(task, core.now) {
                let next = self.run(task, core, transactions, &mut budget);
                core.agenda.by(task, next);
                if budget.is_spent() {
                    break;
                }
            }
        }
        announce_growth(core);
        self.update_agenda(core);
    }

    /// Puts on the agenda what follows from the state, and that nobody has to ask for.
    fn update_agenda(&mut self, core: &mut Core) {
        if core.clock.observe(core.now) {
            // Deadlines that were worked out from wall times no longer hold.
            Task::ALL
                .into_iter()
                .for_each(|task| core.agenda.soon(task));
            self.abandonment.review_all();
        }
        let is_short = is_short_of_room(core);
        if is_short && !self.was_short_of_room {
            self.non_durables.review_now();
            core.agenda.soon(Task::TrimNonDurables);
            // Non-durable backlogs give way first, and the room that they free takes a moment to
            // show.
            core.agenda.by(
                Task::ExpireSetAside,
                core.now.mono.after(set_aside::PAUSE_WHEN_SHORT),
            );
        }
        self.was_short_of_room = is_short;
        core.agenda.by(Task::Expire, self.expiry.next_pass(core));
        if !core.unstored.is_logged() {
            core.agenda
                .by(Task::LogCounts, core.now.mono.after(LOG_COUNTS_INTERVAL));
        }
    }

    fn run(
        &mut self,
        task: Task,
        core: &mut Core,
        transactions: &mut Transactions,
        budget: &mut Budget,
    ) -> Moment {
        match task {
            Task::FinishCommits => transactions.finish_commits(core, budget),
            Task::PublishDelayed => schedule::step(core, budget),
            Task::Rewind => rewind::step(core, budget),
            Task::Scan => subscriptions::scan_requested(core, budget),
            Task::Expire => self.expiry.step(core, budget),
            Task::Trim => self.trimmer.step(core, budget),
            Task::TrimNonDurables => self.non_durables.step(core, budget),
            Task::TrimStore => self.store_limit.step(core, budget),
            Task::RemoveAbandoned => self.abandonment.step(core, budget),
            Task::ExpireSetAside => self.set_aside.step(core, budget),
            Task::RemoveUnused => self.unused.step(core, budget),
            Task::EndSessions => super::sessions::step(core, budget),
            Task::ExpireLastValues => publish::last_values::expire(core, budget),
            Task::OfferAgain => {
                for cursor in core.agenda.take_cursors_to_offer() {
                    core.consumers.offer_again(cursor, Seq(0));
                }
                Moment::NEVER
            }
            Task::LogCounts => match core.unstored.log(&mut core.store, budget) {
                progress if !progress.is_done() && budget.is_spent() => Moment::ORIGIN,
                _ => Moment::NEVER,
            },
        }
    }
}

/// Tells consumers and tasks of the messages that have been stored since the last call. Doing that
/// once for a batch keeps it off the path of each message.
pub fn announce_growth(core: &mut Core) {
    while let Some((lane, first, count)) = core.agenda.next_growth() {
        let id = lane.destination();
        core.consumers.note_growth(&core.store, lane, first, count);
        if core
            .subscriptions
            .filtered(id, SubscriptionId(0))
            .next()
            .is_some()
        {
            let due = core.scanner.request(lane, core.now);
            core.agenda.by(Task::Scan, due);
        }
        request_trim(core, core.destinations.home_id(id));
        if core.consumers.has_grown_spilled() {
            core.agenda.soon(Task::TrimNonDurables);
        }
        if Cap::of_store(core, Overflow::DiscardOldest).is_some() {
            core.agenda.soon(Task::TrimStore);
        }
    }
}

/// Whether publishers are being refused for lack of room, or soon will be.
pub fn is_short_of_room(core: &Core) -> bool {
    core.store.is_short_of_room() || publish::store_limit_refusal(core).is_some()
}
