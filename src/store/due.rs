//! Finding the messages whose due time has come, at a cost that follows their number.

use std::collections::{BTreeMap, BTreeSet};

use super::{LaneId, Located, RunId, Seq, Store};
use crate::budget::Budget;
use crate::message::Timestamp;

/// A run keeps one in this many of its messages in order on the heap, so it is read about this
/// many times in all, however its due times are spread.
const SHARE_KEPT: u64 = 16;
/// A run up to this length is simply read again.
const SHORT_RUN: u64 = 64;

/// The lowest of a number of values that may be too large to keep.
#[derive(Debug)]
pub struct Soonest<T> {
    kept: BTreeSet<T>,
    /// Every value below is kept. `None` if all are.
    cutoff: Option<T>,
}

impl<T> Default for Soonest<T> {
    fn default() -> Self {
        Self {
            kept: BTreeSet::new(),
            cutoff: None,
        }
    }
}

impl<T: Copy + Ord> Soonest<T> {
    pub fn add(&mut self, value: T, capacity: usize) {
        if self.cutoff.is_none_or(|cutoff| value < cutoff) {
            self.kept.insert(value);
            if self.kept.len() > capacity {
                self.cutoff = self.kept.pop_last();
            }
        }
    }

    pub fn first(&self) -> Option<T> {
        self.kept.first().copied()
    }

    pub fn pop_first(&mut self) -> Option<T> {
        self.kept.pop_first()
    }

    /// The lowest value that was not kept, if only such values are left.
    pub fn first_forgotten(&self) -> Option<T> {
        self.cutoff.filter(|_| self.kept.is_empty())
    }
}

/// What is known of one run's due times.
struct Upcoming {
    /// The messages below have been read.
    read_to: Seq,
    soonest: Soonest<(Timestamp, Seq)>,
}

/// The state of a search for due messages. It lasts from one pass to the next.
#[derive(Default)]
pub struct DueScan {
    /// The runs that the pass under way has yet to finish.
    runs: BTreeSet<RunId>,
    upcoming: BTreeMap<RunId, Upcoming>,
    /// The due messages of the present run that the pass has left in place.
    left: Vec<(Timestamp, Seq)>,
}

pub enum Due {
    /// The caller removes it, or gives it to [`DueScan::retry`] before it asks for another.
    Message(Located),
    /// The budget is spent.
    Paused,
    /// The pass is over.
    End,
}

impl DueScan {
    /// Starts a pass over the runs that have something due.
    pub fn start(&mut self, store: &Store, now: Timestamp) {
        let placement = &store.state.placement;
        let due = placement.by_due().iter().take_while(|(due, _)| *due <= now);
        self.runs = due.map(|(_, id)| *id).collect();
        self.upcoming
            .retain(|id, _| placement.runs.get(id).is_some());
    }

    /// The message that was just found stays for now, and the next pass finds it again.
    pub fn retry(&mut self, message: &Located) {
        self.left.push((message.due(), message.seq()));
    }

    /// Only the lanes that are `wanted` have due times that mean expiry.
    pub fn next(
        &mut self,
        store: &mut Store,
        wanted: impl Fn(LaneId) -> bool,
        now: Timestamp,
        budget: &mut Budget,
    ) -> Due {
        while let Some(id) = self.runs.first().copied() {
            if budget.is_spent() {
                return Due::Paused;
            }
            budget.spend(1);
            let Some(run) = store
                .state
                .placement
                .runs
                .get(&id)
                .copied()
                .filter(|_| wanted(id.lane))
            else {
                self.upcoming.remove(&id);
                self.finish_run(store, id, 0);
                continue;
            };
            let length = run.end.0 - id.first.0;
            let capacity = (length / SHARE_KEPT).max(SHORT_RUN) as usize;
            let unread = || Upcoming {
                read_to: id.first,
                soonest: Soonest::default(),
            };
            let upcoming = self.upcoming.entry(id).or_insert_with(unread);
            if let Some((_, seq)) = upcoming.soonest.first().filter(|(due, _)| *due <= now) {
                upcoming.soonest.pop_first();
                match store.locate(id.lane, seq) {
                    Some(message) => return Due::Message(message),
                    None => continue,
                }
            }
            if upcoming
                .soonest
                .first_forgotten()
                .is_some_and(|(due, _)| due <= now)
            {
                *upcoming = unread();
            }
            match store
                .next_live(id.lane, upcoming.read_to)
                .filter(|it| it.seq() < run.end)
            {
                None => self.finish_run(store, id, length),
                Some(message) => {
                    upcoming.read_to = message.seq().next();
                    if message.due() <= now {
                        return Due::Message(message);
                    } else if message.due() != Timestamp::NEVER {
                        upcoming
                            .soonest
                            .add((message.due(), message.seq()), capacity);
                    }
                }
            }
        }
        Due::End
    }

    fn finish_run(&mut self, store: &mut Store, id: RunId, length: u64) {
        self.runs.remove(&id);
        let mut earliest = None;
        if let Some(Upcoming { soonest, .. }) = self.upcoming.get_mut(&id) {
            for left in &self.left {
                soonest.add(*left, usize::MAX);
            }
            earliest = soonest.first().or(soonest.first_forgotten());
        }
        self.left.clear();
        store
            .state
            .placement
            .set_earliest_due(id, earliest.map_or(Timestamp::NEVER, |(due, _)| due));
        if length <= SHORT_RUN {
            self.upcoming.remove(&id);
        }
    }
}

impl Store {
    /// No message is due before this.
    pub fn earliest_due(&self) -> Timestamp {
        self.state
            .placement
            .by_due()
            .first()
            .map_or(Timestamp::NEVER, |(due, _)| *due)
    }
}
