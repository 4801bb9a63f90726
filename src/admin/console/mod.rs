//! The console's assets.

use super::{Response, Status};

pub fn asset(path: &str) -> Option<Response> {
    let text = b"Restante's HTTP API is described at /api/v1/openapi.json\n";
    (path == "/").then(|| Response::new(Status::OK, "text/plain; charset=utf-8", text))
}
