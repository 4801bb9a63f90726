//! The deliveries that a consumer has not acknowledged, and which of them an ack means.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroU64;
use std::rc::Rc;

use super::InMemoryMessage;
use crate::broker::{Seen, Selection, Tag};
use crate::message::MAX_PRIORITY;
use crate::store::{CursorId, Extent, Seq, Stamp};

pub enum Item {
    Stored {
        cursor: CursorId,
        seq: Seq,
        size: u32,
    },
    InMemory(Rc<InMemoryMessage>),
    /// It was shown to a browser, so its ack settles nothing.
    Browsed,
}

pub struct Unacked {
    pub tag: Tag,
    pub stamp: Stamp,
    pub priority: u8,
    pub item: Item,
    /// It may have reached the application, and no longer counts against the prefetch.
    pub is_received: bool,
    /// An earlier ack may or may not have covered it.
    pub is_in_doubt: bool,
    /// It told its subscriber that this many messages had been missed in all.
    pub told_missed: Option<NonZeroU64>,
}

/// The stored messages among these, with neighbours joined.
pub fn extents_of<'a>(
    deliveries: impl IntoIterator<Item = &'a Unacked>,
) -> impl Iterator<Item = (CursorId, Extent)> {
    let stored = deliveries
        .into_iter()
        .filter_map(|delivery| match delivery.item {
            Item::Stored { cursor, seq, size } => {
                Some((cursor, Extent::new(seq.alone(), size.into())))
            }
            Item::InMemory(_) | Item::Browsed => None,
        });
    let mut stored = stored.peekable();
    std::iter::from_fn(move || {
        let (cursor, mut extent) = stored.next()?;
        while let Some((_, next)) =
            stored.next_if(|next| (next.0, next.1.first) == (cursor, extent.seqs().end))
        {
            extent.tally += next.tally;
        }
        Some((cursor, extent))
    })
}

/// A released delivery leaves its slot empty, so that an ack in the middle moves nothing.
struct Slot {
    tag: Tag,
    stamp: Stamp,
    delivery: Option<Unacked>,
}

#[derive(Default)]
pub struct UnackedQueue {
    /// They are in dispatch order, and so by tag. The first and the last are never empty.
    slots: VecDeque<Slot>,
    len: usize,
    unreceived: usize,
    stored_bytes: u64,
    in_memory_bytes: usize,
    by_priority: [u32; MAX_PRIORITY as usize + 1],
    /// It exists only while the stamps do not rise from slot to slot.
    by_stamp: Option<BTreeMap<Stamp, Tag>>,
    /// How many of the deliveries in doubt have in fact been acknowledged.
    consumed_in_doubt: usize,
    /// The stamp, tag and priority of the delivery that an ack named last.
    last_named: Option<(Stamp, Tag, u8)>,
}

impl UnackedQueue {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn unreceived(&self) -> usize {
        self.unreceived
    }

    pub fn stored_bytes(&self) -> u64 {
        self.stored_bytes
    }

    pub fn in_memory_bytes(&self) -> usize {
        self.in_memory_bytes
    }

    pub fn iter(&self) -> impl Iterator<Item = &Unacked> {
        self.slots.iter().filter_map(|slot| slot.delivery.as_ref())
    }

    /// Its tag is above those of all the others.
    pub fn push(&mut self, delivery: Unacked) {
        let Unacked { tag, stamp, .. } = delivery;
        if self.by_stamp.is_none() && self.slots.back().is_some_and(|last| last.stamp >= stamp) {
            self.by_stamp = Some(self.iter().map(|it| (it.stamp, it.tag)).collect());
        }
        if let Some(by_stamp) = &mut self.by_stamp {
            by_stamp.insert(stamp, tag);
        }
        self.len += 1;
        self.unreceived += usize::from(!delivery.is_received);
        self.by_priority[usize::from(delivery.priority)] += 1;
        match &delivery.item {
            Item::Stored { size, .. } => self.stored_bytes += u64::from(*size),
            Item::InMemory(message) => self.in_memory_bytes += message.size(),
            Item::Browsed => {}
        }
        self.slots.push_back(Slot {
            tag,
            stamp,
            delivery: Some(delivery),
        });
    }

