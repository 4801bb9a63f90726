//! The routes for reloading the configuration, and for backups.

use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};

use super::call::{Call, invalid};
use super::task::{Answer, Outcome, after, done, reply};
use super::{Response, Status};
use crate::broker::operator::{Access, BackupRead, Job, Reloaded, Slice};

/// The most that one request for a backup's file gives.
pub const BACKUP_CHUNK_BYTES: usize = 1 << 20;

/// The server reads the files, and sends the outcome here.
pub type ReloadRequest = Sender<Result<Reloaded, String>>;

struct AwaitedReload(Receiver<Result<Reloaded, String>>);

impl Job for AwaitedReload {
    type Output = Result<Reloaded, String>;

    fn advance(&mut self, _: &mut Slice<'_>) -> Option<Self::Output> {
        match self.0.try_recv() {
            Ok(outcome) => Some(outcome),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => Some(Err("the broker is stopping".into())),
        }
    }
}

pub fn reload(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    call.operator.require_everything(Access::Admin)?;
    let (request, outcome) = channel();
    call.shared.reload_requests.borrow_mut().push_back(request);
    after(AwaitedReload(outcome), slice, |outcome, _| {
        reply(&outcome.map_err(|cause| {
            Response::error(Status::CONFLICT, &format!("{cause}; nothing was changed"))
        })?)
    })
}

pub fn begin_backup(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    after(slice.begin_backup(&call.operator)?, slice, |backup, _| {
        reply(&backup)
    })
}

pub fn read_backup(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    call.operator.require_everything(Access::Admin)?;
    let offset = call.parsed::<u32>("offset")?.unwrap_or(0) as usize;
    let length = call
        .parsed("length")?
        .unwrap_or(BACKUP_CHUNK_BYTES)
        .min(BACKUP_CHUNK_BYTES);
    let read = BackupRead {
        id: backup_id(call)?,
        file: call.required("name")?.into(),
        bytes: offset..offset + length,
    };
    after(read, slice, |bytes, _| {
        let bytes = bytes?
            .ok_or_else(|| Response::error(Status::NOT_FOUND, "the backup has no such file"))?;
        Ok(Answer::Ready(Response::new(
            Status::OK,
            "application/octet-stream",
            bytes,
        )))
    })
}

pub fn finish_backup(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    slice.finish_backup(&call.operator, backup_id(call)?)?;
    done()
}

pub fn open_links(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    slice.open_links(&call.operator)?;
    done()
}

fn backup_id(call: &Call) -> Result<u64, Response> {
    call.parsed("id")?
        .ok_or_else(|| invalid("the parameter id is missing"))
}
