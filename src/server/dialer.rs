//! Keeps each link connected: looks its host up, connects, and tries again after a pause.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

use super::admission::ConnectionClass;
use super::connection::{ConnectionState, Protocol};
use crate::bridge::LinkSession;
use crate::broker::{Broker, ConnectionId, LinkId, LinkState};
use crate::config::{Config, Endpoint, LinkKind, LinkSettings};
use crate::protocol::{Driver, Output};
use crate::reactor::lookup::Lookup;
use crate::reactor::{Controls, Ending, Reactor, SocketId, tls};
use crate::time::Now;

/// The pause after a failure. It doubles with each that follows.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// For connecting, TLS and the login together.
const SETUP_LIMIT: Duration = Duration::from_secs(15);

/// A connection that lasts this long has worked, even if it had nothing to carry.
const PROBATION: Duration = Duration::from_secs(30);
const MAX_CAUSE_CHARS: usize = 1024;

pub(super) struct Dialer {
    links: Vec<LinkDialer>,
}

struct LinkDialer {
    id: LinkId,
    settings: LinkSettings,
    tls: Option<Arc<ClientConfig>>,
    stage: Stage,
    /// When the stage next needs attention.
    due: Instant,
    /// Which of the link's addresses is being tried.
    endpoint: usize,
    /// What its host resolved to, and has not been tried.
    candidates: VecDeque<IpAddr>,
    pause: Duration,
    /// A link that fails in the same way again and again is in the log once.
    logged: Logged,
}

enum Stage {
    Pausing,
    LookingUp(Lookup),
    Connected {
        socket: SocketId,
        since: Instant,
        /// What the link had sent and received before.
        carried: u64,
    },
}

#[derive(Default)]
struct Logged {
    is_up: bool,
    causes: Vec<String>,
}

impl Dialer {
    pub fn new(config: &Config) -> io::Result<Self> {
        let links = config.links().enumerate().map(|(index, settings)| {
            let uses_tls = settings.address.iter().any(|endpoint| endpoint.tls);
            let tls = uses_tls.then(|| tls::client_config(settings.ca.as_deref()));
            Ok(LinkDialer {
                id: LinkId(index),
                settings: settings.clone(),
                tls: tls.transpose()?,
                stage: Stage::Pausing,
                due: Instant::now(),
                endpoint: 0,
                candidates: VecDeque::new(),
                pause: SHORTEST_PAUSE,
                logged: Logged::default(),
            })
        });
        let links = links.collect::<io::Result<_>>()?;
        Ok(Self { links })
    }

    /// Takes over what a reload has prepared. Unless the links differ, they stay connected, and
    /// only trust the new authorities from their next connection on.
    pub fn succeed(
        &mut self,
        new: Self,
        has_new_links: bool,
        reactor: &mut Reactor<ConnectionState>,
    ) {
        if !has_new_links {
            return self
                .links
                .iter_mut()
                .zip(new.links)
                .for_each(|(link, new)| link.tls = new.tls);
        }
        for link in std::mem::replace(self, new).links {
            if let Stage::Connected { socket, .. } = link.stage {
                reactor.update(socket, |_, controls| controls.output.closing = true);
            }
        }
    }

    /// How long the loop may sleep.
    pub fn timeout(&self, broker: &Broker) -> Option<Duration> {
        let waiting = self
            .links
            .iter()
            .filter(|_| !broker.are_links_held())
            .filter(|link| !matches!(link.stage, Stage::Connected { .. }));
        waiting
            .map(|link| link.due.saturating_duration_since(Instant::now()))
            .min()
    }

    /// After the turn's reads, and before its writes.
    pub fn run(&mut self, reactor: &mut Reactor<ConnectionState>, broker: &mut Broker, now: Now) {
        if broker.are_links_held() {
            return;
        }
        for link in &mut self.links {
            if let Err(cause) = link.advance(reactor, broker) {
                link.fail(&cause.to_string(), broker, now);
            }
        }
    }

    /// A link's connection has ended.
    pub fn hang_up(
        &mut self,
        socket: SocketId,
        session: LinkSession,
        ending: Ending,
        broker: &mut Broker,
        now: Now,
    ) {
        let cause = match ending {
            Ending::Stopping => return,
            Ending::Closed | Ending::Left => "the other side closed the connection".to_owned(),
            Ending::Failed(cause) => cause.to_string(),
            Ending::Silent => "the other side has gone silent".to_owned(),
            Ending::Overdue => format!("not connected and logged in within {SETUP_LIMIT:?}"),
            Ending::Stalled => "stalled while limits.max_buffered_bytes was reached".to_owned(),
        };
        // A reload may have replaced the link.
        if let Some(link) = self.links.iter_mut().find(
            |link| matches!(link.stage, Stage::Connected { socket: own, .. } if own == socket),
        ) {
            link.fail(&session.failure.unwrap_or(cause), broker, now);
        }
    }
}

