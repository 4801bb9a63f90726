//! Flushing the log, while appending goes on.
//!
//! A flush makes durable what had been appended when it started, and nothing later. The next one
//! starts only when it has ended, so that a later success can never hide a failure.

use std::os::fd::BorrowedFd;

use super::disk::Flush;
use super::error::{Result, StoreError};
use super::format::encode;
use super::format::record::Record;
use super::{Need, Position, Room, Store};

/// Requests wait while this many slices are unflushed.
const MAX_UNFLUSHED_SLICES: usize = 64;
/// A flush that nobody waits for starts once this many slices are unflushed.
const OVERDUE_SLICES: usize = 8;

/// Counts the changes made since the store was opened. The default one is always durable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(pub u64);

impl Revision {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// The flush that is under way.
pub(super) struct Flushing {
    /// There is a second one if the segment was sealed meanwhile. The system reports a failure to
    /// only one of them, so neither counts until both have ended.
    flushes: Vec<Box<dyn Flush>>,
    revision: Revision,
    end: Position,
}

impl Store {
    pub fn revision(&self) -> Revision {
        self.appender.revision
    }

    /// The latest revision that survives power loss.
    pub fn durable_revision(&self) -> Revision {
        self.durable
    }

    pub fn is_flushing(&self) -> bool {
        self.flushing.is_some()
    }

    /// Becomes readable each time a flush ends. `None` if flushes end before they return.
    pub fn flush_notifier(&self) -> Option<BorrowedFd<'_>> {
        self.space.disk.flush_notifier()
    }

    pub fn unflushed_bytes(&self) -> usize {
        self.log.unflushed()
    }

    /// Whether a flush would have anything to do.
    pub fn is_dirty(&self) -> bool {
        self.durable < self.revision() || self.log.unflushed() > 0
    }

    /// Whether the store wants a flush for its own sake: upkeep waits for one, or so much is
    /// unflushed that putting it off would make it a long one.
    pub fn wants_flush(&self) -> bool {
        self.upkeep.awaited > self.durable
            || self.log.unflushed() >= OVERDUE_SLICES * self.space.geometry.slice()
    }

    /// Whether whoever appends has to wait for the drive, or for room to be reclaimed.
    pub fn is_congested(&self) -> bool {
        self.log.unflushed() >= MAX_UNFLUSHED_SLICES * self.space.geometry.slice()
            || self.is_reclaiming()
    }

    /// Starts a flush, unless one is under way or the log is out of room.
    #[track_caller]
    pub fn start_flush(&mut self) -> Result<()> {
        assert_eq!(
            self.appender.open_groups, 0,
            "a flush starts inside an atomic group"
        );
        self.write_out()?;
        if self.flushing.is_none() && self.log.unwritten() == 0 {
            let mut flushes = Vec::new();
            if self.log.unflushed() > 0 {
                flushes.push(self.log.start_flush());
            }
            self.flushing = Some(Flushing {
                flushes,
                revision: self.revision(),
                end: self.log.position(),
            });
        }
        Ok(())
    }

    /// Takes note of it if the flush under way has ended.
    pub fn poll_flush(&mut self) -> Result<()> {
        self.finish_flush(|flush| flush.poll())
    }

    /// Blocks until all that was appended is durable.
    #[track_caller]
    pub fn flush(&mut self) -> Result<()> {
        self.wait_for_flush()?;
        self.start_flush()?;
        self.wait_for_flush()?;
        if self.is_dirty() {
            Err(StoreError::Full)
        } else {
            Ok(())
        }
    }

    /// Flushes, and records that it did, so that no confirmed record can pass for a torn one.
    pub fn close(mut self) -> Result<()> {
        self.flush()?;
        // The last mark lies a block further on, so that one bad sector cannot hide a record too.
        let padding = self.space.geometry.block();
        if self
            .make_room(Room(padding) + Room::RECORD, Need::Log)
            .is_ok()
        {
            // If that has sealed the segment, the mark has to say that its flush is over too.
            self.wait_for_flush()?;
            self.pad(padding);
            self.mark();
        }
        self.flush()?;
        self.space.disk.give_up_ownership()
    }

    /// Appends a record that says nothing, and takes at least this many bytes.
    pub(super) fn pad(&mut self, bytes: usize) {
        self.write_frame(bytes, |body| {
            encode(&Record::Mark, body);
            body.resize(body.len() + bytes, 0);
        });
    }

    pub(super) fn wait_for_flush(&mut self) -> Result<()> {
        self.finish_flush(|flush| Some(flush.wait()))
    }

    /// The flush of a segment that has just been sealed. It makes no further revision durable,
    /// because the change that filled the segment may be counted and not yet logged.
    pub(super) fn note_flush_of_sealed(&mut self, flush: Box<dyn Flush>, end: Position) {
        let revision = self.durable;
        let flushing = self.flushing.get_or_insert(Flushing {
            flushes: Vec::new(),
            revision,
            end,
        });
        flushing.flushes.push(flush);
        flushing.end = end;
    }

    fn finish_flush(
        &mut self,
        outcome: impl Fn(&mut dyn Flush) -> Option<Result<()>>,
    ) -> Result<()> {
        self.healthy()?;
        while let Some(flushing) = &mut self.flushing {
            let Some(flush) = flushing.flushes.last_mut() else {
                let (revision, end, is_owner) = (
                    flushing.revision,
                    flushing.end,
                    self.space.disk.check_ownership(),
                );
                self.or_stop(is_owner)?;
                self.durable = revision;
                self.log.note_flushed(end);
                self.flushing = None;
                break;
            };
            let Some(flushed) = outcome(flush.as_mut()) else {
                break;
            };
            flushing.flushes.pop();
            self.or_stop(flushed)?;
        }
        Ok(())
    }
}
