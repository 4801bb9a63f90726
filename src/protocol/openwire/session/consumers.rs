//! Consumers, their deliveries and their acks.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::advisories;
use super::connection::{Connection, Member, required};
use crate::broker::{
    self, ConsumerSpec, Delivery, Patience, Refusal, RefusalKind, Seen, Span, Tag, Verdict,
};
use crate::protocol::Context;
use crate::protocol::openwire::codec::*;

const MAX_CONSUMERS: usize = 65_536;

/// How a failover client starts the cause when it poisons a message that it has consumed before.
/// The second is from an application server's session, and the third from Java 5.8 and 5.9.
const DUPLICATE_CAUSES: [&str; 3] = [
    "Suppressing duplicate delivery",
    "Duplicate delivery to",
    "Duplicate non transacted delivery",
];

impl Connection {
    pub fn add_consumer(
        &mut self,
        info: &ConsumerInfo<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        self.check_owner(&info.consumer.connection)?;
        let (member, address) = (Member::from(&info.consumer), required(&info.destination)?);
        // A failover client may announce a consumer twice.
        if self.consumers.contains_key(&member) || self.advisories.is_watcher(member) {
            return Ok(());
        }
        if advisories::are_about_temporaries(address) {
            return self.add_watcher(member, address, context);
        }
        if self.consumers.len() >= MAX_CONSUMERS {
            let reason = format!("a connection can have {MAX_CONSUMERS} consumers");
            return Err(RefusalKind::NoRoom.because(reason));
        }
        let spec = ConsumerSpec {
            durable_name: info.subscription_name.as_deref().map(str::to_owned),
            selector: info.selector.as_deref().map(str::to_owned),
            no_local: info.no_local,
            browser: info.browser,
            exclusive: info.exclusive,
            retroactive: info.retroactive,
            priority: info.priority,
            max_pending: info.max_pending.try_into().ok().filter(|limit| *limit > 0),
            ..ConsumerSpec::new(address.owned(), info.prefetch.try_into().unwrap_or(0))
        };
        let consumer = context
            .broker
            .consume(context.connection, spec, context.now)?;
        self.consumers.insert(member, consumer);
        self.members.insert(consumer, member);
        Ok(())
    }

    pub fn remove_consumers(
        &mut self,
        members: RangeInclusive<Member>,
        seen: Seen,
        context: &mut Context<'_>,
    ) {
        let closing = self.consumers.extract_if(members.clone(), |_, _| true);
        let closing = closing.map(|(_, consumer)| {
            self.members.remove(&consumer);
            consumer
        });
        context.broker.close_consumers(closing, seen, context.now);
        self.advisories.remove_watchers(&members);
    }

    /// A failover client restores a busy consumer with prefetch 0, and sends the real one later.
    pub fn set_prefetch(&mut self, control: &ConsumerControl<'_>, context: &mut Context<'_>) {
        if let Some(&consumer) = self.consumers.get(&Member::from(&control.consumer)) {
            let prefetch = control.prefetch.try_into().unwrap_or(0);
            context.broker.set_prefetch(consumer, prefetch);
        }
    }

    pub fn pull(&mut self, pull: &MessagePull<'_>, context: &mut Context<'_>) {
        let member = Member::from(&pull.consumer);
        let patience = match pull.timeout {
            0 => Patience::Forever,
            millis => Patience::For(Duration::from_millis(millis.try_into().unwrap_or(0))),
        };
        match self.consumers.get(&member) {
            Some(&consumer) => context.broker.pull(consumer, patience, context.now),
            None if patience == Patience::Forever => {}
            // The client runs no timer of its own, and would wait for ever.
            None => self.write_dispatch(member, None, &mut context.output.bytes),
        }
    }

