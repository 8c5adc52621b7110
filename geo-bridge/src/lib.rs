//! Map features in a fabriq table, queries on them, and watches that turn their changes into notifications.
//!
//! This crate is internal to fabriq. Programs use the `geo-bridge` command, its HTTP API and the notifications.

pub mod bridge;
pub mod cli;

pub mod feature;

mod follow;
mod history;
mod http;
mod layer;
pub mod matcher;
mod nearest;
mod pairs;
mod payload;
pub mod query;
pub mod read;
mod thrift;
pub mod watch;

use fabriq_fence::{KIND, OWN_KIND};
pub use fabriq_fence::{earth, filter};
use fabriq_support::error;
pub use fabriq_support::error::{Code, Error, Result};
pub use layer::Layer;

/// A poisoned lock here guards nothing that a panic could have left half done.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
