//! Modified UTF-8, in which NUL is `C0 80` and a character above U+FFFF is two three-byte
//! surrogates.
//!
//! It is converted by hand because a text body has to keep a lone surrogate, which no `str` can
//! hold, and because the C++ client sends standard UTF-8 in its place. Reading accepts both forms.

use std::borrow::Cow;

const MODIFIED_NUL: [u8; 2] = [0xC0, 0x80];
const SURROGATE_LEAD: u8 = 0xED;

#[derive(Clone, Copy, PartialEq)]
enum LoneSurrogate {
    Keep,
    Replace,
}

/// As valid UTF-8: a lone surrogate, or bytes that are not text, become U+FFFD.
#[inline]
pub fn to_str(bytes: &[u8]) -> Cow<'_, str> {
    // Whatever needs converting is invalid as UTF-8.
    str::from_utf8(bytes).map_or_else(|_| Cow::Owned(to_string(bytes)), Cow::Borrowed)
}

#[cold]
fn to_string(bytes: &[u8]) -> String {
    let mut converted = Vec::new();
    String::from_utf8_lossy(standardize(bytes, LoneSurrogate::Replace, &mut converted)).into_owned()
}

/// The last 256 code points, which are for private use, stand for bytes that are not UTF-8.
const RAW_BYTES: u32 = 0x10_FF00;

/// Any bytes as text from which [`unescape_raw`] gets them back.
pub fn escape_raw(bytes: &[u8]) -> Cow<'_, str> {
    let escape = |byte: &u8| char::from_u32(RAW_BYTES + u32::from(*byte));
    let escaped = || {
        bytes.utf8_chunks().flat_map(|chunk| {
            chunk
                .valid()
                .chars()
                .chain(chunk.invalid().iter().filter_map(escape))
        })
    };
    str::from_utf8(bytes).map_or_else(|_| escaped().collect(), Cow::Borrowed)
}

pub fn unescape_raw(text: &str) -> Cow<'_, [u8]> {
    let as_byte = |character: char| {
        u32::from(character)
            .checked_sub(RAW_BYTES + 0x80)
            .map(|low| low as u8 + 0x80)
    };
    if text.chars().all(|character| as_byte(character).is_none()) {
        return text.as_bytes().into();
    }
    let mut bytes = Vec::new();
    for character in text.chars() {
        match as_byte(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    bytes.into()
}

/// As a text body is stored. `scratch` is touched only if something needs converting.
pub fn to_stored<'a>(bytes: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    standardize(bytes, LoneSurrogate::Keep, scratch)
}

fn standardize<'a>(bytes: &'a [u8], lone: LoneSurrogate, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    scratch.clear();
    let (mut copied, mut scanned) = (0, 0);
    let is_suspect = |byte| (byte == MODIFIED_NUL[0]) | (byte == SURROGATE_LEAD);
    while let Some(distance) = find(&bytes[scanned..], is_suspect) {
        let at = scanned + distance;
        scanned = at + 1;
        if let Some((character, width)) = modified_character(&bytes[at..], lone) {
            scratch.extend_from_slice(&bytes[copied..at]);
            scratch.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            (copied, scanned) = (at + width, at + width);
        }
    }
    if copied == 0 {
        return bytes;
    }
    scratch.extend_from_slice(&bytes[copied..]);
    scratch
}

/// The character that `bytes` start with and its width, if standard UTF-8 spells it differently.
fn modified_character(bytes: &[u8], lone: LoneSurrogate) -> Option<(char, usize)> {
    if bytes.starts_with(&MODIFIED_NUL) {
        return Some(('\0', 2));
    }
    let units = [surrogate(bytes)?, surrogate(&bytes[3..]).unwrap_or(0)];
    match char::decode_utf16(units).next()? {
        Ok(character) => Some((character, 6)),
        Err(_) => (lone == LoneSurrogate::Replace).then_some((char::REPLACEMENT_CHARACTER, 3)),
    }
}

fn surrogate(bytes: &[u8]) -> Option<u16> {
    match *bytes {
        [SURROGATE_LEAD, high @ 0xA0..=0xBF, low @ 0x80..=0xBF, ..] => {
            Some(0xD000 | u16::from(high & 0x3F) << 6 | u16::from(low & 0x3F))
        }
        _ => None,
    }
}

