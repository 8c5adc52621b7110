//! Serves retained topics to Kafka's clients. Each request has a file in `requests`, which reads it, asks the broker and
//! writes the answer. Besides its connections, all that the door keeps is the members of the groups that this node
//! coordinates. This crate is internal to fabriq.

mod call;
mod cluster;
mod configs;
mod connection;
mod door;
mod error;
mod group;
mod lanes;
mod login;
mod requests;
mod sasl;
mod wire;

pub use self::{cluster::Alias, door::Door, requests::fuzz};
