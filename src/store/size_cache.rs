//! Sizing stretches of a lane without looking up every message again for every subscription.

use std::collections::VecDeque;
use std::ops::Range;

use super::{Extent, LaneId, Seq, Store};
use crate::budget::Budget;

/// The messages between two marks.
const SPACING: u64 = 32;
/// A stretch this many marks away from those that are known is measured afresh.
const FARTHEST_REACH: u64 = 1024;

/// The bytes of one lane up to every [`SPACING`]th message. Subscriptions tend to be owed much the
/// same stretches, so sizing one for many of them costs little more than for one.
///
/// A message that has gone counts as empty. It never comes back, so it lies within no stretch that
/// is measured later.
#[derive(Default)]
pub struct SizeCache {
    lane: LaneId,
    first_mark: u64,
    /// Only the differences mean anything, and they wrap.
    sums: VecDeque<u64>,
}

impl SizeCache {
    /// All of `seqs` are live. `None` if the budget ran out first, or if one has turned out lost.
    pub fn measure(
        &mut self,
        store: &mut Store,
        lane: LaneId,
        seqs: Range<Seq>,
        budget: &mut Budget,
    ) -> Option<Extent> {
        let revision = store.revision();
        let marks = seqs.start.0.div_ceil(SPACING)..seqs.end.0 / SPACING;
        let bytes = if marks.is_empty() {
            bytes_of(store, lane, seqs.start.0..seqs.end.0, budget)
        } else {
            self.between(store, lane, marks.clone(), budget)?
                + bytes_of(store, lane, seqs.start.0..marks.start * SPACING, budget)
                + bytes_of(store, lane, marks.end * SPACING..seqs.end.0, budget)
        };
        (store.revision() == revision).then(|| Extent::new(seqs, bytes))
    }

    fn between(
        &mut self,
        store: &mut Store,
        lane: LaneId,
        marks: Range<u64>,
        budget: &mut Budget,
    ) -> Option<u64> {
        let last_mark = self.first_mark + self.sums.len() as u64;
        let is_near = marks.start <= last_mark + FARTHEST_REACH
            && self.first_mark <= marks.end + FARTHEST_REACH;
        if lane != self.lane || self.sums.is_empty() || !is_near {
            *self = Self {
                lane,
                first_mark: marks.start,
                sums: [0].into(),
            };
        }
        loop {
            let last_mark = self.first_mark + self.sums.len() as u64 - 1;
            let mut after =
                |mark| bytes_of(store, lane, mark * SPACING..(mark + 1) * SPACING, budget);
            if marks.start < self.first_mark {
                self.first_mark -= 1;
                self.sums
                    .push_front(self.sums[0].wrapping_sub(after(self.first_mark)));
            } else if last_mark < marks.end {
                self.sums
                    .push_back(self.sums[self.sums.len() - 1].wrapping_add(after(last_mark)));
            } else {
                let sum = |mark: u64| self.sums[(mark - self.first_mark) as usize];
                return Some(sum(marks.end).wrapping_sub(sum(marks.start)));
            }
            if budget.is_spent() {
                return None;
            }
        }
    }
}

fn bytes_of(store: &mut Store, lane: LaneId, seqs: Range<u64>, budget: &mut Budget) -> u64 {
    budget.spend((seqs.end - seqs.start).div_ceil(8) as usize);
    let located = seqs.filter_map(|seq| store.locate(lane, Seq(seq)));
    located.map(|message| u64::from(message.size())).sum()
}
