//! The service behind a node's doors. A door, such as HTTP or SQS, only translates: it finds the caller's [`Key`] at the
//! [`Broker`], and has that key's [`Session`] push, receive, settle, read or change something.
//!
//! The broker speaks to its own node alone, through memory. That node is the home of its pops, and relays its other
//! requests to their leaders, which check the key's rights as they do for any client. This crate is internal to fabriq.

mod broker;
mod keys;
mod port;
mod push;
mod receipts;
mod receive;
mod relay;
mod session;
mod unsent;

pub use self::{
    broker::Broker,
    keys::{Key, Keys},
    port::Port,
    receipts::{Receipts, Ticket},
    receive::{Receive, Received},
    session::Session,
    unsent::Unsent,
};
