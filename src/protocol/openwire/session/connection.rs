//! A client that has logged in, and the routing of its commands.
//!
//! JMS sessions leave no trace here: consumers and producers carry their session's number.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use super::Answer;
use super::advisories::Advisories;
use super::dialect::Dialect;
use super::transactions::TransactionName;
use crate::broker::{self, Completion, Login, Refusal, RefusalKind, Seen};
use crate::message::Address;
use crate::protocol::Context;
use crate::protocol::openwire::codec::*;
use crate::store::Stamp;
use crate::time::Moment;

/// A commit that has waited for the reconnection fails right after it. If a repeat reaches the Java
/// client while it rolls back, it may acknowledge that in its next transaction, unseen.
const PAUSE_AFTER_RECONNECTION: Duration = Duration::from_millis(100);

/// Names a consumer or a producer within its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub session: i64,
    pub value: i64,
}

impl Member {
    fn all_of(session: i64) -> RangeInclusive<Self> {
        let member = |value| Self { session, value };
        member(i64::MIN)..=member(i64::MAX)
    }
}

impl From<&ConsumerId<'_>> for Member {
    fn from(&ConsumerId { session, value, .. }: &ConsumerId<'_>) -> Self {
        Self { session, value }
    }
}

impl From<&ProducerId<'_>> for Member {
    fn from(&ProducerId { session, value, .. }: &ProducerId<'_>) -> Self {
        Self { session, value }
    }
}

pub struct Connection {
    /// The client's name for the connection, which opens all its other ids.
    pub id: String,
    pub dialect: Dialect,
    /// It exists after a reconnection. A client copies a dispatch's destination into its ack, so
    /// this ending of the name tells a repeat from the client's copy of an earlier dispatch.
    pub repeat_mark: Option<String>,
    /// Its consumers are sent no repeat before this.
    pub repeats_from: Moment,
    pub consumers: BTreeMap<Member, broker::ConsumerId>,
    /// The reverse of `consumers`.
    pub members: BTreeMap<broker::ConsumerId, Member>,
    /// The producers that wait for acks once their window is full.
    pub windowed: BTreeSet<Member>,
    /// The frames that reopen a window, each for when its send is resolved.
    pub withheld_acks: BTreeMap<broker::Ticket, Vec<u8>>,
    pub advisories: Advisories,
    pub transaction: TransactionName,
    pub has_used_xa: bool,
    pub scratch: Scratch,
}

pub fn log_in(info: &ConnectionInfo<'_>, context: &mut Context<'_>) -> Result<Completion, Refusal> {
    let fails_over = info.fault_tolerant || info.failover_reconnect;
    let login = Login {
        protocol: "openwire",
        peer: Some(context.peer),
        client_id: info.client_id.as_deref().map(str::to_owned),
        user: info.user.as_deref().map(str::to_owned),
        password: info.password.as_deref().map(str::to_owned),
        reconnect_key: fails_over.then(|| info.connection.value.to_string()),
        resends: fails_over,
        ..Login::default()
    };
    context.client.connect(login)
}

/// Whether the client removes its connection, and with it everything else.
pub fn is_farewell(info: &RemoveInfo<'_>) -> bool {
    matches!(info.object, Some(ObjectId::Connection(_)))
}

pub fn seen(info: &RemoveInfo<'_>) -> Seen {
    match info.last_delivered {
        sequence @ 1.. => Seen::Through(Stamp(sequence.unsigned_abs())),
        // Java 5.8 to 5.11 close a connection with 0 whatever it has delivered.
        0 if is_farewell(info) => Seen::All,
        // For a consumer or a session, Java up to 5.10 and .NET say 0, and the rest -1.
        -1 | 0 => Seen::Nothing,
        _ => Seen::All,
    }
}

pub fn required<'a>(destination: &'a Option<Destination<'_>>) -> Result<Address<&'a str>, Refusal> {
    let address = destination.as_ref().map(Destination::address);
    address.ok_or_else(|| RefusalKind::InvalidDestination.because("the destination is missing"))
}

impl Connection {
    pub fn new(info: &ConnectionInfo<'_>, dialect: Dialect, now: Moment) -> Self {
        let repeats_from = match info.failover_reconnect && dialect.is_java() {
            true => now.after(PAUSE_AFTER_RECONNECTION),
            false => Moment::ORIGIN,
        };
        Self {
            id: info.connection.value.to_string(),
            dialect,
            repeat_mark: (info.failover_reconnect)
                .then(|| format!("#{:x}", crate::random::number())),
            repeats_from,
            consumers: BTreeMap::new(),
            members: BTreeMap::new(),
            windowed: BTreeSet::new(),
            withheld_acks: BTreeMap::new(),
            advisories: Advisories::default(),
            transaction: TransactionName::default(),
            has_used_xa: false,
            scratch: Scratch::new(dialect.spelling),
        }
    }

    pub fn serve(
        &mut self,
        command: &Command<'_>,
        context: &mut Context<'_>,
    ) -> Result<Answer, Refusal> {
        match command {
            Command::Message(message) => return self.send(message, context),
            Command::TransactionInfo(info) => return self.transact(info, context),
            Command::MessageAck(ack) => self.acknowledge(ack, context)?,
            Command::MessagePull(pull) => self.pull(pull, context),
            Command::ConnectionInfo(info) => self.check_owner(&info.connection.value)?,
            Command::SessionInfo(info) => self.check_owner(&info.session.connection)?,
            Command::ConsumerInfo(info) => self.add_consumer(info, context)?,
            Command::ConsumerControl(control) => self.set_prefetch(control, context),
            Command::ProducerInfo(info) => self.add_producer(info, context)?,
            Command::RemoveInfo(info) => self.remove(info, context),
            Command::DestinationInfo(info) => change_destination(info, context)?,
            Command::RemoveSubscriptionInfo(info) => {
                let name = &info.subscription_name;
                context.client.unsubscribe(name, false)?;
            }
            _ => return Err(RefusalKind::Invalid.because("only a broker may send this command")),
        }
        Ok(Answer::Done)
    }

    /// Dispatches are addressed with this connection's id, so no other can share its socket.
    pub fn check_owner(&self, connection: &str) -> Result<(), Refusal> {
        if connection == self.id {
            return Ok(());
        }
        let reason = format!(
            "this socket carries connection {:?}, not {connection:?}",
            self.id
        );
        Err(RefusalKind::IllegalState.because(reason))
    }

    fn remove(&mut self, info: &RemoveInfo<'_>, context: &mut Context<'_>) {
        let only = |member: Member| member..=member;
        match &info.object {
            Some(ObjectId::Consumer(id)) => {
                self.remove_consumers(only(id.into()), seen(info), context)
            }
            Some(ObjectId::Producer(id)) => self.remove_producers(only(id.into())),
            Some(ObjectId::Session(id)) => {
                self.remove_consumers(Member::all_of(id.value), seen(info), context);
                self.remove_producers(Member::all_of(id.value));
            }
            Some(ObjectId::Connection(_)) | None => {}
        }
    }
}

fn change_destination(
    info: &DestinationInfo<'_>,
    context: &mut Context<'_>,
) -> Result<(), Refusal> {
    let address = required(&info.destination)?;
    match info.operation {
        DestinationOperation::Add => context.client.create_destination(address),
        DestinationOperation::Remove => context.client.delete_destination(address),
    }
}
