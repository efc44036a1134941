//! Spans. This is a process of its own, since `tracing` remembers for all threads which are wanted.

use std::io;

use tracing::Instrument;
use tracing_subscriber::fmt::writer::MakeWriterExt;

#[tokio::test]
async fn a_loads_span_is_a_child_of_its_readers_even_in_another_task_and_has_no_key() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let writer = log.reopen().unwrap().with_max_level(tracing::Level::INFO);
    tracing_subscriber::fmt().with_writer(writer).init();
    let cache = seawall::Cache::builder("user").capacity(10).loader(|_: String| async {
        tokio::task::yield_now().await;
        tracing::info!("query");
        io::Result::Ok(Some(1))
    });
    let cache = cache.build();
    let update = async {
        tracing::info!("update");
        io::Result::Ok(())
    };
    let request = async {
        cache.get("secret").await.unwrap();
        cache.write("secret", update).await.unwrap();
    };
    request.instrument(tracing::info_span!("request")).await;
    let log = std::fs::read_to_string(log).unwrap();
    assert!(
        log.contains(r#"request:seawall.load{cache="user" keys=1 refresh=false}: tracing: query"#),
        "{log}"
    );
    assert!(log.contains(r#"request:seawall.write{cache="user"}: tracing: update"#), "{log}");
    assert!(!log.contains("secret"));
}
