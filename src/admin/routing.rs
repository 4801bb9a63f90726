//! The API's part for routes between destinations.

use serde::Deserialize;
use serde_json::json;

use super::call::{Call, invalid};
use super::listing::{self, Key, Row};
use super::task::{self, Outcome, done};
use super::{Response, Status};
use crate::broker::operator::{Report, RouteReport, Slice};
use crate::config::Route;
use crate::message::{Address, Timestamp};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewRoute {
    from: String,
    to: String,
    selector: Option<String>,
    #[serde(default)]
    forward_only: bool,
}

impl Row for RouteReport {
    const DESCRIBED_SORTS: &[&str] = &["from", "to", "copies"];

    fn key(&self, sort: &str, _now: Timestamp) -> Key {
        match sort {
            "to" => Key::text(&self.to),
            "copies" => Key::number(self.copies),
            _ => Key::text(&self.from),
        }
    }

    fn search_text(&self) -> String {
        listing::words([Some(&*self.from), Some(&self.to), self.selector.as_deref()])
    }
}

pub fn list(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    listing::list(call, slice, json!({}), |_: &RouteReport| true)
}

pub fn create(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let NewRoute {
        from,
        to,
        selector,
        forward_only,
    } = call.body()?;
    let route = Route {
        from: address(&from)?,
        to: address(&to)?,
        selector: selector.filter(|it| !it.trim().is_empty()),
        forward_only,
    };
    let id = slice.create_route(&call.operator, route)?;
    task::show(
        RouteReport::describe(slice.broker(), &call.operator, id),
        Status::CREATED,
        slice,
    )
}

pub fn delete(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    slice.delete_route(
        &call.operator,
        &address(call.required("from")?)?,
        &address(call.required("to")?)?,
    )?;
    done()
}

fn address(text: &str) -> Result<Address, Response> {
    let address = Address::with_scheme(text.trim()).map(Address::owned);
    address.ok_or_else(|| invalid(format!("{text:?} has to start with topic:// or queue://")))
}
