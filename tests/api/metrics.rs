//! The Prometheus text.

use std::collections::BTreeSet;

use crate::client::start;
use crate::support::assert_contains;

#[test]
fn metrics_give_backlogs_and_latencies_and_names_stay_text() {
    let (_broker, api) = start();
    api.durable("orders", "a\"} 1\nforged\\", "");
    api.durable("orders", "billing", "n > 0");
    api.send("orders", 0..3);
    let reply = api.raw("GET", "/metrics", "");
    assert_contains(&reply.head, "Content-Type: text/plain; version=0.0.4");
    let billing = r#"{client_id="billing",name="billing",policy="restricted",topic="orders"}"#;
    for line in [
        &format!("restante_durable_pending_messages{billing} 2\n"),
        &format!("restante_durable_oldest_age_seconds{billing} "),
        r#"name="a\"} 1\nforged\\",policy="restricted",topic="orders"} 3"#,
        "restante_destination_enqueued_total{kind=\"topic\",name=\"orders\"} 3\n",
        "restante_durables 2\n",
    ] {
        assert_contains(&reply.body, line);
    }
    let (mut families, mut family) = (BTreeSet::new(), "");
    for line in reply
        .body
        .lines()
        .filter(|line| !line.starts_with("# HELP "))
    {
        if let Some(rest) = line.strip_prefix("# TYPE ") {
            family = rest.split(' ').next().unwrap();
            assert!(families.insert(family), "{family} comes twice");
            continue;
        }
        let value: f64 = line.rsplit(' ').next().unwrap().parse().unwrap();
        assert!(line.starts_with(family), "{line} is not among {family}");
        assert!(
            !family.ends_with("_seconds") || !line.contains("_count ") || value >= 5.0,
            "{line}"
        );
    }
    assert!(
        families.contains("restante_flush_seconds") && families.contains("restante_turn_seconds")
    );
}
