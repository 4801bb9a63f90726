//! How the store's files are laid out. Nothing here touches a disk.
//!
//! Records and checkpoint rows are encoded by `postcard`, so the order of the fields and variants
//! of every type that they hold is part of the format.

pub mod catalog;
pub mod frame;
pub mod header;
pub mod index;
pub mod names;
mod outcomes;
pub mod record;
mod room;
pub mod segment;
mod stored_subscription;

use serde::Serialize;

pub use room::Room;

pub fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out)
        .expect("stored types have known lengths, and a Vec takes any write");
}
