//! Which handler serves which method and path. `openapi.json` describes each.

use super::call::Call;
use super::task::{Answer, Outcome};
use super::{
    Response, Status, clients, console, destinations, durables, links, messages, metrics, overview,
    send,
};
use crate::broker::operator::Slice;

pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    parameters: &'static [&'static [&'static str]],
    handler: fn(&Call, &mut Slice<'_>) -> Outcome,
}

impl Route {
    /// Those that its query may have.
    pub fn parameters(&self) -> impl Iterator<Item = &'static str> + Clone {
        self.parameters.iter().copied().flatten().copied()
    }
}

const LISTING: &[&str] = &["limit", "next", "search", "sort", "order"];
const BROWSING: &[&str] = &["limit", "next", "selector"];
const NAME: &[&str] = &["name"];
const DURABLE: &[&str] = &["client_id", "name", "unrestricted"];
const READING: &[&str] = &["topic", "queue", "connection"];

macro_rules! routes {
    ($($method:ident $path:literal $parameters:tt $handler:path;)*) => {
        &[$(Route { method: stringify!($method), path: $path, parameters: &$parameters, handler: $handler }),*]
    };
}

pub static ROUTES: &[Route] = routes! {
    GET "/metrics" [] metrics::scrape;
    GET "/api/v1/openapi.json" [] describe;
    GET "/api/v1/overview" [] overview::totals;
    GET "/api/v1/store" [LISTING] overview::holders;
    GET "/api/v1/trace" [&["id"]] messages::trace;
    POST "/api/v1/dead-letters/replay" [] messages::replay;

    GET "/api/v1/topics" [LISTING, &["pattern"]] destinations::list;
    POST "/api/v1/topics" [] destinations::create;
    GET "/api/v1/topic" [NAME] destinations::show;
    PATCH "/api/v1/topic" [NAME] destinations::set_properties;
    DELETE "/api/v1/topic" [NAME] destinations::delete;
    POST "/api/v1/topic/purge" [NAME] destinations::purge;
    POST "/api/v1/topic/messages" [NAME] send::send;
    GET "/api/v1/topic/messages" [NAME, BROWSING] destinations::browse;
    GET "/api/v1/topic/message" [NAME, &["ref"]] destinations::fetch;

    GET "/api/v1/queues" [LISTING, &["pattern"]] destinations::list;
    POST "/api/v1/queues" [] destinations::create;
    GET "/api/v1/queue" [NAME] destinations::show;
    PATCH "/api/v1/queue" [NAME] destinations::set_properties;
    DELETE "/api/v1/queue" [NAME] destinations::delete;
    POST "/api/v1/queue/purge" [NAME] destinations::purge;
    POST "/api/v1/queue/messages" [NAME] send::send;
    GET "/api/v1/queue/messages" [NAME, BROWSING] destinations::browse;
    GET "/api/v1/queue/message" [NAME, &["ref"]] destinations::fetch;

    GET "/api/v1/durables" [LISTING, &["pattern", "topic", "name", "client_id", "active"]] durables::list;
    POST "/api/v1/durables" [] durables::create;
    GET "/api/v1/durable" [DURABLE] durables::show;
    DELETE "/api/v1/durable" [DURABLE] durables::delete;
    POST "/api/v1/durable/purge" [DURABLE] durables::purge;
    POST "/api/v1/durable/pause" [DURABLE] durables::pause;
    POST "/api/v1/durable/resume" [DURABLE] durables::resume;
    POST "/api/v1/durable/rewind" [DURABLE] durables::rewind;
    GET "/api/v1/durable/messages" [DURABLE, BROWSING] durables::browse;
    GET "/api/v1/durable/message" [DURABLE, &["ref"]] durables::fetch;

    GET "/api/v1/subscribers" [LISTING, READING] clients::list_subscribers;
    GET "/api/v1/consumers" [LISTING, READING] clients::list_consumers;
    GET "/api/v1/connections" [LISTING] clients::list_connections;
    GET "/api/v1/connection" [&["id"]] clients::show_connection;
    DELETE "/api/v1/connection" [&["id"]] clients::close_connection;
    GET "/api/v1/links" [LISTING] links::list;
    GET "/api/v1/transactions" [LISTING] clients::list_transactions;
    POST "/api/v1/transaction/commit" [&["xid"]] clients::commit;
    POST "/api/v1/transaction/rollback" [&["xid"]] clients::roll_back;
};

pub fn follow(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let at_path = || ROUTES.iter().filter(|route| route.path == call.path);
    if let Some(route) = at_path().find(|route| route.method == call.method) {
        call.check_parameters(route.parameters())?;
        return (route.handler)(call, slice);
    }
    let mut methods: Vec<_> = at_path().map(|route| route.method).collect();
    match console::asset(call.path) {
        Some(asset) if call.method == "GET" => return Ok(Answer::Ready(asset)),
        asset if asset.is_some() || call.path == "/healthz" => methods.push("GET"),
        _ if methods.is_empty() => {
            return Err(Response::error(
                Status::NOT_FOUND,
                "there is nothing at this path",
            ));
        }
        _ => {}
    }
    let allowed = methods.join(", ").replace("GET", "GET, HEAD");
    let refusal = Response::error(
        Status::METHOD_NOT_ALLOWED,
        &format!("this path takes {allowed}"),
    );
    Err(refusal.with_header("Allow", allowed))
}

fn describe(_: &Call, _: &mut Slice<'_>) -> Outcome {
    let document = include_bytes!("openapi.json");
    Ok(Answer::Ready(Response::new(
        Status::OK,
        "application/json",
        document,
    )))
}
