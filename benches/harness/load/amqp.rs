//! AMQP 1.0 without SASL. A connection has one session and one link, and a message is one frame,
//! so that a delivery's id is also the count of deliveries and of transfers before it.

use restante::protocol::amqp::codec::{
    self, Frame, Item, Writer, end_frame, start_frame, write_frame,
};

use super::Traffic;
use super::dialect::{Dialect, Envelope, Incoming, Subscription, unexpected};
use crate::Result;

const WINDOW: u32 = i32::MAX as u32;
const CREDIT: u32 = 1000;
/// Where the four bytes of the delivery's id lie in a transfer frame that `envelope` makes.
const DELIVERY_ID_OFFSET: usize = 26;

pub struct Amqp;

impl Dialect for Amqp {
    fn log_in(&self, client: &str) -> Vec<u8> {
        let mut out = codec::PLAIN_HEADER.to_vec();
        write_frame(&mut out, 0, codec::OPEN, |open| _ = open.string(client));
        write_begin(&mut out, 0);
        out
    }

    fn log_out(&self) -> Vec<u8> {
        let mut out = Vec::new();
        write_frame(&mut out, 0, codec::CLOSE, |_| {});
        out
    }

    /// AMQP has no ping that is answered, and an empty session is the nearest thing.
    fn barrier(&self) -> Vec<u8> {
        let mut out = Vec::new();
        write_begin(&mut out, 1);
        write_frame(&mut out, 1, codec::END, |_| {});
        out
    }

    fn prepare_publisher(&self, _client: &str, topic: &str, _traffic: Traffic) -> Vec<u8> {
        let mut out = Vec::new();
        write_frame(&mut out, 0, codec::ATTACH, |attach| {
            attach.string("sender").uint(0).bool(false).null().null();
            attach.described(codec::SOURCE).list(|_| {});
            attach
                .described(codec::TARGET)
                .list(|target| _ = target.string(&format!("topic://{topic}")));
            attach.null().null().uint(0);
        });
        [out, self.barrier()].concat()
    }

    fn subscribe(&self, subscription: &Subscription<'_>) -> Vec<u8> {
        let mut out = attach_receiver(subscription);
        write_credit(&mut out, 0);
        [out, self.barrier()].concat()
    }

    fn register(&self, subscription: &Subscription<'_>) -> Vec<u8> {
        attach_and_detach(subscription, false)
    }

    fn delete(&self, subscription: &Subscription<'_>) -> Vec<u8> {
        attach_and_detach(subscription, true)
    }

    fn envelope(&self, _: &str, _topic: &str, traffic: Traffic, _shard: Option<u64>) -> Envelope {
        let mut head = Vec::new();
        start_frame(&mut head, 0, codec::TRANSFER, |transfer| {
            _ = transfer.uint(0).uint(0).binary(&[0; 4]).uint(0)
        });
        let mut sections = Writer::new(&mut head);
        sections
            .described(codec::HEADER)
            .list(|header| _ = header.bool(true));
        sections
            .described(codec::DATA)
            .binary(&vec![0; traffic.size]);
        end_frame(&mut head, 0);
        head.truncate(head.len() - traffic.size);
        Envelope { head, tail: b"" }
    }

    fn number(&self, head: &mut [u8], sequence: u64) {
        let id = (sequence as u32).to_be_bytes();
        // The tag follows the id, behind its format code and its length.
        for offset in [DELIVERY_ID_OFFSET, DELIVERY_ID_OFFSET + 6] {
            head[offset..offset + 4].copy_from_slice(&id);
        }
    }

    fn write_ack(&self, ack: &[u8], out: &mut Vec<u8>) {
        let id = ack.iter().fold(0, |id, byte| id << 8 | u32::from(*byte));
        write_frame(out, 0, codec::DISPOSITION, |disposition| {
            disposition
                .bool(true)
                .uint(id)
                .null()
                .bool(true)
                .described(codec::ACCEPTED)
                .fixed(0x45, &[]);
        });
        if (id + 1).is_multiple_of(CREDIT / 10) {
            write_credit(out, id + 1);
        }
    }

    fn parse<'a>(&self, input: &'a [u8]) -> Result<Option<(Incoming<'a>, usize)>> {
        const CHATTER: Incoming<'_> = Incoming::Chatter { reply: b"" };
        if input.starts_with(&codec::PLAIN_HEADER) {
            return Ok(Some((CHATTER, codec::PLAIN_HEADER.len())));
        }
        let Some(Frame {
            size,
            performative,
            mut payload,
            ..
        }) = Frame::decode(input, usize::MAX)?
        else {
            return Ok(None);
        };
        let incoming = match performative.descriptor {
            Some(codec::TRANSFER) => {
                let [_, id] = performative.fields()?;
                let mut section = Item::take(&mut payload)?;
                while !section.is(codec::DATA) {
                    section = Item::take(&mut payload)?;
                }
                Incoming::Delivery {
                    body: section.data,
                    ack: Some(id.data),
                }
            }
            Some(codec::DISPOSITION) => match performative.fields()? {
                [_, first, last, _, state] if state.is(codec::ACCEPTED) => Incoming::Confirmations(
                    1 + last.unsigned().map_or(0, |last| last - first.bits()),
                ),
                _ => return unexpected(input),
            },
            Some(codec::OPEN) => Incoming::Answer,
            Some(codec::DETACH | codec::END | codec::CLOSE)
                if !performative
                    .items()?
                    .any(|it| it.is_ok_and(|it| it.is(codec::ERROR))) =>
            {
                Incoming::Answer
            }
            Some(codec::BEGIN | codec::ATTACH | codec::FLOW) | None => CHATTER,
            _ => return unexpected(input),
        };
        Ok(Some((incoming, size)))
    }
}

fn write_begin(out: &mut Vec<u8>, channel: u16) {
    write_frame(out, channel, codec::BEGIN, |begin| {
        _ = begin.null().uint(0).uint(WINDOW).uint(WINDOW)
    });
}

fn write_credit(out: &mut Vec<u8>, received: u32) {
    write_frame(out, 0, codec::FLOW, |flow| {
        flow.uint(received)
            .uint(WINDOW)
            .uint(0)
            .uint(WINDOW)
            .uint(0)
            .uint(received)
            .uint(CREDIT);
    });
}

fn attach_receiver(Subscription { topic, number, .. }: &Subscription<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    write_frame(&mut out, 0, codec::ATTACH, |attach| {
        attach
            .string(&format!("durable-{number}"))
            .uint(0)
            .bool(true)
            .ubyte(0)
            .null();
        attach.described(codec::SOURCE).list(|source| {
            _ = source
                .string(&format!("topic://{topic}"))
                .uint(2)
                .symbol("never")
        });
        attach.described(codec::TARGET).list(|_| {});
    });
    out
}

fn attach_and_detach(subscription: &Subscription<'_>, closes: bool) -> Vec<u8> {
    let mut out = attach_receiver(subscription);
    write_frame(&mut out, 0, codec::DETACH, |detach| {
        _ = detach.uint(0).bool(closes)
    });
    out
}
