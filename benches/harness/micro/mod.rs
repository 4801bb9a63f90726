//! Micro-benchmarks: the broker's inner parts, called in the harness's own process.

mod codecs;
mod selector;
mod store;

use std::hint::black_box;
use std::sync::LazyLock;
use std::time::Instant;

use restante::message::{Body, BodyKind, Message, MessageId, Properties, Timestamp, Value};

use crate::Result;
use crate::lab::Lab;
use crate::load::Traffic;
use crate::sample::{Metric, Sample};
use crate::workloads::Workload;

/// Between two looks at the clock.
const CALLS_PER_BATCH: u32 = 256;
const BODY: [u8; Traffic::USUAL.size] = [b'm'; _];

pub fn workloads() -> Vec<Workload> {
    vec![
        codecs::workload(),
        selector::workload(),
        store::append(),
        store::cursor(),
    ]
}

/// Calls `step` for a tenth of a run.
fn time_each<T>(lab: &Lab, mut step: impl FnMut() -> Result<T>) -> Result<Sample> {
    let (start, mut calls) = (Instant::now(), 0);
    while start.elapsed() < lab.run_length / 10 {
        for _ in 0..CALLS_PER_BATCH {
            black_box(step()?);
        }
        calls += u64::from(CALLS_PER_BATCH);
    }
    Ok(per_call(start, calls))
}

fn per_call(start: Instant, calls: u64) -> Sample {
    let each = start.elapsed().as_secs_f64() / calls as f64;
    Sample::default().with(Metric::TimeEach, each)
}

/// A persistent message of the usual size, with three properties.
fn message() -> Message<'static> {
    static PROPERTIES: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut encoded = Vec::new();
        Value::Text("eu-west").encode_named("region", &mut encoded);
        Value::Text("gold").encode_named("tier", &mut encoded);
        Value::Int(250).encode_named("quantity", &mut encoded);
        encoded
    });
    Message {
        id: MessageId {
            connection: "ID:client-40000-1700000000000-1:1",
            session: 1,
            producer: 1,
            sequence: 123_456,
            foreign: None,
        },
        persistent: true,
        timestamp: Timestamp(1_700_000_000_000),
        properties: Properties(&PROPERTIES),
        body: Body::plain(BodyKind::Bytes, &BODY),
        ..Message::default()
    }
}
