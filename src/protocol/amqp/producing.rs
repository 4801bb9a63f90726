//! Transfers from the peer: messages, and the declaring and discharging of transactions.

use super::channel::{PartialTransfer, Role, Target, TransferHead};
use super::codec::*;
use super::connection::{Connection, find};
use super::error::Error;
use super::message::Sections;
use crate::broker::{Completion, Refusal, Ticket, TransactionId};
use crate::message::MessageId;
use crate::protocol::Context;

const CREDIT: u32 = 2000;
/// A message's sections may take this much beyond the limit on its content.
const SECTIONS_BYTES: usize = 4096;
/// The messages that are arriving on one connection may together take this many times the limit on
/// one.
const MAX_PARTIAL_MESSAGES: usize = 4;

/// A delivery whose sender has yet to hear what became of it.
#[derive(Clone, Copy)]
pub struct OwedOutcome {
    pub channel: u16,
    pub handle: u32,
    head: TransferHead,
}

/// Neighbouring deliveries that one disposition will accept.
pub struct AcceptedRange {
    channel: u16,
    first: u32,
    last: u32,
}

/// The transaction that a delivery's state names, if any, and the outcome in that state.
pub fn transaction_of(state: Item<'_>) -> Result<(Option<u64>, Item<'_>), Error> {
    if !state.is(TRANSACTIONAL_STATE) {
        return Ok((None, state));
    }
    let [id, outcome] = state.fields()?;
    Ok((Some(transaction_number(id)), outcome))
}

/// An id that the broker never gave out reads as 0, which no transaction has.
fn transaction_number(id: Item<'_>) -> u64 {
    id.data.try_into().map_or(0, u64::from_be_bytes)
}

