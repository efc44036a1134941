//! The services: the catalog itself, and the same table and routes on two other stacks.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use catalog::database::{Details, Product, Table};
use futures_util::StreamExt;
use redis::AsyncCommands;
use redis::aio::ConnectionManager;
use serde_json::{Value, json};
use sqlx::Postgres;

use super::traffic::{DB_LATENCY_MS, TTL_SECS};

const CHANNEL: &str = "invalidations";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stack {
    NoCache,
    ByHand,
    Seawall,
}

/// A service in a process of its own, which is killed when this is dropped.
pub struct Copy {
    pub url: String,
    process: Child,
}

#[derive(clap::Subcommand)]
pub enum Service {
    Catalog(catalog::Arguments),
    Rival {
        database: String,
        /// Without it there is no cache
        redis: Option<String>,
    },
}

/// Cache-aside on two tiers, as it is usually written. moka shares each instance's loads, a write deletes
/// the key and publishes that, and a Redis that fails is treated as a miss.
struct Rival {
    table: Table<Postgres>,
    tiers: Option<(moka::future::Cache<i64, Product>, ConnectionManager)>,
}

impl Stack {
    pub const ALL: [Self; 3] = [Self::NoCache, Self::ByHand, Self::Seawall];

    pub fn name(self) -> &'static str {
        match self {
            Self::NoCache => "No cache",
            Self::ByHand => "moka and redis-rs",
            Self::Seawall => "Seawall",
        }
    }
}

impl Copy {
    pub fn start(stack: Stack, database: &str, redis: &str) -> anyhow::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("service").env("TOKIO_WORKER_THREADS", "1");
        match stack {
            Stack::NoCache => command.args(["rival", database]),
            Stack::ByHand => command.args(["rival", database, redis]),
            Stack::Seawall => command
                .args([
                    "catalog",
                    "--listen",
                    "127.0.0.1:0",
                    "--database",
                    database,
                    "--shared",
                    redis,
                ])
                .args([
                    format!("--ttl-secs={TTL_SECS}"),
                    format!("--db-latency-ms={DB_LATENCY_MS}"),
                ]),
        };
        let mut copy =
            Self { url: String::new(), process: command.stdout(Stdio::piped()).spawn()? };
        let line = BufReader::new(copy.process.stdout.as_mut().context("it has no output")?)
            .lines()
            .next();
        copy.url = line.context("a service did not start")??.replace("listening on ", "");
        Ok(copy)
    }
}

impl Drop for Copy {
    fn drop(&mut self) {
        _ = (self.process.kill(), self.process.wait());
    }
}

impl Service {
    pub fn run(self) -> anyhow::Result<()> {
        tokio::runtime::Runtime::new()?.block_on(async {
            let (database, redis) = match self {
                Self::Catalog(arguments) => return catalog::run(arguments).await,
                Self::Rival { database, redis } => (database, redis),
            };
            let table = Table::open(&database, DB_LATENCY_MS).await?;
            let tiers = match redis {
                Some(url) => Some(connect_tiers(&url).await?),
                None => None,
            };
            let stats = async |State(rival): State<Arc<Rival>>| {
                Json::<Value>(json!({ "db_queries": rival.table.queries() }))
            };
            let router = Router::new()
                .route("/products/{id}", get(read).put(write))
                .route("/stats", get(stats));
            catalog::serve(
                "127.0.0.1:0",
                router.with_state(Arc::new(Rival { table, tiers })),
                std::future::pending(),
            )
            .await
        })
    }
}

async fn connect_tiers(
    url: &str,
) -> anyhow::Result<(moka::future::Cache<i64, Product>, ConnectionManager)> {
    let memory = moka::future::Cache::builder()
        .max_capacity(100_000)
        .time_to_live(Duration::from_secs(TTL_SECS))
        .build();
    let client = redis::Client::open(url)?;
    let mut subscriber = client.get_async_pubsub().await?;
    subscriber.subscribe(CHANNEL).await?;
    let listening = memory.clone();
    tokio::spawn(async move {
        while let Some(message) = subscriber.on_message().next().await {
            listening.invalidate(&message.get_payload().unwrap_or(0)).await;
        }
    });
    Ok((memory, client.get_connection_manager().await?))
}

async fn read(
    State(rival): State<Arc<Rival>>,
    Path(id): Path<i64>,
) -> Result<Json<Product>, StatusCode> {
    let query = async {
        rival
            .table
            .clone()
            .find(id)
            .await
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?
            .ok_or(StatusCode::NOT_FOUND)
    };
    let Some((memory, redis)) = &rival.tiers else { return query.await.map(Json) };
    let load = async {
        let mut redis = redis.clone();
        let shared = redis.get::<_, Vec<u8>>(id).await;
        if let Some(product) =
            shared.as_ref().ok().and_then(|bytes| rmp_serde::from_slice(bytes).ok())
        {
            return Ok(product);
        }
        let product = query.await?;
        if let (Ok(_), Ok(bytes)) = (shared, rmp_serde::to_vec_named(&product)) {
            _ = redis.set_ex::<_, _, ()>(id, bytes, TTL_SECS).await;
        }
        Ok::<_, StatusCode>(product)
    };
    memory.try_get_with(id, load).await.map(Json).map_err(|status| *status)
}

async fn write(
    State(rival): State<Arc<Rival>>,
    Path(id): Path<i64>,
    Json(details): Json<Details>,
) -> Result<Json<Product>, StatusCode> {
    let save = async {
        let mut transaction = rival.table.pool.begin().await?;
        let product = Table::<Postgres>::save(&mut transaction, id, details).await?;
        transaction.commit().await.map(|()| product)
    };
    let product = save.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    if let Some((memory, redis)) = &rival.tiers {
        _ = redis::pipe().del(id).publish(CHANNEL, id).exec_async(&mut redis.clone()).await;
        memory.invalidate(&id).await;
    }
    Ok(Json(product))
}
