//! From a publisher to the destinations: checks first, which may refuse, then placing, which cannot.

pub mod dead_letters;
pub mod overflow;
mod schedule;
mod unstored;

use std::collections::BTreeMap;
use std::fmt::Write;

use super::connections::Identity;
use super::consume::MISSED_PROPERTY;
use super::destinations::checked_parts;
use super::limits::{check_copies, check_message, disk_full};
use super::upkeep::Chore;
use super::{Broker, ConnectionId, ENVELOPES, Refusal, TransactionId};
use crate::auth::Right;
use crate::message::{Address, MAX_PRIORITY, Message, MessageId, Properties, Timestamp};
use crate::store::{DestinationId, Need, SubscriptionId};
use crate::time::{Moment, Now};

/// More than a message's record takes beyond the message, with a resend's record and a group's end.
const RECORD_OVERHEAD: usize = 256;

#[derive(Default)]
pub struct Publishing {
    /// The connection part of the ids that the broker gives to its own copies of messages.
    pub own_name: String,
    own_sequence: i64,
    pub last_put: Moment,
    discards: super::Warnings,
    schedule: schedule::Schedule,
    unstored: BTreeMap<DestinationId, unstored::Counts>,
    /// Empty between messages, and kept for their capacity.
    targets: Vec<Target>,
    producer: String,
}

impl Publishing {
    pub fn new(epoch: Timestamp) -> Self {
        Self {
            own_name: format!("ID:restante-{}", epoch.0),
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Target {
    pub destination: DestinationId,
    /// The virtual topic that it gets a copy from.
    copied_from: Option<DestinationId>,
}

/// A message that has been checked, and where it goes.
#[derive(Clone, Copy)]
pub struct Parcel<'a> {
    pub to: Address<&'a str>,
    pub targets: &'a [Target],
    pub message: &'a Message<'a>,
    /// Its id is remembered, so that it is not taken a second time.
    pub may_be_resent: bool,
}

impl Parcel<'_> {
    /// More than one copy takes in the log.
    pub fn copy_bound(&self) -> usize {
        RECORD_OVERHEAD
            + self.message.encoded_len_bound()
            + self.message.id.connection.len()
            + self.to.name.len()
    }

    pub fn size_bound(&self) -> usize {
        self.copy_bound() * self.targets.len().max(1)
    }
}

impl Broker {
    /// A refusal inside a transaction leaves it open; see `fail_transaction`.
    pub fn publish(
        &mut self,
        connection: ConnectionId,
        to: Address<&str>,
        message: &Message<'_>,
        transaction: Option<&TransactionId>,
        now: Now,
    ) -> Result<(), Refusal> {
        if to == ENVELOPES {
            return self.take_from_peer(connection, message.body.bytes.unwrap_or_default(), now);
        }
        let identity = self.connections.logged_in(connection)?.identity.clone();
        self.publish_as(
            &identity,
            to,
            message,
            transaction.map(|id| (connection, id)),
            now,
        )
        .map(|is_stored| {
            if is_stored && message.persistent {
                self.owe_flush(connection);
            }
        })
    }

    /// A producer announces its destination: checks the name and the right, and creates it.
    pub fn announce_producer(
        &mut self,
        connection: ConnectionId,
        to: Address<&str>,
    ) -> Result<(), Refusal> {
        let identity = self.connections.logged_in(connection)?.identity.clone();
        let plain = self.without_member_names(to)?;
        let to = plain.as_ref().map_or(to, Address::borrowed);
        let mut lasting =
            checked_parts(to, &identity, Right::Publish)?.filter(|part| !part.kind.is_temporary());
        lasting.try_for_each(|part| self.resolve(part).map(drop))
    }

