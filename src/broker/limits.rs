//! The fixed limits on what a client may send or name.

use super::{Refusal, RefusalKind};
use crate::config::{Limits, format_size};
use crate::message::Message;

/// For a destination, a client ID or a subscription name.
pub const MAX_NAME_BYTES: usize = 1024;
pub const MAX_COMPOSITE_PARTS: usize = 256;
/// For one header field or property name. Any protocol can carry this much.
const MAX_FIELD_BYTES: usize = 16 << 10;
const MAX_PROPERTIES_BYTES: usize = 1 << 20;

/// For a composite or a virtual topic, whose copies are stored in one atomic group.
const MAX_COPIES_BYTES: usize = 1 << 30;

pub fn disk_full() -> Refusal {
    RefusalKind::NoRoom
        .because("the broker's disk is full: new messages are refused until there is room again")
}

pub fn check_count(count: usize, limit: usize, what: &str) -> Result<(), Refusal> {
    if count < limit {
        return Ok(());
    }
    Err(RefusalKind::NoRoom.because(format!("the limit of {limit} {what} is reached")))
}

pub fn check_name(name: &str, what: &str, kind: RefusalKind) -> Result<(), Refusal> {
    match name.len() {
        0 => Err(kind.because(format!("the {what} is empty"))),
        1..=MAX_NAME_BYTES => Ok(()),
        length => Err(kind.because(format!(
            "the {what} has {length} bytes, and the limit is {MAX_NAME_BYTES}"
        ))),
    }
}

pub fn check_message(message: &Message<'_>, limits: &Limits) -> Result<(), Refusal> {
    let size = message.content_len();
    let beside_body =
        size - message.body.bytes.map_or(0, <[u8]>::len) + message.id.connection.len();
    if size <= limits.max_message_bytes && beside_body <= MAX_NAME_BYTES {
        return Ok(());
    }
    // A message that fitted at its first broker has gained these on its way.
    let gained = [
        message.forwarded_by,
        message.user_id,
        message.original_destination.map(|to| to.name),
    ];
    let gained = gained
        .into_iter()
        .flatten()
        .filter(|_| message.forwarded_by.is_some());
    check_size(
        size - gained.map(str::len).sum::<usize>(),
        limits.max_message_bytes,
        "the message",
    )?;
    let properties = message.properties;
    check_size(
        properties.0.len(),
        MAX_PROPERTIES_BYTES,
        "the message's set of properties",
    )?;
    check_size(
        message.id.connection.len(),
        MAX_NAME_BYTES,
        "the connection's id",
    )?;
    let fields = [
        message.id.foreign,
        message.correlation_id,
        message.type_name,
        message.group_id,
        message.user_id,
        message.reply_to.map(|address| address.name),
        message.original_destination.map(|address| address.name),
    ];
    let longest = fields.into_iter().flatten().map(str::len).max();
    check_size(longest.unwrap_or(0), MAX_FIELD_BYTES, "a header field")?;
    if properties.0.len() > MAX_FIELD_BYTES {
        let longest = properties.iter().map(|(name, _)| name.len()).max();
        check_size(longest.unwrap_or(0), MAX_FIELD_BYTES, "a property's name")?;
    }
    Ok(())
}

pub fn check_copies(bytes: usize) -> Result<(), Refusal> {
    check_size(bytes, MAX_COPIES_BYTES, "the message, with all its copies,")
}

fn check_size(size: usize, limit: usize, what: &str) -> Result<(), Refusal> {
    if size <= limit {
        return Ok(());
    }
    let limit = format_size(limit as u64);
    Err(RefusalKind::Invalid.because(format!("{what} has {size} bytes, and the limit is {limit}")))
}
