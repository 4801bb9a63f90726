//! The destinations, subscribers and messages that the workload uses.

use std::sync::LazyLock;
use std::time::Duration;

use restante::broker::ConsumerSpec;
use restante::broker::dead_letters::{CAUSE_PROPERTY, SUBSCRIPTION_PROPERTY};
use restante::config::Config;
use restante::message::{Address, Body, BodyKind, Message, MessageId, Properties, Timestamp};
use restante::time::Now;

use super::Outcome;
use crate::support::random::Random;

pub const LONGEST_DELAY: Duration = Duration::from_secs(1);
/// Too large for a transaction to keep on the heap.
pub const LARGE_BODY: usize = 520 << 10;
pub const POISON: &str = "poison";

/// What a seed turns on, beyond selectors, wildcards, virtual topics, delays and expiry.
#[derive(Clone, Copy)]
pub struct Features {
    pub priorities: bool,
    pub retention: bool,
    pub limits: bool,
    pub clock_steps: bool,
}

impl Features {
    pub fn random(random: &mut Random) -> Self {
        Self {
            priorities: random.one_in(3),
            retention: random.one_in(3),
            limits: random.one_in(3),
            clock_steps: random.one_in(3),
        }
    }

    pub fn config(self, sync: &str) -> Config {
        let line = |is_on, line| if is_on { line } else { "" };
        let common = [
            line(self.priorities, "priorities = true\n"),
            line(self.limits, "max_messages = 12\n"),
        ]
        .concat();
        let retention = line(self.retention, "retain_for = '2sec'\n");
        let store = line(self.limits, "max_messages = 120\n");
        let text = format!(
            "sync = '{sync}'\n[store]\n{store}[topic.'shop.>']\n{common}{retention}[queue.'Consumer.>']\n{common}[queue.jobs]\n{common}on_expiry = 'dead_letter'"
        );
        Config::parse(&text).unwrap()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The topic on which durables come and go.
    News,
    Orders,
    /// A queue that dead-letters what expires.
    Jobs,
    OrdersAndJobs,
    /// A virtual topic with two queues.
    Events,
    /// A topic without subscribers.
    Void,
}

impl Target {
    pub fn address(self) -> Address<&'static str> {
        match self {
            Self::News => Address::topic("shop.news"),
            Self::Orders => Address::topic("shop.orders"),
            Self::Jobs => Address::queue("jobs"),
            Self::OrdersAndJobs => Address::topic("shop.orders,queue://jobs"),
            Self::Events => Address::topic("VirtualTopic.events"),
            Self::Void => Address::topic("void"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subscriber {
    Wildcard,
    /// Selects the orders with an odd number.
    Selective,
    /// Selects a few orders, and never comes for them.
    Abandoned,
    GroupA,
    GroupB,
    Jobs,
    DeadLetters,
    /// Subscribes to the news for a while.
    Visitor(u32),
}

impl Subscriber {
    /// These are created first, and never deleted.
    pub const LASTING: [Self; 5] = [
        Self::Wildcard,
        Self::Selective,
        Self::Abandoned,
        Self::GroupA,
        Self::GroupB,
    ];
    /// These come to exist with their first message.
    pub const IMPLICIT: [Self; 2] = [Self::Jobs, Self::DeadLetters];
    /// All the others use OpenWire.
    pub const OVER_STOMP: Self = Self::Selective;

    /// Whether it is owed only what is published after it has been created.
    pub fn is_created(self) -> bool {
        !Self::IMPLICIT.contains(&self)
    }

    pub fn client_id(self) -> &'static str {
        if self == Self::OVER_STOMP {
            "stomp"
        } else {
            "openwire"
        }
    }

    /// The name of its durable, or of its queue.
    pub fn name(self) -> String {
        match self {
            Self::Visitor(number) => number.to_string(),
            Self::GroupA => "Consumer.a.VirtualTopic.events".into(),
            Self::GroupB => "Consumer.b.VirtualTopic.>".into(),
            Self::Jobs => "jobs".into(),
            Self::DeadLetters => "ActiveMQ.DLQ".into(),
            _ => format!("{self:?}"),
        }
    }

    pub fn named(name: &str) -> Self {
        Self::fixed()
            .find(|it| it.name() == name)
            .unwrap_or_else(|| Self::Visitor(name.parse().unwrap()))
    }

    pub fn number(self) -> i64 {
        match self {
            Self::Visitor(number) => -i64::from(number),
            _ => Self::fixed().position(|it| it == self).unwrap() as i64,
        }
    }

    pub fn numbered(number: i64) -> Self {
        usize::try_from(number).map_or(Self::Visitor(number.unsigned_abs() as u32), |index| {
            Self::fixed().nth(index).unwrap()
        })
    }

    pub fn spec(self, prefetch: u32) -> ConsumerSpec {
        let (topic, selector) = match self {
            Self::Wildcard => (Address::topic("shop.>"), None),
            Self::Selective => (Target::Orders.address(), Some("class IN ('1', '3', '5')")),
            Self::Abandoned => (Target::Orders.address(), Some("class = '0'")),
            Self::Visitor(_) => (Target::News.address(), None),
            _ => return ConsumerSpec::new(Address::queue(self.name()), prefetch),
        };
        ConsumerSpec {
            durable_name: Some(self.name()),
            selector: selector.map(Into::into),
            ..ConsumerSpec::new(topic.owned(), prefetch)
        }
    }

    pub fn wants(self, sent: &Sent) -> bool {
        let is_order = matches!(sent.to, Target::Orders | Target::OrdersAndJobs);
        match self {
            Self::Wildcard => is_order || sent.to == Target::News,
            Self::Selective => is_order && sent.id % 2 == 1,
            Self::Abandoned => is_order && sent.id.is_multiple_of(6),
            Self::Visitor(_) => sent.to == Target::News,
            Self::GroupA | Self::GroupB => sent.to == Target::Events,
            Self::Jobs => matches!(sent.to, Target::Jobs | Target::OrdersAndJobs),
            Self::DeadLetters => false,
        }
    }

    fn fixed() -> impl Iterator<Item = Self> {
        Self::LASTING.into_iter().chain(Self::IMPLICIT)
    }
}

/// A message as it was sent.
#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub id: u64,
    pub to: Target,
    pub size: usize,
    pub priority: u8,
    pub is_persistent: bool,
    pub is_transacted: bool,
    pub expires: Option<Timestamp>,
    /// It is scheduled, for no sooner than this.
    pub due: Option<Timestamp>,
}

impl Sent {
    /// A job that expires is not discarded: it is still owed, by way of the dead letter queue.
    pub fn is_discarded_by(&self, time: Timestamp) -> bool {
        self.to != Target::Jobs && self.expires.is_some_and(|expires| expires <= time)
    }

