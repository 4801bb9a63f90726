//! Who may use a durable subscription, and what it is owed.

use restante::broker::{AckKind, ConsumerSpec, RefusalKind, Seen, dead_letters};
use restante::message::Address;

use crate::scenario::{Rig, durable_spec, queue_spec, text, texts};

#[test]
fn a_sharable_one_in_use_can_be_neither_changed_nor_deleted() {
    let mut rig =
        Rig::new("[client.app]\nclient_id_policy = \"unrestricted\"\nsharing = \"sharable\"");
    let (_, first) = rig.consume("app", durable_spec("t", 1));
    let other = rig.connect("app");
    let changed = rig.client(other).consume(durable_spec("u", 1)).map(drop);
    for outcome in [changed, rig.client(other).unsubscribe("durable", false)] {
        assert_eq!(
            outcome.map_err(|refusal| refusal.kind),
            Err(RefusalKind::InUse)
        );
    }
    rig.publish("t", &["1"]);
    assert_eq!(texts(&rig.take(first)), ["1"]);
}

#[test]
fn no_local_keeps_out_every_connection_of_its_client_id() {
    let spec = ConsumerSpec {
        no_local: true,
        ..durable_spec("t", 10)
    };
    let mut rig = Rig::new("");
    rig.register("app", spec.clone());
    let mut rig = rig.restart();
    let own = rig.connect("app");
    rig.client(own)
        .publish(Address::topic("t"), &text("own"), None)
        .unwrap();
    rig.leave(own, Seen::All);
    rig.publish("t", &["foreign"]);
    assert_eq!(texts(&rig.drain("app", spec)), ["foreign"]);
}

#[test]
fn only_deliveries_that_were_seen_count_towards_the_limit_also_across_restarts() {
    let mut rig = Rig::new("[topic.t]\nmax_deliveries = 2");
    rig.register("app", durable_spec("t", 1));
    rig.publish("t", &["bad"]);
    let mut deliveries = Vec::new();
    for seen in [Seen::All, Seen::Nothing, Seen::All, Seen::All] {
        let (connection, consumer) = rig.consume("app", durable_spec("t", 1));
        rig.pass(0);
        deliveries.extend(
            rig.take(consumer)
                .iter()
                .map(|received| received.redeliveries),
        );
        rig.leave(connection, seen);
        rig = rig.restart();
    }
    assert_eq!(deliveries, [0, 1, 1]);
    assert_eq!(
        texts(&rig.drain("reader", queue_spec(dead_letters::QUEUE, 1))),
        ["bad"]
    );
}

#[test]
fn a_respelt_selector_or_list_of_topics_keeps_the_backlog() {
    let spec = |topics, selector: &str| ConsumerSpec {
        selector: Some(selector.into()),
        ..durable_spec(topics, 10)
    };
    let mut rig = Rig::new("");
    rig.register("app", spec("t,u", "JMSPriority<9"));
    rig.publish("t", &["kept"]);
    assert_eq!(
        texts(&rig.drain("app", spec("u, t", " (JMSPriority < 9)"))),
        ["kept"]
    );
}

#[test]
fn a_wildcard_gets_the_first_dead_letter_and_failing_that_leaves_it_for_another() {
    let mut rig = Rig::new("");
    rig.try_publish(Address::queue("q"), &text("bad")).unwrap();
    let (_, consumer) = rig.consume("wide", queue_spec(">", 10));
    for queue in ["q", dead_letters::QUEUE] {
        rig.pass(0);
        let received = rig.take(consumer).remove(0);
        assert_eq!(received.destination.name, queue);
        rig.answer(&received, AckKind::Poison { cause: "" });
    }
    rig.pass(5000);
    assert_eq!(rig.take(consumer), []);
    assert_eq!(
        texts(&rig.drain("other", queue_spec(dead_letters::QUEUE, 1))),
        ["bad"]
    );
}
