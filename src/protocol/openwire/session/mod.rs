//! The broker's end of a connection. It translates, and leaves every JMS rule to the broker.
//!
//! A message's stamp goes out as its id's broker sequence, which clients hand back in acks and when
//! they close, so the session keeps nothing per message.

mod advisories;
mod connection;
mod consumers;
mod dialect;
mod producers;

#[cfg(test)]
mod tests;
mod transactions;

use std::collections::BTreeMap;
use std::time::Duration;

use log::{debug, warn};

use self::connection::Connection;
pub(super) use self::dialect::BEAT;
use self::dialect::Dialect;
use super::codec::{self, Command, Header, SIZE_BYTES, SendHead, TransactionId};
use crate::broker::{Completion, Event, Refusal, RefusalKind, Seen, Ticket};
use crate::config::Config;
use crate::message::Xid;

use crate::protocol::{Context, KeepAlive, Output, Session, Step};

/// The most that a frame may take if it is not a message, and a message's room for ids and headers.
const MAX_COMMAND_BYTES: usize = 256 * 1024;

/// A failover client reconnects the moment its socket closes, so a refused one is made to wait.
const REFUSED_LINGER: Duration = Duration::from_secs(2);

pub struct OpenWireSession {
    broker_name: String,
    max_message_bytes: usize,
    has_users: bool,
    dialect: Dialect,
    phase: Phase,
    /// The request that the broker has yet to finish.
    pending: Option<Request>,
    /// The client has removed its connection, which ends when the pending request does.
    farewell: Option<Seen>,
    deferred: BTreeMap<Ticket, Request>,
    /// What is still to come of a frame that is thrown away as it arrives.
    skipping: usize,
}

enum Phase {
    Greeting,
    /// Greeted, but not logged in, or no longer.
    Anonymous,
    LoggingIn(Connection),
    Connected(Connection),
    /// The login failed. Input is ignored, so that a failover client asks again on its next socket.
    Refused,
}

/// What it takes to answer a command.
#[derive(Clone, Copy)]
struct Request {
    header: Header,
    /// Refusals reach the client as XA errors.
    is_xa: bool,
}

/// How a command that was not refused is answered.
enum Answer {
    Done,
    Pending,
    Deferred(Ticket),
    Vote(i32),
    Prepared(Vec<Xid>),
}

impl From<()> for Answer {
    fn from((): ()) -> Self {
        Self::Done
    }
}

impl From<Completion> for Answer {
    fn from(completion: Completion) -> Self {
        match completion {
            Completion::Done => Self::Done,
            Completion::Pending => Self::Pending,
            Completion::Deferred(ticket) => Self::Deferred(ticket),
        }
    }
}

impl OpenWireSession {
    pub fn new(config: &Config) -> Self {
        Self {
            broker_name: config.name.as_deref().unwrap_or("restante").to_owned(),
            max_message_bytes: config.limits.max_message_bytes,
            has_users: !config.users.is_empty(),
            dialect: Dialect::default(),
            phase: Phase::Greeting,
            pending: None,
            farewell: None,
            deferred: BTreeMap::new(),
            skipping: 0,
        }
    }

    /// Deals with the start of `input`, and returns how many bytes that took, or `None` if it
    /// needs more.
    fn take_frame(&mut self, input: &[u8], context: &mut Context<'_>) -> Option<usize> {
        if self.skipping > 0 {
            let skipped = self.skipping.min(input.len());
            self.skipping -= skipped;
            return (skipped > 0).then_some(skipped);
        }
        let (size, frame) = codec::split_frame(input)?;
        let is_send = matches!(self.phase, Phase::Connected(_)) && SendHead::is_send(frame);
        let limit = MAX_COMMAND_BYTES + if is_send { self.max_message_bytes } else { 0 };
        if matches!(self.phase, Phase::Refused) {
            self.skipping = size;
        } else if size <= limit {
            self.serve_frame(frame.get(..size)?, context);
            return Some(SIZE_BYTES + size);
        } else if is_send {
            self.refuse_oversized(size, frame.get(..MAX_COMMAND_BYTES)?, context);
            self.skipping = size;
        } else if frame.is_empty() {
            // Its type decides the limit.
            return None;
        } else {
            let reason = format!("a command of {size} bytes is over the limit of {limit}");
            self.fail(frame, &reason, context);
        }
        Some(SIZE_BYTES)
    }

