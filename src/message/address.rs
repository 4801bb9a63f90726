//! Destination names and the patterns that match them.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Bound;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AddressKind {
    Queue = 0,
    Topic = 1,
    TemporaryQueue = 2,
    TemporaryTopic = 3,
}

impl AddressKind {
    /// Indexed by stored code.
    pub const ALL: [Self; 4] = [
        Self::Queue,
        Self::Topic,
        Self::TemporaryQueue,
        Self::TemporaryTopic,
    ];

    pub fn is_topic(self) -> bool {
        matches!(self, Self::Topic | Self::TemporaryTopic)
    }

    pub fn is_temporary(self) -> bool {
        matches!(self, Self::TemporaryQueue | Self::TemporaryTopic)
    }

    /// The prefix that gives one element of a composite name its own kind.
    pub fn scheme(self) -> &'static str {
        match self {
            Self::Queue => "queue://",
            Self::Topic => "topic://",
            Self::TemporaryQueue => "temp-queue://",
            Self::TemporaryTopic => "temp-topic://",
        }
    }
}

/// A destination as a client names it. The name may be a composite (`a,queue://b`) or a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address<Name = String> {
    pub kind: AddressKind,
    pub name: Name,
}

impl<Name> Address<Name> {
    pub fn topic(name: Name) -> Self {
        let kind = AddressKind::Topic;
        Self { kind, name }
    }

    pub fn queue(name: Name) -> Self {
        let kind = AddressKind::Queue;
        Self { kind, name }
    }
}

impl Address {
    pub fn borrowed(&self) -> Address<&str> {
        Address {
            kind: self.kind,
            name: &self.name,
        }
    }
}

impl<'a> Address<&'a str> {
    /// Reads what an address displays as.
    pub fn with_scheme(text: &'a str) -> Option<Self> {
        AddressKind::ALL.into_iter().find_map(|kind| {
            Some(Self {
                kind,
                name: text.strip_prefix(kind.scheme())?,
            })
        })
    }

    pub fn owned(self) -> Address {
        Address {
            kind: self.kind,
            name: self.name.to_owned(),
        }
    }

    /// The elements of a composite, or the one address itself; trimmed, and without `?options`.
    pub fn parts(self) -> impl Iterator<Item = Self> + Clone {
        let mut rest = Some(self.name);
        std::iter::from_fn(move || {
            let names = rest.take()?;
            if is_simple(names) {
                return Some(Self {
                    name: names,
                    ..self
                });
            }
            let (part, behind) = names.split_at(names.find([',', '?']).unwrap_or(names.len()));
            rest = behind.strip_prefix(',');
            let name = part.trim();
            Some(Self::with_scheme(name).unwrap_or(Self { name, ..self }))
        })
    }

    /// Whether any of this address's parts, read as a pattern, covers `destination`.
    pub fn covers(self, destination: Address<&str>) -> bool {
        self.parts()
            .any(|part| part.kind == destination.kind && matches(part.name, destination.name))
    }
}

impl<Name: fmt::Display> fmt::Display for Address<Name> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.kind.scheme(), self.name)
    }
}

/// A quick test that passes nearly every name in use, and none that is a composite or a pattern, or
/// has a scheme, options or a space.
pub fn is_simple(name: &str) -> bool {
    name.bytes()
        .all(|byte| matches!(byte, b'-'..=b'9' | b'A'..=b'z'))
}

pub fn is_pattern(name: &str) -> bool {
    let mut words = name.as_bytes().split(|byte| *byte == b'.');
    words.any(|word| matches!(word, b"*" | b">"))
}

/// The values of the names that `pattern` is or matches. Tries only those that start as it does.
pub fn matching<Name: Borrow<str> + Ord, Value: Copy>(
    by_name: &BTreeMap<Name, Value>,
    pattern: &str,
) -> Vec<Value> {
    if !is_pattern(pattern) {
        return by_name.get(pattern).copied().into_iter().collect();
    }
    let start = literal_prefix(pattern);
    by_name
        .range::<str, _>((Bound::Included(start), Bound::Unbounded))
        .map(|(name, value)| (name.borrow(), *value))
        .take_while(|(name, _)| name.starts_with(start))
        .filter_map(|(name, value)| matches(pattern, name).then_some(value))
        .collect()
}

/// Every name that the pattern matches starts with this.
pub fn literal_prefix(pattern: &str) -> &str {
    pattern
        .split(['*', '>'])
        .next()
        .unwrap_or_default()
        .trim_end_matches('.')
}

/// Words are split on `.`; `*` stands for one word, and `>` for all the rest, or none.
pub fn matches(pattern: &str, name: &str) -> bool {
    let mut words = name.split('.');
    for wanted in pattern.split('.') {
        match (wanted, words.next()) {
            (">", _) => return true,
            (_, Some(word)) if wanted == "*" || wanted == word => {}
            _ => return false,
        }
    }
    words.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_stand_for_whole_words() {
        for (pattern, name, expected) in [
            ("a.*", "a.b", true),
            ("a.*", "a", false),
            ("a.*", "a.b.c", false),
            ("a*", "ab", false),
            ("a.>", "a", true),
            ("a.>", "a.b.c", true),
            ("a.>", "ab", false),
            ("a", "A", false),
        ] {
            assert_eq!(matches(pattern, name), expected, "{pattern} on {name}");
        }
    }

    #[test]
    fn a_composite_splits_into_trimmed_parts_of_their_own_kinds() {
        let parts: Vec<_> = Address::topic("a, queue://b?consumer.exclusive=true")
            .parts()
            .collect();
        assert_eq!(parts, [Address::topic("a"), Address::queue("b")]);
    }
}
