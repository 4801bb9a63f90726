//! What a client is sent, and what its acks mean, after it has reconnected.

use super::*;

fn java() -> Offer {
    Offer {
        provider_name: "ActiveMQ".into(),
        ..offer(12)
    }
}

#[test]
fn a_java_client_gets_time_to_roll_back_before_its_repeats_come() {
    let mut client = with_backlog(&java(), &["one"]);
    assert_eq!(client.ask(subscription()), ["ok", "one"]);
    client.reconnect(&java());
    assert_eq!(client.ask(subscription()), ["ok"]);
    client.now = client.now.after(Duration::from_millis(100));
    assert_eq!(client.write(&[]).summary(), ["one"]);
}

#[test]
fn only_repeats_that_are_not_pulled_wait_after_a_reconnection() {
    let mut client = with_backlog(&java(), &["one"]);
    let pull = || {
        Command::MessagePull(MessagePull {
            consumer: consumer(),
            ..MessagePull::default()
        })
    };
    client.reconnect(&java());
    assert_eq!(client.ask(subscription()), ["ok", "one"]);
    client.reconnect(&java());
    assert_eq!(client.ask(subscription()), ["ok"]);
    assert_eq!(client.ask(pull()), ["one"]);
}

#[test]
fn a_replayed_pull_and_the_next_each_get_a_message() {
    let mut client = with_backlog(&offer(12), &["one", "two", "three"]);
    client.fail_over();
    let Command::ConsumerInfo(info) = subscription() else {
        unreachable!()
    };
    client.send(Command::ConsumerInfo(ConsumerInfo {
        prefetch: 0,
        ..info
    }));
    let pull = client.frame(&Command::MessagePull(MessagePull {
        consumer: consumer(),
        ..MessagePull::default()
    }));
    assert_eq!(client.write(&pull.repeat(2)).summary(), ["one", "two"]);
}

#[test]
fn a_repeat_that_an_xa_client_acknowledges_outside_its_transaction_is_a_dead_letter() {
    let mut client = with_backlog(&offer(12), &["one"]);
    client.send(subscription());
    client.fail_over();
    for operation in [TransactionOperation::Begin, TransactionOperation::Rollback] {
        client.send(Command::TransactionInfo(TransactionInfo {
            operation,
            transaction: Some(TransactionId::Xa(XaTransactionId::default())),
            ..Default::default()
        }));
    }
    let replies = client.send(subscription());
    let Some(Command::MessageDispatch(repeat)) = replies.commands().pop() else {
        panic!("no repeat came");
    };
    let id = repeat.message.unwrap().fields.id;
    client.send(Command::MessageAck(MessageAck {
        kind: AckKind::Individual,
        destination: repeat.destination,
        ..ack(&id, &id)
    }));
    client.fail_over();
    let letters = subscription_to(Address::queue("ActiveMQ.DLQ"));
    assert_eq!(client.ask(letters), ["ok", "one"]);
}

/// NMS and CMS compare ids by their broker sequence, and roll back a commit if it has changed.
#[test]
fn a_message_keeps_its_broker_sequence_so_that_a_commit_survives_a_failover() {
    let mut client = with_backlog(&offer(10), &["one", "two", "three"]);
    let before = client.send(subscription());
    client.fail_over();
    let (after, ids) = (client.send(subscription()), before.delivered_ids());
    assert_eq!(after.delivered_ids(), ids);
    let transaction = Some(TransactionId::Local(LocalTransactionId::default()));
    let transact = |operation| {
        Command::TransactionInfo(TransactionInfo {
            header: SYNC,
            operation,
            transaction: transaction.clone(),
            ..Default::default()
        })
    };
    client.send(transact(TransactionOperation::Begin));
    client.send(Command::MessageAck(MessageAck {
        transaction: transaction.clone(),
        count: 3,
        ..ack(&ids[0], &ids[2])
    }));
    assert_eq!(
        client.ask(transact(TransactionOperation::CommitOnePhase)),
        ["ok"]
    );
    assert_eq!(resubscribe(&mut client), ["ok"]);
}
