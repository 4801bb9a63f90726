//! The first byte picks how far the connection has got. Each piece of the rest is the body of one
//! frame.
#![no_main]

use restante::protocol::amqp::AmqpSession;

const HEADER: &[u8] = b"AMQP\0\x01\0\0";
/// An open, a begin, a sender's attach, a receiver's attach, and credit for the receiver.
const OPENING: [&[u8]; 5] = [
    b"\0\x53\x10\xc0\x04\x01\xa1\x01c",
    b"\0\x53\x11\xc0\x07\x04\x40\x43\x52\x64\x52\x64",
    b"\0\x53\x12\xc0\x15\x0a\xa1\x01s\x43\x42\x40\x40\x40\0\x53\x29\xc0\x04\x01\xa1\x01q\x40\x40\x43",
    b"\0\x53\x12\xc0\x12\x06\xa1\x01r\x52\x01\x41\x40\x40\0\x53\x28\xc0\x04\x01\xa1\x01q",
    b"\0\x53\x13\xc0\x0c\x07\x43\x52\x64\x43\x52\x64\x52\x01\x43\x52\x64",
];

fn frame(body: &[u8]) -> Vec<u8> {
    let size = (body.len() as u32 + 8).to_be_bytes();
    [&size, &[2, 0, 0, 0], body].concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((stage, rest)) = input.split_first() else {
        return;
    };
    let pieces = restante_fuzz::pieces(rest);
    match usize::from(stage % 7) {
        6 => restante_fuzz::converse(AmqpSession::new, pieces.map(<[u8]>::to_vec)),
        stage => {
            let frames = OPENING[..stage].iter().copied().chain(pieces).map(frame);
            restante_fuzz::converse(AmqpSession::new, [HEADER.into()].into_iter().chain(frames));
        }
    }
});
