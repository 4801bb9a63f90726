//! MQTT's topic names as the broker's, and back.
//!
//! As on ActiveMQ, `/`, `+` and `#` change places with `.`, `*` and `>`. What else has a meaning in
//! the broker's names is written as `%` and two hexadecimal digits.

use std::fmt::Write;

const MAX_LEVELS: usize = 200;
const SHARE_PREFIX: &str = "$share/";

fn swapped(character: char) -> char {
    match character {
        '/' => '.',
        '.' => '/',
        '+' => '*',
        '*' => '+',
        '#' => '>',
        '>' => '#',
        other => other,
    }
}

/// Appends the broker's name for a topic or a filter.
pub fn push_broker_name(topic: &str, out: &mut String) {
    let mut is_at_level_start = true;
    for (at, character) in topic.char_indices() {
        let rest = &topic[at + character.len_utf8()..];
        let needs_escape = match character {
            ',' | '?' => true,
            '%' => escaped_byte(rest.as_bytes()).is_some(),
            ':' => rest.starts_with(".."),
            _ => {
                character.is_whitespace()
                    && (is_at_level_start || rest.is_empty() || rest.starts_with('/'))
            }
        };
        is_at_level_start = character == '/';
        match needs_escape {
            true => character
                .encode_utf8(&mut [0; 4])
                .bytes()
                .for_each(|byte| _ = write!(out, "%{byte:02X}")),
            false => out.push(swapped(character)),
        }
    }
}

pub fn broker_name(topic: &str) -> String {
    let mut name = String::new();
    push_broker_name(topic, &mut name);
    name
}

/// Appends the topic for one of the broker's names. What no MQTT topic may hold stays escaped.
pub fn push_topic(name: &str, out: &mut Vec<u8>) {
    let (start, mut rest) = (out.len(), name.as_bytes());
    while let Some(&byte) = rest.split_off_first() {
        match (byte, escaped_byte(rest)) {
            (b'%', Some(escaped)) if !b"\0+#/".contains(&escaped) => {
                out.push(escaped);
                rest = &rest[2..];
            }
            (0 | b'*' | b'>', _) => out.extend(format!("%{byte:02X}").bytes()),
            (0x80.., _) => out.push(byte),
            _ => out.push(swapped(byte.into()) as u8),
        }
    }
    if name.contains('%') && str::from_utf8(&out[start..]).is_err() {
        out.truncate(start);
        push_topic(&name.replace('%', "%25"), out);
    }
}

fn escaped_byte(digits: &[u8]) -> Option<u8> {
    let value = |digit: &u8| b"0123456789ABCDEF".iter().position(|known| known == digit);
    Some((value(digits.first()?)? * 16 + value(digits.get(1)?)?) as u8)
}

pub fn is_valid_topic(topic: &str) -> bool {
    !topic.is_empty() && !topic.bytes().any(|byte| matches!(byte, b'+' | b'#'))
}

/// The filter without any `$share/GROUP/`, and whether it had that. `None` if it is not valid.
pub fn parse_filter(written: &str) -> Option<(&str, bool)> {
    let (filter, is_shared) = match written.strip_prefix(SHARE_PREFIX) {
        Some(rest) => (
            rest.split_once('/')
                .filter(|(group, _)| is_valid_topic(group))?
                .1,
            true,
        ),
        None => (written, false),
    };
    let last = filter.split('/').count() - 1;
    let is_valid = |(index, level): (usize, &str)| {
        level == "+" || level == "#" && index == last || !level.contains(['+', '#'])
    };
    (!filter.is_empty() && last < MAX_LEVELS && filter.split('/').enumerate().all(is_valid))
        .then_some((filter, is_shared))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Address;
    use crate::message::address::{is_pattern, matches};

    fn topic_of(name: &str) -> String {
        let mut out = Vec::new();
        push_topic(name, &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn any_topic_is_one_plain_name_and_comes_back_as_it_was() {
        let pieces = [
            "a", "/", ".", "*", ">", ",", "?", " ", "\u{2003}", "%", "2C", "25", "é", "queue:",
            "..", "$",
        ];
        for seed in 0..20_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let topic: String = (0..random.usize(1..7))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            let name = broker_name(&topic);
            let address = Address::topic(name.as_str());
            assert!(
                address.parts().eq([address]) && !is_pattern(&name),
                "seed {seed}: {name:?}"
            );
            assert_eq!(topic_of(&name), topic, "seed {seed}");
            assert!(
                matches(&broker_name(&format!("{topic}/#")), &name),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn a_name_from_another_protocol_gives_a_valid_topic() {
        for (name, topic) in [
            ("sensors.a", "sensors/a"),
            ("50%", "50%"),
            ("a*b", "a%2Ab"),
            ("%FF", "%FF"),
            ("%23\0", "%23%00"),
        ] {
            assert_eq!(topic_of(name), topic);
        }
    }

    #[test]
    fn a_wildcard_is_a_whole_level_and_a_group_has_a_plain_name() {
        assert_eq!(parse_filter("$share/g/+/a/#"), Some(("+/a/#", true)));
        for invalid in [
            "",
            "a+",
            "#/a",
            "$share/g",
            "$share//a",
            "$share/+/a",
            "$share/g/",
        ] {
            assert_eq!(parse_filter(invalid), None, "{invalid}");
        }
    }
}
