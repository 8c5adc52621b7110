//! The times between a backup and the start of the cluster that was restored from it. No message ages in them.

use fabriq_protocol::{Micros, archived, records};

records! { 145 => Outages }

archived! {
    #[derive(Default)]
    pub struct Outages {
        /// From when to when, the earliest first.
        spans: Vec<(Micros, Micros)>,
    }
}

impl Outages {
    pub fn add(&mut self, from: Micros, to: Micros) {
        self.spans.push((from, to));
    }

    /// When a retention that began at `start` ends.
    pub fn end_of(&self, start: Micros, retention: Micros) -> Micros {
        let mut end = start.saturating_add(retention);
        for &(from, to) in &self.spans {
            if start < to && from < end {
                end = end.saturating_add(to - from.max(start));
            }
        }
        end
    }
}

#[test]
fn only_the_time_outside_outages_counts() {
    let outages = Outages { spans: vec![(100, 200), (210, 300)] };
    let ends = [(50, 50), (50, 55), (50, 70), (150, 5), (205, 10), (300, 10)];
    assert_eq!(ends.map(|(start, retention)| outages.end_of(start, retention)), [100, 205, 310, 205, 305, 310]);
}
