//! The broker's settings, and the TOML file that holds them.

mod clients;
mod destinations;
pub mod ems;
mod entry;
mod file;
mod links;
mod listener;
mod policy;
mod routes;
#[cfg(test)]
mod tests;
mod units;
mod users;

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

pub use clients::{ClientPolicy, ClientRules, parse_client_id_policy, parse_sharing};
pub use destinations::{DestinationRules, check_pattern};
pub use file::ConfigError;
pub use links::{Endpoint, LinkKind, LinkSettings};
pub use listener::Listener;
pub use policy::{
    DestinationPolicy, Distribution, OnExpiry, Overflow, canonical_key, canonical_property,
    check_property_applies,
};
pub use routes::{Route, SOURCE_NAME};
pub use units::{format_duration, format_size, parse_duration, parse_size};
pub use users::{User, canonical_subject};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// What other brokers call this one.
    pub name: Option<String>,
    /// `None` keeps everything in memory.
    pub data: Option<PathBuf>,
    pub listen: Vec<Listener>,
    pub http: Listener,
    /// Further names by which the HTTP listener may be called.
    pub http_hosts: Vec<String>,
    /// The origins whose pages may open a WebSocket to a client port.
    pub websocket_origins: Vec<String>,
    pub tls: Option<TlsFiles>,
    /// The store is shared with another broker, and whichever has its lock serves.
    pub standby: bool,
    pub sync: SyncPolicy,
    pub busy_poll: BusyPoll,
    pub allow_anonymous: bool,
    pub limits: Limits,
    pub store: StoreLimits,
    pub users: Vec<User>,
    pub destinations: DestinationRules,
    pub routes: Vec<Route>,
    pub clients: ClientRules,
    pub peers: Vec<LinkSettings>,
    pub bridges: Vec<LinkSettings>,
    pub backbone: Option<LinkSettings>,
}

impl Default for Config {
    fn default() -> Self {
        let loopback = |port| Listener {
            address: SocketAddr::from((Ipv4Addr::LOCALHOST, port)),
            tls: false,
        };
        Self {
            name: None,
            data: Some("./restante-data".into()),
            listen: vec![loopback(61616), loopback(61613)],
            http: loopback(8161),
            http_hosts: Vec::new(),
            websocket_origins: Vec::new(),
            standby: false,
            routes: Vec::new(),
            tls: None,
            sync: SyncPolicy::default(),
            busy_poll: BusyPoll::default(),
            allow_anonymous: false,
            limits: Limits::default(),
            store: StoreLimits::default(),
            users: Vec::new(),
            destinations: DestinationRules::default(),
            clients: ClientRules::default(),
            peers: Vec::new(),
            bridges: Vec::new(),
            backbone: None,
        }
    }
}

impl Config {
    /// Refuses settings that do not fit together. Call it once flags have overridden the file.
    pub fn check(&self) -> Result<(), String> {
        for Listener { address, tls } in self.listen.iter().chain([&self.http]) {
            if *tls && self.tls.is_none() {
                return Err(format!(
                    "TLS on {address} needs a certificate and a key: \
                     add a [tls] table, or give --tls-certificate and --tls-key"
                ));
            }
            let is_exposed = !address.ip().to_canonical().is_loopback();
            if is_exposed && self.users.is_empty() && !self.allow_anonymous {
                return Err(format!(
                    "{address} can be reached from other hosts, and no users are defined: \
                     add a [[user]] to the config file, or give --allow-anonymous"
                ));
            }
        }
        if self.standby && (self.data.is_none() || self.sync != SyncPolicy::Always) {
            return Err("a standby needs a data directory, and sync = \"always\"".into());
        }
        let trusts_clients = self.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some());
        if let Some(user) = self
            .users
            .iter()
            .find(|user| user.certificate_subject.is_some() && !trusts_clients)
        {
            return Err(format!(
                "user {:?} has a certificate_subject, so [tls] needs a client_ca",
                user.name
            ));
        }
        self.check_membership()
    }
}

/// Paths of PEM files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// The authorities whose client certificates are accepted.
    pub client_ca: Option<PathBuf>,
}

/// When the log is flushed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SyncPolicy {
    /// Before each confirmation.
    #[default]
    Always,
    Every(Duration),
}

impl FromStr for SyncPolicy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("always") {
            return Ok(Self::Always);
        }
        // Whoever writes 100 means milliseconds, and must not get seconds.
        let has_unit = text.trim().ends_with(char::is_alphabetic);
        match parse_duration(text) {
            Ok(interval) if has_unit && !interval.is_zero() => Ok(Self::Every(interval)),
            _ => Err(format!(
                "{text:?} is neither \"always\" nor a duration above zero with its unit, such as 100ms"
            )),
        }
    }
}

impl fmt::Display for SyncPolicy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Always => formatter.write_str("always"),
            Self::Every(interval) => formatter.write_str(&format_duration(*interval)),
        }
    }
}

/// When the loop waits for input without sleeping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BusyPoll {
    /// For a moment, while input keeps coming within one.
    #[default]
    Auto,
    Always,
    Never,
}

impl FromStr for BusyPoll {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let choices = [
            ("auto", Self::Auto),
            ("always", Self::Always),
            ("never", Self::Never),
        ];
        units::parse_choice(text, &choices)
    }
}

/// What clients can make the broker hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub max_message_bytes: usize,
    pub max_connections: usize,
    pub login_timeout: Duration,
    /// In the buffers of all connections together.
    pub max_buffered_bytes: usize,
    pub max_destinations: usize,
    pub max_subscriptions: usize,
    pub max_consumers: usize,
    /// For the backlog of one non-durable subscriber, and of one user's temporary destinations.
    pub max_non_durable_bytes: usize,
}

impl Limits {
    /// The highest that `max_message_bytes` can be set.
    pub const MESSAGE_BYTES_CEILING: usize = 1 << 30;
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_message_bytes: 100 << 20,
            max_connections: 20_000,
            login_timeout: Duration::from_secs(30),
            max_buffered_bytes: 1 << 30,
            max_destinations: 250_000,
            max_subscriptions: 1_000_000,
            max_consumers: 200_000,
            max_non_durable_bytes: 256 << 20,
        }
    }
}

/// Limits on all destinations together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreLimits {
    pub max_messages: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    /// How long the backlog of a durable that was reset is kept.
    pub keep_set_aside: Duration,
}

impl Default for StoreLimits {
    fn default() -> Self {
        Self {
            max_messages: None,
            max_bytes: None,
            overflow: Overflow::default(),
            keep_set_aside: Duration::from_hours(7 * 24),
        }
    }
}
