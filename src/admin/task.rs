//! Answers that take more than one turn of the loop, and the broker's refusals as responses.

use serde::Serialize;
use serde_json::json;

use super::{Response, Status};
use crate::broker::operator::{Denial, Job, Report, Slice};
use crate::broker::{Refusal, RefusalKind};

pub enum Answer {
    Ready(Response),
    /// To be resumed in the next turn.
    Later(Task),
    /// Its password is being checked, after which the request is to be made again. Until then it
    /// stays in its connection's buffer, where the limit on buffered bytes counts it.
    NotYet,
}

pub type Task = Box<dyn FnOnce(&mut Slice<'_>) -> Outcome + Send>;

pub type Outcome = Result<Answer, Response>;

/// Runs the job, a slice a turn, and goes on with `then`.
pub fn after<J: Job>(
    mut job: J,
    slice: &mut Slice<'_>,
    then: impl FnOnce(J::Output, &mut Slice<'_>) -> Outcome + Send + 'static,
) -> Outcome {
    match job.advance(slice) {
        Some(output) => then(output, slice),
        None => Ok(Answer::Later(Box::new(|slice| after(job, slice, then)))),
    }
}

pub fn reply(value: &impl Serialize) -> Outcome {
    Ok(Answer::Ready(Response::json(Status::OK, value)))
}

pub fn done() -> Outcome {
    reply(&json!({}))
}

/// Answers with the report, once it is counted.
pub fn show<R: Report>(report: Option<R>, status: Status, slice: &mut Slice<'_>) -> Outcome {
    count(report, slice, move |report| {
        Ok(Answer::Ready(Response::json(status, &report)))
    })
}

pub fn count<R: Report>(
    report: Option<R>,
    slice: &mut Slice<'_>,
    then: impl FnOnce(R) -> Outcome + Send + 'static,
) -> Outcome {
    let report = report
        .ok_or_else(|| Response::error(Status::NOT_FOUND, "it does not exist, or no longer"))?;
    after(
        Counting(Some(report), R::Progress::default()),
        slice,
        |report, _| then(report),
    )
}

struct Counting<R: Report>(Option<R>, R::Progress);

impl<R: Report> Job for Counting<R> {
    type Output = R;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<R> {
        self.0
            .take_if(|report| report.count(&mut self.1, &mut slice.view()).is_done())
    }
}

impl From<Refusal> for Response {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.kind {
            RefusalKind::Security => Status::FORBIDDEN,
            RefusalKind::NoRoom => Status::SERVICE_UNAVAILABLE,
            RefusalKind::UnknownTransaction => Status::NOT_FOUND,
            RefusalKind::IllegalState | RefusalKind::InUse | RefusalKind::RolledBack => {
                Status::CONFLICT
            }
            RefusalKind::InvalidClientId
            | RefusalKind::InvalidDestination
            | RefusalKind::InvalidSelector
            | RefusalKind::Invalid => Status::BAD_REQUEST,
        };
        Self::error(status, &refusal.reason)
    }
}

impl From<Denial> for Response {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Missing(reason) => Self::error(Status::NOT_FOUND, &reason),
            Denial::Conflict(reason) => Self::error(Status::CONFLICT, &reason),
            Denial::Refused(refusal) => refusal.into(),
        }
    }
}
