//! Finds the bytes that mean something in a frame's head, eight at a time. A head's lines are too
//! short for a call of `memchr` to pay.

pub const WORD_BYTES: usize = 8;
const ONES: u64 = u64::MAX / 255;

/// The offsets of every colon, backslash and control character up to CR in one word. Now and then
/// it gives another offset too, so the caller has to look at the byte.
pub struct Punctuation(u64);

impl Punctuation {
    /// Looks at the first [`WORD_BYTES`] of `bytes`, or at all if there are fewer.
    #[inline]
    pub fn of(bytes: &[u8]) -> Self {
        let word = match bytes.first_chunk() {
            Some(word) => u64::from_le_bytes(*word),
            None => bytes
                .iter()
                .rfold(u64::MAX, |word, byte| word << 8 | u64::from(*byte)),
        };
        let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        Self((below(word, b'\r' + 1) | equal(b':') | equal(b'\\')) & (ONES << 7))
    }
}

impl Iterator for Punctuation {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let offset = (self.0 != 0).then(|| self.0.trailing_zeros() as usize / 8)?;
        self.0 &= self.0 - 1;
        Some(offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_neighbour_hides_punctuation_and_no_offset_lies_past_the_end() {
        for (neighbour, length) in
            (0..=255).flat_map(|byte| (1..=WORD_BYTES).map(move |length| (byte, length)))
        {
            for (mark, offset) in b"\0\n\r:\\"
                .iter()
                .flat_map(|mark| (0..length).map(move |offset| (mark, offset)))
            {
                let mut bytes = vec![neighbour; length];
                bytes[offset] = *mark;
                let found = Vec::from_iter(Punctuation::of(&bytes));
                assert!(
                    found.contains(&offset) && found.last() < Some(&length),
                    "{bytes:?}"
                );
            }
        }
    }
}
