//! The reading half of recovery: the newest good checkpoint, and the log after it.
//! It changes nothing on the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::checkpoint::read_checkpoint;
use super::disk::Disk;
use super::error::{Damage, Effect, Result, StoreError};
use super::format::frame::{Found, Frame, Scan};
use super::format::header::{FileKind, HEADER_LEN};
use super::format::index::HeapIndex;
use super::format::names::{DRAFT_SUFFIX, FileName, Origin, SegmentName, checkpoint_file};
use super::format::record::Record;
use super::shelf::{missing, open_segment};
use super::state::{State, Unfit};
use super::{Position, SegmentId};

pub const FIRST_SEGMENT: SegmentId = SegmentId(1);

/// The store's files, by kind. Any other file in the directory is ignored.
#[derive(Debug, Default)]
pub struct Inventory {
    pub segments: BTreeSet<SegmentName>,
    pub indexes: BTreeSet<SegmentName>,
    pub checkpoints: BTreeSet<Position>,
    pub drafts: Vec<String>,
}

impl Inventory {
    pub fn take(disk: &dyn Disk) -> Result<Self> {
        let mut inventory = Self::default();
        for name in disk.list()? {
            match FileName::parse(&name) {
                Some(FileName::Segment(name)) => inventory.segments.extend([name]),
                Some(FileName::Index(name)) => inventory.indexes.extend([name]),
                Some(FileName::Checkpoint(position)) => inventory.checkpoints.extend([position]),
                None if name
                    .strip_suffix(DRAFT_SUFFIX)
                    .and_then(FileName::parse)
                    .is_some() =>
                {
                    inventory.drafts.push(name);
                }
                None => {}
            }
        }
        Ok(inventory)
    }

    pub fn is_empty(&self) -> bool {
        self.segments.is_empty() && self.indexes.is_empty() && self.checkpoints.is_empty()
    }

    fn log_from(&self, id: SegmentId) -> impl Iterator<Item = SegmentName> {
        let from = SegmentName {
            id,
            origin: Origin::Log,
            salt: 0,
        };
        self.segments
            .range(from..)
            .copied()
            .filter(|name| name.origin == Origin::Log)
    }
}

/// What bytes that hold no record are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GapKind {
    /// Never flushed, so never confirmed: a write that power loss tore, or room never used.
    /// The log ends here, and intact records beyond must not come back.
    Tail,
    /// Flushed once. The log goes on after it.
    Damage,
    /// Damage that runs on into the tail.
    DamagedTail,
}

impl GapKind {
    /// `flushed` is the highest offset that anything on the disk shows to have been flushed.
    pub fn of(gap: &Range<usize>, flushed: usize) -> Self {
        match (gap.start < flushed, gap.end <= flushed) {
            (false, _) => Self::Tail,
            (true, true) => Self::Damage,
            (true, false) => Self::DamagedTail,
        }
    }
}

/// A segment that the log was replayed through.
#[derive(Clone, Debug)]
pub struct Replayed {
    pub name: SegmentName,
    /// Where its last record that counts ends.
    pub end: usize,
    /// Below this it is known to have been flushed.
    pub flushed: usize,
}

#[derive(Debug, Default)]
pub struct Replay {
    pub inventory: Inventory,
    pub state: State,
    /// The checkpoint that was loaded. Any newer one is damaged.
    pub checkpoint: Option<Position>,
    /// In log order. The last is not sealed. Empty only for a new store.
    pub segments: Vec<Replayed>,
    /// The segment after those, if it had been prepared.
    pub blank: Option<SegmentName>,
    /// For the replayed segments that have no index file.
    pub indexes: BTreeMap<SegmentId, HeapIndex>,
    pub records: u64,
    pub damage: Vec<Damage>,
}

impl Replay {
    pub fn run(disk: &mut dyn Disk) -> Result<Self> {
        let mut replay = Self {
            inventory: Inventory::take(disk)?,
            ..Self::default()
        };
        if replay.inventory.is_empty() {
            return Ok(replay);
        }
        replay.load_checkpoint(disk)?;
        let mut next = Some(replay.first_segment(disk)?);
        while let Some(name) = next {
            next = replay.replay_segment(disk, name)?;
        }
        for (_, segment) in replay.state.placement.segments.iter() {
            if !replay.inventory.segments.contains(&segment.name) {
                return Err(missing(disk, segment.name));
            }
        }
        Ok(replay)
    }

    fn load_checkpoint(&mut self, disk: &mut dyn Disk) -> Result<()> {
        for position in self.inventory.checkpoints.iter().rev() {
            let name = checkpoint_file(*position);
            let state = disk
                .open(&name)?
                .map(|file| read_checkpoint(*position, file.bytes()));
            if let Some(state) = state.transpose()?.flatten() {
                (self.state, self.checkpoint) = (state, Some(*position));
                break;
            }
            let effect = Effect::NothingLost("the checkpoint is damaged, and the log stands in");
            self.damage.push(Damage {
                file: name,
                offset: 0,
                effect,
            });
        }
        Ok(())
    }

    /// Without a checkpoint, the log has to be there from its very beginning.
    fn first_segment(&self, disk: &dyn Disk) -> Result<SegmentName> {
        let first = match self.checkpoint {
            Some(position) => self
                .state
                .placement
                .segments
                .get(&position.segment)
                .map(|segment| segment.name),
            None => self
                .inventory
                .log_from(FIRST_SEGMENT)
                .find(|name| name.id == FIRST_SEGMENT),
        };
        first.ok_or_else(|| {
            let damaged = self
                .damage
                .iter()
                .map(|damage| format!("{} is damaged", damage.file));
            let problem = damaged.reduce(|all, one| format!("{all}, and {one}"));
            needs_repair(
                disk,
                problem.unwrap_or_else(|| "every *.checkpoint file is missing".into()),
            )
        })
    }

