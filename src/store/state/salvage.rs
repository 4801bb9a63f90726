//! For repair: fits a state to the records that could be salvaged.

use std::ops::Range;

use super::{Lane, Placement, State, cursor_keys};
use crate::store::format::index::Entry;
use crate::store::{Cause, Extent, LaneId, SegmentId, Seq, SubscriptionId, Tally};

impl State {
    /// Forgets where every record is. Each lane then has to be given to [`Self::resettle`].
    pub fn forget_placement(&mut self) {
        self.placement = Placement::default();
    }

    /// `entries` are the lane's live records, by seq, in their new places. Its other live messages
    /// count as lost, and all its bytes are counted afresh.
    pub fn resettle(&mut self, id: LaneId, entries: &[(SegmentId, Entry)]) {
        let missing = self.missing(id, entries.iter().map(|(_, entry)| entry.seq));
        let lost: Vec<_> = missing
            .into_iter()
            .map(|seqs| Extent::new(seqs, 0))
            .collect();
        self.remove(id, Cause::Lost, &lost);

        let mut bytes_before = vec![0];
        for (segment, entry) in entries {
            self.placement.add(id, *segment, entry);
            bytes_before.push(bytes_before[bytes_before.len() - 1] + u64::from(entry.size));
        }
        let below = |seq: Seq| {
            let count = entries.partition_point(|(_, entry)| entry.seq < seq);
            Tally {
                messages: count as u64,
                bytes: bytes_before[count],
            }
        };
        if let Some(lane) = self.lanes.get_mut(&id) {
            lane.live = below(Seq::MAX);
            let measure = |seqs: Range<Seq>| below(seqs.end) - below(seqs.start);
            self.cursors.update(
                cursor_keys(id, SubscriptionId(0)),
                |_| true,
                |cursor| cursor.recount(measure),
            );
        }
    }

    /// The lane's live messages that are not among `found`, which is in order.
    pub fn missing(&self, id: LaneId, found: impl Iterator<Item = Seq>) -> Vec<Range<Seq>> {
        let Some(Lane { end, gone, .. }) = self.lanes.get(&id) else {
            return Vec::new();
        };
        let (mut missing, mut from) = (Vec::new(), Seq(0));
        for seq in found.chain([*end]) {
            while let Some(seqs) = gone.first_absent(from..seq) {
                from = seqs.end;
                missing.push(seqs);
            }
            from = seq.next();
        }
        missing
    }

    /// For a state built from a log with parts compacted away, where the counts mean nothing.
    pub fn forget_history(&mut self) {
        self.lanes.update(
            ..,
            |_| true,
            |lane| (lane.removed, lane.outcomes) = Default::default(),
        );
        self.cursors
            .update(.., |_| true, |cursor| cursor.forget_outcomes());
        self.subscriptions.update(
            ..,
            |_| true,
            |row| (row.status.missed_told, row.earlier_outcomes) = Default::default(),
        );
    }
}
