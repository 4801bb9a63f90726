//! STOMP 1.0 to 1.2, in ActiveMQ's dialect. Only translation: every messaging rule is the broker's.

mod acks;
mod connect;
mod delivery;
mod destinations;
pub mod frame;
mod headers;
mod ledger;
mod send;
mod subscriptions;
mod transactions;
mod transformation;

use std::collections::BTreeMap;
use std::fmt::Display;

use self::connect::Agreement;
use self::destinations::Destinations;

use self::frame::{Decoded, Decoder, Frame, FrameLimits, FrameWriter, Version};
use self::headers::invalid;
use self::send::Producer;
use self::subscriptions::Subscriptions;
use self::transactions::{Transaction, Transactions};

use super::{Context, KeepAlive, Output, Session, Step};
use crate::broker::{Completion, Event, Refusal, Seen, Ticket};
use crate::config::Config;

const LIMITS_BEFORE_LOGIN: FrameLimits = FrameLimits {
    head_bytes: 256 * 1024,
    headers: 1000,
    body_bytes: 4096,
};
/// A reason may quote whatever the client sent.
const MAX_REASON_CHARS: usize = 1000;
/// What a reused buffer keeps allocated, once a frame has needed more.
const KEPT_SCRATCH_BYTES: usize = 4096;

pub struct StompSession {
    decoder: Decoder,
    state: SessionState,
}

/// Everything but the decoder, which a frame borrows from while it is handled.
struct SessionState {
    /// 1.0 until the login succeeds.
    version: Version,
    logged_in: bool,
    keep_alive: KeepAlive,
    max_message_bytes: usize,
    awaited: Option<Awaited>,
    /// The receipts that are owed for the requests that the broker has deferred.
    deferred: BTreeMap<Ticket, (Option<String>, Option<Transaction>)>,
    /// The broker has deferred the request of the frame at hand.
    is_deferred: bool,
    producer: Producer,
    destinations: Destinations,
    subscriptions: Subscriptions,
    transactions: Transactions,
    /// The id of the message being delivered.
    message_id: String,
}

/// A request that the broker finishes in a later turn.
struct Awaited {
    request: Request,
    receipt: Option<String>,
}

enum Request {
    Login(Agreement),
    Commit(Transaction),
    Disconnect,
}

impl StompSession {
    pub fn new(config: &Config) -> Self {
        let name = connect::unique_name();
        Self {
            decoder: Decoder::new(LIMITS_BEFORE_LOGIN),
            state: SessionState {
                version: Version::V1_0,
                logged_in: false,
                keep_alive: KeepAlive::default(),
                max_message_bytes: config.limits.max_message_bytes,
                awaited: None,
                deferred: BTreeMap::new(),
                is_deferred: false,
                destinations: Destinations::new(name.clone()),
                producer: Producer::new(name),
                subscriptions: Subscriptions::default(),
                transactions: Transactions::default(),
                message_id: String::new(),
            },
        }
    }
}

impl Session for StompSession {
    fn step(&mut self, input: &[u8], context: &mut Context<'_>) -> Step {
        let state = &mut self.state;
        if state.logged_in {
            self.decoder.version = state.version;
            self.decoder.limits.body_bytes = state.max_message_bytes;
        }
        match self.decoder.decode(input) {
            Ok(Decoded {
                consumed,
                frame: Some(frame),
            }) => {
                state.receive(&frame, context);
                Step::Consumed(consumed)
            }
            Ok(Decoded { consumed: 0, .. }) => {
                state.producer.release_memory();
                Step::NeedMore
            }
            Ok(Decoded { consumed, .. }) => Step::Consumed(consumed),
            Err(fault) => {
                state.hang_up(&fault, None, context);
                Step::Consumed(input.len())
            }
        }
    }

    fn on_finished(&mut self, outcome: Result<(), Refusal>, context: &mut Context<'_>) {
        let state = &mut self.state;
        let Awaited { request, receipt } = state.awaited.take().expect("a request is pending");
        match (request, &outcome) {
            (Request::Disconnect, _) => return state.disconnect(receipt.as_deref(), context),
            (Request::Login(agreement), Ok(())) => state.welcome(agreement, context.output),
            (Request::Commit(transaction), Err(_)) => transaction.undo(&mut state.subscriptions),
            _ => {}
        }
        state.answer(outcome, receipt.as_deref(), context);
    }

    fn on_event(&mut self, event: Event<'_>, output: &mut Output) {
        let state = &mut self.state;
        match event {
            Event::Delivery(delivery) => state.deliver(delivery, &mut output.bytes),
            Event::Drained(consumer) => state.end_browsing(consumer, &mut output.bytes),
            Event::Evicted(reason) => {
                state.write_error(&reason, None, output);
                output.closing = true;
            }
            Event::Resolved(ticket, outcome) => state.resolve(ticket, outcome, output),
            Event::Temporary { .. } | Event::Advisory(..) | Event::Finished(_) => {}
        }
    }

