//! Plays bytes to a real session on a real broker, so that what decodes is acted on too.

use std::net::SocketAddr;

use restante::broker::{Broker, ConnectionId, Event, Outlet, Seen};
use restante::config::Config;
use restante::message::Timestamp;
use restante::protocol::{Context, Output, Session};
use restante::store::disk::MemoryDisk;
use restante::store::{Geometry, Store};
use restante::time::Now;

const CONNECTION: ConnectionId = ConnectionId(1);
const NOW: Now = Now::starting_at(Timestamp(1_000_000));

struct Wire<S> {
    session: S,
    output: Output,
}

impl<S: Session> Outlet for Wire<S> {
    fn has_room(&mut self, _: ConnectionId) -> bool {
        true
    }

    fn send(&mut self, _: ConnectionId, event: Event<'_>) {
        self.session.handle(event, &mut self.output);
    }

    fn hold(&mut self, _: ConnectionId) {}
}

/// Each of `arrivals` comes in a turn of its own. Afterwards the store has to recover undamaged.
pub fn converse<S: Session>(
    new_session: fn(&Config) -> S,
    arrivals: impl Iterator<Item = Vec<u8>>,
) {
    let (config, disk) = (Config::default(), MemoryDisk::new(16 << 20));
    let open = || {
        let store = Store::open(Box::new(disk.clone()), Geometry { segment: 4096 }).unwrap();
        Broker::with_store(&config, store, NOW).unwrap()
    };
    let mut broker = open();
    let mut wire = Wire {
        session: new_session(&config),
        output: Output::default(),
    };
    let mut input = Vec::new();
    for arrived in arrivals {
        input.extend(arrived);
        if !wire.session.is_waiting() && !wire.output.closing {
            let peer = SocketAddr::from(([127, 0, 0, 1], 1));
            let mut context = Context {
                broker: &mut broker,
                output: &mut wire.output,
                connection: CONNECTION,
                peer,
                now: NOW,
            };
            input.drain(..wire.session.receive(&input, &mut context));
        }
        broker.dispatch(&mut wire, NOW).unwrap();
        broker.upkeep(NOW).unwrap();
    }
    broker.disconnect(CONNECTION, Seen::All, NOW);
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
