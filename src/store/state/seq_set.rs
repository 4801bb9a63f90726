//! A set of sequence numbers: an offset, and a compressed bitmap above it.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use roaring::RoaringBitmap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::store::Seq;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SeqSet {
    /// Everything below is in the set, and this is not.
    offset: Seq,
    /// The rest, by the upper 32 bits. No bitmap is empty.
    above: BTreeMap<u32, Bitmap>,
}

impl SeqSet {
    pub fn below(offset: Seq) -> Self {
        Self {
            offset,
            above: BTreeMap::new(),
        }
    }

    pub fn offset(&self) -> Seq {
        self.offset
    }

    pub fn is_empty(&self) -> bool {
        self.offset == Seq(0) && self.above.is_empty()
    }

    pub fn len(&self) -> u64 {
        self.count(Seq(0)..Seq::MAX)
    }

    pub fn contains(&self, seq: Seq) -> bool {
        let (upper, lower) = split(seq);
        seq < self.offset
            || self
                .above
                .get(&upper)
                .is_some_and(|bits| bits.0.contains(lower))
    }

    pub fn count(&self, seqs: Range<Seq>) -> u64 {
        let below = seqs.end.min(self.offset).0.saturating_sub(seqs.start.0);
        let above = self
            .above
            .iter()
            .filter_map(|(upper, bits)| Some(bits.0.range_cardinality(lower_part(&seqs, *upper)?)));
        above.fold(below, u64::saturating_add)
    }

    /// The highest member.
    pub fn last(&self) -> Option<Seq> {
        match self.above.last_key_value() {
            Some((upper, bits)) => Some(join(*upper, bits.0.max()?)),
            None => self.offset.0.checked_sub(1).map(Seq),
        }
    }

    /// The lowest member from `from` on.
    pub fn next_present(&self, from: Seq) -> Option<Seq> {
        if from < self.offset {
            return Some(from);
        }
        self.above.range(split(from).0..).find_map(|(upper, bits)| {
            let lower = bits
                .0
                .range(lower_part(&(from..Seq::MAX), *upper)?)
                .next()?;
            Some(join(*upper, lower))
        })
    }

    /// The lowest number from `from` on that is no member.
    pub fn next_absent(&self, from: Seq) -> Seq {
        self.end_of_bits(from.max(self.offset))
    }

    /// The first stretch of members within `seqs`.
    pub fn first_present(&self, seqs: Range<Seq>) -> Option<Range<Seq>> {
        let start = self
            .next_present(seqs.start)
            .filter(|start| *start < seqs.end)?;
        Some(start..self.next_absent(start).min(seqs.end))
    }

    /// The first stretch within `seqs` that has no member.
    pub fn first_absent(&self, seqs: Range<Seq>) -> Option<Range<Seq>> {
        let start = Some(self.next_absent(seqs.start)).filter(|start| *start < seqs.end)?;
        Some(
            start
                ..self
                    .next_present(start)
                    .map_or(seqs.end, |end| end.min(seqs.end)),
        )
    }

    /// The stretches of members within `seqs`.
    pub fn ranges(&self, mut seqs: Range<Seq>) -> impl Iterator<Item = Range<Seq>> {
        std::iter::from_fn(move || {
            self.first_present(seqs.clone())
                .inspect(|found| seqs.start = found.end)
        })
    }

    pub fn insert(&mut self, seqs: Range<Seq>) {
        if seqs.start > self.offset {
            for upper in split(seqs.start).0..=split(seqs.end).0 {
                if let Some(part) = lower_part(&seqs, upper) {
                    self.above.entry(upper).or_default().0.insert_range(part);
                }
            }
        } else if seqs.end > self.offset {
            self.offset = self.end_of_bits(seqs.end);
            self.clear_bits(Seq(0)..self.offset);
        }
    }

    pub fn remove(&mut self, seqs: Range<Seq>) {
        if seqs.is_empty() {
            return;
        }
        self.clear_bits(seqs.clone());
        if seqs.start < self.offset {
            let old_offset = std::mem::replace(&mut self.offset, seqs.start);
            self.insert(seqs.end..old_offset);
        }
    }

