//! A store's state: as the broker would recover it or, if it would refuse, as it can be salvaged.

use restante::cli::Failure;
use restante::store::disk::Disk;
use restante::store::format::names::{Origin, SegmentName};
use restante::store::format::segment::ALL_FLUSHED;
use restante::store::replay::{Inventory, Replay};
use restante::store::{State, StoreError};

use crate::salvage::salvage;

pub struct Loaded {
    pub state: State,
    pub inventory: Inventory,
    /// The files that hold its records, in log order, each with how much of it was surely flushed.
    pub segments: Vec<(SegmentName, usize)>,
    /// Segment files that are neither part of it nor known to be left over.
    pub strays: Vec<SegmentName>,
    /// Why the broker would not start on it.
    pub refusal: Option<String>,
    /// No checkpoint was usable, so acks that compaction had dropped from the log are gone.
    pub has_lost_history: bool,
}

pub fn load(disk: &mut dyn Disk) -> Result<Loaded, Failure> {
    let Replay {
        state,
        inventory,
        segments: replayed,
        blank,
        abandoned,
        ..
    } = match Replay::run(disk) {
        Err(StoreError::NeedsRepair { problem, .. }) => return salvage(disk, problem),
        outcome => outcome?,
    };
    let placement = &state.placement;
    let tail = replayed.last().map_or(0, |tail| tail.flushed);
    let segments = placement
        .segments
        .iter()
        .map(|(_, segment)| (segment.name, segment.length.map_or(tail, |_| ALL_FLUSHED)));
    let is_accounted_for = |name: &SegmentName| {
        let listed = placement.segments.get(&name.id);
        listed.is_some_and(|listed| listed.name == *name || name.origin == Origin::Compacted)
            || placement.retired.get(name).is_some()
            || blank == Some(*name)
            || abandoned.contains(name)
    };
    Ok(Loaded {
        segments: segments.collect(),
        strays: inventory
            .segments
            .iter()
            .copied()
            .filter(|name| !is_accounted_for(name))
            .collect(),
        state,
        inventory,
        refusal: None,
        has_lost_history: false,
    })
}