    fn is_logged_in(&self) -> bool {
        self.state.logged_in
    }

    fn keep_alive(&self) -> KeepAlive {
        self.state.keep_alive
    }
}

impl SessionState {
    fn receive(&mut self, frame: &Frame<'_>, context: &mut Context<'_>) {
        let receipt = frame.header("receipt");
        let outcome = match frame.command {
            "CONNECT" | "STOMP" => self.connect(frame, context),
            "DISCONNECT" if context.client.finish_sends() == Completion::Pending => {
                return self.wait_for(Request::Disconnect, receipt);
            }
            "DISCONNECT" => return self.disconnect(receipt, context),
            command if !self.logged_in => Err(invalid(format!("{command} came before CONNECT"))),
            "SEND" => self.send(frame, context),
            "ACK" => self.ack(frame, context),
            "NACK" => self.nack(frame, context),
            "SUBSCRIBE" => self.subscribe(frame, context),
            "UNSUBSCRIBE" => self.unsubscribe(frame, context),
            "BEGIN" => self.begin(frame, context),
            "COMMIT" => self.commit(frame, context),
            "ABORT" => self.abort(frame, context),
            command => {
                let reason = format_args!("{command} is not a command that a client can send");
                return self.hang_up(&reason, receipt, context);
            }
        };
        if let (Err(refusal), None, "SEND" | "ACK") = (&outcome, receipt, frame.command) {
            self.transactions.fail(frame, refusal, context);
        }
        if !std::mem::take(&mut self.is_deferred) && self.awaited.is_none() {
            self.answer(outcome, receipt, context);
        }
    }

    fn disconnect(&self, receipt: Option<&str>, context: &mut Context<'_>) {
        self.answer(Ok(()), receipt, context);
        close(context);
    }

    /// The frame is answered when the broker resolves the ticket, and later frames go on meanwhile.
    fn defer(&mut self, ticket: Ticket, frame: &Frame<'_>, commits: Option<Transaction>) {
        self.is_deferred = true;
        self.deferred.insert(
            ticket,
            (frame.header("receipt").map(str::to_owned), commits),
        );
    }

    fn resolve(&mut self, ticket: Ticket, outcome: Result<(), Refusal>, output: &mut Output) {
        let (receipt, commits) = self.deferred.remove(&ticket).unwrap_or_default();
        match outcome {
            Ok(()) => self.write_receipt(receipt.as_deref(), output),
            Err(refusal) => {
                commits
                    .into_iter()
                    .for_each(|transaction| transaction.undo(&mut self.subscriptions));
                self.write_error(&refusal, receipt.as_deref(), output);
            }
        }
    }

    fn write_receipt(&self, receipt: Option<&str>, output: &mut Output) {
        if let Some(receipt) = receipt {
            FrameWriter::new(&mut output.bytes, self.version, "RECEIPT")
                .header("receipt-id", receipt)
                .finish(b"");
        }
    }

    /// Stops reading frames until the broker has finished the request.
    fn wait_for(&mut self, request: Request, receipt: Option<&str>) {
        self.awaited = Some(Awaited {
            request,
            receipt: receipt.map(str::to_owned),
        });
    }

    /// As on ActiveMQ, a refusal leaves a connection open once it has logged in.
    fn answer(
        &self,
        outcome: Result<(), Refusal>,
        receipt: Option<&str>,
        context: &mut Context<'_>,
    ) {
        match (outcome, receipt) {
            (Ok(()), _) => self.write_receipt(receipt, context.output),
            (Err(refusal), _) if self.logged_in => {
                log::debug!("refused {}: {:?}", context.peer, shortened(&refusal));
                self.write_error(&refusal, receipt, context.output);
            }
            (Err(refusal), _) => self.hang_up(&refusal, receipt, context),
        }
    }

    fn hang_up(&self, reason: &dyn Display, receipt: Option<&str>, context: &mut Context<'_>) {
        log::debug!("closing {}: {:?}", context.peer, shortened(reason));
        self.write_error(reason, receipt, context.output);
        close(context);
    }

    fn write_error(&self, reason: &dyn Display, receipt: Option<&str>, output: &mut Output) {
        let reason = shortened(reason).replace('\0', "\u{fffd}");
        FrameWriter::new(&mut output.bytes, self.version, "ERROR")
            .header("message", &reason)
            .optional("receipt-id", receipt)
            .optional("version", (!self.logged_in).then_some("1.0,1.1,1.2"))
            .header("content-type", "text/plain")
            .finish(reason.as_bytes());
    }
}

/// Leaves the broker at once, so that nothing is dispatched behind the last frame. STOMP cannot
/// say how far the application got, so every MESSAGE that was sent counts as seen.
fn close(context: &mut Context<'_>) {
    context.client.disconnect(Seen::All);
    context.output.closing = true;
}

fn shortened(reason: &dyn Display) -> String {
    reason.to_string().chars().take(MAX_REASON_CHARS).collect()
}
