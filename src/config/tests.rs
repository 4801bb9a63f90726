use std::fs;
use std::path::Path;

use super::*;
use crate::message::{Address, AddressKind};

const FULL: &str = r#"
name = "JMSServer1"
data = "store"
listen = ["127.0.0.1:1", "tcp://localhost:2", "ssl://[::1]:3"]
http = "https://127.0.0.1:4/"
http_hosts = "mq.example.com"
sync = "100ms"
busy_poll = "never"
allow_anonymous = true

[tls]
certificate = "cert.pem"
key = "/keys/key.pem"

[limits]
max_message_bytes = "1MB"
max_connections = 1_000
login_timeout = 5

[store]
max_bytes = "10GB"
overflow = "discard_oldest"

[topic."orders.>"]
max_messages = 1000

[client."worker-*"]
sharing = "sharable"

[[user]]
name = "app"
password_hash = "hash"
publish = ["orders.>", "queue://replies"]
"#;

fn parse(text: &str) -> Config {
    Config::parse(text).unwrap()
}

fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    let owned = pairs.iter().map(|&(key, value)| (key.into(), value.into()));
    owned.collect()
}

#[test]
fn an_empty_file_gives_the_defaults() {
    assert_eq!(parse(""), Config::default());
    assert_eq!(parse("memory = false"), Config::default());
    assert_eq!(parse("memory = true").data, None);
}

#[test]
fn each_table_reaches_its_fields() {
    let config = parse(FULL);
    let listeners: Vec<_> = (config.listen.iter().chain([&config.http]))
        .map(|listener| format!("{} {}", listener.address, listener.tls))
        .collect();
    assert_eq!(
        listeners.join(", "),
        "127.0.0.1:1 false, 127.0.0.1:2 false, [::1]:3 true, 127.0.0.1:4 true"
    );
    assert_eq!(config.name.as_deref(), Some("JMSServer1"));
    assert_eq!(config.http_hosts, ["mq.example.com"]);
    assert_eq!(config.sync, SyncPolicy::Every(Duration::from_millis(100)));
    assert_eq!(config.busy_poll, BusyPoll::Never);
    assert!(config.allow_anonymous);
    let limits = Limits {
        max_message_bytes: 1 << 20,
        max_connections: 1000,
        login_timeout: Duration::from_secs(5),
        ..Limits::default()
    };
    assert_eq!(config.limits, limits);
    assert_eq!(config.store.max_bytes, Some(10 << 30));
    assert_eq!(config.store.overflow, Overflow::DiscardOldest);
    assert_eq!(config.users[0].publish, ["orders.>", "queue://replies"]);
}

#[test]
fn windows_editors_and_other_letter_case_change_nothing() {
    let windows = format!("\u{feff}{}", FULL.trim().replace('\n', "\r\n"));
    assert_eq!(parse(&windows), parse(FULL));
    assert_eq!(
        parse("SYNC = 'Always'\n[Store]\nmaxBytes = '1kb'\nOverflow = 'Discard-Oldest'"),
        parse("[store]\nmax_bytes = 1024\noverflow = 'discard_oldest'")
    );
}

#[test]
fn a_loaded_file_anchors_relative_paths_and_is_named_in_errors() {
    let directory = std::env::temp_dir();
    let path = directory.join(format!("restante-config-{}.toml", std::process::id()));
    let load = |text: &str| fs::write(&path, text).map(|()| Config::load(&path));
    let (good, bad) = (load(FULL).unwrap(), load("\nlisen = 1").unwrap());
    fs::remove_file(&path).unwrap();

    let config = good.unwrap();
    assert_eq!(config.data, Some(directory.join("store")));
    let tls = config.tls.unwrap();
    assert_eq!(tls.certificate, directory.join("cert.pem"));
    assert_eq!(tls.key, Path::new("/keys/key.pem"));
    let expected = format!("{}: line 2: unknown key \"lisen\"", path.display());
    assert!(bad.unwrap_err().to_string().starts_with(&expected));
    assert_eq!(Config::load(&path).unwrap_err().file, Some(path));
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let user = "[[user]]\nname = 'a'\npassword_hash = 'h'\n";
    for (text, line, cause) in [
        ("\u{feff}\r\n\r\nsync = ", 3, "not valid TOML"),
        ("[limits]\nsync = 1", 2, "\"sync\" in the table \"limits\""),
        ("[topic.a]\n\nmax_mesages = 1", 3, "\"max_mesages\""),
        ("[topic.a]\nmaxmsgs = 1\nmax_messages = 2", 3, "twice"),
        ("[topic.a]\nmax_bytes = -1", 2, "max_bytes: \"-1\""),
        ("[topic.a]\nmax_deliveries = 4294967296", 2, "too many"),
        ("[topic.a]\non_expiry = 'keep'", 2, "log, dead_letter"),
        ("[topic.a.b]\nmax_bytes = 1", 1, "in quotes"),
        ("[topic]\nmax_bytes = 1", 2, "in quotes"),
        ("[topic.'a*']", 1, "whole words"),
        ("[topic.'>.a']", 1, "after `>`"),
        ("[queue.'a,b']", 1, "one plain name"),
        ("[queue.a]\nretain_for = 1", 2, "not of queues"),
        ("[client.a]\nsharing = 'yes'", 2, "exclusive, sharable"),
        ("sync = 'always'\nSync = 1", 2, "twice"),
        ("sync = '0ms'", 1, "above zero"),
        ("sync = 100", 1, "with its unit"),
        ("name = []", 1, "found a TOML array"),
        ("memory = true\ndata = 'a'", 2, "contradicts"),
        ("listen = [\n'127.0.0.1:1',\n'61616']", 3, "HOST:PORT"),
        ("listen = 'amqp://127.0.0.1:1'", 1, "scheme \"amqp\""),
        ("listen = 'tcp://127.0.0.1:1?a=b'", 1, "options"),
        ("[tls]\nkey = 'k'", 1, "certificate"),
        ("[limits]\nmax_connections = 0", 2, "above zero"),
        ("[limits]\nmax_message_bytes = '2GB'", 1, "at most 1GiB"),
        ("[[user]]\nname = 'a'", 1, "password_hash"),
        (&format!("{user}{user}"), 4, "\"a\" is defined twice"),
        (&format!("{user}admin = 'Topic://a'"), 4, "scheme"),
    ] {
        let error = Config::parse(text).unwrap_err();
        assert_eq!(error.line, Some(line), "{text}: {error}");
        assert!(error.message.contains(cause), "{text}: {error}");
    }
}

