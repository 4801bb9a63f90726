//! The reading half of recovery: the newest good checkpoint, and the log after it.
//! It changes nothing on the disk.

use std::collections::{BTreeMap, BTreeSet};

use super::checkpoint::read_checkpoint;
use super::disk::Disk;
use super::error::{Damage, Effect, Result, StoreError};
use super::format::frame::{Frame, Scan};
use super::format::header::{FileKind, HEADER_LEN};
use super::format::index::HeapIndex;
use super::format::names::{
    FileName, Origin, SegmentName, TEMP_SUFFIX, UNFINISHED_REPAIR, checkpoint_file,
};
use super::format::record::Record;
use super::format::segment::{ALL_FLUSHED, Reading};
use super::segment_cache::{missing, open_segment};
use super::state::{InvalidRecord, State};
use super::{Position, SegmentId};

pub const FIRST_SEGMENT: SegmentId = SegmentId(1);

/// The store's files, by kind. Any other file in the directory is ignored.
#[derive(Debug, Default)]
pub struct Inventory {
    pub segments: BTreeSet<SegmentName>,
    pub indexes: BTreeSet<SegmentName>,
    pub checkpoints: BTreeSet<Position>,
    pub temp_files: Vec<String>,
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
                    .strip_suffix(TEMP_SUFFIX)
                    .and_then(FileName::parse)
                    .is_some() =>
                {
                    inventory.temp_files.push(name);
                }
                None if name == UNFINISHED_REPAIR => {
                    return Err(needs_repair(disk, "a repair was interrupted".into()));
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
    /// The segments that the log went on in before a crash tore the end of the last one. Nothing
    /// in them was ever confirmed.
    pub abandoned: Vec<SegmentName>,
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
        let is_followed = self.has_frame_from(disk, next_id, shows_predecessor_durable)?;
        let file = open_segment(disk, name)?;
        if FileKind::Segment.salt_of(&name.file(), file.bytes())? != Some(name.salt) {
            // A wiped sector may have taken the segment's only records, and their marks.
            let is_wiped = file.bytes().iter().take(HEADER_LEN).all(|byte| *byte == 0);
            let effect = if is_wiped && Scan::new(file.bytes(), name.salt).frames().next().is_none()
            {
                Effect::Records { bytes: 0 }
            } else {
                Effect::NothingLost("the header is damaged")
            };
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
        let mut index = HeapIndex::default();
        let flushed = if is_followed { ALL_FLUSHED } else { reflected };
        let Reading {
            end,
            flushed,
            is_sealed,
            damage,
        } = Reading::of(file.bytes(), name.salt, flushed, |frame| {
            let at = Position {
                segment: name.id,
                offset: frame.head.offset as u32,
            };
            // What the checkpoint reflects only needs indexing.
            self.take_in(&frame, at, frame.head.offset >= reflected, &mut index)
                .map_err(|InvalidRecord(fault)| {
                    needs_repair(
                        disk,
                        format!("{fault}, in {} at offset {}", name.file(), at.offset),
                    )
                })
        })?;
        self.damage.extend(
            damage
                .iter()
                .map(|gap| Damage::to_records(name.file(), gap)),
        );

        let goes_on = is_followed || is_sealed;
        self.state
            .placement
            .list(name, goes_on.then_some(end as u32));
        self.segments.push(Replayed { name, end, flushed });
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
                let is_empty = !self.has_frame_from(disk, next_id, |_| true)?;
                self.blank = blank.filter(|_| is_empty);
                self.abandoned = self
                    .inventory
                    .log_from(next_id)
                    .filter(|name| Some(*name) != self.blank)
                    .collect();
                Ok(None)
            }
        }
    }

    fn take_in(
        &mut self,
        frame: &Frame<'_>,
        at: Position,
        is_new: bool,
        index: &mut HeapIndex,
    ) -> std::result::Result<(), InvalidRecord> {
        let (record, _) =
            Record::decode(frame.body).ok_or(InvalidRecord("a record is of no known kind"))?;
        index.extend(record.entry(frame));
        if is_new {
            self.state.apply(&record, at, frame.size())?;
            self.records += 1;
        }
        Ok(())
    }

    fn has_frame_from(
        &self,
        disk: &mut dyn Disk,
        id: SegmentId,
        wanted: fn(Frame<'_>) -> bool,
    ) -> Result<bool> {
        for name in self.inventory.log_from(id) {
            let file = open_segment(disk, name)?;
            // A later format's records must not be taken for none.
            FileKind::Segment.salt_of(&name.file(), file.bytes())?;
            if Scan::new(file.bytes(), name.salt).frames().any(wanted) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Only once the segment before is durable is a segment sealed, or do its frames say that anything
/// is flushed.
pub fn shows_predecessor_durable(frame: Frame<'_>) -> bool {
    frame.head.flushed > 0 || matches!(Record::decode(frame.body), Some((Record::Sealed, _)))
}

fn needs_repair(disk: &dyn Disk, problem: String) -> StoreError {
    StoreError::NeedsRepair {
        directory: disk.location(),
        problem,
    }
}
