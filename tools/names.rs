//! Ids, as an operator knows them.

use restante::store::catalog::{Destination, Phase, Subscription};
use restante::store::{DestinationId, State, SubscriptionId};

pub fn destination(state: &State, id: DestinationId) -> String {
    match state.destinations.get(&id).map(|row| &row.definition) {
        Some(Destination::Named { address, .. }) => address.to_string(),
        Some(Destination::Side { parent }) => destination(state, *parent),
        Some(Destination::Private) => format!("(private {})", id.0),
        None => format!("(deleted {})", id.0),
    }
}

/// A durable is `clientID:name`. The broker's own subscriptions are in brackets.
pub fn subscription(state: &State, id: SubscriptionId) -> String {
    let role = match state.subscriptions.get(&id).map(|row| &row.definition) {
        Some(Subscription::Durable(durable)) => {
            let client_id = durable.identity.client_id.as_deref().unwrap_or_default();
            return format!("{client_id}:{}", durable.identity.name);
        }
        Some(Subscription::Forwarder(forwarder)) => &forwarder.link,
        Some(Subscription::SetAside(_)) => "set aside",
        Some(Subscription::Queue) => "queue",
        Some(Subscription::Transient) => "non-durable subscriber",
        Some(Subscription::Retention) => "retention",
        Some(Subscription::Schedule) => "schedule",
        Some(Subscription::LastValues) => "last values",
        Some(Subscription::Transaction(transaction)) => match transaction.phase {
            Phase::Open => "open transaction",
            Phase::Prepared => "prepared transaction",
            Phase::Committed => "committed transaction",
        },
        None => "deleted",
    };
    format!("({role} {})", id.0)
}
