//! AMQP 1.0, as JMS clients speak it. Only translation: every messaging rule is the broker's.
//!
//! This file has the headers, SASL, `open` and `close`. What lies between is [`Connection`]'s.

mod attach;
mod channel;
pub mod codec;
mod connection;
mod consuming;
mod error;
mod message;
mod producing;
mod terminus;

use std::time::Duration;

use self::codec::*;
use self::connection::Connection;
use self::error::Error;
use super::{Context, KeepAlive, Output, Session, Step};
use crate::broker::{Completion, Event, Login, Refusal, RefusalKind, Seen};
use crate::config::Config;

const MAX_FRAME_BYTES: usize = 1 << 20;
const MAX_FRAME_BYTES_BEFORE_OPEN: usize = 64 << 10;
/// The specification lets no peer ask for less.
const MIN_FRAME_BYTES: usize = 512;
/// Half of this is announced, as the specification advises.
const MAX_SILENCE: Duration = Duration::from_secs(120);
const MIN_BEAT: Duration = Duration::from_millis(30);
const SOLE_CONNECTION: &str = "sole-connection-for-container";
const CAPABILITIES: &[&str] = &[
    "ANONYMOUS-RELAY",
    "DELAYED_DELIVERY",
    "SHARED-SUBS",
    SOLE_CONNECTION,
];

pub struct AmqpSession {
    phase: Phase,
    /// The user and the password that SASL has given, until the login at `open`.
    credentials: Option<(String, String)>,
    has_passed_sasl: bool,
    keep_alive: KeepAlive,
    container_id: String,
    max_message_bytes: usize,
}

enum Phase {
    Header,
    Sasl,
    /// The password is being checked.
    Authenticating,
    AwaitingOpen,
    LoggingIn(Box<Connection>),
    Open(Box<Connection>),
    /// The peer has sent `close`, and its sends that wait for room are being finished.
    Closing(Box<Connection>),
}

impl AmqpSession {
    pub fn new(config: &Config) -> Self {
        Self {
            phase: Phase::Header,
            credentials: None,
            has_passed_sasl: false,
            keep_alive: KeepAlive::default(),
            container_id: config.name.clone().unwrap_or_else(|| "restante".into()),
            max_message_bytes: config.limits.max_message_bytes,
        }
    }

    fn greet(&mut self, header: [u8; 8], output: &mut Output) {
        if header == SASL_HEADER && !self.has_passed_sasl {
            output.bytes.extend(SASL_HEADER);
            write_frame(&mut output.bytes, 0, SASL_MECHANISMS, |fields| {
                _ = fields.symbols(&["PLAIN", "ANONYMOUS"])
            });
            self.phase = Phase::Sasl;
        } else {
            // A peer that asks for another version is shown ours, and hung up on.
            output.bytes.extend(PLAIN_HEADER);
            output.closing = header != PLAIN_HEADER;
            self.phase = Phase::AwaitingOpen;
        }
    }

    fn receive(&mut self, frame: &Frame<'_>, context: &mut Context<'_>) -> Result<(), Error> {
        let performative = frame.performative;
        match (&mut self.phase, performative.descriptor) {
            _ if performative.is_null() => Ok(()),
            (Phase::Sasl, Some(SASL_INIT | SASL_RESPONSE)) if frame.is_sasl => {
                self.authenticate(performative, context)
            }
            (Phase::AwaitingOpen, Some(OPEN)) => self.open(performative, context),
            (Phase::Open(connection), Some(CLOSE)) => {
                connection.confirm_accepted(&mut context.output.bytes);
                match (
                    context.client.finish_sends(),
                    std::mem::replace(&mut self.phase, Phase::AwaitingOpen),
                ) {
                    (Completion::Pending, Phase::Open(connection)) => {
                        self.phase = Phase::Closing(connection)
                    }
                    _ => close_in_order(context),
                }
                Ok(())
            }
            (Phase::Open(connection), _) => connection.receive(frame, context),
            _ => Err(Error::out_of_turn("a frame has come before its turn")),
        }
    }

