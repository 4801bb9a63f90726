//! MQTT 3.1, 3.1.1 and 5. Only translation: sessions, wills and retained messages are the broker's.

pub mod codec;
mod connect;
mod connection;
mod inbound;
mod message;
mod names;
mod outbound;
mod packet_ids;
mod reason;
mod subscriptions;

use self::codec::*;
use self::connect::Connect;
use self::connection::Connection;
use self::reason::Reason;
use super::{Context, KeepAlive, Output, Session, Step};
use crate::auth::BAD_LOGIN;
use crate::broker::{self, Completion, Event, Refusal, RefusalKind, Seen};
use crate::config::Config;
use crate::time::Moment;

/// This is the most that a packet may take beside a message's payload.
const MAX_CONTROL_BYTES: usize = 512 << 10;
const MAX_REASON_BYTES: usize = 200;

pub struct MqttSession {
    phase: Phase,
    is_v5: bool,
    /// The client takes packets that are large enough for a reason in words.
    takes_reasons: bool,
    keep_alive: KeepAlive,
    max_message_bytes: usize,
}

enum Phase {
    AwaitingConnect,
    LoggingIn(Box<Connect>),
    Connected(Box<Connection>),
}

impl MqttSession {
    pub fn new(config: &Config) -> Self {
        Self {
            phase: Phase::AwaitingConnect,
            is_v5: false,
            takes_reasons: true,
            keep_alive: KeepAlive::default(),
            max_message_bytes: config.limits.max_message_bytes,
        }
    }

    /// Returns the packet's length, or `None` until it is whole.
    fn take_packet(
        &mut self,
        input: &[u8],
        context: &mut Context<'_>,
    ) -> Result<Option<usize>, Reason> {
        let Some((first, start, length)) = decode_head(input)? else {
            return Ok(None);
        };
        let is_publish = first & 0xf0 == PUBLISH && matches!(self.phase, Phase::Connected(_));
        let limit = MAX_CONTROL_BYTES
            + if is_publish {
                self.max_message_bytes
            } else {
                0
            };
        if length > limit {
            return Err(Reason::new(
                reason::TOO_LARGE,
                format!("a packet of {length} bytes is over the limit of {limit}"),
            ));
        }
        let Some(body) = input[start..].get(..length) else {
            return Ok(None);
        };
        match (&mut self.phase, first) {
            (Phase::Connected(connection), _) => {
                connection.receive(first, Reader(body), context)?
            }
            (_, CONNECT) => self.connect(Reader(body), context)?,
            _ => {
                return Err(Reason::new(
                    reason::PROTOCOL_ERROR,
                    "the first packet has to be CONNECT",
                ));
            }
        }
        Ok(Some(start + length))
    }

    fn connect(&mut self, mut reader: Reader<'_>, context: &mut Context<'_>) -> Result<(), Reason> {
        self.is_v5 = connect::read_version(&mut reader)?;
        let (connect, login) = Connect::read(reader, self.is_v5, self.max_message_bytes, context)?;
        self.takes_reasons = connect.terms.max_packet_bytes >= 2 * MAX_REASON_BYTES;
        self.keep_alive.drop_after = connect.keep_alive.map(|interval| interval * 3 / 2);
        self.phase = Phase::LoggingIn(Box::new(connect));
        match context.client.connect(login) {
            Ok(Completion::Pending) => {}
            outcome => self.on_finished(outcome.map(drop), context),
        }
        Ok(())
    }

    /// Ends the connection, and says why if its version and its phase allow that.
    fn fail(&mut self, reason: &Reason, output: &mut Output) {
        let mut text = Vec::new();
        if self.takes_reasons {
            put_property(
                &mut text,
                property::REASON_STRING,
                &[&reason.text[..reason.text.floor_char_boundary(MAX_REASON_BYTES)]],
            );
        }
        match (&self.phase, self.is_v5, reason.return_code()) {
            (Phase::Connected(_), true, _) => write_packet(
                &mut output.bytes,
                DISCONNECT,
                &[&[reason.code], &with_length(&text)],
            ),
            (_, true, _) => write_packet(
                &mut output.bytes,
                CONNACK,
                &[&[0, reason.code], &with_length(&text)],
            ),
            (Phase::Connected(_), false, _) | (_, false, None) => {}
            (_, false, Some(code)) => write_packet(&mut output.bytes, CONNACK, &[&[0, code]]),
        }
        output.closing = true;
    }

