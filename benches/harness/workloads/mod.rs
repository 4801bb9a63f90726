//! What is measured. A workload is a few cases that take turns, and the targets that compare them.

mod floors;
mod forwarding;
mod growth;
mod jms;
mod protocols;
mod publishing;
mod scale;
mod slow_drive;
mod speed;
mod target;
mod upkeep;
mod variations;

pub use target::{Limit, Target};

use crate::Result;
use crate::lab::{Broker, Lab, Product, Settings};
use crate::sample::Sample;

pub const RESTANTE: &str = Product::Restante.name();
/// Restante's case again, on the build that `--baseline` names.
pub const BASELINE: &str = "baseline";
pub const ACTIVEMQ: &str = Product::ActiveMq.name();
pub const JETSTREAM: &str = Product::JetStream.name();

/// The name of each group, with its workloads.
pub fn catalog() -> Vec<(&'static str, Vec<Workload>)> {
    vec![
        ("speed", speed::workloads()),
        ("jms", jms::workloads()),
        ("protocols", protocols::workloads()),
        ("variations", variations::workloads()),
        ("forwarding", forwarding::workloads()),
        ("scale", scale::workloads()),
        ("upkeep", upkeep::workloads()),
        ("slow-drive", slow_drive::workloads()),
        ("growth", growth::workloads()),
        ("micro", crate::micro::workloads()),
    ]
}

pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub cases: Vec<Case>,
    pub targets: Vec<Target>,
    /// It runs only when asked for, by its name, its group's or `all`.
    pub is_slow: bool,
    /// The heading of its panel in the latency plot, if it has one.
    pub panel: Option<&'static str>,
}

impl Workload {
    pub fn new(name: &'static str, title: &'static str) -> Self {
        Self {
            name,
            title,
            cases: Vec::new(),
            targets: Vec::new(),
            is_slow: false,
            panel: None,
        }
    }

    pub fn cases(mut self, cases: impl IntoIterator<Item = Case>) -> Self {
        self.cases.extend(cases);
        self
    }

    pub fn target(mut self, target: Target) -> Self {
        self.targets.push(target);
        self
    }

    fn slow(mut self) -> Self {
        self.is_slow = true;
        self
    }

    fn plotted(mut self, heading: &'static str) -> Self {
        self.panel = Some(heading);
        self
    }
}

type Run = Box<dyn Fn(&mut Lab) -> Result<Sample>>;

/// One row of a workload's table.
pub struct Case {
    pub label: &'static str,
    pub needs: Vec<Product>,
    pub run: Run,
}

impl Case {
    /// One that needs no broker.
    pub fn new(label: &'static str, run: impl Fn(&mut Lab) -> Result<Sample> + 'static) -> Self {
        let (needs, run) = (Vec::new(), Box::new(run));
        Self { label, needs, run }
    }

    fn on(
        product: Product,
        run: impl Fn(&mut Lab, &mut Broker) -> Result<Sample> + 'static,
    ) -> Self {
        Self::configured(product, Settings::default(), run)
    }

    fn configured(
        product: Product,
        settings: Settings<'static>,
        run: impl Fn(&mut Lab, &mut Broker) -> Result<Sample> + 'static,
    ) -> Self {
        let run = move |lab: &mut Lab| lab.with_broker(product, settings, &run);
        Self::new(product.name(), run).needing(product)
    }

    fn needing(mut self, product: Product) -> Self {
        self.needs.push(product);
        self
    }

    fn labelled(self, label: &'static str) -> Self {
        Self { label, ..self }
    }
}