    pub fn dispatch(&mut self, delivery: &Delivery<'_>, out: &mut Vec<u8>) {
        let Some(&member) = self.members.get(&delivery.consumer) else {
            return;
        };
        if let Some(replays) = &mut self.replays {
            replays.note(delivery);
        }
        let spelling = self.dialect.spelling;
        let mut wire = WireMessage::from_neutral(&delivery.message, delivery.destination, spelling);
        wire.fields.id.broker_sequence = delivery.tag.0.cast_signed();
        wire.fields.redeliveries = delivery.redeliveries.try_into().unwrap_or(i32::MAX);
        wire.fields.first_of_group = delivery.first_of_group;
        self.write_dispatch(member, Some(wire), out);
    }

    /// Ends a browse or a pull.
    pub fn dispatch_end(&self, consumer: broker::ConsumerId, out: &mut Vec<u8>) {
        if let Some(&member) = self.members.get(&consumer) {
            self.write_dispatch(member, None, out);
        }
    }

    pub fn write_dispatch(&self, to: Member, message: Option<WireMessage<'_>>, out: &mut Vec<u8>) {
        let dispatch = MessageDispatch {
            header: Header::default(),
            consumer: ConsumerId {
                connection: self.id.as_str().into(),
                session: to.session,
                value: to.value,
            },
            destination: message.as_ref().and_then(|it| it.head.destination.clone()),
            redeliveries: message.as_ref().map_or(0, |it| it.fields.redeliveries),
            message,
        };
        encode(&dispatch, self.dialect.version, out);
    }

    /// An ack for an unknown consumer is ignored: it may have closed, or watch advisories.
    pub fn acknowledge(
        &mut self,
        ack: &MessageAck<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let consumer = self.consumers.get(&Member::from(&ack.consumer));
        let (Some(&consumer), Some(verdict)) = (consumer, verdict(ack)) else {
            return Ok(());
        };
        let consumes = matches!(ack.kind, AckKind::Standard | AckKind::Individual);
        let transaction = ack.transaction.as_ref().filter(|_| consumes);
        let mut spans = spans(ack, |id| self.tag(consumer, id))
            .into_iter()
            .flatten();
        let name = transaction.map(|id| self.transaction.set(id));
        let outcome = spans.try_for_each(|span| {
            (context.broker).acknowledge(consumer, span, verdict, name, context.now)
        });
        self.defer_to_commit(ack.header, transaction, outcome, context)
    }

    fn tag(&self, consumer: broker::ConsumerId, id: &MessageId<'_>) -> Tag {
        let tag = Tag(id.broker_sequence.try_into().unwrap_or(0));
        let replays = self.replays.as_ref();
        replays
            .and_then(|it| it.successor(consumer, id, tag))
            .unwrap_or(tag)
    }
}

fn verdict<'a>(ack: &'a MessageAck<'_>) -> Option<Verdict<'a>> {
    match ack.kind {
        AckKind::Standard | AckKind::Individual | AckKind::Unmatched => Some(Verdict::Consumed),
        AckKind::Delivered => Some(Verdict::Received),
        AckKind::Expired => Some(Verdict::Expired),
        AckKind::Redelivered => None,
        AckKind::Poison => {
            let cause = ack.poison_cause.as_ref();
            let cause = cause.map_or("the consumer gave up on it", |cause| &cause.message);
            let is_duplicate = DUPLICATE_CAUSES
                .iter()
                .any(|start| cause.starts_with(start));
            Some(match is_duplicate {
                true => Verdict::Consumed,
                false => Verdict::Poison { cause },
            })
        }
    }
}

fn spans(ack: &MessageAck<'_>, tag: impl Fn(&MessageId<'_>) -> Tag) -> [Option<Span>; 2] {
    let last = tag(&ack.last);
    let span = match ack.first.as_ref().map(tag) {
        _ if ack.kind == AckKind::Individual => Span::one(last),
        None if ack.count == 1 => Span::one(last),
        // The client has reordered its messages by priority. Of those between, nothing is known.
        Some(first) if first > last => return [first, last].map(Span::one).map(Some),
        first => Span { first, last },
    };
    [Some(span), None]
}
