//! Connects each socket to its session, from admission to the end.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Instant;

use super::admission::{Admission, ConnectionClass};
use super::connection::{ConnectionState, HTTP_TIMEOUT, Protocol, follow_http, follow_session};
use super::dialer::Dialer;
use super::greeting;
use crate::admin::{AdminService, Response, Status};
use crate::broker::{Broker, ClientState, ConnectionId, Event, Seen, Warnings};
use crate::config::format_duration;
use crate::protocol::http::{self, HttpStep};
use crate::protocol::{Flow, Output};
use crate::reactor::{Arrival, Controls, Ending, Handler, SocketId};
use crate::store::Revision;
use crate::time::{Now, SystemClock};

/// What the server keeps about its connections as a whole.
pub(super) struct Services {
    pub clock: SystemClock,
    pub admin: AdminService,
    pub dialer: Dialer,
    pub admission: Admission,
    /// The connections that wait until the store is no longer congested.
    pub throttled: Vec<SocketId>,
    pub warnings: Warnings,
}

/// The reactor's owner, for one turn.
pub(super) struct ConnectionHandler<'a> {
    pub services: &'a mut Services,
    pub broker: &'a mut Broker,
    pub now: Now,
}

impl ConnectionHandler<'_> {
    /// Gives the connection its protocol once `input` tells which, unless it is refused.
    fn greet(
        &mut self,
        id: SocketId,
        state: &mut ConnectionState,
        input: &[u8],
        Controls {
            output,
            certificate_subject,
            ..
        }: &mut Controls,
    ) {
        let Some(greeting) = greeting::recognise(input) else {
            return;
        };
        if let Err(cause) = state.choose_protocol(
            ConnectionId(id.0),
            greeting,
            certificate_subject.take(),
            self.broker.config(),
        ) {
            self.warn(state.peer, &cause);
            // A browser shows this answer, and any other client fails on it at once.
            http::refuse(
                &Response::error(Status::BAD_REQUEST, &cause),
                output,
                self.now,
            );
        } else if state.class == ConnectionClass::Rejected {
            self.evict(state, &self.services.admission.shortage(), output);
        }
    }

    fn warn(&mut self, peer: SocketAddr, cause: &str) {
        let warning = format_args!("closing the connection from {peer}: {cause}");
        self.services.warnings.log("connections", warning, self.now);
    }

    fn evict(&mut self, state: &mut ConnectionState, cause: &str, output: &mut Output) {
        self.warn(state.peer, cause);
        if let Some(driver) = state.driver() {
            driver.on_event(Event::Evicted(cause), Revision::default(), output);
        }
        output.closing = true;
    }

    /// Why the connection ends, if that is worth a warning.
    fn close_reason(&self, state: &ConnectionState, ending: &Ending) -> Option<String> {
        match ending {
            Ending::Overdue if state.class != ConnectionClass::Operator => {
                let limit = format_duration(self.broker.config().limits.login_timeout);
                Some(format!("no login within {limit} (limits.login_timeout)"))
            }
            Ending::Silent => Some("the client's heartbeats have stopped".to_owned()),
            Ending::Stalled => {
                Some("it stalled while limits.max_buffered_bytes was reached".to_owned())
            }
            Ending::Failed(cause) if cause.kind() == ErrorKind::InvalidData => {
                Some(cause.to_string())
            }
            _ => {
                log::debug!("the connection from {} ended: {ending:?}", state.peer);
                None
            }
        }
    }
}

impl Handler<ConnectionState> for ConnectionHandler<'_> {
    fn admit(&mut self, arrival: &Arrival, controls: &mut Controls) -> Option<ConnectionState> {
        let Some(class) = self.services.admission.admit(arrival) else {
            self.warn(arrival.peer, "too many connections");
            return None;
        };
        let is_operator = class == ConnectionClass::Operator;
        let timeout = if is_operator {
            HTTP_TIMEOUT
        } else {
            self.broker.config().limits.login_timeout
        };
        controls.deadline = Instant::now().checked_add(timeout);
        Some(ConnectionState {
            peer: arrival.peer,
            class,
            protocol: None,
        })
    }

    fn receive(
        &mut self,
        id: SocketId,
        state: &mut ConnectionState,
        input: &[u8],
        controls: &mut Controls,
    ) -> usize {
        if state.protocol.is_none() {
            self.greet(id, state, input, controls);
        }
        if controls.output.closing {
            return input.len();
        }
        let services = &mut *self.services;
        if let Some(Protocol::Http(session)) = &mut state.protocol {
            let (taken, step) = session.receive(
                input,
                &mut services.admin,
                self.broker,
                &mut controls.output,
                self.now,
            );
            if step != HttpStep::NeedsInput {
                services
                    .admission
                    .note_request(id, step == HttpStep::Responded);
            }
            follow_http(step, input.len() - taken, controls);
            return taken;
        }
        let Some(driver) = state.driver() else {
            return 0;
        };
        let (taken, flow) = driver.receive(input, self.broker, &mut controls.output, self.now);
        follow_session(&driver.session, flow, services.clock, controls);
        if flow == Flow::Throttled {
            services.throttled.push(id);
        }
        taken
    }

    fn resume_output(&mut self, _id: SocketId, state: &mut ConnectionState) {
        if let Some(driver) = state.driver() {
            driver.resume_output(self.broker, self.now);
        }
    }

    fn end(
        &mut self,
        id: SocketId,
        mut state: ConnectionState,
        ending: Ending,
        output: &mut Output,
    ) {
        if matches!(ending, Ending::Stopping) {
            if let Some(driver) = state.driver().filter(|_| !output.closing) {
                driver.session.on_stop(output);
            }
            return;
        }
        if let Some(cause) = self
            .close_reason(&state, &ending)
            .filter(|_| state.class != ConnectionClass::Link)
        {
            self.evict(&mut state, &cause, output);
        }
        match state.driver() {
            Some(driver) => driver.close(self.broker, output, self.now),
            // An operator's password may still be waiting to be checked.
            None => self
                .broker
                .client(&mut ClientState::new(ConnectionId(id.0)), self.now)
                .disconnect(Seen::All),
        }
        match state.protocol {
            Some(Protocol::Link(driver)) => {
                self.services
                    .dialer
                    .hang_up(id, driver.session, ending, self.broker, self.now)
            }
            _ => self.services.admission.release(id, state.class),
        }
    }
}
