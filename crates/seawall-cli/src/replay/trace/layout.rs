//! The options that say where in a trace the keys are.

use std::num::NonZero;

use super::Source;
use super::rows::Dialect;

/// Where in a trace the keys are.
#[derive(clap::Args)]
pub struct Layout {
    /// The column of keys: its name in the header row, or its number from 1
    #[arg(long, value_name = "NAME|NUMBER", value_parser = parse_column)]
    pub(super) column: Option<Selector>,

    /// What separates columns: a character, or `tab` [default: tab for .tsv, else a comma]
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter)]
    pub(super) delimiter: Option<u8>,

    /// The first row names the columns [implied by --column NAME]
    #[arg(long)]
    header: bool,

    /// The first row is a request [the default otherwise]
    #[arg(long, conflicts_with = "header")]
    pub(super) no_header: bool,

    /// Double quotes in a table are text like any other
    #[arg(long)]
    no_quoting: bool,

    /// Ignore the first N lines, such as a title above the header
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    pub(super) skip_lines: u64,
}

/// What `--column` names.
#[derive(Clone)]
pub enum Selector {
    /// The column with this heading.
    Name(String),
    /// The column in this place, counting from 1.
    Number(NonZero<usize>),
}

impl Layout {
    /// How rows are split, or `None` if each whole line is a key.
    pub(super) fn dialect(&self, source: Source) -> Option<Dialect> {
        let by_name = match source.text_extension().as_deref() {
            Some("csv") => Some(b','),
            Some("tsv") => Some(b'\t'),
            _ => None,
        };
        let delimiter = self.delimiter.or(by_name).or(self.column.as_ref().map(|_| b','))?;
        Some(Dialect { delimiter, quoting: !self.no_quoting })
    }

    /// Whether the first row names the columns.
    pub(super) fn has_header(&self) -> bool {
        self.header || matches!(self.column, Some(Selector::Name(_)))
    }
}

fn parse_column(text: &str) -> Result<Selector, &'static str> {
    match text.trim() {
        "" => Err("give the column's name, or its number from 1"),
        text => match text.parse::<usize>() {
            Ok(number) => NonZero::new(number).map(Selector::Number).ok_or("columns count from 1"),
            Err(_) => Ok(Selector::Name(text.to_owned())),
        },
    }
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        b"\"" | b"\n" | b"\r" => Err("quotes and line ends cannot separate columns"),
        &[delimiter] => Ok(delimiter),
        _ => Err("give one ASCII character, or `tab`"),
    }
}
