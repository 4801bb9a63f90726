//! Limits on backlogs, as a publisher meets them. Discarding the oldest is left to upkeep.
//!
//! A look at all of a destination's subscribers tells how much can be published before any of them
//! can reach its limit. Until then, only the few that are close to it are looked at again.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::broker::consume::non_durable;
use crate::broker::core::Core;
use crate::broker::destinations::Destination;
use crate::broker::subscriptions::catch_up;
use crate::broker::upkeep::Task;
use crate::broker::{ConnectionId, Refusal, RefusalKind};
use crate::budget::Budget;
use crate::config::{Overflow, format_size};
use crate::message::Message;
use crate::store::catalog::Subscription;
use crate::store::{DestinationId, Stamp, SubscriptionId, Tally};
use crate::time::Moment;

/// How much filtering a publisher waits for. If a count is still an estimate then, it is let in.
const SCAN_EFFORT: usize = 4096;
/// So many unfiltered subscribers are watched one by one.
const MAX_WATCHED: usize = 16;

/// A limit on messages and on bytes.
#[derive(Clone, Copy)]
pub struct Cap {
    pub messages: Option<u64>,
    pub bytes: Option<u64>,
}

impl Cap {
    /// The destination's limit, if it has one and `overflow` is what happens there. Blocking counts
    /// as rejecting, since either way the message stays out for now.
    pub fn of(destination: &Destination, overflow: Overflow) -> Option<Self> {
        let policy = destination.policy();
        Self::new(policy.max_messages, policy.max_bytes)
            .filter(|_| policy.overflow.discards() == overflow.discards())
    }

    pub fn of_store(core: &Core, overflow: Overflow) -> Option<Self> {
        let limits = &core.config.store;
        Self::new(limits.max_messages, limits.max_bytes)
            .filter(|_| limits.overflow.discards() == overflow.discards())
    }

    /// The most that may be held. An absent limit is too high to reach, yet safe to add to.
    pub fn most(self) -> Tally {
        let highest = u64::MAX / 4;
        Tally {
            messages: self.messages.unwrap_or(highest).min(highest),
            bytes: self.bytes.unwrap_or(highest).min(highest),
        }
    }

    /// What may be added to `held`, or `None` if that is over the limit already.
    pub fn room(self, held: Tally) -> Option<Tally> {
        held.fits(self.most()).then(|| self.most() - held)
    }

    fn new(messages: Option<u64>, bytes: Option<u64>) -> Option<Self> {
        messages.or(bytes).map(|_| Self { messages, bytes })
    }

    fn refusal(self, held: Tally, what: &str) -> Refusal {
        let limit = match self.messages.filter(|limit| held.messages > *limit) {
            Some(limit) => format!("{limit} pending messages"),
            None => format!("{} pending", format_size(self.bytes.unwrap_or_default())),
        };
        RefusalKind::NoRoom.because(format!("{what} has reached its limit of {limit}"))
    }
}

/// At least what the message will count as once it is stored.
pub fn weight(message: &Message<'_>) -> Tally {
    Tally::one(message.encoded_len_bound() as u64)
}

#[derive(Default)]
struct Quota {
    /// All that has been stored since this was made.
    appended: Tally,
    /// Until `appended` passes this, only the watched subscribers can be over the limit. It is
    /// `None` until the first look at all of them has ended.
    safe_until: Option<Tally>,
    watched: Vec<SubscriptionId>,
}

impl Quota {
    fn is_safe_with(&self, incoming: Tally) -> bool {
        self.safe_until
            .is_some_and(|safe| (self.appended + incoming).fits(safe))
    }
}

/// What is known of one connection's temporary destinations together with its user's others.
#[derive(Default)]
struct TemporaryQuota {
    headroom: Tally,
    measured_at: Option<Moment>,
}

#[derive(Default)]
pub struct Quotas {
    /// There is one for each destination with a limit that has been looked at.
    by_destination: BTreeMap<DestinationId, Quota>,
    temporaries: BTreeMap<ConnectionId, TemporaryQuota>,
    /// What the store's limit refused last, until there is room for that.
    refused_by_store: Option<Tally>,
}

