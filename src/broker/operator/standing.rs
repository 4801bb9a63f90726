//! Backlogs as operators name them, and how one stored message stands in a backlog.

use std::fmt;
use std::str::FromStr;
use std::task::Poll;

use serde::Serialize;

use super::View;
use crate::broker::core::Core;
use crate::broker::destinations::SideKind;
use crate::broker::{Refusal, RefusalKind, links};
use crate::message::{Address, Message, Timestamp};
use crate::store::{
    CursorId, CursorView, DestinationId, LaneId, Located, Seq, Stamp, SubscriptionId,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// Whatever any of its subscriptions is owed, with what is retained or delayed.
    Destination(DestinationId),
    Subscription(SubscriptionId),
}

/// Lanes, and where they ended when a job began. It stops there, so publishers cannot prolong it.
pub(super) type Ends = Vec<(LaneId, Seq)>;

impl Source {
    pub(super) fn ends(self, core: &Core) -> Ends {
        match self {
            Self::Destination(id) => {
                let homes = core.destinations.sides(id).map(|side| side.id).chain([id]);
                homes
                    .flat_map(|id| core.store.lanes_of(id))
                    .map(|lane| (lane.id, lane.end()))
                    .collect()
            }
            Self::Subscription(id) => {
                let cursors = core
                    .store
                    .cursors_of(id)
                    .filter_map(|id| core.store.cursor(id));
                cursors
                    .map(|cursor| (cursor.id.lane, cursor.end()))
                    .collect()
            }
        }
    }

    pub(super) fn reads(self, lane: LaneId, core: &Core) -> bool {
        match self {
            Self::Destination(id) => id == core.destinations.home_id(lane.destination()),
            Self::Subscription(id) => core.store.cursor(lane.cursor(id)).is_some(),
        }
    }

    /// `None` for a topic's own lanes, which have any number.
    pub(super) fn only_cursor(self, lane: LaneId, core: &Core) -> Option<CursorId> {
        Some(
            lane.cursor(match (self, core.destinations.side(lane.destination())) {
                (Self::Subscription(id), _) => id,
                (Self::Destination(_), Some(side)) => side.subscription,
                (Self::Destination(id), None) => core.destinations.get(id)?.queue()?,
            }),
        )
    }

    /// The first of the source's cursors in the lane, from this subscription on.
    pub(super) fn cursor_from(
        self,
        lane: LaneId,
        first: SubscriptionId,
        core: &Core,
    ) -> Option<CursorView<'_>> {
        match self {
            Self::Destination(_) => core.store.cursors_in(lane, first).next(),
            Self::Subscription(id) => core.store.cursor(lane.cursor(id)).filter(|_| id >= first),
        }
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
        let parse = |(lane, seq): (&str, &str)| {
            Some(Self {
                lane: LaneId(lane.parse().ok()?),
                seq: Seq(seq.parse().ok()?),
            })
        };
        let parsed = text.split_once('-').and_then(parse);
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
    Delayed,
}

/// A copy of a stored message, and what is known of it.
pub struct Shown {
    pub(super) located: Located,
    encoded: Vec<u8>,
    /// The destination that its consumer would see.
    pub destination: Address,
    pub stored_at: Timestamp,
    pub standing: Standing,
    pub redeliveries: u32,
}

impl Shown {
    /// Its standing is yet to be found. `None` if it turns out damaged.
    pub(super) fn load(located: Located, view: &mut View<'_>) -> Option<Self> {
        let encoded = view.copy_of(&located)?;
        let home = view
            .destinations
            .home(located.lane().destination())
            .map(|home| home.address());
        let destination = home
            .or_else(|| Message::decode(&encoded).ok()?.bound_for)?
            .owned();
        let stored_at = view.store.time_of(located.stamp());
        Some(Self {
            located,
            encoded,
            destination,
            stored_at,
            standing: Standing::Pending,
            redeliveries: 0,
        })
    }

