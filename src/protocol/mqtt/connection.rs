//! A client that has logged in, and the routing of its packets.

use std::time::Duration;

use super::codec::*;
use super::connect::{Connect, session_expiry};
use super::inbound::Inbound;
use super::message::Terms;
use super::outbound::Outbound;
use super::packet_ids::PacketIds;
use super::reason::{self, Reason};
use super::subscriptions::Subscriptions;
use crate::broker::{ClientDigest, Completion, OpenedSession};
use crate::protocol::{Context, OutputPosition};

/// With this reason a client that leaves asks for its will all the same.
const WITH_WILL: u8 = 0x04;

pub struct Connection {
    pub(super) terms: Terms,
    /// The session outlasts the connection, so its subscriptions are durable and its packet ids are
    /// noted.
    pub(super) is_stored: bool,
    /// A session that was to end with its connection cannot be made to last.
    was_transient: bool,
    /// The end of the CONNACK, which has to be the first packet that the client gets.
    accepted_at: OutputPosition,
    pub(super) digest: ClientDigest,
    pub(super) inbound: Inbound,
    pub(super) outbound: Outbound,
    pub(super) ids: PacketIds,
    pub(super) subscriptions: Subscriptions,
}

impl Connection {
    /// Sends what the session has to resend first, and starts its consumers.
    pub fn resume(connect: Connect, session: OpenedSession, context: &mut Context<'_>) -> Self {
        let mut connection = Self {
            terms: connect.terms,
            is_stored: session.is_stored,
            was_transient: connect.expiry == Some(Duration::ZERO),
            accepted_at: context.output.position(),
            digest: context.client.digest(),
            inbound: Inbound::new(connect.name, connect.terms.is_v5, &session.notes),
            outbound: Outbound::default(),
            ids: PacketIds::restore(connect.max_in_flight, &session.notes, context),
            subscriptions: Subscriptions::default(),
        };
        connection.resume_subscriptions(&session, context);
        connection
    }

    /// An error ends the connection.
    pub fn receive(
        &mut self,
        first: u8,
        mut reader: Reader<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Reason> {
        // MQTT 3.1 lets a client set DUP on the packets that it sends again.
        let kind = if first & 0x0f == 0x0a && first & 0xf0 != PUBLISH && !self.terms.is_v5 {
            first & !DUP
        } else {
            first
        };
        match kind {
            _ if first & 0xf0 == PUBLISH => {
                self.inbound
                    .publish(first, reader, self.is_stored, context)?
            }
            PUBREL => self.inbound.release(reader.packet_id()?, context),
            PUBACK | PUBREC | PUBCOMP => {
                let (id, had_room) = (reader.packet_id()?, self.has_room());
                self.ids.acknowledge(
                    kind,
                    id,
                    reader.byte().unwrap_or(reason::SUCCESS),
                    self.terms.is_v5,
                    context,
                );
                self.end_feeds_if_done(context);
                if !had_room && self.has_room() {
                    context.client.resume_output();
                }
            }
            SUBSCRIBE => self.subscribe(reader, context)?,
            UNSUBSCRIBE => self.unsubscribe(reader, context)?,
            PINGREQ => {
                context.output.note_pong(self.accepted_at);
                write_packet(&mut context.output.bytes, PINGRESP, &[]);
            }
            DISCONNECT => self.disconnect(reader, context)?,
            _ => {
                return Err(Reason::new(
                    reason::PROTOCOL_ERROR,
                    format!(
                        "a client that is connected cannot send a packet that starts with {first:#04x}"
                    ),
                ));
            }
        }
        Ok(())
    }

    fn disconnect(
        &mut self,
        mut reader: Reader<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Reason> {
        let code = reader.byte().unwrap_or(reason::SUCCESS);
        if let Some(seconds) = reader
            .properties(!reader.0.is_empty())?
            .number(property::SESSION_EXPIRY)
        {
            if self.was_transient && seconds > 0 {
                return Err(Reason::new(
                    reason::PROTOCOL_ERROR,
                    "a session that began without an expiry interval cannot be given one",
                ));
            }
            context.client.set_session_expiry(session_expiry(seconds));
        }
        if code != WITH_WILL && code < reason::UNSPECIFIED {
            context.client.set_will(None)?;
        }
        context.output.closing = context.client.finish_sends() == Completion::Done;
        Ok(())
    }
}
