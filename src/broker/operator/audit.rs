//! An operator's part in the audit trail: adding to it, and reading it.

use serde::Serialize;

use super::{Operator, Report, Slice};
use crate::broker::audit::{self, AuditEntry, AuditKind};
use crate::broker::{Broker, Refusal};

#[derive(Serialize)]
pub struct AuditReport {
    pub id: u64,
    #[serde(flatten)]
    pub entry: AuditEntry,
}

impl Report for AuditReport {
    type Progress = ();

    fn next_id(broker: &Broker, from: u64) -> Option<u64> {
        audit::id_from(&broker.core.store, from)
    }

    fn describe(broker: &Broker, operator: &Operator, id: u64) -> Option<Self> {
        let entry = audit::entry(&broker.core.store, id).filter(|_| operator.sees_everything())?;
        Some(Self { id, entry })
    }
}

/// A change that an operator has asked for, and whose entry waits for its outcome.
pub struct AuditedChange(u64, AuditEntry);

impl AuditedChange {
    /// For a change whose object shows only when it is done.
    pub fn add_to_object(&mut self, detail: &str) {
        let object = &mut self.1.object;
        if !object.is_empty() && !detail.is_empty() {
            object.push_str(": ");
        }
        object.push_str(detail);
    }
}

impl Slice<'_> {
    pub fn begin_change(
        &mut self,
        operator: &Operator,
        action: &str,
        object: &str,
    ) -> AuditedChange {
        let mut entry = AuditEntry::new(
            AuditKind::Operator,
            operator.user(),
            operator.peer,
            action,
            object,
        );
        AuditedChange(audit::begin(&mut self.broker.core, &mut entry), entry)
    }

    /// The outcome is how many messages were affected, or why the change failed.
    pub fn finish_change(
        &mut self,
        AuditedChange(id, mut entry): AuditedChange,
        outcome: Result<Option<u64>, String>,
    ) {
        match outcome {
            Ok(count) => entry.count = count,
            Err(error) => entry.error = Some(error),
        }
        audit::finish(&mut self.broker.core, id, entry);
    }

    /// Takes back the entry of a change that was refused for lack of a right, and so never began.
    pub fn withdraw_change(&mut self, AuditedChange(id, _): AuditedChange) {
        audit::withdraw(&mut self.broker.core, id);
    }

    pub fn note_refusal(&mut self, operator: &Operator, refusal: &Refusal) {
        audit::note_refusal(
            &mut self.broker.core,
            operator.user(),
            operator.peer,
            refusal,
        );
    }
}
