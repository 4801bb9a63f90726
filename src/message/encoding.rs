//! The field types of stored data. Fixed-width numbers are little-endian.

use std::fmt;

/// Stored bytes that do not follow the format. The text names the field at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed(pub &'static str);

impl fmt::Display for Malformed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "malformed {}", self.0)
    }
}

impl std::error::Error for Malformed {}

/// Appends fields that [`Reader`] reads back.
pub trait Writer {
    /// Seven bits a byte, lowest first.
    fn put_number(&mut self, number: u64);
    /// Zigzag-coded, so that small negative numbers stay short.
    fn put_signed(&mut self, number: i64);
    fn put_bytes(&mut self, bytes: &[u8]);
    fn put_text(&mut self, text: &str);
}

impl Writer for Vec<u8> {
    #[inline]
    fn put_number(&mut self, number: u64) {
        match number {
            0..0x80 => self.push(number as u8),
            _ => put_long_number(self, number),
        }
    }

    #[inline]
    fn put_signed(&mut self, number: i64) {
        self.put_number(((number << 1) ^ (number >> 63)) as u64);
    }

    #[inline]
    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_number(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn put_text(&mut self, text: &str) {
        self.put_bytes(text.as_bytes());
    }
}

/// The top bit of each of eight bytes, which says that another byte follows.
const MORE: u64 = 0x8080_8080_8080_8080;

/// Spreads 56 bits over eight bytes at once.
fn put_long_number(out: &mut Vec<u8>, number: u64) {
    let word = number & 0x0fff_ffff | (number & 0x00ff_ffff_f000_0000) << 4;
    let word = word & 0x0000_3fff_0000_3fff | (word & 0x0fff_c000_0fff_c000) << 2;
    let word = word & 0x007f_007f_007f_007f | (word & 0x3f80_3f80_3f80_3f80) << 1;
    if number >> 56 == 0 {
        let unused = word.leading_zeros() / 8;
        out.extend_from_slice(&(word | MORE >> 8 >> (8 * unused)).to_le_bytes());
        out.truncate(out.len() - unused as usize);
    } else {
        out.extend_from_slice(&(word | MORE).to_le_bytes());
        out.push((number >> 56) as u8);
        out.extend((number >> 63 == 1).then_some(1));
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes everything not yet read.
    pub fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Malformed("length"))?;
        self.0 = rest;
        Ok(*array)
    }

    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.array().map(|[byte]| byte)
    }

    #[inline(always)]
    pub fn number(&mut self) -> Result<u64, Malformed> {
        if let [small @ 0..0x80, rest @ ..] = self.0 {
            self.0 = rest;
            return Ok((*small).into());
        }
        self.long_number().ok_or(Malformed("number"))
    }

    /// Gathers the bits of up to eight bytes at once.
    fn long_number(&mut self) -> Option<u64> {
        let (mut number, mut length) = (0, 0);
        if let Some(word) = self.0.first_chunk().copied().map(u64::from_le_bytes) {
            let ends = !word & MORE;
            let word = word & (ends ^ ends.wrapping_sub(1));
            let word = word & 0x007f_007f_007f_007f | (word & 0x7f00_7f00_7f00_7f00) >> 1;
            let word = word & 0x0000_3fff_0000_3fff | (word & 0x3fff_0000_3fff_0000) >> 2;
            (number, length) = (word & 0x0fff_ffff | (word & 0x0fff_ffff_0000_0000) >> 4, 8);
            if ends != 0 {
                self.0 = &self.0[ends.trailing_zeros() as usize / 8 + 1..];
                return Some(number);
            }
        }
        for group in length..u64::BITS.div_ceil(7) as usize {
            let byte = *self.0.get(group)?;
            number |= u64::from(byte & 0x7f) << (7 * group);
            if byte < 0x80 {
                self.0 = &self.0[group + 1..];
                return Some(number);
            }
        }
        None
    }

    #[inline(always)]
    pub fn signed(&mut self) -> Result<i64, Malformed> {
        let zigzag = self.number()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// A signed number that has to fit a narrower type.
    #[inline]
    pub fn narrow<T: TryFrom<i64>>(&mut self) -> Result<T, Malformed> {
        T::try_from(self.signed()?).map_err(|_| Malformed("number"))
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = usize::try_from(self.number()?).map_err(|_| Malformed("length"))?;
        let (bytes, rest) = self.0.split_at_checked(length).ok_or(Malformed("length"))?;
        self.0 = rest;
        Ok(bytes)
    }

    #[inline]
    pub fn text(&mut self) -> Result<&'a str, Malformed> {
        str::from_utf8(self.bytes()?).map_err(|_| Malformed("text"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_of_any_width_is_coded_as_postcard_codes_it() {
        let numbers =
            (0..64).flat_map(|bit| [1 << bit, u64::MAX >> bit, 0xdead_beef_cafe_f00d >> bit]);
        for number in numbers.chain([0]) {
            let mut bytes = Vec::new();
            bytes.put_number(number);
            assert_eq!(bytes, postcard::to_stdvec(&number).unwrap(), "{number:#x}");
            assert!(
                Reader::new(&bytes[..bytes.len() - 1]).number().is_err(),
                "{number:#x}"
            );
            for behind in [&[][..], &[0xff; 9], &[0; 9]] {
                let padded = [&bytes, behind].concat();
                let mut reader = Reader::new(&padded);
                assert_eq!((reader.number(), reader.rest()), (Ok(number), behind));
            }
        }
    }

    #[test]
    fn numbers_survive_at_their_extremes() {
        for number in [0, 1, -1, 63, 64, -65, i64::MAX, i64::MIN] {
            let mut bytes = Vec::new();
            bytes.put_signed(number);
            assert_eq!(Reader::new(&bytes).signed(), Ok(number));
        }
    }

    #[test]
    fn a_length_past_the_end_is_malformed() {
        assert_eq!(Reader::new(&[5, b'a']).bytes(), Err(Malformed("length")));
    }
}
