//! What EMS scripts say that has no command of its own here.

use serde_json::{Map, Value, json};

use super::HTTP;
use super::api::Api;
use super::verbs::{Answer, Outcome};
use super::words::Words;
use crate::cli::Failure;
use crate::config::ems;

const NONE_AS_NARROW: &str =
    "no right here is as narrow as these permissions: see docs/security.md";

/// The rest of the line as destination properties, and a note on each that means nothing here.
pub fn properties(words: &mut Words<'_>) -> Result<(Map<String, Value>, String), Failure> {
    let (mut properties, mut notes) = (Map::new(), String::new());
    for (key, value) in words.settings()? {
        match ems::translate_property(&key, &value) {
            Ok(translated) => properties.extend(
                translated
                    .into_iter()
                    .map(|(key, value)| (key, value.into())),
            ),
            Err(reason) => notes += &format!(". Note: {key} is left out, since {reason}"),
        }
    }
    Ok((properties, notes))
}

pub fn note(text: &str) -> Outcome {
    Ok(Answer::line(
        json!({"note": text}),
        format_args!("Note: {text}"),
    ))
}

/// An EMS address names a client port, so the shell stays with the broker that it was given.
pub fn connect(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let (url, user, password) = (words.optional()?, words.optional()?, words.optional()?);
    words.end()?;
    let mut endpoint = api.endpoint().clone();
    if let Some(url) = url.filter(|url| url.starts_with("http://") || url.starts_with("https://")) {
        endpoint = HTTP.moved(&endpoint, &url)?;
    }
    if endpoint.user.is_none() {
        (endpoint.user, endpoint.password) = (user, password);
    }
    let text = format!("Connected to {}", endpoint.address);
    *api = Api::new(endpoint);
    Ok(Answer::line(api.get("overview", &Vec::new())?, text))
}

/// `table` is `user` or `group`.
pub fn create_principal(words: &mut Words<'_>, table: &str) -> Outcome {
    let name = toml::Value::from(words.required("the name")?);
    let password = if table == "user" {
        ", and a password_hash from `restante hash-password`"
    } else {
        ""
    };
    in_config(&format!(
        "add a [[{table}]] table with name = {name}{password}"
    ))
}

pub fn add_member(_: &mut Api, words: &mut Words<'_>) -> Outcome {
    let group = toml::Value::from(words.required("the group")?);
    let users: Vec<_> = words
        .settings()?
        .into_iter()
        .map(|(user, _)| user)
        .collect();
    in_config(&format!(
        "add groups = [{group}] to the [[user]] table of {}",
        users.join(", ")
    ))
}

/// Reads `NAME [user=|group=]PRINCIPAL PERMISSION,...`.
pub fn grant(words: &mut Words<'_>, kind: &str) -> Outcome {
    let pattern = toml::Value::from(format!("{kind}://{}", words.required("the name")?));
    let principal = words.required("the user or the group")?;
    let (table, name) = principal.split_once('=').unwrap_or(("user", &principal));
    let permissions = words.settings()?;
    let rights = ems::rights(
        permissions
            .iter()
            .map(|(permission, _)| permission.as_str()),
    )
    .granted;
    let lines: Vec<_> = rights
        .iter()
        .map(|right| format!("{right} = [{pattern}]"))
        .collect();
    match lines.is_empty() {
        true => note(NONE_AS_NARROW),
        false => in_config(&format!(
            "add {} to the [[{table}]] table of {name}",
            lines.join(" and ")
        )),
    }
}

pub fn grant_admin(_: &mut Api, words: &mut Words<'_>) -> Outcome {
    let principal = words.required("the user or the group")?;
    let (table, name) = principal.split_once('=').unwrap_or(("user", &principal));
    let permissions = words.settings()?;
    let has = |wanted: &str| {
        permissions
            .iter()
            .any(|(it, _)| it.eq_ignore_ascii_case(wanted))
    };
    let right = match () {
        () if has("all") => "admin",
        () if has("view-all") || has("view-destination") => "monitor",
        () => return note(NONE_AS_NARROW),
    };
    in_config(&format!(
        "add {right} = [\">\"] to the [[{table}]] table of {name}"
    ))
}

pub fn in_config(change: &str) -> Outcome {
    note(&format!(
        "nothing was changed, since users and rights are in the config file: {change}, then `reload`"
    ))
}
