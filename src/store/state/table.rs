//! An ordered map that can be saved in slices, as it was at one moment, while it goes on changing.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, RangeBounds};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::format::encode;

/// Rows are boxed, because ids rise and leave the tree's nodes half empty.
#[derive(Debug)]
pub struct Table<K, V> {
    rows: BTreeMap<K, Box<V>>,
    snapshot: Option<Snapshot<K>>,
}

/// A row that changes before the walk has reached it is saved just before the change.
#[derive(Debug)]
struct Snapshot<K> {
    walked: Option<K>,
    /// Ahead of the walk, and saved already or too new to belong.
    handled: BTreeSet<K>,
    saved_early: Vec<u8>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self {
            rows: BTreeMap::new(),
            snapshot: None,
        }
    }
}

impl<K: Ord + Clone + Serialize, V: Serialize> Table<K, V> {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.rows.get(key).map(Box::as_ref)
    }

    pub fn key_from(&self, first: K) -> Option<K> {
        self.rows.range(first..).next().map(|(key, _)| key.clone())
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> + Clone {
        self.range(..)
    }

    pub fn range<R: RangeBounds<K>>(
        &self,
        keys: R,
    ) -> impl DoubleEndedIterator<Item = (&K, &V)> + Clone + use<'_, K, V, R> {
        self.rows.range(keys).map(|(key, row)| (key, row.as_ref()))
    }

    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        if let Some(snapshot) = &mut self.snapshot {
            let (key, row) = self.rows.get_key_value(key)?;
            snapshot.before_change(key, Some(row));
        }
        self.rows.get_mut(key).map(Box::as_mut)
    }

    /// The row with the highest key below `end`.
    pub fn last_below_mut(&mut self, end: &K) -> Option<(&K, &mut V)> {
        let (key, row) = self.rows.range_mut(..end).next_back()?;
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.before_change(key, Some(row));
        }
        Some((key, row))
    }

    /// Changes those rows among `keys` that are `wanted`.
    pub fn update(
        &mut self,
        keys: impl RangeBounds<K>,
        mut wanted: impl FnMut(&V) -> bool,
        mut change: impl FnMut(&mut V),
    ) {
        for (key, row) in self.rows.range_mut(keys).filter(|(_, row)| wanted(row)) {
            if let Some(snapshot) = &mut self.snapshot {
                snapshot.before_change(key, Some(row));
            }
            change(row);
        }
    }

    pub fn insert(&mut self, key: K, row: V) {
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.before_change(&key, self.rows.get(&key));
        }
        self.rows.insert(key, Box::new(row));
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let row = self.rows.remove(key)?;
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.before_change(key, Some(&row));
        }
        Some(*row)
    }
}

impl<K: Ord + Clone + Serialize> Snapshot<K> {
    fn before_change(&mut self, key: &K, row: Option<&impl Serialize>) {
        if self.walked.as_ref() < Some(key)
            && self.handled.insert(key.clone())
            && let Some(row) = row
        {
            encode(&(key, row), &mut self.saved_early);
        }
    }
}

/// What a checkpoint does with a table, whatever its rows are.
pub trait Saved {
    fn start_snapshot(&mut self);

    fn drop_snapshot(&mut self);

    /// Appends rows of the snapshot, in no particular order, until `out` holds `enough` bytes.
    /// Returns whether that was the last of them.
    fn save(&mut self, out: &mut Vec<u8>, enough: usize) -> bool;

    fn load(&mut self, rows: &[u8]) -> postcard::Result<()>;
}

impl<K, V> Saved for Table<K, V>
where
    K: Ord + Clone + Serialize + DeserializeOwned,
    V: Serialize + DeserializeOwned,
{
    fn start_snapshot(&mut self) {
        let (walked, handled, saved_early) = Default::default();
        self.snapshot = Some(Snapshot {
            walked,
            handled,
            saved_early,
        });
    }

    fn drop_snapshot(&mut self) {
        self.snapshot = None;
    }

    fn save(&mut self, out: &mut Vec<u8>, enough: usize) -> bool {
        let Some(snapshot) = &mut self.snapshot else {
            return true;
        };
        out.append(&mut snapshot.saved_early);
        let start = snapshot
            .walked
            .as_ref()
            .map_or(Bound::Unbounded, Bound::Excluded);
        for (key, row) in self.rows.range((start, Bound::Unbounded)) {
            if !snapshot.handled.remove(key) {
                encode(&(key, row), out);
            }
            if out.len() >= enough {
                snapshot.walked = Some(key.clone());
                return false;
            }
        }
        self.snapshot = None;
        true
    }

    fn load(&mut self, mut rows: &[u8]) -> postcard::Result<()> {
        while !rows.is_empty() {
            let ((key, row), rest) = postcard::take_from_bytes(rows)?;
            self.rows.insert(key, row);
            rows = rest;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_is_blind_to_changes_on_either_side_of_its_walk() {
        let mut table = Table::<u8, u8>::default();
        (0..10).for_each(|key| table.insert(key * 2, key));
        let before: Vec<_> = table.iter().map(|(key, row)| (*key, *row)).collect();
        let mut saved = Vec::new();

        table.start_snapshot();
        assert!(!table.save(&mut saved, 6));
        for key in [2, 12, 12] {
            *table.get_mut(&key).unwrap() += 100;
        }
        table.update(16.., |_| true, |row| *row += 100);
        table.remove(&14);
        table.insert(14, 77);
        table.insert(15, 77);
        assert!(table.save(&mut saved, usize::MAX));

        let mut loaded = Table::<u8, u8>::default();
        loaded.load(&saved).unwrap();
        assert_eq!(saved.len(), 20, "each row is saved once");
        assert!(loaded.iter().map(|(key, row)| (*key, *row)).eq(before));
    }
}
