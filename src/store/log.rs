//! The end of the log.
//!
//! A turn's records gather in a buffer and reach the mapped segment in one write. A segment gets
//! its first record only after the one before it is flushed, so only the last can be torn.

use super::disk::File;
use super::error::{Result, StoreError};
use super::format::encode;
use super::format::frame::Head;
use super::format::header::{FileKind, HEADER_LEN};
use super::format::names::{Origin, SegmentName};
use super::format::record::{Record, SEAL_LEN};
use super::shelf::open_segment;
use super::space::{Draft, Need, Space};
use super::{Position, SegmentId};

/// Offsets are 32 bits, and a frame's length 31.
const LONGEST_SEGMENT: usize = 1 << 31;
const PAGE: usize = 4096;

/// A segment with its header, its blocks and a durable name, and no records yet.
pub struct Blank {
    pub name: SegmentName,
    pub file: Box<dyn File>,
    /// It still holds an earlier segment's bytes, which its new salt makes meaningless.
    pub is_reused: bool,
}

impl Blank {
    /// It starts out small if the disk has no room for a whole one.
    pub fn prepare(space: &mut Space, id: SegmentId, need: Need) -> Result<Self> {
        let name = Self::fresh_name(space, id);
        let mut draft = Draft::start(space, name.file(), need)?;
        if let Err(error) = Self::fill(&mut draft, space, name, need) {
            return draft.abandon(space).and(Err(error));
        }
        space.disk.flush_directory()?;
        Ok(Self {
            name,
            file: draft.file,
            is_reused: false,
        })
    }

    /// Takes over the file of a retired segment. That saves freeing its blocks and cached pages
    /// and allocating others, which costs more than writing them.
    pub fn reuse(space: &mut Space, id: SegmentId, retired: SegmentName) -> Result<Self> {
        let name = Self::fresh_name(space, id);
        let mut file = open_segment(space.disk.as_mut(), retired)?;
        file.write(0, &FileKind::Segment.header(name.salt))?;
        file.flush()?;
        space.disk.rename(&retired.file(), &name.file())?;
        space.disk.flush_directory()?;
        drop(file);
        Ok(Self {
            name,
            file: open_segment(space.disk.as_mut(), name)?,
            is_reused: true,
        })
    }

    fn fresh_name(space: &mut Space, id: SegmentId) -> SegmentName {
        SegmentName {
            id,
            origin: Origin::Log,
            salt: space.disk.fresh_salt(),
        }
    }

    fn fill(draft: &mut Draft, space: &mut Space, name: SegmentName, need: Need) -> Result<()> {
        let file = draft.file.as_mut();
        file.expect_appends();
        let whole = space
            .takes_new_data()
            .then(|| file.resize(space.geometry.segment));
        match whole {
            None | Some(Err(StoreError::Full)) => space.grow(file, space.geometry.step(), need)?,
            Some(outcome) => outcome?,
        }
        file.write(0, &FileKind::Segment.header(name.salt))?;
        file.flush()?;
        draft.publish(space)
    }
}

pub struct Log {
    name: SegmentName,
    file: Box<dyn File>,
    /// The newest records, from `buffer_start` to the end of the log. They stay a while after they
    /// are written, because live subscribers are about to read them.
    buffer: Vec<u8>,
    buffer_start: usize,
    written: usize,
    flushed: usize,
    /// Below this the file's blocks have been written before.
    primed: usize,
    /// A moving average of the bytes in a flush.
    usual_flush: usize,
    pub spare: Option<Blank>,
}

impl Log {
    pub fn new(blank: Blank) -> Self {
        let (name, mut file) = (blank.name, blank.file);
        let primed = if blank.is_reused {
            file.bytes().len()
        } else {
            file.expect_appends();
            0
        };
        let (buffer_start, written, flushed) = (HEADER_LEN, HEADER_LEN, HEADER_LEN);
        Self {
            name,
            file,
            buffer: Vec::new(),
            buffer_start,
            written,
            flushed,
            primed,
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

    pub fn is_flushed(&self) -> bool {
        self.flushed == self.end()
    }

    pub fn unflushed(&self) -> usize {
        self.end() - self.flushed
    }

    pub fn unwritten(&self) -> usize {
        self.end() - self.written
    }

    pub fn fits(&self, bytes: usize) -> bool {
        self.end() + bytes + SEAL_LEN <= self.allocated()
    }

    pub fn grow(&mut self, space: &mut Space, bytes: usize, need: Need) -> Result<()> {
        let length = (self.end() + bytes + SEAL_LEN).next_multiple_of(space.geometry.step());
        if length > LONGEST_SEGMENT {
            return Err(StoreError::Full);
        }
        space.grow(self.file.as_mut(), length, need)
    }

    /// Frames what `body` appends, and returns the frame's size. The caller has made room.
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

    #[track_caller]
    pub fn flush(&mut self) -> Result<()> {
        self.write_out(usize::MAX)?;
        if !self.is_flushed() {
            self.file.flush()?;
            self.usual_flush = (3 * self.usual_flush + self.written - self.flushed) / 4;
            self.flushed = self.written;
        }
        Ok(())
    }

    pub fn usual_flush(&self) -> usize {
        self.usual_flush
    }

    /// Writes up to `stretch` zeros ahead of the log. A flush that reaches a block for the first
    /// time has to write the file's metadata too, which doubles the time of a small one. The zeros
    /// make one flush pay that for many. Large flushes would gain too little for the doubled bytes.
    pub fn prime(&mut self, stretch: usize) -> Result<()> {
        let is_worthwhile = (1..stretch / 8).contains(&self.usual_flush);
        if !is_worthwhile || self.primed > self.end() + 2 * self.usual_flush {
            return Ok(());
        }
        // The page cache makes its folios as large as the writes, and a flush writes a mapped one whole.
        let piece = (1 << self.usual_flush.ilog2()).max(PAGE);
        let zeros = vec![0; piece];
        let start = self.primed.max(self.end().next_multiple_of(PAGE));
        self.primed = (start + stretch)
            .next_multiple_of(piece)
            .min(self.allocated());
        for offset in (start..self.primed).step_by(piece) {
            (self.file).write(offset, &zeros[..piece.min(self.primed - offset)])?;
        }
        Ok(())
    }

    pub fn next_id(&self) -> SegmentId {
        SegmentId(self.name.id.0 + 1)
    }

    pub fn prepare_spare(&mut self, space: &mut Space, need: Need) -> Result<Blank> {
        match self.spare.take() {
            Some(spare) => Ok(spare),
            None => Blank::prepare(space, self.next_id(), need),
        }
    }

    /// Seals the segment and goes on in the next. Returns the sealed one's length.
    pub fn roll(&mut self, space: &mut Space, need: Need) -> Result<usize> {
        let next = self.prepare_spare(space, need)?;
        self.append(false, |body| encode(&Record::Sealed, body));
        let length = self.end();
        // Before the flush, or a power cut could bring back room that nothing accounts for.
        if self.allocated() - length > space.geometry.step() {
            self.file.resize(length)?;
        }
        self.flush()?;
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.clear();
        *self = Self {
            buffer,
            usual_flush: self.usual_flush,
            ..Self::new(next)
        };
        Ok(length)
    }
}
