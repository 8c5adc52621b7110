//! The threads of a node that has several workers.

use std::{
    io,
    sync::{Arc, Mutex, mpsc},
    thread,
};

use fabriq_calls::lock;
use fabriq_core::{Input, Mail, Worker, WorkerInput, WorkerOutput};
use tokio::sync::OwnedSemaphorePermit;

use super::{
    clocks,
    handle::{Handle, WorkerLook},
    rocks,
    storage::Storage,
};

/// The shares of their budgets that one turn's inputs hold.
pub type Permits = Arc<Vec<OwnedSemaphorePermit>>;

enum Event {
    Input(WorkerInput),
    Inspect(WorkerLook),
}

#[derive(Clone)]
struct Mailbox {
    events: mpsc::Sender<Event>,
    /// Those of the mail that waits. A worker that falls behind thus slows whoever sends it work.
    permits: Arc<Mutex<Vec<Permits>>>,
}

impl Mailbox {
    fn post(&self, event: Event) {
        self.events.send(event).expect("a worker runs as long as the process");
    }

    fn release_permits(&self) {
        lock(&self.permits).clear();
    }
}

pub struct WorkerThreads(Vec<Mailbox>);

impl WorkerThreads {
    pub fn start(workers: Vec<Worker>, storage: &Storage, node: &Handle) -> io::Result<Self> {
        let start = |(number, worker)| {
            let (sender, events) = mpsc::channel();
            let mailbox = Mailbox { events: sender, permits: Arc::default() };
            let thread =
                WorkerThread { number, worker, mailbox: mailbox.clone(), storage: storage.clone(), node: node.clone() };
            thread::Builder::new().name(format!("worker-{number}")).spawn(move || thread.run(&events))?;
            Ok(mailbox)
        };
        workers.into_iter().enumerate().map(start).collect::<io::Result<_>>().map(Self)
    }

    pub fn send(&self, worker: usize, mail: Mail, permits: Permits) {
        lock(&self.0[worker].permits).push(permits);
        self.0[worker].post(Event::Input(WorkerInput::Mail(mail)));
    }

    pub fn release_permits(&self, worker: usize) {
        self.0[worker].release_permits();
    }

    pub fn inspect(&self, look: &WorkerLook) {
        self.0.iter().for_each(|mailbox| mailbox.post(Event::Inspect(look.clone())));
    }
}

struct WorkerThread {
    number: usize,
    worker: Worker,
    mailbox: Mailbox,
    storage: Storage,
    node: Handle,
}

impl WorkerThread {
    fn run(mut self, events: &mpsc::Receiver<Event>) {
        rocks::stop_counting();
        loop {
            let first = if self.worker.is_busy() { None } else { events.recv().ok() };
            let now = clocks::monotonic();
            self.mailbox.release_permits();
            for event in first.into_iter().chain(events.try_iter()).collect::<Vec<_>>() {
                match event {
                    Event::Input(input) => self.worker.handle(now, input),
                    Event::Inspect(look) => look(&mut self.worker),
                }
            }
            self.worker.flush();
            while let Some(output) = self.worker.poll_output() {
                let mailbox = self.mailbox.clone();
                let answer = move |input| mailbox.post(Event::Input(input));
                match output {
                    WorkerOutput::Notices(notices) => self.node.input(Input::Notices(self.number, notices)),
                    WorkerOutput::Write(write) => self.storage.write(write, move || answer(WorkerInput::Written)),
                    WorkerOutput::Read(read) => {
                        self.storage.read(read, move |loaded| answer(WorkerInput::Loaded(loaded)))
                    }
                }
            }
        }
    }
}
