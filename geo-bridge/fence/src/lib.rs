//! What a watch is made of: an area on the earth, and a filter on properties. It does no I/O.
//!
//! This crate is internal to fabriq. The bridge matches features with it, and `fabriq apply` makes watches with it.

pub mod earth;
pub mod filter;
pub mod needs;
pub mod watch;

use fabriq_support::error::{self, Error, Result};

/// The kind of the tables that bridges serve.
pub const KIND: &str = "geo-bridge features";
/// The kind of the tables that bridges keep for themselves.
pub const OWN_KIND: &str = "geo-bridge state";
/// Of the name of a table of features. It leaves room for the names that go with the table.
pub const TABLE_NAME_BYTES_MAX: usize = 112;
