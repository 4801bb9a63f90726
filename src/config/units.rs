//! Sizes, durations, counts and choices as people write them.

use std::time::Duration;

/// A multiplier and its spellings, of which the first is the one shown. Largest first.
type Unit = (u64, &'static [&'static str]);

/// `KB` is 1,024 bytes, as it is in EMS and ActiveMQ.
const SIZE_UNITS: [Unit; 5] = [
    (1 << 40, &["TiB", "TB", "T"]),
    (1 << 30, &["GiB", "GB", "G"]),
    (1 << 20, &["MiB", "MB", "M"]),
    (1 << 10, &["KiB", "KB", "K"]),
    (1, &["B", "byte", "bytes", ""]),
];

const DURATION_UNITS: [Unit; 5] = [
    (86_400_000, &["day", "days", "d"]),
    (3_600_000, &["hour", "hours", "h"]),
    (60_000, &["min", "minute", "minutes", "mins", "m"]),
    (1_000, &["sec", "second", "seconds", "secs", "s", ""]),
    (1, &["ms", "msec", "millisecond", "milliseconds"]),
];

/// Bytes, from text such as `100KB` or `1.5 GiB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    parse_quantity(text, &SIZE_UNITS).ok_or_else(|| {
        format!("{text:?} is not a size: write a number of bytes, KB, MB, GB or TB, such as 100KB")
    })
}

/// From text such as `100ms` or `30 sec`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let millis = parse_quantity(text, &DURATION_UNITS).ok_or_else(|| {
        format!(
            "{text:?} is not a duration: write a number of ms, sec, min, hour or day, such as 30sec"
        )
    })?;
    Ok(Duration::from_millis(millis))
}

/// Exact: [`parse_size`] reads it back.
pub fn format_size(bytes: u64) -> String {
    format_quantity(bytes, &SIZE_UNITS)
}

/// Exact to the millisecond: [`parse_duration`] reads it back.
pub fn format_duration(duration: Duration) -> String {
    let millis = u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
    format_quantity(millis, &DURATION_UNITS)
}

/// `None` also for too large a value, and for a fraction that would round down to nothing.
fn parse_quantity(text: &str, units: &[Unit]) -> Option<u64> {
    let text = text.trim();
    let number = text.trim_end_matches(char::is_alphabetic);
    let spelling = &text[number.len()..];
    let (multiplier, _) = units
        .iter()
        .find(|(_, names)| names.iter().any(|name| name.eq_ignore_ascii_case(spelling)))?;
    let number = number.trim_end();
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    let amount = u64::try_from(digits.checked_mul((*multiplier).into())? / scale).ok()?;
    (amount > 0 || digits == 0).then_some(amount)
}

fn format_quantity(amount: u64, units: &[Unit]) -> String {
    let divides = |unit: &&Unit| amount >= unit.0 && amount.is_multiple_of(unit.0);
    match units.iter().find(divides) {
        Some((multiplier, names)) => format!("{}{}", amount / multiplier, names[0]),
        None => "0".to_owned(),
    }
}

pub(super) fn parse_count<Count: TryFrom<u64>>(text: &str) -> Result<Count, String> {
    let count: u64 = (text.trim().parse())
        .map_err(|_| format!("{text:?} is not a count: write digits only, such as 1000"))?;
    count.try_into().map_err(|_| format!("{count} is too many"))
}

/// A limit that zero or `none` switches off.
pub(super) fn parse_limit<Amount: Default + PartialEq>(
    text: &str,
    parse: fn(&str) -> Result<Amount, String>,
) -> Result<Option<Amount>, String> {
    if same_word(text, "none") {
        return Ok(None);
    }
    Ok(Some(parse(text)?).filter(|amount| *amount != Amount::default()))
}

/// The values that a setting can take, each under the name it is shown by.
pub(super) type Choices<Choice> = [(&'static str, Choice)];

pub(super) const BOOLEANS: &Choices<bool> = &[("true", true), ("false", false)];

pub(super) fn parse_choice<Choice: Copy>(
    text: &str,
    choices: &Choices<Choice>,
) -> Result<Choice, String> {
    let found = choices.iter().find(|(name, _)| same_word(text, name));
    found.map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("{text:?} is not one of {}", names.join(", "))
    })
}

pub(super) fn format_choice<Choice: PartialEq>(value: Choice, choices: &Choices<Choice>) -> String {
    let found = choices.iter().find(|(_, choice)| *choice == value);
    found.map_or("", |(name, _)| name).to_owned()
}

/// Whether two words differ only as `max_bytes`, `maxBytes` and `MAX-BYTES` do.
pub(super) fn same_word(left: &str, right: &str) -> bool {
    fn letters(word: &str) -> impl Iterator<Item = u8> {
        let letters = word.trim().bytes().filter(|byte| !b"_-".contains(byte));
        letters.map(|byte| byte.to_ascii_lowercase())
    }
    letters(left).eq(letters(right))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_powers_of_1024_and_shown_exactly() {
        for (text, bytes, shown) in [
            ("0", 0, "0"),
            ("1000", 1000, "1000B"),
            ("100KB", 102_400, "100KiB"),
            (" 64 mib ", 64 << 20, "64MiB"),
            ("1.5gb", 3 << 29, "1536MiB"),
            ("2T", 2 << 40, "2TiB"),
            ("18446744073709551615", u64::MAX, "18446744073709551615B"),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
            assert_eq!(format_size(bytes), shown);
            assert_eq!(parse_size(shown), Ok(bytes));
        }
    }

    #[test]
    fn durations_are_seconds_if_bare_and_shown_exactly() {
        for (text, millis, shown) in [
            ("30", 30_000, "30sec"),
            ("100msec", 100, "100ms"),
            ("0.25s", 250, "250ms"),
            ("90 SEC", 90_000, "90sec"),
            ("120min", 7_200_000, "2hour"),
            ("7 days", 604_800_000, "7day"),
        ] {
            let duration = Duration::from_millis(millis);
            assert_eq!(parse_duration(text), Ok(duration), "{text}");
            assert_eq!(format_duration(duration), shown);
            assert_eq!(parse_duration(shown), Ok(duration));
        }
    }

    #[test]
    fn unclear_or_unrepresentable_amounts_are_refused() {
        let huge = "9".repeat(30);
        for text in ["", "m", "-1", "1,5", "1.2.3", "1 0", "5é", "0.0001", &huge] {
            assert!(parse_size(text).is_err(), "{text}");
            assert!(parse_duration(text).is_err(), "{text}");
        }
        assert!(parse_size("16777216TB").is_err());
    }
}
