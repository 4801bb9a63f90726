//! Reading a backlog in delivery order, without consuming it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::task::Poll;

use serde::{Deserialize, Serialize};

use super::standing::{Ends, Search};
use super::{MessageRef, Shown, Source, View};
use crate::broker::{Broker, Refusal, RefusalKind};
use crate::selector::Selector;
use crate::store::{LaneId, Located, Seq, Stamp};

/// What finding a lane's place by halving takes from a budget.
const SEARCH_COST: usize = 16;

/// A message's rank in delivery order: by priority, then as stored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bookmark(Reverse<u8>, Stamp);

impl Bookmark {
    fn of(message: &Located) -> Self {
        Self(Reverse(message.lane().priority()), message.stamp())
    }
}

impl Shown {
    pub fn bookmark(&self) -> Bookmark {
        Bookmark::of(&self.located)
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
        let (after, unopened, mut chosen) = match scope {
            Scope::Chosen(chosen) => (None, Vec::new(), chosen),
            Scope::All(after) => (after, source.ends(&broker.core), Vec::new()),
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

    pub fn step(&mut self, view: &mut View<'_>) -> Step {
        while !view.budget.is_spent() {
            if let Some((lane, end)) = self.unopened.pop() {
                view.budget.spend(SEARCH_COST);
                let from = self.resume(view, lane, end);
                self.queue(view, lane, from, end);
                continue;
            }
            let Some(next) = self.chosen.pop().or_else(|| self.pop_head(view)) else {
                return Step::End;
            };
            view.budget.spend(2 + self.selector_cost);
            let located = if self.source.reads(next.lane, view) {
                view.locate(next.lane, next.seq)
            } else {
                None
            };
            let Some(mut shown) = located.and_then(|located| Shown::load(located, view)) else {
                return Step::Absent(next);
            };
            if !self.selects(view, &shown) {
                continue;
            }
            match self.search.advance(self.source, &mut shown, view) {
                Poll::Pending => self.chosen.push(next),
                Poll::Ready(true) => return Step::Message(shown),
                Poll::Ready(false) => return Step::Absent(next),
            }
        }
        Step::Paused
    }

    /// On a topic, as in its subscriptions' own selectors, a message counts as never delivered.
    fn selects(&self, view: &View<'_>, shown: &Shown) -> bool {
        self.selector.as_ref().is_none_or(|selector| {
            let only = self
                .source
                .only_cursor(shown.located.lane(), view)
                .and_then(|id| view.store.cursor(id));
            let redeliveries =
                only.map_or(0, |cursor| cursor.deliveries(shown.located.seq()).count);
            selector.matches(
                &shown.message(),
                Some(shown.destination.borrowed()),
                redeliveries,
            )
        })
    }

    fn pop_head(&mut self, view: &mut View<'_>) -> Option<MessageRef> {
        let Reverse((_, head, end)) = self.heads.pop()?;
        self.queue(view, head.lane, head.seq.next(), end);
        Some(head)
    }

    /// Where in the lane the messages after the bookmark start.
    fn resume(&self, view: &mut View<'_>, lane: LaneId, end: Seq) -> Seq {
        let (mut low, mut high) = (Seq(0), end);
        while self.after.is_some() && low < high {
            let middle = Seq(low.0.midpoint(high.0));
            match self.first_from(view, lane, middle) {
                Some(message) if Some(Bookmark::of(&message)) <= self.after => {
                    low = message.seq().next()
                }
                _ => high = middle,
            }
        }
        low
    }

    fn queue(&mut self, view: &mut View<'_>, lane: LaneId, from: Seq, end: Seq) {
        if let Some(head) = self
            .first_from(view, lane, from)
            .filter(|head| head.seq() < end)
        {
            self.heads.push(Reverse((
                Bookmark::of(&head),
                MessageRef {
                    lane,
                    seq: head.seq(),
                },
                end,
            )));
        }
    }

    fn first_from(&self, view: &mut View<'_>, lane: LaneId, from: Seq) -> Option<Located> {
        match self.source.only_cursor(lane, view) {
            Some(cursor) => view.next_owed(cursor, from),
            None => view.next_live(lane, from),
        }
    }
}
