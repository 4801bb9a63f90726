//! A selector, then after a NUL a text that a message has as its property `t`.
#![no_main]

use restante::message::{Message, Properties, Value};
use restante::selector::Selector;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (source, text) = input.split_once('\0').unwrap_or((input, ""));
    let values = [
        ("t", Value::Text(text)),
        ("n", Value::Long(i64::MIN)),
        ("i", Value::Int(-1)),
        ("d", Value::Double(f64::NAN)),
        ("b", Value::Bool(true)),
    ];
    let properties =
        Properties::default().changed(&values.map(|(name, value)| (name, Some(value))));
    let message = Message {
        properties: Properties(&properties),
        type_name: Some(text),
        ..Message::default()
    };
    for converts_text in [false, true] {
        match Selector::parse(source, converts_text) {
            Ok(selector) => {
                assert_eq!(
                    selector.matches(&message, None, 1),
                    selector.matches(&message, None, 1)
                )
            }
            Err(error) => assert!(!error.to_string().is_empty()),
        }
    }
});
