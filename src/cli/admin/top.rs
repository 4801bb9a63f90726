//! `top`: live rates, and the subscriptions that are furthest behind.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::Duration;

use serde_json::{Value, json};

use super::actions::{known_settings, title};
use super::api::{Api, items};
use super::verbs::{Answer, Outcome};
use super::words::Words;
use crate::cli::table::Table;
use crate::cli::{Failure, print};

const INTERVAL: Duration = Duration::from_secs(1);
const ROWS: usize = 15;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

struct Sample {
    overview: Value,
    /// The largest backlogs, by kind and name.
    backlogs: BTreeMap<(&'static str, String), Value>,
}

impl Sample {
    fn take(api: &mut Api) -> Result<Self, Failure> {
        let query = vec![
            ("sort", "pending".into()),
            ("order", "desc".into()),
            ("limit", (4 * ROWS).to_string()),
        ];
        let mut backlogs = BTreeMap::new();
        for kind in ["durable", "queue", "subscriber"] {
            for row in items(&api.get(&format!("{kind}s"), &query)?) {
                let name = match kind {
                    "durable" => title(row),
                    "queue" => row["name"].as_str().unwrap_or_default().into(),
                    _ => format!(
                        "{} of connection {}",
                        row["destination"].as_str().unwrap_or_default(),
                        row["connection"]
                    ),
                };
                backlogs.insert((kind, name), row.clone());
            }
        }
        Ok(Self {
            overview: api.get("overview", &Vec::new())?,
            backlogs,
        })
    }

    fn screen(&self, earlier: &Self) -> String {
        let grown = |now: &Value, then: &Value| now.as_u64()?.checked_sub(then.as_u64()?);
        let millis = grown(&self.overview["now"], &earlier.overview["now"]);
        let rate = |now: &Value, then: &Value, field: &str| {
            json!(
                grown(&now[field], &then[field])
                    .zip(millis)
                    .and_then(|(count, millis)| (count * 1000).checked_div(millis))
            )
        };
        let mut rows: Vec<_> = self.backlogs.iter().collect();
        rows.sort_by_key(|(_, row)| std::cmp::Reverse(row["pending"].as_u64()));
        let mut table = Table::new(["Kind", "Name", "Msgs", "In Flight", "In/s", "Out/s"]);
        for (key, row) in rows.into_iter().take(ROWS) {
            let then = earlier.backlogs.get(key).unwrap_or(&Value::Null);
            let [pending, in_flight] = ["pending", "in_flight"].map(|field| row[field].clone());
            table.add(&[
                key.0.into(),
                key.1.clone().into(),
                pending,
                in_flight,
                rate(row, then, "enqueued"),
                rate(row, then, "dequeued"),
            ]);
        }
        let [incoming, outgoing] =
            ["enqueued", "dequeued"].map(|field| rate(&self.overview, &earlier.overview, field));
        format!(
            "In: {incoming}/s  Out: {outgoing}/s  Pending: {}  Connections: {}\n\n{table}",
            self.overview["pending"], self.overview["connections"]
        )
    }
}

/// On a terminal it goes on until it is interrupted. Elsewhere it prints once.
pub fn top(api: &mut Api, words: &mut Words<'_>) -> Outcome {
    let is_terminal = std::io::stdout().is_terminal();
    let [count] = known_settings(words, ["count"])?;
    let count = count.map_or(Ok(if is_terminal { u64::MAX } else { 1 }), |text| {
        text.parse()
    });
    let mut earlier = Sample::take(api)?;
    for _ in 0..count.map_err(|_| Failure::Usage("the count has to be a number".into()))? {
        std::thread::sleep(INTERVAL);
        let sample = Sample::take(api)?;
        print(format_args!(
            "{}{}",
            if is_terminal { CLEAR_SCREEN } else { "" },
            sample.screen(&earlier)
        ))?;
        earlier = sample;
    }
    Ok(Answer::nothing())
}
