//! Prepared XA transactions whose manager never came back.

use restante::broker::{TransactionId, Vote};
use restante::config::Config;
use restante::message::{Address, Xid};
use restante::store::Geometry;
use restante::store::disk::{Disk, MappedDisk};
use restante::time::SystemClock;
use serde_json::{Value, json};

use crate::client::{encoded, start};
use crate::scenario::{Scenario, durable_spec, text};
use crate::support::broker::Broker;

/// STOMP has no XA, so this works on the data of the stopped broker. Each of two transactions
/// acknowledges one message of the durable, and sends two to the queue `work`.
fn prepare_two(broker: &Broker) {
    let disk = MappedDisk::create(&broker.data()).unwrap();
    let (geometry, now) = (
        Geometry::for_capacity(disk.capacity()),
        SystemClock::start().now(),
    );
    let mut scenario =
        Scenario::open(&Config::parse("").unwrap(), Box::new(disk), geometry, now).unwrap();
    let connection = scenario.connect("durable");
    let consumer = scenario
        .client(connection)
        .consume(durable_spec("orders", 2))
        .unwrap();
    scenario.settle().unwrap();
    for (branch, received) in (1..).zip(scenario.take(consumer)) {
        let id = TransactionId::Xa(Xid {
            format: -7,
            global: b"g".to_vec(),
            branch: vec![branch],
        });
        scenario.client(connection).begin(&id).unwrap();
        scenario.ack(&received, Some(&id));
        for body in ["a", "b"] {
            scenario
                .client(connection)
                .publish(Address::queue("work"), &text(body), Some(&id))
                .unwrap();
        }
        assert_eq!(scenario.client(connection).prepare(&id), Ok(Vote::Prepared));
    }
    scenario.broker.close().unwrap();
}

#[test]
fn an_operator_commits_one_and_rolls_back_the_other() {
    let (mut broker, api) = start();
    let durable = format!("durable?{}", api.durable("orders", "durable", ""));
    let ids = api.send("orders", 0..2);
    broker.kill();
    prepare_two(&broker);
    broker.restart();
    assert_eq!(
        api.column("transactions", "/xid"),
        json!(["-7:67:01", "-7:67:02"])
    );
    assert_eq!(api.column("transactions", "/messages"), json!([2, 2]));
    assert_eq!(api.column("transactions", "/acks"), json!([1, 1]));
    assert_eq!(
        api.column("store?search=-7", "/kind"),
        json!(["transaction", "transaction"])
    );
    api.shows(&durable, json!({ "pending": 2, "in_flight": 2 }));
    let trace = api.get(&format!("trace?id={}", encoded(&ids[1])));
    assert_eq!(
        trace["copies"][0]["subscriptions"][0]["transaction"],
        "-7:67:02"
    );

    api.act("POST transaction/commit?xid=-7:67:01");
    api.act("POST transaction/rollback?xid=-7:67:02");
    for xid in ["-7:67:01", "nonsense"] {
        api.refuses(
            &format!("POST transaction/rollback?xid={xid}"),
            Value::Null,
            404,
            "no prepared transaction",
        );
    }
    broker.restart();
    api.shows("overview", json!({ "prepared_transactions": 0 }));
    api.shows("queue?name=work", json!({ "pending": 2 }));
    api.shows(
        &durable,
        json!({ "pending": 1, "in_flight": 0, "dequeued": 1 }),
    );
}
