//! `restante-tools dump`.

use std::collections::BTreeSet;
use std::io::{BufWriter, Write};
use std::time::UNIX_EPOCH;

use getopts::{Matches, Options};
use restante::admin::rendering::exact_message_json;
use restante::cli::{Command, Failure, parse_option};
use restante::message::{Address, Message, Timestamp};
use restante::store::catalog::{Destination, Subscription};
use restante::store::format::frame::Frame;
use restante::store::format::header::HEADER_LEN;
use restante::store::format::record::Record;
use restante::store::format::segment::Reading;
use restante::store::{CursorId, DestinationId, LaneId, State, SubscriptionId};
use serde_json::json;

use crate::load::load;
use crate::names;
use crate::target::{SegmentFile, Target, progress};

pub const COMMAND: Command = Command {
    name: "dump",
    summary: "print records as JSON lines",
    operands: "DIRECTORY | FILE.seg",
    description: "Prints the intact records in log order, the dead ones too. Filters combine.\n\
        A record that has no time of its own takes that of the message before it.",
    declare_options,
    run,
};

fn declare_options(options: &mut Options) {
    options.optopt(
        "",
        "destination",
        "only records about these topics or queues; wildcards work",
        "NAME",
    );
    options.optopt(
        "",
        "subscription",
        "only this durable's records, and the messages it is owed",
        "[CLIENT:]NAME",
    );
    options.optopt(
        "",
        "since",
        "only records from this time on, as 2026-01-31T12:00:00Z",
        "TIME",
    );
    options.optopt("", "until", "only records before this time", "TIME");
    options.optflag(
        "",
        "json",
        "accepted for uniformity: the output is always JSON",
    );
}

fn run(matches: &Matches) -> Result<(), Failure> {
    let time = |option| -> Result<_, Failure> {
        let given = parse_option::<humantime::Timestamp>(matches, option)?;
        Ok(given
            .map(|time| Timestamp(0).after(time.duration_since(UNIX_EPOCH).unwrap_or_default())))
    };
    let times = time("since")?.unwrap_or_default()..time("until")?.unwrap_or(Timestamp::NEVER);
    let mut dump = Dump {
        state: State::default(),
        destinations: None,
        subscriptions: None,
        times,
        time: Timestamp(0),
    };
    let mut output = BufWriter::new(std::io::stdout().lock());
    match Target::open(matches)? {
        Target::Segment(_)
            if matches.opts_present(&["destination".into(), "subscription".into()]) =>
        {
            return Err(Failure::Usage(
                "names are known only to the whole store: give its directory".into(),
            ));
        }
        Target::Segment(file) => dump.segment(&file, HEADER_LEN, &mut output)?,
        Target::Store(mut disk) => {
            let loaded = load(&mut disk)?;
            dump.state = loaded.state;
            dump.destinations = matches
                .opt_str("destination")
                .map(|name| destinations_named(&dump.state, &name))
                .transpose()?;
            dump.subscriptions = matches
                .opt_str("subscription")
                .map(|name| durables_named(&dump.state, &name))
                .transpose()?;
            for (name, flushed) in
                progress("dumping", loaded.segments.len()).wrap_iter(loaded.segments.iter())
            {
                dump.segment(
                    &SegmentFile::open(&mut disk, &name.file())?,
                    *flushed,
                    &mut output,
                )?;
            }
        }
    }
    output.flush().map_err(Failure::from_output)
}

fn destinations_named(state: &State, name: &str) -> Result<BTreeSet<DestinationId>, Failure> {
    let found = state
        .destinations
        .iter()
        .filter(|(_, row)| match &row.definition {
            Destination::Named { address, .. } => Address {
                kind: address.kind,
                name,
            }
            .covers(address.borrowed()),
            Destination::Private | Destination::Side { .. } => false,
        });
    at_least_one(found.map(|(id, _)| *id).collect(), "destination", name)
}

fn durables_named(state: &State, name: &str) -> Result<BTreeSet<SubscriptionId>, Failure> {
    let found = state
        .subscriptions
        .iter()
        .filter(|(id, row)| match &row.definition {
            Subscription::Durable(durable) => {
                durable.identity.name == name || names::subscription(state, **id) == name
            }
            _ => false,
        });
    at_least_one(
        found.map(|(id, _)| *id).collect(),
        "durable subscription",
        name,
    )
}

fn at_least_one<T>(found: BTreeSet<T>, what: &str, name: &str) -> Result<BTreeSet<T>, Failure> {
    if found.is_empty() {
        return Err(Failure::Failed(format!("the store has no {what} {name:?}")));
    }
    Ok(found)
}

