//! Reading a backlog in delivery order, without consuming it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::task::Poll;

use serde::{Deserialize, Serialize};

use super::backlog::Ends;
use super::standing::Search;
use super::{MessageRef, Shown, Slice, Source};
use crate::broker::{Broker, Refusal, RefusalKind};
use crate::selector::Selector;
use crate::store::{CursorId, LaneId, Seq, Stamp, Stored};

/// What finding a lane's place by halving takes from a budget.
const SEARCH_COST: usize = 16;

/// A message's rank in delivery order: by priority, then as stored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bookmark(Reverse<u8>, Stamp);

impl Bookmark {
    fn of(stored: &Stored) -> Self {
        Self(Reverse(stored.lane.priority()), stored.entry.stamp)
    }
}

impl Shown {
    pub fn bookmark(&self) -> Bookmark {
        Bookmark::of(&self.stored)
    }
}

/// Which of a backlog's messages to look at.
pub enum Scope {
    /// Those stored when the browsing begins, or those of them after a bookmark.
    All(Option<Bookmark>),
    /// These, in this order.
    Chosen(Vec<MessageRef>),
}

pub enum Step {
    Message(Shown),
    /// It is not in the backlog, or no longer.
    Absent(MessageRef),
    /// The budget is spent.
    Paused,
    End,
}

pub struct Browse {
    source: Source,
    selector: Option<Selector>,
    selector_cost: usize,
    after: Option<Bookmark>,
    /// The lanes whose first message is yet to be found.
    unopened: Ends,
    /// Each other lane's next message, and its end.
    heads: BinaryHeap<Reverse<(Bookmark, MessageRef, Seq)>>,
    /// What comes before any of those. The next is last.
    chosen: Vec<MessageRef>,
    search: Search,
}

impl Browse {
    /// The selector converts text properties, since STOMP publishers send no other kind.
    pub fn new(
        broker: &Broker,
        source: Source,
        selector: Option<&str>,
        scope: Scope,
    ) -> Result<Self, Refusal> {
        let parsed = selector.map(|text| Selector::parse(text, true)).transpose();
        let (after, unopened, mut chosen) = match (scope, source) {
            (Scope::Chosen(chosen), _) => (None, Vec::new(), chosen),
            (Scope::All(after), Source::Destination(id)) => {
                (after, broker.ends_of_destination(id), Vec::new())
            }
            (Scope::All(after), Source::Durable(id)) => {
                (after, broker.ends_of_subscription(id), Vec::new())
            }
        };
        chosen.reverse();
        Ok(Self {
            source,
            selector: parsed
                .map_err(|error| RefusalKind::InvalidSelector.because(error.to_string()))?,
            selector_cost: selector.map_or(0, |text| text.len() / 64),
            after,
            unopened,
            heads: BinaryHeap::new(),
            chosen,
            search: Search::default(),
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
            let Some(next) = self.chosen.pop().or_else(|| self.pop_head(slice.broker)) else {
                return Step::End;
            };
            slice.budget.spend(2 + self.selector_cost);
            let is_read = self.source.reads(next.lane, slice.broker);
            let loaded = is_read.then(|| slice.broker.store.fetch(next.lane, next.seq));
            let Some(loaded) = loaded.flatten() else {
                return Step::Absent(next);
            };
            let found = (self.selects(slice.broker, &loaded))
                .then(|| self.search.advance(self.source, loaded, slice));
            slice.budget.spend_on(&loaded);
            match found {
                None => {}
                Some(Poll::Pending) => self.chosen.push(next),
                Some(Poll::Ready(shown)) => return shown.map_or(Step::Absent(next), Step::Message),
            }
        }
        Step::Paused
    }

    /// On a topic, as in its subscriptions' own selectors, a message counts as never delivered.
    fn selects(&self, broker: &Broker, loaded: &Stored) -> bool {
        self.selector.as_ref().is_none_or(|selector| {
            let only = self.source.only_cursor(loaded.lane, broker);
            let redeliveries = only.map_or(0, |(_, cursor)| cursor.deliveries(loaded.entry.seq));
            broker.store.message(loaded).is_some_and(|message| {
                let home = broker.address_of(loaded.lane.destination());
                selector.matches(&message, home.or(message.bound_for), redeliveries)
            })
        })
    }

    fn pop_head(&mut self, broker: &mut Broker) -> Option<MessageRef> {
        let Reverse((_, head, end)) = self.heads.pop()?;
        self.queue(broker, head.lane, head.seq.next(), end);
        Some(head)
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
