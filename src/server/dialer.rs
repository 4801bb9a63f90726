//! Keeps each link connected: looks its host up, connects, and tries again after a pause.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

use super::admission::Seat;
use super::conversation::{Conversation, Protocol, follow_session};
use crate::bridge::LinkSession;
use crate::broker::{Broker, ConnectionId, LinkId, LinkState};
use crate::config::{Config, Endpoint, LinkKind, LinkSettings};
use crate::protocol::{Context, Session};
use crate::reactor::lookup::Lookup;
use crate::reactor::{Ending, Link, Reactor, SocketId, tls};
use crate::time::Now;

/// The pause after a failure. It doubles with each that follows.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// For connecting, TLS and the login together.
const SETUP_LIMIT: Duration = Duration::from_secs(15);
const TICK: Duration = Duration::from_secs(1);
/// A connection that lasts this long has worked, even if it had nothing to carry.
const PROBATION: Duration = Duration::from_secs(30);
const MAX_CAUSE_CHARS: usize = 1024;

pub(super) struct Dialer {
    lines: Vec<Line>,
}

struct Line {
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
        let lines = config.links().enumerate().map(|(index, settings)| {
            let uses_tls = settings.address.iter().any(|endpoint| endpoint.tls);
            let tls = uses_tls.then(|| tls::client_config(settings.ca.as_deref()));
            Ok(Line {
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
        let lines = lines.collect::<io::Result<_>>()?;
        Ok(Self { lines })
    }

    /// How long the loop may sleep.
    pub fn patience(&self, reactor: &Reactor<Conversation>) -> Option<Duration> {
        let waits = self
            .lines
            .iter()
            .map(|line| match line.has_chores(reactor) {
                true => Duration::ZERO,
                false => line.due.saturating_duration_since(Instant::now()),
            });
        waits.min()
    }

    /// After the turn's reads, and before its writes.
    pub fn run(&mut self, reactor: &mut Reactor<Conversation>, broker: &mut Broker, now: Now) {
        for line in &mut self.lines {
            if let Err(cause) = line.advance(reactor, broker, now) {
                line.fail(&cause.to_string(), broker, now);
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
        broker.close_link(session.link, ConnectionId(socket.0), now);
        let cause = match ending {
            Ending::Stopping => return,
            Ending::Closed | Ending::Left => "the other side closed the connection".to_owned(),
            Ending::Failed(cause) => cause.to_string(),
            Ending::Silent => "the other side has gone silent".to_owned(),
            Ending::Overdue => format!("not connected and logged in within {SETUP_LIMIT:?}"),
            Ending::Stalled => "stalled while limits.max_buffered_bytes was reached".to_owned(),
        };
        self.lines[session.link.0].fail(&session.failure.unwrap_or(cause), broker, now);
    }
}

impl Line {
    fn advance(
        &mut self,
        reactor: &mut Reactor<Conversation>,
        broker: &mut Broker,
        now: Now,
    ) -> io::Result<()> {
        let is_due = self.due <= Instant::now();
        match &mut self.stage {
            &mut Stage::Connected { socket, .. } => {
                self.attend(socket, is_due, reactor, broker, now);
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
        reactor: &mut Reactor<Conversation>,
        broker: &Broker,
    ) -> io::Result<()> {
        let (endpoint, since) = (self.endpoint(), Instant::now());
        let peer = SocketAddr::new(address, endpoint.port);
        let mut link = Link {
            deadline: Some(since + SETUP_LIMIT),
            ..Link::default()
        };
        let session = LinkSession::new(self.id, broker, endpoint.tls, &mut link.output);
        let conversation = Conversation {
            peer,
            seat: Seat::Link,
            protocol: Some(Protocol::Link(Box::new(session))),
        };
        // NATS greets in the clear first.
        let starts_with_tls = endpoint.tls && self.settings.kind != LinkKind::Backbone;
        let tls = starts_with_tls.then(|| self.tls_session()).transpose()?;
        self.stage = Stage::Connected {
            socket: reactor.connect(peer, tls, conversation, link)?,
            since,
            carried: self.carried(broker),
        };
        self.due = since + TICK;
        Ok(())
    }

    fn attend(
        &mut self,
        socket: SocketId,
        is_due: bool,
        reactor: &mut Reactor<Conversation>,
        broker: &mut Broker,
        now: Now,
    ) {
        if !self.logged.is_up && broker.links()[self.id.0].state == LinkState::Up {
            self.logged.is_up = true;
            log::info!("the link to {} is up: {}", self.settings, self.endpoint());
        }
        if !is_due && !self.has_chores(reactor) {
            return;
        }
        let mut wants_tls = false;
        reactor.update(socket, |conversation, link| {
            let Some(Protocol::Link(session)) = &mut conversation.protocol else {
                return;
            };
            let mut context = Context {
                broker,
                output: &mut link.output,
                connection: ConnectionId(socket.0),
                peer: conversation.peer,
                now,
            };
            session.receive(&[], &mut context);
            if is_due {
                session.tick(&mut context);
                self.due = Instant::now() + TICK;
            }
            wants_tls = session.take_tls_request();
            follow_session(session.as_ref(), link);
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

    fn has_chores(&self, reactor: &Reactor<Conversation>) -> bool {
        let Stage::Connected { socket, .. } = self.stage else {
            return false;
        };
        let protocol = reactor.state(socket).and_then(|it| it.protocol.as_ref());
        matches!(protocol, Some(Protocol::Link(session)) if session.has_chores())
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
        link.sent + link.received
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