    /// The password is tried at once, since Qpid JMS holds `open` back until it knows its client
    /// ID.
    fn authenticate(
        &mut self,
        performative: Item<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Error> {
        let [first, second] = performative.fields()?;
        let (is_plain, response) = if performative.is(SASL_INIT) {
            (first.text() == Some("PLAIN"), second)
        } else {
            (true, first)
        };
        if is_plain && response.is_null() {
            write_frame(&mut context.output.bytes, 0, SASL_CHALLENGE, |fields| {
                _ = fields.binary(&[])
            });
            return Ok(());
        }
        let mut parts = str::from_utf8(response.data)
            .unwrap_or_default()
            .splitn(3, '\0')
            .skip(1)
            .map(str::to_owned);
        self.credentials = parts.next().zip(parts.next()).filter(|_| is_plain);
        self.phase = Phase::Authenticating;
        let login = self.login(context);
        self.conclude_when_done(context.client.connect(login), context);
        Ok(())
    }

    fn open(&mut self, open: Item<'_>, context: &mut Context<'_>) -> Result<(), Error> {
        let [
            container_id,
            _,
            max_frame,
            _,
            idle_time_out,
            _,
            _,
            _,
            desired,
        ] = open.fields()?;
        let max_frame = max_frame.uint().map_or(MAX_FRAME_BYTES, |size| {
            (size as usize).clamp(MIN_FRAME_BYTES, MAX_FRAME_BYTES)
        });
        let send_after = idle_time_out
            .unsigned()
            .filter(|millis| *millis > 0)
            .map(|millis| Duration::from_millis(millis / 3).max(MIN_BEAT));
        self.keep_alive = KeepAlive {
            send_after,
            beat: EMPTY_FRAME,
            drop_after: Some(MAX_SILENCE),
        };
        let login = Login {
            client_id: container_id
                .text()
                .filter(|id| !id.is_empty())
                .map(Into::into),
            claims_client_id_late: !desired.has_symbol(SOLE_CONNECTION),
            ..self.login(context)
        };
        self.credentials = None;
        self.phase = Phase::LoggingIn(Box::new(Connection::new(max_frame, self.max_message_bytes)));
        if self.has_passed_sasl {
            context.client.log_out_to_log_in();
        }
        self.conclude_when_done(context.client.connect(login), context);
        Ok(())
    }

    fn login(&self, context: &Context<'_>) -> Login {
        let (user, password) = self.credentials.clone().unzip();
        Login {
            protocol: "amqp",
            peer: Some(context.peer),
            user,
            password,
            ..Login::default()
        }
    }

    fn conclude_when_done(
        &mut self,
        outcome: Result<Completion, Refusal>,
        context: &mut Context<'_>,
    ) {
        if outcome != Ok(Completion::Pending) {
            self.on_finished(outcome.map(drop), context);
        }
    }

    fn write_open(&self, has_failed: bool, out: &mut Vec<u8>) {
        write_frame(out, 0, OPEN, |fields| {
            fields
                .string(&self.container_id)
                .null()
                .uint(MAX_FRAME_BYTES as u32)
                .ushort(connection::MAX_CHANNEL)
                .uint(MAX_SILENCE.as_millis() as u32 / 2);
            fields
                .null()
                .null()
                .symbols(CAPABILITIES)
                .null()
                .map(|properties| {
                    properties
                        .symbol("product")
                        .string("Restante")
                        .symbol("version")
                        .string(env!("CARGO_PKG_VERSION"));
                    properties
                        .symbol("topic-prefix")
                        .string("topic://")
                        .symbol("queue-prefix")
                        .string("queue://");
                    if has_failed {
                        properties
                            .symbol("amqp:connection-establishment-failed")
                            .bool(true);
                    }
                });
        });
    }

    /// Ends the connection with an error, in whatever way its phase allows.
    fn fail(&mut self, error: &Error, output: &mut Output) {
        let out = &mut output.bytes;
        match self.phase {
            Phase::Sasl | Phase::Authenticating => {
                write_frame(out, 0, SASL_OUTCOME, |fields| _ = fields.ubyte(1))
            }
            Phase::Open(_) | Phase::Closing(_) => {
                write_frame(out, 0, CLOSE, |fields| _ = Error::write(fields, error))
            }
            Phase::Header | Phase::AwaitingOpen | Phase::LoggingIn(_) => {
                if matches!(self.phase, Phase::Header) {
                    out.extend(PLAIN_HEADER);
                }
                self.write_open(true, out);
                write_frame(out, 0, CLOSE, |fields| _ = Error::write(fields, error));
            }
        }
        output.closing = true;
    }
}

/// A client says which messages its application has seen before it closes, so the rest were only
/// prefetched.
fn close_in_order(context: &mut Context<'_>) {
    context.client.disconnect(Seen::Nothing);
    write_frame(&mut context.output.bytes, 0, CLOSE, |_| {});
    context.output.closing = true;
}

impl Session for AmqpSession {
    fn step(&mut self, input: &[u8], context: &mut Context<'_>) -> Step {
        if matches!(self.phase, Phase::Header) {
            let Some(header) = input.first_chunk() else {
                return Step::NeedMore;
            };
            self.greet(*header, context.output);
            return Step::Consumed(header.len());
        }
        let limit = if matches!(self.phase, Phase::Open(_)) {
            MAX_FRAME_BYTES
        } else {
            MAX_FRAME_BYTES_BEFORE_OPEN
        };
        let outcome = Frame::decode(input, limit)
            .map_err(Error::from)
            .and_then(|frame| {
                frame
                    .map(|frame| self.receive(&frame, context).map(|()| frame.size))
                    .transpose()
            });
        if let (Phase::Open(connection), Ok(None) | Err(_)) = (&mut self.phase, &outcome) {
            connection.confirm_accepted(&mut context.output.bytes);
        }
        match outcome {
            Ok(size) => size.map_or(Step::NeedMore, Step::Consumed),
            Err(error) => {
                log::debug!("closing {}: {:?}", context.peer, error.description);
                self.fail(&error, context.output);
                Step::Consumed(input.len())
            }
        }
    }

