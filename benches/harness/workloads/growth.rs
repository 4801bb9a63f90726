//! Jobs that could cost more than their size warrants, each at N and at 10 N.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, SystemTime};

use super::{Case, Target, Workload};
use crate::Result;
use crate::lab::{Broker, Product, Settings, meter};
use crate::load::Script;
use crate::sample::{Metric, Sample};

const SMALL: &str = "N";
const LARGE: &str = "10 N";

type Job = fn(&Broker, usize) -> Result<Sample>;

pub fn workloads() -> Vec<Workload> {
    let (limited, ring) = (
        "[topic.'>']\nmax_messages = 1000",
        "[topic.t]\nmax_messages = 100\noverflow = 'discard_oldest'",
    );
    vec![
        pair(
            "growth-limits",
            "A message to each of N = 1,000 limited topics with 20 wildcard subscribers",
            1000,
            limited,
            limited_topics,
        ),
        pair(
            "growth-hang-ups",
            "N = 600 consumers of a queue hang up, each holding a message",
            600,
            "",
            hang_ups,
        ),
        pair(
            "growth-holes",
            "Of N = 20,000 messages, every other is acknowledged",
            20_000,
            "",
            holes,
        ),
        pair(
            "growth-metrics",
            "The metrics of N = 1,000 offline durables with ten selectors",
            1000,
            "",
            metrics,
        ),
        pair(
            "growth-discards",
            "N = 10,000 messages are discarded for 1,000 offline durables",
            10_000,
            ring,
            discards,
        ),
        pair(
            "growth-topics",
            "N = 1,200 new topics beside N wildcard durables",
            1200,
            "",
            new_topics,
        ),
        pair(
            "growth-expiry",
            "N = 10,000 messages expire for N offline durables",
            10_000,
            "",
            expiry,
        ),
        pair(
            "growth-prefetch",
            "A consumer hangs up with N = 50,000 messages prefetched",
            50_000,
            "",
            prefetched,
        ),
    ]
}

fn pair(
    name: &'static str,
    title: &'static str,
    size: usize,
    config: &'static str,
    job: Job,
) -> Workload {
    let settings = Settings {
        config,
        ..Settings::default()
    };
    let case = |size| {
        Case::configured(Product::Restante, settings, move |_, broker| {
            job(broker, size)
        })
    };
    Workload::new(name, title)
        .cases([case(size).labelled(SMALL), case(10 * size).labelled(LARGE)])
        .target(Target::relative(LARGE, Metric::CpuTime, 15.0, &[SMALL]))
        .target(Target::fixed(LARGE, Metric::LongestStall, 0.01))
        .slow()
}

fn frames(count: usize, frame: impl Fn(usize) -> String) -> String {
    (0..count).map(frame).collect()
}

fn send(destination: &str, headers: &str) -> String {
    format!("SEND\ndestination:{destination}\npersistent:true\ncontent-length:1\n{headers}\nx\0")
}

fn subscribe(id: usize, destination: &str, headers: &str) -> String {
    format!("SUBSCRIBE\nid:{id}\ndestination:{destination}\n{headers}\n\0")
}

fn offline_durable(id: usize, topic: &str, headers: &str) -> String {
    let headers = format!("activemq.subscriptionName:{id}\n{headers}");
    subscribe(id, topic, &headers) + &format!("UNSUBSCRIBE\nid:{id}\n\n\0")
}

fn holding(count: usize) -> String {
    format!("ack:client-individual\nactivemq.prefetchSize:{count}\n")
}

/// A client that has sent these frames.
fn prepared(broker: &Broker, frames: String) -> Result<Script> {
    let mut script = Script::connect(&broker.endpoint, "growth")?;
    script.tell(frames)?;
    Ok(script)
}

fn holder_of(broker: &Broker, count: usize) -> Result<Script> {
    let mut script = prepared(
        broker,
        send("/queue/q", "").repeat(count) + &subscribe(0, "/queue/q", &holding(count)),
    )?;
    script.await_deliveries(count)?;
    Ok(script)
}

fn limited_topics(broker: &Broker, size: usize) -> Result<Sample> {
    let sends = frames(size, |topic| send(&format!("/topic/t.{topic}"), ""));
    let mut script = prepared(
        broker,
        sends.clone() + &frames(20, |id| subscribe(id, "/topic/>", "")),
    )?;
    meter::measure_job(broker, || {
        script.tell(sends)?;
        script.await_deliveries(20 * size)
    })
}

fn hang_ups(broker: &Broker, size: usize) -> Result<Sample> {
    prepared(broker, send("/queue/q", "").repeat(size))?;
    let consumer = |number| {
        let mut script = Script::connect(&broker.endpoint, &format!("consumer{number}"))?;
        script.tell(subscribe(0, "/queue/q", &holding(1)))?;
        script.await_deliveries(1).map(|()| script)
    };
    let mut consumers: Vec<_> = (0..size).map(consumer).collect::<Result<_>>()?;
    meter::measure_job(broker, || {
        consumers.clear();
        Ok(())
    })
}

fn holes(broker: &Broker, size: usize) -> Result<Sample> {
    let mut script = holder_of(broker, size)?;
    let acks = std::mem::take(&mut script.deliveries);
    meter::measure_job(broker, || script.acknowledge(acks.iter().step_by(2)))
}

fn metrics(broker: &Broker, size: usize) -> Result<Sample> {
    let durables = frames(size, |id| {
        offline_durable(id, "/topic/t", &format!("selector:n > {}\n", id % 10))
    });
    let mut script = prepared(broker, durables)?;
    meter::measure_job(broker, || {
        script.tell(frames(5000, |n| {
            send("/topic/t", &format!("n:{}\n", n % 10))
        }))?;
        let (mut socket, mut page) = (TcpStream::connect(broker.http_address()?)?, String::new());
        socket
            .write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
        socket.read_to_string(&mut page)?;
        match page.starts_with("HTTP/1.1 200") {
            true => Ok(()),
            false => Err(page.into()),
        }
    })
}

fn discards(broker: &Broker, size: usize) -> Result<Sample> {
    let mut script = prepared(
        broker,
        frames(1000, |id| offline_durable(id, "/topic/t", "")),
    )?;
    meter::measure_job(broker, || script.tell(send("/topic/t", "").repeat(size)))
}

fn new_topics(broker: &Broker, size: usize) -> Result<Sample> {
    let mut script = prepared(
        broker,
        frames(size, |id| {
            offline_durable(id, &format!("/topic/t{id}.>"), "")
        }),
    )?;
    meter::measure_job(broker, || {
        script.tell(frames(size, |id| send(&format!("/topic/t{id}.new"), "")))
    })
}

fn expiry(broker: &Broker, size: usize) -> Result<Sample> {
    const LIFE: Duration = Duration::from_secs(2);
    let mut script = prepared(
        broker,
        frames(size, |id| offline_durable(id, "/topic/t", "")),
    )?;
    meter::measure_job(broker, || {
        let expires = (SystemTime::UNIX_EPOCH.elapsed()? + LIFE).as_millis();
        script.tell(send("/topic/t", &format!("expires:{expires}\n")).repeat(size))?;
        std::thread::sleep(LIFE + Duration::from_secs(1));
        Ok(())
    })
}

fn prefetched(broker: &Broker, size: usize) -> Result<Sample> {
    let script = holder_of(broker, size)?;
    meter::measure_job(broker, || {
        drop(script);
        Ok(())
    })
}
