//! A link to a NATS JetStream cluster: publishes this member's envelopes to one stream, and reads
//! those of all the others from it.
//!
//! JetStream redelivers only after a wait, behind newer messages. To keep order, any sign of a
//! lost delivery ends the connection, and the next one makes the consumer anew at its last ack.

use std::fmt::Write;
use std::time::Duration;

use serde_json::json;

use super::outbox::Answer;
use super::{EnvelopeEncoder, LinkContext, LinkProtocol, unique_name};
use crate::broker::Delivery;
use crate::config::LinkSettings;
use crate::message::envelope::Place;
use crate::protocol::KeepAlive;
use crate::protocol::nats::codec::{self, Frame, Info};
use crate::protocol::nats::jetstream::{self, Names, Progress, Request};

const REPLICAS_IN_A_CLUSTER: u8 = 3;
/// A request that meets an election is never answered. Counted in ticks.
const MAX_SILENT_TICKS: u32 = 6;
/// One is sent each tick, so that the next is there before this one ends.
const PULL_LIFETIME: Duration = Duration::from_secs(2);
/// A few of these stay below what a server buffers before it drops a client for being slow.
const PULL_BYTES: usize = 8 << 20;
/// The last words of the subjects that answers come on. A publish has its ticket there.
const SETUP: &str = "setup";
const PULL: &str = "pull";

