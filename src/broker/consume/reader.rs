//! A consumer's places in the lanes that it reads, merged by priority and then log order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::store::{CursorId, Seq, Stamp, Store, Stored};

#[derive(Default)]
struct Place {
    /// Everything below was taken, or is not for this consumer.
    from: Seq,
    /// It is in `stirred` or `heads`.
    is_queued: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    priority: u8,
    stamp: Reverse<Stamp>,
    cursor: CursorId,
    seq: Seq,
}

#[derive(Default)]
pub struct Reader {
    places: BTreeMap<CursorId, Place>,
    /// Cursors whose next message has to be looked up.
    stirred: Vec<CursorId>,
    /// The next message of the other cursors that had one. Another consumer may have taken it since.
    heads: BinaryHeap<Head>,
    /// Merges by log order alone.
    pub ignores_priority: bool,
}

impl Reader {
    pub fn stir(&mut self, cursor: CursorId) {
        if !std::mem::replace(&mut self.places.entry(cursor).or_default().is_queued, true) {
            self.stirred.push(cursor);
        }
    }

    pub fn rewind(&mut self, cursor: CursorId, seq: Seq) {
        self.stirred
            .extend(self.heads.drain().map(|head| head.cursor));
        self.stir(cursor);
        let place = self.places.entry(cursor).or_default();
        place.from = place.from.min(seq);
    }

    pub fn has_passed(&self, cursor: CursorId, seq: Seq) -> bool {
        self.places
            .get(&cursor)
            .is_some_and(|place| place.from > seq)
    }

    pub fn forget(&mut self, is_gone: impl Fn(&CursorId) -> bool) {
        self.places.retain(|cursor, _| !is_gone(cursor));
        self.stirred.retain(|cursor| !is_gone(cursor));
        self.heads.retain(|head| !is_gone(&head.cursor));
    }

    /// The next message that waits, or for a browser, that is owed. Its cursor is left out from
    /// then on, until [`Self::pass`] or [`Self::stir`].
    pub fn next(&mut self, store: &mut Store, browses: bool) -> Option<(CursorId, Stored)> {
        loop {
            while let Some(cursor) = self.stirred.pop() {
                let place = self.places.entry(cursor).or_default();
                let found = first_from(store, cursor, place.from, browses);
                let is_alone = self.stirred.is_empty() && self.heads.is_empty();
                place.is_queued = found.is_some() && !is_alone;
                match found {
                    Some(stored) if is_alone => return Some((cursor, stored)),
                    Some(Stored { lane, entry, .. }) => self.heads.push(Head {
                        priority: if self.ignores_priority {
                            0
                        } else {
                            lane.priority()
                        },
                        stamp: Reverse(entry.stamp),
                        cursor,
                        seq: entry.seq,
                    }),
                    None => {}
                }
            }
            let Head { cursor, seq, .. } = self.heads.pop()?;
            match first_from(store, cursor, seq, browses) {
                Some(stored) if stored.entry.seq == seq => {
                    self.places.entry(cursor).or_default().is_queued = false;
                    return Some((cursor, stored));
                }
                _ => self.stirred.push(cursor),
            }
        }
    }

    /// Moves on past the message that [`Self::next`] gave.
    pub fn pass(&mut self, cursor: CursorId, seq: Seq) {
        let place = self.places.entry(cursor).or_default();
        *place = Place {
            from: seq.next(),
            is_queued: true,
        };
        self.stirred.push(cursor);
    }
}

fn first_from(store: &mut Store, id: CursorId, mut from: Seq, browses: bool) -> Option<Stored> {
    loop {
        let (cursor, lane) = store.state().cursor(id)?;
        let seq = if browses {
            cursor.next_owed(lane, from)
        } else {
            cursor.next_waiting(lane, from)
        }?;
        if let Some(stored) = store.locate(id.lane, seq) {
            return Some(stored);
        }
        from = seq.next();
    }
}
