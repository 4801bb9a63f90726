//! Room on the disk: how large files are, and the reserve that outlasts a full disk.

use super::disk::{Disk, File};
use super::error::{Result, StoreError};
use super::format::header::{FileKind, HEADER_LEN};
use super::format::names::{DRAFT_SUFFIX, RESERVE};

/// Every size in the store follows from that of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub segment: usize,
}

impl Geometry {
    /// On a small file system, smaller segments leave most of it to messages.
    pub fn for_capacity(capacity: u64) -> Self {
        let segment = (capacity / 32).clamp(256 << 10, 32 << 20);
        Self {
            segment: 1 << segment.ilog2(),
        }
    }

    /// What one step of upkeep writes.
    pub fn slice(self) -> usize {
        (self.segment / 128).max(256)
    }

    /// What a file grows or shrinks by at a time.
    pub fn step(self) -> usize {
        self.slice() * 4
    }

    fn reserve(self) -> usize {
        self.segment / 2 * 3
    }
}

/// What room is for, which decides how much of the reserve it may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// None of it, and only while the reserve is whole.
    NewData,
    /// Half of it: the message is stored already, and its old place will be freed.
    MovingData,
    /// All but what the log may need meanwhile: a compaction can be given up, and an ack cannot.
    Compaction,
    /// All of it: acks and checkpoints are how room comes back.
    Upkeep,
}

pub struct Space {
    pub disk: Box<dyn Disk>,
    pub geometry: Geometry,
    reserve: Option<Box<dyn File>>,
    /// Grows with the checkpoint, so that one more always fits.
    reserve_target: usize,
    /// No room to speak of has been found since the start, or since some was refused.
    pub is_full: bool,
}

impl Space {
    pub fn open(mut disk: Box<dyn Disk>, geometry: Geometry) -> Result<Self> {
        let reserve = disk.open(RESERVE)?;
        Ok(Self {
            disk,
            geometry,
            reserve,
            reserve_target: geometry.reserve(),
            is_full: true,
        })
    }

    pub fn reserve_len(&self) -> usize {
        self.reserve.as_ref().map_or(0, |file| file.bytes().len())
    }

    pub fn takes_new_data(&self) -> bool {
        self.reserve_len() >= self.geometry.reserve()
    }

    pub fn allow_for_checkpoint(&mut self, size: usize) {
        let step = self.geometry.step();
        self.reserve_target = self.geometry.reserve() + size / step * step;
    }

    pub fn wants_refill(&self) -> bool {
        self.is_full || self.reserve_len() < self.reserve_target
    }

    /// Makes the reserve a step larger or, once it is whole, checks that there is room beyond it.
    pub fn refill(&mut self) -> Result<()> {
        let (length, step) = (self.reserve_len(), self.geometry.segment / 4);
        let reserve = match &mut self.reserve {
            Some(reserve) => reserve,
            None => self.reserve.insert(self.disk.create(RESERVE)?),
        };
        let is_probe = length >= self.reserve_target;
        reserve.resize(if is_probe {
            length + step
        } else {
            self.reserve_target.min(length + step)
        })?;
        if length < HEADER_LEN {
            reserve.write(0, &FileKind::Reserve.header(0))?;
        }
        if is_probe {
            reserve.resize(self.reserve_target)?;
            if self.is_full {
                // Blocks that a power cut took from the reserve would be free for anyone.
                reserve.flush()?;
            }
            self.is_full = false;
        }
        Ok(())
    }

    pub fn grow(&mut self, file: &mut dyn File, length: usize, need: Need) -> Result<()> {
        let growth = length - file.bytes().len();
        self.insist(growth, need, |_| file.resize(length))
    }

    /// Repeats `attempt` while the disk is full and `need` may free more of the reserve.
    fn insist<T>(
        &mut self,
        bytes: usize,
        need: Need,
        mut attempt: impl FnMut(&mut dyn Disk) -> Result<T>,
    ) -> Result<T> {
        loop {
            match attempt(self.disk.as_mut()) {
                Err(StoreError::Full) => self.is_full = true,
                outcome => return outcome,
            }
            let floor = match need {
                Need::NewData => return Err(StoreError::Full),
                Need::MovingData => self.geometry.reserve() / 2,
                Need::Compaction => self.geometry.reserve() / 8,
                Need::Upkeep => HEADER_LEN,
            };
            let left = self
                .reserve_len()
                .checked_sub(bytes.max(self.geometry.slice()));
            match (left.filter(|left| *left >= floor), &mut self.reserve) {
                (Some(left), Some(reserve)) => reserve.resize(left)?,
                _ => return Err(StoreError::Full),
            }
        }
    }
}

/// A file being written under a temporary name, so that under its own it is whole or absent.
pub struct Draft {
    name: String,
    need: Need,
    flushed: usize,
    pub file: Box<dyn File>,
}

impl Draft {
    pub fn start(space: &mut Space, name: String, need: Need) -> Result<Self> {
        let file = space.insist(0, need, |disk| {
            disk.create(&format!("{name}{DRAFT_SUFFIX}"))
        })?;
        Ok(Self {
            name,
            need,
            flushed: 0,
            file,
        })
    }

    pub fn written(&self) -> usize {
        self.file.bytes().len()
    }

    /// Flushes as it goes, because flushing megabytes at the end would hold the loop.
    #[track_caller]
    pub fn append(&mut self, space: &mut Space, bytes: &[u8], is_last: bool) -> Result<()> {
        let offset = self.written();
        space.grow(self.file.as_mut(), offset + bytes.len(), self.need)?;
        self.file.write(offset, bytes)?;
        if is_last || self.written() - self.flushed >= space.geometry.slice() / 2 {
            self.file.flush()?;
            self.flushed = self.written();
        }
        Ok(())
    }

    /// The name is durable only once the directory is flushed.
    pub fn publish(&self, space: &mut Space) -> Result<()> {
        let draft = format!("{}{DRAFT_SUFFIX}", self.name);
        space.insist(0, Need::Upkeep, |disk| disk.rename(&draft, &self.name))
    }

    pub fn abandon(self, space: &mut Space) -> Result<()> {
        drop(self.file);
        space.disk.remove(&format!("{}{DRAFT_SUFFIX}", self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::disk::MemoryDisk;

    #[test]
    fn a_compaction_that_does_not_fit_leaves_room_for_the_log() {
        let geometry = Geometry { segment: 64 << 10 };
        let disk = MemoryDisk::new(geometry.reserve() as u64);
        let mut space = Space::open(Box::new(disk), geometry).unwrap();
        while space.refill().is_ok() {}
        let mut output = Draft::start(&mut space, "output".into(), Need::Compaction).unwrap();
        while output.append(&mut space, &[1; 512], false).is_ok() {}
        assert!(output.written() > geometry.segment);

        let mut log = space.disk.create("log").unwrap();
        let grown = space.grow(log.as_mut(), 4 * geometry.step(), Need::Upkeep);
        assert_eq!(grown, Ok(()));
    }
}
