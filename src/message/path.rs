//! Destinations written as paths, such as `/topic/orders`, as STOMP and operators write them.

use super::{Address, AddressKind};

const ALIAS_PREFIXES: [(&str, AddressKind); 2] = [
    ("/temp-queue/", AddressKind::TemporaryQueue),
    ("/temp-topic/", AddressKind::TemporaryTopic),
];

pub fn prefix(kind: AddressKind) -> &'static str {
    match kind {
        AddressKind::Queue => "/queue/",
        AddressKind::Topic => "/topic/",
        AddressKind::TemporaryQueue => "/remote-temp-queue/",
        AddressKind::TemporaryTopic => "/remote-temp-topic/",
    }
}

pub fn prefixed(text: &str) -> Option<Address<&str>> {
    AddressKind::ALL.into_iter().find_map(|kind| {
        let name = text.strip_prefix(prefix(kind))?;
        Some(Address { kind, name })
    })
}

/// The kind of destination that a connection's own alias, such as `/temp-queue/x`, stands for.
pub fn alias_kind(text: &str) -> Option<AddressKind> {
    let mut prefixes = ALIAS_PREFIXES.into_iter();
    prefixes.find_map(|(prefix, kind)| text.starts_with(prefix).then_some(kind))
}

pub fn has_known_prefix(text: &str) -> bool {
    let text = text.trim_ascii();
    prefixed(text).is_some() || alias_kind(text).is_some()
}
