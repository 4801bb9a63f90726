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
use super::space::{Draft, Need, Space};
use super::{Position, SegmentId};

/// Offsets are 32 bits, and a frame's length 31.
const LONGEST_SEGMENT: usize = 1 << 31;

/// A segment with its header, its blocks and a durable name, and no records yet.
pub struct Blank {
    pub name: SegmentName,
    pub file: Box<dyn File>,
}

impl Blank {
    /// It starts out small if the disk has no room for a whole one.
    pub fn prepare(space: &mut Space, id: SegmentId, need: Need) -> Result<Self> {
        let name = SegmentName {
            id,
            origin: Origin::Log,
            salt: space.disk.fresh_salt(),
        };
        let mut draft = Draft::start(space, name.file(), need)?;
        if let Err(error) = Self::fill(&mut draft, space, name, need) {
            return draft.abandon(space).and(Err(error));
        }
        space.disk.flush_directory()?;
        Ok(Self {
            name,
            file: draft.file,
        })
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
    pub spare: Option<Blank>,
}

impl Log {
    pub fn new(Blank { name, mut file }: Blank) -> Self {
        file.expect_appends();
        let (buffer_start, written, flushed) = (HEADER_LEN, HEADER_LEN, HEADER_LEN);
        Self {
            name,
            file,
            buffer: Vec::new(),
            buffer_start,
            written,
            flushed,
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
            self.flushed = self.written;
        }
        Ok(())
    }

    pub fn prepare_spare(&mut self, space: &mut Space, need: Need) -> Result<Blank> {
        match self.spare.take() {
            Some(spare) => Ok(spare),
            None => Blank::prepare(space, SegmentId(self.name.id.0 + 1), need),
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
            ..Self::new(next)
        };
        Ok(length)
    }
}
