//! The built binary, with its own geometry, on a real file system.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use restante::cli::stream::Security;
use restante::config::Config;
use restante::message::Address;
use restante::store::Geometry;
use restante::store::disk::{Disk, MappedDisk, MemoryDisk};

use crate::scenario::{START, Scenario, text};
use crate::support::broker::{Broker, Launch};
use crate::support::stomp::{Client, encode};
use crate::support::{assert_contains, http, wait_for};

const TOPIC: &str = "/topic/orders";
const MB: u64 = 1_000_000;
const OVERHEAD: u64 = 200 * MB;

fn files(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path())
}

fn disk_use(data: &Path) -> u64 {
    let sizes = files(data).filter_map(|path| path.metadata().ok());
    sizes.map(|metadata| metadata.blocks() * 512).sum()
}

fn process_file(broker: &Broker, name: &str) -> PathBuf {
    format!("/proc/{}/{name}", broker.pid().as_raw_pid()).into()
}

fn health(broker: &Broker) -> (u16, String) {
    http::get(broker.http, &Security::Plain, "/healthz")
}

fn api(broker: &Broker, method: &str, route: &str) -> serde_json::Value {
    let request = format!(
        "{method} /api/v1/{route} HTTP/1.1\r\nHost: {}\r\nContent-Type: application/json\r\n\
         Connection: close\r\n\r\n",
        broker.http
    );
    let answer = http::exchange(broker.http, &Security::Plain, request.as_bytes());
    assert_contains(&answer, "HTTP/1.1 200");
    serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
}

fn bytes_written(broker: &Broker) -> u64 {
    let counters = fs::read_to_string(process_file(broker, "io")).unwrap();
    let count = counters
        .lines()
        .find_map(|line| line.strip_prefix("write_bytes: "));
    count.unwrap().parse().unwrap()
}

fn start_on(data: &Path, prelude: &str) -> Broker {
    let arguments = vec!["--data".into(), data.to_str().unwrap().into()];
    Launch {
        arguments,
        prelude: prelude.into(),
        ..Launch::default()
    }
    .start()
}

/// Creates the durable `name` of the client ID `name`, and leaves.
fn register(broker: &Broker, name: &str, selector: &str) {
    let mut client = Client::connect(broker.address, &[("client-id", name)]);
    client.subscribe(
        TOPIC,
        &[("activemq.subscriptionName", name), ("selector", selector)],
    );
    client.request("DISCONNECT", &[], "");
}

/// The last one is confirmed.
fn publish_many(publisher: &mut Client, count: u64, body: &str) {
    let frame = encode(
        "SEND",
        &[("destination", TOPIC), ("persistent", "true")],
        body,
    );
    (1..count).for_each(|_| publisher.write(&frame).unwrap());
    publisher.publish(TOPIC, body);
}

fn take(subscriber: &mut Client) -> String {
    let message = subscriber.expect("MESSAGE");
    subscriber.ack(&message).unwrap();
    message.body
}

#[test]
fn a_damaged_message_is_named_in_the_log_and_the_health_check() {
    let mut broker = Broker::start();
    register(&broker, "billing", "");
    let mut publisher = Client::connect(broker.address, &[]);
    for body in ["first", "the victim", "third"] {
        publisher.publish(TOPIC, body);
    }
    broker.kill();
    let segment = files(&broker.data())
        .find(|path| path.extension() == Some("seg".as_ref()))
        .unwrap();
    let at = memchr::memmem::find(&fs::read(&segment).unwrap(), b"the victim").unwrap();
    let file = fs::File::options().write(true).open(&segment).unwrap();
    file.write_all_at(b"T", at as u64).unwrap();
    broker.restart();

    let mut subscriber = Client::durable(broker.address, TOPIC, "billing");
    assert_eq!(
        [take(&mut subscriber), take(&mut subscriber)],
        ["first", "third"]
    );
    let complaint = format!(
        "{} is damaged at offset",
        segment.file_name().unwrap().display()
    );
    let (status, body) = health(&broker);
    assert_eq!(status, 503);
    assert_contains(&body, &complaint);
    assert_contains(&broker.log(), &complaint);
}

