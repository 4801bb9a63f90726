//! Advisories about temporary destinations. A client refuses to send to another connection's
//! temporary destination until one has announced it.

use std::ops::RangeInclusive;

use super::connection::{Connection, Member};
use crate::broker::{Refusal, RefusalKind};
use crate::message::{self, Address, AddressKind, Message};
use crate::protocol::Context;
use crate::protocol::openwire::codec::*;

const QUEUE_ADVISORIES: &str = "ActiveMQ.Advisory.TempQueue";
const TOPIC_ADVISORIES: &str = "ActiveMQ.Advisory.TempTopic";

/// A client opens one by itself; an application seldom adds any.
const MAX_WATCHERS: usize = 16;

#[derive(Default)]
pub struct Advisories {
    watchers: Vec<Watcher>,
    /// With `sent`, makes message ids that a failover client's duplicate audit has not seen.
    epoch: i64,
    sent: i64,
}

/// A consumer of advisories. The broker does not know it, and its prefetch does not bind.
struct Watcher {
    member: Member,
    topics: Address,
}

pub fn are_about_temporaries(address: Address<&str>) -> bool {
    let topics = [QUEUE_ADVISORIES, TOPIC_ADVISORIES].map(Address::topic);
    address.parts().all(|part| topics.contains(&part))
}

impl Advisories {
    pub fn is_watcher(&self, member: Member) -> bool {
        self.watchers.iter().any(|watcher| watcher.member == member)
    }

    pub fn remove_watchers(&mut self, members: &RangeInclusive<Member>) {
        self.watchers
            .retain(|watcher| !members.contains(&watcher.member));
    }
}

impl Connection {
    /// Announces the destinations that exist already, ahead of the answer to the request.
    pub fn add_watcher(
        &mut self,
        member: Member,
        topics: Address<&str>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        if self.advisories.watchers.len() >= MAX_WATCHERS {
            let reason = format!("a connection can have {MAX_WATCHERS} advisory consumers");
            return Err(RefusalKind::NoRoom.because(reason));
        }
        let topics = topics.owned();
        let watcher = Watcher { member, topics };
        self.advisories.epoch = context.client.now().wall.0.cast_signed();
        for address in context.client.watch_temporaries()? {
            self.advisories.sent += 1;
            self.write_advisory(
                &watcher,
                address.borrowed(),
                true,
                &mut context.output.bytes,
            );
        }
        self.advisories.watchers.push(watcher);
        Ok(())
    }

    pub fn advise(&mut self, address: Address<&str>, exists: bool, out: &mut Vec<u8>) {
        self.advisories.sent += 1;
        for watcher in &self.advisories.watchers {
            self.write_advisory(watcher, address, exists, out);
        }
    }

    fn write_advisory(
        &self,
        to: &Watcher,
        address: Address<&str>,
        exists: bool,
        out: &mut Vec<u8>,
    ) {
        let topic = Address::topic(match address.kind {
            AddressKind::TemporaryQueue => QUEUE_ADVISORIES,
            _ => TOPIC_ADVISORIES,
        });
        if !to.topics.borrowed().covers(topic) {
            return;
        }
        let message = Message {
            id: message::MessageId {
                connection: "ID:advisory",
                producer: self.advisories.epoch,
                sequence: self.advisories.sent,
                ..message::MessageId::default()
            },
            type_name: Some("Advisory"),
            ..Message::default()
        };
        let info = DestinationInfo {
            destination: Some(address.into()),
            operation: match exists {
                true => DestinationOperation::Add,
                false => DestinationOperation::Remove,
            },
            ..DestinationInfo::default()
        };
        let mut wire = WireMessage::from_neutral(&message, topic, self.dialect.spelling);
        wire.fields.advised = Some(Box::new(Command::DestinationInfo(info)));
        self.write_dispatch(to.member, Some(wire), out);
    }
}
