//! Advisories: news of destinations and consumers, under the topics that ActiveMQ gives them. A
//! watcher hears only of destinations on which its user has a right. Without watchers they cost
//! nothing.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use super::connections::Notice;
use super::consume::Consumer;
use super::core::Core;
use super::limits::check_count;
use super::{ConnectionId, ConsumerId, Event, EventSink, Refusal};
use crate::auth::Right;
use crate::message::{Address, AddressKind, PatternIndex};
use crate::store::{DestinationId, Revision};
use crate::time::Moment;

pub const ADVISORY_PREFIX: &str = "ActiveMQ.Advisory.";
const MAX_WATCHERS: usize = 10_000;
const REPLAYED_PER_TURN: usize = 256;
/// A watcher whose connection has no room is tried again after this long.
const REPLAY_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatchId(u64);

#[derive(Debug)]
pub struct Advisory {
    /// The advisory topic that it is published under.
    pub topic: String,
    pub destination: Address,
    /// It is false when the destination or the consumer has gone.
    pub exists: bool,
    pub consumer: Option<AdvisedConsumer>,
}

#[derive(Debug)]
pub struct AdvisedConsumer {
    pub id: ConsumerId,
    pub selector: Option<String>,
    pub durable_name: Option<String>,
    /// How many consumers the destination has now.
    pub count: usize,
}

/// A new watcher is first told of all that exists.
enum Replay {
    Destinations(DestinationId),
    Consumers(ConsumerId),
}

struct Watcher {
    connection: ConnectionId,
    topics: Address,
    /// What comes from here on is told as it happens, and so is not replayed.
    first_live: (DestinationId, ConsumerId),
}

#[derive(Default)]
pub struct Watchers {
    by_id: BTreeMap<WatchId, Watcher>,
    by_topic: PatternIndex<WatchId>,
    last_id: u64,
    replays: VecDeque<(WatchId, Replay)>,
    next_replay: Moment,
}

impl Watchers {
    pub fn unwatch(&mut self, id: WatchId) {
        if let Some(watcher) = self.by_id.remove(&id) {
            watcher
                .topics
                .borrowed()
                .parts()
                .for_each(|part| self.by_topic.remove(part, id));
        }
    }

    pub fn deadline(&self) -> Moment {
        if self.replays.is_empty() {
            Moment::NEVER
        } else {
            self.next_replay
        }
    }
}

pub fn watch(
    core: &mut Core,
    connection: ConnectionId,
    topics: Address<&str>,
) -> Result<WatchId, Refusal> {
    let watchers = &mut core.watchers;
    check_count(
        watchers.by_id.len(),
        MAX_WATCHERS,
        "consumers of advisories",
    )?;
    watchers.last_id += 1;
    let id = WatchId(watchers.last_id);
    topics
        .parts()
        .for_each(|part| watchers.by_topic.insert(part, id));
    watchers.by_id.insert(
        id,
        Watcher {
            connection,
            topics: topics.owned(),
            first_live: (core.store.next_destination_id(), core.consumers.next_id()),
        },
    );
    watchers
        .replays
        .push_back((id, Replay::Destinations(DestinationId(0))));
    watchers.next_replay = Moment::ORIGIN;
    core.connections.note_watch(connection, id);
    Ok(id)
}

pub fn announce_destination(core: &mut Core, address: Address<&str>, exists: bool) {
    if !core.watchers.by_id.is_empty() && !address.kind.is_temporary() {
        announce(core, about_destination(address, exists));
    }
}

/// The consumer has just been added, or removed.
pub fn about_consumer(core: &Core, consumer: &Consumer, exists: bool) -> Vec<Advisory> {
    let parts = consumer
        .address()
        .filter(|_| !core.watchers.by_id.is_empty() && !consumer.role().is_browser())
        .into_iter()
        .flat_map(Address::parts);
    let about = |part: Address<&str>| {
        let topic = format!(
            "{ADVISORY_PREFIX}Consumer.{}.{}",
            if part.kind.is_topic() {
                "Topic"
            } else {
                "Queue"
            },
            part.name
        );
        let is_watched = !core
            .watchers
            .by_topic
            .matching(Address::topic(&topic))
            .is_empty();
        let count = || {
            core.destinations
                .find(part)
                .map_or(usize::from(exists), |id| {
                    core.consumers.of_destination(id).count()
                })
        };
        let spec = consumer.spec();
        is_watched.then(|| Advisory {
            topic,
            destination: part.owned(),
            exists,
            consumer: Some(AdvisedConsumer {
                id: consumer.id(),
                selector: spec.selector.clone(),
                durable_name: spec.durable_name.clone(),
                count: count(),
            }),
        })
    };
    parts.filter_map(about).collect()
}

