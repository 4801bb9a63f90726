//! The `[[route]]` tables: what is sent to one destination is copied to another.

use serde::{Deserialize, Serialize};

use super::destinations::check_pattern;
use super::entry::{Entry, Fault, Field, field};
use super::file::parse_boolean;
use super::links::parse_pattern;
use crate::message::Address;
use crate::selector::Selector;

/// In a route's target, this stands for the name that the message was sent to.
pub const SOURCE_NAME: &str = "{name}";

/// Operators' routes are stored in this form, as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub from: Address,
    /// A name is created when it is needed. A pattern stands for the destinations that exist.
    pub to: Address,
    pub selector: Option<String>,
    /// The source keeps nothing that this route takes.
    pub forward_only: bool,
}

impl Route {
    /// There can be this many in the file, and again this many from operators.
    pub const MAX: usize = 10_000;

    pub fn check(&self) -> Result<(), String> {
        for address in [&self.from, &self.to] {
            check_pattern(&address.name)?;
            if address.kind.is_temporary() {
                return Err("a route cannot have a temporary destination".into());
            }
        }
        if self.from == self.to {
            return Err(format!("a route cannot lead from {} to itself", self.from));
        }
        self.parse_selector().map(drop)
    }

    /// It converts text properties, since STOMP and MQTT publishers send no other kind.
    pub fn parse_selector(&self) -> Result<Option<Selector>, String> {
        let parsed = self
            .selector
            .as_deref()
            .map(|text| Selector::parse(text, true));
        parsed.transpose().map_err(|error| error.to_string())
    }
}

#[derive(Default)]
struct Table {
    from: Option<Address>,
    to: Vec<Address>,
    selector: Option<String>,
    forward_only: bool,
}

const TABLE: &[Field<Table>] = &[
    field!(from, parse: |text| parse_pattern(text).map(Some)),
    field!(to, list: parse_pattern),
    field!(selector, parse: |text: &str| {
        Ok(Some(text.to_owned()).filter(|it| !it.trim().is_empty()))
    }),
    field!(forward_only, parse: parse_boolean),
];

pub(super) fn read_routes(entry: Entry) -> Result<Vec<Route>, Fault> {
    let mut routes = Vec::new();
    entry.list(|entry| {
        let mut table = Table::default();
        entry.fill(&mut table, TABLE)?;
        let from = table
            .from
            .filter(|_| !table.to.is_empty())
            .ok_or_else(|| entry.fault("needs both from and to"))?;
        for to in table.to {
            let route = Route {
                from: from.clone(),
                to,
                selector: table.selector.clone(),
                forward_only: table.forward_only,
            };
            route.check().map_err(|cause| entry.fault(&cause))?;
            routes.push(route);
        }
        if routes.len() > Route::MAX {
            return Err(entry.fault(&format!("there can be at most {}", Route::MAX)));
        }
        Ok(())
    })?;
    Ok(routes)
}