impl Quotas {
    /// What was known of the destination's backlogs no longer holds.
    pub fn forget(&mut self, id: DestinationId) {
        self.by_destination.remove(&id);
    }

    pub fn forget_owner(&mut self, owner: ConnectionId) {
        self.temporaries.remove(&owner);
    }

    pub fn note_append(
        &mut self,
        destination: &Destination,
        id: DestinationId,
        message: &Message<'_>,
    ) {
        if let Some(quota) = self.by_destination.get_mut(&id) {
            quota.appended += weight(message);
        }
        if let Some(quota) = destination
            .owner()
            .and_then(|owner| self.temporaries.get_mut(&owner))
        {
            quota.headroom -= quota.headroom.least(weight(message));
        }
    }

    /// Whether no backlog of the destination can be over its limit.
    pub fn is_within_limit(&self, id: DestinationId) -> bool {
        self.by_destination
            .get(&id)
            .is_some_and(|quota| quota.is_safe_with(Tally::default()))
    }

    /// One backlog has only `room` left.
    pub fn lower_headroom(&mut self, id: DestinationId, room: Tally) {
        if let Some(quota) = self.by_destination.get_mut(&id) {
            quota.safe_until = quota
                .safe_until
                .map(|safe| safe.least(quota.appended + room));
        }
    }

    /// Starts a look at all backlogs, and returns what [`Self::finish_review`] needs.
    pub fn start_review(&mut self, id: DestinationId) -> Tally {
        self.by_destination.entry(id).or_default().appended
    }

    /// Each backlog had at least `room` at some time since the review started.
    pub fn finish_review(&mut self, id: DestinationId, started_at: Tally, room: Tally) {
        if let Some(quota) = self.by_destination.get_mut(&id) {
            quota.safe_until = Some(started_at + room);
        }
    }
}

/// `reserved` is what the same transaction already has on its way to the destination.
pub fn check_limits(
    core: &mut Core,
    id: DestinationId,
    message: &Message<'_>,
    reserved: Tally,
) -> Result<(), Refusal> {
    let destination = &core.destinations[id];
    let cap = Cap::of(destination, Overflow::RejectIncoming);
    if let Some(owner) = destination.owner() {
        check_temporaries(core, owner, reserved + weight(message))?;
    }
    let Some(cap) = cap else { return Ok(()) };
    let delayed = core
        .destinations
        .delayed_side(id)
        .map(|side| core.store.pending_in(side.subscription, side.id));
    let incoming = reserved + weight(message) + delayed.unwrap_or_default();
    if cap.room(incoming).is_none() {
        return Err(cap.refusal(incoming, &core.destinations[id].address().to_string()));
    }
    let mut budget = Budget::of(SCAN_EFFORT);
    let mut check = |core: &mut Core, subscription| {
        check_backlog(
            core,
            (subscription, id),
            cap,
            message,
            incoming,
            &mut budget,
        )
    };
    let quota = core.quotas.by_destination.entry(id).or_default();
    let is_safe = quota.is_safe_with(incoming);
    quota
        .watched
        .clone()
        .into_iter()
        .try_for_each(|subscription| check(core, subscription))?;
    if is_safe {
        return Ok(());
    }

    let close = Tally {
        messages: cap.most().messages / 8,
        bytes: cap.most().bytes / 8,
    };
    let (mut headroom, mut watched, mut outcome) = (cap.most(), Vec::new(), Ok(()));
    for subscription in Vec::from_iter(core.store.subscribers(id, SubscriptionId(0))) {
        core.work += 1;
        if matches!(
            core.store.subscription(subscription),
            Some(Subscription::Retention | Subscription::SetAside(_))
        ) {
            continue;
        }
        let refuses = outcome.is_ok()
            && check(core, subscription)
                .map_err(|refusal| outcome = Err(refusal))
                .is_err();
        let room = cap
            .room(backlog(core, subscription, id))
            .unwrap_or_default();
        let may_be_watched =
            watched.len() < MAX_WATCHED || core.subscriptions.filter(subscription).is_some();
        if refuses || !close.fits(room) && may_be_watched {
            watched.push(subscription);
        } else {
            headroom = headroom.least(room);
        }
    }
    let quota = core.quotas.by_destination.entry(id).or_default();
    quota.safe_until = Some(quota.appended + headroom);
    quota.watched = watched;
    outcome
}

