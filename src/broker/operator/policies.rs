//! Properties that operators set on a pattern. They count as tables of the config file, and win
//! over a table with the same pattern.

use serde::Serialize;

use super::changes::{changed, require_right_to_dead_letters};
use super::reload::Reload;
use super::{Access, Denial, Operator, Report, Slice};
use crate::broker::limits::{check_count, check_name};
use crate::broker::{Broker, RefusalKind};
use crate::config::{Config, check_pattern};
use crate::message::Address;
use crate::store::catalog::Namespace;
use crate::store::{Need, Room, Store};

const MAX_POLICIES: usize = 1000;

#[derive(Serialize)]
pub struct PolicyReport {
    pub pattern: String,
    pub properties: std::collections::BTreeMap<String, String>,
}

impl Report for PolicyReport {
    type Progress = ();

    fn next_id(broker: &Broker, from: u64) -> Option<u64> {
        broker
            .core
            .config
            .destinations
            .set_by_operators()
            .nth(from as usize)
            .map(|_| from)
    }

    fn describe(broker: &Broker, operator: &Operator, id: u64) -> Option<Self> {
        let (pattern, properties) = broker
            .core
            .config
            .destinations
            .set_by_operators()
            .nth(id as usize)?;
        operator.sees(pattern.borrowed()).then(|| Self {
            pattern: pattern.to_string(),
            properties: properties.iter().cloned().collect(),
        })
    }
}

/// Adds the stored policies to a configuration, in place of those that it had.
pub fn with_stored_policies(mut config: Config, store: &Store) -> Config {
    let stored = store
        .attributes(Namespace::Policies, "")
        .filter_map(|(pattern, json)| {
            Some((
                Address::with_scheme(pattern)?.owned(),
                serde_json::from_slice(json).ok()?,
            ))
        });
    config.destinations.replace_set_by_operators(stored);
    config
}

impl Slice<'_> {
    /// The job applies the policy to the destinations that exist. Like a reload, it deletes no
    /// message.
    pub fn set_policy(
        &mut self,
        operator: &Operator,
        pattern: Address<&str>,
        changes: &[(String, Option<String>)],
        replaces: bool,
    ) -> Result<(PolicyReport, Reload), Denial> {
        check_pattern(pattern.name)
            .map_err(|cause| RefusalKind::InvalidDestination.because(cause))?;
        check_name(pattern.name, "pattern", RefusalKind::InvalidDestination)?;
        operator.require(Access::Admin, pattern)?;
        require_right_to_dead_letters(
            operator,
            pattern,
            &changed(Vec::new(), changes, pattern.kind)?,
        )?;
        let core = &mut self.broker.core;
        let policies = || core.config.destinations.set_by_operators();
        let old = policies()
            .find(|(it, _)| it.borrowed() == pattern)
            .map(|(_, properties)| properties.to_vec());
        if old.is_none() {
            check_count(policies().count(), MAX_POLICIES, "policies")?;
        }
        let properties = changed(
            old.filter(|_| !replaces).unwrap_or_default(),
            changes,
            pattern.kind,
        )?;
        let (key, json) = (
            pattern.to_string(),
            serde_json::to_vec(&properties).expect("a list of texts is JSON"),
        );
        core.make_room(Room::for_entry(key.len() + json.len()), Need::MovingData)?;
        core.store.set_attribute(
            Namespace::Policies,
            &key,
            Some(&json[..]).filter(|_| !properties.is_empty()),
        );
        let config = with_stored_policies(core.config.clone(), &core.store);
        let old = std::mem::replace(&mut core.config, config);
        let report = PolicyReport {
            pattern: key,
            properties: properties.into_iter().collect(),
        };
        Ok((report, self.adopt_rules(&old, Default::default())))
    }
}