/// Appends UTF-8, or a stored text body, as modified UTF-8.
pub fn put(out: &mut Vec<u8>, mut text: &[u8]) {
    while let Some(at) = find(text, |byte| (byte == 0) | (byte >= 0xF0)) {
        out.extend_from_slice(&text[..at]);
        let width = put_modified_character(out, &text[at..]);
        text = &text[at + width..];
    }
    out.extend_from_slice(text);
}

/// Returns how many bytes of `text` it took. A byte that starts no character goes out unchanged.
fn put_modified_character(out: &mut Vec<u8>, text: &[u8]) -> usize {
    if text[0] == 0 {
        out.extend_from_slice(&MODIFIED_NUL);
        return 1;
    }
    let Some(Ok(character)) = text.get(..4).map(str::from_utf8) else {
        out.push(text[0]);
        return 1;
    };
    for unit in character.encode_utf16() {
        let [high, low] = [unit >> 6, unit].map(|bits| 0x80 | (bits & 0x3F) as u8);
        out.extend_from_slice(&[SURROGATE_LEAD, high, low]);
    }
    4
}

/// Appends a 16-bit count and modified UTF-8. Text that cannot fit is cut between characters.
#[inline]
pub fn put_short(out: &mut Vec<u8>, text: &str) {
    let start = out.len();
    out.extend_from_slice(&[0; 2]);
    put(out, text.as_bytes());
    match u16::try_from(out.len() - start - 2) {
        Ok(length) => out[start..start + 2].copy_from_slice(&length.to_be_bytes()),
        Err(_) => {
            out.truncate(start);
            put_short(out, longest_short_prefix(text));
        }
    }
}

#[cold]
fn longest_short_prefix(text: &str) -> &str {
    let mut length = 0;
    let overflows = |character: char| {
        length += match character {
            '\0' => 2,
            '\u{10000}'.. => 6,
            _ => character.len_utf8(),
        };
        length > usize::from(u16::MAX)
    };
    &text[..text.find(overflows).unwrap_or(text.len())]
}

/// Tests a whole block before it looks at single bytes, which the compiler turns into SIMD.
#[inline]
fn find(bytes: &[u8], wanted: impl Fn(u8) -> bool) -> Option<usize> {
    const BLOCK: usize = 32;
    let is_clean =
        |block: &&[u8; BLOCK]| !block.iter().fold(false, |any, &byte| any | wanted(byte));
    let clean = BLOCK * bytes.as_chunks().0.iter().take_while(is_clean).count();
    Some(clean + bytes[clean..].iter().position(|&byte| wanted(byte))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FROM_JAVA: &[u8] = b"a\xC0\x80\xED\xA0\xBD\xED\xB8\x80";

    fn modified(text: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        put(&mut out, text);
        out
    }

    #[test]
    fn nul_and_emoji_are_converted_at_any_position() {
        for padding in 0..70 {
            let padding = "x".repeat(padding);
            let text = format!("{padding}a\0😀{padding}");
            let java = [padding.as_bytes(), FROM_JAVA, padding.as_bytes()].concat();
            assert_eq!(modified(text.as_bytes()), java);
            assert_eq!(to_str(&java), text);
            assert_eq!(to_stored(&java, &mut Vec::new()), text.as_bytes());
        }
    }

    #[test]
    fn standard_utf8_is_borrowed() {
        let text = "plain, é, 한글, 😀".as_bytes();
        assert!(std::ptr::eq(to_stored(text, &mut Vec::new()), text));
        assert!(matches!(to_str(text), Cow::Borrowed(_)));
    }

    #[test]
    fn a_lone_surrogate_survives_in_a_body_and_is_replaced_in_a_str() {
        let java = b"\xED\xB8\x80\xED\xA0\xBD\xED\xA0\xBD\xED\xB8\x80\xED\xA0\xBD";
        assert_eq!(modified(to_stored(java, &mut Vec::new())), java);
        assert_eq!(to_str(java), "\u{FFFD}\u{FFFD}😀\u{FFFD}");
    }

    #[test]
    fn bytes_that_are_not_text_pass_through_a_body() {
        let bytes = b"\xF6\xC0 \xED\xA0 \xF0\x9F";
        assert_eq!(modified(to_stored(bytes, &mut Vec::new())), bytes);
    }

    #[test]
    fn text_too_long_for_its_count_is_cut_between_characters() {
        let mut out = Vec::new();
        put_short(&mut out, &"😀".repeat(20_000));
        assert_eq!(out[..2], 65_532_u16.to_be_bytes());
        assert_eq!(to_str(&out[2..]), "😀".repeat(10_922));
    }
}
