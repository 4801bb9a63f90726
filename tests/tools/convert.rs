//! `restante-tools convert`, on samples of the usual parts.

use std::path::Path;
use std::process::Command;

use restante::config::{Config, OnExpiry, Overflow};
use restante::message::Address;

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text}");
}

const XML: &str = r#"<beans xmlns="http://www.springframework.org/schema/beans">
<broker xmlns="http://activemq.apache.org/schema/core" brokerName="shop" useJmx="true">
  <destinationPolicy><policyMap><policyEntries>
    <policyEntry queue=">" prioritizedMessages="true" timeBeforeDispatchStarts="5"/>
    <policyEntry queue="orders.>"><deadLetterStrategy>
      <individualDeadLetterStrategy queuePrefix="DLQ." processExpired="false"/>
    </deadLetterStrategy></policyEntry>
  </policyEntries></policyMap></destinationPolicy>
  <destinations><queue physicalName="orders.eu"/></destinations>
  <destinationInterceptors><virtualDestinationInterceptor><virtualDestinations>
    <compositeQueue name="in"><forwardTo><filteredDestination selector="big" queue="big"/></forwardTo></compositeQueue>
  </virtualDestinations></virtualDestinationInterceptor></destinationInterceptors>
  <networkConnectors><networkConnector uri="static:(tcp://other:61616)"/></networkConnectors>
  <plugins><jaasAuthenticationPlugin configuration="activemq"/>
    <authorizationPlugin><map><authorizationMap><authorizationEntries>
      <authorizationEntry queue="orders.>" read="clerks" write="tills" admin="clerks"/>
    </authorizationEntries></authorizationMap></map></authorizationPlugin></plugins>
  <systemUsage><systemUsage><storeUsage><storeUsage limit="2 gb"/></storeUsage></systemUsage></systemUsage>
  <transportConnectors>
    <transportConnector name="openwire" uri="tcp://0.0.0.0:61616?maximumConnections=1000"/>
    <transportConnector name="secure" uri="ssl://0.0.0.0:61617"/>
  </transportConnectors>
</broker></beans>"#;

