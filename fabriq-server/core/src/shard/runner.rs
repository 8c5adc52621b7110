//! Gives a shard its jobs, one at a time. A job may stop for rows from the disk, and those that come meanwhile wait here.

use std::{collections::VecDeque, mem::discriminant};

use fabriq_protocol::{GroupId, Micros, NodeId, codec::Record, request::Request};

use super::{admission::Wait, owner::Shard};
use crate::{
    context::Context,
    mail::{Caller, LeaseOrder},
    peer::{Fetched, PeerMessage},
    read::{Found, Wanted},
    store::{Progress, Row, Task},
};

pub(crate) enum Job {
    Serve(Caller, Request),
    Handle(NodeId, PeerMessage),
    Lease(LeaseOrder),
    Fill(Fetched),
    Loaded(Found),
    /// With the number of the write.
    Written(u64),
    NodeLost(NodeId),
    TouchAll,
    Tick,
    Advance,
}

impl Job {
    /// Of what a client or another node has sent.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Serve(_, request) => request_bytes(request),
            Self::Handle(_, message) => message.bytes(),
            _ => 0,
        }
    }

    /// Whether one of its kind that waits already will do.
    fn is_routine(&self) -> bool {
        matches!(self, Self::Tick | Self::Advance | Self::TouchAll)
    }
}

/// About what a request takes in memory.
pub(crate) fn request_bytes(request: &Request) -> usize {
    size_of::<Job>()
        + match request {
            Request::Push(push) => push.batch.len(),
            Request::Append(append) => append.batch.len(),
            Request::Settle(settle) => settle.outputs.len() + size_of_val(settle.settlements.as_slice()),
            request => request.encode().len(),
        }
}

/// What the worker has to know of a job that has ended.
pub(crate) enum Ending {
    Done,
    /// The shard cannot take this request yet.
    Deferred(Caller, Request, Wait),
    /// It needs no tick for this long, if nothing else happens.
    Quiet(Micros),
}

type Finished = (Box<Shard>, Ending);

/// A job that has stopped for a read. It has the shard.
struct Stopped {
    task: Task<Finished>,
    began_at: Micros,
    /// What the read has found, once it is done.
    rows: Option<Vec<Row>>,
}

pub(crate) struct Runner {
    id: GroupId,
    /// Just one of these two is there.
    shard: Option<Box<Shard>>,
    stopped: Option<Stopped>,
    /// Each with when it came.
    jobs: VecDeque<(Job, Micros)>,
    job_bytes: usize,
    /// As of when a job last took the shard.
    was_led: bool,
}

impl Runner {
    pub fn new(shard: Shard) -> Self {
        Self {
            id: shard.id(),
            shard: Some(Box::new(shard)),
            stopped: None,
            jobs: VecDeque::new(),
            job_bytes: 0,
            was_led: false,
        }
    }

    pub fn id(&self) -> GroupId {
        self.id
    }

    /// The shard, unless a job has it.
    pub fn shard(&self) -> Option<&Shard> {
        self.shard.as_deref()
    }

    pub fn shard_mut(&mut self) -> Option<&mut Shard> {
        self.shard.as_deref_mut()
    }

    pub fn is_led(&self) -> bool {
        self.shard().map_or(self.was_led, Shard::is_led)
    }

    /// Whether a new job would have to wait.
    pub fn is_occupied(&self) -> bool {
        self.stopped.is_some() || !self.jobs.is_empty()
    }

    /// When the job began that waits for rows.
    pub fn stopped_since(&self) -> Option<Micros> {
        self.stopped.as_ref().map(|stopped| stopped.began_at)
    }

    /// Of the jobs that wait.
    pub fn job_bytes(&self) -> usize {
        self.job_bytes
    }

