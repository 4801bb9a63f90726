//! The config file and the script that a conversion builds up, and its account of the source.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use restante::auth::hash_password;
use restante::config::{canonical_property, check_pattern, check_property_applies};
use restante::message::Address;
use serde::Serialize;
use toml::{Table, Value};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Carried,
    Needless,
    Unsupported,
}

#[derive(Serialize)]
struct Finding {
    file: String,
    line: usize,
    fate: Fate,
    part: String,
    note: String,
}

#[derive(Default, Serialize)]
pub struct Report {
    findings: Vec<Finding>,
}

impl Report {
    pub fn add(&mut self, file: &Path, line: usize, fate: Fate, part: &str, note: &str) {
        let file = file
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        self.findings.push(Finding {
            file,
            line,
            fate,
            part: part.into(),
            note: note.into(),
        });
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (fate, heading) in [
            (Fate::Carried, "Carried over"),
            (Fate::Needless, "Needless here"),
            (Fate::Unsupported, "Unsupported"),
        ] {
            let mut findings: Vec<_> = self
                .findings
                .iter()
                .filter(|finding| finding.fate == fate)
                .collect();
            findings.sort_by_key(|finding| (&finding.file, finding.line));
            writeln!(formatter, "{heading}: {}", findings.len())?;
            for Finding {
                file,
                line,
                part,
                note,
                ..
            } in findings
            {
                writeln!(
                    formatter,
                    "  {file}:{line}: {part}{}{note}",
                    if note.is_empty() { "" } else { ": " }
                )?;
            }
        }
        Ok(())
    }
}

/// A user or a group.
#[derive(Default)]
pub struct Principal {
    /// Without one, nobody can log in as the user until its hash is replaced.
    pub password: Option<String>,
    pub groups: BTreeSet<String>,
    pub rights: BTreeMap<&'static str, BTreeSet<String>>,
}

#[derive(Default)]
pub struct Plan {
    pub settings: Table,
    pub listen: Vec<String>,
    pub policies: BTreeMap<Address, BTreeMap<String, String>>,
    pub routes: Vec<Table>,
    /// The old broker let nobody in without a login.
    pub requires_login: bool,
    pub users: BTreeMap<String, Principal>,
    pub groups: BTreeMap<String, Principal>,
    pub script: String,
    pub report: Report,
}

impl Plan {
    pub fn set_property(
        &mut self,
        pattern: &Address,
        key: &str,
        value: &str,
    ) -> Result<(), String> {
        check_pattern(&pattern.name)?;
        check_property_applies(key, pattern.kind)?;
        let (key, value) = canonical_property(key, value)?;
        self.policies
            .entry(pattern.clone())
            .or_default()
            .insert(key, value);
        Ok(())
    }

    pub fn create(&mut self, destination: &Address) {
        let kind = if destination.kind.is_topic() {
            "topic"
        } else {
            "queue"
        };
        self.script += &format!(
            "create {kind} \"{}\"\n",
            destination
                .name
                .replace('"', "\"\"")
                .replace(['\r', '\n'], " ")
        );
    }

    pub fn route(&mut self, route: &restante::config::Route) -> Result<(), String> {
        route.check()?;
        let mut table = Table::from_iter([
            ("from".into(), route.from.to_string().into()),
            ("to".into(), route.to.to_string().into()),
        ]);
        table.extend(
            route
                .selector
                .clone()
                .map(|selector| ("selector".into(), selector.into())),
        );
        table.extend(
            route
                .forward_only
                .then(|| ("forward_only".into(), true.into())),
        );
        self.routes.push(table);
        Ok(())
    }

    /// `authority` is `HOST:PORT`. One port serves every protocol, so an address comes once.
    pub fn listen_on(&mut self, authority: &str) {
        let address = if authority.contains(':') {
            authority.into()
        } else {
            format!("0.0.0.0:{authority}")
        };
        if !self.listen.contains(&address) {
            self.listen.push(address);
        }
    }

    pub fn config(&mut self) -> String {
        let mut config = self.settings.clone();
        if !self.listen.is_empty() {
            config.insert("listen".into(), self.listen.clone().into());
        }
        if !self.requires_login {
            self.users.clear();
            self.groups.clear();
            config.insert("allow_anonymous".into(), true.into());
        } else if self.users.is_empty() {
            // A broker without users would let everybody in.
            self.users.insert("nobody".into(), Principal::default());
        }
        for (kind, is_topic) in [("topic", true), ("queue", false)] {
            let policies = self
                .policies
                .iter()
                .filter(|(pattern, _)| pattern.kind.is_topic() == is_topic);
            let tables: Table = policies
                .map(|(pattern, properties)| (pattern.name.clone(), properties.clone().into()))
                .collect();
            config.extend((!tables.is_empty()).then(|| (kind.into(), tables.into())));
        }
        for group in self.users.values().flat_map(|user| &user.groups) {
            self.groups.entry(group.clone()).or_default();
        }
        let groups = self
            .groups
            .iter()
            .map(|(name, group)| group.table(name))
            .collect();
        let users = self.users.iter().map(|(name, user)| {
            let password = user
                .password
                .clone()
                .unwrap_or_else(|| hex::encode(restante::random::bytes::<32>()));
            let mut table = user.table(name);
            table.insert("password_hash".into(), hash_password(&password).into());
            table
        });
        for (key, tables) in [
            ("route", self.routes.clone()),
            ("group", groups),
            ("user", users.collect()),
        ] {
            config.extend((!tables.is_empty()).then(|| (key.into(), tables.into())));
        }
        config.to_string()
    }
}

impl Principal {
    pub fn grant(&mut self, right: &'static str, pattern: &str) {
        self.rights.entry(right).or_default().insert(pattern.into());
    }

    fn table(&self, name: &str) -> Table {
        let lists = self
            .rights
            .iter()
            .map(|(right, patterns)| (*right, patterns))
            .chain([("groups", &self.groups)]);
        let lists = lists
            .filter(|(_, list)| !list.is_empty())
            .map(|(key, list)| {
                (
                    key.to_owned(),
                    Value::from(list.iter().cloned().collect::<Vec<_>>()),
                )
            });
        lists.chain([("name".into(), name.into())]).collect()
    }
}
