//! The commands for single messages, and for backlogs as files.

use std::fs::File;
use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use super::actions::{durable_named, find_durable, known_settings};
use super::api::{Api, Query, items};
use super::verbs::{Answer, Outcome};
use super::words::Words;
use crate::cli::{Explain, Failure, counted, print};

/// An import sends a request whenever it has read this much.
const IMPORT_BATCH_BYTES: usize = 1 << 20;

/// What holds messages, as the API names it.
pub struct Backlog {
    pub route: String,
    pub query: Query,
}

impl Backlog {
    /// Reads `topic|queue|durable|set-aside NAME`.
    pub fn read(api: &mut Api, words: &mut Words<'_>) -> Result<Self, Failure> {
        let route = words.required("the kind of backlog")?.to_ascii_lowercase();
        let query = match route.as_str() {
            "topic" | "queue" => vec![("name", words.required("the name")?)],
            "set-aside" => vec![("id", words.required("the id")?)],
            "durable" => vec![],
            other => {
                return Err(Failure::Usage(format!(
                    "{other:?} is not topic, queue, durable or set-aside"
                )));
            }
        };
        let query = if query.is_empty() {
            find_durable(api, &words.required("the durable's name")?, None)?
        } else {
            query
        };
        Ok(Self { route, query })
    }
}

/// `action` is `delete`, `move` or `copy`.
pub fn transfer(api: &mut Api, words: &mut Words<'_>, action: &str, done: &str) -> Outcome {
    let Backlog { route, query } = Backlog::read(api, words)?;
    let [refs, selector, all, queue, durable] =
        known_settings(words, ["ref", "selector", "all", "queue", "durable"])?;
    let mut body = match (refs, selector, all.as_deref()) {
        (Some(refs), None, None) => json!({"refs": refs.split_whitespace().collect::<Vec<_>>()}),
        (None, Some(selector), None) => json!({"selector": selector}),
        (None, None, Some("" | "true")) => json!({"all": true}),
        _ => return Err(Failure::Usage("give one of ref, selector and all".into())),
    };
    match (queue, durable) {
        (None, None) => {}
        (Some(queue), None) => body["to"] = json!({"queue": queue}),
        (None, Some(durable)) => {
            let key = find_durable(api, &durable, None)?
                .into_iter()
                .map(|(field, value)| match field {
                    "unrestricted" => (field, Value::from(value == "true")),
                    _ => (field, value.into()),
                });
            body["to"] = json!({"durable": key.collect::<Value>()});
        }
        (Some(_), Some(_)) => {
            return Err(Failure::Usage("give a queue or a durable, not both".into()));
        }
    }
    let answer = api.call("POST", &format!("{route}/messages/{action}"), &query, &body)?;
    let text = format!(
        "{done} {}{}",
        counted(&answer["messages"], "message"),
        skipped(&answer)
    );
    Ok(Answer::line(answer, text))
}

/// What an answer says of the messages that were left, to follow a sentence.
pub fn skipped(answer: &Value) -> String {
    let reasons = answer["reasons"].as_array().into_iter().flatten();
    reasons
        .map(|it| {
            format!(
                ", and skipped {}: {}",
                it["messages"],
                it["reason"].as_str().unwrap_or_default()
            )
        })
        .collect()
}

/// Prints page by page, so that a backlog of any size fits.
pub fn export(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let Backlog { route, mut query } = Backlog::read(api, words)?;
    let [selector] = known_settings(words, ["selector"])?;
    query.extend([("exact", "true".into()), ("limit", "1000".into())]);
    query.extend(selector.map(|selector| ("selector", selector)));
    let mut position = None;
    loop {
        let page = api.get(
            &format!("{route}/messages"),
            &[&query[..], position.as_slice()].concat(),
        )?;
        print(
            items(&page)
                .iter()
                .map(|message| format!("{message}\n"))
                .collect::<String>(),
        )?;
        match page["next"].as_str() {
            Some(next) => position = Some(("next", next.to_owned())),
            None => return Ok(Answer::nothing()),
        }
    }
}

pub fn import(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let Backlog { route, query } = Backlog::read(api, words)?;
    if !matches!(route.as_str(), "queue" | "durable") {
        return Err(Failure::Usage(
            "messages are imported into a queue or a durable".into(),
        ));
    }
    let path = words.last("the file")?;
    // The file is read twice, so that a bad line is found before anything is stored.
    each_message(&path, |_, _| Ok(()))?;
    let (mut batch, mut bytes, mut imported) = (Vec::new(), 0, 0);
    let mut send = |batch: Vec<Value>| {
        let count = batch.len();
        match api.call(
            "POST",
            &format!("{route}/import"),
            &query,
            &json!({"messages": batch}),
        ) {
            Err(Failure::Failed(cause)) if imported > 0 => Err(Failure::Failed(format!(
                "the first {imported} messages are in, and of the rest: {cause}"
            ))),
            outcome => outcome.map(|_| imported += count),
        }
    };
    each_message(&path, |message, length| {
        if bytes + length > IMPORT_BATCH_BYTES {
            send(std::mem::take(&mut batch))?;
            bytes = 0;
        }
        batch.push(message);
        bytes += length;
        Ok(())
    })?;
    send(batch)?;
    let answer = json!({"messages": imported});
    let text = format!("Imported {}", counted(&answer["messages"], "message"));
    Ok(Answer::line(answer, text))
}

/// `take` gets each message of a file of JSON lines, and the length of its line.
fn each_message(
    path: &str,
    mut take: impl FnMut(Value, usize) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let file = File::open(path).explain(format_args!("cannot read {path}"))?;
    for (number, line) in (1..).zip(BufReader::new(file).lines()) {
        let line = line.explain(format_args!(
            "{path}, line {number}: the file has to be saved as UTF-8"
        ))?;
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            continue;
        }
        let mut record: Value =
            serde_json::from_str(line).explain(format_args!("{path}, line {number}"))?;
        // A line of `restante-tools dump` names its kind of record, and only one kind holds a
        // message.
        let message = match record["kind"].as_str() {
            None => record,
            Some("message") => record["message"].take(),
            Some(_) => continue,
        };
        crate::message::exact_json::encode(&message)
            .explain(format_args!("{path}, line {number}"))?;
        take(message, line.len())?;
    }
    Ok(())
}

pub fn change_durable(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let (name, query) = durable_named(api, words)?;
    let body = match known_settings(words, ["selector", "owner"])? {
        [None, None] => return Err(Failure::Usage("give a selector or an owner".into())),
        [selector, owner] => json!({"selector": selector, "owner": owner}),
    };
    let answer = api.call("PATCH", "durable", &query, &body)?;
    let text = format!(
        "Changed durable {name}: {} pending",
        counted(&answer["pending"], "message")
    );
    Ok(Answer::line(answer, text))
}

pub fn restore(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let id = words.last("the id")?;
    let answer = api.call(
        "POST",
        "set-aside/restore",
        &vec![("id", id.clone())],
        &Value::Null,
    )?;
    Ok(Answer::line(
        answer,
        format_args!("Restored set-aside backlog {id}"),
    ))
}

pub fn delete_set_aside(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let id = words.last("the id")?;
    let answer = api.call(
        "DELETE",
        "set-aside",
        &vec![("id", id.clone())],
        &Value::Null,
    )?;
    Ok(Answer::line(
        answer,
        format_args!("Deleted set-aside backlog {id}"),
    ))
}
