//! `restante-tools` on real files, and the stored format that later releases have to open.

mod convert;
mod format;
mod reading;
mod repair;
#[path = "../scenario/mod.rs"]
mod scenario;
mod specimen;
