//! Sessions as MQTT has them: a client ID's subscriptions, its place in shared groups and its
//! protocol's notes, which all end together some time after its last connection.
//!
//! Only MQTT gives a durable options, so they mark a session's own among those of its client ID.

mod wills;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::wills::Will;
use self::wills::Wills;
use super::core::Core;
use super::identity::Identity;
use super::limits::check_count;
use super::shares::{Lease, Resource};
use super::upkeep::Task;
use super::{ConnectionId, Refusal, RefusalKind, audit, subscriptions};
use crate::budget::Budget;
use crate::message::Timestamp;
use crate::store::catalog::{Durable, DurableName, Namespace};
use crate::store::{Need, Room, Store, SubscriptionId};
use crate::time::Moment;

const MAX_GROUPS: usize = 256;
/// What ending a session takes from a budget.
const END_COST: usize = 64;

/// It is stored as JSON, so fields can be added.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Record {
    owner: Option<String>,
    /// How long it outlasts its connection. `None` is for ever.
    expiry: Option<Duration>,
    /// It is kept only for a session that expires.
    offline_since: Option<Timestamp>,
    /// Someone else has deleted one of its subscriptions, which its client has to hear.
    is_incomplete: bool,
    /// The global subscriptions that it shares in, each with this member's options.
    groups: BTreeMap<String, Vec<u8>>,
}

struct StoredSession {
    record: Record,
    ends_at: Moment,
    _lease: Lease,
}

/// What a connection finds of its session.
#[derive(Default)]
pub struct OpenedSession {
    /// The session is on the disk, so its subscriptions have to be durable.
    pub is_stored: bool,
    /// An earlier session goes on, whole.
    pub is_resumed: bool,
    /// For a group, `options` are this member's.
    pub subscriptions: Vec<Durable>,
    pub notes: Vec<(String, Vec<u8>)>,
}

#[derive(Default)]
pub struct StoredSessions {
    stored: BTreeMap<String, StoredSession>,
    deadlines: BTreeSet<(Moment, String)>,
    /// The connections that have opened a session, each with its client ID and the session's
    /// expiry.
    open: BTreeMap<ConnectionId, (String, Option<Duration>)>,
    /// How many sessions share in each group.
    members: BTreeMap<String, usize>,
    wills: Wills,
}

pub fn restore(core: &mut Core) {
    let records = core.store.attributes(Namespace::Sessions, "");
    let records: Vec<(String, Record)> = records
        .filter_map(|(client_id, json)| {
            Some((client_id.into(), serde_json::from_slice(json).ok()?))
        })
        .collect();
    for (client_id, record) in records {
        record
            .groups
            .keys()
            .for_each(|group| *core.sessions.members.entry(group.clone()).or_default() += 1);
        let lease = core
            .shares
            .charge(record.owner.as_deref(), Resource::Durables, 1);
        let since = record.offline_since.unwrap_or(core.now.wall);
        let ends_at = record.expiry.map_or(Moment::NEVER, |expiry| {
            core.clock.deadline(since, expiry, core.now)
        });
        core.sessions.stored.insert(
            client_id.clone(),
            StoredSession {
                record,
                ends_at: Moment::NEVER,
                _lease: lease,
            },
        );
        set_deadline(core, &client_id, ends_at);
    }
}

/// `expiry` is how long the session outlasts the connection, or `None` for ever.
pub fn open(
    core: &mut Core,
    connection: ConnectionId,
    is_clean: bool,
    expiry: Option<Duration>,
) -> Result<OpenedSession, Refusal> {
    let client = core.connections.logged_in(connection)?;
    let (identity, client_id) = (
        client.identity().clone(),
        client.login().client_id.clone().unwrap_or_default(),
    );
    if let Some(earlier) = core.sessions.stored.get(&client_id) {
        if !identity.may_act_for(earlier.record.owner.as_deref()) {
            return Err(RefusalKind::Security.because(format!(
                "the session of client ID {client_id:?} belongs to another user"
            )));
        }
        if is_clean || earlier.ends_at <= core.now.mono {
            end(core, &identity, &client_id);
        }
    }
    let is_resumed = core
        .sessions
        .stored
        .get(&client_id)
        .map(|session| !session.record.is_incomplete);
    wills::cancel_or_publish(core, &client_id, is_resumed.is_some());
    core.sessions
        .open
        .insert(connection, (client_id.clone(), expiry));
    if is_resumed.is_none() && expiry == Some(Duration::ZERO) {
        return Ok(OpenedSession::default());
    }
    change(core, connection, |record| {
        (record.offline_since, record.is_incomplete) = (None, false)
    })?;
    set_deadline(core, &client_id, Moment::NEVER);

    let own = own_durables(core, &client_id)
        .filter_map(|id| subscriptions::durable(&core.store, id).cloned());
    let groups = core.sessions.stored[&client_id]
        .record
        .groups
        .iter()
        .filter_map(|(name, options)| {
            Some(Durable {
                options: options.clone(),
                ..subscriptions::durable(&core.store, find_group(core, name)?)?.clone()
            })
        });
    let prefix = note_key(&client_id, "");
    let notes = core
        .store
        .attributes(Namespace::SessionNotes, &prefix)
        .map(|(key, value)| (key[prefix.len()..].to_owned(), value.to_vec()));
    Ok(OpenedSession {
        is_stored: true,
        is_resumed: is_resumed == Some(true),
        subscriptions: own.chain(groups).collect(),
        notes: notes.collect(),
    })
}

