//! The requests. They go out on a fixed, seeded schedule, whether or not earlier ones have been answered.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{Method, Request, StatusCode};
use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use seawall_bench::workload::zipf;
use seawall_testing::Server;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

/// So that what the cold start loads expires in its own phase, and not again before the end.
pub const TTL_SECS: u64 = 22;
pub const DB_LATENCY_MS: u32 = 40;
/// A read is stale if a newer version's write had returned this long before it began.
const BOUND: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(10);
const TICKS_PER_SECOND: u64 = 100;
const SAMPLE: Duration = Duration::from_millis(500);
/// Steady traffic is this many reads each tick, Zipf 0.99 over the hot products.
const READS_PER_TICK: usize = 15;
/// The first of the ids that do not exist.
const ABSENT: i64 = 1_000_000;
const HOT: usize = 1000;
/// The hot products that are written, whatever their rank.
const WRITTEN: usize = 100;

pub struct Phase {
    pub name: &'static str,
    pub seconds: u64,
    hazard: Hazard,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Hazard {
    /// For its first two seconds, every hot product is also read once.
    ColdStart,
    /// Each second, 400 reads at once of a product that has never been read.
    Stampede,
    /// 1,500 more reads a second, each of a different id that does not exist.
    AbsentIds,
    /// Ten pairs of writes a second, 30 ms apart, and a read in between.
    RacingWrites,
    /// What the cold start loaded expires.
    Expiry,
    /// Redis is paused for three seconds, and the writes go on.
    Outage,
}

pub const PHASES: [Phase; 6] = [
    Phase { name: "Cold start", seconds: 4, hazard: Hazard::ColdStart },
    Phase { name: "Stampede", seconds: 5, hazard: Hazard::Stampede },
    Phase { name: "Absent ids", seconds: 5, hazard: Hazard::AbsentIds },
    Phase { name: "Racing writes", seconds: 5, hazard: Hazard::RacingWrites },
    Phase { name: "Mass expiry", seconds: 8, hazard: Hazard::Expiry },
    Phase { name: "Redis outage", seconds: 7, hazard: Hazard::Outage },
];

#[derive(Default)]
pub struct Tally {
    pub times: Vec<Duration>,
    pub queries: u64,
    pub stale: u64,
    pub failed: u64,
}

#[derive(Default)]
pub struct Outcome {
    pub phases: [Tally; PHASES.len()],
    /// Seconds from the start, and database queries a second.
    pub load: Vec<(f64, f64)>,
}

struct Fleet {
    client: Client<HttpConnector, Full<Bytes>>,
    urls: Vec<String>,
    /// Each product's versions, with when their writes returned.
    writes: Mutex<HashMap<i64, Vec<(u64, Instant)>>>,
    outcome: Mutex<Outcome>,
}

impl Fleet {
    async fn call(&self, copy: usize, method: Method, path: &str) -> anyhow::Result<Value> {
        let body =
            if method == Method::PUT { r#"{ "name": "New", "price_cents": 1 }"# } else { "" };
        let request = Request::builder().method(method).uri(format!("{}{path}", self.urls[copy]));
        let response = self
            .client
            .request(request.header("content-type", "application/json").body(body.into())?)
            .await?;
        anyhow::ensure!(matches!(response.status(), StatusCode::OK | StatusCode::NOT_FOUND));
        Ok(serde_json::from_slice(&response.into_body().collect().await?.to_bytes())
            .unwrap_or_default())
    }

    /// Its time counts from `began`, when it was due.
    async fn send(
        self: Arc<Self>,
        phase: usize,
        copy: usize,
        method: Method,
        id: i64,
        began: Instant,
    ) {
        let is_write = method == Method::PUT;
        let answer = self.call(copy, method, &format!("/products/{id}")).await;
        let version = answer.as_ref().ok().and_then(|product| product["version"].as_u64());
        let (mut writes, mut outcome) = (self.writes.lock().unwrap(), self.outcome.lock().unwrap());
        let tally = &mut outcome.phases[phase];
        tally.failed += u64::from(answer.is_err() || version.is_some() != (id < ABSENT));
        if is_write {
            return writes
                .entry(id)
                .or_default()
                .extend(version.map(|version| (version, Instant::now())));
        }
        let is_missed = |&(newer, returned): &(u64, Instant)| {
            version.is_some_and(|seen| seen < newer) && returned + BOUND < began
        };
        tally.stale +=
            u64::from(writes.get(&id).is_some_and(|writes| writes.iter().any(is_missed)));
        tally.times.push(began.elapsed());
    }

    /// Follows the load on the database, until the last phase ends.
    async fn sample(self: Arc<Self>, began: Instant) -> anyhow::Result<()> {
        let (mut due, mut then, mut before) = (began, began, 0);
        for (index, phase) in PHASES.iter().enumerate() {
            for _ in 0..Duration::from_secs(phase.seconds).div_duration_f64(SAMPLE) as u32 {
                due += SAMPLE;
                sleep_until(due).await;
                let (total, now) = (self.queries().await?, Instant::now());
                let mut outcome = self.outcome.lock().unwrap();
                outcome.phases[index].queries += total - before;
                outcome.load.push((
                    (now - began).as_secs_f64(),
                    (total - before) as f64 / (now - then).as_secs_f64(),
                ));
                (then, before) = (now, total);
            }
        }
        Ok(())
    }

    async fn queries(&self) -> anyhow::Result<u64> {
        let stats =
            try_join_all((0..self.urls.len()).map(|copy| self.call(copy, Method::GET, "/stats")))
                .await?;
        Ok(stats.iter().filter_map(|stats| stats["db_queries"].as_u64()).sum())
    }
}

impl Hazard {
    /// Its requests at one tick of its phase.
    fn requests(self, phase: usize, tick: u64) -> Vec<(Method, i64)> {
        let (read, number) = (|id| (Method::GET, id), tick as i64);
        match self {
            Self::ColdStart if tick < 200 => (1..=5).map(|step| read(number * 5 + step)).collect(),
            Self::Stampede if tick % TICKS_PER_SECOND == 50 => vec![read(5000 + number); 400],
            Self::AbsentIds => (0..15).map(|step| read(ABSENT + number * 15 + step)).collect(),
            Self::RacingWrites | Self::Outage if tick < 400 => {
                let id = 1 + (phase as i64 * 40 + number / 10) % WRITTEN as i64;
                match tick % 10 {
                    0 | 3 => vec![(Method::PUT, id)],
                    2 => vec![read(id)],
                    _ => Vec::new(),
                }
            }
            _ => Vec::new(),
        }
    }
}

pub async fn run(urls: Vec<String>, redis: &Server) -> anyhow::Result<Outcome> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let fleet =
        Arc::new(Fleet { client, urls, writes: Mutex::default(), outcome: Mutex::default() });
    let (steady, mut random) = (zipf(HOT, 0.99, 1 << 16), fastrand::Rng::with_seed(1));
    let mut steady = steady.iter().cycle().map(|&id| (Method::GET, i64::from(id) + 1));
    let (began, mut requests, mut ticks) = (Instant::now(), JoinSet::new(), 0);
    let sampler = tokio::spawn(Arc::clone(&fleet).sample(began));
    for (index, phase) in PHASES.iter().enumerate() {
        for tick in 0..phase.seconds * TICKS_PER_SECOND {
            match (phase.hazard, tick) {
                (Hazard::Outage, 100) => redis.pause(),
                (Hazard::Outage, 400) => redis.resume(),
                _ => {}
            }
            for (method, id) in
                steady.by_ref().take(READS_PER_TICK).chain(phase.hazard.requests(index, tick))
            {
                requests.spawn(Arc::clone(&fleet).send(
                    index,
                    random.usize(..fleet.urls.len()),
                    method,
                    id,
                    began + TICK * ticks,
                ));
            }
            ticks += 1;
            sleep_until(began + TICK * ticks).await;
        }
    }
    requests.join_all().await;
    sampler.await??;
    Ok(std::mem::take(&mut *fleet.outcome.lock().unwrap()))
}
