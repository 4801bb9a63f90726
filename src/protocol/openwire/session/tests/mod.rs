//! What the Java client cannot be made to send. The rest is tested with that client.

mod client;
mod failover;

use std::time::Duration;

use self::client::*;
use super::{MAX_COMMAND_BYTES, REFUSED_LINGER};
use crate::broker::{Event, EventSink};
use crate::message::{Address, AddressKind};
use crate::store::Revision;

use crate::protocol::openwire::codec::*;

const NOTHING: [&str; 0] = [];

fn with_backlog(offer: &Offer, texts: &[&str]) -> Client {
    let mut client = Client::logged_in(offer);
    for (sequence, body) in (1..).zip(texts) {
        assert_eq!(client.ask(Command::Message(text(sequence, body))), ["ok"]);
    }
    client
}

/// Closes the consumer and opens it again, which shows what is still unacknowledged.
fn resubscribe(client: &mut Client) -> Vec<String> {
    let object = Some(ObjectId::Consumer(consumer()));
    client.send(Command::RemoveInfo(RemoveInfo {
        object,
        ..RemoveInfo::default()
    }));
    client.ask(subscription())
}

#[test]
fn every_version_sends_receives_and_acknowledges() {
    for version in 6..=13 {
        let mut client = with_backlog(&offer(version), &["one", "two 😀"]);
        let replies = client.send(subscription());
        assert_eq!(replies.summary(), ["ok", "one", "two 😀"], "in {version}");
        let ids = replies.delivered_ids();
        assert_eq!(
            client.ask(Command::MessageAck(ack(&ids[0], &ids[0]))),
            NOTHING
        );
        assert_eq!(resubscribe(&mut client), ["ok", "two 😀"], "in {version}");
    }
}

#[test]
fn frames_may_arrive_a_byte_at_a_time() {
    let mut client = Client::logged_in(&offer(12));
    let frames = [subscription(), Command::Message(text(1, "one"))].map(|it| client.frame(&it));
    let bytes = frames.concat();
    let replies: Vec<_> = bytes
        .chunks(1)
        .flat_map(|byte| client.write(byte).summary())
        .collect();
    assert_eq!(replies, ["ok", "ok", "one"]);
}

#[test]
fn a_bad_greeting_is_answered_with_a_greeting_and_the_cause() {
    type Opening = fn(&mut Client) -> Replies;
    let cases: [(Opening, &str); 4] = [
        (|it| it.greet(&offer(5)), "version 5 is not supported"),
        (
            |it| it.send(Command::ConnectionInfo(login())),
            "must be a WireFormatInfo",
        ),
        (
            |it| it.write(b"\0\0\0\x0E\x01PassivMQ\0\0\0\x0C\0"),
            "does not say ActiveMQ",
        ),
        (|it| it.write(b"\0\xFF\0\0\x17"), "over the limit"),
    ];
    for (open, cause) in cases {
        let mut client = Client::new();
        let replies = open(&mut client).summary();
        assert_eq!(replies[..2], ["greeting", "broker"]);
        assert!(replies[2].contains(cause), "{replies:?}");
        assert!(client.socket().is_closed());
    }
}

#[test]
fn a_client_evicted_before_its_greeting_learns_why() {
    let mut client = Client::new();
    client
        .network
        .send(client.id, Event::Evicted("full"), Revision::default());
    assert_eq!(
        client.write(&[]).summary(),
        ["greeting", "broker", "listener: full"]
    );
}

#[test]
fn a_frame_that_cannot_be_read_fails_its_caller_and_ends_the_connection() {
    let mut client = Client::logged_in(&offer(12));
    let cause = "cannot read an OpenWire frame: type 90 is not a supported Command";
    let bytes = [
        &b"\0\0\0\x06\x5A\0\0\0\x07\x01"[..],
        &client.frame(&subscription()),
    ]
    .concat();
    assert_eq!(
        client.write(&bytes).summary(),
        [
            format!("javax.jms.JMSException: {cause}"),
            format!("listener: {cause}")
        ]
    );
    assert!(client.socket().is_closed());
}

#[test]
fn a_network_connector_is_refused_by_name() {
    let replies = Client::logged_in(&offer(12)).ask(Command::BrokerInfo(BrokerInfo::default()));
    assert_eq!(
        replies,
        ["listener: ActiveMQ's networks of brokers are not supported"]
    );
}

