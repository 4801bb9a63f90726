//! Which destinations get a message: those that it names, their routes' targets, and the queues of
//! virtual topics. Each gets one copy at most.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::routes;
use crate::broker::core::Core;
use crate::message::Message;
use crate::store::DestinationId;

pub(super) type Targets = SmallVec<[Target; 1]>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Target {
    pub destination: DestinationId,
    pub(super) kind: TargetKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TargetKind {
    Named,
    /// It is named, but its routes take the message and leave it nothing.
    Bypassed,
    Copy {
        from: DestinationId,
        route: Option<usize>,
    },
}

impl Target {
    /// Whether the destination stores the message now. Copies are made when a delay is over.
    pub(super) fn takes(self, is_delayed: bool) -> bool {
        match self.kind {
            TargetKind::Named => true,
            TargetKind::Bypassed => is_delayed,
            TargetKind::Copy { .. } => !is_delayed,
        }
    }
}

/// Adds a destination that the message names, and all that get copies from there.
pub(super) fn add(
    core: &mut Core,
    destination: DestinationId,
    message: &Message<'_>,
    targets: &mut Targets,
) {
    if core.routes.all().is_empty() && !core.destinations.has_virtual_queues() {
        return targets.push(Target {
            destination,
            kind: TargetKind::Named,
        });
    }
    let edges = routes::taken_by(core, destination, message);
    let is_bypassed = edges
        .iter()
        .any(|(route, _)| core.routes.all()[*route].route.forward_only);
    let first = targets.len();
    targets.push(Target {
        destination,
        kind: if is_bypassed {
            TargetKind::Bypassed
        } else {
            TargetKind::Named
        },
    });
    targets.extend(edges.into_iter().map(|(route, to)| Target {
        destination: to,
        kind: TargetKind::Copy {
            from: destination,
            route: Some(route),
        },
    }));
    for index in first..targets.len() {
        let from = targets[index].destination;
        let queues = core
            .destinations
            .virtual_queues_of(core.destinations[from].address())
            .filter(|_| targets[index].kind != TargetKind::Bypassed);
        targets.extend(queues.into_iter().flatten().map(|destination| Target {
            destination,
            kind: TargetKind::Copy { from, route: None },
        }));
    }
}

/// Leaves each destination once, as named if it is.
pub(super) fn remove_repeats(targets: &mut Targets) {
    if targets.len() > 1 {
        let mut seen = BTreeSet::new();
        targets.sort_by_key(|target| matches!(target.kind, TargetKind::Copy { .. }));
        targets.retain(|target| {
            seen.insert((target.destination, target.kind == TargetKind::Bypassed))
        });
    }
}
