//! Advisories, as ActiveMQ's clients expect them. A client refuses to send to another connection's
//! temporary destination until one has announced it.

use std::ops::RangeInclusive;

use super::connection::{Connection, Member};
use crate::broker::{ADVISORY_PREFIX, Advisory, Refusal, RefusalKind, WatchId};
use crate::message::{self, Address, AddressKind, Message, Properties, Value};
use crate::protocol::Context;
use crate::protocol::openwire::codec::*;

const TEMPORARY_QUEUES: &str = "ActiveMQ.Advisory.TempQueue";
const TEMPORARY_TOPICS: &str = "ActiveMQ.Advisory.TempTopic";
/// The broker's consumers are advised of under this connection's name.
const ADVISED_CONNECTION: &str = "ID:advised";

/// A client opens one by itself, and an application may add one for each destination that it
/// watches.
const MAX_WATCHERS: usize = 1000;

#[derive(Default)]
pub struct Advisories {
    watchers: Vec<Watcher>,
    /// With `sent`, makes message ids that a failover client's duplicate audit has not seen.
    epoch: i64,
    sent: i64,
}

/// A consumer of advisories. Its prefetch does not bind.
struct Watcher {
    member: Member,
    topics: Address,
    /// It has none if it watches only temporary destinations.
    watch: Option<WatchId>,
}

pub fn are_advisories(address: Address<&str>) -> bool {
    address
        .parts()
        .all(|part| part.kind == AddressKind::Topic && part.name.starts_with(ADVISORY_PREFIX))
}

impl Advisories {
    pub fn is_watcher(&self, member: Member) -> bool {
        self.watchers.iter().any(|watcher| watcher.member == member)
    }

    pub fn remove_watchers(&mut self, members: &RangeInclusive<Member>, context: &mut Context<'_>) {
        let removed = self
            .watchers
            .extract_if(.., |watcher| members.contains(&watcher.member));
        removed
            .filter_map(|watcher| watcher.watch)
            .for_each(|watch| context.client.unwatch(watch));
    }
}

impl Connection {
    /// Announces the temporary destinations that exist already, ahead of the answer to the request.
    pub fn add_watcher(
        &mut self,
        member: Member,
        topics: Address<&str>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        if self.advisories.watchers.len() >= MAX_WATCHERS {
            return Err(RefusalKind::NoRoom.because(format!(
                "a connection can have {MAX_WATCHERS} advisory consumers"
            )));
        }
        let temporaries = [TEMPORARY_QUEUES, TEMPORARY_TOPICS].map(Address::topic);
        let wants_more = topics.parts().any(|part| !temporaries.contains(&part));
        let watch = wants_more
            .then(|| context.client.watch(topics))
            .transpose()?;
        self.advisories.epoch = context.client.now().wall.0.cast_signed();
        if temporaries.iter().any(|topic| topics.covers(*topic)) {
            for address in context.client.watch_temporaries()? {
                self.advise_of_temporary(
                    member,
                    topics,
                    address.borrowed(),
                    true,
                    &mut context.output.bytes,
                );
            }
        }
        self.advisories.watchers.push(Watcher {
            member,
            topics: topics.owned(),
            watch,
        });
        Ok(())
    }

    pub fn advise_all_of_temporary(
        &mut self,
        address: Address<&str>,
        exists: bool,
        out: &mut Vec<u8>,
    ) {
        for (member, topics) in Vec::from_iter(
            self.advisories
                .watchers
                .iter()
                .map(|it| (it.member, it.topics.clone())),
        ) {
            self.advise_of_temporary(member, topics.borrowed(), address, exists, out);
        }
    }

    pub fn advise(&mut self, watch: WatchId, advisory: &Advisory, out: &mut Vec<u8>) {
        let Some(watcher) = self
            .advisories
            .watchers
            .iter()
            .find(|it| it.watch == Some(watch))
        else {
            return;
        };
        let (member, destination) = (watcher.member, advisory.destination.borrowed());
        let Some(advised) = &advisory.consumer else {
            return self.write_advisory(
                member,
                &advisory.topic,
                &[],
                destination_info(destination, advisory.exists),
                out,
            );
        };
        let consumer = ConsumerId {
            connection: ADVISED_CONNECTION.into(),
            session: 1,
            value: advised.id.0.cast_signed(),
        };
        let command = match advisory.exists {
            true => Command::ConsumerInfo(ConsumerInfo {
                consumer,
                destination: Some(destination.into()),
                selector: advised.selector.as_deref().map(Into::into),
                subscription_name: advised.durable_name.as_deref().map(Into::into),
                ..ConsumerInfo::default()
            }),
            false => Command::RemoveInfo(RemoveInfo {
                object: Some(ObjectId::Consumer(consumer)),
                ..RemoveInfo::default()
            }),
        };
        let count = Value::Int(advised.count.try_into().unwrap_or(i32::MAX));
        self.write_advisory(
            member,
            &advisory.topic,
            &Properties::default().changed(&[("consumerCount", Some(count))]),
            command,
            out,
        );
    }

    fn advise_of_temporary(
        &mut self,
        to: Member,
        topics: Address<&str>,
        address: Address<&str>,
        exists: bool,
        out: &mut Vec<u8>,
    ) {
        let topic = if address.kind == AddressKind::TemporaryQueue {
            TEMPORARY_QUEUES
        } else {
            TEMPORARY_TOPICS
        };
        if topics.covers(Address::topic(topic)) {
            self.write_advisory(to, topic, &[], destination_info(address, exists), out);
        }
    }

    fn write_advisory(
        &mut self,
        to: Member,
        topic: &str,
        properties: &[u8],
        command: Command<'_>,
        out: &mut Vec<u8>,
    ) {
        self.advisories.sent += 1;
        let message = Message {
            id: message::MessageId {
                connection: "ID:advisory",
                producer: self.advisories.epoch,
                sequence: self.advisories.sent,
                ..message::MessageId::default()
            },
            type_name: Some("Advisory"),
            properties: Properties(properties),
            ..Message::default()
        };
        let mut wire =
            WireMessage::from_neutral(&message, Address::topic(topic), self.dialect.spelling);
        wire.fields.advised = Some(Box::new(command));
        self.write_dispatch(to, Some(wire), out);
    }
}

fn destination_info(address: Address<&str>, exists: bool) -> Command<'_> {
    let operation = if exists {
        DestinationOperation::Add
    } else {
        DestinationOperation::Remove
    };
    Command::DestinationInfo(DestinationInfo {
        destination: Some(address.into()),
        operation,
        ..DestinationInfo::default()
    })
}