#[derive(Clone, Copy, PartialEq, Eq)]
enum SetupStep {
    Greeting,
    FindingStream,
    CreatingStream,
    FindingConsumer,
    /// It is to start again at this place in the stream.
    DeletingConsumer(u64),
    /// It is to start at this place in the stream.
    CreatingConsumer(u64),
    /// With the consumer's number for the last delivery.
    Running(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Security {
    Plain,
    TlsAfterGreeting,
    TlsNow,
    Tls,
}

pub struct Backbone {
    settings: LinkSettings,
    names: Names,
    encoder: EnvelopeEncoder,
    inbox: String,
    security: Security,
    step: SetupStep,
    server: Info,
    /// The server's limit on a message, or the stream's if that is lower.
    max_bytes: usize,
    /// How many messages a pull asks for, and how many have come since one was last used up.
    batch: u32,
    in_batch: u32,
    /// The number of the first message that this connection sent.
    first_number: Option<u64>,
    /// Empty between messages, and kept for its capacity.
    id: String,
    /// Ticks since the last answer to a pull or a step of the setup.
    unanswered: u32,
    /// Pulls are used up before they end, and each is replaced at once. One more for each tick
    /// would pile up.
    is_behind: bool,
    /// The oldest unconfirmed message, and for how many ticks it has been that.
    awaited: (Option<u64>, u32),
}

impl Backbone {
    pub fn new(link: &LinkSettings, encoder: EnvelopeEncoder, uses_tls: bool) -> Self {
        Self {
            settings: link.clone(),
            names: Names::new(&link.name, &encoder.origin),
            encoder,
            inbox: format!("_INBOX.{}", unique_name()),
            security: match uses_tls {
                true => Security::TlsAfterGreeting,
                false => Security::Plain,
            },
            step: SetupStep::Greeting,
            server: Info::default(),
            max_bytes: 0,
            batch: i32::MAX.cast_unsigned(),
            in_batch: 0,
            first_number: None,
            id: String::new(),
            unanswered: 0,
            is_behind: false,
            awaited: (None, 0),
        }
    }

    fn log_in(&mut self, server: Info, out: &mut Vec<u8>) -> Result<(), String> {
        match self.security {
            Security::Plain if server.tls_required => {
                return Err("the server requires TLS: start its address with tls://".into());
            }
            Security::Plain => {}
            _ if server.tls_required || server.tls_available => self.security = Security::TlsNow,
            _ => return Err("the server does not offer TLS".into()),
        }
        let login = json!({
            "name": self.encoder.origin,
            "lang": "restante",
            "version": env!("CARGO_PKG_VERSION"),
            "protocol": 1,
            "verbose": false,
            "headers": true,
            "no_responders": true,
            "tls_required": self.security != Security::Plain,
            "user": self.settings.user,
            "pass": self.settings.password,
            "auth_token": self.settings.token,
        });
        codec::connect(&login, &self.inbox, out);
        (self.max_bytes, self.server) = (server.max_payload, server);
        self.step = SetupStep::FindingStream;
        self.ask(&self.names.find_stream(), SETUP, out);
        Ok(())
    }

    /// Takes the setup one step on: stream and consumer are created if they are missing.
    fn set_up(
        &mut self,
        answer: jetstream::Answer,
        link: &mut LinkContext<'_, '_>,
    ) -> Result<(), String> {
        let names = &self.names;
        let code = answer.error.as_ref().map(|error| error.err_code);
        let (step, request) = match (self.step, code) {
            (SetupStep::FindingStream, Some(jetstream::STREAM_NOT_FOUND)) => {
                let usual = self
                    .server
                    .cluster
                    .as_ref()
                    .map_or(1, |_| REPLICAS_IN_A_CLUSTER);
                let replicas = self.settings.replicas.unwrap_or(usual);
                let request = names.create_stream(replicas, self.settings.max_age);
                (SetupStep::CreatingStream, request)
            }
            // A leaf node names a cluster even when it is alone.
            (SetupStep::CreatingStream, Some(jetstream::NOT_CLUSTERED))
                if self.settings.replicas.is_none() && self.server.cluster.take().is_some() =>
            {
                (
                    SetupStep::CreatingStream,
                    names.create_stream(1, self.settings.max_age),
                )
            }
            (SetupStep::CreatingConsumer(first), Some(jetstream::TOO_MANY_ACKS_PENDING)) => {
                (self.step, names.create_consumer(first, 0))
            }
            (SetupStep::FindingStream | SetupStep::CreatingStream, None) => {
                if let Ok(limit @ 1..) = usize::try_from(answer.config.max_msg_size) {
                    self.max_bytes = self.max_bytes.min(limit);
                }
                (SetupStep::FindingConsumer, names.find_consumer())
            }
            (SetupStep::FindingConsumer, Some(jetstream::CONSUMER_NOT_FOUND)) => (
                SetupStep::CreatingConsumer(1),
                names.create_consumer(1, jetstream::MAX_ACK_PENDING),
            ),
            (SetupStep::FindingConsumer, None) if answer.has_unacknowledged() => {
                let first = answer.first_unacknowledged();
                (SetupStep::DeletingConsumer(first), names.delete_consumer())
            }
            (SetupStep::DeletingConsumer(first), None) => (
                SetupStep::CreatingConsumer(first),
                names.create_consumer(first, jetstream::MAX_ACK_PENDING),
            ),
            (SetupStep::FindingConsumer | SetupStep::CreatingConsumer(_), None) => {
                if let Ok(limit @ 1..) = u32::try_from(answer.config.max_batch) {
                    self.batch = limit;
                }
                self.step = SetupStep::Running(answer.delivered.consumer_seq);
                self.pull(link.out());
                return link.open();
            }
            _ => {
                let error = answer.error.unwrap_or_default();
                return Err(format!(
                    "cannot set up the stream and its consumer: {error}"
                ));
            }
        };
        self.step = step;
        self.ask(&request, SETUP, link.out());
        Ok(())
    }

    fn hear_answer(
        &mut self,
        to: &str,
        answer: &codec::Delivery<'_>,
        link: &mut LinkContext<'_, '_>,
    ) -> Result<(), String> {
        match (to, answer.status) {
            (_, Some("503")) => Err("JetStream is off, or has no leader for the stream".into()),
            (PULL, Some(status)) if status.starts_with("408") => {
                self.unanswered = 0;
                if std::mem::take(&mut self.is_behind) {
                    self.pull(link.out());
                }
                Ok(())
            }
            (PULL, Some(status)) if status.ends_with("Exceeds MaxBytes") => {
                (self.unanswered, self.is_behind) = (0, true);
                self.pull(link.out());
                Ok(())
            }
            (_, Some(status)) => Err(format!("JetStream says {status}")),
            (SETUP, None) => {
                self.unanswered = 0;
                self.set_up(jetstream::Answer::parse(answer.payload)?, link)
            }
            (ticket, None) => {
                let ticket = ticket.parse().map_err(|_| "an answer came unasked")?;
                let answer = jetstream::Answer::parse(answer.payload)?;
                link.answer(ticket, classify(answer))
            }
        }
    }

    /// Returns where its ack goes.
    fn take<'a>(
        &mut self,
        delivery: &codec::Delivery<'a>,
        link: &mut LinkContext<'_, '_>,
    ) -> Result<&'a str, String> {
        let reply_to = delivery.reply_to.unwrap_or_default();
        let progress = Progress::of_first_delivery(reply_to)
            .filter(|it| SetupStep::Running(it.consumer_seq.wrapping_sub(1)) == self.step)
            .ok_or("a delivery was lost or repeated, so the consumer starts again")?;
        link.context
            .client
            .take_from_backbone(link.id, delivery.payload)
            .map_err(|refusal| format!("cannot take a message: {refusal}"))?;
        (self.step, self.unanswered) = (SetupStep::Running(progress.consumer_seq), 0);
        // Nothing announces the end of a pull that has had its number of messages.
        self.in_batch += 1;
        if self.in_batch == self.batch {
            (self.in_batch, self.is_behind) = (0, true);
            self.pull(link.out());
        }
        Ok(reply_to)
    }

