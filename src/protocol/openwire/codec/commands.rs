//! Every command that passes between a client and a broker, with its fields in wire order.

use super::fields::{Decoder, Encoder, Field, Structure, Text, choice, layouts};
use super::handshake::Magic;
use super::ids::*;
use super::{Undecodable, WireMessage};

choice! {
    #[allow(clippy::large_enum_variant, reason = "a box would be an allocation per message")]
    enum Command<'a> {
        Message(WireMessage<'a>),
        MessageAck(MessageAck<'a>),
        MessageDispatch(MessageDispatch<'a>),
        Response(Response),
        Null(Null),
        WireFormatInfo(WireFormatInfo<'a>),
        BrokerInfo(BrokerInfo<'a>),
        ConnectionInfo(ConnectionInfo<'a>),
        SessionInfo(SessionInfo<'a>),
        ConsumerInfo(ConsumerInfo<'a>),
        ProducerInfo(ProducerInfo<'a>),
        TransactionInfo(TransactionInfo<'a>),
        DestinationInfo(DestinationInfo<'a>),
        RemoveSubscriptionInfo(RemoveSubscriptionInfo<'a>),
        KeepAliveInfo(KeepAliveInfo),
        ShutdownInfo(ShutdownInfo),
        RemoveInfo(RemoveInfo<'a>),
        ControlCommand(ControlCommand<'a>),
        FlushCommand(FlushCommand),
        ConnectionError(ConnectionError<'a>),
        ConsumerControl(ConsumerControl<'a>),
        ConnectionControl(ConnectionControl<'a>),
        ProducerAck(ProducerAck<'a>),
        MessagePull(MessagePull<'a>),
        ExceptionResponse(ExceptionResponse<'a>),
        DataArrayResponse(DataArrayResponse<'a>),
        IntegerResponse(IntegerResponse),
    }
}

layouts! {
    #[derive(Copy)]
    struct Header {
        id: i32,
        response_required: bool,
    }

    struct Null = 0 {}

    /// See [`Offer`](super::Offer).
    struct WireFormatInfo<'a> = 1 {
        magic: Magic,
        version: i32,
        properties: &'a [u8],
    }

    struct BrokerInfo<'a> = 2 {
        header: Header,
        broker: Option<BrokerId<'a>>,
        url: Option<Text<'a>>,
        peers: Option<Vec<BrokerInfo<'a>>>,
        name: Option<Text<'a>>,
        slave: bool,
        master: bool,
        fault_tolerant: bool,
        duplex: bool,
        network: bool,
        connection: i64,
        upload_url: Option<Text<'a>>,
        network_properties: Option<Text<'a>>,
    }

    struct ConnectionInfo<'a> = 3 {
        header: Header,
        connection: ConnectionId<'a>,
        client_id: Option<Text<'a>>,
        password: Option<Text<'a>>,
        user: Option<Text<'a>>,
        broker_path: BrokerPath<'a>,
        broker_master_connector: bool,
        manageable: bool,
        client_master: bool,
        /// The client has a `failover:` URL.
        fault_tolerant: bool,
        failover_reconnect: bool,
        client_ip: Option<Text<'a>> [since 8],
    }

    struct SessionInfo<'a> = 4 {
        header: Header,
        session: SessionId<'a>,
    }

    struct ConsumerInfo<'a> = 5 {
        header: Header,
        consumer: ConsumerId<'a>,
        browser: bool,
        destination: Option<Destination<'a>>,
        prefetch: i32,
        max_pending: i32,
        dispatch_async: bool,
        selector: Option<Text<'a>>,
        client_id: Option<Text<'a>> [since 10],
        subscription_name: Option<Text<'a>>,
        no_local: bool,
        exclusive: bool,
        retroactive: bool,
        priority: i8,
        broker_path: BrokerPath<'a>,
        /// Brokers in a network put a filter here, which is refused as unexpected.
        additional_predicate: Option<Null>,
        network_subscription: bool,
        optimized_acknowledge: bool,
        no_range_acks: bool,
        network_consumer_path: Option<Vec<ConsumerId<'a>>>,
    }

    struct ProducerInfo<'a> = 6 {
        header: Header,
        producer: ProducerId<'a>,
        destination: Option<Destination<'a>>,
        broker_path: BrokerPath<'a>,
        dispatch_async: bool,
        window_size: i32,
    }

    struct TransactionInfo<'a> = 7 {
        header: Header,
        connection: Option<ConnectionId<'a>>,
        transaction: Option<TransactionId<'a>>,
        operation: TransactionOperation,
    }

    struct DestinationInfo<'a> = 8 {
        header: Header,
        connection: Option<ConnectionId<'a>>,
        destination: Option<Destination<'a>>,
        operation: DestinationOperation,
        timeout: i64,
        broker_path: BrokerPath<'a>,
    }

    struct RemoveSubscriptionInfo<'a> = 9 {
        header: Header,
        connection: Option<ConnectionId<'a>>,
        subscription_name: Text<'a>,
        client_id: Option<Text<'a>>,
    }

    struct KeepAliveInfo = 10 {
        header: Header,
    }

    struct ShutdownInfo = 11 {
        header: Header,
    }

    struct RemoveInfo<'a> = 12 {
        header: Header,
        object: Option<ObjectId<'a>>,
        /// The broker sequence of the last message that reached the application.
        last_delivered: i64,
    }

    struct ControlCommand<'a> = 14 {
        header: Header,
        command: Option<Text<'a>>,
    }

    struct FlushCommand = 15 {
        header: Header,
    }

    struct ConnectionError<'a> = 16 {
        header: Header,
        exception: Option<Exception<'a>>,
        connection: Option<ConnectionId<'a>>,
    }

    struct ConsumerControl<'a> = 17 {
        header: Header,
        destination: Option<Destination<'a>>,
        close: bool,
        consumer: ConsumerId<'a>,
        prefetch: i32,
        flush: bool,
        start: bool,
        stop: bool,
    }

    struct ConnectionControl<'a> = 18 {
        header: Header,
        close: bool,
        exit: bool,
        fault_tolerant: bool,
        resume: bool,
        suspend: bool,
        connected_brokers: Option<Text<'a>>,
        reconnect_to: Option<Text<'a>>,
        rebalance: bool,
        token: Option<&'a [u8]> [since 8],
    }

    struct ProducerAck<'a> = 19 {
        header: Header,
        producer: ProducerId<'a>,
        size: i32,
    }

    struct MessagePull<'a> = 20 {
        header: Header,
        consumer: ConsumerId<'a>,
        destination: Option<Destination<'a>>,
        /// In milliseconds; 0 waits for ever, and -1 not at all.
        timeout: i64,
        correlation_id: Option<Text<'a>>,
        message: Option<MessageId<'a>>,
    }

    /// Without a message, it ends a browse or a pull.
    struct MessageDispatch<'a> = 21 {
        header: Header,
        consumer: ConsumerId<'a>,
        destination: Option<Destination<'a>>,
        message: Option<WireMessage<'a>>,
        redeliveries: i32,
    }

    struct MessageAck<'a> = 22 {
        header: Header,
        destination: Option<Destination<'a>>,
        transaction: Option<TransactionId<'a>>,
        consumer: ConsumerId<'a>,
        kind: AckKind,
        first: Option<MessageId<'a>>,
        last: MessageId<'a>,
        count: i32,
        poison_cause: Option<Exception<'a>> [since 7],
    }

    struct Response = 30 {
        header: Header,
        correlation: i32,
    }

    struct ExceptionResponse<'a> = 31 {
        header: Header,
        correlation: i32,
        exception: Option<Exception<'a>>,
    }

    /// Answers a recover with the prepared transactions.
    struct DataArrayResponse<'a> = 33 {
        header: Header,
        correlation: i32,
        transactions: Vec<XaTransactionId<'a>>,
    }

    /// Answers a prepare with the vote.
    struct IntegerResponse = 34 {
        header: Header,
        correlation: i32,
        result: i32,
    }
}

