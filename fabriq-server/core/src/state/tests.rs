//! What format 1 stored, under the entries of today.

use bytes::Bytes;
use fabriq_protocol::{
    batch::{Batch, MessageRef},
    reply::{Reply, Span},
    request::{ONE_OFF, Terms},
    search::Pick,
};

use super::{
    Outcome, State,
    leases::Lessee,
    op::{Amend, Amendment, Finish, Grant, GrantTo, Op, Step, Store, Target, Verdict},
};
use crate::{
    QueueId,
    stamp::Stamp,
    testing::{SHARDS, TestSpace},
};

const SHARED: QueueId = 9;

/// A shard whose first entry is one message of format 1, in each of some queues.
struct Shard {
    space: TestSpace,
    state: State,
    entry: u64,
}

impl Shard {
    fn new(queues: &[QueueId]) -> Self {
        let space = TestSpace::default();
        let mut shard = Self { state: space.wait_for(State::open(space.clone(), SHARDS)), space, entry: 0 };
        let mut batch = Vec::new();
        MessageRef { body: b"twin", ..MessageRef::default() }.write(&mut batch);
        let targets = queues.iter().map(|&queue| Target { is_format_2: false, ..Target::plain(queue) }).collect();
        shard
            .apply(Store { session: 0, sequence: ONE_OFF, targets, refusal: None, batch: batch.clone().into() }, batch);
        shard
    }

    /// Starts anew from the disk afterwards.
    fn apply(&mut self, op: impl Into<Op>, batch: impl Into<Bytes>) -> Outcome {
        self.entry += 1;
        let batch = Batch::parse(batch.into()).unwrap();
        let stamp = Stamp { time: self.entry, catalog_version: 0 };
        let outcome = self.space.wait_for(self.state.apply(self.entry, stamp, op.into(), &batch));
        self.state.checkpoint();
        self.space.write();
        self.state = self.space.wait_for(State::open(self.space.clone(), SHARDS));
        outcome
    }

    /// Picks the unnumbered copy at this place in the shard's order. Returns how many messages have changed.
    fn amend(&mut self, queue: QueueId, sequence: u64, amendment: Amendment) -> u32 {
        let picks = vec![Pick { entry: 1, offset: 0, count: 1, sequence, copy: 0 }];
        let amend = Amend {
            session: self.entry,
            sequence: ONE_OFF,
            queue,
            amendment,
            includes_leased: true,
            picks,
            summary: String::new(),
        };
        let Outcome::Amended(Reply::Pushed(result), _) = self.apply(amend, Bytes::new()) else { unreachable!() };
        result.accepted
    }

    fn move_to_shared(&mut self, queue: QueueId, sequence: u64) {
        assert_eq!(
            self.amend(queue, sequence, Amendment::Move { to: SHARED, is_redrive: false, in_key_order: false }),
            1
        );
    }

    /// Leases one message, and settles it so.
    fn deliver(&mut self, queue: QueueId, verdict: Verdict) -> Span {
        let grant = Grant {
            queue,
            holder: 1,
            max: 1,
            bytes_max: 1 << 20,
            duration: 1000,
            max_attempts: 0,
            prefetch: false,
            alone: true,
            ignore_priority: false,
            terms: Terms::default(),
            rule: None,
        };
        let grant = GrantTo { grant, lessee: Lessee { key: 0, client: Default::default() } };
        let Outcome::Granted(Some(mut granted)) = self.apply(grant, Bytes::new()) else { panic!("nothing is ready") };
        let steps = vec![Step { lease: granted.lease, first: 0, count: 1, verdict }];
        self.apply(Finish { steps, rules: Vec::new(), outputs: Bytes::new() }, Bytes::new());
        granted.spans.remove(0)
    }
}

const ACK: Verdict = Verdict::Ack(Vec::new());

#[test]
fn copies_get_numbers_that_last_and_differ_even_from_those_of_finished_ones() {
    let mut shard = Shard::new(&[1, 2, 3]);
    let mut copies = Vec::new();
    for (queue, sequence) in (1..=3).zip(0..) {
        shard.move_to_shared(queue, sequence);
        copies.extend([Verdict::Release, ACK].map(|verdict| shard.deliver(SHARED, verdict).copy));
    }
    assert_eq!(copies, [1, 1, 2, 2, 3, 3]);
    let mut numbered =
        shard.space.table::<1, super::references::NumberedCopies>(crate::store::keys::TableId::NumberedCopies, &[], 1);
    assert!(shard.space.wait_for(numbered.first()).is_none());
}

#[test]
fn a_pick_whose_copy_has_gone_leaves_the_other_and_a_sole_copy_is_followed_to_the_tail() {
    let mut shard = Shard::new(&[SHARED, 2]);
    shard.move_to_shared(2, 1);
    assert_eq!(shard.deliver(SHARED, ACK).sequence, 0);
    assert_eq!(shard.amend(SHARED, 0, Amendment::Delete), 0);

    let mut shard = Shard::new(&[SHARED]);
    assert_eq!(shard.amend(SHARED, 0, Amendment::Reschedule(0)), 1);
    assert_eq!(shard.amend(SHARED, 0, Amendment::Delete), 1);
}

#[test]
fn each_copy_has_a_correction_of_its_own() {
    let mut shard = Shard::new(&[1, 2, 3]);
    for (queue, body) in [(1, "one"), (2, "two")] {
        assert_eq!(shard.amend(queue, u64::from(queue) - 1, Amendment::Correct(body.into())), 1);
    }
    assert_eq!(
        [1, 2, 3].map(|queue| shard.deliver(queue, ACK).correction),
        [Some("one".into()), Some("two".into()), None]
    );
}
