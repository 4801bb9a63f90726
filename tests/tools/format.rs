//! The stored format. Each store in `tests/fixtures` was written by a release, and every later one
//! has to open it whole. Never write one again: a new format gets a fixture of its own.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use restante::broker::{Completion, ConnectionId, ConsumerSpec, Login, Seen, TransactionId, Vote};
use restante::message::{
    Address, Body, BodyKind, Message, MessageId, Properties, Timestamp, Value, Xid,
};
use restante::store::catalog::{DurableKind, Namespace, Subscription};
use restante::store::disk::MappedDisk;
use restante::store::{Cause, Stamp, Store, SubscriptionId};

use crate::scenario::{START, Scenario, durable_spec, properties, text, texts};
use crate::specimen::{GEOMETRY, Specimen, drain};

const HOUR: Duration = Duration::from_secs(3600);

fn xid() -> Xid {
    Xid {
        format: 7,
        global: b"global".into(),
        branch: b"branch".into(),
    }
}

fn rich(properties: &[u8]) -> Message<'_> {
    Message {
        id: MessageId {
            connection: "ID:host-1",
            session: 2,
            producer: 3,
            sequence: 4,
            foreign: Some("ID:other"),
        },
        persistent: true,
        priority: 7,
        timestamp: START.wall,
        expires: Some(Timestamp(4_000_000_000_000)),
        correlation_id: Some("correlation"),
        type_name: Some("type"),
        reply_to: Some(Address::queue("replies")),
        group_id: Some("group"),
        group_sequence: 5,
        user_id: Some("user"),
        original_destination: Some(Address::topic("first")),
        properties: Properties(properties),
        body: Body::plain(BodyKind::Text, "rich 😀".as_bytes()),
        ..Message::default()
    }
}

fn every_type() -> Vec<u8> {
    let nested = properties(&[("inner", Value::Null)]);
    properties(&[
        ("bool", Value::Bool(true)),
        ("byte", Value::Byte(-1)),
        ("char", Value::Char(65)),
        ("short", Value::Short(-2)),
        ("int", Value::Int(-3)),
        ("long", Value::Long(i64::MIN)),
        ("float", Value::Float(1.5)),
        ("double", Value::Double(2.5)),
        ("text", Value::Text("é")),
        ("bytes", Value::Bytes(&[0, 255])),
        ("map", Value::Map(Properties(&nested))),
    ])
}

fn selective() -> ConsumerSpec {
    ConsumerSpec {
        selector: Some("JMSPriority = 7".into()),
        ..durable_spec("t.>", 10)
    }
}

fn queue(name: &str) -> ConsumerSpec {
    ConsumerSpec::new(Address::queue(name.into()), 10)
}

