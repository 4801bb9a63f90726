//! A will is a message that the broker publishes for a client whose connection has ended without a
//! goodbye. Wills are not stored, so a broker that stops publishes none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::auth::Right;
use crate::broker::core::Core;
use crate::broker::destinations::checked_parts;
use crate::broker::identity::Identity;
use crate::broker::upkeep::Task;
use crate::broker::{ConnectionId, Refusal, RefusalKind, publish};
use crate::budget::Budget;
use crate::message::{Address, Message, Timestamp};
use crate::time::Moment;

/// The wills of all connections together take this much at most, apart from small ones.
const MAX_BYTES: usize = 64 << 20;
const SMALL_BYTES: usize = 1024;

pub struct Will {
    to: Address,
    encoded: Vec<u8>,
    delay: Duration,
}

impl Will {
    /// The message's time to live starts when it is published.
    pub fn new(to: Address, message: &Message<'_>, delay: Duration) -> Self {
        let mut encoded = Vec::new();
        message.encode(&mut encoded);
        Self { to, encoded, delay }
    }

    fn publish(self, core: &mut Core, identity: &Identity) {
        core.sessions.wills.bytes -= self.encoded.len();
        let (message, now) = (
            Message::decode(&self.encoded).expect("it was encoded from a message"),
            core.now.wall,
        );
        let expires = message
            .expires
            .map(|expires: Timestamp| now.after(expires.since(message.timestamp)));
        if let Err(refusal) = publish::publish(
            core,
            identity,
            self.to.borrowed(),
            &Message {
                timestamp: now,
                expires,
                ..message
            },
        ) {
            core.unstored.count_refusal();
            core.warnings.log(
                "wills",
                format_args!(
                    "cannot publish a will to {:?}: {:?}",
                    self.to.to_string(),
                    refusal.reason
                ),
                core.now,
            );
        }
    }
}

#[derive(Default)]
pub(super) struct Wills {
    of_connections: BTreeMap<ConnectionId, Will>,
    /// These wait for their delays, by client ID.
    delayed: BTreeMap<String, (Moment, Identity, Will)>,
    deadlines: BTreeSet<(Moment, String)>,
    bytes: usize,
}

impl Wills {
    pub fn set(
        &mut self,
        connection: ConnectionId,
        identity: &Identity,
        will: Option<Will>,
    ) -> Result<(), Refusal> {
        self.bytes -= self
            .of_connections
            .remove(&connection)
            .map_or(0, |old| old.encoded.len());
        let Some(will) = will else { return Ok(()) };
        checked_parts(will.to.borrowed(), identity, Right::Publish).map(drop)?;
        if will.encoded.len() > SMALL_BYTES && self.bytes > MAX_BYTES {
            return Err(RefusalKind::NoRoom.because(format!(
                "the limit of {MAX_BYTES} bytes for all wills is reached"
            )));
        }
        self.bytes += will.encoded.len();
        self.of_connections.insert(connection, will);
        Ok(())
    }

    fn take_delayed(&mut self, client_id: &str) -> Option<(Identity, Will)> {
        let (deadline, identity, will) = self.delayed.remove(client_id)?;
        self.deadlines.remove(&(deadline, client_id.into()));
        Some((identity, will))
    }
}

/// The connection has ended. Its will goes out when its delay or the session ends.
pub(super) fn release(
    core: &mut Core,
    connection: ConnectionId,
    identity: &Identity,
    client_id: &str,
    expiry: Option<Duration>,
) {
    let wills = &mut core.sessions.wills;
    let Some(will) = wills.of_connections.remove(&connection) else {
        return;
    };
    let delay = will.delay.min(expiry.unwrap_or(Duration::MAX));
    if delay.is_zero() {
        return will.publish(core, identity);
    }
    let deadline = core.now.mono.after(delay);
    wills.deadlines.insert((deadline, client_id.into()));
    wills
        .delayed
        .insert(client_id.into(), (deadline, identity.clone(), will));
    core.agenda.by(Task::EndSessions, deadline);
}

/// The client is back. Only if its session goes on is its delayed will cancelled.
pub(super) fn cancel_or_publish(core: &mut Core, client_id: &str, is_resumed: bool) {
    match core.sessions.wills.take_delayed(client_id) {
        Some((_, will)) if is_resumed => core.sessions.wills.bytes -= will.encoded.len(),
        Some((identity, will)) => will.publish(core, &identity),
        None => {}
    }
}

/// Returns when there is more to do.
pub(super) fn publish_due(core: &mut Core, budget: &mut Budget) -> Moment {
    while let Some((deadline, client_id)) = core.sessions.wills.deadlines.first().cloned() {
        if deadline > core.now.mono || budget.is_spent() {
            return deadline;
        }
        budget.spend(16);
        cancel_or_publish(core, &client_id, false);
    }
    Moment::NEVER
}
