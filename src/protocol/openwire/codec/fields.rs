//! The field types, and the macros that make one list of fields both a decoder and an encoder.

use std::borrow::Cow;

use super::{Undecodable, Version};
use crate::message::encoding::Malformed;
use crate::message::java::{Input, put_long_block, text};

/// An advisory, the deepest structure in use, nests six deep.
const MAX_DEPTH: usize = 10;
/// Arrays list brokers, or prepared transactions. Their count is an `i16`.
pub const MAX_ARRAY_LEN: usize = i16::MAX as usize;

const ABSENT: u8 = 0;
const PRESENT: u8 = 1;

pub struct Decoder<'a> {
    pub input: Input<'a>,
    pub version: Version,
    depth: usize,
}

impl<'a> Decoder<'a> {
    pub fn new(bytes: &'a [u8], version: Version) -> Self {
        Self {
            input: Input(bytes),
            version,
            depth: 0,
        }
    }

    /// A type byte and that type's fields.
    pub fn structure<T: Structure<'a>>(&mut self) -> Result<T, Undecodable> {
        let (wanted, code) = (T::NAME, self.input.byte()?);
        if !T::has_code(code) {
            return Err(Undecodable::Unexpected { wanted, code });
        }
        if self.depth == MAX_DEPTH {
            return Err(Malformed("frame: it is nested too deeply").into());
        }
        self.depth += 1;
        let structure = T::read_fields(code, self);
        self.depth -= 1;
        structure
    }

    /// Reads the byte that opens every field that can be null.
    #[inline]
    pub fn is_present(&mut self) -> Result<bool, Undecodable> {
        bool::read(self)
    }
}

pub struct Encoder<'out> {
    pub out: &'out mut Vec<u8>,
    pub version: Version,
}

impl Encoder<'_> {
    pub fn structure<'a>(&mut self, structure: &impl Structure<'a>) {
        self.out.push(structure.code());
        structure.write_fields(self);
    }

    #[inline]
    pub fn mark_present(&mut self) {
        self.out.push(PRESENT);
    }
}

pub trait Field<'a>: Sized {
    fn read(decoder: &mut Decoder<'a>) -> Result<Self, Undecodable>;
    fn write(&self, encoder: &mut Encoder<'_>);
}

/// Anything that a type byte announces. As a field it is required, unless in an `Option`.
pub trait Structure<'a>: Sized {
    const NAME: &'static str;
    fn has_code(code: u8) -> bool;
    fn code(&self) -> u8;
    /// Called only with a code that [`Self::has_code`] accepts.
    fn read_fields(code: u8, decoder: &mut Decoder<'a>) -> Result<Self, Undecodable>;
    fn write_fields(&self, encoder: &mut Encoder<'_>);
}

impl<'a, T: Structure<'a>> Field<'a> for T {
    fn read(decoder: &mut Decoder<'a>) -> Result<Self, Undecodable> {
        if !decoder.is_present()? {
            return Err(Undecodable::Missing(T::NAME));
        }
        decoder.structure()
    }

    fn write(&self, encoder: &mut Encoder<'_>) {
        encoder.mark_present();
        encoder.structure(self);
    }
}

/// For the fields that open with a presence byte.
impl<'a, T: Field<'a>> Field<'a> for Option<T> {
    #[inline]
    fn read(decoder: &mut Decoder<'a>) -> Result<Self, Undecodable> {
        if let [ABSENT, rest @ ..] = decoder.input.0 {
            decoder.input.0 = rest;
            return Ok(None);
        }
        T::read(decoder).map(Some)
    }

    #[inline]
    fn write(&self, encoder: &mut Encoder<'_>) {
        match self {
            Some(field) => field.write(encoder),
            None => encoder.out.push(ABSENT),
        }
    }
}

impl Field<'_> for bool {
    #[inline]
    fn read(decoder: &mut Decoder<'_>) -> Result<Self, Undecodable> {
        Ok(decoder.input.byte()? != 0)
    }

    #[inline]
    fn write(&self, encoder: &mut Encoder<'_>) {
        encoder.out.push((*self).into());
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Field<'_> for $number {
            #[inline]
            fn read(decoder: &mut Decoder<'_>) -> Result<Self, Undecodable> {
                Ok(Self::from_be_bytes(decoder.input.array()?))
            }

            #[inline]
            fn write(&self, encoder: &mut Encoder<'_>) {
                encoder.out.extend_from_slice(&self.to_be_bytes());
            }
        }
    )*};
}
numbers!(i8, i16, i32, i64);

/// Borrowed unless it holds NUL or a character above U+FFFF.
pub type Text<'a> = Cow<'a, str>;

/// Null reads as empty, which is how the C++ client writes an empty string.
impl<'a> Field<'a> for Text<'a> {
    #[inline]
    fn read(decoder: &mut Decoder<'a>) -> Result<Self, Undecodable> {
        if !decoder.is_present()? {
            return Ok(Self::default());
        }
        Ok(text::to_str(decoder.input.short_block()?))
    }

    #[inline]
    fn write(&self, encoder: &mut Encoder<'_>) {
        encoder.mark_present();
        text::put_short(encoder.out, self);
    }
}

