//! Other brokers: the `[[peer]]`, `[[bridge]]` and `[backbone]` tables.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use super::Config;
use super::destinations::check_pattern;
use super::entry::{Entry, Fault, Field, field};
use super::units::{Choices, parse_choice, parse_count, parse_duration, parse_limit};
use crate::message::{Address, AddressKind};

/// In each of the `[[peer]]` and `[[bridge]]` lists.
const MAX_TABLES: usize = 64;
/// In each of a bridge's two lists.
const MAX_PATTERNS: usize = 256;
const MAX_NAME_BYTES: usize = 64;
/// JetStream allows no more.
const MAX_REPLICAS: u8 = 5;

/// Whether each scheme means TLS.
const SCHEMES: &Choices<bool> = &[
    ("tcp", false),
    ("nats", false),
    ("ssl", true),
    ("tls", true),
];

/// Where to connect. The host is looked up anew for each attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
    pub tls: bool,
}

impl FromStr for Endpoint {
    type Err = String;

    /// Reads `[SCHEME://]HOST:PORT`.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (scheme, rest) = text.split_once("://").unwrap_or(("tcp", text));
        let tls = parse_choice(scheme, SCHEMES).map_err(|cause| format!("the scheme {cause}"))?;
        let parts = rest.trim_end_matches('/').rsplit_once(':');
        let endpoint = parts.and_then(|(host, port)| {
            let host = parse_host(host)?.to_owned();
            let port = port.parse().ok().filter(|port| *port != 0)?;
            Some(Self { host, port, tls })
        });
        endpoint.ok_or_else(|| "expected HOST:PORT, with no login and no options".to_owned())
    }
}

fn parse_host(text: &str) -> Option<&str> {
    if let Some(address) = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        return address.parse::<Ipv6Addr>().is_ok().then_some(address);
    }
    let is_name = text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && (text.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    is_name.then_some(text)
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, tls } = self;
        let scheme = if *tls { "ssl" } else { "tcp" };
        if host.contains(':') {
            write!(formatter, "{scheme}://[{host}]:{port}")
        } else {
            write!(formatter, "{scheme}://{host}:{port}")
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinkKind {
    /// Another member of the distributed topics.
    #[default]
    Peer,
    /// An ActiveMQ broker.
    Bridge,
    /// A NATS JetStream cluster.
    Backbone,
}

impl LinkKind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Peer => "peer",
            Self::Bridge => "bridge",
            Self::Backbone => "backbone",
        }
    }
}

/// One of the three tables. The members that its kind has no key for stay empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LinkSettings {
    pub kind: LinkKind,
    /// For the backbone, the name of its stream.
    pub name: String,
    /// Tried in turn.
    pub address: Vec<Endpoint>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub token: Option<String>,
    /// The certificates to trust in place of the system's.
    pub ca: Option<PathBuf>,
    pub client_id: Option<String>,
    pub send: Vec<Address>,
    pub receive: Vec<Address>,
    pub replicas: Option<u8>,
    pub max_age: Option<Duration>,
}

/// The kind and the name, which together tell a link from all others.
impl fmt::Display for LinkSettings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.kind.word(), self.name)
    }
}

impl Config {
    /// What the broker keeps a connection to. A backbone takes the place of those to the peers.
    pub fn links(&self) -> impl Iterator<Item = &LinkSettings> {
        let peers = self.peers.iter().filter(|_| self.backbone.is_none());
        peers.chain(&self.backbone).chain(&self.bridges)
    }

    pub fn peer(&self, name: &str) -> Option<&LinkSettings> {
        self.peers.iter().find(|peer| peer.name == name)
    }

    pub(super) fn check_membership(&self) -> Result<(), String> {
        if self.peers.is_empty() && self.backbone.is_none() {
            return Ok(());
        }
        let name = self.name.as_deref().ok_or(
            "a broker with a [[peer]] or a [backbone] needs a name of its own: \
             put name = \"...\" above the first table",
        )?;
        parse_link_name(name).map_err(|cause| format!("name: {cause}"))?;
        match self.peer(name) {
            Some(_) => Err(format!("the [[peer]] {name:?} has this broker's own name")),
            None => Ok(()),
        }
    }
}

const NAME: Field<LinkSettings> = field!(name, parse: parse_link_name);
const ADDRESS: Field<LinkSettings> = field!(address, list: str::parse);
const USER: Field<LinkSettings> = field!(user, parse: any_text);
const PASSWORD: Field<LinkSettings> =
    field!(password, read: |entry| Entry::secret(entry).map(Some));
const CA: Field<LinkSettings> = field!(ca, read: |entry| Entry::path(entry).map(Some));

const PEER: &[Field<LinkSettings>] = &[NAME, ADDRESS, USER, PASSWORD, CA];

const BRIDGE: &[Field<LinkSettings>] = &[
    NAME,
    ADDRESS,
    USER,
    PASSWORD,
    CA,
    field!(client_id, parse: any_text),
    field!(send, list: parse_pattern),
    field!(receive, list: parse_pattern),
];