/// A Java throwable, without the stack trace that [`Offer`](super::Offer) turns down.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exception<'a> {
    pub class: Text<'a>,
    pub message: Text<'a>,
}

impl<'a> Field<'a> for Exception<'a> {
    fn read(decoder: &mut Decoder<'a>) -> Result<Self, Undecodable> {
        if !decoder.is_present()? {
            return Err(Undecodable::Missing("Exception"));
        }
        Ok(Self {
            class: Field::read(decoder)?,
            message: Field::read(decoder)?,
        })
    }

    fn write(&self, encoder: &mut Encoder<'_>) {
        encoder.mark_present();
        self.class.write(encoder);
        self.message.write(encoder);
    }
}

/// Declares enums that are one byte on the wire, numbered from 0.
macro_rules! byte_enums {
    ($(enum $name:ident { $($(#[$attribute:meta])* $variant:ident,)* })*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name {
            $($(#[$attribute])* $variant,)*
        }

        impl Field<'_> for $name {
            fn read(decoder: &mut Decoder<'_>) -> Result<Self, Undecodable> {
                let (wanted, code) = (stringify!($name), decoder.input.byte()?);
                let variant = [$(Self::$variant),*].get(usize::from(code)).copied();
                variant.ok_or(Undecodable::Unexpected { wanted, code })
            }

            fn write(&self, encoder: &mut Encoder<'_>) {
                encoder.out.push(*self as u8);
            }
        }
    )*};
}

byte_enums! {
    enum AckKind {
        /// The messages reached the application, but are not consumed yet.
        Delivered,
        Poison,
        #[default]
        Standard,
        /// The client redelivered the messages by itself.
        Redelivered,
        /// Covers the last message only.
        Individual,
        Unmatched,
        Expired,
    }

    enum TransactionOperation {
        #[default]
        Begin,
        Prepare,
        CommitOnePhase,
        CommitTwoPhase,
        Rollback,
        Recover,
        Forget,
        End,
    }

    enum DestinationOperation {
        #[default]
        Add,
        Remove,
    }
}
