//! The names that stand for a message's header fields instead of its properties.

use std::cell::OnceCell;

use crate::message::{Address, Message, Timestamp, Value};

/// ActiveMQ gives these a value. Reading them as absent properties would drop messages silently.
pub const UNSUPPORTED: [&str; 5] = [
    "JMSXProducerTXID",
    "JMSXGroupFirstForConsumer",
    "JMSActiveMQBrokerInTime",
    "JMSActiveMQBrokerOutTime",
    "JMSActiveMQBrokerPath",
];

pub struct Headers<'a> {
    message: &'a Message<'a>,
    kept_in: Option<Address<&'a str>>,
    redeliveries: u32,
    /// The headers that are not stored as text, written out only if a selector names them.
    id: OnceCell<String>,
    destination: OnceCell<String>,
    reply_to: OnceCell<String>,
}

impl<'a> Headers<'a> {
    pub fn new(
        message: &'a Message<'a>,
        kept_in: Option<Address<&'a str>>,
        redeliveries: u32,
    ) -> Self {
        Self {
            message,
            kept_in,
            redeliveries,
            id: OnceCell::new(),
            destination: OnceCell::new(),
            reply_to: OnceCell::new(),
        }
    }

    /// `None` if `name` is not that of a header.
    pub fn get(&self, name: &str) -> Option<Value<'_>> {
        let message = self.message;
        let text = |text: Option<&'a str>| text.map_or(Value::Null, Value::Text);
        let millis = |time: Timestamp| Value::Long(time.0.try_into().unwrap_or(i64::MAX));
        Some(match name.strip_prefix("JMS")? {
            "DeliveryMode" if message.persistent => Value::Text("PERSISTENT"),
            "DeliveryMode" => Value::Text("NON_PERSISTENT"),
            "Priority" => Value::Int(message.priority.into()),
            "MessageID" => Value::Text(self.id.get_or_init(|| message.id.to_string())),
            "Timestamp" => millis(message.timestamp),
            "Expiration" => millis(message.expires.unwrap_or_default()),
            "CorrelationID" => text(message.correlation_id),
            "Type" => text(message.type_name),
            "ReplyTo" => written(message.reply_to, &self.reply_to),
            "Destination" => written(
                message.original_destination.or(self.kept_in),
                &self.destination,
            ),
            "Redelivered" => Value::Bool(self.redeliveries > 0),
            "XDeliveryCount" => Value::Long(i64::from(self.redeliveries) + 1),
            "XGroupID" => text(message.group_id),
            "XGroupSeq" => Value::Int(message.group_sequence),
            "XUserID" => text(message.user_id),
            _ => return None,
        })
    }
}

fn written<'a>(address: Option<Address<&str>>, text: &'a OnceCell<String>) -> Value<'a> {
    address.map_or(Value::Null, |address| {
        Value::Text(text.get_or_init(|| address.to_string()))
    })
}
