//! What the server keeps for a connection, and how its session steers the reactor.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::admission::ConnectionClass;
use super::greeting::Greeting;
use crate::admin::Caller;
use crate::bridge::LinkSession;
use crate::broker::ConnectionId;
use crate::config::Config;
use crate::protocol::amqp::AmqpSession;
use crate::protocol::http::{HttpSession, HttpStep};
use crate::protocol::mqtt::MqttSession;
use crate::protocol::openwire::OpenWireSession;
use crate::protocol::stomp::StompSession;
use crate::protocol::websocket::WebSocketSession;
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
        certificate_subject: Option<String>,
        config: &Config,
    ) -> Result<(), String> {
        let peer = self.peer;
        if greeting == Greeting::Tls {
            return Err("TLS arrived on a port that speaks no TLS".into());
        }
        if self.class == ConnectionClass::Operator {
            if !matches!(greeting, Greeting::Http | Greeting::Other) {
                return Err(format!(
                    "{} arrived on a port that speaks HTTP",
                    greeting.name()
                ));
            }
            self.protocol = Some(Protocol::Http(Box::new(HttpSession::new(Caller {
                connection,
                peer,
                certificate_subject,
            }))));
            return Ok(());
        }
        let mut driver: Box<Driver<dyn Session>> = match greeting {
            Greeting::OpenWire => {
                Box::new(Driver::new(connection, peer, OpenWireSession::new(config)))
            }
            Greeting::Amqp => Box::new(Driver::new(connection, peer, AmqpSession::new(config))),
            Greeting::Mqtt => Box::new(Driver::new(connection, peer, MqttSession::new(config))),
            Greeting::Http => Box::new(Driver::new(connection, peer, WebSocketSession::default())),
            Greeting::Tls | Greeting::Other => {
                Box::new(Driver::new(connection, peer, StompSession::new(config)))
            }
        };
        driver.certify(certificate_subject);
        self.protocol = Some(Protocol::Messaging(driver));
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
    controls.held_input = session.held_input();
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