#[test]
fn disk_use_follows_what_an_absent_durable_is_owed() {
    let broker = Broker::start();
    register(&broker, "absent", "rare = 'yes'");
    let mut subscriber = Client::durable(broker.address, TOPIC, "present");
    let mut publisher = Client::connect(broker.address, &[]);
    let (rare, common, mut peak) = ("r".repeat(1000), "c".repeat(100_000), 0);
    for _ in 0..100 {
        let headers = [
            ("destination", TOPIC),
            ("persistent", "true"),
            ("rare", "yes"),
        ];
        publisher.send("SEND", &headers, &rare).unwrap();
        publish_many(&mut publisher, 50, &common);
        (0..=50).for_each(|_| drop(take(&mut subscriber)));
        peak = peak.max(disk_use(&broker.data()));
    }
    println!("500 MB of traffic took at most {} MB", peak / MB);
    assert!(peak < 2 * OVERHEAD, "{peak}");
    wait_for("disk use to settle", || {
        (disk_use(&broker.data()) <= OVERHEAD).then_some(())
    });

    let holders = api(&broker, "GET", "store");
    assert_eq!(holders["items"][0]["name"], "absent");
    assert_eq!(holders["items"][0]["messages"], 100);
    let mut absent = Client::connect(broker.address, &[("client-id", "absent")]);
    let headers = [
        ("id", "1"),
        ("destination", TOPIC),
        ("activemq.subscriptionName", "absent"),
        ("selector", "rare = 'yes'"),
    ];
    absent.send("SUBSCRIBE", &headers, "").unwrap();
    (0..100).for_each(|_| assert_eq!(absent.expect("MESSAGE").body, rare));
}

#[test]
fn a_purge_writes_almost_nothing_and_frees_the_room() {
    let (broker, count) = (Broker::start(), crate::backlog());
    register(&broker, "billing", "");
    let body = "x".repeat((OVERHEAD / count) as usize);
    publish_many(&mut Client::connect(broker.address, &[]), count, &body);
    assert!(disk_use(&broker.data()) > OVERHEAD);

    let before = bytes_written(&broker);
    let purged = api(
        &broker,
        "POST",
        "durable/purge?client_id=billing&name=billing",
    );
    assert_eq!(purged["purged"], count);
    wait_for("the room to come back", || {
        (disk_use(&broker.data()) < OVERHEAD * 2 / 3).then_some(())
    });
    let written = bytes_written(&broker) - before;
    println!("purging {count} messages wrote {written} bytes");
    assert!(written < OVERHEAD / 10, "{written}");
}

#[test]
fn descriptors_and_mappings_stay_bounded_with_very_many_segments() {
    let (data, segments) = (tempfile::tempdir().unwrap(), crate::backlog() as usize / 40);
    let mut disk = one_message_per_segment(segments);
    for name in disk.list().unwrap() {
        fs::write(
            data.path().join(&name),
            disk.open(&name).unwrap().unwrap().bytes(),
        )
        .unwrap();
    }
    assert!(files(data.path()).count() > 2 * segments - 100);

    let broker = start_on(data.path(), "ulimit -n 1024");
    let mut subscriber = Client::connect(broker.address, &[]);
    let headers = [
        ("id", "1"),
        ("destination", "/queue/jobs"),
        ("ack", "client-individual"),
    ];
    subscriber.send("SUBSCRIBE", &headers, "").unwrap();
    for number in 0..segments {
        assert_eq!(take(&mut subscriber).trim(), number.to_string());
        if number % 500 == 0 {
            let mappings = fs::read_to_string(process_file(&broker, "maps")).unwrap();
            assert!(mappings.lines().count() < 300);
            assert!(fs::read_dir(process_file(&broker, "fd")).unwrap().count() < 150);
        }
    }
}

fn one_message_per_segment(count: usize) -> MemoryDisk {
    let (disk, config) = (MemoryDisk::new(1 << 30), Config::parse("").unwrap());
    let geometry = Geometry { segment: 1024 };
    let mut scenario = Scenario::open(&config, Box::new(disk.clone()), geometry, START).unwrap();
    let publisher = scenario.connect("publisher");
    for number in 0..count {
        let body = format!("{number:600}");
        let sent = scenario
            .client(publisher)
            .publish(Address::queue("jobs"), &text(&body), None);
        sent.unwrap();
        scenario.settle().unwrap();
    }
    scenario.wait(std::time::Duration::from_secs(2)).unwrap();
    scenario.broker.close().unwrap();
    disk
}