/// For a message that an operator gives to one subscription, which must push no other out.
pub fn check_limit_of(
    core: &Core,
    subscription: SubscriptionId,
    id: DestinationId,
    message: &Message<'_>,
) -> Result<(), Refusal> {
    let total = backlog(core, subscription, id) + weight(message);
    let destination = &core.destinations[id];
    match Cap::new(
        destination.policy().max_messages,
        destination.policy().max_bytes,
    ) {
        Some(cap) if cap.room(total).is_none() => Err(match destination.queue() {
            Some(_) => cap.refusal(total, &destination.address().to_string()),
            None => cap.refusal(total, "the durable subscription"),
        }),
        _ => Ok(()),
    }
}

/// For a message that an operator adds, which must push no other out.
pub fn check_store_limit_strictly(core: &mut Core, incoming: Tally) -> Result<(), Refusal> {
    check_store_limit(core, incoming)?;
    let total = core.store.live() + incoming;
    match Cap::of_store(core, Overflow::DiscardOldest) {
        Some(cap) if cap.room(total).is_none() => Err(cap.refusal(total, "the store")),
        _ => Ok(()),
    }
}

/// A store that discards cannot discard delayed or retained messages, so they leave half of it to
/// the rest.
pub fn check_share_of_store(core: &Core, incoming: Tally) -> Result<(), Refusal> {
    let Some(cap) = Cap::of_store(core, Overflow::DiscardOldest) else {
        return Ok(());
    };
    let holders = [
        core.schedule.subscription(),
        core.last_values.subscription(),
    ];
    let total = incoming
        + holders
            .into_iter()
            .flatten()
            .map(|id| core.store.pending(id))
            .sum();
    match cap.room(total + total) {
        Some(_) => Ok(()),
        None => Err(RefusalKind::NoRoom
            .because("delayed and retained messages have reached half of the store's limit")),
    }
}

pub fn check_store_limit(core: &mut Core, incoming: Tally) -> Result<(), Refusal> {
    let Some(cap) = Cap::of_store(core, Overflow::RejectIncoming) else {
        return Ok(());
    };
    if cap.room(core.store.live() + incoming).is_none() {
        core.store.sweep_now();
    }
    let total = core.store.live() + incoming;
    if cap.room(total).is_some() {
        core.quotas.refused_by_store = None;
        return Ok(());
    }
    let refusal = cap.refusal(total, "the store");
    if cap.room(incoming).is_some() && core.quotas.refused_by_store.replace(incoming).is_none() {
        core.warnings.log(
            "the store's limit",
            format_args!("refusing messages: {refusal}"),
            core.now,
        );
        core.agenda.soon(Task::TrimNonDurables);
    }
    let blocks = core.config.store.overflow == Overflow::Block && cap.room(incoming).is_some();
    Err(Refusal {
        patience: blocks.then_some(Duration::MAX),
        ..refusal
    })
}

/// Why the store's limit is keeping messages out, if it is.
pub fn store_limit_refusal(core: &Core) -> Option<Refusal> {
    let cap = Cap::of_store(core, Overflow::RejectIncoming)?;
    let total = core.store.live() + core.quotas.refused_by_store?;
    cap.room(total)
        .is_none()
        .then(|| cap.refusal(total, "the store"))
}

