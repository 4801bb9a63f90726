//! SUBSCRIBE and UNSUBSCRIBE. In a stored session each filter is a durable of the client ID, and a
//! `$share` group is a global shared subscription.

use std::collections::BTreeMap;

use super::codec::*;
use super::connection::Connection;
use super::names;
use super::outbound::{FEED_NOTE_PREFIX, Feed};
use super::reason::{self, Reason};
use crate::broker::{
    Client, ConsumerId, ConsumerSpec, LastValueSearch, OpenedSession, Refusal, Seen,
};
use crate::message::Address;
use crate::message::encoding::Malformed;
use crate::protocol::Context;
use crate::store::catalog::DurableKind;

/// A filter's durable has this before the filter in its name.
const DURABLE_PREFIX: &str = "mqtt:";
const MAX_FILTERS_PER_PACKET: usize = 1000;
/// A QoS 2 message would have to wait for the member that it was first sent to, however long that
/// is away.
const MAX_SHARED_QOS: u8 = 1;

const NO_LOCAL: u8 = 0x04;
const RETAIN_AS_PUBLISHED: u8 = 0x08;

#[derive(Clone, Copy)]
pub struct Options {
    pub qos: u8,
    pub no_local: bool,
    pub keeps_retain: bool,
    /// It is 0 for a subscription that has none.
    pub id: u32,
    pub filter_hash: u32,
    starts_with_wildcard: bool,
}

impl Options {
    /// `stored` is the options' byte as in a SUBSCRIBE, and then the identifier.
    fn new(written: &str, stored: &[u8]) -> Self {
        let (filter, is_shared) = names::parse_filter(written).unwrap_or((written, false));
        let byte = stored.first().copied().unwrap_or(0);
        Self {
            qos: (byte & 3).min(if is_shared { MAX_SHARED_QOS } else { 2 }),
            no_local: byte & NO_LOCAL != 0,
            keeps_retain: byte & RETAIN_AS_PUBLISHED != 0,
            id: stored.last_chunk().map_or(0, |id| u32::from_be_bytes(*id)),
            filter_hash: crc32fast::hash(written.as_bytes()),
            starts_with_wildcard: filter.starts_with(['+', '#']),
        }
    }

    /// A filter that starts with a wildcard matches no topic that starts with `$`.
    pub fn shows(self, topic: &str) -> bool {
        !(self.starts_with_wildcard && topic.starts_with('$'))
    }
}

#[derive(Default)]
pub struct Subscriptions {
    /// A stored subscription has no consumer if its user may no longer read it.
    by_filter: BTreeMap<String, Option<ConsumerId>>,
    options: BTreeMap<ConsumerId, Options>,
}

impl Subscriptions {
    pub fn options_of(&self, consumer: ConsumerId) -> Option<Options> {
        self.options.get(&consumer).copied()
    }
}

impl Connection {
    pub(super) fn resume_subscriptions(
        &mut self,
        session: &OpenedSession,
        context: &mut Context<'_>,
    ) {
        for durable in &session.subscriptions {
            let name = &durable.identity.name;
            let written = name
                .strip_prefix(DURABLE_PREFIX)
                .filter(|_| durable.identity.client_id.is_some())
                .unwrap_or(name);
            self.subscriptions.by_filter.insert(written.into(), None);
            let feed = session
                .notes
                .iter()
                .find(|(name, _)| name.strip_prefix(FEED_NOTE_PREFIX) == Some(written));
            match self.attach(written, &durable.options, &mut context.client) {
                Ok(options) => {
                    if let Some((_, position)) = feed {
                        self.start_feed(written, options, context).resume(position);
                    }
                }
                Err(refusal) => context.client.warn(format_args!(
                    "cannot resume subscription {}: {:?}",
                    durable.identity, refusal.reason
                )),
            }
        }
        self.outbound.noted_feeds.extend(
            session
                .notes
                .iter()
                .filter_map(|(name, _)| name.strip_prefix(FEED_NOTE_PREFIX))
                .map(String::from),
        );
    }

