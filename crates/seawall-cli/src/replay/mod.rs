//! `seawall replay`: reads a trace once, replays it for each policy and capacity, and reports the
//! hit ratios.

mod args;
mod optimum;
mod plot;
mod progress;
mod report;
mod sweep;
mod trace;

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};

pub use args::Args;
use plot::PlotFile;
use sweep::Sweep;
use trace::{Source, Trace};

/// Runs the command.
pub fn run(args: &Args) -> Result<()> {
    let source = Source::new(&args.trace);
    let plot = args.plot.as_deref().map(|path| PlotFile::check(path, source)).transpose()?;
    let trace = Trace::read(source, &args.layout).with_context(|| source.to_string())?;
    if let Some(key) = &trace.possible_header {
        let _ = writeln!(
            io::stderr(),
            "note: the first row's {key} counts as a request; pass --header if it is a column's \
             name, or --no-header if it is a key"
        );
    }

    let sweep = Sweep::run(&trace, &args.contenders(), &args.capacities());

    // Both outputs are attempted, so that one's failure does not waste a long run.
    let printed = report::write(&mut io::stdout().lock(), &sweep, args.format);
    if let Some(plot) = plot {
        plot.write(&sweep, &source.short_name())?;
    }
    match printed {
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        printed => printed.context("cannot write to standard output"),
    }
}
