//! The commands that change something, and how they name what they change.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Map, Value, json};

use super::api::{Api, Query, items};
use super::verbs::{Answer, Outcome};
use super::words::Words;
use super::{backlogs, ems};
use crate::cli::{Failure, counted};
use crate::config::parse_duration;
use crate::message::address::is_pattern;

const CONFLICT: u16 = 409;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Topic,
    Queue,
}

impl Kind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Topic => "topic",
            Self::Queue => "queue",
        }
    }
}

/// How a durable is written: `clientID:name`, or its name alone if it is global.
pub fn title(durable: &Value) -> String {
    let name = durable["name"].as_str().unwrap_or_default();
    durable["client_id"]
        .as_str()
        .map_or(name.into(), |client_id| format!("{client_id}:{name}"))
}

/// How the API names the durable.
fn identity(durable: &Value) -> Query {
    let names = ["client_id", "name"]
        .into_iter()
        .filter_map(|field| Some((field, durable[field].as_str()?.to_owned())));
    names
        .chain([("unrestricted", durable["unrestricted"].to_string())])
        .collect()
}

/// The one durable that `written` can mean. Either part may itself hold a colon, so every reading
/// is tried.
pub fn find_durable(
    api: &mut Api,
    written: &str,
    client_id: Option<String>,
) -> Result<Query, Failure> {
    let policies = [("@unrestricted", true), ("@restricted", false)];
    let suffixed = policies
        .iter()
        .find_map(|(suffix, policy)| Some((written.strip_suffix(suffix)?, *policy)));
    let (written, policy) = suffixed.map_or((written, None), |(name, policy)| (name, Some(policy)));
    let splits = written
        .match_indices(':')
        .map(|(at, _)| (Some(written[..at].to_owned()), &written[at + 1..]));
    let splits: Vec<_> = splits.filter(|_| client_id.is_none()).collect();
    let mut found = Vec::new();
    for (client_id, name) in splits.into_iter().chain([(client_id, written)]) {
        let query = client_id
            .map(|id| ("client_id", id))
            .into_iter()
            .chain([("name", name.into())])
            .collect();
        found.extend_from_slice(items(&api.pages("durables", &query, 10)?));
    }
    found.retain(|durable| policy.is_none_or(|policy| durable["unrestricted"] == policy));
    let Some(first) = found.first() else {
        return Err(Failure::Failed(format!("there is no durable {written:?}")));
    };
    if found
        .iter()
        .any(|other| title(other) == title(first) && other["unrestricted"] != first["unrestricted"])
    {
        return Err(Failure::Failed(format!(
            "{written:?} is ambiguous: there is one for each client ID policy, so add @restricted or @unrestricted to its name"
        )));
    }
    if found.iter().any(|other| identity(other) != identity(first)) {
        let candidates: Vec<_> = found
            .iter()
            .map(|durable| format!("{} {}", durable["name"], durable["client_id"]))
            .collect();
        return Err(Failure::Failed(format!(
            "{written:?} is ambiguous: give the name and the client ID, as {}",
            candidates.join(" or ")
        )));
    }
    Ok(identity(first))
}

/// Reads `[CLIENTID:]NAME [CLIENTID]`, which settings may follow.
pub fn durable_named(api: &mut Api, words: &mut Words<'_>) -> Result<(String, Query), Failure> {
    let written = words.required("the durable's name")?;
    let client_id = if words.is_at_settings() {
        None
    } else {
        words.optional()?
    };
    let query = find_durable(api, &written, client_id)?;
    Ok((written, query))
}

/// The rest of the line as settings, each of which has to be `known`. Returns them in that order.
pub fn known_settings<const N: usize>(
    words: &mut Words<'_>,
    known: [&str; N],
) -> Result<[Option<String>; N], Failure> {
    let mut values = [const { None }; N];
    for (key, value) in words.settings()? {
        let place = known
            .iter()
            .position(|known| known.eq_ignore_ascii_case(&key));
        values
            [place.ok_or_else(|| Failure::Usage(format!("there is no setting {key:?} here")))?] =
            Some(value);
    }
    Ok(values)
}

fn properties(words: &mut Words<'_>) -> Result<Map<String, Value>, Failure> {
    Ok(words
        .settings()?
        .into_iter()
        .map(|(key, value)| (key, value.into()))
        .collect())
}

fn post(api: &mut Api, route: &str, query: &Query) -> Result<Value, Failure> {
    api.call("POST", route, query, &Value::Null)
}

