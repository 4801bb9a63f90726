//! Holds the OpenAPI document to the truth.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::client::{start, text};
use crate::support::stomp::Client;

static DOCUMENT: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../src/admin/openapi.json")).unwrap());

/// The response matches its schema, and so does a request that succeeded.
#[track_caller]
pub fn check(method: &str, target: &str, request: &Value, code: u16, response: &Value) {
    let operation = &DOCUMENT["paths"][target.split('?').next().unwrap()][method.to_lowercase()];
    let documented = operation["responses"].get(code.to_string());
    let documented = documented.or(operation["responses"]
        .get("default")
        .filter(|_| code >= 400));
    let documented =
        documented.unwrap_or_else(|| panic!("{method} {target}: {code} is not documented"));
    let schema = |described| &resolved(described)["content"]["application/json"]["schema"];
    assert_eq!(
        conforms(response, schema(documented)),
        Ok(()),
        "{method} {target}"
    );
    if code < 300 && !request.is_null() {
        assert_eq!(
            conforms(request, schema(&operation["requestBody"])),
            Ok(()),
            "{method} {target}"
        );
    }
}

fn resolved(value: &Value) -> &Value {
    value["$ref"]
        .as_str()
        .map_or(value, |to| DOCUMENT.pointer(&to[1..]).unwrap())
}

/// The part of JSON Schema that the document uses. Any other keyword is an error.
fn conforms(value: &Value, schema: &Value) -> Result<(), String> {
    let schema = resolved(schema);
    for (keyword, rule) in schema
        .as_object()
        .ok_or(format!("nothing describes {value}"))?
    {
        let mut choices = rule
            .as_array()
            .map_or(std::slice::from_ref(rule), Vec::as_slice)
            .iter();
        let holds = match keyword.as_str() {
            "type" => choices.any(|name| has_type(value, name)),
            "enum" => choices.any(|choice| choice == value),
            "required" => choices.all(|name| value.get(text(name)).is_some()),
            "minimum" => value.as_i64() >= rule.as_i64(),
            "maximum" => value.as_i64() <= rule.as_i64(),
            "items" => {
                value
                    .as_array()
                    .into_iter()
                    .flatten()
                    .try_for_each(|item| conforms(item, rule))?;
                true
            }
            "additionalProperties" => {
                for (name, field) in value.as_object().into_iter().flatten() {
                    let described = schema["properties"].get(name).unwrap_or(rule);
                    conforms(field, described).map_err(|cause| format!("{name}: {cause}"))?;
                }
                true
            }
            "properties" => schema.get("additionalProperties").is_some(),
            other => other == "description",
        };
        if !holds {
            return Err(format!("{value} breaks {keyword}: {rule}"));
        }
    }
    Ok(())
}

fn has_type(value: &Value, name: &Value) -> bool {
    match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => name == "number" || name == "integer" && !number.is_f64(),
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    }
}

/// Each operation's method, path and parameters.
fn operations() -> impl Iterator<Item = (String, &'static str, Vec<&'static Value>)> {
    DOCUMENT["paths"]
        .as_object()
        .unwrap()
        .iter()
        .flat_map(|(path, item)| {
            item.as_object().unwrap().iter().map(|(method, operation)| {
                let parameters = operation["parameters"].as_array().into_iter().flatten();
                (
                    method.to_uppercase(),
                    path.as_str(),
                    parameters.map(resolved).collect(),
                )
            })
        })
}

#[test]
fn the_document_has_exactly_the_routes_and_their_parameters() {
    let documented = operations().map(|(method, path, parameters)| {
        let names = parameters
            .iter()
            .map(|parameter| parameter["name"].as_str().unwrap());
        (method, path, names.collect::<BTreeSet<_>>())
    });
    let routes = restante::admin::ROUTES.iter();
    let served = routes.map(|route| {
        (
            route.method.to_owned(),
            route.path,
            route.parameters().collect(),
        )
    });
    let served: BTreeSet<_> = served
        .chain(["/healthz", "/livez", "/readyz"].map(|path| ("GET".into(), path, BTreeSet::new())))
        .collect();
    let documented: BTreeSet<_> = documented.collect();
    let differences: Vec<_> = documented.symmetric_difference(&served).collect();
    assert!(differences.is_empty(), "{differences:?}");
}

