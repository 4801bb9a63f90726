//! ActiveMQ's destination policies, and its broker-wide settings that are properties here.

use std::collections::BTreeSet;

use restante::message::Address;

use super::plan::{Fate, Plan};
use super::xml::Element;

type Settings = Vec<(&'static str, String)>;

/// What an entry means when it leaves a setting out.
const DEFAULTS: [(&str, &str); 5] = [
    ("on_expiry", "dead_letter"),
    ("priorities", "false"),
    ("exclusive", "false"),
    ("remove_unused_after", "none"),
    ("dead_letter_queue", "none"),
];

pub fn convert(broker: Element<'_>, plan: &mut Plan) {
    let everything = [
        Address::topic(">".to_owned()),
        Address::queue(">".to_owned()),
    ];
    let mut general = vec![("on_expiry", "dead_letter".to_owned())];
    let timeout = broker
        .take("offlineDurableSubscriberTimeout")
        .filter(|millis| !millis.starts_with('-'));
    general.extend(timeout.map(|millis| ("remove_offline_after", millis + "ms")));
    if let Err(cause) = apply(&everything, &general, plan) {
        broker.settle(Fate::Carried, &format!("except: {cause}"));
    }
    for plugin in broker.all(&["redeliveryPlugin"]) {
        plugin.take_if("fallbackToDeadLetter", "true");
        plugin.take_if("sendToDlqIfMaxRetriesExceeded", "true");
        for policy in plugin.all(&["redeliveryPolicy"]) {
            let patterns = Some(policy.destinations()).filter(|_| !is_default_entry(policy));
            policy.carry(apply(
                patterns.as_deref().unwrap_or(&everything),
                &redelivery(policy),
                plan,
            ));
        }
    }
    let purges = broker
        .take("schedulePeriodForDestinationPurge")
        .is_some_and(|millis| millis.trim().parse::<u64>().is_ok_and(|it| it > 0));
    let entries: Vec<_> = broker
        .all(&["policyEntry"])
        .map(|entry| (entry, settings_of(entry, purges)))
        .collect();
    // ActiveMQ uses only the most specific entry, whereas the tables here add up.
    let used: BTreeSet<_> = entries
        .iter()
        .flat_map(|(_, settings)| settings)
        .map(|(key, _)| *key)
        .collect();
    for (entry, settings) in &entries {
        let defaults = DEFAULTS
            .iter()
            .filter(|(key, _)| used.contains(key))
            .map(|(key, value)| (*key, (*value).to_owned()));
        let patterns = if is_default_entry(*entry) {
            everything.to_vec()
        } else {
            entry.destinations()
        };
        entry.carry(apply(
            &patterns,
            &defaults.chain(settings.iter().cloned()).collect(),
            plan,
        ));
    }
}

fn is_default_entry(element: Element<'_>) -> bool {
    element
        .node
        .parent()
        .is_some_and(|parent| parent.tag_name().name() == "defaultEntry")
}

fn apply(patterns: &[Address], settings: &Settings, plan: &mut Plan) -> Result<(), String> {
    if patterns.is_empty() {
        return Err("it names no queue or topic".into());
    }
    for pattern in patterns {
        let is_topic = pattern.kind.is_topic();
        for (key, value) in settings {
            match *key {
                "exclusive" if is_topic => {}
                "remove_offline_after" | "topic_dead_letter_queue" if !is_topic => {}
                "topic_dead_letter_queue" => {
                    plan.set_property(pattern, "dead_letter_queue", value)?
                }
                _ => plan.set_property(pattern, key, value)?,
            }
        }
    }
    Ok(())
}

/// ActiveMQ removes unused destinations only if the broker `purges`.
fn settings_of(entry: Element<'_>, purges: bool) -> Settings {
    let mut settings = Settings::new();
    for (attribute, key) in [
        ("prioritizedMessages", "priorities"),
        ("allConsumersExclusiveByDefault", "exclusive"),
    ] {
        settings.extend(entry.flag(attribute).map(|is_on| (key, is_on.to_string())));
    }
    // ActiveMQ accepts both spellings.
    let unused_for = entry
        .take("inactiveTimeoutBeforeGC")
        .or_else(|| entry.take("inactiveTimoutBeforeGC"));
    if entry.flag("gcInactiveDestinations") == Some(true) && purges {
        settings.push((
            "remove_unused_after",
            unused_for.unwrap_or_else(|| "60000".into()) + "ms",
        ));
    }
    for strategy in entry.all(&["individualDeadLetterStrategy", "sharedDeadLetterStrategy"]) {
        strategy.settle(Fate::Carried, "");
        if strategy.flag("processExpired") == Some(false) {
            settings.push(("on_expiry", "discard".into()));
        }
        for queue in strategy.all(&["queue"]) {
            settings.extend(
                queue
                    .destinations()
                    .into_iter()
                    .map(|address| ("dead_letter_queue", address.name)),
            );
            queue.settle(Fate::Carried, "");
        }
        if strategy.name() == "individualDeadLetterStrategy" {
            settings.extend(individual_queues(strategy));
        }
    }
    settings
}

fn individual_queues(strategy: Element<'_>) -> Settings {
    if ["useQueueForQueueMessages", "useQueueForTopicMessages"]
        .map(|attribute| strategy.flag(attribute))
        .contains(&Some(false))
    {
        strategy.settle(
            Fate::Unsupported,
            "dead letters go to queues of those names, not to topics",
        );
    }
    let name = |kind: &str, default_prefix: &str| {
        let prefix = strategy
            .take(&format!("{kind}Prefix"))
            .unwrap_or_else(|| default_prefix.into());
        format!(
            "{prefix}{{destination}}{}",
            strategy.take(&format!("{kind}Suffix")).unwrap_or_default()
        )
    };
    let per_durable = if strategy.flag("destinationPerDurableSubscriber") == Some(true) {
        ".{client_id}.{subscription}"
    } else {
        ""
    };
    vec![
        ("dead_letter_queue", name("queue", "ActiveMQ.DLQ.Queue.")),
        (
            "topic_dead_letter_queue",
            name("topic", "ActiveMQ.DLQ.Topic.") + per_durable,
        ),
    ]
}

fn redelivery(policy: Element<'_>) -> Settings {
    let most = policy
        .take("maximumRedeliveries")
        .map_or(Ok(6), |text| text.trim().parse::<u32>());
    let first = policy.take("initialRedeliveryDelay");
    // There is one delay here, so a second one that differs stays untaken, and is reported.
    let is_one = first.is_none() || first.as_deref() == policy.node.attribute("redeliveryDelay");
    let later = is_one.then(|| policy.take("redeliveryDelay")).flatten();
    let mut settings = vec![
        (
            "max_deliveries",
            most.map_or(u32::MAX, |count| count.saturating_add(1))
                .to_string(),
        ),
        (
            "redelivery_delay",
            first.or(later).unwrap_or_else(|| "1000".into()) + "ms",
        ),
    ];
    let factor = policy
        .take("backOffMultiplier")
        .unwrap_or_else(|| "5".into());
    let backs_off = policy.flag("useExponentialBackOff") == Some(true);
    settings.push((
        "redelivery_backoff",
        if backs_off { factor } else { "1".into() },
    ));
    let longest = policy
        .take("maximumRedeliveryDelay")
        .filter(|millis| !millis.starts_with('-'));
    settings.extend(longest.map(|millis| ("max_redelivery_delay", millis + "ms")));
    settings
}
