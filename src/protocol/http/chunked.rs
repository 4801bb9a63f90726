//! A request body in the chunked transfer coding. However it is cut up, no chunk is read twice.

use super::codec::{MAX_BODY_BYTES, MAX_HEADERS, too_large};
use crate::admin::{Response, Status};

/// The chunks' own framing may add this much to the largest body.
const MAX_FRAMING_BYTES: usize = 4 << 20;
const MAX_LINE_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct ChunkedBody {
    pub body: Vec<u8>,
    /// How much of the encoded body is in `body`.
    decoded: usize,
}

impl ChunkedBody {
    /// Returns the encoded length once all of it is there. `encoded` only ever grows at its end.
    pub fn advance(&mut self, encoded: &[u8]) -> Result<Option<usize>, Response> {
        let malformed =
            || Response::error(Status::BAD_REQUEST, "the body is not in the chunked coding");
        let incomplete = |rest: &[u8]| {
            if rest.len() > MAX_LINE_BYTES {
                Err(malformed())
            } else {
                Ok(None)
            }
        };
        loop {
            let rest = &encoded[self.decoded..];
            let httparse::Status::Complete((start, size)) =
                httparse::parse_chunk_size(rest).map_err(|_| malformed())?
            else {
                return incomplete(rest);
            };
            if size == 0 {
                let mut trailers = [httparse::EMPTY_HEADER; MAX_HEADERS];
                return match httparse::parse_headers(&rest[start..], &mut trailers)
                    .map_err(|_| malformed())?
                {
                    httparse::Status::Complete((length, _)) => {
                        Ok(Some(self.decoded + start + length))
                    }
                    httparse::Status::Partial => incomplete(rest),
                };
            }
            if size > (MAX_BODY_BYTES - self.body.len()) as u64
                || self.decoded - self.body.len() > MAX_FRAMING_BYTES
            {
                return Err(too_large());
            }
            let Some(chunk) = rest.get(start..start + size as usize + 2) else {
                return Ok(None);
            };
            self.body
                .extend(chunk.strip_suffix(b"\r\n").ok_or_else(malformed)?);
            self.decoded += start + chunk.len();
        }
    }
}
