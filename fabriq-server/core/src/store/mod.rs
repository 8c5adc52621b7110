//! Ordered keys and values: the disk, the writes on their way to it, and the tables that keep their fronts in memory.

mod disk;
pub mod keys;
mod overlay;
mod resident;
mod table;
mod task;

pub(crate) use self::{
    disk::RowRead,
    overlay::{Store, decode},
    resident::ResidentTable,
    table::{SecondaryKey, Space, Table},
    task::{Progress, Task, wait_for},
};
pub use self::{
    disk::{Disk, Row, Visit},
    overlay::Write,
};
