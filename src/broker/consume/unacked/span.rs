//! An ack's range, laid over the deliveries that its consumer holds.

use super::{UnackedQueue, extents_of};
use crate::broker::Range;

/// A range whose last delivery is held, in terms of slots.
pub struct Span {
    /// `None` if the ack names no first delivery, or one that is not held.
    pub first: Option<usize>,
    pub last: usize,
    pub count: usize,
    /// The held deliveries from the first to the last, cut short once they exceed the count.
    pub held: Vec<usize>,
    /// The queue holds only one priority, so sorting changes nothing.
    pub is_uniform: bool,
    /// The last is the client's copy from an earlier connection, not the delivery that is held.
    pub is_copy: bool,
    /// That is so, or the first is not held.
    pub is_stale: bool,
}

impl Span {
    pub fn of(range: Range, queue: &UnackedQueue) -> Option<Self> {
        let last = queue.index_of_stamp(range.last)?;
        let count = range.count.max(1);
        let first = match range.first {
            _ if count == 1 => Some(last),
            first => first.and_then(|stamp| queue.index_of_stamp(stamp)),
        };
        let held = queue.held_within(first.unwrap_or(0)..last + 1);
        let delivery = queue.delivery(last);
        let is_copy = range.may_be_stale && delivery.is_repeat;
        Some(Self {
            first,
            last,
            count,
            held: held.take(count.saturating_add(1)).collect(),
            is_uniform: queue.by_priority[usize::from(delivery.priority)] as usize == queue.len,
            is_copy,
            is_stale: is_copy || range.first.is_some() && first.is_none(),
        })
    }

    pub fn is_exact(&self) -> bool {
        self.held.len() == self.count
    }

    /// Whether it holds both ends and every message between them, so that no other consumer can
    /// have changed what it spans.
    pub fn is_gapless(&self, queue: &UnackedQueue) -> bool {
        let held = self.held.iter().map(|index| queue.delivery(*index));
        self.first.is_some() && self.is_exact() && extents_of(held).count() == 1
    }

    /// After a failure, a race in the client can put any one message first. That implies nothing.
    pub fn ends_in_order(&self) -> bool {
        self.count > 1
    }

    pub fn ends(&self) -> impl Iterator<Item = usize> {
        let first = self.first.filter(|first| *first != self.last);
        first.into_iter().chain([self.last])
    }
}

/// The slots about which an ack leaves no doubt.
#[derive(Default)]
pub struct Certain {
    /// They are in ascending order.
    pub covered: Vec<usize>,
    /// They count as having left the client's buffer, whether or not they are covered.
    pub received: Vec<usize>,
}

impl Certain {
    pub fn of(slots: impl IntoIterator<Item = usize>) -> Self {
        let mut certain = Self::default();
        certain.cover(slots);
        certain
    }

    /// For a range whose last delivery is not held.
    pub fn of_first(range: Range, queue: &UnackedQueue) -> Self {
        let first = range.first.filter(|_| range.count > 1);
        Self::of(first.and_then(|stamp| queue.index_of_stamp(stamp)))
    }

    pub fn cover(&mut self, slots: impl IntoIterator<Item = usize>) {
        self.covered.extend(slots);
        self.covered.sort_unstable();
        self.covered.dedup();
    }
}

/// The slots that an ack of receipt gives credit for. A client that sorts may have got later ones
/// than its last, and would stall if it were given less than its count.
pub fn received(range: Range, queue: &UnackedQueue) -> Vec<usize> {
    // Copies say nothing of where the client has got to in this connection's deliveries.
    let Some(span) = Span::of(range, queue).filter(|it| it.count == 1 || !it.is_copy) else {
        return Vec::new();
    };
    let mut received = queue.unreceived_through(span.last);
    if span.first.is_some() && !span.is_uniform {
        let later = queue.held_within(span.last + 1..queue.slots.len());
        let later = later.filter(|index| !queue.delivery(*index).is_received);
        received.extend(later.take(span.count.saturating_sub(received.len())));
    }
    received
}
