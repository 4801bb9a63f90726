//! What an operator should know is wrong.

use super::limits::disk_full;
use super::operator::Operator;
use super::{Broker, LinkState, publish};
use crate::store::Effect;

/// A reason why the broker is not healthy.
#[derive(Debug, PartialEq, Eq)]
pub struct Problem {
    pub text: String,
    /// False for what the broker carries on from for all its clients, such as a link that is down.
    pub refuses_publishers: bool,
}

impl Broker {
    /// It is empty when the broker is healthy. Names and files are only for a `viewer` who may see
    /// them.
    pub fn problems(&self, viewer: Option<&Operator>) -> Vec<Problem> {
        let core = &self.core;
        let sees_all = viewer.is_some_and(Operator::sees_everything);
        let refusals = [
            core.store.is_full().then(disk_full),
            publish::store_limit_refusal(core),
        ];
        let refusals = refusals.into_iter().flatten().map(|refusal| Problem {
            text: refusal.reason,
            refuses_publishers: true,
        });

        let damage = core
            .store
            .damage()
            .iter()
            .filter(|damage| damage.needs_attention());
        let damage = damage.map(|damage| {
            let home = match damage.effect {
                Effect::Message { destination, .. } => core.destinations.get(destination),
                _ => None,
            };
            match (
                &damage.effect,
                home.filter(|home| viewer.is_some_and(|it| it.sees(home.address()))),
            ) {
                _ if sees_all => damage.to_string(),
                (Effect::Message { name, .. }, Some(_)) => {
                    format!("the store is damaged: lost {name}")
                }
                _ => {
                    "the store is damaged; the log and an administrator's view say where".to_owned()
                }
            }
        });
        let links = self
            .links()
            .iter()
            .filter(|link| link.state() == LinkState::Down);
        let links = links.map(|link| match sees_all {
            true => format!("the link to {} is down", link.settings()),
            false => "a link to another broker is down".to_owned(),
        });
        let held = (self.are_links_held() && !self.links().is_empty()).then(|| "this store was restored from a backup, so its links are closed: `restante admin open links` opens them".to_owned());
        let stall = core.flush.stall(core.now.mono);
        let mut texts: Vec<_> = damage.chain(links).chain(held).chain(stall).collect();
        texts.dedup();
        refusals
            .chain(texts.into_iter().map(|text| Problem {
                text,
                refuses_publishers: false,
            }))
            .collect()
    }
}
