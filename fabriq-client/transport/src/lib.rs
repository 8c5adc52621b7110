//! The way from a program to a cluster: links over QUIC, and a router that follows the leaders.
//!
//! Nodes make their links to each other from the same parts. This crate is internal to fabriq.

mod bursts;
pub mod link;
pub mod names;
mod patience;
pub mod quic;
mod router;
pub mod socket;
pub mod tls;
pub mod tuning;
mod url;

pub use self::router::{Router, Timeouts};