    /// Returns whether the log holds the message now, outside any transaction.
    pub(super) fn publish_as(
        &mut self,
        identity: &Identity,
        to: Address<&str>,
        message: &Message<'_>,
        transaction: Option<(ConnectionId, &TransactionId)>,
        now: Now,
    ) -> Result<bool, Refusal> {
        check_message(message, &self.config.limits)?;
        let plain = self.without_member_names(to)?;
        let to = plain.as_ref().map_or(to, Address::borrowed);
        let delay = schedule::delay_of(message)?;
        let without_notice = message
            .properties
            .get(MISSED_PROPERTY)
            .map(|_| message.properties.changed(&[(MISSED_PROPERTY, None)]));
        let message = &Message {
            priority: message.priority.min(MAX_PRIORITY),
            user_id: identity.user().or(message.user_id),
            publisher: identity.digest,
            bound_for: None,
            properties: without_notice
                .as_deref()
                .map_or(message.properties, Properties),
            ..*message
        };
        let mut targets = std::mem::take(&mut self.publishing.targets);
        let outcome = checked_parts(to, identity, Right::Publish).and_then(|mut parts| {
            parts.try_for_each(|part| {
                self.resolve(part)
                    .map(|id| self.add_targets(id, part, &mut targets))
            })?;
            let parcel = Parcel {
                to,
                targets: &targets,
                message,
                may_be_resent: identity.resends,
            };
            check_copies(targets.len(), parcel.size_bound())?;
            match transaction {
                Some((connection, id)) => self
                    .stage(connection, identity, id, parcel, now)
                    .map(|()| false),
                None if self.is_resent(parcel) => Ok(true),
                None => self.accept(parcel, delay.is_some(), now),
            }
        });
        targets.clear();
        self.publishing.targets = targets;
        outcome
    }

    pub(super) fn is_resent(&mut self, parcel: Parcel<'_>) -> bool {
        parcel.may_be_resent && {
            let sequence = self.name_producer(parcel.message);
            self.store
                .state()
                .producers
                .has_sent(&self.publishing.producer, sequence)
        }
    }

    /// Places a message that was accepted earlier, and has been kept with its `bound_for` since.
    /// The caller makes room, and puts it in a group.
    pub(super) fn place_kept(&mut self, kept: &Message<'_>, may_be_resent: bool, now: Now) {
        let Some(to) = kept.bound_for else {
            return;
        };
        let mut targets = Vec::new();
        for part in to.parts() {
            // A temporary destination that has ended takes what was meant for it along.
            let found = self.destinations.find(part);
            if let Some(id) = found
                .or_else(|| (!part.kind.is_temporary()).then(|| self.add_destination(part, None)))
            {
                self.add_targets(id, part, &mut targets);
            }
        }
        let parcel = Parcel {
            to,
            targets: &targets,
            message: &Message {
                bound_for: None,
                ..*kept
            },
            may_be_resent,
        };
        // A commit may be replayed while the first copies of its messages are still moving.
        if self.is_resent(parcel) {
            return;
        }
        for target in &targets {
            let _stays_on_the_heap = self.catch_laggards(
                target.destination,
                parcel.copy_bound(),
                Need::MovingData,
                now,
            );
        }
        self.place(parcel, now);
    }

    /// More than placing a kept message takes in the log.
    pub(super) fn size_bound_of_kept(&self, kept: &Message<'_>) -> usize {
        let parts = kept.bound_for.into_iter().flat_map(Address::parts);
        let copies: usize = parts
            .map(|part| 1 + self.destinations.copies_of(part).count())
            .sum();
        copies * (RECORD_OVERHEAD + kept.encoded_len_bound() + kept.id.connection.len())
    }

    fn add_targets(&self, id: DestinationId, address: Address<&str>, targets: &mut Vec<Target>) {
        let copies = self
            .destinations
            .copies_of(address)
            .map(|destination| Target {
                destination,
                copied_from: Some(id),
            });
        if targets.iter().all(|target| target.destination != id) {
            targets.push(Target {
                destination: id,
                copied_from: None,
            });
            targets.extend(copies);
        }
    }

