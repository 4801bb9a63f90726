//! A model of ActiveMQ's clients, of the network and of a subscription, around one queue of
//! unacknowledged deliveries. Messages are numbers.

use std::collections::{BTreeSet, VecDeque};

use super::tests::delivery;
use super::{Unacked, UnackedQueue};
use crate::broker::{Order, Range, Seen, Selection, Tag};
use crate::store::Stamp;

const MESSAGES: u64 = 60;
const MAX_REDELIVERIES: u32 = 2;
const STEPS: usize = 2500;

/// What the client does with a message that its application has failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnFailure {
    /// The application fails none.
    Never,
    /// It hands the whole batch over again, and nothing else until then.
    Block,
    /// It leaves the message out of acks that it sends by itself, as with dups-ok on a topic.
    Forget,
}

#[derive(Clone, Copy, Debug)]
pub struct Traits {
    pub sorts: bool,
    /// How many priorities the messages have.
    pub priorities: u8,
    pub on_failure: OnFailure,
    pub reconnects: bool,
    pub is_transacted: bool,
}

#[derive(Clone, Copy)]
struct Prefetched {
    number: u64,
    /// The connection that it came through.
    connection: u32,
    failures: u32,
    /// The client has already checked it for being a duplicate.
    is_checked: bool,
}

#[derive(Clone, Copy)]
enum Ack {
    Consumed,
    Poison,
    Received,
    Retried,
}

pub struct Model {
    traits: Traits,
    random: fastrand::Rng,
    priorities: Vec<u8>,
    prefetch: usize,
    connection: u32,

    queue: UnackedQueue,
    last_tag: u64,
    waiting: BTreeSet<u64>,
    /// What other consumers hold.
    elsewhere: BTreeSet<u64>,
    delivered: BTreeSet<u64>,
    to_client: VecDeque<u64>,
    to_broker: VecDeque<(Ack, Vec<Prefetched>)>,

    buffer: VecDeque<Prefetched>,
    batch: Vec<Prefetched>,
    failed: VecDeque<Vec<Prefetched>>,
    /// What the client would take for a duplicate.
    audit: BTreeSet<u64>,
    /// The application has acknowledged these.
    done: BTreeSet<u64>,
    /// The broker has settled these as consumed, although the application has not.
    pub lost: Vec<u64>,
}

impl Model {
    /// Runs for long enough that the application has had all that it can get.
    pub fn run(traits: Traits, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let priorities = (0..=MESSAGES).map(|_| random.u8(..traits.priorities));
        let mut model = Self {
            traits,
            priorities: priorities.collect(),
            prefetch: random.usize(1..30),
            random,
            connection: 0,
            queue: UnackedQueue::default(),
            last_tag: 0,
            waiting: (1..=MESSAGES).collect(),
            elsewhere: BTreeSet::new(),
            delivered: BTreeSet::new(),
            to_client: VecDeque::new(),
            to_broker: VecDeque::new(),
            buffer: VecDeque::new(),
            batch: Vec::new(),
            failed: VecDeque::new(),
            audit: BTreeSet::new(),
            done: BTreeSet::new(),
            lost: Vec::new(),
        };
        for _ in 0..STEPS {
            match model.random.u8(..100) {
                0..25 => model.dispatch(),
                25..48 => model.arrive(),
                48..70 => model.consume(),
                70..76 if traits.on_failure != OnFailure::Forget => model.acknowledge(),
                76..95 => model.read_ack(),
                95..98 => model.redeliver(),
                98 if traits.reconnects && model.random.bool() => model.reconnect(),
                _ => {}
            }
        }
        model
    }

    pub fn pending(&self) -> usize {
        self.waiting.len() + self.queue.len()
    }

    fn dispatch(&mut self) {
        if self.queue.unreceived() >= self.queue.window(self.prefetch as u32) {
            return;
        }
        let Some(number) = self.waiting.pop_first() else {
            return;
        };
        let is_repeat = !self.delivered.insert(number);
        if self.traits.reconnects && self.random.u8(..4) == 0 {
            self.elsewhere.insert(number);
            return;
        }
        self.last_tag += 1;
        self.queue.push(Unacked {
            tag: Tag(self.last_tag),
            is_repeat,
            ..delivery(number, self.priorities[number as usize])
        });
        self.to_client.push_back(number);
    }