    pub(super) fn subscribe(
        &mut self,
        mut reader: Reader<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Reason> {
        let (packet_id, is_v5) = (reader.packet_id()?, self.terms.is_v5);
        let id = reader.properties(is_v5)?.number(property::SUBSCRIPTION_ID);
        let requests = read_all(reader, |reader| Ok((reader.text()?, reader.byte()?)))?;
        let is_sound = |(written, byte): &(&str, u8)| {
            let (qos, retain_handling) = (byte & 3, byte >> 4);
            qos < 3
                && retain_handling < 3
                && (is_v5 || *byte < 3)
                && !(byte & NO_LOCAL != 0 && written.starts_with("$share/"))
        };
        if id == Some(0) || !requests.iter().all(is_sound) {
            return Err(Reason::new(
                reason::PROTOCOL_ERROR,
                "a subscription has options or an identifier that are not allowed",
            ));
        }
        let subscribe = |(written, byte): (&str, u8)| {
            let (_, is_shared) = names::parse_filter(written).ok_or(reason::BAD_FILTER)?;
            let is_new = !self.subscriptions.by_filter.contains_key(written);
            let stored = [&[byte][..], &id.unwrap_or(0).to_be_bytes()].concat();
            let options =
                self.attach(written, &stored, &mut context.client)
                    .map_err(|refusal| match Reason::from(refusal).code {
                        reason::BAD_TOPIC => reason::BAD_FILTER,
                        code => code,
                    })?;
            if !is_shared && (byte >> 4 == 0 || byte >> 4 == 1 && is_new) {
                self.start_feed(written, options, context);
            }
            Ok(options.qos)
        };
        let codes: Vec<_> = requests
            .into_iter()
            .map(subscribe)
            .map(|code| code.unwrap_or_else(|code| if is_v5 { code } else { reason::UNSPECIFIED }))
            .collect();
        write_packet(
            &mut context.output.bytes,
            SUBACK,
            &[
                &packet_id.to_be_bytes(),
                if is_v5 { &[0] } else { &[] },
                &codes,
            ],
        );
        Ok(())
    }

    pub(super) fn unsubscribe(
        &mut self,
        mut reader: Reader<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Reason> {
        let packet_id = reader.packet_id()?;
        reader.properties(self.terms.is_v5)?;
        let mut codes = vec![0];
        for written in read_all(reader, Reader::text)? {
            codes.push(match self.detach(written, &mut context.client) {
                Ok(true) => reason::SUCCESS,
                Ok(false) => reason::NO_SUBSCRIPTION,
                Err(refusal) if refusal.kind == crate::broker::RefusalKind::Security => {
                    reason::NOT_AUTHORIZED
                }
                Err(_) => reason::NOT_ACCEPTED,
            });
        }
        context.client.resume_output();
        write_packet(
            &mut context.output.bytes,
            UNSUBACK,
            &[
                &packet_id.to_be_bytes(),
                if self.terms.is_v5 { &codes } else { &[] },
            ],
        );
        Ok(())
    }

    /// Opens the filter's consumer unless it has one, and gives it these options. A backlog stays
    /// as it is.
    fn attach(
        &mut self,
        written: &str,
        stored: &[u8],
        client: &mut Client<'_>,
    ) -> Result<Options, Refusal> {
        let (filter, is_shared) = names::parse_filter(written).unwrap_or((written, false));
        let name = if is_shared {
            Some(written.to_owned())
        } else {
            self.is_stored.then(|| format!("{DURABLE_PREFIX}{written}"))
        };
        let known = self.subscriptions.by_filter.get(written).copied().flatten();
        let mut open = |client: &mut Client<'_>| {
            // An operator may have given the durable a selector.
            let selector = name
                .as_ref()
                .and_then(|name| client.look_up_durable(name, is_shared).ok()?.selector);
            let consumer = match known {
                Some(consumer) => consumer,
                None => client.consume(ConsumerSpec {
                    selector,
                    converts_text: true,
                    durable_name: name.clone(),
                    durable_kind: if is_shared {
                        DurableKind::Shared
                    } else {
                        DurableKind::Unshared
                    },
                    is_global: is_shared,
                    keeps_definition: true,
                    options: if is_shared {
                        Vec::new()
                    } else {
                        stored.to_vec()
                    },
                    ..ConsumerSpec::new(Address::topic(names::broker_name(filter)), u32::MAX)
                })?,
            };
            if !is_shared {
                client.set_options(consumer, stored);
            } else if let Err(refusal) = client.join_group(written, stored) {
                if known.is_none() {
                    client.close_consumer(consumer, Seen::Nothing);
                }
                return Err(refusal);
            }
            self.subscriptions
                .by_filter
                .insert(written.into(), Some(consumer));
            let options = Options::new(written, stored);
            self.subscriptions.options.insert(consumer, options);
            Ok(options)
        };
        if is_shared {
            client.together(open)
        } else {
            open(client)
        }
    }

    /// Returns whether there was such a subscription.
    fn detach(&mut self, written: &str, client: &mut Client<'_>) -> Result<bool, Refusal> {
        let Some(consumer) = self.subscriptions.by_filter.remove(written) else {
            return Ok(false);
        };
        self.outbound.feeds.retain(|feed| feed.filter != written);
        if let Some(consumer) = consumer {
            self.subscriptions.options.remove(&consumer);
            client.close_consumer(consumer, Seen::All);
        }
        match names::parse_filter(written) {
            Some((_, true)) => client.leave_group(written)?,
            _ if self.is_stored => {
                client.unsubscribe(&format!("{DURABLE_PREFIX}{written}"), false)?
            }
            _ => {}
        }
        Ok(true)
    }

    fn start_feed(
        &mut self,
        written: &str,
        options: Options,
        context: &Context<'_>,
    ) -> &mut LastValueSearch {
        self.outbound.feeds.retain(|feed| feed.filter != written);
        let search = context
            .client
            .search_last_values(&names::broker_name(written));
        self.outbound.feeds.push_back(Feed {
            filter: written.into(),
            options,
            search,
        });
        &mut self
            .outbound
            .feeds
            .back_mut()
            .expect("it was just added")
            .search
    }
}

fn read_all<'a, T>(
    mut reader: Reader<'a>,
    read: impl Fn(&mut Reader<'a>) -> Result<T, Malformed>,
) -> Result<Vec<T>, Reason> {
    let mut all = vec![read(&mut reader)?];
    while !reader.0.is_empty() {
        if all.len() == MAX_FILTERS_PER_PACKET {
            return Err(Reason::new(
                reason::QUOTA_EXCEEDED,
                format!("a packet can have {MAX_FILTERS_PER_PACKET} filters"),
            ));
        }
        all.push(read(&mut reader)?);
    }
    Ok(all)
}