#[test]
fn settings_that_do_not_fit_together_are_refused() {
    let user = "[[user]]\nname = 'a'\npassword_hash = 'h'";
    assert_eq!(parse(FULL).check(), Ok(()));
    for key in ["listen", "http"] {
        let check = |rest: &str| parse(&format!("{key} = {rest}")).check();
        assert!(check("'tls://[::1]:1'").unwrap_err().contains("[tls]"));
        assert!(check("'0.0.0.0:1'").unwrap_err().contains("no users"));
        assert_eq!(check("'0.0.0.0:1'\nallow_anonymous = true"), Ok(()));
        assert_eq!(check(&format!("'0.0.0.0:1'\n{user}")), Ok(()));
    }
}

#[test]
fn the_more_specific_pattern_wins_key_by_key_and_run_time_properties_win_over_all() {
    let config = parse(
        "[topic.'a.b']\nmax_messages = 'none'\n[topic.a]\nmax_messages = 4\n\
         [topic.'a.*']\nmax_messages = 3\n[topic.'a.>']\nmax_messages = 2\n\
         [topic.'*.c']\nmax_messages = 5\n[topic.'>']\nmax_messages = 1\npriorities = true",
    );
    for (name, max_messages) in [
        ("z", Some(1)),
        ("a.b.c", Some(2)),
        ("a.c", Some(3)),
        ("a", Some(4)),
        ("z.c", Some(5)),
        ("a.b", None),
    ] {
        let policy = config.destination_policy(Address::topic(name), &[]);
        assert_eq!(policy.max_messages, max_messages, "{name}");
        assert!(policy.priorities);
    }
    let off = pairs(&[("max_messages", "0"), ("priorities", "false")]);
    let default = DestinationPolicy::default();
    assert_eq!(
        config.destination_policy(Address::topic("a"), &off),
        default
    );
    assert_eq!(config.destination_policy(Address::queue("a"), &[]), default);
}

#[test]
fn ems_spellings_become_canonical() {
    for (given, canonical) in [
        (("MAXMSGS", "1000"), ("max_messages", "1000")),
        (("maxmsgs", "0"), ("max_messages", "none")),
        (("maxbytes", "100KB"), ("max_bytes", "100KiB")),
        (
            ("overflowPolicy", "discardOld"),
            ("overflow", "discard_oldest"),
        ),
        (
            ("overflowpolicy", "REJECTINCOMING"),
            ("overflow", "reject_incoming"),
        ),
        (("expiration", "120"), ("time_to_live", "2min")),
    ] {
        let (key, value) = canonical_property(given.0, given.1).unwrap();
        assert_eq!((key.as_str(), value.as_str()), canonical);
        assert_eq!(canonical_key(given.0), Ok(canonical.0));
    }
    assert!(canonical_key("secure").unwrap_err().contains("\"secure\""));
    assert!(check_property_applies("retainFor", AddressKind::Queue).is_err());
}

#[test]
fn a_policy_lists_the_properties_that_make_it() {
    let policy = DestinationPolicy {
        max_messages: Some(1),
        max_bytes: Some(2),
        overflow: Overflow::DiscardOldest,
        time_to_live: Some(Duration::from_millis(3)),
        on_expiry: OnExpiry::DeadLetter,
        priorities: true,
        max_deliveries: Some(4),
        retain_for: Some(Duration::from_secs(5)),
        retain_bytes: Some(6 << 20),
        remove_offline_after: Some(Duration::from_secs(7 * 86_400)),
        distributed: Some(Distribution::Partitioned),
        ..DestinationPolicy::default()
    };
    let rebuilt = Config::default().destination_policy(Address::topic("a"), &policy.properties());
    assert_eq!(rebuilt, policy);
    assert_eq!(DestinationPolicy::default().properties(), []);
}

#[test]
fn client_policies_merge_by_glob() {
    let config = parse(
        "[client.app-1]\nsharing = 'exclusive'\n[client.'app-1*']\nsharing = 'sharable'\n\
         [client.'app-*']\nclient_id_policy = 'unrestricted'\n\
         [client.'a*b*ba']\nsharing = 'sharable'",
    );
    for (client_id, unrestricted, sharable) in [
        ("app", false, false),
        ("app-", true, false),
        ("app-1", true, false),
        ("app-12", true, true),
        ("aba", false, false),
        ("abba", false, true),
        ("a.b.é.ba", false, true),
    ] {
        let expected = ClientPolicy {
            unrestricted,
            sharable,
        };
        assert_eq!(config.client_policy(client_id), expected, "{client_id}");
    }
}
