//! A destination's properties, the same in the file and as an operator sets them at run time.

use std::time::Duration;

use super::destinations::check_pattern;
use super::units::{
    BOOLEANS, Choices, format_choice, format_duration, format_size, parse_choice, parse_count,
    parse_duration, parse_limit, parse_size, same_word,
};
use crate::message::AddressKind;
use crate::message::address::is_pattern;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DestinationPolicy {
    /// On a topic, per subscription.
    pub max_messages: Option<u64>,
    /// On a topic, per subscription.
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    /// How long a sender waits with `Overflow::Block`. Without it, there is no limit.
    pub block_timeout: Option<Duration>,
    pub time_to_live: Option<Duration>,
    pub on_expiry: OnExpiry,
    pub priorities: bool,
    /// One consumer at a time gets all of a queue's messages.
    pub exclusive: bool,
    pub max_deliveries: Option<u32>,
    pub redelivery_delay: Option<Duration>,
    /// Each further delay is this many times the one before.
    pub redelivery_backoff: Option<f64>,
    pub max_redelivery_delay: Option<Duration>,
    /// It may hold `{destination}`, `{client_id}` and `{subscription}`.
    pub dead_letter_queue: Option<String>,
    /// The broker sets this on a queue when it first puts a dead letter there.
    pub holds_dead_letters: bool,
    pub remove_unused_after: Option<Duration>,
    pub retain_for: Option<Duration>,
    pub retain_bytes: Option<u64>,
    pub remove_offline_after: Option<Duration>,
    pub distributed: Option<Distribution>,
}

/// What happens at a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    RejectIncoming,
    DiscardOldest,
    /// The sender waits for room. Whoever cannot wait is refused.
    Block,
}

impl Overflow {
    pub fn discards(self) -> bool {
        self == Self::DiscardOldest
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnExpiry {
    #[default]
    Discard,
    Log,
    DeadLetter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    Replicated,
    Partitioned,
}

const OVERFLOWS: &Choices<Overflow> = &[
    ("reject_incoming", Overflow::RejectIncoming),
    ("discard_oldest", Overflow::DiscardOldest),
    ("block", Overflow::Block),
];

const EXPIRY_ACTIONS: &Choices<OnExpiry> = &[
    ("discard", OnExpiry::Discard),
    ("log", OnExpiry::Log),
    ("dead_letter", OnExpiry::DeadLetter),
];

const DISTRIBUTIONS: &Choices<Option<Distribution>> = &[
    ("replicated", Some(Distribution::Replicated)),
    ("partitioned", Some(Distribution::Partitioned)),
    ("none", None),
];

pub(super) fn parse_overflow(text: &str) -> Result<Overflow, String> {
    // EMS's default refuses what is sent to a queue. On a topic it drops it, which is never done
    // here.
    if same_word(text, "default") {
        return Ok(Overflow::RejectIncoming);
    }
    if same_word(text, "discardOld") {
        return Ok(Overflow::DiscardOldest);
    }
    parse_choice(text, OVERFLOWS)
}

const EMS_KEYS: &Choices<&str> = &[
    ("maxmsgs", "max_messages"),
    ("overflowPolicy", "overflow"),
    ("expiration", "time_to_live"),
    ("maxRedelivery", "max_deliveries"),
];

const TOPIC_KEYS: [&str; 4] = [
    "retain_for",
    "retain_bytes",
    "remove_offline_after",
    "distributed",
];

const QUEUE_KEYS: [&str; 2] = ["exclusive", "holds_dead_letters"];

/// One field of [`DestinationPolicy`] as text.
struct Property {
    key: &'static str,
    set: fn(&mut DestinationPolicy, &str) -> Result<(), String>,
    get: fn(&DestinationPolicy) -> String,
}

macro_rules! property {
    ($field:ident, limit: $parse:expr, $format:expr) => {
        property!($field, |text| parse_limit(text, $parse), |limit: Option<
            _,
        >| limit
            .map_or_else(|| "none".to_owned(), $format))
    };
    ($field:ident, one_of: $choices:expr) => {
        property!($field, |text| parse_choice(text, $choices), |value| {
            format_choice(value, $choices)
        })
    };
    ($field:ident, $parse:expr, $format:expr) => {
        Property {
            key: stringify!($field),
            set: |policy, text| $parse(text).map(|value| policy.$field = value),
            get: |policy| $format(Clone::clone(&policy.$field)),
        }
    };
}

static PROPERTIES: [Property; 19] = [
    property!(max_messages, limit: parse_count, |count: u64| count.to_string()),
    property!(max_bytes, limit: parse_size, format_size),
    property!(overflow, parse_overflow, |value| format_choice(
        value, OVERFLOWS
    )),
    property!(time_to_live, limit: parse_duration, format_duration),
    property!(on_expiry, one_of: EXPIRY_ACTIONS),
    property!(priorities, one_of: BOOLEANS),
    property!(max_deliveries, limit: parse_count, |count: u32| count.to_string()),
    property!(exclusive, one_of: BOOLEANS),
    property!(block_timeout, limit: parse_duration, format_duration),
    property!(redelivery_delay, limit: parse_duration, format_duration),
    property!(redelivery_backoff, limit: parse_factor, |factor: f64| factor.to_string()),
    property!(max_redelivery_delay, limit: parse_duration, format_duration),
    property!(dead_letter_queue, limit: parse_queue_name, String::from),
    property!(holds_dead_letters, one_of: BOOLEANS),
    property!(remove_unused_after, limit: parse_duration, format_duration),
    property!(retain_for, limit: parse_duration, format_duration),
    property!(retain_bytes, limit: parse_size, format_size),
    property!(remove_offline_after, limit: parse_duration, format_duration),
    property!(distributed, one_of: DISTRIBUTIONS),
];

fn parse_factor(text: &str) -> Result<f64, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|factor| (1.0..=100.0).contains(factor))
        .ok_or_else(|| format!("{text:?} is not a number from 1 to 100"))
}

