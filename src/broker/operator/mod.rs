//! What operators may see and do. Work that grows with what the broker holds is a [`Job`], which
//! its caller advances one slice a turn.

mod backlog;
mod browse;
mod changes;
mod clients;
mod destinations;
mod links;
mod purge;
mod replay;
mod standing;
mod subscriptions;
mod survey;
mod trace;

use std::rc::Rc;
use std::sync::Arc;

pub use browse::{Bookmark, Browse, Scope, Step};
pub use changes::{Decision, NewDurable, Rewinding};
pub use clients::{ConnectionReport, ConsumerReport};
pub use destinations::DestinationReport;
pub use links::LinkReport;
pub use purge::{Deletion, Purge};
pub use replay::{Replay, Replayed};
pub use standing::{MessageRef, Shown, Source};
pub use subscriptions::{DurableReport, Holder, Party, TransactionReport};
pub use survey::{Counts, Depth, Report, Survey, Visitor};
pub use trace::{Trace, Tracing};

use super::connections::Identity;
use super::destinations::virtual_topic_of;
pub use super::upkeep::Budget;
use super::{Broker, ConnectionId, Refusal, RefusalKind};
use crate::auth::{Account, Right};
use crate::message::Address;
use crate::store::catalog::DurableName;
use crate::store::{DestinationId, SubscriptionId};
use crate::time::Now;

/// What a job has to work with in one turn.
pub struct Slice<'a> {
    pub broker: &'a mut Broker,
    pub budget: Budget,
    pub now: Now,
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
    /// What it names exists already, or is in use.
    Conflict(String),
    Refused(Refusal),
}

impl From<Refusal> for Denial {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// On whose behalf an operation is done. The default is for a broker without users.
#[derive(Clone, Default)]
pub struct Operator(Option<Arc<Account>>);

impl Operator {
    pub(super) fn of(account: &Account) -> Self {
        Self(Some(Arc::new(account.clone())))
    }

    pub fn user(&self) -> Option<&str> {
        self.0.as_ref().map(|account| account.name.as_str())
    }

    pub fn is_administrator(&self) -> bool {
        self.0.as_deref().is_none_or(Account::is_administrator)
    }

    pub fn administers_anything(&self) -> bool {
        self.0.as_deref().is_none_or(Account::administers_anything)
    }

    /// Of a composite, every part. A virtual topic's queue is no way round the topic's rights.
    pub fn administers(&self, address: Address<&str>) -> bool {
        let Some(account) = &self.0 else {
            return true;
        };
        let may_read =
            |topic| account.may(Right::Admin, topic) || account.may(Right::Subscribe, topic);
        address.parts().all(|part| {
            account.may(Right::Admin, part) && virtual_topic_of(part).is_none_or(may_read)
        })
    }

    pub fn require_administrator(&self) -> Result<(), Refusal> {
        self.is_administrator()
            .then_some(())
            .ok_or_else(|| self.refusal("the whole broker"))
    }

    fn require(&self, address: Address<&str>) -> Result<(), Refusal> {
        self.administers(address)
            .then_some(())
            .ok_or_else(|| self.refusal(&address.to_string()))
    }

    fn refusal(&self, what: &str) -> Refusal {
        let user = self.user().unwrap_or_default();
        RefusalKind::Security.because(format!("user {user:?} may not administer {what}"))
    }

    fn identity(&self) -> Identity {
        Identity {
            account: self.0.as_deref().cloned().map(Rc::new),
            ..Identity::default()
        }
    }
}

impl Broker {
    /// The way to a destination's id, and so to any operation on it.
    pub fn administered_destination(
        &self,
        operator: &Operator,
        address: Address<&str>,
    ) -> Result<DestinationId, Denial> {
        operator.require(address)?;
        let found = self.destinations.find(address);
        found.ok_or_else(|| Denial::Missing(format!("{address} does not exist")))
    }

    /// Likewise for a durable. If its client ID policy is not given, the restricted one comes first.
    pub fn administered_durable(
        &self,
        operator: &Operator,
        (client_id, name): (&str, &str),
        unrestricted: Option<bool>,
    ) -> Result<SubscriptionId, Denial> {
        let named = |unrestricted| DurableName {
            client_id: client_id.into(),
            name: name.into(),
            unrestricted,
        };
        let is_administered = |id: &SubscriptionId| {
            self.durable(*id)
                .is_some_and(|durable| operator.administers(Address::topic(&durable.topic)))
        };
        [false, true]
            .into_iter()
            .filter(|policy| unrestricted.is_none_or(|wanted| wanted == *policy))
            .filter_map(|policy| self.durables.get(&named(policy)).copied())
            .find(is_administered)
            .ok_or_else(|| {
                Denial::Missing(format!("there is no durable subscription {}", named(false)))
            })
    }

    /// Likewise for a connection, by the number in its report.
    pub fn administered_connection(
        &self,
        operator: &Operator,
        number: u64,
    ) -> Result<ConnectionId, Denial> {
        operator.require_administrator()?;
        let found = self.logins.with_number(number);
        found.ok_or_else(|| Denial::Missing(format!("there is no connection {number}")))
    }

    /// Call before answering a change. If true, the answer is held for the flush.
    #[must_use]
    pub fn confirm_operation(&mut self) -> bool {
        self.await_flush(self.store.revision())
    }
}
