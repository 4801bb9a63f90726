//! The ids that the broker gives to messages of its own, and the names by which it remembers
//! producers.

use std::fmt::Write;
use std::rc::Rc;

use crate::config::Config;
use crate::message::{Message, MessageId, Timestamp};

pub struct MessageIds {
    /// The connection part of the broker's own ids.
    own_name: Rc<str>,
    own_sequence: i64,
    /// The name of the producer that was last asked for. It is kept for its capacity.
    producer: String,
}

/// An id that no message has had.
pub struct FreshId(Rc<str>, i64);

impl FreshId {
    pub fn id(&self) -> MessageId<'_> {
        MessageId {
            connection: &self.0,
            session: 1,
            producer: 1,
            sequence: self.1,
            foreign: None,
        }
    }

    /// An id that reads as `original`, yet differs in the fields by which a failover client spots
    /// duplicates. That client would otherwise hide a second copy of the same message.
    pub fn reading_as<'a>(&'a self, original: &'a str) -> MessageId<'a> {
        MessageId {
            foreign: Some(original),
            ..self.id()
        }
    }
}

impl MessageIds {
    pub fn new(epoch: Timestamp) -> Self {
        Self {
            own_name: format!("{}{}", MessageId::BROKER_PREFIX, epoch.0).into(),
            own_sequence: 0,
            producer: String::new(),
        }
    }

    pub fn fresh(&mut self) -> FreshId {
        self.own_sequence += 1;
        FreshId(self.own_name.clone(), self.own_sequence)
    }

    /// The name under which the message's producer is remembered, and the message's number there.
    /// The user is part of it, or one could claim another's ids and have its messages dropped.
    pub fn producer_of(&mut self, message: &Message<'_>, config: &Config) -> (&str, u64) {
        let user = message
            .user_id
            .filter(|_| !config.users.is_empty())
            .unwrap_or_default();
        let MessageId {
            connection,
            session,
            producer,
            sequence,
            ..
        } = message.id;
        self.producer.clear();
        let _infallible = write!(
            self.producer,
            "{}:{user}:{connection}:{session}:{producer}",
            user.len()
        );
        (&self.producer, sequence.cast_unsigned())
    }
}
