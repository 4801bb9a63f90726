//! Works out a state from files that the broker refuses: every record that still makes sense is
//! applied. What cannot be told from the records is settled in favour of delivering again.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use restante::cli::Failure;
use restante::message::address::matching;
use restante::message::{Address, AddressKind};
use restante::store::catalog::{Destination, Subscription};
use restante::store::checkpoint::read_checkpoint;
use restante::store::disk::Disk;
use restante::store::format::frame::Scan;
use restante::store::format::header::HEADER_LEN;
use restante::store::format::names::{Origin, SegmentName, checkpoint_file};
use restante::store::format::record::Record;
use restante::store::format::segment::{ALL_FLUSHED, Reading};
use restante::store::replay::{Inventory, shows_predecessor_durable};
use restante::store::{
    Cause, Change, CursorId, DestinationId, Extent, LaneId, Position, SegmentId, Seq, State,
    SubscriptionId,
};

use crate::load::Loaded;
use crate::target::{SegmentFile, progress};

/// Starts the name of the queue that takes the messages of a destination whose definition is lost.
const ORPHANAGE: &str = "Restante.Salvaged";
const NOWHERE: Position = Position {
    segment: SegmentId(0),
    offset: 0,
};

pub fn salvage(disk: &mut dyn Disk, refusal: String) -> Result<Loaded, Failure> {
    let inventory = Inventory::take(disk)?;
    let segments = in_log_order(disk, &inventory)?;
    let checkpoint = newest_checkpoint(disk, &inventory)?;
    let has_lost_history = checkpoint.is_none();
    let (start, mut state) = checkpoint.unwrap_or((NOWHERE, State::default()));

    let mut catalog = Catalog::default();
    each_record(disk, &segments, start, |record, _, _| catalog.note(record))?;
    state.counters.last_id = state.counters.last_id.max(catalog.last_id);
    if has_lost_history {
        catalog.define_all(&mut state);
    }
    catalog.adopt_orphans(&mut state);
    each_record(disk, &segments, start, |record, at, size| {
        let is_defined_already = has_lost_history && Catalog::is_about_definitions(&record);
        if !is_defined_already {
            // A record that does not fit is a second copy, or is for something since deleted.
            let _unfit = state.apply(&record, at, size);
        }
    })?;
    if has_lost_history {
        catalog.settle_below_starts(&mut state);
        state.forget_history();
        // Most are the places of messages that compaction dropped because they were settled.
        state.gaps.clear();
    }
    Ok(Loaded {
        state,
        inventory,
        segments,
        strays: Vec::new(),
        refusal: Some(refusal),
        has_lost_history,
    })
}

/// Every segment file. The log can be torn from the last segment that shows its predecessor
/// durable.
fn in_log_order(
    disk: &mut dyn Disk,
    inventory: &Inventory,
) -> Result<Vec<(SegmentName, usize)>, Failure> {
    let mut tail = SegmentId(0);
    for name in inventory
        .segments
        .iter()
        .rev()
        .filter(|name| name.origin == Origin::Log)
    {
        let file = SegmentFile::open(disk, &name.file())?;
        if Scan::new(file.bytes(), file.salt)
            .frames()
            .any(shows_predecessor_durable)
        {
            tail = name.id;
            break;
        }
    }
    let flushed = |name: &SegmentName| {
        if name.origin == Origin::Log && name.id >= tail {
            HEADER_LEN
        } else {
            ALL_FLUSHED
        }
    };
    Ok(inventory
        .segments
        .iter()
        .map(|name| (*name, flushed(name)))
        .collect())
}

fn newest_checkpoint(
    disk: &mut dyn Disk,
    inventory: &Inventory,
) -> Result<Option<(Position, State)>, Failure> {
    for position in inventory.checkpoints.iter().rev() {
        if let Some(file) = disk.open(&checkpoint_file(*position))?
            && let Some(state) = read_checkpoint(*position, file.bytes())?
        {
            return Ok(Some((*position, state)));
        }
    }
    Ok(None)
}

