//! The topics and queues that exist, by id and by name.

use std::collections::{BTreeMap, BTreeSet};

use super::names::{VIRTUAL_TOPIC_PREFIX, virtual_topic_of};
use crate::broker::{ConnectionId, ConsumerId};
use crate::config::DestinationPolicy;
use crate::message::address::{is_pattern, matches, matching};
use crate::message::{Address, AddressKind};
use crate::store::{DestinationId, SubscriptionId, Tally};
use crate::time::Moment;

type Queues = BTreeMap<String, BTreeSet<DestinationId>>;

pub struct Destination {
    pub address: Address,
    pub policy: DestinationPolicy,
    /// For a temporary destination.
    pub owner: Option<ConnectionId>,
    /// For a queue, the subscription that its consumers share.
    pub queue: Option<SubscriptionId>,
    /// For a topic that retains messages, the subscription that is owed them.
    pub retention: Option<SubscriptionId>,
    pub consumers: BTreeSet<ConsumerId>,
    /// Those of a topic's consumers that are not durable.
    pub plain: BTreeSet<ConsumerId>,
    /// Its subscriptions that have a filter.
    pub filtered: BTreeSet<SubscriptionId>,
    /// Its transient subscriptions whose consumers have limited their own backlog.
    pub self_limited: BTreeSet<SubscriptionId>,
    /// When the oldest message that it retains gets too old.
    pub retention_deadline: Moment,
    /// This much can be published before any subscriber can reach a limit.
    pub headroom: Tally,
}

#[derive(Default)]
pub struct Destinations {
    by_id: BTreeMap<DestinationId, Destination>,
    /// Indexed by kind.
    by_name: [BTreeMap<String, DestinationId>; 4],
    /// By a virtual topic's name, the queues that get a copy of its messages.
    virtual_queues: Queues,
    /// The same by a pattern of such names.
    pattern_queues: Queues,
    /// The pairs of a destination and one of its consumers.
    attachments: usize,
}

impl Destinations {
    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    pub fn get(&self, id: DestinationId) -> Option<&Destination> {
        self.by_id.get(&id)
    }

    pub fn get_mut(&mut self, id: DestinationId) -> Option<&mut Destination> {
        self.by_id.get_mut(&id)
    }

    pub fn find(&self, address: Address<&str>) -> Option<DestinationId> {
        self.by_name[address.kind as usize]
            .get(address.name)
            .copied()
    }

    /// The existing destinations that one part of an address names or matches.
    pub fn matching(&self, part: Address<&str>) -> Vec<DestinationId> {
        matching(&self.by_name[part.kind as usize], part.name)
    }

    pub fn has_virtual_queues(&self) -> bool {
        !self.virtual_queues.is_empty() || !self.pattern_queues.is_empty()
    }

    /// The queues that get a copy of what is sent to `address`.
    pub fn copies_of(&self, address: Address<&str>) -> impl Iterator<Item = DestinationId> {
        let name = address.name;
        let is_virtual =
            address.kind == AddressKind::Topic && name.starts_with(VIRTUAL_TOPIC_PREFIX);
        let groups = is_virtual.then(|| {
            let patterns = self.pattern_queues.iter();
            let matching = patterns.filter(move |(pattern, _)| matches(pattern, name));
            matching
                .map(|(_, queues)| queues)
                .chain(self.virtual_queues.get(name))
        });
        groups.into_iter().flatten().flatten().copied()
    }

    pub fn attachments(&self) -> usize {
        self.attachments
    }

    pub fn attach(&mut self, id: DestinationId, consumer: ConsumerId) -> Option<&mut Destination> {
        let destination = self.by_id.get_mut(&id)?;
        self.attachments += usize::from(destination.consumers.insert(consumer));
        Some(destination)
    }

    pub fn detach(&mut self, id: DestinationId, consumer: ConsumerId) -> Option<&Destination> {
        let destination = self.by_id.get_mut(&id)?;
        self.attachments -= usize::from(destination.consumers.remove(&consumer));
        destination.plain.remove(&consumer);
        Some(destination)
    }

    pub fn temporaries(&self) -> impl Iterator<Item = Address> {
        let kinds = AddressKind::ALL
            .into_iter()
            .filter(|kind| kind.is_temporary());
        kinds.flat_map(|kind| {
            self.by_name[kind as usize].keys().map(move |name| Address {
                kind,
                name: name.clone(),
            })
        })
    }

    pub fn register(&mut self, id: DestinationId, address: Address, owner: Option<ConnectionId>) {
        self.by_name[address.kind as usize].insert(address.name.clone(), id);
        if let Some(topic) = virtual_topic_of(address.borrowed()) {
            self.queues_under(topic.name)
                .entry(topic.name.into())
                .or_default()
                .insert(id);
        }
        let destination = Destination {
            address,
            policy: DestinationPolicy::default(),
            owner,
            queue: None,
            retention: None,
            consumers: BTreeSet::new(),
            plain: BTreeSet::new(),
            filtered: BTreeSet::new(),
            self_limited: BTreeSet::new(),
            retention_deadline: Moment::NEVER,
            headroom: Tally::default(),
        };
        self.by_id.insert(id, destination);
    }

    pub(super) fn unregister(&mut self, id: DestinationId) -> Option<Destination> {
        let destination = self.by_id.remove(&id)?;
        let address = destination.address.borrowed();
        self.by_name[address.kind as usize].remove(address.name);
        if let Some(topic) = virtual_topic_of(address)
            && let Some(queues) = self.queues_under(topic.name).get_mut(topic.name)
            && queues.remove(&id)
            && queues.is_empty()
        {
            self.queues_under(topic.name).remove(topic.name);
        }
        self.attachments -= destination.consumers.len();
        Some(destination)
    }

    fn queues_under(&mut self, topic: &str) -> &mut Queues {
        if is_pattern(topic) {
            &mut self.pattern_queues
        } else {
            &mut self.virtual_queues
        }
    }
}
