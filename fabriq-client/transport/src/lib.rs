//! The way from a program to a cluster: links over QUIC or TCP, and a router that follows the leaders.
//!
//! Nodes make their links to each other from the same parts. This crate is internal to fabriq.

mod bursts;
mod dialer;
pub mod link;
pub mod names;
mod patience;
mod router;
pub mod socket;
pub mod stream;
pub mod tcp;
pub mod tls;
pub mod tuning;
mod url;

pub use self::router::{Router, Timeouts};