    pub fn message(&self) -> Message<'_> {
        Message::decode(&self.encoded).expect("the store has checked it")
    }

    pub fn reference(&self) -> MessageRef {
        MessageRef {
            lane: self.located.lane(),
            seq: self.located.seq(),
        }
    }

    pub fn size(&self) -> u32 {
        self.located.size()
    }

    /// When a delayed message is to be published.
    pub fn deliver_at(&self) -> Option<Timestamp> {
        (self.standing == Standing::Delayed).then(|| self.located.due())
    }

    /// Takes the standing that the message has with one subscription. Returns whether it has any.
    fn stand_with(&mut self, subscription: SubscriptionId, core: &Core) -> bool {
        let (lane, seq) = (self.located.lane(), self.located.seq());
        let Some(cursor) = core.store.cursor(lane.cursor(subscription)) else {
            return false;
        };
        let is_delayed = core
            .destinations
            .side(lane.destination())
            .is_some_and(|side| side.kind == SideKind::Delayed);
        self.standing = match () {
            () if cursor.is_in_flight(seq) => Standing::InFlight,
            () if !cursor.is_owed(seq) => return false,
            () if is_delayed => Standing::Delayed,
            () if self.located.due() <= core.now.wall => return false,
            () if seq >= cursor.scanned()
                && !is_admitted(core, cursor.id, &self.message(), self.located.stamp()) =>
            {
                return false;
            }
            () if cursor.is_subscriber() => Standing::Pending,
            () => Standing::Retained,
        };
        self.redeliveries = cursor.deliveries(seq).count;
        true
    }
}

/// What an operator has given to one subscription alone is not filtered.
pub(super) fn is_admitted(
    core: &Core,
    cursor: CursorId,
    message: &Message<'_>,
    stamp: Stamp,
) -> bool {
    match (
        core.subscriptions.filter(cursor.subscription),
        core.destinations.get(cursor.lane.destination()),
    ) {
        (Some(filter), Some(topic)) => {
            links::admits(&core.links, filter, Some(topic), message, stamp)
        }
        _ => true,
    }
}

/// Looks for a subscription that is owed a message, among however many a topic has.
#[derive(Default)]
pub(super) struct Search {
    /// The subscriber that was owed the last message. It is likely to be owed the next.
    last_found: SubscriptionId,
    /// The message at which the search has paused, and where it goes on.
    paused: Option<(Stamp, SubscriptionId)>,
}

impl Search {
    /// Gives the message its standing, and returns whether it is in the source's backlog.
    pub fn advance(
        &mut self,
        source: Source,
        shown: &mut Shown,
        view: &mut View<'_>,
    ) -> Poll<bool> {
        let (lane, stamp) = (shown.located.lane(), shown.located.stamp());
        let (_, mut from) = self
            .paused
            .take()
            .filter(|(at, _)| *at == stamp)
            .unwrap_or_default();
        if let Some(only) = source.only_cursor(lane, view) {
            return Poll::Ready(shown.stand_with(only.subscription, view));
        }
        if shown.stand_with(self.last_found, view) {
            return Poll::Ready(true);
        }
        while let Some(cursor) = source.cursor_from(lane, from, view) {
            let id = cursor.id.subscription;
            if cursor.is_subscriber() && shown.stand_with(id, view) {
                self.last_found = id;
                return Poll::Ready(true);
            }
            from = id.next();
            let cost = view
                .subscriptions
                .filter(id)
                .map_or(0, |filter| filter.cost());
            view.budget.spend(1 + cost);
            if view.budget.is_spent() {
                self.paused = Some((stamp, from));
                return Poll::Pending;
            }
        }
        let retention = view
            .destinations
            .get(lane.destination())
            .and_then(|topic| topic.retention());
        Poll::Ready(retention.is_some_and(|retention| shown.stand_with(retention, view)))
    }
}