    fn serve_frame(&mut self, frame: &[u8], context: &mut Context<'_>) {
        let header = codec::peek_header(frame).unwrap_or_default();
        let served = match &codec::decode(frame, self.dialect.version) {
            Ok(command) => self.serve(header, command, context),
            Err(error) => Err(format!("cannot read an OpenWire frame: {error}")),
        };
        if let Err(reason) = served {
            self.fail(frame, &reason, context);
        }
    }

    /// An error breaks the protocol, and ends the connection.
    fn serve(
        &mut self,
        header: Header,
        command: &Command<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), String> {
        let outcome = match (command, &mut self.phase) {
            (Command::WireFormatInfo(info), Phase::Greeting) => {
                self.dialect = Dialect::negotiate(info)?;
                self.greet(context.output);
                return Ok(());
            }
            (_, Phase::Greeting) => return Err("the first frame must be a WireFormatInfo".into()),
            (Command::BrokerInfo(_), _) => {
                return Err("ActiveMQ's networks of brokers are not supported".into());
            }
            (Command::KeepAliveInfo(_), _) => {
                if header.response_required {
                    context.output.bytes.extend_from_slice(dialect::BEAT);
                }
                return Ok(());
            }
            (Command::ShutdownInfo(_), _) => {
                context.output.closing = true;
                Ok(Answer::Done)
            }
            (
                Command::Null(_)
                | Command::ControlCommand(_)
                | Command::FlushCommand(_)
                | Command::ConnectionControl(_),
                _,
            ) => Ok(Answer::Done),
            (Command::ConnectionInfo(info), Phase::Anonymous) => {
                let now = context.client.now().mono;
                self.phase = Phase::LoggingIn(Connection::new(info, self.dialect, now));
                connection::log_in(info, context).map(Answer::from)
            }
            (Command::RemoveInfo(info), Phase::Connected(_)) if connection::is_farewell(info) => {
                let (seen, completion) = (connection::seen(info), context.client.finish_sends());
                if completion == Completion::Done {
                    self.log_out(seen, context)
                } else {
                    self.farewell = Some(seen)
                }
                Ok(completion.into())
            }
            (Command::RemoveInfo(_), Phase::Anonymous) => Ok(Answer::Done),
            (_, Phase::Connected(connection)) => connection.serve(command, context),
            _ => Err(RefusalKind::IllegalState.because("a ConnectionInfo has to come first")),
        };
        let is_xa = matches!(command, Command::TransactionInfo(info)
            if matches!(info.transaction, Some(TransactionId::Xa(_))));
        self.conclude(Request { header, is_xa }, outcome, context);
        Ok(())
    }

    fn greet(&mut self, output: &mut Output) {
        // Text can double on its way out, when STOMP sent it full of NULs.
        let largest_dispatch = 2 * (self.max_message_bytes + MAX_COMMAND_BYTES);
        self.dialect
            .greet(&self.broker_name, largest_dispatch, &mut output.bytes);
        self.phase = Phase::Anonymous;
    }

    /// The socket stays open: a pool may log in on it again.
    fn log_out(&mut self, seen: Seen, context: &mut Context<'_>) {
        context.client.disconnect(seen);
        self.phase = Phase::Anonymous;
    }

    fn conclude(
        &mut self,
        request: Request,
        outcome: Result<Answer, Refusal>,
        context: &mut Context<'_>,
    ) {
        match outcome {
            Ok(Answer::Pending) => return self.pending = Some(request),
            Ok(Answer::Deferred(ticket)) => {
                self.deferred.insert(ticket, request);
                return;
            }
            _ => {}
        }
        if matches!(self.phase, Phase::LoggingIn(_)) {
            self.finish_login(outcome.is_ok());
        }
        match outcome {
            Ok(answer) if request.header.response_required => {
                self.dialect
                    .answer(request, &answer, &mut context.output.bytes);
            }
            Ok(_) => {}
            Err(refusal) => {
                debug!(
                    "refused a request from {}: {:?}",
                    context.peer, refusal.reason
                );
                self.dialect
                    .refuse(request, &refusal, &mut context.output.bytes);
            }
        }
    }

    fn finish_login(&mut self, succeeded: bool) {
        if let Phase::LoggingIn(connection) = std::mem::replace(&mut self.phase, Phase::Refused)
            && succeeded
        {
            self.phase = Phase::Connected(connection);
        }
    }

