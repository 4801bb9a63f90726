//! A key and its value in a TOML document, read so that each error knows its place.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

use super::units::same_word;

pub(super) struct Fault {
    /// Into the document, in bytes.
    pub offset: Option<usize>,
    pub message: String,
}

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub key: &'a str,
    offset: usize,
    value: &'a DeValue<'a>,
    /// Where relative paths start.
    directory: &'a Path,
}

impl<'a> Entry<'a> {
    pub fn root(value: &'a DeValue<'a>, directory: &'a Path) -> Self {
        Self {
            key: "",
            offset: 0,
            value,
            directory,
        }
    }

    /// For a `message` that names the key itself.
    pub fn locate(self, message: String) -> Fault {
        let offset = Some(self.offset);
        Fault { offset, message }
    }

    pub fn fault(self, cause: &str) -> Fault {
        self.locate(format!("{}: {cause}", self.key.escape_debug()))
    }

    fn mistyped(self, expected: &str) -> Fault {
        let found = self.value.type_str();
        self.fault(&format!("expected {expected}, found a TOML {found}"))
    }

    pub fn is_table(self) -> bool {
        self.value.is_table()
    }

    /// A string, number or boolean as text, so that quoting one changes nothing.
    pub fn text(self) -> Result<Cow<'a, str>, Fault> {
        match self.value {
            DeValue::String(text) => Ok(Cow::Borrowed(text)),
            DeValue::Integer(number) => Ok(number.to_string().into()),
            DeValue::Float(number) => Ok(number.as_str().into()),
            DeValue::Boolean(flag) => Ok(flag.to_string().into()),
            _ => Err(self.mistyped("one text or number")),
        }
    }

    pub fn parse<T>(self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, Fault> {
        parse(&self.text()?).map_err(|cause| self.fault(&cause))
    }

    pub fn path(self) -> Result<PathBuf, Fault> {
        match self.text()?.as_ref() {
            "" => Err(self.fault("must not be empty")),
            path => Ok(self.directory.join(path)),
        }
    }

    /// The text itself, or what `{ file = "PATH" }` or `{ env = "NAME" }` leads to.
    pub fn secret(self) -> Result<String, Fault> {
        if !self.is_table() {
            return Ok(self.text()?.into_owned());
        }
        match self.table()?[..] {
            [file] if same_word(file.key, "file") => {
                let path = file.path()?;
                let text = std::fs::read_to_string(&path).map_err(|cause| {
                    self.fault(&format!("cannot read {}: {cause}", path.display()))
                })?;
                Ok(text
                    .trim_start_matches('\u{feff}')
                    .trim_end_matches(['\r', '\n'])
                    .to_owned())
            }
            [variable] if same_word(variable.key, "env") => {
                let name = variable.text()?;
                std::env::var(&*name).map_err(|cause| self.fault(&format!("{name}: {cause}")))
            }
            _ => Err(self.fault("expected a text, { file = \"PATH\" } or { env = \"NAME\" }")),
        }
    }

    /// Reads each element of an array. A single value is a list of one.
    pub fn list<T>(self, mut read: impl FnMut(Self) -> Result<T, Fault>) -> Result<Vec<T>, Fault> {
        let DeValue::Array(elements) = self.value else {
            return Ok(vec![read(self)?]);
        };
        let entries = elements.iter().map(|element| Self {
            offset: element.span().start,
            value: element.get_ref(),
            ..self
        });
        entries.map(read).collect()
    }

    /// The entries of a table, in the order of the document.
    pub fn table(self) -> Result<Vec<Self>, Fault> {
        let table: &DeTable = (self.value.as_table()).ok_or_else(|| self.mistyped("a table"))?;
        let entries = table.iter().map(|(key, value)| Self {
            key: key.get_ref(),
            offset: key.span().start,
            value: value.get_ref(),
            ..self
        });
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by_key(|entry| entry.offset);
        Ok(entries)
    }

    pub fn get(self, key: &str) -> Result<Option<Self>, Fault> {
        let mut entries = self.table()?.into_iter();
        Ok(entries.find(|entry| same_word(entry.key, key)))
    }

    /// Reads a table into `target`. Each of its keys has to be among `fields`, and given once.
    pub fn fill<T>(self, target: &mut T, fields: &[Field<T>]) -> Result<(), Fault> {
        let mut seen = Vec::new();
        for entry in self.table()? {
            let Some((key, read)) = fields.iter().find(|(key, _)| same_word(entry.key, key)) else {
                return Err(self.unknown_key(entry, fields));
            };
            if seen.contains(&key) {
                return Err(entry.locate(format!("{key} is given twice")));
            }
            seen.push(key);
            read(target, entry)?;
        }
        Ok(())
    }

    fn unknown_key<T>(self, entry: Self, fields: &[Field<T>]) -> Fault {
        let keys: Vec<_> = fields.iter().map(|(key, _)| *key).collect();
        let place = match self.key {
            "" => "at the top level".to_owned(),
            table => format!("in the table {table:?}"),
        };
        entry.locate(format!(
            "unknown key {:?} {place}; the keys there are {}",
            entry.key,
            keys.join(", ")
        ))
    }
}

/// A key of a table, and what reads its entry into a `T`.
pub(super) type Field<T> = (&'static str, fn(&mut T, Entry<'_>) -> Result<(), Fault>);

/// The [`Field`] that sets the member of its own name to what a function makes of the entry's
/// text (`parse`), of each element's text (`list`), or of the entry itself (`read`).
macro_rules! field {
    ($member:ident, parse: $parse:expr) => {
        field!($member, read: |entry| Entry::parse(entry, $parse))
    };
    ($member:ident, list: $parse:expr) => {
        field!($member, read: |entry| Entry::list(entry, |element| element.parse($parse)))
    };
    ($member:ident, read: $read:expr) => {
        (stringify!($member), |target, entry| {
            $read(entry).map(|value| target.$member = value)
        })
    };
}

pub(super) use field;
