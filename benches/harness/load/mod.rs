//! The load generator: one thread that drives every connection, in the same way for each broker,
//! and checks the count, order and content of what arrives.
//!
//! Each client names its own endpoint, so a topic's two ends can be on different brokers.

mod amqp;
mod checks;
mod dialect;
mod link;
mod mqtt;
mod nats;
mod pump;
mod script;
mod stomp;
mod topic;
mod traffic;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

pub use amqp::Amqp;
pub use dialect::{Dialect, Endpoint};
pub use mqtt::Mqtt;
pub use nats::Nats;
pub use script::Script;
pub use stomp::Stomp;
pub use traffic::{Mode, Pace, Timed, Traffic, Until, Work};

use crate::Result;
use checks::Order;
use dialect::Subscription;
use pump::{Pump, Role};
use topic::{Phase, Publisher, Topic};

/// How long a broker may keep a client waiting before the run fails.
pub const PATIENCE: Duration = Duration::from_secs(30);
const OFFLINE_DURABLES_PER_CLIENT: usize = 1000;

#[derive(Clone, Copy)]
pub struct TopicId(usize);

pub struct Load(Pump);

/// A name that no topic or client has had, since a broker may outlive a run.
pub fn fresh_name(kind: &str) -> String {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    format!("{kind}{}", SERIAL.fetch_add(1, Ordering::Relaxed))
}

impl Load {
    pub fn new() -> Result<Self> {
        Pump::new().map(Self)
    }

    /// Creates a topic, and connects its publishers.
    pub fn topic(&mut self, at: &Endpoint, traffic: Traffic, publishers: usize) -> Result<TopicId> {
        let (topic, name) = (self.0.topics.len(), fresh_name("topic"));
        let accounts = Topic::new(name.clone(), traffic, topic as u64);
        self.0.topics.push(accounts);
        for index in 0..publishers {
            let client = format!("{name}-publisher{index}");
            let role = Role::Publisher { topic, index };
            let key = self.0.connect(at, &client, role)?;
            self.0
                .ask(key, [at.dialect.prepare_publisher(&client, &name, traffic)])?;
            let envelopes = (0..traffic.shards)
                .map(|shard| traffic.shard(shard))
                .map(|shard| at.dialect.envelope(&client, &name, traffic, shard));
            let publisher = Publisher::new(key, at.dialect, envelopes.collect());
            self.0.topics[topic].publishers.push(publisher);
        }
        Ok(TopicId(topic))
    }

    /// Connects a subscriber that is owed the topic's messages from the very first. The topic's
    /// first subscriber resumes its first offline durable, if it has any.
    pub fn subscribe(&mut self, at: &Endpoint, TopicId(topic): TopicId) -> Result<()> {
        let accounts = &self.0.topics[topic];
        let (name, traffic) = (accounts.name.clone(), accounts.traffic);
        let rank = accounts.subscribers.len();
        let shard = rank as u64 % traffic.shards;
        let client = subscriber_name(&name, rank);
        let order = Order::new(shard, traffic.shards);
        let role = Role::Subscriber { topic, order };
        let key = self.0.connect(at, &client, role)?;
        self.0.topics[topic].subscribers.push(key);
        let subscription = Subscription {
            topic: &name,
            traffic,
            client: &client,
            number: 0,
            shard: traffic.shard(shard),
        };
        self.0.ask(key, [at.dialect.subscribe(&subscription)])
    }

    pub fn disconnect_subscribers(&mut self, TopicId(topic): TopicId) -> Result<()> {
        let mut keys = std::mem::take(&mut self.0.topics[topic].subscribers).into_iter();
        keys.try_for_each(|key| self.0.disconnect(key))
    }

    pub fn register_offline(&mut self, at: &Endpoint, topic: TopicId, count: usize) -> Result<()> {
        self.ask_for_offline(at, topic, count, Dialect::register)
    }

    pub fn delete_offline(&mut self, at: &Endpoint, topic: TopicId, count: usize) -> Result<()> {
        self.ask_for_offline(at, topic, count, Dialect::delete)
    }