    /// Refuses the one send and keeps the connection: were it closed, a failover client would
    /// send the message again for ever.
    fn refuse_oversized(&mut self, size: usize, start: &[u8], context: &mut Context<'_>) {
        let limit = self.max_message_bytes;
        let reason = format!("a message of {size} bytes is over the limit of {limit}");
        let (Some(head), Phase::Connected(connection)) =
            (SendHead::peek(start, self.dialect.version), &mut self.phase)
        else {
            return self.fail(start, &reason, context);
        };
        let refused = Err(RefusalKind::Invalid.because(reason));
        let outcome = connection.finish_send(&head, size, refused, context);
        let (header, is_xa) = (head.header, false);
        self.conclude(Request { header, is_xa }, outcome, context);
    }

    /// Ends the connection over a frame, whose sender may be waiting for an answer.
    fn fail(&mut self, frame: &[u8], reason: &str, context: &mut Context<'_>) {
        warn!("closing the connection from {}: {reason}", context.peer);
        let header = codec::peek_header(frame).filter(|header| header.response_required);
        if let Some(header) = header.filter(|_| !matches!(self.phase, Phase::Greeting)) {
            let request = Request {
                header,
                is_xa: false,
            };
            let refusal = RefusalKind::Invalid.because(reason);
            self.dialect
                .refuse(request, &refusal, &mut context.output.bytes);
        }
        self.close(reason, context.output);
    }

    fn close(&mut self, reason: &str, output: &mut Output) {
        // A client reads nothing before a greeting.
        if matches!(self.phase, Phase::Greeting) {
            self.greet(output);
        }
        let refusal = RefusalKind::Invalid.because(reason);
        self.dialect.report(&refusal, &mut output.bytes);
        output.closing = true;
    }
}

impl Session for OpenWireSession {
    fn step(&mut self, input: &[u8], context: &mut Context<'_>) -> Step {
        self.take_frame(input, context)
            .map_or(Step::NeedMore, Step::Consumed)
    }

    fn on_finished(&mut self, outcome: Result<(), Refusal>, context: &mut Context<'_>) {
        let request = self.pending.take().expect("a request is pending");
        if let Some(seen) = self.farewell.take() {
            self.log_out(seen, context);
        }
        self.conclude(request, outcome.map(Answer::from), context);
    }

    fn on_event(&mut self, event: Event<'_>, output: &mut Output) {
        let out = &mut output.bytes;
        match (event, &mut self.phase) {
            (Event::Evicted(reason), _) => self.close(reason, output),
            (Event::Delivery(delivery), Phase::Connected(connection)) => {
                connection.dispatch(delivery, out);
            }
            (Event::Drained(consumer), Phase::Connected(connection)) => {
                connection.dispatch_end(consumer, out);
            }
            (Event::Temporary { address, exists }, Phase::Connected(connection)) => {
                connection.advise_all_of_temporary(address, exists, out);
            }
            (Event::Advisory(watch, advisory), Phase::Connected(connection)) => {
                connection.advise(watch, advisory, out)
            }
            (Event::Resolved(ticket, outcome), Phase::Connected(connection)) => {
                out.extend(connection.withheld_acks.remove(&ticket).unwrap_or_default());
                match (self.deferred.remove(&ticket), outcome) {
                    (Some(request), Ok(())) if request.header.response_required => {
                        self.dialect.answer(request, &Answer::Done, out)
                    }
                    (Some(request), Err(refusal)) => self.dialect.refuse(request, &refusal, out),
                    _ => {}
                }
            }
            _ => {}
        }
    }

    /// A client logs in only when the application first uses its connection, which may be much
    /// later. Where anyone may log in, nothing is gained by hurrying it.
    fn is_logged_in(&self) -> bool {
        match self.phase {
            Phase::Greeting | Phase::Refused => false,
            Phase::Anonymous | Phase::LoggingIn(_) => !self.has_users,
            Phase::Connected(_) => true,
        }
    }

    fn keep_alive(&self) -> KeepAlive {
        let mut keep_alive = self.dialect.keep_alive();
        if matches!(self.phase, Phase::Refused) {
            keep_alive.drop_after = Some(REFUSED_LINGER);
        }
        keep_alive
    }
}
