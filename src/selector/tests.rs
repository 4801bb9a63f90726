use super::*;
use crate::message::{Address, MessageId, Properties, Timestamp, Value};

const PROPERTIES: [(&str, Value); 20] = [
    ("n", Value::Int(7)),
    ("byte", Value::Byte(100)),
    ("short", Value::Short(-3)),
    ("int", Value::Int(i32::MAX)),
    ("long", Value::Long(i64::MIN)),
    ("float", Value::Float(1.1)),
    ("double", Value::Double(2.5)),
    ("nan", Value::Double(f64::NAN)),
    ("yes", Value::Bool(true)),
    ("no", Value::Bool(false)),
    ("s", Value::Text("it's")),
    ("seven", Value::Text("7")),
    ("half", Value::Text("10.5")),
    ("word", Value::Text("TRUE")),
    ("größe_$1", Value::Text("a😀\n50%_")),
    ("nothing", Value::Null),
    ("bytes", Value::Bytes(b"7")),
    ("xpath", Value::Int(1)),
    ("JMSPriority", Value::Int(0)),
    ("JMSXAppID", Value::Text("app")),
];

fn encoded(properties: &[(&str, Value)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (name, value) in properties {
        value.encode_named(name, &mut bytes);
    }
    bytes
}

fn with(properties: &[u8]) -> Message<'_> {
    Message {
        properties: Properties(properties),
        ..Message::default()
    }
}

fn selects(text: &str, converts_text: bool, message: &Message) -> bool {
    let selector = Selector::parse(text, converts_text);
    (selector.unwrap_or_else(|error| panic!("{text}: {error}"))).matches(message, None, 0)
}

/// Tells false from unknown by asking for the negation too.
fn assert_truth(expected: Option<bool>, converts_text: bool, selectors: &[&str]) {
    let properties = encoded(&PROPERTIES);
    for text in selectors {
        let found = [text.to_string(), format!("NOT ({text})")]
            .map(|text| selects(&text, converts_text, &with(&properties)));
        let wanted = [expected == Some(true), expected == Some(false)];
        assert_eq!(found, wanted, "{text}");
    }
}

fn refusal(text: &str) -> String {
    Selector::parse(text, false).expect_err(text).to_string()
}

#[test]
fn literals_and_names_follow_java() {
    let selectors = [
        "n = 7L AND n = 07 AND 8 = 010 AND 30 = 0x1e AND 0X1E+1 = 31 AND -1 = 0xffffffffffffffff",
        "n = 7. AND n = .7E1 AND n = 70e-1 AND n = 7f AND n = 7D AND n = +7",
        "long = -9223372036854775808 AND long < 9223372036854775807",
        "s = 'it''s' AND '' <> '''' AND größe_$1 IS NOT NULL AND xpath = 1",
        "n\tbEtWeEn\r\n1 aNd\u{c}9 and yes = True and N is null",
        "n /* a */ = -- b\n 7 AND n--1 = 8",
    ];
    assert_truth(Some(true), false, &selectors);
}

#[test]
fn arithmetic_follows_java() {
    let selectors = [
        "7/2 = 3 AND -7/2 = -3 AND 7/2.0 = 3.5 AND n / short = -2",
        "n % 4 = 3 AND -n % 4 = -3 AND double % 2 = 0.5",
        "1 + 2 * 3 = n AND (1 + 2) * 3 = 9 AND 10 - 2 - 1 = n AND 28 / 2 / 2 = n AND - -n = n",
        "byte * byte = 10000 AND int + n < 0 AND int + 1 = 2147483648",
        "long - 1 > 0 AND long / -1 = long AND long % -1 = 0 AND -long = long",
        "float = 1.1f AND float <> 1.1 AND 16777217 = 16777216f",
        "9007199254740993 > 9007199254740992 AND 9007199254740993 = 9007199254740992.0",
        "double / 0 > 1e308 AND nan <> nan AND 0.0 = -0.0",
    ];
    assert_truth(Some(true), false, &selectors);
    assert_truth(Some(false), false, &["nan = nan", "nan < 1", "nan >= 1"]);
}

