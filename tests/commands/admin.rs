//! `restante admin`.

use restante::auth::hash_password_with_iterations;
use serde_json::Value;

use crate::support::assert_contains;
use crate::support::broker::Broker;
use crate::support::stomp::Client;
use crate::{Run, assert_failed, printed, restante};

/// What the command prints, with each run of spaces made one.
#[track_caller]
fn admin(broker: &Broker, line: &str) -> String {
    let text = restante(broker, "admin").arg(line).succeeds();
    let lines = text
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n");
    lines.collect()
}

fn script(broker: &Broker, bytes: &[u8]) -> std::process::Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    restante(broker, "admin --script")
        .arg(file.path())
        .with_input(b"")
}

#[test]
fn a_topic_reports_one_pending_until_its_offline_durable_takes_it() {
    let broker = Broker::start();
    admin(&broker, "create topic topic.durable.test");
    for name in ["present", "away"] {
        admin(
            &broker,
            &format!("create durable topic.durable.test {name} clientid={name}"),
        );
    }
    let mut present = Client::durable(broker.address, "/topic/topic.durable.test", "present");
    let durables = admin(&broker, "show durables");
    assert_contains(
        &durables,
        "topic.durable.test away:away no <offline> 0 0 B\n",
    );
    assert_contains(&durables, "topic.durable.test present:present no - 0 0 B\n");

    restante(&broker, "publish topic.durable.test hello").succeeds();
    let message = present.expect("MESSAGE");
    present.request("ACK", &[("id", message.header("ack").unwrap())], "");
    let topic = admin(&broker, "show topic topic.durable.test");
    assert_contains(&topic, "Durable Subscriptions: 2\n");
    assert_contains(&topic, "Pending Msgs: 1\n");
    assert_contains(&admin(&broker, "show durable away"), "Status: offline\n");
    let trace = admin(
        &broker,
        &format!(
            "trace {}",
            message.header("message-id").unwrap().replace("\\c", ":")
        ),
    );
    assert_contains(&trace, "away:away pending");
    let store = admin(&broker, "show store");
    assert_contains(&store, "durable away:away");
    assert_contains(&store, "Stored once each: 1 message in ");
    assert_contains(&store, " MiB in ");

    assert_eq!(
        restante(
            &broker,
            "subscribe topic.durable.test --durable away --count 1"
        )
        .succeeds(),
        "hello\n"
    );
    assert_contains(
        &admin(&broker, "show topic topic.durable.test"),
        "Pending Msgs: 0\n",
    );
}

#[test]
fn a_script_works_as_windows_editors_save_it() {
    let broker = Broker::start();
    let text = "\u{feff}CREATE Topic prices maxmsgs=1000, overflowPolicy=discardOld\r\n\r\n# a remark\r\n\
        create durable prices big ClientID=desk,nolocal,selector=\"size IN ('L', 'XL')\"\r\n\
        addprop topic prices expiration=30\r\nremoveprop topic prices MaxMsgs\r\ncommit\r\n";
    printed(script(&broker, text.as_bytes()));
    assert_contains(
        &admin(&broker, "show durable desk:big"),
        "Selector: size IN ('L', 'XL')\nNo Local: yes\n",
    );
    let properties = |broker| {
        serde_json::from_str::<Value>(
            &restante(broker, "admin --json show topic prices").succeeds(),
        )
        .unwrap()["properties"]
            .take()
    };
    let keys: Vec<_> = properties(&broker)
        .as_object()
        .unwrap()
        .keys()
        .cloned()
        .collect();
    assert_eq!(keys, ["overflow", "time_to_live"]);
    admin(&broker, "setprop topic prices maxbytes=100KB");
    assert_eq!(properties(&broker).as_object().unwrap().len(), 1);

    let wide: Vec<_> = "\u{feff}show topics"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_failed(
        &script(&broker, &wide),
        1,
        "line 1: the script has to be saved as UTF-8",
    );
}

#[test]
fn a_script_stops_at_its_first_error_and_names_the_line() {
    let broker = Broker::start();
    assert_failed(
        &script(
            &broker,
            b"create queue a\n\ncreate queue b maxmsgs=many\ncreate queue c\n",
        ),
        1,
        "line 3: ",
    );
    assert_eq!(admin(&broker, "show queues").lines().count(), 2);
    restante(&broker, "admin show").fails(2, "after \"show\" comes one of: server, store");
    restante(&broker, "admin delete queue")
        .fails(2, "the name is missing. Usage: delete queue NAME");
    restante(&broker, "admin purge durable nobody").fails(1, "there is no durable \"nobody\"");
}

#[test]
fn a_durable_whose_written_name_is_ambiguous_needs_its_client_id() {
    let broker = Broker::start();
    admin(&broker, "create durable t b:c clientid=a");
    admin(&broker, "create durable t c clientid=a:b");
    restante(&broker, "admin delete durable a:b:c").fails(1, "is ambiguous");
    admin(&broker, "delete durable c a:b");
    assert_contains(&admin(&broker, "show durable a:b:c"), "Topic: t\n");
}

#[test]
fn a_backlog_can_be_browsed_purged_and_rewound_and_its_text_stays_text() {
    let broker = Broker::start();
    admin(&broker, "create topic t retain_for=1hour");
    admin(&broker, "create durable t d");
    restante(&broker, "admin send topic t")
        .args(["red \u{1b}[31m", "colour=red"])
        .succeeds();
    admin(&broker, "send topic t green colour=green");
    let browsed = admin(&broker, "browse durable d selector=\"colour = 'red'\"");
    assert!(
        browsed.lines().count() == 2 && browsed.ends_with(" red \\u{1b}[31m\n"),
        "{browsed}"
    );

    assert_eq!(admin(&broker, "purge durable d"), "Purged 2 messages\n");
    admin(&broker, "pause durable d");
    admin(&broker, "rewind durable d 10min");
    assert_eq!(
        restante(&broker, "subscribe t --durable d --idle 200ms").succeeds(),
        ""
    );
    admin(&broker, "resume durable d");
    let again = restante(&broker, "subscribe t --durable d --count 2").with_input(b"");
    assert_eq!(again.stdout, b"red \x1b[31m\ngreen\n");
}

#[test]
fn a_listing_is_followed_through_all_its_pages() {
    let broker = Broker::with_config("sync = \"1sec\"");
    let creations: String = (0..250)
        .map(|number| format!("create queue q.{number}\n"))
        .collect();
    printed(restante(&broker, "admin").with_input(creations.as_bytes()));
    assert_eq!(admin(&broker, "show queues q.>").lines().count(), 251);
}

#[test]
fn help_can_be_narrowed_to_a_word() {
    let broker = Broker::start();
    let help = admin(&broker, "help Purge");
    let commands: Vec<_> = help.lines().take_while(|line| !line.is_empty()).collect();
    assert_eq!(
        commands,
        [
            "purge topic NAME",
            "purge queue NAME",
            "purge durable [CLIENTID:]NAME",
            "purge all topics [PATTERN]",
            "purge all queues [PATTERN]"
        ]
    );
    restante(&broker, "admin help drop").fails(2, "no command has the word \"drop\"");
}

#[test]
fn with_users_it_logs_in() {
    let hash = hash_password_with_iterations("secret", 1);
    let broker = Broker::with_config(&format!(
        "[[user]]\nname = \"ops\"\npassword_hash = \"{hash}\"\nadmin = [\">\"]"
    ));
    restante(&broker, "admin show server").fails(1, "--user");
    assert_contains(
        &restante(&broker, "admin --user ops --password secret show server").succeeds(),
        "healthy",
    );
}
