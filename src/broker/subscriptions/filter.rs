//! What keeps some of a topic's messages from a subscription: its selector, `noLocal`, or an end.

use std::rc::Rc;

use crate::broker::identity::{CONNECTION_BITS, client_digest};
use crate::broker::{Refusal, RefusalKind};
use crate::message::{Address, Message};
use crate::selector::Selector;
use crate::store::Stamp;
use crate::store::catalog::{Conversion, Durable};

/// Whose messages `noLocal` keeps out, as a publisher's digest.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Local {
    Connection(u64),
    /// A durable outlives its connections, so it goes by their client ID.
    Client(u64),
}

/// Filters with equal rules admit the same messages, and share their evaluation.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Rule {
    Select {
        selector: Option<Rc<str>>,
        conversion: Conversion,
        local: Option<Local>,
        /// The messages up to this stamp are admitted unseen.
        selected_through: Option<Stamp>,
    },
    /// Admits nothing that is stored later, and of the rest what the inner rule does.
    FrozenAt(Stamp, Option<Box<Rule>>),
    /// The link of this number decides; see `links::is_forwarded`.
    Forwarder(usize),
}

pub struct Filter {
    rule: Rule,
    /// The selector in each reading that its conversion allows. A message has to pass one.
    readings: Vec<Selector>,
    /// What one evaluation takes from a budget.
    cost: usize,
}

impl Filter {
    /// `None` if it would admit everything.
    pub fn new(
        selector: Option<&str>,
        conversion: Conversion,
        local: Option<Local>,
    ) -> Result<Option<Rc<Self>>, Refusal> {
        Self::selecting(selector, conversion, local, None)
    }

    pub fn of_durable(durable: &Durable) -> Result<Option<Rc<Self>>, Refusal> {
        let client_id = durable
            .identity
            .client_id
            .as_deref()
            .filter(|_| durable.no_local);
        let local = client_id.map(|id| Local::Client(client_digest(id)));
        Self::selecting(
            durable.selector.as_deref(),
            durable.conversion,
            local,
            durable.selected_through,
        )
    }

    pub fn frozen(inner: Option<Rc<Self>>, last: Stamp) -> Rc<Self> {
        Rc::new(Self {
            rule: Rule::FrozenAt(
                last,
                inner.as_ref().map(|inner| Box::new(inner.rule.clone())),
            ),
            readings: inner
                .as_ref()
                .map(|inner| inner.readings.clone())
                .unwrap_or_default(),
            cost: inner.map_or(0, |inner| inner.cost),
        })
    }

    pub fn for_forwarder(link: usize) -> Rc<Self> {
        Rc::new(Self {
            rule: Rule::Forwarder(link),
            readings: Vec::new(),
            cost: 0,
        })
    }

    pub fn rule(&self) -> &Rule {
        &self.rule
    }

    pub fn cost(&self) -> usize {
        self.cost
    }

    /// A selector that every admitted message may match, in one reading or the other.
    pub fn indexable(&self) -> Option<&Selector> {
        let is_strict = matches!(
            self.rule,
            Rule::Select {
                selected_through: None,
                ..
            }
        );
        self.readings.first().filter(|_| is_strict)
    }

    /// The selector alone, since `noLocal` means nothing on a queue.
    pub fn selects(
        &self,
        message: &Message<'_>,
        kept_in: Option<Address<&str>>,
        redeliveries: u32,
    ) -> bool {
        let mut readings = self.readings.iter();
        self.readings.is_empty()
            || readings.any(|selector| selector.matches(message, kept_in, redeliveries))
    }

    /// For a forwarder this is only a guess, which its link has the last word on.
    pub fn admits(
        &self,
        message: &Message<'_>,
        stamp: Stamp,
        kept_in: Option<Address<&str>>,
    ) -> bool {
        let rule = match &self.rule {
            Rule::FrozenAt(last, Some(inner)) if stamp <= *last => inner,
            rule => rule,
        };
        match *rule {
            Rule::FrozenAt(last, _) => stamp <= last,
            Rule::Forwarder(_) => message.forwarded_by.is_none(),
            Rule::Select {
                selected_through, ..
            } if Some(stamp) <= selected_through => true,
            Rule::Select { local, .. } => {
                let is_local = match local {
                    Some(Local::Connection(digest)) => message.publisher == digest,
                    Some(Local::Client(digest)) => message.publisher & !CONNECTION_BITS == digest,
                    None => false,
                };
                !is_local && self.selects(message, kept_in, 0)
            }
        }
    }

    fn selecting(
        selector: Option<&str>,
        conversion: Conversion,
        local: Option<Local>,
        selected_through: Option<Stamp>,
    ) -> Result<Option<Rc<Self>>, Refusal> {
        if selector.is_none() && local.is_none() {
            return Ok(None);
        }
        let conversions: &[bool] = match conversion {
            Conversion::Never => &[false],
            Conversion::Always => &[true],
            Conversion::Undecided => &[true, false],
        };
        let readings = conversions
            .iter()
            .filter_map(|converts| Some(Selector::parse(selector?, *converts)));
        let readings = readings.collect::<Result<_, _>>();
        Ok(Some(Rc::new(Self {
            readings: readings
                .map_err(|error| RefusalKind::InvalidSelector.because(error.to_string()))?,
            rule: Rule::Select {
                selector: selector.map(Rc::from),
                conversion,
                local,
                selected_through,
            },
            cost: selector.map_or(0, |text| text.len() / 64),
        })))
    }
}
