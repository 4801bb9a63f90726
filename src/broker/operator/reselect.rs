//! Changing a durable's selector or owner, while it keeps its backlog.

use super::{Denial, Job, Slice};
use crate::broker::subscriptions::{self, Filter, catch_up, durables};
use crate::store::catalog::Conversion;
use crate::store::{CursorId, Need, Seq, SubscriptionId};

/// The old selector first sees all that is stored, so the new one applies only to later messages.
pub struct SelectorChange {
    id: SubscriptionId,
    selector: Option<String>,
    /// The cursors that the old selector has yet to catch up on, before the last look at them all.
    behind: Vec<CursorId>,
}

impl Slice<'_> {
    pub fn change_selector(
        &self,
        id: SubscriptionId,
        selector: Option<String>,
    ) -> Result<SelectorChange, Denial> {
        let selector = selector.filter(|text| !text.trim().is_empty());
        Filter::new(selector.as_deref(), Conversion::Undecided, None)?;
        self.require_offline(id)?;
        Ok(SelectorChange {
            id,
            selector,
            behind: self.broker.core.store.cursors_of(id).collect(),
        })
    }

    /// Without an owner, the durable belongs to the next user who attaches to it.
    pub fn change_owner(
        &mut self,
        id: SubscriptionId,
        owner: Option<String>,
    ) -> Result<(), Denial> {
        self.require_offline(id)?;
        if let Some(unknown) = owner
            .as_ref()
            .filter(|name| self.broker.logins.users().account(name).is_none())
        {
            return Err(Denial::Missing(format!("there is no user {unknown:?}")));
        }
        let core = &mut self.broker.core;
        core.make_room(durables::room_to_redefine(core, id), Need::MovingData)?;
        durables::change(core, id, |durable| durable.owner = owner);
        Ok(())
    }
}

impl Job for SelectorChange {
    type Output = Result<(), Denial>;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Self::Output> {
        let core = &mut slice.broker.core;
        while let Some(cursor) = self.behind.last().copied() {
            catch_up(core, cursor, Seq::MAX, &mut slice.budget)
                .is_done()
                .then(|| self.behind.pop())?;
        }
        self.behind = core.store.cursors_of(self.id).collect();
        self.behind
            .retain(|cursor| !catch_up(core, *cursor, Seq::MAX, &mut slice.budget).is_done());
        self.behind.is_empty().then(|| self.apply(slice))
    }
}

impl SelectorChange {
    fn apply(&mut self, slice: &mut Slice<'_>) -> Result<(), Denial> {
        slice.require_offline(self.id)?;
        let core = &mut slice.broker.core;
        subscriptions::durable(&core.store, self.id)
            .ok_or_else(|| Denial::Missing("it no longer exists".into()))?;
        core.make_room(
            durables::room_to_redefine(core, self.id) * 2,
            Need::MovingData,
        )?;
        let selected_through = Some(core.store.last_stamp());
        durables::change(core, self.id, |durable| {
            durable.selector = self.selector.take();
            durable.selected_through = selected_through;
        });
        Ok(())
    }
}