impl Connection {
    pub(super) fn transfer(
        &mut self,
        frame: &Frame<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Error> {
        let [
            handle,
            delivery_id,
            _,
            format,
            is_settled,
            has_more,
            _,
            state,
            _,
            is_aborted,
        ] = frame.performative.fields()?;
        let channel = find(&mut self.channels, frame.channel)?;
        channel.next_incoming_id = channel.next_incoming_id.wrapping_add(1);
        let (handle, link) = channel.link(handle)?;
        let producer = match &mut link.role {
            Role::Producer(producer) => producer,
            Role::Detached => return Ok(()),
            Role::Consumer(_) => return Err(Error::out_of_turn("a receiver has sent a transfer")),
        };
        let mut partial = producer.partial.take();
        let mut head = match (&partial, delivery_id.uint()) {
            (Some(partial), _) => partial.head,
            (None, Some(delivery_id)) if format.uint().unwrap_or(0) == 0 => {
                (link.credit, link.delivery_count) = (
                    link.credit.saturating_sub(1),
                    link.delivery_count.wrapping_add(1),
                );
                TransferHead {
                    delivery_id,
                    is_settled: false,
                    transaction: None,
                }
            }
            (None, _) => {
                return Err(Error::invalid(
                    "a delivery needs an id, and the standard message format",
                ));
            }
        };
        (head.is_settled, head.transaction) = (
            head.is_settled || is_settled.is_true(),
            head.transaction.or(transaction_of(state)?.0),
        );
        let needs_credit = link.credit <= CREDIT / 2;

        let is_whole = partial.is_none() && !has_more.is_true();
        let mut gathered = partial
            .take()
            .map_or(Some(Vec::new()), |partial| partial.payload);
        self.partial_bytes -= gathered.as_ref().map_or(0, Vec::len);
        let limit = self.max_message_bytes + SECTIONS_BYTES;
        gathered = gathered.filter(|so_far| {
            so_far.len() + frame.payload.len() <= limit
                && self.partial_bytes + so_far.len() <= MAX_PARTIAL_MESSAGES * limit
        });
        gathered
            .iter_mut()
            .filter(|_| !is_whole)
            .for_each(|so_far| so_far.extend_from_slice(frame.payload));
        if has_more.is_true() && !is_aborted.is_true() {
            self.partial_bytes += gathered.as_ref().map_or(0, Vec::len);
            producer.partial = Some(PartialTransfer {
                head,
                payload: gathered,
            });
        } else if !is_aborted.is_true() {
            let owed = OwedOutcome {
                channel: frame.channel,
                handle,
                head,
            };
            let too_large = || {
                Error::new(
                    "amqp:link:message-size-exceeded",
                    format!(
                        "the message is over the limit of {} bytes",
                        self.max_message_bytes
                    ),
                )
            };
            let payload = gathered
                .as_deref()
                .map(|gathered| if is_whole { frame.payload } else { gathered })
                .ok_or_else(too_large);
            if let Err(error) = payload.and_then(|payload| self.take(owed, payload, context)) {
                self.refuse(owed, &error, context);
            }
        }
        if needs_credit {
            self.grant_credit(frame.channel, handle, &mut context.output.bytes);
        }
        Ok(())
    }

    fn take(
        &mut self,
        owed: OwedOutcome,
        payload: &[u8],
        context: &mut Context<'_>,
    ) -> Result<(), Error> {
        let sections = Sections::decode(payload)?;
        let link = find(&mut self.channels, owed.channel)?
            .links
            .get_mut(&owed.handle);
        let Some(Role::Producer(producer)) = link.map(|link| &mut link.role) else {
            unreachable!("the transfer came on a producer's link")
        };
        self.last_number += 1;
        let to = match &mut producer.target {
            Target::Fixed(address) => address.borrowed(),
            Target::Relay => sections.destination().ok_or_else(|| {
                Error::new(
                    "amqp:not-found",
                    "a message on a link without an address needs a `to`",
                )
            })?,
            Target::Coordinator(open) => {
                let order = control_in(sections.first_of_body)?;
                let [id, fails] = order.fields()?;
                if order.is(DECLARE) && id.is_null() {
                    context
                        .client
                        .begin(&TransactionId::Local(self.last_number))?;
                    open.push(self.last_number);
                    let declared = self.last_number.to_be_bytes();
                    write_disposition(owed, &mut context.output.bytes, |state| {
                        _ = state
                            .described(DECLARED)
                            .list(|fields| _ = fields.binary(&declared))
                    });
                    return Ok(());
                }
                if !order.is(DISCHARGE) {
                    return Err(Error::new(
                        "amqp:not-implemented",
                        "a coordinator takes only the declare and the discharge of local transactions",
                    ));
                }
                open.retain(|number| *number != transaction_number(id));
                let id = TransactionId::Local(transaction_number(id));
                let completion = if fails.is_true() {
                    context.client.rollback(&id).map(|()| Completion::Done)?
                } else {
                    context.client.commit(&id)?
                };
                self.conclude(owed, completion, &mut context.output.bytes);
                return Ok(());
            }
        };
        let id = MessageId {
            connection: &self.name,
            session: 1,
            producer: 1,
            sequence: self.last_number.cast_signed(),
            foreign: None,
        };
        self.scratch.clear();
        let message = sections.to_neutral(id, to, context.client.now().wall, &mut self.scratch)?;
        let completion = context.client.publish(
            to,
            &message,
            owed.head.transaction.map(TransactionId::Local).as_ref(),
        )?;
        self.scratch.clear();
        self.conclude(owed, completion, &mut context.output.bytes);
        Ok(())
    }

    fn conclude(&mut self, owed: OwedOutcome, completion: Completion, out: &mut Vec<u8>) {
        let OwedOutcome { channel, head, .. } = owed;
        match (completion, &mut self.accepted) {
            (Completion::Pending, _) => self.pending_discharge = Some(owed),
            (Completion::Deferred(ticket), _) => {
                self.deferred.insert(ticket, owed);
                self.count_deferred(owed, 1);
            }
            _ if head.is_settled || head.transaction.is_some() => write_outcome(owed, None, out),
            (_, Some(range))
                if (range.channel, range.last.wrapping_add(1)) == (channel, head.delivery_id) =>
            {
                range.last = head.delivery_id
            }
            _ => {
                self.confirm_accepted(out);
                self.accepted = Some(AcceptedRange {
                    channel,
                    first: head.delivery_id,
                    last: head.delivery_id,
                });
            }
        }
    }

    /// Writes the disposition that has been gathering.
    pub fn confirm_accepted(&mut self, out: &mut Vec<u8>) {
        if let Some(AcceptedRange {
            channel,
            first,
            last,
        }) = self.accepted.take()
        {
            write_frame(out, channel, DISPOSITION, |fields| {
                _ = fields
                    .bool(true)
                    .uint(first)
                    .uint(last)
                    .bool(true)
                    .described(ACCEPTED)
                    .list(|_| {})
            });
        }
    }

    /// A client does not wait for the outcome of a send in a transaction, so that has to fail too.
    /// A sender that has settled already can be told only by the end of its link.
    fn refuse(&mut self, owed: OwedOutcome, error: &Error, context: &mut Context<'_>) {
        if let Some(id) = owed.head.transaction {
            context.client.fail_transaction(
                &TransactionId::Local(id),
                &crate::broker::RefusalKind::Invalid.because(&error.description),
            );
        }
        write_outcome(owed, Some(error), &mut context.output.bytes);
        if owed.head.is_settled
            && let Some(link) =
                self.close_link(owed.channel, owed.handle, error, &mut context.output.bytes)
        {
            self.release(link, context);
        }
    }

    pub fn finish_discharge(&mut self, outcome: Result<(), Refusal>, out: &mut Vec<u8>) {
        let owed = self
            .pending_discharge
            .take()
            .expect("only a commit is pending on an open connection");
        write_outcome(owed, outcome.err().map(Error::from).as_ref(), out);
    }

    pub fn resolve(&mut self, ticket: Ticket, outcome: Result<(), Refusal>, out: &mut Vec<u8>) {
        let Some(owed) = self.deferred.remove(&ticket) else {
            return;
        };
        write_outcome(owed, outcome.err().map(Error::from).as_ref(), out);
        self.count_deferred(owed, -1);
        self.grant_credit(owed.channel, owed.handle, out);
    }

    /// Tops a producer's credit up once half of it is used, unless its messages wait for room.
    pub(super) fn grant_credit(&mut self, number: u16, handle: u32, out: &mut Vec<u8>) {
        let Some(channel) = self.channels.get_mut(&number) else {
            return;
        };
        if let Some(link) = channel.links.get_mut(&handle)
            && matches!(&link.role, Role::Producer(producer) if producer.deferred == 0)
            && link.credit <= CREDIT / 2
        {
            link.credit = CREDIT;
            channel.write_flow(Some(handle), out);
        }
    }

    fn count_deferred(&mut self, owed: OwedOutcome, change: isize) {
        let link = self
            .channels
            .get_mut(&owed.channel)
            .and_then(|channel| channel.links.get_mut(&owed.handle));
        if let Some(Role::Producer(producer)) = link.map(|link| &mut link.role) {
            producer.deferred = producer.deferred.saturating_add_signed(change);
        }
    }
}

/// The described list inside an amqp-value section.
fn control_in(section: Item<'_>) -> Result<Item<'_>, Error> {
    let mut rest = section
        .raw
        .get(1..)
        .filter(|_| section.is(VALUE))
        .ok_or_else(|| Error::invalid("a coordinator takes an amqp-value"))?;
    Item::take(&mut rest)?;
    Ok(Item::take(&mut rest)?)
}

fn write_outcome(owed: OwedOutcome, error: Option<&Error>, out: &mut Vec<u8>) {
    let outcome = |state: &mut Writer<'_>| match error {
        None => _ = state.described(ACCEPTED).list(|_| {}),
        Some(error) => {
            _ = state
                .described(REJECTED)
                .list(|fields| _ = Error::write(fields, error))
        }
    };
    write_disposition(owed, out, |state| match owed.head.transaction {
        None => outcome(state),
        Some(id) => {
            _ = state
                .described(TRANSACTIONAL_STATE)
                .list(|fields| outcome(fields.binary(&id.to_be_bytes())))
        }
    });
}

fn write_disposition(owed: OwedOutcome, out: &mut Vec<u8>, state: impl FnOnce(&mut Writer<'_>)) {
    if !owed.head.is_settled {
        write_frame(out, owed.channel, DISPOSITION, |fields| {
            state(
                fields
                    .bool(true)
                    .uint(owed.head.delivery_id)
                    .null()
                    .bool(true),
            )
        });
    }
}