#[test]
fn malformed_properties_fail_only_their_own_send() {
    let mut client = Client::logged_in(&offer(12));
    let mut message = text(1, "bad");
    message.fields.properties = Some(Block::Encoded(b"\0\0\0\x01\0\x01k\x63"));
    assert_eq!(
        client.ask(Command::Message(message)),
        ["javax.jms.JMSException: the message holds malformed value: its type is unknown"]
    );
    assert_eq!(client.ask(subscription()), ["ok"]);
}

#[test]
fn an_oversized_send_is_refused_without_being_buffered() {
    let mut client = Client::logged_in(&offer(12));
    let huge = "x".repeat(10 * MAX_COMMAND_BYTES);
    let frames = [text(1, &huge), text(2, "small")].map(|it| client.frame(&Command::Message(it)));
    let mut replies = Vec::new();
    for chunk in frames.concat().chunks(50_000) {
        replies.extend(client.write(chunk).summary());
        assert!(client.socket().input.len() <= SIZE_BYTES + MAX_COMMAND_BYTES);
    }
    assert!(
        replies[0].ends_with("over the limit of 1000"),
        "{replies:?}"
    );
    assert_eq!(replies[1..], ["ok"]);
    assert_eq!(client.ask(subscription()), ["ok", "small"]);
}

#[test]
fn a_refused_asynchronous_send_reopens_the_window() {
    let mut client = Client::logged_in(&offer(12));
    client.send(Command::ProducerInfo(ProducerInfo {
        window_size: 1,
        ..ProducerInfo::default()
    }));
    let body = "x".repeat(MAX_MESSAGE_BYTES + 1);
    let mut message = text(1, &body);
    message.head.header = Header::default();
    let replies = client.ask(Command::Message(message));
    assert_eq!(replies[0], format!("window {}", 1024 + 4 + body.len()));
    assert!(replies[1].starts_with("listener: "), "{replies:?}");
}

#[test]
fn only_java_6_0_gets_jakarta_exceptions() {
    for (release, package) in [
        ("5.18.3", "javax"),
        ("6.0.1", "jakarta"),
        ("6.1.0", "javax"),
    ] {
        let (provider_name, provider_version) = ("ActiveMQ".into(), release.into());
        let mut client = Client::new();
        client.greet(&Offer {
            provider_name,
            provider_version,
            ..offer(12)
        });
        let expected =
            format!("{package}.jms.IllegalStateException: a ConnectionInfo has to come first");
        assert_eq!(client.ask(subscription()), [expected]);
    }
}

#[test]
fn keep_alive_follows_the_lower_offer() {
    for (offered, agreed) in [(Some(3), Some(3)), (Some(90), Some(30)), (None, None)] {
        let max_inactivity = offered.map(Duration::from_secs);
        let mut client = Client::logged_in(&Offer {
            max_inactivity,
            ..offer(12)
        });
        let (agreed, timers) = (
            agreed.map(Duration::from_secs),
            client.socket().driver.session.keep_alive(),
        );
        assert_eq!(
            (timers.drop_after, timers.send_after),
            (agreed, agreed.map(|it| it / 3))
        );
        assert_eq!(
            client.ask(Command::KeepAliveInfo(KeepAliveInfo { header: SYNC })),
            ["beat"]
        );
    }
}

#[test]
fn a_socket_can_log_in_again_after_its_connection_is_removed() {
    let mut client = with_backlog(&offer(12), &["one"]);
    client.send(subscription());
    let object = Some(ObjectId::Connection(login().connection));
    let farewell = RemoveInfo {
        header: SYNC,
        object,
        last_delivered: -1,
    };
    assert_eq!(client.ask(Command::RemoveInfo(farewell)), ["ok"]);
    assert_eq!(client.ask(Command::ConnectionInfo(login())), ["ok"]);
    assert_eq!(client.ask(subscription()), ["ok", "one"]);
}

#[test]
fn after_a_refused_login_nothing_is_answered() {
    let mut client = Client::new();
    client.greet(&offer(12));
    let client_id = Some("x".repeat(60_000).into());
    let replies = client.ask(Command::ConnectionInfo(ConnectionInfo {
        client_id,
        ..login()
    }));
    assert!(replies[0].starts_with("javax.jms.InvalidClientIDException"));
    assert_eq!(client.ask(Command::Message(text(1, "one"))), NOTHING);
    assert_eq!(
        client.socket().driver.session.keep_alive().drop_after,
        Some(REFUSED_LINGER)
    );
}

