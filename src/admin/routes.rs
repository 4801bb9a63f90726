//! Which handler serves which method and path. `openapi.json` describes each.

use super::call::Call;
use super::task::{Answer, Outcome};
use super::{
    Response, Status, audit, backlogs, clients, destinations, durables, history, import, links,
    maintenance, messages, metrics, overview, policies, routing, send, sessions, set_aside,
};
use crate::broker::operator::Slice;

pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    parameters: &'static [&'static [&'static str]],
    pub takes_body: bool,
    handler: fn(&Call, &mut Slice<'_>) -> Outcome,
}

impl Route {
    /// Those that its query may have.
    pub fn parameters(&self) -> impl Iterator<Item = &'static str> + Clone {
        self.parameters.iter().copied().flatten().copied()
    }
}

const LISTING: &[&str] = &["limit", "next", "search", "sort", "order"];
const BROWSING: &[&str] = &["limit", "next", "selector", "exact"];
const NAME: &[&str] = &["name"];
const DURABLE: &[&str] = &["client_id", "name", "unrestricted"];
const READING: &[&str] = &["topic", "queue", "connection"];

const ID: &[&str] = &["id"];
const XID: &[&str] = &["xid"];
const REF: &[&str] = &["ref"];
const DRY_RUN: &[&str] = &["dry_run"];
const REMOVING: &[&str] = &["dry_run", "at_most"];

/// A route that ends in `json` reads the fields of its body. Any other refuses every field.
macro_rules! routes {
    ($($method:ident $path:literal $parameters:tt $handler:path $(, $json:ident)?;)*) => {
        &[$(Route {
            method: stringify!($method),
            path: $path,
            parameters: &$parameters,
            takes_body: !stringify!($($json)?).is_empty(),
            handler: $handler,
        }),*]
    };
}

