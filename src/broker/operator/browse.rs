//! Reading a backlog in delivery order, without consuming it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Slice;
use super::backlog::Ends;
use crate::broker::{Broker, Refusal, RefusalKind};
use crate::message::{Address, Message, Timestamp};
use crate::selector::Selector;
use crate::store::{CursorId, DestinationId, LaneId, Seq, Stamp, Stored, SubscriptionId};

/// What finding a lane's place by halving takes from a budget.
const SEARCH_COST: usize = 16;

#[derive(Clone, Copy)]
pub enum Source {
    /// Whatever any of its subscriptions is owed, retention included.
    Destination(DestinationId),
    Durable(SubscriptionId),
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

/// A message's rank in delivery order: by priority, then as stored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bookmark(Reverse<u8>, Stamp);

impl Bookmark {
    fn of(stored: &Stored) -> Self {
        Self(Reverse(stored.lane.priority()), stored.entry.stamp)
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

    pub fn bookmark(&self) -> Bookmark {
        Bookmark::of(&self.stored)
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
        let home = broker.destinations.get(self.stored.lane.destination());
        Some((
            message,
            home.map(|home| home.address.borrowed())
                .or(message.bound_for)?,
        ))
    }
}

pub enum Step {
    Message(Shown),
    /// The budget is spent.
    Paused,
    End,
}

/// Goes through what was stored when it began.
pub struct Browse {
    source: Source,
    selector: Option<Selector>,
    selector_cost: usize,
    after: Option<Bookmark>,
    /// The lanes whose first message is yet to be found.
    unopened: Ends,
    /// Each other lane's next message, and its end.
    heads: BinaryHeap<Reverse<(Bookmark, MessageRef, Seq)>>,
}

impl Browse {
    /// The selector converts text properties, since STOMP publishers send no other kind.
    pub fn new(
        broker: &Broker,
        source: Source,
        selector: Option<&str>,
        after: Option<Bookmark>,
    ) -> Result<Self, Refusal> {
        let parsed = selector.map(|text| Selector::parse(text, true)).transpose();
        Ok(Self {
            source,
            selector: parsed
                .map_err(|error| RefusalKind::InvalidSelector.because(error.to_string()))?,
            selector_cost: selector.map_or(0, |text| text.len() / 64),
            after,
            unopened: match source {
                Source::Destination(id) => broker.ends_of_destination(id),
                Source::Durable(id) => broker.ends_of_subscription(id),
            },
            heads: BinaryHeap::new(),
        })
    }

    pub fn step(&mut self, slice: &mut Slice<'_>) -> Step {
        while !slice.budget.is_spent() {
            if let Some((lane, end)) = self.unopened.pop() {
                slice.budget.spend(SEARCH_COST);
                let from = self.resume(slice.broker, lane, end);
                self.queue(slice.broker, lane, from, end);
                continue;
            }
            let Some(Reverse((_, head, end))) = self.heads.pop() else {
                return Step::End;
            };
            slice.budget.spend(1 + self.selector_cost);
            self.queue(slice.broker, head.lane, head.seq.next(), end);
            if let Some(shown) = slice.show(self.source, head)
                && self.selects(slice.broker, &shown)
            {
                return Step::Message(shown);
            }
        }
        Step::Paused
    }

    pub(super) fn selects(&self, broker: &Broker, shown: &Shown) -> bool {
        self.selector.as_ref().is_none_or(|selector| {
            let message = broker.store.message(&shown.stored);
            message.is_some_and(|message| selector.matches(&message, shown.redeliveries))
        })
    }

    /// Where in the lane the messages after the bookmark start.
    fn resume(&self, broker: &mut Broker, lane: LaneId, end: Seq) -> Seq {
        let (mut low, mut high) = (Seq(0), end);
        while self.after.is_some() && low < high {
            let middle = Seq(low.0.midpoint(high.0));
            match self.first_from(broker, lane, middle) {
                Some(stored) if Some(Bookmark::of(&stored)) <= self.after => {
                    low = stored.entry.seq.next()
                }
                _ => high = middle,
            }
        }
        low
    }

    fn queue(&mut self, broker: &mut Broker, lane: LaneId, from: Seq, end: Seq) {
        if let Some(stored) = self
            .first_from(broker, lane, from)
            .filter(|stored| stored.entry.seq < end)
        {
            let head = MessageRef {
                lane,
                seq: stored.entry.seq,
            };
            self.heads.push(Reverse((Bookmark::of(&stored), head, end)));
        }
    }

    fn first_from(&self, broker: &mut Broker, lane: LaneId, mut from: Seq) -> Option<Stored> {
        loop {
            let state = broker.store.state();
            let row = state.lanes.get(&lane)?;
            let seq = match self.source {
                Source::Destination(_) => {
                    Some(row.gone.next_absent(from)).filter(|seq| *seq < row.end)
                }
                Source::Durable(subscription) => state
                    .cursors
                    .get(&CursorId { lane, subscription })?
                    .next_owed(row, from),
            }?;
            if let Some(stored) = broker.store.locate(lane, seq) {
                return Some(stored);
            }
            from = seq.next();
        }
    }
}

impl Slice<'_> {
    /// Loads the message, if it is in the source's backlog.
    pub fn show(&mut self, source: Source, MessageRef { lane, seq }: MessageRef) -> Option<Shown> {
        let (first, most) = match source {
            Source::Destination(id) if id == lane.destination() => (SubscriptionId(0), usize::MAX),
            Source::Durable(subscription) => {
                self.broker
                    .store
                    .state()
                    .cursors
                    .get(&CursorId { lane, subscription })?;
                (subscription, 1)
            }
            Source::Destination(_) => return None,
        };
        let stored = self.broker.store.fetch(lane, seq)?;
        self.budget.spend_on(&stored);
        let (broker, state) = (&*self.broker, self.broker.store.state());
        let (row, message) = (state.lanes.get(&lane)?, broker.store.message(&stored)?);
        let mut retained = None;
        for (id, cursor) in state.cursors_in(lane, first).take(most) {
            self.budget.spend(1);
            let is_wanted =
                || cursor.scanned > seq || broker.filter_admits(id.subscription, &message);
            let shown = |standing| {
                Some(Shown {
                    stored,
                    standing,
                    redeliveries: cursor.deliveries(seq),
                })
            };
            if cursor.out.contains(seq) {
                return shown(Standing::InFlight);
            } else if cursor.is_owed(row, seq) && stored.entry.due > self.now && is_wanted() {
                if cursor.is_subscriber {
                    return shown(Standing::Pending);
                }
                retained = shown(Standing::Retained);
            }
        }
        retained
    }
}

impl Broker {
    /// A replayed dead letter has passed its subscription's filter before.
    pub(super) fn filter_admits(&self, id: SubscriptionId, message: &Message<'_>) -> bool {
        message.bound_for.is_some()
            || self
                .filters
                .get(&id)
                .is_none_or(|filter| filter.admits(message))
    }
}
