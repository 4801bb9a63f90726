//! Ways in which brokers lose messages or fill disks, each told once, under a virtual clock.

use std::time::Duration;

use restante::broker::{ConnectionId, ConsumerSpec, MISSED_PROPERTY, Seen};
use restante::config::Config;
use restante::message::{Address, Message, Value};
use restante::store::{Cause, Geometry};

use crate::disk::{Fault, SimulatedDisk};
use crate::scenario::{Rig, START, Scenario, durable_spec, text, texts};
use crate::support::random::Random;

const GEOMETRY: Geometry = Geometry { segment: 16 << 10 };
/// The reserve, the active segment, the next one, and small files.
const OVERHEAD: usize = 4 * GEOMETRY.segment;
const TOPIC: &str = "orders";
const SETTLING: Duration = Duration::from_secs(15);

/// A broker whose one durable is offline.
struct Shop {
    disk: SimulatedDisk,
    scenario: Scenario,
    client: ConnectionId,
}

impl Shop {
    fn new() -> Self {
        let mut shop = Self::on(SimulatedDisk::new(512, Random::new(1)));
        shop.drain();
        shop
    }

    fn on(disk: SimulatedDisk) -> Self {
        let config = Config::parse("").unwrap();
        let mut scenario =
            Scenario::open(&config, Box::new(disk.clone()), GEOMETRY, START).unwrap();
        assert_eq!(scenario.broker.store().damage(), []);
        let client = scenario.connect("billing");
        Self {
            disk,
            scenario,
            client,
        }
    }

    fn send_confirmed(&mut self, body: &str) -> std::io::Result<()> {
        let mut client = self.scenario.client(self.client);
        client
            .publish(Address::topic(TOPIC), &text(body), None)
            .unwrap();
        let fence = client.request_fence();
        self.scenario.turn()?;
        assert!(self.scenario.broker.store().durable_revision() >= fence);
        Ok(())
    }

    fn drain(&mut self) -> Vec<String> {
        let spec = ConsumerSpec {
            auto_ack: true,
            ..durable_spec(TOPIC, 100)
        };
        let scenario = &mut self.scenario;
        let consumer = scenario.client(self.client).consume(spec).unwrap();
        scenario.settle().unwrap();
        scenario
            .client(self.client)
            .close_consumer(consumer, Seen::All);
        scenario
            .take(consumer)
            .iter()
            .map(|it| it.text().into())
            .collect()
    }

    /// What a power cut would leave at each disk operation of `work`.
    fn cuts_during(&mut self, work: impl FnOnce(&mut Self)) -> Vec<SimulatedDisk> {
        self.disk.volume().cut_odds = Some(1);
        work(self);
        std::mem::take(&mut self.disk.volume().cuts)
    }
}

#[test]
fn after_a_power_cut_a_confirmed_message_arrives_and_another_is_whole_or_absent() {
    let (mut shop, long) = (Shop::new(), "x".repeat(1500));
    shop.send_confirmed("confirmed").unwrap();
    let sent = shop
        .scenario
        .client(shop.client)
        .publish(Address::topic(TOPIC), &text(&long), None);
    sent.unwrap();
    shop.scenario.turn().unwrap();

    let outcomes = (0..100).map(|_| Shop::on(shop.disk.after_power_cut()).drain());
    let outcomes = std::collections::BTreeSet::from_iter(outcomes);
    assert_eq!(
        Vec::from_iter(outcomes),
        [vec!["confirmed"], vec!["confirmed", &long]]
    );
}

#[test]
fn new_messages_arrive_after_all_was_reclaimed_and_the_power_failed() {
    let mut shop = Shop::new();
    (0..80).for_each(|_| shop.send_confirmed(&"x".repeat(1000)).unwrap());
    assert_eq!(shop.drain().len(), 80);
    shop.scenario.broker.request_fence();
    shop.scenario.turn().unwrap();
    let cuts = shop.cuts_during(|shop| shop.scenario.wait(SETTLING).unwrap());
    assert!(shop.disk.volume().used() < OVERHEAD);

    for disk in cuts.into_iter().chain([shop.disk.after_power_cut()]) {
        let mut shop = Shop::on(disk);
        shop.send_confirmed("new").unwrap();
        assert_eq!(shop.drain(), ["new"]);
    }
}

