//! Members, other servers, and short ways to talk to them.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use restante::auth::hash_password_with_iterations;
use tempfile::TempDir;

use crate::cable::Cable;
use crate::support::broker::Broker;
use crate::support::stomp::{Client, Frame};
use crate::support::wait_for;

pub const TOPIC: &str = "/topic/disquota";
pub const REPLICATED: &str = "[topic.\"disquota\"]\ndistributed = \"replicated\"\n";

/// Members `JMSServer1` and so on, each reached by the others through a cable.
pub struct Mesh {
    pub cables: Vec<Cable>,
}

impl Mesh {
    pub fn of(members: usize) -> Self {
        let cables = (0..members).map(|_| Cable::new()).collect();
        Self { cables }
    }

    pub fn config(&self, member: usize, tables: &str) -> String {
        let others = self.cables.iter().enumerate().filter(|it| it.0 != member);
        let peers = others.map(|(index, Cable { address, .. })| {
            let number = index + 1;
            format!("[[peer]]\nname = \"JMSServer{number}\"\naddress = \"{address}\"\n")
        });
        let peers: String = peers.collect();
        format!("name = \"JMSServer{}\"\n{peers}{tables}", member + 1)
    }

    /// It sends at once, but gets nothing before its cable is plugged in.
    pub fn start_unplugged(&self, member: usize, tables: &str) -> Broker {
        Broker::with_config(&self.config(member, tables))
    }

    /// With the durable `reader` on [`TOPIC`].
    pub fn start(&self, member: usize, tables: &str) -> Broker {
        let broker = self.start_unplugged(member, tables);
        drop(reader(&broker));
        self.cables[member].plug_into(broker.address);
        broker
    }
}

pub fn reader(broker: &Broker) -> Client {
    Client::durable(broker.address, TOPIC, "reader")
}

pub fn publish(address: SocketAddr, destination: &str, bodies: &[&str]) {
    let mut client = Client::connect(address, &[]);
    for body in bodies {
        client.publish(destination, body);
    }
}

/// The next messages have these bodies.
#[track_caller]
pub fn expect_bodies(client: &mut Client, bodies: &[&str]) {
    let found: Vec<_> = bodies
        .iter()
        .map(|_| client.expect("MESSAGE").body)
        .collect();
    assert_eq!(found, bodies);
}

/// The first message of a queue, as soon as there is one.
pub fn first_in(address: SocketAddr, queue: &str) -> Frame {
    listen_to(address, queue).expect("MESSAGE")
}

/// It asks for no receipt, which a message could overtake.
pub fn listen_to(address: SocketAddr, queue: &str) -> Client {
    let mut client = Client::connect(address, &[]);
    let headers = [("id", "1"), ("destination", queue)];
    client.send("SUBSCRIBE", &headers, "").unwrap();
    client
}

/// A `[[user]]` table. The password is `secret`.
pub fn user(name: &str, rights: &str) -> String {
    let hash = hash_password_with_iterations("secret", 1);
    format!("[[user]]\nname = \"{name}\"\npassword_hash = \"{hash}\"\n{rights}\n")
}

pub fn free_addresses<const COUNT: usize>() -> [SocketAddr; COUNT] {
    let listeners = [(); COUNT].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.map(|listener| listener.local_addr().unwrap())
}

/// ActiveMQ or NATS, in a directory of its own. Killed when dropped.
pub struct OtherServer {
    pub address: SocketAddr,
    command: Command,
    process: Child,
    directory: TempDir,
}

impl OtherServer {
    pub fn start(mut command: Command, address: SocketAddr) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let log = File::create(directory.path().join("log")).unwrap();
        command.current_dir(&directory).stdin(Stdio::null());
        command.stdout(log.try_clone().unwrap()).stderr(log);
        let process = command.spawn();
        let mut server = Self {
            process: process.expect("the server is missing; `tests/run links` installs it"),
            address,
            command,
            directory,
        };
        server.wait_for_port();
        server
    }

    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub fn restart(&mut self) {
        self.kill();
        self.process = self.command.spawn().unwrap();
        self.wait_for_port();
    }

    fn wait_for_port(&mut self) {
        wait_for("the other server to listen", || {
            assert!(self.process.try_wait().unwrap().is_none(), "it exited");
            TcpStream::connect(self.address).ok()
        });
    }
}

impl Drop for OtherServer {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.directory.path().join("log"));
            eprintln!("The other server's log:\n{}", log.unwrap_or_default());
        }
    }
}
