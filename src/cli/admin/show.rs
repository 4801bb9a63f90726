//! The commands that only look, and their tables.

use std::fmt::Write;
use std::time::Duration;

use indicatif::HumanBytes;
use serde_json::Value;

use super::actions::{Kind, durable_named, known_settings, title};
use super::api::{Api, Query, items};
use super::verbs::{Answer, Outcome};
use super::words::Words;
use crate::cli::table::{Table, cell_text};
use crate::cli::{Failure, counted};
use crate::message::Timestamp;

const DEFAULT_LIMIT: usize = 100;
const BODY_PREVIEW_CHARS: usize = 60;

/// A heading, and how to get what goes under it.
#[derive(Clone, Copy)]
enum Column {
    Field(&'static str, &'static str),
    Time(&'static str, &'static str),
    Size(&'static str, &'static str),
    Derived(&'static str, fn(&Value) -> Value),
}

use Column::{Derived, Field, Size, Time};

const OLDEST: Column = Derived("Oldest", |row| {
    row["oldest_age_ms"]
        .as_u64()
        .map(|age| humantime::format_duration(Duration::from_secs(age / 1000)).to_string())
        .into()
});
const PROPERTIES: Column = Derived("Properties", |row| as_settings(&row["properties"]).into());
const DURABLE: Column = Derived("Durable", |row| {
    let policy = if row["unrestricted"] == true {
        "@unrestricted"
    } else {
        ""
    };
    (title(row) + policy).into()
});
const USER: Column = Derived("User", |row| {
    if row["active"] == true {
        row["user"].clone()
    } else {
        "<offline>".into()
    }
});
/// Of a holder of disk, or a subscription in a trace.
const WHO: Column = Derived("Name", |row| {
    if row["kind"] == "durable" {
        title(row).into()
    } else {
        row["name"].clone()
    }
});

const COUNTS: &[Column] = &[
    Field("Pending Msgs", "pending"),
    Size("Pending Size", "pending_bytes"),
    Field("In Flight", "in_flight"),
    OLDEST,
    Field("Enqueued", "enqueued"),
    Field("Dequeued", "dequeued"),
    Field("Expired", "expired"),
    Field("Dropped", "dropped"),
    Field("Purged", "purged"),
    Field("Dead Lettered", "dead_lettered"),
    Field("Moved", "moved"),
    Field("Lost", "lost"),
];

impl Column {
    fn heading(&self) -> &'static str {
        let (Field(heading, _) | Time(heading, _) | Size(heading, _) | Derived(heading, _)) = self;
        heading
    }

    fn cell(&self, row: &Value) -> Value {
        match *self {
            Field(_, field) => row[field].clone(),
            Time(_, field) => row[field]
                .as_u64()
                .map(|millis| Timestamp(millis).to_string())
                .into(),
            Size(_, field) => size(&row[field]).into(),
            Derived(_, derive) => derive(row),
        }
    }
}

fn size(bytes: &Value) -> String {
    HumanBytes(bytes.as_u64().unwrap_or(0)).to_string()
}

fn table(rows: &[Value], columns: &[Column]) -> String {
    let mut table = Table::new(columns.iter().map(Column::heading));
    for (index, column) in columns.iter().enumerate() {
        if let Size(..) = column {
            table.align_right(index);
        }
    }
    for row in rows {
        table.add(
            &columns
                .iter()
                .map(|column| column.cell(row))
                .collect::<Vec<_>>(),
        );
    }
    table.to_string()
}

/// One line for each column.
fn details(json: Value, columns: &[&[Column]]) -> Answer {
    let columns = columns.concat();
    let width = columns
        .iter()
        .map(|column| column.heading().len() + 2)
        .max()
        .unwrap_or(0);
    let lines = columns.iter().map(|column| {
        format!(
            "{:width$}{}\n",
            format!("{}:", column.heading()),
            cell_text(&column.cell(&json))
        )
    });
    Answer {
        text: lines.collect(),
        json,
    }
}

/// `filter` is the query parameter that one optional word goes into.
fn list(
    api: &mut Api,
    words: &mut Words<'_>,
    route: &str,
    filter: Option<&'static str>,
    columns: &[Column],
) -> Outcome {
    let wanted = if filter.is_some() {
        words.optional()?
    } else {
        None
    };
    words.end()?;
    let json = api.pages(route, &filter.zip(wanted).into_iter().collect(), usize::MAX)?;
    Ok(Answer {
        text: table(items(&json), columns),
        json,
    })
}

pub fn as_settings(properties: &Value) -> String {
    let settings = properties
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()));
    settings
        .reduce(|all, next| format!("{all},{next}"))
        .unwrap_or_else(|| "-".into())
}

