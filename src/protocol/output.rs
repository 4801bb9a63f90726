//! A connection's output, with the fences that keep confirmations behind their flushes.

use std::collections::VecDeque;

use crate::store::Revision;

/// No byte from `offset` on may leave before `revision` is durable.
#[derive(Debug)]
struct Fence {
    offset: usize,
    revision: Revision,
}

/// A place in all that a connection has been written.
#[derive(Clone, Copy, Debug)]
pub struct OutputPosition(u64);

#[derive(Debug, Default)]
pub struct Output {
    /// Sessions only append, and only whole frames.
    pub bytes: Vec<u8>,
    /// The socket is closed once the bytes are written, and nothing more is read.
    pub closing: bool,
    /// Both offsets and revisions rise.
    fences: VecDeque<Fence>,
    /// The last fence is from this turn, so the flush that it waits for has yet to start.
    is_last_fence_new: bool,
    durable: Revision,
    /// How many bytes have left.
    consumed: u64,
    /// What the session is writing answers a ping, and goes ahead of all that waits.
    is_writing_pong: bool,
    /// Passing moves all the bytes that wait, so only one pong a turn may.
    has_pong_passed: bool,
}

impl Output {
    pub fn position(&self) -> OutputPosition {
        OutputPosition(self.consumed + self.bytes.len() as u64)
    }

    /// Says that all that this call of the session writes confirms nothing. It then passes the
    /// fences, unless it would also pass what was written before `after`.
    pub fn note_pong(&mut self, after: OutputPosition) {
        self.is_writing_pong = self.consumed + self.released().len() as u64 >= after.0
            && !std::mem::replace(&mut self.has_pong_passed, true);
    }

    /// Releases the bytes from `offset` on if they answer a ping, and returns whether they do.
    pub(super) fn release_pong(&mut self, offset: usize) -> bool {
        let is_pong = std::mem::take(&mut self.is_writing_pong);
        if is_pong {
            let pong = self.bytes.split_off(offset);
            self.append_released(&pong);
        }
        is_pong
    }

    /// Keeps the bytes from `offset` on back until `revision` is durable.
    pub fn fence(&mut self, offset: usize, revision: Revision) {
        if revision <= self.durable || offset == self.bytes.len() {
            return;
        }
        match self.fences.back_mut() {
            Some(last) if self.is_last_fence_new || last.revision >= revision => {
                last.revision = last.revision.max(revision)
            }
            _ => {
                self.fences.push_back(Fence { offset, revision });
                self.is_last_fence_new = true;
            }
        }
    }

    /// Lifts the fences that `durable` has passed.
    pub fn release(&mut self, durable: Revision) {
        self.durable = durable;
        self.is_last_fence_new = false;
        self.has_pong_passed = false;
        while self
            .fences
            .front()
            .is_some_and(|fence| fence.revision <= durable)
        {
            self.fences.pop_front();
        }
    }

    /// The bytes that may leave.
    pub fn released(&self) -> &[u8] {
        &self.bytes[..self
            .fences
            .front()
            .map_or(self.bytes.len(), |fence| fence.offset)]
    }

    pub fn is_fenced(&self) -> bool {
        !self.fences.is_empty()
    }

    /// Adds a frame that confirms nothing, such as a heartbeat, ahead of all that waits.
    pub fn append_released(&mut self, frame: &[u8]) {
        let end = self.released().len();
        self.bytes.splice(end..end, frame.iter().copied());
        self.fences
            .iter_mut()
            .for_each(|fence| fence.offset += frame.len());
    }

    /// Forgets the first `count` released bytes, which have left.
    pub fn consume(&mut self, count: usize) {
        self.bytes.drain(..count);
        self.consumed += count as u64;
        self.fences
            .iter_mut()
            .for_each(|fence| fence.offset -= count);
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.fences.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn confirm(output: &mut Output, answer: &str, revision: u64) {
        let start = output.bytes.len();
        output.bytes.extend(answer.as_bytes());
        output.fence(start, Revision(revision));
    }

    #[test]
    fn an_answer_made_during_a_flush_does_not_leave_with_it_and_a_heartbeat_passes_both() {
        let mut output = Output::default();
        confirm(&mut output, "free ", 0);
        confirm(&mut output, "one ", 1);
        output.release(Revision(0));
        confirm(&mut output, "two ", 2);
        output.append_released(b"beat ");
        assert_eq!(output.released(), b"free beat ");
        output.consume(5);
        output.release(Revision(1));
        assert_eq!(output.released(), b"beat one ");
        output.release(Revision(2));
        assert_eq!(output.released(), b"beat one two ");
    }
}
