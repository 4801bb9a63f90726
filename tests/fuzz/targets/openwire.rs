//! The first byte picks the version. The rest is split into frames, and each
//! is given its size, so that the fuzzer need not find that.
#![no_main]

use restante::protocol::openwire::OpenWireSession;

fn sized(frame: &[u8]) -> Vec<u8> {
    [&(frame.len() as u32).to_be_bytes(), frame].concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, rest)) = input.split_first() else {
        return;
    };
    let version = 6 + choice % 8;
    if version > 12 {
        return restante_fuzz::converse(OpenWireSession::new, [rest.to_vec()].into_iter());
    }
    let offer = [b"\x01ActiveMQ\0\0\0", &[version, 0][..]].concat();
    let mut login = b"\x03\0\0\0\x01\x01\x01\x78\x01\0\x01c\x01\0\x01c\0\0\0\0\0\0\0\0".to_vec();
    login.extend((version >= 8).then_some(0));
    let frames = restante_fuzz::pieces(rest).map(sized);
    restante_fuzz::converse(
        OpenWireSession::new,
        [sized(&offer), sized(&login)].into_iter().chain(frames),
    );
});
