//! The keys of the config file.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use toml::de::{DeTable, DeValue};

use super::clients::ClientRule;
use super::destinations::{DestinationRule, check_pattern};
use super::entry::{Entry, Fault, Field, field};
use super::links::{read_backbone, read_bridges, read_peers};
use super::policy::parse_overflow;
use super::routes::read_routes;
use super::units::{BOOLEANS, parse_choice, parse_count, parse_limit};
use super::users::read_users;
use super::{
    ClientRules, Config, Limits, StoreLimits, TlsFiles, canonical_property, check_property_applies,
    format_size, parse_client_id_policy, parse_duration, parse_sharing, parse_size,
};
use crate::message::{Address, AddressKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    pub file: Option<PathBuf>,
    pub line: Option<usize>,
    pub message: String,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(formatter, "{}: ", file.display())?;
        }
        if let Some(line) = self.line {
            write!(formatter, "line {line}: ")?;
        }
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for ConfigError {}

impl Config {
    /// Relative paths in the file start at the file's directory.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let file = Some(path.to_owned());
        if path.is_dir()
            || path
                .extension()
                .is_some_and(|it| it == "xml" || it == "conf")
                && is_foreign(path)
        {
            let message = format!(
                "this is not a TOML file. For ActiveMQ's XML or a folder of EMS files, run: restante-tools convert {}",
                path.display()
            );
            return Err(ConfigError {
                file,
                line: None,
                message,
            });
        }
        let text = fs::read_to_string(path).map_err(|cause| ConfigError {
            file: file.clone(),
            line: None,
            message: format!("cannot read the config file: {cause}"),
        })?;
        parse_in(&text, path.parent().unwrap_or(path))
            .map_err(|error| ConfigError { file, ..error })
    }

    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        parse_in(text, Path::new(""))
    }
}

fn parse_in(text: &str, directory: &Path) -> Result<Config, ConfigError> {
    read_document(text, directory).map_err(|Fault { offset, message }| {
        let line_at = |offset| 1 + text.bytes().take(offset).filter(|&at| at == b'\n').count();
        ConfigError {
            file: None,
            line: offset.map(line_at),
            message,
        }
    })
}

fn read_document(text: &str, directory: &Path) -> Result<Config, Fault> {
    let table = DeTable::parse(text).map_err(|error| Fault {
        offset: error.span().map(|span| span.start),
        message: format!("not valid TOML: {}", error.message()),
    })?;
    let document = DeValue::Table(table.into_inner());
    let mut config = Config::default();
    let root = Entry::root(&document, directory);
    root.fill(&mut config, TOP_LEVEL)?;
    config.users = read_users(root)?;
    if let (Some(data), Some(memory)) = (root.get("data")?, root.get("memory")?)
        && memory.parse(parse_boolean)?
    {
        return Err(data.fault("contradicts memory = true"));
    }
    Ok(config)
}

const TOP_LEVEL: &[Field<Config>] = &[
    field!(name, parse: |text| parse_name(text).map(Some)),
    field!(data, read: |entry| Entry::path(entry).map(Some)),
    ("memory", |config, entry| {
        if entry.parse(parse_boolean)? {
            config.data = None;
        }
        Ok(())
    }),
    field!(listen, list: str::parse),
    field!(http, parse: str::parse),
    field!(http_hosts, list: parse_name),
    field!(websocket_origins, list: parse_name),
    field!(standby, parse: parse_boolean),
    field!(sync, parse: str::parse),
    field!(busy_poll, parse: str::parse),
    field!(allow_anonymous, parse: parse_boolean),
    field!(tls, read: |entry| read_tls(entry).map(Some)),
    field!(limits, read: read_limits),
    ("store", |config, entry| {
        entry.fill(&mut config.store, STORE)
    }),
    ("topic", |config, entry| {
        read_destinations(config, entry, AddressKind::Topic)
    }),
    ("queue", |config, entry| {
        read_destinations(config, entry, AddressKind::Queue)
    }),
    ("client", read_clients),
    // These two are read together, once the rest has been.
    ("user", |_, _| Ok(())),
    ("group", |_, _| Ok(())),
    ("route", |config, entry| {
        read_routes(entry).map(|routes| config.routes = routes)
    }),
    ("peer", |config, entry| {
        read_peers(entry).map(|peers| config.peers = peers)
    }),
    ("bridge", |config, entry| {
        read_bridges(entry).map(|bridges| config.bridges = bridges)
    }),
    field!(backbone, read: |entry| read_backbone(entry).map(Some)),
];

const TLS: &[Field<TlsFiles>] = &[
    field!(certificate, read: Entry::path),
    field!(key, read: Entry::path),
    field!(client_ca, read: |entry| Entry::path(entry).map(Some)),
];

