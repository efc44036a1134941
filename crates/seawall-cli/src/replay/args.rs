//! The command line of `seawall replay`.

use std::collections::HashSet;
use std::hash::Hash;
use std::path::PathBuf;

use super::report::Format;
use super::sweep::Contender;
use super::trace::Layout;

/// What to replay, against what, and how to report it.
#[derive(clap::Args)]
pub struct Args {
    /// One key a line, or a CSV or TSV file; plain, gzip or zstd; `-` for standard input
    pub(super) trace: PathBuf,

    /// Cache sizes to try, in entries
    #[arg(long, required = true, value_name = "N[,N...]", value_delimiter = ',')]
    // So that a negative number is explained, instead of being taken for a flag.
    #[arg(allow_hyphen_values = true, value_parser = parse_capacity)]
    capacity: Vec<usize>,

    #[arg(long, value_name = "P[,P...]", value_delimiter = ',')]
    #[arg(help = format!("Policies to try [default: all of {}]", Contender::names()))]
    policy: Vec<Contender>,

    /// How to print the result
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub(super) format: Format,

    /// Also draw hit ratio against capacity
    #[arg(long, value_name = "FILE.svg")]
    pub(super) plot: Option<PathBuf>,

    #[command(flatten, next_help_heading = "Finding the keys")]
    pub(super) layout: Layout,
}

impl Args {
    /// The capacities in the order given, each once.
    pub(super) fn capacities(&self) -> Vec<usize> {
        without_repeats(&self.capacity)
    }

    /// The policies in the order given, each once; by default, all.
    pub(super) fn contenders(&self) -> Vec<Contender> {
        if self.policy.is_empty() {
            Contender::all().collect()
        } else {
            without_repeats(&self.policy)
        }
    }
}

fn without_repeats<T: Copy + Eq + Hash>(items: &[T]) -> Vec<T> {
    let mut seen = HashSet::new();
    items.iter().copied().filter(|&item| seen.insert(item)).collect()
}

fn parse_capacity(text: &str) -> Result<usize, String> {
    let digits = text.trim().as_bytes();
    match digits {
        [b'0'] | [b'-', b'0'..=b'9', ..] => Err("a capacity must be at least 1".to_owned()),
        // What is left of `10,000` or `1,024` once the list is split.
        [b'0', b'0'..=b'9', ..] => {
            Err("commas separate capacities, so write 10000 rather than 10,000".to_owned())
        }
        [_, ..] if digits.iter().all(u8::is_ascii_digit) => {
            text.trim().parse().map_err(|_| format!("a capacity can be at most {}", usize::MAX))
        }
        _ => Err("a capacity is a whole number of entries, such as 10000".to_owned()),
    }
}