/// A destination that a client has made by using it is taken over, and a pattern gets a policy.
pub fn create(api: &mut Api, words: &mut Words<'_>, kind: Kind) -> Outcome {
    let name = words.required("the name")?;
    let (properties, notes) = ems::properties(words)?;
    let changes = json!({"properties": properties});
    if is_pattern(&name) {
        return change_properties(api, kind, name, &changes, &notes);
    }
    let body = json!({"name": name, "properties": properties});
    match api.call("POST", &format!("{}s", kind.word()), &Query::new(), &body) {
        Err(_) if api.last_status == CONFLICT => change_properties(
            api,
            kind,
            name,
            &changes,
            &format!(". Note: it existed already{notes}"),
        ),
        answer => Ok(Answer::line(
            answer?,
            format_args!("Created {} {name}{notes}", kind.word()),
        )),
    }
}

pub fn remove_all(api: &mut Api, words: &mut Words<'_>, kind: Kind, deletes: bool) -> Outcome {
    let noun = kind.word();
    let (method, route, done) = if deletes {
        ("DELETE", noun.to_owned(), "Deleted")
    } else {
        ("POST", format!("{noun}/purge"), "Purged")
    };
    let key = |row: &Value| vec![("name", row["name"].as_str().unwrap_or_default().to_owned())];
    for_all(api, words, noun, done, |api, row| {
        api.call(method, &route, &key(row), &Value::Null)
    })
}

pub fn delete_all_durables(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    for_all(api, words, "durable", "Deleted", |api, row| {
        api.call("DELETE", "durable", &identity(row), &Value::Null)
    })
}

/// `remove` gets each row of the listing that the pattern selects, and answers with what has gone.
fn for_all(
    api: &mut Api,
    words: &mut Words<'_>,
    noun: &str,
    done: &str,
    remove: impl Fn(&mut Api, &Value) -> Result<Value, Failure>,
) -> Outcome {
    let query = words
        .optional()?
        .map(|pattern| ("pattern", pattern))
        .into_iter()
        .collect();
    words.end()?;
    let listing = api.pages(&format!("{noun}s"), &query, usize::MAX)?;
    let mut messages = 0;
    for row in items(&listing) {
        messages += remove(api, row)?["purged"].as_u64().unwrap_or(0);
    }
    let answer = json!({"count": items(&listing).len(), "purged": messages});
    let text = format!(
        "{done} {} with {}",
        counted(&answer["count"], noun),
        counted(&answer["purged"], "message")
    );
    Ok(Answer::line(answer, text))
}

/// A setting without a value is true.
pub fn flag(setting: Option<String>) -> Result<Option<bool>, Failure> {
    match setting.map(|text| text.to_ascii_lowercase()).as_deref() {
        None => Ok(None),
        Some("" | "true") => Ok(Some(true)),
        Some("false") => Ok(Some(false)),
        Some(other) => Err(Failure::Usage(format!(
            "{other:?} is neither true nor false"
        ))),
    }
}

pub fn delete(api: &mut Api, words: &mut Words<'_>, kind: Kind) -> Outcome {
    let (kind, name) = (kind.word(), words.last("the name")?);
    let answer = api.call("DELETE", kind, &vec![("name", name.clone())], &Value::Null)?;
    Ok(Answer::line(answer, format_args!("Deleted {kind} {name}")))
}

pub fn purge(api: &mut Api, words: &mut Words<'_>, kind: Kind) -> Outcome {
    let query = vec![("name", words.last("the name")?)];
    post(api, &format!("{}/purge", kind.word()), &query).map(purged)
}

pub fn set_properties(api: &mut Api, words: &mut Words<'_>, kind: Kind, replace: bool) -> Outcome {
    let name = words.required("the name")?;
    let (properties, notes) = named_properties(words)?;
    change_properties(
        api,
        kind,
        name,
        &json!({"properties": properties, "replace": replace}),
        &notes,
    )
}

pub fn remove_properties(api: &mut Api, words: &mut Words<'_>, kind: Kind) -> Outcome {
    let name = words.required("the name")?;
    let (mut properties, notes) = named_properties(words)?;
    properties
        .values_mut()
        .for_each(|value| *value = Value::Null);
    change_properties(api, kind, name, &json!({"properties": properties}), &notes)
}

fn named_properties(words: &mut Words<'_>) -> Result<(Map<String, Value>, String), Failure> {
    match ems::properties(words)? {
        (properties, notes) if properties.is_empty() && notes.is_empty() => {
            Err(Failure::Usage("no property is named".into()))
        }
        named => Ok(named),
    }
}

fn change_properties(
    api: &mut Api,
    kind: Kind,
    name: String,
    changes: &Value,
    notes: &str,
) -> Outcome {
    let kind = kind.word();
    let answer = match is_pattern(&name) {
        true => api.call(
            "PATCH",
            "policy",
            &vec![("pattern", format!("{kind}://{name}"))],
            changes,
        )?,
        false => api.call("PATCH", kind, &vec![("name", name.clone())], changes)?,
    };
    let text = format!(
        "Properties of {kind} {name}: {}{notes}",
        super::show::as_settings(&answer["properties"])
    );
    Ok(Answer::line(answer, text))
}

