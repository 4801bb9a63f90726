//! Writes what ActiveMQ holds into a new store. Bodies are read one at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use restante::cli::{Explain, Failure};
use restante::message::{Address, Message, Properties, Timestamp, Value, Xid};
use restante::protocol::openwire::codec::{self, Scratch, SubscriptionInfo, WireMessage};
use restante::store::catalog::{self, Durable, DurableName, Phase, Subscription};
use restante::store::disk::MappedDisk;
use restante::store::{
    Cause, Change, CursorId, DestinationId, Extent, Geometry, Need, Room, Store, SubscriptionId,
};
use restante::time::SystemClock;

use super::Row;
use super::contents::{Contents, Destination, Operation};
use super::journal::{Journal, Location};
use super::records::Record;
use super::scheduler::Jobs;
use crate::target::progress;

const ADVISORY_PREFIX: &str = "ActiveMQ.Advisory.";
const REPEAT: &str = "AMQ_SCHEDULED_REPEAT";
const DELAY: &str = "AMQ_SCHEDULED_DELAY";
const CRON: &str = "AMQ_SCHEDULED_CRON";
const JOB_ID: &str = "scheduledJobId";

/// A message of one destination, for one of its durables if it is a topic.
type Owing<'a> = (&'a Address, Option<&'a str>, u64);

/// A prepared transaction's parts from all stores.
#[derive(Default)]
struct Prepared<'a> {
    sends: Vec<(&'a Journal, &'a Address, &'a str, Location)>,
    acks: BTreeMap<CursorId, Vec<Extent>>,
    ack_count: usize,
}

struct Writer<'a> {
    /// A dry run has none.
    store: Option<Store>,
    now: Timestamp,
    destinations: BTreeMap<Address, DestinationId>,
    durables: BTreeMap<DurableName, (Option<SubscriptionId>, Row)>,
    prepared: BTreeMap<Xid, Prepared<'a>>,
    rows: Vec<Row>,
}

/// The store is made beside `target`, and takes its name only when it is whole.
pub fn write(
    stores: &[Contents],
    jobs: Option<&Jobs>,
    target: Option<&Path>,
) -> Result<Vec<Row>, Failure> {
    let Some(target) = target else {
        return Writer::new(None).write_all(stores, jobs);
    };
    if target
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_some())
    {
        return Err(Failure::Failed(format!(
            "{} is not empty",
            target.display()
        )));
    }
    let mut unfinished = std::path::absolute(target)
        .explain("cannot find the directory")?
        .components()
        .collect::<PathBuf>()
        .into_os_string();
    unfinished.push(".importing");
    let unfinished = Path::new(&unfinished);
    std::fs::create_dir(unfinished)
        .explain(format_args!("cannot create {}", unfinished.display()))?;
    let written = (|| {
        let disk = MappedDisk::create(unfinished)?;
        let geometry = Geometry::for_capacity(restante::store::disk::Disk::capacity(&disk));
        let rows =
            Writer::new(Some(Store::open(Box::new(disk), geometry)?)).write_all(stores, jobs)?;
        std::fs::rename(unfinished, target)
            .and_then(|()| std::fs::File::open(target.join(".."))?.sync_all())
            .explain(format_args!("cannot create {}", target.display()))?;
        Ok(rows)
    })();
    if written.is_err() {
        let _ = std::fs::remove_dir_all(unfinished);
    }
    written
}

/// Gives `take` the message whose record is at `at`, and the destination that it names.
fn with_message<T>(
    journal: &Journal,
    at: Location,
    take: impl FnOnce(Message<'_>, Option<Address<&str>>) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let frame = match journal.read(at)? {
        Record::Add(add) | Record::Update(add) => add.message,
        Record::AddJob(job) => job.message,
        _ => return Err(journal.damage(at, "the index expects a message here")),
    };
    let wire: WireMessage<'_> =
        codec::decode_stored(&frame).map_err(|cause| journal.damage(at, cause))?;
    let mut scratch = Scratch::default();
    take(
        wire.to_neutral(&mut scratch)
            .map_err(|cause| journal.damage(at, cause))?,
        wire.head.destination.as_ref().map(|it| it.address()),
    )
}

