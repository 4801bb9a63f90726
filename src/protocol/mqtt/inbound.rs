//! Messages from the client. An acknowledgement means that the message is stored, and a QoS 2
//! message is stored together with a note of its packet id.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::codec::*;
use super::message::{Publication, Scratch};
use super::names;
use super::reason::{self, Reason};
use crate::broker::{Completion, Refusal, Ticket};
use crate::message::encoding::Malformed;
use crate::message::{Address, MessageId};
use crate::protocol::Context;

pub const MAX_TOPIC_ALIAS: u16 = 128;
/// The broker takes no longer name, so no longer one is kept under an alias.
const MAX_ALIASED_BYTES: usize = 1024;
const NOTE_PREFIX: &str = "in ";

/// A PUBACK or a PUBREC, which have to leave in the order of their messages.
struct Answer {
    qos: u8,
    id: u16,
    outcome: Outcome,
}

#[derive(PartialEq)]
enum Outcome {
    /// The message waits for room.
    Waiting(Ticket),
    Known(Result<(), Refusal>),
}

pub struct Inbound {
    name: String,
    sent: i64,
    is_v5: bool,
    /// These QoS 2 messages are stored, and their ids await PUBREL.
    unreleased: BTreeSet<u16>,
    answers: VecDeque<Answer>,
    aliases: BTreeMap<u32, String>,
    topic: String,
    scratch: Scratch,
}

impl Inbound {
    pub fn new(name: String, is_v5: bool, notes: &[(String, Vec<u8>)]) -> Self {
        let unreleased = notes
            .iter()
            .filter_map(|(name, _)| name.strip_prefix(NOTE_PREFIX)?.parse().ok())
            .collect();
        Self {
            name,
            sent: 0,
            is_v5,
            unreleased,
            answers: VecDeque::new(),
            aliases: BTreeMap::new(),
            topic: String::new(),
            scratch: Scratch::default(),
        }
    }

    pub fn publish(
        &mut self,
        first: u8,
        mut reader: Reader<'_>,
        is_stored: bool,
        context: &mut Context<'_>,
    ) -> Result<(), Reason> {
        let (qos, topic) = (first >> 1 & 3, reader.text()?);
        if qos == 3 {
            return Err(Malformed("QoS: it is 3").into());
        }
        let id = if qos > 0 { reader.packet_id()? } else { 0 };
        let properties = reader.properties(self.is_v5)?;
        self.name_topic(topic, properties.number(property::TOPIC_ALIAS))?;
        if qos == 2 && !self.unreleased.insert(id) {
            return self.answer(
                Answer {
                    qos,
                    id,
                    outcome: Outcome::Known(Ok(())),
                },
                &mut context.output.bytes,
            );
        }
        self.sent += 1;
        self.scratch.clear();
        let own_id = MessageId {
            connection: &self.name,
            session: 1,
            producer: 1,
            sequence: self.sent,
            foreign: None,
        };
        let publication = Publication {
            qos,
            is_retained: first & RETAIN != 0,
            properties,
            payload: reader.0,
        };
        let (to, message) = (
            Address::topic(self.topic.as_str()),
            publication.to_neutral(own_id, context.client.now().wall, &mut self.scratch)?,
        );
        let outcome = match qos == 2 && is_stored {
            true => context
                .client
                .publish_with_note(to, &message, &note_name(id)),
            false => context.client.publish(to, &message, None),
        };
        let outcome = match outcome {
            _ if qos == 0 => return Ok(()),
            Ok(Completion::Deferred(ticket)) => Outcome::Waiting(ticket),
            outcome => Outcome::Known(outcome.map(drop)),
        };
        self.answer(Answer { qos, id, outcome }, &mut context.output.bytes)
    }

    /// The id is forgotten durably before PUBCOMP, since the client uses it again at once.
    pub fn release(&mut self, id: u16, context: &mut Context<'_>) {
        let was_known = self.unreleased.remove(&id);
        context.client.set_note(&note_name(id), None);
        let code: &[u8] = if self.is_v5 && !was_known {
            &[reason::UNKNOWN_PACKET_ID]
        } else {
            &[]
        };
        write_packet(
            &mut context.output.bytes,
            PUBCOMP,
            &[&id.to_be_bytes(), code],
        );
    }

    pub fn resolve(
        &mut self,
        ticket: Ticket,
        outcome: Result<(), Refusal>,
        out: &mut Vec<u8>,
    ) -> Result<(), Reason> {
        if let Some(answer) = self
            .answers
            .iter_mut()
            .find(|answer| answer.outcome == Outcome::Waiting(ticket))
        {
            answer.outcome = Outcome::Known(outcome);
        }
        self.write_answers(out)
    }

    fn answer(&mut self, answer: Answer, out: &mut Vec<u8>) -> Result<(), Reason> {
        if self.answers.len() > usize::from(u16::MAX) {
            return Err(Reason::new(
                reason::PROTOCOL_ERROR,
                "more messages await an answer than there are packet ids",
            ));
        }
        self.answers.push_back(answer);
        self.write_answers(out)
    }

    /// Before MQTT 5 there is no way to refuse a message but to close the connection.
    fn write_answers(&mut self, out: &mut Vec<u8>) -> Result<(), Reason> {
        while self
            .answers
            .front()
            .is_some_and(|answer| matches!(answer.outcome, Outcome::Known(_)))
        {
            let Some(Answer {
                qos,
                id,
                outcome: Outcome::Known(outcome),
            }) = self.answers.pop_front()
            else {
                break;
            };
            let first = if qos == 1 { PUBACK } else { PUBREC };
            match outcome.map_err(Reason::from) {
                Ok(()) => write_packet(out, first, &[&id.to_be_bytes()]),
                Err(reason) if self.is_v5 => {
                    self.unreleased
                        .retain(|unreleased| qos == 1 || *unreleased != id);
                    write_packet(out, first, &[&id.to_be_bytes(), &[reason.code]]);
                }
                Err(reason) => return Err(reason),
            }
        }
        Ok(())
    }

    /// Leaves the broker's name for the topic in `self.topic`.
    fn name_topic(&mut self, topic: &str, alias: Option<u32>) -> Result<(), Reason> {
        if alias.is_some_and(|alias| !(1..=MAX_TOPIC_ALIAS.into()).contains(&alias)) {
            return Err(Reason::new(
                reason::BAD_TOPIC_ALIAS,
                format!("a topic alias is from 1 to {MAX_TOPIC_ALIAS}"),
            ));
        }
        self.topic.clear();
        self.topic.shrink_to(MAX_ALIASED_BYTES);
        if let Some(known) = alias
            .filter(|_| topic.is_empty())
            .and_then(|alias| self.aliases.get(&alias))
        {
            self.topic.push_str(known);
            return Ok(());
        }
        if !names::is_valid_topic(topic) {
            return Err(Reason::new(
                reason::BAD_TOPIC,
                "the topic is empty and no known alias, or has a wildcard",
            ));
        }
        names::push_broker_name(topic, &mut self.topic);
        if let Some(alias) = alias {
            // Cut a little above the limit, a name that is too long is still refused.
            self.aliases.insert(
                alias,
                self.topic[..self.topic.ceil_char_boundary(MAX_ALIASED_BYTES + 1)].to_owned(),
            );
        }
        Ok(())
    }
}

fn note_name(id: u16) -> String {
    format!("{NOTE_PREFIX}{id}")
}
