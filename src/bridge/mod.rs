//! Forwarding to and from other brokers. No sockets, no files.
//!
//! A link is one outgoing connection. The broker treats it as a consumer, and the link
//! acknowledges a delivery only when the other side has confirmed it. A [`LinkProtocol`] is what
//! differs between a peer, ActiveMQ and NATS.

mod activemq;
mod backbone;
mod outbox;
mod peer;

use std::time::Duration;

use self::outbox::{Answer, Outbox};
use crate::broker::{Broker, Delivery, Event, LinkId, Login, Refusal, Seen};
use crate::config::{LinkKind, LinkSettings};
use crate::message::envelope::{Envelope, Place};
use crate::protocol::openwire::client;
use crate::protocol::{Context, KeepAlive, Output, Session, Step};
use crate::time::Moment;

const TICK: Duration = Duration::from_secs(1);
/// What is kept of a buffer that an unusually large message has grown.
const KEPT_BYTES: usize = 64 << 10;

/// What is said to one kind of broker. Its errors end the connection.
trait LinkProtocol: Send {
    /// Takes the whole frames off the start of `input`.
    fn receive(&mut self, input: &mut &[u8], link: &mut LinkContext<'_, '_>) -> Result<(), String>;

    /// The answer is to be given under `ticket`. An error is why the message can never cross.
    fn send(
        &mut self,
        ticket: u16,
        place: Place,
        delivery: &Delivery<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), String>;

    fn keep_alive(&self) -> KeepAlive;

    fn wants_tls(&self) -> bool {
        false
    }

    fn note_tls(&mut self) {}

    /// Called once a second.
    fn tick(&mut self, _port: &mut LinkContext<'_, '_>) -> Result<(), String> {
        Ok(())
    }
}

/// A protocol's way to the broker.
struct LinkContext<'a, 'b> {
    context: &'a mut Context<'b>,
    id: LinkId,
    outbox: &'a mut Outbox,
    phase: &'a mut Phase,
}

impl LinkContext<'_, '_> {
    fn out(&mut self) -> &mut Vec<u8> {
        &mut self.context.output.bytes
    }

    /// Starts the deliveries.
    fn open(&mut self) -> Result<(), String> {
        let context = &mut *self.context;
        let login = Login {
            protocol: "link",
            peer: Some(context.peer),
            ..Login::default()
        };
        *self.phase = Phase::Open;
        context
            .client
            .open_link(self.id, login)
            .map_err(|refusal| refusal.reason)
    }

    fn answer(&mut self, ticket: u16, answer: Answer) -> Result<(), String> {
        self.outbox.answer(ticket, answer, self.id, self.context)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Opening,
    Open,
}

/// One connection of a link.
pub struct LinkSession {
    pub link: LinkId,
    protocol: Box<dyn LinkProtocol>,
    outbox: Outbox,
    phase: Phase,
    next_tick: Moment,
    /// Why the session has closed its connection.
    pub failure: Option<String>,
}

impl LinkSession {
    /// Appends what the client says first.
    pub fn new(link: LinkId, broker: &Broker, uses_tls: bool, output: &mut Output) -> Self {
        let (found, out) = (&broker.links()[link.0], &mut output.bytes);
        let encoder = EnvelopeEncoder {
            origin: broker.config().name.clone().unwrap_or_default(),
            incarnation: found.incarnation(),
            encoded: Vec::new(),
        };
        let protocol: Box<dyn LinkProtocol> = match found.settings().kind {
            LinkKind::Peer => Box::new(peer::Peer::open(found.settings(), encoder, out)),
            LinkKind::Bridge => Box::new(activemq::ActiveMq::open(
                found.settings(),
                &encoder.origin,
                out,
            )),
            LinkKind::Backbone => {
                Box::new(backbone::Backbone::new(found.settings(), encoder, uses_tls))
            }
        };
        Self {
            link,
            protocol,
            outbox: Outbox::default(),
            phase: Phase::Opening,
            next_tick: Moment::NEVER,
            failure: None,
        }
    }

