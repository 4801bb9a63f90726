//! The commands for the broker as a whole: its configuration, its links and its routes.

use serde_json::{Value, json};

use super::actions::known_settings;
use super::api::{Api, Query};
use super::verbs::{Answer, Outcome};
use super::words::Words;
use crate::cli::Failure;
use crate::cli::terminal::Escaped;

fn post(api: &mut Api, words: &mut Words<'_>, route: &str) -> Result<Value, Failure> {
    words.end()?;
    api.call("POST", route, &Query::new(), &Value::Null)
}

pub fn reload(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let json = post(api, words, "reload")?;
    let lines = |label: &str, field: &str| -> String {
        let entries = json[field]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        entries
            .map(|entry| format!("{label}: {}\n", Escaped::line(entry)))
            .collect()
    };
    let text = lines("Changed", "changed") + &lines("Needs a restart", "needs_restart");
    Ok(Answer {
        text: if text.is_empty() {
            "Nothing has changed\n".into()
        } else {
            text
        },
        json,
    })
}

pub fn open_links(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    Ok(Answer::line(
        post(api, words, "links/open")?,
        "The links are open",
    ))
}

pub fn acknowledge_damage(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    Ok(Answer::line(
        post(api, words, "store/acknowledge-damage")?,
        "The damage is acknowledged",
    ))
}

/// Reads `source=topic:A target=queue:B`, and leaves the words after them.
fn route_ends(words: &mut Words<'_>) -> Result<[String; 2], Failure> {
    let mut ends = [None, None];
    for _ in 0..2 {
        let word = words.required("the source or the target")?;
        let parts = word
            .split_once('=')
            .and_then(|(key, value)| Some((key, value.split_once(':')?)));
        let mistake = || {
            Failure::Usage(format!(
                "{word:?} is not like source=topic:NAME or target=queue:NAME"
            ))
        };
        let (key, (kind, name)) = parts.ok_or_else(mistake)?;
        let place = ["source", "target"]
            .iter()
            .position(|end| end.eq_ignore_ascii_case(key))
            .ok_or_else(mistake)?;
        ends[place] = Some(format!(
            "{}://{}",
            kind.to_ascii_lowercase(),
            name.trim_start_matches("//")
        ));
    }
    match ends {
        [Some(from), Some(to)] => Ok([from, to]),
        _ => Err(Failure::Usage("give both a source and a target".into())),
    }
}

pub fn create_route(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let [from, to] = route_ends(words)?;
    let [selector, forward_only] = known_settings(words, ["selector", "forwardonly"])?;
    let forward_only = super::actions::flag(forward_only)?.unwrap_or(false);
    let body = json!({"from": from, "to": to, "selector": selector, "forward_only": forward_only});
    Ok(Answer::line(
        api.call("POST", "routes", &Query::new(), &body)?,
        format_args!("Created a route from {from} to {to}"),
    ))
}

pub fn delete_route(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let [from, to] = route_ends(words)?;
    words.end()?;
    let text = format!("Deleted the route from {from} to {to}");
    Ok(Answer::line(
        api.call(
            "DELETE",
            "route",
            &vec![("from", from), ("to", to)],
            &Value::Null,
        )?,
        text,
    ))
}
