//! The routes for consumers, connections and prepared transactions.

use serde_json::json;

use super::call::{Call, invalid};
use super::listing::{Key, Row, list, words};
use super::task::{self, Outcome, done};
use super::{Response, Status};
use crate::broker::ConnectionId;
use crate::broker::operator::{
    Access, ConnectionReport, ConsumerReport, Decision, Report, Slice, TransactionReport,
};
use crate::message::{Address, Timestamp};

impl Row for ConsumerReport {
    const DESCRIBED_SORTS: &[&str] = &[
        "id",
        "client_id",
        "destination",
        "in_flight",
        "dispatched",
        "missed",
        "dequeued",
    ];
    const COUNTED_SORTS: &[&[&str]] = &[&["pending", "enqueued"]];

    fn key(&self, sort: &str, _now: Timestamp) -> Key {
        match sort {
            "client_id" => Key::optional(self.client_id.as_ref()),
            "destination" => Key::text(&self.destination),
            "in_flight" => Key::number(self.in_flight),
            "missed" => Key::number(self.missed),
            "dispatched" => Key::number(self.dispatched),
            "dequeued" => Key::number(self.dequeued),
            "pending" => Key::number(self.pending),
            "enqueued" => Key::number(self.enqueued),
            _ => Key::Number(None),
        }
    }

    fn search_text(&self) -> String {
        words([
            self.client_id.as_deref(),
            self.durable.as_deref(),
            self.user.as_deref(),
            Some(&self.destination),
            Some(self.protocol),
        ])
    }
}

impl Row for ConnectionReport {
    const DESCRIBED_SORTS: &[&str] = &[
        "id",
        "protocol",
        "peer",
        "client_id",
        "user",
        "connected_since",
        "consumers",
    ];

    fn key(&self, sort: &str, _now: Timestamp) -> Key {
        match sort {
            "protocol" => Key::text(self.protocol),
            "peer" => Key::optional(self.peer.as_ref()),
            "client_id" => Key::optional(self.client_id.as_ref()),
            "user" => Key::optional(self.user.as_ref()),
            "connected_since" => Key::number(self.connected_since.0),
            "consumers" => Key::number(self.consumers),
            _ => Key::Number(self.id.parse().ok()),
        }
    }

    fn search_text(&self) -> String {
        words([
            Some(&*self.id),
            Some(self.protocol),
            self.client_id.as_deref(),
            self.user.as_deref(),
            self.peer.as_deref(),
            self.link.as_deref(),
        ])
    }
}

impl Row for TransactionReport {
    const DESCRIBED_SORTS: &[&str] = &["xid", "prepared_at", "messages", "bytes", "acks"];

    fn key(&self, sort: &str, _now: Timestamp) -> Key {
        match sort {
            "prepared_at" => Key::number(self.prepared_at.0),
            "messages" => Key::number(self.messages),
            "bytes" => Key::number(self.bytes),
            "acks" => Key::number(self.acks),
            _ => Key::text(&self.xid),
        }
    }

    fn search_text(&self) -> String {
        words([Some(&*self.xid), self.owner.as_deref()])
    }
}

pub fn list_subscribers(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let is_wanted = consumer_filter(call);
    list(call, slice, json!({}), move |row: &ConsumerReport| {
        row.is_non_durable_subscriber() && is_wanted(row)
    })
}

pub fn list_consumers(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    list(call, slice, json!({}), consumer_filter(call))
}

pub fn list_connections(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    call.operator.require_everything(Access::Monitor)?;
    list(call, slice, json!({}), |_: &ConnectionReport| true)
}

pub fn show_connection(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let id = find_connection(call, Access::Monitor, slice)?;
    let report = ConnectionReport::describe(slice.broker(), &call.operator, id.0);
    task::show(report, Status::OK, slice)
}

pub fn close_connection(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let id = find_connection(call, Access::Admin, slice)?;
    slice.close_connection(id);
    done()
}

fn find_connection(
    call: &Call,
    access: Access,
    slice: &Slice<'_>,
) -> Result<ConnectionId, Response> {
    let number = call.required("id")?.parse();
    let number = number.map_err(|_| invalid("a connection's id is a number"))?;
    let since = call.parsed("connected_since")?.map(Timestamp);
    Ok(slice.find_connection(&call.operator, access, number, since)?)
}

pub fn list_transactions(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    call.operator.require_everything(Access::Monitor)?;
    list(call, slice, json!({}), |_: &TransactionReport| true)
}

pub fn commit(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    decide(call, Decision::Commit, slice)
}

pub fn roll_back(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    decide(call, Decision::RollBack, slice)
}

fn decide(call: &Call, decision: Decision, slice: &mut Slice<'_>) -> Outcome {
    let id = slice.find_transaction(&call.operator, call.required("xid")?)?;
    slice.decide_transaction(id, decision);
    done()
}

fn consumer_filter(call: &Call) -> impl Fn(&ConsumerReport) -> bool + Send + use<> {
    let [topic, queue, connection] =
        ["topic", "queue", "connection"].map(|key| call.text(key).map(str::to_owned));
    let wanted = [topic.map(Address::topic), queue.map(Address::queue)];
    move |row| {
        let address = Address {
            kind: row.kind,
            name: row.destination.as_str(),
        };
        wanted
            .iter()
            .flatten()
            .all(|wanted| !row.temporary && address.covers(wanted.borrowed()))
            && connection.as_ref().is_none_or(|id| *id == row.connection)
    }
}
