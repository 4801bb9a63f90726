//! An open connection: its channels, and the routing of their frames.

use std::collections::{BTreeMap, BTreeSet};

use super::channel::{Channel, ConsumerSource, Link, Role, Target};
use super::codec::*;
use super::error::Error;
use super::message::Scratch;
use super::producing::{AcceptedRange, OwedOutcome};
use crate::broker::{ConsumerId, Refusal, Seen, Ticket, TransactionId};
use crate::protocol::Context;

pub const MAX_CHANNEL: u16 = 8191;

pub struct Connection {
    pub(super) channels: BTreeMap<u16, Channel>,
    /// The channels whose transfers wait for the peer's window.
    pub(super) blocked: BTreeSet<u16>,
    pub(super) link_count: usize,
    /// Each open consumer's channel and handle.
    pub(super) consumers: BTreeMap<ConsumerId, (u16, u32)>,
    /// It starts the names of the connection's messages and temporary destinations.
    pub(super) name: String,
    /// This numbers its messages, transactions and temporary destinations.
    pub(super) last_number: u64,
    pub(super) accepted: Option<AcceptedRange>,
    pub(super) deferred: BTreeMap<Ticket, OwedOutcome>,
    pub(super) pending_discharge: Option<OwedOutcome>,
    /// What has arrived of the messages that span frames.
    pub partial_bytes: usize,
    pub(super) scratch: Scratch,
    pub(super) max_frame_bytes: usize,
    pub(super) max_message_bytes: usize,
}

impl Connection {
    pub fn new(max_frame_bytes: usize, max_message_bytes: usize) -> Self {
        Self {
            channels: BTreeMap::new(),
            blocked: BTreeSet::new(),
            link_count: 0,
            consumers: BTreeMap::new(),
            name: format!("ID:amqp-{:016x}", crate::random::number()),
            last_number: 0,
            accepted: None,
            deferred: BTreeMap::new(),
            pending_discharge: None,
            partial_bytes: 0,
            scratch: Scratch::default(),
            max_frame_bytes,
            max_message_bytes,
        }
    }

    pub fn has_room(&self) -> bool {
        self.blocked.is_empty()
    }

    /// An error ends the connection.
    pub fn receive(&mut self, frame: &Frame<'_>, context: &mut Context<'_>) -> Result<(), Error> {
        let (performative, channel) = (frame.performative, frame.channel);
        if performative.is(TRANSFER) {
            return self.transfer(frame, context);
        }
        self.confirm_accepted(&mut context.output.bytes);
        match performative.descriptor {
            Some(DISPOSITION) => self.disposition(channel, performative, context),
            Some(FLOW) => self.flow(channel, performative, context),
            Some(ATTACH) => self.attach(channel, performative, context),
            Some(DETACH) => self.detach(channel, performative, context),
            Some(BEGIN) => self.begin(channel, performative, &mut context.output.bytes),
            Some(END) => self.end(channel, context),
            _ => Err(Error::out_of_turn(
                "this frame is not one that an open connection takes",
            )),
        }
    }

    fn begin(&mut self, number: u16, begin: Item<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
        if number > MAX_CHANNEL || self.channels.contains_key(&number) {
            return Err(Error::out_of_turn(format!(
                "channel {number} is in use, or above {MAX_CHANNEL}"
            )));
        }
        let [_, next_outgoing_id, incoming_window] =
            begin.fields()?.map(|field| field.uint().unwrap_or(0));
        self.channels.insert(
            number,
            Channel::begin(number, next_outgoing_id, incoming_window, out),
        );
        Ok(())
    }

    fn end(&mut self, number: u16, context: &mut Context<'_>) -> Result<(), Error> {
        for link in std::mem::take(&mut find(&mut self.channels, number)?.links).into_values() {
            self.link_count -= 1;
            self.release(link, context);
        }
        self.channels.remove(&number);
        self.deferred.retain(|_, owed| owed.channel != number);
        self.note_window(number, context);
        write_frame(&mut context.output.bytes, number, END, |_| {});
        Ok(())
    }

    /// Only an orderly close of a durable's link deletes the durable.
    fn detach(
        &mut self,
        number: u16,
        detach: Item<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Error> {
        let [handle, is_closed, error] = detach.fields()?;
        let channel = find(&mut self.channels, number)?;
        let (handle, _) = channel.link(handle)?;
        let link = channel.links.remove(&handle).expect("it was just found");
        self.link_count -= 1;
        self.deferred
            .retain(|_, owed| (owed.channel, owed.handle) != (number, handle));
        let durable = match &link.role {
            Role::Detached => return Ok(()),
            Role::Consumer(consumer) => consumer
                .durable
                .clone()
                .filter(|_| is_closed.is_true() && error.is_null()),
            Role::Producer(_) => None,
        };
        self.release(link, context);
        let refusal: Option<Refusal> = durable
            .and_then(|(name, is_global)| context.client.unsubscribe(&name, is_global).err());
        find(&mut self.channels, number)?.write_detach(
            handle,
            is_closed.is_true(),
            refusal.map(Error::from).as_ref(),
            &mut context.output.bytes,
        );
        Ok(())
    }

    /// Closes a link from this side, and keeps its handle until the peer has done so too.
    pub(super) fn close_link(
        &mut self,
        number: u16,
        handle: u32,
        error: &Error,
        out: &mut Vec<u8>,
    ) -> Option<Link> {
        let channel = self.channels.get_mut(&number)?;
        let detached = Link {
            role: Role::Detached,
            delivery_count: 0,
            credit: 0,
            temporary: None,
        };
        channel.write_detach(handle, true, Some(error), out);
        channel.links.insert(handle, detached)
    }

    /// Ends what the link has open at the broker.
    pub(super) fn release(&mut self, link: Link, context: &mut Context<'_>) {
        match link.role {
            Role::Consumer(consumer) => {
                if let ConsumerSource::Open(id) = consumer.source {
                    context.client.close_consumer(id, Seen::Nothing);
                    if let Some(channel) = self
                        .consumers
                        .remove(&id)
                        .and_then(|(number, _)| self.channels.get_mut(&number))
                    {
                        channel.unsettled.retain(|_, (of, _)| *of != id);
                    }
                }
            }
            Role::Producer(producer) => {
                self.partial_bytes -= producer
                    .partial
                    .and_then(|it| it.payload)
                    .map_or(0, |payload| payload.len());
                if let Target::Coordinator(open) = producer.target {
                    open.into_iter()
                        .for_each(|id| drop(context.client.rollback(&TransactionId::Local(id))));
                }
            }
            Role::Detached => {}
        }
        if let Some(temporary) = link.temporary {
            let _gone_already = context.client.delete_destination(temporary.borrowed());
        }
    }

    /// Lets deliveries go on if the channel was the last that waited for its window.
    pub(super) fn note_window(&mut self, number: u16, context: &mut Context<'_>) {
        if !self.channels.get(&number).is_some_and(Channel::is_blocked)
            && self.blocked.remove(&number)
        {
            context.client.resume_output();
        }
    }
}

pub fn find(channels: &mut BTreeMap<u16, Channel>, number: u16) -> Result<&mut Channel, Error> {
    channels
        .get_mut(&number)
        .ok_or_else(|| Error::out_of_turn(format!("no session has begun on channel {number}")))
}
