//! Parsing a selector, and applying one to a message.

use std::hint::black_box;

use restante::selector::Selector;

use super::{message, time_each};
use crate::workloads::{Case, Workload};

const COMPOUND: &str = "region LIKE 'eu-%' AND tier IN ('silver', 'gold') \
                        AND quantity BETWEEN 100 AND 500 AND JMSPriority >= 4";

pub fn workload() -> Workload {
    let parse = Case::new("parse four conditions", |lab| {
        time_each(lab, || Ok(Selector::parse(black_box(COMPOUND), false)?))
    });
    Workload::new("selector", "Parsing and evaluating one selector").cases([
        parse,
        matching("match one condition", "tier = 'gold'"),
        matching("match four conditions", COMPOUND),
    ])
}

fn matching(label: &'static str, text: &'static str) -> Case {
    Case::new(label, move |lab| {
        let (selector, message) = (Selector::parse(text, false)?, message());
        time_each(lab, || {
            match selector.matches(black_box(&message), None, 0) {
                true => Ok(()),
                false => Err(format!("{text:?} does not match").into()),
            }
        })
    })
}
