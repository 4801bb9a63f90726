//! Messages from other brokers. Each is stored in one atomic group with the record that it was
//! taken, so that one sent again is recognised, also after a crash.

use super::LinkId;
use crate::auth::Right;
use crate::broker::connections::Identity;
use crate::broker::dead_letters::Failure;
use crate::broker::limits::{check_name, disk_full};
use crate::broker::{Broker, ConnectionId, Refusal, RefusalKind};
use crate::config::LinkKind;
use crate::message::envelope::{Envelope, Standing};
use crate::message::{Address, AddressKind, Body, BodyKind, Message};
use crate::store::{DestinationId, Need};
use crate::time::Now;

/// A peer publishes its envelopes to this topic, which never comes to exist.
pub const ENVELOPES: Address<&str> = Address {
    kind: AddressKind::Topic,
    name: "Restante.Envelopes",
};

/// Starts `forwarded_by` on what came over a bridge. No member's name holds a space.
pub(super) const BRIDGE_PREFIX: &str = "bridge ";
/// More than the record that a message was taken needs, beyond its sender's name.
const RECEIPT_BOUND: usize = 128;

/// What is remembered of an arrival.
#[derive(Clone, Copy)]
struct Receipt<'a> {
    sender: &'a str,
    number: u64,
    /// The sender is remembered however long it stays silent.
    pinned: bool,
}

/// Who deals with a message that can never be accepted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Unfit {
    /// It is refused, and its sender dead-letters it.
    Return,
    /// Its sender cannot be told, so it is dead-lettered here.
    Bury,
}

impl Broker {
    /// What a peer has published to [`ENVELOPES`]. Only an `Invalid` or `InvalidDestination`
    /// refusal is for good.
    pub(in crate::broker) fn take_from_peer(
        &mut self,
        connection: ConnectionId,
        envelope: &[u8],
        now: Now,
    ) -> Result<(), Refusal> {
        let identity = self.connections.logged_in(connection)?.identity.clone();
        let mut envelope = Envelope::decode(envelope).map_err(|cause| {
            let reason = format!("{ENVELOPES} is for peers, and the message holds {cause}");
            RefusalKind::IllegalState.because(reason)
        })?;
        let (origin, topic) = (envelope.origin, Address::topic(envelope.topic));
        if self.config.peer(origin).is_none() {
            let reason = format!("the receiving broker has no [[peer]] named {origin:.64?}");
            return Err(RefusalKind::Security.because(reason));
        }
        let is_admin = topic.parts().all(|part| identity.may(Right::Admin, part));
        if envelope.message.bound_for.is_none() {
            (topic.parts()).try_for_each(|part| identity.require(Right::Publish, part))?;
        } else if !is_admin {
            let reason = format!("creating a durable needs the admin right on {topic}");
            return Err(RefusalKind::Invalid.because(reason));
        }
        if !is_admin {
            envelope.message.user_id = identity.user();
        }
        let route = identity.user().unwrap_or_default();
        let standing = self.take_envelope(&envelope, route, Unfit::Return, now)?;
        if standing == Standing::Early {
            return Err(RefusalKind::IllegalState.because("an earlier message was refused"));
        }
        let mut links = self.links.all.iter_mut();
        let link =
            links.find(|it| it.settings.kind == LinkKind::Peer && it.settings.name == origin);
        if let Some(link) = link.filter(|_| standing != Standing::Repeat) {
            link.received += 1;
        }
        self.owe_flush(connection);
        Ok(())
    }

    /// After a refusal the envelope has to be offered again, before any later one.
    pub fn take_from_backbone(
        &mut self,
        link: LinkId,
        connection: ConnectionId,
        bytes: &[u8],
        now: Now,
    ) -> Result<(), Refusal> {
        match Envelope::decode(bytes) {
            Ok(envelope) if Some(envelope.origin) == self.config.name.as_deref() => return Ok(()),
            Ok(envelope) => {
                let standing = self.take_envelope(&envelope, "", Unfit::Bury, now)?;
                let is_new = matches!(standing, Standing::Next | Standing::AfterLoss);
                self.links.all[link.0].received += u64::from(is_new);
            }
            Err(cause) => {
                let junk = Message {
                    persistent: true,
                    body: Body::plain(BodyKind::Bytes, bytes),
                    ..Message::default()
                };
                let cause = format!("it was in the backbone's stream, but holds {cause}");
                self.bury_arrival(Address::topic(""), &junk, &cause, now)?;
            }
        }
        self.owe_flush(connection);
        Ok(())
    }

