//! One encoded value. Taking it checks only its own extent; [`Item::check`] descends.

use super::code_of;
use crate::message::encoding::Malformed;

/// How deep lists, maps and arrays may lie inside each other.
pub const MAX_NESTING: usize = 30;
const MAX_DESCRIPTORS: usize = 8;
/// An array's elements may take no bytes at all, so its size is no bound on their number.
const MAX_EMPTY_ELEMENTS: usize = 16;
/// It stands for every descriptor that has no meaning here.
const UNKNOWN: u64 = u64::MAX;
const CUT_SHORT: Malformed = Malformed("value: it runs past its frame or its container");

#[derive(Clone, Copy, Debug)]
pub struct Item<'a> {
    pub descriptor: Option<u64>,
    /// The format code.
    pub code: u8,
    /// What follows the code and any size.
    pub data: &'a [u8],
    /// The whole encoding. For an array's element it lacks the constructor.
    pub raw: &'a [u8],
}

impl<'a> Item<'a> {
    pub const NULL: Self = Self {
        descriptor: None,
        code: 0x40,
        data: &[],
        raw: &[0x40],
    };

    #[inline(always)]
    pub fn take(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let start = *input;
        let (descriptor, code) = take_constructor(input)?;
        let data = take_data(code, input)?;
        Ok(Self {
            descriptor,
            code,
            data,
            raw: &start[..start.len() - input.len()],
        })
    }

    pub fn is_null(self) -> bool {
        self.code == 0x40 && self.descriptor.is_none()
    }

    pub fn is(self, descriptor: u64) -> bool {
        self.descriptor == Some(descriptor)
    }

    pub fn bool(self) -> Option<bool> {
        match (self.code, self.data) {
            (0x41, _) | (0x56, [1]) => Some(true),
            (0x42, _) | (0x56, [0]) => Some(false),
            _ => None,
        }
    }

    pub fn is_true(self) -> bool {
        self.bool() == Some(true)
    }

    pub fn unsigned(self) -> Option<u64> {
        matches!(
            self.code,
            0x43 | 0x44 | 0x50 | 0x52 | 0x53 | 0x60 | 0x70 | 0x80
        )
        .then(|| self.bits())
    }

    pub fn uint(self) -> Option<u32> {
        self.unsigned()?.try_into().ok()
    }

    /// Any whole number that fits, or a timestamp.
    pub fn signed(self) -> Option<i64> {
        match self.code {
            0x51 | 0x54 | 0x55 | 0x61 | 0x71 | 0x81 | 0x83 => {
                let unused = 64 - 8 * self.data.len() as u32;
                Some((self.bits() << unused).cast_signed() >> unused)
            }
            _ => self.unsigned()?.try_into().ok(),
        }
    }

    /// The data as a big-endian number.
    #[inline]
    pub fn bits(self) -> u64 {
        match *self.data {
            [] => 0,
            [byte] => byte.into(),
            [a, b, c, d] => u32::from_be_bytes([a, b, c, d]).into(),
            ref bytes => bytes
                .iter()
                .fold(0, |bits, byte| bits << 8 | u64::from(*byte)),
        }
    }

    pub fn is_string(self) -> bool {
        matches!(self.code, 0xa1 | 0xb1)
    }

    /// A string or a symbol.
    pub fn text(self) -> Option<&'a str> {
        matches!(self.code, 0xa1 | 0xb1 | 0xa3 | 0xb3).then(|| str::from_utf8(self.data).ok())?
    }

    pub fn binary(self) -> Option<&'a [u8]> {
        matches!(self.code, 0xa0 | 0xb0).then_some(self.data)
    }

    pub fn is_map(self) -> bool {
        matches!(self.code, 0xc1 | 0xd1)
    }

    pub fn is_list_or_array(self) -> bool {
        matches!(self.code, 0x45 | 0xc0 | 0xd0 | 0xe0 | 0xf0)
    }

    /// The elements of a list or an array, or a map's keys and values in turn. Anything else has
    /// none.
    #[inline(always)]
    pub fn items(self) -> Result<Items<'a>, Malformed> {
        let mut rest = self.data;
        let left = match self.code >> 4 {
            0xc | 0xe => take_size::<1>(&mut rest)?,
            0xd | 0xf => take_size::<4>(&mut rest)?,
            _ => 0,
        };
        let constructor = (self.code >= 0xe0 && left > 0)
            .then(|| take_constructor(&mut rest))
            .transpose()?;
        if left > rest.len().max(MAX_EMPTY_ELEMENTS) || self.is_map() && left % 2 == 1 {
            return Err(Malformed("count of elements"));
        }
        Ok(Items {
            left,
            constructor,
            rest,
        })
    }

    /// A list's first fields. Those that it lacks are null.
    #[inline(always)]
    pub fn fields<const N: usize>(self) -> Result<[Self; N], Malformed> {
        let (mut fields, mut items) = ([Self::NULL; N], self.items()?);
        for field in &mut fields {
            let Some(item) = items.next() else { break };
            *field = item?;
        }
        Ok(fields)
    }

    /// A map's entries, as far as they can be read.
    pub fn entries(self) -> impl Iterator<Item = (Self, Self)> {
        let mut items = self.is_map().then(|| self.items().ok()).flatten();
        std::iter::from_fn(move || {
            let items = items.as_mut()?;
            Some((items.next()?.ok()?, items.next()?.ok()?))
        })
    }

    /// Whether a field of several symbols has this one. A single one may come without an array.
    pub fn has_symbol(self, symbol: &str) -> bool {
        let all = self.items().into_iter().flatten().map_while(Result::ok);
        all.chain([self]).any(|item| item.text() == Some(symbol))
    }

    /// Fails unless every value inside can be read, so that it is safe to pass on to another
    /// client.
    #[inline(always)]
    pub fn check(self, levels: usize) -> Result<(), Malformed> {
        match self.code {
            0xa1 | 0xb1 | 0xa3 | 0xb3 => self
                .text()
                .map(drop)
                .ok_or(Malformed("text: it is not UTF-8")),
            0x56 => self.bool().map(drop).ok_or(Malformed("boolean")),
            0x40..=0x45
            | 0x50..=0x55
            | 0x60
            | 0x61
            | 0x70..=0x74
            | 0x80..=0x84
            | 0x94
            | 0x98
            | 0xa0
            | 0xb0 => Ok(()),
            0xc0 | 0xc1 | 0xd0 | 0xd1 | 0xe0 | 0xf0 => self.check_items(levels),
            _ => Err(Malformed("value: its type is unknown")),
        }
    }

    fn check_items(&self, levels: usize) -> Result<(), Malformed> {
        let inner = levels
            .checked_sub(1)
            .ok_or(Malformed("value: it is nested too deeply"))?;
        for item in self.items()? {
            item?.check(inner)?;
        }
        Ok(())
    }
}

