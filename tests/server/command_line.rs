//! Help, exit codes and messages.

use std::io::Write;
use std::net::TcpListener;
use std::process::{Command, Stdio};

use restante::cli::stream::Security;

use crate::support::assert_contains;
use crate::support::broker::{BINARY, Broker, Launch};
use crate::support::stomp::Client;

/// The exit code, and standard output followed by standard error.
pub fn run(arguments: &[&str], input: &str) -> (i32, String) {
    let directory = tempfile::tempdir().unwrap();
    let mut child = Command::new(BINARY)
        .args(arguments)
        .current_dir(&directory)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut pipe = child.stdin.take().unwrap();
    pipe.write_all(input.as_bytes()).unwrap();
    drop(pipe);
    crate::support::wait_for("the command to end", || child.try_wait().unwrap());
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat());
    (output.status.code().unwrap(), text.unwrap())
}

/// `serve` on free ports must fail with this code and message.
#[track_caller]
pub fn assert_serve_fails(arguments: &[&str], code: i32, message: &str) {
    let serve = ["serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"];
    let (found, text) = run(&[&serve, arguments].concat(), "");
    assert_contains(&text, message);
    assert_eq!(found, code, "{text}");
}

#[test]
fn help_and_version_succeed_and_a_wrong_command_is_a_usage_error() {
    let version = concat!("restante ", env!("CARGO_PKG_VERSION"));
    let cases: [(&[&str], _, _); 6] = [
        (&["--version"], 0, version),
        (&["--help"], 0, "hash-password"),
        (&["serve", "-h"], 0, "--allow-anonymous"),
        (&["help", "serve"], 0, "--allow-anonymous"),
        (&[], 2, "Usage"),
        (&["sevre\u{1b}"], 2, r#"unknown command "sevre\u{1b}""#),
    ];
    for (arguments, code, message) in cases {
        let (found, text) = run(arguments, "");
        assert_contains(&text, message);
        assert_eq!(found, code, "{arguments:?}");
    }
}

#[test]
fn mistaken_flags_are_named() {
    assert_serve_fails(&["--colour"], 2, "colour");
    assert_serve_fails(&["stray"], 2, "unexpected argument \"stray\"");
    assert_serve_fails(&["--sync", "never"], 2, "--sync");
    assert_serve_fails(&["--listen", "127.0.0.1"], 2, "HOST:PORT");
    assert_serve_fails(&["--data", "here", "--memory"], 2, "exclude each other");
    assert_serve_fails(&["--tls-key", "key"], 2, "go together");
    let unused = ["--tls-key", "key", "--tls-certificate", "chain"];
    assert_serve_fails(&unused, 2, "no address uses TLS");
}

#[test]
fn what_prevents_a_start_is_named() {
    assert_serve_fails(&["--config", "absent.toml"], 1, "absent.toml");
    assert_serve_fails(&["--listen", "0.0.0.0:0"], 1, "--allow-anonymous");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert_serve_fails(&["--listen", &address], 1, &format!("listen on {address}"));
}

#[test]
fn flags_override_the_config_file() {
    let broker = Launch {
        config: "listen = '192.0.2.1:1'\nhttp = '192.0.2.1:2'\ndata = 'restante-data'".into(),
        arguments: vec!["--memory".into()],
        ..Launch::default()
    }
    .start();
    Client::connect(broker.address, &[]).publish("/queue/q", "kept in memory");
    assert!(!broker.data().exists());
}

#[test]
fn a_hashed_password_lets_its_user_in() {
    assert_eq!(run(&["hash-password"], "").0, 1);
    let (code, hash) = run(&["hash-password"], "\u{feff}sésame\r\n");
    assert_eq!(code, 0);
    let user = format!("[[user]]\nname = 'u'\npassword_hash = '{}'", hash.trim());
    let broker = Broker::with_config(&user);
    Client::connect(broker.address, &[("login", "u"), ("passcode", "sésame")]);
    let answer = Client::open(broker.address, &Security::Plain).log_in(&[("login", "u")]);
    assert_eq!(answer.unwrap().command, "ERROR");
}
