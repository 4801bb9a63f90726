//! The destinations, readers and messages that the workload uses.

use std::sync::LazyLock;
use std::time::Duration;

use restante::broker::dead_letters::{CAUSE_PROPERTY, SUBSCRIPTION_PROPERTY};
use restante::broker::{
    Broker, ConnectionId, ConsumerId, ConsumerSpec, Delivery, Event, Login, Outlet, Refusal, Tag,
    TransactionId,
};
use restante::config::Config;
use restante::message::{
    Address, Body, BodyKind, Message, MessageId, Properties, Timestamp, Value, Xid,
};
use restante::time::Now;

use super::Outcome;

/// Publishes outside transactions, and may send a message again.
pub const PRODUCER: ConnectionId = ConnectionId(1);
/// Has every consumer and every transaction.
pub const CLIENT: ConnectionId = ConnectionId(2);

pub const LONGEST_DELAY: Duration = Duration::from_secs(1);
/// Too large for a transaction to keep on the heap.
pub const LARGE_BODY: usize = 520 << 10;
pub const POISON: &str = "poison";

pub fn config(sync: &str) -> Config {
    let text = format!("sync = '{sync}'\n[queue.jobs]\non_expiry = 'dead_letter'");
    Config::parse(&text).unwrap()
}

pub fn log_in(broker: &mut Broker, connection: ConnectionId, now: Now) {
    let login = Login {
        client_id: Some(format!("client {}", connection.0)),
        resends: connection == PRODUCER,
        ..Login::default()
    };
    let _done = broker.connect(connection, login, now).unwrap();
}

