//! A node's storage on real files.

use std::{io, sync::Arc};

use fabriq_core::store::Write;
use fabriq_storage::{Caretaker, Database, Geometry, Room, Storage};

use super::{
    rocks::{self, Rocks},
    secret,
    segments::Segments,
};

/// In rounds of the caretaker.
pub const PATIENCE: u64 = 20;

#[derive(Clone)]
pub struct NodeDisk {
    pub rocks: Rocks,
    pub storage: Arc<Storage>,
}

impl NodeDisk {
    /// Opens the log beside a database. `synced` is the number of a record that is known to have been durable.
    pub fn open(rocks: Rocks, synced: u64) -> io::Result<Self> {
        let files = Arc::new(Segments::open(rocks.path())?);
        let storage = Arc::new(Storage::open(files, Arc::new(rocks.clone()), Geometry::NODE, synced)?);
        Ok(Self { rocks, storage })
    }

    /// The same, and checks it. The inner error says what is damaged. The outer one proves nothing of the data.
    pub fn open_checked(rocks: Rocks, synced: u64) -> io::Result<Result<Self, String>> {
        let disk = match Self::open(rocks, synced) {
            Err(error) if rocks::is_file_damage(&error) => return Ok(Err(error.to_string())),
            opened => opened?,
        };
        Ok(disk.storage.check(synced)?.map(|()| disk))
    }

    /// For reading what a damaged log still has.
    pub fn salvage(rocks: Rocks) -> io::Result<Self> {
        let files = Arc::new(Segments::open(rocks.path())?);
        Ok(Self { storage: Arc::new(Storage::salvage(files, Arc::new(rocks.clone()), Geometry::NODE)?), rocks })
    }

    /// Opens the log beside a database that may have none yet.
    pub fn create(rocks: Rocks) -> io::Result<Self> {
        Storage::create(&Segments::open(rocks.path())?, &rocks, u64::from_le_bytes(secret::random()))?;
        Self::open(rocks, 0)
    }

    pub fn or_stop<T>(&self, result: io::Result<T>) -> T {
        result.unwrap_or_else(|error| self.rocks.fail(error))
    }

    /// For writes outside a running node, where no thread frees the segments behind them.
    pub fn loader(&self) -> impl FnMut(&Write) {
        let mut caretaker = Caretaker::new(PATIENCE);
        move |write| {
            self.or_stop(self.storage.write(&[write]));
            self.or_stop(caretaker.tidy(&self.storage, Room::Short));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};

    use bytes::Bytes;
    use fabriq_core::{
        founding::{self, Survivor},
        store::keys,
    };
    use fabriq_protocol::reply::Member;
    use fabriq_sim::disk::ModelRows;
    use fabriq_sim::disk::trial::{assert_alike, random_write};
    use fastrand::Rng;

    use super::*;
    use crate::serve::rocks::Opening;

    fn open(directory: &Path) -> NodeDisk {
        NodeDisk::create(Rocks::open(&directory.join("db"), Opening::Create, directory.join("damaged")).unwrap())
            .unwrap()
    }

    /// The test runs itself again, since finding the gap ends the process.
    #[test]
    fn a_gap_in_a_log_marks_the_node_as_damaged() {
        if let Some(directory) = std::env::var_os("GAPPED_NODE").map(PathBuf::from) {
            let disk = open(&directory);
            let member = Member { id: 1, address: String::new(), zone: String::new(), leaving: false };
            let founded = founding::found(disk.storage.clone(), member, 1, founding::Origin::New(1, None));
            disk.loader()(&founded.unwrap().write);
            let far_entry = [&[keys::LOG, 0, 0, 0, 0, 0, 1][..], &99u64.to_be_bytes()].concat();
            disk.loader()(&Write { rows: [(far_entry, Some(Bytes::new()))].into(), ..Write::default() });
            return drop(Survivor::open(disk.storage, 1, 0));
        }
        let directory = tempfile::tempdir().unwrap();
        let mut node = std::process::Command::new(std::env::current_exe().unwrap());
        node.arg("a_gap_in_a_log").env("GAPPED_NODE", directory.path()).current_dir(&directory);
        assert!(!node.output().unwrap().status.success());
        let mark = std::fs::read_to_string(directory.path().join("damaged")).unwrap();
        assert_eq!(mark, "the log of group 0 lacks entry 2");
    }

    #[test]
    fn real_files_and_rocksdb_behave_as_an_ordered_map() {
        let mut rng = Rng::with_seed(1);
        let directory = tempfile::tempdir().unwrap();
        let model = ModelRows::default();
        for _ in 0..3 {
            let disk = open(directory.path());
            disk.storage.check(0).unwrap().unwrap();
            let mut caretaker = Caretaker::new(2);
            for _ in 0..300 {
                let write = random_write(&mut rng, 400 << 10);
                disk.storage.write(&[&write]).unwrap();
                model.apply(&write);
                caretaker.tidy(&disk.storage, if rng.u8(..40) == 0 { Room::Short } else { Room::Ample }).unwrap();
                assert_alike(&*disk.storage, &model, &mut rng);
            }
        }
    }
}
