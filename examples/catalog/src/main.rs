//! The catalog service's command.

use std::process::ExitCode;

use clap::Parser;

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let Err(error) = catalog::run(catalog::Arguments::parse()).await else {
        return ExitCode::SUCCESS;
    };
    eprintln!("catalog: {error:#}");
    ExitCode::FAILURE
}
