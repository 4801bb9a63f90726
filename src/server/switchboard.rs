//! Connects each socket to its session, from admission to the end.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Instant;

use super::admission::{Admission, Seat};
use super::conversation::{self, Conversation, HTTP_PATIENCE, Protocol};
use super::dialer::Dialer;
use super::greeting;
use crate::admin::Desk;
use crate::broker::{Broker, ConnectionId, Event, Seen, Warnings};
use crate::config::{Config, format_duration};
use crate::protocol::{Context, Output, Session};
use crate::reactor::{Arrival, Ending, Handler, Link, SocketId};
use crate::time::{Now, SystemClock};

pub(super) struct Switchboard {
    pub broker: Broker,
    pub clock: SystemClock,
    /// The time at the start of this turn.
    pub now: Now,
    pub desk: Desk,
    pub dialer: Dialer,
    config: Config,
    admission: Admission,
    complaints: Warnings,
}

impl Switchboard {
    pub fn new(
        broker: Broker,
        config: Config,
        admission: Admission,
        dialer: Dialer,
        clock: SystemClock,
    ) -> Self {
        Self {
            dialer,
            broker,
            clock,
            now: clock.now(),
            desk: Desk::new(clock.now().wall),
            config,
            admission,
            complaints: Warnings::default(),
        }
    }

    /// Gives the conversation its protocol once `input` tells which, unless it is refused.
    fn greet(&mut self, conversation: &mut Conversation, input: &[u8], output: &mut Output) {
        let Some(greeting) = greeting::recognise(input) else {
            return;
        };
        match Protocol::choose(greeting, conversation.seat, &self.config) {
            Ok(protocol) => conversation.protocol = Some(protocol),
            Err(cause) => {
                self.complain(conversation.peer, &cause);
                return conversation::refuse_stranger(&cause, output);
            }
        }
        if conversation.seat == Seat::TurnedAway {
            self.evict(conversation, &self.admission.shortage(), output);
        }
    }

    fn complain(&mut self, peer: SocketAddr, cause: &str) {
        let warning = format_args!("closing the connection from {peer}: {cause}");
        self.complaints.log("connections", warning, self.now);
    }

    fn evict(&mut self, conversation: &mut Conversation, cause: &str, output: &mut Output) {
        self.complain(conversation.peer, cause);
        conversation.tell(Event::Evicted(cause), output);
        output.closing = true;
    }

    /// Why the connection ends, if that is worth a warning.
    fn grievance(&self, conversation: &Conversation, ending: Ending) -> Option<String> {
        match ending {
            Ending::Overdue if conversation.seat != Seat::Operator => {
                let limit = format_duration(self.config.limits.login_timeout);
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
                log::debug!(
                    "the connection from {} ended: {ending:?}",
                    conversation.peer
                );
                None
            }
        }
    }
}

impl Handler<Conversation> for Switchboard {
    fn admit(&mut self, arrival: &Arrival, link: &mut Link) -> Option<Conversation> {
        let Some(seat) = self.admission.seat(arrival) else {
            self.complain(arrival.peer, "too many connections");
            return None;
        };
        link.deadline = Instant::now().checked_add(match seat {
            Seat::Client | Seat::TurnedAway | Seat::Link => self.config.limits.login_timeout,
            Seat::Operator => HTTP_PATIENCE,
        });
        Some(Conversation {
            peer: arrival.peer,
            seat,
            protocol: None,
        })
    }

    fn receive(
        &mut self,
        id: SocketId,
        conversation: &mut Conversation,
        input: &[u8],
        link: &mut Link,
    ) -> usize {
        if conversation.protocol.is_none() {
            self.greet(conversation, input, &mut link.output);
        }
        let mut context = Context {
            broker: &mut self.broker,
            output: &mut link.output,
            connection: ConnectionId(id.0),
            peer: conversation.peer,
            now: self.now,
        };
        match &mut conversation.protocol {
            _ if context.output.closing => input.len(),
            None => 0,
            Some(Protocol::Messaging(session)) => {
                let taken = session.receive(input, &mut context);
                conversation::follow_session(session.as_ref(), link);
                taken
            }
            Some(Protocol::Link(session)) => {
                let taken = session.receive(input, &mut context);
                conversation::follow_session(session.as_ref(), link);
                taken
            }
            Some(Protocol::Http(session)) => {
                let (taken, step) = session.receive(input, &mut self.desk, &mut context);
                conversation::follow_http(step, input.len() - taken, link);
                taken
            }
        }
    }

    fn resume_output(&mut self, id: SocketId) {
        self.broker.resume_output(ConnectionId(id.0));
    }

    fn end(
        &mut self,
        id: SocketId,
        mut conversation: Conversation,
        ending: Ending,
        output: &mut Output,
    ) {
        if let Some(Protocol::Link(session)) = conversation.protocol {
            return self
                .dialer
                .hang_up(id, *session, ending, &mut self.broker, self.now);
        }
        if let Some(cause) = self.grievance(&conversation, ending) {
            self.evict(&mut conversation, &cause, output);
        }
        let connection = ConnectionId(id.0);
        self.broker.disconnect(connection, Seen::All, self.now);
        self.admission.vacate(conversation.seat);
    }
}
