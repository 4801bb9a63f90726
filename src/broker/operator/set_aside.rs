//! The backlogs that nobody reads any more, and that wait for an operator: those of durables that
//! were reset, and those whose setting has gone from the configuration.

use serde::Serialize;

use super::backlog::Counting;
use super::{Counts, Denial, DurableReport, Operator, Report, Slice, View};
use crate::broker::Broker;
use crate::broker::core::Core;
use crate::broker::publish::UnstoredCounts;
use crate::broker::subscriptions::{durables, set_aside};
use crate::budget::Progress;
use crate::message::{Address, Timestamp};
use crate::store::SubscriptionId;
use crate::store::catalog::Subscription;

#[derive(Default, Serialize)]
pub struct SetAsideReport {
    pub id: u64,
    /// It is `reset`, `orphaned_link` or `orphaned_retention`.
    pub cause: &'static str,
    pub client_id: Option<String>,
    /// The durable's name, or the link's.
    pub name: Option<String>,
    pub unrestricted: bool,
    pub topic: Option<String>,
    pub selector: Option<String>,
    pub since: Option<Timestamp>,
    /// An orphaned backlog is kept without a time limit.
    pub kept_until: Option<Timestamp>,
    #[serde(flatten)]
    pub counts: Counts,
}

impl SetAsideReport {
    /// How many set-aside messages have ever been given up, for their age or for room.
    pub fn given_up(broker: &Broker) -> u64 {
        UnstoredCounts::given_up(&broker.core.store)
    }
}

pub(super) fn describe(
    core: &Core,
    operator: &Operator,
    id: SubscriptionId,
) -> Option<SetAsideReport> {
    let blank = SetAsideReport {
        id: id.0,
        ..SetAsideReport::default()
    };
    let report = match core.store.subscription(id)? {
        Subscription::SetAside(backlog) => SetAsideReport {
            cause: "reset",
            client_id: backlog.durable.identity.client_id.clone(),
            name: Some(backlog.durable.identity.name.clone()),
            unrestricted: backlog.durable.identity.unrestricted,
            topic: Some(backlog.durable.topic.clone()),
            selector: backlog.durable.selector.clone(),
            since: Some(backlog.since),
            kept_until: Some(backlog.since.after(core.config.store.keep_set_aside)),
            ..blank
        },
        Subscription::Forwarder(forwarder) if core.links.forwarded_by(id).is_none() => {
            SetAsideReport {
                cause: "orphaned_link",
                name: Some(forwarder.link.clone()),
                ..blank
            }
        }
        Subscription::Retention => {
            let topic = core
                .destinations
                .get(core.store.destinations_of(id).next()?)
                .filter(|it| it.has_orphaned_retention())?;
            SetAsideReport {
                cause: "orphaned_retention",
                topic: Some(topic.address().name.to_owned()),
                ..blank
            }
        }
        _ => return None,
    };
    let is_visible = report
        .topic
        .as_deref()
        .map_or(operator.sees_everything(), |topic| {
            operator.sees(Address::topic(topic))
        });
    is_visible.then_some(report)
}

impl Report for SetAsideReport {
    type Progress = Counting;

    fn next_id(broker: &Broker, from: u64) -> Option<u64> {
        DurableReport::next_id(broker, from)
    }

    fn describe(broker: &Broker, operator: &Operator, id: u64) -> Option<Self> {
        describe(&broker.core, operator, SubscriptionId(id))
    }

    fn count(&mut self, progress: &mut Counting, view: &mut View<'_>) -> Progress {
        progress.advance_into(&mut self.counts, SubscriptionId(self.id), view)
    }
}

impl Slice<'_> {
    /// The durable that has the backlog's name now. If there is none, it is created as it was.
    pub fn successor_of(
        &mut self,
        operator: &Operator,
        id: SubscriptionId,
    ) -> Result<SubscriptionId, Denial> {
        let core = &mut self.broker.core;
        let Some(backlog) = set_aside::get(&core.store, id) else {
            let reason = "an orphaned backlog comes back when its setting does; it can also be moved to a queue or a durable";
            return Err(Denial::Conflict(reason.into()));
        };
        let durable = backlog.durable.clone();
        match core.subscriptions.find(&durable.identity) {
            Some(_) => self.find_durable(operator, super::Access::Admin, &durable.identity.into()),
            None => Ok(durables::add(core, &operator.identity(), durable, None)?),
        }
    }
}
