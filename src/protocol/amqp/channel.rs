//! What AMQP calls a session: its links, its window of frames, and its unsettled deliveries.
//!
//! The broker uses the peer's own numbers for channels and handles.

use std::collections::{BTreeMap, VecDeque};

use super::codec::*;
use super::error::Error;
use crate::broker::{ConsumerId, ConsumerSpec, Tag};
use crate::message::Address;

/// The broker's own window is in effect unlimited, since credit bounds what a peer may send.
const WINDOW: u32 = i32::MAX as u32;

pub struct Link {
    pub role: Role,
    pub delivery_count: u32,
    pub credit: u32,
    /// The temporary destination that was made for it, and ends with it.
    pub temporary: Option<Address>,
}

pub enum Role {
    Producer(Producer),
    Consumer(Consumer),
    /// The broker has detached it, and waits for the peer to.
    Detached,
}

#[derive(Default)]
pub struct Producer {
    pub target: Target,
    pub partial: Option<PartialTransfer>,
    /// How many of its messages wait for room. It gets no new credit meanwhile.
    pub deferred: usize,
}

#[derive(Default)]
pub enum Target {
    Fixed(Address),
    /// Each message names its destination.
    #[default]
    Relay,
    /// It has the ids of its open transactions.
    Coordinator(Vec<u64>),
}

/// What the first frame of a delivery says.
#[derive(Clone, Copy)]
pub struct TransferHead {
    pub delivery_id: u32,
    pub is_settled: bool,
    pub transaction: Option<u64>,
}

pub struct PartialTransfer {
    pub head: TransferHead,
    /// It is `None` once the message is over the limit, and is thrown away as it arrives.
    pub payload: Option<Vec<u8>>,
}

pub struct Consumer {
    pub source: ConsumerSource,
    /// The durable that a closing detach deletes, and whether it is global.
    pub durable: Option<(String, bool)>,
    pub is_presettled: bool,
    pub is_draining: bool,
}

pub enum ConsumerSource {
    Open(ConsumerId),
    /// The link has looked a durable up, and reads it only once it gets credit.
    LookedUp(Box<ConsumerSpec>),
}

/// What waits for the peer's window to open.
enum Queued {
    Transfer(Vec<u8>),
    /// It takes no window, but has to follow the transfers.
    Frame(Vec<u8>),
    Flow(u32),
}

pub struct Channel {
    pub number: u16,
    pub links: BTreeMap<u32, Link>,
    pub next_incoming_id: u32,
    next_outgoing_id: u32,
    /// How many more transfer frames the peer takes.
    window: u32,
    queued: VecDeque<Queued>,
    /// Delivery ids are the lower half of this count.
    pub deliveries: u64,
    pub unsettled: BTreeMap<u64, (ConsumerId, Tag)>,
}

impl Channel {
    /// Answers the peer's `begin`.
    pub fn begin(number: u16, next_incoming_id: u32, window: u32, out: &mut Vec<u8>) -> Self {
        write_frame(out, number, BEGIN, |fields| {
            _ = fields.ushort(number).uint(0).uint(WINDOW).uint(WINDOW)
        });
        Self {
            number,
            links: BTreeMap::new(),
            next_incoming_id,
            next_outgoing_id: 0,
            window,
            queued: VecDeque::new(),
            deliveries: 0,
            unsettled: BTreeMap::new(),
        }
    }

    pub fn link(&mut self, handle: Item<'_>) -> Result<(u32, &mut Link), Error> {
        let found = handle
            .uint()
            .and_then(|handle| Some((handle, self.links.get_mut(&handle)?)));
        found.ok_or_else(|| Error::new("amqp:session:unattached-handle", "no link has this handle"))
    }

    pub fn is_blocked(&self) -> bool {
        !self.queued.is_empty()
    }

    /// Takes the window from a flow, and sends what has waited for it.
    pub fn set_window(&mut self, next_expected: u32, size: u32, out: &mut Vec<u8>) {
        self.window = size.saturating_sub(self.next_outgoing_id.wrapping_sub(next_expected));
        while let Some(next) = self.queued.pop_front() {
            match next {
                Queued::Transfer(_) if self.window == 0 => return self.queued.push_front(next),
                Queued::Transfer(frame) => {
                    self.count_transfer();
                    out.extend(frame);
                }
                Queued::Frame(frame) => out.extend(frame),
                Queued::Flow(handle) => self.write_flow(Some(handle), out),
            }
        }
    }

    /// `out` ends with a transfer frame from `start` on, which is taken back if it has to wait.
    pub fn send_transfer(&mut self, out: &mut Vec<u8>, start: usize) {
        if self.window == 0 || self.is_blocked() {
            self.queued
                .push_back(Queued::Transfer(out.split_off(start)));
        } else {
            self.count_transfer();
        }
    }

    pub fn write_detach(
        &mut self,
        handle: u32,
        is_closed: bool,
        error: Option<&Error>,
        out: &mut Vec<u8>,
    ) {
        let start = out.len();
        write_frame(out, self.number, DETACH, |fields| {
            _ = fields
                .uint(handle)
                .bool(is_closed)
                .optional(error, Error::write)
        });
        if self.is_blocked() {
            self.queued.push_back(Queued::Frame(out.split_off(start)));
        }
    }

    /// A consumer's count of deliveries includes those that still wait, so its flow follows them.
    pub fn send_flow_after_transfers(&mut self, handle: u32, out: &mut Vec<u8>) {
        match self.queued.back() {
            None => self.write_flow(Some(handle), out),
            Some(_)
                if self
                    .queued
                    .iter()
                    .any(|it| matches!(it, Queued::Flow(of) if *of == handle)) => {}
            Some(_) => self.queued.push_back(Queued::Flow(handle)),
        }
    }

    pub fn write_flow(&self, handle: Option<u32>, out: &mut Vec<u8>) {
        write_frame(out, self.number, FLOW, |fields| {
            fields
                .uint(self.next_incoming_id)
                .uint(WINDOW)
                .uint(self.next_outgoing_id)
                .uint(WINDOW);
            if let Some((handle, link)) =
                handle.and_then(|handle| self.links.get_key_value(&handle))
            {
                let is_draining =
                    matches!(&link.role, Role::Consumer(consumer) if consumer.is_draining);
                fields
                    .uint(*handle)
                    .uint(link.delivery_count)
                    .uint(link.credit)
                    .null()
                    .bool(is_draining);
            }
        });
    }

    fn count_transfer(&mut self) {
        self.window -= 1;
        self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
    }
}
