//! Appends frames to a buffer. No header text can end its line or its frame early.

use super::Version;

/// One frame being written. It is whole only after [`Self::finish`].
#[must_use]
pub struct FrameWriter<'a> {
    out: &'a mut Vec<u8>,
    version: Version,
}

impl<'a> FrameWriter<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, version: Version, command: &str) -> Self {
        out.extend_from_slice(command.as_bytes());
        Self { out, version }
    }

    /// A header whose name needs no escapes.
    #[inline(always)]
    pub fn header(&mut self, name: &'static str, value: &str) -> &mut Self {
        self.start(name).append(value)
    }

    #[inline(always)]
    pub fn optional(&mut self, name: &'static str, value: Option<&str>) -> &mut Self {
        if let Some(value) = value {
            self.header(name, value);
        }
        self
    }

    #[inline(always)]
    pub fn number(&mut self, name: &'static str, value: impl itoa::Integer) -> &mut Self {
        self.start(name).append_number(value)
    }

    /// Starts a header with an empty value, to be appended to. Its name has at most 30 bytes.
    #[inline(always)]
    pub fn start(&mut self, name: &'static str) -> &mut Self {
        // With the name known at compile time, this is one check of the capacity and a store or
        // two.
        let mut line = [b':'; 32];
        line[0] = b'\n';
        line[1..=name.len()].copy_from_slice(name.as_bytes());
        self.out.extend_from_slice(&line[..name.len() + 2]);
        self
    }

    /// Like [`Self::start`], for a name that is a user's text.
    pub fn start_custom(&mut self, name: &str) -> &mut Self {
        self.out.push(b'\n');
        // 1.0 has no escapes, but a colon left in a name would make it another header.
        push_escaped(name, self.version.max(Version::V1_1), self.out);
        self.out.push(b':');
        self
    }

    /// Adds to the value of the last header.
    #[inline]
    pub fn append(&mut self, text: &str) -> &mut Self {
        push_escaped(text, self.version, self.out);
        self
    }

    /// Like [`Self::append`], for a text that needs no escapes.
    #[inline(always)]
    pub fn append_literal(&mut self, text: &'static str) -> &mut Self {
        self.out.extend_from_slice(text.as_bytes());
        self
    }

    #[inline(always)]
    pub fn append_colon(&mut self) -> &mut Self {
        push_special(b':', self.version, self.out);
        self
    }

    #[inline(always)]
    pub fn flag(&mut self, name: &'static str, is_set: bool) -> &mut Self {
        if is_set {
            self.start(name).append_literal("true");
        }
        self
    }

    #[inline(always)]
    pub fn append_number(&mut self, number: impl itoa::Integer) -> &mut Self {
        let mut digits = itoa::Buffer::new();
        match digits.format(number).as_bytes() {
            [digit] => self.out.push(*digit),
            digits => self.out.extend_from_slice(digits),
        }
        self
    }

    /// Ends the frame. A body that holds a NUL needs a `content-length` header before this.
    pub fn finish(&mut self, body: &[u8]) {
        self.out.reserve(body.len() + 4);
        self.out.extend_from_slice(b"\n\n");
        self.out.extend_from_slice(body);
        self.out.extend_from_slice(b"\0\n");
    }
}

/// The bytes that some version escapes.
const IS_SPECIAL: [bool; 256] = {
    let mut table = [false; 256];
    let mut specials = b"\0\n\r:\\".as_slice();
    while let [byte, rest @ ..] = specials {
        table[*byte as usize] = true;
        specials = rest;
    }
    table
};

fn push_escaped(text: &str, version: Version, out: &mut Vec<u8>) {
    let mut rest = text.as_bytes();
    while let Some(special) = rest.iter().position(|byte| IS_SPECIAL[usize::from(*byte)]) {
        out.extend_from_slice(&rest[..special]);
        push_special(rest[special], version, out);
        rest = &rest[special + 1..];
    }
    out.extend_from_slice(rest);
}

#[inline]
fn push_special(byte: u8, version: Version, out: &mut Vec<u8>) {
    match (byte, version) {
        // No version can escape a NUL, and most clients end the frame at the first one.
        (0, _) => out.extend_from_slice("\u{fffd}".as_bytes()),
        (b'\n', _) => out.extend_from_slice(b"\\n"),
        (b'\r', Version::V1_2) => out.extend_from_slice(b"\\r"),
        (b':', Version::V1_1 | Version::V1_2) => out.extend_from_slice(b"\\c"),
        (b'\\', Version::V1_1 | Version::V1_2) => out.extend_from_slice(b"\\\\"),
        _ => out.push(byte),
    }
}