pub fn send(api: &mut Api, words: &mut Words<'_>, kind: Kind) -> Outcome {
    let query = vec![("name", words.required("the name")?)];
    let body = json!({"body": words.required("the text")?, "properties": properties(words)?});
    let answer = api.call("POST", &format!("{}/messages", kind.word()), &query, &body)?;
    let text = format!("Sent {}", answer["id"].as_str().unwrap_or_default());
    Ok(Answer::line(answer, text))
}

pub fn create_durable(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let (topic, name) = (
        words.required("the topic")?,
        words.required("the durable's name")?,
    );
    let [client_id, selector, flags @ ..] = known_settings(
        words,
        [
            "clientid",
            "selector",
            "nolocal",
            "retroactive",
            "unrestricted",
            "everymember",
            "shared",
            "global",
        ],
    )?;
    let [
        no_local,
        retroactive,
        unrestricted,
        every_member,
        shared,
        global,
    ] = flags.map(flag);
    let global = global?;
    let (client_id, name) = match (client_id, name.split_once(':')) {
        (client_id, _) if client_id.is_some() || global == Some(true) => (client_id, name.as_str()),
        (_, Some((client_id, name))) => (Some(client_id.into()), name),
        // As `restante subscribe --durable` has it.
        (_, None) => (Some(name.clone()), name.as_str()),
    };
    let mut body =
        json!({"topic": topic, "client_id": client_id, "name": name, "selector": selector});
    for (field, flag) in [
        ("no_local", no_local?),
        ("retroactive", retroactive?),
        ("unrestricted", unrestricted?),
        ("every_member", every_member?),
        ("shared", shared?),
        ("global", global),
    ] {
        if let Some(flag) = flag {
            body[field] = flag.into();
        }
    }
    let answer = api.call("POST", "durables", &Query::new(), &body)?;
    Ok(Answer::line(
        answer,
        format_args!("Created durable {} on topic {topic}", title(&body)),
    ))
}

pub fn delete_durable(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let (name, query) = durable_named(api, words)?;
    words.end()?;
    Ok(Answer::line(
        api.call("DELETE", "durable", &query, &Value::Null)?,
        format_args!("Deleted durable {name}"),
    ))
}

pub fn purge_durable(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let (_, query) = durable_named(api, words)?;
    words.end()?;
    post(api, "durable/purge", &query).map(purged)
}

fn purged(answer: Value) -> Answer {
    let text = format!("Purged {}", counted(&answer["purged"], "message"));
    Answer::line(answer, text)
}

/// `action` is `pause` or `resume`.
pub fn switch(api: &mut Api, words: &mut Words<'_>, action: &str) -> Outcome {
    let (name, query) = durable_named(api, words)?;
    words.end()?;
    Ok(Answer::line(
        post(api, &format!("durable/{action}"), &query)?,
        format_args!("Durable {name} is {action}d"),
    ))
}

pub fn rewind(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let (name, when) = (
        words.required("the durable's name")?,
        words.last("the time")?,
    );
    let ago = || {
        parse_duration(&when)
            .ok()
            .map(|ago| SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH))
    };
    let time = humantime::parse_rfc3339_weak(&when).ok().or_else(ago);
    let time = time.ok_or_else(|| {
        Failure::Usage(format!("{when:?} is neither a time in UTC nor a duration"))
    })?;
    let to = time
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as u64;
    let query = find_durable(api, &name, None)?;
    let answer = api.call("POST", "durable/rewind", &query, &json!({"to": to}))?;
    let text = format!(
        "Rewound durable {name}: {} messages are pending",
        answer["pending"]
    );
    Ok(Answer::line(answer, text))
}

pub fn replay(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let [selector, queue] = known_settings(words, ["selector", "queue"])?;
    let body = selector.map_or(json!({}), |selector| json!({"selector": selector}));
    let query = queue.map(|queue| ("queue", queue)).into_iter().collect();
    let answer = api.call("POST", "dead-letters/replay", &query, &body)?;
    let text = format!(
        "Replayed {}{}",
        counted(&answer["replayed"], "dead letter"),
        backlogs::skipped(&answer)
    );
    Ok(Answer::line(answer, text))
}

pub fn close_connection(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let id = words.last("the connection's id")?;
    let answer = api.call(
        "DELETE",
        "connection",
        &vec![("id", id.clone())],
        &Value::Null,
    )?;
    Ok(Answer::line(answer, format_args!("Closed connection {id}")))
}

/// `decision` is `commit` or `rollback`.
pub fn decide(api: &mut Api, words: &mut Words<'_>, decision: &str) -> Outcome {
    let xid = words.last("the transaction's id")?;
    let answer = post(
        api,
        &format!("transaction/{decision}"),
        &vec![("xid", xid.clone())],
    )?;
    Ok(Answer::line(
        answer,
        format_args!("Resolved transaction {xid} by {decision}"),
    ))
}
