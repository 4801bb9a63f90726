//! Non-durable subscribers. One that keeps up gets its messages from the heap, without the log. One
//! that falls behind gets a transient subscription, so it neither fills the heap nor slows anyone,
//! and loses its oldest messages rather than fill the disk.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::lifecycle::join;
use super::{Consumer, Role, under};
use crate::broker::core::Core;
use crate::broker::publish::Cap;
use crate::broker::upkeep::{self, Task};
use crate::broker::{ConsumerId, Refusal, subscriptions};
use crate::budget::Budget;
use crate::config::format_size;
use crate::message::Message;
use crate::store::catalog::Subscription;
use crate::store::{DestinationId, Need, Revision, Room, SizeCache, Stamp, SubscriptionId};
use crate::time::Moment;

/// The most that may be on the heap for one subscriber, waiting or unacknowledged, and for all.
const MAX_BYTES_EACH: usize = 4 << 20;
const MAX_BYTES: usize = 64 << 20;
/// What a message on the heap takes beyond its own bytes.
const OVERHEAD: usize = 128;
/// What is left of a backlog while the store is short of room.
const BYTES_WHEN_SHORT: u64 = 64 << 10;
/// A subscriber with more cursors is trimmed at reviews, and not each time that its backlog grows.
const MAX_CURSORS_TRIMMED_AT_ONCE: usize = 64;
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// What a new cursor counts against the turn of the publisher whose message called for it.
const SPILL_WORK: usize = 8;
/// So many subscribers that are offered a message count as one unit against its publisher's turn.
const SUBSCRIBERS_PER_WORK: usize = 16;

/// A message on the heap, shared by the subscribers that it goes to.
pub struct InMemoryMessage {
    pub destination: DestinationId,
    pub stamp: Stamp,
    /// If a persistent message was also stored, it is not shown before this is durable.
    pub stored_at: Revision,
    encoded: Vec<u8>,
    total_bytes: Rc<Cell<usize>>,
}

impl InMemoryMessage {
    pub fn message(&self) -> Message<'_> {
        Message::decode(&self.encoded).expect("it was encoded from a message")
    }

    pub fn size(&self) -> usize {
        self.encoded.len() + OVERHEAD
    }
}

impl Drop for InMemoryMessage {
    fn drop(&mut self) {
        self.total_bytes.update(|total| total - self.size());
    }
}

/// Runs before a message of `size` goes to the topic. Gives a cursor there to each subscriber that
/// is behind, cannot take it on the heap, or whose backlog has a limit or priorities.
pub fn spill_slow_subscribers(
    core: &mut Core,
    id: DestinationId,
    size: usize,
    need: Need,
) -> Result<(), Refusal> {
    let consumers = &core.consumers;
    let mut attached = consumers.attached_to(id).peekable();
    let Some(topic) = attached
        .peek()
        .map(|_| &core.destinations[id])
        .filter(|it| it.queue().is_none())
    else {
        return Ok(());
    };
    let policy = topic.policy();
    let needs_lanes =
        policy.priorities || policy.max_messages.is_some() || policy.max_bytes.is_some();
    let is_heap_full = consumers.in_memory_bytes.get() + size > MAX_BYTES;
    let needs_cursor = |consumer: &&Consumer| match consumer.role {
        Role::Spilled(transient) => !consumers.read.contains(&(id, transient)),
        _ => {
            let on_heap = consumer.inbox.bytes + consumer.unacked.in_memory_bytes();
            needs_lanes
                || is_heap_full
                || consumer.spec.max_pending.is_some()
                || on_heap + size > MAX_BYTES_EACH
        }
    };
    for consumer in Vec::from_iter(attached.filter(needs_cursor).map(Consumer::id)) {
        core.make_room(Room::for_destination(1), need)?;
        spill(core, consumer, id);
    }
    Ok(())
}

