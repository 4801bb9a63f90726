//! Starts a broker on what a crash left, and reads all that it holds, as a client would.

use std::collections::BTreeMap;
use std::time::Duration;

use restante::broker::{ConnectionId, ConsumerSpec, RefusalKind, TransactionId};
use restante::config::Config;
use restante::message::Timestamp;
use restante::store::catalog::{Destination, Subscription};
use restante::store::state::Lane;
use restante::store::{Damage, Geometry, SubscriptionId, Tally, tables_of};
use restante::time::Now;

use super::world::{Arrival, LONGEST_DELAY, MessageCopy, Subscriber};
use super::{Explain, Outcome};
use crate::disk::SimulatedDisk;
use crate::scenario::Scenario;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    Commit,
    RollBack,
}

#[derive(Debug, Default)]
pub struct Findings {
    pub at: Timestamp,
    pub subscribers: Vec<Subscriber>,
    /// And what the audit did with each.
    pub prepared: BTreeMap<u64, Resolution>,
    /// And whether each was flagged redelivered.
    pub copies: BTreeMap<MessageCopy, bool>,
    /// Those that came to their own subscriber, as they arrived.
    pub order: Vec<MessageCopy>,
    /// What was wrong with the pending counts, if anything.
    pub miscount: Option<String>,
    pub damage: Vec<Damage>,
    /// What the health check says in the end.
    pub problems: Vec<String>,
}

pub struct Audit {
    scenario: Scenario,
    connections: BTreeMap<&'static str, ConnectionId>,
}

impl Audit {
    pub fn start(
        disk: &SimulatedDisk,
        geometry: Geometry,
        config: &Config,
        latest_wall: Timestamp,
    ) -> Outcome<Self> {
        let now = Now::starting_at(latest_wall.after(LONGEST_DELAY));
        let mut scenario =
            Scenario::open(config, Box::new(disk.clone()), geometry, now).explain("recovery")?;
        disk.volume().capacity = usize::MAX;
        let connections =
            ["openwire", "stomp"].map(|client_id| (client_id, scenario.connect(client_id)));
        Ok(Self {
            scenario,
            connections: connections.into(),
        })
    }

    pub fn run(mut self, mut resolve: impl FnMut(u64) -> Resolution) -> Outcome<Findings> {
        let mut findings = Findings::default();
        let mut client = self.scenario.client(self.connections["openwire"]);
        for xid in client.recover().explain("recovering transactions")? {
            let number = u64::from_le_bytes(xid.global[..].try_into().unwrap());
            let (id, resolution) = (TransactionId::Xa(xid), resolve(number));
            match resolution {
                Resolution::Commit => client.commit(&id).map(drop),
                Resolution::RollBack => client.rollback(&id),
            }
            .explain("resolving a prepared transaction")?;
            findings.prepared.insert(number, resolution);
        }
        client
            .create_destination(Subscriber::DeadLetters.spec(0).address.borrowed())
            .or_else(|refusal| {
                (refusal.kind == RefusalKind::NoRoom)
                    .then_some(())
                    .ok_or(refusal)
            })
            .explain("creating a queue")?;
        // Filters are applied after a moment. What a commit moves in slices may miss the first pass
        // for expiry.
        let mut all = self
            .scenario
            .broker
            .store()
            .subscriptions_from(SubscriptionId(0));
        let moves_in_slices = all.any(|(_, it)| matches!(it, Subscription::Transaction(_)));
        drop(all);
        self.scenario
            .wait(Duration::from_millis(if moves_in_slices {
                1200
            } else {
                50
            }))
            .explain("a turn")?;
        findings.at = self.scenario.now.wall;
        let mut consumers = BTreeMap::new();
        // A message that expires as it is dispatched can bring the dead letter queue about.
        for _ in 0..2 {
            for (id, subscriber) in self.subscriptions() {
                if consumers.contains_key(&id) {
                    continue;
                }
                let pending = self.exact_pending(id);
                let spec = ConsumerSpec {
                    auto_ack: true,
                    ..subscriber.spec(u32::MAX)
                };
                let consumer = self
                    .scenario
                    .client(self.connections[subscriber.client_id()])
                    .consume(spec);
                consumers.insert(id, (subscriber, consumer.explain("consuming")?, pending));
            }
            self.scenario.settle().explain("a turn")?;
        }

        for (id, (subscriber, consumer, pending)) in consumers {
            let received = self.scenario.take(consumer);
            for it in &received {
                let Arrival {
                    copy,
                    is_redelivered,
                    ..
                } = Arrival::of_message(subscriber, &it.message(), it.redeliveries > 0)?;
                if findings.copies.insert(copy, is_redelivered).is_some() {
                    findings.miscount = Some(format!("{copy:?} is stored twice"));
                }
                findings
                    .order
                    .extend((subscriber == copy.subscriber).then_some(copy));
            }
            let got = received.len() as u64;
            if pending.is_some_and(|pending| pending != got) || !self.is_square(id) {
                findings.miscount = Some(format!(
                    "{subscriber:?} had {pending:?} pending, and got {got}"
                ));
            }
            findings
                .subscribers
                .extend(subscriber.is_created().then_some(subscriber));
        }
        findings.damage = self.scenario.broker.store().damage().to_vec();
        let problems = self.scenario.broker.problems(Some(&Default::default()));
        findings.problems = problems.into_iter().map(|problem| problem.text).collect();
        Ok(findings)
    }

    /// `None` while a message has expired that no pass has removed yet.
    fn exact_pending(&self, id: SubscriptionId) -> Option<u64> {
        let store = self.scenario.broker.store();
        (store.earliest_due() > self.scenario.now.wall).then(|| store.pending(id).messages)
    }

    fn subscriptions(&self) -> Vec<(SubscriptionId, Subscriber)> {
        let store = self.scenario.broker.store();
        let name = |id, definition: &Subscription| match definition {
            Subscription::Durable(durable) => Some(durable.identity.name.clone()),
            Subscription::Queue => match store.destination(store.destinations_of(id).next()?)? {
                Destination::Named { address, .. } => Some(address.name.clone()),
                _ => None,
            },
            _ => None,
        };
        let all = store.subscriptions_from(SubscriptionId(0));
        all.filter_map(|(id, definition)| Some((id, Subscriber::named(&name(id, definition)?))))
            .collect()
    }

    /// Whether the drained subscription's pending bytes were exactly those of what it got. Bytes
    /// without messages are never shown, so this asks what one more message would make pending.
    fn is_square(&self, subscription: SubscriptionId) -> bool {
        let (state, one_more) = (tables_of(self.scenario.broker.store()), Tally::one(1 << 30));
        let mut cursors = state
            .cursors_of(subscription)
            .filter_map(|id| state.cursor(id));
        cursors.all(|(cursor, lane)| {
            let live = lane.live + one_more;
            cursor.pending(&Lane {
                live,
                ..Lane::default()
            }) == one_more
        })
    }
}
