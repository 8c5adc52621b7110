//! The threads of a node that has several workers.

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
};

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
    /// A worker that falls behind keeps the permits of its mail, and so slows whoever sends it work.
    Input(WorkerInput, Option<Permits>),
    Inspect(WorkerLook),
}

pub struct WorkerThreads(Vec<mpsc::Sender<Event>>);

impl WorkerThreads {
    pub fn start(workers: Vec<Worker>, storage: &Storage, node: &Handle) -> io::Result<Self> {
        let start = |(number, worker)| {
            let (mailbox, events) = mpsc::channel();
            let thread =
                WorkerThread { number, worker, mailbox: mailbox.clone(), storage: storage.clone(), node: node.clone() };
            thread::Builder::new().name(format!("worker-{number}")).spawn(move || thread.run(&events))?;
            Ok(mailbox)
        };
        workers.into_iter().enumerate().map(start).collect::<io::Result<_>>().map(Self)
    }

    pub fn send(&self, worker: usize, mail: Mail, permits: Permits) {
        tell(&self.0[worker], Event::Input(WorkerInput::Mail(mail), Some(permits)));
    }

    pub fn inspect(&self, look: &WorkerLook) {
        self.0.iter().for_each(|mailbox| tell(mailbox, Event::Inspect(look.clone())));
    }
}

fn tell(mailbox: &mpsc::Sender<Event>, event: Event) {
    mailbox.send(event).expect("a worker runs as long as the process");
}

struct WorkerThread {
    number: usize,
    worker: Worker,
    mailbox: mpsc::Sender<Event>,
    storage: Storage,
    node: Handle,
}

impl WorkerThread {
    fn run(mut self, events: &mpsc::Receiver<Event>) {
        rocks::stop_counting();
        loop {
            let first = if self.worker.is_busy() { None } else { events.recv().ok() };
            let now = clocks::monotonic();
            for event in first.into_iter().chain(events.try_iter()).collect::<Vec<_>>() {
                match event {
                    Event::Input(input, _permits) => self.worker.handle(now, input),
                    Event::Inspect(look) => look(&mut self.worker),
                }
            }
            self.worker.flush();
            while let Some(output) = self.worker.poll_output() {
                let mailbox = self.mailbox.clone();
                let answer = move |input| tell(&mailbox, Event::Input(input, None));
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
