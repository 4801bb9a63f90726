//! A link to ActiveMQ, as an ordinary JMS client that sends and consumes.

use super::outbox::Answer;
use super::{LinkContext, LinkProtocol, openwire_settings};
use crate::broker::Delivery;
use crate::config::LinkSettings;
use crate::message::envelope::Place;
use crate::message::{Address, Message, Properties, Value};
use crate::protocol::KeepAlive;
use crate::protocol::openwire::client::{Client, News, Settings, Subscription};
use crate::protocol::openwire::codec::{AckKind, MessageDispatch, Scratch};

/// Marks what a bridge has sent to a topic, so that no bridge brings it back.
const MARK: &str = "RestanteBridge";
const UNMARKED: &str = "RestanteBridge IS NULL";
const PREFETCH: i32 = 1000;
/// These topics tell of ActiveMQ's own doings, and a wide pattern matches them.
const ADVISORY_PREFIX: &str = "ActiveMQ.Advisory.";

pub struct ActiveMq {
    client: Client,
    name: String,
    patterns: Vec<Address>,
    scratch: Scratch,
}

impl ActiveMq {
    pub fn open(link: &LinkSettings, broker_name: &str, out: &mut Vec<u8>) -> Self {
        let own_id = || match broker_name {
            "" => format!("restante-{}", link.name),
            _ => format!("restante-{broker_name}-{}", link.name),
        };
        let settings = Settings {
            client_id: link.client_id.clone().unwrap_or_else(own_id),
            ..openwire_settings(link)
        };
        Self {
            client: Client::open(settings, out),
            name: link.name.clone(),
            patterns: link.receive.clone(),
            scratch: Scratch::default(),
        }
    }

    fn subscribe(&mut self, out: &mut Vec<u8>) {
        for from in self.patterns.iter().map(Address::borrowed) {
            let is_topic = from.kind.is_topic();
            let subscription = Subscription {
                from,
                durable_name: is_topic.then_some(from.name),
                selector: is_topic.then_some(UNMARKED),
                prefetch: PREFETCH,
            };
            self.client.subscribe(&subscription, out);
        }
    }

    /// The ack leaves once the message is flushed here. One that cannot be read is left to
    /// ActiveMQ's dead letter queue.
    fn take(
        &mut self,
        dispatch: MessageDispatch<'_>,
        link: &mut LinkContext<'_, '_>,
    ) -> Result<(), String> {
        let Some(wire) = &dispatch.message else {
            return Ok(());
        };
        let to = wire.head.destination.as_ref().map(|to| to.address());
        let context = &mut *link.context;
        let ack = match (to, wire.to_neutral(&mut self.scratch)) {
            (Some(to), _) if to.name.starts_with(ADVISORY_PREFIX) => AckKind::Individual,
            (Some(to), Ok(message)) => {
                context
                    .client
                    .take_from_bridge(link.id, to, &message)
                    .map_err(|refusal| format!("cannot take a message: {refusal}"))?;
                AckKind::Individual
            }
            _ => AckKind::Poison,
        };
        self.scratch.trim();
        (self.client).acknowledge(dispatch, ack, &mut context.output.bytes);

        Ok(())
    }
}

impl LinkProtocol for ActiveMq {
    fn receive(&mut self, input: &mut &[u8], link: &mut LinkContext<'_, '_>) -> Result<(), String> {
        while let Some(news) = self.client.next(input, link.out())? {
            match news {
                News::Ready => {
                    self.subscribe(link.out());
                    link.open()?;
                }
                // ActiveMQ's exceptions do not tell a bad message from a broker in trouble.
                News::Answer { ticket, refusal } => {
                    let refusal = refusal.map(|it| Answer::Refused(it.to_string()));
                    link.answer(ticket, refusal.unwrap_or(Answer::Confirmed))?;
                }
                News::Dispatch(dispatch) => self.take(dispatch, link)?,
            }
        }
        Ok(())
    }

    fn send(
        &mut self,
        ticket: u16,
        _place: Place,
        delivery: &Delivery<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let (to, message) = (delivery.destination, &delivery.message);
        if !to.kind.is_topic() {
            return self.client.send(ticket, to, message, out);
        }
        let marked = (message.properties).changed(&[(MARK, Some(Value::Text(&self.name)))]);
        let message = Message {
            properties: Properties(&marked),
            ..*message
        };
        self.client.send(ticket, to, &message, out)
    }

    fn keep_alive(&self) -> KeepAlive {
        self.client.keep_alive()
    }
}