impl LinkDialer {
    fn advance(
        &mut self,
        reactor: &mut Reactor<ConnectionState>,
        broker: &Broker,
    ) -> io::Result<()> {
        let is_due = self.due <= Instant::now();
        match &mut self.stage {
            &mut Stage::Connected { socket, .. } => {
                self.attend(socket, reactor, broker);
                return Ok(());
            }
            _ if !is_due => return Ok(()),
            Stage::Pausing if !self.candidates.is_empty() => {}
            Stage::Pausing => match self.endpoint().host.parse() {
                Ok(address) => self.candidates.push_back(address),
                Err(_) => {
                    let lookup = Lookup::start(&self.endpoint().host).map_err(not_found)?;
                    self.stage = Stage::LookingUp(lookup);
                }
            },
            Stage::LookingUp(lookup) => {
                let found = lookup.outcome().map_err(not_found)?;
                self.candidates.extend(found.into_iter().flatten());
                self.due = Instant::now() + lookup.pause();
            }
        }
        match self.candidates.pop_front() {
            Some(address) => self.connect(address, reactor, broker),
            None => Ok(()),
        }
    }

    fn connect(
        &mut self,
        address: IpAddr,
        reactor: &mut Reactor<ConnectionState>,
        broker: &Broker,
    ) -> io::Result<()> {
        let (endpoint, since) = (self.endpoint(), Instant::now());
        let peer = SocketAddr::new(address, endpoint.port);
        let mut output = Output::default();
        let session = LinkSession::new(self.id, broker, endpoint.tls, &mut output);
        let controls = Controls {
            output,
            deadline: Some(since + SETUP_LIMIT),
            ..Controls::default()
        };
        let driver = Box::new(Driver::new(
            ConnectionId(reactor.next_id().0),
            peer,
            session,
        ));
        let state = ConnectionState {
            peer,
            class: ConnectionClass::Link,
            protocol: Some(Protocol::Link(driver)),
        };
        // NATS greets in the clear first.
        let starts_with_tls = endpoint.tls && self.settings.kind != LinkKind::Backbone;
        let tls = starts_with_tls.then(|| self.tls_session()).transpose()?;
        self.stage = Stage::Connected {
            socket: reactor.connect(peer, tls, state, controls)?,
            since,
            carried: self.carried(broker),
        };

        Ok(())
    }

    fn attend(
        &mut self,
        socket: SocketId,
        reactor: &mut Reactor<ConnectionState>,
        broker: &Broker,
    ) {
        if broker.links()[self.id.0].state() == LinkState::Up {
            if !std::mem::replace(&mut self.logged.is_up, true) {
                log::info!("the link to {} is up: {}", self.settings, self.endpoint());
            }
            return;
        }
        let mut wants_tls = false;
        reactor.update(socket, |state, _| {
            if let Some(Protocol::Link(driver)) = &mut state.protocol {
                wants_tls = driver.session.take_tls_request();
            }
        });
        if wants_tls {
            reactor.start_tls(socket, self.tls_session());
        }
    }

    fn fail(&mut self, cause: &str, broker: &mut Broker, now: Now) {
        if let Stage::Connected { since, carried, .. } = self.stage {
            let has_lasted = since.elapsed() > PROBATION;
            if has_lasted || self.carried(broker) > carried {
                self.pause = SHORTEST_PAUSE;
                self.candidates.clear();
            }
            if has_lasted {
                self.logged.causes.clear();
            }
        }
        let cause = format!("{}: {cause:.MAX_CAUSE_CHARS$}", self.endpoint());
        if self.logged.is_new(&cause) {
            log::warn!("the link to {} is down: {cause:?}", self.settings);
        }
        broker.note_link_failure(self.id, cause, now);
        if self.candidates.is_empty() {
            self.endpoint = (self.endpoint + 1) % self.settings.address.len();
        }
        self.stage = Stage::Pausing;
        self.due = Instant::now() + self.pause;
        self.pause = LONGEST_PAUSE.min(2 * self.pause);
    }

    fn tls_session(&self) -> io::Result<ClientConnection> {
        let config = self.tls.clone().ok_or(io::ErrorKind::Unsupported)?;
        let name = ServerName::try_from(self.endpoint().host.clone()).map_err(io::Error::other)?;
        ClientConnection::new(config, name).map_err(io::Error::other)
    }

    fn endpoint(&self) -> &Endpoint {
        &self.settings.address[self.endpoint]
    }

    fn carried(&self, broker: &Broker) -> u64 {
        let link = &broker.links()[self.id.0];
        link.sent() + link.received()
    }
}

impl Logged {
    const CAUSES_KEPT: usize = 8;

    fn is_new(&mut self, cause: &str) -> bool {
        if self.causes.iter().any(|known| known == cause) {
            return false;
        }
        self.causes.insert(0, cause.to_owned());
        self.causes.truncate(Self::CAUSES_KEPT);
        self.is_up = false;
        true
    }
}

fn not_found(cause: io::Error) -> io::Error {
    io::Error::other(format!("cannot look the host up: {cause}"))
}
