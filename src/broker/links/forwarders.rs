//! Forwarders: the subscriptions that are owed what a link is to carry, whether it is up or not.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use super::{Link, LinkState};
use crate::broker::Broker;
use crate::broker::consume::Filter;
use crate::config::{Distribution, LinkKind, LinkSettings};
use crate::message::{Address, AddressKind, Message};
use crate::store::catalog::{Forwarder, Subscription};
use crate::store::{CursorId, DestinationId, SubscriptionId};
use crate::time::Now;

fn carries(link: &LinkSettings, address: Address<&str>, spread: Option<Distribution>) -> bool {
    let is_sent = |pattern: &Address| pattern.borrowed().covers(address);
    address.kind == AddressKind::Topic
        && match link.kind {
            LinkKind::Peer | LinkKind::Backbone => spread == Some(Distribution::Replicated),
            LinkKind::Bridge => link.send.iter().any(is_sent),
        }
}

impl Broker {
    /// Gives each configured link its forwarder, and deletes those of links that are gone.
    pub(in crate::broker) fn restore_links(&mut self, now: Now) {
        let rows = self.store.state().subscriptions.iter();
        let mut stored: BTreeMap<_, _> = rows
            .filter_map(|(id, row)| match &row.definition {
                Subscription::Forwarder(it) => Some((it.link.clone(), (*id, it.incarnation))),
                _ => None,
            })
            .collect();
        for settings in self.config.links().cloned().collect::<Vec<_>>() {
            let name = settings.to_string();
            let (forwarder, incarnation) = stored
                .remove(&name)
                .unwrap_or_else(|| self.create_forwarder(name));
            self.links.all.push(Link {
                settings,
                state: LinkState::Connecting,
                since: now.wall,
                last_error: None,
                sent: 0,
                received: 0,
                forwarder,
                incarnation,
                reader: None,
            });
            let topics = self.destinations.matching(Address::topic(">"));
            self.extend_forwarder(self.links.all.len() - 1, &topics);
            self.add_filter(forwarder, Some(Filter::for_forwarder()));
        }
        for (name, (id, _)) in stored {
            let pending = self.store.state().pending(id).messages;
            log::warn!(
                "the link to {name} is no longer configured: discarded the {pending} messages \
                 that waited for it"
            );
            self.remove_subscription(id);
        }
    }

    /// For a destination that is about to be created.
    pub(in crate::broker) fn forwarders_covering(
        &self,
        address: Address<&str>,
    ) -> impl Iterator<Item = SubscriptionId> {
        let spread = move || self.config.destination_policy(address, &[]).distributed;
        let links = self.links.all.iter();
        let covering = links.filter(move |link| carries(&link.settings, address, spread()));
        covering.map(|link| link.forwarder)
    }

    /// The destination is new, or its policy has changed.
    pub(in crate::broker) fn offer_to_forwarders(&mut self, id: DestinationId) {
        for index in 0..self.links.all.len() {
            self.extend_forwarder(index, &[id]);
            let link = &self.links.all[index];
            if self.is_subscribed(link.forwarder, id)
                && let Some(destination) = self.destinations.get_mut(id)
            {
                destination.filtered.insert(link.forwarder);
                if let Some(reader) = link.reader {
                    self.attach_reader(reader, id);
                }
            }
        }
    }

    /// Whether the cursor is a forwarder's that is not to send the message. A forwarder keeps its
    /// cursor in a topic that its link no longer carries.
    pub(in crate::broker) fn stays_here(&self, cursor: CursorId, message: &Message<'_>) -> bool {
        self.links.of(cursor.subscription).is_some_and(|link| {
            let came_from_there = |source| link.turns_back(source);
            message.forwarded_by.is_some_and(came_from_there)
                || !self.is_carried(link, cursor.lane.destination())
        })
    }

    fn create_forwarder(&mut self, link: String) -> (SubscriptionId, u64) {
        let incarnation = RandomState::new().hash_one(&link);
        let definition = Subscription::Forwarder(Box::new(Forwarder { link, incarnation }));
        let id = self.store.create_subscription(&definition, &[]);
        (id, incarnation)
    }

    /// Subscribes a link to those of `candidates` that it carries, unless it already is.
    fn extend_forwarder(&mut self, index: usize, candidates: &[DestinationId]) {
        let link = &self.links.all[index];
        let is_missing = |id: &DestinationId| {
            self.is_carried(link, *id) && !self.is_subscribed(link.forwarder, *id)
        };
        let missing: Vec<_> = candidates.iter().copied().filter(is_missing).collect();
        if !missing.is_empty()
            && let Some(row) = self.store.state().subscriptions.get(&link.forwarder)
        {
            let definition = row.definition.clone();
            self.store
                .define_subscription(link.forwarder, &definition, &missing);
        }
    }

    fn is_carried(&self, link: &Link, id: DestinationId) -> bool {
        self.destinations.get(id).is_some_and(|found| {
            let (address, spread) = (found.address.borrowed(), found.policy.distributed);
            carries(&link.settings, address, spread)
        })
    }

    fn is_subscribed(&self, subscription: SubscriptionId, id: DestinationId) -> bool {
        let lane = id.main_lane();
        let cursor = CursorId { lane, subscription };
        self.store.state().cursor(cursor).is_some()
    }
}
