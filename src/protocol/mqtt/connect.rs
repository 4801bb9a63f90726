//! CONNECT and CONNACK.

use std::time::Duration;

use super::codec::{property::*, *};
use super::connection::Connection;
use super::inbound::MAX_TOPIC_ALIAS;
use super::message::{Publication, Scratch, Terms};
use super::reason::{self, Reason};
use super::{MAX_CONTROL_BYTES, names};
use crate::broker::{Login, Will};
use crate::message::encoding::Malformed;
use crate::message::{Address, MessageId};
use crate::protocol::Context;

/// A client has at most this many QoS 1 and 2 deliveries in flight, and fewer if it asks.
const MAX_IN_FLIGHT: u32 = 1000;
/// Fleets use a topic for each device and value, so the topics that MQTT creates go when they are
/// unused.
const TOPIC_LIFETIME: Duration = Duration::from_secs(300);

const CLEAN: u8 = 0x02;
const HAS_WILL: u8 = 0x04;
const WILL_RETAIN: u8 = 0x20;
const HAS_PASSWORD: u8 = 0x40;
const HAS_USER: u8 = 0x80;

/// What a CONNECT asks for, while its login is under way.
pub struct Connect {
    pub terms: Terms,
    pub keep_alive: Option<Duration>,
    /// It starts the ids of the connection's messages.
    pub name: String,
    pub max_in_flight: usize,
    /// It is `None` for ever.
    pub expiry: Option<Duration>,
    is_clean: bool,
    assigned_client_id: Option<String>,
    will: Option<Will>,
}

/// Returns whether the version is MQTT 5.
pub fn read_version(reader: &mut Reader<'_>) -> Result<bool, Reason> {
    match (reader.text()?, reader.byte()?) {
        ("MQIsdp", 3) | ("MQTT", 4) => Ok(false),
        ("MQTT", 5) => Ok(true),
        _ => Err(Reason::new(
            reason::BAD_VERSION,
            "this broker speaks MQTT 3.1, 3.1.1 and 5",
        )),
    }
}

pub fn session_expiry(seconds: u32) -> Option<Duration> {
    (seconds < u32::MAX).then(|| Duration::from_secs(seconds.into()))
}

impl Connect {
    pub fn read(
        mut reader: Reader<'_>,
        is_v5: bool,
        max_message_bytes: usize,
        context: &Context<'_>,
    ) -> Result<(Self, Login), Reason> {
        let (flags, keep_alive, properties) =
            (reader.byte()?, reader.u16()?, reader.properties(is_v5)?);
        let (has, will_qos) = (|flag: u8| flags & flag != 0, flags >> 3 & 3);
        if has(0x01) || will_qos == 3 || !has(HAS_WILL) && (will_qos > 0 || has(WILL_RETAIN)) {
            return Err(Malformed("flags of CONNECT").into());
        }
        if properties.text(AUTHENTICATION_METHOD).is_some() {
            return Err(Reason::new(
                reason::BAD_AUTHENTICATION_METHOD,
                "log in with a user name and a password, or a certificate",
            ));
        }
        let [max_in_flight, max_packet_bytes] = [RECEIVE_MAXIMUM, MAXIMUM_PACKET_SIZE]
            .map(|id| properties.number(id).unwrap_or(u32::MAX));
        if max_in_flight == 0 || max_packet_bytes == 0 {
            return Err(Reason::new(
                reason::PROTOCOL_ERROR,
                "neither Receive Maximum nor Maximum Packet Size can be 0",
            ));
        }
        let (client_id, name) = (
            reader.text()?,
            format!("ID:mqtt-{:016x}", crate::random::number()),
        );
        if client_id.is_empty() && !is_v5 && !has(CLEAN) {
            return Err(Reason::new(
                reason::BAD_CLIENT_ID,
                "a session that is not clean needs a client ID",
            ));
        }
        let assigned_client_id = client_id.is_empty().then(|| name.replace("ID:", ""));
        let client_id = assigned_client_id
            .as_deref()
            .unwrap_or(client_id)
            .to_owned();
        let will = has(HAS_WILL)
            .then(|| {
                read_will(
                    &mut reader,
                    is_v5,
                    (will_qos, has(WILL_RETAIN)),
                    &name,
                    context,
                )
            })
            .transpose()?;
        let user = has(HAS_USER).then(|| reader.text()).transpose()?;
        let password = has(HAS_PASSWORD).then(|| reader.binary()).transpose()?;
        let login = Login {
            protocol: "mqtt",
            peer: Some(context.peer),
            reconnect_key: Some(format!("mqtt:{client_id}")),
            client_id: Some(client_id),
            user: user.map(Into::into),
            password: password.map(|bytes| String::from_utf8_lossy(bytes).into_owned()),
            unrestricted_client_id: Some(false),
            topic_lifetime: Some(TOPIC_LIFETIME),
            ..Login::default()
        };
        let connect = Self {
            terms: Terms {
                is_v5,
                max_packet_bytes: max_packet_bytes as usize,
                max_message_bytes,
            },
            keep_alive: (keep_alive > 0).then(|| Duration::from_secs(keep_alive.into())),
            name,
            max_in_flight: max_in_flight.min(MAX_IN_FLIGHT) as usize,
            expiry: session_expiry(
                properties
                    .number(SESSION_EXPIRY)
                    .unwrap_or(if is_v5 || has(CLEAN) { 0 } else { u32::MAX }),
            ),
            is_clean: has(CLEAN),
            assigned_client_id,
            will,
        };
        Ok((connect, login))
    }