/// Leaves messages, holes and a prepared transaction both before a checkpoint and after it.
fn write_history(specimen: &Specimen) {
    let mut scenario = specimen.open(START).unwrap();
    let sender = scenario.log_in(Login {
        client_id: Some("sender".into()),
        resends: true,
        ..Login::default()
    });
    let mut sequence = 100;
    let mut send = |scenario: &mut Scenario, to, message: Message<'_>, transaction| {
        sequence += 1;
        let id = if message.id.connection.is_empty() {
            MessageId {
                sequence,
                ..message.id
            }
        } else {
            message.id
        };
        scenario
            .client(sender)
            .publish(to, &Message { id, ..message }, transaction)
            .unwrap();
    };
    drain(&mut scenario, "selective", selective());
    let reader = scenario.connect("reader");
    let consumer = scenario
        .client(reader)
        .consume(durable_spec("t.a", 10))
        .unwrap();
    send(
        &mut scenario,
        Address::topic("t.a"),
        rich(&every_type()),
        None,
    );
    for body in ["acked", "unacked", "acked in the transaction"] {
        send(&mut scenario, Address::topic("t.a"), text(body), None);
    }
    let delay = properties(&[("AMQ_SCHEDULED_DELAY", Value::Long(7_200_000))]);
    send(
        &mut scenario,
        Address::queue("later"),
        Message {
            properties: Properties(&delay),
            ..text("scheduled")
        },
        None,
    );
    scenario.settle().unwrap();
    let (received, transaction) = (scenario.take(consumer), TransactionId::Xa(xid()));
    scenario.ack(&received[1], None);
    scenario.client(sender).begin(&transaction).unwrap();
    scenario.ack(&received[3], Some(&transaction));
    send(
        &mut scenario,
        Address::queue("prepared"),
        text("committed later"),
        Some(&transaction),
    );
    assert_eq!(
        scenario.client(sender).prepare(&transaction),
        Ok(Vote::Prepared)
    );

    let noise = "x".repeat(3000);
    for _ in 0..6 {
        send(&mut scenario, Address::queue("noise"), text(&noise), None);
    }
    drain(&mut scenario, "noise", queue("noise"));
    scenario.wait(Duration::from_secs(5)).unwrap();

    let expires = Some(scenario.now.wall.after(Duration::from_millis(10)));
    send(
        &mut scenario,
        Address::topic("t.a"),
        Message {
            expires,
            priority: 7,
            ..text("expired")
        },
        None,
    );
    send(
        &mut scenario,
        Address::topic("t.b"),
        Message {
            priority: 7,
            ..text("after the checkpoint")
        },
        None,
    );
    send(
        &mut scenario,
        Address::topic("unread"),
        text("never stored"),
        None,
    );
    scenario.client(reader).disconnect(Seen::All);
    drain(&mut scenario, "brief", queue("brief"));
    scenario
        .client(sender)
        .delete_destination(Address::queue("brief"))
        .unwrap();
    scenario.wait(Duration::from_secs(1)).unwrap();
    scenario.broker.close().unwrap();

    // The broker does this only once it knows thousands of producers.
    let mut store = Store::open(
        Box::new(MappedDisk::create(specimen.path()).unwrap()),
        GEOMETRY,
    )
    .unwrap();
    store.forget_producers(Stamp(1));
    store.close().unwrap();
}

fn global() -> ConsumerSpec {
    ConsumerSpec {
        durable_kind: DurableKind::Shared,
        is_global: true,
        options: vec![1, 2],
        ..durable_spec("u", 10)
    }
}

/// What format 2 has added: a global durable, a set-aside backlog, attributes and a clock step.
fn write_additions(specimen: &Specimen) {
    let mut scenario = specimen.open(START.after(Duration::from_secs(10))).unwrap();
    drain(&mut scenario, "any", global());
    drain(&mut scenario, "reset", durable_spec("u", 10));
    let sender = scenario.connect("sender");
    for (body, step) in [("before the step", 0), ("after the step", 5000)] {
        scenario.now.wall.0 -= step;
        scenario.turn().unwrap();
        scenario
            .client(sender)
            .publish(Address::topic("u"), &text(body), None)
            .unwrap();
    }
    let respelt = ConsumerSpec {
        selector: Some("a = 1".into()),
        ..durable_spec("u", 10)
    };
    assert!(drain(&mut scenario, "reset", respelt).is_empty());
    scenario.broker.close().unwrap();
}

fn check_additions(specimen: &Specimen) {
    let mut scenario = specimen.open(START.after(3 * HOUR)).unwrap();
    assert_eq!(
        texts(&drain(&mut scenario, "another", global())),
        ["before the step", "after the step"]
    );
    let store = scenario.broker.store();
    let set_aside = store
        .subscriptions_from(SubscriptionId(0))
        .filter(|(_, it)| matches!(it, Subscription::SetAside(_)));
    assert_eq!(
        Vec::from_iter(set_aside.map(|(id, _)| store.pending(id).messages)),
        [2]
    );
    let mut audit = store.attributes(Namespace::Audit, "");
    assert!(audit.any(|(_, entry)| String::from_utf8_lossy(entry).contains("reset")));
}

