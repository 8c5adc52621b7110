//! The random runs, and proof that their checker can fail.

use fabriq_sim::{
    history::{History, Outcome},
    nemesis, sized,
};

use crate::secs;

#[test]
fn the_promises_hold_under_random_faults() {
    for seed in 0..sized(120, 1000) as u64 {
        if let Err(violation) = nemesis::run(seed, false) {
            panic!("{violation}; replay it with `fabriq-sim replay {seed}`");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    let trace = |seed| nemesis::run(seed, false).unwrap().trace;
    for seed in 0..6 {
        assert_eq!(trace(seed), trace(seed));
        assert_ne!(trace(seed), trace(seed + 1));
    }
}

#[cfg(debug_assertions)]
#[test]
fn the_checker_catches_bugs_planted_in_the_core() {
    use fabriq_core::planted::{Bug, PLANTED};
    for (bug, promises) in [
        (Bug::ConfirmBeforeSync, &["nothing lost", "held by one", "finished once", "stored once"][..]),
        (Bug::ForgetLastBatch, &["stored once"]),
        (Bug::SkipBackfill, &["a watch sees what was there"]),
        (Bug::IgnorePendingWrites, &["each change follows the last"]),
        (Bug::AcceptStaleAck, &["finished once"]),
        (Bug::SkipRecords, &["no gap"]),
        (Bug::ForgetOffsets, &["an offset survives"]),
        (Bug::FeedTwice, &["stored once"]),
        (Bug::TrimUnfed, &["nothing lost"]),
    ] {
        PLANTED.set(Some(bug));
        let is_caught = |seed| nemesis::run(seed, false).is_err_and(|violation| promises.contains(&violation.promise));
        assert!((0..400).any(is_caught), "{bug:?} went unnoticed");
    }
}

#[test]
fn the_checker_catches_each_kind_of_false_history() {
    let good = nemesis::run(3, false).unwrap().history;
    let acked = |history: &History, queue| {
        let is_acked = |received: &fabriq_sim::history::Received| {
            received.queue == queue
                && received.ack.is_some_and(|(_, outcome)| outcome == Outcome::Confirmed)
                && history.sent[received.token].outcome == Outcome::Confirmed
        };
        history.received.iter().position(is_acked).unwrap()
    };
    let plain = acked(&good, "plain");
    let keyed = acked(&good, "keyed");
    let result = acked(&good, "results");
    let token = good.received[plain].token;
    let again = |history: &mut History, place: usize, later: u64| {
        let copy = history.received[place].clone();
        history.received.push(fabriq_sim::history::Received { lease: copy.lease + later, ..copy });
    };
    type Forgery<'a> = &'a dyn Fn(&mut History);
    let forgeries: [(&str, Forgery); 10] = [
        ("nothing lost", &|history| history.received.retain(|received| received.token != token)),
        ("finished once", &|history| again(history, plain, 1)),
        ("held by one", &|history| again(history, plain, 0)),
        ("stored once", &|history| history.received[plain].id = good.received[keyed].id),
        ("a failure never takes effect", &|history| history.sent[token].outcome = Outcome::Failed),
        ("only what was sent", &|history| history.received[plain].token = usize::MAX),
        ("never early", &|history| history.sent[token].not_before += secs(1000)),
        ("three hops", &|history| history.received[plain].hops = 4),
        ("effects once", &|history| history.sent[token].input = good.sent[good.received[result].token].input),
        ("order by key", &|history| {
            history
                .received
                .iter_mut()
                .filter_map(|received| received.ack.as_mut())
                .for_each(|ack| ack.0 += secs(1000));
        }),
    ];
    for (promise, forge) in forgeries {
        let mut history = good.clone();
        forge(&mut history);
        assert_eq!(history.check_safety().and_then(|()| history.check_finished()).unwrap_err().promise, promise);
    }
}
