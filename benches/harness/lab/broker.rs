//! Starting each broker on a free loopback port.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ClientConfig;
use tempfile::TempDir;

use super::process::{self, Process};
use super::product::{MOSQUITTO, nats_server};
use crate::Result;
use crate::load::{Endpoint, Mqtt, Nats, Stomp};

const DATA: &str = "data";
const CERTIFICATE: &str = "broker.crt";
const KEY: &str = "broker.key";

/// How a broker differs from its defaults.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Settings<'a> {
    pub transport: Transport,
    /// The text of Restante's config file.
    pub config: &'a str,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Transport {
    #[default]
    Tcp,
    Tls,
}

pub struct Broker {
    pub endpoint: Endpoint,
    pub process: Process,
}

impl Broker {
    pub fn restante(binary: &Path, settings: Settings<'_>, home: TempDir) -> Result<Self> {
        fs::write(home.path().join("config.toml"), settings.config)?;
        let tls = prepare_tls(settings.transport, home.path())?;
        let mut command = process::command(binary);
        command.args(["serve", "--config", "config.toml", "--data", DATA]);
        command.args(["--http", "127.0.0.1:0", "--listen"]);
        match settings.transport {
            Transport::Tcp => command.arg("127.0.0.1:0"),
            Transport::Tls => command.arg("ssl://127.0.0.1:0").args([
                "--tls-certificate",
                CERTIFICATE,
                "--tls-key",
                KEY,
            ]),
        };
        let mut process = Process::spawn(command, home)?;
        let endpoint = Endpoint {
            address: await_restante(&mut process)?,
            dialect: &Stomp,
            tls,
        };
        Ok(Self { endpoint, process })
    }

    /// Starts a Restante again after it was killed.
    pub fn revive(&mut self) -> Result<()> {
        self.process.respawn()?;
        self.endpoint.address = await_restante(&mut self.process)?;
        Ok(())
    }

    pub fn jetstream(transport: Transport, home: TempDir) -> Result<Self> {
        let tls = prepare_tls(transport, home.path())?;
        let mut command = process::command(nats_server());
        command.args(["--jetstream", "--store_dir", DATA]);
        command.args(["--addr", "127.0.0.1", "--port", "-1"]);
        if transport == Transport::Tls {
            command.args(["--tls", "--tlscert", CERTIFICATE, "--tlskey", KEY]);
        }
        let mut process = Process::spawn(command, home)?;
        let log = process.await_log("Server is ready")?;
        let endpoint = Endpoint {
            address: address_after("Listening for client connections on ", &log)?,
            dialect: &Nats,
            tls,
        };
        Ok(Self { endpoint, process })
    }

    pub fn activemq(home: TempDir) -> Result<Self> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let mut command = process::command(crate::in_checkout("tests/clients/activemq"));
        command.args([DATA, &address.port().to_string()]);
        let mut process = Process::spawn(command, home)?;
        process.await_log("Connector clients started")?;
        let endpoint = Endpoint {
            address,
            dialect: &Stomp,
            tls: None,
        };
        Ok(Self { endpoint, process })
    }

    pub fn mosquitto(home: TempDir) -> Result<Self> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        // Run by root, it would change its user, and then outlive a harness that is killed.
        let config = format!(
            "listener {} 127.0.0.1\nuser root\nallow_anonymous true\npersistence true\n\
             set_tcp_nodelay true\nmax_inflight_messages 1000\nmax_queued_messages 0\n\
             connection_messages false\n",
            address.port()
        );
        fs::write(home.path().join("mosquitto.conf"), config)?;
        let mut command = process::command(MOSQUITTO);
        command.args(["-c", "mosquitto.conf"]);
        let mut process = Process::spawn(command, home)?;
        process.await_log(" running")?;
        let endpoint = Endpoint {
            address,
            dialect: &Mqtt,
            tls: None,
        };
        Ok(Self { endpoint, process })
    }

    pub fn http_address(&self) -> Result<SocketAddr> {
        address_after("listening for HTTP on ", &self.process.log()?)
    }

    /// The files of Restante's store with their sizes, by name.
    pub fn files(&self) -> Result<Vec<(PathBuf, u64)>> {
        let entries = fs::read_dir(self.process.home().join(DATA))?.flatten();
        let still_there = entries.filter_map(|it| Some((it.path(), it.metadata().ok()?.len())));
        let mut files: Vec<_> = still_there.collect();
        files.sort();
        Ok(files)
    }
}

fn await_restante(process: &mut Process) -> Result<SocketAddr> {
    address_after("listening for clients on ", &process.await_log(" ready\n")?)
}

fn address_after(lead: &str, log: &str) -> Result<SocketAddr> {
    let found = log.lines().find_map(|line| line.split_once(lead));
    let (_, address) = found.ok_or_else(|| format!("no {lead:?} in the log:\n{log}"))?;
    Ok(address.parse()?)
}

/// Saves a new certificate and its key, and returns the settings of a client that trusts it.
fn prepare_tls(transport: Transport, home: &Path) -> Result<Option<Arc<ClientConfig>>> {
    if transport == Transport::Tcp {
        return Ok(None);
    }
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let certificate = home.join(CERTIFICATE);
    fs::write(&certificate, made.cert.pem())?;
    fs::write(home.join(KEY), made.signing_key.serialize_pem())?;
    let config = restante::reactor::tls::client_config(Some(&certificate))?;
    Ok(Some(config))
}