    fn end_of_bits(&self, mut seq: Seq) -> Seq {
        loop {
            let (upper, lower) = split(seq);
            let bits = self.above.get(&upper).filter(|bits| bits.0.contains(lower));
            match bits.and_then(|bits| bits.0.range(lower..).next_range()) {
                Some(stretch) if seq < Seq::MAX => seq = join(upper, *stretch.end()).next(),
                _ => return seq,
            }
        }
    }

    fn clear_bits(&mut self, seqs: Range<Seq>) {
        self.above.retain(|upper, bits| {
            if let Some(part) = lower_part(&seqs, *upper) {
                bits.0.remove_range(part);
            }
            !bits.0.is_empty()
        });
    }
}

fn split(seq: Seq) -> (u32, u32) {
    ((seq.0 >> 32) as u32, seq.0 as u32)
}

fn join(upper: u32, lower: u32) -> Seq {
    Seq(u64::from(upper) << 32 | u64::from(lower))
}

/// The part of `seqs` whose upper bits are `upper`.
fn lower_part(seqs: &Range<Seq>, upper: u32) -> Option<RangeInclusive<u32>> {
    let first = seqs.start.max(join(upper, 0));
    let last = Seq(seqs.end.0.checked_sub(1)?).min(join(upper, u32::MAX));
    (first <= last).then(|| split(first).1..=split(last).1)
}

/// Stored in the portable Roaring format.
#[derive(Clone, Debug, Default, PartialEq)]
struct Bitmap(RoaringBitmap);

impl Serialize for Bitmap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::with_capacity(self.0.serialized_size());
        self.0
            .serialize_into(&mut bytes)
            .map_err(serde::ser::Error::custom)?;
        serializer.serialize_bytes(&bytes)
    }
}

impl<'de> Deserialize<'de> for Bitmap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        RoaringBitmap::deserialize_from(bytes)
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    use super::*;

    #[test]
    fn agrees_with_a_vector_of_flags() {
        const SPAN: u64 = 20_000;
        for seed in 0..60 {
            let hasher = BuildHasherDefault::<DefaultHasher>::default();
            let random =
                |step: u32, role: u8, bound: u64| hasher.hash_one((seed, step, role)) % bound;
            // The window lies at zero, across two containers, or across two bitmaps.
            let base = [0, (1 << 16) - SPAN / 2, (1 << 32) - SPAN / 2][seed % 3];
            let (mut set, mut flags) = (SeqSet::below(Seq(base)), vec![false; SPAN as usize + 1]);
            for step in 0..200 {
                let pick = |role| {
                    let start = random(step, role, SPAN + 2000).saturating_sub(2000);
                    let longest = [2, 50, 6000][random(step, role + 1, 3) as usize];
                    let end = (start + random(step, role + 2, longest)).min(SPAN);
                    (
                        start as usize..end as usize,
                        Seq(base + start)..Seq(base + end),
                    )
                };
                let (slots, seqs) = pick(0);
                let is_insert = random(step, 9, 3) > 0;
                flags[slots].fill(is_insert);
                if is_insert {
                    set.insert(seqs)
                } else {
                    set.remove(seqs)
                }

                let (slots, seqs) = pick(4);
                let next = |wanted| {
                    let distance = flags[slots.start..]
                        .iter()
                        .position(|flag| *flag == wanted)?;
                    Some(Seq(seqs.start.0 + distance as u64))
                };
                let count = flags[slots.clone()].iter().filter(|flag| **flag).count() as u64;
                assert_eq!(set.contains(seqs.start), flags[slots.start], "seed {seed}");
                assert_eq!(set.next_present(seqs.start), next(true), "seed {seed}");
                assert_eq!(
                    Some(set.next_absent(seqs.start)),
                    next(false),
                    "seed {seed}"
                );
                assert_eq!(set.count(seqs), count, "seed {seed}");
                assert!(!set.contains(set.offset()), "seed {seed}");
            }
            let stored = postcard::to_stdvec(&set).unwrap();
            assert_eq!(
                postcard::from_bytes::<SeqSet>(&stored).unwrap(),
                set,
                "seed {seed}"
            );
        }
    }
}