#[test]
fn a_racing_log_reuses_its_files_brings_no_old_message_back_and_lets_them_go_at_rest() {
    let mut shop = Shop::new();
    let holds = |shop: &Shop, name: &String, text: &str| {
        memchr::memmem::find(&shop.disk.read(name), text.as_bytes()).is_some()
    };
    let mut was_reused = false;
    for round in 0..200 {
        let body = format!("{round:>1000}");
        shop.send_confirmed(&body).unwrap();
        assert_eq!(
            Shop::on(shop.disk.after_power_cut()).drain().pop(),
            Some(body.clone())
        );
        assert_eq!(shop.drain(), [body]);
        shop.scenario.wait(Duration::from_millis(20)).unwrap();
        let newest = shop
            .disk
            .names()
            .into_iter()
            .filter(|name| name.ends_with(".seg"))
            .max();
        was_reused = was_reused
            || (0..round - 30)
                .any(|old| holds(&shop, newest.as_ref().unwrap(), &format!("{old:>1000}")));
    }
    assert!(was_reused);
    shop.scenario.wait(SETTLING).unwrap();
    assert!(shop.disk.volume().used() < OVERHEAD);
    assert_eq!(Shop::on(shop.disk.after_power_cut()).drain(), [""; 0]);
}

#[test]
fn a_segment_that_never_got_a_record_does_not_keep_its_room() {
    let mut shop = Shop::new();
    let cuts = shop.cuts_during(|shop| {
        (0..20).for_each(|_| shop.send_confirmed(&"x".repeat(1000)).unwrap());
    });
    let is_unborn = |name: &String| name.ends_with(".seg.tmp");
    assert!(cuts.iter().any(|disk| disk.names().iter().any(is_unborn)));

    for mut disk in cuts {
        for _ in 0..5 {
            disk = Shop::on(disk).disk.after_power_cut();
        }
        let mut shop = Shop::on(disk);
        shop.drain();
        shop.scenario.wait(SETTLING).unwrap();
        assert!(
            shop.disk.volume().used() < OVERHEAD,
            "{:?}",
            shop.disk.names()
        );
    }
}

/// The directory's changes reach the disk in any order, so a checkpoint's name can outlive the
/// deletions that came before it.
#[test]
fn a_deleted_segment_that_a_power_cut_brings_back_is_no_stray() {
    let mut shop = Shop::new();
    let cuts = shop.cuts_during(|shop| {
        for _ in 0..40 {
            shop.send_confirmed(&"x".repeat(6000)).unwrap();
            shop.drain();
            shop.scenario.wait(Duration::from_millis(700)).unwrap();
        }
    });
    cuts.into_iter().for_each(|disk| drop(Shop::on(disk)));
}

#[test]
fn a_failed_flush_is_never_tried_again() {
    let mut shop = Shop::new();
    shop.send_confirmed("first").unwrap();
    // The turn writes, and then flushes.
    shop.disk.volume().coming = Some((1, Fault::Error));
    assert!(shop.send_confirmed("second").is_err());
    assert!(shop.scenario.turn().is_err());
    assert!(shop.scenario.broker.close().is_err());
}

#[test]
fn a_lost_only_segment_is_not_taken_for_a_new_store() {
    let mut shop = Shop::new();
    shop.send_confirmed("first").unwrap();
    shop.scenario.wait(SETTLING).unwrap();
    shop.disk
        .volume()
        .names
        .retain(|name, _| !name.ends_with(".seg"));
    assert!(restante::store::Store::open(Box::new(shop.disk.copy()), GEOMETRY).is_err());
}