pub static ROUTES: &[Route] = routes! {
    GET "/metrics" [] metrics::scrape;
    GET "/api/v1/openapi.json" [] describe;
    GET "/api/v1/overview" [] overview::totals;
    GET "/api/v1/store" [LISTING] overview::holders;
    POST "/api/v1/store/acknowledge-damage" [] overview::acknowledge_damage;
    GET "/api/v1/trace" [ID] messages::trace;
    POST "/api/v1/dead-letters/replay" [DRY_RUN, &["queue"]] backlogs::replay, json;
    GET "/api/v1/history" [] history::show;
    GET "/api/v1/audit" [LISTING] audit::list;
    POST "/api/v1/session" [] sessions::log_in;
    DELETE "/api/v1/session" [] sessions::log_out;
    POST "/api/v1/reload" [] maintenance::reload;
    POST "/api/v1/backup" [] maintenance::begin_backup;
    GET "/api/v1/backup/file" [ID, NAME, &["offset", "length"]] maintenance::read_backup;
    POST "/api/v1/backup/finish" [ID] maintenance::finish_backup;

    GET "/api/v1/policies" [LISTING] policies::list;
    PATCH "/api/v1/policy" [&["pattern"]] policies::change, json;
    GET "/api/v1/routes" [LISTING] routing::list;
    POST "/api/v1/routes" [] routing::create, json;
    DELETE "/api/v1/route" [&["from", "to"]] routing::delete;

    GET "/api/v1/topics" [LISTING, &["pattern"]] destinations::list;
    POST "/api/v1/topics" [] destinations::create, json;
    GET "/api/v1/topic" [NAME] destinations::show;
    GET "/api/v1/topic/history" [NAME] history::show;
    PATCH "/api/v1/topic" [NAME] destinations::set_properties, json;
    DELETE "/api/v1/topic" [NAME, REMOVING] destinations::delete;
    POST "/api/v1/topic/purge" [NAME, REMOVING] backlogs::purge;
    POST "/api/v1/topic/messages" [NAME] send::send, json;
    GET "/api/v1/topic/messages" [NAME, BROWSING] messages::browse;
    GET "/api/v1/topic/message" [NAME, REF] messages::fetch;
    GET "/api/v1/topic/message/body" [NAME, REF] messages::download;
    POST "/api/v1/topic/messages/delete" [NAME, DRY_RUN] backlogs::delete_messages, json;
    POST "/api/v1/topic/messages/move" [NAME, DRY_RUN] backlogs::move_messages, json;
    POST "/api/v1/topic/messages/copy" [NAME, DRY_RUN] backlogs::copy_messages, json;

    GET "/api/v1/queues" [LISTING, &["pattern", "holds_dead_letters"]] destinations::list;
    POST "/api/v1/queues" [] destinations::create, json;
    GET "/api/v1/queue" [NAME] destinations::show;
    GET "/api/v1/queue/history" [NAME] history::show;
    POST "/api/v1/queue/import" [NAME] import::import, json;
    PATCH "/api/v1/queue" [NAME] destinations::set_properties, json;
    DELETE "/api/v1/queue" [NAME, REMOVING] destinations::delete;
    POST "/api/v1/queue/purge" [NAME, REMOVING] backlogs::purge;
    POST "/api/v1/queue/messages" [NAME] send::send, json;
    GET "/api/v1/queue/messages" [NAME, BROWSING] messages::browse;
    GET "/api/v1/queue/message" [NAME, REF] messages::fetch;
    GET "/api/v1/queue/message/body" [NAME, REF] messages::download;
    POST "/api/v1/queue/messages/delete" [NAME, DRY_RUN] backlogs::delete_messages, json;
    POST "/api/v1/queue/messages/move" [NAME, DRY_RUN] backlogs::move_messages, json;
    POST "/api/v1/queue/messages/copy" [NAME, DRY_RUN] backlogs::copy_messages, json;

    GET "/api/v1/durables" [LISTING, &["pattern", "topic", "name", "client_id", "active"]] durables::list;
    POST "/api/v1/durables" [] durables::create, json;
    GET "/api/v1/durable" [DURABLE] durables::show;
    PATCH "/api/v1/durable" [DURABLE] durables::change, json;
    GET "/api/v1/durable/history" [DURABLE] history::show;
    POST "/api/v1/durable/import" [DURABLE] import::import, json;
    DELETE "/api/v1/durable" [DURABLE, REMOVING] durables::delete;
    POST "/api/v1/durable/purge" [DURABLE, REMOVING] backlogs::purge;
    POST "/api/v1/durable/pause" [DURABLE] durables::pause;
    POST "/api/v1/durable/resume" [DURABLE] durables::resume;
    POST "/api/v1/durable/rewind" [DURABLE, DRY_RUN] durables::rewind, json;
    GET "/api/v1/durable/messages" [DURABLE, BROWSING] messages::browse;
    GET "/api/v1/durable/message" [DURABLE, REF] messages::fetch;
    GET "/api/v1/durable/message/body" [DURABLE, REF] messages::download;
    POST "/api/v1/durable/messages/delete" [DURABLE, DRY_RUN] backlogs::delete_messages, json;
    POST "/api/v1/durable/messages/move" [DURABLE, DRY_RUN] backlogs::move_messages, json;
    POST "/api/v1/durable/messages/copy" [DURABLE, DRY_RUN] backlogs::copy_messages, json;

    GET "/api/v1/set-asides" [LISTING] set_aside::list;
    GET "/api/v1/set-aside" [ID] set_aside::show;
    DELETE "/api/v1/set-aside" [ID, REMOVING] set_aside::delete;
    POST "/api/v1/set-aside/restore" [ID] set_aside::restore;
    GET "/api/v1/set-aside/messages" [ID, BROWSING] messages::browse;
    GET "/api/v1/set-aside/message" [ID, REF] messages::fetch;
    GET "/api/v1/set-aside/message/body" [ID, REF] messages::download;
    POST "/api/v1/set-aside/messages/delete" [ID, DRY_RUN] backlogs::delete_messages, json;
    POST "/api/v1/set-aside/messages/move" [ID, DRY_RUN] backlogs::move_messages, json;
    POST "/api/v1/set-aside/messages/copy" [ID, DRY_RUN] backlogs::copy_messages, json;

    GET "/api/v1/subscribers" [LISTING, READING] clients::list_subscribers;
    GET "/api/v1/consumers" [LISTING, READING] clients::list_consumers;
    GET "/api/v1/connections" [LISTING] clients::list_connections;
    GET "/api/v1/connection" [ID, &["connected_since"]] clients::show_connection;
    DELETE "/api/v1/connection" [ID, &["connected_since"]] clients::close_connection;
    GET "/api/v1/links" [LISTING] links::list;
    POST "/api/v1/links/open" [] maintenance::open_links;
    GET "/api/v1/transactions" [LISTING] clients::list_transactions;
    POST "/api/v1/transaction/commit" [XID] clients::commit;
    POST "/api/v1/transaction/rollback" [XID] clients::roll_back;
    GET "/api/v1/transaction/messages" [XID, BROWSING] messages::browse;
    GET "/api/v1/transaction/message" [XID, REF] messages::fetch;
    GET "/api/v1/transaction/message/body" [XID, REF] messages::download;
};

pub fn follow(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let at_path = || ROUTES.iter().filter(|route| route.path == call.path);
    if let Some(route) = at_path().find(|route| route.method == call.method) {
        call.check_parameters(route.parameters())?;
        if !route.takes_body {
            call.check_no_body()?;
        }
        return audit::recorded(call, slice, route.handler);
    }
    let methods: Vec<_> = at_path().map(|route| route.method).collect();
    if methods.is_empty() {
        return Err(Response::error(
            Status::NOT_FOUND,
            "there is nothing at this path",
        ));
    }
    Err(wrong_method(&methods))
}

pub fn wrong_method(methods: &[&str]) -> Response {
    let allowed = methods.join(", ").replace("GET", "GET, HEAD");
    let refusal = Response::error(
        Status::METHOD_NOT_ALLOWED,
        &format!("this path takes {allowed}"),
    );
    refusal.with_header("Allow", allowed)
}

fn describe(_: &Call, _: &mut Slice<'_>) -> Outcome {
    let document = include_bytes!("openapi.json");
    Ok(Answer::Ready(Response::new(
        Status::OK,
        "application/json",
        document,
    )))
}