fn make_room(store: &mut Store, room: Room) -> Result<(), Failure> {
    if store.is_congested() {
        store.flush()?;
    }
    store
        .make_room(room, Need::NewData)
        .map_err(|_| Failure::Failed("the disk is too full for the new store".into()))
}

impl<'a> Writer<'a> {
    fn new(store: Option<Store>) -> Self {
        Self {
            store,
            now: SystemClock::start().now().wall,
            destinations: BTreeMap::new(),
            durables: BTreeMap::new(),
            prepared: BTreeMap::new(),
            rows: Vec::new(),
        }
    }

    fn write_all(
        mut self,
        stores: &'a [Contents],
        jobs: Option<&Jobs>,
    ) -> Result<Vec<Row>, Failure> {
        for contents in stores {
            self.write_contents(contents)?;
        }
        self.rows.extend(
            std::mem::take(&mut self.durables)
                .into_values()
                .map(|(_, row)| row),
        );
        for (xid, prepared) in std::mem::take(&mut self.prepared) {
            self.write_prepared(xid, prepared)?;
        }
        jobs.map(|jobs| self.write_jobs(jobs)).transpose()?;
        self.store.map(Store::close).transpose()?;
        Ok(self.rows)
    }

    /// Messages are written in the order of the journal, which a wildcard durable then sees across
    /// its topics.
    fn write_contents(&mut self, contents: &'a Contents) -> Result<(), Failure> {
        let acks = self.gather_prepared(contents);
        let mut sources = Vec::new();
        let mut next = std::collections::BinaryHeap::new();
        for (address, destination) in contents.destinations().filter(|(address, it)| {
            !address.name.starts_with(ADVISORY_PREFIX) || !it.durables.is_empty()
        }) {
            let readers = self.declare(contents, address, destination)?;
            let mut messages = destination.messages.iter().filter(move |(number, _)| {
                !address.kind.is_topic() || destination.is_owed(**number)
            });
            next.extend(
                messages
                    .next()
                    .map(|(number, at)| std::cmp::Reverse((*at, *number, sources.len()))),
            );
            sources.push((address, destination, readers, messages));
        }
        let bar = progress(
            "Copying messages",
            sources.iter().map(|source| source.1.messages.len()).sum(),
        );
        while let Some(std::cmp::Reverse((at, number, source))) = next.pop() {
            let (address, destination, readers, messages) = &mut sources[source];
            next.extend(
                messages
                    .next()
                    .map(|(number, at)| std::cmp::Reverse((*at, *number, source))),
            );
            with_message(&contents.journal, at, |message, _| {
                let Some(store) = &mut self.store else {
                    return Ok(());
                };
                make_room(
                    store,
                    Room::for_message(&message) + Room::for_extents(1) * readers.len(),
                )?;
                let id = self.destinations[*address];
                let lane = if destination.has_priorities {
                    id.lane(message.priority)
                } else {
                    id.main_lane()
                };
                let (seq, _) = store.append(lane, &message, message.expires, self.now);
                let extent = store
                    .locate(lane, seq)
                    .expect("it has just been appended")
                    .extent();
                for (key, subscription) in readers.iter() {
                    if key.is_some_and(|key| !destination.durables[key].owed.contains(number)) {
                        store.move_cursor(
                            lane.cursor(*subscription),
                            Change::Settled(Cause::Filtered),
                            extent,
                        );
                    } else if let Some(xid) = acks.get(&(*address, *key, number)) {
                        self.prepared
                            .entry(xid.clone())
                            .or_default()
                            .acks
                            .entry(lane.cursor(*subscription))
                            .or_default()
                            .push(extent);
                    }
                }
                Ok(())
            })?;
            bar.inc(1);
        }
        Ok(())
    }

