//! A topic's last value, which MQTT calls its retained message: at most one for each name, kept
//! with or without subscribers, and shown to each new one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::quotas::{check_share_of_store, weight};
use crate::broker::Refusal;
use crate::broker::core::Core;
use crate::broker::limits::check_count;
use crate::broker::upkeep::Task;
use crate::budget::{Budget, Progress};

use crate::message::address::{literal_prefix, matches};
use crate::message::{Address, Message, Timestamp};
use crate::store::catalog::{Destination, Subscription};
use crate::store::{Cause, CursorId, Located, Seq, Stamp, SubscriptionId};
use crate::time::Moment;

/// A true value makes the message its topic's last value or, with an empty body, removes that.
pub const RETAIN_PROPERTY: &str = "ActiveMQ.Retain";
const LAST_VALUES_PER_DESTINATION: usize = 4;
/// One step of a search passes over at most this many names.
const NAMES_PER_STEP: usize = 256;

#[derive(Default)]
pub struct LastValues {
    cursor: Option<CursorId>,
    by_topic: BTreeMap<String, Seq>,
    by_expiry: BTreeSet<(Timestamp, Seq)>,
}

impl LastValues {
    pub fn subscription(&self) -> Option<SubscriptionId> {
        self.cursor.map(|cursor| cursor.subscription)
    }
}

pub struct LastValue<'a> {
    pub topic: &'a str,
    pub message: &'a Message<'a>,
    pub stamp: Stamp,
    /// The search's position just behind this value.
    pub position: Vec<u8>,
}

/// How far a new subscriber has been shown the last values that its pattern matches.
pub struct LastValueSearch {
    pattern: String,
    /// The last name that was looked at.
    after: Option<String>,
    /// Later values reach the subscriber as live messages.
    end: Seq,
}

impl LastValueSearch {
    pub(in crate::broker) fn new(core: &Core, pattern: &str) -> Self {
        let cursor = core.last_values.cursor.and_then(|id| core.store.cursor(id));
        Self {
            pattern: pattern.into(),
            after: None,
            end: cursor.map_or(Seq(0), |it| it.end()),
        }
    }

    /// How far it has got, in a form that can be stored.
    pub fn position(&self) -> Vec<u8> {
        position(self.end, self.after.as_deref().unwrap_or_default())
    }

    /// Goes on from a position of an earlier search for the same pattern.
    pub fn resume(&mut self, position: &[u8]) {
        if let Some((end, after)) = position.split_first_chunk() {
            self.end = Seq(u64::from_le_bytes(*end));
            self.after = (!after.is_empty()).then(|| String::from_utf8_lossy(after).into_owned());
        }
    }

