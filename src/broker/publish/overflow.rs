//! Limits on backlogs, as a publisher meets them. Discarding the oldest is left to upkeep.

use crate::broker::upkeep::Budget;
use crate::broker::{Broker, Refusal, RefusalKind};
use crate::config::{Overflow, format_size};
use crate::message::Message;
use crate::store::{CursorId, DestinationId, SubscriptionId, Tally};

/// How much of a filter's scan a publisher waits for before it is refused on an estimate.
const SCAN_EFFORT: usize = 4096;

/// A limit on messages and on bytes.
#[derive(Clone, Copy)]
pub struct Cap {
    pub messages: Option<u64>,
    pub bytes: Option<u64>,
}

impl Cap {
    pub fn is_set(self) -> bool {
        self.messages.is_some() || self.bytes.is_some()
    }

    /// What may be added to `held`, or `None` if that is over the limit already.
    pub fn room(self, held: Tally) -> Option<Tally> {
        Some(Tally {
            messages: self
                .messages
                .unwrap_or(u64::MAX)
                .checked_sub(held.messages)?,
            bytes: self.bytes.unwrap_or(u64::MAX).checked_sub(held.bytes)?,
        })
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

pub fn weight_of_copies(message: &Message<'_>, copies: usize) -> Tally {
    Tally {
        messages: copies as u64,
        bytes: weight(message).bytes * copies as u64,
    }
}

pub fn least(a: Tally, b: Tally) -> Tally {
    Tally {
        messages: a.messages.min(b.messages),
        bytes: a.bytes.min(b.bytes),
    }
}

impl Broker {
    pub(in crate::broker) fn cap_of(&self, id: DestinationId, overflow: Overflow) -> Option<Cap> {
        let policy = self.destinations.get(id)?.policy;
        let cap = Cap {
            messages: policy.max_messages,
            bytes: policy.max_bytes,
        };
        (cap.is_set() && policy.overflow == overflow).then_some(cap)
    }

    pub(in crate::broker) fn store_cap(&self, overflow: Overflow) -> Option<Cap> {
        let limits = &self.config.store;
        let cap = Cap {
            messages: limits.max_messages,
            bytes: limits.max_bytes,
        };
        (cap.is_set() && limits.overflow == overflow).then_some(cap)
    }

    /// `promised` is what the same transaction already has on its way to the destination.
    /// Subscribers are looked at only when the headroom that the last look found is used up.
    pub(in crate::broker) fn check_limits(
        &mut self,
        id: DestinationId,
        message: &Message<'_>,
        promised: Tally,
    ) -> Result<(), Refusal> {
        let (Some(cap), Some(destination)) = (
            self.cap_of(id, Overflow::RejectIncoming),
            self.destinations.get(id),
        ) else {
            return Ok(());
        };
        let (incoming, retention) = (promised + weight(message), destination.retention);
        if least(destination.headroom, incoming) == incoming {
            return Ok(());
        }
        let (mut headroom, mut from) = (
            cap.room(Tally::default()).unwrap_or_default(),
            SubscriptionId(0),
        );
        let mut budget = Budget::of(SCAN_EFFORT);
        while let Some(subscription) = self.next_subscriber(id, &mut from) {
            if Some(subscription) == retention {
                continue;
            }
            let mut pending = self.store.state().pending_in(subscription, id);
            let admits = || {
                self.filters
                    .get(&subscription)
                    .is_none_or(|filter| filter.admits(message, self.address_of(id)))
            };
            if cap.room(pending + incoming).is_none() && admits() {
                self.scan_destination(subscription, id, &mut budget);
                pending = self.store.state().pending_in(subscription, id);
                if cap.room(pending + incoming).is_none() {
                    return Err(
                        cap.refusal(pending + incoming, &self.describe_backlog(subscription, id))
                    );
                }
            }
            headroom = least(headroom, cap.room(pending).unwrap_or_default());
        }
        if let Some(destination) = self.destinations.get_mut(id) {
            destination.headroom = headroom;
        }
        Ok(())
    }

    pub(in crate::broker) fn check_store_limits(
        &mut self,
        message: &Message<'_>,
        copies: usize,
    ) -> Result<(), Refusal> {
        self.check_store_takes(weight_of_copies(message, copies))
    }

    pub(in crate::broker) fn check_store_takes(&mut self, incoming: Tally) -> Result<(), Refusal> {
        let Some(cap) = self.store_cap(Overflow::RejectIncoming) else {
            return Ok(());
        };
        if cap.room(self.store.state().live() + incoming).is_none() {
            self.store.sweep_now();
        }
        let total = self.store.state().live() + incoming;
        cap.room(total)
            .map(drop)
            .ok_or_else(|| cap.refusal(total, "the store"))
    }

    /// After a message was stored in the destination.
    pub(super) fn use_headroom(&mut self, id: DestinationId, message: &Message<'_>) {
        let Some(destination) = self.destinations.get_mut(id) else {
            return;
        };
        let used = least(destination.headroom, weight(message));
        destination.headroom -= used;
        // Where publishers are refused, the headroom knows nothing of what is trimmed there.
        if used != weight(message) || destination.policy.overflow == Overflow::RejectIncoming {
            self.request_trim(id);
        }
    }

    /// The destination's next subscription from `from` on, which is moved past it.
    pub(in crate::broker) fn next_subscriber(
        &self,
        id: DestinationId,
        from: &mut SubscriptionId,
    ) -> Option<SubscriptionId> {
        let next = self.store.state().subscribers(id, *from).next()?;
        *from = SubscriptionId(next.0 + 1);
        Some(next)
    }

    /// Returns whether the subscription's filter has now been applied to the whole destination.
    pub(in crate::broker) fn scan_destination(
        &mut self,
        subscription: SubscriptionId,
        id: DestinationId,
        budget: &mut Budget,
    ) -> bool {
        !self.filters.contains_key(&subscription) || {
            let lanes: Vec<_> = self
                .store
                .state()
                .lanes_of(id)
                .map(|(lane, _)| lane)
                .collect();
            lanes
                .into_iter()
                .all(|lane| self.scan(CursorId { lane, subscription }, budget))
        }
    }

    fn describe_backlog(&self, subscription: SubscriptionId, id: DestinationId) -> String {
        match self.destinations.get(id) {
            Some(queue) if queue.queue == Some(subscription) => queue.address.to_string(),
            Some(topic) => format!("a subscriber of {}", topic.address),
            None => "the destination".into(),
        }
    }
}