#[test]
fn an_ack_for_a_delivery_from_before_a_failover_settles_its_repeat() {
    let mut client = with_backlog(&offer(12), &["one", "two", "three"]);
    let before = client.send(subscription());
    client.fail_over();
    assert_eq!(client.ask(subscription()), ["ok", "one", "two", "three"]);
    let ids = before.delivered_ids();
    client.send(Command::MessageAck(ack(&ids[0], &ids[1])));
    assert_eq!(resubscribe(&mut client), ["ok", "three"]);
}

#[test]
fn a_range_that_runs_backwards_settles_only_its_ends() {
    let mut client = with_backlog(&offer(10), &["one", "two", "three"]);
    let replies = client.send(subscription());
    let ids = replies.delivered_ids();
    client.send(Command::MessageAck(ack(&ids[2], &ids[0])));
    assert_eq!(resubscribe(&mut client), ["ok", "two"]);
}

#[test]
fn a_poison_ack_makes_a_dead_letter_also_for_a_supposed_duplicate() {
    let mut client = with_backlog(&offer(9), &["one", "two", "three", "four"]);
    let replies = client.send(subscription());
    let causes = [
        "Duplicate delivery to ActiveMQSession",
        "Duplicate non transacted delivery to c",
        "Suppressing duplicate delivery",
        "bad",
    ];
    for (id, cause) in replies.delivered_ids().iter().zip(causes) {
        let poison_cause = Some(Exception {
            message: cause.into(),
            ..Exception::default()
        });
        client.send(Command::MessageAck(MessageAck {
            kind: AckKind::Poison,
            poison_cause,
            ..ack(id, id)
        }));
    }
    assert_eq!(resubscribe(&mut client), ["ok"]);
    let dead_letters = ConsumerInfo {
        destination: Some(Address::queue("ActiveMQ.DLQ").into()),
        consumer: ConsumerId {
            value: 2,
            ..consumer()
        },
        prefetch: 10,
        ..ConsumerInfo::default()
    };
    assert_eq!(
        client.ask(Command::ConsumerInfo(dead_letters)),
        ["one", "two", "three", "four"]
    );
}

#[test]
fn small_requests_with_large_answers_are_spread_over_turns() {
    let mut client = Client::new();
    let value = "x".repeat(60_000).into();
    let info = ConnectionInfo {
        connection: ConnectionId { value },
        fault_tolerant: false,
        ..login()
    };
    client.log_in(&offer(12), info);
    let pull = client.frame(&Command::MessagePull(MessagePull {
        timeout: -1,
        ..MessagePull::default()
    }));
    let answers = answers_by_turns(&mut client, &pull.repeat(100));
    assert_eq!(answers.iter().sum::<usize>(), 100);
    assert!(answers.iter().all(|count| *count <= 15), "{answers:?}");
}

#[test]
fn a_pipeline_of_subscriptions_is_spread_over_turns() {
    let mut client = Client::logged_in(&offer(12));
    let subscribe = |value| ConsumerInfo {
        header: SYNC,
        consumer: ConsumerId {
            value,
            ..consumer()
        },
        destination: Some(Address::queue("orders").into()),
        ..ConsumerInfo::default()
    };
    let pipeline: Vec<_> = (0..200)
        .flat_map(|value| client.frame(&Command::ConsumerInfo(subscribe(value))))
        .collect();
    let answers = answers_by_turns(&mut client, &pipeline);
    assert_eq!(answers.iter().sum::<usize>(), 200);
    assert!(answers.iter().all(|count| *count <= 96), "{answers:?}");
}

/// How many commands come back in each few turns, until there are no more.
fn answers_by_turns(client: &mut Client, mut bytes: &[u8]) -> Vec<usize> {
    let answers =
        std::iter::repeat_with(|| client.write(std::mem::take(&mut bytes)).commands().len());
    answers.take_while(|count| *count > 0).collect()
}

