//! Forwarders: the subscriptions that are owed what a link is to carry, whether it is up or not.

use std::collections::BTreeMap;

use super::{Link, LinkState, Links};
use crate::broker::core::Core;
use crate::broker::destinations::Destination;
use crate::broker::subscriptions::{self, Filter, Rule};
use crate::config::{Distribution, LinkKind, LinkSettings};
use crate::message::{Address, AddressKind, Message};
use crate::random;
use crate::store::catalog::{Forwarder, Subscription};
use crate::store::{DestinationId, Stamp, SubscriptionId};

fn carries(link: &LinkSettings, address: Address<&str>, spread: Option<Distribution>) -> bool {
    address.kind == AddressKind::Topic
        && match link.kind {
            LinkKind::Peer | LinkKind::Backbone => spread == Some(Distribution::Replicated),
            LinkKind::Bridge => link
                .send
                .iter()
                .any(|pattern| pattern.borrowed().covers(address)),
        }
}

fn is_carried(link: &Link, topic: &Destination) -> bool {
    carries(&link.settings, topic.address(), topic.policy().distributed)
}

/// Whether a subscription with this filter is owed the message. A forwarder keeps its cursor in a
/// topic that its link no longer carries, and still sends what it was owed before.
pub fn admits(
    links: &Links,
    filter: &Filter,
    topic: Option<&Destination>,
    message: &Message<'_>,
    stamp: Stamp,
) -> bool {
    let Rule::Forwarder(link) = filter.rule() else {
        return filter.admits(message, stamp, topic.map(Destination::address));
    };
    let link = &links.all[*link];
    let is_wanted =
        topic.is_none_or(|topic| stamp <= topic.policy_since() || is_carried(link, topic));
    is_wanted
        && !message
            .forwarded_by
            .is_some_and(|source| link.would_loop(source))
}

/// Gives each configured link its forwarder. The backlog of a link that is not configured stays.
pub fn configure(core: &mut Core) {
    let stored = core
        .store
        .subscriptions_from(SubscriptionId(0))
        .filter_map(|(id, definition)| match definition {
            Subscription::Forwarder(it) => Some((it.link.clone(), (id, it.incarnation))),
            _ => None,
        });
    let mut stored: BTreeMap<_, _> = stored.collect();
    let earlier = std::mem::take(&mut core.links.all);
    for (index, settings) in Vec::from_iter(core.config.links().cloned())
        .into_iter()
        .enumerate()
    {
        let name = settings.to_string();
        let (forwarder, incarnation) = stored
            .remove(&name)
            .unwrap_or_else(|| create_forwarder(core, name));
        let state = LinkState::Connecting;
        let (sent, received) = earlier
            .iter()
            .find(|link| link.forwarder == forwarder)
            .map_or((0, 0), |link| (link.sent, link.received));
        core.links.all.push(Link {
            settings,
            state,
            since: core.now.wall,
            last_error: None,
            sent,
            received,
            forwarder,
            incarnation,
        });
        subscriptions::set_filter(core, forwarder, Some(Filter::for_forwarder(index)));
        extend_forwarder(
            core,
            index,
            &core.destinations.matching(Address::topic(">")),
        );
    }
    for (name, (id, _)) in stored {
        match core.store.pending(id).messages {
            0 => subscriptions::remove(core, id),
            _ if core
                .subscriptions
                .filter(id)
                .is_some_and(|it| matches!(it.rule(), Rule::FrozenAt(..))) => {}
            pending => {
                log::warn!(
                    "the link to {name} is not configured: the {pending} messages that wait for it stay, as \
                     orphaned, until it returns or an operator deletes them"
                );
                subscriptions::set_filter(
                    core,
                    id,
                    Some(Filter::frozen(None, core.store.last_stamp())),
                );
            }
        }
    }
}

/// For a destination that is about to be created.
pub fn forwarders_covering(
    core: &Core,
    address: Address<&str>,
) -> impl Iterator<Item = SubscriptionId> {
    let spread = move || core.config.destination_policy(address, &[]).distributed;
    let covering = core
        .links
        .all
        .iter()
        .filter(move |link| carries(&link.settings, address, spread()));
    covering.map(|link| link.forwarder)
}

/// The destination is new, or its policy has changed.
pub fn offer_to_forwarders(core: &mut Core, id: DestinationId) {
    for index in 0..core.links.all.len() {
        extend_forwarder(core, index, &[id]);
    }
}

fn create_forwarder(core: &mut Core, link: String) -> (SubscriptionId, u64) {
    let incarnation = random::number();
    let definition = Subscription::Forwarder(Box::new(Forwarder { link, incarnation }));
    (
        core.store.create_subscription(&definition, &[]),
        incarnation,
    )
}

/// Subscribes a link to those of `candidates` that it carries, unless it already is.
fn extend_forwarder(core: &mut Core, index: usize, candidates: &[DestinationId]) {
    let link = &core.links.all[index];
    let forwarder = link.forwarder;
    let is_missing = |id: &DestinationId| {
        is_carried(link, &core.destinations[*id])
            && core
                .store
                .cursor(id.main_lane().cursor(forwarder))
                .is_none()
    };
    let missing: Vec<_> = candidates.iter().copied().filter(is_missing).collect();
    if !missing.is_empty() {
        let definition = core
            .store
            .subscription(forwarder)
            .expect("a link has its forwarder")
            .clone();
        core.store
            .define_subscription(forwarder, &definition, &missing);
        missing
            .into_iter()
            .for_each(|id| subscriptions::note_attached(core, forwarder, id));
    }
}
