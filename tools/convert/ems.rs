//! A folder of TIBCO EMS's `.conf` files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use restante::cli::{Explain, Failure};
use restante::config::{Route, check_pattern, ems};
use restante::message::Address;
use restante::message::address::is_pattern;

use super::plan::{Fate, Plan};
use super::read_text;

/// What became of a line, and a note on it.
type Outcome = Result<(Fate, String), String>;

/// These settings of `tibemsd.conf` name its other files, or tune and log the server.
const NEEDLESS_SETTINGS: &str = "users groups topics queues acl_list factories routes bridges transports durables channels \
    stores store max_msg_memory msg_swapping reserve_memory routing logfile log_trace console_trace logfile_max_size \
    statistics detailed_statistics rate_interval server_rate_interval statistics_cleanup_interval max_stat_memory \
    flow_control track_message_ids track_correlation_ids server";

/// Each file's usual name, and the setting that can give it another. Durables come after their
/// topics.
const FILES: [(&str, &str); 9] = [
    ("acl", "acl_list"),
    ("bridges", "bridges"),
    ("factories", "factories"),
    ("groups", "groups"),
    ("queues", "queues"),
    ("stores", "stores"),
    ("topics", "topics"),
    ("users", "users"),
    ("durables", "durables"),
];

struct Reader<'a> {
    plan: &'a mut Plan,
    has_flow_control: bool,
    /// The bridge's source, or the group, that the following lines belong to.
    source: Option<Address>,
    group: Option<String>,
}

pub fn convert(folder: &Path, plan: &mut Plan) -> Result<(), Failure> {
    let entries = folder
        .read_dir()
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .explain(format_args!("cannot read {}", folder.display()))?;
    let files: Vec<_> = entries
        .iter()
        .filter_map(|entry| {
            Some((
                entry
                    .file_name()
                    .to_str()?
                    .to_ascii_lowercase()
                    .strip_suffix(".conf")?
                    .to_owned(),
                entry.path(),
            ))
        })
        .collect();
    if files.is_empty() {
        return Err(Failure::Failed(format!(
            "{} holds neither activemq.xml nor a .conf file",
            folder.display()
        )));
    }
    let main = main_file(&files, folder)?;
    let settings = main
        .map(|path| read_settings(path))
        .transpose()?
        .unwrap_or_default();
    // Without the server's own file, nothing says that logins were switched off.
    plan.requires_login = main.is_none()
        && files
            .iter()
            .any(|(name, _)| name == "users" || name == "acl");
    let has_flow_control =
        main.is_none() || settings.get("flow_control").is_some_and(|it| is_on(it));
    let mut roles = Vec::from_iter(main.map(|path| ("tibemsd", path.clone())));
    for (role, key) in FILES {
        let named = settings
            .get(key)
            .and_then(|value| value.trim_matches('"').rsplit(['/', '\\']).next())
            .filter(|name| !name.is_empty());
        let stem = named.map_or(role, |name| name.trim_end_matches(".conf"));
        match (files.iter().find(|(name, _)| name == stem), main.zip(named)) {
            (Some((_, path)), _) => roles.push((role, path.clone())),
            (None, Some((main, name))) => plan.report.add(
                main,
                1,
                Fate::Unsupported,
                key,
                &format!("{name} is not in this folder"),
            ),
            (None, None) => {}
        }
    }
    for (_, path) in files
        .iter()
        .filter(|(_, path)| roles.iter().all(|(_, used)| used != path))
    {
        plan.report.add(
            path,
            1,
            Fate::Unsupported,
            "the whole file",
            "it is not read: the server does not use it, or it has no counterpart",
        );
    }
    for (name, path) in roles {
        let mut reader = Reader {
            plan,
            has_flow_control,
            source: None,
            group: None,
        };
        for (number, line) in (1..)
            .zip(read_text(&path)?.lines())
            .filter(|(_, line)| !line.trim().is_empty() && !line.trim().starts_with('#'))
        {
            let (fate, note) = reader
                .read(name, line)
                .unwrap_or_else(|cause| (Fate::Unsupported, cause));
            // The rest of a line can hold a password.
            let shown = if matches!(name, "queues" | "topics" | "bridges" | "durables" | "acl") {
                line
            } else {
                line.split([':', '=']).next().unwrap_or(line)
            };
            reader
                .plan
                .report
                .add(&path, number, fate, shown.trim(), &note);
        }
    }
    Ok(())
}