    /// Returns how the job has ended, if it has at once.
    pub fn submit(&mut self, job: Job, context: &mut Context) -> Option<Ending> {
        match (job, &mut self.stopped) {
            (Job::Loaded(Found::Rows(rows)), Some(stopped)) => stopped.rows = Some(rows),
            (job, None) if self.jobs.is_empty() => return self.start(job, context),
            (job, _)
                if job.is_routine() && self.jobs.iter().any(|(other, _)| discriminant(other) == discriminant(&job)) => {
            }
            (job, _) => {
                self.job_bytes += job.bytes();
                self.jobs.push_back((job, context.now));
            }
        }
        None
    }

    /// Goes on with the job that has its rows, or with the next that waits. Returns how that has ended, if one has.
    pub fn proceed(&mut self, context: &mut Context) -> Option<Ending> {
        let Some(stopped) = &mut self.stopped else {
            let (job, came_at) = self.jobs.pop_front()?;
            self.shard.as_mut().expect("no other job has it").job_waited(context.now - came_at, context);
            self.job_bytes -= job.bytes();
            return self.start(job, context).map(stale);
        };
        let rows = stopped.rows.take()?;
        let Stopped { task, began_at, .. } = self.stopped.take()?;
        self.follow(task.resume(&context.store, rows), began_at, context).map(stale)
    }

    fn start(&mut self, job: Job, context: &mut Context) -> Option<Ending> {
        let shard = self.shard.as_deref_mut().expect("no other job has it");
        match job {
            Job::Serve(caller, request) => {
                return self.run(context, move |mut shard, mut context| async move {
                    let deferred = shard.serve(caller, request, &mut context).await;
                    (shard, deferred.map_or(Ending::Done, |(request, wait)| Ending::Deferred(caller, request, wait)))
                });
            }
            Job::Lease(order) => {
                return self.run(context, |mut shard, mut context| async move {
                    shard.lease(&order, &mut context).await;
                    (shard, Ending::Done)
                });
            }
            Job::Tick => {
                return self.run(context, |mut shard, mut context| async move {
                    let quiet_for = shard.tick(&mut context).await;
                    (shard, Ending::Quiet(quiet_for))
                });
            }
            Job::Advance => {
                return self.run(context, |mut shard, mut context| async move {
                    shard.advance(&mut context).await;
                    (shard, Ending::Done)
                });
            }
            Job::Handle(from, message) => {
                if shard.handle(from, message, context) {
                    return self.run(context, |mut shard, mut context| async move {
                        shard.reopen(&mut context).await;
                        (shard, Ending::Done)
                    });
                }
            }
            Job::Fill(fetched) => shard.fill(fetched, context),
            Job::Loaded(found) => shard.loaded(found, context),
            Job::Written(write) => shard.written(write, context),
            Job::NodeLost(node) => shard.node_lost(node, context),
            Job::TouchAll => shard.touch_all(),
        }
        Some(Ending::Done)
    }

    /// Lends the shard to work that may stop for rows.
    fn run<W>(&mut self, context: &mut Context, work: impl FnOnce(Box<Shard>, Context) -> W) -> Option<Ending>
    where
        W: Future<Output = Finished> + Send + 'static,
    {
        let shard = self.shard.take().expect("no other job has it");
        self.was_led = shard.is_led();
        let progress = Task::start(&context.store, work(shard, context.clone()));
        self.follow(progress, context.now, context)
    }

    fn follow(&mut self, progress: Progress<Finished>, began_at: Micros, context: &mut Context) -> Option<Ending> {
        match progress {
            Progress::Done((shard, ending)) => {
                self.shard = Some(shard);
                Some(ending)
            }
            Progress::Waits(task, read) => {
                self.stopped = Some(Stopped { task, began_at, rows: None });
                context.read(self.id, Wanted::Rows(read));
                None
            }
        }
    }
}

/// A tick that has had to wait knows nothing of the jobs that came after it.
fn stale(ending: Ending) -> Ending {
    if let Ending::Quiet(_) = ending { Ending::Done } else { ending }
}
