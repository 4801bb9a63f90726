//! The first byte picks the version. Byte 255 marks where the rest is split into arrivals.
#![no_main]

use restante::protocol::stomp::StompSession;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((version, rest)) = input.split_first() else {
        return;
    };
    let greeting = match version % 4 {
        3 => String::new(),
        minor => format!("CONNECT\naccept-version:1.{minor}\nclient-id:c\n\n\0"),
    };
    let arrivals = rest.split(|byte| *byte == 255).map(<[u8]>::to_vec);
    restante_fuzz::converse(
        StompSession::new,
        [greeting.into_bytes()].into_iter().chain(arrivals),
    );
});
