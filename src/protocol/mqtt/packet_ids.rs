//! The packet ids of deliveries. A QoS 2 receiver knows a repeat by its id alone, so a stored
//! session notes which message each id stands for, and then that it has been released.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::codec::*;
use super::reason;
use crate::broker::{AckKind, ConsumerId, Selection, Tag};
use crate::protocol::Context;
use crate::store::Stamp;

const NOTE_PREFIX: &str = "out ";
/// An id stays reserved if its message has expired or been purged. With more notes than this at a
/// reconnection, QoS 1 ids are forgotten and QoS 2 ids get PUBREL.
const MAX_RESERVED: usize = 30_000;

/// Names a delivery across connections: its message, and its subscription by a hash of the filter.
pub type DeliveryKey = (Stamp, u32);

/// The note of an id that has been released is empty.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Note {
    key: DeliveryKey,
    qos: u8,
}

pub struct InFlight {
    pub key: DeliveryKey,
    pub qos: u8,
    pub origin: Origin,
}

pub enum Origin {
    Delivery(ConsumerId, Tag),
    /// On its ack, `position` is stored under `note`, so that the next connection resumes after it.
    Retained {
        note: String,
        position: Vec<u8>,
    },
}

impl Origin {
    pub fn is_retained(&self) -> bool {
        matches!(self, Self::Retained { .. })
    }
}

enum Use {
    /// An earlier connection sent the message, and the broker has yet to deliver it again.
    Reserved,
    Sent {
        message: InFlight,
        is_noted: bool,
    },
    /// It awaits PUBCOMP.
    Released,
}

pub struct PacketIds {
    uses: BTreeMap<u16, Use>,
    reserved: BTreeMap<DeliveryKey, (u16, u8)>,
    last: u16,
    max_in_flight: usize,
    retained_in_flight: usize,
}

impl PacketIds {
    /// Sends PUBREL again for the ids that await PUBCOMP.
    pub fn restore(
        max_in_flight: usize,
        notes: &[(String, Vec<u8>)],
        context: &mut Context<'_>,
    ) -> Self {
        let mut ids = Self {
            uses: BTreeMap::new(),
            reserved: BTreeMap::new(),
            last: 0,
            max_in_flight,
            retained_in_flight: 0,
        };
        let own: BTreeMap<u16, _> = notes
            .iter()
            .filter_map(|(name, value)| {
                Some((name.strip_prefix(NOTE_PREFIX)?.parse().ok()?, value))
            })
            .collect();
        let is_crowded = own.len() > MAX_RESERVED;
        for (id, value) in own {
            match postcard::from_bytes::<Note>(value) {
                Ok(Note { key, qos }) if !is_crowded => {
                    ids.reserved.insert(key, (id, qos));
                    ids.uses.insert(id, Use::Reserved);
                }
                Ok(Note { qos: 1, .. }) => context.client.set_note(&note_name(id), None),
                _ => {
                    ids.uses.insert(id, Use::Released);
                    write_packet(&mut context.output.bytes, PUBREL, &[&id.to_be_bytes()]);
                }
            }
        }
        ids
    }

    pub fn has_room(&self) -> bool {
        self.uses.len() - self.reserved.len() < self.max_in_flight
    }

    pub fn has_retained_in_flight(&self) -> bool {
        self.retained_in_flight > 0
    }

    /// The id and the QoS with which an earlier connection sent this delivery.
    pub fn reserved_for(&self, key: DeliveryKey) -> Option<(u16, u8)> {
        self.reserved.get(&key).copied()
    }

    /// There is always one, since the reserved ids and those in flight are both bounded.
    pub fn next_free(&mut self) -> u16 {
        loop {
            self.last = self.last.checked_add(1).unwrap_or(1);
            if !self.uses.contains_key(&self.last) {
                return self.last;
            }
        }
    }

    pub fn mark_sent(&mut self, id: u16, message: InFlight) {
        let is_noted = self.reserved.remove(&message.key).is_some();
        self.retained_in_flight += usize::from(message.origin.is_retained());
        self.uses.insert(id, Use::Sent { message, is_noted });
    }

    /// Notes in the session which message the id stands for.
    pub fn save(&mut self, id: u16, context: &mut Context<'_>) {
        if let Some(Use::Sent {
            message,
            is_noted: is_noted @ false,
        }) = self.uses.get_mut(&id)
        {
            let note = postcard::to_stdvec(&Note {
                key: message.key,
                qos: message.qos,
            })
            .expect("a note has a fixed size");
            context.client.set_note(&note_name(id), Some(&note));
            *is_noted = true;
        }
    }

    pub fn save_all(&mut self, context: &mut Context<'_>) {
        Vec::from_iter(self.uses.keys().copied())
            .into_iter()
            .for_each(|id| self.save(id, context));
    }

    /// Takes a PUBACK, a PUBREC or a PUBCOMP. One that fits nothing in flight settles nothing.
    pub fn acknowledge(
        &mut self,
        kind: u8,
        id: u16,
        code: u8,
        is_v5: bool,
        context: &mut Context<'_>,
    ) {
        let (release, has_failed) = (
            |out: &mut Vec<u8>, code: &[u8]| write_packet(out, PUBREL, &[&id.to_be_bytes(), code]),
            code >= reason::UNSPECIFIED,
        );
        match (kind, self.uses.get(&id)) {
            (
                PUBACK,
                Some(Use::Sent {
                    message: InFlight { qos: 1, .. },
                    ..
                }),
            ) => self.settle(id, code, false, context),
            (
                PUBREC,
                Some(Use::Sent {
                    message: InFlight { qos: 2, .. },
                    ..
                }),
            ) => {
                self.settle(id, code, !has_failed, context);
                if !has_failed {
                    release(&mut context.output.bytes, &[]);
                }
            }
            (PUBREC, Some(Use::Released)) => release(&mut context.output.bytes, &[]),
            (PUBREC, None) if !has_failed => release(
                &mut context.output.bytes,
                if is_v5 {
                    &[reason::UNKNOWN_PACKET_ID]
                } else {
                    &[]
                },
            ),
            (PUBCOMP, Some(Use::Released)) => {
                self.uses.remove(&id);
                context.client.set_note(&note_name(id), None);
            }
            _ => {}
        }
    }

    /// A message that the client has refused becomes a dead letter.
    fn settle(&mut self, id: u16, code: u8, is_released: bool, context: &mut Context<'_>) {
        let Some(Use::Sent { message, is_noted }) = self.uses.remove(&id) else {
            return;
        };
        self.uses.extend(is_released.then_some((id, Use::Released)));
        self.retained_in_flight -= usize::from(message.origin.is_retained());
        let cause = (code >= reason::UNSPECIFIED)
            .then(|| format!("an MQTT client refused the message with reason {code:#04x}"));
        let kind = cause
            .as_deref()
            .map_or(AckKind::Consumed, |cause| AckKind::Poison { cause });
        let settle = |client: &mut crate::broker::Client<'_>| match &message.origin {
            Origin::Delivery(consumer, tag) => {
                let _else_it_comes_again =
                    client.acknowledge(*consumer, Selection::One(*tag), kind, None);
            }
            Origin::Retained { note, position } => client.set_note(note, Some(position)),
        };
        if !is_noted {
            return settle(&mut context.client);
        }
        context.client.together(|client| {
            settle(client);
            client.set_note(&note_name(id), is_released.then_some(&[]));
        });
    }
}

fn note_name(id: u16) -> String {
    format!("{NOTE_PREFIX}{id}")
}