pub fn set_expiry(core: &mut Core, connection: ConnectionId, expiry: Option<Duration>) {
    if let Some((_, own)) = core.sessions.open.get_mut(&connection) {
        *own = expiry;
    }
}

pub fn set_will(
    core: &mut Core,
    connection: ConnectionId,
    will: Option<Will>,
) -> Result<(), Refusal> {
    let identity = core.connections.logged_in(connection)?.identity().clone();
    core.sessions.wills.set(connection, &identity, will)
}

/// The connection has ended, and its consumers are closed.
pub fn close(core: &mut Core, connection: ConnectionId, identity: &Identity) {
    let Some((client_id, expiry)) = core.sessions.open.remove(&connection) else {
        return;
    };
    wills::release(core, connection, identity, &client_id, expiry);
    let Some(session) = core.sessions.stored.get_mut(&client_id) else {
        return;
    };
    if expiry == Some(Duration::ZERO) {
        return end(core, identity, &client_id);
    }
    (session.record.expiry, session.record.offline_since) = (expiry, expiry.map(|_| core.now.wall));
    save(&mut core.store, &client_id, &session.record);
    set_deadline(
        core,
        &client_id,
        expiry.map_or(Moment::NEVER, |expiry| core.now.mono.after(expiry)),
    );
}

/// The group's subscription lasts for as long as any member's session does.
pub fn join_group(
    core: &mut Core,
    connection: ConnectionId,
    name: &str,
    options: &[u8],
) -> Result<(), Refusal> {
    let joined = |record: &mut Record| match record.groups.contains_key(name) {
        false => check_count(
            record.groups.len(),
            MAX_GROUPS,
            "shared subscriptions in a session",
        )
        .map(|()| record.groups.insert(name.into(), options.into())),
        true => Ok(record.groups.insert(name.into(), options.into())),
    };
    if change(core, connection, joined)??.is_none() {
        *core.sessions.members.entry(name.into()).or_default() += 1;
    }
    Ok(())
}

pub fn leave_group(core: &mut Core, connection: ConnectionId, name: &str) -> Result<(), Refusal> {
    let identity = core.connections.logged_in(connection)?.identity().clone();
    if change(core, connection, |record| record.groups.remove(name))?.is_some() {
        note_member_left(core, &identity, name);
    }
    Ok(())
}

/// A note belongs to the settling of messages that are stored already, so it may use the reserve.
pub fn make_room_for_note(core: &mut Core, bytes: usize) -> Result<(), Refusal> {
    core.make_room(
        Room::for_entry(bytes + super::limits::MAX_NAME_BYTES),
        Need::MovingData,
    )
}

/// A session that is not stored keeps no notes.
pub fn write_note(core: &mut Core, connection: ConnectionId, name: &str, value: Option<&[u8]>) {
    if let Some((client_id, _)) = core
        .sessions
        .open
        .get(&connection)
        .filter(|(id, _)| core.sessions.stored.contains_key(id))
    {
        core.store
            .set_attribute(Namespace::SessionNotes, &note_key(client_id, name), value);
    }
}

/// An operator or a rule has deleted the durable. An offline session that has no other ends.
pub fn note_removed(core: &mut Core, name: &DurableName) {
    let Some(client_id) = name
        .client_id
        .as_ref()
        .filter(|id| core.connections.holder_of(id).is_none())
    else {
        return;
    };
    let is_empty = own_durables(core, client_id).next().is_none();
    if let Some(session) = core.sessions.stored.get_mut(client_id) {
        session.record.is_incomplete = true;
        save(&mut core.store, client_id, &session.record);
        if is_empty && session.record.groups.is_empty() {
            set_deadline(core, client_id, Moment::ORIGIN);
        }
    }
}

/// Publishes the wills and ends the sessions that are due. Returns when there is more to do.
pub fn step(core: &mut Core, budget: &mut Budget) -> Moment {
    let next_will = wills::publish_due(core, budget);
    while let Some((deadline, client_id)) = core.sessions.deadlines.first().cloned() {
        if deadline > core.now.mono || budget.is_spent() {
            return deadline.min(next_will);
        }
        budget.spend(END_COST);
        end(core, &Identity::default(), &client_id);
    }
    next_will
}

