//! `restante-tools inspect`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt;

use getopts::Matches;
use restante::cli::{Command, Failure};
use restante::store::catalog::{Destination, Phase, Subscription};
use restante::store::disk::Disk;
use restante::store::format::frame::Frame;
use restante::store::format::header::HEADER_LEN;
use restante::store::format::names::checkpoint_file;
use restante::store::format::segment::Reading;
use restante::store::{Seq, State, Tally};
use serde::Serialize;

use crate::load::{Loaded, load};
use crate::target::{SegmentFile, Target};
use crate::{dump, names};

pub const COMMAND: Command = Command {
    name: "inspect",
    summary: "show segments, destinations, subscriptions and prepared transactions",
    operands: "DIRECTORY | FILE.seg",
    description: "For a directory, shows what a broker would recover from it. For one segment, counts its records.",
    declare_options: crate::declare_json,
    run,
};

fn run(matches: &Matches) -> Result<(), Failure> {
    match Target::open(matches)? {
        Target::Store(mut disk) => {
            let loaded = load(&mut disk)?;
            crate::present(matches, &Overview::of(&mut disk, &loaded)?)
        }
        Target::Segment(file) => crate::present(matches, &Census::of(&file)),
    }
}

#[derive(Serialize)]
struct Overview {
    refusal: Option<String>,
    segments: Vec<SegmentRow>,
    checkpoints: Vec<String>,
    destinations: Vec<DestinationRow>,
    subscriptions: Vec<CursorRow>,
    prepared_transactions: Vec<PreparedRow>,
}

#[derive(Serialize)]
struct SegmentRow {
    file: String,
    sealed: bool,
    live_bytes: u64,
    dead_bytes: u64,
}

#[derive(Serialize)]
struct DestinationRow {
    destination: String,
    /// How many it has ever stored.
    stored: u64,
    live_messages: u64,
    live_bytes: u64,
}

/// One subscription in one lane.
#[derive(Serialize)]
struct CursorRow {
    subscription: String,
    destination: String,
    priority: u8,
    /// Everything below it is settled.
    offset: u64,
    /// Stretches of unsettled messages that have settled ones after them.
    holes: u64,
    pending: u64,
    pending_bytes: u64,
    in_flight: u64,
}

#[derive(Serialize)]
struct PreparedRow {
    xid: String,
    since: String,
    messages: u64,
    acks: u64,
}

impl Overview {
    fn of(disk: &mut dyn Disk, loaded: &Loaded) -> Result<Self, Failure> {
        let state = &loaded.state;
        let mut segments = Vec::new();
        for (name, _) in &loaded.segments {
            let length = state
                .placement
                .segments
                .get(&name.id)
                .and_then(|segment| segment.length);
            let used = match length {
                Some(length) => length.into(),
                None => Census::of(&SegmentFile::open(disk, &name.file())?).used_bytes,
            };
            let live_bytes = state.placement.live_bytes(name.id).unwrap_or(0);
            segments.push(SegmentRow {
                file: name.file(),
                sealed: length.is_some(),
                live_bytes,
                dead_bytes: used.saturating_sub(live_bytes),
            });
        }
        Ok(Self {
            refusal: loaded.refusal.clone(),
            segments,
            checkpoints: loaded
                .inventory
                .checkpoints
                .iter()
                .copied()
                .map(checkpoint_file)
                .collect(),
            destinations: destinations(state),
            subscriptions: cursors(state),
            prepared_transactions: prepared(state),
        })
    }
}

fn destinations(state: &State) -> Vec<DestinationRow> {
    let named = state
        .destinations
        .iter()
        .filter(|(_, row)| matches!(row.definition, Destination::Named { .. }));
    let rows = named.map(|(id, _)| {
        let live: Tally = state.lanes_of(*id).map(|(_, lane)| lane.live.sane()).sum();
        let stored = state.lanes_of(*id).map(|(_, lane)| lane.end.0).sum();
        DestinationRow {
            destination: names::destination(state, *id),
            stored,
            live_messages: live.messages,
            live_bytes: live.bytes,
        }
    });
    rows.collect()
}

