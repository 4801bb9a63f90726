//! The web console's files, compiled into the binary as they are written.

use super::{Response, Status};

/// Pairs each name with that file's contents.
macro_rules! files {
    ($($name:literal,)*) => {
        &[$(($name, include_bytes!($name)),)*]
    };
}

/// Served under `/console/`. `core/types.js` is not among them: only the type checker reads it.
const FILES: &[(&str, &[u8])] = files![
    "actions/destinations.js",
    "actions/durables.js",
    "actions/maintenance.js",
    "actions/messages.js",
    "actions/properties.js",
    "actions/purge.js",
    "actions/replay.js",
    "actions/send.js",
    "core/address.js",
    "core/api.js",
    "core/dom.js",
    "core/format.js",
    "core/readings.js",
    "core/visit.js",
    "frame.js",
    "icon.svg",
    "main.js",
    "pages/audit.js",
    "pages/connections.js",
    "pages/dead-letters.js",
    "pages/destination.js",
    "pages/destinations.js",
    "pages/durable.js",
    "pages/links.js",
    "pages/login.js",
    "pages/message.js",
    "pages/overview.js",
    "pages/refused.js",
    "pages/routing.js",
    "pages/set-asides.js",
    "pages/store.js",
    "pages/subscribers.js",
    "pages/trace.js",
    "pages/transactions.js",
    "routes.js",
    "styles/controls.css",
    "styles/data.css",
    "styles/layout.css",
    "styles/theme.css",
    "widgets/body.js",
    "widgets/charts.js",
    "widgets/counts.js",
    "widgets/dialog.js",
    "widgets/fields.js",
    "widgets/links.js",
    "widgets/listing.js",
    "widgets/messages.js",
    "widgets/pager.js",
    "widgets/parts.js",
    "widgets/search.js",
    "widgets/states.js",
    "widgets/subscriptions.js",
    "widgets/table.js",
    "widgets/theme.js",
    "widgets/toast.js",
];

/// The console's file at this path, if it has one.
pub fn asset(path: &str) -> Option<Response> {
    if path == "/" {
        let page = include_bytes!("index.html");
        return Some(Response::new(Status::OK, "text/html; charset=utf-8", page));
    }
    let wanted = path.strip_prefix("/console/")?;
    let &(name, contents) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let content_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some(Response::new(Status::OK, content_type, contents))
}
