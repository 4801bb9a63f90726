//! Plays bytes to a real session on a real broker, so that what decodes is acted on too.

use restante::broker::Broker;
use restante::config::Config;
use restante::message::Timestamp;
use restante::protocol::{Loopback, Session};
use restante::store::disk::MemoryDisk;
use restante::store::{Geometry, Store};
use restante::time::Now;

const NOW: Now = Now::starting_at(Timestamp(1_000_000));

/// Each of `arrivals` comes in a turn of its own. Afterwards the store has to recover undamaged.
pub fn converse<S: Session + 'static>(
    new_session: fn(&Config) -> S,
    arrivals: impl Iterator<Item = Vec<u8>>,
) {
    let (config, disk) = (Config::default(), MemoryDisk::new(16 << 20));
    let open = || {
        let store = Store::open(Box::new(disk.clone()), Geometry { segment: 4096 }).unwrap();
        Broker::with_store(&config, store, NOW).unwrap()
    };
    let mut broker = open();
    let mut network = Loopback::default();
    let connection = network.open(new_session(&config));
    for arrived in arrivals {
        network.socket(connection).input.extend(arrived);
        broker.turn(&mut network, NOW).unwrap();
        broker.check_invariants();
    }
    network.socket(connection).cut();
    broker.turn(&mut network, NOW).unwrap();
    broker.close().unwrap();
    assert_eq!(open().store().damage(), []);
}

/// The input, split at each pair of bytes 255 254.
pub fn pieces(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let end = rest
            .windows(2)
            .position(|pair| pair == [255, 254])
            .unwrap_or(rest.len());
        let piece = (!rest.is_empty()).then(|| &rest[..end]);
        rest = rest.get(end + 2..).unwrap_or_default();
        piece
    })
}
