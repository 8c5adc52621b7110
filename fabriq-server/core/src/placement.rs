//! Where each shard's replicas and leader belong.
//!
//! The hash ring gives each shard an order of preference. With few shards that alone is uneven, so the plan starts from
//! the placement that stands and moves only what it must to bring every node within one replica and one leader.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    hash::{Hash, Hasher},
};

use fabriq_protocol::{NodeId, reply::Member};
use hashring::HashRing;

const CATALOG_VOTERS_MIN: usize = 3;
const CATALOG_VOTERS_MAX: usize = 5;
const POINTS_PER_NODE: u64 = 32;

/// A point on the ring. Hashed as fixed-width bytes, since a derived `Hash` may differ between compilers.
#[derive(Debug, Clone, Copy)]
struct Point(NodeId, u64);

impl Hash for Point {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&[self.0.to_le_bytes(), self.1.to_le_bytes()].concat());
    }
}

/// The voters of each shard, its leader first, and then the voters of the catalog. `current` has the same form.
pub fn plan(members: &[Member], current: &[Vec<NodeId>], copies: usize) -> Vec<Vec<NodeId>> {
    let staying: Vec<&Member> = members.iter().filter(|member| !member.leaving).collect();
    let (catalog, shards) = current.split_last().expect("the catalog is always placed");
    let mut planner = Planner::new(&staying, shards);
    planner.fill(copies.min(staying.len()));
    while planner.even_out_replicas() {}
    while planner.even_out_leaders() {}
    let catalog = planner.catalog_voters(catalog, copies);
    planner.sets.push(catalog);
    planner.sets
}

struct Planner<'a> {
    current: &'a [Vec<NodeId>],
    /// A node with no zone is a zone by itself.
    zones: BTreeMap<NodeId, (&'a str, NodeId)>,
    /// How many nodes each zone has.
    zone_sizes: Vec<usize>,
    preferences: Vec<Vec<NodeId>>,
    sets: Vec<Vec<NodeId>>,
}