    fn on_finished(&mut self, outcome: Result<(), Refusal>, context: &mut Context<'_>) {
        let out = &mut context.output.bytes;
        match (
            std::mem::replace(&mut self.phase, Phase::AwaitingOpen),
            outcome,
        ) {
            (Phase::Authenticating, outcome) => {
                // A client gives up for good after a failed authentication, but not after a passing
                // error.
                let code = outcome.as_ref().map_or_else(
                    |refusal| {
                        if refusal.kind == RefusalKind::Security {
                            1
                        } else {
                            4
                        }
                    },
                    |()| 0,
                );
                write_frame(out, 0, SASL_OUTCOME, |fields| _ = fields.ubyte(code));
                (self.phase, self.has_passed_sasl, context.output.closing) =
                    (Phase::Header, outcome.is_ok(), outcome.is_err());
            }
            (Phase::LoggingIn(connection), Ok(())) => {
                self.write_open(false, out);
                self.phase = Phase::Open(connection);
            }
            (Phase::LoggingIn(_), Err(refusal)) => self.fail(&refusal.into(), context.output),
            (Phase::Open(mut connection), outcome) => {
                connection.finish_discharge(outcome, out);
                self.phase = Phase::Open(connection);
            }
            _ => close_in_order(context),
        }
    }

    fn on_event(&mut self, event: Event<'_>, output: &mut Output) {
        let out = &mut output.bytes;
        match (event, &mut self.phase) {
            (Event::Evicted(reason), _) => {
                self.fail(&Error::new("amqp:connection:forced", reason), output)
            }
            (Event::Delivery(delivery), Phase::Open(connection)) => {
                connection.deliver(delivery, out)
            }
            (Event::Drained(consumer), Phase::Open(connection)) => {
                connection.finish_drain(consumer, out)
            }
            (
                Event::Resolved(ticket, outcome),
                Phase::Open(connection) | Phase::Closing(connection),
            ) => connection.resolve(ticket, outcome, out),
            _ => {}
        }
    }

    fn on_stop(&mut self, output: &mut Output) {
        if let Phase::Open(_) = self.phase {
            self.on_event(Event::Evicted(super::STOPPING), output);
        }
    }

    fn has_room(&self) -> bool {
        matches!(&self.phase, Phase::Open(connection) if connection.has_room())
    }

    fn held_input(&self) -> usize {
        if let Phase::Open(connection) = &self.phase {
            connection.partial_bytes
        } else {
            0
        }
    }

    fn is_logged_in(&self) -> bool {
        self.has_passed_sasl || matches!(self.phase, Phase::Open(_))
    }

    fn keep_alive(&self) -> KeepAlive {
        if matches!(self.phase, Phase::Open(_) | Phase::Closing(_)) {
            self.keep_alive
        } else {
            KeepAlive::default()
        }
    }
}