const LIMITS: &[Field<Limits>] = &[
    field!(max_message_bytes, parse: parse_memory_size),
    field!(max_connections, parse: |text| above_zero(parse_count(text)?)),
    field!(login_timeout, parse: |text| above_zero(parse_duration(text)?)),
    field!(max_buffered_bytes, parse: parse_memory_size),
    field!(max_destinations, parse: |text| above_zero(parse_count(text)?)),
    field!(max_subscriptions, parse: |text| above_zero(parse_count(text)?)),
    field!(max_consumers, parse: |text| above_zero(parse_count(text)?)),
    field!(max_non_durable_bytes, parse: parse_memory_size),
];

const STORE: &[Field<StoreLimits>] = &[
    field!(max_messages, parse: |text| parse_limit(text, parse_count)),
    field!(max_bytes, parse: |text| parse_limit(text, parse_size)),
    field!(overflow, parse: parse_overflow),
    field!(keep_set_aside, parse: parse_duration),
];

const CLIENT: &[Field<ClientRule>] = &[
    ("client_id_policy", |rule, entry| {
        rule.unrestricted = Some(entry.parse(parse_client_id_policy)?);
        Ok(())
    }),
    ("sharing", |rule, entry| {
        rule.sharable = Some(entry.parse(parse_sharing)?);
        Ok(())
    }),
];

fn read_tls(entry: Entry) -> Result<TlsFiles, Fault> {
    let mut files = TlsFiles::default();
    entry.fill(&mut files, TLS)?;
    if files.certificate.as_os_str().is_empty() || files.key.as_os_str().is_empty() {
        return Err(entry.fault("needs both a certificate and a key"));
    }
    Ok(files)
}

fn read_limits(entry: Entry) -> Result<Limits, Fault> {
    let mut limits = Limits::default();
    entry.fill(&mut limits, LIMITS)?;
    if limits.max_message_bytes > Limits::MESSAGE_BYTES_CEILING {
        let ceiling = format_size(Limits::MESSAGE_BYTES_CEILING as u64);
        return Err(entry.fault(&format!("max_message_bytes can be at most {ceiling}")));
    }
    Ok(limits)
}

fn read_destinations(config: &mut Config, entry: Entry, kind: AddressKind) -> Result<(), Fault> {
    let mut rules = Vec::new();
    for table in pattern_tables(entry)? {
        check_pattern(table.key).map_err(|cause| table.locate(cause))?;
        let name = table.key.to_owned();
        rules.push(DestinationRule {
            is_from_file: true,
            pattern: Address { kind, name },
            properties: read_properties(table, kind)?,
        });
    }
    config.destinations.extend(rules);
    Ok(())
}

fn read_properties(table: Entry, kind: AddressKind) -> Result<Vec<(String, String)>, Fault> {
    let mut properties: Vec<(String, String)> = Vec::new();
    for entry in table.table()? {
        let locate = |cause| entry.locate(cause);
        check_property_applies(entry.key, kind).map_err(locate)?;
        let (key, value) = canonical_property(entry.key, &entry.text()?).map_err(locate)?;
        if properties.iter().any(|(earlier, _)| *earlier == key) {
            return Err(locate(format!("{key} is given twice")));
        }
        properties.push((key, value));
    }
    Ok(properties)
}

fn read_clients(config: &mut Config, entry: Entry) -> Result<(), Fault> {
    let mut rules = Vec::new();
    for table in pattern_tables(entry)? {
        let mut rule = ClientRule {
            glob: table.key.to_owned(),
            ..ClientRule::default()
        };
        table.fill(&mut rule, CLIENT)?;
        rules.push(rule);
    }
    config.clients = ClientRules::new(rules);
    Ok(())
}

/// The tables `[KIND."PATTERN"]`. Without its quotes, a pattern's dots would nest tables.
fn pattern_tables(entry: Entry) -> Result<Vec<Entry>, Fault> {
    let tables = entry.table()?;
    for table in &tables {
        if !table.is_table() || table.table()?.into_iter().any(Entry::is_table) {
            let kind = entry.key;
            return Err(table.fault(&format!(
                "expected a table with a name or pattern in quotes, such as [{kind}.\"orders.*\"]"
            )));
        }
    }
    Ok(tables)
}

pub(super) fn parse_boolean(text: &str) -> Result<bool, String> {
    parse_choice(text, BOOLEANS)
}

pub(super) fn parse_name(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("must not be empty".to_owned()),
        name => Ok(name.to_owned()),
    }
}

fn parse_memory_size(text: &str) -> Result<usize, String> {
    above_zero(usize::try_from(parse_size(text)?).unwrap_or(usize::MAX))
}

fn above_zero<Amount: Default + PartialEq>(amount: Amount) -> Result<Amount, String> {
    if amount == Amount::default() {
        return Err("must be above zero".to_owned());
    }
    Ok(amount)
}

/// Whether the file can be read, and is no TOML.
fn is_foreign(path: &Path) -> bool {
    fs::read(path).is_ok_and(|bytes| {
        Config::parse(&String::from_utf8_lossy(&bytes))
            .is_err_and(|error| error.message.starts_with("not valid TOML"))
    })
}
