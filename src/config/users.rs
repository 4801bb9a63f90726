//! The `[[user]]` and `[[group]]` tables.

use std::collections::BTreeMap;

use super::destinations::check_pattern;
use super::entry::{Entry, Fault, Field, field};
use super::file::parse_name;
use crate::message::AddressKind;

/// Each right is a list of destination patterns. One without a scheme covers topics and queues.
/// The lists include the rights of the user's groups.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    pub name: String,
    /// It is empty for a user who logs in only by certificate.
    pub password_hash: String,
    /// It is spelt as [`canonical_subject`] gives it.
    pub certificate_subject: Option<String>,
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
    pub admin: Vec<String>,
    pub monitor: Vec<String>,
}

const NAME: Field<User> = field!(name, parse: parse_name);
const PUBLISH: Field<User> = field!(publish, list: parse_grant);
const SUBSCRIBE: Field<User> = field!(subscribe, list: parse_grant);
const ADMIN: Field<User> = field!(admin, list: parse_grant);
const MONITOR: Field<User> = field!(monitor, list: parse_grant);

const GROUP: &[Field<User>] = &[NAME, PUBLISH, SUBSCRIBE, ADMIN, MONITOR];

const USER: &[Field<User>] = &[
    NAME,
    field!(password_hash, read: |entry| Entry::secret(entry).map(|hash| hash.trim().to_owned())),
    field!(certificate_subject, parse: |text| canonical_subject(text).map(Some)),
    // The groups are looked up once the user's own rights have been read.
    ("groups", |_, _| Ok(())),
    PUBLISH,
    SUBSCRIBE,
    ADMIN,
    MONITOR,
];

/// One spelling for an X.500 name, whether it comes from a certificate, Java or OpenSSL.
pub fn canonical_subject(text: &str) -> Result<String, String> {
    let mut is_escaped = false;
    let parts = text.split(|character| {
        let separates = character == ',' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        separates
    });
    let canonical = parts.map(|part| {
        let (key, value) = part.split_once('=')?;
        Some(format!(
            "{}={}",
            key.trim().to_ascii_uppercase(),
            value.trim()
        ))
    });
    let parts: Option<Vec<_>> = canonical.collect();
    parts
        .map(|parts| parts.join(","))
        .ok_or_else(|| format!("{text:?} is not a subject such as \"CN=billing,O=Example\""))
}

pub(super) fn read_users(root: Entry) -> Result<Vec<User>, Fault> {
    let groups = read_tables(root.get("group")?, |table| {
        let mut group = User::default();
        table.fill(&mut group, GROUP).map(|()| group)
    })?;
    let mut subjects = BTreeMap::new();
    read_tables(root.get("user")?, |table| {
        let mut user = User::default();
        table.fill(&mut user, USER)?;
        if user.password_hash.is_empty() && user.certificate_subject.is_none() {
            return Err(table.fault(
                "needs both a name and a password_hash, or a certificate_subject in its place",
            ));
        }
        if let Some(subject) = &user.certificate_subject
            && let Some(other) = subjects.insert(subject.clone(), user.name.clone())
        {
            return Err(table.fault(&format!("user {other:?} has the same certificate_subject")));
        }
        if let Some(names) = table.get("groups")? {
            names.list(|name| name.parse(|name| user.join(name, &groups)))?;
        }
        Ok(user)
    })
}

impl User {
    fn join(&mut self, name: &str, groups: &[Self]) -> Result<(), String> {
        let group = groups.iter().find(|group| group.name == name.trim());
        let group = group.ok_or_else(|| format!("there is no [[group]] named {name:?}"))?;
        self.publish.extend_from_slice(&group.publish);
        self.subscribe.extend_from_slice(&group.subscribe);
        self.admin.extend_from_slice(&group.admin);
        self.monitor.extend_from_slice(&group.monitor);
        Ok(())
    }
}

fn read_tables(
    entry: Option<Entry>,
    mut read: impl FnMut(Entry) -> Result<User, Fault>,
) -> Result<Vec<User>, Fault> {
    let mut names = std::collections::HashSet::new();
    let read_one = |table: Entry| match read(table)? {
        read if read.name.is_empty() => Err(table.fault("needs a name")),
        read if !names.insert(read.name.clone()) => {
            Err(table.fault(&format!("{:?} is defined twice", read.name)))
        }
        read => Ok(read),
    };
    entry.map_or(Ok(Vec::new()), |entry| entry.list(read_one))
}

fn parse_grant(text: &str) -> Result<String, String> {
    let schemes = [AddressKind::Topic, AddressKind::Queue].map(AddressKind::scheme);
    let pattern = schemes.iter().find_map(|scheme| text.strip_prefix(scheme));
    check_pattern(pattern.unwrap_or(text))?;
    Ok(text.to_owned())
}
