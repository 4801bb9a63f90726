//! Several consumers on one queue.

use restante::broker::{ConsumerSpec, Seen};
use restante::message::{Address, Message};

use crate::scenario::{Story, text, texts};

fn worker(prefetch: u32) -> ConsumerSpec {
    ConsumerSpec::new(Address::queue("q".into()), prefetch)
}

fn send(story: &mut Story, messages: impl IntoIterator<Item = Message<'static>>) {
    for message in messages {
        story.try_publish(Address::queue("q"), &message).unwrap();
    }
    story.pass(0);
}

#[test]
fn equals_take_turns() {
    let mut story = Story::new("");
    let workers = ["a", "b"].map(|name| story.consume(name, worker(10)).1);
    send(&mut story, ["1", "2", "3"].map(text));
    send(&mut story, ["4"].map(text));
    assert_eq!(texts(&story.take(workers[0])), ["1", "3"]);
    assert_eq!(texts(&story.take(workers[1])), ["2", "4"]);
}

#[test]
fn a_lower_priority_gets_only_what_the_higher_has_no_room_for() {
    let mut story = Story::new("");
    let (_, low) = story.consume("low", worker(10));
    let (_, high) = story.consume(
        "high",
        ConsumerSpec {
            priority: 5,
            ..worker(2)
        },
    );
    send(&mut story, ["1", "2", "3", "4"].map(text));
    assert_eq!(texts(&story.take(high)), ["1", "2"]);
    assert_eq!(texts(&story.take(low)), ["3", "4"]);
}

#[test]
fn a_group_keeps_its_order_when_it_is_closed_or_its_consumer_leaves() {
    let member = |body, group_sequence| Message {
        group_id: Some("g"),
        group_sequence,
        ..text(body)
    };
    let mut story = Story::new("");
    let (_, first) = story.consume("first", worker(1));
    let (leaving, second) = story.consume("second", worker(10));
    send(
        &mut story,
        [
            member("1", 0),
            member("2", -1),
            member("3", 0),
            member("4", 0),
        ],
    );
    let received = story.take(first);
    assert_eq!((texts(&received), story.take(second).len()), (vec!["1"], 0));

    story.ack(&received[0], None);
    story.pass(0);
    let received = story.take(first);
    assert_eq!(
        (texts(&received), texts(&story.take(second))),
        (vec!["2"], vec!["3", "4"])
    );

    story.ack(&received[0], None);
    story.leave(leaving, Seen::Nothing);
    story.pass(0);
    assert_eq!(texts(&story.take(first)), ["3"]);
}