    /// Takes back released deliveries. Whatever was in doubt was in the same failed transaction.
    pub fn restore(&mut self, mut released: Vec<Unacked>) {
        released
            .iter_mut()
            .for_each(|delivery| delivery.is_received = true);
        released.extend(
            std::mem::take(self)
                .slots
                .into_iter()
                .filter_map(|slot| slot.delivery),
        );
        released.sort_by_key(|delivery| delivery.tag);
        for delivery in released {
            self.push(Unacked {
                is_in_doubt: false,
                ..delivery
            });
        }
    }

    /// Empties the queue. The deliveries that may have been seen come out as received.
    pub fn take_all(&mut self, seen: Seen) -> Vec<Unacked> {
        let last_seen = match seen {
            Seen::Through(stamp) => self
                .index_of_stamp(stamp)
                .map(|index| self.describe(index))
                .or(self.last_named.filter(|named| named.0 == stamp)),
            Seen::All | Seen::Nothing => None,
        };
        let was_seen = |delivery: &Unacked| match (seen, last_seen) {
            (Seen::All, _) => true,
            (Seen::Nothing, _) => false,
            // A client that sorts by priority may have taken later ones first.
            (_, Some((_, tag, priority))) => {
                delivery.tag <= tag || delivery.is_in_doubt && delivery.priority > priority
            }
            // A session names the last message of any of its consumers.
            (Seen::Through(stamp), None) => delivery.stamp <= stamp,
        };
        // Collecting from a `Vec` reuses its memory, where a large prefetch would fault in as much
        // again.
        let slots = Vec::from(std::mem::take(self).slots);
        let all = slots.into_iter().filter_map(|slot| slot.delivery);
        all.map(|delivery| Unacked {
            is_received: delivery.is_received || was_seen(&delivery),
            ..delivery
        })
        .collect()
    }

    /// Gives credit for the selected deliveries, and for a range, for all before it too.
    pub fn mark_received(&mut self, selection: Selection) {
        let (index, is_cumulative) = match selection {
            Selection::One(tag) => (self.index_of_tag(tag), false),
            Selection::Stamped(stamp) => (self.index_of_stamp(stamp), false),
            Selection::Through(tag) => (self.count_through(tag).checked_sub(1), true),
            Selection::Counted { last, .. } => (self.index_of_stamp(last), true),
        };
        let Some(last) = index else { return };
        let first = if is_cumulative { 0 } else { last };
        for index in (first..=last).rev() {
            let was_received = self.slots[index]
                .delivery
                .as_ref()
                .is_some_and(|it| it.is_received);
            if was_received && index < last {
                break;
            }
            self.set_received(index);
        }
    }

    /// Appends the selected deliveries to `released`, for an ack that says they were consumed.
    pub fn release_consumed(&mut self, selection: Selection, released: &mut Vec<Unacked>) {
        self.consumed_in_doubt = self.release_with(selection, self.consumed_in_doubt, released);
    }

    /// The same for any other ack, which says nothing about earlier ones.
    pub fn release(&mut self, selection: Selection, released: &mut Vec<Unacked>) {
        self.release_with(selection, 0, released);
    }

    /// Returns how many acknowledged deliveries are left unidentified, `in_doubt` included.
    fn release_with(
        &mut self,
        selection: Selection,
        mut in_doubt: usize,
        released: &mut Vec<Unacked>,
    ) -> usize {
        match selection {
            Selection::One(tag) => {
                released.extend(self.index_of_tag(tag).and_then(|index| self.take(index)))
            }
            Selection::Stamped(stamp) => released.extend(
                self.index_of_stamp(stamp)
                    .and_then(|index| self.take(index)),
            ),
            Selection::Through(tag) => {
                released.extend((0..self.count_through(tag)).filter_map(|index| self.take(index)))
            }
            Selection::Counted {
                first,
                last,
                count,
                is_in_order,
            } => {
                let first = first.and_then(|stamp| self.index_of_stamp(stamp));
                if let Some(last) = self.index_of_stamp(last) {
                    let named = self.describe(last);
                    let is_uniform = self.by_priority[usize::from(named.2)] as usize == self.len;
                    let certain = if in_doubt == 0 && (count <= 1 || is_in_order || is_uniform) {
                        self.certain_in_order(first, last, count)
                    } else {
                        self.certain_by_priority(first, last, count, &mut in_doubt)
                    };
                    released.extend(certain.into_iter().filter_map(|index| self.take(index)));
                    self.last_named = Some(named);
                }
            }
        }
        self.drop_empty_slots();
        in_doubt
    }

