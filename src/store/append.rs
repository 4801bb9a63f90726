//! How records get into the log.
//!
//! Appending cannot fail: a failure is kept, nothing is written after it, and the next write or
//! flush returns it. So no caller can go on, or confirm, after a failed write. Records for which
//! the disk has no room at all wait on the heap, and nothing becomes durable until they fit.

use std::borrow::Cow;

use super::error::{Full, Result, StoreError};
use super::format::encode;
use super::format::frame::FRAME_HEAD_LEN;
use super::format::header::HEADER_LEN;
use super::format::index::{Entry, HeapIndex};
use super::format::record::{
    Change, MESSAGE_RECORD_BOUND, Record, SEAL_LEN, encode_message_record,
};
use super::state::InvalidRecord;
use super::{CursorId, Extent, LaneId, Need, Position, Revision, Room, Seq, Stamp, Store};
use crate::message::{Message, Timestamp};

const MAX_GATHERED_EXTENTS: usize = 1024;

#[derive(Default)]
pub(super) struct Appender {
    pub revision: Revision,
    /// The change that `gathered` is applied but not yet logged for, so that a batch of acks or
    /// dispatches makes one record.
    gathering: Option<(CursorId, Change)>,
    gathered: Vec<Extent>,
    /// The records that have been logged once, and are to be logged again in another block.
    second_copies: Vec<Record<'static>>,
    /// Where the first copy of the last of them ends.
    first_copies_end: usize,
    pub open_groups: u32,
    /// The last record appended waits for the rest of its group.
    group_needs_end: bool,
    /// Room that new data has to leave free, for changes that can no longer be refused.
    promised: usize,
    scratch: Vec<u8>,
    failure: Option<StoreError>,
    pub bytes_appended: u64,
}

impl Store {
    /// Hands every record to the operating system, where it survives the death of the process.
    pub fn write_out(&mut self) -> Result<()> {
        self.log_deferred();
        self.healthy()?;
        if self.log.fits(0) || self.make_room(Room::NONE, Need::Log).is_ok() {
            let written = self.log.write_out(self.space.geometry.slice());
            self.or_stop(written)?;
        }
        self.healthy()
    }

    /// Whether some records wait on the heap, because not even the reserve has room for them.
    pub fn is_out_of_room(&self) -> bool {
        !self.log.fits(0)
    }

    /// After a success, that much can be appended without drawing further on the reserve.
    #[inline]
    pub fn make_room(&mut self, Room(bytes): Room, need: Need) -> std::result::Result<(), Full> {
        let takes_promised = || {
            let promised = self.appender.promised;
            promised > 0 && self.free_bytes() < bytes.saturating_add(promised) as u64
        };
        if need == Need::NewData && (!self.space.takes_new_data() || takes_promised()) {
            return Err(Full);
        }
        let is_within_segment =
            self.log.end().saturating_add(bytes) <= self.space.geometry.segment - SEAL_LEN;
        if is_within_segment && self.log.fits(bytes) {
            return Ok(());
        }
        match self.find_room(bytes, need) {
            Err(StoreError::Full) => Err(Full),
            outcome => self.or_stop(outcome).map_err(|_| Full),
        }
    }

    /// Keeps new data out of that much free room until [`Self::release_promise`].
    pub fn promise(&mut self, Room(bytes): Room) -> std::result::Result<(), Full> {
        let promised = self.appender.promised.saturating_add(bytes);
        if bytes > 0 && self.free_bytes() < promised as u64 {
            return Err(Full);
        }
        self.appender.promised = promised;
        Ok(())
    }

    pub fn release_promise(&mut self, Room(bytes): Room) {
        self.appender.promised -= bytes;
    }

