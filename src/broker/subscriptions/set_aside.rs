//! The backlogs of durables that were reset. JMS demands that the application sees a fresh
//! subscription, but a reset is often a mistake, so the messages stay for an operator to restore.

use std::time::Duration;

use super::{Filter, catch_up, durable, durables, set_filter};
use crate::broker::core::Core;
use crate::broker::publish::UnstoredCounts;
use crate::broker::upkeep::{self, Task};
use crate::budget::Budget;
use crate::config::format_duration;
use crate::store::catalog::{Durable, SetAside, Subscription};
use crate::store::{Seq, Store, SubscriptionId};
use crate::time::Moment;

/// The room that one backlog frees takes about this long to show, so the next is given up no
/// sooner.
pub const PAUSE_WHEN_SHORT: Duration = Duration::from_secs(3);

pub fn get(store: &Store, id: SubscriptionId) -> Option<&SetAside> {
    match store.subscription(id)? {
        Subscription::SetAside(backlog) => Some(backlog),
        _ => None,
    }
}

/// Takes the durable's name from it, and keeps its backlog if it has one.
pub(super) fn reset(core: &mut Core, id: SubscriptionId, successor: &Durable) {
    let old = durable(&core.store, id)
        .expect("only a durable is reset")
        .clone();
    let pending = core.store.pending(id);
    if pending.messages == 0 {
        return super::remove(core, id);
    }
    log::warn!(
        "durable subscription {} was reset, since it {} and is now asked for as one that {}: \
         set aside its backlog of up to {} messages ({} bytes) for {}",
        old.identity,
        durables::describe(&old),
        durables::describe(successor),
        pending.messages,
        pending.bytes,
        format_duration(core.config.store.keep_set_aside),
    );
    set_aside(core, id);
}

/// The durable ceases to exist, and its backlog stays.
pub fn set_aside(core: &mut Core, id: SubscriptionId) {
    let old = durable(&core.store, id)
        .expect("only a durable is set aside")
        .clone();
    core.subscriptions.remove_name(id, &old);
    core.subscriptions.rewinds.remove(&id);
    let backlog = SetAside {
        durable: Durable {
            rewinding_to: None,
            paused: false,
            ..old
        },
        since: core.now.wall,
        through: core.store.last_stamp(),
    };
    core.store
        .define_subscription(id, &Subscription::SetAside(Box::new(backlog.clone())), &[]);
    take_up(core, id, &backlog);
}

/// Takes up a set-aside backlog that the store has.
pub fn take_up(core: &mut Core, id: SubscriptionId, backlog: &SetAside) {
    let own = Filter::of_durable(&backlog.durable).unwrap_or_default();
    set_filter(core, id, Some(Filter::frozen(own, backlog.through)));
    core.subscriptions.set_aside.insert(id);
    core.agenda.soon(Task::ExpireSetAside);
}

/// Removes a set-aside backlog from which an operator has taken the last message.
pub fn remove_if_empty(core: &mut Core, id: SubscriptionId, budget: &mut Budget) {
    if get(&core.store, id).is_none() {
        return;
    }
    for cursor in Vec::from_iter(core.store.cursors_of(id)) {
        let _else_it_expires_in_time = catch_up(core, cursor, Seq::MAX, budget);
    }
    if core.store.pending(id).messages == 0 {
        super::remove(core, id);
    }
}

/// Gives up the backlogs whose time is over, and the largest one while room is short.
#[derive(Default)]
pub struct SetAsideExpiry {
    next_give_up: Moment,
}

impl SetAsideExpiry {
    /// Returns when there is more to do.
    pub fn step(&mut self, core: &mut Core, budget: &mut Budget) -> Moment {
        let mut next = Moment::NEVER;
        let mut largest = None;
        for id in Vec::from_iter(core.subscriptions.set_aside()) {
            budget.spend(1);
            let since = get(&core.store, id).expect("it is set aside").since;
            let deadline = core
                .clock
                .deadline(since, core.config.store.keep_set_aside, core.now);
            if deadline <= core.now.mono {
                give_up(core, id, "its time is over", budget);
            } else {
                next = next.min(deadline);
                largest = largest.max(Some((core.store.pending(id).bytes, id)));
            }
        }
        // A backlog that is no real part of what the store holds would free nothing.
        let largest = largest.filter(|(bytes, _)| *bytes >= core.store.live().bytes / 100);
        let Some((_, id)) = largest.filter(|_| upkeep::is_short_of_room(core)) else {
            return next;
        };
        if core.now.mono >= self.next_give_up {
            give_up(core, id, "the store is short of room", budget);
            self.next_give_up = core.now.mono.after(PAUSE_WHEN_SHORT);
        }
        self.next_give_up
    }
}

fn give_up(core: &mut Core, id: SubscriptionId, reason: &str, budget: &mut Budget) {
    for cursor in Vec::from_iter(core.store.cursors_of(id)) {
        let _only_for_the_count = catch_up(core, cursor, Seq::MAX, budget);
    }
    let pending = core.store.pending(id).messages;
    let name = &get(&core.store, id)
        .expect("it is set aside")
        .durable
        .identity;
    log::warn!(
        "gave up the {pending} messages that were set aside from durable subscription {name}: {reason}"
    );
    UnstoredCounts::count_given_up(&mut core.store, pending);
    super::remove(core, id);
}