    /// A repeat is known by its id and destination. After a refusal it has to be offered again.
    pub fn take_from_bridge(
        &mut self,
        link: LinkId,
        connection: ConnectionId,
        to: Address<&str>,
        message: &Message<'_>,
        now: Now,
    ) -> Result<(), Refusal> {
        let (name, id) = (self.links.all[link.0].settings.name.clone(), message.id);
        let sender = self.links.write_sender(format_args!(
            "{BRIDGE_PREFIX}{name} {to} {}:{}:{}",
            id.connection, id.session, id.producer
        ));
        let receipt = Receipt {
            sender: &sender,
            number: id.sequence.cast_unsigned(),
            pinned: false,
        };
        if !self
            .store
            .state()
            .producers
            .has_sent(&sender, receipt.number)
        {
            let message = Message {
                forwarded_by: Some(&sender[..BRIDGE_PREFIX.len() + name.len()]),
                ..*message
            };
            self.take(to, &message, receipt, Unfit::Bury, now)?;
            self.links.all[link.0].received += 1;
        }
        self.links.sender = sender;
        self.owe_flush(connection);
        Ok(())
    }

    /// `route` keeps one user from spoiling what is remembered of another's envelopes.
    fn take_envelope(
        &mut self,
        envelope: &Envelope<'_>,
        route: &str,
        unfit: Unfit,
        now: Now,
    ) -> Result<Standing, Refusal> {
        let (origin, incarnation) = (envelope.origin, envelope.incarnation);
        let sender =
            (self.links).write_sender(format_args!("member {origin} {incarnation:x} {route}"));
        let latest = self.store.state().producers.latest(&sender);
        let standing = envelope.place.standing(latest.unwrap_or(0));
        if let Standing::Next | Standing::AfterLoss = standing {
            let receipt = Receipt {
                sender: &sender,
                number: envelope.place.number,
                pinned: true,
            };
            let message = Message {
                forwarded_by: Some(origin),
                ..envelope.message
            };
            self.take(
                Address::topic(envelope.topic),
                &message,
                receipt,
                unfit,
                now,
            )?;
            if latest.is_none() {
                self.unpin_predecessors(origin, &sender);
            } else if standing == Standing::AfterLoss {
                log::warn!(
                    "messages from member {origin:?} left the backbone before they got here"
                );
            }
        }
        self.links.sender = sender;
        Ok(standing)
    }

    /// The member has a new forwarder, so its earlier ones may be forgotten in time.
    fn unpin_predecessors(&mut self, origin: &str, current: &str) {
        let producers = &self.store.state().producers;
        for (sender, latest) in producers.pinned_under(&format!("member {origin} ")) {
            if sender != current {
                self.store.note_produced(&sender, latest, false);
            }
        }
    }

    fn take(
        &mut self,
        to: Address<&str>,
        message: &Message<'_>,
        receipt: Receipt<'_>,
        unfit: Unfit,
        now: Now,
    ) -> Result<(), Refusal> {
        let bound = RECEIPT_BOUND + receipt.sender.len();
        if !self.store.make_room(bound, Need::NewData) {
            return Err(disk_full());
        }
        self.store.begin_group();
        let outcome = match self.publish_arrival(to, message, now) {
            Err(refusal) if refusal.kind != RefusalKind::NoRoom && unfit == Unfit::Bury => {
                self.bury_arrival(to, message, &refusal.reason, now)
            }
            outcome => outcome,
        };
        if outcome.is_ok() {
            (self.store).note_produced(receipt.sender, receipt.number, receipt.pinned);
        }
        self.store.end_group();
        outcome
    }

    fn publish_arrival(
        &mut self,
        to: Address<&str>,
        message: &Message<'_>,
        now: Now,
    ) -> Result<(), Refusal> {
        if message.bound_for.is_some() {
            return self.obey_member(to, message, now);
        }
        let publisher = Identity {
            digest: message.publisher,
            ..Identity::default()
        };
        self.publish_as(&publisher, to, message, None, now)
            .map(drop)
    }

    fn bury_arrival(
        &mut self,
        to: Address<&str>,
        message: &Message<'_>,
        cause: &str,
        now: Now,
    ) -> Result<(), Refusal> {
        let mut encoded = Vec::new();
        let bound_for = Some(to).filter(|to| check_name(to.name, "", RefusalKind::Invalid).is_ok());
        Message {
            bound_for,
            ..*message
        }
        .encode(&mut encoded);
        let failure = Failure {
            destination: DestinationId(0),
            subscription: None,
            cause,
        };
        self.bury(&encoded, failure, now, |_, _| {})
    }
}
