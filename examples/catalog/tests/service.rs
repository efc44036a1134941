//! The real binary, over HTTP on a free loopback port.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::thread;

use seawall_testing::{Engine, Server, SqlServer, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

struct Service {
    process: Child,
    url: String,
    client: ureq::Agent,
}

impl Service {
    /// Any temporary database goes in `folder`.
    fn start(folder: &TempDir, arguments: &[&str]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_catalog"));
        command.args(["--listen", "127.0.0.1:0"]).args(arguments).env("TMPDIR", folder.path());
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let url = line.trim().strip_prefix("listening on ").expect("it started").to_owned();
        let client = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build();
        Self { process, url, client: client.into() }
    }

    fn get(&self, path: &str) -> (u16, Value) {
        answer(self.client.get(format!("{}{path}", self.url)).call())
    }

    fn put(&self, path: &str, body: Value) -> (u16, Value) {
        answer(self.client.put(format!("{}{path}", self.url)).send_json(body))
    }

    fn db_queries(&self) -> u64 {
        self.get("/stats").1["db_queries"].as_u64().unwrap()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn answer(response: Result<ureq::http::Response<ureq::Body>, ureq::Error>) -> (u16, Value) {
    let mut response = response.unwrap();
    (response.status().as_u16(), response.body_mut().read_json().unwrap_or_default())
}

#[test]
fn products_are_read_once_and_follow_their_updates() {
    let folder = TempDir::new().unwrap();
    let service = Service::start(&folder, &[]);
    let (status, product) = service.get("/products/10000");
    assert_eq!((status, &product["id"], &product["version"]), (200, &json!(10000), &json!(1)));
    assert_eq!((service.get("/products/10000").1, service.db_queries()), (product, 1));

    let name = "'); DROP TABLE products; --";
    let row = json!({ "id": 10000, "name": name, "price_cents": 5, "version": 2 });
    let details = json!({ "name": name, "price_cents": 5 });
    assert_eq!(service.put("/products/10000", details.clone()), (200, row.clone()));
    assert_eq!(service.get("/products/10000"), (200, row));

    assert_eq!(service.get("/products/10001").0, 404);
    assert_eq!(service.put("/products/10001", details).1["version"], 1);
    assert_eq!(service.get("/products/10001").0, 200);
    assert_eq!(service.get("/products/seven").0, 400);
    assert_eq!(service.put("/products/1", json!({ "name": "no price" })).0, 422);
}

#[test]
fn a_crowd_on_a_cold_product_costs_one_query() {
    let folder = TempDir::new().unwrap();
    let service = Service::start(&folder, &["--db-latency-ms", "200"]);
    thread::scope(|scope| {
        for _ in 0..32 {
            scope.spawn(|| assert_eq!(service.get("/products/7").0, 200));
        }
    });
    assert_eq!(service.db_queries(), 1);
}

#[test]
fn a_read_after_a_write_sees_it_while_slow_loads_race() {
    let folder = TempDir::new().unwrap();
    let service = Service::start(&folder, &["--db-latency-ms", "10"]);
    thread::scope(|scope| {
        let writers = [(); 4].map(|()| {
            scope.spawn(|| {
                for _ in 0..25 {
                    let (_, row) =
                        service.put("/products/1", json!({ "name": "x", "price_cents": 1 }));
                    let (_, read) = service.get("/products/1");
                    assert!(read["version"].as_u64().unwrap() >= row["version"].as_u64().unwrap());
                }
            })
        });
        while !writers.iter().all(|writer| writer.is_finished()) {
            service.get("/products/1");
        }
    });
    assert_eq!(service.get("/products/1").1["version"], 101);
}

#[test]
fn a_named_database_keeps_its_rows_over_a_restart() {
    let folder = TempDir::new().unwrap();
    let url = format!("sqlite://{}", folder.path().join("kept.db").display());
    let details = json!({ "name": "Kept", "price_cents": 1 });
    let (_, row) = Service::start(&folder, &["--database", &url]).put("/products/3", details);
    assert_eq!(Service::start(&folder, &["--database", &url]).get("/products/3"), (200, row));
}

#[test]
fn a_flood_of_absent_ids_hardly_reaches_the_database() {
    let folder = TempDir::new().unwrap();
    let service = Service::start(&folder, &[]);
    for id in 20_000..21_000 {
        assert_eq!(service.get(&format!("/products/{id}")).0, 404);
    }
    assert!(service.db_queries() <= 30);
}

#[test]
fn a_page_of_products_costs_one_query_for_those_that_are_missing() {
    let folder = TempDir::new().unwrap();
    let service = Service::start(&folder, &[]);
    let (_, second) = service.get("/products/2");
    let (status, page) = service.get("/products?ids=3,2,99999,1");
    assert_eq!(
        (status, &page[0]["id"], &page[1], &page[2]),
        (200, &json!(3), &second, &Value::Null)
    );
    assert_eq!((service.get("/products/1").1, service.db_queries()), (page[3].clone(), 2));

    let (status, problem) = service.get("/products?ids=1,two");
    assert_eq!(
        (status, problem["error"].as_str()),
        (400, Some("\"two\" in `ids` is not a number"))
    );
    assert_eq!(service.get(&format!("/products?ids={}", ["1"; 1001].join(","))).0, 400);
    assert_eq!(service.get("/products?ids="), (200, json!([])));
}

#[test]
fn reads_beyond_the_cap_are_shed() {
    let folder = TempDir::new().unwrap();
    let arguments = ["--db-latency-ms", "2000", "--max-loads", "1", "--max-queued", "0"];
    let service = &Service::start(&folder, &arguments);
    let statuses = thread::scope(|scope| {
        let read = |id| scope.spawn(move || service.get(&format!("/products/{id}")).0);
        let reads: Vec<_> = (1..=32).map(read).collect();
        reads.into_iter().map(|read| read.join().unwrap()).collect::<Vec<_>>()
    });
    let count = |status| statuses.iter().filter(|&&seen| seen == status).count() as u64;
    assert!(count(503) > 0);
    assert_eq!((count(200), count(503)), (service.db_queries(), 32 - service.db_queries()));
    assert_eq!(service.get("/stats").1["shed"], count(503));
}

#[test]
fn copies_share_loads_and_writes_and_outlive_the_shared_tier() {
    let (folder, mut server) = (TempDir::new().unwrap(), Server::start());
    let database = format!("sqlite://{}", folder.path().join("shared.db").display());
    let start = |url: &str| Service::start(&folder, &["--database", &database, "--shared", url]);
    let (first, second) = (start(&server.url()), start(&server.url()));
    let mut ids = 100..;
    eventually("one copy reads what the other loaded", || {
        let (path, before) = (format!("/products/{}", ids.next().unwrap()), second.db_queries());
        first.get(&path) == second.get(&path) && second.db_queries() == before
    });
    let follows_a_write = |path: &str| {
        second.get(path);
        let (status, row) = first.put(path, json!({ "name": "New", "price_cents": 1 }));
        assert_eq!((status, &first.get(path).1), (200, &row));
        eventually("the other copy has it", || second.get(path).1 == row);
    };
    follows_a_write("/products/7");
    follows_a_write("/products/20000");
    server.kill();
    follows_a_write("/products/7");
    assert_eq!(start(&server.url()).get("/products/20000").0, 200);
}

#[test]
#[ignore = "needs redis-server, PostgreSQL, MariaDB and sqlite3"]
fn copies_on_each_database_follow_writes_and_the_databases_own_shell() {
    for engine in [Engine::Postgres, Engine::MariaDb, Engine::Sqlite] {
        let (folder, redis, database) =
            (TempDir::new().unwrap(), Server::start(), SqlServer::start(engine));
        let start =
            || Service::start(&folder, &["--database", &database.url(), "--shared", &redis.url()]);
        let copies = thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(start)).map(|copy| copy.join().unwrap())
        });
        let all_have = |path: &str, field: &str, value: Value| {
            copies
                .iter()
                .for_each(|copy| eventually("it follows", || copy.get(path).1[field] == value));
        };
        all_have("/products/10000", "name", json!("Product 10000"));
        copies[0].put("/products/10000", json!({ "name": "Wave 🌊", "price_cents": 1 }));
        all_have("/products/10000", "name", json!("Wave 🌊"));
        database.run("UPDATE products SET version = 9 WHERE id = 10000; INSERT INTO products VALUES (10001, 'New', 1, 1)");
        all_have("/products/10000", "version", json!(9));
        all_have("/products/10001", "name", json!("New"));
        assert_eq!(copies[1].get("/products?ids=2,1").1[1]["price_cents"], 137);
    }
}
