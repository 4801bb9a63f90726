//! A replicated topic: published on one member and subscribed to on another, beside one broker.

use std::net::{SocketAddr, TcpListener};

use super::publishing::Publishing;
use super::{Case, RESTANTE, Target, Workload};
use crate::lab::{Product, Settings};
use crate::load::{Load, Mode, Traffic};
use crate::sample::Metric;

const FORWARDED: &str = "Restante, forwarded to a peer";

pub fn workloads() -> Vec<Workload> {
    let singly = Publishing {
        traffic: Traffic::timed_to_delivery(Mode::Persistent),
        ..Publishing::SINGLE
    };
    let rate = "The subscriber on another member, 256 in flight";
    let latency = "The subscriber on another member, one at a time, from publish to delivery";
    vec![
        Workload::new("forwarding-rate", rate)
            .cases(here_and_there(Publishing::PIPELINED))
            .target(Target::relative(FORWARDED, Metric::Rate, 0.5, &[RESTANTE])),
        Workload::new("forwarding-latency", latency).cases(here_and_there(singly)),
    ]
}

/// The figures for processor and memory are those of the publisher's member.
fn here_and_there(publishing: Publishing) -> [Case; 2] {
    let forwarded = Case::new(FORWARDED, move |lab| {
        // Nothing is published on the far member, so its own link needs to lead nowhere.
        let nowhere = TcpListener::bind("127.0.0.1:0")?;
        let start = |name, peer, address: SocketAddr| {
            let config = &format!(
                "name = '{name}'\n[[peer]]\nname = '{peer}'\naddress = '{address}'\n\
                 [topic.'>']\ndistributed = 'replicated'"
            );
            lab.start_restante(Settings {
                config,
                ..Settings::default()
            })
        };
        let far = start("far", "near", nowhere.local_addr()?)?;
        let near = start("near", "far", far.endpoint.address)?;
        let outcome = publishing.run_across(lab, &near, &far, &mut Load::new()?);
        near.process.explain(outcome)
    });
    [
        publishing.on(Product::Restante),
        forwarded.needing(Product::Restante),
    ]
}
