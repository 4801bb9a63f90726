//! Files that are written under a temporary name, so that under their own they are whole or absent.

use super::disk::{File, Flush};
use super::error::Result;
use super::format::names::TEMP_SUFFIX;
use super::space::{Need, Space};

/// A writer gets this many slices ahead of its flushes at most.
const MAX_UNFLUSHED_SLICES: usize = 8;

pub struct TempFile {
    name: String,
    present_name: String,
    need: Need,
    pub file: Box<dyn File>,
    /// How many of its bytes are durable.
    flushed: usize,
    /// The flush that is under way, and the length that it covers.
    flushing: Option<(Box<dyn Flush>, usize)>,
}

impl TempFile {
    pub fn start(space: &mut Space, name: String, need: Need) -> Result<Self> {
        let present_name = format!("{name}{TEMP_SUFFIX}");
        let file = space.retry_with_reserve(0, need, |disk| disk.create(&present_name))?;
        Ok(Self::adopt(file, present_name, name, need))
    }

    /// Takes over a file that nothing needs under its present name.
    pub fn adopt(file: Box<dyn File>, present_name: String, name: String, need: Need) -> Self {
        Self {
            name,
            present_name,
            need,
            file,
            flushed: 0,
            flushing: None,
        }
    }

    pub fn written(&self) -> usize {
        self.file.bytes().len()
    }

    /// Flushes as it goes, because one flush of many megabytes would hold up those of the log.
    pub fn append(&mut self, space: &mut Space, bytes: &[u8]) -> Result<()> {
        let offset = self.written();
        space.grow(self.file.as_mut(), offset + bytes.len(), self.need)?;
        self.file.write(offset, bytes)?;
        if self.written() - self.flushed >= space.geometry.slice() / 2 {
            self.poll_flushed()?;
        }
        Ok(())
    }

    /// Whether the drive has kept up, so that more may be appended.
    pub fn has_room(&mut self, space: &Space) -> Result<bool> {
        let unflushed = self.written() - self.flushed;
        Ok(unflushed < MAX_UNFLUSHED_SLICES * space.geometry.slice() || self.poll_flushed()?)
    }

    /// Whether all that was written is durable. If not, a flush is under way.
    pub fn poll_flushed(&mut self) -> Result<bool> {
        self.flush(|flush| flush.poll())
    }

    pub fn wait_flushed(&mut self) -> Result<()> {
        self.flush(|flush| Some(flush.wait())).map(drop)
    }

    /// Gives the flushed file its own name, which is durable only once the directory is flushed.
    pub fn rename(&mut self, space: &mut Space) -> Result<()> {
        assert_eq!(
            self.flushed,
            self.written(),
            "{} is renamed before it is flushed",
            self.name
        );
        space.retry_with_reserve(0, Need::Log, |disk| {
            disk.rename(&self.present_name, &self.name)
        })?;
        self.present_name.clone_from(&self.name);
        Ok(())
    }

    pub fn abandon(self, space: &mut Space) -> Result<()> {
        drop(self.file);
        space.disk.remove(&self.present_name)
    }

    fn flush(&mut self, outcome: impl Fn(&mut dyn Flush) -> Option<Result<()>>) -> Result<bool> {
        while self.flushed < self.written() {
            let written = self.written();
            let (flush, covered) = self
                .flushing
                .get_or_insert_with(|| (self.file.flush(), written));
            if outcome(flush.as_mut()).transpose()?.is_none() {
                return Ok(false);
            }
            self.flushed = *covered;
            self.flushing = None;
        }
        Ok(true)
    }
}

/// A complete file on its way to a durable name: it is flushed and renamed, and then the directory
/// is flushed.
pub enum Publication {
    Flushing(TempFile),
    Naming(Box<dyn Flush>),
}

impl Publication {
    /// Returns whether the file is durably in its place. After that it is not called again.
    pub fn poll(&mut self, space: &mut Space) -> Result<bool> {
        self.advance(space, |flush| flush.poll())
    }

    pub fn wait(&mut self, space: &mut Space) -> Result<()> {
        self.advance(space, |flush| Some(flush.wait())).map(drop)
    }

    fn advance(
        &mut self,
        space: &mut Space,
        outcome: impl Fn(&mut dyn Flush) -> Option<Result<()>>,
    ) -> Result<bool> {
        if let Self::Flushing(file) = self
            && file.flush(&outcome)?
        {
            file.rename(space)?;
            *self = Self::Naming(space.disk.flush_directory());
        }
        match self {
            Self::Flushing(_) => Ok(false),
            Self::Naming(flush) => Ok(outcome(flush.as_mut()).transpose()?.is_some()),
        }
    }
}
