//! Finds the files of bodies, and the stretches of them, to which nothing refers any more.
//!
//! Each value in a file has a row here: `b`, the file and the offset, with the value's key. The value is live while that
//! key still has this place, in the database or in a frozen view of it.

use std::sync::Weak;

use fabriq_core::store::Disk;
use rocksdb::{WriteBatch, WriteOptions};

use super::{
    Rocks,
    files::{Place, SPACE, parse_row_key, row_key},
};

impl Rocks {
    /// The database is asked first: a view that is made after that cannot see more.
    fn live_place(&self, key: &[u8], at: (u32, u32)) -> Option<Place> {
        let in_view = |rocks: &Self| rocks.place(key).filter(|place| (place.file, place.offset) == at);
        in_view(self).or_else(|| {
            let views: Vec<_> = self.shared.views().iter().filter_map(Weak::upgrade).collect();
            views.into_iter().find_map(|view| in_view(&Self { frozen: Some(view), ..self.clone() }))
        })
    }

    /// Visits a file's values from an offset on, each with its row and, if it is live, its place.
    fn visit(&self, file: u32, from: u32, mut visit: impl FnMut(&[u8], Option<Place>) -> bool) {
        let each = &mut |row: &[u8], key: &[u8]| visit(row, self.live_place(key, parse_row_key(row)));
        self.scan(&row_key(file, from), &row_key(file + 1, 0), each);
    }

    /// The sync also makes durable the deletions that these rows go for. Before it, a power cut could bring them back.
    fn forget(&self, rows: WriteBatch) {
        let mut options = WriteOptions::default();
        options.set_sync(true);
        self.or_stop(self.db.write_opt(rows, &options));
    }

    /// Lets go of the closed files with nothing live. That costs one look for each file, and one for each value in all.
    pub fn collect(&self) {
        let mut collector = self.shared.collector.lock().expect("a panic ends the node");
        collector.extend(self.shared.appender().closed.drain(..).map(|file| (file, 0)));
        let is_finished = |&file: &u32, from: &mut u32| {
            let mut live = None;
            self.visit(file, *from, |_, place| {
                live = place;
                live.is_none()
            });
            live.map(|place| *from = place.offset).is_none()
        };
        let finished = collector.extract_if(.., is_finished).collect::<Vec<_>>();
        let mut rows = WriteBatch::default();
        if finished.is_empty() {
            return;
        }
        for &(file, _) in &finished {
            self.scan(&row_key(file, 0), &row_key(file + 1, 0), &mut |row, _| {
                rows.delete(row);
                true
            });
        }
        self.forget(rows);
        for (file, _) in finished {
            if !self.shared.appender().keep(file) {
                self.or_stop_io(self.shared.files.remove(file));
            }
        }
    }

    /// Gives back the space of every finished value, and of the spare files. This looks at each value there is.
    pub(super) fn trim_files(&self) {
        self.shared.appender().close();
        self.collect();
        let spare = std::mem::take(&mut self.shared.appender().spare);
        spare.into_iter().for_each(|file| self.or_stop_io(self.shared.files.remove(file)));
        let files: Vec<u32> = self.shared.collector.lock().expect("a panic ends the node").keys().copied().collect();
        for file in files {
            // While this is held, the file cannot be finished and written over.
            let collector = self.shared.collector.lock().expect("a panic ends the node");
            if collector.contains_key(&file) {
                self.trim_file(file);
            }
        }
    }

    fn trim_file(&self, file: u32) {
        let mut rows = WriteBatch::default();
        let mut gaps = Vec::new();
        let mut end = 0;
        self.visit(file, 0, |row, place| {
            match place {
                Some(place) => gaps.push(std::mem::replace(&mut end, place.end())..place.offset.into()),
                None => rows.delete(row),
            }
            true
        });
        gaps.push(end..self.or_stop_io(self.shared.files.size(file)).0);
        if !rows.is_empty() {
            self.forget(rows);
        }
        self.or_stop_io(self.shared.files.punch(file, gaps.into_iter()));
    }

    /// Says what is wrong if a file is missing, or is cut short of its last value.
    pub fn check_files(&self) -> Result<(), String> {
        let mut rows = self.db.raw_iterator();
        rows.seek_for_prev(row_key(u32::MAX, 0));
        while let Some((row, key)) = rows.item().filter(|(row, _)| row[0] == SPACE) {
            let at @ (file, _) = parse_row_key(row);
            match self.live_place(key, at) {
                Some(place) if place.end() > self.or_stop_io(self.shared.files.size(file)).0 => {
                    return Err(format!("the file of bodies number {file} is missing or cut short"));
                }
                Some(_) => rows.seek_for_prev(row_key(file - 1, u32::MAX)),
                None => rows.prev(),
            }
        }
        let status = rows.status();
        if let Some(damage) = status.as_ref().err().filter(|error| super::is_damage(error)) {
            return Err(damage.to_string());
        }
        self.or_stop(status);
        Ok(())
    }
}
