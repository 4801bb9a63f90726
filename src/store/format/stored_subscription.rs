//! The stored form of a [`Subscription`], which also reads the durables of format version 1.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::catalog::{
    Conversion, Durable, DurableName, Forwarder, SetAside, Subscription, Transaction,
};
use crate::message::Timestamp;

/// A variant's position is its code, so variants are only ever added at the end.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stored<'a> {
    DurableOfVersion1(DurableOfVersion1),
    Queue,
    Transient,
    Retention,
    Schedule,
    Transaction(Cow<'a, Transaction>),
    Forwarder(Cow<'a, Forwarder>),
    Durable(Cow<'a, Durable>),
    SetAside(Cow<'a, SetAside>),
    LastValues,
}

#[derive(Serialize, Deserialize)]
struct DurableOfVersion1 {
    client_id: String,
    name: String,
    unrestricted: bool,
    topic: String,
    selector: Option<String>,
    converts_text: bool,
    no_local: bool,
    owner: Option<String>,
    paused: bool,
    rewinding_to: Option<Timestamp>,
}

impl From<DurableOfVersion1> for Durable {
    fn from(old: DurableOfVersion1) -> Self {
        let identity = DurableName {
            client_id: Some(old.client_id),
            name: old.name,
            unrestricted: old.unrestricted,
        };
        Self {
            selector: old.selector,
            conversion: if old.converts_text {
                Conversion::Always
            } else {
                Conversion::Never
            },
            no_local: old.no_local,
            owner: old.owner,
            paused: old.paused,
            rewinding_to: old.rewinding_to,
            ..Self::new(identity, old.topic)
        }
    }
}

impl Serialize for Subscription {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let stored = match self {
            Self::Durable(it) => Stored::Durable(Cow::Borrowed(it)),
            Self::Queue => Stored::Queue,
            Self::LastValues => Stored::LastValues,
            Self::Transient => Stored::Transient,
            Self::Retention => Stored::Retention,
            Self::Schedule => Stored::Schedule,
            Self::Transaction(it) => Stored::Transaction(Cow::Borrowed(it)),
            Self::Forwarder(it) => Stored::Forwarder(Cow::Borrowed(it)),
            Self::SetAside(it) => Stored::SetAside(Cow::Borrowed(it)),
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Subscription {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match Stored::deserialize(deserializer)? {
            Stored::DurableOfVersion1(old) => Self::Durable(Box::new(old.into())),
            Stored::Queue => Self::Queue,
            Stored::LastValues => Self::LastValues,
            Stored::Transient => Self::Transient,
            Stored::Retention => Self::Retention,
            Stored::Schedule => Self::Schedule,
            Stored::Transaction(it) => Self::Transaction(Box::new(it.into_owned())),
            Stored::Forwarder(it) => Self::Forwarder(Box::new(it.into_owned())),
            Stored::Durable(it) => Self::Durable(Box::new(it.into_owned())),
            Stored::SetAside(it) => Self::SetAside(Box::new(it.into_owned())),
        })
    }
}
