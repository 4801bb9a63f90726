//! What one client must not be able to do to another.

use restante::auth::hash_password_with_iterations;
use restante::broker::{
    Completion, ConnectionId, ConsumerSpec, Login, RefusalKind, Seen, TransactionId,
};
use restante::config::Config;
use restante::message::{Address, Message, MessageId};
use restante::store::Geometry;
use restante::store::disk::MemoryDisk;

use crate::scenario::{Rig, START, Scenario, durable_spec, queue_spec, text, texts};

fn numbered(sequence: i64, body: &str) -> Message<'_> {
    Message {
        id: MessageId {
            connection: "ID:host",
            sequence,
            ..MessageId::default()
        },
        ..text(body)
    }
}

fn queue() -> ConsumerSpec {
    queue_spec("q", 1000)
}

#[test]
fn a_name_cannot_hide_a_second_scheme() {
    let mut rig = Rig::new("");
    let connection = rig.connect("sly");
    for name in ["topic://queue://>", "topic://topic://>", "a,topic:// b"] {
        let refusal = rig
            .client(connection)
            .consume(durable_spec(name, 1))
            .unwrap_err();
        assert_eq!(refusal.kind, RefusalKind::InvalidDestination, "{name}");
    }
}

#[test]
fn a_user_cannot_pass_anothers_message_off_as_resent() {
    let hash = hash_password_with_iterations("secret", 1);
    let users = ["a", "b"].map(|name| {
        format!("[[user]]\nname = \"{name}\"\npassword_hash = \"{hash}\"\npublish = [\">\"]\n")
    });
    let (config, disk) = (
        Config::parse(&users.concat()).unwrap(),
        MemoryDisk::new(1 << 20),
    );
    let mut scenario =
        Scenario::open(&config, Box::new(disk), Geometry { segment: 4096 }, START).unwrap();
    for (id, user) in [(1, "a"), (2, "b"), (3, "b")] {
        let login = Login {
            user: Some(user.into()),
            password: Some("secret".into()),
            resends: true,
            ..Login::default()
        };
        assert_eq!(
            scenario.client(ConnectionId(id)).connect(login),
            Ok(Completion::Pending)
        );
        scenario.settle().unwrap();
        scenario
            .client(ConnectionId(id))
            .publish(Address::queue("q"), &numbered(1, ""), None)
            .unwrap();
    }
    assert_eq!(scenario.broker.store().live().messages, 2);
}

#[test]
fn a_large_commit_that_is_replayed_while_it_moves_is_stored_once() {
    let mut rig = Rig::new("");
    let (body, id) = ("x".repeat(4000), TransactionId::Local(1));
    for _ in 0..2 {
        let connection = rig.log_in(Login {
            resends: true,
            ..Login::default()
        });
        rig.client(connection).begin(&id).unwrap();
        for sequence in 1..=300 {
            rig.client(connection)
                .publish(Address::queue("q"), &numbered(sequence, &body), Some(&id))
                .unwrap();
        }
        assert_eq!(rig.client(connection).commit(&id), Ok(Completion::Pending));
        rig.leave(connection, Seen::All);
    }
    rig.pass(0);
    assert_eq!(rig.drain("reader", queue()).len(), 300);
}

#[test]
fn a_message_whose_copies_cannot_be_stored_together_is_refused() {
    let mut rig = Rig::new("");
    let composite = (0..200)
        .map(|part| part.to_string())
        .collect::<Vec<_>>()
        .join(",");
    let refusal = rig
        .try_publish(Address::topic(&composite), &text(&"x".repeat(6 << 20)))
        .unwrap_err();
    assert!(refusal.reason.contains("with all its copies"), "{refusal}");
}

#[test]
fn an_exclusive_consumer_takes_over_the_groups_of_others() {
    let mut rig = Rig::new("");
    let (_, first) = rig.consume("first", queue());
    let send = |rig: &mut Rig, body| {
        rig.try_publish(
            Address::queue("q"),
            &Message {
                group_id: Some("g"),
                ..text(body)
            },
        )
        .unwrap();
        rig.pass(0);
    };
    send(&mut rig, "1");
    let (_, exclusive) = rig.consume(
        "exclusive",
        ConsumerSpec {
            exclusive: true,
            ..queue()
        },
    );
    send(&mut rig, "2");
    assert_eq!(
        [texts(&rig.take(first)), texts(&rig.take(exclusive))],
        [["1"], ["2"]]
    );
}