/// Valid commands with one byte changed reach the broker with values that no client would choose.
#[test]
fn no_changed_byte_in_a_conversation_panics() {
    let mut client = with_backlog(&offer(12), &["one"]);
    let replies = client.send(subscription());
    let id = &replies.delivered_ids()[0];
    let transaction = Some(TransactionId::Xa(XaTransactionId::default()));
    let transact = |operation| {
        let transaction = transaction.clone();
        Command::TransactionInfo(TransactionInfo {
            operation,
            transaction,
            ..Default::default()
        })
    };
    let mut message = text(2, "two");
    message.head.transaction = transaction.clone();
    let commands = [
        subscription(),
        transact(TransactionOperation::Begin),
        Command::Message(message),
        Command::MessageAck(MessageAck {
            transaction: transaction.clone(),
            ..ack(id, id)
        }),
        transact(TransactionOperation::CommitOnePhase),
        Command::MessagePull(MessagePull {
            consumer: consumer(),
            timeout: 1,
            ..Default::default()
        }),
    ];
    let conversation: Vec<_> = commands.iter().flat_map(|it| client.frame(it)).collect();
    for (at, byte) in (0..conversation.len()).flat_map(|at| [(at, 0x7F), (at, 0xFF)]) {
        let mut changed = conversation.clone();
        changed[at] = byte;
        client.fail_over();
        client.write(&changed).commands();
    }
    client.fail_over();
    assert_eq!(client.ask(Command::Message(text(i64::MAX, "last"))), ["ok"]);
}

#[test]
fn a_client_that_is_not_java_reads_a_dead_letter_under_the_messages_own_id() {
    let mut client = with_backlog(&offer(9), &["one"]);
    let first = client.send(subscription());
    let id = &first.delivered_ids()[0];
    client.send(Command::MessageAck(MessageAck {
        kind: AckKind::Poison,
        ..ack(id, id)
    }));
    let letters = client.send(subscription_to(Address::queue("ActiveMQ.DLQ")));
    assert_eq!(
        &MessageId {
            broker_sequence: id.broker_sequence,
            ..letters.delivered_ids().remove(0)
        },
        id
    );
}

#[test]
fn a_connection_that_closes_with_sequence_0_may_have_seen_everything() {
    let mut client = with_backlog(&offer(9), &["one"]);
    client.send(subscription());
    let object = Some(ObjectId::Connection(login().connection));
    client.send(Command::RemoveInfo(RemoveInfo {
        header: SYNC,
        object,
        last_delivered: 0,
    }));
    client.send(Command::ConnectionInfo(login()));
    let replies = client.send(subscription());
    assert!(matches!(&replies.commands()[1], Command::MessageDispatch(it) if it.redeliveries == 1));
}

#[test]
fn its_owner_deletes_a_temporary_queue_that_it_still_reads() {
    let mut client = Client::logged_in(&offer(12));
    let address = Address {
        kind: AddressKind::TemporaryQueue,
        name: "ID:test-1:1",
    };
    let change = |operation| {
        Command::DestinationInfo(DestinationInfo {
            header: SYNC,
            destination: Some(address.into()),
            operation,
            ..Default::default()
        })
    };
    for command in [
        change(DestinationOperation::Add),
        subscription_to(address),
        change(DestinationOperation::Remove),
    ] {
        assert_eq!(client.ask(command), ["ok"]);
    }
}

/// CMS takes each byte of a string for a character, whatever its encoding.
#[test]
fn the_bytes_of_a_cms_property_come_back_as_they_were() {
    for value in ["😀".as_bytes(), b"caf\xe9"] {
        let mut client = Client::logged_in(&Offer {
            provider_name: "activemq-cpp".into(),
            ..offer(12)
        });
        let spelt: String = value.iter().map(|byte| char::from(*byte)).collect();
        let properties = [
            b"\0\0\0\x01\0\x01k\x09\0",
            &[spelt.len() as u8][..],
            spelt.as_bytes(),
        ]
        .concat();
        let mut message = text(1, "one");
        message.fields.properties = Some(Block::Encoded(&properties));
        client.send(Command::Message(message));
        assert!(memchr::memmem::find(&client.send(subscription()).bytes, &properties).is_some());
    }
}

fn subscription_to(address: Address<&str>) -> Command<'_> {
    Command::ConsumerInfo(ConsumerInfo {
        header: SYNC,
        consumer: ConsumerId {
            value: 2,
            ..consumer()
        },
        destination: Some(address.into()),
        prefetch: 10,
        ..ConsumerInfo::default()
    })
}