    /// Runs `change`, whose records survive a crash together or not at all. Groups nest.
    /// `owner` is the store, or whatever holds it.
    pub fn atomically<O: AsMut<Self>, T>(owner: &mut O, change: impl FnOnce(&mut O) -> T) -> T {
        let store = owner.as_mut();
        store.log_gathered();
        store.appender.open_groups += 1;
        let result = change(owner);
        let store = owner.as_mut();
        store.log_gathered();
        store.appender.open_groups -= 1;
        if store.appender.open_groups == 0 && store.appender.group_needs_end {
            store.write(&Record::Mark);
        }
        result
    }

    /// The extent has to be exactly what changes: its bytes are counted as they are given.
    pub fn move_cursor(&mut self, cursor: CursorId, change: Change, extent: Extent) {
        if self.appender.gathering != Some((cursor, change))
            || self.appender.gathered.len() == MAX_GATHERED_EXTENTS
        {
            self.log_deferred();
            self.appender.gathering = Some((cursor, change));
        }
        extent.push_onto(&mut self.appender.gathered);
        self.appender.revision.0 += 1;
        self.state.move_cursor(cursor, change, extent);
    }

    /// Logs the message as the next of its lane.
    pub(super) fn record_message(
        &mut self,
        lane: LaneId,
        seq: Seq,
        stamp: Stamp,
        due: Option<Timestamp>,
        message: &Message<'_>,
    ) {
        self.log_deferred();
        let (at, size) =
            self.write_frame(MESSAGE_RECORD_BOUND + message.encoded_len_bound(), |body| {
                encode_message_record(lane, seq, stamp, due, body);
                message.encode(body);
            });
        let entry = Entry {
            seq,
            stamp,
            due: due.unwrap_or(Timestamp::NEVER),
            offset: at.offset,
            size: size as u32,
        };
        self.index(at, lane, entry);
        let applied = self.state.add_to_lane(lane, at.segment, &entry);
        self.note_applied(applied);
    }

    /// Logs the record and applies it.
    pub(super) fn record(&mut self, record: &Record<'_>) {
        match record {
            // A status that recovery finds without its subscription does no harm.
            Record::SubscriptionStatus { .. } => self.log_gathered(),
            _ => self.log_deferred(),
        }
        self.write_and_apply(record);
    }

    /// For a record whose loss would cost other records too. Its second copy lies in another
    /// block, and precedes all that depends on it. A run of such records shares the padding.
    pub(super) fn record_twice(&mut self, mut record: Record<'static>) {
        self.log_gathered();
        let subject = record.subject();
        let copies = &self.appender.second_copies;
        if copies.len() == MAX_GATHERED_EXTENTS / 8
            || copies.iter().any(|it| it.subject() == subject)
        {
            self.log_second_copies();
        }
        record.place_in_catalog(self.next_in_catalog());
        self.write_and_apply(&record);
        self.appender.second_copies.push(record);
        self.appender.first_copies_end = self.log.end();
    }

    pub(super) fn mark(&mut self) {
        self.log_deferred();
        self.write(&Record::Mark);
    }

    /// Seals the segment, and goes on in the next while the sealed one is being flushed.
    pub(super) fn roll(&mut self, need: Need) -> Result<()> {
        self.healthy()?;
        if !self.log.is_predecessor_durable() {
            self.wait_for_flush()?;
        }
        let sealed = self.log.name();
        let (flush, end) = self.log.roll(&mut self.space, need)?;
        self.note_flush_of_sealed(flush, end);
        self.state.placement.list(sealed, Some(end.offset));
        self.state.placement.list(self.log.name(), None);
        self.heap_indexes
            .insert(self.log.name().id, HeapIndex::default());
        self.appender.first_copies_end = 0;
        Ok(())
    }

    pub(super) fn healthy(&self) -> Result<()> {
        self.appender.failure.clone().map_or(Ok(()), Err)
    }

    pub(super) fn stop(&mut self, failure: StoreError) {
        self.appender.failure.get_or_insert(failure);
    }

