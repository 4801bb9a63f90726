//! Pages of reports, searched and sorted across all pages. Only one page is ever held.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::{Call, invalid, next_text};
use super::task::{Answer, Outcome, after};
use super::{Response, Status};
use crate::broker::operator::{Counts, Depth, Job, Report, Slice, Survey, Visitor};
use crate::message::Timestamp;

/// A page ends with the item that takes it past this.
const PAGE_BYTES: usize = 1 << 20;
/// Texts that agree this far are in the order of their creation.
const SORTED_BYTES: usize = 256;

pub const COUNT_SORTS: &[&str] = &[
    "pending",
    "pending_bytes",
    "in_flight",
    "oldest_age_ms",
    "enqueued",
    "dequeued",
    "expired",
    "dropped",
];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Key {
    Number(Option<u64>),
    Text(String),
}

impl Key {
    pub fn number(number: impl TryInto<u64>) -> Self {
        Self::Number(number.try_into().ok())
    }

    pub fn text(text: &str) -> Self {
        Self::Text(text[..text.floor_char_boundary(SORTED_BYTES)].to_lowercase())
    }

    pub fn optional(text: Option<&String>) -> Self {
        Self::text(text.map_or("", String::as_str))
    }

    /// Stays the same from page to page, which an age does not.
    pub fn age(age: Option<u64>, now: Timestamp) -> Self {
        Self::Number(age.map(|age| u64::MAX - now.0.saturating_sub(age)))
    }

    /// `sort` is one of [`COUNT_SORTS`].
    pub fn count(counts: &Counts, sort: &str, now: Timestamp) -> Self {
        Self::number(match sort {
            "oldest_age_ms" => return Self::age(counts.oldest_age_ms, now),
            "pending_bytes" => counts.pending_bytes,
            "in_flight" => counts.in_flight,
            "enqueued" => counts.enqueued,
            "dequeued" => counts.dequeued,
            "expired" => counts.expired,
            "dropped" => counts.dropped,
            _ => counts.pending,
        })
    }
}

/// Joins texts for a search. The colon lets `app:billing` find a durable as tables show it.
pub fn words<'a>(texts: impl IntoIterator<Item = Option<&'a str>>) -> String {
    texts.into_iter().flatten().collect::<Vec<_>>().join(":")
}

pub trait Row: Report {
    /// The sorts that need no counting, and those that do. The first of all is the default.
    const DESCRIBED_SORTS: &[&str];
    const COUNTED_SORTS: &[&[&str]] = &[];
    const DEFAULT_ORDER: Order = Order::Ascending;

    fn key(&self, sort: &str, now: Timestamp) -> Key;

    /// What `search` looks in.
    fn search_text(&self) -> String;

    /// Whether its counts rule it out, in a listing whose sorts all need them.
    fn is_left_out(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Ascending,
    Descending,
}

/// A report's id settles ties.
type Place = (Key, u64);

/// The first rows after a place, among those that a survey shows it.
pub struct Page<R> {
    sort: &'static str,
    order: Order,
    limit: usize,
    after: Option<Place>,
    filter: Box<dyn Fn(&R) -> bool + Send>,
    rows: BTreeMap<Place, R>,
    /// All that match, and those of them that come after `after`.
    pub total: usize,
    remaining: usize,
}

impl<R: Row> Page<R> {
    pub fn first(sort: &'static str, order: Order, limit: usize) -> Self {
        Self {
            sort,
            order,
            limit,
            after: None,
            filter: Box::new(|_| true),
            rows: BTreeMap::new(),
            total: 0,
            remaining: 0,
        }
    }

    pub fn pop(&mut self) -> Option<(Place, R)> {
        let row = match self.order {
            Order::Ascending => self.rows.pop_first(),
            Order::Descending => self.rows.pop_last(),
        };
        row.inspect(|_| self.remaining -= 1)
    }
}

impl<R: Row> Visitor<R> for Page<R> {
    fn wants(&self, report: &R) -> bool {
        (self.filter)(report)
    }

