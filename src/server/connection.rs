//! What the server keeps for a connection, and how its session steers the reactor.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::admission::ConnectionClass;
use super::greeting::Greeting;
use crate::admin::Caller;
use crate::bridge::LinkSession;
use crate::broker::ConnectionId;
use crate::config::Config;
use crate::protocol::http::{HttpSession, HttpStep};
use crate::protocol::openwire::OpenWireSession;
use crate::protocol::stomp::StompSession;
use crate::protocol::{Driver, Flow, Session};
use crate::reactor::{Controls, Intake};
use crate::time::SystemClock;

/// The time from the connection, or from a response, until the next request is complete.
pub(super) const HTTP_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct ConnectionState {
    pub peer: SocketAddr,
    pub class: ConnectionClass,
    /// It is `None` until the first bytes have told.
    pub protocol: Option<Protocol>,
}

pub(super) enum Protocol {
    Messaging(Box<Driver<dyn Session>>),
    Http(Box<HttpSession>),
    Link(Box<Driver<LinkSession>>),
}

impl ConnectionState {
    /// The error says what the client did wrong.
    pub fn choose_protocol(
        &mut self,
        connection: ConnectionId,
        greeting: Greeting,
        config: &Config,
    ) -> Result<(), String> {
        let peer = self.peer;
        let is_operator = self.class == ConnectionClass::Operator;
        let expected = if is_operator {
            "HTTP"
        } else {
            "OpenWire and STOMP"
        };
        let misplaced = |found| Err(format!("{found} arrived on a port that speaks {expected}"));
        self.protocol = Some(match greeting {
            Greeting::Tls => return Err("TLS arrived on a port that speaks no TLS".into()),
            Greeting::Http | Greeting::Other if is_operator => {
                Protocol::Http(Box::new(HttpSession::new(Caller { connection, peer })))
            }
            Greeting::OpenWire if is_operator => return misplaced("OpenWire"),
            Greeting::Unsupported(name) => return misplaced(name),
            Greeting::Http => return misplaced("HTTP"),
            Greeting::OpenWire => Protocol::Messaging(Box::new(Driver::new(
                connection,
                peer,
                OpenWireSession::new(config),
            ))),
            Greeting::Other => Protocol::Messaging(Box::new(Driver::new(
                connection,
                peer,
                StompSession::new(config),
            ))),
        });
        Ok(())
    }

    pub fn driver(&mut self) -> Option<&mut Driver<dyn Session>> {
        match self.protocol.as_mut()? {
            Protocol::Messaging(driver) => Some(driver.as_mut()),
            Protocol::Link(driver) => Some(driver.as_mut()),
            Protocol::Http(_) => None,
        }
    }
}

pub(super) fn follow_session(
    session: &dyn Session,
    flow: Flow,
    clock: SystemClock,
    controls: &mut Controls,
) {
    controls.intake = match flow {
        Flow::Open => Intake::Open,
        Flow::NextTurn => Intake::Busy,
        Flow::Waiting | Flow::Throttled => Intake::Paused,
    };
    controls.keep_alive = session.keep_alive();
    controls.wake_at = clock.instant_of(session.deadline());
    if session.is_logged_in() {
        controls.deadline = None;
    }
}

/// Pipelined requests get a turn each, since a small request can have a large response.
pub(super) fn follow_http(step: HttpStep, input_left: usize, controls: &mut Controls) {
    controls.intake = match step {
        HttpStep::Working => Intake::Busy,
        HttpStep::Responded if input_left > 0 => Intake::Busy,
        HttpStep::Responded | HttpStep::NeedsInput => Intake::Open,
    };
    match step {
        HttpStep::Working => controls.deadline = None,
        HttpStep::Responded => controls.deadline = Some(Instant::now() + HTTP_TIMEOUT),
        HttpStep::NeedsInput => {}
    }
}
