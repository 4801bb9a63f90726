//! A store in a temporary directory, and the tools run on it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, io};

use restante::broker::{ConsumerSpec, Seen};
use restante::config::Config;
use restante::message::Address;
use restante::store::Geometry;
use restante::store::disk::MappedDisk;
use restante::time::Now;
use serde_json::Value;
use tempfile::TempDir;

use crate::scenario::{Received, START, Scenario, durable_spec, text};

pub const GEOMETRY: Geometry = Geometry { segment: 8 << 10 };
pub const ORDERS: usize = 120;

pub struct Specimen(pub TempDir);

pub struct Outcome {
    pub code: i32,
    pub output: String,
    pub errors: String,
}

impl Outcome {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.output)
            .unwrap_or_else(|_| panic!("{}{}", self.output, self.errors))
    }

    pub fn lines(&self) -> Vec<Value> {
        self.output
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

pub fn order(number: usize) -> String {
    format!("order {number:03} {}", "-".repeat(300))
}

pub fn tools(arguments: &[&str], path: &Path) -> Outcome {
    let ended = Command::new(env!("CARGO_BIN_EXE_restante-tools"))
        .args(arguments)
        .arg(path)
        .output()
        .unwrap();
    let [output, errors] =
        [ended.stdout, ended.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome {
        code: ended.status.code().unwrap(),
        output,
        errors,
    }
}

/// Comes, consumes everything there is, and goes away.
pub fn drain(scenario: &mut Scenario, client_id: &str, spec: ConsumerSpec) -> Vec<Received> {
    let connection = scenario.connect(client_id);
    let consumer = scenario
        .client(connection)
        .consume(ConsumerSpec {
            auto_ack: true,
            ..spec
        })
        .unwrap();
    scenario.settle().unwrap();
    scenario.client(connection).disconnect(Seen::All);
    scenario.take(consumer)
}

impl Specimen {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// One order a second, among consumed noise that compaction has dropped. The durable "away" is
    /// owed them all, and "picky" those with an even number.
    pub fn with_orders() -> Self {
        let specimen = Self::empty();
        let mut scenario = specimen.open(START).unwrap();
        drain(&mut scenario, "away", durable_spec("orders", 1));
        let publisher = scenario.connect("picky");
        let picky = scenario
            .client(publisher)
            .consume(durable_spec("orders", 1000))
            .unwrap();
        scenario
            .client(publisher)
            .consume(ConsumerSpec {
                auto_ack: true,
                ..ConsumerSpec::new(Address::queue("noise".into()), 1)
            })
            .unwrap();
        for number in 0..ORDERS {
            let noise = "x".repeat(if number < 30 { 5000 } else { 0 });
            for (to, body) in [
                (Address::topic("orders"), order(number)),
                (Address::queue("noise"), noise),
            ] {
                scenario
                    .client(publisher)
                    .publish(to, &text(&body), None)
                    .unwrap();
            }
            scenario.wait(Duration::from_secs(1)).unwrap();
            let received = scenario.take(picky).remove(0);
            if number % 2 == 1 {
                scenario.ack(&received, None);
            }
        }
        scenario.client(publisher).disconnect(Seen::All);
        scenario.broker.close().unwrap();
        specimen
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn open(&self, now: Now) -> io::Result<Scenario> {
        Scenario::open(
            &Config::default(),
            Box::new(MappedDisk::create(self.path())?),
            GEOMETRY,
            now,
        )
    }

    pub fn run(&self, arguments: &[&str]) -> Outcome {
        tools(arguments, self.path())
    }

    /// In log order.
    pub fn files(&self, extension: &str) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.path())
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let mut paths: Vec<_> = paths
            .filter(|path| path.extension().is_some_and(|found| found == extension))
            .collect();
        paths.sort();
        paths
    }

    /// The segment that holds the order, and where in it the body starts.
    pub fn find(&self, number: usize) -> (PathBuf, usize) {
        let body = order(number);
        let search = |path: PathBuf| {
            memchr::memmem::find(&fs::read(&path).unwrap(), body.as_bytes()).map(|at| (path, at))
        };
        self.files("seg").into_iter().find_map(search).unwrap()
    }

    /// Flips a bit of the order, and returns its segment.
    pub fn spoil(&self, number: usize) -> PathBuf {
        let (path, at) = self.find(number);
        flip(&path, at);
        path
    }

    /// The numbers of the orders that each durable gets from a broker started on the store.
    pub fn delivered(&self) -> [Vec<usize>; 2] {
        let mut scenario = self.open(START.after(Duration::from_secs(1000))).unwrap();
        let numbers = ["away", "picky"].map(|client_id| {
            let pending = scenario
                .broker
                .store()
                .pending(scenario.durable(client_id).unwrap());
            let received = drain(&mut scenario, client_id, durable_spec("orders", 10));
            assert_eq!(pending.messages, received.len() as u64);
            received
                .iter()
                .map(|received| received.text()[6..9].parse().unwrap())
                .collect()
        });
        assert_eq!(scenario.broker.problems(None), []);
        numbers
    }
}

pub fn flip(path: &Path, at: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[at] ^= 4;
    fs::write(path, bytes).unwrap();
}
