//! What operators may see and do. Work that grows with what the broker holds is a [`Job`], which
//! its caller advances one [`Slice`] a turn. Reports get only a [`View`].

mod audit;
mod backlog;
mod backup;
mod browse;
mod changes;
mod clients;
mod destinations;
mod links;
mod lookup;
mod loss;
mod policies;
mod purge;
mod reload;
mod reselect;
mod rewind;
mod rights;
mod routes;
mod set_aside;
mod standing;
mod subscriptions;
mod survey;
mod trace;
mod transfer;
mod view;

pub use audit::{AuditReport, AuditedChange};
pub use backup::BackupRead;
pub use browse::{Bookmark, Browse, Scope, Step};
pub use changes::NewDurable;
pub use clients::{ConnectionReport, ConsumerReport};
pub use destinations::DestinationReport;
pub use links::LinkReport;
pub use lookup::DurableKey;
pub use loss::{Loss, LossCount, Removal};
pub use policies::PolicyReport;
pub(super) use policies::with_stored_policies;
pub use purge::{Deletion, Purge};
pub use reload::{Reload, ReloadPlan, Reloaded};
pub use reselect::SelectorChange;
pub use rewind::{RewindPreview, Rewinding};
pub use rights::{Access, Operator};
pub use routes::RouteReport;
pub use set_aside::SetAsideReport;
pub use standing::{MessageRef, Shown, Source};
pub use subscriptions::{DurableReport, Holder, SubscriptionLabel, TransactionReport};
pub use survey::{Counts, Depth, Report, Survey, Visitor};
pub use trace::{Trace, Tracing};
pub use transfer::{Action, Incoming, Recipient, Transfer, Transferred};
pub use view::View;

pub use super::transaction::Decision;
use super::{Broker, Refusal};
use crate::budget::Budget;
use crate::time::Now;

/// An operator's handle on the broker for one turn.
pub struct Slice<'a> {
    broker: &'a mut Broker,
    pub budget: Budget,
}

impl<'a> Slice<'a> {
    pub fn new(broker: &'a mut Broker, budget: Budget, now: Now) -> Self {
        broker.core.now = now;
        Self { broker, budget }
    }

    pub fn broker(&self) -> &Broker {
        self.broker
    }

    pub fn now(&self) -> Now {
        self.broker.core.now
    }

    pub fn view(&mut self) -> View<'_> {
        View::new(&mut self.broker.core, &mut self.budget)
    }
}

/// Anything in the broker may change between two slices, and a job may be dropped between them.
pub trait Job: Send + 'static {
    type Output;

    /// `None` if the budget ran out first.
    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Self::Output>;
}

/// Why an operation did not take place.
#[derive(Debug)]
pub enum Denial {
    /// What it names does not exist.
    Missing(String),
    /// What it names exists already, is in use, or is ambiguous.
    Conflict(String),
    Refused(Refusal),
}

impl Denial {
    pub fn reason(self) -> String {
        match self {
            Self::Missing(reason)
            | Self::Conflict(reason)
            | Self::Refused(Refusal { reason, .. }) => reason,
        }
    }
}

impl From<Refusal> for Denial {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}