/// The report, the config and the script. The files are saved as on Windows.
fn convert(files: &[(&str, &str)]) -> (String, Config, String) {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| Path::join(folder.path(), name);
    for (name, text) in files {
        std::fs::write(at(name), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_restante-tools"));
    let output = command
        .arg("convert")
        .arg(folder.path())
        .arg("--output")
        .arg(at("out"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let script = std::fs::read_to_string(at("out/setup.ems")).unwrap();
    (
        String::from_utf8(output.stdout).unwrap(),
        Config::load(at("out/restante.toml")).unwrap(),
        script,
    )
}

#[test]
fn activemq_s_behaviour_is_kept_and_the_rest_is_named() {
    let files = [
        ("activemq.xml", XML),
        ("users.properties", "billing=secret"),
        ("groups.properties", "clerks=billing"),
    ];
    let (report, config, script) = convert(&files);
    let (carried, unsupported) = report.split_once("Unsupported: 3\n").expect(&report);
    assert_contains(carried, "activemq.xml:2: useJmx of <broker>");
    for line in [
        "4: timeBeforeDispatchStarts of",
        "13: <networkConnectors>",
        "21: <transportConnector>",
    ] {
        assert_contains(unsupported, line);
    }
    let [orders, other] =
        ["orders.eu", "other"].map(|name| config.destination_policy(Address::queue(name), &[]));
    assert_eq!(
        (other.priorities, other.on_expiry),
        (true, OnExpiry::DeadLetter)
    );
    assert_eq!(
        (orders.priorities, orders.on_expiry),
        (false, OnExpiry::Discard)
    );
    assert_eq!(orders.dead_letter_queue.unwrap(), "DLQ.{destination}");
    assert_eq!(
        (config.store.max_bytes, config.store.overflow),
        (Some(2 << 30), Overflow::Block)
    );
    assert_eq!(
        (
            config.routes[0].selector.as_deref(),
            config.routes[0].forward_only
        ),
        (Some("big"), true)
    );
    let [user] = &config.users[..] else {
        panic!("{:?}", config.users)
    };
    assert_eq!(user.subscribe, ["queue://orders.>"]);
    assert!(user.publish.is_empty() && user.admin.is_empty() && !config.allow_anonymous);
    assert_eq!(script, "create queue \"orders.eu\"\n");
}

#[test]
fn a_login_that_cannot_be_carried_over_lets_nobody_in() {
    let (report, config, _) = convert(&[("activemq.xml", XML)]);
    assert_contains(&report, "there is no users.properties");
    assert!(!config.users.is_empty() && config.users.iter().all(|user| user.subscribe.is_empty()));
}

#[test]
fn a_folder_of_ems_files_is_converted_without_widening_a_right() {
    let (report, config, script) = convert(&[
        (
            "tibemsd.conf",
            "listen = tcp://7222\nauthorization = enabled\nft_active = tcp://other:7222",
        ),
        (
            "Queues.conf",
            "# Orders\norders secure,maxRedelivery=5,exclusive\n",
        ),
        (
            "topics.conf",
            "prices.> maxmsgs=100,overflowPolicy=discardOld",
        ),
        (
            "bridges.conf",
            "[topic:prices.eu]\n  queue=orders selector=\"size > 2\"",
        ),
        ("durables.conf", "prices.eu billing clientid=app"),
        ("users.conf", "billing:$man$secret:\"Billing\""),
        (
            "acl.conf",
            "QUEUE=orders USER=billing PERM=send,browse\nTOPIC=prices.> USER=billing PERM=subscribe,durable",
        ),
    ]);
    assert_contains(&report, "Unsupported: 2\n");
    assert!(!report.contains("secret"));
    let orders = config.destination_policy(Address::queue("orders"), &[]);
    assert_eq!((orders.max_deliveries, orders.exclusive), (Some(5), true));
    assert_eq!(config.routes[0].selector.as_deref(), Some("size > 2"));
    assert_eq!(config.users[0].publish, ["queue://orders"]);
    assert_eq!(config.users[0].subscribe, ["topic://prices.*.>"]);
    assert_eq!(
        script,
        "create queue \"orders\"\ncreate durable prices.eu billing clientid=app\n"
    );
}

#[test]
fn only_the_files_that_the_ems_server_names_are_read() {
    let (report, config, _) = convert(&[
        (
            "tibemsd.conf",
            "authorization = enabled\nacl_list = /etc/ems/rights.conf",
        ),
        ("tibemsd_test.conf", "authorization = disabled"),
        ("rights.conf", "QUEUE=orders USER=bob PERM=send"),
        ("acl.conf", "QUEUE=> USER=bob PERM=send,receive"),
        ("queues.conf", "orders flowControl=1MB"),
    ]);
    let (_, unsupported) = report.split_once("Unsupported: 2\n").expect(&report);
    assert_contains(unsupported, "tibemsd_test.conf:1: the whole file");
    assert!(!config.allow_anonymous && config.users[0].subscribe.is_empty());
    assert_eq!(config.users[0].publish, ["queue://orders"]);
    assert_eq!(
        config
            .destination_policy(Address::queue("orders"), &[])
            .max_bytes,
        None
    );
}

#[test]
fn users_come_only_from_the_file_that_jaas_reads() {
    let names = |module: &str| {
        let login =
            format!("/*\n * Comment.\n */\nactivemq {{\n org.apache.activemq.jaas.{module};\n}};");
        let files = [
            ("activemq.xml", XML),
            ("users.properties", "admin=admin"),
            ("own.properties", "own=secret"),
            ("login.config", &login),
        ];
        Vec::from_iter(convert(&files).1.users.into_iter().map(|user| user.name))
    };
    assert_eq!(names("LDAPLoginModule required"), ["nobody"]);
    assert_eq!(
        names(
            "PropertiesLoginModule required\n org.apache.activemq.jaas.properties.user=\"own.properties\""
        ),
        ["own"]
    );
}

#[test]
fn what_activemq_ignores_stays_off_and_a_chain_of_routes_is_named() {
    let xml = r#"<broker><policyEntry queue=">" gcInactiveDestinations="true"/>
        <redeliveryPlugin><redeliveryPolicy queue="a" maximumRedeliveries="-1"/></redeliveryPlugin>
        <compositeQueue name="a"><queue physicalName="b"/></compositeQueue>
        <compositeQueue name="b"><queue physicalName="c"/></compositeQueue></broker>"#;
    let (report, config, _) = convert(&[("activemq.xml", xml)]);
    assert_contains(
        &report,
        "Unsupported: 1\n  activemq.xml:3: <queue>: it gets its copy, but",
    );
    let policy = config.destination_policy(Address::queue("a"), &[]);
    assert_eq!(
        (policy.remove_unused_after, policy.max_deliveries),
        (None, Some(u32::MAX))
    );
}