    /// Returns the segment in which the log goes on, if it does.
    fn replay_segment(
        &mut self,
        disk: &mut dyn Disk,
        name: SegmentName,
    ) -> Result<Option<SegmentName>> {
        let next_id = SegmentId(name.id.0 + 1);
        let is_followed = self.has_records_from(disk, next_id)?;
        let file = open_segment(disk, name)?;
        if FileKind::Segment.salt_of(&name.file(), file.bytes())? != Some(name.salt) {
            let effect = Effect::NothingLost("the header is damaged");
            self.damage.push(Damage {
                file: name.file(),
                offset: 0,
                effect,
            });
        }
        let checkpoint = self
            .checkpoint
            .filter(|position| position.segment == name.id);
        let reflected = checkpoint.map_or(HEADER_LEN, |position| position.offset as usize);
        let flushed = if is_followed { usize::MAX } else { reflected };
        let progress = Replayed {
            name,
            end: HEADER_LEN,
            flushed,
        };
        let mut reader = SegmentReader {
            replay: self,
            progress,
            reflected,
            index: HeapIndex::default(),
        };
        let ending = reader.read(file.bytes()).map_err(|Unfit(fault)| {
            needs_repair(
                disk,
                format!(
                    "{fault}, in {} after offset {}",
                    name.file(),
                    reader.progress.end
                ),
            )
        })?;
        let SegmentReader {
            progress, index, ..
        } = reader;

        let goes_on = is_followed || ending == Ending::Sealed;
        self.state
            .placement
            .list(name, goes_on.then_some(progress.end as u32));
        self.segments.push(progress);
        if !goes_on || !self.inventory.indexes.contains(&name) {
            self.indexes.insert(name.id, index);
        }
        let next = self.inventory.log_from(next_id).next();
        match next.filter(|next| next.id == next_id) {
            None if goes_on => Err(needs_repair(
                disk,
                format!("segment {:010}-*.seg is missing", next_id.0),
            )),
            next if goes_on => Ok(next),
            blank => {
                self.blank = blank;
                Ok(None)
            }
        }
    }

    fn has_records_from(&self, disk: &mut dyn Disk, id: SegmentId) -> Result<bool> {
        for name in self.inventory.log_from(id) {
            if Scan::new(open_segment(disk, name)?.bytes(), name.salt)
                .frames()
                .next()
                .is_some()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn needs_repair(disk: &dyn Disk, problem: String) -> StoreError {
    StoreError::NeedsRepair {
        directory: disk.location(),
        problem,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Sealed,
    Open,
}

struct SegmentReader<'a> {
    replay: &'a mut Replay,
    progress: Replayed,
    /// The records below this are in the checkpoint, and only need indexing.
    reflected: usize,
    index: HeapIndex,
}

impl SegmentReader<'_> {
    fn read(&mut self, file: &[u8]) -> std::result::Result<Ending, Unfit> {
        let mut scan = Scan::new(file, self.progress.name.salt);
        let (mut group, mut has_looked_ahead) = (Vec::new(), false);
        let mut last_gap = file.len()..file.len();
        while let Some(found) = scan.next() {
            match found {
                Found::Frame(frame) => {
                    self.progress.flushed = self.progress.flushed.max(frame.head.flushed);
                    group.push(frame);
                    if !frame.head.continues && self.apply(&mut group)? == Ending::Sealed {
                        return Ok(Ending::Sealed);
                    }
                }
                Found::Gap(gap) => {
                    if !std::mem::replace(&mut has_looked_ahead, true) {
                        let marks = scan.clone().frames().map(|frame| frame.head.flushed);
                        self.progress.flushed = marks.fold(self.progress.flushed, usize::max);
                    }
                    if gap.end == file.len()
                        || GapKind::of(&gap, self.progress.flushed) != GapKind::Damage
                    {
                        last_gap = gap;
                        break;
                    }
                    self.report(gap);
                }
            }
        }
        if GapKind::of(&last_gap, self.progress.flushed) != GapKind::Tail {
            // A group ends before any flush, so what is left of this one was confirmed.
            self.apply(&mut group)?;
            self.report(last_gap.start..last_gap.end.min(self.progress.flushed));
        }
        Ok(Ending::Open)
    }

    fn apply(&mut self, group: &mut Vec<Frame<'_>>) -> std::result::Result<Ending, Unfit> {
        for frame in group.drain(..) {
            let (record, _) =
                Record::decode(frame.body).ok_or(Unfit("a record is of no known kind"))?;
            self.index.extend(record.entry(&frame));
            if frame.head.offset >= self.reflected {
                let at = Position {
                    segment: self.progress.name.id,
                    offset: frame.head.offset as u32,
                };
                self.replay.state.apply(&record, at, frame.size())?;
                self.replay.records += 1;
            }
            self.progress.end = frame.end();
            if record == Record::Sealed {
                return Ok(Ending::Sealed);
            }
        }
        Ok(Ending::Open)
    }

    fn report(&mut self, gap: Range<usize>) {
        self.replay.damage.push(Damage {
            file: self.progress.name.file(),
            offset: gap.start as u64,
            effect: Effect::Records {
                bytes: gap.len() as u64,
            },
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_damage_exactly_where_it_was_once_flushed() {
        assert_eq!(GapKind::of(&(100..150), 100), GapKind::Tail);
        assert_eq!(GapKind::of(&(100..150), 101), GapKind::DamagedTail);
        assert_eq!(GapKind::of(&(100..150), 150), GapKind::Damage);
    }
}
