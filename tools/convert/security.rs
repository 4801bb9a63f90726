//! ActiveMQ's users, groups and rights. What cannot be carried over grants nothing.

use std::path::{Path, PathBuf};

use restante::cli::Failure;
use restante::config::check_pattern;

use super::plan::{Fate, Plan};
use super::read_text;
use super::xml::Element;

const NO_PASSWORD: &str =
    "its password cannot be read, so give it a password_hash from `restante hash-password`";

/// Each entry's line, key and value. A file that is missing has none.
pub fn read_properties(path: &Path) -> Result<Vec<(usize, String, String)>, Failure> {
    let text = if path.exists() {
        read_text(path)?
    } else {
        String::new()
    };
    let lines = (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with(['#', '!']));
    Ok(lines
        .map(|(number, line)| {
            let (key, value) = line.split_once(['=', ':']).unwrap_or((line, ""));
            (number, key.trim().into(), value.trim().into())
        })
        .collect())
}

fn list(text: &str) -> impl Iterator<Item = String> {
    text.split(',')
        .map(str::trim)
        .filter(|word| !word.is_empty())
        .map(String::from)
}

pub fn convert(broker: Element<'_>, folder: &Path, plan: &mut Plan) -> Result<(), Failure> {
    let plugins: Vec<_> = broker
        .children()
        .filter(|child| child.name() == "plugins")
        .flat_map(Element::children)
        .collect();
    let is_a = |plugin: &Element<'_>, word: &str| {
        plugin.name().contains(word) || matches!(plugin.name(), "bean" | "ref" | "shiroPlugin")
    };
    // A plugin of the user's own may guard anything.
    let has_authorization = plugins.iter().any(|plugin| is_a(plugin, "uthorization"))
        || broker.node.has_attribute("plugins");
    plan.requires_login =
        has_authorization || plugins.iter().any(|plugin| is_a(plugin, "uthentication"));
    for user in broker.all(&["authenticationUser"]) {
        let Some(name) = user.take("username") else {
            continue;
        };
        let principal = plan.users.entry(name).or_default();
        principal.password = readable(user.take("password").unwrap_or_default());
        principal
            .groups
            .extend(list(&user.take("groups").unwrap_or_default()));
        user.settle(
            Fate::Carried,
            if principal.password.is_some() {
                ""
            } else {
                NO_PASSWORD
            },
        );
    }
    for plugin in broker.all(&["jaasAuthenticationPlugin"]) {
        let configuration = plugin
            .take("configuration")
            .unwrap_or_else(|| "activemq-domain".into());
        let outcome = match jaas_files(folder, &configuration)? {
            Ok(files) => {
                read_jaas_files(files, plan)?;
                (!plan.users.is_empty())
                    .then_some(())
                    .ok_or("there is no users.properties beside this file")
            }
            Err(cause) => Err(cause),
        };
        plugin.carry(outcome.map_err(Into::into));
    }
    for entry in broker.all(&["authorizationEntry"]) {
        match convert_entry(entry, plan) {
            Ok(note) => entry.settle(Fate::Carried, note),
            Err(cause) => entry.settle(Fate::Unsupported, &cause),
        }
    }
    for entry in broker.all(&["tempDestinationAuthorizationEntry"]) {
        entry.settle(
            Fate::Unsupported,
            "every user may use temporary destinations",
        );
    }
    for user in plan.users.values_mut().filter(|_| !has_authorization) {
        user.grant("publish", ">");
        user.grant("subscribe", ">");
    }
    Ok(())
}

/// `None` for a password that is encrypted, or has Java's escapes.
fn readable(password: String) -> Option<String> {
    (!password.is_empty() && !password.starts_with("ENC(") && !password.contains('\\'))
        .then_some(password)
}

/// The files of users and of groups that `login.config` names, or why logins come from elsewhere.
fn jaas_files(
    folder: &Path,
    configuration: &str,
) -> Result<Result<[PathBuf; 2], &'static str>, Failure> {
    let (path, usual) = (
        folder.join("login.config"),
        [("user", "users.properties"), ("group", "groups.properties")],
    );
    if !path.exists() {
        return Ok(Ok(usual.map(|(_, name)| folder.join(name))));
    }
    let text = read_text(&path)?;
    let lines = Vec::from_iter(
        text.lines()
            .filter(|line| !line.trim_start().starts_with(['*', '/'])),
    );
    let text = lines.join(" ");
    let mut entries = text.split("};").filter_map(|entry| entry.split_once('{'));
    let Some((_, modules)) = entries.find(|(name, _)| name.trim() == configuration) else {
        return Ok(Err("login.config has no entry of this name"));
    };
    if !modules
        .split(';')
        .all(|module| module.trim().is_empty() || module.contains("PropertiesLoginModule"))
    {
        return Ok(Err(
            "login.config names another source of users than properties files",
        ));
    }
    Ok(Ok(usual.map(|(kind, usual)| {
        let option = modules.split_once(&format!("properties.{kind}"));
        let named = option.and_then(|(_, rest)| rest.split('"').nth(1)?.rsplit('/').next());
        folder.join(named.unwrap_or(usual))
    })))
}

fn read_jaas_files([users, groups]: [PathBuf; 2], plan: &mut Plan) -> Result<(), Failure> {
    for (line, name, password) in read_properties(&users)? {
        let password = readable(password);
        plan.report.add(
            &users,
            line,
            Fate::Carried,
            &format!("user {name}"),
            if password.is_some() { "" } else { NO_PASSWORD },
        );
        plan.users.entry(name).or_default().password = password;
    }
    for (line, group, members) in read_properties(&groups)? {
        plan.report
            .add(&groups, line, Fate::Carried, &format!("group {group}"), "");
        for member in list(&members) {
            plan.users
                .entry(member)
                .and_modify(|user| _ = user.groups.insert(group.clone()));
        }
    }
    Ok(())
}

/// ActiveMQ's `admin` is the right to create a destination by using it, which is part of the other
/// two here.
fn convert_entry(entry: Element<'_>, plan: &mut Plan) -> Result<&'static str, String> {
    let (creators, mut note) = (
        Vec::from_iter(list(&entry.take("admin").unwrap_or_default())),
        "",
    );
    let patterns = entry.destinations();
    if patterns.is_empty() {
        return Err("it names no queue or topic".into());
    }
    patterns
        .iter()
        .try_for_each(|pattern| check_pattern(&pattern.name))?;
    for (attribute, right) in [("read", "subscribe"), ("write", "publish")] {
        for group in list(&entry.take(attribute).unwrap_or_default()) {
            if !creators
                .iter()
                .any(|creator| *creator == group || creator == "*")
            {
                note = "here, whoever may use a destination also creates it by using it";
            }
            let principals: Vec<_> = if group == "*" {
                plan.users.values_mut().collect()
            } else {
                vec![plan.groups.entry(group).or_default()]
            };
            for principal in principals {
                patterns
                    .iter()
                    .for_each(|pattern| principal.grant(right, &pattern.to_string()));
            }
        }
    }
    let has_virtual_queue = patterns.iter().any(|it| it.name.starts_with("Consumer."));
    if has_virtual_queue && entry.node.has_attribute("read") {
        let caveat = "it is carried over, but a reader of a virtual topic's queue \
                      also needs subscribe on that topic";
        return Err(caveat.into());
    }
    Ok(note)
}