    fn visit(&mut self, id: u64, report: R, now: Timestamp) {
        if report.is_left_out() {
            return;
        }
        self.total += 1;
        let place = (report.key(self.sort, now), id);
        let follows = |after: &Place| match self.order {
            Order::Ascending => place > *after,
            Order::Descending => place < *after,
        };
        if self.after.as_ref().is_none_or(follows) {
            self.remaining += 1;
            self.rows.insert(place, report);
        }
        if self.rows.len() > self.limit {
            match self.order {
                Order::Ascending => self.rows.pop_last(),
                Order::Descending => self.rows.pop_first(),
            };
        }
    }
}

/// Answers with the page that the call asks for. `more` is an object of further fields.
pub fn list<R: Row>(
    call: &Call,
    slice: &mut Slice<'_>,
    mut more: Value,
    filter: impl Fn(&R) -> bool + Send + 'static,
) -> Outcome {
    let counted = R::COUNTED_SORTS.iter().copied().flatten();
    let sorts: Vec<_> = R::DESCRIBED_SORTS.iter().chain(counted).copied().collect();
    let sort = sorts
        .iter()
        .find(|sort| call.text("sort").is_none_or(|wanted| wanted == **sort));
    let sort = *sort.ok_or_else(|| invalid(format!("sort is one of {}", sorts.join(", "))))?;
    let order = match call.text("order") {
        None => R::DEFAULT_ORDER,
        Some("asc") => Order::Ascending,
        Some("desc") => Order::Descending,
        Some(_) => return Err(invalid("order is asc or desc")),
    };
    let search = call.text("search").map(|text| text.trim().to_lowercase());
    let is_found = move |row: &R| {
        search
            .as_ref()
            .is_none_or(|part| row.search_text().to_lowercase().contains(part))
    };
    let page = Page {
        after: call.next()?,
        filter: Box::new(move |row| filter(row) && is_found(row)),
        ..Page::first(sort, order, call.limit()?)
    };
    let depth = if R::DESCRIBED_SORTS.contains(&sort) {
        Depth::Described
    } else {
        Depth::Counted
    };
    after(
        Survey::new(&call.operator, depth, page),
        slice,
        move |page: Page<R>, slice| {
            more["total"] = json!(page.total);
            let writing = Writing {
                page,
                depth,
                at_hand: None,
                last: None,
                items: Items::default(),
            };
            after(writing, slice, move |(items, next), _| {
                items.respond(next, more)
            })
        },
    )
}

/// A page's items as JSON.
#[derive(Default)]
pub struct Items {
    json: Vec<u8>,
    pub count: usize,
}

impl Items {
    pub fn push(&mut self, item: &impl Serialize, slice: &mut Slice<'_>) {
        let before = self.json.len();
        self.json
            .extend_from_slice(if self.count == 0 { b"" } else { b"," });
        self.json
            .extend(serde_json::to_vec(item).unwrap_or_else(|_| b"null".into()));
        self.count += 1;
        slice.budget.spend((self.json.len() - before) / 64);
    }

    pub fn is_full(&self) -> bool {
        self.json.len() >= PAGE_BYTES
    }

    pub fn respond(self, next: Option<String>, mut more: Value) -> Outcome {
        more["next"] = json!(next);
        let rest = format!("{more}\n");
        let body = [
            br#"{"items":["#,
            &self.json[..],
            b"],",
            &rest.as_bytes()[1..],
        ]
        .concat();
        Ok(Answer::Ready(Response::new(
            Status::OK,
            "application/json",
            body,
        )))
    }
}

/// Counts a page's rows, unless the survey has, and writes them.
struct Writing<R: Row> {
    page: Page<R>,
    depth: Depth,
    at_hand: Option<(R, R::Progress)>,
    last: Option<Place>,
    items: Items,
}

impl<R: Row> Job for Writing<R> {
    type Output = (Items, Option<String>);

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Self::Output> {
        while !slice.budget.is_spent() {
            if let Some((row, progress)) = &mut self.at_hand {
                if self.depth != Depth::Counted && !row.count(progress, &mut slice.view()).is_done()
                {
                    return None;
                }
                self.items.push(row, slice);
            }
            let next = if self.items.is_full() {
                None
            } else {
                self.page.pop()
            };
            let Some((place, row)) = next else {
                let last = self.last.as_ref().filter(|_| self.page.remaining > 0);
                return Some((std::mem::take(&mut self.items), last.map(next_text)));
            };
            (self.last, self.at_hand) = (Some(place), Some((row, Default::default())));
        }
        None
    }
}
