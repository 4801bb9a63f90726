//! From a publisher to the destinations: checks first, which may refuse, then placing, which
//! cannot.

pub mod dead_letters;
mod ids;
pub(super) mod last_values;
mod quotas;
pub(super) mod routes;
pub(super) mod schedule;
mod targets;
mod unstored;

pub(super) use ids::MessageIds;
pub(super) use quotas::{
    Cap, Quotas, check_limit_of, check_limits, check_store_limit, check_store_limit_strictly,
    store_limit_refusal, weight,
};
pub(super) use schedule::Schedule;
pub(super) use unstored::UnstoredCounts;

use self::last_values::RETAIN_PROPERTY;
use self::schedule::terms::Terms;
use self::targets::{Target, TargetKind, Targets};
use super::consume::{MISSED_PROPERTY, non_durable};
use super::core::Core;
use super::destinations::{self, checked_parts};
use super::identity::Identity;
use super::limits::{check_copies, check_message};
use super::{Refusal, RefusalKind, links};
use crate::auth::Right;
use crate::message::address::is_simple;
use crate::message::{Address, AddressKind, MAX_PRIORITY, Message, Properties, Timestamp, Value};
use crate::store::{Cause, CursorId, DestinationId, Located, Need, Room, Store, Tally};

/// Receivers take it for the word of the broker.
const USER_PROPERTY: &str = "JMSXUserID";

/// What a message's properties ask of the broker. They are looked through once.
#[derive(Clone, Copy, Default)]
struct Directives {
    due: Option<Timestamp>,
    is_last_value: bool,
    has_missed_notice: bool,
    names_user: bool,
}

impl Directives {
    fn of(message: &Message<'_>, now: Timestamp) -> Result<Self, Refusal> {
        let (mut directives, mut is_scheduled) = (Self::default(), false);
        for (name, value) in message.properties.iter() {
            is_scheduled |= name.starts_with(schedule::terms::PREFIX);
            directives.names_user |= name == USER_PROPERTY;
            directives.has_missed_notice |= name == MISSED_PROPERTY;
            directives.is_last_value |=
                name == RETAIN_PROPERTY && matches!(value, Value::Bool(true) | Value::Text("true"));
        }
        if is_scheduled {
            directives.due = Terms::of(message.properties)?.first_due(now)?;
        }
        Ok(directives)
    }
}

/// A message that has been checked, and where it goes.
#[derive(Clone, Copy)]
pub(super) struct RoutedMessage<'a> {
    pub to: Address<&'a str>,
    pub targets: &'a [Target],
    pub message: &'a Message<'a>,
    /// Its id is remembered, so that it is not taken a second time.
    pub may_be_resent: bool,
    directives: Directives,
}

impl RoutedMessage<'_> {
    /// What one copy takes, with the name that it was sent to and the record of its id.
    pub fn room_for_copy(&self) -> Room {
        Room::for_message(self.message)
            + Room::for_entry(self.message.id.connection.len() + self.to.name.len())
    }

    pub fn room(&self) -> Room {
        self.room_for_copy()
            * (self.targets.len().max(1) * if self.directives.is_last_value { 2 } else { 1 })
    }
}

/// Whether the log holds a published message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Placement {
    Stored,
    /// Nobody is owed it through the log.
    Unstored,
}

/// A producer announces its destination. This checks the name and the right, and creates it.
pub(super) fn announce_producer(
    core: &mut Core,
    identity: &Identity,
    to: Address<&str>,
) -> Result<(), Refusal> {
    let plain = links::without_member_names(core, to)?;
    let to = plain.as_ref().map_or(to, Address::borrowed);
    let mut lasting =
        checked_parts(to, identity, Right::Publish)?.filter(|part| !part.kind.is_temporary());
    lasting.try_for_each(|part| destinations::resolve(core, identity, part).map(drop))
}

/// Publishes outside any transaction.
pub(super) fn publish(
    core: &mut Core,
    identity: &Identity,
    to: Address<&str>,
    message: &Message<'_>,
) -> Result<Placement, Refusal> {
    route(
        core,
        identity,
        to,
        message,
        |core, routed| match is_resent(core, routed) {
            true => Ok(Placement::Stored),
            false => accept(core, routed),
        },
    )
}

/// Publishes a copy for someone to look at. Its properties ask nothing of the broker.
fn publish_as_it_is(
    core: &mut Core,
    identity: &Identity,
    to: Address<&str>,
    message: &Message<'_>,
) -> Result<Placement, Refusal> {
    route(core, identity, to, message, |core, routed| {
        accept(
            core,
            RoutedMessage {
                directives: Directives::default(),
                may_be_resent: false,
                ..routed
            },
        )
    })
}

