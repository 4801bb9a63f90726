//! What the destination properties and the permissions of TIBCO EMS mean here.

use std::collections::BTreeSet;

const NEEDLESS_PROPERTIES: [(&str, &str); 8] = [
    ("store", "there is one store"),
    ("failsafe", "every confirmation follows a flush"),
    ("secure", "rights apply to every destination"),
    ("global", "the config file says what links carry"),
    ("prefetch", "each client sets its own"),
    ("sender_name", "JMSXUserID names the sender"),
    ("sender_name_enforced", "JMSXUserID names the sender"),
    ("trace", "`trace` follows any message"),
];

/// The properties that do the same, or why none is needed. Any other property comes back as it is.
pub fn translate_property(key: &str, value: &str) -> Result<Vec<(String, String)>, &'static str> {
    let lower = key.to_ascii_lowercase();
    if let Some((_, reason)) = NEEDLESS_PROPERTIES.iter().find(|(name, _)| *name == lower) {
        return Err(reason);
    }
    let pairs = match (lower.as_str(), value) {
        ("exclusive", "") => vec![(key, "true")],
        ("flowcontrol", "") => vec![("max_bytes", "256KB"), ("overflow", "block")],
        ("flowcontrol", size) => vec![("max_bytes", size), ("overflow", "block")],
        _ => vec![(key, value)],
    };
    Ok(pairs
        .into_iter()
        .map(|(key, value)| (key.into(), value.into()))
        .collect())
}

pub struct Rights {
    pub granted: BTreeSet<&'static str>,
    /// The right that allows each of these would allow more.
    pub withheld: Vec<String>,
}

pub fn rights<'a>(permissions: impl Iterator<Item = &'a str>) -> Rights {
    let mut rights = Rights {
        granted: BTreeSet::new(),
        withheld: Vec::new(),
    };
    let mut others = Vec::new();
    for permission in permissions.map(|permission| permission.trim().to_ascii_lowercase()) {
        match permission.as_str() {
            "send" | "publish" => rights.granted.extend(["publish"]),
            "receive" | "subscribe" => rights.granted.extend(["subscribe"]),
            "view" => rights.granted.extend(["monitor"]),
            "all" => rights.granted.extend(["publish", "subscribe"]),
            _ => others.push(permission),
        }
    }
    let is_implied = |permission: &str| {
        rights.granted.contains("subscribe")
            && matches!(permission, "browse" | "durable" | "use_durable")
    };
    rights.withheld = others
        .into_iter()
        .filter(|permission| !is_implied(permission))
        .collect();
    rights
}
