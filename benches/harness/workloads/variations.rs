//! Other sizes, shapes and settings. They are reported, and have no targets.

use super::Workload;
use super::publishing::Publishing;
use crate::lab::{Product, Settings, Transport};
use crate::load::{Mode, Pace, Traffic};

pub fn workloads() -> Vec<Workload> {
    let large = sized(64 << 10, Pace::InFlight(16));
    let workloads = [
        Workload::new("large", "64 KiB messages, 16 in flight").cases(large.on_every_broker()),
        fan_out(),
        selectors(),
        tls(),
        sync_interval(),
        busy_poll(),
    ];
    workloads.map(Workload::slow).into()
}

fn sized(size: usize, pace: Pace) -> Publishing {
    let traffic = Traffic {
        size,
        ..Traffic::USUAL
    };
    Publishing {
        traffic,
        pace,
        ..Publishing::SINGLE
    }
}

fn fan_out() -> Workload {
    let publishing = Publishing {
        traffic: Traffic::timed_to_delivery(Mode::Persistent),
        pace: Pace::InFlight(16),
        subscribers: 100,
        ..Publishing::SINGLE
    };
    let title = "100 online durables, 16 in flight; the rate is of publishes, latency to delivery";
    Workload::new("fan-out", title).cases(publishing.on_every_broker())
}

fn selectors() -> Workload {
    let traffic = Traffic {
        shards: 10,
        ..Traffic::USUAL
    };
    let publishing = Publishing {
        traffic,
        subscribers: 10,
        ..Publishing::PIPELINED
    };
    let title = "10 online durables that each select a tenth, 256 in flight";
    let [restante, activemq, jetstream] = publishing.on_every_broker();
    let jetstream = jetstream.labelled("JetStream, by subject");
    Workload::new("selectors", title).cases([restante, activemq, jetstream])
}

fn tls() -> Workload {
    let settings = Settings {
        transport: Transport::Tls,
        ..Settings::default()
    };
    let singly = Publishing::SINGLE.configured(Product::Restante, settings);
    Workload::new("tls", "TLS, 256 in flight").cases([
        Publishing::PIPELINED.configured(Product::Restante, settings),
        Publishing::PIPELINED.configured(Product::JetStream, settings),
        singly.labelled("Restante, one at a time"),
    ])
}

fn sync_interval() -> Workload {
    let settings = Settings {
        config: r#"sync = "100ms""#,
        ..Settings::default()
    };
    let case = |publishing: Publishing| publishing.configured(Product::Restante, settings);
    Workload::new("sync-100ms", "`--sync 100ms`").cases([
        case(Publishing::PIPELINED).labelled("Restante, 256 in flight"),
        case(Publishing::SINGLE).labelled("Restante, one at a time"),
    ])
}

fn busy_poll() -> Workload {
    let case = |config, pace| {
        let publishing = Publishing {
            traffic: Traffic::timed_to_delivery(Mode::NonPersistent),
            pace,
            ..Publishing::SINGLE
        };
        let settings = Settings {
            config,
            ..Settings::default()
        };
        publishing.configured(Product::Restante, settings)
    };
    let (singly, steadily) = (Pace::InFlight(1), Pace::PerSecond(5000));
    let title = "The setting `busy_poll`: non-persistent, from publish to delivery";
    Workload::new("busy-poll", title).cases([
        case("busy_poll = 'auto'", singly).labelled("auto, one at a time"),
        case("busy_poll = 'never'", singly).labelled("never, one at a time"),
        case("busy_poll = 'auto'", steadily).labelled("auto, 5,000/s"),
        case("busy_poll = 'always'", steadily).labelled("always, 5,000/s"),
    ])
}
