//! The probes, which need no login.

use serde_json::json;

use super::{Response, Status};
use crate::broker::Broker;

/// `None` if the path is no probe's.
pub fn probe(path: &str, broker: &Broker) -> Option<Response> {
    Some(match path {
        "/livez" => Response::json(Status::OK, &json!({ "status": "alive" })),
        // Whatever else is wrong, consumers can be served, and they are the cure for a full disk.
        "/readyz" => Response::json(Status::OK, &json!({ "status": "ready" })),
        "/healthz" => {
            // Without users there are no secrets.
            let anyone = broker.config().users.is_empty().then(Default::default);
            let problems: Vec<_> = broker
                .problems(anyone.as_ref())
                .into_iter()
                .map(|it| it.text)
                .collect();
            let (status, word) = if problems.is_empty() {
                (Status::OK, "healthy")
            } else {
                (Status::SERVICE_UNAVAILABLE, "unhealthy")
            };
            Response::json(status, &json!({ "status": word, "problems": problems }))
        }
        _ => return None,
    })
}

/// What a broker answers while another one serves its store.
pub fn standby_response(path: &str) -> Response {
    let status = if path == "/livez" {
        Status::OK
    } else {
        Status::SERVICE_UNAVAILABLE
    };
    Response::json(
        status,
        &json!({ "status": "standby", "error": "this broker is a standby, and another one serves" }),
    )
}
