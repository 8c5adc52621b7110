//! Ordered keys and values: the disk, the writes on their way to it, and the tables that keep their fronts in memory.

pub mod keys;
mod overlay;
mod table;

pub use self::overlay::{Disk, Row, Write};
pub(crate) use self::{
    overlay::{Store, decode},
    table::{SecondaryKey, Space, Table},
};