#[test]
fn each_predicate_holds_where_it_should() {
    let holding = [
        "n < 8 AND n <= 7 AND n >= 7 AND n > 6 AND n <> 8",
        "n BETWEEN 7 AND 7 AND n NOT BETWEEN 8 AND 9 AND n NOT BETWEEN 9 AND 1",
        "seven IN ('9', '8', '7', '8') AND s NOT IN ('its')",
        "nothing IS NULL AND absent + 1 IS NULL AND bytes IS NOT NULL",
        "yes AND NOT no AND yes <> no AND (n = 7) = yes",
        "yes OR yes AND no",
        "NOT n = 8 AND NOT NOT yes",
        "s LIKE 'i_''%' AND s NOT LIKE 'I%' AND s NOT LIKE 'i..s' AND s LIKE '%%t%%'",
        r"größe_$1 LIKE 'a__50\%\_' ESCAPE '\' AND s NOT LIKE 'it\_s' ESCAPE '\'",
        "'a!b!' LIKE 'a!!b!' ESCAPE '!' AND 'a%' LIKE '_%%' ESCAPE '%'",
    ];
    assert_truth(Some(true), false, &holding);
    let failing = [
        "n < 7",
        "n > 7",
        "n <> 7",
        "n BETWEEN 8 AND 9",
        "s = 'IT''S'",
        "NOT no AND no",
    ];
    assert_truth(Some(false), false, &failing);
}

#[test]
fn what_is_absent_or_cannot_be_calculated_is_unknown() {
    let selectors = [
        "absent",
        "absent1 = absent2",
        "n <> absent",
        "nothing = nothing",
        "-absent < 1",
        "absent BETWEEN 1 AND 2",
        "n NOT BETWEEN 1 AND absent",
        "absent NOT IN ('a')",
        "absent NOT LIKE '%'",
        "n / 0 = 1",
        "n % 0 = 1",
        "seven + 1 = 8",
        "+seven = '7'",
    ];
    assert_truth(None, false, &selectors);
    assert_truth(Some(false), false, &["n BETWEEN 8 AND absent"]);
}

#[test]
fn and_and_or_follow_the_three_valued_tables() {
    let ranked = [("no", Some(false)), ("absent", None), ("yes", Some(true))];
    for (left, right) in (0..9).map(|pair| (pair / 3, pair % 3)) {
        for (joiner, result) in [
            ("AND", usize::min(left, right)),
            ("OR", usize::max(left, right)),
        ] {
            let text = format!("{} {joiner} {}", ranked[left].0, ranked[right].0);
            assert_truth(ranked[result].1, false, &[&text]);
        }
    }
}

#[test]
fn comparing_unlike_types_is_false() {
    let selectors = [
        "seven = 7",
        "seven <> 7",
        "seven > 1",
        "n = '7'",
        "word = TRUE",
        "word",
        "yes <> 1",
        "yes > no",
        "seven >= seven",
        "bytes = bytes",
        "seven BETWEEN 1 AND 9",
        "seven NOT BETWEEN 1 AND 2",
        "n IN ('7')",
        "n LIKE '%'",
    ];
    assert_truth(Some(false), false, &selectors);
}

#[test]
fn stomp_selectors_read_strings_as_numbers_and_booleans() {
    let holding = [
        "seven > 5 AND word = true AND word AND s = FALSE",
        "half > seven AND half BETWEEN 10 AND 11 AND seven / 2 = 3 AND n = '7'",
        "seven = '7' AND seven <> '07' AND seven LIKE '_'",
    ];
    assert_truth(Some(true), true, &holding);
    assert_truth(Some(false), true, &["s > 5", "s <> 5", "'inf' <> 5"]);
    assert_truth(None, true, &["absent > 5", "s + 1 > 5"]);
    let prefixed = "convert_string_expressions:seven > 5";
    assert!(selects(prefixed, false, &with(&encoded(&PROPERTIES))));
}

