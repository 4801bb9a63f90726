//! Messages from other brokers. Each is stored in one atomic group with the record that it was
//! taken, so that one sent again is recognised, also after a crash.

use super::{LinkId, members};
use crate::auth::Right;
use crate::broker::core::Core;
use crate::broker::dead_letters::{self, Failure};
use crate::broker::identity::Identity;
use crate::broker::limits::check_name;
use crate::broker::{Refusal, RefusalKind, publish};
use crate::config::LinkKind;
use crate::message::envelope::{Envelope, Standing};
use crate::message::{Address, AddressKind, Body, BodyKind, Message};
use crate::store::{Need, Room};

/// A peer publishes its envelopes to this topic, which never comes to exist.
pub const ENVELOPES: Address<&str> = Address {
    kind: AddressKind::Topic,
    name: "Restante.Envelopes",
};

/// Starts `forwarded_by` on what came over a bridge. No member's name holds a space.
pub(super) const BRIDGE_PREFIX: &str = "bridge ";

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
enum OnInvalid {
    /// It is refused, and its sender dead-letters it.
    Refuse,
    /// Its sender cannot be told, so it is dead-lettered here.
    DeadLetter,
}

/// What a peer has published to [`ENVELOPES`]. Only an `Invalid` or `InvalidDestination` refusal
/// is for good.
pub fn take_from_peer(
    core: &mut Core,
    identity: &Identity,
    envelope: &[u8],
) -> Result<(), Refusal> {
    let mut envelope = Envelope::decode(envelope).map_err(|cause| {
        RefusalKind::IllegalState.because(format!(
            "{ENVELOPES} is for peers, and the message holds {cause}"
        ))
    })?;
    let (origin, topic) = (envelope.origin, Address::topic(envelope.topic));
    if core.config.peer(origin).is_none() {
        return Err(RefusalKind::Security.because(format!(
            "the receiving broker has no [[peer]] named {origin:.64?}"
        )));
    }
    let is_admin = topic.parts().all(|part| identity.may(Right::Admin, part));
    if envelope.message.bound_for.is_none() {
        topic
            .parts()
            .try_for_each(|part| identity.require(Right::Publish, part))?;
    } else if !is_admin {
        return Err(RefusalKind::Invalid.because(format!(
            "creating a durable needs the admin right on {topic}"
        )));
    }
    if !is_admin {
        envelope.message.user_id = identity.user();
    }
    let standing = take_envelope(
        core,
        &envelope,
        identity.user().unwrap_or_default(),
        OnInvalid::Refuse,
    )?;
    if standing == Standing::Early {
        return Err(RefusalKind::IllegalState.because("an earlier message was refused"));
    }
    let link = core
        .links
        .all
        .iter_mut()
        .find(|it| it.settings.kind == LinkKind::Peer && it.settings.name == origin);
    if let Some(link) = link.filter(|_| standing != Standing::Repeat) {
        link.received += 1;
    }
    Ok(())
}

pub fn take_from_backbone(core: &mut Core, link: LinkId, bytes: &[u8]) -> Result<(), Refusal> {
    match Envelope::decode(bytes) {
        Ok(envelope) if Some(envelope.origin) == core.config.name.as_deref() => Ok(()),
        Ok(envelope) => {
            let standing = take_envelope(core, &envelope, "", OnInvalid::DeadLetter)?;
            core.links.all[link.0].received +=
                u64::from(matches!(standing, Standing::Next | Standing::AfterLoss));
            Ok(())
        }
        Err(cause) => {
            let junk = Message {
                persistent: true,
                body: Body::plain(BodyKind::Bytes, bytes),
                ..Message::default()
            };
            dead_letter(
                core,
                None,
                &junk,
                &format!("it was in the backbone's stream, but holds {cause}"),
            )
        }
    }
}

pub fn take_from_bridge(
    core: &mut Core,
    link: LinkId,
    to: Address<&str>,
    message: &Message<'_>,
) -> Result<(), Refusal> {
    let (name, id) = (&core.links.all[link.0].settings.name, message.id);
    let sender = format!(
        "{BRIDGE_PREFIX}{name} {to} {}:{}:{}",
        id.connection, id.session, id.producer
    );
    let receipt = Receipt {
        sender: &sender,
        number: id.sequence.cast_unsigned(),
        pinned: false,
    };
    if !core.store.producers().has_sent(&sender, receipt.number) {
        let message = Message {
            forwarded_by: Some(&sender[..BRIDGE_PREFIX.len() + name.len()]),
            ..*message
        };
        take(core, to, &message, receipt, OnInvalid::DeadLetter)?;
        core.links.all[link.0].received += 1;
    }
    Ok(())
}

/// `route` keeps one user from spoiling what is remembered of another's envelopes.
fn take_envelope(
    core: &mut Core,
    envelope: &Envelope<'_>,
    route: &str,
    on_invalid: OnInvalid,
) -> Result<Standing, Refusal> {
    let origin = envelope.origin;
    let sender = format!("member {origin} {:x} {route}", envelope.incarnation);
    let latest = core.store.producers().latest(&sender);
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
        take(
            core,
            Address::topic(envelope.topic),
            &message,
            receipt,
            on_invalid,
        )?;
        if latest.is_none() {
            unpin_predecessors(core, origin, &sender);
        } else if standing == Standing::AfterLoss {
            log::warn!("messages from member {origin:?} left the backbone before they got here");
        }
    }
    Ok(standing)
}

/// The member has a new forwarder, so its earlier ones may be forgotten in time.
fn unpin_predecessors(core: &mut Core, origin: &str, current: &str) {
    for (sender, latest) in core
        .store
        .producers()
        .pinned_under(&format!("member {origin} "))
    {
        if sender != current {
            core.store.note_produced(&sender, latest, false);
        }
    }
}

fn take(
    core: &mut Core,
    to: Address<&str>,
    message: &Message<'_>,
    receipt: Receipt<'_>,
    on_invalid: OnInvalid,
) -> Result<(), Refusal> {
    core.atomically(
        Room::for_entry(receipt.sender.len()),
        Need::NewData,
        |core| {
            match publish_arrival(core, to, message) {
                Err(refusal)
                    if refusal.kind != RefusalKind::NoRoom
                        && on_invalid == OnInvalid::DeadLetter =>
                {
                    dead_letter(core, Some(to), message, &refusal.reason)?;
                }
                outcome => outcome?,
            }
            core.store
                .note_produced(receipt.sender, receipt.number, receipt.pinned);
            Ok(())
        },
    )?
}

fn publish_arrival(
    core: &mut Core,
    to: Address<&str>,
    message: &Message<'_>,
) -> Result<(), Refusal> {
    if message.bound_for.is_some() {
        return members::apply_peer_command(core, to, message);
    }
    let publisher = Identity {
        digest: message.publisher,
        ..Identity::default()
    };
    publish::publish(core, &publisher, to, message).map(drop)
}

fn dead_letter(
    core: &mut Core,
    to: Option<Address<&str>>,
    message: &Message<'_>,
    cause: &str,
) -> Result<(), Refusal> {
    let bound_for = to.filter(|to| check_name(to.name, "", RefusalKind::Invalid).is_ok());
    let failure = Failure {
        destination: None,
        subscription: None,
        cause,
    };
    dead_letters::dead_letter(
        core,
        &Message {
            bound_for,
            ..*message
        },
        failure,
        |_| {},
    )
}
