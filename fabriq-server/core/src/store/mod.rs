//! Ordered keys and values: the disk, the writes on their way to it, and the tables that keep their fronts in memory.

pub mod keys;
mod overlay;
mod resident;
mod table;
mod task;

pub use self::overlay::{Disk, Row, Visit, Write};
pub(crate) use self::{
    overlay::{Store, decode},
    resident::ResidentTable,
    table::{SecondaryKey, Space, Table},
    task::{Progress, RowRead, Task, wait_for},
};
