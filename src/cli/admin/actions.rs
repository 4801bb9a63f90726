//! The commands that change something, and how they name what they change.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Map, Value, json};

use super::api::{Api, Query, items};
use super::verbs::{Answer, Outcome};
use super::words::Words;
use crate::cli::{Failure, counted};
use crate::config::parse_duration;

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

/// How a durable is written: `clientID:name`.
pub fn title(durable: &Value) -> String {
    let [client_id, name] =
        ["client_id", "name"].map(|field| durable[field].as_str().unwrap_or_default());
    format!("{client_id}:{name}")
}

/// The one durable that `written` can mean. Either part may itself hold a colon, so every reading is tried.
pub fn find_durable(
    api: &mut Api,
    written: &str,
    client_id: Option<String>,
) -> Result<Query, Failure> {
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
    let Some(first) = found.first() else {
        return Err(Failure::Failed(format!("there is no durable {written:?}")));
    };
    // Of two that differ only in their client ID policy, the API picks the restricted one.
    let identity = |durable: &Value| {
        ["client_id", "name"].map(|field| {
            (
                field,
                durable[field].as_str().unwrap_or_default().to_owned(),
            )
        })
    };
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
    Ok(identity(first).into())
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

pub fn create(api: &mut Api, words: &mut Words<'_>, kind: Kind) -> Outcome {
    let (kind, name) = (kind.word(), words.required("the name")?);
    let body = json!({"name": name, "properties": properties(words)?});
    Ok(Answer::line(
        api.call("POST", &format!("{kind}s"), &Query::new(), &body)?,
        format_args!("Created {kind} {name}"),
    ))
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
    change_properties(
        api,
        kind,
        name,
        json!({"properties": properties(words)?, "replace": replace}),
    )
}

pub fn remove_properties(api: &mut Api, words: &mut Words<'_>, kind: Kind) -> Outcome {
    let name = words.required("the name")?;
    let removed: Map<_, _> = words
        .settings()?
        .into_iter()
        .map(|(key, _)| (key, Value::Null))
        .collect();
    change_properties(api, kind, name, json!({"properties": removed}))
}

fn change_properties(api: &mut Api, kind: Kind, name: String, changes: Value) -> Outcome {
    if changes["properties"].as_object().is_none_or(Map::is_empty) {
        return Err(Failure::Usage("no property is named".into()));
    }
    let answer = api.call(
        "PATCH",
        kind.word(),
        &vec![("name", name.clone())],
        &changes,
    )?;
    let text = format!(
        "Properties of {} {name}: {}",
        kind.word(),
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
        ],
    )?;
    let (client_id, name) = match (client_id, name.split_once(':')) {
        (Some(client_id), _) => (client_id, name.as_str()),
        (None, Some((client_id, name))) => (client_id.into(), name),
        // As `restante subscribe --durable` has it.
        (None, None) => (name.clone(), name.as_str()),
    };
    let [no_local, retroactive, unrestricted, every_member] =
        flags.map(
            |flag| match flag.map(|text| text.to_ascii_lowercase()).as_deref() {
                None => Ok(None),
                Some("" | "true") => Ok(Some(true)),
                Some("false") => Ok(Some(false)),
                Some(other) => Err(Failure::Usage(format!(
                    "{other:?} is neither true nor false"
                ))),
            },
        );
    let mut body =
        json!({"topic": topic, "client_id": client_id, "name": name, "selector": selector});
    for (field, flag) in [
        ("no_local", no_local?),
        ("retroactive", retroactive?),
        ("unrestricted", unrestricted?),
        ("every_member", every_member?),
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
    let [selector] = known_settings(words, ["selector"])?;
    let body = selector.map_or(json!({}), |selector| json!({"selector": selector}));
    let answer = api.call("POST", "dead-letters/replay", &Query::new(), &body)?;
    let skipped = answer["reason"]
        .as_str()
        .map(|reason| format!(", and skipped {}: {reason}", answer["skipped"]));
    let text = format!(
        "Replayed {}{}",
        counted(&answer["replayed"], "dead letter"),
        skipped.unwrap_or_default()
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
