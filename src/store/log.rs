//! The end of the log.
//!
//! A turn's records gather in a buffer and reach the mapped segment in one write. Until the segment
//! before is durable, frames say that nothing is flushed, so recovery knows that both may be torn.

use super::disk::{File, Flush};
use super::empty_segment::{EmptySegment, Spare};
use super::error::{Result, StoreError};
use super::format::encode;
use super::format::frame::Head;
use super::format::header::HEADER_LEN;
use super::format::names::SegmentName;
use super::format::record::{Record, SEAL_LEN};
use super::space::{Need, Space};
use super::{Position, SegmentId};

/// Offsets are 32 bits, and a frame's length 31.
const LONGEST_SEGMENT: usize = 1 << 31;
const PAGE: usize = 4096;

pub struct Log {
    name: SegmentName,
    file: Box<dyn File>,
    /// The newest records, from `buffer_start` to the end of the log. They stay a while after they
    /// are written, because live subscribers are about to read them.
    buffer: Vec<u8>,
    buffer_start: usize,
    written: usize,
    /// Is 0 until the segment before is durable.
    flushed: usize,
    /// Below this the file's blocks have been written before.
    prezeroed: usize,
    /// A moving average of the bytes in a flush.
    usual_flush: usize,
    pub spare: Option<Spare>,
}

impl Log {
    pub fn new(segment: EmptySegment) -> Self {
        let EmptySegment {
            name,
            mut file,
            is_reused,
        } = segment;
        let prezeroed = if is_reused {
            file.bytes().len()
        } else {
            file.expect_appends();
            0
        };

        Self {
            name,
            file,
            buffer: Vec::new(),
            buffer_start: HEADER_LEN,
            written: HEADER_LEN,
            flushed: HEADER_LEN,
            prezeroed,
            usual_flush: 0,
            spare: None,
        }
    }

    pub fn name(&self) -> SegmentName {
        self.name
    }

    pub fn end(&self) -> usize {
        self.buffer_start + self.buffer.len()
    }

    pub fn position(&self) -> Position {
        Position {
            segment: self.name.id,
            offset: self.end() as u32,
        }
    }

    pub fn allocated(&self) -> usize {
        self.file.bytes().len()
    }

    pub fn is_predecessor_durable(&self) -> bool {
        self.flushed > 0
    }

    /// The room that is allocated to the log and holds no records yet.
    pub fn unused(&self) -> usize {
        self.allocated().saturating_sub(self.end()) + self.spare.as_ref().map_or(0, Spare::length)
    }

    pub fn unflushed(&self) -> usize {
        self.end() - self.flushed
    }

    pub fn unwritten(&self) -> usize {
        self.end() - self.written
    }

    pub fn fits(&self, bytes: usize) -> bool {
        (self.end() + SEAL_LEN).saturating_add(bytes) <= self.allocated()
    }

    pub fn grow(&mut self, space: &mut Space, bytes: usize, need: Need) -> Result<()> {
        let length = (self.end() + bytes.min(LONGEST_SEGMENT) + SEAL_LEN)
            .next_multiple_of(space.geometry.step());
        if length > LONGEST_SEGMENT {
            return Err(StoreError::Full);
        }
        space.grow(self.file.as_mut(), length, need)
    }

    /// Frames what `body` appends, and returns the frame's size.
    pub fn append(&mut self, continues: bool, body: impl FnOnce(&mut Vec<u8>)) -> usize {
        let head = Head {
            offset: self.end(),
            flushed: self.flushed,
            continues,
        };
        head.frame(self.name.salt, &mut self.buffer, body)
    }

    /// The bytes from `offset` on, if they have not left the buffer.
    pub fn buffered(&self, offset: usize) -> Option<&[u8]> {
        self.buffer.get(offset.checked_sub(self.buffer_start)?..)
    }

    pub fn file(&self) -> &[u8] {
        self.file.bytes()
    }

    /// Afterwards the records survive the death of the process. The buffer is emptied if it holds
    /// more than `keep` bytes.
    pub fn write_out(&mut self, keep: usize) -> Result<()> {
        if self.unwritten() > 0 {
            self.file.write(
                self.written,
                &self.buffer[self.written - self.buffer_start..],
            )?;
            self.written = self.end();
        }
        if self.buffer.len() > keep {
            self.buffer_start = self.written;
            self.buffer.clear();
            self.buffer.shrink_to(keep * 8);
        }
        Ok(())
    }

    /// Everything has been written out.
    #[track_caller]
    pub fn start_flush(&mut self) -> Box<dyn Flush> {
        self.usual_flush = (3 * self.usual_flush + self.unflushed()) / 4;
        self.file.flush()
    }

    /// A flush has made the log durable up to `end`, which may be the end of the segment before.
    pub fn note_flushed(&mut self, end: Position) {
        self.flushed = if end.segment == self.name.id {
            end.offset as usize
        } else {
            HEADER_LEN
        };
    }

    pub fn usual_flush(&self) -> usize {
        self.usual_flush
    }

    /// Writes up to `stretch` zeros ahead of the log. A flush that reaches a block for the first
    /// time has to write the file's metadata too, which doubles the time of a small one. The zeros
    /// make one flush pay that for many. Large flushes would gain too little for the doubled bytes.
    pub fn prezero(&mut self, stretch: usize) -> Result<()> {
        let is_worthwhile = (1..stretch / 8).contains(&self.usual_flush);
        if !is_worthwhile || self.prezeroed > self.end() + 2 * self.usual_flush {
            return Ok(());
        }
        // The page cache makes its folios as large as the writes, and a flush writes a mapped one
        // whole.
        let piece = (1 << self.usual_flush.ilog2()).max(PAGE);
        let zeros = vec![0; piece];
        let start = self.prezeroed.max(self.end().next_multiple_of(PAGE));
        self.prezeroed = (start + stretch)
            .next_multiple_of(piece)
            .min(self.allocated());
        for offset in (start..self.prezeroed).step_by(piece) {
            self.file
                .write(offset, &zeros[..piece.min(self.prezeroed - offset)])?;
        }
        Ok(())
    }

    pub fn next_id(&self) -> SegmentId {
        SegmentId(self.name.id.0 + 1)
    }

    /// Seals the segment and goes on in the next. Returns the sealed one's flush, and its end.
    pub fn roll(&mut self, space: &mut Space, need: Need) -> Result<(Box<dyn Flush>, Position)> {
        let next_id = self.next_id();
        let spare = match &mut self.spare {
            Some(spare) => spare,
            None => self.spare.insert(Spare::allocate(space, next_id, need)?),
        };
        let next = spare.open(space)?;
        self.append(false, |body| encode(&Record::Sealed, body));
        self.write_out(usize::MAX)?;
        let end = self.position();
        // This precedes the flush, or a power cut could bring back room that nothing accounts for.
        if self.allocated() - self.end() > space.geometry.step() {
            self.file.resize(self.end())?;
        }
        let flush = self.file.flush();
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.clear();
        *self = Self {
            buffer,
            flushed: 0,
            usual_flush: self.usual_flush,
            ..Self::new(next)
        };
        Ok((flush, end))
    }
}