pub struct Items<'a> {
    left: usize,
    /// An array's elements share one.
    constructor: Option<(Option<u64>, u8)>,
    rest: &'a [u8],
}

impl<'a> Iterator for Items<'a> {
    type Item = Result<Item<'a>, Malformed>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        Some(match self.constructor {
            None => Item::take(&mut self.rest),
            Some((descriptor, code)) => take_data(code, &mut self.rest).map(|data| Item {
                descriptor,
                code,
                data,
                raw: data,
            }),
        })
    }
}

/// Nearly every value has no descriptor, or one of a single byte.
#[inline(always)]
fn take_constructor(input: &mut &[u8]) -> Result<(Option<u64>, u8), Malformed> {
    let (descriptor, code, rest) = match **input {
        [code @ 1..=0xff, ref rest @ ..] => (None, code, rest),
        [0, 0x53, descriptor, code @ 1..=0xff, ref rest @ ..] => {
            (Some(descriptor.into()), code, rest)
        }
        _ => return take_any_constructor(input),
    };
    *input = rest;
    Ok((descriptor, code))
}

/// Of several descriptors, the outermost counts.
#[cold]
fn take_any_constructor(input: &mut &[u8]) -> Result<(Option<u64>, u8), Malformed> {
    let mut descriptor = None;
    for _ in 0..=MAX_DESCRIPTORS {
        match *input.split_off_first().ok_or(CUT_SHORT)? {
            0 => {
                let code = *input.split_off_first().ok_or(CUT_SHORT)?;
                let name = Item {
                    code,
                    data: take_data(code, input)?,
                    ..Item::NULL
                };
                descriptor = descriptor.or(name
                    .unsigned()
                    .or_else(|| code_of(name.data))
                    .or(Some(UNKNOWN)));
            }
            code => return Ok((descriptor, code)),
        }
    }
    Err(Malformed("value: it has too many descriptors"))
}

/// A format code's upper half says how long the data is, or how long its size is.
#[inline(always)]
fn take_data<'a>(code: u8, input: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let length = match code >> 4 {
        0x4 => 0,
        fixed @ 0x5..=0x9 => 1 << (fixed - 0x5),
        0xa | 0xc | 0xe => take_size::<1>(input)?,
        0xb | 0xd | 0xf => take_size::<4>(input)?,
        _ => return Err(Malformed("value: its type is unknown")),
    };
    input.split_off(..length).ok_or(CUT_SHORT)
}

#[inline(always)]
fn take_size<const WIDTH: usize>(input: &mut &[u8]) -> Result<usize, Malformed> {
    let bytes = input.split_off(..WIDTH).ok_or(CUT_SHORT)?;
    Ok(bytes
        .iter()
        .fold(0, |size, byte| size << 8 | usize::from(*byte)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(mut bytes: &[u8]) -> Result<(), Malformed> {
        Item::take(&mut bytes)?.check(MAX_NESTING)
    }

    #[test]
    fn no_claim_of_a_size_a_count_or_a_depth_is_believed() {
        let nested = |depth| {
            (0..depth).fold(vec![0x40], |inner, _| {
                [&[0xc0, inner.len() as u8 + 1, 1], &inner[..]].concat()
            })
        };
        assert_eq!(check(&nested(MAX_NESTING)), Ok(()));
        let descriptors = [b"\x00\x44".repeat(60_000), vec![0x40]].concat();
        let (huge_binary, billions_of_nulls) = (
            b"\xb0\x7f\xff\xff\xff",
            b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40",
        );
        for hostile in [
            &nested(MAX_NESTING + 1)[..],
            &descriptors,
            huge_binary,
            billions_of_nulls,
            b"\xc1\x02\x01\x40",
            b"\xa1\x01\xff",
        ] {
            assert!(check(hostile).is_err(), "{:?}", &hostile[..4]);
        }
    }

    #[test]
    fn a_field_of_symbols_may_be_one_bare_symbol_and_a_descriptor_a_name() {
        for mut bytes in [&b"\xa3\x05topic"[..], b"\xe0\x0a\x02\xa3\x01a\x05topic"] {
            assert!(Item::take(&mut bytes).unwrap().has_symbol("topic"));
        }
        assert!(
            Item::take(&mut &b"\x00\xa3\x11amqp:declare:list\x45"[..])
                .unwrap()
                .is(super::super::DECLARE)
        );
    }
}
