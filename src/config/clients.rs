//! WebLogic's client ID and sharing policies, by client ID pattern.

use super::Config;
use super::units::parse_choice;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClientPolicy {
    /// Any number of connections may use the client ID at once.
    pub unrestricted: bool,
    /// Any number of consumers may share one subscription.
    pub sharable: bool,
}

/// Whether `text` says unrestricted.
pub fn parse_client_id_policy(text: &str) -> Result<bool, String> {
    parse_choice(text, &[("restricted", false), ("unrestricted", true)])
}

/// Whether `text` says sharable.
pub fn parse_sharing(text: &str) -> Result<bool, String> {
    parse_choice(text, &[("exclusive", false), ("sharable", true)])
}

/// The `[client."…"]` tables, least specific first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClientRules(Vec<ClientRule>);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ClientRule {
    pub glob: String,
    pub unrestricted: Option<bool>,
    pub sharable: Option<bool>,
}

impl ClientRules {
    /// Among equally specific rules the later wins.
    pub(super) fn new(mut rules: Vec<ClientRule>) -> Self {
        rules.sort_by_key(|ClientRule { glob, .. }| {
            let literals = glob.chars().filter(|letter| *letter != '*').count();
            (literals, !glob.contains('*'))
        });
        Self(rules)
    }
}

impl Config {
    pub fn client_policy(&self, client_id: &str) -> ClientPolicy {
        let mut policy = ClientPolicy::default();
        for rule in &self.clients.0 {
            if glob_matches(&rule.glob, client_id) {
                policy.unrestricted = rule.unrestricted.unwrap_or(policy.unrestricted);
                policy.sharable = rule.sharable.unwrap_or(policy.sharable);
            }
        }
        policy
    }
}

/// `*` stands for any text, or none.
fn glob_matches(glob: &str, text: &str) -> bool {
    let mut pieces = glob.split('*');
    let (Some(first), Some(last)) = (pieces.next(), pieces.next_back()) else {
        return glob == text;
    };
    text.strip_prefix(first)
        .and_then(|rest| pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1)))
        .is_some_and(|rest| rest.ends_with(last))
}
