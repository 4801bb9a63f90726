//! What operators can ask of the broker over HTTP. No sockets, no files.

mod exchange;

use serde_json::json;

pub use exchange::{Request, Response, Status};

use crate::broker::Broker;
use crate::message::Timestamp;

pub enum Answer {
    Ready(Response),
    /// The work takes more than one slice of the loop.
    Later(Box<dyn Task>),
}

/// Work that is advanced once a turn until it has a response.
pub trait Task: Send {
    /// Does about a millisecond's work.
    fn advance(&mut self, broker: &mut Broker, now: Timestamp) -> Option<Response>;
}

pub fn answer(request: &Request<'_>, broker: &mut Broker) -> Answer {
    Answer::Ready(match (request.path, request.method) {
        ("/healthz", "GET") => health(&broker.problems()),
        ("/api/v1/openapi.json", "GET") => Response::new(
            Status::OK,
            "application/json",
            include_bytes!("openapi.json"),
        ),
        ("/healthz", _) => Response::error(Status::METHOD_NOT_ALLOWED, "use GET or HEAD")
            .with_header("Allow", "GET, HEAD"),
        _ => Response::error(Status::NOT_FOUND, "there is nothing at this path"),
    })
}

fn health(problems: &[String]) -> Response {
    let (status, word) = match problems {
        [] => (Status::OK, "healthy"),
        _ => (Status::SERVICE_UNAVAILABLE, "unhealthy"),
    };
    Response::json(status, &json!({ "status": word, "problems": problems }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_problem_fails_the_health_check_and_is_named() {
        let response = health(&["\"disk\" full".to_owned()]);
        assert_eq!(response.status, Status::SERVICE_UNAVAILABLE);
        assert_eq!(
            serde_json::from_slice::<serde_json::Value>(&response.body).unwrap(),
            json!({ "status": "unhealthy", "problems": ["\"disk\" full"] })
        );
    }
}
