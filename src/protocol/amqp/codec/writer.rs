//! Appends values, and counts them for the list or the map that they are in.

use super::Item;

pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    count: u32,
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, count: 0 }
    }

    /// A value of a fixed width, by its format code and its big-endian bytes.
    #[inline]
    pub fn fixed(&mut self, code: u8, bytes: &[u8]) -> &mut Self {
        self.count += 1;
        self.out.push(code);
        self.out.extend_from_slice(bytes);
        self
    }

    /// The descriptor of the value that comes next.
    #[inline]
    pub fn described(&mut self, descriptor: u64) -> &mut Self {
        match u8::try_from(descriptor) {
            Ok(small) => self.out.extend([0, 0x53, small]),
            Err(_) => self
                .out
                .extend([0, 0x80].into_iter().chain(descriptor.to_be_bytes())),
        }
        self
    }

    /// A value that is encoded already. It is not an array's element.
    #[inline]
    pub fn copy(&mut self, item: Item<'_>) -> &mut Self {
        match item.raw {
            [code] => self.fixed(*code, &[]),
            raw => self.fixed(raw[0], &raw[1..]),
        }
    }

    #[inline]
    pub fn null(&mut self) -> &mut Self {
        self.fixed(0x40, &[])
    }

    #[inline]
    pub fn optional<T>(
        &mut self,
        value: Option<T>,
        write: impl FnOnce(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        match value {
            Some(value) => write(self, value),
            None => self.null(),
        }
    }

    #[inline]
    pub fn bool(&mut self, value: bool) -> &mut Self {
        self.fixed(if value { 0x41 } else { 0x42 }, &[])
    }

    pub fn byte(&mut self, value: i8) -> &mut Self {
        self.fixed(0x51, &value.to_be_bytes())
    }

    pub fn ubyte(&mut self, value: u8) -> &mut Self {
        self.fixed(0x50, &[value])
    }

    pub fn ushort(&mut self, value: u16) -> &mut Self {
        self.fixed(0x60, &value.to_be_bytes())
    }

    #[inline]
    pub fn uint(&mut self, value: u32) -> &mut Self {
        self.fixed(0x70, &value.to_be_bytes())
    }

    pub fn ulong(&mut self, value: u64) -> &mut Self {
        self.fixed(0x80, &value.to_be_bytes())
    }

    pub fn timestamp(&mut self, millis: u64) -> &mut Self {
        self.fixed(0x83, &millis.min(i64::MAX as u64).to_be_bytes())
    }

    #[inline]
    pub fn binary(&mut self, bytes: &[u8]) -> &mut Self {
        self.variable(0xa0, bytes)
    }

    pub fn string(&mut self, text: &str) -> &mut Self {
        self.variable(0xa1, text.as_bytes())
    }

    pub fn symbol(&mut self, text: &str) -> &mut Self {
        self.variable(0xa3, text.as_bytes())
    }

    /// An array of symbols, each shorter than 256 bytes.
    pub fn symbols(&mut self, symbols: &[&str]) -> &mut Self {
        self.compound(0xf0, |array| {
            array.out.push(0xa3);
            for symbol in symbols {
                array.fixed(symbol.len() as u8, symbol.as_bytes());
            }
        })
    }

    #[inline]
    pub fn list(&mut self, items: impl FnOnce(&mut Writer<'_>)) -> &mut Self {
        self.compound(0xd0, items)
    }

    pub fn map(&mut self, keys_and_values: impl FnOnce(&mut Writer<'_>)) -> &mut Self {
        self.compound(0xd1, keys_and_values)
    }

    /// `code` is that of the form whose size takes one byte.
    #[inline]
    pub fn variable(&mut self, code: u8, bytes: &[u8]) -> &mut Self {
        match u8::try_from(bytes.len()) {
            Ok(short) => self.fixed(code, &[short]),
            Err(_) => self.fixed(code + 0x10, &(bytes.len() as u32).to_be_bytes()),
        };
        self.out.extend_from_slice(bytes);
        self
    }

    #[inline]
    fn compound(&mut self, code: u8, items: impl FnOnce(&mut Writer<'_>)) -> &mut Self {
        self.fixed(code, &[0; 8]);
        let counted_from = self.out.len() - 4;
        let mut inner = Writer::new(self.out);
        items(&mut inner);
        let size_and_count =
            ((inner.out.len() - counted_from) as u64) << 32 | u64::from(inner.count);
        self.out[counted_from - 4..counted_from + 4].copy_from_slice(&size_and_count.to_be_bytes());
        self
    }
}