/// Shows `visit` each record from `start` on, with its position and size.
fn each_record(
    disk: &mut dyn Disk,
    segments: &[(SegmentName, usize)],
    start: Position,
    mut visit: impl FnMut(Record<'_>, Position, usize),
) -> Result<(), Failure> {
    let later = &segments[segments.partition_point(|(name, _)| name.id < start.segment)..];
    for (name, flushed) in progress("salvaging", later.len()).wrap_iter(later.iter()) {
        let file = SegmentFile::open(disk, &name.file())?;
        let Ok(_) = Reading::of(file.bytes(), file.salt, *flushed, |frame| {
            let at = Position {
                segment: name.id,
                offset: frame.head.offset as u32,
            };
            if let Some((record, _)) = Record::decode(frame.body).filter(|_| at >= start) {
                visit(record, at, frame.size());
            }
            Ok::<(), Infallible>(())
        });
    }
    Ok(())
}

/// The last definition of everything, wherever in the log it is. After compaction, that may be
/// later than the messages that depend on it.
#[derive(Default)]
struct Catalog {
    destinations: BTreeMap<DestinationId, Destination>,
    subscriptions: BTreeMap<SubscriptionId, Defined>,
    deleted_destinations: BTreeSet<DestinationId>,
    with_messages: BTreeSet<DestinationId>,
    last_id: u64,
}

struct Defined {
    definition: Subscription,
    starts: Vec<(LaneId, Seq)>,
}

impl Catalog {
    fn is_about_definitions(record: &Record<'_>) -> bool {
        use Record::{Destination, DestinationDeleted, Subscription, SubscriptionDeleted};
        matches!(
            record,
            Destination { .. }
                | DestinationDeleted { .. }
                | Subscription { .. }
                | SubscriptionDeleted { .. }
        )
    }

    fn note(&mut self, record: Record<'_>) {
        let id = match record {
            Record::Message { lane, .. } => {
                self.with_messages.insert(lane.destination());
                lane.destination().0
            }
            Record::Destination { id, definition, .. } => {
                self.destinations.insert(id, definition.into_owned());
                id.0
            }
            Record::DestinationDeleted { id } => {
                self.destinations.remove(&id);
                self.deleted_destinations.insert(id);
                id.0
            }
            Record::Subscription {
                id,
                definition,
                starts,
                ..
            } => {
                self.subscriptions.insert(
                    id,
                    Defined {
                        definition: definition.into_owned(),
                        starts: starts.into_owned(),
                    },
                );
                id.0
            }
            Record::SubscriptionDeleted { id } => {
                self.subscriptions.remove(&id);
                id.0
            }
            _ => 0,
        };
        self.last_id = self.last_id.max(id);
    }

    /// Every subscription starts out owed all that its destinations have.
    fn define_all(&self, state: &mut State) {
        for (id, definition) in &self.destinations {
            define_destination(state, *id, definition.clone());
        }
        let topics = self.destinations.iter().filter_map(|(id, it)| match it {
            Destination::Named { address, .. } if address.kind == AddressKind::Topic => {
                Some((address.name.as_str(), *id))
            }
            _ => None,
        });
        let topics: BTreeMap<_, _> = topics.collect();
        for (id, Defined { definition, starts }) in &self.subscriptions {
            let mut read: Vec<_> = starts.iter().map(|(lane, _)| lane.destination()).collect();
            if let Subscription::Durable(durable) = definition {
                for part in Address::topic(durable.topic.as_str()).parts() {
                    read.extend(matching(&topics, part.name));
                }
            }
            define_subscription(state, *id, definition.clone(), read);
        }
    }

    fn adopt_orphans(&self, state: &mut State) {
        for id in self.with_messages.difference(&self.deleted_destinations) {
            if state.destinations.get(id).is_none() && !self.destinations.contains_key(id) {
                let address = Address::queue(format!("{ORPHANAGE}.{}", id.0));
                define_destination(
                    state,
                    *id,
                    Destination::Named {
                        address,
                        properties: Vec::new(),
                    },
                );
                let queue = SubscriptionId(state.counters.last_id + 1);
                define_subscription(state, queue, Subscription::Queue, [*id]);
            }
        }
    }

    fn settle_below_starts(&self, state: &mut State) {
        for (subscription, defined) in &self.subscriptions {
            for (lane, start) in &defined.starts {
                let cursor = CursorId {
                    lane: *lane,
                    subscription: *subscription,
                };
                let extents = vec![Extent::new(Seq(0)..*start, 0)].into();
                apply(
                    state,
                    &Record::CursorUpdate {
                        cursor,
                        change: Change::Settled(Cause::Consumed),
                        extents,
                    },
                );
            }
        }
    }
}

fn define_destination(state: &mut State, id: DestinationId, definition: Destination) {
    let (seq, definition) = (next_in_catalog(state), std::borrow::Cow::Owned(definition));
    apply(
        state,
        &Record::Destination {
            seq,
            id,
            definition,
            subscribers: Vec::new().into(),
        },
    );
}

fn define_subscription(
    state: &mut State,
    id: SubscriptionId,
    definition: Subscription,
    destinations: impl IntoIterator<Item = DestinationId>,
) {
    let (seq, definition) = (next_in_catalog(state), std::borrow::Cow::Owned(definition));
    let starts = destinations
        .into_iter()
        .map(|id| (id.main_lane(), Seq(0)))
        .collect();
    apply(
        state,
        &Record::Subscription {
            seq,
            id,
            definition,
            starts,
        },
    );
}

fn next_in_catalog(state: &State) -> Seq {
    state
        .lanes
        .get(&LaneId::CATALOG)
        .map_or(Seq(0), |lane| lane.end)
}

/// For a record that salvage makes up. It is unfit only for an id that no broker gave out.
fn apply(state: &mut State, record: &Record<'_>) {
    let _unfit = state.apply(record, NOWHERE, 0);
}