    fn read<'a>(
        &mut self,
        input: &mut &'a [u8],
        last_taken: &mut Option<&'a str>,
        link: &mut LinkContext<'_, '_>,
    ) -> Result<(), String> {
        while let Some(frame) = codec::decode(input)? {
            match frame {
                Frame::Info(server) if self.step == SetupStep::Greeting => {
                    self.log_in(server, link.out())?;
                    if self.security == Security::TlsNow && !input.is_empty() {
                        return Err("the server went on without TLS".into());
                    }
                }
                Frame::Message(message) => {
                    let answered = message.subject.strip_prefix(&self.inbox);
                    match answered.and_then(|rest| rest.strip_prefix('.')) {
                        Some(to) => self.hear_answer(to, &message, link)?,
                        None => *last_taken = Some(self.take(&message, link)?),
                    }
                }
                Frame::Ping => link.out().extend(codec::PONG),
                Frame::Error(cause) => return Err(format!("the server says: {cause}")),
                Frame::Info(_) | Frame::Nothing => {}
            }
        }
        Ok(())
    }

    fn pull(&self, out: &mut Vec<u8>) {
        let max_bytes = PULL_BYTES.max(self.server.max_payload.saturating_mul(2));
        self.ask(
            &self.names.pull(PULL_LIFETIME, self.batch, max_bytes),
            PULL,
            out,
        );
    }

    fn ask(&self, request: &Request, answer_to: &str, out: &mut Vec<u8>) {
        let reply_to = format_args!("{}.{answer_to}", self.inbox);
        codec::publish(&request.subject, reply_to, request.body.as_bytes(), out);
    }
}

impl LinkProtocol for Backbone {
    fn receive(&mut self, input: &mut &[u8], link: &mut LinkContext<'_, '_>) -> Result<(), String> {
        let mut last_taken = None;
        let outcome = self.read(input, &mut last_taken, link);
        if let Some(reply_to) = last_taken {
            codec::publish(reply_to, "", b"+ACK", link.out());
        }
        outcome
    }

    fn send(
        &mut self,
        ticket: u16,
        place: Place,
        delivery: &Delivery<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        // Members pass over a copy that was stored behind a hole. With all this in its id, such a
        // copy cannot keep a later attempt out for good.
        let (incarnation, first) = (self.encoder.incarnation, self.first_number);
        let (first, previous, number) =
            (first.unwrap_or(place.number), place.previous, place.number);
        self.id.clear();
        let _infallible = write!(
            self.id,
            "{incarnation:016x}{first:016x}{previous:016x}{number:016x}"
        );
        let payload = self.encoder.encode(place, delivery);
        let size = codec::header_bytes(jetstream::ID_HEADER, &self.id) + payload.len();
        if size > self.max_bytes {
            let limit = self.max_bytes;
            return Err(format!("it takes {size} bytes, and NATS allows {limit}"));
        }
        self.first_number = Some(first);
        let (header, reply_to) = (
            (jetstream::ID_HEADER, self.id.as_str()),
            format_args!("{}.{ticket}", self.inbox),
        );
        codec::publish_with_header(&self.names.subject, reply_to, header, payload, out);
        Ok(())
    }

    /// The pulls show each side that the other is there.
    fn keep_alive(&self) -> KeepAlive {
        KeepAlive::default()
    }

    fn wants_tls(&self) -> bool {
        self.security == Security::TlsNow
    }

    fn note_tls(&mut self) {
        self.security = Security::Tls;
    }

    fn tick(&mut self, link: &mut LinkContext<'_, '_>) -> Result<(), String> {
        self.awaited = match (link.outbox.awaited(), self.awaited) {
            (oldest @ Some(_), (before, ticks)) if oldest == before => (oldest, ticks + 1),
            (oldest, _) => (oldest, 0),
        };
        self.unanswered += 1;
        if self.unanswered.max(self.awaited.1) > MAX_SILENT_TICKS {
            return Err(format!(
                "JetStream has not answered for {MAX_SILENT_TICKS} seconds"
            ));
        }
        let is_receiving_backlog = self.is_behind && self.unanswered == 1;
        if matches!(self.step, SetupStep::Running(_)) && !is_receiving_backlog {
            self.pull(link.out());
        }
        Ok(())
    }
}

fn classify(answer: jetstream::Answer) -> Answer {
    match answer.error {
        None => Answer::Stored(answer.seq),
        Some(error) if error.err_code == jetstream::MESSAGE_TOO_LARGE => {
            Answer::Unfit(error.to_string())
        }
        Some(error) => Answer::Refused(error.to_string()),
    }
}
