//! Routes inside the broker. A copy that a route has made is not routed again, so none can loop.

use std::collections::HashMap;
use std::rc::Rc;

use crate::broker::core::Core;
use crate::broker::destinations::{self, is_wildcard};
use crate::broker::limits::MAX_NAME_BYTES;
use crate::config::{Config, Route, SOURCE_NAME};
use crate::message::{Address, Message, PatternIndex};
use crate::selector::Selector;
use crate::store::catalog::Namespace;
use crate::store::{DestinationId, Store};

pub struct ActiveRoute {
    pub route: Route,
    /// It is from the config file, and not an operator's.
    pub is_configured: bool,
    /// The copies that it has made since the routes last changed.
    pub copies: u64,
    selector: Option<Selector>,
}

/// A route's index, and one destination that it leads to.
type Edge = (usize, DestinationId);

#[derive(Default)]
pub struct Routes {
    all: Vec<ActiveRoute>,
    by_source: PatternIndex<usize>,
    /// Where each source's routes lead. It is forgotten when a destination comes or goes.
    edges: HashMap<DestinationId, Rc<[Edge]>>,
}

impl Routes {
    pub fn all(&self) -> &[ActiveRoute] {
        &self.all
    }

    pub fn configure(&mut self, config: &Config, store: &Store) {
        let stored = store
            .attributes(Namespace::Routes, "")
            .filter_map(|(_, json)| serde_json::from_slice(json).ok());
        let routes = config
            .routes
            .iter()
            .cloned()
            .map(|route| (route, true))
            .chain(stored.map(|route| (route, false)));
        *self = Self::default();
        for (route, is_configured) in routes {
            self.add(route, is_configured);
        }
    }

    pub fn add(&mut self, route: Route, is_configured: bool) {
        self.by_source.insert(route.from.borrowed(), self.all.len());
        self.all.push(ActiveRoute {
            selector: route.parse_selector().unwrap_or_default(),
            route,
            is_configured,
            copies: 0,
        });
        self.forget_edges();
    }

    pub fn forget_edges(&mut self) {
        if !self.edges.is_empty() {
            self.edges = HashMap::new();
        }
    }

    pub(super) fn count_copy(&mut self, route: usize) {
        self.all[route].copies += 1;
    }
}

/// The key under which an operator's route is stored.
pub fn key_of(from: &Address, to: &Address) -> String {
    format!("{from},{to}")
}

/// The routes that take the message, each with where it leads.
pub(super) fn taken_by(core: &mut Core, source: DestinationId, message: &Message<'_>) -> Vec<Edge> {
    if core.routes.all.is_empty() {
        return Vec::new();
    }
    let edges = edges_of(core, source);
    core.work += edges.len() / 4;
    let kept_in = Some(core.destinations[source].address());
    let selects = |(route, _): &Edge| {
        core.routes.all[*route]
            .selector
            .as_ref()
            .is_none_or(|it| it.matches(message, kept_in, 0))
    };
    edges.iter().copied().filter(selects).collect()
}

fn edges_of(core: &mut Core, source: DestinationId) -> Rc<[Edge]> {
    if let Some(known) = core.routes.edges.get(&source) {
        return known.clone();
    }
    let from = core.destinations[source].address().owned();
    let mut edges = Vec::new();
    for index in core.routes.by_source.matching(from.borrowed()) {
        let to = &core.routes.all[index].route.to;
        let name = to.name.replace(SOURCE_NAME, &from.name);
        let to = Address {
            kind: to.kind,
            name: &name[..name.floor_char_boundary(MAX_NAME_BYTES)],
        };
        let targets = match is_wildcard(to) {
            true => core.destinations.matching(to),
            false => Vec::from_iter(destinations::resolve_regardless(core, to)),
        };
        edges.extend(
            targets
                .into_iter()
                .filter(|target| *target != source)
                .map(|target| (index, target)),
        );
    }
    core.routes
        .edges
        .entry(source)
        .or_insert(edges.into())
        .clone()
}
