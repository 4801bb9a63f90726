//! Finds the selectors that may match a message by looking up its values, so that ten thousand
//! selectors of the form `customer = '…'` cost a message no more than one does.

use std::collections::HashMap;

use super::Selector;
use super::datum::{Comparison, Datum, Number};
use super::headers::Headers;
use super::tree::{Node, Tree};
use crate::message::{Address, Message};

/// Values that can be equal have the same key, whether or not text is converted.
#[derive(Debug, PartialEq, Eq, Hash)]
enum Key {
    Text(Box<str>),
    /// The bits of the nearest double.
    Number(u64),
}

impl Key {
    fn of_text(text: &str) -> Self {
        Number::from_text(text).map_or_else(|| Self::Text(text.into()), Self::of_number)
    }

    fn of_number(number: Number) -> Self {
        // Adding zero turns a negative zero into the positive one.
        Self::Number((number.double() + 0.0).to_bits())
    }
}

#[derive(Default)]
struct Equalities {
    by_value: HashMap<Key, Vec<usize>>,
    all: Vec<usize>,
}

/// Selectors, each known by a number that the caller chooses.
#[derive(Default)]
pub struct SelectorIndex {
    /// The selectors that are true only if the property or header of this name has certain values.
    by_name: HashMap<Box<str>, Equalities>,
    others: Vec<usize>,
}

impl SelectorIndex {
    /// `None` stands for a test that is no selector, and may match anything.
    pub fn insert(&mut self, selector: Option<&Selector>, number: usize) {
        let required = selector.and_then(|it| self.rarest_requirement(&it.tree, it.tree.root));
        let Some((name, keys)) = required else {
            return self.others.push(number);
        };
        let equalities = self.by_name.entry(name.into()).or_default();
        equalities.all.push(number);
        for key in keys {
            equalities.by_value.entry(key).or_default().push(number);
        }
    }

    /// Fills `found` with every selector that may match, once each.
    pub fn candidates(
        &self,
        message: &Message<'_>,
        kept_in: Option<Address<&str>>,
        found: &mut Vec<usize>,
    ) {
        found.clone_from(&self.others);
        let headers = Headers::new(message, kept_in, 0);
        for (name, equalities) in &self.by_name {
            let value = headers.get(name).or_else(|| message.properties.get(name));
            let key = match value.map_or(Datum::Null, Datum::from) {
                Datum::Null | Datum::Other => continue,
                Datum::Text(text) => Key::of_text(text),
                // These can equal literals whose keys differ from theirs.
                Datum::Bool(_) | Datum::Number(Number::Float(_)) => {
                    found.extend(&equalities.all);
                    continue;
                }
                Datum::Number(number) => Key::of_number(number),
            };
            found.extend(equalities.by_value.get(&key).into_iter().flatten());
        }
        found.dedup();
    }

    /// Of the terms that all have to be true, the one whose values the fewest selectors have.
    fn rarest_requirement<'a>(&self, tree: &'a Tree, node: Node) -> Option<(&'a str, Vec<Key>)> {
        let Node::And(terms) = node else {
            return required_values(tree, node);
        };
        let sharers = |(name, keys): &(&str, Vec<Key>)| -> usize {
            let equalities = self.by_name.get(*name);
            let sharing = keys.iter().filter_map(|key| equalities?.by_value.get(key));
            sharing.map(Vec::len).sum()
        };
        tree.nodes[terms.range()]
            .iter()
            .filter_map(|term| self.rarest_requirement(tree, *term))
            .min_by_key(sharers)
    }
}

/// A name, and the keys of which its value must have one for `node` to be true.
fn required_values(tree: &Tree, node: Node) -> Option<(&str, Vec<Key>)> {
    let child = |index: u32| tree.nodes[index as usize];
    let (name, keys) = match node {
        Node::In(name, members) => {
            let members = tree.strings[members.range()].iter();
            (
                child(name),
                members
                    .map(|member| Key::of_text(tree.text(*member)))
                    .collect(),
            )
        }
        Node::Compare(name, Comparison::Equal, literal) => match child(literal) {
            Node::Text(text) => (child(name), vec![Key::of_text(tree.text(text))]),
            Node::Number(Number::Float(_)) => return None,
            Node::Number(number) => (child(name), vec![Key::of_number(number)]),
            _ => return None,
        },
        _ => return None,
    };
    let Node::Name(index) = name else { return None };
    Some((tree.text(tree.names()[index as usize]), keys))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{Properties, Value};

    #[test]
    fn no_selector_that_matches_is_left_out_and_few_others_are_tried() {
        let texts = [
            "k = 5",
            "k = '5'",
            "k = 5.0",
            "k = 'a' AND n > 1",
            "k IN ('a', '05')",
            "k = 'true'",
            "k = 0",
            "k > 4",
            "k = 16777217",
        ];
        let values = [
            Value::Int(5),
            Value::Text("5"),
            Value::Text(" 5.0"),
            Value::Text("a"),
            Value::Bool(true),
            Value::Double(-0.0),
            Value::Float(16_777_216.0),
            Value::Text("z"),
        ];
        let selectors: Vec<_> = [false, true]
            .iter()
            .flat_map(|converts| texts.map(|it| Selector::parse(it, *converts).unwrap()))
            .collect();
        let mut index = SelectorIndex::default();
        selectors
            .iter()
            .enumerate()
            .for_each(|(number, it)| index.insert(Some(it), number));
        let mut found = Vec::new();
        for value in values {
            let properties =
                Properties::default().changed(&[("k", Some(value)), ("n", Some(Value::Int(2)))]);
            let message = Message {
                properties: Properties(&properties),
                ..Message::default()
            };
            index.candidates(&message, None, &mut found);
            for (number, selector) in selectors.iter().enumerate() {
                assert!(
                    found.contains(&number) || !selector.matches(&message, None, 0),
                    "{value:?} {number}"
                );
            }
        }
        assert_eq!(found, [7, 16], "only `k > 4` is tried on the last value");
    }

    #[test]
    fn a_term_that_many_selectors_share_is_not_the_one_that_is_looked_up() {
        let mut index = SelectorIndex::default();
        for number in 0..100 {
            let text = format!("region = 'eu' AND customer = 'c{number}'");
            index.insert(Some(&Selector::parse(&text, false).unwrap()), number);
        }
        let values = [("region", "eu"), ("customer", "c7")];
        let properties = Properties::default()
            .changed(&values.map(|(name, text)| (name, Some(Value::Text(text)))));
        let message = Message {
            properties: Properties(&properties),
            ..Message::default()
        };
        let mut found = Vec::new();
        index.candidates(&message, None, &mut found);
        assert!(found.contains(&7) && found.len() <= 2, "{found:?}");
    }
}
