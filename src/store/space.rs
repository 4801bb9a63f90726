//! Room on the disk: how large files are, and the reserve that outlasts a full disk.

use super::disk::{Disk, File};
use super::error::{Result, StoreError};
use super::format::header::{FileKind, HEADER_LEN};
use super::format::names::RESERVE;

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

    /// The most that one bad sector takes. Only tests have segments small enough to lower it.
    pub fn block(self) -> usize {
        (2 * self.slice()).min(4096)
    }

    fn reserve(self) -> usize {
        self.segment / 2 * 3
    }
}

/// What room is for, which decides how much of the reserve it may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// None of it, and only while the reserve is whole. This is also for all work that can wait.
    NewData,
    /// Half of it: the message is stored already, and its old place will be freed.
    MovingData,
    /// All but the shares of checkpoints and the log, since a compaction can be given up.
    Compaction,
    /// All but the log's share. Checkpoints are how room comes back.
    Checkpoint,
    /// All but what the next start needs, since an ack cannot be refused.
    Log,
    /// All of it.
    Recovery,
}

pub struct Space {
    pub disk: Box<dyn Disk>,
    pub geometry: Geometry,
    reserve: Option<Box<dyn File>>,
    /// What the reserve holds beyond its fixed size, so that one more checkpoint always fits.
    checkpoint_share: usize,
    /// The reserve was whole once, and nothing has been taken from it since.
    is_untouched: bool,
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
            checkpoint_share: 0,
            is_untouched: false,
            is_full: true,
        })
    }

    pub fn reserve_len(&self) -> usize {
        self.reserve.as_ref().map_or(0, |file| file.bytes().len())
    }

    pub fn takes_new_data(&self) -> bool {
        self.is_untouched || self.reserve_len() >= self.target()
    }

    /// Whether the log has used so much of the reserve that reclaiming room has to go first.
    pub fn is_reserve_low(&self) -> bool {
        !self.is_untouched && self.reserve_len() < self.floor(Need::MovingData)
    }

    /// Checkpoints may grow by half between one and the next.
    pub fn allow_for_checkpoint(&mut self, size: usize) {
        let step = self.geometry.step();
        self.checkpoint_share = (size + size / 2) / step * step;
    }

    pub fn wants_refill(&self) -> bool {
        self.is_full || self.reserve_len() < self.target()
    }

    /// Makes the reserve a step larger or, once it is whole, checks that there is room beyond it.
    pub fn refill(&mut self) -> Result<()> {
        let (length, target) = (self.reserve_len(), self.target());
        let reserve = match &mut self.reserve {
            Some(reserve) => reserve,
            None => self.reserve.insert(self.disk.create(RESERVE)?),
        };
        let step = self.geometry.segment / 4;
        if length >= target {
            self.is_untouched = true;
            reserve.resize(length + step)?;
            reserve.resize(target)?;
            if std::mem::take(&mut self.is_full) {
                // Blocks that a power cut took from the reserve would be free for anyone.
                reserve.flush().wait()?;
            }
            return Ok(());
        }
        let grown = reserve.resize(target.min(length + step));
        self.is_untouched &= grown.is_ok();
        self.is_full |= grown.is_err();
        grown?;
        if length < HEADER_LEN {
            reserve.write(0, &FileKind::Reserve.header(0))?;
        }
        Ok(())
    }

    pub fn grow(&mut self, file: &mut dyn File, length: usize, need: Need) -> Result<()> {
        let growth = length - file.bytes().len();
        self.retry_with_reserve(growth, need, |_| file.resize(length))
    }

    /// Repeats `attempt` while the disk is full and `need` may free more of the reserve.
    pub(super) fn retry_with_reserve<T>(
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
            let left = self
                .reserve_len()
                .checked_sub(bytes.max(self.geometry.slice()));
            match (
                left.filter(|left| *left >= self.floor(need)),
                &mut self.reserve,
            ) {
                (Some(left), Some(reserve)) => reserve.resize(left)?,
                _ => return Err(StoreError::Full),
            }
            self.is_untouched = false;
        }
    }

    fn target(&self) -> usize {
        self.geometry.reserve() + self.checkpoint_share
    }

    /// What `need` has to leave of the reserve.
    fn floor(&self, need: Need) -> usize {
        let for_recovery = HEADER_LEN + self.geometry.step();
        let for_log = self.geometry.reserve() / 8;
        match need {
            Need::NewData => usize::MAX,
            Need::MovingData => self.geometry.reserve() / 2 + self.checkpoint_share,
            Need::Compaction => for_log + self.checkpoint_share,
            Need::Checkpoint => for_log.max(for_recovery),
            Need::Log => for_recovery,
            Need::Recovery => HEADER_LEN,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::disk::MemoryDisk;
    use crate::store::temp_file::TempFile;

    #[test]
    fn no_file_that_can_be_given_up_takes_the_room_of_the_log_or_of_the_next_start() {
        for need in [Need::Compaction, Need::Checkpoint] {
            let geometry = Geometry { segment: 64 << 10 };
            let disk = MemoryDisk::new(geometry.reserve() as u64);
            let mut space = Space::open(Box::new(disk), geometry).unwrap();
            while space.refill().is_ok() {}
            let mut output = TempFile::start(&mut space, "output".into(), need).unwrap();
            while output.append(&mut space, &[1; 512]).is_ok() {}
            assert!(output.written() > geometry.segment);

            let mut log = space.disk.create("log").unwrap();
            let mut grow = |need| {
                let length = log.bytes().len() + geometry.step();
                space.grow(log.as_mut(), length, need).is_ok()
            };
            assert!((0..).take_while(|_| grow(Need::Log)).count() >= 4);
            assert!(grow(Need::Recovery));
        }
    }
}
