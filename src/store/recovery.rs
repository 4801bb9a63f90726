//! The writing half of recovery: makes what was replayed durable, and goes on in a new segment.

use super::disk::Disk;
use super::empty_segment::{EmptySegment, Spare};
use super::error::{Damage, Effect, Result, StoreError};
use super::format::encode;
use super::format::frame::Head;
use super::format::header::{FileKind, HEADER_LEN};
use super::format::index::HeapIndex;
use super::format::names::{Origin, SegmentName, checkpoint_file};
use super::format::record::{Record, SEAL_LEN};
use super::log::Log;
use super::replay::{FIRST_SEGMENT, Inventory, Replay, Replayed};
use super::segment_cache::open_segment;
use super::space::{Geometry, Need, Space};
use super::upkeep::Upkeep;
use super::{LaneId, SegmentId, Store};

impl Store {
    /// Recovers the store on `disk`, or starts one if there is none.
    pub fn open(mut disk: Box<dyn Disk>, geometry: Geometry) -> Result<Self> {
        let mut replay = Replay::run(disk.as_mut())?;
        for name in &replay.inventory.temp_files {
            disk.remove(name)?;
        }
        // A blank segment of an earlier format must not get this format's records.
        if let Some(blank) = replay.blank
            && !has_current_header(disk.as_mut(), blank)?
        {
            replay.abandoned.extend(replay.blank.take());
        }
        for name in &replay.abandoned {
            disk.remove(&name.file())?;
            replay.inventory.segments.remove(name);
        }
        // After `kill -9`, what has just been read may exist in the page cache only.
        disk.flush_directory().wait()?;
        let mut space = Space::open(disk, geometry)?;
        if replay.segments.is_empty() {
            fill_reserve(&mut space)?;
        }
        let log = Log::new(continue_log(&mut space, &mut replay)?);
        let Replay {
            inventory,
            mut state,
            checkpoint,
            mut indexes,
            damage,
            records,
            ..
        } = replay;
        state.placement.list(log.name(), None);
        indexes.insert(log.name().id, HeapIndex::default());

        let usable = inventory
            .checkpoints
            .iter()
            .copied()
            .filter(|at| Some(*at) <= checkpoint);
        let mut store = Self {
            space,
            state,
            log,
            appender: Default::default(),
            durable: Default::default(),
            flushing: None,
            segment_cache: Default::default(),
            heap_indexes: indexes,
            upkeep: Upkeep::new(usable.rev().take(2).collect()),
            damage: Vec::new(),
            records_replayed: records,
        };
        damage.into_iter().for_each(|damage| store.report(damage));
        for (lane, seqs) in std::mem::take(&mut store.state.gaps) {
            if lane != LaneId::CATALOG {
                log::error!("lost to that damage: {}", store.state.describe(lane, &seqs));
            }
        }
        store.remove_orphans(&inventory)?;
        if let Some(position) = checkpoint
            && let Some(file) = store.space.disk.open(&checkpoint_file(position))?
        {
            store.space.allow_for_checkpoint(file.bytes().len());
        }
        fill_reserve(&mut store.space)?;
        store.replace_missing_indexes(&inventory)?;
        Ok(store)
    }

    /// Deletes the files that are known to be left over, and reports the rest.
    fn remove_orphans(&mut self, inventory: &Inventory) -> Result<()> {
        for name in &inventory.segments {
            let listed = self.name_of(name.id);
            if listed == Some(*name) || self.state.placement.retired.get(name).is_some() {
                continue;
            }
            if self.holds_only_copies(*name)? {
                self.space.disk.remove(&name.file())?;
            } else {
                self.report(Damage {
                    file: name.file(),
                    offset: 0,
                    effect: Effect::Stray,
                });
            }
        }
        for name in &inventory.indexes {
            if self.name_of(name.id) != Some(*name) {
                self.space.disk.remove(&name.index_file())?;
            }
        }
        for position in &inventory.checkpoints {
            if !self.upkeep.checkpoints.contains(position) {
                self.space.disk.remove(&checkpoint_file(*position))?;
            }
        }
        Ok(())
    }