    /// Logs in a client that then does nothing.
    pub fn connect_idle(&mut self, at: &Endpoint) -> Result<()> {
        let client = fresh_name("idle");
        self.0.connect(at, &client, Role::Bystander).map(drop)
    }

    /// For after the broker was killed. Its topics can still be subscribed to.
    pub fn drop_connections(&mut self) {
        self.0.drop_connections();
    }

    /// Returns once all that was published is confirmed, delivered to the online subscribers and
    /// acknowledged. Other topics' subscribers go on receiving meanwhile.
    pub fn publish(&mut self, topics: &[TopicId], pace: Pace, until: Until) -> Result<Work> {
        let start = Instant::now();
        self.0.set_metronome(pace.interval())?;
        for TopicId(topic) in topics {
            self.0.topics[*topic].phase = Some(Phase { start, pace, until });
        }
        self.0.run_until(|pump| {
            let now = Instant::now();
            let is_sent = |id: &TopicId| !pump.topics[id.0].has_more_to_send(now);
            topics.iter().all(is_sent)
        })?;
        self.0.set_metronome(None)?;
        self.settle(topics)?;
        let mut work = Work::lasting(start.elapsed());
        for TopicId(topic) in topics {
            let topic = &mut self.0.topics[*topic];
            let messages = topic.rest();
            work.messages += messages;
            work.bytes_published += messages * topic.traffic.size as u64;
            work.latencies.append(&mut topic.latencies);
        }
        Ok(work)
    }

    /// Subscribes, and takes the topic's whole backlog.
    pub fn drain(&mut self, at: &Endpoint, topic: TopicId) -> Result<Work> {
        let start = Instant::now();
        self.subscribe(at, topic)?;
        self.settle(&[topic])?;
        Ok(Work {
            messages: self.0.topics[topic.0].delivered,
            ..Work::lasting(start.elapsed())
        })
    }

    /// Waits until the broker owes these topics' clients nothing, and has read their last acks.
    pub fn settle(&mut self, topics: &[TopicId]) -> Result<()> {
        let is_settled = |topic: &Topic| topic.unconfirmed() == 0 && topic.undelivered() == 0;
        self.0
            .run_until(|pump| topics.iter().all(|id| is_settled(&pump.topics[id.0])))?;
        let subscribers = topics.iter().map(|id| &self.0.topics[id.0].subscribers);
        let keys: Vec<usize> = subscribers.flatten().copied().collect();
        self.0.pass_barrier(keys)
    }

    pub fn await_first_delivery(&mut self, TopicId(topic): TopicId) -> Result<()> {
        self.0.run_until(|pump| pump.topics[topic].delivered > 0)
    }

    pub fn undelivered(&self, TopicId(topic): TopicId) -> u64 {
        self.0.topics[topic].undelivered()
    }

    fn ask_for_offline(
        &mut self,
        at: &Endpoint,
        TopicId(topic): TopicId,
        count: usize,
        request: impl Fn(&'static dyn Dialect, &Subscription<'_>) -> Vec<u8>,
    ) -> Result<()> {
        let Topic { name, traffic, .. } = &self.0.topics[topic];
        let (name, traffic) = (name.clone(), *traffic);
        for (rank, first) in (0..count).step_by(OFFLINE_DURABLES_PER_CLIENT).enumerate() {
            let client = subscriber_name(&name, rank);
            let key = self.0.connect(at, &client, Role::Bystander)?;
            let numbers = 0..OFFLINE_DURABLES_PER_CLIENT.min(count - first);
            let subscriptions = numbers.map(|number| Subscription {
                topic: &name,
                traffic,
                client: &client,
                number,
                shard: traffic.shard((first + number) as u64 % traffic.shards),
            });
            self.0
                .ask(key, subscriptions.map(|it| request(at.dialect, &it)))?;
            self.0.disconnect(key)?;
        }
        Ok(())
    }
}

fn subscriber_name(topic: &str, rank: usize) -> String {
    format!("{topic}-subscriber{rank}")
}
