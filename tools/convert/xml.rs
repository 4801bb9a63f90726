//! An XML element that remembers what has been taken from it, so that the rest can be reported.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::Path;

use restante::message::Address;
use roxmltree::{Node, NodeId};

use super::plan::{Fate, Report};

#[derive(Default)]
pub struct Account {
    /// A fate other than `Carried` covers all that is in the element.
    elements: RefCell<HashMap<NodeId, (Fate, String)>>,
    taken: RefCell<HashSet<(NodeId, String)>>,
    /// The values of Spring's `${name}` placeholders.
    pub placeholders: HashMap<String, String>,
}

#[derive(Clone, Copy)]
pub struct Element<'a> {
    pub node: Node<'a, 'a>,
    pub account: &'a Account,
}

impl<'a> Element<'a> {
    pub fn name(self) -> &'a str {
        self.node.tag_name().name()
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        self.node
            .children()
            .filter(Node::is_element)
            .map(move |node| Self { node, ..self })
    }

    /// The elements of these names, at any depth.
    pub fn all(self, names: &'a [&str]) -> impl Iterator<Item = Self> {
        self.node
            .descendants()
            .map(move |node| Self { node, ..self })
            .filter(|element| names.contains(&element.name()))
    }

    /// The attribute, with its placeholders filled in. One that has an unknown placeholder stays
    /// untaken.
    pub fn take(self, attribute: &str) -> Option<String> {
        let mut value = self.node.attribute(attribute)?.to_owned();
        for (name, filling) in &self.account.placeholders {
            value = value.replace(&format!("${{{name}}}"), filling);
        }
        (!value.contains("${")).then(|| {
            self.account
                .taken
                .borrow_mut()
                .insert((self.node.id(), attribute.into()));
            value
        })
    }

    /// Takes the attribute if it has the one value that holds here.
    pub fn take_if(self, attribute: &str, value: &str) {
        if self.node.attribute(attribute) == Some(value) {
            self.take(attribute);
        }
    }

    pub fn flag(self, attribute: &str) -> Option<bool> {
        self.take(attribute)
            .map(|text| text.trim().eq_ignore_ascii_case("true"))
    }

    /// What its `queue` or `topic` attribute lists, or what it is itself.
    pub fn destinations(self) -> Vec<Address> {
        let named = |kind: &str| {
            self.take(if self.name() == kind {
                "physicalName"
            } else {
                kind
            })
            .map(|name| (kind == "topic", name))
        };
        let lists = ["queue", "topic"].into_iter().filter_map(named);
        lists
            .flat_map(|(is_topic, list)| {
                let address = if is_topic {
                    Address::topic(list.as_str())
                } else {
                    Address::queue(list.as_str())
                };
                address.parts().map(Address::owned).collect::<Vec<_>>()
            })
            .collect()
    }

    pub fn settle(self, fate: Fate, note: &str) {
        self.account
            .elements
            .borrow_mut()
            .insert(self.node.id(), (fate, note.into()));
    }

    pub fn carry(self, outcome: Result<(), String>) {
        match outcome {
            Ok(()) => self.settle(Fate::Carried, ""),
            Err(cause) => self.settle(Fate::Unsupported, &cause),
        }
    }

    /// Accounts for the element and all in it. `is_needless` knows the names of elements and
    /// attributes that change nothing for clients. Values are left out, since they can be secrets.
    pub fn report(self, file: &Path, is_needless: fn(&str) -> bool, report: &mut Report) {
        let line = |at| self.node.document().text_pos_at(at).row as usize;
        let unmet = |name| {
            if is_needless(name) {
                Fate::Needless
            } else {
                Fate::Unsupported
            }
        };
        let (elements, part) = (self.account.elements.borrow(), format!("<{}>", self.name()));
        let settled = elements.get(&self.node.id());
        let is_wrapper = settled.is_none()
            && self
                .node
                .descendants()
                .any(|node| elements.contains_key(&node.id()));
        if !is_wrapper {
            let (fate, note) =
                settled.map_or((unmet(self.name()), ""), |(fate, note)| (*fate, note));
            report.add(file, line(self.node.range().start), fate, &part, note);
            if fate != Fate::Carried {
                return;
            }
        }
        for attribute in self.node.attributes().filter(|it| {
            !self
                .account
                .taken
                .borrow()
                .contains(&(self.node.id(), it.name().into()))
        }) {
            report.add(
                file,
                line(attribute.range().start),
                unmet(attribute.name()),
                &format!("{} of {part}", attribute.name()),
                "",
            );
        }
        self.children()
            .for_each(|child| child.report(file, is_needless, report));
    }
}
