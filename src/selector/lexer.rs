//! Cuts a selector into tokens.

use super::datum::{Comparison, Number, Operator};
use super::{Fault, headers};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Name(&'a str),
    /// What stands between the quotes, with inner quotes still doubled.
    Text(&'a str),
    Number(Number),
    Bool(bool),
    Comparison(Comparison),
    Operator(Operator),
    Open,
    Close,
    Comma,
    And,
    Or,
    Not,
    Between,
    In,
    Like,
    Escape,
    Is,
    Null,
    End,
}

#[derive(Clone, Copy)]
pub struct Lexeme<'a> {
    pub token: Token<'a>,
    pub source: &'a str,
    /// The bytes from this token's start to the end of the selector.
    pub remaining: usize,
}

const LINE_BREAKS: [char; 2] = ['\n', '\r'];

/// Each before any that it starts with.
const SYMBOLS: [(&str, Token); 14] = [
    ("=", Token::Comparison(Comparison::Equal)),
    ("<>", Token::Comparison(Comparison::NotEqual)),
    ("<=", Token::Comparison(Comparison::LessOrEqual)),
    ("<", Token::Comparison(Comparison::Less)),
    (">=", Token::Comparison(Comparison::GreaterOrEqual)),
    (">", Token::Comparison(Comparison::Greater)),
    ("+", Token::Operator(Operator::Add)),
    ("-", Token::Operator(Operator::Subtract)),
    ("*", Token::Operator(Operator::Multiply)),
    ("/", Token::Operator(Operator::Divide)),
    ("%", Token::Operator(Operator::Remainder)),
    ("(", Token::Open),
    (")", Token::Close),
    (",", Token::Comma),
];

const KEYWORDS: [(&str, Token); 11] = [
    ("AND", Token::And),
    ("OR", Token::Or),
    ("NOT", Token::Not),
    ("BETWEEN", Token::Between),
    ("IN", Token::In),
    ("LIKE", Token::Like),
    ("ESCAPE", Token::Escape),
    ("IS", Token::Is),
    ("NULL", Token::Null),
    ("TRUE", Token::Bool(true)),
    ("FALSE", Token::Bool(false)),
];

/// The last token is [`Token::End`].
pub fn tokens(mut rest: &str) -> Result<Vec<Lexeme<'_>>, Fault> {
    let mut lexemes: Vec<Lexeme> = Vec::new();
    let mut previous = None;
    let last_line_bytes = rest.rsplit(LINE_BREAKS).next().map_or(0, str::len);
    while previous != Some(Token::End) {
        rest = skip_blanks(rest, last_line_bytes);
        let remaining = rest.len();
        let (token, length) = next(rest, previous).map_err(|cause| Fault { cause, remaining })?;
        let source;
        (source, rest) = rest.split_at(length);
        lexemes.push(Lexeme {
            token,
            source,
            remaining,
        });
        previous = Some(token);
    }
    Ok(lexemes)
}

/// Skips white space, and the comments that ActiveMQ allows. `--` starts one only if a line
/// break follows somewhere.
fn skip_blanks(mut text: &str, last_line_bytes: usize) -> &str {
    loop {
        text = text.trim_start();
        let comment = match text.split_at_checked(2) {
            Some(("/*", rest)) => rest.split_once("*/"),
            Some(("--", rest)) if rest.len() > last_line_bytes => rest.split_once(LINE_BREAKS),
            _ => None,
        };
        match comment {
            Some((_, rest)) => text = rest,
            None => return text,
        }
    }
}