    pub fn properties(&self, now: Now) -> Vec<(&'static str, String)> {
        let delay = self
            .due
            .map(|due| ("AMQ_SCHEDULED_DELAY", due.0 - now.wall.0));
        let numbers = [
            ("class", self.id % 6),
            ("number", self.id),
            ("size", self.size as u64),
        ];
        numbers
            .into_iter()
            .chain(delay)
            .map(|(name, number)| (name, number.to_string()))
            .collect()
    }

    pub fn body(&self) -> &'static [u8] {
        body(self.id, self.size)
    }

    pub fn message<'a>(&self, properties: &'a [u8]) -> Message<'a> {
        Message {
            id: MessageId {
                connection: "ID:shop",
                sequence: self.id as i64,
                ..MessageId::default()
            },
            persistent: self.is_persistent,
            priority: self.priority,
            expires: self.expires,
            properties: Properties(properties),
            body: Body::plain(BodyKind::Bytes, self.body()),
            ..Message::default()
        }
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
    message
        .properties
        .get("number")
        .unwrap()
        .to_string()
        .parse()
        .unwrap()
}

/// One subscriber's copy of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MessageCopy {
    pub subscriber: Subscriber,
    pub id: u64,
    /// For a dead letter.
    pub poisoned_by: Option<Subscriber>,
}

pub struct Arrival {
    /// Who got it. An expired job is a copy for `Jobs` that `DeadLetters` gets.
    pub subscriber: Subscriber,
    pub copy: MessageCopy,
    pub is_redelivered: bool,
}

impl Arrival {
    pub fn of_message(
        subscriber: Subscriber,
        message: &Message<'_>,
        is_redelivered: bool,
    ) -> Outcome<Self> {
        let property = |name: &str| message.properties.get(name).map(|value| value.to_string());
        Self::new(
            subscriber,
            message.body.bytes.unwrap_or_default(),
            property,
            is_redelivered,
        )
    }

    pub fn new(
        subscriber: Subscriber,
        bytes: &[u8],
        property: impl Fn(&str) -> Option<String>,
        is_redelivered: bool,
    ) -> Outcome<Self> {
        let [id, size] =
            ["number", "size"].map(|name| property(name).unwrap().parse::<u64>().unwrap());
        if bytes != body(id, size as usize) {
            return Err(format!("the body of message {id} has changed"));
        }
        let (owed_to, poisoned_by) = match property(CAUSE_PROPERTY) {
            None => (subscriber, None),
            Some(cause) if cause.contains(POISON) => {
                let culprit =
                    Subscriber::numbered(cause.rsplit(' ').next().unwrap().parse().unwrap());
                if property(SUBSCRIPTION_PROPERTY) != culprit.spec(0).durable_name {
                    return Err(format!("dead letter {id} names the wrong subscription"));
                }
                (subscriber, Some(culprit))
            }
            Some(_) => (Subscriber::Jobs, None),
        };
        Ok(Self {
            subscriber,
            copy: MessageCopy {
                subscriber: owed_to,
                id,
                poisoned_by,
            },
            is_redelivered,
        })
    }
}