    /// A range that holds more than its count does not mean what it spans, so only its ends are
    /// certain.
    fn certain_in_order(&mut self, first: Option<usize>, last: usize, count: usize) -> Vec<usize> {
        let span = self.held_within(if count <= 1 { last } else { first.unwrap_or(0) }..last + 1);
        if !span.is_empty() && span.len() <= count.max(1) {
            return span;
        }
        span.into_iter().for_each(|index| self.set_received(index));
        first.into_iter().chain([last]).collect()
    }

    /// A client hands its application the oldest message that it has, or the oldest of the highest
    /// priority, and the broker cannot tell which. Either way, having got one message implies
    /// having got all earlier ones of at least its priority. The rest follows from the count, or
    /// stays in doubt.
    fn certain_by_priority(
        &mut self,
        first: Option<usize>,
        last: usize,
        count: usize,
        in_doubt: &mut usize,
    ) -> Vec<usize> {
        let priority = |index: usize| self.describe(index).2;
        let implies = |got: usize, index: usize| index <= got && priority(index) >= priority(got);
        let may_be_meant = |index: &usize| match first {
            _ if *index > last => priority(*index) > priority(last) || Some(*index) == first,
            Some(first) if *index < first => {
                priority(*index) < priority(first) || self.delivery(*index).is_in_doubt
            }
            _ => true,
        };
        let candidates = self
            .held_within(0..self.slots.len())
            .into_iter()
            .filter(may_be_meant);
        let (mut certain, unknown): (Vec<_>, Vec<_>) = candidates.partition(|index| {
            implies(last, *index) || first.is_some_and(|first| implies(first, *index))
        });
        let Some(mut unidentified) = (count + *in_doubt).checked_sub(certain.len()) else {
            *in_doubt = 0;
            return self.certain_in_order(first, last, count.min(2));
        };

        // A message was got if too few others are left once it and all that imply it are ruled out.
        let wanted = if unidentified <= unknown.len() {
            unidentified
        } else {
            0
        };
        let mut later = [0; MAX_PRIORITY as usize + 1];
        let mut doubtful = Vec::new();
        for index in unknown.iter().rev().copied() {
            let level = usize::from(priority(index));
            later[level] += 1;
            let is_forced = unknown.len() - later[..=level].iter().sum::<usize>() < wanted;
            if is_forced {
                &mut certain
            } else {
                &mut doubtful
            }
            .push(index);
        }
        unidentified = wanted - (unknown.len() - doubtful.len());
        for index in doubtful {
            if unidentified > 0 && index < last {
                self.set_received(index);
            }
            self.slots[index]
                .delivery
                .as_mut()
                .expect("it is held")
                .is_in_doubt = unidentified > 0;
        }
        *in_doubt = unidentified;
        certain.sort_unstable();
        certain
    }

    fn held_within(&self, indexes: std::ops::Range<usize>) -> Vec<usize> {
        indexes
            .filter(|index| self.slots[*index].delivery.is_some())
            .collect()
    }

    fn delivery(&self, index: usize) -> &Unacked {
        self.slots[index].delivery.as_ref().expect("it is held")
    }

    fn describe(&self, index: usize) -> (Stamp, Tag, u8) {
        let delivery = self.delivery(index);
        (delivery.stamp, delivery.tag, delivery.priority)
    }

    fn set_received(&mut self, index: usize) {
        if let Some(delivery) = &mut self.slots[index].delivery
            && !std::mem::replace(&mut delivery.is_received, true)
        {
            self.unreceived -= 1;
        }
    }

    fn take(&mut self, index: usize) -> Option<Unacked> {
        let delivery = self.slots[index].delivery.take()?;
        self.len -= 1;
        self.unreceived -= usize::from(!delivery.is_received);
        self.by_priority[usize::from(delivery.priority)] -= 1;
        match &delivery.item {
            Item::Stored { size, .. } => self.stored_bytes -= u64::from(*size),
            Item::InMemory(message) => self.in_memory_bytes -= message.size(),
            Item::Browsed => {}
        }
        if let Some(by_stamp) = &mut self.by_stamp {
            by_stamp.remove(&delivery.stamp);
        }
        self.last_named = Some((delivery.stamp, delivery.tag, delivery.priority));
        Some(delivery)
    }

