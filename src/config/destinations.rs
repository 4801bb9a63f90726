//! Destination properties by name pattern.

use super::{Config, DestinationPolicy};
use crate::message::Address;
use crate::message::address::matches;

/// The `[topic."…"]` and `[queue."…"]` tables, least specific first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DestinationRules(Vec<DestinationRule>);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct DestinationRule {
    pub pattern: Address,
    pub properties: Vec<(String, String)>,
    pub is_from_file: bool,
}

impl DestinationRules {
    pub(super) fn extend(&mut self, rules: Vec<DestinationRule>) {
        self.0.extend(rules);
        self.0
            .sort_by_cached_key(|rule| (specificity(&rule.pattern.name), !rule.is_from_file));
    }

    pub fn set_by_operators(&self) -> impl Iterator<Item = (&Address, &[(String, String)])> {
        self.0
            .iter()
            .filter(|rule| !rule.is_from_file)
            .map(|rule| (&rule.pattern, &rule.properties[..]))
    }

    pub fn replace_set_by_operators(
        &mut self,
        rules: impl Iterator<Item = (Address, Vec<(String, String)>)>,
    ) {
        self.0.retain(|rule| rule.is_from_file);
        self.extend(
            rules
                .map(|(pattern, properties)| DestinationRule {
                    pattern,
                    properties,
                    is_from_file: false,
                })
                .collect(),
        );
    }

    /// Whether both give the property the same values, under the same patterns.
    pub fn agree_on(&self, other: &Self, key: &str) -> bool {
        let settings = |rules: &Self| -> Vec<(Address, String)> {
            rules
                .0
                .iter()
                .filter_map(|rule| {
                    Some((
                        rule.pattern.clone(),
                        rule.properties.iter().find(|it| it.0 == key)?.1.clone(),
                    ))
                })
                .collect()
        };
        settings(self) == settings(other)
    }

    /// The name or pattern of each table.
    pub fn patterns(&self) -> impl Iterator<Item = Address<&str>> {
        self.0.iter().map(|rule| rule.pattern.borrowed())
    }
}

impl Config {
    /// Merges every matching table, then the `properties` set at run time. The later wins.
    pub fn destination_policy(
        &self,
        address: Address<&str>,
        properties: &[(String, String)],
    ) -> DestinationPolicy {
        self.merge(address, properties, &[])
    }

    /// The same for a queue of dead letters, which a table for all queues must not make lose them.
    pub fn dead_letter_policy(
        &self,
        address: Address<&str>,
        properties: &[(String, String)],
    ) -> DestinationPolicy {
        self.merge(
            address,
            properties,
            &["time_to_live", "max_messages", "max_bytes"],
        )
    }

    /// The keys in `not_from_all` are not taken from the table for `>`.
    fn merge(
        &self,
        address: Address<&str>,
        properties: &[(String, String)],
        not_from_all: &[&str],
    ) -> DestinationPolicy {
        let from_file = (self.destinations.0.iter())
            .filter(|rule| rule.pattern.kind == address.kind)
            .filter(|rule| matches(&rule.pattern.name, address.name))
            .flat_map(|rule| {
                rule.properties.iter().filter(|(key, _)| {
                    rule.pattern.name != ">" || !not_from_all.contains(&key.as_str())
                })
            });
        let mut policy = DestinationPolicy::default();
        for (key, value) in from_file.chain(properties) {
            if let Err(cause) = policy.set(key, value) {
                log::warn!("ignoring a stored property of {:?}: {cause}", address.name);
            }
        }
        policy
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Word {
    Rest,
    Any,
    Literal,
    End,
}

/// Two patterns that match one name never tie: the first word where they differ decides.
fn specificity(pattern: &str) -> Vec<Word> {
    let words = pattern.split('.').map(|word| match word {
        ">" => Word::Rest,
        "*" => Word::Any,
        _ => Word::Literal,
    });
    words.chain([Word::End]).collect()
}

/// Refuses a pattern that would not match what it seems to.
pub fn check_pattern(pattern: &str) -> Result<(), String> {
    let is_partly_wild = |word: &str| word.len() > 1 && word.contains(['*', '>']);
    let cause = if pattern.is_empty() || pattern.trim() != pattern {
        "is empty, or starts or ends with a space"
    } else if pattern.contains([',', '?']) || pattern.contains("://") {
        "has to be one plain name, without `,`, `?` or a scheme"
    } else if pattern.split('.').any(is_partly_wild) {
        "has a wildcard inside a word; `*` and `>` stand for whole words, as in \"orders.*\""
    } else if pattern.split('.').rev().skip(1).any(|word| word == ">") {
        "goes on after `>`, which stands for all the rest"
    } else {
        return Ok(());
    };
    Err(format!("the pattern {pattern:?} {cause}"))
}
