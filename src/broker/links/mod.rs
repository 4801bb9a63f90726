//! The broker's side of its links: what each is owed, what arrives over it, and how it fares.

mod arrivals;
mod forwarders;
mod members;

use std::collections::BTreeSet;

pub use arrivals::{ENVELOPES, take_from_backbone, take_from_bridge, take_from_peer};
pub use forwarders::{admits, configure, forwarders_covering, offer_to_forwarders};
pub use members::{add_durable_everywhere, without_member_names};

use super::core::Core;
use super::{Broker, ConnectionId, ConsumerSpec, Login, Refusal, consume, logins};
use crate::config::{LinkKind, LinkSettings};
use crate::message::{Address, AddressKind, Timestamp};
use crate::store::catalog::Namespace;
use crate::store::{SubscriptionId, Tally};
use crate::time::Now;

/// How many messages a link may have unconfirmed from its topics, and again from its queues.
const WINDOW: u32 = 4096;

/// The attribute that keeps the links of a restored store closed.
const HELD: &str = "links_held";

/// A link's rank in [`Config::links`](crate::config::Config::links).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    /// The first attempt is under way.
    Connecting,
    Up,
    /// It is tried again and again.
    Down,
}

impl LinkState {
    pub fn word(self) -> &'static str {
        match self {
            Self::Connecting => "connecting",
            Self::Up => "up",
            Self::Down => "down",
        }
    }
}

pub struct Link {
    settings: LinkSettings,
    state: LinkState,
    since: Timestamp,
    last_error: Option<(Timestamp, String)>,
    sent: u64,
    received: u64,
    /// The subscription that is owed the messages of the link's topics.
    forwarder: SubscriptionId,
    incarnation: u64,
}

impl Link {
    pub fn settings(&self) -> &LinkSettings {
        &self.settings
    }

    pub fn state(&self) -> LinkState {
        self.state
    }

    /// When it came to be in its state.
    pub fn since(&self) -> Timestamp {
        self.since
    }

    /// It stays when the link is up again.
    pub fn last_error(&self) -> Option<&(Timestamp, String)> {
        self.last_error.as_ref()
    }

    /// The messages that the other side has confirmed since the broker started.
    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// The messages taken since the broker started, repeats aside.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// Tells the other side that this link's numbers start afresh.
    pub fn incarnation(&self) -> u64 {
        self.incarnation
    }

    pub(super) fn forwarder(&self) -> SubscriptionId {
        self.forwarder
    }

    fn queues(&self) -> impl Iterator<Item = &Address> {
        self.settings
            .send
            .iter()
            .filter(|pattern| pattern.kind == AddressKind::Queue)
    }

    /// Whether a message that came from `source` must not leave by this link. Members pass
    /// nothing on to members, since its origin sends it to them all.
    fn would_loop(&self, source: &str) -> bool {
        let bridge = source.strip_prefix(arrivals::BRIDGE_PREFIX);
        match self.settings.kind {
            LinkKind::Bridge => bridge == Some(&self.settings.name),
            LinkKind::Peer | LinkKind::Backbone => bridge.is_none(),
        }
    }
}

#[derive(Default)]
pub struct Links {
    all: Vec<Link>,
    are_held: bool,
}

impl Links {
    pub fn all(&self) -> &[Link] {
        &self.all
    }

    /// `None` if the forwarder's link is not configured, and its backlog is orphaned.
    pub fn forwarded_by(&self, forwarder: SubscriptionId) -> Option<&Link> {
        self.all.iter().find(|link| link.forwarder == forwarder)
    }

    pub fn are_held(&self) -> bool {
        self.are_held
    }

    pub fn count_sent(&mut self, id: LinkId) {
        self.all[id.0].sent += 1;
    }
}

pub fn set_held(core: &mut Core, are_held: bool) {
    core.links.are_held = are_held;
    core.store
        .set_attribute(Namespace::Broker, HELD, are_held.then_some(&[]));
}

pub fn restore_held(core: &mut Core) {
    core.links.are_held = core.store.attribute(Namespace::Broker, HELD).is_some();
}

/// The connections that carry links.
pub fn connections(core: &Core) -> Vec<ConnectionId> {
    core.links
        .all
        .iter()
        .flat_map(|link| core.consumers.readers(link.forwarder))
        .map(|consumer| consumer.connection())
        .collect()
}

/// What the other side has yet to confirm.
pub fn backlog_of(core: &Core, link: &Link) -> Tally {
    let matched = link
        .queues()
        .flat_map(|pattern| core.destinations.matching(pattern.borrowed()));
    let queues: BTreeSet<_> = matched
        .filter_map(|id| core.destinations[id].queue())
        .collect();
    queues
        .into_iter()
        .chain([link.forwarder])
        .map(|id| core.store.pending(id))
        .sum()
}

pub fn open(
    core: &mut Core,
    id: LinkId,
    connection: ConnectionId,
    login: Login,
) -> Result<(), Refusal> {
    logins::admit(core, connection, login, None)?;
    let link = &core.links.all[id.0];
    let queues: Vec<_> = link.queues().map(|queue| queue.name.as_str()).collect();
    let queues = queues.join(",");
    consume::open_forwarder(core, connection, link.forwarder, WINDOW);
    if !queues.is_empty() {
        consume::open_for_link(
            core,
            connection,
            ConsumerSpec::new(Address::queue(queues), WINDOW),
        )?;
    }
    let link = &mut core.links.all[id.0];
    link.state = LinkState::Up;
    link.since = core.now.wall;
    Ok(())
}

impl Broker {
    pub fn note_link_failure(&mut self, id: LinkId, cause: String, now: Now) {
        let link = &mut self.core.links.all[id.0];
        if std::mem::replace(&mut link.state, LinkState::Down) != LinkState::Down {
            link.since = now.wall;
        }
        link.last_error = Some((now.wall, cause));
    }
}
