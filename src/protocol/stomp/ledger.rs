//! A subscription's unacknowledged deliveries, found by message id, which is all that an ack of
//! STOMP 1.0 or 1.1 says.
//!
//! Ids are kept as keyed 64-bit digests, so a delivery costs no allocation, and the prefetch bounds
//! the number of entries. An id can repeat (composites, dead letters); an ack then means the
//! oldest.

use std::collections::hash_map::Entry as Slot;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::BuildHasher;

use crate::broker::Tag;

/// Below this, sweeping `order` is not worth a pass.
const MIN_STALE_TO_SWEEP: usize = 64;

/// Ordered as dispatched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub tag: Tag,
    digest: u64,
}

#[derive(Default)]
pub struct Ledger {
    /// For each digest, its oldest delivery.
    oldest: HashMap<u64, Tag>,
    /// The later deliveries of a digest.
    repeats: BTreeSet<(u64, Tag)>,
    /// Every entry, oldest first, among stale ones that were removed singly.
    order: VecDeque<Entry>,
}

impl Ledger {
    /// `tag` is above every tag recorded before.
    pub fn record(&mut self, message_id: &str, tag: Tag) {
        let digest = self.oldest.hasher().hash_one(message_id);
        self.insert(Entry { tag, digest });
    }

    pub fn find(&self, message_id: &str) -> Option<Entry> {
        let digest = self.oldest.hasher().hash_one(message_id);
        self.oldest.get(&digest).map(|&tag| Entry { tag, digest })
    }

    pub fn remove(&mut self, entry: Entry) {
        self.unindex(entry);
        if self.order.front() == Some(&entry) {
            self.order.pop_front();
        }
        let live = self.oldest.len() + self.repeats.len();
        if self.order.len() > 2 * live + MIN_STALE_TO_SWEEP {
            self.order.retain(|Entry { tag, digest }| {
                self.oldest.get(digest) == Some(tag) || self.repeats.contains(&(*digest, *tag))
            });
        }
    }

    /// Removes every entry up to `last`, and shows each to `removed`.
    pub fn remove_through(&mut self, last: Tag, mut removed: impl FnMut(Entry)) {
        while let Some(&entry) = self.order.front().filter(|entry| entry.tag <= last) {
            self.order.pop_front();
            if self.unindex(entry) {
                removed(entry);
            }
        }
    }

    /// Puts back entries that were removed.
    pub fn restore(&mut self, entries: impl Iterator<Item = Entry>) {
        entries.for_each(|entry| self.insert(entry));
        let mut order = Vec::from(std::mem::take(&mut self.order));
        order.sort();
        order.dedup();
        self.order = order.into();
    }

    fn insert(&mut self, entry: Entry) {
        self.order.push_back(entry);
        let oldest = self.oldest.entry(entry.digest).or_insert(entry.tag);
        if *oldest != entry.tag {
            self.repeats.insert((entry.digest, entry.tag.max(*oldest)));
            *oldest = entry.tag.min(*oldest);
        }
    }

    /// False if the entry is stale.
    fn unindex(&mut self, Entry { tag, digest }: Entry) -> bool {
        let Slot::Occupied(mut oldest) = self.oldest.entry(digest) else {
            return false;
        };
        if *oldest.get() != tag {
            return self.repeats.remove(&(digest, tag));
        }
        let mut later = self.repeats.range((digest, tag)..);
        match later.next().copied().filter(|next| next.0 == digest) {
            Some(next) => {
                self.repeats.remove(&next);
                oldest.insert(next.1)
            }
            None => oldest.remove(),
        };
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledger_of(ids: &[&str]) -> Ledger {
        let mut ledger = Ledger::default();
        for (tag, id) in (1..).zip(ids) {
            ledger.record(id, Tag(tag));
        }
        ledger
    }

    fn take(ledger: &mut Ledger, id: &str) -> Option<Entry> {
        ledger.find(id).inspect(|entry| ledger.remove(*entry))
    }

    fn take_through(ledger: &mut Ledger, last: u64) -> Vec<u64> {
        let mut tags = Vec::new();
        ledger.remove_through(Tag(last), |entry| tags.push(entry.tag.0));
        tags
    }

    #[test]
    fn a_repeated_id_means_its_oldest_delivery() {
        let mut ledger = ledger_of(&["a", "b", "a", "a"]);
        let tags = [(); 4].map(|()| take(&mut ledger, "a").map(|entry| entry.tag.0));
        assert_eq!(tags, [Some(1), Some(3), Some(4), None]);
    }

    #[test]
    fn a_cumulative_ack_passes_over_what_was_removed_singly() {
        let mut ledger = ledger_of(&["a", "b", "c", "a"]);
        take(&mut ledger, "b");
        assert_eq!(take_through(&mut ledger, 3), [1, 3]);
        assert_eq!(ledger.find("c"), None);
        assert_eq!(ledger.find("a").unwrap().tag, Tag(4));
    }

    #[test]
    fn restored_entries_take_their_old_places() {
        let mut ledger = ledger_of(&["a", "b", "a", "c"]);
        let taken = ["b", "a"].map(|id| take(&mut ledger, id).unwrap());
        ledger.restore(taken.into_iter());
        assert_eq!(ledger.find("a").unwrap().tag, Tag(1));
        assert_eq!(take_through(&mut ledger, 4), [1, 2, 3, 4]);
    }

    #[test]
    fn one_unacknowledged_message_holds_no_memory_for_those_behind_it() {
        let mut ledger = ledger_of(&["stuck"]);
        for tag in 2..10_000 {
            ledger.record(&tag.to_string(), Tag(tag));
            take(&mut ledger, &tag.to_string()).unwrap();
        }
        assert!(ledger.order.len() <= 2 + MIN_STALE_TO_SWEEP);
        assert_eq!(take_through(&mut ledger, u64::MAX), [1]);
    }
}
