//! Finds the patterns that match a name, without trying the others.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::Address;

/// Values filed under destination patterns or plain names.
#[derive(Debug)]
pub struct PatternIndex<T>(BTreeMap<String, BTreeSet<T>>);

impl<T> Default for PatternIndex<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Copy + Ord> PatternIndex<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `pattern` is one part of an address.
    pub fn insert(&mut self, pattern: Address<&str>, value: T) {
        self.0.entry(key_of(pattern)).or_default().insert(value);
    }

    pub fn remove(&mut self, pattern: Address<&str>, value: T) {
        let key = key_of(pattern);
        if let Some(values) = self.0.get_mut(&key) {
            values.remove(&value);
            if values.is_empty() {
                self.0.remove(&key);
            }
        }
    }

    /// The values under all the patterns that match `name`.
    pub fn matching(&self, name: Address<&str>) -> BTreeSet<T> {
        let mut found = BTreeSet::new();
        if self.is_empty() {
            return found;
        }
        let mut prefixes = vec![name.kind.scheme().to_owned()];
        for word in name.name.split('.').map(Some).chain([None]) {
            for prefix in std::mem::take(&mut prefixes) {
                found.extend(self.0.get(&format!("{prefix}>.")).into_iter().flatten());
                let Some(word) = word else {
                    found.extend(self.0.get(&prefix).into_iter().flatten());
                    continue;
                };
                let choices = if word == "*" {
                    &["*"][..]
                } else {
                    &["*", word]
                };
                let longer = choices.iter().map(|choice| format!("{prefix}{choice}."));
                prefixes.extend(longer.filter(|prefix| self.has_key_under(prefix)));
            }
        }
        found
    }

    fn has_key_under(&self, prefix: &str) -> bool {
        let mut from_prefix = self
            .0
            .range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from_prefix
            .next()
            .is_some_and(|(key, _)| key.starts_with(prefix))
    }
}

/// The scheme, and each word with a dot behind it. Nothing after a `>` counts.
fn key_of(pattern: Address<&str>) -> String {
    let mut key = pattern.kind.scheme().to_owned();
    for word in pattern.name.split('.') {
        key.extend([word, "."]);
        if word == ">" {
            break;
        }
    }
    key
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::address::matches;

    #[test]
    fn it_finds_what_trying_every_pattern_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut name = |words: &[&'static str]| {
            let chosen: Vec<_> = (0..random.usize(1..5))
                .map(|_| words[random.usize(..words.len())])
                .collect();
            chosen.join(".")
        };
        let patterns: Vec<_> = (0..200).map(|_| name(&["a", "b", "", "*", ">"])).collect();
        let mut index = PatternIndex::default();
        for (number, pattern) in patterns.iter().enumerate() {
            index.insert(Address::topic(pattern), number);
        }
        for _ in 0..300 {
            let name = name(&["a", "b", "ab", ""]);
            let expected = (0..patterns.len()).filter(|number| matches(&patterns[*number], &name));
            assert!(
                index
                    .matching(Address::topic(&name))
                    .into_iter()
                    .eq(expected),
                "{name}"
            );
            assert!(index.matching(Address::queue(&name)).is_empty());
        }
        for (number, pattern) in patterns.iter().enumerate() {
            index.remove(Address::topic(pattern), number);
        }
        assert!(index.is_empty());
    }
}
