//! STOMP frames on the wire, in either direction. Nothing here knows what a frame asks for.

mod decoder;
mod punctuation;
mod writer;

use std::ops::Range;

pub use decoder::{Decoded, Decoder, FrameError, FrameLimits};
pub use writer::FrameWriter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V1_0,
    V1_1,
    V1_2,
}

impl Version {
    /// Oldest first.
    pub const ALL: [Self; 3] = [Self::V1_0, Self::V1_1, Self::V1_2];

    pub fn name(self) -> &'static str {
        match self {
            Self::V1_0 => "1.0",
            Self::V1_1 => "1.1",
            Self::V1_2 => "1.2",
        }
    }
}

/// Where one header lies in the text of a frame's head.
#[derive(Clone, Debug)]
struct HeaderPlace {
    name: Range<usize>,
    value: Range<usize>,
}

/// A whole frame, borrowed from the input and its decoder. Escapes are already decoded.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub command: &'a str,
    pub body: &'a [u8],
    head: &'a str,
    places: &'a [HeaderPlace],
}

impl<'a> Frame<'a> {
    /// Names and values in the order sent, repeats included.
    pub fn headers(
        &self,
    ) -> impl DoubleEndedIterator<Item = (&'a str, &'a str)> + ExactSizeIterator {
        (0..self.places.len()).map(|index| self.header_at(index))
    }

    /// The header at this position of [`Self::headers`].
    #[inline(always)]
    pub fn header_at(&self, index: usize) -> (&'a str, &'a str) {
        let HeaderPlace { name, value } = self.places[index].clone();
        (&self.head[name], &self.head[value])
    }

    /// Of repeated headers, the first counts.
    #[inline(always)]
    pub fn header(&self, name: &str) -> Option<&'a str> {
        let place = find(self.places, self.head.as_bytes(), name)?;
        Some(&self.head[place.value.clone()])
    }
}

#[inline(always)]
fn find<'a>(places: &'a [HeaderPlace], head: &[u8], name: &str) -> Option<&'a HeaderPlace> {
    places.iter().find(|place| {
        place.name.len() == name.len() && head[place.name.clone()] == *name.as_bytes()
    })
}

#[cfg(test)]
mod tests;
