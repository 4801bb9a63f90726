//! One stored message, and how it stands in a backlog.

use std::fmt;
use std::str::FromStr;
use std::task::Poll;

use serde::Serialize;

use super::Slice;
use crate::broker::{Broker, Refusal, RefusalKind};
use crate::message::{Address, Message, Timestamp};
use crate::store::state::Cursor;
use crate::store::{CursorId, DestinationId, LaneId, Seq, Stamp, Stored, SubscriptionId};

#[derive(Clone, Copy)]
pub enum Source {
    /// Whatever any of its subscriptions is owed, retention included.
    Destination(DestinationId),
    Durable(SubscriptionId),
}

impl Source {
    pub(super) fn reads(self, lane: LaneId, broker: &Broker) -> bool {
        match self {
            Self::Destination(id) => id == lane.destination(),
            Self::Durable(_) => self.only_cursor(lane, broker).is_some(),
        }
    }

    /// `None` for a topic, which has any number.
    pub(super) fn only_cursor(self, lane: LaneId, broker: &Broker) -> Option<(CursorId, &Cursor)> {
        let subscription = match self {
            Self::Destination(id) => broker.destinations.get(id)?.queue?,
            Self::Durable(id) => id,
        };
        let id = CursorId { lane, subscription };
        Some((id, broker.store.state().cursors.get(&id)?))
    }
}

/// Names a stored message for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MessageRef {
    pub(super) lane: LaneId,
    pub(super) seq: Seq,
}

impl fmt::Display for MessageRef {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.lane.0, self.seq.0)
    }
}

impl FromStr for MessageRef {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let parsed = text.split_once('-').and_then(|(lane, seq)| {
            Some(Self {
                lane: LaneId(lane.parse().ok()?),
                seq: Seq(seq.parse().ok()?),
            })
        });
        parsed.ok_or_else(|| {
            RefusalKind::Invalid.because(format!("{text:?} is not the ref of a message"))
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Pending,
    InFlight,
    Retained,
}

/// A message that has just been loaded. It is valid until anything else is read from the store.
pub struct Shown {
    pub(super) stored: Stored,
    pub standing: Standing,
    pub redeliveries: u32,
}

impl Shown {
    pub fn reference(&self) -> MessageRef {
        MessageRef {
            lane: self.stored.lane,
            seq: self.stored.entry.seq,
        }
    }

    pub fn stored_at(&self) -> Timestamp {
        self.stored.entry.stamp.time()
    }

    pub fn size(&self) -> u32 {
        self.stored.entry.size
    }

    /// The message, and the destination that its consumer would see.
    pub fn read<'a>(&self, broker: &'a Broker) -> Option<(Message<'a>, Address<&'a str>)> {
        let message = broker.store.message(&self.stored)?;
        let home = broker.address_of(self.stored.lane.destination());
        Some((message, home.or(message.bound_for)?))
    }
}

/// Looks for a subscription that is owed a message, among however many a topic has.
#[derive(Default)]
pub(super) struct Search {
    /// The subscriber that was owed the last message. It is likely to be owed the next.
    witness: SubscriptionId,
    /// The message at which the search has paused, and where it goes on.
    paused: Option<(Stamp, SubscriptionId)>,
}

impl Search {
    /// `None` if the message is not in the source's backlog.
    pub fn advance(
        &mut self,
        source: Source,
        loaded: Stored,
        slice: &mut Slice<'_>,
    ) -> Poll<Option<Shown>> {
        let (broker, lane, now) = (&*slice.broker, loaded.lane, slice.now.wall);
        let (state, stamp) = (broker.store.state(), loaded.entry.stamp);
        let paused = self.paused.take().filter(|(at, _)| *at == stamp);
        let (_, from) = paused.unwrap_or_default();
        let show = |(id, cursor): (CursorId, &Cursor)| broker.show(id, cursor, loaded, now);
        let show_of = |subscription| {
            let id = CursorId { lane, subscription };
            show((id, state.cursors.get(&id)?))
        };
        if let Some(only) = source.only_cursor(lane, broker) {
            return Poll::Ready(show(only));
        }
        if let Some(shown) = show_of(self.witness) {
            return Poll::Ready(Some(shown));
        }
        for (id, cursor) in state.cursors_in(lane, from) {
            if cursor.is_subscriber
                && let Some(shown) = show((id, cursor))
            {
                self.witness = id.subscription;
                return Poll::Ready(Some(shown));
            }
            let filter = broker.filters.get(&id.subscription);
            slice.budget.spend(1 + filter.map_or(0, |it| it.cost()));
            if slice.budget.is_spent() {
                self.paused = Some((stamp, SubscriptionId(id.subscription.0 + 1)));
                return Poll::Pending;
            }
        }
        let topic = broker.destinations.get(lane.destination());
        Poll::Ready(topic.and_then(|topic| show_of(topic.retention?)))
    }
}

impl Broker {
    fn show(&self, id: CursorId, cursor: &Cursor, loaded: Stored, now: Timestamp) -> Option<Shown> {
        let seq = loaded.entry.seq;
        let standing = if cursor.out.contains(seq) {
            Standing::InFlight
        } else {
            let is_owed = cursor.is_owed(self.store.state().lanes.get(&id.lane)?, seq)
                && loaded.entry.due > now
                && (cursor.scanned > seq || self.filter_admits(id, &self.store.message(&loaded)?));
            is_owed.then_some(match cursor.is_subscriber {
                true => Standing::Pending,
                false => Standing::Retained,
            })?
        };
        Some(Shown {
            stored: loaded,
            standing,
            redeliveries: cursor.deliveries(seq),
        })
    }

    /// A replayed dead letter has passed its subscription's filter before.
    pub(super) fn filter_admits(&self, id: CursorId, message: &Message<'_>) -> bool {
        let filter = self.filters.get(&id.subscription);
        message.bound_for.is_some()
            || filter.is_none_or(|it| it.admits(message, self.address_of(id.lane.destination())))
    }

    /// `None` for the private lanes of a transaction, the schedule or replayed letters.
    pub(in crate::broker) fn address_of(&self, id: DestinationId) -> Option<Address<&str>> {
        Some(self.destinations.get(id)?.address.borrowed())
    }
}
