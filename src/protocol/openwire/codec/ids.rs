//! The structures that name things: destinations, connections and their parts, transactions.

use super::Undecodable;
use super::fields::{Decoder, Encoder, Field, Structure, Text, choice, layouts};
use crate::message::{Address, AddressKind};

pub type Destination<'a> = Address<Text<'a>>;

/// The four kinds follow it in the order of [`AddressKind::ALL`].
const FIRST_DESTINATION_CODE: u8 = 100;

impl<'a> Structure<'a> for Destination<'a> {
    const NAME: &'static str = "Destination";

    fn has_code(code: u8) -> bool {
        usize::from(code.wrapping_sub(FIRST_DESTINATION_CODE)) < AddressKind::ALL.len()
    }

    fn code(&self) -> u8 {
        FIRST_DESTINATION_CODE + self.kind as u8
    }

    fn read_fields(code: u8, decoder: &mut Decoder<'a>) -> Result<Self, Undecodable> {
        Ok(Self {
            kind: AddressKind::ALL[usize::from(code - FIRST_DESTINATION_CODE)],
            name: Field::read(decoder)?,
        })
    }

    fn write_fields(&self, encoder: &mut Encoder<'_>) {
        self.name.write(encoder);
    }
}

impl Destination<'_> {
    pub fn address(&self) -> Address<&str> {
        Address {
            kind: self.kind,
            name: &self.name,
        }
    }
}

impl<'a> From<Address<&'a str>> for Destination<'a> {
    fn from(address: Address<&'a str>) -> Self {
        Self {
            kind: address.kind,
            name: address.name.into(),
        }
    }
}

layouts! {
    struct MessageId<'a> = 110 {
        text_view: Option<Text<'a>> [since 10],
        producer: Option<ProducerId<'a>>,
        producer_sequence: i64,
        /// The broker's to choose. Clients hand it back in acks, and when a consumer closes.
        broker_sequence: i64,
    }

    struct LocalTransactionId<'a> = 111 {
        value: i64,
        connection: Option<ConnectionId<'a>>,
    }

    struct XaTransactionId<'a> = 112 {
        format: i32,
        global: &'a [u8],
        branch: &'a [u8],
    }

    struct ConnectionId<'a> = 120 {
        value: Text<'a>,
    }

    struct SessionId<'a> = 121 {
        connection: Text<'a>,
        value: i64,
    }

    struct ConsumerId<'a> = 122 {
        connection: Text<'a>,
        session: i64,
        value: i64,
    }

    struct ProducerId<'a> = 123 {
        connection: Text<'a>,
        value: i64,
        session: i64,
    }

    /// A durable subscription, as ActiveMQ stores it.
    struct SubscriptionInfo<'a> = 55 {
        client_id: Text<'a>,
        topic: Option<Destination<'a>>,
        selector: Text<'a>,
        name: Text<'a>,
        /// It differs from `topic` if the client named a pattern or a composite.
        subscribed_to: Option<Destination<'a>>,
        no_local: bool [since 11],
    }

    struct BrokerId<'a> = 124 {
        value: Text<'a>,
    }
}

/// The brokers that something has passed through, in a network of them.
pub type BrokerPath<'a> = Option<Vec<BrokerId<'a>>>;

choice! {
    enum TransactionId<'a> {
        Local(LocalTransactionId<'a>),
        Xa(XaTransactionId<'a>),
    }
}

choice! {
    enum ObjectId<'a> {
        Connection(ConnectionId<'a>),
        Session(SessionId<'a>),
        Consumer(ConsumerId<'a>),
        Producer(ProducerId<'a>),
    }
}