/// Publishes numbered messages from `first` on until one is refused, and returns its number.
fn publish_until_refused(broker: &Broker, first: u64) -> u64 {
    let mut publisher = Client::connect(broker.address, &[]);
    let headers = [
        ("destination", TOPIC),
        ("persistent", "true"),
        ("receipt", "1"),
    ];
    let is_refused = |number: &u64| {
        publisher
            .send("SEND", &headers, &format!("{number:4000}"))
            .unwrap();
        let answer = publisher.receive().unwrap();
        if answer.command != "RECEIPT" {
            assert_contains(answer.header("message").unwrap(), "disk is full");
        }
        answer.command != "RECEIPT"
    };
    (first..first + 200_000)
        .find(is_refused)
        .expect("the volume never fills")
}

/// Dispatch and backups wait for this, and a segment may end in such room.
fn room_that_was_never_written_can_be_read_ahead(volume: &Path) {
    let directory = volume.join("unwritten");
    let mut file = MappedDisk::create(&directory)
        .unwrap()
        .create("file")
        .unwrap();
    file.resize(1 << 16).unwrap();
    file.read_ahead(0..1 << 16);
    wait_for("the pages", || file.is_cached(0..1 << 16).then_some(()));
    drop(file);
    fs::remove_dir_all(directory).unwrap();
}

/// Takes what is free, as another process would.
fn take_all_room(hoard: &mut fs::File) {
    let mut zeros = std::io::Read::take(std::io::repeat(0), 1000 * MB);
    let copied = std::io::copy(&mut zeros, hoard);
    assert_eq!(copied.unwrap_err().kind(), std::io::ErrorKind::StorageFull);
}

#[test]
#[ignore = "needs a small file system, which tests/crash/full-disk mounts"]
fn a_really_full_disk_refuses_publishers_and_recovers_by_itself() {
    let volume = PathBuf::from(std::env::var("RESTANTE_SMALL_VOLUME").unwrap());
    room_that_was_never_written_can_be_read_ahead(&volume);
    // Btrfs and XFS cannot be made small, so another process takes most of them first.
    let size = rustix::fs::statvfs(&volume).unwrap();
    let allowance = 3 * MB + size.f_blocks * size.f_frsize / 6;
    let taken = (size.f_bavail * size.f_frsize).saturating_sub(allowance + 12 * MB);
    fs::write(volume.join("ballast"), vec![1; taken as usize]).unwrap();
    let (hoard, mut broker) = (volume.join("hoard"), start_on(&volume.join("data"), ""));
    register(&broker, "billing", "");
    (0..100).for_each(|number| {
        register(
            &broker,
            &format!("selective-{number}"),
            &format!("region = '{number}'"),
        )
    });
    let mut sent = 0..0;
    for _round in 0..3 {
        // A full XFS has no room even for an empty file.
        let mut hoard_file = fs::File::create(&hoard).unwrap();
        sent = sent.end..publish_until_refused(&broker, sent.end);
        assert!(sent.end - sent.start > 1000, "{sent:?}");
        take_all_room(&mut hoard_file);
        drop(hoard_file);
        for _restart in 0..3 {
            broker.restart();
            sent.end = publish_until_refused(&broker, sent.end);
            assert_contains(&health(&broker).1, "disk is full");
        }
        // Every other message first, so that only compaction can free anything.
        let mut subscriber = Client::connect(broker.address, &[("client-id", "billing")]);
        let headers = [
            ("id", "1"),
            ("destination", TOPIC),
            ("activemq.subscriptionName", "billing"),
            ("ack", "client-individual"),
            ("activemq.prefetchSize", "200000"),
        ];
        subscriber.send("SUBSCRIBE", &headers, "").unwrap();
        let messages: Vec<_> = sent.clone().map(|_| subscriber.expect("MESSAGE")).collect();
        assert!(
            messages
                .iter()
                .map(|it| it.body.trim().parse::<u64>().unwrap())
                .eq(sent.clone())
        );
        for half in 0..2 {
            for message in messages.iter().skip(half).step_by(2) {
                subscriber.request("ACK", &[("id", message.header("ack").unwrap())], "");
            }
            wait_for("room", || (health(&broker).0 == 200).then_some(()));
        }
        subscriber.request("DISCONNECT", &[], "");
        // The health check turns with the first room, while the rest is still coming back.
        wait_for("all room", || {
            (disk_use(&volume.join("data")) < allowance).then_some(())
        });
        fs::remove_file(&hoard).unwrap();
    }
}
