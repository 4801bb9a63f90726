//! Several consumers on one queue.

use restante::broker::{ConsumerSpec, Seen};
use restante::message::{Address, Message};

use crate::scenario::{Rig, durable_spec, queue_spec, text, texts};

fn worker(prefetch: u32) -> ConsumerSpec {
    queue_spec("q", prefetch)
}

fn send<'a>(rig: &mut Rig, messages: impl IntoIterator<Item = Message<'a>>) {
    for message in messages {
        rig.try_publish(Address::queue("q"), &message).unwrap();
    }
    rig.pass(0);
}

fn member<'a>(group: &'a str, group_sequence: i32, body: &'a str) -> Message<'a> {
    Message {
        group_id: Some(group),
        group_sequence,
        ..text(body)
    }
}

/// As unlike each other as an application's order numbers.
fn group_names(count: u64) -> Vec<String> {
    let scatter = |n: u64| n.wrapping_mul(0x9E37_79B9_7F4A_7C15).to_string();
    (0..count).map(scatter).collect()
}

#[test]
fn equals_take_turns() {
    let mut rig = Rig::new("");
    let workers = ["a", "b"].map(|name| rig.consume(name, worker(10)).1);
    send(&mut rig, ["1", "2", "3"].map(text));
    send(&mut rig, ["4"].map(text));
    assert_eq!(texts(&rig.take(workers[0])), ["1", "3"]);
    assert_eq!(texts(&rig.take(workers[1])), ["2", "4"]);
}

#[test]
fn a_lower_priority_gets_only_what_the_higher_has_no_room_for() {
    let mut rig = Rig::new("");
    let (_, low) = rig.consume("low", worker(10));
    let (_, high) = rig.consume(
        "high",
        ConsumerSpec {
            priority: 5,
            ..worker(2)
        },
    );
    send(&mut rig, ["1", "2", "3", "4"].map(text));
    assert_eq!(texts(&rig.take(high)), ["1", "2"]);
    assert_eq!(texts(&rig.take(low)), ["3", "4"]);
}

#[test]
fn a_group_keeps_its_order_when_it_is_closed_or_its_consumer_leaves() {
    let member = |body, sequence| member("g", sequence, body);
    let mut rig = Rig::new("");
    let (_, first) = rig.consume("first", worker(1));
    let (leaving, second) = rig.consume("second", worker(10));
    send(
        &mut rig,
        [
            member("1", 0),
            member("2", -1),
            member("3", 0),
            member("4", 0),
        ],
    );
    let received = rig.take(first);
    assert_eq!((texts(&received), rig.take(second).len()), (vec!["1"], 0));

    rig.ack(&received[0], None);
    rig.pass(0);
    let received = rig.take(first);
    assert_eq!(
        (texts(&received), texts(&rig.take(second))),
        (vec!["2"], vec!["3", "4"])
    );

    rig.ack(&received[0], None);
    rig.leave(leaving, Seen::Nothing);
    rig.pass(0);
    assert_eq!(texts(&rig.take(first)), ["3"]);
}

#[test]
fn closing_groups_leaves_the_others_with_their_consumer() {
    let names = group_names(6000);
    let (closed, open) = names.split_at(3000);
    let mut rig = Rig::new("");
    let (_, first) = rig.consume("first", worker(20_000));
    send(&mut rig, names.iter().map(|name| member(name, 1, "")));
    send(&mut rig, closed.iter().map(|name| member(name, -1, "")));
    let eager = ConsumerSpec {
        priority: 1,
        ..worker(20_000)
    };
    let (_, second) = rig.consume("second", eager);
    send(&mut rig, open.iter().map(|name| member(name, 2, "")));
    assert_eq!(
        [first, second].map(|worker| rig.take(worker).len()),
        [12_000, 0]
    );
}

#[test]
fn no_number_of_groups_strands_a_message_at_a_consumer_that_does_not_select_it() {
    let (names, kinds) = (group_names(70_000), ["a", "b"]);
    let mut rig = Rig::new("");
    let workers = kinds.map(|kind| {
        let spec = ConsumerSpec {
            selector: Some(format!("JMSType = '{kind}'")),
            auto_ack: true,
            ..worker(1)
        };
        rig.consume(kind, spec).1
    });
    let messages = names
        .iter()
        .zip(kinds.iter().cycle())
        .map(|(name, kind)| Message {
            type_name: Some(kind),
            ..member(name, 1, "")
        });
    send(&mut rig, messages);
    assert_eq!(workers.map(|worker| rig.take(worker).len()), [35_000; 2]);

    let (_, newcomer) = rig.consume("newcomer", worker(10));
    let again = [&names[0], &names[69_998]].map(|name| Message {
        type_name: Some("a"),
        ..member(name, 2, "")
    });
    send(&mut rig, again);
    assert_eq!(
        [workers[0], newcomer].map(|worker| rig.take(worker).len()),
        [2, 0]
    );
}

#[test]
fn when_thousands_of_exclusive_consumers_leave_together_the_next_takes_over() {
    let mut rig = Rig::new("");
    let crowd = rig.connect("crowd");
    for _ in 0..5000 {
        let spec = ConsumerSpec {
            exclusive: true,
            ..worker(1)
        };
        rig.client(crowd).consume(spec).unwrap();
    }
    let (_, heir) = rig.consume("heir", worker(10));
    send(&mut rig, ["1", "2"].map(text));
    assert!(rig.take(heir).is_empty());
    rig.leave(crowd, Seen::All);
    rig.pass(0);
    assert_eq!(texts(&rig.take(heir)), ["1", "2"]);
}

#[test]
fn a_lower_priority_keeps_the_order_across_the_topics_of_a_shared_wildcard() {
    let mut rig =
        Rig::new("[client.app]\nclient_id_policy = \"unrestricted\"\nsharing = \"sharable\"");
    let spec = |priority| ConsumerSpec {
        priority,
        ..durable_spec("t.*", 1)
    };
    let publish = |rig: &mut Rig, topic, message| {
        rig.try_publish(Address::topic(topic), &message).unwrap();
        rig.pass(0);
    };
    let (_, low) = rig.consume("app", spec(0));
    publish(&mut rig, "t.1", member("g", 1, "1"));
    let [(_, high), (leaving, _)] = [1, 2].map(|priority| rig.consume("app", spec(priority)));
    publish(&mut rig, "t.1", text("returned"));
    publish(&mut rig, "t.1", member("g", 2, "2"));
    publish(&mut rig, "t.2", member("g", 3, "3"));

    let first = rig.take(low).remove(0);
    rig.ack(&first, None);
    rig.leave(leaving, Seen::All);
    rig.pass(0);
    assert_eq!(texts(&rig.take(low)), ["2"]);
    assert_eq!(texts(&rig.take(high)), ["returned"]);
}

#[test]
fn closing_a_group_frees_the_messages_that_its_consumer_did_not_select() {
    let mut rig = Rig::new("");
    let picky = ConsumerSpec {
        selector: Some("JMSXGroupSeq <> 2".into()),
        ..worker(10)
    };
    let (_, owner) = rig.consume("picky", picky);
    send(&mut rig, [member("g", 1, "1")]);
    let (_, other) = rig.consume("other", worker(10));
    send(&mut rig, [member("g", 2, "2")]);
    send(&mut rig, [member("g", -1, "3")]);
    assert_eq!(texts(&rig.take(owner)), ["1", "3"]);
    assert_eq!(texts(&rig.take(other)), ["2"]);
}
