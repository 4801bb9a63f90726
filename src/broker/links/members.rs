//! The members of a distributed topic: their names, and durables that are to be on all of them.

use serde::{Deserialize, Serialize};

use crate::broker::core::Core;
use crate::broker::identity::Identity;
use crate::broker::subscriptions::{self, durables};
use crate::broker::{Refusal, RefusalKind};
use crate::config::LinkKind;
use crate::message::{Address, AddressKind, Body, BodyKind, Message, Timestamp};
use crate::store::catalog::{Conversion, Destination, Durable, DurableKind, DurableName};
use crate::store::{Need, Room, Store, SubscriptionId};

/// The type of the message that tells a member to create the durable in its body.
const CREATE_DURABLE: &str = "RestanteCreateDurable";

/// That body, as JSON. Members of different releases exchange it, so fields are only ever added.
#[derive(Serialize, Deserialize)]
struct CreateDurable {
    identity: DurableName,
    topic: String,
    selector: Option<String>,
    converts_text: bool,
    no_local: bool,
    owner: Option<String>,
    paused: bool,
    rewinding_to: Option<Timestamp>,
    #[serde(default)]
    shared: bool,
}

/// The address with each `MEMBER@topic` in it replaced by `topic`, or `None` if it has none.
pub fn without_member_names(
    core: &Core,
    address: Address<&str>,
) -> Result<Option<Address>, Refusal> {
    if !address.name.contains('@') {
        return Ok(None);
    }
    let parts = address
        .parts()
        .map(|part| own_member(core, part))
        .collect::<Result<Vec<_>, _>>()?;
    if address.parts().eq(parts.iter().copied()) {
        return Ok(None);
    }
    let names = parts.iter().map(|part| match part.kind == address.kind {
        true => part.name.to_owned(),
        false => part.to_string(),
    });
    Ok(Some(Address {
        kind: address.kind,
        name: names.collect::<Vec<_>>().join(","),
    }))
}

/// Every other member creates it when it is next reached, before it takes any message that is
/// published here from now on.
pub fn add_durable_everywhere(
    core: &mut Core,
    identity: &Identity,
    durable: Durable,
) -> Result<SubscriptionId, Refusal> {
    if let Some(local) = Address::topic(durable.topic.as_str())
        .parts()
        .find(|topic| !is_distributed(core, topic.name))
    {
        let reason = format!("{local} is not distributed, so it has no other members");
        return Err(RefusalKind::InvalidDestination.because(reason));
    }
    Store::atomically(core, |core| {
        let id = durables::add(core, identity, durable.clone(), None)?;
        tell_members(core, durable).inspect_err(|_| subscriptions::remove(core, id))?;
        Ok(id)
    })
}

/// A durable of that name that is already here stays as it is.
pub(super) fn apply_peer_command(
    core: &mut Core,
    topic: Address<&str>,
    command: &Message<'_>,
) -> Result<(), Refusal> {
    let body = command
        .body
        .bytes
        .filter(|_| command.type_name == Some(CREATE_DURABLE));
    let wanted: CreateDurable = serde_json::from_slice(body.unwrap_or_default())
        .map_err(|_| RefusalKind::Invalid.because("a member sent an unknown order"))?;
    if core.subscriptions.find(&wanted.identity).is_some() {
        return Ok(());
    }
    let durable = Durable {
        selector: wanted.selector,
        conversion: Conversion::Undecided,
        no_local: wanted.no_local,
        rewinding_to: wanted.rewinding_to,
        kind: if wanted.shared {
            DurableKind::Shared
        } else {
            DurableKind::Unshared
        },
        ..Durable::new(wanted.identity, durables::topic_list(topic)?)
    };
    durables::add(core, &Identity::default(), durable, None).map(drop)
}

fn tell_members(core: &mut Core, durable: Durable) -> Result<(), Refusal> {
    let wanted = CreateDurable {
        identity: durable.identity,
        topic: durable.topic,
        selector: durable.selector,
        converts_text: false,
        no_local: durable.no_local,
        owner: None,
        paused: false,
        rewinding_to: durable.rewinding_to,
        shared: durable.kind == DurableKind::Shared,
    };
    let body = serde_json::to_vec(&wanted).expect("it has no map with odd keys");
    let command = Message {
        persistent: true,
        timestamp: core.now.wall,
        type_name: Some(CREATE_DURABLE),
        bound_for: Some(Address::topic(&wanted.topic)),
        body: Body::plain(BodyKind::Text, &body),
        ..Message::default()
    };
    let members = core
        .links
        .all
        .iter()
        .filter(|link| link.settings.kind != LinkKind::Bridge);
    let forwarders: Vec<_> = members.map(|link| link.forwarder).collect();
    core.make_room(
        (Room::for_destination(1) + Room::for_message(&command)) * forwarders.len(),
        Need::NewData,
    )?;
    for forwarder in forwarders {
        let existing = core
            .store
            .destinations_of(forwarder)
            .find(|id| core.destinations.get(*id).is_none());
        let private = existing.unwrap_or_else(|| {
            core.store
                .create_destination(&Destination::Private, &[forwarder])
        });
        core.consumers.note_cursor(forwarder, private);
        let (seq, _) = core
            .store
            .append(private.main_lane(), &command, None, core.now.wall);
        core.agenda.note_append(private.main_lane(), seq);
    }
    Ok(())
}

fn is_distributed(core: &Core, topic: &str) -> bool {
    let topic = Address::topic(topic);
    match core.destinations.find(topic) {
        Some(id) => core.destinations[id].policy().distributed.is_some(),
        None => core
            .config
            .destination_policy(topic, &[])
            .distributed
            .is_some(),
    }
}

fn own_member<'a>(core: &Core, part: Address<&'a str>) -> Result<Address<&'a str>, Refusal> {
    let split = part.name.split_once('@');
    let Some((member, topic)) =
        split.filter(|(_, topic)| part.kind == AddressKind::Topic && is_distributed(core, topic))
    else {
        return Ok(part);
    };
    let own = core.config.name.as_deref();
    let reason = match core.config.peer(member) {
        _ if own == Some(member) => return Ok(Address::topic(topic)),
        Some(peer) => format!("connect to {member} at {}", peer.address[0]),
        // A wide pattern makes a distributed topic of `someone@example.com` and of its end.
        None if is_distributed(core, part.name) => return Ok(part),
        None => format!("connect to the broker named {member}, which is not a [[peer]] here"),
    };
    let (name, own) = (part.name, own.unwrap_or("without a name"));
    Err(RefusalKind::InvalidDestination.because(format!(
        "{name} is on another broker, and this one is {own}: {reason}"
    )))
}
