//! A client for the API, and the checks that the tests share.

use std::net::SocketAddr;

use restante::cli::stream::Security;
use serde_json::{Value, json};

use crate::contract;
use crate::support::broker::Broker;
use crate::support::http::exchange;
use crate::support::stomp::Client;
use crate::support::wait_for;

#[derive(Clone)]
pub struct Api {
    address: SocketAddr,
    headers: Vec<(&'static str, String)>,
}

pub struct Reply {
    pub code: u16,
    pub head: String,
    pub body: String,
}

pub fn start() -> (Broker, Api) {
    start_with("")
}

pub fn start_with(config: &str) -> (Broker, Api) {
    let broker = Broker::with_config(config);
    let headers = vec![
        ("Host", broker.http.to_string()),
        ("Content-Type", "application/json".into()),
    ];
    let api = Api {
        address: broker.http,
        headers,
    };
    (broker, api)
}

impl Api {
    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut changed = self.clone();
        changed.headers.retain(|(other, _)| *other != name);
        changed.headers.push((name, value.into()));
        changed
    }

    pub fn raw(&self, method: &str, target: &str, body: &str) -> Reply {
        let headers: String = self
            .headers
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"))
            .collect();
        let length = body.len();
        let request = format!(
            "{method} {target} HTTP/1.1\r\n{headers}Connection: close\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        let answer = exchange(self.address, &Security::Plain, request.as_bytes());
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        Reply {
            code: head[9..12].parse().unwrap(),
            head: head.into(),
            body: body.into(),
        }
    }

    /// `request` is a method and a target below `/api/v1/`. A null body is none.
    #[track_caller]
    pub fn call(&self, request: &str, body: Value) -> (u16, Value) {
        let (method, target) = request.split_once(' ').unwrap();
        let target = format!("/api/v1/{target}");
        let reply = self.raw(
            method,
            &target,
            &if body.is_null() {
                String::new()
            } else {
                body.to_string()
            },
        );
        let answer = serde_json::from_str(&reply.body).unwrap();
        contract::check(method, &target, &body, reply.code, &answer);
        (reply.code, answer)
    }

    #[track_caller]
    pub fn ok(&self, request: &str, body: Value) -> Value {
        let (code, answer) = self.call(request, body);
        assert!(code < 300, "{request}: {code} {answer}");
        answer
    }

    #[track_caller]
    pub fn act(&self, request: &str) -> Value {
        self.ok(request, Value::Null)
    }

    #[track_caller]
    pub fn get(&self, target: &str) -> Value {
        self.act(&format!("GET {target}"))
    }

    #[track_caller]
    pub fn refuses(&self, request: &str, body: Value, code: u16, cause: &str) {
        let answer = self.call(request, body);
        let is_named = answer.1["error"]
            .as_str()
            .is_some_and(|error| error.contains(cause));
        assert!(answer.0 == code && is_named, "{request}: {answer:?}");
    }

    #[track_caller]
    pub fn shows(&self, target: &str, fields: Value) {
        assert_has(&self.get(target), fields);
    }

    #[track_caller]
    pub fn comes_to_show(&self, target: &str, fields: Value) {
        wait_for(&format!("{target} to show {fields}"), || {
            (only(&self.get(target), &fields) == fields).then_some(())
        });
    }

    /// One field of every item, through all pages.
    #[track_caller]
    pub fn column(&self, target: &str, pointer: &str) -> Value {
        let (mut values, mut next) = (Vec::new(), String::new());
        let separator = if target.contains('?') { '&' } else { '?' };
        loop {
            let page = self.get(&format!("{target}{separator}next={next}"));
            let items = page["items"].as_array().unwrap().iter();
            values.extend(items.map(|item| item.pointer(pointer).unwrap().clone()));
            match page["next"].as_str() {
                Some(text) => next = text.into(),
                None => return values.into(),
            }
        }
    }

    /// Creates the durable `name` of the client ID `name`, and returns its query.
    #[track_caller]
    pub fn durable(&self, topic: &str, name: &str, selector: &str) -> String {
        self.ok(
            "POST durables",
            json!({ "topic": topic, "name": name, "selector": selector }),
        );
        format!("client_id={0}&name={0}", encoded(name))
    }

    /// Sends a message for each number, which is its body and its property `n`. Returns their ids.
    #[track_caller]
    pub fn send(&self, topic: &str, numbers: impl IntoIterator<Item = u32>) -> Vec<String> {
        let send = |n: u32| {
            let message = json!({ "body": n.to_string(), "properties": { "n": n } });
            text(
                &self.ok(
                    &format!("POST topic/messages?name={}", encoded(topic)),
                    message,
                )["id"],
            )
        };
        numbers.into_iter().map(send).collect()
    }
}

pub fn encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}

#[track_caller]
pub fn assert_has(object: &Value, fields: Value) {
    assert_eq!(only(object, &fields), fields, "in {object}");
}

fn only(object: &Value, fields: &Value) -> Value {
    let keys = fields.as_object().unwrap().keys();
    keys.map(|key| (key.clone(), object[key].clone())).collect()
}

/// Receives `count` messages, answers each with `verdict`, and returns their bodies once the broker
/// has flushed that. No further message may be on its way.
#[track_caller]
pub fn settle(client: &mut Client, count: usize, verdict: &str) -> Vec<String> {
    let messages: Vec<_> = (0..count).map(|_| client.expect("MESSAGE")).collect();
    for message in &messages {
        client.request(verdict, &[("id", message.header("ack").unwrap())], "");
    }
    messages.into_iter().map(|message| message.body).collect()
}
