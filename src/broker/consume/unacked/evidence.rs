//! Which deliveries an ack certainly covers, when it names only the first, the last and a count.
//!
//! ActiveMQ's clients depart from the order of dispatch in three ways, and announce none of them:
//!
//! - They may sort what they hold by priority. Having got a message then still *implies* having got
//!   all earlier ones of at least its priority.
//! - They may skip a message that the application has failed: for good with dups-ok on a topic, and
//!   for a while with non-blocking redelivery. So a message that was got need not be acknowledged.
//! - After a reconnection they may still acknowledge copies from the connection before. So a count
//!   may be too high, and a range may stand for another order of dispatch.
//!
//! One departure can hide another, so neither the order nor the count is trusted alone. What stays
//! in doubt is settled once the counts add up to all that the consumer holds.

use std::collections::BTreeSet;

use super::span::{Certain, Span};
use super::{Unacked, UnackedQueue};
use crate::broker::{Order, Range, Tag};
use crate::message::MAX_PRIORITY;

const PRIORITIES: usize = MAX_PRIORITY as usize + 1;
/// A lazy client is taken not to sort once this many acks might have shown it, and have not.
const CHANCES_TO_SORT: u32 = 32;

/// What a consumer's acks have shown so far.
#[derive(Default)]
pub struct Evidence {
    /// How many of the held deliveries have been consumed, without it being known which.
    in_doubt: usize,
    /// `in_doubt` may include copies from an earlier connection.
    may_be_overcounted: bool,
    /// The client may still have such a copy of this priority, or of a higher one.
    lowest_copy: Option<u8>,
    /// A delivery up to this one may have been rejected, without it being known which.
    rejected_through: Option<Tag>,
    /// Each starts a batch that the client has said it will hand to its application again.
    retried: BTreeSet<Tag>,
    /// The most that an ack has said about the client's order.
    order: Order,
    reordering: Reordering,
    /// The client acknowledges by itself, in batches that leave out what has failed.
    is_lazy: bool,
    /// How many of its acks have kept to the order of dispatch, although sorting might have shown.
    chances_to_sort: u32,
    /// The newest delivery that an ack has named, and its priority.
    named: (Tag, u8),
    /// From this delivery on, each ack has taken up where the one before had ended, and has spanned
    /// exactly its count. `None` after an ack that has not.
    run_start: Option<Tag>,
    /// The lowest priority that an ack has ended with, since nothing was in doubt.
    lowest_last: u8,
    newest_by_priority: [Tag; PRIORITIES],
    /// For each priority, the newest delivery that the last of an ack before these implies.
    implied_through: [Option<Tag>; PRIORITIES],
    /// The tag and priority of each of the latest acks' lasts, oldest first.
    latest_lasts: [Option<(Tag, u8)>; 2],
    settled: Frontier,
    received: Frontier,
}

/// How a client has been seen to acknowledge a delivery before an earlier one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Reordering {
    #[default]
    Never,
    ByPriority,
    Otherwise,
}

/// For each priority, how far the implied deliveries have been looked for.
#[derive(Default)]
struct Frontier([Option<Tag>; PRIORITIES]);

impl Frontier {
    /// The slots that `last` implies, and that no earlier call has returned.
    fn advance(&mut self, queue: &UnackedQueue, last: usize) -> Vec<usize> {
        let Unacked { tag, priority, .. } = *queue.delivery(last);
        let mut implied = Vec::new();
        for level in (usize::from(priority)..PRIORITIES).filter(|it| queue.by_priority[*it] > 0) {
            let from = self.0[level].map_or(0, |tag| queue.count_through(tag));
            let held = queue.held_within(from..last + 1);
            implied.extend(held.filter(|it| usize::from(queue.delivery(*it).priority) == level));
            self.0[level] = self.0[level].max(Some(tag));
        }
        implied
    }
}

impl Evidence {
    pub fn after_reconnection() -> Self {
        Self {
            lowest_copy: Some(MAX_PRIORITY),
            ..Self::default()
        }
    }

