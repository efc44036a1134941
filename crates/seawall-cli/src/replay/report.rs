//! Printing the result.

use std::io::{self, Write};

use indicatif::HumanCount;

use super::sweep::Sweep;

/// What `--format` names.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// Percentages, a row for each capacity and a column for each policy
    Table,
    /// policy,capacity,requests,hit_ratio, with the ratio as a fraction
    Csv,
}

/// Writes `sweep` to `out`, and flushes it.
pub fn write(out: &mut impl Write, sweep: &Sweep, format: Format) -> io::Result<()> {
    match format {
        Format::Table => write_table(out, sweep)?,
        Format::Csv => write_csv(out, sweep)?,
    }
    out.flush()
}

/// The size of the trace, in words.
pub fn summary(sweep: &Sweep) -> String {
    let count = |number: usize, noun| {
        format!("{} {noun}{}", HumanCount(number as u64), if number == 1 { "" } else { "s" })
    };
    format!("{}, {}", count(sweep.requests, "request"), count(sweep.distinct_keys, "distinct key"))
}

fn write_csv(out: &mut impl Write, sweep: &Sweep) -> io::Result<()> {
    writeln!(out, "policy,capacity,requests,hit_ratio")?;
    for curve in &sweep.curves {
        for (capacity, ratio) in sweep.capacities.iter().zip(&curve.hit_ratios) {
            writeln!(out, "{},{capacity},{},{ratio:.6}", curve.contender.name(), sweep.requests)?;
        }
    }
    Ok(())
}

fn write_table(out: &mut impl Write, sweep: &Sweep) -> io::Result<()> {
    let capacities =
        sweep.capacities.iter().map(|&capacity| HumanCount(capacity as u64).to_string());
    let mut columns = vec![aligned("capacity", capacities)];
    for curve in &sweep.curves {
        let percentages = curve.hit_ratios.iter().map(|ratio| format!("{:.2}", ratio * 100.0));
        columns.push(aligned(curve.contender.name(), percentages));
    }
    writeln!(out, "Hit ratio (%) over {}\n", summary(sweep))?;
    for row in 0..=sweep.capacities.len() {
        let cells: Vec<_> = columns.iter().map(|column| column[row].as_str()).collect();
        writeln!(out, "{}", cells.join("  "))?;
    }
    Ok(())
}

/// A heading and its cells, padded on the left to one width.
fn aligned(heading: &str, cells: impl Iterator<Item = String>) -> Vec<String> {
    let column: Vec<_> = std::iter::once(heading.to_owned()).chain(cells).collect();
    let width = column.iter().map(String::len).max().unwrap_or(0);
    column.iter().map(|cell| format!("{cell:>width$}")).collect()
}
