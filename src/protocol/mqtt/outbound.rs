//! Messages to the client: deliveries, and the retained messages that a new subscription matches.

use std::collections::VecDeque;
use std::time::Duration;

use super::codec::{DUP, RETAIN};
use super::connection::Connection;
use super::message::{Outgoing, flags_of};
use super::packet_ids::{InFlight, Origin};
use super::subscriptions::Options;
use crate::broker::{AckKind, ConsumerId, Delivery, LastValueSearch, Selection, Tag};
use crate::message::{Message, Timestamp};
use crate::protocol::Context;
use crate::store::Stamp;
use crate::time::Moment;

/// Nothing is added to this much output that has not left.
const MAX_UNSENT_BYTES: usize = 1 << 20;
/// Retained messages go on after this long when the output is full.
const FEED_PAUSE: Duration = Duration::from_millis(5);
pub const FEED_NOTE_PREFIX: &str = "feed ";
const TOO_LARGE: &str = "the message is larger than the MQTT client's Maximum Packet Size";

/// The retained messages that a subscription is still to be sent.
pub struct Feed {
    pub filter: String,
    pub options: Options,
    pub search: LastValueSearch,
}

/// A delivery cannot call the broker, so what it needs done waits here for the next turn.
#[derive(Default)]
pub struct Outbound {
    /// These packets wait until the ids in `to_save` are noted.
    held: Vec<u8>,
    to_save: Vec<u16>,
    to_settle: Vec<(ConsumerId, Tag, AckKind<'static>)>,
    /// No delivery goes out until these are through, so that no retained message follows a newer
    /// one.
    pub feeds: VecDeque<Feed>,
    feed_at: Moment,
    /// The session has notes that these filters' retained messages are not all acknowledged.
    pub noted_feeds: Vec<String>,
}

impl Connection {
    pub fn has_room(&self) -> bool {
        self.ids.has_room()
            && self.outbound.feeds.is_empty()
            && self.outbound.held.len() < MAX_UNSENT_BYTES
    }

    pub fn deadline(&self) -> Moment {
        let Outbound {
            held,
            to_settle,
            feeds,
            feed_at,
            ..
        } = &self.outbound;
        match () {
            () if !held.is_empty() || !to_settle.is_empty() => Moment::ORIGIN,
            () if !feeds.is_empty() && self.ids.has_room() => *feed_at,
            () => Moment::NEVER,
        }
    }

    pub fn deliver(&mut self, delivery: &Delivery<'_>, out: &mut Vec<u8>) {
        let Some(options) = self.subscriptions.options_of(delivery.consumer) else {
            return;
        };
        let (message, topic) = (&delivery.message, delivery.destination.name);
        let may_repeat_qos_0 =
            delivery.earlier.count > 0 && flags_of(message).0.min(options.qos) == 0;
        let is_own = options.no_local && self.digest.has_published(message);
        let is_wanted = !may_repeat_qos_0 && !is_own && options.shows(topic);
        let source = (
            Origin::Delivery(delivery.consumer, delivery.tag),
            delivery.stamp,
        );
        let settlement = match is_wanted
            .then(|| self.send(topic, message, options, source, delivery.now, out))
        {
            Some(Some(1..)) => return,
            Some(None) => AckKind::Poison { cause: TOO_LARGE },
            Some(Some(0)) | None => AckKind::Consumed,
        };
        self.outbound
            .to_settle
            .push((delivery.consumer, delivery.tag, settlement));
    }

