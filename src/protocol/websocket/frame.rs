//! WebSocket frames (RFC 6455). Nothing is allocated for the length that one claims.

pub const CONTINUATION: u8 = 0;
pub const TEXT: u8 = 1;
pub const BINARY: u8 = 2;
pub const CLOSE: u8 = 8;
pub const PING: u8 = 9;
pub const PONG: u8 = 10;

const IS_FINAL: u8 = 0x80;
const IS_MASKED: u8 = 0x80;
const MAX_SHORT_LENGTH: u8 = 125;

pub struct Head {
    pub opcode: u8,
    /// This much of the payload has not been unmasked yet.
    pub length: u64,
    /// It is turned so that its first byte is for the payload's next.
    mask: [u8; 4],
}

impl Head {
    /// The head of a client's frame, and its length. `None` until all of it is there.
    pub fn decode(input: &[u8]) -> Result<Option<(Self, usize)>, &'static str> {
        let Some(&[first, second]) = input.first_chunk() else {
            return Ok(None);
        };
        let (opcode, short_length) = (first & !IS_FINAL, second & !IS_MASKED);
        match opcode {
            _ if second & IS_MASKED == 0 => return Err("a client's frame has to be masked"),
            CONTINUATION | TEXT | BINARY => {}
            CLOSE | PING | PONG if first & IS_FINAL != 0 && short_length <= MAX_SHORT_LENGTH => {}
            _ => return Err("the frame is of an unknown kind, or a control frame is too long"),
        }
        let width = [0, 2, 8][usize::from(short_length.saturating_sub(MAX_SHORT_LENGTH))];
        let Some((long_length, mask)) = input
            .get(2..2 + width)
            .zip(input.get(2 + width..).and_then(<[u8]>::first_chunk))
        else {
            return Ok(None);
        };
        let length = if width == 0 {
            short_length.into()
        } else {
            long_length
                .iter()
                .fold(0, |length, byte| length << 8 | u64::from(*byte))
        };
        Ok(Some((
            Self {
                opcode,
                length,
                mask: *mask,
            },
            2 + width + mask.len(),
        )))
    }

    /// Appends the next piece of the payload to `out`.
    pub fn unmask(&mut self, piece: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(piece);
        for word in out[start..].chunks_mut(4) {
            word.iter_mut()
                .zip(self.mask)
                .for_each(|(byte, mask)| *byte ^= mask);
        }
        self.mask.rotate_left(piece.len() % 4);
        self.length -= piece.len() as u64;
    }
}

/// Makes a whole message of the bytes from `start` on.
pub fn wrap(opcode: u8, out: &mut Vec<u8>, start: usize) {
    let length = (out.len() - start) as u64;
    let (short_length, width) = match length {
        0..=125 => (length as u8, 0),
        126..=0xffff => (126, 2),
        _ => (127, 8),
    };
    let head = [IS_FINAL | opcode, short_length]
        .into_iter()
        .chain(length.to_be_bytes().into_iter().skip(8 - width));
    out.splice(start..start, head);
}
