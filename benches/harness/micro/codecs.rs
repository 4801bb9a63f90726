//! One message into and out of each wire format and the stored form.

use std::hint::black_box;

use restante::message::java::values::Spelling;
use restante::message::{Address, Message};
use restante::protocol::openwire::codec::{self, Command, SIZE_BYTES, Scratch, WireMessage};
use restante::protocol::stomp::frame::{self, Decoder, FrameLimits, FrameWriter};

use super::{message, time_each};
use crate::Result;
use crate::lab::Lab;
use crate::sample::Sample;
use crate::workloads::{Case, Workload};

type Encode = fn(&Message<'_>, &mut Vec<u8>);

pub fn workload() -> Workload {
    Workload::new("codecs", "Encoding and decoding one message").cases([
        encoding("STOMP, encode a frame", encode_stomp),
        Case::new("STOMP, decode a frame", decode_stomp),
        encoding("OpenWire, encode", encode_openwire),
        Case::new("OpenWire, decode", decode_openwire),
        encoding("stored form, encode", encode_stored),
        Case::new("stored form, decode", decode_stored),
    ])
}

fn encoding(label: &'static str, encode: Encode) -> Case {
    Case::new(label, move |lab| {
        let (message, mut out) = (message(), Vec::new());
        time_each(lab, || {
            out.clear();
            encode(black_box(&message), black_box(&mut out));
            Ok(())
        })
    })
}

fn encoded(encode: Encode) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(&message(), &mut bytes);
    bytes
}

fn encode_stomp(message: &Message<'_>, out: &mut Vec<u8>) {
    let body = message.body.bytes.unwrap_or_default();
    FrameWriter::new(out, frame::Version::V1_2, "SEND")
        .header("destination", "/topic/orders")
        .header("persistent", "true")
        .number("receipt", message.id.sequence)
        .number("content-length", body.len())
        .finish(body);
}

fn decode_stomp(lab: &mut Lab) -> Result<Sample> {
    let bytes = encoded(encode_stomp);
    let mut decoder = Decoder::new(FrameLimits {
        head_bytes: bytes.len(),
        headers: bytes.len(),
        body_bytes: bytes.len(),
    });
    decoder.version = frame::Version::V1_2;
    time_each(lab, || {
        let frame = decoder.decode(black_box(&bytes))?.frame;
        black_box(frame.ok_or("the frame is not whole")?);
        Ok(())
    })
}

fn encode_openwire(message: &Message<'_>, out: &mut Vec<u8>) {
    let wire = WireMessage::from_neutral(message, Address::topic("orders"), Spelling::Modified);
    codec::encode(&wire, codec::Version::NEWEST, out);
}

fn decode_openwire(lab: &mut Lab) -> Result<Sample> {
    let (bytes, mut scratch) = (encoded(encode_openwire), Scratch::default());
    time_each(lab, || {
        let frame = black_box(&bytes[SIZE_BYTES..]);
        let Command::Message(wire) = codec::decode(frame, codec::Version::NEWEST)? else {
            return Err("the frame is not a message".into());
        };
        black_box(wire.to_neutral(&mut scratch)?);
        Ok(())
    })
}

fn encode_stored(message: &Message<'_>, out: &mut Vec<u8>) {
    message.encode(out);
}

fn decode_stored(lab: &mut Lab) -> Result<Sample> {
    let bytes = encoded(encode_stored);
    time_each(lab, || Ok(Message::decode(black_box(&bytes))?))
}
