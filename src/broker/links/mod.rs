//! The broker's side of its links: what each is owed, what arrives over it, and how it fares.

mod arrivals;
mod forwarders;
mod members;

use std::fmt::Write;

pub use arrivals::ENVELOPES;

use super::{Broker, ConnectionId, ConsumerId, ConsumerSpec, Login, Refusal, Seen};
use crate::config::{LinkKind, LinkSettings};
use crate::message::{Address, AddressKind, Timestamp};
use crate::store::{SubscriptionId, Tally};
use crate::time::Now;

/// How many messages a link may have unconfirmed from its topics, and again from its queues.
const WINDOW: u32 = 4096;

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
    pub settings: LinkSettings,
    pub state: LinkState,
    pub since: Timestamp,
    /// Stays when the link is up again.
    pub last_error: Option<(Timestamp, String)>,
    /// Since the broker started: the messages that the other side has confirmed.
    pub sent: u64,
    /// Since the broker started, repeats aside.
    pub received: u64,
    /// Is owed the messages of the link's topics.
    forwarder: SubscriptionId,
    pub incarnation: u64,
    reader: Option<ConsumerId>,
}

impl Link {
    fn queues(&self) -> impl Iterator<Item = &Address> {
        let patterns = self.settings.send.iter();
        patterns.filter(|pattern| pattern.kind == AddressKind::Queue)
    }

    /// Whether a message that came from `source` must not leave by this link. Members pass
    /// nothing on to members, since its origin sends it to them all.
    fn turns_back(&self, source: &str) -> bool {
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
    /// Empty between messages, and kept for its capacity.
    sender: String,
}

impl Links {
    fn of(&self, forwarder: SubscriptionId) -> Option<&Link> {
        self.all.iter().find(|link| link.forwarder == forwarder)
    }

    /// The scratch text, holding `text`. It is to be put back.
    fn write_sender(&mut self, text: std::fmt::Arguments<'_>) -> String {
        let mut sender = std::mem::take(&mut self.sender);
        sender.clear();
        let _infallible = sender.write_fmt(text);
        sender
    }
}

impl Broker {
    /// In the order of their ids.
    pub fn links(&self) -> &[Link] {
        &self.links.all
    }

    /// What the other side has yet to confirm.
    pub fn backlog_of(&self, link: &Link) -> Tally {
        let patterns = link.queues().map(Address::borrowed);
        let queues: std::collections::BTreeSet<_> = patterns
            .flat_map(|pattern| self.destinations.matching(pattern))
            .filter_map(|id| self.destinations.get(id)?.queue)
            .collect();
        let subscriptions = queues.into_iter().chain([link.forwarder]);
        subscriptions.map(|id| self.store.state().pending(id)).sum()
    }

    /// The other side is ready. Deliveries go to `connection` from now on; those from topics come
    /// in log order, and only once they are flushed.
    pub fn open_link(
        &mut self,
        id: LinkId,
        connection: ConnectionId,
        login: Login,
        now: Now,
    ) -> Result<(), Refusal> {
        self.admit(connection, login, None, now);
        let link = &self.links.all[id.0];
        let queues: Vec<_> = link.queues().map(|queue| queue.name.as_str()).collect();
        let (queues, forwarder, name) = (queues.join(","), link.forwarder, &link.settings);
        let reader = self.read_forwarder(connection, forwarder, name.to_string(), WINDOW, now);
        if !queues.is_empty() {
            let spec = ConsumerSpec::new(Address::queue(queues), WINDOW);
            let consumer = self.consume(connection, spec, now)?;
            self.mark_forwarding(consumer);
        }
        let link = &mut self.links.all[id.0];
        (link.state, link.since, link.reader) = (LinkState::Up, now.wall, Some(reader));
        Ok(())
    }

    /// A link's connection has ended. What was unconfirmed has reached no application here.
    pub fn close_link(&mut self, id: LinkId, connection: ConnectionId, now: Now) {
        self.links.all[id.0].reader = None;
        self.disconnect(connection, Seen::Nothing, now);
    }

    pub fn note_link_failure(&mut self, id: LinkId, cause: String, now: Now) {
        let link = &mut self.links.all[id.0];
        if std::mem::replace(&mut link.state, LinkState::Down) != LinkState::Down {
            link.since = now.wall;
        }
        link.last_error = Some((now.wall, cause));
    }

    pub fn count_sent(&mut self, id: LinkId) {
        self.links.all[id.0].sent += 1;
    }
}
