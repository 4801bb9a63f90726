//! Preparing the segment in which the log will go on.

use super::SegmentId;
use super::disk::File;
use super::error::{Result, StoreError};
use super::format::header::FileKind;
use super::format::names::{Origin, SegmentName};
use super::segment_cache::open_segment;
use super::space::{Need, Space};
use super::temp_file::{Publication, TempFile};

/// A segment with its header, its blocks and a durable name, and no records yet.
pub struct EmptySegment {
    pub name: SegmentName,
    pub file: Box<dyn File>,
    /// It still holds an earlier segment's bytes, which its new salt makes meaningless.
    pub is_reused: bool,
}

/// An [`EmptySegment`] that may still be waiting for its flushes.
pub struct Spare {
    name: SegmentName,
    length: usize,
    is_reused: bool,
    /// `None` once it is ready.
    publication: Option<Publication>,
}

impl Spare {
    /// It starts out small if the disk has no room for a whole one.
    pub fn allocate(space: &mut Space, id: SegmentId, need: Need) -> Result<Self> {
        let name = fresh_name(space, id);
        let mut temp = TempFile::start(space, name.file(), need)?;
        let file = temp.file.as_mut();
        file.expect_appends();
        let whole = space
            .takes_new_data()
            .then(|| file.resize(space.geometry.segment));
        let allocated = match whole {
            None | Some(Err(StoreError::Full)) => space.grow(file, space.geometry.step(), need),
            Some(outcome) => outcome,
        };
        match allocated {
            Ok(()) => Self::with_header(temp, name, false),
            Err(error) => temp.abandon(space).and(Err(error)),
        }
    }

    /// Takes over the file of a retired segment. That saves freeing its blocks and cached pages
    /// and allocating others, which costs more than writing them.
    pub fn reuse(space: &mut Space, id: SegmentId, retired: SegmentName) -> Result<Self> {
        let name = fresh_name(space, id);
        let file = open_segment(space.disk.as_mut(), retired)?;
        let temp = TempFile::adopt(file, retired.file(), name.file(), Need::NewData);
        Self::with_header(temp, name, true)
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// Returns whether this call made it ready.
    pub fn advance(&mut self, space: &mut Space) -> Result<bool> {
        let Some(publication) = &mut self.publication else {
            return Ok(false);
        };
        let is_ready = publication.poll(space)?;
        if is_ready {
            self.publication = None;
        }
        Ok(is_ready)
    }

    pub fn is_ready(&self) -> bool {
        self.publication.is_none()
    }

    /// Waits for whatever is still under way. After a success the spare is used up.
    pub fn open(&mut self, space: &mut Space) -> Result<EmptySegment> {
        if let Some(publication) = &mut self.publication {
            publication.wait(space)?;
        }
        self.publication = None;
        let file = open_segment(space.disk.as_mut(), self.name)?;
        Ok(EmptySegment {
            name: self.name,
            file,
            is_reused: self.is_reused,
        })
    }

    fn with_header(mut temp: TempFile, name: SegmentName, is_reused: bool) -> Result<Self> {
        temp.file.write(0, &FileKind::Segment.header(name.salt))?;
        Ok(Self {
            name,
            length: temp.written(),
            is_reused,
            publication: Some(Publication::Flushing(temp)),
        })
    }
}

fn fresh_name(space: &mut Space, id: SegmentId) -> SegmentName {
    SegmentName {
        id,
        origin: Origin::Log,
        salt: space.disk.fresh_salt(),
    }
}
