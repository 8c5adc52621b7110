//! Keeps a panic in one group's state machine from ending the node.
//!
//! Every replica applies the same entry, so such a panic would end them all, and again at each start.

use std::{
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    task::Poll,
};

thread_local! {
    static IS_APPLYING: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread, now, would be caught. A driver that aborts on panics must let this one unwind.
pub fn is_applying() -> bool {
    IS_APPLYING.get()
}

/// Gives the message of a panic as an error. The caller must then throw away whatever `apply` was changing.
pub(crate) fn contain<T>(apply: impl FnOnce() -> T) -> Result<T, String> {
    IS_APPLYING.set(true);
    let result = catch_unwind(AssertUnwindSafe(apply));
    IS_APPLYING.set(false);
    result.map_err(|panic| match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(panic) => panic.downcast_ref::<&str>().map_or("a panic", |message| message).to_owned(),
    })
}

/// The same for work that may stop for rows.
pub(crate) async fn contain_task<T>(apply: impl Future<Output = T>) -> Result<T, String> {
    let mut apply = pin!(apply);
    std::future::poll_fn(|context| match contain(|| apply.as_mut().poll(context)) {
        Ok(progress) => progress.map(Ok),
        Err(why) => Poll::Ready(Err(why)),
    })
    .await
}

#[test]
fn an_overflow_is_caught_and_named() {
    assert_eq!(contain(is_applying), Ok(true));
    assert_eq!(contain(|| std::hint::black_box(0u64) - 1), Err("attempt to subtract with overflow".to_owned()));
    assert!(!is_applying());
}
