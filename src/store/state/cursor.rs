//! Lanes and cursors: what exists, and what each subscription is owed of it.
//!
//! A cursor keeps its counts as differences from its lane's. Publishing a message therefore changes
//! the lane alone, and removing one also changes only the cursors that have dealt with it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::SeqSet;
use super::deliveries::{Deliveries, DeliveryCounts};
use crate::store::{Cause, Change, Extent, Outcomes, Seq, Tally};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Lane {
    /// The seq that the next message gets.
    pub end: Seq,
    /// Owed to nobody. Their records need not exist.
    pub gone: SeqSet,
    /// The messages below `end` that are not gone.
    pub live: Tally,
    /// Why those that are gone went.
    pub removed: Outcomes,
    /// Summed over the lane's subscribers, past and present.
    pub outcomes: Outcomes,
    /// How many of its cursors count towards `outcomes`.
    pub subscribers: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Cursor {
    /// The offset and the ack bitmap. The offset also moves over messages that are gone.
    pub settled: SeqSet,
    /// In flight: at a consumer, or acknowledged in a transaction that has not committed.
    pub in_flight: SeqSet,
    /// For a message that came back seen, how often it did.
    deliveries: DeliveryCounts,
    /// Removed from the lane while in flight here: their bytes and cause, counted if they return.
    removed_in_flight: BTreeMap<Seq, (u64, Cause)>,
    /// The subscription's selector has been applied to everything below.
    pub scanned: Seq,
    /// The lane's live messages that are not pending here.
    not_pending: Tally,
    /// Added to the lane's `removed`, this gives the cursor's outcomes.
    outcomes: Outcomes,
    /// False for the broker's own bookkeeping, which the lane's `outcomes` leave out.
    pub is_subscriber: bool,
    /// A hint: nothing below waits. It saves walking what is in flight again and again.
    #[serde(skip)]
    waiting_from: Cell<Seq>,
    /// Whether the cursor is in `State::advanced`.
    #[serde(skip)]
    pub(super) is_advanced: bool,
}

impl Cursor {
    /// A cursor that is owed what the lane gets from now on.
    pub fn at_end(lane: &mut Lane, is_subscriber: bool) -> Self {
        lane.subscribers = lane.subscribers.wrapping_add(is_subscriber.into());
        Self {
            settled: SeqSet::below(lane.end),
            in_flight: SeqSet::default(),
            deliveries: DeliveryCounts::default(),
            removed_in_flight: BTreeMap::new(),
            scanned: lane.end,
            not_pending: lane.live,
            outcomes: lane.removed.negated(),
            is_subscriber,
            waiting_from: Cell::new(lane.end),
            is_advanced: false,
        }
    }

    /// Owed and unacknowledged, including what is in flight.
    pub fn pending(&self, lane: &Lane) -> Tally {
        (lane.live - self.not_pending).sane()
    }

    pub fn outcomes(&self, lane: &Lane) -> Outcomes {
        lane.removed + self.outcomes
    }

    /// How often the message was delivered and came back.
    pub fn deliveries(&self, seq: Seq) -> Deliveries {
        self.deliveries.get(seq)
    }

    /// The lowest seq from `from` on that is pending and still in the lane.
    pub fn next_owed(&self, lane: &Lane, mut from: Seq) -> Option<Seq> {
        while from < lane.end {
            let unsettled = self.settled.next_absent(from);
            from = lane.gone.next_absent(unsettled);
            if from == unsettled && from < lane.end {
                return Some(from);
            }
        }
        None
    }

    /// Like [`Self::next_owed`], but passing over what is in flight.
    pub fn next_waiting(&self, lane: &Lane, from: Seq) -> Option<Seq> {
        let known = self.waiting_from.get();
        let found = self.search_waiting(lane, from.max(known));
        if from <= known {
            self.waiting_from.set(found.unwrap_or(lane.end));
        }
        found
    }

    fn search_waiting(&self, lane: &Lane, mut from: Seq) -> Option<Seq> {
        loop {
            let owed = self.next_owed(lane, from)?;
            from = self.in_flight.next_absent(owed);
            if from == owed {
                return Some(owed);
            }
        }
    }

    pub fn is_owed(&self, lane: &Lane, seq: Seq) -> bool {
        seq < lane.end && !self.settled.contains(seq) && !lane.gone.contains(seq)
    }

    pub fn is_waiting(&self, lane: &Lane, seq: Seq) -> bool {
        self.is_owed(lane, seq) && !self.in_flight.contains(seq)
    }

    pub(super) fn dispatch(&mut self, lane: &Lane, mut seqs: Range<Seq>) {
        while let Some(owed) = self.first_owed(lane, seqs.clone()) {
            seqs.start = owed.end;
            self.in_flight.insert(owed);
        }
    }

    pub(super) fn take_back(&mut self, lane: &mut Lane, seqs: Range<Seq>, change: Change) {
        if change != (Change::Returned { seen: false }) {
            for returned in self.in_flight.ranges(seqs.clone()) {
                self.deliveries
                    .increment(returned, change == Change::Interrupted);
            }
        }
        self.in_flight.remove(seqs.clone());
        self.waiting_from.update(|known| known.min(seqs.start));
        while let Some((seq, (bytes, cause))) = pop_first_in(&mut self.removed_in_flight, &seqs) {
            self.deliveries.remove(seq.alone());
            self.count(lane, Tally::one(bytes), cause);
        }
    }

    pub(super) fn settle(&mut self, lane: &mut Lane, extent: Extent, cause: Cause) {
        let seqs = extent.seqs();
        let is_next_in_order = self.settled.is_exactly_below(seqs.start)
            && seqs.end <= lane.end
            && lane.gone.next_present(seqs.start).is_none()
            && self.removed_in_flight.is_empty();
        let settled = if is_next_in_order {
            self.settled.insert(seqs.clone());
            extent.tally
        } else {
            extent.share(self.settle_owed(lane, seqs.clone()))
        };
        self.deliveries.remove(seqs.clone());
        self.in_flight.remove(seqs);
        self.count(lane, settled, cause);
    }

    /// Returns how many of `seqs` were pending.
    fn settle_owed(&mut self, lane: &Lane, seqs: Range<Seq>) -> u64 {
        let (mut messages, mut rest) = (0, seqs.clone());
        while let Some(owed) = self.first_owed(lane, rest.clone()) {
            messages += owed.end.0 - owed.start.0;
            rest.start = owed.end;
            self.settled.insert(owed);
        }
        while pop_first_in(&mut self.removed_in_flight, &seqs).is_some() {
            messages += 1;
        }
        let first_owed = self.next_owed(lane, Seq(0)).unwrap_or(lane.end);
        self.settled.insert(Seq(0)..first_owed);
        messages
    }

    /// Bytes are shared out evenly where a record covers messages of which only some are owed. That
    /// arises after damage, or after a crash on a full disk, and ends when the cursor is owed none
    /// or all of the lane.
    pub(super) fn square_bytes(&mut self, lane: &Lane) {
        if self.not_pending.messages == lane.live.messages {
            self.not_pending = lane.live;
        } else if self.not_pending.messages == 0 && self.removed_in_flight.is_empty() {
            self.not_pending = Tally::default();
        }
    }

    pub(super) fn revive(&mut self, lane: &Lane, extent: Extent) {
        let (mut messages, mut rest) = (0, extent.seqs());
        while let Some(live) = lane.gone.first_absent(rest.clone()) {
            messages += self.settled.count(live.clone());
            rest.start = live.end;
            self.settled.remove(live);
        }
        self.not_pending -= extent.share(messages);
        self.scanned = self.scanned.min(extent.first);
        self.waiting_from.update(|known| known.min(extent.first));
    }

    /// Whether all of `seqs` that are in the lane simply wait here.
    pub(super) fn is_untouched(&self, seqs: &Range<Seq>) -> bool {
        self.first_touched(seqs.start)
            .is_none_or(|seq| seq >= seqs.end)
    }

    /// The lowest seq from `from` on that is settled, is in flight, or has been delivered before.
    pub(super) fn first_touched(&self, from: Seq) -> Option<Seq> {
        let marks = [
            self.settled.next_present(from),
            self.in_flight.next_present(from),
            self.deliveries.next_present(from),
        ];
        marks.into_iter().flatten().min()
    }

    /// The lane has removed `extents`, which are in order and add up to `total`. That counts as
    /// `cause` for every cursor. Takes it back for the messages that were not waiting here, and
    /// returns how many those were.
    pub(super) fn exempt(&mut self, mut extents: &[Extent], total: Tally, cause: Cause) -> u64 {
        let mut exempt = total;
        while let Some(first) = extents.first() {
            let unsettled = self.settled.next_absent(first.first);
            extents = &extents[extents.partition_point(|it| it.seqs().end <= unsettled)..];
            if let Some(extent) = extents.split_off_first() {
                exempt -= extent.tally - self.not_waiting(*extent, cause);
            }
        }
        self.not_pending -= exempt;
        self.outcomes.count(cause, exempt.messages.wrapping_neg());
        exempt.messages
    }

    fn not_waiting(&mut self, extent: Extent, cause: Cause) -> Tally {
        let seqs = extent.seqs();
        let mut exempt = self.settled.count(seqs.clone());
        for seq in self.in_flight.ranges(seqs.clone()).flat_map(each_seq) {
            self.removed_in_flight
                .insert(seq, (extent.share(1).bytes, cause));
            exempt += 1;
        }
        self.deliveries.remove(seqs.clone());
        extent.share(exempt)
    }

    /// `measure` gives the lane's live messages within a range.
    pub(super) fn recount(&mut self, measure: impl Fn(Range<Seq>) -> Tally) {
        let settled: Tally = self.settled.ranges(Seq(0)..Seq::MAX).map(measure).sum();
        self.not_pending = settled
            - self
                .removed_in_flight
                .values()
                .map(|(bytes, _)| Tally::one(*bytes))
                .sum();
    }

    /// Counts the pending messages from the sets alone.
    pub(super) fn count_pending(&self, lane: &Lane) -> u64 {
        let mut count = self.removed_in_flight.len() as u64;
        let mut rest = Seq(0)..lane.end;
        while let Some(owed) = self.first_owed(lane, rest.clone()) {
            count += owed.end.0 - owed.start.0;
            rest.start = owed.end;
        }
        count
    }

    pub(super) fn forget_outcomes(&mut self) {
        self.outcomes = Outcomes::default();
    }

    fn first_owed(&self, lane: &Lane, mut seqs: Range<Seq>) -> Option<Range<Seq>> {
        while !seqs.is_empty() {
            let unsettled = self.settled.first_absent(seqs.clone())?;
            seqs.start = unsettled.end;
            if let Some(owed) = lane.gone.first_absent(unsettled) {
                return Some(owed);
            }
        }
        None
    }

    fn count(&mut self, lane: &mut Lane, settled: Tally, cause: Cause) {
        self.not_pending += settled;
        self.outcomes.count(cause, settled.messages);
        if self.is_subscriber {
            lane.outcomes.count(cause, settled.messages);
        }
        self.square_bytes(lane);
    }
}

fn each_seq(seqs: Range<Seq>) -> impl Iterator<Item = Seq> {
    (seqs.start.0..seqs.end.0).map(Seq)
}

fn pop_first_in<V>(map: &mut BTreeMap<Seq, V>, seqs: &Range<Seq>) -> Option<(Seq, V)> {
    if map.is_empty() {
        return None;
    }
    let seq = *map.range(seqs.clone()).next()?.0;
    map.remove_entry(&seq)
}