    pub fn in_doubt(&self) -> usize {
        self.in_doubt
    }

    /// Whether it may be among the deliveries in doubt.
    pub fn may_cover(&self, delivery: &Unacked) -> bool {
        self.in_doubt > 0 && (delivery.tag <= self.named.0 || delivery.priority > self.lowest_last)
    }

    pub fn note_held(&mut self, delivery: &Unacked) {
        self.newest_by_priority[usize::from(delivery.priority)] = delivery.tag;
        if let Some(lowest) = self.lowest_copy.as_mut().filter(|_| delivery.is_repeat) {
            *lowest = delivery.priority.min(*lowest);
        }
    }

    pub fn note_released(&mut self, tag: Tag) {
        self.retried.remove(&tag);
    }

    pub fn note_retried(&mut self, first: Tag) {
        self.retried.insert(first);
    }

    /// For acks that have not taken effect. Each held delivery has to be noted again.
    pub fn forget_acks(&mut self) {
        *self = Self {
            lowest_copy: self.lowest_copy,
            rejected_through: self.rejected_through,
            order: self.order,
            reordering: self.reordering,
            ..Self::default()
        };
    }

    /// Weighs an ack that says that its deliveries were consumed.
    pub fn consumed(&mut self, range: Range, prefetch: u32, queue: &UnackedQueue) -> Certain {
        self.order = self.order.max(range.order);
        let Some(span) = Span::of(range, queue) else {
            return Certain::of_first(range, queue);
        };
        // At half its prefetch, any other client has sent an ack of receipt.
        self.is_lazy |= span.count >= (prefetch as usize).div_ceil(2).max(2)
            && span.ends().all(|index| !queue.delivery(index).is_received);
        self.note_count(&span, queue);
        let mut certain = self.covered_by_order(&span, queue);
        if self.in_doubt > certain.covered.len() {
            certain.cover(self.covered_by_count(&span, queue));
        }
        let last = queue.delivery(span.last);
        if span.ends_in_order() && !span.is_stale {
            self.note_implied(last);
        }
        (self.lowest_copy).take_if(|lowest| !last.is_repeat && last.priority <= *lowest);
        self.in_doubt = (self.in_doubt.min(queue.len)).saturating_sub(certain.covered.len());
        if span.is_copy {
            return certain;
        }
        if self.reordering != Reordering::Never && !self.is_lazy {
            certain.received = self.received.advance(queue, span.last);
        } else if certain.covered.len() <= span.last {
            certain.received = queue.unreceived_through(span.last);
        }
        certain
    }

    /// What the acks of a client that sorts have implied, for when no more will come. Until then a
    /// message that it has skipped may still turn up.
    pub fn covered_at_close(&self, queue: &UnackedQueue) -> Vec<usize> {
        if self.order != Order::Unknown || !self.sorts_without_skipping(queue) {
            return Vec::new();
        }
        let implied = Vec::from_iter(queue.held_within(0..queue.slots.len()).filter(|index| {
            let Unacked { tag, priority, .. } = *queue.delivery(*index);
            Some(tag) <= self.implied_through[usize::from(priority)]
        }));
        match implied.len() <= self.in_doubt {
            true => implied,
            false => Vec::new(),
        }
    }

    fn sorts_without_skipping(&self, queue: &UnackedQueue) -> bool {
        let oldest = queue.slots.front().map(|slot| slot.tag);
        self.reordering == Reordering::ByPriority
            && !self.is_lazy
            && self.rejected_through < oldest
            && self.retried.is_empty()
    }

    /// Weighs an ack that gives its deliveries up. Those that it leaves in doubt must never pass
    /// for consumed.
    pub fn rejected(&mut self, range: Range, queue: &UnackedQueue) -> Certain {
        if range.count <= 1 {
            return Certain::of(queue.index_of_stamp(range.last));
        }
        let span = Span::of(range, queue);
        let mut certain = match &span {
            Some(span) => self.rejected_of(span, queue),
            None => Certain::of_first(range, queue),
        };
        if certain.covered.len() < range.count {
            self.run_start = None;
            self.rejected_through = queue.slots.back().map(|slot| slot.tag);
            certain.received = span
                .filter(|it| !it.is_copy)
                .map_or(Vec::new(), |it| queue.unreceived_through(it.last));
        }
        certain
    }