/// What the subscription is owed of the destination, with what an operator has given to it alone.
fn backlog(core: &Core, subscription: SubscriptionId, id: DestinationId) -> Tally {
    let private = core
        .destinations
        .private_side(id, subscription)
        .map(|side| side.id);
    private
        .into_iter()
        .chain([id])
        .map(|id| core.store.pending_in(subscription, id))
        .sum()
}

fn check_backlog(
    core: &mut Core,
    (subscription, id): (SubscriptionId, DestinationId),
    cap: Cap,
    message: &Message<'_>,
    incoming: Tally,
    budget: &mut Budget,
) -> Result<(), Refusal> {
    if cap
        .room(backlog(core, subscription, id) + incoming)
        .is_some()
    {
        return Ok(());
    }
    let filter = core.subscriptions.filter(subscription);
    if filter.is_some_and(|filter| {
        !filter.admits(
            message,
            Stamp(u64::MAX),
            Some(core.destinations[id].address()),
        )
    }) {
        return Ok(());
    }
    let cursors: Vec<_> = core
        .store
        .cursors_at(subscription, id)
        .map(|it| (it.id, it.end()))
        .collect();
    let is_exact = cursors
        .into_iter()
        .all(|(cursor, end)| catch_up(core, cursor, end, budget).is_done());
    let total = backlog(core, subscription, id) + incoming;
    if !is_exact || cap.room(total).is_some() {
        return Ok(());
    }
    let destination = &core.destinations[id];
    let whose = if destination.queue().is_some() {
        ""
    } else {
        "a subscriber of "
    };
    let policy = destination.policy();
    let patience =
        (policy.overflow == Overflow::Block).then(|| policy.block_timeout.unwrap_or(Duration::MAX));
    Err(Refusal {
        patience,
        ..cap.refusal(total, &format!("{whose}{}", destination.address()))
    })
}

/// Sending to a temporary destination takes no right, so all those of one user share a bound.
/// Where there are no users, those of one connection do.
fn check_temporaries(core: &mut Core, owner: ConnectionId, incoming: Tally) -> Result<(), Refusal> {
    let quota = core.quotas.temporaries.entry(owner).or_default();
    if incoming.fits(quota.headroom) {
        return Ok(());
    }
    let was_just_measured = quota.measured_at.replace(core.now.mono) == Some(core.now.mono)
        && quota.headroom == Tally::default();
    let cap = Cap {
        messages: core.config.store.max_messages.map(|most| most / 4),
        bytes: Some(non_durable::backlog_bound(core)),
    };
    let refusal = |held| {
        cap.refusal(
            held,
            "the set of temporary destinations of that user or connection",
        )
    };
    if was_just_measured {
        return Err(refusal(Tally::default()));
    }
    let user_of = |connection| {
        core.connections
            .get(connection)
            .and_then(|it| it.identity().user())
    };
    let is_shared = |other: ConnectionId| {
        other == owner || user_of(owner).is_some() && user_of(other) == user_of(owner)
    };
    let shared = core
        .destinations
        .temporary_ids()
        .filter(|id| core.destinations[*id].owner().is_some_and(is_shared));
    let with_sides = shared.flat_map(|id| {
        core.destinations
            .delayed_side(id)
            .map(|side| side.id)
            .into_iter()
            .chain([id])
    });
    let held: Tally = with_sides
        .flat_map(|id| core.store.cursors_in(id.main_lane(), SubscriptionId(0)))
        .map(|it| it.pending())
        .sum();
    // One message may be larger than the bound, as long as it is the only one.
    let room = cap
        .room(held + incoming)
        .or((held.messages == 0).then(Tally::default));
    let sharers = core
        .quotas
        .temporaries
        .keys()
        .filter(|other| is_shared(**other))
        .count() as u64;
    let share = room.map(|room| {
        incoming
            + Tally {
                messages: room.messages / (2 * sharers),
                bytes: room.bytes / (2 * sharers),
            }
    });
    core.quotas.temporaries.entry(owner).or_default().headroom = share.unwrap_or_default();
    room.map(drop).ok_or_else(|| refusal(held + incoming))
}