    fn connection(&self) -> Option<&Connection> {
        if let Phase::Connected(connection) = &self.phase {
            Some(connection)
        } else {
            None
        }
    }
}

impl Session for MqttSession {
    fn step(&mut self, input: &[u8], context: &mut Context<'_>) -> Step {
        match self.take_packet(input, context) {
            Ok(length) => length.map_or(Step::NeedMore, Step::Consumed),
            Err(reason) => {
                // Before MQTT 5 the client cannot be told, so the log is the only place that says
                // why.
                context.client.warn(format_args!(
                    "closing the MQTT connection from {}: {:.300?}",
                    context.peer, reason.text
                ));
                self.fail(&reason, context.output);
                Step::Consumed(input.len())
            }
        }
    }

    fn on_finished(&mut self, outcome: Result<(), Refusal>, context: &mut Context<'_>) {
        let connect = match std::mem::replace(&mut self.phase, Phase::AwaitingConnect) {
            Phase::LoggingIn(connect) => connect,
            // Only a DISCONNECT is pending once the client has logged in.
            connected => {
                (self.phase, context.output.closing) = (connected, true);
                return;
            }
        };
        let bad_login = |refusal: Refusal| match refusal.kind {
            RefusalKind::Security if refusal.reason == BAD_LOGIN => {
                Reason::new(reason::BAD_PASSWORD, refusal.reason)
            }
            RefusalKind::Invalid => Reason::new(reason::BAD_CLIENT_ID, refusal.reason),
            _ => refusal.into(),
        };
        match outcome
            .map_err(bad_login)
            .and_then(|()| connect.accept(context))
        {
            Ok(connection) => self.phase = Phase::Connected(Box::new(connection)),
            Err(reason) => self.fail(&reason, context.output),
        }
    }

    fn on_event(&mut self, event: Event<'_>, output: &mut Output) {
        let outcome = match (event, &mut self.phase) {
            (Event::Evicted(broker::TAKEN_OVER), _) => {
                Err(Reason::new(reason::TAKEN_OVER, broker::TAKEN_OVER))
            }
            (Event::Evicted(cause), Phase::Connected(_)) => {
                Err(Reason::new(reason::ADMINISTRATIVE_ACTION, cause))
            }
            (Event::Evicted(cause), _) => Err(Reason::new(reason::QUOTA_EXCEEDED, cause)),
            (Event::Delivery(delivery), Phase::Connected(connection)) => {
                return connection.deliver(delivery, &mut output.bytes);
            }
            (Event::Resolved(ticket, outcome), Phase::Connected(connection)) => connection
                .inbound
                .resolve(ticket, outcome, &mut output.bytes),
            _ => Ok(()),
        };
        if let Err(reason) = outcome {
            self.fail(&reason, output);
        }
    }

    fn on_stop(&mut self, output: &mut Output) {
        self.fail(&Reason::new(reason::SHUTTING_DOWN, super::STOPPING), output);
    }

    fn has_room(&self) -> bool {
        self.connection().is_some_and(Connection::has_room)
    }

    fn deadline(&self) -> Moment {
        self.connection()
            .map_or(Moment::NEVER, Connection::deadline)
    }

    fn on_timeout(&mut self, context: &mut Context<'_>) {
        if let Phase::Connected(connection) = &mut self.phase {
            connection.catch_up(context);
        }
    }

    fn on_close(&mut self, context: &mut Context<'_>) -> Seen {
        if let Phase::Connected(connection) = &mut self.phase {
            connection.leave(context);
        }
        Seen::All
    }

    fn is_logged_in(&self) -> bool {
        self.connection().is_some()
    }

    fn keep_alive(&self) -> KeepAlive {
        self.keep_alive
    }
}
