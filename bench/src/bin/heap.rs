//! Heap bytes for each entry. A program of its own, because counting slows the allocator.

use std::alloc::System;

use cap::Cap;
use seawall_bench::report::{self, figure};
use seawall_bench::subjects::{self, Subject, Visitor};
use seawall_bench::workload::scatter;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

/// At the last size the table has just doubled, which is the worst case.
const CAPACITIES: [usize; 4] = [10_000, 1_000_000, 1 << 20, 1_250_000];

struct Meter {
    capacity: usize,
    results: Vec<(&'static str, f64)>,
}

impl Visitor<u64, u64> for Meter {
    /// Three times the capacity is inserted, so that the policy's history is full.
    fn visit<S: Subject<u64, u64>>(&mut self, name: &'static str, make: impl FnOnce() -> S) {
        let keys = (0..3 * self.capacity as u64).map(scatter);
        let before = HEAP.allocated();
        let cache = make();
        keys.clone().for_each(|key| cache.insert(key, key));
        cache.settle();
        let bytes = HEAP.allocated().saturating_sub(before);
        let entries = keys.filter(|key| cache.get(key).is_some()).count();
        self.results.push((name, bytes as f64 / entries as f64));
    }
}

fn main() {
    report::header(
        ["Heap bytes an entry".to_owned()]
            .into_iter()
            .chain(CAPACITIES.map(|size| size.to_string())),
    );
    for (timed, suffix) in [(false, ""), (true, ", with a TTL")] {
        let columns = CAPACITIES.map(|capacity| {
            let mut meter = Meter { capacity, results: Vec::new() };
            subjects::each(capacity, timed, &mut meter);
            meter.results
        });
        for (index, (name, _)) in columns[0].iter().enumerate() {
            let cells = columns.iter().map(|column| figure(column[index].1));
            report::row([format!("{name}{suffix}")].into_iter().chain(cells));
        }
    }
}
