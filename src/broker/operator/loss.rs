//! What a purge or a deletion takes, counted before it is done.

use serde::Serialize;

use super::standing::Ends;
use super::{Job, Slice, Source};
use crate::broker::core::Core;
use crate::broker::{Broker, destinations, subscriptions};
use crate::store::{CursorView, Seq, SubscriptionId};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    /// What is in flight stays with its consumer, or its prepared transaction.
    Purge,
    Deletion,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Loss {
    /// The pending and delayed messages that go, summed over subscribers.
    pub purged: u64,
    pub retained: u64,
    /// The messages that stay, because they are in flight.
    pub spared: u64,
    /// The durables that go with their topic.
    pub durables: u64,
}

impl Loss {
    pub(super) fn add(&mut self, is_subscriber: bool, messages: u64) {
        *if is_subscriber {
            &mut self.purged
        } else {
            &mut self.retained
        } += messages;
    }
}

/// A visit to each cursor of a backlog, a lane at a time.
pub(super) struct CursorWalk {
    source: Source,
    /// The last lane is at hand.
    lanes: Ends,
    from: SubscriptionId,
}

impl CursorWalk {
    pub fn new(core: &Core, source: Source) -> Self {
        Self {
            source,
            lanes: source.ends(core),
            from: SubscriptionId(0),
        }
    }

    /// The cursor at hand, and where its lane ended when the walk began.
    pub fn current<'a>(&mut self, core: &'a Core) -> Option<(CursorView<'a>, Seq)> {
        loop {
            let (lane, end) = *self.lanes.last()?;
            if let Some(cursor) = self.source.cursor_from(lane, self.from, core) {
                self.from = cursor.id.subscription;
                return Some((cursor, end));
            }
            self.lanes.pop();
            self.from = SubscriptionId(0);
        }
    }

    pub fn source(&self) -> Source {
        self.source
    }

    pub fn advance(&mut self) {
        self.from = self.from.next();
    }
}

pub struct LossCount {
    walk: CursorWalk,
    removal: Removal,
    loss: Loss,
}

impl LossCount {
    pub fn new(broker: &Broker, source: Source, removal: Removal) -> Self {
        Self {
            walk: CursorWalk::new(&broker.core, source),
            removal,
            loss: Loss::default(),
        }
    }
}

impl Job for LossCount {
    type Output = Loss;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Loss> {
        let view = &mut slice.view();
        while let Some((id, end)) = self
            .walk
            .current(view)
            .map(|(cursor, end)| (cursor.id, end))
        {
            if !view.catch_up(id, end).is_done() {
                return None;
            }
            view.budget.spend(1);
            self.walk.advance();
            let cursor = view.store.cursor(id).expect("filtering removes no cursor");
            let spared = if self.removal == Removal::Purge {
                cursor.in_flight()
            } else {
                0
            };
            self.loss.add(
                cursor.is_subscriber(),
                cursor.pending().messages.saturating_sub(spared),
            );
            self.loss.spared += spared;
            if let (Removal::Deletion, Source::Destination(topic)) =
                (self.removal, self.walk.source)
                && id.lane == topic.main_lane()
                && subscriptions::durable(&view.store, id.subscription).is_some()
            {
                self.loss.durables +=
                    u64::from(destinations::ends_with(view, id.subscription, topic));
            }
        }
        Some(self.loss)
    }
}
