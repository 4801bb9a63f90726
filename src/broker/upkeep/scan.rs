//! Applies the filters of subscribers who are away or behind, so that publishing does not have to.

use std::time::Duration;

use super::{Budget, Chore, Chores};
use crate::broker::Broker;
use crate::store::{DestinationId, SubscriptionId};
use crate::time::Now;

/// Lets messages gather, so that each subscription logs one record for many.
const DELAY: Duration = Duration::from_millis(20);

impl Chores {
    pub fn request_scan(&mut self, destination: DestinationId) {
        self.scans.requested.insert(destination);
        self.within(Chore::Scan, DELAY);
    }
}

impl Broker {
    pub(super) fn scan_filters(&mut self, budget: &mut Budget, _now: Now) {
        self.chores.scans.start_round();
        while let Some(id) = self.chores.scans.round.first().copied() {
            let filtered = self
                .destinations
                .get(id)
                .and_then(|topic| topic.filtered.range(self.chores.scans.from..).next());
            let Some(subscription) = filtered.copied() else {
                self.chores.scans.finish_destination();
                continue;
            };
            if !self.scan_destination(subscription, id, budget) {
                self.chores.scans.requested.insert(id);
            }
            self.chores.scans.from = SubscriptionId(subscription.0 + 1);
            if budget.is_spent() {
                return self.chores.soon(Chore::Scan);
            }
        }
        if !self.chores.scans.requested.is_empty() {
            self.chores.soon(Chore::Scan);
        }
    }
}
