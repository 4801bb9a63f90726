//! A set of sequence numbers: an offset, and a compressed bitmap above it.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use roaring::RoaringBitmap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::store::Seq;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Parts")]
pub struct SeqSet {
    /// Everything below is in the set, and this is not.
    offset: Seq,
    /// The rest, while that is one stretch, as what is in flight usually is. Else `0..0`.
    stretch: Range<Seq>,
    /// The rest otherwise, by the upper 32 bits. No bitmap is empty.
    above: BTreeMap<u32, Bitmap>,
}

type Parts = (Seq, Range<Seq>, BTreeMap<u32, Bitmap>);

impl TryFrom<Parts> for SeqSet {
    type Error = &'static str;

    fn try_from((offset, stretch, above): Parts) -> Result<Self, Self::Error> {
        let stands_alone = offset < stretch.start && !stretch.is_empty() && above.is_empty();
        if !stands_alone && stretch != Range::default() {
            return Err("a set's stretch is out of place");
        }
        Ok(Self {
            offset,
            stretch,
            above,
        })
    }
}

impl SeqSet {
    pub fn below(offset: Seq) -> Self {
        Self {
            offset,
            ..Self::default()
        }
    }

    pub fn offset(&self) -> Seq {
        self.offset
    }

    /// Whether it holds all that is below `end`, and nothing else.
    pub fn is_exactly_below(&self, end: Seq) -> bool {
        self.offset == end && self.stretch.is_empty() && self.above.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.is_exactly_below(Seq(0))
    }

    pub fn len(&self) -> u64 {
        self.count(Seq(0)..Seq::MAX)
    }

    pub fn contains(&self, seq: Seq) -> bool {
        let (upper, lower) = split(seq);
        seq < self.offset
            || self.stretch.contains(&seq)
            || self
                .above
                .get(&upper)
                .is_some_and(|bits| bits.0.contains(lower))
    }

    pub fn count(&self, seqs: Range<Seq>) -> u64 {
        let overlap = |with: &Range<Seq>| {
            let (start, end) = (seqs.start.max(with.start), seqs.end.min(with.end));
            end.0.saturating_sub(start.0)
        };
        let plain = overlap(&(Seq(0)..self.offset)).saturating_add(overlap(&self.stretch));
        let above = self
            .above
            .iter()
            .filter_map(|(upper, bits)| Some(bits.0.range_cardinality(lower_part(&seqs, *upper)?)));
        above.fold(plain, u64::saturating_add)
    }

    /// The highest member.
    pub fn last(&self) -> Option<Seq> {
        match self.above.last_key_value() {
            Some((upper, bits)) => Some(join(*upper, bits.0.max()?)),
            None => self.offset.max(self.stretch.end).0.checked_sub(1).map(Seq),
        }
    }

    /// The lowest member from `from` on.
    #[inline]
    pub fn next_present(&self, from: Seq) -> Option<Seq> {
        if from < self.offset {
            Some(from)
        } else if self.above.is_empty() {
            Some(from.max(self.stretch.start)).filter(|seq| *seq < self.stretch.end)
        } else {
            self.next_bit(from)
        }
    }

    /// The lowest number from `from` on that is no member.
    #[inline]
    pub fn next_absent(&self, from: Seq) -> Seq {
        let from = from.max(self.offset);
        if self.stretch.contains(&from) {
            self.stretch.end
        } else if self.above.is_empty() {
            from
        } else {
            self.end_of_bits(from)
        }
    }

    /// The first stretch of members within `seqs`.
    pub fn first_present(&self, seqs: Range<Seq>) -> Option<Range<Seq>> {
        let start = self
            .next_present(seqs.start)
            .filter(|start| *start < seqs.end)?;
        Some(start..self.next_absent(start).min(seqs.end))
    }

    /// The first stretch within `seqs` that has no member.
    #[inline]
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
        if seqs.is_empty() || seqs.end <= self.offset {
            return;
        }
        let Range { start, end } = self.stretch;
        if seqs.start <= self.offset {
            self.offset = self.next_absent(seqs.end);
            self.clear_above(Seq(0)..self.offset);
        } else if start < end && seqs.start <= end && start <= seqs.end {
            self.stretch = start.min(seqs.start)..end.max(seqs.end);
        } else if start >= end && self.above.is_empty() {
            self.stretch = seqs;
        } else {
            self.spill();
            self.set_bits(seqs);
        }
    }

    pub fn remove(&mut self, seqs: Range<Seq>) {
        if seqs.is_empty() {
            return;
        }
        self.clear_above(seqs.clone());
        if seqs.start < self.offset {
            let old_offset = std::mem::replace(&mut self.offset, seqs.start);
            self.insert(seqs.end..old_offset);
        }
    }

    fn clear_above(&mut self, seqs: Range<Seq>) {
        let Range { start, end } = self.stretch;
        match (seqs.start <= start, seqs.end >= end) {
            (true, true) => self.stretch = Range::default(),
            (true, false) => self.stretch.start = start.max(seqs.end),
            (false, true) => self.stretch.end = end.min(seqs.start),
            (false, false) => self.spill(),
        }
        if !self.above.is_empty() {
            self.clear_bits(seqs);
        }
    }

    fn spill(&mut self) {
        let stretch = std::mem::take(&mut self.stretch);
        self.set_bits(stretch);
    }

    #[inline(never)]
    fn next_bit(&self, from: Seq) -> Option<Seq> {
        self.above.range(split(from).0..).find_map(|(upper, bits)| {
            let rest = lower_part(&(from..Seq::MAX), *upper)?;
            Some(join(*upper, bits.0.range(rest).next()?))
        })
    }

    #[inline(never)]
    fn set_bits(&mut self, seqs: Range<Seq>) {
        for upper in split(seqs.start).0..=split(seqs.end).0 {
            if let Some(part) = lower_part(&seqs, upper) {
                self.above.entry(upper).or_default().0.insert_range(part);
            }
        }
    }

    #[inline(never)]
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

    #[inline(never)]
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
    fn a_stored_stretch_has_to_lie_above_the_offset() {
        assert!(postcard::from_bytes::<SeqSet>(&[5, 6, 9, 0]).is_ok());
        assert!(postcard::from_bytes::<SeqSet>(&[6, 6, 9, 0]).is_err());
    }

    #[test]
    fn agrees_with_a_vector_of_flags() {
        const SPAN: u64 = 20_000;
        for seed in 0..120 {
            let hasher = BuildHasherDefault::<DefaultHasher>::default();
            let random =
                |step: u32, role: u8, bound: u64| hasher.hash_one((seed, step, role)) % bound;
            // The window lies at zero, across two containers, or across two bitmaps.
            let base = [0, (1 << 16) - SPAN / 2, (1 << 32) - SPAN / 2][seed % 3];
            let (mut set, mut flags) = (SeqSet::below(Seq(base)), vec![false; SPAN as usize + 1]);
            // Within a few numbers, the set is often one stretch, and ranges meet end to end.
            let span = [SPAN, 12][seed / 3 % 2];
            for step in 0..200 {
                let pick = |role| {
                    let start = random(step, role, span + span / 10).saturating_sub(span / 10);
                    let longest = [2, 50, 6000][random(step, role + 1, 3) as usize];
                    let end = (start + random(step, role + 2, longest.min(span))).min(span);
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