impl<'a> Planner<'a> {
    fn new(members: &[&'a Member], current: &'a [Vec<NodeId>]) -> Self {
        let zone = |member: &'a Member| (member.zone.as_str(), if member.zone.is_empty() { member.id } else { 0 });
        let zones: BTreeMap<_, _> = members.iter().map(|member| (member.id, zone(member))).collect();
        let mut sorted: Vec<_> = zones.values().collect();
        sorted.sort_unstable();
        let zone_sizes = sorted.chunk_by(PartialEq::eq).map(<[_]>::len).collect();
        let mut ring = HashRing::new();
        ring.batch_add(zones.keys().flat_map(|&node| (0..POINTS_PER_NODE).map(move |i| Point(node, i))).collect());
        let preference = |shard: usize| {
            let mut walk = ring.get_with_replicas(&Point(0, shard as u64), ring.len() - 1).unwrap_or_default();
            let mut seen = BTreeSet::new();
            walk.retain(|point| seen.insert(point.0));
            walk.into_iter().map(|point| point.0).collect()
        };
        Self { current, zones, zone_sizes, preferences: (0..current.len()).map(preference).collect(), sets: Vec::new() }
    }

    /// The most members of a set of this size that one zone must take.
    fn zone_share(&self, size: usize) -> usize {
        let room = |share: usize| self.zone_sizes.iter().take(size).map(|nodes| share.min(*nodes)).sum::<usize>();
        (1..size).find(|share| room(*share) >= size).unwrap_or(size)
    }

    /// Whether `node` may join the others in a set that is to have `size` members.
    fn fits(&self, node: NodeId, others: impl Iterator<Item = NodeId> + Clone, size: usize) -> bool {
        let Some(zone) = self.zones.get(&node) else { return false };
        let neighbours = others.clone().filter(|other| self.zones[other] == *zone).count();
        others.clone().all(|other| other != node) && neighbours < self.zone_share(size)
    }

    fn loads(&self, of: impl Fn(&[NodeId]) -> &[NodeId]) -> BTreeMap<NodeId, usize> {
        let mut loads: BTreeMap<NodeId, usize> = self.zones.keys().map(|&node| (node, 0)).collect();
        self.sets.iter().flat_map(|set| of(set)).for_each(|node| *loads.entry(*node).or_default() += 1);
        loads
    }

    fn keep(&self, current: &[NodeId], size: usize) -> Vec<NodeId> {
        let mut set = Vec::new();
        for &node in current {
            if set.len() < size && self.fits(node, set.iter().copied(), size) {
                set.push(node);
            }
        }
        set
    }

    /// Keeps the replicas that may stay, and gives each gap to the emptiest node that fits.
    fn fill(&mut self, copies: usize) {
        self.sets = self.current.iter().map(|current| self.keep(current, copies)).collect();
        let mut loads = self.loads(|set| set);
        for shard in 0..self.sets.len() {
            while self.sets[shard].len() < copies {
                let set = &self.sets[shard];
                let fitting =
                    self.preferences[shard].iter().filter(|&&node| self.fits(node, set.iter().copied(), copies));
                let node = *fitting.min_by_key(|node| loads[node]).expect("there are as many nodes as copies");
                self.sets[shard].push(node);
                *loads.entry(node).or_default() += 1;
            }
        }
    }

    /// Moves one replica from a fuller node to an emptier one, if any can move.
    fn even_out_replicas(&mut self) -> bool {
        let mut nodes: Vec<(usize, NodeId)> =
            self.loads(|set| set).into_iter().map(|(node, load)| (load, node)).collect();
        nodes.sort_unstable();
        for &(low, to) in &nodes {
            for &(_, from) in nodes.iter().rev().take_while(|(high, _)| *high > low + 1) {
                let movable = (0..self.sets.len()).filter(|&shard| {
                    let set = &self.sets[shard];
                    set.contains(&from) && self.fits(to, set.iter().copied().filter(|&node| node != from), set.len())
                });
                // Cheapest is a replica that has not been copied yet; then one that does not lead; then the ring's choice.
                let cost = |&shard: &usize| {
                    let preference = self.preferences[shard].iter().position(|&node| node == to);
                    (self.current[shard].contains(&from), self.sets[shard][0] == from, preference)
                };
                if let Some(shard) = movable.min_by_key(cost) {
                    self.sets[shard].retain(|&node| node != from);
                    self.sets[shard].push(to);
                    return true;
                }
            }
        }
        false
    }

    /// Passes one leadership from a fuller node to an emptier one, through others where they share no shard.
    fn even_out_leaders(&mut self) -> bool {
        let loads = self.loads(|set| &set[..1]);
        let least = loads.values().copied().min().unwrap_or(0);
        let mut fuller: Vec<NodeId> = loads.keys().copied().filter(|node| loads[node] > least + 1).collect();
        fuller.sort_by_key(|node| std::cmp::Reverse(loads[node]));
        for start in fuller {
            let mut reached_by: BTreeMap<NodeId, usize> = BTreeMap::new();
            let mut frontier = VecDeque::from([start]);
            while let Some(mut node) = frontier.pop_front() {
                if loads[&node] + 1 < loads[&start] {
                    while let Some(&shard) = reached_by.get(&node) {
                        let set = &mut self.sets[shard];
                        let at = set.iter().position(|&member| member == node).expect("it was reached by this shard");
                        node = set[0];
                        set.swap(0, at);
                    }
                    return true;
                }
                for (shard, set) in self.sets.iter().enumerate().filter(|(_, set)| set[0] == node) {
                    for &next in set.iter().filter(|&&next| next != start) {
                        reached_by.entry(next).or_insert_with(|| {
                            frontier.push_back(next);
                            shard
                        });
                    }
                }
            }
        }
        false
    }

    /// The catalog survives whatever the shards do. It has five voters wherever those spread evenly over the zones.
    fn catalog_voters(&self, current: &[NodeId], copies: usize) -> Vec<NodeId> {
        let candidates: Vec<NodeId> = current.iter().chain(self.zones.keys()).copied().collect();
        let is_even = self.zone_share(CATALOG_VOTERS_MAX) == CATALOG_VOTERS_MAX.div_ceil(self.zone_sizes.len());
        let has_five = self.zones.len() >= CATALOG_VOTERS_MAX && (is_even || copies >= CATALOG_VOTERS_MAX);
        self.keep(&candidates, if has_five { CATALOG_VOTERS_MAX } else { CATALOG_VOTERS_MIN.min(self.zones.len()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(zones: &[&str], rng: &mut fastrand::Rng) -> Vec<Member> {
        let member =
            |zone: &&str| Member { id: rng.u64(1..), address: String::new(), zone: zone.to_string(), leaving: false };
        zones.iter().map(member).collect()
    }

    fn spread(members: &[Member], placement: &[Vec<NodeId>], places: usize) -> usize {
        let shards = &placement[..placement.len() - 1];
        let load =
            |member: &Member| shards.iter().filter(|set| set.iter().take(places).any(|&id| id == member.id)).count();
        members.iter().map(load).max().unwrap() - members.iter().map(load).min().unwrap()
    }

    fn copied(before: &[Vec<NodeId>], after: &[Vec<NodeId>]) -> usize {
        let sets = before.iter().zip(after).take(before.len() - 1);
        sets.map(|(before, after)| after.iter().filter(|node| !before.contains(node)).count()).sum()
    }

    #[test]
    fn growing_and_shrinking_stay_even_and_copy_next_to_nothing_extra() {
        for seed in 0..40 {
            let all = members(&[""; 9], &mut fastrand::Rng::with_seed(seed));
            let mut placement = vec![vec![all[0].id]; 33];
            let mut size = 1;
            for next in [3, 5, 3, 4, 9, 8, 5, 2] {
                let after = plan(&all[..next], &placement, 3);
                assert!(spread(&all[..next], &after, 3) <= 1 && spread(&all[..next], &after, 1) <= 1, "seed {seed}");
                let on = |sets: &[Vec<NodeId>], nodes: &[Member]| {
                    sets[..32].iter().flatten().filter(|&&id| nodes.iter().any(|node| node.id == id)).count()
                };
                let least = if next > size { on(&after, &all[size..next]) } else { on(&placement, &all[next..size]) };
                assert!(copied(&placement, &after) <= least + 2, "seed {seed}, {size} to {next}");
                assert_eq!(plan(&all[..next], &after, 3), after, "a plan is stable");
                (placement, size) = (after, next);
            }
        }
    }

    #[test]
    fn a_change_of_copies_stays_even_and_spreads_over_uneven_zones() {
        for (zones, share) in [(&[""; 7][..], 1), (&["a", "a", "b", "b", "c", "c"], 2), (&["a", "a", "a", "b", "c"], 3)]
        {
            let all = members(zones, &mut fastrand::Rng::with_seed(1));
            let three = plan(&all, &vec![vec![all[0].id]; 33], 3);
            let five = plan(&all, &three, 5);
            for set in &five {
                let in_a = all.iter().filter(|member| set.contains(&member.id) && member.zone == "a").count();
                assert!(set.iter().collect::<BTreeSet<_>>().len() == 5 && in_a <= share, "{zones:?}");
            }
            let one = plan(&all, &five, 1);
            assert!(one[..32].iter().all(|set| set.len() == 1) && one[32].len() >= 3);
            assert!(spread(&all, &five, 5) <= 1 && spread(&all, &one, 1) <= 1, "{zones:?}");
        }
    }

    #[test]
    fn replicas_are_in_different_zones() {
        for zones in [&["a", "a", "b", "b", "c", "c"][..], &["a", "a", "a", "b", "c"], &["a", "a", "a", "b"]] {
            let all = members(zones, &mut fastrand::Rng::with_seed(1));
            let placement =
                (1..=all.len()).fold(vec![vec![all[0].id]; 33], |current, size| plan(&all[..size], &current, 3));
            let distinct = |zones: Vec<&str>| zones.into_iter().collect::<BTreeSet<_>>().len();
            assert_eq!(placement[32].len() % 2, 1, "the catalog has an odd number of voters");
            for set in &placement[..32] {
                let used = all.iter().filter(|member| set.contains(&member.id)).map(|member| member.zone.as_str());
                assert_eq!((set.len(), distinct(used.collect())), (3, distinct(zones.to_vec())));
            }
        }
    }
}
