//! Throughput tables, with Seawall's ratio to its peers.

use std::collections::BTreeMap;
use std::sync::Arc;

use seawall_bench::report::{self, figure};
use seawall_bench::subjects::Item;
use seawall_bench::workload::{Computed, Keys, Mix, Workload, scatter};

const STANDARD_SKEW: f64 = 0.99;

#[derive(clap::Args)]
pub struct Options {
    /// Give every entry a time-to-live
    #[arg(long)]
    ttl: bool,
    /// Turns for each cache; the median is reported
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Run only these mixes
    #[arg(long, value_delimiter = ',')]
    mix: Vec<Mix>,
    /// Run only the key sets whose name contains this
    #[arg(long, default_value = "")]
    keys: String,
    /// Leave out these peers
    #[arg(long, value_delimiter = ',')]
    without: Vec<String>,
}

pub fn standard(options: Options) {
    let mut table = Table::new(options);
    table.add("32k `u64`", || Workload::new(Computed(scatter), 32_768, STANDARD_SKEW, 1u64));
    table.add("2M `u64`", || Workload::new(Computed(scatter), 2_000_000, STANDARD_SKEW, 1u64));
    let names =
        |count| (0..count).map(|id| format!("user:{:016x}:name", scatter(id))).collect::<Vec<_>>();
    table.add("200k strings", || Workload::new(names(200_000), 200_000, STANDARD_SKEW, 1u64));
    table.finish();
}

pub fn untuned(options: Options) {
    let mut table = Table::new(options);
    table.add("1k consecutive `u32`, Zipf 0.8", || {
        Workload::new(Computed(|id| id as u32), 1000, 0.8, 1u32)
    });
    let uuid = |id| u128::from(scatter(id)) << 64 | u128::from(scatter(!id));
    table.add("500k `u128` → 64 bytes, uniform", || {
        Workload::new(Computed(uuid), 500_000, 0.0, [1u64; 8])
    });
    let urls = || {
        (0..50_000)
            .map(|id| format!("https://shop.example/{}?id={id}", "category/".repeat(id % 20)))
            .collect::<Vec<_>>()
    };
    table.add("50k URLs → `String`, Zipf 0.7", || {
        Workload::new(urls(), 50_000, 0.7, "x".repeat(200))
    });
    let pair = |id| (id as u32 % 100, id << 12);
    table.add("300k pairs → one `Arc`, Zipf 1.2", || {
        Workload::new(Computed(pair), 300_000, 1.2, Arc::new(1u64))
    });
    table.finish();
}

pub fn scale(options: Options) {
    let mut table = Table::new(options);
    for (name, keys) in [("10k", 10_000), ("100k", 100_000), ("1M", 1_000_000), ("10M", 10_000_000)]
    {
        table.add(name, || Workload::new(Computed(scatter), keys, STANDARD_SKEW, 1u64));
    }
    table.finish();
}

struct Table {
    options: Options,
    /// Seawall's ratio in each cell, by mix and by whom it is compared with.
    ratios: BTreeMap<(String, &'static str), Vec<f64>>,
}

impl Table {
    fn new(options: Options) -> Self {
        println!("Million operations a second, at 1 thread / 2 threads.");
        Self { options, ratios: BTreeMap::new() }
    }

    fn add<S: Keys, V: Item>(&mut self, name: &str, workload: impl FnOnce() -> Workload<S, V>) {
        let Options { ttl, rounds, mix: mixes, keys, without } = &self.options;
        if !name.contains(keys) {
            return;
        }
        let workload = workload();
        let include =
            |cache: &str| cache == "Seawall" || !without.iter().any(|peer| cache.starts_with(peer));
        for mix in Mix::ALL.into_iter().filter(|mix| mixes.is_empty() || mixes.contains(mix)) {
            let results = workload.race(mix, *ttl, usize::from(*rounds), &include);
            if self.ratios.is_empty() {
                report::header(
                    ["Keys, mix"]
                        .into_iter()
                        .chain(results.iter().map(|result| result.0))
                        .chain(["Ratio to fastest"]),
                );
            }
            let (mix, own, peers) =
                (format!("{mix:?}").to_lowercase(), results[0].1, &results[1..]);
            let fastest =
                [0, 1].map(|threads| peers.iter().map(|peer| peer.1[threads]).fold(0.0, f64::max));
            let ratios = |peer: [f64; 2]| [own[0] / peer[0], own[1] / peer[1]];
            let moka = peers.iter().copied().filter(|peer| peer.0 == "moka");
            for (peer, rates) in [("the fastest peer", fastest)].into_iter().chain(moka) {
                self.ratios.entry((mix.clone(), peer)).or_default().extend(ratios(rates));
            }
            let cells = results.iter().map(|result| result.1).chain([ratios(fastest)]);
            let cells = cells.map(|pair| pair.map(figure).join(" / "));
            report::row([format!("{name}, {mix}")].into_iter().chain(cells));
        }
    }

    fn finish(self) {
        println!();
        for ((mix, peer), ratios) in &self.ratios {
            println!("- {mix}, against {peer}: {}", report::summary(ratios));
        }
        let to_moka = self.ratios.iter().filter(|((_, peer), _)| *peer == "moka");
        let to_moka: Vec<_> = to_moka.flat_map(|(_, ratios)| ratios).copied().collect();
        if !to_moka.is_empty() {
            println!("- all cells, against moka: {}", report::summary(&to_moka));
        }
    }
}
