use restante::auth::hash_password_with_iterations;

use crate::support::broker::Broker;
use crate::support::certificates::Certificates;
use crate::{Run, restante};

#[test]
fn a_user_logs_in_by_options_or_by_the_environment() {
    let password = r"p:a\nss";
    let hash = hash_password_with_iterations(password, 1);
    let broker = Broker::with_config(&format!(
        "[[user]]\nname = 'ada'\npassword_hash = '{hash}'\npublish = ['orders']"
    ));
    restante(&broker, "publish orders x --user ada --password")
        .arg(password)
        .succeeds();
    let as_ada = |words| {
        let mut command = restante(&broker, words);
        command.envs([("RESTANTE_USER", "ada"), ("RESTANTE_PASSWORD", password)]);
        command
    };
    as_ada("publish orders x").succeeds();
    as_ada("publish orders x --password wrong").fails(1, "password");
    as_ada("subscribe orders").fails(1, "the broker refused");
}

#[test]
fn both_commands_speak_tls_and_check_the_certificate() {
    let (certificates, other) = (Certificates::generate(), Certificates::generate());
    let broker = certificates.launch().start();
    let url = format!("ssl://{}", broker.address);
    let trusting = |certificates: &Certificates, words| {
        let mut command = restante(&broker, words);
        command.args(["--url", &url, "--ca", &certificates.authority]);
        command
    };
    trusting(&certificates, "publish /queue/jobs secret").succeeds();
    let mut subscribe = trusting(&certificates, "subscribe /queue/jobs --count 1");
    assert_eq!(subscribe.succeeds(), "secret\n");
    trusting(&other, "publish orders x").fails(1, "or by --ca");
    restante(&broker, "publish orders x").fails(1, "ssl://");

    let plain = Broker::start();
    restante(&plain, "publish orders x --ca")
        .arg(&certificates.authority)
        .fails(1, "does not seem to speak TLS");
}

#[test]
fn mistakes_on_the_command_line_are_named() {
    let broker = Broker::start();
    for (words, complaint) in [
        ("publish", "destination is missing"),
        ("publish /queues/a x", "/queue/NAME"),
        ("publish a x --priority 10", "0 to 9"),
        ("publish a x --priority high", "0 to 9"),
        ("publish a x --ttl soon", "not a duration"),
        ("publish a x --header colour", "NAME=VALUE"),
        ("publish a x --header receipt=1", "sets this itself"),
        ("subscribe a b", "unexpected argument"),
        ("subscribe a --count 0", "--count is a whole number above 0"),
        ("subscribe a --register", "needs --durable"),
        ("subscribe -d a --delete --register", "does not go with"),
    ] {
        restante(&broker, words).fails(2, complaint);
    }
}
