//! The node's side of its workers: it hands them their mail, and notices one that hangs.
//!
//! A sole worker runs inside the node's own turn, which spares a small machine the switches between threads.

use fabriq_protocol::{Micros, SECOND};

use super::{
    io::{Output, Part},
    outbox::Outbox,
};
use crate::{
    config::GROUP_TICK,
    mail::{Mail, Notice, Order},
    worker::{Worker, WorkerInput, WorkerOutput},
};

/// The shards of a worker that has not answered for this many ticks are left to other nodes.
const STALL_TICKS: u64 = 5 * SECOND / GROUP_TICK;

#[derive(Clone, Copy, Default)]
struct Health {
    /// How many ticks have been due since it last answered one.
    unanswered_ticks: u64,
    is_disk_stalled: bool,
    is_paused: bool,
}

pub(super) struct Workers {
    sole: Option<Worker>,
    health: Vec<Health>,
}

impl Workers {
    /// Also returns the workers that the driver is to run.
    pub fn new(mut workers: Vec<Worker>) -> (Self, Vec<Worker>) {
        let health = vec![Health::default(); workers.len()];
        let sole = if workers.len() == 1 { workers.pop() } else { None };
        (Self { sole, health }, workers)
    }

    pub fn sole(&mut self) -> Option<&mut Worker> {
        self.sole.as_mut()
    }

    pub fn is_busy(&self) -> bool {
        self.sole.as_ref().is_some_and(Worker::is_busy)
    }

    /// Ticks each worker that has answered its last tick. Returns those that have just been found to hang.
    pub fn tick(&mut self, outbox: &mut Outbox) -> Vec<usize> {
        let mut stalled = Vec::new();
        for (worker, health) in self.health.iter_mut().enumerate() {
            match health.unanswered_ticks {
                0 => outbox.order(worker, Order::Tick),
                STALL_TICKS => stalled.push(worker),
                _ => {}
            }
            health.unanswered_ticks += 1;
        }
        stalled
    }

    /// Notes an answer to a tick. Returns whether the worker was taken to hang.
    pub fn ticked(&mut self, worker: usize, is_disk_stalled: bool) -> bool {
        let was_stalled = self.is_stalled(worker);
        self.health[worker].unanswered_ticks = 0;
        self.health[worker].is_disk_stalled = is_disk_stalled;
        was_stalled
    }

    /// The worker has said so itself, so the next tick finds it to hang.
    pub fn hung(&mut self, worker: usize) {
        let ticks = &mut self.health[worker].unanswered_ticks;
        *ticks = STALL_TICKS.max(*ticks);
    }

    pub fn paused(&mut self, worker: usize) {
        self.health[worker].is_paused = true;
    }

    /// Lets the workers that have paused go on, now that the consumers' orders are out.
    pub fn proceed(&mut self, outbox: &mut Outbox) {
        for (worker, health) in self.health.iter_mut().enumerate() {
            if std::mem::take(&mut health.is_paused) {
                outbox.order(worker, Order::Proceed);
            }
        }
    }

    pub fn is_stalled(&self, worker: usize) -> bool {
        self.health[worker].unanswered_ticks > STALL_TICKS
    }

    /// A worker that hangs counts too, since reads of the disk are all that it ever waits for.
    pub fn is_disk_stalled(&self) -> bool {
        (0..self.health.len()).any(|worker| self.health[worker].is_disk_stalled || self.is_stalled(worker))
    }

    pub fn begin_turn(&mut self) {
        self.sole.iter_mut().for_each(Worker::begin_turn);
    }

    /// Has a sole worker take its orders and run, and returns what it has to say.
    pub fn run_sole(&mut self, now: Micros, clock_offset: i64, outbox: &mut Outbox) -> Vec<Notice> {
        let Some(worker) = &mut self.sole else { return Vec::new() };
        let orders = std::mem::take(&mut outbox.orders[0]);
        worker.handle(now, WorkerInput::Mail(Mail { clock_offset, orders }));
        worker.run();
        worker.take_notices()
    }

    pub fn has_orders_for_sole(&self, outbox: &Outbox) -> bool {
        self.sole.is_some() && !outbox.orders[0].is_empty()
    }

    /// Ends the node's turn: the other workers get their mail, and a sole one its disk.
    pub fn flush(&mut self, clock_offset: i64, outbox: &mut Outbox) {
        for (number, orders) in outbox.orders.iter_mut().enumerate().filter(|(_, orders)| !orders.is_empty()) {
            let mail = std::mem::take(orders);
            if self.is_stalled(number) {
                *orders = worth_keeping(mail);
            } else {
                outbox.outputs.push_front(Output::Mail(number, Mail { clock_offset, orders: mail }));
            }
        }
        let Some(worker) = &mut self.sole else { return };
        worker.gather_disk_work();
        while let Some(output) = worker.poll_output() {
            outbox.outputs.push_front(match output {
                WorkerOutput::Write(write) => Output::Write(Part::SoleWorker, write),
                WorkerOutput::Read(read) => Output::Read(Part::SoleWorker, read),
                WorkerOutput::Notices(_) => unreachable!("its notices were taken as it ran"),
            });
        }
    }
}

/// What waits for a worker that hangs. Other nodes' messages may be lost, and of each kind of news the latest will do.
fn worth_keeping(orders: Vec<Order>) -> Vec<Order> {
    let mut kept: Vec<Order> = Vec::new();
    for order in orders.into_iter().filter(|order| !matches!(order, Order::Peer(..))) {
        kept.retain(|earlier| !order.supersedes(earlier));
        kept.push(order);
    }
    kept
}