    /// The login has succeeded. The will is checked first, so that a refusal leaves the session
    /// alone.
    pub fn accept(mut self, context: &mut Context<'_>) -> Result<Connection, Reason> {
        context.client.set_will(self.will.take())?;
        let session = context
            .client
            .open_session(self.is_clean, self.expiry)
            .inspect_err(|_| drop(context.client.set_will(None)))?;
        let mut properties = Vec::new();
        if self.terms.is_v5 {
            properties.extend(
                [TOPIC_ALIAS_MAXIMUM]
                    .into_iter()
                    .chain(MAX_TOPIC_ALIAS.to_be_bytes()),
            );
            properties.extend(
                [MAXIMUM_PACKET_SIZE].into_iter().chain(
                    ((self.terms.max_message_bytes + MAX_CONTROL_BYTES).min(MAX_LENGTH) as u32)
                        .to_be_bytes(),
                ),
            );
            self.assigned_client_id
                .iter()
                .for_each(|id| put_property(&mut properties, ASSIGNED_CLIENT_ID, &[id]));
            properties = with_length(&properties);
        }
        write_packet(
            &mut context.output.bytes,
            CONNACK,
            &[&[session.is_resumed.into(), reason::SUCCESS], &properties],
        );
        Ok(Connection::resume(self, session, context))
    }
}

fn read_will(
    reader: &mut Reader<'_>,
    is_v5: bool,
    (qos, is_retained): (u8, bool),
    name: &str,
    context: &Context<'_>,
) -> Result<Will, Reason> {
    let (properties, topic, payload) =
        (reader.properties(is_v5)?, reader.text()?, reader.binary()?);
    if !names::is_valid_topic(topic) {
        return Err(Reason::new(
            reason::BAD_TOPIC,
            "the will's topic is empty, or has a wildcard",
        ));
    }
    let (id, scratch) = (
        MessageId {
            connection: name,
            ..MessageId::default()
        },
        &mut Scratch::default(),
    );
    let message = Publication {
        qos,
        is_retained,
        properties,
        payload,
    }
    .to_neutral(id, context.client.now().wall, scratch)?;
    let delay = Duration::from_secs(properties.number(WILL_DELAY).unwrap_or(0).into());
    Ok(Will::new(
        Address::topic(names::broker_name(topic)),
        &message,
        delay,
    ))
}
