//! Data as the JMS client lays it out: big-endian numbers, modified UTF-8 and tagged values.
//!
//! OpenWire is made of it, and so is the inside of a compressed body.

pub mod text;
pub mod values;

use super::encoding::Malformed;

/// Bytes not yet read.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a>(pub &'a [u8]);

const CUT_SHORT: Malformed = Malformed("data: it ends in the middle of a field");

impl<'a> Input<'a> {
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (array, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*array)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.array().map(|[byte]| byte)
    }

    #[inline]
    pub fn int(&mut self) -> Result<i32, Malformed> {
        self.array().map(i32::from_be_bytes)
    }

    /// A 16-bit count, and that many bytes.
    #[inline]
    pub fn short_block(&mut self) -> Result<&'a [u8], Malformed> {
        let length = u16::from_be_bytes(self.array()?);
        self.0.split_off(..usize::from(length)).ok_or(CUT_SHORT)
    }

    /// A 32-bit count, and that many bytes; `None` for a negative count, which is Java's null.
    #[inline]
    pub fn long_block(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        let length = usize::try_from(self.int()?).ok();
        let block = length.map(|length| self.0.split_off(..length).ok_or(CUT_SHORT));
        block.transpose()
    }
}

/// Appends a 32-bit count of the bytes that `write` appends after it.
#[inline]
pub fn put_long_block(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    put_counted(out, |out| {
        let start = out.len();
        write(out);
        out.len() - start
    });
}

/// Appends the 32-bit count that `write` returns, ahead of what `write` appends.
#[inline]
fn put_counted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> usize) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    let count = write(out) as u32;
    out[start..start + 4].copy_from_slice(&count.to_be_bytes());
}