/// From now on the consumer reads this topic from the log, after what it has on the heap.
pub(super) fn spill(core: &mut Core, id: ConsumerId, topic: DestinationId) -> SubscriptionId {
    let transient = core.consumers[id].role.subscription().unwrap_or_else(|| {
        let transient = core
            .store
            .create_subscription(&Subscription::Transient, &[]);
        let bound = backlog_bound(core);
        let consumer = core.consumers.get_mut(id);
        consumer.role = Role::Spilled(transient);
        consumer.max_unacked_bytes = bound;
        let filter = consumer.filter.clone();
        subscriptions::set_filter(core, transient, filter);
        join(core, id, transient);
        core.consumers.spilled.insert(id);
        core.agenda
            .by(Task::TrimNonDurables, core.now.mono.after(REVIEW_INTERVAL));
        transient
    });
    core.work += SPILL_WORK;
    core.store.attach_transient(transient, topic);
    subscriptions::note_attached(core, transient, topic);
    transient
}

/// Hands the message to the topic's subscribers that do not read it from the log. `stored` has its
/// stamp if it is in the log too.
pub fn fan_out(core: &mut Core, id: DestinationId, message: &Message<'_>, stored: Option<Stamp>) {
    let consumers = &mut core.consumers;
    let (mut shared, mut visited) = (None, 0);
    for (_, consumer) in consumers.attachments.range(under(id)) {
        visited += 1;
        let slot = consumers.slots[consumer];
        let consumer = &mut consumers.slab[slot];
        let is_admitted = |filter: &Rc<subscriptions::Filter>| {
            filter.admits(message, Stamp(0), Some(core.destinations[id].address()))
        };
        let reads_log = consumer
            .role
            .subscription()
            .is_some_and(|transient| consumers.read.contains(&(id, transient)));
        if reads_log || !consumer.filter.as_ref().is_none_or(is_admitted) {
            continue;
        }
        let shared: &Rc<InMemoryMessage> = shared.get_or_insert_with(|| {
            let mut encoded = Vec::with_capacity(message.encoded_len_bound());
            message.encode(&mut encoded);
            consumers
                .in_memory_bytes
                .update(|total| total + encoded.len() + OVERHEAD);
            Rc::new(InMemoryMessage {
                destination: id,
                stamp: stored.unwrap_or_else(|| core.store.take_stamp()),
                stored_at: if stored.is_some() && message.persistent {
                    core.store.revision()
                } else {
                    Revision::default()
                },
                encoded,
                total_bytes: consumers.in_memory_bytes.clone(),
            })
        });
        if consumer.inbox.messages.is_empty() {
            consumers.ready.insert((consumer.last_round, slot));
            consumers.effort_due += 1;
        }
        consumer.inbox.bytes += shared.size();
        consumer.inbox.messages.push_back(shared.clone());
        consumers.effort_due += 1;
    }
    core.work += visited / SUBSCRIBERS_PER_WORK;
}

/// The most that one non-durable backlog may take. It is lower on a small disk, or in a small
/// store.
pub fn backlog_bound(core: &Core) -> u64 {
    let shares = [
        Some(core.store.capacity() / 8),
        core.config.store.max_bytes.map(|most| most / 4),
    ];
    shares
        .into_iter()
        .flatten()
        .fold(core.config.limits.max_non_durable_bytes as u64, u64::min)
}

/// Holds the spilled subscribers to their limits, and takes the transient subscription from those
/// that are owed nothing through it.
#[derive(Default)]
pub struct Trimmer {
    /// The subscribers that the review under way has yet to visit.
    to_review: BTreeSet<ConsumerId>,
    next_review: Moment,
    sizes: SizeCache,
    /// The subscribers that their last trim left over a limit.
    unfinished: BTreeSet<ConsumerId>,
    /// The subscribers that the log has named since they last caught up.
    named: BTreeSet<ConsumerId>,
}

impl Trimmer {
    /// The next step visits every spilled subscriber.
    pub fn review_now(&mut self) {
        self.next_review = Moment::ORIGIN;
    }