    fn accept(&mut self, parcel: Parcel<'_>, is_delayed: bool, now: Now) -> Result<bool, Refusal> {
        let mut copies = 0;
        for target in parcel.targets {
            self.catch_laggards(target.destination, parcel.copy_bound(), Need::NewData, now)?;
            if self.is_owed(target.destination) {
                self.check_limits(target.destination, parcel.message, Default::default())?;
                copies += 1;
            }
        }
        let copies = if is_delayed { 1 } else { copies };
        if copies > 0 {
            self.check_store_limits(parcel.message, copies)?;
            if !self
                .store
                .make_room(parcel.copy_bound() * copies, Need::NewData)
            {
                return Err(disk_full());
            }
        }
        let parcel = Parcel {
            may_be_resent: parcel.may_be_resent && copies > 0,
            ..parcel
        };
        let is_atomic = copies > 1 || parcel.may_be_resent;
        if is_atomic {
            self.store.begin_group();
        }
        self.place(parcel, now);
        if is_atomic {
            self.store.end_group();
        }
        Ok(copies > 0)
    }

    /// Whether anyone is owed the destination's messages through the log.
    pub(super) fn is_owed(&self, id: DestinationId) -> bool {
        let state = self.store.state();
        // The count is the quicker to look up, but leaves out retention.
        (state.lanes.get(&id.main_lane())).is_some_and(|lane| lane.subscribers > 0)
            || state.subscribers(id, SubscriptionId(0)).next().is_some()
    }

    fn place(&mut self, parcel: Parcel<'_>, now: Now) {
        let Parcel {
            to,
            targets,
            message,
            ..
        } = parcel;
        match schedule::delay_of(message) {
            Ok(Some(delay)) => self.schedule(to, message, delay, now),
            _ => {
                let is_composite = targets.len() > 1 && to.parts().nth(1).is_some();
                for target in targets {
                    let source = target
                        .copied_from
                        .and_then(|id| Some(self.destinations.get(id)?.address.clone()));
                    let source = source
                        .as_ref()
                        .map(Address::borrowed)
                        .or(is_composite.then_some(to));
                    let original_destination = source.or(message.original_destination);
                    self.put(
                        target.destination,
                        &Message {
                            original_destination,
                            ..*message
                        },
                        now,
                    );
                }
            }
        }
        if parcel.may_be_resent {
            let sequence = self.name_producer(message);
            self.store
                .note_produced(&self.publishing.producer, sequence, false);
        }
    }

    /// Writes the name under which the message's producer is remembered, and returns its number
    /// there. The user is part of it, or one could claim another's ids and have its messages dropped.
    fn name_producer(&mut self, message: &Message<'_>) -> u64 {
        let user = message
            .user_id
            .filter(|_| !self.users.is_empty())
            .unwrap_or_default();
        let MessageId {
            connection,
            session,
            producer,
            sequence,
            ..
        } = message.id;
        let name = &mut self.publishing.producer;
        name.clear();
        let _infallible = write!(
            name,
            "{}:{user}:{connection}:{session}:{producer}",
            user.len()
        );
        sequence.cast_unsigned()
    }

    /// Gives the message to one destination, whatever its limits say.
    pub(super) fn put(&mut self, id: DestinationId, message: &Message<'_>, now: Now) {
        let Some(destination) = self.destinations.get(id) else {
            return;
        };
        let (policy, consumers) = (destination.policy, destination.consumers.len());
        let (has_plain, has_filtered) = (
            !destination.plain.is_empty(),
            !destination.filtered.is_empty(),
        );
        let imposed = policy.time_to_live.map(|time| now.wall.after(time));
        let message = &Message {
            expires: imposed.into_iter().chain(message.expires).min(),
            ..*message
        };
        self.publishing.last_put = now.mono;
        let mut stored_at = None;
        if self.is_owed(id) {
            let lane = if policy.priorities {
                id.lane(message.priority)
            } else {
                id.main_lane()
            };
            self.store.append(lane, message, message.expires, now.wall);
            stored_at = message.persistent.then(|| self.store.revision());
            self.consumers.note_growth(lane, consumers);
            self.chores.note_append(message.expires, now);
            if has_filtered {
                self.chores.request_scan(id);
            }
            self.use_headroom(id, message);
            if self
                .config
                .store
                .max_messages
                .or(self.config.store.max_bytes)
                .is_some()
            {
                self.chores.soon(Chore::TrimStore);
            }
        } else {
            self.count_unstored_message(id);
        }
        if has_plain {
            self.hand_out(id, message, stored_at);
        }
    }
}