    /// Returns the QoS that it went out with, or `None` if it is too large.
    fn send(
        &mut self,
        topic: &str,
        message: &Message<'_>,
        options: Options,
        (origin, stamp): (Origin, Stamp),
        now: Timestamp,
        out: &mut Vec<u8>,
    ) -> Option<u8> {
        let ((published_qos, was_retained), key) =
            (flags_of(message), (stamp, options.filter_hash));
        let earlier = self.ids.reserved_for(key);
        let qos = earlier.map_or(published_qos.min(options.qos), |(_, qos)| qos);
        let packet_id =
            (qos > 0).then(|| earlier.map_or_else(|| self.ids.next_free(), |(id, _)| id));
        let is_retained = origin.is_retained() || was_retained && options.keeps_retain;
        let flags = qos << 1
            | if earlier.is_some() { DUP } else { 0 }
            | if is_retained { RETAIN } else { 0 };
        let needs_note = qos == 2 && self.is_stored && earlier.is_none();
        let out = if needs_note || !self.outbound.held.is_empty() {
            &mut self.outbound.held
        } else {
            out
        };
        Outgoing {
            topic,
            message,
            flags,
            packet_id,
            subscription_id: options.id,
        }
        .write(self.terms, now, out)
        .then_some(())?;
        if let Some(id) = packet_id {
            self.ids.mark_sent(id, InFlight { key, qos, origin });
            self.outbound.to_save.extend(needs_note.then_some(id));
        }
        Some(qos)
    }

    /// Does what deliveries have left to do, and sends a slice of retained messages.
    pub fn catch_up(&mut self, context: &mut Context<'_>) {
        let had_room = self.has_room();
        self.settle(context);
        self.feed(context);
        for id in std::mem::take(&mut self.outbound.to_save) {
            self.ids.save(id, context);
        }
        context
            .output
            .bytes
            .extend(std::mem::take(&mut self.outbound.held));
        self.end_feeds_if_done(context);
        if !had_room && self.has_room() {
            context.client.resume_output();
        }
    }

    /// The connection has ended. The ids in flight are noted, so that the next one uses them again.
    pub fn leave(&mut self, context: &mut Context<'_>) {
        // What is held has never left, and so is not settled.
        if self.outbound.held.is_empty() {
            self.settle(context);
        }
        if self.is_stored {
            self.ids.save_all(context);
        }
    }

    pub(super) fn end_feeds_if_done(&mut self, context: &mut Context<'_>) {
        if self.outbound.feeds.is_empty() && !self.ids.has_retained_in_flight() {
            for filter in self.outbound.noted_feeds.drain(..) {
                context
                    .client
                    .set_note(&format!("{FEED_NOTE_PREFIX}{filter}"), None);
            }
        }
    }

    fn settle(&mut self, context: &mut Context<'_>) {
        for (consumer, tag, kind) in std::mem::take(&mut self.outbound.to_settle) {
            let _else_it_comes_again =
                context
                    .client
                    .acknowledge(consumer, Selection::One(tag), kind, None);
        }
    }

    fn feed(&mut self, context: &mut Context<'_>) {
        let now = context.client.now();
        while self.ids.has_room()
            && !context.client.has_had_its_turn()
            && let Some(mut feed) = self.outbound.feeds.pop_front()
        {
            if context.output.bytes.len() + self.outbound.held.len() >= MAX_UNSENT_BYTES {
                self.outbound.feed_at = now.mono.after(FEED_PAUSE);
                return self.outbound.feeds.push_front(feed);
            }
            let (options, out) = (feed.options, &mut context.output.bytes);
            let (note, start) = (
                format!("{FEED_NOTE_PREFIX}{}", feed.filter),
                feed.search.position(),
            );
            let progress = context.client.next_last_value(&mut feed.search, |value| {
                if options.shows(value.topic) {
                    let origin = Origin::Retained {
                        note: note.clone(),
                        position: value.position,
                    };
                    self.send(
                        value.topic,
                        value.message,
                        options,
                        (origin, value.stamp),
                        now.wall,
                        out,
                    );
                }
            });
            if self.is_stored
                && self.ids.has_retained_in_flight()
                && !self.outbound.noted_feeds.contains(&feed.filter)
            {
                context.client.set_note(&note, Some(&start));
                self.outbound.noted_feeds.push(feed.filter.clone());
            }
            if !progress.is_done() {
                self.outbound.feeds.push_front(feed);
            }
        }
    }
}
