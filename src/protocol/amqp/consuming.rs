//! Deliveries to the peer: credit, transfers and outcomes.

use std::time::Duration;

use super::channel::{Channel, ConsumerSource, Role};
use super::codec::*;
use super::connection::{Connection, find};
use super::error::Error;
use super::message::write_message;
use super::producing::transaction_of;
use crate::broker::{AckKind, ConsumerId, Delivery, Selection, Timeout, TransactionId};
use crate::protocol::Context;

/// It covers a frame's head and a transfer's fields.
const TRANSFER_HEAD_BYTES: usize = 64;

impl Connection {
    pub(super) fn flow(
        &mut self,
        number: u16,
        flow: Item<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Error> {
        let [
            next_incoming_id,
            window,
            _,
            _,
            handle,
            delivery_count,
            link_credit,
            _,
            drain,
            echo,
        ] = flow.fields()?;
        let channel = find(&mut self.channels, number)?;
        channel.set_window(
            next_incoming_id.uint().unwrap_or(0),
            window.uint().unwrap_or(0),
            &mut context.output.bytes,
        );
        self.note_window(number, context);
        let channel = find(&mut self.channels, number)?;
        let found = (!handle.is_null())
            .then(|| channel.link(handle))
            .transpose()?;
        let Some((handle, link)) = found.filter(|(_, link)| matches!(link.role, Role::Consumer(_)))
        else {
            if echo.is_true() {
                channel.write_flow(handle.uint(), &mut context.output.bytes);
            }
            return Ok(());
        };
        let Role::Consumer(consumer) = &mut link.role else {
            unreachable!("only a consumer was let through")
        };
        // What is already on its way has used some of the credit.
        let on_the_way = link
            .delivery_count
            .wrapping_sub(delivery_count.uint().unwrap_or(0));
        link.credit = link_credit
            .uint()
            .map_or(link.credit, |credit| credit.saturating_sub(on_the_way));
        consumer.is_draining = drain.is_true();
        if let (ConsumerSource::LookedUp(spec), 1..) = (&consumer.source, link.credit) {
            match context.client.consume((**spec).clone()) {
                Ok(id) => {
                    consumer.source = ConsumerSource::Open(id);
                    self.consumers.insert(id, (number, handle));
                }
                Err(refusal) => {
                    self.close_link(number, handle, &refusal.into(), &mut context.output.bytes);
                    return Ok(());
                }
            }
        }
        if let ConsumerSource::Open(id) = consumer.source {
            context.client.pull(
                id,
                link.credit,
                if consumer.is_draining {
                    Timeout::After(Duration::ZERO)
                } else {
                    Timeout::Never
                },
            );
        }
        if echo.is_true() || consumer.is_draining && link.credit == 0 {
            channel.send_flow_after_transfers(handle, &mut context.output.bytes);
        }
        Ok(())
    }

    pub fn deliver(&mut self, delivery: &Delivery<'_>, out: &mut Vec<u8>) {
        let (max_frame_bytes, limit) = (self.max_frame_bytes, self.max_message_bytes);
        let Some((channel, handle)) = self.link_of(delivery.consumer) else {
            return;
        };
        let link = channel
            .links
            .get_mut(&handle)
            .expect("a consumer has its link");
        let Role::Consumer(consumer) = &link.role else {
            return;
        };
        link.credit = link.credit.saturating_sub(1);
        link.delivery_count = link.delivery_count.wrapping_add(1);
        let (is_settled, ends_drain) = (
            consumer.is_presettled,
            consumer.is_draining && link.credit == 0,
        );
        let (number, id) = (channel.number, channel.deliveries);
        channel.deliveries += 1;
        if !is_settled {
            channel
                .unsettled
                .insert(id, (delivery.consumer, delivery.tag));
        }
        let start_transfer = |out: &mut Vec<u8>, has_more| {
            start_frame(out, number, TRANSFER, |fields| {
                _ = fields
                    .uint(handle)
                    .uint(id as u32)
                    .binary(&id.to_be_bytes())
                    .uint(0)
                    .bool(is_settled)
                    .bool(has_more)
            })
        };
        let start = start_transfer(out, false);
        let payload_start = out.len();
        write_message(delivery, limit, out);
        if out.len() - start <= max_frame_bytes {
            end_frame(out, start);
            channel.send_transfer(out, start);
        } else {
            let payload = out.split_off(payload_start);
            out.truncate(start);
            let mut pieces = payload
                .chunks(max_frame_bytes - TRANSFER_HEAD_BYTES)
                .peekable();
            while let Some(piece) = pieces.next() {
                let start = start_transfer(out, pieces.peek().is_some());
                out.extend_from_slice(piece);
                end_frame(out, start);
                channel.send_transfer(out, start);
            }
        }
        if ends_drain {
            channel.send_flow_after_transfers(handle, out);
        }
        if channel.is_blocked() {
            self.blocked.insert(number);
        }
    }

    /// The consumer has nothing more for now, so a drain uses up the rest of its credit.
    pub fn finish_drain(&mut self, id: ConsumerId, out: &mut Vec<u8>) {
        let Some((channel, handle)) = self.link_of(id) else {
            return;
        };
        let link = channel
            .links
            .get_mut(&handle)
            .expect("a consumer has its link");
        if matches!(&link.role, Role::Consumer(consumer) if consumer.is_draining) && link.credit > 0
        {
            link.delivery_count = link
                .delivery_count
                .wrapping_add(std::mem::take(&mut link.credit));
            channel.send_flow_after_transfers(handle, out);
        }
    }

    /// Deliveries that are unknown are passed over, since a client may name those of a link that
    /// has gone.
    pub(super) fn disposition(
        &mut self,
        number: u16,
        disposition: Item<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Error> {
        let [is_receiver, first, last, is_settled, state] = disposition.fields()?;
        let channel = find(&mut self.channels, number)?;
        let first_id = first
            .uint()
            .ok_or_else(|| Error::invalid("a disposition needs a first delivery"))?;
        let (transaction, outcome) = transaction_of(state)?;
        let cause;
        let kind = match outcome.descriptor {
            _ if !is_receiver.is_true() => return Ok(()),
            Some(ACCEPTED) => AckKind::Consumed,
            Some(RELEASED) => AckKind::Released { failed: false },
            Some(MODIFIED) => match outcome.fields()?.map(Item::is_true) {
                [failed, true] => AckKind::Declined { failed },
                [failed, false] => AckKind::Released { failed },
            },
            Some(REJECTED) => {
                let [condition, description] = outcome.fields::<1>()?[0].fields()?.map(Item::text);
                cause = [
                    Some("an AMQP client rejected the message"),
                    condition,
                    description,
                ]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(": ");
                AckKind::Poison { cause: &cause }
            }
            // Settling without an outcome does not say that the application is done with the
            // message.
            _ if is_settled.is_true() => AckKind::Released { failed: true },
            _ => return Ok(()),
        };
        let start = channel
            .deliveries
            .saturating_sub((channel.deliveries as u32).wrapping_sub(first_id).into());
        let end = start + u64::from(last.uint().unwrap_or(first_id).wrapping_sub(first_id));
        let transaction = transaction.map(TransactionId::Local);
        for (_, (consumer, tag)) in channel.unsettled.extract_if(start..=end, |_, _| true) {
            if let Err(refusal) = context.client.acknowledge(
                consumer,
                Selection::One(tag),
                kind,
                transaction.as_ref(),
            ) {
                transaction
                    .iter()
                    .for_each(|id| context.client.fail_transaction(id, &refusal));
                context.client.acknowledge(
                    consumer,
                    Selection::One(tag),
                    AckKind::Released { failed: true },
                    None,
                )?;
            }
        }
        if !is_settled.is_true() {
            write_frame(&mut context.output.bytes, number, DISPOSITION, |fields| {
                _ = fields
                    .bool(false)
                    .copy(first)
                    .copy(last)
                    .bool(true)
                    .copy(state)
            });
        }
        Ok(())
    }

    fn link_of(&mut self, consumer: ConsumerId) -> Option<(&mut Channel, u32)> {
        let (number, handle) = self.consumers.get(&consumer)?;
        Some((self.channels.get_mut(number)?, *handle))
    }
}