    fn rejected_of(&mut self, span: &Span, queue: &UnackedQueue) -> Certain {
        let is_suspect = self.is_suspect(span, queue);
        self.note_order(span, queue);
        let last = queue.delivery(span.last);
        let is_alone = span.is_exact() && span.held[0] == 0 && self.in_doubt == 0;
        let is_whole = self.keeps_order(span) && span.held.len() <= span.count
            || is_alone && !self.is_outranked_after(last.tag, last.priority);
        match is_whole && !is_suspect {
            true => Certain::of(span.ends().chain(span.held.iter().copied())),
            false => Certain::of(span.ends()),
        }
    }

    fn covered_by_order(&mut self, span: &Span, queue: &UnackedQueue) -> Certain {
        let mut certain = Certain::of(span.ends());
        let is_suspect = self.is_suspect(span, queue);
        self.note_order(span, queue);
        if is_suspect {
            self.run_start = None;
            return certain;
        }
        if self.keeps_order(span) && span.held.len() <= span.count {
            certain.cover(span.held.iter().copied());
        }
        if let Some(start) = self.skips_none_from(span) {
            let implied = self.settled.advance(queue, span.last).into_iter();
            certain.cover(implied.filter(|index| {
                let tag = queue.delivery(*index).tag;
                tag >= start && Some(tag) > self.rejected_through
            }));
        }
        certain
    }

    fn keeps_order(&self, span: &Span) -> bool {
        span.is_uniform || self.order == Order::AsSent
    }

    /// From which delivery on those that the client has got are also acknowledged.
    fn skips_none_from(&self, span: &Span) -> Option<Tag> {
        let may_hide_skip = self.is_lazy && self.chances_to_sort < CHANCES_TO_SORT;
        let is_trusted = span.ends_in_order() && !may_hide_skip && self.retried.is_empty();
        self.run_start.filter(|_| is_trusted)
    }

    /// Whether a client that sorts may have taken a later delivery before one of this priority.
    fn is_outranked_after(&self, tag: Tag, priority: u8) -> bool {
        let higher = &self.newest_by_priority[usize::from(priority) + 1..];
        higher.iter().any(|newest| *newest > tag)
    }

    /// Whether the order of dispatch says nothing about what lies between the ends.
    fn is_suspect(&self, span: &Span, queue: &UnackedQueue) -> bool {
        if self.order == Order::Unknown {
            return span.is_stale
                || self.may_straddle(span, queue)
                || self.may_mix_batches(span, queue);
        }
        // A client whose transaction has outlived a connection checks that it is sent the same
        // messages again, and reports each as received.
        let was_sent_again = span.first.is_some() && queue.delivery(span.last).is_received;
        span.is_stale
            && !was_sent_again
            && !(self.order == Order::Blocking && span.is_gapless(queue))
    }

    /// Whether a lazy client may have begun this batch on the connection before.
    fn may_straddle(&self, span: &Span, queue: &UnackedQueue) -> bool {
        self.is_lazy
            && self.lowest_copy.is_some()
            && self.named.0 == Tag::default()
            && span.ends().any(|index| queue.delivery(index).is_repeat)
    }

    /// Whether batches that the application has failed may have come back out of their order.
    fn may_mix_batches(&self, span: &Span, queue: &UnackedQueue) -> bool {
        let first = span.first.map(|index| queue.delivery(index));
        let may_have_come_back = |first: &Unacked| {
            first.tag < self.named.0
                || self.retried.contains(&first.tag)
                || first.is_repeat && self.lowest_copy.is_some()
        };
        (self.retried.iter()).any(|tag| first.is_none_or(|first| first.tag != *tag))
            || first.is_some_and(|it| may_have_come_back(it) && it.tag > queue.slots[0].tag)
    }