    pub(super) fn or_stop<T>(&mut self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|failure| self.stop(failure.clone()))
    }

    /// Appends a frame whose body takes little more than `bytes`. Returns its place and size.
    pub(super) fn write_frame(
        &mut self,
        bytes: usize,
        body: impl FnOnce(&mut Vec<u8>),
    ) -> (Position, usize) {
        let has_room = self
            .make_room(Room(FRAME_HEAD_LEN + 1 + bytes), Need::Log)
            .is_ok();
        let at = self.log.position();
        let continues = self.appender.open_groups > 0;
        let size = self.log.append(continues, body);
        self.appender.group_needs_end = continues;
        self.appender.bytes_appended += size as u64;
        if has_room && self.log.unwritten() > self.space.geometry.step() && self.healthy().is_ok() {
            let written = self.log.write_out(self.space.geometry.step());
            let _kept_for_the_flush = self.or_stop(written);
        }
        (at, size)
    }

    fn free_bytes(&self) -> u64 {
        self.space.disk.available() + self.log.unused() as u64
    }

    #[cold]
    fn find_room(&mut self, bytes: usize, need: Need) -> Result<()> {
        let end = self.log.end();
        let overflows =
            end > HEADER_LEN && end.saturating_add(bytes) > self.space.geometry.segment - SEAL_LEN;
        // A group stays in one segment, because sealing one makes its records count.
        if overflows && !self.appender.group_needs_end && self.log.fits(0) {
            match self.roll(need) {
                Err(StoreError::Full) if need != Need::NewData => {}
                outcome => outcome?,
            }
        }
        if self.log.fits(bytes) {
            return Ok(());
        }
        self.healthy()?;
        self.log.grow(&mut self.space, bytes, need)
    }

    /// At most one of the two kinds waits at a time, since each logs the other before it starts.
    pub(super) fn log_deferred(&mut self) {
        self.log_gathered();
        if !self.appender.second_copies.is_empty() {
            self.log_second_copies();
        }
    }

    fn log_gathered(&mut self) {
        if let Some((cursor, change)) = self.appender.gathering.take() {
            let mut gathered = std::mem::take(&mut self.appender.gathered);
            let extents = Cow::Borrowed(gathered.as_slice());
            self.write(&Record::CursorUpdate {
                cursor,
                change,
                extents,
            });
            gathered.clear();
            self.appender.gathered = gathered;
        }
    }

    fn log_second_copies(&mut self) {
        let next_block = self
            .appender
            .first_copies_end
            .next_multiple_of(self.space.geometry.block());
        if let Some(gap @ 1..) = next_block.checked_sub(self.log.end()) {
            self.pad(gap.saturating_sub(FRAME_HEAD_LEN));
        }
        for mut record in std::mem::take(&mut self.appender.second_copies) {
            record.place_in_catalog(self.next_in_catalog());
            self.write_and_apply(&record);
        }
    }

    fn write_and_apply(&mut self, record: &Record<'_>) {
        let (at, size) = self.write(record);
        if let Some((lane, entry)) = record.entry_at(at.offset as usize, size) {
            self.index(at, lane, entry);
        }
        let applied = self.state.apply(record, at, size);
        self.note_applied(applied);
    }

    fn index(&mut self, at: Position, lane: LaneId, entry: Entry) {
        self.heap_indexes
            .entry(at.segment)
            .or_default()
            .extend([(lane, entry)]);
    }

    fn note_applied(&mut self, outcome: std::result::Result<(), InvalidRecord>) {
        self.appender.revision.0 += 1;
        if let Err(InvalidRecord(fault)) = outcome {
            self.stop(StoreError::Io(format!(
                "refusing to log a record in which {fault}"
            )));
        }
    }

    fn write(&mut self, record: &Record<'_>) -> (Position, usize) {
        let mut encoded = std::mem::take(&mut self.appender.scratch);
        encoded.clear();
        encode(record, &mut encoded);
        let written = self.write_frame(encoded.len(), |body| body.extend(&encoded));
        self.appender.scratch = encoded;
        written
    }
}

impl AsMut<Self> for Store {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}
