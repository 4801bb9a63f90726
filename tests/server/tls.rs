//! TLS on both kinds of listener.

use std::fs;

use restante::cli::stream::{ClientStream, Security};

use crate::command_line::assert_serve_fails;
use crate::support::certificates::Certificates;
use crate::support::http::{exchange, get};
use crate::support::stomp::Client;

#[test]
fn messages_of_any_size_and_the_health_check_pass() {
    let certificates = Certificates::generate();
    let broker = certificates.launch().start();
    let mut client = Client::open(broker.address, &certificates.trust());
    assert_eq!(client.log_in(&[]).unwrap().command, "CONNECTED");
    let bodies = [1, 1 << 14, 1 << 19, 12 << 20, 2].map(|size| "x".repeat(size));
    bodies.iter().for_each(|it| client.publish("/queue/q", it));
    client.subscribe("/queue/q", &[]);
    assert!(bodies.iter().all(|it| client.expect("MESSAGE").body == *it));
    assert_eq!(get(broker.http, &certificates.trust(), "/healthz").0, 200);
}

#[test]
fn a_failed_handshake_is_logged_and_harms_nobody() {
    let certificates = Certificates::generate();
    let broker = certificates.launch().start();
    let answer = exchange(broker.address, &Security::Plain, b"CONNECT\n\n\0");
    assert!(answer.starts_with("\x15\x03"), "{answer:?} is no TLS alert");
    broker.wait_for_log("TLS failed: the other side speaks without it");
    let distrust = Certificates::generate().trust();
    assert!(ClientStream::connect(&broker.address.to_string(), &distrust).is_err());
    assert_eq!(get(broker.http, &certificates.trust(), "/healthz").0, 200);
}

#[test]
fn pem_files_work_as_windows_editors_save_them() {
    let certificates = Certificates::generate();
    for path in [
        &certificates.authority,
        &certificates.certificate,
        &certificates.key,
    ] {
        let text = fs::read_to_string(path).unwrap().replace('\n', "\r\n");
        fs::write(path, format!("\u{feff}{text}")).unwrap();
    }
    let broker = certificates.launch().start();
    assert_eq!(get(broker.http, &certificates.trust(), "/healthz").0, 200);
}

#[test]
fn unusable_files_prevent_the_start() {
    let (ours, other) = (Certificates::generate(), Certificates::generate());
    let cases = [
        (&ours.key, &ours.key, "holds no certificate"),
        (
            &ours.certificate,
            &ours.certificate,
            "holds no unencrypted private key",
        ),
        (&ours.certificate, &other.key, "not a key for"),
    ];
    for (certificate, key, cause) in cases {
        let files = ["--tls-certificate", certificate, "--tls-key", key];
        assert_serve_fails(
            &[&["--listen", "ssl://127.0.0.1:0"], &files[..]].concat(),
            1,
            cause,
        );
    }
}
