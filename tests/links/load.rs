//! Publishers that keep going while brokers die, and the check of what comes out.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use restante::cli::stream::ClientStream;

use crate::fixtures::publish;
use crate::support::stomp::{Client, encode};
use crate::support::wait_for;

const BATCH: u64 = 20;

const END: u64 = u64::MAX;

/// For each publisher, the numbers of its messages.
pub type Tally = BTreeMap<usize, Vec<u64>>;

#[derive(Default)]
struct Shared {
    is_over: AtomicBool,
    confirmed: AtomicU64,
}

/// One publisher at each address. It numbers its messages, and never sends one twice.
pub struct Load {
    shared: Arc<Shared>,
    publishers: Vec<JoinHandle<Vec<u64>>>,
    addresses: Vec<SocketAddr>,
    destination: &'static str,
}

impl Load {
    /// None sends over `most`.
    pub fn start(addresses: Vec<SocketAddr>, destination: &'static str, most: u64) -> Self {
        let shared = Arc::<Shared>::default();
        let publishers = addresses.iter().enumerate().map(|(publisher, &address)| {
            let shared = shared.clone();
            thread::spawn(move || keep_publishing(publisher, address, destination, most, &shared))
        });
        Self {
            publishers: publishers.collect(),
            shared,
            addresses,
            destination,
        }
    }

    pub fn wait_for_more(&self, messages: u64) {
        let goal = self.shared.confirmed.load(SeqCst) + messages;
        let is_reached = || self.shared.confirmed.load(SeqCst) >= goal;
        wait_for("more to be published", || is_reached().then_some(()));
    }

    /// Each publisher ends with a mark. Returns what was confirmed.
    pub fn finish(mut self) -> Tally {
        self.shared.is_over.store(true, SeqCst);
        let confirmed = self.publishers.drain(..).map(|it| it.join().unwrap());
        let confirmed = confirmed.enumerate().collect();
        for (publisher, address) in self.addresses.iter().enumerate() {
            publish(*address, self.destination, &[&format!("{publisher} {END}")]);
        }
        confirmed
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.is_over.store(true, SeqCst);
    }
}

fn keep_publishing(
    publisher: usize,
    address: SocketAddr,
    to: &str,
    most: u64,
    shared: &Shared,
) -> Vec<u64> {
    let (mut confirmed, mut next) = (Vec::new(), 0);
    let goes_on = |next| !shared.is_over.load(SeqCst) && next < most;
    while goes_on(next) {
        let _until_the_broker_dies = connect(address).and_then(|mut client| {
            while goes_on(next) {
                let batch = next..next + BATCH;
                next = batch.end;
                let headers = [
                    ("destination", to),
                    ("persistent", "true"),
                    ("receipt", "r"),
                ];
                let frame = |number| encode("SEND", &headers, &format!("{publisher} {number}"));
                client.write(&batch.clone().map(frame).collect::<String>())?;
                for number in batch {
                    if client.receive()?.command != "RECEIPT" {
                        return Ok(());
                    }
                    confirmed.push(number);
                    shared.confirmed.fetch_add(1, SeqCst);
                }
                thread::sleep(Duration::from_millis(5));
            }
            Ok(())
        });
        thread::sleep(Duration::from_millis(10));
    }
    confirmed
}

fn connect(address: SocketAddr) -> io::Result<Client> {
    let socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(crate::support::PATIENCE))?;
    let stream = io::BufReader::new(ClientStream::Plain(socket));
    let mut client = Client { stream };
    client.log_in(&[]).map(|_| client)
}

/// Reads up to every publisher's mark.
pub fn drain(mut client: Client, publishers: usize) -> Tally {
    let (mut received, mut ended) = (Tally::new(), BTreeSet::new());
    while ended.len() < publishers {
        let message = client.expect("MESSAGE");
        if message.header("ack").is_some() {
            client.ack(&message).unwrap();
        }
        let (publisher, number) = message.body.split_once(' ').unwrap();
        let publisher = publisher.parse().unwrap();
        assert!(!ended.contains(&publisher), "{:?} is late", message.body);
        match number.parse().unwrap() {
            END => drop(ended.insert(publisher)),
            number => received.entry(publisher).or_default().push(number),
        }
    }
    received
}

#[track_caller]
pub fn assert_complete_and_in_order(received: &Tally, confirmed: &Tally) {
    for (publisher, confirmed) in confirmed {
        let received = &received[publisher];
        let disorder = received.windows(2).find(|pair| pair[0] >= pair[1]);
        assert_eq!(disorder, None, "doubled or out of order");
        let lost = confirmed
            .iter()
            .find(|it| received.binary_search(it).is_err());
        assert_eq!(lost, None, "lost");
    }
}

/// Every member has what was confirmed, and they agree on the rest too.
#[track_caller]
pub fn assert_replicated(readers: Vec<Client>, confirmed: &Tally) {
    let tallies: Vec<_> = readers
        .into_iter()
        .map(|it| drain(it, confirmed.len()))
        .collect();
    for tally in &tallies {
        assert_complete_and_in_order(tally, confirmed);
        assert!(*tally == tallies[0], "the members got different messages");
    }
}
