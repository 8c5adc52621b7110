//! Holds a storage to an ordered map, under random writes and crashes.

use fabriq_core::store::{Disk, Write, keys};
use fastrand::Rng;

use super::{Crash, GEOMETRY, ModelDisk, ModelRows};

/// Every write of a trial sets this row, so that it can be seen whether a crash has kept the write.
const COUNTER: &[u8] = b"r";

fn key(space: u8, rng: &mut Rng) -> Vec<u8> {
    [&[space, 0, rng.u8(..2), 0, 0, 0, 1][..], &rng.u64(..40).to_be_bytes()].concat()
}

fn space(rng: &mut Rng) -> u8 {
    [keys::LOG, keys::LOG, b's'][rng.usize(..3)]
}

fn range(rng: &mut Rng) -> (Vec<u8>, Vec<u8>) {
    let space = space(rng);
    let mut bounds = [key(space, rng), key(space, rng)];
    bounds.iter_mut().for_each(|bound| bound.truncate([1, 7, 15, 15][rng.usize(..4)]));
    bounds.sort();
    bounds.into()
}

pub fn random_write(rng: &mut Rng, value_bytes_max: usize) -> Write {
    let mut write = Write::default();
    write.deleted_ranges.extend((rng.u8(..40) == 0).then(|| range(rng)));
    for _ in 0..rng.u8(..6) {
        let mut value = vec![0; [0, 20, rng.usize(..value_bytes_max)][rng.usize(..3)]];
        rng.fill(&mut value);
        write.rows.insert(key(space(rng), rng), (rng.u8(..3) > 0).then(|| value.into()));
    }
    write
}

fn rows(disk: &dyn Disk, (from, to): &(Vec<u8>, Vec<u8>), limit: usize) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut rows = Vec::new();
    disk.scan(from, to, &mut |key, value| {
        rows.push((key.to_vec(), value.to_vec()));
        rows.len() < limit
    });
    rows
}

/// Compares one random scan and one random row.
pub fn assert_alike(disk: &dyn Disk, model: &dyn Disk, rng: &mut Rng) {
    let range = range(rng);
    let limit = rng.usize(1..20);
    assert!(rows(disk, &range, limit) == rows(model, &range, limit), "the rows of {range:?} differ");
    let key = key(space(rng), rng);
    assert!(disk.get(&key) == model.get(&key), "the row {key:?} differs");
}

fn assert_equal(disk: &dyn Disk, model: &dyn Disk) {
    for space in [keys::LOG, b'r', b's'] {
        let all = (vec![space], vec![space + 1]);
        assert!(rows(disk, &all, usize::MAX) == rows(model, &all, usize::MAX), "a crash has changed the rows");
    }
}

/// Panics unless each crash keeps all that was written or read before it, and all or nothing of the write that it cuts.
pub fn run(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let disk = ModelDisk::default();
    let model = ModelRows::default();
    let value_bytes_max = [200, 4000, 40_000][rng.usize(..3)];
    let mut views = Vec::new();
    for step in 0..600u32 {
        let mut write = random_write(rng, value_bytes_max);
        write.rows.insert(COUNTER.to_vec(), Some(step.to_le_bytes().to_vec().into()));
        match rng.u8(..40) {
            0..3 => {
                views.clear();
                disk.crash([Crash::Kill, Crash::PowerCut][rng.usize(..2)], &[&write], rng);
                if disk.get(COUNTER) == write.rows[COUNTER] {
                    model.apply(&write);
                }
                if rng.bool() {
                    disk.crash(Crash::PowerCut, &[], rng);
                }
                assert_equal(&disk, &model);
            }
            3 => views = vec![(disk.freeze(), model.freeze())],
            4..14 => (0..rng.u8(1..8)).for_each(|_| disk.tidy(rng.u8(..20) == 0)),
            _ => {
                disk.write(&write);
                model.apply(&write);
            }
        }
        assert_alike(&disk, &model, rng);
        views.iter().for_each(|(view, model)| assert_alike(&**view, &**model, rng));
    }
    views.clear();
    (0..300).for_each(|_| disk.tidy(false));
    assert_equal(&disk, &model);
    // Beside twice the entries, there may be the segment that is being written, a spare, and one being preallocated.
    let bytes_max = 2 * (disk.bytes(&[keys::LOG]) + 80 * 16) + 9 * GEOMETRY.segment_bytes as usize;
    assert!(disk.file_bytes() <= bytes_max, "{} bytes of files stay, not {bytes_max}", disk.file_bytes());
}