/// Null reads as empty.
impl<'a> Field<'a> for &'a [u8] {
    fn read(decoder: &mut Decoder<'a>) -> Result<Self, Undecodable> {
        if !decoder.is_present()? {
            return Ok(&[]);
        }
        Ok(decoder.input.long_block()?.ok_or(Malformed("length"))?)
    }

    fn write(&self, encoder: &mut Encoder<'_>) {
        encoder.mark_present();
        put_long_block(encoder.out, |out| out.extend_from_slice(self));
    }
}

/// Null reads as empty. Items past [`MAX_ARRAY_LEN`] are left out.
impl<'a, T: Field<'a>> Field<'a> for Vec<T> {
    fn read(decoder: &mut Decoder<'a>) -> Result<Self, Undecodable> {
        if !decoder.is_present()? {
            return Ok(Self::new());
        }
        (0..i16::read(decoder)?).map(|_| T::read(decoder)).collect()
    }

    fn write(&self, encoder: &mut Encoder<'_>) {
        let items = &self[..self.len().min(MAX_ARRAY_LEN)];
        encoder.mark_present();
        (items.len() as i16).write(encoder);
        items.iter().for_each(|item| item.write(encoder));
    }
}

/// Declares structs whose fields are in wire order. `= code` makes one a [`Structure`]; without it,
/// it is a bare run of fields. `[since 10]` marks a field that older versions lack.
macro_rules! layouts {
    ($(
        $(#[$attribute:meta])*
        struct $name:ident $(<$lifetime:lifetime>)? $(= $code:literal)? {
            $($(#[$doc:meta])* $field:ident: $type:ty $([since $version:literal])?,)*
        }
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $name $(<$lifetime>)? {
            $($(#[$doc])* pub $field: $type,)*
        }

        layouts!(@implement $name $(<$lifetime>)?, [$($code)?], $($field [$($version)?])*);
    )*};
    (@implement $type:ty, [], $($fields:tt)*) => {
        impl<'a> Field<'a> for $type {
            layouts!(@read read [], $($fields)*);
            layouts!(@write write, $($fields)*);
        }
    };
    (@implement $name:ident $(<$lifetime:lifetime>)?, [$code:literal], $($fields:tt)*) => {
        impl<'a> Structure<'a> for $name $(<$lifetime>)? {
            const NAME: &'static str = stringify!($name);

            fn has_code(code: u8) -> bool {
                code == $code
            }

            fn code(&self) -> u8 {
                $code
            }

            layouts!(@read read_fields [_: u8,], $($fields)*);
            layouts!(@write write_fields, $($fields)*);
        }
    };
    (@read $function:ident [$($code:tt)*], $($field:ident [$($version:literal)?])*) => {
        #[allow(unused_variables, reason = "a structure may have no fields")]
        fn $function($($code)* decoder: &mut Decoder<'a>) -> Result<Self, Undecodable> {
            Ok(Self {$(
                $field: match () {
                    $(() if decoder.version.0 < $version => Default::default(),)?
                    () => Field::read(decoder)?,
                },
            )*})
        }
    };
    (@write $function:ident, $($field:ident [$($version:literal)?])*) => {
        #[allow(unused_variables, reason = "a structure may have no fields")]
        fn $function(&self, encoder: &mut Encoder<'_>) {
            $(match () {
                $(() if encoder.version.0 < $version => {})?
                () => self.$field.write(encoder),
            })*
        }
    };
}
pub(super) use layouts;

/// Declares an enum that is whichever of several structures the type byte announces.
macro_rules! choice {
    ($(#[$attribute:meta])* enum $name:ident<'a> { $($variant:ident($type:ty),)* }) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq)]
        pub enum $name<'a> {
            $($variant($type),)*
        }

        impl<'a> Structure<'a> for $name<'a> {
            const NAME: &'static str = stringify!($name);

            fn has_code(code: u8) -> bool {
                $(<$type>::has_code(code))||*
            }

            fn code(&self) -> u8 {
                match self {
                    $(Self::$variant(inner) => inner.code(),)*
                }
            }

            fn read_fields(code: u8, decoder: &mut Decoder<'a>) -> Result<Self, Undecodable> {
                // One function for each, or unoptimised stack frames would hold all variants.
                type Read<'a> = fn(u8, &mut Decoder<'a>) -> Result<$name<'a>, Undecodable>;
                let read: Read<'a> = match code {
                    $(_ if <$type>::has_code(code) => {
                        |code, decoder| <$type>::read_fields(code, decoder).map(Self::$variant)
                    })*
                    _ => return Err(Undecodable::Unexpected { wanted: Self::NAME, code }),
                };
                read(code, decoder)
            }

            fn write_fields(&self, encoder: &mut Encoder<'_>) {
                match self {
                    $(Self::$variant(inner) => inner.write_fields(encoder),)*
                }
            }
        }
    };
}
pub(super) use choice;
