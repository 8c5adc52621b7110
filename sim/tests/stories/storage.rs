//! The log by itself, under kills and power cuts.

use fabriq_sim::{disk::trial, sized};

#[test]
fn crashes_leave_the_storage_as_an_ordered_map_would_be() {
    (0..sized(100, 20_000) as u64).for_each(trial::run);
}

#[cfg(debug_assertions)]
#[test]
fn the_trial_catches_bugs_planted_in_the_storage() {
    use fabriq_core::planted::{Bug, PLANTED};
    for bug in [Bug::SkipSync, Bug::TrustPageCache, Bug::ReuseBeforeFlush] {
        PLANTED.set(Some(bug));
        assert!((0..50).any(|seed| std::panic::catch_unwind(|| trial::run(seed)).is_err()), "{bug:?} went unnoticed");
    }
}
