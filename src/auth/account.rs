//! A user's rights, by destination pattern.

use crate::config;
use crate::message::address::{is_pattern, matches};
use crate::message::{Address, AddressKind};

/// None of these implies another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Publish,
    Subscribe,
    Admin,
    /// It allows an operator's listings, counts and metrics, but no message and no change.
    Monitor,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub name: String,
    publish: Vec<Address>,
    subscribe: Vec<Address>,
    admin: Vec<Address>,
    monitor: Vec<Address>,
}

impl Account {
    pub fn new(user: &config::User) -> Self {
        Self {
            name: user.name.clone(),
            publish: grants(&user.publish),
            subscribe: grants(&user.subscribe),
            admin: grants(&user.admin),
            monitor: grants(&user.monitor),
        }
    }

    /// `address` is one part of a composite. A pattern needs the right on all that it can match.
    ///
    /// The name of a temporary destination cannot be known in advance, so publishing and
    /// subscribing to one by name need no grant. The broker sees to it that only its owner reads
    /// it.
    pub fn may(&self, right: Right, address: Address<&str>) -> bool {
        if address.kind.is_temporary() {
            let over_all = |right| {
                self.may(right, Address::topic(">")) && self.may(right, Address::queue(">"))
            };
            return match right {
                Right::Publish | Right::Subscribe => {
                    !is_pattern(address.name) || self.is_administrator()
                }
                Right::Admin | Right::Monitor => over_all(right),
            };
        }
        let grants = match right {
            Right::Publish => &self.publish,
            Right::Subscribe => &self.subscribe,
            Right::Admin => &self.admin,
            Right::Monitor => &self.monitor,
        };
        let of_kind = grants.iter().filter(|grant| grant.kind == address.kind);
        cover(of_kind.map(|grant| grant.name.as_str()), address.name)
    }

    /// Whether the admin right covers every topic and every queue.
    pub fn is_administrator(&self) -> bool {
        self.may(Right::Admin, Address::topic(">")) && self.may(Right::Admin, Address::queue(">"))
    }

    /// Whether it may use any of the HTTP API.
    pub fn is_operator(&self) -> bool {
        !self.admin.is_empty() || !self.monitor.is_empty()
    }
}

/// A pattern without a scheme is granted for both kinds.
fn grants(patterns: &[String]) -> Vec<Address> {
    let as_both_kinds = patterns.iter().flat_map(|name| {
        let name = name.as_str();
        [AddressKind::Topic, AddressKind::Queue].map(|kind| Address { kind, name })
    });
    let mut grants: Vec<_> = as_both_kinds.flat_map(Address::parts).collect();
    grants.dedup();
    grants.into_iter().map(Address::owned).collect()
}

/// Whether each name that `pattern` matches is matched by one of `grants`.
///
/// Read as a name, a `*` is a word that only a wildcard matches, so it stands in for all words.
/// A `>` is tried as each number of such words, up to more than any grant has.
fn cover<'a>(grants: impl Iterator<Item = &'a str> + Clone, pattern: &str) -> bool {
    let is_granted = |name: &str| grants.clone().any(|grant| matches(grant, name));
    let Some(fixed_words) = pattern.split('.').position(|word| word == ">") else {
        return is_granted(pattern);
    };
    let longest_grant = grants.clone().map(|grant| grant.split('.').count()).max();
    let longest = fixed_words.max(longest_grant.unwrap_or(0) + 1);
    let mut words: Vec<_> = pattern.split('.').take(fixed_words).collect();
    (fixed_words.max(1)..=longest).all(|length| {
        words.resize(length, "*");
        is_granted(&words.join("."))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn account(publish: &[&str], admin: &[&str]) -> Account {
        let owned = |patterns: &[&str]| patterns.iter().map(|&pattern| pattern.into()).collect();
        Account::new(&config::User {
            publish: owned(publish),
            admin: owned(admin),
            ..config::User::default()
        })
    }

    /// Every sequence of one to `longest` of `words`.
    fn names(words: &[&str], longest: usize) -> Vec<String> {
        let mut all: Vec<String> = words.iter().map(|&word| word.into()).collect();
        if longest > 1 {
            for rest in names(words, longest - 1) {
                all.extend(words.iter().map(|word| format!("{word}.{rest}")));
            }
        }
        all
    }

    #[test]
    fn a_grant_is_for_one_right_and_for_the_kinds_it_names() {
        let account = account(&["orders.>", "topic://news", "queue://jobs"], &["logs"]);
        for (address, expected) in [
            (Address::topic("orders"), true),
            (Address::queue("orders.eu.*"), true),
            (Address::topic("news"), true),
            (Address::queue("news"), false),
            (Address::queue("jobs"), true),
            (Address::topic("jobs"), false),
            (Address::topic("*.eu"), false),
            (Address::topic("logs"), false),
        ] {
            assert_eq!(account.may(Right::Publish, address), expected, "{address}");
            assert!(!account.may(Right::Subscribe, address));
        }
    }

    #[test]
    fn a_pattern_is_allowed_exactly_when_all_that_it_matches_is_granted() {
        let (patterns, names) = (names(&["a", "*", ">"], 3), names(&["a", "b"], 4));
        let matched = |pattern: &str| {
            let bits = names.iter().map(|name| u32::from(matches(pattern, name)));
            bits.fold(0, |set, bit| set << 1 | bit)
        };
        let sets: Vec<_> = patterns
            .iter()
            .map(|text| (text.as_str(), matched(text)))
            .collect();
        for (index, &(first, first_set)) in sets.iter().enumerate() {
            for &(second, second_set) in &sets[index..] {
                let account = account(&[first, second], &[]);
                for &(wanted, wanted_set) in &sets {
                    assert_eq!(
                        account.may(Right::Publish, Address::topic(wanted)),
                        wanted_set & !(first_set | second_set) == 0,
                        "{wanted} with {first} and {second}"
                    );
                }
            }
        }
    }

    #[test]
    fn an_administrator_has_the_admin_right_on_everything() {
        assert!(account(&[], &[">"]).is_administrator());
        assert!(account(&[], &["topic://>", "queue://*.>"]).is_administrator());
        let of_topics = account(&[], &["topic://>", "*"]);
        assert!(!of_topics.is_administrator() && of_topics.is_operator());
        assert!(!account(&[">"], &[]).is_operator());
    }

    #[test]
    fn anyone_may_reply_to_a_temporary_destination_by_its_name() {
        let kind = AddressKind::TemporaryTopic;
        let [named, pattern] = ["ID:host-1:1", ">"].map(|name| Address { kind, name });
        let anyone = account(&[], &[]);
        assert!(anyone.may(Right::Publish, named) && anyone.may(Right::Subscribe, named));
        assert!(!anyone.may(Right::Admin, named) && !anyone.may(Right::Subscribe, pattern));
        assert!(account(&[], &[">"]).may(Right::Admin, named));
    }
}