#[test]
fn the_broker_serves_the_document_and_takes_every_documented_choice() {
    let (broker, api) = start();
    assert_eq!(api.get("openapi.json"), *DOCUMENT);
    check(
        "GET",
        "/healthz",
        &Value::Null,
        200,
        &serde_json::from_str(&api.raw("GET", "/healthz", "").body).unwrap(),
    );
    api.durable("orders", "billing", "");
    api.send("orders", 0..2);
    let mut client = Client::connect(broker.address, &[]);
    client.subscribe("/topic/orders", &[]);
    client.subscribe("/queue/work", &[]);
    for (method, path, parameters) in operations() {
        for parameter in parameters {
            for choice in parameter["schema"]["enum"].as_array().into_iter().flatten() {
                let path = path.strip_prefix("/api/v1/").unwrap();
                api.act(&format!(
                    "{method} {path}?{}={}",
                    text(&parameter["name"]),
                    text(choice)
                ));
            }
        }
    }
}

#[test]
fn the_schema_check_notices_a_wrong_a_missing_and_an_extra_field() {
    let schema = json!({ "$ref": "#/components/schemas/Acknowledged" });
    assert_eq!(conforms(&json!({ "acknowledged": 1 }), &schema), Ok(()));
    for wrong in [
        json!({ "acknowledged": "1" }),
        json!({}),
        json!({ "acknowledged": 1, "more": 2 }),
    ] {
        assert!(conforms(&wrong, &schema).is_err(), "{wrong}");
    }
}

#[test]
fn a_mistake_in_a_request_is_named() {
    let (_broker, api) = start();
    for (request, body, cause) in [
        (
            "GET topics?serch=a",
            Value::Null,
            "unknown parameter \"serch\"",
        ),
        ("GET topics?limit=1&limit=2", Value::Null, "twice"),
        ("GET topics?limit=1001", Value::Null, "from 1 to 1000"),
        ("GET topics?sort=colour", Value::Null, "sort is one of name"),
        ("GET topics?order=up", Value::Null, "asc or desc"),
        ("GET topics?next=%ff", Value::Null, "previous page"),
        ("GET durables?active=maybe", Value::Null, "active"),
        ("GET topic", Value::Null, "name is missing"),
        (
            "POST topics",
            json!({ "title": "a" }),
            "unknown field `title`",
        ),
        ("POST topics", json!({ "name": "" }), "empty"),
        ("POST topics", json!({ "name": "a.*" }), "wildcard"),
        ("POST topics", json!({ "name": "a,b" }), "has no `,`"),
        (
            "POST topics",
            json!({ "name": "a".repeat(1025) }),
            "the limit is 1024",
        ),
        (
            "POST topics",
            json!({ "name": "a", "properties": { "maxmsgs": "many" } }),
            "not a count",
        ),
        (
            "POST queues",
            json!({ "name": "a", "properties": { "retain_for": "1h" } }),
            "property of topics",
        ),
        (
            "POST durables",
            json!({ "name": "a", "topic": "queue://a" }),
            "needs a topic",
        ),
        (
            "POST durables",
            json!({ "name": "a", "topic": "a", "selector": "n >" }),
            "invalid selector",
        ),
        (
            "POST topic/messages?name=a",
            json!({ "priority": 10 }),
            "priority",
        ),
        ("POST topic/messages?name=a", json!({ "count": 0 }), "count"),
        (
            "POST topic/messages?name=a",
            json!({ "body": "!", "encoding": "base64" }),
            "Base64",
        ),
    ] {
        api.refuses(request, body, 400, cause);
    }
    api.shows(
        "overview",
        json!({ "topics": 0, "queues": 0, "durables": 0 }),
    );
    assert_eq!(api.raw("GET", "/api/v1/nothing", "").code, 404);
    assert!(
        api.raw("PUT", "/api/v1/topics", "")
            .head
            .contains("Allow: GET, HEAD, POST")
    );
}
