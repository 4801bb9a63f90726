//! Selectors and `noLocal`, and the scan that applies them for subscribers who are not reading.

use std::rc::Rc;

use crate::broker::connections::CONNECTION_BITS;
use crate::broker::upkeep::Budget;
use crate::broker::{Broker, Refusal, RefusalKind};
use crate::message::{Address, Message};
use crate::selector::Selector;
use crate::store::{Cause, Change, CursorId, Seq, Stored, SubscriptionId};

/// Whose messages `noLocal` keeps out, as a publisher's digest.
#[derive(Clone, Copy)]
pub enum Local {
    Connection(u64),
    /// A durable outlives its connections, so it goes by their client ID.
    Client(u64),
    /// Whatever came from another broker. For a forwarder this is a guess, and its link decides.
    Forwarded,
}

pub struct Filter {
    selector: Option<Selector>,
    local: Option<Local>,
    /// What one evaluation takes from a budget.
    cost: usize,
}

impl Filter {
    /// `None` if it would admit everything.
    pub fn new(
        selector: Option<&str>,
        converts_text: bool,
        local: Option<Local>,
    ) -> Result<Option<Rc<Self>>, Refusal> {
        let cost = selector.map_or(0, |text| text.len() / 64);
        let selector = selector
            .map(|text| Selector::parse(text, converts_text))
            .transpose();
        let selector =
            selector.map_err(|error| RefusalKind::InvalidSelector.because(error.to_string()))?;
        Ok((selector.is_some() || local.is_some()).then(|| {
            Rc::new(Self {
                selector,
                local,
                cost,
            })
        }))
    }

    pub fn for_forwarder() -> Rc<Self> {
        Rc::new(Self {
            selector: None,
            local: Some(Local::Forwarded),
            cost: 0,
        })
    }

    pub fn cost(&self) -> usize {
        self.cost
    }

    /// The selector alone: `noLocal` means nothing on a queue.
    pub fn selects(
        &self,
        message: &Message<'_>,
        kept_in: Option<Address<&str>>,
        redeliveries: u32,
    ) -> bool {
        self.selector
            .as_ref()
            .is_none_or(|selector| selector.matches(message, kept_in, redeliveries))
    }

    pub fn admits(&self, message: &Message<'_>, kept_in: Option<Address<&str>>) -> bool {
        let is_local = match self.local {
            Some(Local::Connection(digest)) => message.publisher == digest,
            Some(Local::Client(digest)) => message.publisher & !CONNECTION_BITS == digest,
            Some(Local::Forwarded) => message.forwarded_by.is_some(),
            None => false,
        };
        !is_local && self.selects(message, kept_in, 0)
    }
}

impl Broker {
    pub(in crate::broker) fn add_filter(
        &mut self,
        subscription: SubscriptionId,
        filter: Option<Rc<Filter>>,
    ) {
        let Some(filter) = filter else {
            return;
        };
        self.filters.insert(subscription, filter);
        for id in self.store.state().destinations_of(subscription) {
            if let Some(destination) = self.destinations.get_mut(id) {
                destination.filtered.insert(subscription);
                self.chores.request_scan(id);
            }
        }
    }

    /// Settles what the cursor's filter keeps out. Returns whether it got to the end of the lane.
    pub(in crate::broker) fn scan(&mut self, id: CursorId, budget: &mut Budget) -> bool {
        let Some(filter) = self.filters.get(&id.subscription).cloned() else {
            return true;
        };
        let Some(mut from) = self
            .store
            .state()
            .cursors
            .get(&id)
            .map(|cursor| cursor.scanned)
        else {
            return true;
        };
        budget.spend(1);
        let is_complete = loop {
            let Some((cursor, lane)) = self.store.state().cursor(id) else {
                return true;
            };
            let Some(seq) = cursor.next_waiting(lane, from) else {
                from = lane.end;
                break true;
            };
            if budget.is_spent() {
                break false;
            }
            from = seq.next();
            if let Some(stored) = self.store.fetch(id.lane, seq) {
                budget.spend_on(&stored);
                self.apply_filter(&filter, id, &stored, budget);
            }
        };
        self.store.note_scanned(id, from);
        is_complete
    }

    /// For a message that dispatch reaches before the scan does. Returns whether it is owed.
    pub(super) fn passes_filter(
        &mut self,
        id: CursorId,
        stored: &Stored,
        budget: &mut Budget,
    ) -> bool {
        let seq: Seq = stored.entry.seq;
        let is_unscanned = |_: &&Rc<Filter>| {
            self.store
                .state()
                .cursors
                .get(&id)
                .is_some_and(|cursor| cursor.scanned <= seq)
        };
        let Some(filter) = self
            .filters
            .get(&id.subscription)
            .filter(is_unscanned)
            .cloned()
        else {
            return true;
        };
        self.store.note_scanned(id, seq.next());
        self.store.load(stored) && self.apply_filter(&filter, id, stored, budget)
    }

    fn apply_filter(
        &mut self,
        filter: &Filter,
        id: CursorId,
        loaded: &Stored,
        budget: &mut Budget,
    ) -> bool {
        budget.spend(filter.cost);
        // A dead letter that is replayed to this subscription has passed its filter before.
        let is_owed = |message: Message<'_>| {
            message.bound_for.is_some()
                || match filter.local {
                    Some(Local::Forwarded) => !self.stays_here(id, &message),
                    _ => filter.admits(&message, self.address_of(id.lane.destination())),
                }
        };
        let is_owed = self.store.message(loaded).is_none_or(is_owed);
        if !is_owed {
            self.store
                .move_cursor(id, Change::Settled(Cause::Filtered), loaded.entry.extent());
        }
        is_owed
    }
}
