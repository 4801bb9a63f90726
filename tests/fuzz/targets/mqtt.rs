//! The first byte picks the CONNECT. Each piece of the rest is a packet without its length.
#![no_main]

use restante::protocol::mqtt::MqttSession;

/// A stored and a clean session of MQTT 3.1.1, and a stored one of MQTT 5.
const CONNECTS: [&[u8]; 3] = [
    b"\x10\0\x04MQTT\x04\0\0\0\0\x01c",
    b"\x10\0\x04MQTT\x04\x02\0\0\0\x01c",
    b"\x10\0\x04MQTT\x05\0\0\0\x05\x11\0\0\x01\0\0\x01c",
];

fn packet(piece: &[u8]) -> Vec<u8> {
    match piece {
        [header, body @ ..] if body.len() < 128 => [&[*header, body.len() as u8], body].concat(),
        _ => piece.to_vec(),
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, rest)) = input.split_first() else {
        return;
    };
    let connect = CONNECTS.get(usize::from(choice % 4)).copied();
    let pieces = connect.into_iter().chain(restante_fuzz::pieces(rest));
    restante_fuzz::converse(MqttSession::new, pieces.map(packet));
});