/// A folder can hold the settings of several servers, which must not be mixed.
fn main_file<'a>(
    files: &'a [(String, PathBuf)],
    folder: &Path,
) -> Result<Option<&'a PathBuf>, Failure> {
    let mut candidates = files.iter().filter(|(name, _)| name.starts_with("tibemsd"));
    let usual = candidates.clone().find(|(name, _)| name == "tibemsd");
    match (usual, candidates.next(), candidates.next()) {
        (None, Some(_), Some(_)) => Err(Failure::Failed(format!(
            "{} holds the files of several servers: call the one to convert tibemsd.conf",
            folder.display()
        ))),
        (usual, first, _) => Ok(usual.or(first).map(|(_, path)| path)),
    }
}

/// Keys and values are in lower case.
fn read_settings(path: &Path) -> Result<BTreeMap<String, String>, Failure> {
    let text = read_text(path)?.to_ascii_lowercase();
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    Ok(pairs
        .map(|(key, value)| (key.trim().into(), value.trim().into()))
        .collect())
}

fn is_on(value: &str) -> bool {
    !matches!(value, "disabled" | "false" | "off" | "no" | "")
}

fn carried() -> Outcome {
    Ok((Fate::Carried, String::new()))
}

/// In EMS, `>` stands for at least one word.
fn address(kind: &str, name: &str) -> Result<Address, String> {
    let name = name
        .trim()
        .strip_suffix(".>")
        .map_or(name.trim().into(), |stem| format!("{stem}.*.>"));
    check_pattern(&name)?;
    match kind.trim().to_ascii_lowercase().as_str() {
        "topic" | "topics" => Ok(Address::topic(name)),
        "queue" | "queues" => Ok(Address::queue(name)),
        other => Err(format!("{other:?} is neither topic nor queue")),
    }
}

