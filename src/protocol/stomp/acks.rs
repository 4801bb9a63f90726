//! ACK and NACK. In 1.2 a MESSAGE's `ack` header is `CONSUMER-TAG`, so it needs no table.

use super::SessionState;
use super::frame::{Frame, FrameWriter, Version};
use super::headers::invalid;
use super::ledger::Entry;
use super::subscriptions::{AckMode, Subscription, Subscriptions};
use crate::broker::{AckKind, ConsumerId, Refusal, Selection, Tag};
use crate::protocol::Context;

const NACK_CAUSE: &str = "a STOMP client refused the message with NACK";

pub fn write_ack_header(consumer: ConsumerId, tag: Tag, frame: &mut FrameWriter<'_>) {
    frame
        .number("ack", consumer.0)
        .append_literal("-")
        .append_number(tag.0);
}

/// The delivery that an ACK or a NACK names. It is always one of this connection's.
struct Named<'a> {
    consumer: ConsumerId,
    subscription: &'a mut Subscription,
    tag: Tag,
    /// Before 1.2.
    entry: Option<Entry>,
}

impl SessionState {
    pub(super) fn ack(
        &mut self,
        frame: &Frame<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let mut transaction = self.transactions.find(frame.header("transaction"))?;
        let named = self.subscriptions.named_by(frame, self.version)?;
        let is_cumulative = named.subscription.ack_mode == AckMode::Cumulative;
        let selection = if is_cumulative {
            Selection::Through(named.tag)
        } else {
            Selection::One(named.tag)
        };
        let id = transaction.as_ref().map(|transaction| &transaction.id);
        context
            .client
            .acknowledge(named.consumer, selection, AckKind::Consumed, id)?;
        let mut remember = |entry| {
            if let Some(transaction) = &mut transaction {
                transaction.acknowledged.push((named.consumer, entry));
            }
        };
        let ledger = &mut named.subscription.ledger;
        match named.entry {
            Some(entry) if is_cumulative => ledger.remove_through(entry.tag, remember),
            Some(entry) => {
                ledger.remove(entry);
                remember(entry);
            }
            None => {}
        }
        Ok(())
    }

    /// As on ActiveMQ, a NACK gives up on one message, whatever the ack mode.
    pub(super) fn nack(
        &mut self,
        frame: &Frame<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        if self.version == Version::V1_0 {
            return Err(invalid("NACK needs STOMP 1.1 or later"));
        }
        if frame.header("transaction").is_some() {
            return Err(invalid("NACK cannot be part of a transaction"));
        }
        let named = self.subscriptions.named_by(frame, self.version)?;
        context.client.acknowledge(
            named.consumer,
            Selection::One(named.tag),
            AckKind::Poison { cause: NACK_CAUSE },
            None,
        )?;
        if let Some(entry) = named.entry {
            named.subscription.ledger.remove(entry);
        }
        Ok(())
    }
}

impl Subscriptions {
    fn named_by(&mut self, frame: &Frame<'_>, version: Version) -> Result<Named<'_>, Refusal> {
        let (header, name) = match version {
            Version::V1_2 => ("ack", frame.required("id")?),
            _ => ("message-id", frame.required("message-id")?),
        };
        let named = match (version, frame.header("subscription")) {
            (Version::V1_2, _) => self.by_ack_header(name),
            (_, Some(id)) => {
                let holder = self.oldest_holder(self.consumers_with_id(id)?.iter().copied(), name);
                holder.and_then(|consumer| self.by_message_id(consumer, name))
            }
            (Version::V1_1, None) => return Err(frame.lacks("subscription")),
            (Version::V1_0, None) => self
                .oldest_holder(self.by_consumer.keys().copied(), name)
                .and_then(|consumer| self.by_message_id(consumer, name)),
        };
        named.ok_or_else(|| {
            invalid(format!(
                "no MESSAGE with {header} {name:?} awaits an ack on this connection"
            ))
        })
    }

    fn by_ack_header(&mut self, value: &str) -> Option<Named<'_>> {
        let (consumer, length) = atoi_simd::parse_prefix_pos::<_, false>(value.as_bytes()).ok()?;
        let tag = atoi_simd::parse_pos::<_, false>(value.as_bytes()[length..].strip_prefix(b"-")?)
            .ok()?;
        let (consumer, tag) = (ConsumerId(consumer), Tag(tag));
        let subscription = self.by_consumer.get_mut(&consumer)?;
        (tag <= subscription.last_tag?).then_some(Named {
            consumer,
            subscription,
            tag,
            entry: None,
        })
    }

    fn by_message_id(&mut self, consumer: ConsumerId, message_id: &str) -> Option<Named<'_>> {
        let subscription = self.by_consumer.get_mut(&consumer)?;
        let entry = subscription.ledger.find(message_id)?;
        Some(Named {
            consumer,
            subscription,
            tag: entry.tag,
            entry: Some(entry),
        })
    }

    fn oldest_holder(
        &self,
        among: impl Iterator<Item = ConsumerId>,
        message_id: &str,
    ) -> Option<ConsumerId> {
        let holders = among.filter_map(|consumer| {
            Some((
                self.by_consumer[&consumer].ledger.find(message_id)?.tag,
                consumer,
            ))
        });
        holders.min().map(|(_, consumer)| consumer)
    }
}
