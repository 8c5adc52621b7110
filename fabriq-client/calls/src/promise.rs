//! One result that many futures wait for, such as a batch's confirmation.

use std::{
    sync::{Arc, Mutex, OnceLock},
    task::{Context, Poll, Waker},
};

use crate::lock;

pub struct Promise<T> {
    value: OnceLock<T>,
    wakers: Mutex<Vec<Waker>>,
}

impl<T> Promise<T> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { value: OnceLock::new(), wakers: Mutex::new(Vec::new()) })
    }

    pub fn fulfilled(value: T) -> Arc<Self> {
        Arc::new(Self { value: value.into(), wakers: Mutex::default() })
    }

    pub fn fulfil(&self, value: T) {
        if self.value.set(value).is_ok() {
            std::mem::take(&mut *lock(&self.wakers)).into_iter().for_each(Waker::wake);
        }
    }

    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// `slot` is the caller's place among the wakers, so that polling again and again adds none.
    pub fn poll(&self, slot: &mut Option<usize>, context: &Context) -> Poll<&T> {
        if let Some(value) = self.value.get() {
            return Poll::Ready(value);
        }
        let mut wakers = lock(&self.wakers);
        if let Some(value) = self.value.get() {
            return Poll::Ready(value);
        }
        match *slot {
            Some(slot) => wakers[slot].clone_from(context.waker()),
            None => {
                *slot = Some(wakers.len());
                wakers.push(context.waker().clone());
            }
        }
        Poll::Pending
    }

    pub async fn wait(&self) -> &T {
        let mut slot = None;
        std::future::poll_fn(|context| self.poll(&mut slot, context)).await
    }
}
