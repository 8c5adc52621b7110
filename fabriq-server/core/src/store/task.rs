//! Work that may need rows from the disk.
//!
//! Whatever reads rows is an `async fn`. There is no runtime: a [`Store`] polls the work once. If a row is not in memory, the
//! work stops there, and the store hands it back with a [`RowRead`]. The driver carries that out, and the work goes on.

use std::{
    pin::{Pin, pin},
    task::{Context, Poll, Waker},
};

use super::{
    disk::{Row, RowRead},
    overlay::Store,
};

/// Work that has stopped for a read.
pub(crate) struct Task<T>(Pin<Box<dyn Future<Output = T> + Send>>);

pub(crate) enum Progress<T> {
    Done(T),
    Waits(Task<T>, RowRead),
}

fn poll<T>(work: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Poll<T> {
    work.poll(&mut Context::from_waker(Waker::noop()))
}

impl<T> Task<T> {
    /// Runs work until it ends or needs a read. It must read through this store alone.
    pub fn start(store: &Store, work: impl Future<Output = T> + Send + 'static) -> Progress<T> {
        Self(Box::pin(work)).run(store)
    }

    pub fn resume(self, store: &Store, rows: Vec<Row>) -> Progress<T> {
        store.answer_read(rows);
        self.run(store)
    }

    fn run(mut self, store: &Store) -> Progress<T> {
        match poll(self.0.as_mut()) {
            Poll::Ready(result) => Progress::Done(result),
            Poll::Pending => Progress::Waits(self, store.take_read()),
        }
    }
}

/// Carries out the reads of some work on this thread. That is for before a node runs.
pub(crate) fn wait_for<T>(store: &Store, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    loop {
        match poll(work.as_mut()) {
            Poll::Ready(result) => return result,
            Poll::Pending => store.answer_read(store.take_read().run()),
        }
    }
}

#[test]
fn work_stops_for_a_row_that_is_not_in_memory_and_sees_the_writes_that_were_under_way() {
    let space = crate::testing::TestSpace::default();
    space.store.put(b"s1".to_vec(), "written".into());
    space.store.put(b"s2".to_vec(), "deleted".into());
    space.write();
    space.store.delete(b"s2".to_vec());
    space.store.put(b"s3".to_vec(), "unwritten".into());
    let store = space.store.clone();
    let work = async move { (store.get(b"s3").await, store.scan(b"s", b"s9", 9).await) };
    let Progress::Waits(task, read) = Task::start(&space.store, work) else { panic!("it has read the disk itself") };
    let Progress::Done((unwritten, rows)) = task.resume(&space.store, read.run()) else { panic!("one read will do") };
    assert_eq!(unwritten.unwrap(), "unwritten");
    assert_eq!(rows, [(b"s1".to_vec(), "written".into()), (b"s3".to_vec(), "unwritten".into())]);
}