struct Dump {
    state: State,
    destinations: Option<BTreeSet<DestinationId>>,
    subscriptions: Option<BTreeSet<SubscriptionId>>,
    times: std::ops::Range<Timestamp>,
    /// Of the latest message.
    time: Timestamp,
}

impl Dump {
    fn segment(
        &mut self,
        file: &SegmentFile,
        flushed: usize,
        output: &mut impl Write,
    ) -> Result<(), Failure> {
        let reading = Reading::of(file.bytes(), file.salt, flushed, |frame| {
            match self.line(&file.name, &frame) {
                Some(line) => writeln!(output, "{line}").map_err(Failure::from_output),
                None => Ok(()),
            }
        })?;
        for gap in reading.damage {
            eprintln!(
                "restante-tools dump: {}",
                restante::store::Damage::to_records(file.name.clone(), &gap)
            );
        }
        Ok(())
    }

    fn line(&mut self, file: &str, frame: &Frame<'_>) -> Option<serde_json::Value> {
        let (record, message) = Record::decode(frame.body)?;
        if let Record::Message { stamp, .. } = record {
            self.time = self.state.time_of(stamp);
        }
        let (destination, subscription) = subjects(&record);
        let is_wanted = self.times.contains(&self.time)
            && self
                .destinations
                .as_ref()
                .is_none_or(|wanted| destination.is_some_and(|id| wanted.contains(&id)))
            && self.subscriptions.as_ref().is_none_or(|wanted| {
                subscription.is_some_and(|id| wanted.contains(&id)) || self.is_owed(&record, wanted)
            });
        is_wanted.then_some(())?;

        let kind = kind_of(frame);
        let mut line =
            json!({"file": file, "offset": frame.head.offset, "size": frame.size(), "kind": kind});
        let has_names = !self.state.lanes.is_empty();
        if let Some(id) = destination.filter(|_| has_names) {
            line["destination"] = names::destination(&self.state, id).into();
        }
        if let Some(id) = subscription.filter(|_| has_names) {
            line["subscription"] = names::subscription(&self.state, id).into();
        }
        if let Some(fields) = json!(record).get_mut(kind) {
            line["record"] = fields.take();
        }
        if let (Record::Message { .. }, Ok(message)) = (&record, Message::decode(message)) {
            line["stored_at"] = self.time.to_string().into();
            line["message"] = exact_message_json(&message);
            line["bound_for"] = json!(message.bound_for.map(|address| address.to_string()));
        }
        Some(line)
    }

    fn is_owed(&self, record: &Record<'_>, wanted: &BTreeSet<SubscriptionId>) -> bool {
        let Record::Message { lane, seq, .. } = *record else {
            return false;
        };
        wanted.iter().any(|&subscription| {
            let place = self.state.cursor(CursorId { lane, subscription });
            place.is_some_and(|(cursor, lane)| cursor.is_owed(lane, seq))
        })
    }
}

fn subjects(record: &Record<'_>) -> (Option<DestinationId>, Option<SubscriptionId>) {
    let of = |lane: LaneId| (lane != LaneId::CATALOG).then(|| lane.destination());
    match *record {
        Record::Message { lane, .. } | Record::Removed { lane, .. } => (of(lane), None),
        Record::CursorUpdate { cursor, .. } => (of(cursor.lane), Some(cursor.subscription)),
        Record::Destination { id, .. }
        | Record::DestinationDeleted { id }
        | Record::UnstoredCounts {
            destination: id, ..
        } => (Some(id), None),
        Record::Subscription { id, .. }
        | Record::SubscriptionDeleted { id }
        | Record::SubscriptionStatus { id, .. } => (None, Some(id)),
        Record::Attached {
            subscription,
            destination,
        } => (Some(destination), Some(subscription)),
        _ => (None, None),
    }
}

/// The name of the record's variant, which its first byte numbers.
pub fn kind_of(frame: &Frame<'_>) -> &'static str {
    const KINDS: [&str; 17] = [
        "mark",
        "sealed",
        "message",
        "moved",
        "removed",
        "destination",
        "destination_deleted",
        "subscription",
        "subscription_deleted",
        "noted",
        "passed",
        "produced",
        "producers_forgotten",
        "swapped",
        "attached",
        "clock_offset",
        "attribute",
    ];
    KINDS.get(usize::from(frame.body[0])).unwrap_or(&"unknown")
}