    /// Takes note of the prepared sends, and returns the prepared acks.
    fn gather_prepared(&mut self, contents: &'a Contents) -> BTreeMap<Owing<'a>, Xid> {
        let (destinations, mut acks): (BTreeMap<_, _>, _) =
            (contents.destinations().collect(), BTreeMap::new());
        for (xid, operations) in contents.prepared() {
            let prepared = self.prepared.entry(xid.clone()).or_default();
            for operation in operations {
                match operation {
                    Operation::Add { to, id, at, .. } => {
                        prepared.sends.push((&contents.journal, to, id, *at))
                    }
                    Operation::Remove { from, id, durable } => {
                        let number = destinations
                            .get(from)
                            .and_then(|destination| destination.numbers.get(id));
                        prepared.ack_count += usize::from(number.is_some());
                        acks.extend(
                            number.map(|number| ((from, durable.as_deref(), *number), xid.clone())),
                        );
                    }
                }
            }
        }
        acks
    }

    /// The destination's id in the store, where it is created if need be.
    fn destination(
        &mut self,
        address: &Address,
        has_priorities: bool,
    ) -> Result<Option<DestinationId>, Failure> {
        let Some(store) = &mut self.store else {
            return Ok(None);
        };
        if !self.destinations.contains_key(address) {
            make_room(store, Room::for_destination(1))?;
            let properties = has_priorities
                .then(|| ("priorities".into(), "true".into()))
                .into_iter()
                .collect();
            let id = store.create_destination(
                &catalog::Destination::Named {
                    address: address.clone(),
                    properties,
                },
                &[],
            );
            if !address.kind.is_topic() {
                store.create_subscription(&Subscription::Queue, &[id]);
            }
            self.destinations.insert(address.clone(), id);
        }
        Ok(Some(self.destinations[address]))
    }

    /// Creates the destination and its durables. Returns its subscriptions, each durable with
    /// ActiveMQ's key for it.
    fn declare(
        &mut self,
        contents: &Contents,
        address: &Address,
        destination: &'a Destination,
    ) -> Result<Vec<(Option<&'a str>, SubscriptionId)>, Failure> {
        let id = self.destination(address, destination.has_priorities)?;
        let is_topic = address.kind.is_topic();
        let messages = destination
            .messages
            .keys()
            .filter(|number| !is_topic || destination.is_owed(**number))
            .count();
        self.rows.push(Row {
            kind: if is_topic { "topic" } else { "queue" },
            name: address.name.clone(),
            destination: address.to_string(),
            messages,
        });
        let mut readers = Vec::new();
        if let (Some(store), Some(id), false) = (&self.store, id, is_topic) {
            readers.extend(
                store
                    .subscribers(id, SubscriptionId(0))
                    .map(|queue| (None, queue)),
            );
        }
        for (key, durable) in &destination.durables {
            let info: SubscriptionInfo<'_> = codec::decode_stored(&durable.definition)
                .map_err(|cause| contents.journal.damage(durable.since, cause))?;
            let identity = DurableName {
                client_id: Some(info.client_id.to_string()),
                name: info.name.to_string(),
                unrestricted: false,
            };
            let topic = info
                .subscribed_to
                .map_or(address.name.clone(), |it| it.name.into_owned());
            let row = Row {
                kind: "durable",
                name: key.clone(),
                destination: Address::topic(topic.as_str()).to_string(),
                messages: 0,
            };
            let (subscription, row) = self.durables.entry(identity.clone()).or_insert((None, row));
            row.messages += durable.owed.len() as usize;
            let (Some(store), Some(id)) = (&mut self.store, id) else {
                continue;
            };
            let selector = Some(info.selector.to_string()).filter(|text| !text.trim().is_empty());
            let definition = Subscription::Durable(Box::new(Durable {
                selector,
                conversion: catalog::Conversion::Undecided,
                no_local: info.no_local,
                ..Durable::new(identity, topic)
            }));
            make_room(
                store,
                Room::for_subscription(&definition, self.destinations.len()),
            )?;
            let subscription =
                *subscription.get_or_insert_with(|| store.create_subscription(&definition, &[]));
            store.define_subscription(subscription, &definition, &[id]);
            readers.push((Some(key.as_str()), subscription));
        }
        Ok(readers)
    }

    fn write_prepared(
        &mut self,
        xid: Xid,
        Prepared {
            mut sends,
            acks,
            ack_count,
        }: Prepared<'_>,
    ) -> Result<(), Failure> {
        // The commit makes a virtual topic's copies again.
        let to_topics: BTreeSet<_> = sends
            .iter()
            .filter(|send| send.1.kind.is_topic())
            .map(|send| (format!(".{}", send.1.name), send.2))
            .collect();
        sends.retain(|(_, to, id, _)| {
            let topic = to
                .name
                .strip_prefix("Consumer.")
                .and_then(|rest| rest.find(".VirtualTopic.").map(|dot| &rest[dot..]));
            to.kind.is_topic()
                || topic.is_none_or(|topic| !to_topics.contains(&(topic.to_owned(), *id)))
        });
        self.rows.push(Row {
            kind: "prepared transaction",
            name: xid.to_string(),
            destination: format!("acks: {ack_count}"),
            messages: sends.len(),
        });
        let Some(store) = &mut self.store else {
            return Ok(());
        };
        let transaction = catalog::Transaction {
            phase: Phase::Prepared,
            xid: Some(xid),
            owner: None,
            may_be_resent: false,
            since: self.now,
            acks: acks.into_iter().collect(),
        };
        let definition = Subscription::Transaction(Box::new(transaction));
        make_room(
            store,
            Room::for_destination(1) + Room::for_subscription(&definition, 1),
        )?;
        let home = store.create_destination(&catalog::Destination::Private, &[]);
        store.create_subscription(&definition, &[home]);
        sends.into_iter().try_for_each(|(journal, to, _, at)| {
            with_message(journal, at, |message, _| {
                let staged = Message {
                    bound_for: Some(to.borrowed()),
                    ..message
                };
                make_room(store, Room::for_message(&staged))?;
                store.append(home.main_lane(), &staged, None, self.now);
                Ok(())
            })
        })
    }

    /// The broker moves each message from this one lane to its destination's own when it starts.
    fn write_jobs(&mut self, jobs: &Jobs) -> Result<(), Failure> {
        self.rows.push(Row {
            kind: "scheduled",
            name: String::new(),
            destination: String::new(),
            messages: jobs.by_id.len(),
        });
        let Some(store) = self.store.as_mut().filter(|_| !jobs.by_id.is_empty()) else {
            return Ok(());
        };
        make_room(store, Room::for_destination(1))?;
        let home = store.create_destination(&catalog::Destination::Private, &[]);
        store.create_subscription(&Subscription::Schedule, &[home]);
        let mut in_order: Vec<_> = jobs.by_id.iter().collect();
        in_order.sort_by_key(|(_, job)| job.at);
        in_order.into_iter().try_for_each(|(id, job)| {
            with_message(&jobs.journal, job.at, |message, bound_for| {
                let (due, given) = (Timestamp(job.due.max(0).unsigned_abs()), message.properties);
                let has_cron = given.get(CRON).is_some();
                let repeat = given
                    .get(REPEAT)
                    .and_then(|value| value.to_string().parse::<i32>().ok());
                let left = repeat.map(|repeat| {
                    Value::Int(if has_cron || repeat < 0 {
                        repeat
                    } else {
                        repeat.saturating_sub(job.runs).max(0)
                    })
                });
                let properties = given.changed(&[
                    (REPEAT, left),
                    (DELAY, given.get(DELAY).filter(|_| has_cron)),
                    (JOB_ID, Some(Value::Text(id))),
                ]);
                let expires = message
                    .expires
                    .map(|expires| due.after(expires.since(message.timestamp)));
                let delayed = Message {
                    bound_for,
                    expires,
                    properties: Properties(&properties),
                    ..message
                };
                make_room(store, Room::for_message(&delayed))?;
                store.append(home.main_lane(), &delayed, Some(due), self.now);
                Ok(())
            })
        })
    }
}
