//! The storm drill: four copies of a service on PostgreSQL and Redis, put through each hazard in turn.

mod plot;
mod service;
mod traffic;

use std::path::Path;

use seawall_bench::report::{self, percentiles};
use seawall_testing::{Engine, Server, SqlServer};

pub use self::service::Service;
use self::service::{Copy, Stack};
use self::traffic::{Outcome, PHASES};

const COPIES: usize = 4;

pub fn run(plot: &Path) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut outcomes: Vec<(Stack, Outcome)> = Vec::new();
    for stack in Stack::ALL {
        let (database, redis) = (SqlServer::start(Engine::Postgres), Server::redis());
        let copies = (0..COPIES).map(|_| Copy::start(stack, &database.url(), &redis.url()));
        let copies = copies.collect::<anyhow::Result<Vec<_>>>()?;
        let urls = copies.iter().map(|copy| copy.url.clone()).collect();
        outcomes.push((stack, runtime.block_on(traffic::run(urls, &redis))?));
    }
    report::header([
        "Phase",
        "Stack",
        "Reads",
        "Product queries",
        "Stale",
        "Failed",
        "Median ms",
        "99th percentile",
        "Slowest",
    ]);
    for (index, phase) in PHASES.iter().enumerate() {
        for (stack, outcome) in &outcomes {
            let tally = &outcome.phases[index];
            let counts = [tally.times.len() as u64, tally.queries, tally.stale, tally.failed]
                .map(|count| count.to_string());
            let times = percentiles(tally.times.clone(), [0.5, 0.99, 1.0]);
            report::row(
                [phase.name, stack.name()].map(String::from).into_iter().chain(counts).chain(times),
            );
        }
    }
    plot::draw(plot, &outcomes)
}