const BACKBONE: &[Field<LinkSettings>] = &[
    ADDRESS,
    USER,
    PASSWORD,
    field!(token, read: |entry| Entry::secret(entry).map(Some)),
    CA,
    ("stream", NAME.1),
    field!(replicas, parse: parse_replicas),
    field!(max_age, parse: |text| parse_limit(text, parse_duration)),
];

pub(super) fn read_peers(entry: Entry) -> Result<Vec<LinkSettings>, Fault> {
    read_tables(entry, LinkKind::Peer, PEER)
}

pub(super) fn read_bridges(entry: Entry) -> Result<Vec<LinkSettings>, Fault> {
    read_tables(entry, LinkKind::Bridge, BRIDGE)
}

pub(super) fn read_backbone(entry: Entry) -> Result<LinkSettings, Fault> {
    let mut backbone = LinkSettings {
        kind: LinkKind::Backbone,
        name: "RESTANTE".to_owned(),
        max_age: Some(Duration::from_hours(7 * 24)),
        ..LinkSettings::default()
    };
    entry.fill(&mut backbone, BACKBONE)?;
    check(&backbone).map_err(|cause| entry.fault(&cause))?;
    Ok(backbone)
}

fn read_tables(
    entry: Entry,
    kind: LinkKind,
    fields: &[Field<LinkSettings>],
) -> Result<Vec<LinkSettings>, Fault> {
    let mut names = Vec::new();
    entry.list(|table| {
        let mut link = LinkSettings {
            kind,
            ..LinkSettings::default()
        };
        table.fill(&mut link, fields)?;
        check(&link).map_err(|cause| table.fault(&cause))?;
        if names.contains(&link.name) {
            return Err(table.fault(&format!("{:?} is defined twice", link.name)));
        }
        if names.len() == MAX_TABLES {
            return Err(table.fault(&format!("there can be at most {MAX_TABLES}")));
        }
        names.push(link.name.clone());
        Ok(link)
    })
}

fn check(link: &LinkSettings) -> Result<(), String> {
    let cause = if link.name.is_empty() {
        "needs a name"
    } else if link.address.is_empty() {
        "needs an address"
    } else if link.ca.is_some() && link.address.iter().any(|endpoint| !endpoint.tls) {
        "has a ca, so its address has to start with ssl:// or tls://"
    } else if link.password.is_some() && link.user.is_none() {
        "has a password, but no user"
    } else if link.kind == LinkKind::Backbone && link.name.contains('.') {
        "the name of a stream cannot hold a `.`"
    } else if link.kind == LinkKind::Bridge {
        return check_directions(&link.send, &link.receive);
    } else {
        return Ok(());
    };
    Err(cause.to_owned())
}

fn check_directions(send: &[Address], receive: &[Address]) -> Result<(), String> {
    if !(1..=MAX_PATTERNS).contains(&send.len().max(receive.len())) {
        return Err(format!(
            "needs patterns to send or to receive, at most {MAX_PATTERNS} of each"
        ));
    }
    let is_queue = |pattern: &&Address| pattern.kind == AddressKind::Queue;
    for sent in send.iter().filter(is_queue) {
        let mut received = receive.iter().filter(is_queue);
        if let Some(received) = received.find(|it| overlap(&sent.name, &it.name)) {
            return Err(format!(
                "sends {:?} and receives {:?}, but a queue can cross in one direction only",
                sent.to_string(),
                received.to_string(),
            ));
        }
    }
    Ok(())
}

/// Whether some name matches both patterns.
fn overlap(one: &str, other: &str) -> bool {
    let (mut one, mut other) = (one.split('.'), other.split('.'));
    loop {
        match (one.next(), other.next()) {
            (Some(">"), _) | (_, Some(">")) | (None, None) => return true,
            (Some(left), Some(right)) if left == right || left == "*" || right == "*" => {}
            _ => return false,
        }
    }
}

fn parse_link_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_plain) {
        return Ok(name.to_owned());
    }
    Err(format!(
        "{text:?} has to be 1 to {MAX_NAME_BYTES} ASCII letters, digits, `.`, `-` and `_`"
    ))
}

pub(super) fn parse_pattern(text: &str) -> Result<Address, String> {
    let with_kind = |kind: AddressKind| {
        let name = text.strip_prefix(kind.scheme())?.to_owned();
        Some(Address { kind, name })
    };
    let route = with_kind(AddressKind::Topic)
        .or_else(|| with_kind(AddressKind::Queue))
        .ok_or_else(|| format!("{text:?} has to start with topic:// or queue://"))?;
    check_pattern(&route.name)?;
    Ok(route)
}

fn parse_replicas(text: &str) -> Result<Option<u8>, String> {
    match parse_count(text)? {
        replicas @ 1..=MAX_REPLICAS => Ok(Some(replicas)),
        _ => Err(format!("must be from 1 to {MAX_REPLICAS}")),
    }
}

fn any_text(text: &str) -> Result<Option<String>, String> {
    Ok(Some(text.to_owned()))
}