fn check_history(specimen: &Specimen) {
    assert_eq!(specimen.run(&["verify"]).output, "Sound.\n");
    let kinds: BTreeSet<_> = specimen
        .run(&["dump"])
        .lines()
        .iter()
        .map(|line| line["kind"].to_string())
        // Format 1 has neither of these.
        .filter(|kind| !kind.contains("attribute") && !kind.contains("clock_offset"))
        .collect();
    assert_eq!(
        kinds.len(),
        14,
        "not every kind of record is there: {kinds:?}"
    );
    let prepared = &specimen.run(&["inspect", "--json"]).json()["prepared_transactions"][0];
    assert_eq!([&prepared["messages"], &prepared["acks"]], [1, 1]);

    let mut scenario = specimen.open(START.after(HOUR)).unwrap();
    let (sender, properties) = (
        scenario.log_in(Login {
            resends: true,
            ..Login::default()
        }),
        every_type(),
    );
    scenario
        .client(sender)
        .publish(Address::topic("t.a"), &rich(&properties), None)
        .unwrap();
    let outcomes = scenario
        .broker
        .store()
        .outcomes(scenario.durable("selective").unwrap());
    assert_eq!(
        [Cause::Filtered, Cause::Expired].map(|cause| outcomes[cause]),
        [3, 1]
    );
    assert_eq!(
        texts(&drain(&mut scenario, "selective", selective())),
        ["rich 😀", "after the checkpoint"]
    );

    commit_prepared(&mut scenario, sender);
    let received = drain(&mut scenario, "reader", durable_spec("t.a", 10));
    assert_eq!(
        (texts(&received), received[1].redeliveries),
        (vec!["rich 😀", "unacked"], 1)
    );
    let (got, sent) = (received[0].message(), rich(&properties));
    assert_eq!(
        Message {
            publisher: 0,
            properties: sent.properties,
            ..got
        },
        sent
    );
    assert!(
        sent.properties
            .iter()
            .all(|(name, value)| got.properties.get(name) == Some(value))
    );

    assert!(drain(&mut scenario, "early", queue("later")).is_empty());
    scenario.wait(HOUR).unwrap();
    assert_eq!(
        texts(&drain(&mut scenario, "timely", queue("later"))),
        ["scheduled"]
    );
}

fn commit_prepared(scenario: &mut Scenario, connection: ConnectionId) {
    assert_eq!(scenario.client(connection).recover().unwrap(), [xid()]);
    assert_eq!(
        scenario
            .client(connection)
            .commit(&TransactionId::Xa(xid())),
        Ok(Completion::Done)
    );
    assert_eq!(
        texts(&drain(scenario, "prepared", queue("prepared"))),
        ["committed later"]
    );
}

fn copy_store(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for name in fs::read_dir(from)
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .filter(|name| name != "reserve" && name != "lock")
    {
        fs::copy(from.join(&name), to.join(name)).unwrap();
    }
}

/// With `RESTANTE_NEW_FIXTURE` set to a directory, also saves the store there.
#[test]
fn a_store_with_every_kind_of_record_opens_whole() {
    let specimen = Specimen::empty();
    write_history(&specimen);
    write_additions(&specimen);
    if let Some(fixture) = std::env::var_os("RESTANTE_NEW_FIXTURE") {
        copy_store(specimen.path(), fixture.as_ref());
    }
    check_history(&specimen);
    check_additions(&specimen);
}

#[test]
fn each_release_s_store_opens_whole() {
    for format in 1..=2 {
        let specimen = Specimen::empty();
        copy_store(
            &Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/store-{format}")),
            specimen.path(),
        );
        check_history(&specimen);
        if format >= 2 {
            check_additions(&specimen);
        }
    }
}

#[test]
fn without_a_checkpoint_a_wildcard_is_owed_the_topics_that_came_after_it() {
    let specimen = Specimen::empty();
    write_history(&specimen);
    for checkpoint in specimen.files("checkpoint") {
        fs::remove_file(checkpoint).unwrap();
    }
    assert_eq!(
        specimen.run(&["repair", "--json"]).json()["redelivers"],
        true
    );
    let mut scenario = specimen.open(START.after(HOUR)).unwrap();
    assert_eq!(
        texts(&drain(&mut scenario, "selective", selective())),
        ["rich 😀", "after the checkpoint"]
    );
}

#[test]
fn a_file_of_a_later_format_is_refused_and_not_taken_for_damage() {
    let specimen = Specimen::with_orders();
    let segment = specimen.files("seg").pop().unwrap();
    let mut bytes = fs::read(&segment).unwrap();
    bytes[8] = 3;
    let checksum = crc32fast::hash(&bytes[..16]);
    bytes[16..20].copy_from_slice(&checksum.to_le_bytes());
    fs::write(&segment, bytes).unwrap();
    let refusals = [
        specimen.open(START).err().unwrap().to_string(),
        specimen.run(&["repair"]).errors,
    ];
    assert!(
        refusals
            .iter()
            .all(|refusal| refusal.contains("format version 3")),
        "{refusals:?}"
    );
}
