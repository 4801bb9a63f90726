//! Forwarding to and from other brokers. No sockets, no files.
//!
//! A link is one outgoing connection. The broker treats it as a consumer, and the link
//! acknowledges a delivery only when the other side has confirmed it. A [`Carrier`] is what
//! differs between a peer, ActiveMQ and NATS.

mod activemq;
mod backbone;
mod outbox;
mod peer;

use std::hash::{BuildHasher, RandomState};

use self::outbox::{Answer, Outbox};
use crate::broker::{Broker, Delivery, Event, LinkId, Login};
use crate::config::{LinkKind, LinkSettings};
use crate::message::envelope::{Envelope, Place};
use crate::protocol::openwire::client;
use crate::protocol::{Context, KeepAlive, Output, Session};

/// What is kept of a buffer that an unusually large message has grown.
const KEPT_BYTES: usize = 64 << 10;

/// The conversation with one kind of broker. Its errors end the connection.
trait Carrier: Send {
    /// Takes the whole frames off the start of `input`.
    fn receive(&mut self, input: &mut &[u8], port: &mut Port<'_, '_>) -> Result<(), String>;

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
    fn tick(&mut self, _port: &mut Port<'_, '_>) -> Result<(), String> {
        Ok(())
    }
}

/// A carrier's way to the broker.
struct Port<'a, 'b> {
    context: &'a mut Context<'b>,
    link: LinkId,
    outbox: &'a mut Outbox,
    phase: &'a mut Phase,
}

impl Port<'_, '_> {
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
        (context.broker)
            .open_link(self.link, context.connection, login, context.now)
            .map_err(|refusal| refusal.reason)
    }

    fn answer(&mut self, ticket: u16, answer: Answer) -> Result<(), String> {
        self.outbox.answer(ticket, answer, self.link, self.context)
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
    carrier: Box<dyn Carrier>,
    outbox: Outbox,
    phase: Phase,
    /// Why the session has closed its connection.
    pub failure: Option<String>,
}

impl LinkSession {
    /// Appends what the client says first.
    pub fn new(link: LinkId, broker: &Broker, uses_tls: bool, output: &mut Output) -> Self {
        let (found, out) = (&broker.links()[link.0], &mut output.bytes);
        let sealer = Sealer {
            origin: broker.config().name.clone().unwrap_or_default(),
            incarnation: found.incarnation,
            sealed: Vec::new(),
        };
        let carrier: Box<dyn Carrier> = match found.settings.kind {
            LinkKind::Peer => Box::new(peer::Peer::open(&found.settings, sealer, out)),
            LinkKind::Bridge => Box::new(activemq::ActiveMq::open(
                &found.settings,
                &sealer.origin,
                out,
            )),
            LinkKind::Backbone => {
                Box::new(backbone::Backbone::new(&found.settings, sealer, uses_tls))
            }
        };
        Self {
            link,
            carrier,
            outbox: Outbox::default(),
            phase: Phase::Opening,
            failure: None,
        }
    }

    /// Whether `receive` and [`Self::take_tls_request`] should be called now, even without input.
    pub fn has_chores(&self) -> bool {
        self.carrier.wants_tls() || self.failure.is_none() && self.outbox.has_misfits()
    }

    /// Whether the connection has to turn to TLS before anything more is written. True once.
    pub fn take_tls_request(&mut self) -> bool {
        let wants_tls = self.carrier.wants_tls();
        if wants_tls {
            self.carrier.note_tls();
        }
        wants_tls
    }

    /// To be called once a second.
    pub fn tick(&mut self, context: &mut Context<'_>) {
        self.run(context, |carrier, port| carrier.tick(port));
    }

    fn run(
        &mut self,
        context: &mut Context<'_>,
        step: impl FnOnce(&mut dyn Carrier, &mut Port<'_, '_>) -> Result<(), String>,
    ) {
        if self.failure.is_some() {
            return;
        }
        let outcome = self.outbox.bury_misfits(self.link, context).and_then(|()| {
            let mut port = Port {
                context,
                link: self.link,
                outbox: &mut self.outbox,
                phase: &mut self.phase,
            };
            step(self.carrier.as_mut(), &mut port)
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
    fn receive(&mut self, input: &[u8], context: &mut Context<'_>) -> usize {
        let mut rest = input;
        self.run(context, |carrier, port| carrier.receive(&mut rest, port));
        input.len() - rest.len()
    }

    fn handle(&mut self, event: Event<'_>, output: &mut Output) {
        match event {
            Event::Delivery(delivery) => self.outbox.send(delivery, |ticket, place| {
                self.carrier
                    .send(ticket, place, delivery, &mut output.bytes)
            }),
            Event::Evicted(reason) => self.fail(reason.to_owned(), output),
            _ => {}
        }
    }

    fn is_waiting(&self) -> bool {
        false
    }

    fn is_logged_in(&self) -> bool {
        self.phase == Phase::Open
    }

    fn keep_alive(&self) -> KeepAlive {
        self.carrier.keep_alive()
    }
}

/// Puts deliveries into envelopes, for the other members.
struct Sealer {
    origin: String,
    incarnation: u64,
    sealed: Vec<u8>,
}

impl Sealer {
    fn seal(&mut self, place: Place, delivery: &Delivery<'_>) -> &[u8] {
        let envelope = Envelope {
            origin: &self.origin,
            incarnation: self.incarnation,
            place,
            topic: delivery.destination.name,
            message: delivery.message,
        };
        self.sealed.clear();
        (self.sealed).shrink_to(KEPT_BYTES.max(delivery.message.encoded_len_bound()));
        envelope.encode(&mut self.sealed);
        &self.sealed
    }
}

/// Differs from that of any other connection, here or on another host.
fn unique_name() -> String {
    format!("restante-{:016x}", RandomState::new().hash_one(()))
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
