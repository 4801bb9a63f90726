//! Destination headers such as `/topic/a,/queue/b`, and a connection's temporary aliases.

use std::collections::HashMap;

use super::frame::FrameWriter;
use super::headers::kept_name;
use crate::broker::Refusal;
use crate::message::path::{alias_kind, prefix, prefixed};
use crate::message::{Address, AddressKind};
use crate::protocol::Context;

/// The broker limits how many temporary destinations there are, and so how many aliases.
pub struct Destinations {
    connection_name: String,
    /// From a header value such as `/temp-queue/x` to the name that the broker knows.
    real_names: HashMap<String, String>,
    aliases: HashMap<String, String>,
}

impl Destinations {
    pub fn new(connection_name: String) -> Self {
        Self {
            connection_name,
            real_names: HashMap::new(),
            aliases: HashMap::new(),
        }
    }

    /// The address that a header names. The first mention of an alias creates its destination.
    /// A name that is not a piece of `text` is built in `scratch`.
    pub fn resolve<'a>(
        &mut self,
        text: &'a str,
        scratch: &'a mut String,
        context: &mut Context<'_>,
    ) -> Result<Address<&'a str>, Refusal> {
        if !text.bytes().any(|byte| matches!(byte, b',' | b'?'))
            && let Some(address) = prefixed(text.trim_ascii())
        {
            return Ok(address);
        }
        scratch.clear();
        let names = text.split_once('?').map_or(text, |split| split.0);
        let mut kind = AddressKind::Queue;
        for (index, part) in names.split(',').enumerate() {
            let part = self.resolve_part(part.trim_ascii(), context)?;
            if index == 0 {
                kind = part.kind;
            } else {
                scratch.push(',');
            }
            if names.contains(',') {
                scratch.push_str(part.kind.scheme());
            }
            scratch.push_str(part.name);
        }
        let name = scratch.as_str();
        Ok(Address { kind, name })
    }

    fn resolve_part<'a>(
        &'a mut self,
        text: &'a str,
        context: &mut Context<'_>,
    ) -> Result<Address<&'a str>, Refusal> {
        let Some(kind) = alias_kind(text) else {
            return Ok(prefixed(text).unwrap_or(Address::queue(text)));
        };
        if !self.real_names.contains_key(text) {
            self.create_temporary(text, kind, context)?;
        }
        let name = self.real_names[text].as_str();
        Ok(Address { kind, name })
    }

    fn create_temporary(
        &mut self,
        alias: &str,
        kind: AddressKind,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let alias = kept_name("a temporary destination's name", alias)?;
        let name = format!("{}:{}", self.connection_name, self.aliases.len() + 1);
        let address = Address { kind, name };
        context.client.create_destination(address.borrowed())?;
        self.real_names.insert(alias.clone(), address.name.clone());
        self.aliases.insert(address.name, alias);
        Ok(())
    }

    /// Writes a header that names `address` as this connection knows it.
    #[inline(always)]
    pub fn write(&self, header: &'static str, address: Address<&str>, frame: &mut FrameWriter<'_>) {
        self.append(address, frame.start(header));
    }

    fn append(&self, address: Address<&str>, frame: &mut FrameWriter<'_>) {
        if !address.name.bytes().any(|byte| matches!(byte, b',' | b':')) {
            frame
                .append_literal(prefix(address.kind))
                .append(address.name);
            return;
        }
        for (index, part) in address.parts().enumerate() {
            frame.append(if index == 0 { "" } else { "," });
            match self.aliases.get(part.name) {
                Some(alias) if part.kind.is_temporary() => frame.append(alias),
                _ => frame.append(prefix(part.kind)).append(part.name),
            };
        }
    }
}
