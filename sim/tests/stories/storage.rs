//! The log by itself, under kills and power cuts.

use fabriq_core::store::{Disk, Write};
use fabriq_sim::{
    disk::{GEOMETRY, ModelDisk, trial},
    sized,
};

/// Puts or deletes the entry whose key ends with this number.
fn write(disk: &ModelDisk, index: u32, value: Option<Vec<u8>>) {
    let key = format!("lentry {index:08}").into_bytes();
    disk.write(&Write { rows: [(key, value.map(Into::into))].into(), ..Write::default() });
}

#[test]
fn damage_before_the_last_record_is_found_without_a_watermark_unless_it_harms_nothing() {
    // The longer ones give each record a segment of its own.
    for padding in [0, GEOMETRY.segment_bytes as usize] {
        for (harmed, is_found) in [("body 1", true), ("entry 00000001", true), ("body 0", false)] {
            let disk = ModelDisk::default();
            for index in 0..3 {
                write(&disk, index, Some([format!("body {index}").into_bytes(), vec![0; padding]].concat()));
            }
            write(&disk, 0, None);
            assert_eq!(disk.check_with_damage_to(harmed.as_bytes()).is_err(), is_found, "{harmed}, {padding}");
        }
    }
}

#[test]
fn compaction_does_not_fill_the_disk_while_a_view_keeps_the_originals() {
    let disk = ModelDisk::default();
    (0..2000).for_each(|index| write(&disk, index, Some(vec![1; 500])));
    (0..2000).step_by(2).for_each(|index| write(&disk, index, None));
    let view = disk.freeze();
    let before = disk.file_bytes();
    (0..200).for_each(|_| disk.tidy(true));
    assert!(disk.file_bytes() < before + 3 * GEOMETRY.segment_bytes as usize);
    drop(view);
    (0..200).for_each(|_| disk.tidy(true));
    assert!(disk.file_bytes() < before * 2 / 3);
}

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
