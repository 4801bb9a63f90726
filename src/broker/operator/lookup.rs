//! From the names that operators use to ids. Every operation starts here, and so checks its right.

use serde::Deserialize;

use super::{Access, Denial, Operator, Slice, set_aside};
use crate::broker::{ConnectionId, subscriptions};
use crate::message::{Address, Timestamp};
use crate::store::catalog::{DurableName, Phase, Subscription};
use crate::store::{DestinationId, SubscriptionId};

/// How an operator names a durable.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DurableKey {
    /// A global subscription has none.
    pub client_id: Option<String>,
    pub name: String,
    /// It may be left out unless there is a durable of each policy.
    pub unrestricted: Option<bool>,
}

impl From<DurableName> for DurableKey {
    fn from(
        DurableName {
            client_id,
            name,
            unrestricted,
        }: DurableName,
    ) -> Self {
        Self {
            client_id,
            name,
            unrestricted: Some(unrestricted),
        }
    }
}

impl Slice<'_> {
    pub fn find_destination(
        &self,
        operator: &Operator,
        access: Access,
        address: Address<&str>,
    ) -> Result<DestinationId, Denial> {
        operator.require(access, address)?;
        let found = self.broker.core.destinations.find(address);
        found.ok_or_else(|| Denial::Missing(format!("{address} does not exist")))
    }

    /// One that the operator may not even see is as good as missing.
    pub fn find_durable(
        &self,
        operator: &Operator,
        access: Access,
        key: &DurableKey,
    ) -> Result<SubscriptionId, Denial> {
        let core = &self.broker.core;
        let named = |unrestricted| DurableName {
            client_id: key.client_id.clone(),
            name: key.name.clone(),
            unrestricted,
        };
        let policies = [false, true]
            .into_iter()
            .filter(|policy| key.unrestricted.is_none_or(|wanted| wanted == *policy));
        let with_topic = |id| {
            Some((
                id,
                Address::topic(subscriptions::durable(&core.store, id)?.topic.as_str()),
            ))
        };
        let found =
            policies.filter_map(|policy| with_topic(core.subscriptions.find(&named(policy))?));
        match Vec::from_iter(found.filter(|(_, topic)| operator.sees(*topic)))[..] {
            [] => Err(Denial::Missing(format!(
                "there is no durable subscription {}",
                named(false)
            ))),
            [(id, topic)] => Ok(operator.require(access, topic).map(|()| id)?),
            _ => Err(Denial::Conflict(format!(
                "the name {} is ambiguous, since there is a restricted and an unrestricted durable: \
                 say which, with unrestricted=true or unrestricted=false",
                named(false)
            ))),
        }
    }

    /// `id` is as in a [`SetAsideReport`](super::SetAsideReport).
    pub fn find_set_aside(
        &self,
        operator: &Operator,
        access: Access,
        id: u64,
    ) -> Result<SubscriptionId, Denial> {
        let missing = || Denial::Missing(format!("there is no set-aside backlog {id}"));
        let report = set_aside::describe(&self.broker.core, operator, SubscriptionId(id))
            .ok_or_else(missing)?;
        match &report.topic {
            Some(topic) => operator.require(access, Address::topic(topic))?,
            None => operator.require_everything(access)?,
        }
        Ok(SubscriptionId(id))
    }

    /// Numbers start again with each run, so `since` can tell that the client is still the same.
    pub fn find_connection(
        &self,
        operator: &Operator,
        access: Access,
        number: u64,
        since: Option<Timestamp>,
    ) -> Result<ConnectionId, Denial> {
        operator.require_everything(access)?;
        match self.broker.core.connections.with_number(number) {
            None => Err(Denial::Missing(format!("there is no connection {number}"))),
            Some(found) if since.is_some_and(|since| since != found.since()) => {
                Err(Denial::Conflict(format!(
                    "that connection has ended, and another client has the number {number} now"
                )))
            }
            Some(found) => Ok(found.id()),
        }
    }

    /// The subscription that is owed what a prepared transaction has sent. `xid` is as in a report.
    pub fn find_transaction(
        &self,
        operator: &Operator,
        xid: &str,
    ) -> Result<SubscriptionId, Denial> {
        operator.require_everything(Access::Admin)?;
        let found = xid
            .parse()
            .ok()
            .and_then(|xid| self.broker.transactions.staging_of(xid));
        let is_prepared = |id: &SubscriptionId| {
            let staging = self.broker.core.store.subscription(*id);
            matches!(staging, Some(Subscription::Transaction(it)) if it.phase == Phase::Prepared)
        };
        found
            .filter(is_prepared)
            .ok_or_else(|| Denial::Missing(format!("there is no prepared transaction {xid:?}")))
    }
}
