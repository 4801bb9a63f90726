//! Bodies that say who sent them and when in line, and the checks that a subscriber makes of them.

/// A publisher's number, then a sequence number.
const LABEL_BYTES: usize = 12;
/// How many different fillings there are. It is prime, so no batch size is in step with it.
const FILLINGS: u64 = 4093;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    pub publisher: u32,
    pub sequence: u64,
}

/// A body is its label and a stretch of noise that the label chooses. Making one is a copy, and
/// checking every byte of one is a comparison.
pub struct Bodies {
    noise: Vec<u8>,
    size: usize,
}

impl Bodies {
    /// Bodies of one `seed` fail the check of another.
    pub fn new(size: usize, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut noise = vec![0; size + FILLINGS as usize];
        random.fill(&mut noise);
        Self { noise, size }
    }

    pub fn write(&self, label: Label, out: &mut Vec<u8>) {
        out.extend_from_slice(&label.publisher.to_le_bytes());
        out.extend_from_slice(&label.sequence.to_le_bytes());
        out.extend_from_slice(self.filling(label));
    }

    pub fn check(&self, body: &[u8]) -> Result<Label, String> {
        let parts = body.split_first_chunk().and_then(|(publisher, rest)| {
            let (sequence, filling) = rest.split_first_chunk()?;
            let label = Label {
                publisher: u32::from_le_bytes(*publisher),
                sequence: u64::from_le_bytes(*sequence),
            };
            Some((label, filling))
        });
        match parts {
            Some((label, filling)) if filling == self.filling(label) => Ok(label),
            _ => Err(format!("a body of {} bytes was never sent", body.len())),
        }
    }

    fn filling(&self, label: Label) -> &[u8] {
        let start = label.sequence.wrapping_add(u64::from(label.publisher) * 97) % FILLINGS;
        &self.noise[start as usize..][..self.size - LABEL_BYTES]
    }
}

/// Where one subscriber has got to in each publisher's messages.
pub struct Order {
    next: Vec<u64>,
    first: u64,
    step: u64,
}

impl Order {
    /// Expects from each publisher the message `first`, and then every `step`th.
    pub fn new(first: u64, step: u64) -> Self {
        let next = Vec::new();
        Self { next, first, step }
    }

    /// `sent` is how many messages that publisher has sent.
    pub fn check(&mut self, label: Label, sent: u64) -> Result<(), String> {
        let (publisher, sequence) = (label.publisher as usize, label.sequence);
        if sequence >= sent {
            return Err(format!("{label:?} arrived but was never sent"));
        }
        if self.next.len() <= publisher {
            self.next.resize(publisher + 1, self.first);
        }
        let expected = self.next[publisher];
        if sequence != expected {
            return Err(format!("{label:?} arrived when {expected} was next"));
        }
        self.next[publisher] += self.step;
        Ok(())
    }
}
