//! Attaching links: producers, consumers, look-ups of durables, and transaction coordinators.

use super::channel::{Consumer, ConsumerSource, Link, Producer, Role, Target};
use super::codec::*;
use super::connection::{Connection, find};
use super::error::Error;
use super::terminus::{self, Terminus};
use crate::broker::{ConsumerSpec, OnRollback};
use crate::message::Address;
use crate::protocol::Context;
use crate::store::catalog::{Durable, DurableKind};

const MAX_LINKS: usize = 65_536;
/// With this send-settle mode, deliveries are settled as they are sent.
const SETTLED: u64 = 1;

struct Attach<'a> {
    name: &'a str,
    is_consumer: bool,
    settle_mode: Item<'a>,
    source: Terminus<'a>,
    target: Terminus<'a>,
    desired_capabilities: Item<'a>,
}

impl Connection {
    /// A refusal ends only the link.
    pub(super) fn attach(
        &mut self,
        number: u16,
        performative: Item<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Error> {
        performative.check(MAX_NESTING)?;
        let [
            name,
            handle,
            role,
            settle_mode,
            _,
            source,
            target,
            _,
            _,
            initial_count,
            _,
            _,
            desired_capabilities,
        ] = performative.fields()?;
        let (name, handle) = name
            .text()
            .zip(handle.uint())
            .ok_or_else(|| Error::invalid("a link needs a name and a handle"))?;
        if find(&mut self.channels, number)?
            .links
            .contains_key(&handle)
        {
            return Err(Error::new(
                "amqp:session:handle-in-use",
                format!("handle {handle} is in use"),
            ));
        }
        if self.link_count == MAX_LINKS {
            return Err(Error::over_limit(MAX_LINKS, "links on a connection"));
        }
        let attach = Attach {
            name,
            is_consumer: role.is_true(),
            settle_mode,
            source: Terminus::read(source)?,
            target: Terminus::read(target)?,
            desired_capabilities,
        };
        let delivery_count = initial_count
            .uint()
            .filter(|_| !attach.is_consumer)
            .unwrap_or(0);
        let mut link = Link {
            role: Role::Detached,
            delivery_count,
            credit: 0,
            temporary: None,
        };
        let outcome = self.open_link(&attach, &mut link, context);
        self.write_attach(
            number,
            handle,
            &attach,
            &link,
            &outcome,
            &mut context.output.bytes,
        );
        if let Role::Consumer(Consumer {
            source: ConsumerSource::Open(id),
            ..
        }) = link.role
        {
            self.consumers.insert(id, (number, handle));
        }
        self.link_count += 1;
        find(&mut self.channels, number)?.links.insert(handle, link);
        match outcome {
            Ok(_) => self.grant_credit(number, handle, &mut context.output.bytes),
            Err(error) => self
                .close_link(number, handle, &error, &mut context.output.bytes)
                .into_iter()
                .for_each(|link| self.release(link, context)),
        }
        Ok(())
    }

    /// Gives the link its role. Returns the durable that it has looked up, if it is a look-up.
    fn open_link(
        &mut self,
        attach: &Attach<'_>,
        link: &mut Link,
        context: &mut Context<'_>,
    ) -> Result<Option<Durable>, Error> {
        let ours = if attach.is_consumer {
            &attach.source
        } else {
            &attach.target
        };
        if ours.is_dynamic() && !ours.item.is(COORDINATOR) {
            self.last_number += 1;
            let temporary = Address {
                kind: ours.temporary_kind(),
                name: format!("{}:{}", self.name, self.last_number),
            };
            context.client.create_destination(temporary.borrowed())?;
            link.temporary = Some(temporary);
        }
        let address = link
            .temporary
            .clone()
            .or_else(|| ours.address().map(Address::owned));
        if !attach.is_consumer {
            let target = match address {
                _ if ours.item.is(COORDINATOR) => Target::Coordinator(Vec::new()),
                Some(address) => context
                    .client
                    .announce_producer(address.borrowed())
                    .map(|()| Target::Fixed(address))?,
                None => Target::Relay,
            };
            link.role = Role::Producer(Producer {
                target,
                ..Producer::default()
            });
            return Ok(None);
        }
        let is_global = attach.desired_capabilities.has_symbol("global");
        let found = ours
            .item
            .is_null()
            .then(|| {
                context
                    .client
                    .look_up_durable(terminus::subscription_name(attach.name), is_global)
            })
            .transpose()?;
        let spec = match (&found, address) {
            (Some(durable), _) => terminus::spec_of(durable),
            (None, Some(address)) => ours.consumer_spec(address, attach.name)?,
            (None, None) => return Err(Error::invalid("a source needs an address")),
        };
        let is_presettled = attach.settle_mode.unsigned() == Some(SETTLED);
        let spec = ConsumerSpec {
            auto_ack: is_presettled,
            on_rollback: OnRollback::Redeliver,
            ..spec
        };
        let durable = spec
            .durable_name
            .clone()
            .filter(|_| spec.durable_kind != DurableKind::SharedNonDurable)
            .map(|name| (name, spec.is_global));
        let source = if found.is_some() {
            ConsumerSource::LookedUp(Box::new(spec))
        } else {
            ConsumerSource::Open(context.client.consume(spec)?)
        };
        link.role = Role::Consumer(Consumer {
            source,
            durable,
            is_presettled,
            is_draining: false,
        });
        Ok(found)
    }

    /// A refusal is an answer without the broker's own terminus.
    fn write_attach(
        &self,
        number: u16,
        handle: u32,
        attach: &Attach<'_>,
        link: &Link,
        outcome: &Result<Option<Durable>, Error>,
        out: &mut Vec<u8>,
    ) {
        write_frame(out, number, ATTACH, |fields| {
            fields
                .string(attach.name)
                .uint(handle)
                .bool(!attach.is_consumer)
                .copy(attach.settle_mode)
                .ubyte(0);
            for (terminus, is_ours) in [
                (&attach.source, attach.is_consumer),
                (&attach.target, !attach.is_consumer),
            ] {
                match outcome {
                    _ if !is_ours => _ = fields.copy(terminus.item),
                    Err(_) => _ = fields.null(),
                    Ok(Some(durable)) => terminus::write_source(durable, fields),
                    Ok(None) if terminus.item.is_null() => {
                        _ = fields.described(TARGET).list(|_| {})
                    }
                    Ok(None) => terminus.write(link.temporary.as_ref(), fields),
                }
            }
            fields
                .null()
                .null()
                .optional(attach.is_consumer.then_some(0), Writer::uint);
            fields.optional(
                (!attach.is_consumer).then_some(self.max_message_bytes as u64),
                Writer::ulong,
            );
        });
    }
}
