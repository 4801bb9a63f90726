//! How records get into the log and onto the disk.
//!
//! Appending cannot fail: a failure is kept, nothing is written after it, and the next
//! `write_out` or `flush` returns it. So no caller can go on, or confirm, after a failed write.

use std::borrow::Cow;

use super::error::{Result, StoreError};
use super::format::encode;
use super::format::frame::FRAME_HEAD_LEN;
use super::format::header::HEADER_LEN;
use super::format::index::HeapIndex;
use super::format::record::{Change, Record, SEAL_LEN};
use super::state::Unfit;
use super::{CursorId, Extent, Need, Position, Store};
use crate::message::Message;

const MAX_GATHERED_EXTENTS: usize = 1024;
const LARGEST_SECTOR: usize = 4096;

/// Counts the changes made since the store was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(u64);

#[derive(Default)]
pub(super) struct Appender {
    revision: Revision,
    flushed: Revision,
    /// Applied but not logged yet, so that a batch of acks or dispatches makes one record.
    gathering: Option<(CursorId, Change)>,
    gathered: Vec<Extent>,
    open_groups: u32,
    /// The last record appended waits for the rest of its group.
    group_needs_end: bool,
    scratch: Vec<u8>,
    failure: Option<StoreError>,
    pub bytes_appended: u64,
}

impl Store {
    pub fn revision(&self) -> Revision {
        self.appender.revision
    }

    pub fn is_durable(&self, revision: Revision) -> bool {
        revision <= self.appender.flushed
    }

    /// Whether a flush would have anything to do.
    pub fn is_dirty(&self) -> bool {
        !self.is_durable(self.revision()) || !self.log.is_flushed()
    }

    /// Whether so much is unflushed that putting it off would make the flush a long one.
    pub fn is_flush_overdue(&self) -> bool {
        self.log.unflushed() >= 8 * self.space.geometry.slice()
    }

    /// Hands every record to the operating system, where it survives the death of the process.
    pub fn write_out(&mut self) -> Result<()> {
        self.log_gathered();
        self.healthy()?;
        let written = self.log.write_out(self.space.geometry.slice());
        self.or_stop(written)
    }

    #[track_caller]
    pub fn flush(&mut self) -> Result<()> {
        self.write_out()?;
        let flushed = self.log.flush();
        self.or_stop(flushed)?;
        self.appender.flushed = self.revision();
        Ok(())
    }

    /// Flushes, and records that it did, so that no confirmed record can pass for a torn one.
    pub fn close(mut self) -> Result<()> {
        self.flush()?;
        // The last mark lies a sector further on, so that one bad sector cannot hide a record too.
        let padding = (2 * self.space.geometry.slice()).min(LARGEST_SECTOR);
        if self.make_room(padding + 2 * SEAL_LEN, Need::Upkeep) {
            self.log.append(false, |body| {
                encode(&Record::Mark, body);
                body.resize(body.len() + padding, 0);
            });
        }
        self.mark();
        self.flush()
    }

    /// After `true`, `bytes` of records can be appended without drawing further on the reserve.
    #[must_use]
    pub fn make_room(&mut self, bytes: usize, need: Need) -> bool {
        if need == Need::NewData && !self.space.takes_new_data() {
            return false;
        }
        match self.find_room(bytes, need) {
            Err(StoreError::Full) => false,
            outcome => self.or_stop(outcome).is_ok(),
        }
    }

    /// The records appended until the matching [`Self::end_group`] survive a crash together or
    /// not at all. Groups nest, and never last beyond a request.
    pub fn begin_group(&mut self) {
        self.log_gathered();
        self.appender.open_groups += 1;
    }

    pub fn end_group(&mut self) {
        self.log_gathered();
        self.appender.open_groups -= 1;
        if self.appender.open_groups == 0 && self.appender.group_needs_end {
            self.mark();
        }
    }

    /// The extent has to be exactly what changes: its bytes are counted as they are given.
    pub fn move_cursor(&mut self, cursor: CursorId, change: Change, extent: Extent) {
        if self.appender.gathering != Some((cursor, change))
            || self.appender.gathered.len() == MAX_GATHERED_EXTENTS
        {
            self.log_gathered();
            self.appender.gathering = Some((cursor, change));
        }
        extent.push_onto(&mut self.appender.gathered);
        self.appender.revision.0 += 1;
        self.state.move_cursor(cursor, change, extent);
    }

    /// Logs the record, with `message` behind it, and applies it.
    pub(super) fn record(&mut self, record: &Record<'_>, message: Option<&Message<'_>>) {
        self.log_gathered();
        let (at, size) = self.write(record, message);
        self.appender.revision.0 += 1;
        if let Some(entry) = record.entry_at(at.offset as usize, size) {
            self.heap_indexes
                .entry(at.segment)
                .or_default()
                .extend([entry]);
        }
        if let Err(Unfit(fault)) = self.state.apply(record, at, size) {
            self.stop(StoreError::Io(format!(
                "refusing to log a record in which {fault}"
            )));
        }
    }

    pub(super) fn mark(&mut self) {
        self.log_gathered();
        self.write(&Record::Mark, None);
    }

    pub(super) fn roll(&mut self, need: Need) -> Result<()> {
        self.healthy()?;
        let sealed = self.log.name();
        let length = self.log.roll(&mut self.space, need)?;
        self.state.placement.list(sealed, Some(length as u32));
        self.state.placement.list(self.log.name(), None);
        self.heap_indexes
            .insert(self.log.name().id, HeapIndex::default());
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

    fn find_room(&mut self, bytes: usize, need: Need) -> Result<()> {
        let end = self.log.end();
        let overflows = end > HEADER_LEN && end + bytes + SEAL_LEN > self.space.geometry.segment;
        // A group stays in one segment, because sealing one makes its records count.
        if overflows && !self.appender.group_needs_end {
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

    fn log_gathered(&mut self) {
        if let Some((cursor, change)) = self.appender.gathering.take() {
            let mut gathered = std::mem::take(&mut self.appender.gathered);
            self.write(
                &Record::Moved {
                    cursor,
                    change,
                    extents: Cow::Borrowed(&gathered),
                },
                None,
            );
            gathered.clear();
            self.appender.gathered = gathered;
        }
    }

    fn write(&mut self, record: &Record<'_>, message: Option<&Message<'_>>) -> (Position, usize) {
        let mut encoded = std::mem::take(&mut self.appender.scratch);
        encoded.clear();
        encode(record, &mut encoded);
        let bound = FRAME_HEAD_LEN + encoded.len() + message.map_or(0, Message::encoded_len_bound);
        if !self.make_room(bound, Need::Upkeep) {
            self.stop(StoreError::Io(
                "the disk is full, and the store's reserve is used up".into(),
            ));
        }
        let (at, continues) = (self.log.position(), self.appender.open_groups > 0);
        let size = self.log.append(continues, |body| {
            body.extend(&encoded);
            if let Some(message) = message {
                message.encode(body);
            }
        });
        self.appender.scratch = encoded;
        self.appender.group_needs_end = continues;
        self.appender.bytes_appended += size as u64;
        if self.log.unwritten() > self.space.geometry.step() && self.healthy().is_ok() {
            let written = self.log.write_out(self.space.geometry.step());
            let _kept_for_the_flush = self.or_stop(written);
        }
        (at, size)
    }
}
