//! What the server keeps for a connection, and how its session steers the reactor.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::admission::Seat;
use super::greeting::Greeting;
use crate::admin::{Response, Status};
use crate::bridge::LinkSession;
use crate::broker::{ConnectionId, Event, Outlet};
use crate::config::Config;
use crate::protocol::http::{self, HttpSession, Step};
use crate::protocol::openwire::OpenWireSession;
use crate::protocol::stomp::StompSession;
use crate::protocol::{Output, Session};
use crate::reactor::{Intake, Link, Reactor, SocketId};

/// From the connection or a response until the next request is complete.
pub(super) const HTTP_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Conversation {
    pub peer: SocketAddr,
    pub seat: Seat,
    /// `None` until the first bytes have told.
    pub protocol: Option<Protocol>,
}

pub(super) enum Protocol {
    Messaging(Box<dyn Session + Send>),
    Http(HttpSession),
    Link(Box<LinkSession>),
}

impl Protocol {
    /// The error says what the client did wrong.
    pub fn choose(greeting: Greeting, seat: Seat, config: &Config) -> Result<Self, String> {
        let (found, expected) = match (greeting, seat) {
            (Greeting::Tls, _) => ("TLS", "no TLS"),
            (Greeting::Http | Greeting::Other, Seat::Operator) => {
                return Ok(Self::Http(HttpSession::default()));
            }
            (Greeting::OpenWire, Seat::Operator) => ("OpenWire", "HTTP"),
            (Greeting::Unsupported(name), Seat::Operator) => (name, "HTTP"),
            (Greeting::OpenWire, _) => {
                return Ok(Self::Messaging(Box::new(OpenWireSession::new(config))));
            }
            (Greeting::Other, _) => {
                return Ok(Self::Messaging(Box::new(StompSession::new(config))));
            }
            (Greeting::Http, _) => ("HTTP", "OpenWire and STOMP"),
            (Greeting::Unsupported(name), _) => (name, "OpenWire and STOMP"),
        };
        Err(format!("{found} arrived on a port that speaks {expected}"))
    }
}

impl Conversation {
    /// Passes an event to a messaging session, and returns that session.
    pub fn tell(&mut self, event: Event<'_>, output: &mut Output) -> Option<&dyn Session> {
        let session: &mut dyn Session = match self.protocol.as_mut()? {
            Protocol::Messaging(session) => session.as_mut(),
            Protocol::Link(session) => session.as_mut(),
            Protocol::Http(_) => return None,
        };
        session.handle(event, output);
        Some(session)
    }
}

/// Answers in HTTP, which a browser shows and which any other client fails on at once.
pub(super) fn refuse_stranger(cause: &str, output: &mut Output) {
    http::refuse(&Response::error(Status::BAD_REQUEST, cause), output);
}

pub(super) fn follow_session(session: &dyn Session, link: &mut Link) {
    link.intake = if session.is_waiting() {
        Intake::Paused
    } else {
        Intake::Open
    };
    link.keep_alive = session.keep_alive();
    if session.is_logged_in() {
        link.deadline = None;
    }
}

/// Pipelined requests get a turn each, since a small request can have a large response.
pub(super) fn follow_http(step: Step, input_left: usize, link: &mut Link) {
    link.intake = match step {
        Step::Working => Intake::Busy,
        Step::Responded if input_left > 0 => Intake::Busy,
        Step::Responded | Step::NeedsInput => Intake::Open,
    };
    match step {
        Step::Working => link.deadline = None,
        Step::Responded => link.deadline = Some(Instant::now() + HTTP_PATIENCE),
        Step::NeedsInput => {}
    }
}

impl Outlet for Reactor<Conversation> {
    fn has_room(&mut self, connection: ConnectionId) -> bool {
        Reactor::has_room(self, SocketId(connection.0))
    }

    fn send(&mut self, connection: ConnectionId, event: Event<'_>) {
        let id = SocketId(connection.0);
        if let Event::Delivery(_) = event {
            return self.deliver(id, |conversation, output| {
                conversation.tell(event, output);
            });
        }
        self.update(id, |conversation, link| {
            let is_last = matches!(event, Event::Evicted(_));
            if let Some(session) = conversation.tell(event, &mut link.output) {
                follow_session(session, link);
            }
            link.output.closing |= is_last;
        });
    }

    fn hold(&mut self, connection: ConnectionId) {
        Reactor::hold(self, SocketId(connection.0));
    }
}