#[test]
fn header_names_read_the_header_fields() {
    let unset = "JMSDeliveryMode = 'NON_PERSISTENT' AND JMSPriority = 4 AND JMSExpiration = 0 \
        AND JMSType IS NULL AND JMSCorrelationID IS NULL AND JMSReplyTo IS NULL \
        AND JMSXGroupID IS NULL AND NOT JMSRedelivered AND JMSXDeliveryCount = 1 \
        AND JMSXAppID = 'app'";
    assert_truth(Some(true), false, &[unset]);
    let message = Message {
        id: MessageId {
            connection: "ID:host",
            sequence: 3,
            ..MessageId::default()
        },
        persistent: true,
        priority: 9,
        timestamp: Timestamp(5),
        expires: Some(Timestamp(6)),
        correlation_id: Some("c"),
        type_name: Some("t"),
        reply_to: Some(Address::queue("r")),
        original_destination: Some(Address::topic("first")),
        group_id: Some("g"),
        group_sequence: -1,
        user_id: Some("u"),
        ..Message::default()
    };
    let set = "JMSMessageID = 'ID:host:0:0:3' AND JMSDeliveryMode = 'PERSISTENT' \
        AND JMSPriority = 9 AND JMSTimestamp = 5 AND JMSExpiration = 6 AND JMSCorrelationID = 'c' \
        AND JMSType = 't' AND JMSReplyTo = 'queue://r' AND JMSXGroupID = 'g' \
        AND JMSXGroupSeq = -1 AND JMSXUserID = 'u' AND JMSRedelivered AND JMSXDeliveryCount = 3 \
        AND JMSDestination = 'topic://first'";
    let kept_in = Some(Address::queue("copies"));
    assert!(
        Selector::parse(set, false)
            .unwrap()
            .matches(&message, kept_in, 2)
    );
}

#[test]
fn a_blank_selector_matches_everything() {
    assert!(selects("", false, &Message::default()));
    assert!(selects(" \r\n", false, &Message::default()));
}

#[test]
fn a_mistake_is_named_with_its_place() {
    for (text, cause) in [
        ("é = = 1", "at character 5: expected a value, found \"=\""),
        ("a =", "selector: expected a value, found the end"),
        ("(a", "expected `)`"),
        ("a = 1 b", "expected an operator or the end, found \"b\""),
        ("1 < a < 3", "found \"<\""),
        ("a = 'b''", "character 5: the string is not closed"),
        ("a /* b", "the comment is not closed"),
        ("a != 1", "write <>"),
        ("a = \"b\"", "single quotes"),
        ("a.b = 1", "\".b\" is not a number"),
        ("a = NULL", "IS NULL"),
        ("a IS TRUE", "expected NULL"),
        ("a NOT = 1", "BETWEEN, IN or LIKE"),
        ("a IN ()", "expected a string"),
        ("a IN (1)", "expected a string"),
        ("1 IN ('a')", "expected a string, found a number"),
        ("a LIKE b", "expected a string"),
        ("a LIKE 'b' ESCAPE 'cd'", "exactly one character"),
        ("a + 1", "expected a condition, found a number"),
        ("a AND 'b'", "7: expected a condition, found a string"),
        ("a > 'b'", "expected a number, found a string"),
        ("a BETWEEN 'b' AND 'c'", "expected a number"),
        ("TRUE + 1 = 2", "expected a number, found a condition"),
        ("a = 9223372036854775808", "out of range"),
        ("a = 1e999", "out of range"),
        ("a = 08", "not a number"),
        ("like = 1", "found \"like\""),
        ("XPATH '//a'", "\"XPATH\" is not part"),
        ("a OR xquery 'b'", "\"xquery\" is not part"),
        ("REGEX('a', b)", "\"REGEX\" is not part"),
        ("JMSXProducerTXID = 'a'", "\"JMSXProducerTXID\" is not part"),
    ] {
        assert!(refusal(text).contains(cause), "{text}: {}", refusal(text));
    }
}

#[test]
fn long_flat_chains_are_not_nesting() {
    let chain = |joiner, term: fn(usize) -> String| {
        let terms: Vec<_> = (0..2500).rev().map(term).collect();
        terms.join(joiner)
    };
    let selectors = [
        chain(" OR ", |index| format!("(n = {index})")),
        chain(" AND ", |index| format!("p{index} IS NULL")) + " AND yes",
        chain(" OR ", |index| format!("seven LIKE '{index}%'")),
        chain(" + ", |_| "n".into()) + " = 17500",
        format!("seven IN ({})", chain(",", |index| format!("'{index}'"))),
    ];
    assert_truth(Some(true), false, &selectors.each_ref().map(String::as_str));
}

