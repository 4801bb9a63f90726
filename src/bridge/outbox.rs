//! The deliveries that a connection has sent on, and that the other side has yet to confirm.
//!
//! They are settled in the order in which they left. The first that fails ends the connection,
//! and the next connection starts again from there.

use std::collections::VecDeque;

use crate::broker::{AckKind, ConsumerId, Delivery, LinkId, Selection, Tag, dead_letters};
use crate::message::Address;
use crate::message::envelope::Place;
use crate::protocol::Context;

pub enum Answer {
    Confirmed,
    /// Confirmed, at this position of a stream that is read in order.
    Stored(u64),
    /// It may be accepted later.
    Refused(String),
    /// It never will be.
    Unfit(String),
}

#[derive(Clone, Copy)]
struct Sent {
    consumer: ConsumerId,
    tag: Tag,
}

struct Flight {
    sent: Sent,
    number: u64,
    answer: Option<Answer>,
}

#[derive(Default)]
pub struct Outbox {
    flights: VecDeque<Flight>,
    /// This is the oldest flight's. The broker's window is far below the range of a ticket.
    first_ticket: u16,
    /// It has the number of the last message sent, and that of the last one confirmed.
    place: Place,
    last_position: u64,
    /// Those that could not even be sent, with the reason.
    unsendable: Vec<(Sent, String)>,
}

impl Outbox {
    pub fn send(
        &mut self,
        delivery: &Delivery<'_>,
        send: impl FnOnce(u16, Place) -> Result<(), String>,
    ) {
        let (consumer, tag) = (delivery.consumer, delivery.tag);
        let (sent, number) = (Sent { consumer, tag }, delivery.stamp.0);
        let place = Place {
            number,
            previous: self.place.number,
            confirmed: self.place.confirmed,
        };
        let ticket = self.first_ticket.wrapping_add(self.flights.len() as u16);
        match send(ticket, place) {
            Ok(()) => {
                self.place = place;
                let answer = None;
                self.flights.push_back(Flight {
                    sent,
                    number,
                    answer,
                });
            }
            // A dead letter that fails stays where it is, so it is just left in flight.
            Err(_) if delivery.destination == Address::queue(dead_letters::QUEUE) => {}
            Err(cause) => self.unsendable.push((sent, cause)),
        }
    }

    pub fn answer(
        &mut self,
        ticket: u16,
        answer: Answer,
        link: LinkId,
        context: &mut Context<'_>,
    ) -> Result<(), String> {
        let rank = ticket.wrapping_sub(self.first_ticket);
        if let Some(flight) = self.flights.get_mut(rank.into()) {
            flight.answer.get_or_insert(answer);
        }
        while let Some(answer) = self.flights.front_mut().and_then(|it| it.answer.take())
            && let Some(Flight { sent, number, .. }) = self.flights.pop_front()
        {
            self.first_ticket = self.first_ticket.wrapping_add(1);
            match answer {
                Answer::Confirmed => {}
                Answer::Stored(at) if at > self.last_position => self.last_position = at,
                Answer::Stored(_) => return Err("a message was stored out of order".into()),
                Answer::Refused(cause) => return Err(format!("a message was refused: {cause}")),
                Answer::Unfit(cause) => {
                    sent.dead_letter(&cause, link, context)?;
                    return Err(format!("a message was dead-lettered: {cause}"));
                }
            }
            sent.settle(AckKind::Consumed, context)?;
            context.client.count_sent(link);
            self.place.confirmed = number;
        }
        Ok(())
    }

    /// Names the oldest message that waits for its answer.
    pub fn awaited(&self) -> Option<u64> {
        self.flights.front().map(|flight| flight.number)
    }

    pub fn has_unsendable(&self) -> bool {
        !self.unsendable.is_empty()
    }

    pub fn dead_letter_unsendable(
        &mut self,
        link: LinkId,
        context: &mut Context<'_>,
    ) -> Result<(), String> {
        let mut unsendable = self.unsendable.drain(..);
        unsendable.try_for_each(|(sent, cause)| sent.dead_letter(&cause, link, context))
    }
}

impl Sent {
    fn dead_letter(
        self,
        cause: &str,
        link: LinkId,
        context: &mut Context<'_>,
    ) -> Result<(), String> {
        let name = context.client.link(link).settings();
        let cause = format!("it cannot be forwarded to {name}: {cause}");
        self.settle(AckKind::Poison { cause: &cause }, context)
    }

    fn settle(self, kind: AckKind<'_>, context: &mut Context<'_>) -> Result<(), String> {
        context
            .client
            .acknowledge(self.consumer, Selection::One(self.tag), kind, None)
            .map_err(|refusal| refusal.reason)
    }
}