/// The token that `text` starts with, and its length.
fn next<'a>(text: &'a str, previous: Option<Token>) -> Result<(Token<'a>, usize), String> {
    let Some(first) = text.chars().next() else {
        return Ok((Token::End, 0));
    };
    match first {
        '\'' => string(text),
        '0'..='9' | '.' => number(text, previous == Some(Token::Operator(Operator::Subtract))),
        _ if is_name_character(first) => word(text),
        '/' if text.starts_with("/*") => Err("the comment is not closed".to_owned()),
        '!' => Err("unexpected '!': write <> or NOT".to_owned()),
        '"' => Err("unexpected '\"': strings take single quotes".to_owned()),
        _ => (SYMBOLS.iter())
            .find(|(symbol, _)| text.starts_with(symbol))
            .map(|(symbol, token)| (*token, symbol.len()))
            .ok_or_else(|| format!("unexpected {first:?}")),
    }
}

fn is_name_character(character: char) -> bool {
    character.is_alphanumeric()
        || matches!(character, '_' | '$' | '¢'..='¥' | '₠'..='₿' | '\u{300}'..='\u{36f}')
}

fn word(text: &str) -> Result<(Token<'_>, usize), String> {
    let rest = text.trim_start_matches(is_name_character);
    let word = &text[..text.len() - rest.len()];
    let is = |keyword: &str| word.eq_ignore_ascii_case(keyword);
    if let Some((_, keyword)) = KEYWORDS.iter().find(|(keyword, _)| is(keyword)) {
        return Ok((*keyword, word.len()));
    }
    let following = rest.trim_start();
    if headers::UNSUPPORTED.contains(&word)
        || following.starts_with('(')
        || following.starts_with('\'') && (is("XPATH") || is("XQUERY"))
    {
        return Err(format!(
            "{word:?} is not part of the JMS selector language, and is not supported"
        ));
    }
    Ok((Token::Name(word), word.len()))
}

fn string(text: &str) -> Result<(Token<'_>, usize), String> {
    let mut end = 0;
    // A doubled quote reads like one string that ends and another that starts at once.
    while let Some(inside) = text[end..].strip_prefix('\'') {
        end += inside.find('\'').ok_or("the string is not closed")? + 2;
    }
    Ok((Token::Text(&text[1..end - 1]), end))
}

fn number(text: &str, follows_minus: bool) -> Result<(Token<'_>, usize), String> {
    let is_hexadecimal = text.starts_with("0x") || text.starts_with("0X");
    let mut previous = ' ';
    let rest = text.trim_start_matches(|character| {
        let in_exponent =
            !is_hexadecimal && matches!((previous, character), ('e' | 'E', '+' | '-'));
        previous = character;
        in_exponent || character == '.' || is_name_character(character)
    });
    let literal = &text[..text.len() - rest.len()];
    let value = if is_hexadecimal || !literal.contains(['.', 'e', 'E', 'f', 'F', 'd', 'D']) {
        exact(literal, follows_minus)
    } else {
        approximate(literal)
    };
    match value {
        Some(value) => Ok((Token::Number(value), literal.len())),
        None if literal == "." => Err("unexpected '.', which no name can hold".to_owned()),
        None => Err(format!("{literal:?} is not a number, or is out of range")),
    }
}

/// A Java integer literal. All have the range of a `long`.
fn exact(literal: &str, follows_minus: bool) -> Option<Number> {
    let digits = literal.strip_suffix(['l', 'L']).unwrap_or(literal);
    let bits = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => u64::from_str_radix(&digits[2..], 16).ok()?,
        [b'0', ..] => u64::from_str_radix(digits, 8).ok()?,
        _ => {
            let largest = i64::MAX.cast_unsigned() + u64::from(follows_minus);
            digits.parse().ok().filter(|value| *value <= largest)?
        }
    };
    Some(Number::Long(bits.cast_signed()))
}

/// A Java floating-point literal.
fn approximate(literal: &str) -> Option<Number> {
    if let Some(digits) = literal.strip_suffix(['f', 'F']) {
        let value: f32 = digits.parse().ok()?;
        return value.is_finite().then_some(Number::Float(value));
    }
    let digits = literal.strip_suffix(['d', 'D']).unwrap_or(literal);
    let value: f64 = digits.parse().ok()?;
    value.is_finite().then_some(Number::Double(value))
}
