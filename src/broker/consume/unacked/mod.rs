//! The deliveries that a consumer has not acknowledged, and which of them an ack means.

mod evidence;
#[cfg(test)]
mod model;
mod span;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroU64;
use std::rc::Rc;

use self::evidence::Evidence;
use self::span::Certain;
use super::InMemoryMessage;
use crate::broker::{Range, Seen, Selection, Tag};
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
    /// The message has been delivered before.
    pub is_repeat: bool,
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
    /// Most consumers acknowledge one delivery at a time, and need none.
    evidence: Option<Box<Evidence>>,
    /// What the last rollback has brought back, in the order of its acks.
    rolled_back: Vec<Stamp>,
    /// ActiveMQ's clients deduct a poisoned batch from their next acks of receipt, although they
    /// have reported it already. Until they next consume, this many deliveries make up for that.
    extra_credit: usize,
    /// The delivery that an ack named last.
    last_named: Option<(Stamp, Tag)>,
}

impl UnackedQueue {
    pub fn new(has_reconnected: bool) -> Self {
        Self {
            evidence: has_reconnected.then(|| Box::new(Evidence::after_reconnection())),
            ..Self::default()
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// How many may still be in the client's buffer.
    pub fn unreceived(&self) -> usize {
        let in_doubt = self.evidence.as_ref().map_or(0, |it| it.in_doubt());
        self.unreceived.min(self.len.saturating_sub(in_doubt))
    }

    /// How many deliveries may be unreceived at once.
    pub fn window(&self, prefetch: u32) -> usize {
        match prefetch {
            0 => 0,
            _ => prefetch as usize + self.extra_credit,
        }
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
        if let Some(evidence) = &mut self.evidence {
            evidence.note_held(&delivery);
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
        let Self {
            slots,
            evidence,
            extra_credit,
            ..
        } = std::mem::take(self);
        (self.evidence, self.extra_credit) = (evidence, extra_credit);
        self.rolled_back = released.iter().map(|it| it.stamp).collect();
        if let Some(evidence) = &mut self.evidence {
            evidence.forget_acks();
        }
        released.extend(slots.into_iter().filter_map(|slot| slot.delivery));
        released.sort_by_key(|delivery| delivery.tag);
        released
            .into_iter()
            .for_each(|delivery| self.push(delivery));
    }

    /// Takes the deliveries that count as consumed once their consumer closes.
    pub fn release_at_close(&mut self) -> Vec<Unacked> {
        let covered = (self.evidence.as_ref()).map_or(Vec::new(), |it| it.covered_at_close(self));
        let released = Vec::from_iter(covered.into_iter().filter_map(|index| self.take(index)));
        self.drop_empty_slots();
        released
    }

    /// Empties the queue. The deliveries that may have been seen come out as received.
    pub fn take_all(&mut self, seen: Seen) -> Vec<Unacked> {
        let last_seen = match seen {
            Seen::Through(stamp) => self
                .index_of_stamp(stamp)
                .map(|index| self.slots[index].tag)
                .or(self.last_named.filter(|it| it.0 == stamp).map(|it| it.1)),
            Seen::All | Seen::Nothing => None,
        };
        let evidence = self.evidence.take();
        let is_in_doubt = |delivery: &Unacked| evidence.iter().any(|it| it.may_cover(delivery));
        let was_seen = |delivery: &Unacked| match (seen, last_seen) {
            (Seen::All, _) => true,
            _ if is_in_doubt(delivery) => true,
            (Seen::Nothing, _) => false,
            (_, Some(tag)) => delivery.tag <= tag,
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
        let received = match selection {
            Selection::One(tag) => Vec::from_iter(self.index_of_tag(tag)),
            Selection::Stamped(stamp) => Vec::from_iter(self.index_of_stamp(stamp)),
            Selection::Through(tag) => (self.count_through(tag).checked_sub(1))
                .map_or(Vec::new(), |last| self.unreceived_through(last)),
            Selection::Range(range) => span::received(range, self),
        };
        received
            .into_iter()
            .for_each(|index| self.set_received(index));
    }

    /// Only ranges depend on the order, so only a range's retry matters.
    pub fn mark_retried(&mut self, selection: Selection) {
        if let Selection::Range(range) = selection
            && let Some(first) = self.index_of_stamp(range.first.unwrap_or(range.last))
        {
            let mut evidence = self.take_evidence();
            evidence.note_retried(self.slots[first].tag);
            self.evidence = Some(evidence);
        }
    }

    /// Appends the selected deliveries to `released`, for an ack that says they were consumed.
    pub fn release_consumed(
        &mut self,
        selection: Selection,
        prefetch: u32,
        released: &mut Vec<Unacked>,
    ) {
        let weigh = |evidence: &mut Evidence, range, queue: &Self| {
            evidence.consumed(range, prefetch, queue)
        };
        self.extra_credit = 0;
        self.release_with(selection, weigh, released);
    }

    /// The same for any other ack.
    pub fn release(&mut self, selection: Selection, released: &mut Vec<Unacked>) {
        let Selection::Range(range) = selection else {
            return self.release_with(selection, Evidence::rejected, released);
        };
        let before = released.len();
        if range.is(self.rolled_back.iter().copied()) {
            for stamp in std::mem::take(&mut self.rolled_back) {
                self.release_with(Selection::Stamped(stamp), Evidence::rejected, released);
            }
        } else {
            self.release_with(selection, Evidence::rejected, released);
        }
        if range.count > 1 {
            let rejected = released[before..].iter();
            self.extra_credit += rejected.filter(|it| it.is_received).count();
        }
    }

    fn release_with(
        &mut self,
        selection: Selection,
        weigh: impl FnOnce(&mut Evidence, Range, &Self) -> Certain,
        released: &mut Vec<Unacked>,
    ) {
        match selection {
            Selection::One(tag) => {
                released.extend(self.index_of_tag(tag).and_then(|index| self.take(index)))
            }
            Selection::Through(tag) => {
                released.extend((0..self.count_through(tag)).filter_map(|index| self.take(index)))
            }
            Selection::Range(range) if range.count > 1 || self.evidence.is_some() => {
                let last = self.index_of_stamp(range.last);
                let named = last.map(|index| (range.last, self.slots[index].tag));
                let mut evidence = self.take_evidence();
                let Certain { covered, received } = weigh(&mut evidence, range, self);
                self.evidence = Some(evidence);
                received
                    .into_iter()
                    .for_each(|index| self.set_received(index));
                released.extend(covered.into_iter().filter_map(|index| self.take(index)));
                self.last_named = named.or(self.last_named);
            }
            Selection::Stamped(stamp) | Selection::Range(Range { last: stamp, .. }) => released
                .extend(
                    self.index_of_stamp(stamp)
                        .and_then(|index| self.take(index)),
                ),
        }
        self.drop_empty_slots();
    }

    fn take_evidence(&mut self) -> Box<Evidence> {
        self.evidence.take().unwrap_or_else(|| {
            let mut evidence = Box::<Evidence>::default();
            self.iter().for_each(|it| evidence.note_held(it));
            evidence
        })
    }

    /// This slot, and those before it back to the last that was received.
    fn unreceived_through(&self, last: usize) -> Vec<usize> {
        let earlier = self.held_within(0..last).rev();
        let unreceived = earlier.take_while(|index| !self.delivery(*index).is_received);
        unreceived.chain([last]).collect()
    }

    fn held_within(
        &self,
        indexes: std::ops::Range<usize>,
    ) -> impl DoubleEndedIterator<Item = usize> {
        indexes.filter(|index| self.slots[*index].delivery.is_some())
    }

    fn delivery(&self, index: usize) -> &Unacked {
        self.slots[index].delivery.as_ref().expect("it is held")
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
        if let Some(evidence) = &mut self.evidence {
            evidence.note_released(delivery.tag);
        }
        self.last_named = Some((delivery.stamp, delivery.tag));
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
