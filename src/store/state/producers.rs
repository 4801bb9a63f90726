//! Which messages have been taken from the producers that may send one again.

use serde::{Deserialize, Serialize};

use super::{Saved, SeqSet, Table};
use crate::store::{Seq, Stamp};

/// How many of a producer's latest sequence numbers are remembered.
const WINDOW: u64 = 1 << 16;
/// Past this many producers, the half that has been silent longest is forgotten.
const MAX_PRODUCERS: usize = 1 << 14;

#[derive(Debug, Default, Serialize, Deserialize)]
struct Window {
    taken: SeqSet,
    /// The highest stamp there is, for a producer that is never forgotten.
    last_heard: Stamp,
}

#[derive(Debug, Default)]
pub struct Producers(Table<String, Window>);

impl Producers {
    pub(super) fn table(&mut self) -> &mut dyn Saved {
        &mut self.0
    }

    pub fn has_sent(&self, producer: &str, sequence: u64) -> bool {
        self.0
            .get(producer)
            .is_some_and(|window| window.taken.contains(Seq(sequence)))
    }

    /// The highest number taken from the producer.
    pub fn latest(&self, producer: &str) -> Option<u64> {
        Some(self.0.get(producer)?.taken.last()?.0)
    }

    /// The pinned producers whose names start with `prefix`, each with its highest number.
    pub fn pinned_under(&self, prefix: &str) -> Vec<(String, u64)> {
        let from_prefix = self.0.range(prefix.to_owned()..);
        from_prefix
            .take_while(|(name, _)| name.starts_with(prefix))
            .filter(|(_, window)| window.last_heard == Stamp(u64::MAX))
            .filter_map(|(name, window)| Some((name.clone(), window.taken.last()?.0)))
            .collect()
    }

    /// If there are too many producers, the stamp before which the silent ones should go.
    pub fn overdue(&self) -> Option<Stamp> {
        if self.0.len() <= MAX_PRODUCERS {
            return None;
        }
        let mut heard: Vec<_> = self.0.iter().map(|(_, window)| window.last_heard).collect();
        let median = *heard.select_nth_unstable(MAX_PRODUCERS / 2).1;
        median.0.checked_add(1).map(Stamp)
    }

    pub(super) fn note(&mut self, producer: &str, sequence: u64, pinned: bool, now: Stamp) {
        if self.0.get(producer).is_none() {
            self.0.insert(producer.into(), Window::default());
        }
        if let Some(window) = self.0.get_mut(producer) {
            window.last_heard = if pinned { Stamp(u64::MAX) } else { now };
            window.taken.insert(Seq(sequence).alone());
            let latest = window.taken.last().unwrap_or_default();
            window
                .taken
                .remove(Seq(0)..Seq(latest.0.saturating_sub(WINDOW)));
        }
    }

    pub(super) fn forget(&mut self, before: Stamp) {
        let silent = self
            .0
            .iter()
            .filter(|(_, window)| window.last_heard < before);
        for producer in silent.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.0.remove(&producer);
        }
    }
}
