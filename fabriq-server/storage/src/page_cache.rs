//! Which segments the system need not keep in its page cache.
//!
//! A backlog would else fill all free memory, mostly with followers' copies that nobody reads. Finding and clearing those pages
//! can cost more than the writes do.

use std::collections::VecDeque;

use crate::SegmentId;

/// So many of the newest settled segments stay, for consumers that are a little behind.
const KEPT_SEGMENTS: usize = 12;

#[derive(Default)]
pub struct PageCache {
    /// The oldest first.
    kept: VecDeque<SegmentId>,
    unwanted: Vec<SegmentId>,
}

impl PageCache {
    pub fn settled(&mut self, segment: SegmentId) {
        self.kept.push_back(segment);
        if self.kept.len() > KEPT_SEGMENTS {
            self.unwanted.extend(self.kept.pop_front());
        }
    }

    /// One that was kept stays, since it is soon written over. Any other has the pages that were read to drain it.
    pub fn emptied(&mut self, segment: SegmentId) {
        match self.kept.iter().position(|&kept| kept == segment) {
            Some(position) => drop(self.kept.remove(position)),
            None => self.unwanted.push(segment),
        }
    }

    pub fn take_unwanted(&mut self) -> Vec<SegmentId> {
        std::mem::take(&mut self.unwanted)
    }
}

#[test]
fn a_queue_that_keeps_up_loses_no_pages_and_a_backlog_keeps_only_its_newest() {
    let mut cache = PageCache::default();
    for segment in 0..100 {
        cache.settled(segment);
        cache.emptied(segment);
    }
    assert!(cache.take_unwanted().is_empty());
    (0..KEPT_SEGMENTS as SegmentId + 2).for_each(|segment| cache.settled(segment));
    assert_eq!(cache.take_unwanted(), [0, 1]);
    (0..3).for_each(|segment| cache.emptied(segment));
    assert_eq!(cache.take_unwanted(), [0, 1]);
}