#[test]
fn each_limit_can_be_reached_but_not_passed() {
    type OfSize = fn(usize) -> String;
    let cases: [(usize, OfSize); 6] = [
        (MAX_SELECTOR_BYTES, |size| {
            "TRUE".to_owned() + &" ".repeat(size - 4)
        }),
        (MAX_NESTING, |depth| "NOT ".repeat(depth) + "TRUE"),
        (MAX_NESTING, |depth| "-".repeat(depth) + "1 = 1"),
        (MAX_NESTING, |depth| {
            "FALSE OR TRUE AND TRUE = (".repeat(depth) + "TRUE" + &")".repeat(depth)
        }),
        (MAX_SEARCHING_PATTERNS, |count| {
            "a LIKE '%a%' OR ".repeat(count) + "TRUE"
        }),
        (128, |size| {
            format!("'{}' LIKE '%{}%'", "é".repeat(128), "_".repeat(size))
        }),
    ];
    for (limit, text) in cases {
        assert!(selects(&text(limit), false, &Message::default()));
        let refusal = refusal(&text(limit + 1));
        assert!(refusal.contains("limit") && refusal.contains(&limit.to_string()));
    }
}

/// With backtracking, or a search that starts over at each character, this would not finish.
#[test]
fn like_reads_a_long_text_once() {
    let properties = encoded(&[("a", Value::Text(&"a".repeat(1 << 20)))]);
    for pattern in [
        "%a".repeat(20_000) + "%b%",
        format!("%{}b%", "a".repeat(60_000)),
        format!("%{}b", "a_".repeat(30_000)),
        format!("%{}b%", "a_".repeat(63)),
    ] {
        assert!(!selects(
            &format!("a LIKE '{pattern}'"),
            false,
            &with(&properties)
        ));
    }
}

#[test]
fn a_selector_is_small() {
    assert!(size_of::<tree::Node>() <= 16);
    assert!(size_of::<Selector>() <= 112);
}

/// Up to `longest` of `parts`, drawn by a linear congruential generator.
fn draw(state: &mut u64, parts: &[&str], longest: usize) -> String {
    let mut below = |bound: usize| {
        *state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (*state >> 33) as usize % bound
    };
    (0..below(longest + 1))
        .map(|_| parts[below(parts.len())])
        .collect()
}

#[test]
fn like_agrees_with_its_definition() {
    fn defined(pattern: &[char], text: &[char]) -> bool {
        match (pattern, text) {
            (['%', rest @ ..], _) => (0..=text.len()).any(|skip| defined(rest, &text[skip..])),
            ([wanted, pattern @ ..], [found, text @ ..]) => {
                ['_', *found].contains(wanted) && defined(pattern, text)
            }
            _ => pattern.is_empty() && text.is_empty(),
        }
    }
    for seed in 0..50_000 {
        let state = &mut { seed };
        let pattern = draw(state, &["%", "%", "_", "a", "é", "😀"], 7);
        let text = draw(state, &["a", "é", "©", "😀"], 7);
        let [wanted, found] = [&pattern, &text].map(|text| Vec::from_iter(text.chars()));
        assert_eq!(
            like::matches(&like::compile(&pattern, None).unwrap(), &text),
            defined(&wanted, &found),
            "seed {seed}: {text} LIKE {pattern}"
        );
    }
}

#[test]
fn no_selector_panics() {
    let parts = "n |long |int |nan |s |seven |yes |a|0|1|.|e|0x|9223372036854775808|'|'%_é%'|'7'|é|\
        (|)|,|=|=|<|>|+|-|*|/|%|/*|*/|--|\n|\0| AND | OR | NOT | BETWEEN | IN | LIKE | ESCAPE |\
        IS NULL|JMSMessageID |convert_string_expressions:";
    let parts: Vec<_> = parts.split('|').collect();
    let properties = encoded(&PROPERTIES);
    let mut matched = 0;
    for seed in 0..50_000 {
        let text = draw(&mut { seed }, &parts, 9);
        let outcome = std::panic::catch_unwind(|| {
            let selector = Selector::parse(&text, seed % 2 == 0);
            selector.is_ok_and(|selector| selector.matches(&with(&properties), None, u32::MAX))
        });
        let outcome = outcome.unwrap_or_else(|_| panic!("seed {seed}: {text:?}"));
        matched += usize::from(outcome && !text.is_empty());
    }
    assert!(matched > 100, "only {matched} got as far as a match");
}