/// Checks the message and the rights to its destinations, creates those, and hands it to `take`.
pub(super) fn route<T>(
    core: &mut Core,
    identity: &Identity,
    to: Address<&str>,
    message: &Message<'_>,
    take: impl FnOnce(&mut Core, RoutedMessage<'_>) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    check_message(message, &core.config.limits)?;
    let directives = Directives::of(message, core.now.wall)?;
    if directives.names_user
        && let Some(user) = identity.user()
        && message.properties.get(USER_PROPERTY) != Some(Value::Text(user))
    {
        return Err(RefusalKind::Security.because(format!(
            "the property {USER_PROPERTY} has to name the sender, {user:?}"
        )));
    }
    let is_simple = is_simple(to.name);
    let local = if is_simple {
        None
    } else {
        links::without_member_names(core, to)?
    };
    let to = local.as_ref().map_or(to, Address::borrowed);
    let without_notice = directives
        .has_missed_notice
        .then(|| message.properties.changed(&[(MISSED_PROPERTY, None)]));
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
    let mut targets = Targets::new();
    if is_simple && let Some(id) = core.destinations.find(to) {
        // Its name was checked when it was created.
        identity.require(Right::Publish, to)?;
        targets::add(core, id, message, &mut targets);
    } else {
        for part in checked_parts(to, identity, Right::Publish)? {
            let id = destinations::resolve(core, identity, part)?;
            targets::add(core, id, message, &mut targets);
        }
    }
    targets::remove_repeats(&mut targets);
    let routed = RoutedMessage {
        to,
        targets: &targets,
        message,
        may_be_resent: identity.resends,
        directives,
    };
    if targets.len() != 1 {
        check_copies(routed.room().bytes())?;
    }
    take(core, routed)
}

pub(super) fn is_resent(core: &mut Core, routed: RoutedMessage<'_>) -> bool {
    if !routed.may_be_resent {
        return false;
    }
    let (producer, sequence) = core.message_ids.producer_of(routed.message, &core.config);
    core.store.producers().has_sent(producer, sequence)
}

/// Places a message that was accepted earlier, and has been staged with its `bound_for` since.
/// The caller makes room, and puts it in an atomic group.
pub(super) fn place_staged(core: &mut Core, staged: &Message<'_>, may_be_resent: bool) {
    let Some(to) = staged.bound_for else { return };
    let targets = targets_of_staged(core, staged);
    let directives = Directives::of(staged, core.now.wall).unwrap_or_default();
    let routed = RoutedMessage {
        to,
        targets: &targets,
        message: &Message {
            bound_for: None,
            ..*staged
        },
        may_be_resent,
        directives,
    };
    // A commit may be replayed while the first copies of its messages are still moving.
    if is_resent(core, routed) {
        return;
    }
    for target in &targets {
        let size = staged.encoded_len_bound();
        let _stays_on_the_heap =
            non_durable::spill_slow_subscribers(core, target.destination, size, Need::MovingData);
    }
    place(core, routed);
}

/// What placing a staged message takes in the log.
pub(super) fn room_for_staged(core: &mut Core, staged: &Message<'_>) -> Room {
    let copies = targets_of_staged(core, staged).len()
        + usize::from(staged.properties.get(RETAIN_PROPERTY).is_some());
    (Room::for_message(staged) + Room::for_entry(staged.id.connection.len())) * copies
}

/// Holds one more message of a scheduled job to the limits. At its home it takes the place of the
/// job.
fn check_repeat(core: &mut Core, message: &Message<'_>) -> Result<(), Refusal> {
    for target in targets_of_staged(core, message)
        .into_iter()
        .filter(|target| target.takes(false))
    {
        if core.store.has_subscribers(target.destination) {
            let job = if target.kind == TargetKind::Named {
                weight(message)
            } else {
                Tally::default()
            };
            check_limits(core, target.destination, message, Tally::default() - job)?;
        }
    }
    check_store_limit(core, weight(message))
}

fn targets_of_staged(core: &mut Core, staged: &Message<'_>) -> Targets {
    let mut targets = Targets::new();
    for part in staged.bound_for.into_iter().flat_map(Address::parts) {
        // A temporary destination that has ended takes what was meant for it along.
        if let Some(id) = destinations::resolve_regardless(core, part) {
            targets::add(core, id, staged, &mut targets);
        }
    }
    targets::remove_repeats(&mut targets);
    targets
}

/// Moves a message from an unnamed lane to where it is bound for, atomically.
pub(super) fn move_staged(
    core: &mut Core,
    cursor: CursorId,
    located: &Located,
    may_be_resent: bool,
) -> Result<Room, Refusal> {
    let Some(encoded) = copy_of(&mut core.store, located) else {
        return Ok(Room::NONE);
    };
    let staged = Message::decode(&encoded).expect("the store has checked it");
    let room = room_for_staged(core, &staged);
    core.atomically(room, Need::MovingData, |core| {
        place_staged(core, &staged, may_be_resent);
        core.store.settle(cursor, located, Cause::Consumed);
        room
    })
}

/// The message's encoding, on the heap, so that the store can be changed while it is in hand.
pub(super) fn copy_of(store: &mut Store, located: &Located) -> Option<Vec<u8>> {
    store.read(located).map(|loaded| loaded.encoded.to_vec())
}

/// Gives the message to one destination, whatever its limits say.
pub(super) fn enqueue(core: &mut Core, id: DestinationId, message: &Message<'_>) {
    let destination = &core.destinations[id];
    let (policy, is_topic) = (destination.policy(), destination.queue().is_none());
    let imposed = policy.time_to_live.map(|time| core.now.wall.after(time));
    let shortened;
    let message = match imposed.filter(|imposed| message.expires.is_none_or(|own| own > *imposed)) {
        None => message,
        expires => {
            shortened = Message {
                expires,
                ..*message
            };
            &shortened
        }
    };
    let mut stored = None;
    if core.store.has_subscribers(id) {
        let lane = if policy.priorities {
            id.lane(message.priority)
        } else {
            id.main_lane()
        };
        let (seq, stamp) = core
            .store
            .append(lane, message, message.expires, core.now.wall);
        stored = Some(stamp);
        core.agenda.note_append(lane, seq);
        core.quotas.note_append(destination, id, message);
    } else {
        core.unstored.count_message(id);
    }
    core.agenda.note_publisher(core.now);
    if is_topic {
        non_durable::fan_out(core, id, message, stored);
    }
}

fn accept(core: &mut Core, routed: RoutedMessage<'_>) -> Result<Placement, Refusal> {
    let (is_delayed, mut copies, mut replacements) = (routed.directives.due.is_some(), 0, 0);
    for target in routed.targets.iter().copied() {
        let (destination, takes) = (target.destination, target.takes(is_delayed));
        if takes {
            non_durable::spill_slow_subscribers(
                core,
                destination,
                routed.message.encoded_len_bound(),
                Need::NewData,
            )?;
        }
        let is_stored =
            core.store.has_subscribers(destination) && target.kind != TargetKind::Bypassed;
        if is_stored || is_delayed {
            check_limits(core, destination, routed.message, Tally::default())?;
        }
        copies += usize::from(takes && (is_stored || is_delayed));
        if let Some(topic) = last_value_of(core, routed, target) {
            replacements += u64::from(!last_values::check_limit(core, topic, routed.message)?);
            copies += 1;
        }
    }
    if copies == 0 {
        place(
            core,
            RoutedMessage {
                may_be_resent: false,
                ..routed
            },
        );
        return Ok(Placement::Unstored);
    }
    if is_delayed {
        quotas::check_share_of_store(core, weight(routed.message))?;
    }
    let added = copies as u64 - replacements;
    if added > 0 {
        check_store_limit(
            core,
            Tally {
                messages: added,
                bytes: weight(routed.message).bytes * added,
            },
        )?;
    }
    let for_definitions = if is_delayed || routed.directives.is_last_value {
        Room::for_destination(1)
    } else {
        Room::NONE
    };
    core.make_room(
        routed.room_for_copy() * copies + for_definitions,
        Need::NewData,
    )?;
    if copies > 1 || routed.may_be_resent || routed.directives.is_last_value {
        Store::atomically(core, |core| place(core, routed));
    } else {
        place(core, routed);
    }
    Ok(Placement::Stored)
}

fn place(core: &mut Core, routed: RoutedMessage<'_>) {
    let RoutedMessage {
        to,
        targets,
        message,
        may_be_resent,
        directives,
    } = routed;
    let is_composite = targets.len() > 1 && to.parts().nth(1).is_some();
    for target in targets.iter().copied() {
        if let Some(topic) = last_value_of(core, routed, target).map(str::to_owned) {
            last_values::replace(core, &topic, message);
        }
        if !target.takes(directives.due.is_some()) {
            if target.kind == TargetKind::Bypassed {
                core.unstored.count_message(target.destination);
                core.unstored
                    .count_outcome(target.destination, Cause::Moved);
            }
            continue;
        }
        let mut source = None;
        if let TargetKind::Copy { from, route } = target.kind {
            source = Some(core.destinations[from].address().owned());
            route
                .into_iter()
                .for_each(|route| core.routes.count_copy(route));
        }
        let copy;
        let message = match source
            .as_ref()
            .map(Address::borrowed)
            .or(is_composite.then_some(to))
        {
            None => message,
            original_destination => {
                copy = Message {
                    original_destination,
                    ..*message
                };
                &copy
            }
        };
        match directives.due {
            Some(due) => schedule::delay(core, target.destination, message, due),
            None => enqueue(core, target.destination, message),
        }
    }
    if may_be_resent {
        let (producer, sequence) = core.message_ids.producer_of(message, &core.config);
        core.store.note_produced(producer, sequence, false);
    }
}

/// The topic whose last value the message becomes now, if it does.
fn last_value_of<'a>(core: &'a Core, routed: RoutedMessage<'_>, target: Target) -> Option<&'a str> {
    let applies =
        routed.directives.is_last_value && routed.directives.due.is_none() && target.takes(false);
    applies
        .then(|| core.destinations[target.destination].address())
        .filter(|it| it.kind == AddressKind::Topic)
        .map(|topic| topic.name)
}
