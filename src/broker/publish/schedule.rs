//! Delayed delivery. A scheduled message waits in a private lane, where it blocks no cursor.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::broker::upkeep::{Budget, Chore, RETRY_WHEN_FULL};
use crate::broker::{Broker, Refusal, RefusalKind};
use crate::message::{Address, Message, Properties, Timestamp, Value};
use crate::store::catalog::{Destination, Subscription};
use crate::store::{CursorId, DestinationId, Seq, SubscriptionId};
use crate::time::Now;

const DELAY_PROPERTY: &str = "AMQ_SCHEDULED_DELAY";
/// Starts the names of all of ActiveMQ's scheduling properties.
const SCHEDULING_PREFIX: &str = "AMQ_SCHEDULE";
/// How many of the soonest messages are kept in order on the heap.
const MAX_SOONEST: usize = 1 << 16;

type Appointment = (Timestamp, Seq);

#[derive(Default)]
pub struct Schedule {
    cursor: Option<CursorId>,
    /// Unless a search is under way, every appointment before `cutoff`.
    soonest: BTreeSet<Appointment>,
    cutoff: Option<Appointment>,
    /// Where the search through the lane for the soonest goes on.
    search_from: Option<Seq>,
}

impl Schedule {
    fn add(&mut self, appointment: Appointment) {
        if self.cutoff.is_none_or(|cutoff| appointment < cutoff) {
            self.soonest.insert(appointment);
            if self.soonest.len() > MAX_SOONEST {
                self.cutoff = self.soonest.pop_last();
            }
        }
    }
}

/// Refuses the scheduling properties that would have an effect which the broker does not give them.
pub fn delay_of(message: &Message<'_>) -> Result<Option<Duration>, Refusal> {
    let mut delay = None;
    for (name, value) in message
        .properties
        .iter()
        .filter(|(name, _)| name.starts_with(SCHEDULING_PREFIX))
    {
        let text = if value == Value::Null {
            String::new()
        } else {
            value.to_string()
        };
        if matches!(text.trim(), "" | "0") {
            continue;
        }
        if name != DELAY_PROPERTY {
            let reason = format!(
                "{name} is not supported: of the scheduling properties, only {DELAY_PROPERTY} is"
            );
            return Err(RefusalKind::Invalid.because(reason));
        }
        let millis = text.trim().parse().map_err(|_| {
            RefusalKind::Invalid.because(format!(
                "{DELAY_PROPERTY} has to be a whole number of milliseconds, 0 or more"
            ))
        })?;
        delay = Some(Duration::from_millis(millis));
    }
    Ok(delay)
}

impl Broker {
    pub(in crate::broker) fn restore_schedule(
        &mut self,
        subscription: SubscriptionId,
        home: DestinationId,
    ) {
        let cursor = Some(CursorId {
            lane: home.main_lane(),
            subscription,
        });
        self.publishing.schedule = Schedule {
            cursor,
            search_from: Some(Seq(0)),
            ..Schedule::default()
        };
    }

    /// The time to live starts when the delay ends.
    pub(super) fn schedule(
        &mut self,
        to: Address<&str>,
        message: &Message<'_>,
        delay: Duration,
        now: Now,
    ) {
        let cursor = *self.publishing.schedule.cursor.get_or_insert_with(|| {
            let home = self.store.create_destination(&Destination::Private, &[]);
            let subscription = self
                .store
                .create_subscription(&Subscription::Schedule, &[home]);
            CursorId {
                lane: home.main_lane(),
                subscription,
            }
        });
        let properties = message.properties.changed(&[(DELAY_PROPERTY, None)]);
        let kept = Message {
            bound_for: Some(to),
            expires: message.expires.map(|expires| expires.after(delay)),
            properties: Properties(&properties),
            ..*message
        };
        let due = now.wall.after(delay);
        let seq = self.store.append(cursor.lane, &kept, Some(due), now.wall);
        self.publishing.schedule.add((due, seq));
        self.chores.by(Chore::PublishScheduled, now.moment_of(due));
    }

    pub(in crate::broker) fn publish_scheduled(&mut self, budget: &mut Budget, now: Now) {
        let Some(cursor) = self.publishing.schedule.cursor else {
            return;
        };
        while !budget.is_spent() {
            let schedule = &mut self.publishing.schedule;
            if schedule.soonest.is_empty() && schedule.cutoff.take().is_some() {
                schedule.search_from = Some(Seq(0));
            }
            match (schedule.search_from, schedule.soonest.first().copied()) {
                (Some(from), _) => self.search_schedule(cursor, from, budget),
                (None, Some((due, seq))) if due <= now.wall => {
                    self.publishing.schedule.soonest.pop_first();
                    if !self.move_kept(cursor, seq, false, budget, now) {
                        // Behind the others that are due, which may be small enough to fit.
                        let retry = now.wall.after(RETRY_WHEN_FULL);
                        self.publishing.schedule.add((retry, seq));
                        return self
                            .chores
                            .by(Chore::PublishScheduled, now.moment_of(retry));
                    }
                }
                (None, Some((due, _))) => {
                    return self.chores.by(Chore::PublishScheduled, now.moment_of(due));
                }
                (None, None) => return,
            }
        }
        self.chores.soon(Chore::PublishScheduled);
    }

    fn search_schedule(&mut self, id: CursorId, from: Seq, budget: &mut Budget) {
        budget.spend(1);
        let next = self
            .store
            .state()
            .cursor(id)
            .and_then(|(cursor, lane)| cursor.next_owed(lane, from));
        self.publishing.schedule.search_from = next.map(Seq::next);
        if let Some(stored) = next.and_then(|seq| self.store.locate(id.lane, seq)) {
            self.publishing
                .schedule
                .add((stored.entry.due, stored.entry.seq));
        }
    }
}
