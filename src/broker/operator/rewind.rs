//! Rewinding a durable, and what that will bring back.

use serde::Serialize;

use super::standing::is_admitted;
use super::{Denial, Job, Slice, View};
use crate::broker::publish::Cap;
use crate::broker::subscriptions::{self, durables, rewind};
use crate::config::Overflow;
use crate::message::{Message, Timestamp};
use crate::store::{CursorId, LaneId, Located, Need, Seq, SubscriptionId, Tally};

/// Counts the retained messages that a rewind would make pending again.
#[derive(Clone, Serialize)]
pub struct RewindPreview {
    #[serde(skip)]
    durable: SubscriptionId,
    #[serde(skip)]
    to: Timestamp,
    /// The retention's cursors that are still to be read, with their ends. The last goes on at
    /// `from`.
    #[serde(skip)]
    cursors: Vec<(CursorId, Seq)>,
    #[serde(skip)]
    from: Seq,
    #[serde(skip)]
    in_lane: Tally,
    pub rewound: u64,
    /// When the oldest retained message was stored.
    pub earliest: Option<Timestamp>,
    /// The backlog would be over its topic's limit, so that publishers are refused or messages
    /// dropped.
    pub over_limit: bool,
}

impl RewindPreview {
    fn visit(&mut self, message: &Located, view: &mut View<'_>) {
        let stored_at = view.store.time_of(message.stamp());
        self.earliest = Some(
            self.earliest
                .map_or(stored_at, |earliest| earliest.min(stored_at)),
        );
        let cursor = message.lane().cursor(self.durable);
        if stored_at < self.to
            || !view
                .store
                .cursor(cursor)
                .is_some_and(|it| it.is_settled(message.seq()))
        {
            return;
        }
        let passes = |encoded: Vec<u8>, view: &View<'_>| {
            is_admitted(
                view,
                cursor,
                &Message::decode(&encoded).expect("the store has checked it"),
                message.stamp(),
            )
        };
        if view.subscriptions.filter(self.durable).is_none()
            || view.copy_of(message).is_some_and(|it| passes(it, view))
        {
            self.in_lane += message.extent().tally;
        }
    }

    fn finish_lane(&mut self, lane: LaneId, view: &View<'_>) {
        let coming = std::mem::take(&mut self.in_lane);
        self.rewound += coming.messages;
        let backlog = view.store.pending_in(self.durable, lane.destination()) + coming;
        let topic = view.destinations.get(lane.destination());
        let mut caps = [Overflow::RejectIncoming, Overflow::DiscardOldest]
            .into_iter()
            .filter_map(|it| Cap::of(topic?, it));
        self.over_limit |= caps.any(|cap| cap.room(backlog).is_none());
    }
}

impl Job for RewindPreview {
    type Output = Self;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Self> {
        let view = &mut slice.view();
        while let Some((cursor, end)) = self.cursors.last().copied() {
            if view.budget.is_spent() {
                return None;
            }
            view.budget.spend(1);
            if let Some(message) = view
                .next_owed(cursor, self.from)
                .filter(|it| it.seq() < end)
            {
                self.from = message.seq().next();
                self.visit(&message, view);
            } else {
                self.finish_lane(cursor.lane, view);
                self.cursors.pop();
                self.from = Seq(0);
            }
        }
        Some(self.clone())
    }
}

impl Slice<'_> {
    pub fn preview_rewind(
        &self,
        durable: SubscriptionId,
        to: Timestamp,
    ) -> Result<RewindPreview, Denial> {
        let core = &self.broker.core;
        let retained = |own: CursorId| {
            core.store.cursor(
                own.lane
                    .cursor(core.destinations.get(own.lane.destination())?.retention()?),
            )
        };
        let cursors: Vec<_> = core
            .store
            .cursors_of(durable)
            .filter_map(retained)
            .map(|it| (it.id, it.end()))
            .collect();
        if cursors.is_empty() {
            return Err(Denial::Conflict(
                "its topic retains nothing to rewind to: set retain_for or retain_bytes".into(),
            ));
        }
        Ok(RewindPreview {
            durable,
            to,
            cursors,
            from: Seq(0),
            in_lane: Tally::default(),
            rewound: 0,
            earliest: None,
            over_limit: false,
        })
    }

    pub fn rewind(&mut self, id: SubscriptionId, to: Timestamp) -> Result<Rewinding, Denial> {
        let core = &mut self.broker.core;
        let durable = subscriptions::durable(&core.store, id)
            .ok_or_else(|| Denial::Missing("it no longer exists".into()))?;
        let to = to.min(durable.rewinding_to.unwrap_or(to));
        core.make_room(durables::room_to_redefine(core, id) * 2, Need::MovingData)?;
        rewind::start(core, id, to);
        Ok(Rewinding(id))
    }
}

/// Waits for upkeep to finish rewinding a subscription.
pub struct Rewinding(pub SubscriptionId);

impl Job for Rewinding {
    type Output = ();

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<()> {
        if slice.broker.core.subscriptions.is_rewinding(self.0) {
            None
        } else {
            Some(())
        }
    }
}