    fn note_order(&mut self, span: &Span, queue: &UnackedQueue) {
        let start = span.held.first().copied().unwrap_or(span.last);
        let mut passed_over = queue.held_within(queue.count_through(self.named.0)..start);
        let is_continued = passed_over.next().is_none();
        for end in span.ends().map(|index| queue.delivery(index)) {
            if end.tag > self.named.0 {
                self.named = (end.tag, end.priority);
            } else if !span.is_stale {
                self.note_reordering(end.priority < self.named.1);
            }
        }
        // A surplus is a delivery from outside the span, unless it can be a copy.
        if span.held.len() < span.count && self.lowest_copy.is_none() && !span.is_stale {
            self.note_reordering(!span.is_uniform);
        }
        let is_exact = span.is_exact() && self.reordering == Reordering::Never;
        if is_exact && !span.is_uniform {
            self.chances_to_sort = self.chances_to_sort.saturating_add(1);
        }
        let run_start = self.run_start.filter(|_| is_continued);
        self.run_start = is_exact.then(|| run_start.unwrap_or(queue.slots[start].tag));
    }

    /// After repeated failures a client's race can put a message ahead of one that it implies. The
    /// next acks make up for that, so an ack's implications count only once they have come.
    fn note_implied(&mut self, last: &Unacked) {
        let oldest = self.latest_lasts[0].replace((last.tag, last.priority));
        self.latest_lasts.rotate_left(1);
        if let Some((tag, priority)) = oldest {
            for through in &mut self.implied_through[usize::from(priority)..] {
                *through = (*through).max(Some(tag));
            }
        }
    }

    fn note_reordering(&mut self, may_be_by_priority: bool) {
        self.reordering = self.reordering.max(match may_be_by_priority {
            true => Reordering::ByPriority,
            false => Reordering::Otherwise,
        });
    }

    fn note_count(&mut self, span: &Span, queue: &UnackedQueue) {
        let last = queue.delivery(span.last);
        if self.in_doubt == 0 {
            (self.may_be_overcounted, self.lowest_last) = (false, last.priority);
        }
        self.in_doubt = self.in_doubt.saturating_add(span.count);
        self.lowest_last = self.lowest_last.min(last.priority);
        let may_hold_copies = self.lowest_copy.is_some() || span.is_stale;
        self.may_be_overcounted |= may_hold_copies && span.count > span.ends().count()
            || span.count > span.held.len() && !self.explains_surplus(span, last);
    }

    /// Whether a held delivery outside the span can have been counted.
    fn explains_surplus(&self, span: &Span, last: &Unacked) -> bool {
        let holds_earlier = span.held.first() != Some(&0);
        match self.keeps_order(span) {
            true => holds_earlier && !self.is_lazy,
            false => holds_earlier || self.is_outranked_after(last.tag, last.priority),
        }
    }

    fn covered_by_count(&mut self, span: &Span, queue: &UnackedQueue) -> Vec<usize> {
        let oldest = queue.slots[0].tag;
        if !self.may_be_overcounted {
            // No held delivery can have been acknowledged in place of one that the run has spanned.
            let is_run_whole = self.run_start.is_some_and(|start| start <= oldest)
                && self.retried.is_empty()
                && !self.is_outranked_after(queue.delivery(span.last).tag, self.lowest_last);
            return match self.in_doubt == queue.len {
                true => queue.held_within(0..queue.slots.len()).collect(),
                false if is_run_whole => queue.held_within(0..span.last + 1).collect(),
                false => Vec::new(),
            };
        }
        // A copy may stand in for a delivery that is still in the client's buffer, so the count
        // only rules out a skip, and the order has to say the rest.
        let shows_no_skip = self.in_doubt >= queue.len && self.sorts_without_skipping(queue);
        if shows_no_skip && !span.is_stale && span.ends_in_order() {
            return self.settled.advance(queue, span.last);
        }
        Vec::new()
    }
}
