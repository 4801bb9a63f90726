//! The broker's part in a backup: it names a consistent set of files, and keeps them until they are
//! read.

use std::ops::Range;
use std::task::Poll;

use serde::Serialize;

use super::{Access, Denial, Job, Operator, Slice};
use crate::broker::{Broker, Refusal, links};
use crate::message::Timestamp;
use crate::store::catalog::Namespace;
use crate::store::{BackupFile, Need, Revision, Room};

const LAST_BACKUP: &str = "last_backup";
const STORE_ID: &str = "store_id";

/// As a job, it ends once all that it covers is durable, so that a crash cannot change those bytes.
#[derive(Default, Serialize)]
pub struct Backup {
    /// It is text, because it outgrows the whole numbers of JavaScript.
    id: String,
    /// It is the same in every backup of one store.
    store: String,
    started_at: Timestamp,
    files: Vec<BackupFile>,
    #[serde(skip)]
    covers: Revision,
}

impl Job for Backup {
    type Output = Self;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Self> {
        (slice.broker.core.store.durable_revision() >= self.covers).then(|| std::mem::take(self))
    }
}

/// Gives the bytes, or `None` if there is no such file.
pub struct BackupRead {
    pub id: u64,
    pub file: String,
    pub bytes: Range<usize>,
}

impl Job for BackupRead {
    type Output = Result<Option<Vec<u8>>, Denial>;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Self::Output> {
        let core = &mut slice.broker.core;
        if !core.store.renew_backup(self.id, core.now.mono) {
            return Some(Err(ended()));
        }
        match core.store.read_for_backup(&self.file, self.bytes.clone()) {
            Ok(Poll::Pending) => None,
            Ok(Poll::Ready(bytes)) => Some(Ok(bytes)),
            Err(error) => Some(Err(Denial::Conflict(error.to_string()))),
        }
    }
}

impl Slice<'_> {
    /// It takes the place of any backup that is under way.
    pub fn begin_backup(&mut self, operator: &Operator) -> Result<Backup, Denial> {
        operator.require_everything(Access::Admin)?;
        let core = &mut self.broker.core;
        if core.config.data.is_none() {
            return Err(Denial::Conflict(
                "this broker keeps nothing on disk, so there is nothing to back up".into(),
            ));
        }
        let id = crate::random::number();
        let stored = core.store.attribute(Namespace::Broker, STORE_ID);
        let store = stored.map_or(id.to_le_bytes().into(), <[u8]>::to_vec);
        core.store
            .set_attribute(Namespace::Broker, STORE_ID, Some(&store));
        let files = core
            .store
            .begin_backup(id, core.now.mono)
            .map_err(|error| Denial::Conflict(error.to_string()))?;
        let covers = core.flush.strict_fence(core.store.revision());
        Ok(Backup {
            id: id.to_string(),
            store: hex::encode(store),
            started_at: core.now.wall,
            files,
            covers,
        })
    }

    pub fn finish_backup(&mut self, operator: &Operator, id: u64) -> Result<(), Denial> {
        operator.require_everything(Access::Admin)?;
        let core = &mut self.broker.core;
        core.store
            .renew_backup(id, core.now.mono)
            .then_some(())
            .ok_or_else(ended)?;
        core.store.end_backup();
        if core.make_room(Room::RECORD, Need::MovingData).is_ok() {
            core.store.set_attribute(
                Namespace::Broker,
                LAST_BACKUP,
                Some(&core.now.wall.0.to_le_bytes()),
            );
        }
        Ok(())
    }

    /// Lets the links of a store that was restored from a backup connect.
    pub fn open_links(&mut self, operator: &Operator) -> Result<(), Refusal> {
        operator.require_everything(Access::Admin)?;
        links::set_held(&mut self.broker.core, false);
        Ok(())
    }
}

impl Broker {
    /// When the last backup was completed.
    pub fn last_backup(&self) -> Option<Timestamp> {
        let stored = self.core.store.attribute(Namespace::Broker, LAST_BACKUP)?;
        Some(Timestamp(u64::from_le_bytes(*stored.first_chunk()?)))
    }
}

fn ended() -> Denial {
    Denial::Conflict("the backup has ended: another was started, it paused for too long, the disk was full, or the broker restarted".into())
}