pub fn server(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    words.end()?;
    let health = |overview: &Value| {
        let problems = overview["problems"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        problems
            .map(String::from)
            .reduce(|all, next| format!("{all}; {next}"))
            .unwrap_or_else(|| "healthy".into())
            .into()
    };
    let columns = [
        Field("Version", "version"),
        Time("Started", "started_at"),
        Derived("Health", health),
        Field("Connections", "connections"),
        Field("Topics", "topics"),
        Field("Queues", "queues"),
        Field("Durables", "durables"),
        Field("Prepared Transactions", "prepared_transactions"),
        Field("Dead Letters", "dead_letters"),
        Size("Disk Size", "disk_bytes"),
    ];
    Ok(details(
        api.get("overview", &Query::new())?,
        &[&columns, &COUNTS[..3], &COUNTS[4..]],
    ))
}

pub fn store(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let columns = [
        Field("Kind", "kind"),
        WHO,
        Field("Destination", "destination"),
        Field("Msgs", "messages"),
        Size("Size", "bytes"),
        OLDEST,
    ];
    let Answer { json, mut text } = list(api, words, "store", None, &columns)?;
    let _infallible = writeln!(
        text,
        "\nStored once each: {} in {}. On disk: {} in {}.",
        counted(&json["stored_messages"], "message"),
        size(&json["stored_bytes"]),
        size(&json["disk_bytes"]),
        counted(&json["segments"], "segment"),
    );
    Ok(Answer { json, text })
}

pub fn destinations(api: &mut Api, words: &mut Words<'_>, kind: Kind) -> Outcome {
    let readers: &[Column] = match kind {
        Kind::Topic => &[
            Field("Topic", "name"),
            Field("Subs", "subscribers"),
            Field("Durs", "durables"),
        ],
        Kind::Queue => &[Field("Queue", "name"), Field("Consumers", "consumers")],
    };
    let columns = [
        readers,
        &[
            Field("Msgs", "pending"),
            Size("Size", "pending_bytes"),
            PROPERTIES,
        ],
    ]
    .concat();
    list(
        api,
        words,
        &format!("{}s", kind.word()),
        Some("pattern"),
        &columns,
    )
}

pub fn destination(api: &mut Api, words: &mut Words<'_>, kind: Kind) -> Outcome {
    let json = api.get(kind.word(), &vec![("name", words.last("the name")?)])?;
    let subscriptions = |topic: &Value| {
        topic["subscribers"]
            .as_u64()
            .zip(topic["durables"].as_u64())
            .map(|(plain, durable)| plain + durable)
            .into()
    };
    let heading: &[Column] = match kind {
        Kind::Topic => &[
            Field("Topic", "name"),
            PROPERTIES,
            Derived("Subscriptions", subscriptions),
            Field("Durable Subscriptions", "durables"),
            Field("Retained Msgs", "retained"),
        ],
        Kind::Queue => &[Field("Queue", "name"), PROPERTIES],
    };
    Ok(details(
        json,
        &[heading, &[Field("Consumers", "consumers")], COUNTS],
    ))
}

pub fn durables(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let columns = [
        Field("Topic", "topic"),
        DURABLE,
        Field("Shared", "shared"),
        USER,
        Field("Msgs", "pending"),
        Size("Size", "pending_bytes"),
    ];
    list(api, words, "durables", Some("pattern"), &columns)
}

pub fn durable(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let (_, query) = durable_named(api, words)?;
    words.end()?;
    let status = |durable: &Value| {
        let presence = if durable["active"] == true {
            "online"
        } else {
            "offline"
        };
        let states = ["paused", "rewinding"]
            .into_iter()
            .filter(|state| durable[state] == true);
        states
            .fold(presence.to_owned(), |all, state| format!("{all}, {state}"))
            .into()
    };
    let columns = [
        DURABLE,
        Field("Topic", "topic"),
        Derived("Status", status),
        Time("Offline Since", "offline_since"),
        USER,
        Field("Shared", "shared"),
        Field("Consumers", "consumers"),
        Field("Selector", "selector"),
        Field("No Local", "no_local"),
        Field("Delivered Msgs", "dispatched"),
    ];
    Ok(details(api.get("durable", &query)?, &[&columns, COUNTS]))
}

pub fn consumers(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let columns = [
        Field("Connection", "connection"),
        Field("Client ID", "client_id"),
        Field("Kind", "kind"),
        Field("Destination", "destination"),
        Field("Durable", "durable"),
        Field("Msgs", "pending"),
        Field("In Flight", "in_flight"),
        Field("Selector", "selector"),
    ];
    list(api, words, "consumers", None, &columns)
}

pub fn connections(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let columns = [
        Field("ID", "id"),
        Field("Protocol", "protocol"),
        Field("From", "peer"),
        Field("Client ID", "client_id"),
        Field("User", "user"),
        Field("Consumers", "consumers"),
        Time("Since", "connected_since"),
    ];
    list(api, words, "connections", None, &columns)
}

pub fn links(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let columns = [
        Field("Name", "name"),
        Field("Kind", "kind"),
        Field("State", "state"),
        Time("Since", "since"),
        Field("Msgs", "pending"),
        Size("Size", "pending_bytes"),
        Field("Sent", "sent"),
        Field("Received", "received"),
        Field("Last Error", "last_error"),
    ];
    list(api, words, "links", None, &columns)
}

pub fn transactions(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let columns = [
        Field("XID", "xid"),
        Field("User", "owner"),
        Time("Prepared", "prepared_at"),
        Field("Msgs", "messages"),
        Field("Acks", "acks"),
    ];
    list(api, words, "transactions", None, &columns)
}

pub fn set_asides(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let columns = [
        Field("ID", "id"),
        Field("Cause", "cause"),
        DURABLE,
        Field("Topic", "topic"),
        Field("Selector", "selector"),
        Field("Msgs", "pending"),
        Time("Kept Until", "kept_until"),
    ];
    list(api, words, "set-asides", None, &columns)
}

pub fn routes(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let columns = [
        Field("From", "from"),
        Field("To", "to"),
        Field("Selector", "selector"),
        Field("Forward Only", "forward_only"),
        Field("In Config", "configured"),
        Field("Copies", "copies"),
    ];
    list(api, words, "routes", None, &columns)
}

pub fn policies(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    list(
        api,
        words,
        "policies",
        None,
        &[Field("Pattern", "pattern"), PROPERTIES],
    )
}

pub fn audit(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let search = if words.is_at_settings() {
        None
    } else {
        words.optional()?
    };
    let [limit] = known_settings(words, ["limit"])?;
    let json = api.pages(
        "audit",
        &search.map(|text| ("search", text)).into_iter().collect(),
        parse_limit(limit)?,
    )?;
    let columns = [
        Time("Time", "time"),
        Field("User", "user"),
        Field("From", "address"),
        Field("Action", "action"),
        Field("Object", "object"),
        Field("Count", "count"),
        Field("Error", "error"),
    ];
    Ok(Answer {
        text: table(items(&json), &columns),
        json,
    })
}

fn parse_limit(limit: Option<String>) -> Result<usize, Failure> {
    let limit = limit.map_or(Ok(DEFAULT_LIMIT), |text| text.parse());
    limit.map_err(|_| Failure::Usage("the limit has to be a number".into()))
}

pub fn browse_set_aside(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let query = vec![("id", words.required("the id")?)];
    browse(api, words, "set-aside", query)
}

pub fn browse_destination(api: &mut Api, words: &mut Words<'_>, kind: Kind) -> Outcome {
    let query = vec![("name", words.required("the name")?)];
    browse(api, words, kind.word(), query)
}

pub fn browse_durable(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let (_, query) = durable_named(api, words)?;
    browse(api, words, "durable", query)
}

fn browse(api: &mut Api, words: &mut Words<'_>, route: &str, mut query: Query) -> Outcome {
    let [selector, limit] = known_settings(words, ["selector", "limit"])?;
    let limit = parse_limit(limit)?;
    query.extend(selector.map(|selector| ("selector", selector)));
    let json = api.pages(&format!("{route}/messages"), &query, limit)?;
    let preview = |message: &Value| match (message["body"]["content"].as_str(), &message["body"]) {
        (_, body) if body["encoding"] == "base64" => format!("<{} bytes>", body["size"]).into(),
        (content, _) => content
            .map(|text| text.chars().take(BODY_PREVIEW_CHARS).collect::<String>())
            .into(),
    };
    let columns = [
        Field("ID", "id"),
        Time("Stored", "stored_at"),
        Field("State", "state"),
        Size("Size", "size"),
        Field("Ref", "ref"),
        Derived("Body", preview),
    ];
    Ok(Answer {
        text: table(items(&json), &columns),
        json,
    })
}

pub fn trace(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let json = api.get("trace", &vec![("id", words.last("the message's id")?)])?;
    let copies = json["copies"].as_array().into_iter().flatten().map(|copy| {
        let fates = copy["subscriptions"]
            .as_array()
            .map_or(&[][..], Vec::as_slice);
        let fates = table(
            fates,
            &[
                Field("Kind", "kind"),
                WHO,
                Field("State", "state"),
                Field("Redeliveries", "redeliveries"),
            ],
        );
        let more = if copy["truncated"] == true {
            "and more\n"
        } else {
            ""
        };
        format!(
            "In {}, stored at {}:\n{fates}{more}",
            cell_text(&copy["destination"]),
            cell_text(&Time("", "stored_at").cell(copy))
        )
    });
    let text = copies.reduce(|all, next| format!("{all}\n{next}"));
    let absent = "The store holds no such message: it was settled and its record is gone, or it was never stored.\n";
    Ok(Answer {
        text: text.unwrap_or_else(|| absent.into()),
        json,
    })
}