    fn drop_empty_slots(&mut self) {
        while self
            .slots
            .front()
            .is_some_and(|slot| slot.delivery.is_none())
        {
            self.slots.pop_front();
        }
        while self
            .slots
            .back()
            .is_some_and(|slot| slot.delivery.is_none())
        {
            self.slots.pop_back();
        }
        if self.slots.len() > 2 * self.len + 16 {
            self.slots.retain(|slot| slot.delivery.is_some());
        }
        if self.len == 0 {
            self.by_stamp = None;
        }
    }

    /// How many slots have a tag that is not above this one. Most acks name the oldest.
    fn count_through(&self, tag: Tag) -> usize {
        match self.slots.front() {
            Some(oldest) if oldest.tag == tag => 1,
            _ => self.slots.partition_point(|slot| slot.tag <= tag),
        }
    }

    fn index_of_tag(&self, tag: Tag) -> Option<usize> {
        let index = self.count_through(tag).checked_sub(1)?;
        self.slots[index]
            .delivery
            .as_ref()
            .filter(|it| it.tag == tag)
            .map(|_| index)
    }

    fn index_of_stamp(&self, stamp: Stamp) -> Option<usize> {
        let index = match &self.by_stamp {
            _ if self.slots.front()?.stamp == stamp => 0,
            Some(by_stamp) => return self.index_of_tag(*by_stamp.get(&stamp)?),
            None => self
                .slots
                .binary_search_by_key(&stamp, |slot| slot.stamp)
                .ok()?,
        };
        self.slots[index].delivery.as_ref().map(|_| index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delivery(number: u64, priority: u8) -> Unacked {
        Unacked {
            tag: Tag(number),
            stamp: Stamp(number),
            priority,
            item: Item::Browsed,
            is_received: false,
            is_in_doubt: false,
            told_missed: None,
        }
    }

    fn acknowledge(queue: &mut UnackedQueue, got: &[u64]) -> Vec<u64> {
        let (first, last) = (Some(Stamp(got[0])), Stamp(got[got.len() - 1]));
        let mut released = Vec::new();
        queue.release_consumed(
            Selection::Counted {
                first,
                last,
                count: got.len(),
                is_in_order: false,
            },
            &mut released,
        );
        released.iter().map(|it| it.tag.0).collect()
    }

    #[test]
    fn a_range_leaves_out_what_a_client_that_sorts_by_priority_has_passed_over() {
        let mut queue = UnackedQueue::default();
        (1..)
            .zip([9, 4, 9])
            .for_each(|(number, priority)| queue.push(delivery(number, priority)));
        assert_eq!(acknowledge(&mut queue, &[1, 3]), [1, 3]);
        assert_eq!(acknowledge(&mut queue, &[2]), [2]);
    }

    /// Messages reach the client, and its application takes and acknowledges them, at random times.
    #[test]
    fn nothing_is_released_that_the_application_did_not_get_and_in_the_end_all_is() {
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (sorts, levels) = (random.bool(), random.u8(2..=10));
            let mut queue = UnackedQueue::default();
            let (mut on_the_way, mut buffer, mut batch, mut got) =
                (VecDeque::new(), Vec::new(), Vec::new(), Vec::new());
            let mut sent = 0;
            while got.len() < 30 {
                match random.u8(..8) {
                    0..3 if sent < 30 => {
                        sent += 1;
                        let priority = random.u8(..levels);
                        queue.push(delivery(sent, priority));
                        on_the_way
                            .push_back((if sorts { MAX_PRIORITY - priority } else { 0 }, sent));
                    }
                    0..5 => buffer.extend(on_the_way.pop_front()),
                    5..7 if !buffer.is_empty() => {
                        buffer.sort_unstable();
                        batch.push(buffer.remove(0).1);
                    }
                    _ if !batch.is_empty() => {
                        got.extend(&batch);
                        let released = acknowledge(&mut queue, &std::mem::take(&mut batch));
                        assert!(
                            released.iter().all(|number| got.contains(number)),
                            "seed {seed}"
                        );
                    }
                    _ => {}
                }
            }
            assert_eq!(queue.len(), 0, "seed {seed}");
        }
    }
}
