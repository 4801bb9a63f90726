use std::io::Write;

use crate::support::broker::Broker;
use crate::{Run, assert_failed, finish, next_as_json, printed, restante};

#[test]
fn many_lines_arrive_in_order_and_unchanged() {
    let broker = Broker::start();
    let mut lines = b"\n\xff\0bytes\n\x1b[1m \xf0\x9f\x98\x80\n".to_vec();
    (3..5000).for_each(|number| writeln!(lines, "{number:100}").unwrap());
    printed(restante(&broker, "publish /queue/jobs").with_input(&lines));
    let mut subscribe = restante(&broker, "subscribe /queue/jobs --count 5000");
    assert!(printed(subscribe.with_input(b"")) == lines);
}

#[test]
fn a_file_from_windows_gives_the_same_messages() {
    let broker = Broker::start();
    let file = "\u{feff}one\r\ntwo\r\nthree".as_bytes();
    printed(restante(&broker, "publish queue://jobs").with_input(file));
    let mut subscribe = restante(&broker, "subscribe /queue/jobs --count 3");
    assert_eq!(subscribe.succeeds(), "one\ntwo\nthree\n");
}

#[test]
fn options_become_headers() {
    let broker = Broker::start();
    let words = "publish /queue/jobs x --priority 7 --ttl 1hour -H url=a:b=c -H type=job";
    restante(&broker, words).succeeds();
    let headers = &next_as_json(&broker, "/queue/jobs")["headers"];
    let header = |name: &str| headers[name].as_str().unwrap();
    let values = ["persistent", "priority", "url", "type"].map(header);
    assert_eq!(values, ["true", "7", "a:b=c", "job"]);
    let [sent, expires] = ["timestamp", "expires"].map(|name| header(name).parse::<u64>().unwrap());
    assert!((3_500_000..=3_600_100).contains(&(expires - sent)));

    restante(&broker, "publish /queue/jobs x --non-persistent").succeeds();
    assert!(next_as_json(&broker, "/queue/jobs")["headers"]["persistent"].is_null());
}

#[test]
fn a_line_is_sent_while_the_input_stays_open_and_a_lost_broker_is_a_failure() {
    let mut broker = Broker::start();
    let mut publisher = restante(&broker, "publish /queue/jobs").spawn().unwrap();
    let mut input = publisher.stdin.take().unwrap();
    input.write_all(b"first\nsec").unwrap();
    assert_eq!(next_as_json(&broker, "/queue/jobs")["body"], "first");
    broker.kill();
    // The command may already have noticed, and ended.
    let _ = input.write_all(b"ond\n");
    drop(input);
    assert_failed(&finish(publisher), 1, "Messages confirmed: ");
}

#[test]
fn a_refusal_names_the_message_and_counts_the_confirmed() {
    let broker = Broker::with_config("[queue.jobs]\nmax_messages = 2");
    let output = restante(&broker, "publish /queue/jobs a b c d").with_input(b"");
    assert_failed(&output, 1, "message 3 was refused");
    assert_failed(&output, 1, "Messages confirmed: 2 of the 4 sent");
}

#[test]
fn the_reason_for_hanging_up_on_a_large_message_is_shown() {
    let broker = Broker::with_config("[limits]\nmax_message_bytes = 1000");
    let output = restante(&broker, "publish orders").with_input(&vec![b'x'; 20 << 20]);
    assert_failed(&output, 1, "limit of 1000 bytes");
}