fn parse_queue_name(text: &str) -> Result<String, String> {
    let name = text.trim().trim_start_matches(AddressKind::Queue.scheme());
    check_pattern(name)?;
    if is_pattern(name) {
        return Err(format!(
            "{name:?} has to be one queue's name, without wildcards"
        ));
    }
    Ok(name.to_owned())
}

fn find_property(key: &str) -> Result<&'static Property, String> {
    let wanted = EMS_KEYS.iter().find(|(ems, _)| same_word(key, ems));
    let wanted = wanted.map_or(key, |(_, ours)| ours);
    let found = PROPERTIES.iter().find(|known| same_word(wanted, known.key));
    found.ok_or_else(|| {
        let keys: Vec<_> = PROPERTIES.iter().map(|known| known.key).collect();
        format!(
            "unknown destination property {key:?}; the properties are {}",
            keys.join(", ")
        )
    })
}

/// The spelling under which a property is stored and shown.
pub fn canonical_key(key: &str) -> Result<&'static str, String> {
    Ok(find_property(key)?.key)
}

/// Checks a property, and gives the key and value under which it is stored and shown.
pub fn canonical_property(key: &str, value: &str) -> Result<(String, String), String> {
    let property = find_property(key)?;
    let mut policy = DestinationPolicy::default();
    (property.set)(&mut policy, value).map_err(|cause| format!("{}: {cause}", property.key))?;
    Ok((property.key.to_owned(), (property.get)(&policy)))
}

/// Refuses a property that only the other kind of destination has.
pub fn check_property_applies(key: &str, kind: AddressKind) -> Result<(), String> {
    let key = canonical_key(key)?;
    if TOPIC_KEYS.contains(&key) && !kind.is_topic() {
        return Err(format!("{key} is a property of topics, not of queues"));
    }
    if QUEUE_KEYS.contains(&key) && kind.is_topic() {
        return Err(format!("{key} is a property of queues, not of topics"));
    }
    Ok(())
}

impl DestinationPolicy {
    pub fn retains(&self) -> bool {
        self.retain_for.is_some() || self.retain_bytes.is_some()
    }

    /// How long a message waits that has been delivered this many times. It is a day at most,
    /// unless a setting says more.
    pub fn delay_after(&self, deliveries: u32) -> Duration {
        let first = self.redelivery_delay.unwrap_or_default();
        let longest = self
            .max_redelivery_delay
            .unwrap_or(Duration::from_hours(24))
            .max(first);
        let factor = self
            .redelivery_backoff
            .unwrap_or(1.0)
            .powf(deliveries.saturating_sub(1).into());
        Duration::try_from_secs_f64(first.as_secs_f64() * factor)
            .unwrap_or(longest)
            .min(longest)
    }

    /// The canonical key and value of each property that is not at its default.
    pub fn properties(&self) -> Vec<(String, String)> {
        let changed = PROPERTIES.iter().filter_map(|property| {
            let value = (property.get)(self);
            (value != (property.get)(&Self::default())).then(|| (property.key.to_owned(), value))
        });
        changed.collect()
    }

    pub(super) fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        (find_property(key)?.set)(self, value)
    }
}
