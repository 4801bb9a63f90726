//! The stored form of [`Outcomes`].
//!
//! Version 1 has a count for each of the first seven causes, and no length. Where a later cause has
//! a count, the counts of all causes follow a marker, which is a value that no count can reach.

use std::fmt;

use serde::de::{Error, SeqAccess, Visitor};
use serde::ser::SerializeTuple;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::store::Outcomes;

const CAUSES_IN_VERSION_1: usize = 7;
const MARKER: u64 = 1 << 63;

impl Serialize for Outcomes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (first, later) = self.0.split_at(CAUSES_IN_VERSION_1);
        let (marker, counts) = match later.iter().all(|count| *count == 0) {
            true => (None, first),
            false => (Some(&MARKER), &self.0[..]),
        };
        let mut tuple = serializer.serialize_tuple(marker.iter().len() + counts.len())?;
        for number in marker.into_iter().chain(counts) {
            tuple.serialize_element(number)?;
        }
        tuple.end()
    }
}

impl<'de> Deserialize<'de> for Outcomes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_tuple(1 + Self::default().0.len(), Counts)
    }
}

struct Counts;

impl<'de> Visitor<'de> for Counts {
    type Value = Outcomes;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a count for each cause")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut numbers: A) -> Result<Outcomes, A::Error> {
        let mut next = || {
            numbers
                .next_element()?
                .ok_or_else(|| A::Error::custom("too few counts"))
        };
        let mut outcomes = Outcomes::default();
        outcomes.0[0] = next()?;
        let unread = match outcomes.0[0] {
            MARKER => &mut outcomes.0[..],
            _ => &mut outcomes.0[1..CAUSES_IN_VERSION_1],
        };
        for count in unread {
            *count = next()?;
        }
        Ok(outcomes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Cause;

    #[test]
    fn both_forms_end_where_they_should() {
        let mut outcomes = Outcomes::default();
        outcomes.count(Cause::Lost, 3);
        assert_eq!(
            postcard::to_stdvec(&outcomes).unwrap(),
            [0, 0, 0, 0, 0, 0, 3]
        );
        for moved in [0, 2] {
            outcomes.count(Cause::Moved, moved);
            let stored = postcard::to_stdvec(&(outcomes, 9_u8)).unwrap();
            assert_eq!(postcard::from_bytes(&stored), Ok((outcomes, 9_u8)));
        }
    }
}