    /// Whether the connection has to turn to TLS before anything more is written. True once.
    pub fn take_tls_request(&mut self) -> bool {
        let wants_tls = self.protocol.wants_tls();
        if wants_tls {
            self.protocol.note_tls();
        }
        wants_tls
    }

    fn run(
        &mut self,
        context: &mut Context<'_>,
        step: impl FnOnce(&mut dyn LinkProtocol, &mut LinkContext<'_, '_>) -> Result<(), String>,
    ) {
        if self.failure.is_some() {
            return;
        }
        let outcome = self
            .outbox
            .dead_letter_unsendable(self.link, context)
            .and_then(|()| {
                let mut link = LinkContext {
                    context,
                    id: self.link,
                    outbox: &mut self.outbox,
                    phase: &mut self.phase,
                };
                step(self.protocol.as_mut(), &mut link)
            });
        if let Err(cause) = outcome {
            self.fail(cause, context.output);
        }
    }

    fn fail(&mut self, cause: String, output: &mut Output) {
        self.failure.get_or_insert(cause);
        output.closing = true;
    }
}

impl Session for LinkSession {
    fn step(&mut self, input: &[u8], context: &mut Context<'_>) -> Step {
        self.next_tick = self.next_tick.min(context.client.now().mono.after(TICK));
        let mut rest = input;
        self.run(context, |protocol, link| protocol.receive(&mut rest, link));
        match input.len() - rest.len() {
            0 => Step::NeedMore,
            taken => Step::Consumed(taken),
        }
    }

    fn on_finished(&mut self, _: Result<(), Refusal>, _: &mut Context<'_>) {
        unreachable!("a link makes no request that waits")
    }

    fn deadline(&self) -> Moment {
        if self.outbox.has_unsendable() && self.failure.is_none() {
            Moment::ORIGIN
        } else {
            self.next_tick
        }
    }

    fn on_timeout(&mut self, context: &mut Context<'_>) {
        let now = context.client.now().mono;
        if self.next_tick <= now {
            self.next_tick = now.after(TICK);
            self.run(context, |protocol, link| protocol.tick(link));
        }
    }

    /// The other side spots what it has had before, so nothing counts as delivered.
    fn on_close(&mut self, _: &mut Context<'_>) -> Seen {
        Seen::Nothing
    }

    fn on_event(&mut self, event: Event<'_>, output: &mut Output) {
        match event {
            Event::Delivery(delivery) => self.outbox.send(delivery, |ticket, place| {
                self.protocol
                    .send(ticket, place, delivery, &mut output.bytes)
            }),
            Event::Evicted(reason) => self.fail(reason.to_owned(), output),
            _ => {}
        }
    }

    fn is_logged_in(&self) -> bool {
        self.phase == Phase::Open
    }

    fn keep_alive(&self) -> KeepAlive {
        self.protocol.keep_alive()
    }
}

/// Puts deliveries into envelopes, for the other members.
struct EnvelopeEncoder {
    origin: String,
    incarnation: u64,
    encoded: Vec<u8>,
}

impl EnvelopeEncoder {
    fn encode(&mut self, place: Place, delivery: &Delivery<'_>) -> &[u8] {
        let envelope = Envelope {
            origin: &self.origin,
            incarnation: self.incarnation,
            place,
            topic: delivery.destination.name,
            message: delivery.message,
        };
        self.encoded.clear();
        (self.encoded).shrink_to(KEPT_BYTES.max(delivery.message.encoded_len_bound()));
        envelope.encode(&mut self.encoded);
        &self.encoded
    }
}

/// Differs from that of any other connection, here or on another host.
fn unique_name() -> String {
    format!("restante-{:016x}", crate::random::number())
}

/// The login of a link, with the connection's id for its client ID.
fn openwire_settings(link: &LinkSettings) -> client::Settings {
    let connection_id = format!("ID:{}", unique_name());
    client::Settings {
        client_id: connection_id.clone(),
        connection_id,
        user: link.user.clone(),
        password: link.password.clone(),
        member: None,
    }
}