fn cursors(state: &State) -> Vec<CursorRow> {
    let ids = state
        .subscriptions
        .iter()
        .flat_map(|(id, _)| state.cursors_of(*id));
    let rows = ids.filter_map(|id| {
        let (cursor, lane) = state.cursor(id)?;
        let (offset, pending) = (
            cursor.next_owed(lane, Seq(0)).unwrap_or(lane.end),
            cursor.pending(lane),
        );
        Some(CursorRow {
            subscription: names::subscription(state, id.subscription),
            destination: names::destination(state, id.lane.destination()),
            priority: id.lane.priority(),
            offset: offset.0,
            holes: cursor.settled.ranges(offset..lane.end).count() as u64,
            pending: pending.messages,
            pending_bytes: pending.bytes,
            in_flight: cursor.in_flight.len(),
        })
    });
    rows.collect()
}

fn prepared(state: &State) -> Vec<PreparedRow> {
    let rows = state
        .subscriptions
        .iter()
        .filter_map(|(id, row)| match &row.definition {
            Subscription::Transaction(transaction) if transaction.phase == Phase::Prepared => {
                Some(PreparedRow {
                    xid: transaction.xid.as_ref()?.to_string(),
                    since: transaction.since.to_string(),
                    messages: state.pending(*id).messages,
                    acks: transaction
                        .acks
                        .iter()
                        .flat_map(|(_, extents)| extents)
                        .map(|extent| extent.tally.messages)
                        .sum(),
                })
            }
            _ => None,
        });
    rows.collect()
}

impl fmt::Display for Overview {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(refusal) = &self.refusal {
            writeln!(
                formatter,
                "The broker would not start: {refusal}. This is what a repair would start from.\n"
            )?;
        }
        table(formatter, "Segments", &self.segments)?;
        writeln!(
            formatter,
            "Checkpoints: {}\n",
            if self.checkpoints.is_empty() {
                "none".into()
            } else {
                self.checkpoints.join(", ")
            }
        )?;
        table(formatter, "Destinations", &self.destinations)?;
        table(formatter, "Subscriptions", &self.subscriptions)?;
        table(
            formatter,
            "Prepared transactions",
            &self.prepared_transactions,
        )
    }
}

/// What one segment holds. Whether that is live is known only from the whole store.
#[derive(Serialize)]
struct Census {
    file: String,
    sealed: bool,
    used_bytes: u64,
    damaged_places: usize,
    records: Vec<KindRow>,
}

#[derive(Default, Serialize)]
struct KindRow {
    kind: String,
    records: u64,
    bytes: u64,
}

impl Census {
    fn of(file: &SegmentFile) -> Self {
        let mut kinds = BTreeMap::<&str, KindRow>::new();
        let Ok(reading) = Reading::of(file.bytes(), file.salt, HEADER_LEN, |frame: Frame<'_>| {
            let kind = dump::kind_of(&frame);
            let row = kinds.entry(kind).or_insert_with(|| KindRow {
                kind: kind.into(),
                ..KindRow::default()
            });
            row.records += 1;
            row.bytes += frame.size() as u64;
            Ok::<(), Infallible>(())
        });
        Self {
            file: file.name.clone(),
            sealed: reading.is_sealed,
            used_bytes: reading.end as u64,
            damaged_places: reading.damage.len(),
            records: kinds.into_values().collect(),
        }
    }
}

impl fmt::Display for Census {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            file,
            used_bytes,
            damaged_places,
            ..
        } = self;
        let sealed = if self.sealed { "sealed" } else { "not sealed" };
        writeln!(
            formatter,
            "{file}: {sealed}, {used_bytes} bytes used, damaged in {damaged_places} places\n"
        )?;
        table(formatter, "Records", &self.records)
    }
}

/// The columns are the rows' fields.
fn table(formatter: &mut fmt::Formatter<'_>, title: &str, rows: &[impl Serialize]) -> fmt::Result {
    let objects = rows
        .iter()
        .filter_map(|row| serde_json::to_value(row).ok()?.as_object().cloned());
    let objects: Vec<_> = objects.collect();
    let Some(first) = objects.first() else {
        return writeln!(formatter, "{title}: none\n");
    };
    let mut table = restante::cli::table::Table::new(first.keys().map(|key| key.replace('_', " ")));
    for object in &objects {
        table.add(object.values());
    }
    writeln!(formatter, "{title}\n{table}")
}