impl Reader<'_> {
    fn read(&mut self, file: &str, line: &str) -> Outcome {
        match file {
            "queues" | "topics" => self.destination(file, line.trim()),
            "bridges" => self.bridge(line.trim()),
            "durables"
                if line
                    .split([' ', '\t', ','])
                    .skip(2)
                    .any(|word| word.eq_ignore_ascii_case("route")) =>
            {
                Err("it belongs to a route to another server".into())
            }
            "factories" if line.trim().to_ascii_lowercase().starts_with("clientid") => {
                Err("set the client ID in the application's connection factory".into())
            }
            "durables" => {
                self.plan.script += &format!("create durable {}\n", line.trim());
                carried()
            }
            "users" => {
                self.plan
                    .users
                    .entry(line.split(':').next().unwrap_or(line).trim().into())
                    .or_default();
                Ok((Fate::Carried, "EMS's passwords cannot be read, so give it a password_hash from `restante hash-password`".into()))
            }
            "groups" => self.group(line),
            "acl" => self.grant(line),
            "factories" | "stores" => Ok((Fate::Needless, String::new())),
            _ => self.setting(line),
        }
    }

    fn setting(&mut self, line: &str) -> Outcome {
        let (key, value) = line.split_once('=').ok_or("it is not KEY = VALUE")?;
        let (key, value) = (
            key.trim().to_ascii_lowercase(),
            value.trim().to_ascii_lowercase(),
        );
        match (key.as_str(), value.strip_prefix("tcp://")) {
            ("listen", Some(authority)) => self.plan.listen_on(authority),
            ("authorization", _) => self.plan.requires_login = is_on(&value),
            _ if value.is_empty() || NEEDLESS_SETTINGS.split(' ').any(|known| known == key) => {
                return Ok((Fate::Needless, String::new()));
            }
            _ => return Err(String::new()),
        }
        carried()
    }

    fn destination(&mut self, kind: &str, line: &str) -> Outcome {
        let (name, properties) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let pattern = address(kind, name)?;
        if !is_pattern(name) {
            self.plan.create(&pattern);
        }
        let (mut fate, mut notes) = (Fate::Carried, Vec::new());
        for property in properties
            .split(',')
            .map(str::trim)
            .filter(|property| !property.is_empty())
        {
            let (key, value) = property
                .split_once('=')
                .map_or((property, ""), |(key, value)| (key.trim(), value.trim()));
            match ems::translate_property(key, value) {
                _ if key.eq_ignore_ascii_case("flowcontrol") && !self.has_flow_control => {
                    notes.push(format!("{key} is needless, since flow_control is off"))
                }
                Err(reason) => notes.push(format!("{key} is needless, since {reason}")),
                Ok(translated)
                    if translated.iter().all(|(key, value)| {
                        self.plan.set_property(&pattern, key, value).is_ok()
                    }) => {}
                Ok(_) => {
                    fate = Fate::Unsupported;
                    notes.push(format!("{key} is left out, and the rest is carried over"));
                }
            }
        }
        Ok((fate, notes.join("; ")))
    }

    fn bridge(&mut self, line: &str) -> Outcome {
        if let Some(heading) = line.strip_prefix('[') {
            self.source = None;
            let (kind, name) = heading
                .trim_end_matches(']')
                .split_once(':')
                .ok_or("it is not [topic:NAME] or [queue:NAME]")?;
            self.source = Some(address(kind, name)?);
            return carried();
        }
        let from = self.source.clone().ok_or("it has no source")?;
        let (kind, rest) = line
            .split_once('=')
            .ok_or("it is not topic=NAME or queue=NAME")?;
        let (name, selector) = match rest.trim().split_once(char::is_whitespace) {
            None => (rest, None),
            Some((name, more)) => {
                let quoted = more
                    .split_once('=')
                    .filter(|(key, _)| key.trim().eq_ignore_ascii_case("selector"))
                    .ok_or("only a selector can follow the target")?
                    .1
                    .trim();
                (
                    name,
                    Some(
                        quoted
                            .strip_prefix('"')
                            .and_then(|text| text.strip_suffix('"'))
                            .unwrap_or(quoted)
                            .into(),
                    ),
                )
            }
        };
        self.plan.route(&Route {
            from,
            to: address(kind, name)?,
            selector,
            forward_only: false,
        })?;
        carried()
    }

    /// A group's members are indented, and its own line has a colon or starts at the margin.
    fn group(&mut self, line: &str) -> Outcome {
        match (line.split_once(':'), &self.group) {
            (None, Some(group)) if line.starts_with(char::is_whitespace) => {
                _ = self
                    .plan
                    .users
                    .entry(line.trim().into())
                    .or_default()
                    .groups
                    .insert(group.clone())
            }
            (heading, _) => {
                let name = heading.map_or(line, |(name, _)| name).trim();
                let group = self.plan.groups.entry(name.into()).or_default();
                if name == "$admin" {
                    ["admin", "publish", "subscribe"]
                        .into_iter()
                        .for_each(|right| group.grant(right, ">"));
                }
                self.group = Some(name.into());
            }
        }
        carried()
    }

    fn grant(&mut self, line: &str) -> Outcome {
        let joined = line.replace(", ", ",");
        let fields: Vec<_> = joined
            .split_whitespace()
            .map(|field| field.split_once('=').unwrap_or((field, "")))
            .collect();
        let [(kind, name), (who, principal), (_, permissions)] = fields[..] else {
            return Err("it is not KIND=NAME USER=NAME PERM=...".into());
        };
        let principal = match who.to_ascii_lowercase().as_str() {
            "user" => self.plan.users.entry(principal.into()).or_default(),
            "group" => self.plan.groups.entry(principal.into()).or_default(),
            _ => return Err("it names neither a user nor a group".into()),
        };
        if kind.eq_ignore_ascii_case("admin") {
            if !permissions.eq_ignore_ascii_case("all") {
                return Err("the admin right here would allow more".into());
            }
            principal.grant("admin", ">");
            return carried();
        }
        let (pattern, rights) = (
            address(kind, name)?.to_string(),
            ems::rights(permissions.split(',')),
        );
        rights
            .granted
            .iter()
            .for_each(|right| principal.grant(right, &pattern));
        match rights.withheld.is_empty() {
            true => carried(),
            false => Err(format!(
                "no right here is as narrow as {}; the rest is carried over",
                rights.withheld.join(", ")
            )),
        }
    }
}
