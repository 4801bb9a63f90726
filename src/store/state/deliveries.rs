//! How often a cursor's messages were delivered and came back, by stretches with equal counts.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::store::Seq;

/// The bit of a stored count that stands for [`Deliveries::was_interrupted`].
const INTERRUPTED: u32 = 1 << 31;

/// The earlier deliveries of one message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deliveries {
    pub count: u32,
    /// The last one ended because the broker stopped, so it is no sign of a bad message.
    pub was_interrupted: bool,
}

/// Maps the start of each stretch to its end and its count. Stretches do not overlap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredCounts", into = "StoredCounts")]
pub struct DeliveryCounts(BTreeMap<Seq, (Seq, Deliveries)>);

/// Each pair is a message and its count. A pair with the count 0 opens a stretch that runs through
/// the message of the next pair.
type StoredCounts = Vec<(Seq, u32)>;

impl DeliveryCounts {
    pub fn get(&self, seq: Seq) -> Deliveries {
        self.stretch_at(seq)
            .map(|(_, deliveries)| deliveries)
            .unwrap_or_default()
    }

    /// The lowest seq from `from` on that has a count.
    pub fn next_present(&self, from: Seq) -> Option<Seq> {
        let later = || self.0.range(from..).next().map(|(start, _)| *start);
        self.stretch_at(from).map(|_| from).or_else(later)
    }

    pub fn increment(&mut self, mut seqs: Range<Seq>, was_interrupted: bool) {
        while !seqs.is_empty() {
            let (end, before) = match self.stretch_at(seqs.start) {
                Some((stretch, before)) => (stretch.end, before.count),
                None => (self.next_present(seqs.start).unwrap_or(Seq::MAX), 0),
            };
            let part = seqs.start..end.min(seqs.end);
            let count = (before + 1).min(INTERRUPTED - 1);
            seqs.start = part.end;
            self.set(
                part,
                Deliveries {
                    count,
                    was_interrupted,
                },
            );
        }
    }

    pub fn remove(&mut self, seqs: Range<Seq>) {
        if self.0.is_empty() {
            return;
        }
        for edge in [seqs.start, seqs.end] {
            if let Some((stretch, deliveries)) = self.stretch_at(edge) {
                self.0.insert(stretch.start, (edge, deliveries));
                self.0.insert(edge, (stretch.end, deliveries));
            }
        }
        self.0.extract_if(seqs, |_, _| true).for_each(drop);
    }

    fn set(&mut self, seqs: Range<Seq>, deliveries: Deliveries) {
        self.remove(seqs.clone());
        match self.0.range_mut(..seqs.start).next_back() {
            Some((_, before)) if *before == (seqs.start, deliveries) => before.0 = seqs.end,
            _ => drop(self.0.insert(seqs.start, (seqs.end, deliveries))),
        }
    }

    fn stretch_at(&self, seq: Seq) -> Option<(Range<Seq>, Deliveries)> {
        let (start, (end, deliveries)) = self.0.range(..=seq).next_back()?;
        (seq < *end).then_some((*start..*end, *deliveries))
    }
}

impl From<StoredCounts> for DeliveryCounts {
    fn from(pairs: StoredCounts) -> Self {
        let mut counts = Self::default();
        let mut opened = None;
        for (seq, stored) in pairs {
            if stored == 0 {
                opened = Some(seq);
                continue;
            }
            let deliveries = Deliveries {
                count: stored & !INTERRUPTED,
                was_interrupted: stored >= INTERRUPTED,
            };
            counts.set(
                opened.take().unwrap_or(seq).min(seq)..seq.next(),
                deliveries,
            );
        }
        counts
    }
}

impl From<DeliveryCounts> for StoredCounts {
    fn from(counts: DeliveryCounts) -> Self {
        let mut pairs = Vec::new();
        for (start, (end, deliveries)) in counts.0 {
            let last = Seq(end.0.saturating_sub(1));
            pairs.extend((start < last).then_some((start, 0)));
            pairs.push((
                last,
                deliveries.count
                    | if deliveries.was_interrupted {
                        INTERRUPTED
                    } else {
                        0
                    },
            ));
        }
        pairs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_count_for_each_message() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut counts = DeliveryCounts::default();
            let mut model = [Deliveries::default(); 30];
            for _ in 0..40 {
                let start = random.usize(..30);
                let end = random.usize(start..=30);
                let seqs = Seq(start as u64)..Seq(end as u64);
                if random.u8(..3) == 0 {
                    counts.remove(seqs);
                    model[start..end].fill(Deliveries::default());
                } else {
                    let was_interrupted = random.bool();
                    counts.increment(seqs, was_interrupted);
                    for deliveries in &mut model[start..end] {
                        *deliveries = Deliveries {
                            count: deliveries.count + 1,
                            was_interrupted,
                        };
                    }
                }
                counts = postcard::from_bytes(&postcard::to_stdvec(&counts).unwrap()).unwrap();
                assert!(
                    (0..30).map(|seq| counts.get(Seq(seq))).eq(model),
                    "seed {seed}"
                );
            }
        }
    }

    #[test]
    fn ten_million_returned_messages_take_one_row() {
        let mut counts = DeliveryCounts::default();
        counts.increment(Seq(0)..Seq(10_000_000), false);
        assert!(postcard::to_stdvec(&counts).unwrap().len() < 10);
    }
}
