//! SUBSCRIBE and UNSUBSCRIBE, and the consumers that a connection has.

use std::collections::{BTreeMap, HashMap};

use super::SessionState;
use super::frame::{Frame, Version};
use super::headers::{invalid, kept_name};
use super::ledger::Ledger;
use super::transformation;
use crate::broker::{ConsumerId, ConsumerSpec, Refusal, Seen, Tag};
use crate::config::parse_sharing;
use crate::message::Address;
use crate::protocol::Context;

/// The second is an old misspelling that clients still send, and the third is Artemis's.
const DURABLE_NAME_HEADERS: [&str; 3] = [
    "activemq.subscriptionName",
    "activemq.subcriptionName",
    "durable-subscription-name",
];

const MAX_WITH_ONE_ID: usize = 256;
const QUEUE_PREFETCH: u32 = 1000;
const DURABLE_PREFETCH: u32 = 100;
const TOPIC_PREFETCH: u32 = 32767;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckMode {
    Auto,
    Cumulative,
    Individual,
}

pub struct Subscription {
    /// Only 1.0 can do without.
    pub id: Option<String>,
    pub address: Address,
    pub ack_mode: AckMode,
    pub is_browser: bool,
    /// It asked for a `transformation`, so it was written for ActiveMQ's shape of a map.
    pub transforms_maps: bool,
    pub last_tag: Option<Tag>,
    /// Stays empty in 1.2, where an ack names the tag itself.
    pub ledger: Ledger,
}

#[derive(Default)]
pub struct Subscriptions {
    pub by_consumer: BTreeMap<ConsumerId, Subscription>,
    /// Careless clients use one id for several subscriptions, which ActiveMQ allows.
    by_id: HashMap<String, Vec<ConsumerId>>,
}

impl Subscriptions {
    pub fn consumers_with_id(&self, id: &str) -> Result<&[ConsumerId], Refusal> {
        let unknown = || invalid(format!("this connection has no subscription {id:?}"));
        self.by_id.get(id).map(Vec::as_slice).ok_or_else(unknown)
    }

    fn consumer_of(&self, address: Address<&str>) -> Result<ConsumerId, Refusal> {
        let mut all = self.by_consumer.iter();
        let found = all.find(|(_, subscription)| subscription.address.borrowed() == address);
        let unknown = || invalid(format!("this connection has no subscription to {address}"));
        found.map(|(consumer, _)| *consumer).ok_or_else(unknown)
    }

    fn insert(&mut self, consumer: ConsumerId, subscription: Subscription) {
        if let Some(id) = &subscription.id {
            self.by_id.entry(id.clone()).or_default().push(consumer);
        }
        self.by_consumer.insert(consumer, subscription);
    }

    fn remove(&mut self, consumer: ConsumerId) {
        let removed = self.by_consumer.remove(&consumer);
        if let Some(id) = removed.and_then(|subscription| subscription.id)
            && let Some(sharing) = self.by_id.get_mut(&id)
        {
            sharing.retain(|other| *other != consumer);
            if sharing.is_empty() {
                self.by_id.remove(&id);
            }
        }
    }
}

impl SessionState {
    pub(super) fn subscribe(
        &mut self,
        frame: &Frame<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let id = self.subscription_id(frame)?;
        if let Some(id) = id.filter(|id| {
            self.subscriptions
                .by_id
                .get(*id)
                .is_some_and(|all| all.len() == MAX_WITH_ONE_ID)
        }) {
            let reason = format!(
                "this connection already has {MAX_WITH_ONE_ID} subscriptions with the id {id:?}"
            );
            return Err(invalid(reason));
        }
        let is_browser = frame.flag("browser");
        if is_browser && self.version == Version::V1_0 {
            return Err(invalid("a browser needs STOMP 1.1 or later"));
        }
        let subscription = Subscription {
            id: id.map(|id| kept_name("id", id)).transpose()?,
            ack_mode: match frame.header("ack") {
                Some("client") => AckMode::Cumulative,
                Some("client-individual") => AckMode::Individual,
                _ => AckMode::Auto,
            },
            is_browser,
            transforms_maps: transformation::asks_for_json(frame.header("transformation"))?,
            address: self.destination_of(frame, context)?,
            last_tag: None,
            ledger: Ledger::default(),
        };
        let spec = consumer_spec(frame, &subscription)?;
        let consumer = context.client.consume(spec)?;
        self.subscriptions.insert(consumer, subscription);
        Ok(())
    }

    /// With a durable's name it deletes that durable, and otherwise it only closes a consumer.
    pub(super) fn unsubscribe(
        &mut self,
        frame: &Frame<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        if let Some(name) = durable_name(frame) {
            return context.client.unsubscribe(name, false);
        }
        let consumers = match self.subscription_id(frame)? {
            Some(id) => self.subscriptions.consumers_with_id(id)?.to_vec(),
            None => {
                let address = self.destination_of(frame, context)?;
                vec![self.subscriptions.consumer_of(address.borrowed())?]
            }
        };
        for consumer in consumers {
            self.subscriptions.remove(consumer);
            context.client.close_consumer(consumer, Seen::All);
        }
        Ok(())
    }

    fn subscription_id<'a>(&self, frame: &Frame<'a>) -> Result<Option<&'a str>, Refusal> {
        match self.version {
            Version::V1_0 => Ok(frame.header("id")),
            _ => frame.required("id").map(Some),
        }
    }

    fn destination_of(
        &mut self,
        frame: &Frame<'_>,
        context: &mut Context<'_>,
    ) -> Result<Address, Refusal> {
        let (text, scratch) = (frame.required("destination")?, &mut String::new());
        Ok(self.destinations.resolve(text, scratch, context)?.owned())
    }
}

fn durable_name<'a>(frame: &Frame<'a>) -> Option<&'a str> {
    DURABLE_NAME_HEADERS
        .into_iter()
        .find_map(|name| frame.header(name))
}

fn consumer_spec(frame: &Frame<'_>, subscription: &Subscription) -> Result<ConsumerSpec, Refusal> {
    let durable_name = durable_name(frame);
    let prefetch = match frame.number("activemq.prefetchSize")? {
        Some(0) => {
            let reason = "activemq.prefetchSize has to be at least 1, because STOMP cannot pull";
            return Err(invalid(reason));
        }
        Some(prefetch) => prefetch,
        None if durable_name.is_some() => DURABLE_PREFETCH,
        None if subscription.address.kind.is_topic() => TOPIC_PREFETCH,
        None => QUEUE_PREFETCH,
    };
    let max_pending = frame.number::<i64>("activemq.maximumPendingMessageLimit")?;
    Ok(ConsumerSpec {
        durable_name: durable_name.map(str::to_owned),
        selector: frame.header("selector").map(str::to_owned),
        converts_text: true,
        keeps_definition: frame.flag("keep-definition"),
        no_local: frame.flag("activemq.noLocal"),
        auto_ack: subscription.ack_mode == AckMode::Auto,
        browser: subscription.is_browser,
        exclusive: frame.flag("activemq.exclusive"),
        retroactive: frame.flag("activemq.retroactive"),
        priority: frame.number("activemq.priority")?.unwrap_or(0),
        max_pending: max_pending
            .filter(|limit| *limit > 0)
            .map(i64::unsigned_abs),
        sharable: frame.setting("subscription-sharing", parse_sharing)?,
        ..ConsumerSpec::new(subscription.address.clone(), prefetch)
    })
}