/// Changes the record of the connection's session, which it creates if need be.
fn change<T>(
    core: &mut Core,
    connection: ConnectionId,
    change: impl FnOnce(&mut Record) -> T,
) -> Result<T, Refusal> {
    let identity = core.connections.logged_in(connection)?.identity().clone();
    let (client_id, expiry) = core
        .sessions
        .open
        .get(&connection)
        .cloned()
        .ok_or_else(|| RefusalKind::IllegalState.because("the connection has no session"))?;
    if !core.sessions.stored.contains_key(&client_id) {
        let lease = core.shares.take(
            &core.config,
            &identity,
            Resource::Durables,
            core.sessions.stored.len(),
            1,
        )?;
        core.make_room(
            Room::for_entry(2 * super::limits::MAX_NAME_BYTES),
            Need::NewData,
        )?;
        core.sessions.stored.insert(
            client_id.clone(),
            StoredSession {
                record: Record::default(),
                ends_at: Moment::NEVER,
                _lease: lease,
            },
        );
    }
    let record = &mut core
        .sessions
        .stored
        .get_mut(&client_id)
        .expect("it is stored")
        .record;
    record.expiry = expiry;
    record.owner = record.owner.take().or(identity.user().map(Into::into));
    let result = change(record);
    save(&mut core.store, &client_id, record);
    Ok(result)
}

fn save(store: &mut Store, client_id: &str, record: &Record) {
    store.set_attribute(
        Namespace::Sessions,
        client_id,
        Some(&serde_json::to_vec(record).expect("its keys are text")),
    );
}

fn set_deadline(core: &mut Core, client_id: &str, ends_at: Moment) {
    let sessions = &mut core.sessions;
    let session = sessions
        .stored
        .get_mut(client_id)
        .expect("the session is stored");
    sessions.deadlines.remove(&(
        std::mem::replace(&mut session.ends_at, ends_at),
        client_id.into(),
    ));
    if ends_at != Moment::NEVER {
        sessions.deadlines.insert((ends_at, client_id.into()));
        core.agenda.by(Task::EndSessions, ends_at);
    }
}

fn end(core: &mut Core, identity: &Identity, client_id: &str) {
    set_deadline(core, client_id, Moment::NEVER);
    let session = core
        .sessions
        .stored
        .remove(client_id)
        .expect("the session is stored");
    Store::atomically(core, |core| {
        for id in Vec::from_iter(own_durables(core, client_id)) {
            remove_unless_read(core, identity, id);
        }
        session
            .record
            .groups
            .keys()
            .for_each(|group| note_member_left(core, identity, group));
        for key in Vec::from_iter(
            core.store
                .attributes(Namespace::SessionNotes, &note_key(client_id, ""))
                .map(|(key, _)| key.to_owned()),
        ) {
            core.store
                .set_attribute(Namespace::SessionNotes, &key, None);
        }
        core.store
            .set_attribute(Namespace::Sessions, client_id, None);
    });
}

fn note_member_left(core: &mut Core, identity: &Identity, group: &str) {
    let members = core
        .sessions
        .members
        .get_mut(group)
        .expect("the group had this member");
    *members -= 1;
    if *members == 0 {
        core.sessions.members.remove(group);
        find_group(core, group)
            .into_iter()
            .for_each(|id| remove_unless_read(core, identity, id));
    }
}

fn remove_unless_read(core: &mut Core, identity: &Identity, id: SubscriptionId) {
    if let Some(durable) =
        subscriptions::durable(&core.store, id).filter(|_| !core.consumers.is_read(id))
    {
        let (name, pending) = (
            format!("durable {}", durable.identity),
            core.store.pending(id).messages,
        );
        subscriptions::remove(core, id);
        audit::record(core, identity, "end session", &name, pending);
    }
}

fn own_durables<'a>(core: &'a Core, client_id: &'a str) -> impl Iterator<Item = SubscriptionId> {
    let has_options = |id: &SubscriptionId| {
        subscriptions::durable(&core.store, *id).is_some_and(|it| !it.options.is_empty())
    };
    core.subscriptions
        .of_client(client_id)
        .map(|(_, id)| id)
        .filter(has_options)
}

fn find_group(core: &Core, name: &str) -> Option<SubscriptionId> {
    core.subscriptions.find(&DurableName {
        client_id: None,
        name: name.into(),
        unrestricted: false,
    })
}

/// No client ID of a session holds a NUL.
fn note_key(client_id: &str, name: &str) -> String {
    format!("{client_id}\0{name}")
}