    /// Returns when there is more to do.
    pub fn step(&mut self, core: &mut Core, budget: &mut Budget) -> Moment {
        if self.to_review.is_empty() && core.now.mono >= self.next_review {
            self.to_review.clone_from(&core.consumers.spilled);
            self.named.retain(|id| self.to_review.contains(id));
            self.unfinished.retain(|id| self.to_review.contains(id));
            self.next_review = core.now.mono.after(REVIEW_INTERVAL);
        }
        let grown = std::mem::take(&mut core.consumers.spilled_and_grown);
        for id in grown {
            let transient = core.consumers[id].role.subscription();
            let is_wide = transient.is_some_and(|it| {
                core.store
                    .cursors_of(it)
                    .nth(MAX_CURSORS_TRIMMED_AT_ONCE)
                    .is_some()
            });
            if is_wide && !self.unfinished.contains(&id) {
                continue;
            }
            if budget.is_spent() || !self.trim(core, id, budget) {
                core.consumers.spilled_and_grown.insert(id);
            }
        }
        while !budget.is_spent()
            && let Some(id) = self.to_review.pop_first()
        {
            if core.consumers.spilled.contains(&id)
                && !unspill_if_idle(core, id, budget)
                && !self.trim(core, id, budget)
            {
                core.consumers.spilled_and_grown.insert(id);
            }
        }
        if !self.to_review.is_empty() || !core.consumers.spilled_and_grown.is_empty() {
            Moment::ORIGIN
        } else if core.consumers.spilled.is_empty() {
            Moment::NEVER
        } else {
            self.next_review
        }
    }

    /// Returns whether the subscriber is within its limits now.
    fn trim(&mut self, core: &mut Core, id: ConsumerId, budget: &mut Budget) -> bool {
        let consumer = &core.consumers[id];
        let transient = consumer
            .role
            .subscription()
            .expect("the consumer is spilled");
        let is_short = upkeep::is_short_of_room(core);
        let bound = if is_short {
            BYTES_WHEN_SHORT.min(backlog_bound(core))
        } else {
            backlog_bound(core)
        };
        let store_share = core.config.store.max_messages.map(|most| most / 4);
        let cap = Cap {
            messages: consumer
                .spec
                .max_pending
                .into_iter()
                .chain(store_share)
                .min(),
            bytes: Some(bound),
        };
        let asked_for_it = consumer.spec.max_pending.is_some();
        let cursors: Vec<_> = core.store.cursors_of(transient).collect();
        let (dropped, room) = upkeep::discard_oldest(core, &mut self.sizes, &cursors, cap, budget);
        if dropped > 0 && !asked_for_it && self.named.insert(id) {
            let consumer = &core.consumers[id];
            let login = core
                .connections
                .get(consumer.connection)
                .expect("a consumer has a connection")
                .login();
            let from = login
                .peer
                .map(|peer| format!(" at {peer}"))
                .unwrap_or_default();
            let limit = if is_short {
                "the store is short of room".to_owned()
            } else {
                format!(
                    "its backlog has reached {} (limits.max_non_durable_bytes, or less in a small store)",
                    format_size(bound)
                )
            };
            let warning = format_args!(
                "dropping the oldest messages of the non-durable subscriber of {:?} with client ID {:?}{from}: {limit}",
                consumer.spec.address.to_string(),
                login.client_id.as_deref().unwrap_or_default(),
            );
            core.warnings.log("slow subscribers", warning, core.now);
        }
        match room {
            Some(_) => self.unfinished.remove(&id),
            None => self.unfinished.insert(id),
        };
        room.is_some()
    }
}

/// Returns whether the consumer is back on the heap.
fn unspill_if_idle(core: &mut Core, id: ConsumerId, budget: &mut Budget) -> bool {
    let transient = core.consumers[id]
        .role
        .subscription()
        .expect("the consumer is spilled");
    budget.spend(core.store.cursors_of(transient).count());
    if core.store.pending(transient).messages > 0 || core.subscriptions.is_rewinding(transient) {
        return false;
    }
    let missed = core.store.outcomes(transient).missed();
    let untold = missed.saturating_sub(core.store.status(transient).missed_told);
    let consumer = core.consumers.get_mut(id);
    consumer.role = Role::Direct;
    consumer.max_unacked_bytes = u64::MAX;
    consumer.inbox.missed += untold;
    consumer.missed += missed;
    consumer.reader.forget_subscription(transient);
    core.consumers.spilled.remove(&id);
    core.consumers.spilled_and_grown.remove(&id);
    subscriptions::remove(core, transient);
    true
}

impl super::Consumers {
    pub fn has_grown_spilled(&self) -> bool {
        !self.spilled_and_grown.is_empty()
    }
}