    /// Whether an unlisted segment is the output of a compaction that was never swapped in. That
    /// has the id of its first input, which is the first to be deleted after a swap.
    fn holds_only_copies(&mut self, name: SegmentName) -> Result<bool> {
        if name.origin != Origin::Compacted {
            return Ok(false);
        }
        let placement = &self.state.placement;
        let Some(input) = placement.segments.get(&name.id) else {
            let mut retired = placement.retired.iter();
            return Ok(retired.any(|(input, ())| input.id == name.id));
        };
        let file = open_segment(self.space.disk.as_mut(), input.name)?;
        Ok(Some(file.bytes().len() as u32) >= input.length)
    }

    /// Done before clients connect, because rebuilding an index reads its whole segment.
    fn replace_missing_indexes(&mut self, inventory: &Inventory) -> Result<()> {
        let placement = &self.state.placement;
        let unindexed: Vec<SegmentName> = (placement.segments.iter())
            .filter(|(id, _)| {
                placement.live_bytes(**id).is_some() && !self.heap_indexes.contains_key(id)
            })
            .map(|(_, segment)| segment.name)
            .filter(|name| !inventory.indexes.contains(name))
            .collect();
        for name in unindexed {
            self.rebuild_index(name)?;
            unless_full(self.write_indexes())?;
        }
        Ok(())
    }
}

fn has_current_header(disk: &mut dyn Disk, name: SegmentName) -> Result<bool> {
    let file = open_segment(disk, name)?;
    Ok(file
        .bytes()
        .starts_with(&FileKind::Segment.header(name.salt)))
}

fn unless_full<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(StoreError::Full) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn fill_reserve(space: &mut Space) -> Result<()> {
    while space.wants_refill() && unless_full(space.refill())?.is_some() {}
    Ok(())
}

/// Seals the log's last segment where its last good record ends, and returns the next one.
/// Under the next one's salt, nothing that lay beyond a torn write can ever pass for a record.
fn continue_log(space: &mut Space, replay: &mut Replay) -> Result<EmptySegment> {
    let Some((last, earlier)) = replay.segments.split_last() else {
        return Spare::allocate(space, FIRST_SEGMENT, Need::Recovery)?.open(space);
    };
    for segment in earlier {
        rewrite_and_sync(space, segment)?;
    }
    let length = last.end + SEAL_LEN;
    let mut file = open_segment(space.disk.as_mut(), last.name)?;
    if length > file.bytes().len() {
        space.grow(file.as_mut(), length, Need::Recovery)?;
    }
    // Frees room for the next segment.
    file.resize(length)?;
    let next = match replay.blank {
        Some(name) => reopen(space, name)?,
        None => {
            Spare::allocate(space, SegmentId(last.name.id.0 + 1), Need::Recovery)?.open(space)?
        }
    };
    let mut seal = Vec::new();
    Head::at(last.end).frame(last.name.salt, &mut seal, |body| {
        encode(&Record::Sealed, body)
    });
    file.write(last.end, &seal)?;
    drop(file);
    let flushed = last.flushed.min(last.end);
    rewrite_and_sync(
        space,
        &Replayed {
            name: last.name,
            end: length,
            flushed,
        },
    )?;
    replay.state.placement.list(last.name, Some(length as u32));
    Ok(next)
}

/// Cuts a segment off at its seal, and flushes the part that is not known to be flushed. That is
/// written again first: after a failed flush the system may keep pages in its cache that it no
/// longer means to write.
#[track_caller]
fn rewrite_and_sync(space: &mut Space, segment: &Replayed) -> Result<()> {
    if segment.flushed >= segment.end {
        return Ok(());
    }
    let mut file = open_segment(space.disk.as_mut(), segment.name)?;
    file.resize(segment.end)?;
    let doubtful = file.bytes()[segment.flushed..segment.end].to_vec();
    file.write(segment.flushed, &doubtful)?;
    file.flush().wait()
}

fn reopen(space: &mut Space, name: SegmentName) -> Result<EmptySegment> {
    let mut file = open_segment(space.disk.as_mut(), name)?;
    if file.bytes().len() < HEADER_LEN + SEAL_LEN {
        space.grow(file.as_mut(), space.geometry.step(), Need::Recovery)?;
    }

    Ok(EmptySegment {
        name,
        file,
        is_reused: false,
    })
}