pub fn xa_id(number: u64) -> TransactionId {
    TransactionId::Xa(Xid {
        format: 1,
        global: number.to_le_bytes().into(),
        branch: Vec::new(),
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The topic on which durables come and go.
    News,
    Orders,
    /// A queue that dead-letters what expires.
    Jobs,
    OrdersAndJobs,
    /// A topic without subscribers.
    Void,
}

impl Target {
    fn address(self) -> Address<&'static str> {
        match self {
            Self::News => Address::topic("shop.news"),
            Self::Orders => Address::topic("shop.orders"),
            Self::Jobs => Address::queue("jobs"),
            Self::OrdersAndJobs => Address::topic("shop.orders,queue://jobs"),
            Self::Void => Address::topic("void"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reader {
    Wildcard,
    /// Selects the orders with an odd number.
    Picky,
    /// Selects a few orders, and never comes for them.
    Abandoned,
    /// Subscribes to the news for a while.
    Visitor(u32),
    Jobs,
    DeadLetters,
}

impl Reader {
    pub const LASTING: [Self; 3] = [Self::Wildcard, Self::Picky, Self::Abandoned];
    pub const QUEUES: [Self; 2] = [Self::Jobs, Self::DeadLetters];

    pub fn is_durable(self) -> bool {
        !Self::QUEUES.contains(&self)
    }

    pub fn name(self) -> String {
        match self {
            Self::Visitor(number) => number.to_string(),
            _ => format!("{self:?}"),
        }
    }

    pub fn named(name: &str) -> Self {
        match name {
            "Wildcard" => Self::Wildcard,
            "Picky" => Self::Picky,
            "Abandoned" => Self::Abandoned,
            number => Self::Visitor(number.parse().unwrap()),
        }
    }

    pub fn spec(self, prefetch: u32) -> ConsumerSpec {
        let (address, selector) = match self {
            Self::Wildcard => (Address::topic("shop.>"), None),
            Self::Picky => (Target::Orders.address(), Some("class IN ('1', '3', '5')")),
            Self::Abandoned => (Target::Orders.address(), Some("class = '0'")),
            Self::Visitor(_) => (Target::News.address(), None),
            Self::Jobs => (Target::Jobs.address(), None),
            Self::DeadLetters => (Address::queue("ActiveMQ.DLQ"), None),
        };
        ConsumerSpec {
            durable_name: self.is_durable().then(|| self.name()),
            selector: selector.map(Into::into),
            ..ConsumerSpec::new(address.owned(), prefetch)
        }
    }

    pub fn wants(self, parcel: &Parcel) -> bool {
        let is_order = matches!(parcel.to, Target::Orders | Target::OrdersAndJobs);
        match self {
            Self::Wildcard => is_order || parcel.to == Target::News,
            Self::Picky => is_order && parcel.id % 2 == 1,
            Self::Abandoned => is_order && parcel.id.is_multiple_of(6),
            Self::Visitor(_) => parcel.to == Target::News,
            Self::Jobs => matches!(parcel.to, Target::Jobs | Target::OrdersAndJobs),
            Self::DeadLetters => false,
        }
    }
}

/// A message as it was sent.
#[derive(Clone, Copy, Debug)]
pub struct Parcel {
    pub id: u64,
    pub to: Target,
    pub size: usize,
    pub is_persistent: bool,
    pub is_transacted: bool,
    pub expires: Option<Timestamp>,
    /// It is scheduled, for no sooner than this.
    pub due: Option<Timestamp>,
}

impl Parcel {
    /// A job that expires is not discarded: it is still owed, by way of the dead letter queue.
    pub fn is_discarded_by(&self, time: Timestamp) -> bool {
        self.to != Target::Jobs && self.expires.is_some_and(|expires| expires <= time)
    }

    pub fn send(
        &self,
        broker: &mut Broker,
        transaction: Option<&TransactionId>,
        now: Now,
    ) -> Result<(), Refusal> {
        let mut properties = Vec::new();
        Value::Text(&(self.id % 6).to_string()).encode_named("class", &mut properties);
        Value::Long(self.id as i64).encode_named("id", &mut properties);
        Value::Long(self.size as i64).encode_named("size", &mut properties);
        if let Some(due) = self.due {
            Value::Long((due.0 - now.wall.0) as i64)
                .encode_named("AMQ_SCHEDULED_DELAY", &mut properties);
        }
        let message = Message {
            id: MessageId {
                connection: "ID:shop",
                sequence: self.id as i64,
                ..MessageId::default()
            },
            persistent: self.is_persistent,
            expires: self.expires,
            properties: Properties(&properties),
            body: Body::plain(BodyKind::Bytes, body(self.id, self.size)),
            ..Message::default()
        };
        let connection = transaction.map_or(PRODUCER, |_| CLIENT);
        broker.publish(connection, self.to.address(), &message, transaction, now)
    }
}

fn body(id: u64, size: usize) -> &'static [u8] {
    static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let period: Vec<u8> = (1..=251).collect();
        period.repeat(2 * LARGE_BODY / period.len())
    });
    &PATTERN[id as usize % 251..][..size]
}

pub fn id_of(message: &Message<'_>) -> u64 {
    number(message, "id")
}

fn number(message: &Message<'_>, property: &str) -> u64 {
    match message.properties.get(property) {
        Some(Value::Long(number)) => number as u64,
        other => panic!("the {property} of a message is {other:?}"),
    }
}

/// One reader's copy of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Letter {
    pub reader: Reader,
    pub id: u64,
    /// For a dead letter.
    pub poisoned_by: Option<Reader>,
}

pub struct Arrival {
    /// Who got it. An expired job is a letter for `Jobs` that `DeadLetters` gets.
    pub reader: Reader,
    pub letter: Letter,
    pub tag: Tag,
    pub is_redelivered: bool,
}

/// The client's end of its connections.
#[derive(Default)]
pub struct Mailbox {
    pub consumers: Vec<(ConsumerId, Reader)>,
    pub arrivals: Vec<Outcome<Arrival>>,
    pub has_finished_commit: bool,
    pub held: Vec<ConnectionId>,
}

impl Mailbox {
    fn open(&self, delivery: &Delivery<'_>) -> Outcome<Arrival> {
        let mut consumers = self.consumers.iter();
        let (_, reader) = *consumers.find(|(id, _)| *id == delivery.consumer).unwrap();
        let (message, id) = (&delivery.message, id_of(&delivery.message));
        if message.body.bytes != Some(body(id, number(message, "size") as usize)) {
            return Err(format!("the body of message {id} has changed"));
        }
        let text = |name| match message.properties.get(name) {
            Some(Value::Text(text)) => Some(text),
            _ => None,
        };
        let (owed_to, poisoned_by) = match text(CAUSE_PROPERTY) {
            None => (reader, None),
            Some(POISON) => {
                let culprit = text(SUBSCRIPTION_PROPERTY).map_or(Reader::Jobs, Reader::named);
                (reader, Some(culprit))
            }
            Some(_) => (Reader::Jobs, None),
        };
        Ok(Arrival {
            reader,
            letter: Letter {
                reader: owed_to,
                id,
                poisoned_by,
            },
            tag: delivery.tag,
            is_redelivered: delivery.redeliveries > 0,
        })
    }
}

impl Outlet for Mailbox {
    fn has_room(&mut self, _: ConnectionId) -> bool {
        true
    }

    fn send(&mut self, _: ConnectionId, event: Event<'_>) {
        match event {
            Event::Delivery(delivery) => self.arrivals.push(self.open(delivery)),
            Event::Finished(Ok(())) => self.has_finished_commit = true,
            other => panic!("unexpected: {other:?}"),
        }
    }

    fn hold(&mut self, connection: ConnectionId) {
        self.held.push(connection);
    }
}
