//! Who changed what, and who was refused. The entries are kept in the store, and logged.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::core::Core;
use super::identity::Identity;
use super::{Refusal, RefusalKind};
use crate::message::Timestamp;
use crate::store::catalog::Namespace;
use crate::store::{Need, Room, Store};
use crate::time::Moment;

const MAX_TEXT_BYTES: usize = 1024;
/// Equal refusals within this time share one entry.
const REFUSAL_PERIOD: Duration = Duration::from_secs(60);
/// Further kinds of refusal within one period are counted in a single entry.
const MAX_REFUSALS_PER_PERIOD: usize = 100;

/// Each kind has its own bound, so that no flood of one pushes the others out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AuditKind {
    Operator,
    /// A client has reset or deleted something, or one of the broker's own rules has.
    Client,
    Refusal,
}

impl AuditKind {
    fn entries_kept(self) -> usize {
        match self {
            Self::Operator | Self::Client => 10_000,
            Self::Refusal => 2000,
        }
    }
}

/// It is stored as JSON, so fields can be added.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditEntry {
    pub time: Timestamp,
    pub kind: AuditKind,
    pub user: Option<String>,
    pub address: Option<String>,
    pub action: String,
    pub object: String,
    /// The messages affected or, for a refusal, how often it came.
    pub count: Option<u64>,
    /// Why the action failed, or that it has not ended.
    pub error: Option<String>,
}

impl AuditEntry {
    pub fn new(
        kind: AuditKind,
        user: Option<&str>,
        peer: Option<SocketAddr>,
        action: &str,
        object: &str,
    ) -> Self {
        Self {
            time: Timestamp(0),
            kind,
            user: user.map(shortened),
            address: peer.map(|peer| peer.to_string()),
            action: action.into(),
            object: shortened(object),
            count: None,
            error: None,
        }
    }

    fn log(&self) {
        let Self { action, object, .. } = self;
        let optional = |name, value: Option<String>| {
            value.map(|it| format!(" {name}={it}")).unwrap_or_default()
        };
        log::info!(
            target: "audit",
            "audit: {action} {object:?}{}{}{}{}",
            optional("user", self.user.as_ref().map(|it| format!("{it:?}"))),
            optional("address", self.address.clone()),
            optional("count", self.count.map(|it| it.to_string())),
            optional("error", self.error.as_ref().map(|it| format!("{it:?}"))),
        );
    }
}

#[derive(Default)]
pub struct AuditTrail {
    last_id: u64,
    /// For each kind, the ids of its entries, oldest first.
    kept: [VecDeque<u64>; 3],
    /// The entries of the present period's refusals, by user, host and reason.
    refusals: BTreeMap<String, u64>,
    period_ends: Moment,
}

impl AuditTrail {
    pub fn recover(store: &Store) -> Self {
        let mut trail = Self::default();
        while let Some(id) = id_from(store, trail.last_id + 1) {
            trail.last_id = id;
            if let Some(entry) = entry(store, id) {
                trail.kept[entry.kind as usize].push_back(id);
            }
        }
        trail
    }
}

pub fn id_from(store: &Store, first: u64) -> Option<u64> {
    u64::from_str_radix(
        store.attribute_key_from(Namespace::Audit, &key_of(first))?,
        16,
    )
    .ok()
}

pub fn entry(store: &Store, id: u64) -> Option<AuditEntry> {
    serde_json::from_slice(store.attribute(Namespace::Audit, &key_of(id))?).ok()
}

/// Stores an entry for an action that may take a while, so that it leaves a trace if it is cut off.
pub fn begin(core: &mut Core, entry: &mut AuditEntry) -> u64 {
    entry.time = core.now.wall;
    add(
        core,
        &AuditEntry {
            error: Some("it has not ended, or a stop has cut it short".into()),
            ..entry.clone()
        },
    )
}

pub fn finish(core: &mut Core, id: u64, mut entry: AuditEntry) {
    entry.error = entry.error.as_deref().map(shortened);
    entry.log();
    if self::entry(&core.store, id).is_some() {
        write(&mut core.store, id, &entry);
    }
}

pub fn withdraw(core: &mut Core, id: u64) {
    let kept = &mut core.audit.kept[AuditKind::Operator as usize];
    if let Ok(index) = kept.binary_search(&id) {
        kept.remove(index);
        core.store
            .set_attribute(Namespace::Audit, &key_of(id), None);
    }
}

/// Records what a client or the broker itself has done to a backlog of `count` messages.
pub fn record(core: &mut Core, identity: &Identity, action: &str, object: &str, count: u64) {
    let entry = AuditEntry {
        time: core.now.wall,
        count: Some(count),
        ..AuditEntry::new(
            AuditKind::Client,
            identity.user(),
            identity.peer,
            action,
            object,
        )
    };
    entry.log();
    add(core, &entry);
}

/// Records the refusal if it is one of a right or a login.
pub fn note_refusal(
    core: &mut Core,
    user: Option<&str>,
    peer: Option<SocketAddr>,
    refusal: &Refusal,
) {
    if refusal.kind != RefusalKind::Security {
        return;
    }
    let trail = &mut core.audit;
    if core.now.mono >= trail.period_ends {
        trail.refusals.clear();
        trail.period_ends = core.now.mono.after(REFUSAL_PERIOD);
    }
    let mut new = AuditEntry::new(AuditKind::Refusal, user, peer, "refused", &refusal.reason);
    let mut key = format!("{:?} {:?} {}", new.user, peer.map(|it| it.ip()), new.object);
    if trail.refusals.len() >= MAX_REFUSALS_PER_PERIOD && !trail.refusals.contains_key(&key) {
        key.clear();
        new = AuditEntry::new(
            AuditKind::Refusal,
            None,
            None,
            "refused",
            "too many different refusals to record each",
        );
    }
    match trail
        .refusals
        .get(&key)
        .and_then(|id| Some((*id, entry(&core.store, *id)?)))
    {
        Some((id, mut known)) => {
            known.count = known.count.map(|count| count + 1);
            write(&mut core.store, id, &known);
        }
        None => {
            (new.time, new.count) = (core.now.wall, Some(1));
            if !trail.refusals.contains_key(&key) {
                new.log();
            }
            let id = add(core, &new);
            core.audit.refusals.insert(key, id);
        }
    }
}

fn add(core: &mut Core, entry: &AuditEntry) -> u64 {
    let trail = &mut core.audit;
    trail.last_id += 1;
    if write(&mut core.store, trail.last_id, entry) {
        let kept = &mut trail.kept[entry.kind as usize];
        kept.push_back(trail.last_id);
        if let Some(oldest) = (kept.len() > entry.kind.entries_kept())
            .then(|| kept.pop_front())
            .flatten()
        {
            core.store
                .set_attribute(Namespace::Audit, &key_of(oldest), None);
        }
    }
    trail.last_id
}

/// Returns whether there was room. On a full disk a refusal is only logged.
fn write(store: &mut Store, id: u64, entry: &AuditEntry) -> bool {
    let encoded = serde_json::to_vec(entry).expect("an entry has no map");
    let need = if entry.kind == AuditKind::Refusal {
        Need::NewData
    } else {
        Need::MovingData
    };
    let has_room = store
        .make_room(Room::for_entry(encoded.len()) + Room::RECORD, need)
        .is_ok();
    if has_room {
        store.set_attribute(Namespace::Audit, &key_of(id), Some(&encoded));
    }
    has_room
}

fn key_of(id: u64) -> String {
    format!("{id:016x}")
}

fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
}
