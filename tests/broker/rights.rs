//! What one user must not be able to take from another.

use restante::auth::hash_password_with_iterations;
use restante::broker::{ConnectionId, Login, RefusalKind, Seen, TransactionId};
use restante::config::Config;
use restante::message::{Address, AddressKind};
use restante::store::Geometry;
use restante::store::disk::MemoryDisk;

use crate::scenario::{START, Scenario, text};

fn open(disk: &MemoryDisk, tables: &str) -> Scenario {
    let hash = hash_password_with_iterations("secret", 1);
    let users = [("owner", "'>'"), ("guest", "[]")].map(|(name, rights)| format!("[[user]]\nname = '{name}'\npassword_hash = '{hash}'\npublish = {rights}\nsubscribe = {rights}\n"));
    let config = Config::parse(&(users.concat() + tables)).unwrap();
    Scenario::open(
        &config,
        Box::new(disk.clone()),
        Geometry { segment: 1 << 20 },
        START,
    )
    .unwrap()
}

fn log_in(scenario: &mut Scenario, user: &str) -> ConnectionId {
    scenario.log_in(Login {
        user: Some(user.into()),
        password: Some("secret".into()),
        ..Login::default()
    })
}

fn temporary(name: &str) -> Address<&str> {
    Address {
        kind: AddressKind::TemporaryQueue,
        name,
    }
}

#[test]
fn a_temporary_name_stays_its_creators_across_a_reconnection_and_a_restart() {
    let disk = MemoryDisk::new(1 << 30);
    let mut scenario = open(&disk, "");
    let owner = log_in(&mut scenario, "owner");
    scenario
        .client(owner)
        .create_destination(temporary("ID:app:1"))
        .unwrap();
    scenario.client(owner).disconnect(Seen::All);
    for _restart in 0..2 {
        let guest = log_in(&mut scenario, "guest");
        assert_eq!(
            scenario
                .client(guest)
                .create_destination(temporary("ID:app:1"))
                .unwrap_err()
                .kind,
            RefusalKind::Security
        );
        scenario.broker.close().unwrap();
        scenario = open(&disk, "");
    }
    let owner = log_in(&mut scenario, "owner");
    scenario
        .client(owner)
        .create_destination(temporary("ID:app:1"))
        .unwrap();
}

#[test]
fn a_user_without_rights_cannot_use_up_destinations_room_or_transactions() {
    let mut scenario = open(
        &MemoryDisk::new(32 << 20),
        "[limits]\nmax_destinations = 200",
    );
    let body = "x".repeat(100_000);
    for connection in 0..12 {
        let guest = log_in(&mut scenario, "guest");
        let mut client = scenario.client(guest);
        let names: Vec<_> = (0..200)
            .map(|number| format!("ID:{connection}:{number}"))
            .collect();
        assert!(
            names
                .iter()
                .any(|name| client.create_destination(temporary(name)).is_err())
        );
        assert!((0..400).any(|_| {
            client
                .publish(temporary("ID:0:0"), &text(&body), None)
                .is_err()
        }));
        assert!((0..100_000).any(|number| client.begin(&TransactionId::Local(number)).is_err()));
    }
    let owner = log_in(&mut scenario, "owner");
    let (mut client, id) = (scenario.client(owner), TransactionId::Local(1));
    client.begin(&id).unwrap();
    client
        .publish(Address::queue("new"), &text(&body), Some(&id))
        .unwrap();
    assert!(client.commit(&id).is_ok());
}
