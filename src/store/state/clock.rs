//! Stamps and the wall clock. Stamps must rise, so after the clock is set back they run ahead of it
//! by an offset, which is logged and taken off again when a stamp is read as a time.

use super::State;
use crate::message::Timestamp;
use crate::store::Stamp;

/// Stamps may be nudged this far ahead of the clock before that is worth a record.
const TOLERANCE_MILLIS: u64 = 1000;
/// Forgetting an offset only makes the messages from its time look younger.
const MAX_OFFSETS: usize = 1024;

impl State {
    /// When the message with this stamp was stored.
    pub fn time_of(&self, stamp: Stamp) -> Timestamp {
        Timestamp(stamp.time().0.saturating_sub(self.clock_offset_at(stamp)))
    }

    /// The stamp for a message that is stored now, and the new offset if it starts one.
    pub(in crate::store) fn next_stamp(&self, now: Timestamp) -> (Stamp, Option<u64>) {
        let next = Stamp(self.counters.last_stamp.0.saturating_add(1));
        let offset = self.clock_offset_at(next);
        let lead = next.time().0.saturating_sub(now.0);
        let wanted = match lead {
            0 => 0,
            _ if lead > offset + TOLERANCE_MILLIS => lead,
            _ => offset,
        };
        let stamp = Stamp::at(Timestamp(now.0.saturating_add(wanted))).max(next);
        (stamp, (wanted != offset).then_some(wanted))
    }

    pub(super) fn set_clock_offset(&mut self, from: Stamp, millis: u64) {
        self.clock_offsets.insert(from, millis);
        self.counters.last_stamp = self.counters.last_stamp.max(from);
        if self.clock_offsets.len() > MAX_OFFSETS
            && let Some(oldest) = self.clock_offsets.key_from(Stamp(0))
        {
            self.clock_offsets.remove(&oldest);
        }
    }

    fn clock_offset_at(&self, stamp: Stamp) -> u64 {
        if self.clock_offsets.is_empty() {
            return 0;
        }
        let latest = self.clock_offsets.range(..=stamp).next_back();
        latest.map_or(0, |(_, millis)| *millis)
    }
}
