//! One run of a node: the core, its workers, and the mail between them.

use std::{collections::VecDeque, sync::Arc};

use fabriq_core::{
    Config, Input, Loaded, Node, Now, Output, Part, Read, Worker, WorkerInput, WorkerOutput, store::Disk, store::Write,
};

/// A thread of a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Thread {
    Node,
    Worker(usize),
}

/// Who has asked something of the disk.
#[derive(Clone, Copy)]
pub(crate) enum DiskUser {
    Part(Part),
    Worker(usize),
}

/// What a turn of a thread asks of the world.
pub(crate) enum Effect {
    Output(Output),
    Write(DiskUser, Arc<Write>),
    Read(DiskUser, Read),
    /// The thread has something in its mailbox, or work left over.
    Wake(Thread),
}

/// Dropping it frees all the memory that the node held.
pub struct Process {
    pub(crate) node: Node,
    workers: Vec<Worker>,
    /// A thread takes its mailbox whenever it is next woken, so mail is late but never out of order.
    node_mailbox: VecDeque<Input>,
    worker_mailboxes: Vec<VecDeque<WorkerInput>>,
}

impl Process {
    pub(crate) fn start(config: Config, disk: Arc<dyn Disk>, now: Now) -> Self {
        let (node, workers) = Node::open(config, disk, now);
        let worker_mailboxes = workers.iter().map(|_| VecDeque::new()).collect();
        Self { node, workers, node_mailbox: VecDeque::new(), worker_mailboxes }
    }

    pub(crate) fn post(&mut self, input: Input) {
        self.node_mailbox.push_back(input);
    }

    /// Posts the end of a write, or with `loaded` of a read. Returns the thread to wake.
    pub(crate) fn disk_done(&mut self, user: DiskUser, loaded: Option<Loaded>) -> Thread {
        match user {
            DiskUser::Part(part) => {
                self.post(loaded.map_or(Input::Written(part), |loaded| Input::Loaded(part, loaded)));
                Thread::Node
            }
            DiskUser::Worker(worker) => {
                self.worker_mailboxes[worker].push_back(loaded.map_or(WorkerInput::Written, WorkerInput::Loaded));
                Thread::Worker(worker)
            }
        }
    }

    pub(crate) fn turn(&mut self, thread: Thread, now: Now) -> Vec<Effect> {
        match thread {
            Thread::Node => self.node_turn(now),
            Thread::Worker(worker) => self.worker_turn(worker, now),
        }
    }

    fn node_turn(&mut self, now: Now) -> Vec<Effect> {
        self.node_mailbox.drain(..).for_each(|input| self.node.handle(now, input));
        self.node.flush();
        let mut effects = Vec::new();
        while let Some(output) = self.node.poll_output() {
            effects.push(match output {
                Output::Mail(worker, mail) => {
                    self.worker_mailboxes[worker].push_back(WorkerInput::Mail(mail));
                    Effect::Wake(Thread::Worker(worker))
                }
                Output::Write(part, write) => Effect::Write(DiskUser::Part(part), write),
                Output::Read(part, read) => Effect::Read(DiskUser::Part(part), read),
                output => Effect::Output(output),
            });
        }
        effects.extend(self.node.is_busy().then_some(Effect::Wake(Thread::Node)));
        effects
    }

    fn worker_turn(&mut self, number: usize, now: Now) -> Vec<Effect> {
        let worker = &mut self.workers[number];
        self.worker_mailboxes[number].drain(..).for_each(|input| worker.handle(now.monotonic, input));
        worker.flush();
        let mut effects = Vec::new();
        while let Some(output) = worker.poll_output() {
            effects.push(match output {
                WorkerOutput::Notices(notices) => {
                    self.node_mailbox.push_back(Input::Notices(number, notices));
                    Effect::Wake(Thread::Node)
                }
                WorkerOutput::Write(write) => Effect::Write(DiskUser::Worker(number), write),
                WorkerOutput::Read(read) => Effect::Read(DiskUser::Worker(number), read),
            });
        }
        effects.extend(worker.is_busy().then_some(Effect::Wake(Thread::Worker(number))));
        effects
    }
}
