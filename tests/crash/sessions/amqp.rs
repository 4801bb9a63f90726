//! An AMQP client with one link: a sender of durable messages, or the receiver of a durable.

use restante::broker::ConnectionId;
use restante::config::Config;
use restante::protocol::Loopback;
use restante::protocol::amqp::AmqpSession;
use restante::protocol::amqp::codec::*;

use super::{Application, Library};

const WINDOW: u32 = i32::MAX as u32;

#[derive(Default)]
pub struct Amqp {
    /// The numbers of the messages that this connection has sent, by delivery id.
    sent: Vec<u16>,
}

impl Amqp {
    fn write_transfer(&mut self, number: u16, out: &mut Vec<u8>) {
        let (id, bytes) = (self.sent.len() as u32, number.to_be_bytes());
        self.sent.push(number);
        let start = start_frame(out, 0, TRANSFER, |fields| {
            _ = fields.uint(0).uint(id).binary(&bytes).uint(0)
        });
        let mut sections = Writer::new(out);
        sections
            .described(HEADER)
            .list(|header| _ = header.bool(true));
        sections.described(DATA).binary(&bytes);
        end_frame(out, start);
    }
}

impl Library for Amqp {
    fn connect(
        &mut self,
        application: &Application,
        network: &mut Loopback,
        config: &Config,
    ) -> ConnectionId {
        let (id, is_receiver) = (
            network.open(AmqpSession::new(config)),
            application.is_subscriber,
        );
        let out = &mut network.socket(id).input;
        out.extend(PLAIN_HEADER);
        write_frame(out, 0, OPEN, |fields| {
            _ = fields.string(if is_receiver { "s" } else { "p" })
        });
        write_frame(out, 0, BEGIN, |fields| {
            _ = fields.null().uint(0).uint(WINDOW).uint(WINDOW)
        });
        write_frame(out, 0, ATTACH, |fields| {
            fields
                .string("link")
                .uint(0)
                .bool(is_receiver)
                .null()
                .null();
            for terminus in [SOURCE, TARGET] {
                fields
                    .described(terminus)
                    .list(|it| _ = it.string("topic://t").uint(2));
            }
        });
        if is_receiver {
            write_frame(out, 0, FLOW, |fields| {
                _ = fields
                    .uint(0)
                    .uint(WINDOW)
                    .uint(0)
                    .uint(WINDOW)
                    .uint(0)
                    .uint(0)
                    .uint(WINDOW)
            });
        }
        self.sent.clear();
        application
            .unconfirmed
            .iter()
            .for_each(|number| self.write_transfer(*number, out));
        id
    }

    fn publish(&mut self, application: &mut Application, out: &mut Vec<u8>) {
        application.published += 1;
        application.unconfirmed.insert(application.published);
        self.write_transfer(application.published, out);
    }

    fn hear(&mut self, application: &mut Application, input: &[u8], out: &mut Vec<u8>) -> usize {
        if input.starts_with(&PLAIN_HEADER) {
            return PLAIN_HEADER.len();
        }
        let Frame {
            size,
            performative,
            payload,
            ..
        } = Frame::decode(input, usize::MAX).unwrap().unwrap();
        let [_, first, last, _, state] = performative.fields().unwrap();
        match performative.descriptor.unwrap() {
            ATTACH => application.is_subscribed = application.is_subscriber,
            DISPOSITION => {
                assert!(state.is(ACCEPTED));
                let first = first.uint().unwrap();
                for id in first..=last.uint().unwrap_or(first) {
                    application.unconfirmed.remove(&self.sent[id as usize]);
                }
            }
            TRANSFER => {
                application
                    .received
                    .push(u16::from_be_bytes(*payload.last_chunk().unwrap()));
                write_frame(out, 0, DISPOSITION, |fields| {
                    fields
                        .bool(true)
                        .copy(first)
                        .null()
                        .bool(true)
                        .described(ACCEPTED)
                        .list(|_| {});
                });
            }
            other => assert!([OPEN, BEGIN, FLOW].contains(&other), "{performative:?}"),
        }
        size
    }
}
