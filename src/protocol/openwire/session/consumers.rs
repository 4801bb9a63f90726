//! Consumers, their deliveries and their acks.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::advisories;
use super::connection::{Connection, Member, required};
use crate::broker::{
    self, ConsumerSpec, Delivery, Order, Range, Refusal, Seen, Selection, Timeout,
};
use crate::message::{Address, Message, Properties, Value};
use crate::protocol::Context;
use crate::protocol::openwire::codec::*;
use crate::store::Stamp;

/// The Java client gives up, unseen, on a message whose count of deliveries is over its limit,
/// unless the message has this property.
const COUNT_IS_NO_FAILURE: &str = "redeliveryDelay";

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
        if advisories::are_advisories(address) && info.subscription_name.is_none() {
            return self.add_watcher(member, address, context);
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
            has_reconnected: self.repeat_mark.is_some(),
            repeats_from: self.repeats_from,
            ..ConsumerSpec::new(address.owned(), info.prefetch.try_into().unwrap_or(0))
        };
        let consumer = context.client.consume(spec)?;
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
        for (_, consumer) in self.consumers.extract_if(members.clone(), |_, _| true) {
            self.members.remove(&consumer);
            context.client.close_consumer(consumer, seen);
        }
        self.advisories.remove_watchers(&members, context);
    }

    /// A failover client restores a busy consumer with prefetch 0, and sends the real one later.
    pub fn set_prefetch(&mut self, control: &ConsumerControl<'_>, context: &mut Context<'_>) {
        if let Some(&consumer) = self.consumers.get(&Member::from(&control.consumer)) {
            let prefetch = control.prefetch.try_into().unwrap_or(0);
            context.client.set_prefetch(consumer, prefetch);
        }
    }

    pub fn pull(&mut self, pull: &MessagePull<'_>, context: &mut Context<'_>) {
        let member = Member::from(&pull.consumer);
        let timeout = match pull.timeout {
            0 => Timeout::Never,
            millis => Timeout::After(Duration::from_millis(millis.try_into().unwrap_or(0))),
        };
        match self.consumers.get(&member) {
            Some(&consumer) => context.client.pull(consumer, 1, timeout),
            None if timeout == Timeout::Never => {}
            // The client runs no timer of its own, and would wait for ever.
            None => self.write_dispatch(member, None, &mut context.output.bytes),
        }
    }

    pub fn dispatch(&mut self, delivery: &Delivery<'_>, out: &mut Vec<u8>) {
        let Some(&member) = self.members.get(&delivery.consumer) else {
            return;
        };
        let mut message: Message<'_> = delivery.message;
        if !self.dialect.is_java() {
            message.id = message.id.original();
        }
        let marked = (delivery.is_retry && self.dialect.is_java()).then(|| {
            message
                .properties
                .changed(&[(COUNT_IS_NO_FAILURE, Some(Value::Long(0)))])
        });
        message.properties = marked.as_deref().map_or(message.properties, Properties);
        let mut wire =
            WireMessage::from_neutral(&message, delivery.destination, self.dialect.spelling);
        wire.fields.id.broker_sequence = delivery.stamp.0.cast_signed();
        wire.fields.redeliveries = delivery.earlier.count.try_into().unwrap_or(i32::MAX);
        wire.fields.first_of_group = delivery.first_of_group;
        match &self.repeat_mark {
            Some(mark) if delivery.earlier.count > 0 => {
                let name = format!("{}{mark}", delivery.destination.name);
                let marked = Address {
                    name: name.as_str(),
                    ..delivery.destination
                };
                self.write_dispatch_from(member, Some(marked.into()), Some(wire), out)
            }
            _ => self.write_dispatch(member, Some(wire), out),
        }
    }

    /// Ends a browse or a pull.
    pub fn dispatch_end(&self, consumer: broker::ConsumerId, out: &mut Vec<u8>) {
        if let Some(&member) = self.members.get(&consumer) {
            self.write_dispatch(member, None, out);
        }
    }

    pub fn write_dispatch(&self, to: Member, message: Option<WireMessage<'_>>, out: &mut Vec<u8>) {
        let destination = message.as_ref().and_then(|it| it.head.destination.clone());
        self.write_dispatch_from(to, destination, message, out);
    }

    fn write_dispatch_from(
        &self,
        to: Member,
        destination: Option<Destination<'_>>,
        message: Option<WireMessage<'_>>,
        out: &mut Vec<u8>,
    ) {
        let dispatch = MessageDispatch {
            header: Header::default(),
            consumer: ConsumerId {
                connection: self.id.as_str().into(),
                session: to.session,
                value: to.value,
            },
            destination,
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
        let Some(&consumer) = self.consumers.get(&Member::from(&ack.consumer)) else {
            return Ok(());
        };
        let cause;
        let kind = match ack.kind {
            // The Java client sends this, unasked, for a repeat that arrives just as the XA
            // transaction that has failed over ends.
            AckKind::Individual
                if ack.transaction.is_none() && self.has_used_xa && self.names_repeat(ack) =>
            {
                let cause =
                    "an XA session acknowledged it outside any transaction, after a failover";
                broker::AckKind::Poison { cause }
            }
            AckKind::Standard | AckKind::Individual => broker::AckKind::Consumed,
            AckKind::Delivered => broker::AckKind::Received,
            AckKind::Expired => broker::AckKind::Expired,
            AckKind::Redelivered => broker::AckKind::Retried,
            AckKind::Unmatched => return Ok(()),
            // A failover client also poisons what it takes for a duplicate. It marks a message as
            // seen when that arrives, so this does not prove that the application has had it.
            AckKind::Poison => {
                cause = ack
                    .poison_cause
                    .as_ref()
                    .map_or("the consumer gave up on it".into(), |it| {
                        format!("{}: {}", it.class, it.message)
                    });
                broker::AckKind::Poison { cause: &cause }
            }
        };
        let transaction = ack
            .transaction
            .as_ref()
            .filter(|_| kind == broker::AckKind::Consumed);
        let selection = self.selection(ack);
        let name = transaction.map(|id| self.transaction.set(id));
        let outcome = context.client.acknowledge(consumer, selection, kind, name);
        self.defer_to_commit(ack.header, transaction, outcome, context)
    }

    fn selection(&self, ack: &MessageAck<'_>) -> Selection {
        let stamp = |id: &MessageId<'_>| Stamp(id.broker_sequence.try_into().unwrap_or(0));
        if ack.kind == AckKind::Individual {
            return Selection::Stamped(stamp(&ack.last));
        }
        // A transacted session that redelivers without blocking acknowledges each message by
        // itself. So does one that sorts by priority, unless its client is an old one.
        let order = match ack.transaction {
            Some(TransactionId::Local(_)) if self.dialect.is_java() => Order::AsSent,
            Some(_) => Order::Blocking,
            None => Order::Unknown,
        };
        Selection::Range(Range {
            first: ack.first.as_ref().map(stamp),
            last: stamp(&ack.last),
            count: ack.count.try_into().unwrap_or(0),
            order,
            may_be_stale: self.repeat_mark.is_some() && !self.names_repeat(ack),
        })
    }

    /// Whether the ack's last message is one that this connection has been sent again.
    fn names_repeat(&self, ack: &MessageAck<'_>) -> bool {
        let names = ack.destination.as_ref().zip(self.repeat_mark.as_ref());
        names.is_some_and(|(destination, mark)| destination.address().name.ends_with(mark))
    }
}
