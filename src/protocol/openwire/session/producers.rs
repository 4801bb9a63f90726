//! Producers, their sends and their windows.

use std::ops::RangeInclusive;

use super::Answer;
use super::connection::{Connection, Member, required};
use crate::broker::{Completion, Refusal, RefusalKind};
use crate::protocol::Context;
use crate::protocol::openwire::codec::*;

/// Only producers with a window are remembered, so only they are limited.
const MAX_WINDOWED_PRODUCERS: usize = 65_536;

/// What a client charges its window for a message, on top of content and properties.
const WINDOW_BYTES_PER_MESSAGE: usize = 1024;

impl Connection {
    pub fn add_producer(
        &mut self,
        info: &ProducerInfo<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let has_window = info.window_size > 0;
        if has_window && self.windowed.len() >= MAX_WINDOWED_PRODUCERS {
            return Err(RefusalKind::NoRoom.because(format!(
                "a connection can have {MAX_WINDOWED_PRODUCERS} producers with a window"
            )));
        }
        if let Some(to) = &info.destination {
            context.client.announce_producer(to.address())?;
        }
        if has_window {
            self.windowed.insert(Member::from(&info.producer));
        }
        Ok(())
    }

    pub fn remove_producers(&mut self, members: RangeInclusive<Member>) {
        self.windowed.extract_if(members, |_| true).for_each(drop);
    }

    pub fn send(
        &mut self,
        wire: &WireMessage<'_>,
        context: &mut Context<'_>,
    ) -> Result<Answer, Refusal> {
        let outcome = self.publish(wire, context);
        self.scratch.trim();
        self.finish_send(&wire.head, wire.payload_len(), outcome, context)
    }

    fn publish(
        &mut self,
        wire: &WireMessage<'_>,
        context: &mut Context<'_>,
    ) -> Result<Completion, Refusal> {
        let to = required(&wire.head.destination)?;
        let message = wire.to_neutral(&mut self.scratch);
        let message = message
            .map_err(|error| RefusalKind::Invalid.because(format!("the message holds {error}")))?;
        let transaction = wire.head.transaction.as_ref();
        let transaction = transaction.map(|id| self.transaction.set(id));
        context.client.publish(to, &message, transaction)
    }

    /// Reopens the producer's window, also after a refusal: the client charged it all the same.
    pub fn finish_send(
        &mut self,
        head: &SendHead<'_>,
        payload_len: usize,
        outcome: Result<Completion, Refusal>,
        context: &mut Context<'_>,
    ) -> Result<Answer, Refusal> {
        if !head.header.response_required
            && let Some(producer) = &head.producer
            && self.windowed.contains(&producer.into())
        {
            let size = payload_len.saturating_add(WINDOW_BYTES_PER_MESSAGE);
            let ack = ProducerAck {
                header: Header::default(),
                producer: producer.clone(),
                size: size.try_into().unwrap_or(i32::MAX),
            };
            // A send that waits for room holds its part of the window.
            let out = match outcome {
                Ok(Completion::Deferred(ticket)) => self.withheld_acks.entry(ticket).or_default(),
                _ => &mut context.output.bytes,
            };
            encode(&ack, self.dialect.version, out);
        }
        if let Ok(deferred @ Completion::Deferred(_)) = outcome {
            return Ok(deferred.into());
        }
        let transaction = head.transaction.as_ref();
        self.defer_to_commit(head.header, transaction, outcome.map(drop), context)
            .map(Answer::from)
    }
}
