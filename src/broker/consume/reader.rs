//! A consumer's places in the lanes that it reads, merged by priority and then log order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::store::{CursorId, DestinationId, Located, Seq, Stamp, Store, SubscriptionId};

#[derive(Default)]
struct Place {
    /// Everything below was taken, or is not for this consumer.
    from: Seq,
    /// The cursor is in `dirty` or `heads`.
    is_queued: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    priority: u8,
    stamp: Reverse<Stamp>,
    cursor: CursorId,
    seq: Seq,
}

pub struct Reader {
    places: BTreeMap<CursorId, Place>,
    /// The cursors whose next message has to be looked up.
    dirty: Vec<CursorId>,
    /// The next message of the other cursors that had one. Another consumer may have taken it
    /// since.
    heads: BinaryHeap<Head>,
    /// Without this, lanes are merged by log order alone.
    honours_priority: bool,
}

impl Reader {
    pub fn new(honours_priority: bool) -> Self {
        Self {
            places: BTreeMap::new(),
            dirty: Vec::new(),
            heads: BinaryHeap::new(),
            honours_priority,
        }
    }

    /// The cursor may have a message beyond those that were passed.
    pub fn mark_readable(&mut self, cursor: CursorId) {
        if !std::mem::replace(&mut self.places.entry(cursor).or_default().is_queued, true) {
            self.dirty.push(cursor);
        }
    }

    /// The cursor may have a message from `seq` on, even if that was passed.
    pub fn seek_back(&mut self, cursor: CursorId, seq: Seq) {
        let place = self.places.entry(cursor).or_default();
        place.from = place.from.min(seq);
        if std::mem::replace(&mut place.is_queued, true) {
            self.dirty
                .extend(self.heads.drain().map(|head| head.cursor));
        } else {
            self.dirty.push(cursor);
        }
    }

    pub fn has_passed(&self, cursor: CursorId, seq: Seq) -> bool {
        self.places
            .get(&cursor)
            .is_some_and(|place| place.from > seq)
    }

    pub fn forget_destination(&mut self, id: DestinationId) {
        let keys = id.lane(0).cursor(SubscriptionId(0))
            ..=id.lane(u8::MAX).cursor(SubscriptionId(u64::MAX));
        self.places.extract_if(keys, |_, _| true).for_each(drop);
    }

    pub fn forget_subscription(&mut self, id: SubscriptionId) {
        self.places.retain(|cursor, _| cursor.subscription != id);
    }

    /// The next message that waits, or for a browser, that is owed. Its cursor is left out from
    /// then on, until [`Self::pass`] or [`Self::mark_readable`].
    pub fn next(&mut self, store: &mut Store, browses: bool) -> Option<(CursorId, Located)> {
        let mut first_from = |cursor, from| match browses {
            true => store.next_owed(cursor, from),
            false => store.next_waiting(cursor, from),
        };
        loop {
            while let Some(cursor) = self.dirty.pop() {
                let Some(place) = self.places.get_mut(&cursor) else {
                    continue;
                };
                let found = first_from(cursor, place.from);
                let is_alone = self.dirty.is_empty() && self.heads.is_empty();
                place.is_queued = found.is_some() && !is_alone;
                match found {
                    Some(message) if is_alone => return Some((cursor, message)),
                    Some(message) => self.heads.push(Head {
                        priority: if self.honours_priority {
                            cursor.lane.priority()
                        } else {
                            0
                        },
                        stamp: Reverse(message.stamp()),
                        cursor,
                        seq: message.seq(),
                    }),
                    None => {}
                }
            }
            let Head { cursor, seq, .. } = self.heads.pop()?;
            match (first_from(cursor, seq), self.places.get_mut(&cursor)) {
                (Some(message), Some(place)) if message.seq() == seq => {
                    place.is_queued = false;
                    return Some((cursor, message));
                }
                _ => self.dirty.push(cursor),
            }
        }
    }

    /// Moves on past the message that [`Self::next`] gave.
    pub fn pass(&mut self, cursor: CursorId, seq: Seq) {
        self.places.insert(
            cursor,
            Place {
                from: seq.next(),
                is_queued: true,
            },
        );
        self.dirty.push(cursor);
    }
}
