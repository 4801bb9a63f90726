//! Local and XA transactions.

use super::Answer;
use super::connection::Connection;
use crate::broker::{self, Refusal, RefusalKind, Vote};
use crate::message::Xid;
use crate::protocol::Context;
use crate::protocol::openwire::codec::*;

const XA_OK: i32 = 0;
const XA_RDONLY: i32 = 3;

/// The broker's name for the transaction last mentioned, kept so that the messages of an XA
/// transaction do not each allocate one.
pub struct TransactionName(broker::TransactionId);

impl Default for TransactionName {
    fn default() -> Self {
        Self(broker::TransactionId::Local(0))
    }
}

impl TransactionName {
    pub fn set(&mut self, id: &TransactionId<'_>) -> &broker::TransactionId {
        match (id, &mut self.0) {
            (TransactionId::Local(id), name) => {
                *name = broker::TransactionId::Local(id.value.cast_unsigned());
            }
            (TransactionId::Xa(id), broker::TransactionId::Xa(xid)) => {
                xid.format = id.format;
                id.global.clone_into(&mut xid.global);
                id.branch.clone_into(&mut xid.branch);
            }
            (TransactionId::Xa(id), name) => {
                *name = broker::TransactionId::Xa(Xid {
                    format: id.format,
                    global: id.global.to_vec(),
                    branch: id.branch.to_vec(),
                });
            }
        }
        &self.0
    }
}

impl Connection {
    pub fn transact(
        &mut self,
        info: &TransactionInfo<'_>,
        context: &mut Context<'_>,
    ) -> Result<Answer, Refusal> {
        use TransactionOperation::*;
        self.has_used_xa |= matches!(info.transaction, Some(TransactionId::Xa(_)));
        let client = &mut context.client;
        let id = info.transaction.as_ref().map(|id| self.transaction.set(id));
        Ok(match (info.operation, id) {
            (Recover, _) => Answer::Prepared(client.recover()?),
            (_, None) => return Err(RefusalKind::Invalid.because("the transaction id is missing")),
            (Begin, Some(id)) => client.begin(id)?.into(),
            // The client only wants to know that what it sent before has arrived.
            (End, Some(id)) => client.end_transaction(id).into(),
            (Prepare, Some(id)) => Answer::Vote(match client.prepare(id)? {
                Vote::Prepared => XA_OK,
                Vote::ReadOnly => XA_RDONLY,
            }),
            (CommitOnePhase | CommitTwoPhase, Some(id)) => client.commit(id)?.into(),
            (Rollback | Forget, Some(id)) => client.rollback(id)?.into(),
        })
    }

    /// A refusal that nobody waits for, inside a transaction, is reported by failing the commit.
    pub fn defer_to_commit(
        &mut self,
        header: Header,
        transaction: Option<&TransactionId<'_>>,
        outcome: Result<(), Refusal>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        match (outcome, transaction) {
            (Err(refusal), Some(id)) if !header.response_required => {
                let id = self.transaction.set(id);
                context.client.fail_transaction(id, &refusal);
                Ok(())
            }
            (outcome, _) => outcome,
        }
    }
}
