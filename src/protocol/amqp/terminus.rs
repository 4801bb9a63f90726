//! What a link's source or target asks for.

use super::codec::*;
use super::error::Error;
use super::message::address_of;
use crate::broker::ConsumerSpec;
use crate::message::{Address, AddressKind};
use crate::store::catalog::{Durable, DurableKind};

/// They are indexed by the kind's code.
const KIND_CAPABILITIES: [&str; 4] = ["queue", "topic", "temporary-queue", "temporary-topic"];
/// This keeps a shared non-durable subscription apart from the durable of its name.
const VOLATILE_SUFFIX: &str = "|volatile";

pub struct Terminus<'a> {
    /// It is the whole source or target, and `fields` are its first ones.
    pub item: Item<'a>,
    fields: [Item<'a>; 11],
    capabilities: Item<'a>,
}

impl<'a> Terminus<'a> {
    pub fn read(item: Item<'a>) -> Result<Self, Error> {
        let fields = item.fields()?;
        Ok(Self {
            item,
            fields,
            capabilities: fields[if item.is(SOURCE) { 10 } else { 6 }],
        })
    }

    pub fn is_dynamic(&self) -> bool {
        self.fields[4].is_true()
    }

    /// The kind of the temporary destination that a dynamic terminus asks for.
    pub fn temporary_kind(&self) -> AddressKind {
        if self.kind().is_topic() {
            AddressKind::TemporaryTopic
        } else {
            AddressKind::TemporaryQueue
        }
    }

    pub fn address(&self) -> Option<Address<&'a str>> {
        Some(address_of(
            self.fields[0].text().filter(|text| !text.is_empty())?,
            self.kind(),
        ))
    }

    /// `link_name` holds the name of a durable or shared subscription.
    pub fn consumer_spec(&self, address: Address, link_name: &str) -> Result<ConsumerSpec, Error> {
        let is_topic = address.kind.is_topic();
        let (is_durable, is_shared) = (
            is_topic && self.is_durable(),
            is_topic && self.capabilities.has_symbol("shared"),
        );
        let name = subscription_name(link_name);
        let (durable_name, durable_kind) = match (is_durable, is_shared) {
            (false, false) => (None, DurableKind::Unshared),
            (true, false) => (Some(name.to_owned()), DurableKind::Unshared),
            (true, true) => (Some(name.to_owned()), DurableKind::Shared),
            (false, true) => (
                Some(format!("{name}{VOLATILE_SUFFIX}")),
                DurableKind::SharedNonDurable,
            ),
        };
        let filter = |descriptor| {
            self.filters()
                .find(|(_, filter)| filter.is(descriptor))
                .map(|(_, filter)| filter)
        };
        let selector = filter(SELECTOR_FILTER).map(|filter| {
            filter
                .text()
                .ok_or_else(|| Error::invalid("a selector has to be a string"))
        });
        Ok(ConsumerSpec {
            durable_name,
            durable_kind,
            is_global: is_shared && self.capabilities.has_symbol("global"),
            selector: selector.transpose()?.map(Into::into),
            no_local: filter(NO_LOCAL_FILTER).is_some(),
            browser: !is_topic && self.fields[6].text() == Some("copy"),
            ..ConsumerSpec::new(address, 0)
        })
    }

    /// Writes the terminus as it is in force, with the address of a destination that was made for
    /// it.
    pub fn write(&self, made: Option<&Address>, writer: &mut Writer<'_>) {
        let Some(descriptor @ (SOURCE | TARGET)) = self.item.descriptor else {
            writer.copy(self.item);
            return;
        };
        writer.described(descriptor).list(|fields| {
            for (index, field) in self
                .fields
                .iter()
                .enumerate()
                .take(if descriptor == SOURCE { 11 } else { 7 })
            {
                match (index, made) {
                    (0, Some(address)) => fields.string(&address.to_string()),
                    (7, _) if self.filters().next().is_none() => fields.null(),
                    (7, _) => fields.map(|map| {
                        self.filters()
                            .for_each(|(key, filter)| _ = map.copy(key).copy(filter))
                    }),
                    _ => fields.copy(*field),
                };
            }
        });
    }

    /// These are the filters that the broker knows. A key means nothing.
    fn filters(&self) -> impl Iterator<Item = (Item<'a>, Item<'a>)> {
        self.fields[7]
            .entries()
            .filter(|(_, filter)| filter.is(SELECTOR_FILTER) || filter.is(NO_LOCAL_FILTER))
    }

    fn is_durable(&self) -> bool {
        self.item.is(SOURCE) && self.fields[1].unsigned() > Some(0)
    }

    fn kind(&self) -> AddressKind {
        let declared = AddressKind::ALL.into_iter().find(|kind| {
            self.capabilities
                .has_symbol(KIND_CAPABILITIES[*kind as usize])
        });
        let is_subscription = self.is_durable() || self.capabilities.has_symbol("shared");
        declared.unwrap_or(if is_subscription {
            AddressKind::Topic
        } else {
            AddressKind::Queue
        })
    }
}

/// Qpid JMS tells the links of one subscription apart by what follows a bar.
pub fn subscription_name(link_name: &str) -> &str {
    link_name.split('|').next().unwrap_or_default()
}

/// The consumer that resumes the durable as it is.
pub fn spec_of(durable: &Durable) -> ConsumerSpec {
    ConsumerSpec {
        durable_name: Some(durable.identity.name.clone()),
        durable_kind: durable.kind,
        is_global: durable.identity.client_id.is_none(),
        keeps_definition: true,
        selector: durable.selector.clone(),
        no_local: durable.no_local,
        ..ConsumerSpec::new(Address::topic(durable.topic.clone()), 0)
    }
}

/// Writes the source that a look-up of the durable finds.
pub fn write_source(durable: &Durable, writer: &mut Writer<'_>) {
    let capabilities = [
        Some("topic"),
        (durable.kind != DurableKind::Unshared).then_some("shared"),
        durable.identity.client_id.is_none().then_some("global"),
    ];
    writer.described(SOURCE).list(|fields| {
        fields
            .string(&Address::topic(&durable.topic).to_string())
            .uint(2)
            .symbol("never")
            .uint(0)
            .bool(false)
            .null()
            .symbol("copy");
        fields.map(|filters| {
            if let Some(selector) = &durable.selector {
                filters
                    .symbol("jms-selector")
                    .described(SELECTOR_FILTER)
                    .string(selector);
            }
            if durable.no_local {
                filters
                    .symbol("no-local")
                    .described(NO_LOCAL_FILTER)
                    .string("NoLocalFilter{}");
            }
        });
        fields
            .null()
            .null()
            .symbols(&Vec::from_iter(capabilities.into_iter().flatten()));
    });
}
