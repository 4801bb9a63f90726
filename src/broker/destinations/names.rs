//! What a destination's name means, and which names a client may use.

use crate::auth::Right;
use crate::broker::identity::Identity;
use crate::broker::limits::{MAX_COMPOSITE_PARTS, check_name};
use crate::broker::{Refusal, RefusalKind};
use crate::message::address::is_pattern;
use crate::message::{Address, AddressKind};

pub const VIRTUAL_TOPIC_PREFIX: &str = "VirtualTopic.";

/// For the queue `Consumer.A.VirtualTopic.X`, the topic `VirtualTopic.X`.
pub fn virtual_topic_of(queue: Address<&str>) -> Option<Address<&str>> {
    let (_consumer, topic) = queue.name.strip_prefix("Consumer.")?.split_once('.')?;
    (queue.kind == AddressKind::Queue && topic.starts_with(VIRTUAL_TOPIC_PREFIX))
        .then(|| Address::topic(topic))
}

/// Whether one part of an address stands for many destinations. `Consumer.A.VirtualTopic.>` does
/// not: it is one queue, which gets a copy from each virtual topic that it matches.
pub fn is_wildcard(part: Address<&str>) -> bool {
    let topic = virtual_topic_of(part).map_or("", |topic| topic.name);
    is_pattern(&part.name[..part.name.len() - topic.len()])
}

/// The address's parts, once each has been checked against `right` and the limits.
pub fn checked_parts<'a>(
    address: Address<&'a str>,
    identity: &Identity,
    right: Right,
) -> Result<impl Iterator<Item = Address<&'a str>> + use<'a>, Refusal> {
    let invalid = RefusalKind::InvalidDestination;
    for (index, part) in address.parts().enumerate() {
        if index == MAX_COMPOSITE_PARTS {
            return Err(invalid.because(format!(
                "a composite destination has at most {MAX_COMPOSITE_PARTS} parts"
            )));
        }
        check_name(part.name, "destination's name", invalid)?;
        // A name that is stored and read again has to mean what its rights were checked on.
        if !part.parts().eq([part]) {
            return Err(invalid.because(format!(
                "{part} has a second scheme, or a space after its scheme"
            )));
        }
        if (right != Right::Subscribe || part.kind.is_temporary()) && is_wildcard(part) {
            return Err(
                invalid.because(format!("{part} is a wildcard, which is only for consuming"))
            );
        }
        identity.require(right, part)?;
    }
    Ok(address.parts())
}