    fn read_ack(&mut self) {
        let Some((kind, batch)) = self.to_broker.pop_front() else {
            return;
        };
        let last = batch[batch.len() - 1];
        let range = Range {
            first: Some(Stamp(batch[0].number)),
            last: Stamp(last.number),
            count: batch.len(),
            order: match (kind, self.traits.is_transacted, self.traits.sorts) {
                (Ack::Consumed, true, true) => Order::Blocking,
                (Ack::Consumed, true, false) => Order::AsSent,
                _ => Order::Unknown,
            },
            may_be_stale: last.connection != self.connection,
        };
        let (selection, mut released) = (Selection::Range(range), Vec::new());
        match kind {
            Ack::Consumed => {
                self.queue
                    .release_consumed(selection, self.prefetch as u32, &mut released);
                self.settle(&released);
            }
            Ack::Poison => self.queue.release(selection, &mut released),
            Ack::Received => self.queue.mark_received(selection),
            Ack::Retried => self.queue.mark_retried(selection),
        }
    }

    fn settle(&mut self, released: &[Unacked]) {
        let numbers = released.iter().map(|it| it.stamp.0);
        self.lost
            .extend(numbers.filter(|it| !self.done.contains(it)));
    }

    /// The client keeps the batches that it is to redeliver, and outside a transaction the ack that
    /// it was sending.
    fn reconnect(&mut self) {
        let released = self.queue.release_at_close();
        self.settle(&released);
        let held = self.queue.take_all(Seen::All);
        self.waiting.extend(held.iter().map(|it| it.stamp.0));
        self.waiting.append(&mut self.elsewhere);
        self.queue = UnackedQueue::new(true);
        self.connection += 1;
        self.to_client.clear();
        let resent = self.to_broker.pop_back();
        self.to_broker = VecDeque::from_iter(resent.filter(|_| !self.traits.is_transacted));
        for message in self.buffer.drain(..) {
            self.audit.remove(&message.number);
        }
        if self.traits.on_failure != OnFailure::Forget {
            for message in self.batch.drain(..) {
                self.audit.remove(&message.number);
            }
        }
    }

    fn arrive(&mut self) {
        self.buffer
            .extend(self.to_client.pop_front().map(|number| Prefetched {
                number,
                connection: self.connection,
                failures: 0,
                is_checked: false,
            }));
    }

    fn consume(&mut self) {
        let is_blocked = !self.failed.is_empty();
        if self.traits.sorts {
            let rank = |it: &Prefetched| std::cmp::Reverse(self.priorities[it.number as usize]);
            self.buffer.make_contiguous().sort_by_key(rank);
        }
        if let Some(message) = self.buffer.pop_front_if(|_| !is_blocked) {
            self.hand_over(message);
        }
    }

    fn hand_over(&mut self, mut message: Prefetched) {
        if !message.is_checked && !self.audit.insert(message.number) {
            return self.send(Ack::Poison, &[message]);
        }
        message.is_checked = true;
        let fails = self.traits.on_failure != OnFailure::Never && self.random.u8(..8) == 0;
        if self.traits.on_failure == OnFailure::Forget {
            self.batch.extend(Some(message).filter(|_| !fails));
            if 2 * self.batch.len() >= self.prefetch {
                self.acknowledge();
            }
            return;
        }
        self.batch.push(message);
        if fails {
            self.recover();
        } else if self.batch.len().is_multiple_of(self.prefetch.div_ceil(2)) {
            let unreported = self.batch[self.batch.len() - self.prefetch.div_ceil(2)..].to_vec();
            self.send(Ack::Received, &unreported);
        }
    }

    fn recover(&mut self) {
        let mut batch = std::mem::take(&mut self.batch);
        for message in &mut batch {
            message.failures += 1;
            self.audit.remove(&message.number);
        }
        match batch[batch.len() - 1].failures {
            1 => {}
            2..=MAX_REDELIVERIES => self.send(Ack::Retried, &batch),
            _ => return self.send(Ack::Poison, &batch),
        }
        self.failed.push_back(batch);
    }

    fn redeliver(&mut self) {
        let Some(batch) = self.failed.pop_front() else {
            return;
        };
        // The session's thread may already have the next message in hand.
        let overtaker = self.buffer.pop_front_if(|_| self.random.u8(..8) == 0);
        for message in batch.into_iter().rev() {
            self.buffer.push_front(message);
        }
        if let Some(message) = overtaker {
            self.hand_over(message);
        }
    }

    fn acknowledge(&mut self) {
        let batch = std::mem::take(&mut self.batch);
        if !batch.is_empty() {
            self.done.extend(batch.iter().map(|it| it.number));
            self.send(Ack::Consumed, &batch);
        }
    }

    fn send(&mut self, kind: Ack, batch: &[Prefetched]) {
        self.to_broker.push_back((kind, batch.to_vec()));
    }
}