    /// Shows the next value, if one is found soon.
    pub(in crate::broker) fn step(
        &mut self,
        core: &mut Core,
        show: impl FnOnce(LastValue<'_>),
    ) -> Progress {
        let (values, prefix) = (&core.last_values, literal_prefix(&self.pattern));
        let from = self
            .after
            .as_deref()
            .map_or(Bound::Included(prefix), Bound::Excluded);
        let names = values
            .by_topic
            .range::<str, _>((from, Bound::Unbounded))
            .take_while(|(name, _)| name.starts_with(prefix));
        let is_wanted =
            |(name, seq): (&String, &Seq)| *seq < self.end && matches(&self.pattern, name);
        let Some((passed, found)) = names
            .enumerate()
            .find(|(passed, it)| is_wanted(*it) || *passed == NAMES_PER_STEP)
        else {
            return Progress::Done;
        };
        let place = values
            .cursor
            .filter(|_| is_wanted(found))
            .map(|cursor| (cursor.lane, *found.1));
        core.work += 2 + passed / 8;
        let name = self.after.insert(found.0.clone());
        let located = place
            .and_then(|(lane, seq)| core.store.locate(lane, seq))
            .filter(|it| it.due() > core.now.wall);
        if let Some(located) = located
            && let Some(loaded) = core.store.read(&located)
        {
            let position = position(self.end, name);
            show(LastValue {
                topic: name,
                message: &loaded.message,
                stamp: located.stamp(),
                position,
            });
        }
        Progress::More
    }
}

fn position(end: Seq, after: &str) -> Vec<u8> {
    [&end.0.to_le_bytes(), after.as_bytes()].concat()
}

pub fn restore(core: &mut Core, cursor: CursorId) {
    core.last_values.cursor = Some(cursor);
    let mut from = Seq(0);
    while let Some(located) = core.store.next_owed(cursor, from) {
        from = located.seq().next();
        if let Some(topic) = topic_of(core, &located) {
            note(core, topic, located.seq(), located.due());
        }
    }
}

/// Returns whether the store holds one more message for it.
pub(super) fn check_limit(
    core: &Core,
    topic: &str,
    message: &Message<'_>,
) -> Result<bool, Refusal> {
    if is_removal(message) || core.last_values.by_topic.contains_key(topic) {
        return Ok(false);
    }
    check_share_of_store(core, weight(message))?;
    let limit = core
        .config
        .limits
        .max_destinations
        .saturating_mul(LAST_VALUES_PER_DESTINATION);
    check_count(core.last_values.by_topic.len(), limit, "retained messages").map(|()| true)
}

/// The caller makes room, and puts it in an atomic group.
pub(super) fn replace(core: &mut Core, topic: &str, message: &Message<'_>) {
    remove(core, topic, Cause::Consumed);
    if is_removal(message) {
        return;
    }
    let cursor = *core.last_values.cursor.get_or_insert_with(|| {
        let home = core.store.create_destination(&Destination::Private, &[]);
        home.main_lane().cursor(
            core.store
                .create_subscription(&Subscription::LastValues, &[home]),
        )
    });
    let stored = Message {
        bound_for: Some(Address::topic(topic)),
        ..*message
    };
    let (seq, _) = core
        .store
        .append(cursor.lane, &stored, message.expires, core.now.wall);
    note(
        core,
        topic.into(),
        seq,
        message.expires.unwrap_or(Timestamp::NEVER),
    );
}

/// Returns whether the topic had a last value.
pub fn remove(core: &mut Core, topic: &str, cause: Cause) -> bool {
    let Some((seq, cursor)) = core
        .last_values
        .by_topic
        .remove(topic)
        .zip(core.last_values.cursor)
    else {
        return false;
    };
    if let Some(located) = core.store.locate(cursor.lane, seq) {
        core.last_values.by_expiry.remove(&(located.due(), seq));
        core.store.settle(cursor, &located, cause);
    }
    true
}

/// Returns when there is more to do.
pub fn expire(core: &mut Core, budget: &mut Budget) -> Moment {
    while let Some(((due, seq), cursor)) = core
        .last_values
        .by_expiry
        .first()
        .copied()
        .zip(core.last_values.cursor)
    {
        if due > core.now.wall || budget.is_spent() {
            return core.now.moment_of(due);
        }
        budget.spend(4);
        core.last_values.by_expiry.pop_first();
        if let Some(topic) = core
            .store
            .locate(cursor.lane, seq)
            .and_then(|located| topic_of(core, &located))
        {
            remove(core, &topic, Cause::Expired);
        }
    }
    Moment::NEVER
}

fn note(core: &mut Core, topic: String, seq: Seq, expires: Timestamp) {
    core.last_values.by_topic.insert(topic, seq);
    if expires != Timestamp::NEVER {
        core.last_values.by_expiry.insert((expires, seq));
        core.agenda
            .by(Task::ExpireLastValues, core.now.moment_of(expires));
    }
}

fn topic_of(core: &mut Core, located: &Located) -> Option<String> {
    Some(core.store.read(located)?.message.bound_for?.name.to_owned())
}

fn is_removal(message: &Message<'_>) -> bool {
    message.body.bytes.is_none_or(<[u8]>::is_empty)
}