pub fn announce(core: &mut Core, advisory: Advisory) {
    let advisory = Rc::new(advisory);
    for id in core
        .watchers
        .by_topic
        .matching(Address::topic(&advisory.topic))
    {
        let watcher = &core.watchers.by_id[&id];
        core.work += 1;
        if watcher.hears(core, &advisory) {
            core.connections
                .notify(watcher.connection, Notice::Advisory(id, advisory.clone()));
        }
    }
}

/// Tells one new watcher of a slice of what existed before it.
pub fn replay(core: &mut Core, sink: &mut dyn EventSink) {
    if core.watchers.deadline() > core.now.mono {
        return;
    }
    let (id, mut place) = core.watchers.replays.pop_front().expect("a replay is due");
    let Some(watcher) = core.watchers.by_id.get(&id) else {
        return;
    };
    for _ in 0..REPLAYED_PER_TURN {
        if !sink.has_room(watcher.connection) {
            core.watchers.next_replay = core.now.mono.after(REPLAY_PAUSE);
            break;
        }
        let Some(advisories) = watcher.next_existing(core, &mut place) else {
            return;
        };
        for advisory in advisories.iter().filter(|it| watcher.hears(core, it)) {
            sink.send(
                watcher.connection,
                Event::Advisory(id, advisory),
                Revision::default(),
            );
        }
    }
    core.watchers.replays.push_back((id, place));
}

impl Watcher {
    fn hears(&self, core: &Core, advisory: &Advisory) -> bool {
        let rights: &[_] = match advisory.consumer {
            Some(_) => &[Right::Subscribe, Right::Monitor, Right::Admin],
            None => &[
                Right::Publish,
                Right::Subscribe,
                Right::Monitor,
                Right::Admin,
            ],
        };
        let identity = core
            .connections
            .get(self.connection)
            .expect("a watcher ends with its connection")
            .identity();
        let destination = advisory.destination.borrowed();
        // Anybody may use a temporary destination whose name it knows, so that is no sign of a
        // right.
        let counts = |right: &&Right| {
            !destination.kind.is_temporary() || matches!(right, Right::Monitor | Right::Admin)
        };
        self.topics
            .borrowed()
            .covers(Address::topic(&advisory.topic))
            && rights
                .iter()
                .filter(counts)
                .any(|right| identity.may(*right, destination))
    }

    /// `None` at the end.
    fn next_existing(&self, core: &Core, place: &mut Replay) -> Option<Vec<Advisory>> {
        let (advisories, next) = match *place {
            Replay::Destinations(from) => match core
                .destinations
                .id_from(from)
                .filter(|id| *id < self.first_live.0)
            {
                Some(id) => {
                    let lasting = Some(core.destinations[id].address())
                        .filter(|address| !address.kind.is_temporary());
                    (
                        Vec::from_iter(lasting.map(|address| about_destination(address, true))),
                        Replay::Destinations(DestinationId(id.0 + 1)),
                    )
                }
                None => (Vec::new(), Replay::Consumers(ConsumerId(0))),
            },
            Replay::Consumers(from) => {
                let id = core
                    .consumers
                    .id_from(from)
                    .filter(|id| *id < self.first_live.1)?;
                (
                    about_consumer(core, &core.consumers[id], true),
                    Replay::Consumers(ConsumerId(id.0 + 1)),
                )
            }
        };
        *place = next;
        Some(advisories)
    }
}

fn about_destination(address: Address<&str>, exists: bool) -> Advisory {
    let kind = if address.kind == AddressKind::Topic {
        "Topic"
    } else {
        "Queue"
    };
    Advisory {
        topic: format!("{ADVISORY_PREFIX}{kind}"),
        destination: address.owned(),
        exists,
        consumer: None,
    }
}
