//! AMQP and MQTT clients that keep their own state through seeded power cuts and cut sockets. They
//! know only the bytes that reach them, so what is checked is what an application would see.

mod amqp;
mod mqtt;

use std::collections::BTreeSet;
use std::time::Duration;

use restante::broker::{Broker, ConnectionId};
use restante::config::Config;
use restante::protocol::Loopback;
use restante::store::{Geometry, Store};
use restante::time::Now;

use crate::disk::{Fault, SimulatedDisk};
use crate::scenario::START;
use crate::setting;
use crate::support::random::Random;

const SEEDS: u64 = 640;
const CRASHES_PER_SEED: usize = 6;
const GEOMETRY: Geometry = Geometry { segment: 8 << 10 };
const MAX_IN_FLIGHT: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Protocol {
    Amqp,
    Mqtt { qos: u8 },
}

/// What an application has seen. A message is its number.
#[derive(Default)]
struct Application {
    is_subscriber: bool,
    /// The broker has once confirmed the subscription.
    is_subscribed: bool,
    published: u16,
    /// A publisher sends these again after each reconnection.
    unconfirmed: BTreeSet<u16>,
    received: Vec<u16>,
}

/// A client library. Both ends use the topic `t`.
trait Library {
    fn connect(
        &mut self,
        application: &Application,
        network: &mut Loopback,
        config: &Config,
    ) -> ConnectionId;

    fn publish(&mut self, application: &mut Application, out: &mut Vec<u8>);

    /// Handles the frame at the start of `input`, and returns its length.
    fn hear(&mut self, application: &mut Application, input: &[u8], out: &mut Vec<u8>) -> usize;
}

struct Client {
    application: Application,
    library: Box<dyn Library>,
    connection: Option<ConnectionId>,
}

impl Client {
    fn new(protocol: Protocol, is_subscriber: bool) -> Self {
        Self {
            application: Application {
                is_subscriber,
                ..Application::default()
            },
            library: match protocol {
                Protocol::Amqp => Box::new(amqp::Amqp::default()),
                Protocol::Mqtt { qos } => Box::new(mqtt::Mqtt::new(qos)),
            },
            connection: None,
        }
    }

    fn work(&mut self, network: &mut Loopback, config: &Config, publishes: usize) {
        let Self {
            application,
            library,
            connection,
        } = self;
        let id = *connection.get_or_insert_with(|| library.connect(application, network, config));
        let socket = network.socket(id);

        let (input, mut taken) = (std::mem::take(&mut socket.received), 0);
        while taken < input.len() {
            taken += library.hear(application, &input[taken..], &mut socket.input);
        }
        for _ in 0..publishes.min(MAX_IN_FLIGHT - application.unconfirmed.len()) {
            library.publish(application, &mut socket.input);
        }
    }
}

struct World {
    disk: SimulatedDisk,
    random: Random,
    now: Now,
    publisher: Client,
    subscriber: Client,
}

impl World {
    /// Returns the broker if no fault has stopped it.
    fn run(&mut self, turns: usize, is_calm: bool) -> Option<Broker> {
        let (config, network) = (Config::parse("").unwrap(), &mut Loopback::default());
        (self.publisher.connection, self.subscriber.connection) = (None, None);
        self.disk.volume().flushes_late = true;
        let store = Store::open(Box::new(self.disk.clone()), GEOMETRY).ok()?;
        let mut broker = Broker::with_store(&config, store, self.now).ok()?;
        for _ in 0..turns {
            let may_publish = !is_calm && self.subscriber.application.is_subscribed;
            let publishes = if may_publish { self.random.index(3) } else { 0 };
            for (client, publishes) in [(&mut self.publisher, publishes), (&mut self.subscriber, 0)]
            {
                if is_calm || !self.random.one_in(4) {
                    client.work(network, &config, publishes);
                }
                if let Some(id) = client
                    .connection
                    .take_if(|_| !is_calm && self.random.one_in(40))
                {
                    network.socket(id).cut();
                }
            }
            self.now = self.now.after(Duration::from_millis(self.random.below(40)));
            self.disk.volume().advance_flushes();
            if broker.turn(network, self.now).is_err() {
                // What left the broker before it stopped may still arrive.
                [&mut self.publisher, &mut self.subscriber]
                    .into_iter()
                    .for_each(|client| client.work(network, &config, 0));
                return None;
            }
            broker.check_invariants();
            for id in [self.publisher.connection, self.subscriber.connection]
                .into_iter()
                .flatten()
            {
                assert!(!network.socket(id).is_closed(), "the broker has hung up");
            }
        }
        Some(broker)
    }
}

fn simulate(seed: u64) {
    use Protocol::{Amqp, Mqtt};
    let protocols = [Amqp, Mqtt { qos: 0 }, Mqtt { qos: 1 }, Mqtt { qos: 2 }];
    let (from, to) = (
        protocols[seed as usize % 4],
        protocols[seed as usize / 4 % 4],
    );
    let mut random = Random::new(seed);
    let mut world = World {
        disk: SimulatedDisk::new(512, random.split()),
        random,
        now: START,
        publisher: Client::new(from, false),
        subscriber: Client::new(to, true),
    };
    for _ in 0..CRASHES_PER_SEED {
        let fault = *world.random.pick(&[Fault::Death, Fault::Error]);
        world.disk.volume().coming = Some((world.random.below(300), fault));
        world.run(100, false);
        world.disk = if world.random.one_in(4) {
            world.disk.copy()
        } else {
            world.disk.after_power_cut()
        };
    }
    let broker = world.run(200, true).expect("a calm run does not fail");

    let case = format!("RESTANTE_SEED={seed}, {from:?} to {to:?}");
    let (publisher, received) = (
        &world.publisher.application,
        &world.subscriber.application.received,
    );
    let (published, mut seen) = (Vec::from_iter(1..=publisher.published), BTreeSet::new());
    let firsts = Vec::from_iter(
        received
            .iter()
            .copied()
            .filter(|number| seen.insert(*number)),
    );
    assert!(publisher.unconfirmed.is_empty(), "{case}");
    assert_eq!(broker.store().damage(), [], "{case}");
    match (from, to) {
        (Mqtt { qos: 2 }, Mqtt { qos: 2 }) => assert_eq!(*received, published, "{case}"),
        (Mqtt { qos: 0 }, _) | (Mqtt { qos: 2 }, Mqtt { qos: 0 }) => {
            assert!(firsts.is_sorted(), "{case}: {received:?}")
        }
        (_, Mqtt { qos: 0 }) => assert!(
            firsts.iter().all(|it| published.contains(it)),
            "{case}: {received:?}"
        ),
        _ => assert_eq!(firsts, published, "{case}"),
    }
    if (from, to) == (Mqtt { qos: 2 }, Mqtt { qos: 0 }) {
        assert_eq!(firsts, *received, "{case}");
    }
    assert!(
        !received.is_empty() || published.len() < 20,
        "{case}: nothing arrives"
    );
}

#[test]
fn amqp_and_each_qos_keep_their_promises_through_seeded_crashes() {
    match setting("RESTANTE_SEED") {
        Some(seed) => simulate(seed),
        None => (0..SEEDS).for_each(simulate),
    }
}