#[test]
fn a_wiped_last_segment_is_not_taken_for_an_empty_one() {
    let mut shop = Shop::on(Shop::new().disk.copy());
    shop.scenario.wait(SETTLING).unwrap();
    let mut shop = Shop::on(shop.disk.copy());
    shop.send_confirmed("first").unwrap();
    let disk = shop.disk.copy();
    let last = disk
        .names()
        .into_iter()
        .rfind(|name| name.ends_with(".seg"))
        .unwrap();
    disk.damage(&last, |bytes| bytes.fill(0));
    let store = restante::store::Store::open(Box::new(disk), GEOMETRY).unwrap();
    assert!(
        store
            .damage()
            .iter()
            .any(|it| it.file == last && it.needs_attention())
    );
}

#[test]
fn a_restart_replays_no_more_for_a_huge_backlog() {
    let (mut rig, body) = (Rig::new(""), "x".repeat(100));
    rig.register("billing", durable_spec(TOPIC, 1));
    for _ in 0..1000 {
        rig.publish(TOPIC, &[body.as_str(); 20]);
        rig.pass(100);
    }
    let rig = rig.restart();
    let store = rig.broker.store();
    assert_eq!(store.live().messages, 20_000);
    assert!(
        store.records_replayed() < 1000,
        "{}",
        store.records_replayed()
    );
}

#[test]
fn messages_expire_behind_one_that_never_does() {
    let count = crate::backlog();
    let mut rig = Rig::new("");
    rig.register("offline", durable_spec(TOPIC, 1));
    let (stalled, _) = rig.consume("stalled", durable_spec(TOPIC, 1));
    rig.inbox.stalled.insert(stalled);
    let eager = ConsumerSpec {
        auto_ack: true,
        ..durable_spec(TOPIC, 1000)
    };
    let (_, healthy) = rig.consume("healthy", eager);
    rig.publish(TOPIC, &["lasting"]);
    let fleeting = Message {
        expires: Some(rig.now.after(SETTLING).wall),
        ..text("fleeting")
    };
    for _ in 0..count / 100 {
        (0..100).for_each(|_| rig.try_publish(Address::topic(TOPIC), &fleeting).unwrap());
        rig.pass(0);
        assert!(rig.take(healthy).len() >= 100);
    }
    assert!(rig.disk.used() > 10 * OVERHEAD as u64);

    let expired = |rig: &Rig, client_id| {
        let state = rig.broker.store();
        state.outcomes(rig.durable(client_id).unwrap())[Cause::Expired]
    };
    rig.now = rig.now.after(SETTLING);
    rig.turn().unwrap();
    assert!(
        expired(&rig, "offline") < count / 10,
        "expiry is not cut into slices"
    );
    rig.wait(SETTLING).unwrap();
    let counts = ["offline", "stalled", "healthy"].map(|client_id| expired(&rig, client_id));
    assert_eq!(counts, [count, count, 0]);
    // The last two checkpoints still list the many tiny segments, and the reserve allows for one.
    let checkpoints = count / 3;
    assert!(
        rig.disk.used() < 2 * OVERHEAD as u64 + checkpoints,
        "{}",
        rig.disk.used()
    );
    assert_eq!(
        texts(&rig.drain("offline", durable_spec(TOPIC, 1))),
        ["lasting"]
    );
}

#[test]
fn what_a_limit_drops_is_told_to_operator_and_subscriber_after_a_restart_too() {
    let mut rig = Rig::new("[topic.orders]\nmax_messages = 2\noverflow = 'discard_oldest'");
    rig.register("billing", durable_spec(TOPIC, 1));
    rig.publish(TOPIC, &["1", "2", "3", "4", "5"]);
    rig.pass(1000);
    let mut rig = rig.restart();

    let outcomes = rig.broker.store().outcomes(rig.durable("billing").unwrap());
    assert_eq!(outcomes[Cause::Dropped], 3);
    let received = rig.drain("billing", durable_spec(TOPIC, 10));
    assert_eq!(texts(&received), ["4", "5"]);
    assert_eq!(received[0].property(MISSED_PROPERTY), Some(Value::Long(3)));
}
