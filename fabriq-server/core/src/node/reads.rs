//! Reads that wait until their leader has heard from a majority, so that a deposed one answers nothing from its past.

use std::collections::VecDeque;

use fabriq_protocol::{fault::Fault, request::Request};

use super::requests::Caller;

/// For one group.
const READS_MAX: usize = 10_000;

struct Read {
    /// The round of heartbeats that begins after it arrived.
    round: u64,
    caller: Caller,
    request: Request,
}

#[derive(Default)]
pub(super) struct Reads(VecDeque<Read>);

impl Reads {
    pub fn add(&mut self, round: u64, caller: Caller, request: Request) -> Result<(), Fault> {
        if self.0.len() == READS_MAX {
            return Err(Fault::elsewhere("too many reads are waiting for this leader"));
        }
        self.0.push_back(Read { round, caller, request });
        Ok(())
    }

    pub fn awaits(&self, round: u64) -> bool {
        self.0.back().is_some_and(|read| read.round == round)
    }

    /// The next read that this round, or an earlier one, was for.
    pub fn pop_through(&mut self, round: u64) -> Option<(Caller, Request)> {
        self.0.pop_front_if(|read| read.round <= round).map(|read| (read.caller, read.request))
    }
}
