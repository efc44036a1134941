//! Finding the column of keys in a table, and taking each row's key from it.

use std::io::BufRead;

use anyhow::{Result, bail, ensure};

use super::excerpt;
use super::layout::{Layout, Selector};
use super::lines::Lines;
use super::rows::{Dialect, Rows};

/// The most columns that a message lists.
const LISTED_COLUMNS: usize = 30;

/// Common delimiters, each with the way to give it to `--delimiter` in a shell.
const DELIMITERS: [(u8, &str); 4] = [(b'\t', "tab"), (b';', "';'"), (b',', "','"), (b'|', "'|'")];

/// The column of keys, as settled by the options and the first row.
pub struct Column {
    index: usize,
    /// How many fields a row may fill, if the first row settles that. One that fills more has a
    /// stray delimiter, which may have cut its key short or moved it.
    max_width: Option<usize>,
}

impl Column {
    /// Calls `request` with the key of each row of a table.
    pub fn each_key(
        mut lines: Lines<impl BufRead>,
        mut dialect: Dialect,
        layout: &Layout,
        mut request: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        if layout.delimiter.is_none() && lines.advance_past_blanks()? {
            dialect.delimiter = settle_delimiter(&lines, dialect.delimiter, layout)?;
            lines.step_back();
        }
        let mut rows = Rows::new(lines, dialect);
        if !rows.advance()? {
            return Ok(());
        }
        let column = Self::find(&rows, layout)?;
        if !layout.has_header() {
            request(column.key(&rows)?)?;
        }
        while rows.advance()? {
            request(column.key(&rows)?)?;
        }
        Ok(())
    }

    fn find(first: &Rows<impl BufRead>, layout: &Layout) -> Result<Self> {
        let (line, width) = (first.line(), first.width());
        let index = match &layout.column {
            None if width == 1 => 0,
            None => bail!(
                "line {line} has {width} columns ({}); say which holds the keys with --column NAME \
                 or --column NUMBER",
                list(first)
            ),
            Some(Selector::Number(number)) => number.get() - 1,
            Some(Selector::Name(name)) => {
                ensure!(!layout.no_header, "with --no-header, --column must be a number");
                index_of(name, first)?
            }
        };
        let is_fixed = layout.has_header() || layout.column.is_none();
        Ok(Self { index, max_width: is_fixed.then_some(width) })
    }

    fn key<'a>(&self, row: &'a Rows<impl BufRead>) -> Result<&'a [u8]> {
        let (line, number) = (row.line(), self.index + 1);
        let Some(key) = row.field(self.index) else {
            bail!("line {line} has no column {number}, only {}", list(row));
        };
        ensure!(!key.trim_ascii().is_empty(), "line {line} has an empty key in column {number}");
        if let Some(max) = self.max_width.filter(|&max| row.width() > max) {
            ensure!(
                row.fields().skip(max).all(|field| field.trim_ascii().is_empty()),
                "line {line} has {} columns, but the first row has {max}; quote any field that \
                 holds the delimiter, or pass --skip-lines if the first row is a title",
                row.width()
            );
        }
        Ok(key)
    }
}

/// The delimiter of a table whose first line is `first`, when no option gives it. Split at the
/// wrong one, a table would pass for one column of keys that are all different.
fn settle_delimiter(first: &Lines<impl BufRead>, default: u8, layout: &Layout) -> Result<u8> {
    let holds = |byte| first.text().contains(&byte);
    // Other delimiters are common inside fields, but a tab seldom is.
    let rival = |byte| byte != default && holds(byte) && (byte == b'\t' || !holds(default));
    let Some(&(other, option)) = DELIMITERS.iter().find(|(byte, _)| rival(*byte)) else {
        return Ok(default);
    };
    match &layout.column {
        // Not a guess: unless this splits out a heading of that name, the table is refused.
        Some(Selector::Name(name)) => {
            Ok(if name.as_bytes().contains(&other) { default } else { other })
        }
        _ => bail!(
            "line {} ({}) leaves the delimiter in doubt; pass --delimiter {option}, or --delimiter \
             {} if that is part of a field",
            first.number(),
            excerpt(first.text()),
            if default == b'\t' { "tab" } else { "','" }
        ),
    }
}

/// Prefers a heading that matches exactly to one that differs in case.
fn index_of(name: &str, header: &Rows<impl BufRead>) -> Result<usize> {
    let matching = |same: fn(&[u8], &[u8]) -> bool| -> Vec<usize> {
        let headings = header.fields().map(<[u8]>::trim_ascii).enumerate();
        headings.filter(|(_, heading)| same(heading, name.as_bytes())).map(|(i, _)| i).collect()
    };
    let mut found = matching(<[u8]>::eq);
    if found.is_empty() {
        found = matching(<[u8]>::eq_ignore_ascii_case);
    }
    let (line, columns) = (header.line(), list(header));
    match found[..] {
        [index] => Ok(index),
        [] => bail!(
            "line {line} has no column named {name:?} ({columns}); give --column one of these, or \
             pass --skip-lines if the header is further down"
        ),
        _ => bail!(
            "line {line} has several columns named {name:?} ({columns}); pass --header and \
             --column NUMBER"
        ),
    }
}

fn list(row: &Rows<impl BufRead>) -> String {
    let numbered = (1..).zip(row.fields().take(LISTED_COLUMNS));
    let mut columns: Vec<_> =
        numbered.map(|(number, field)| format!("{number}: {}", excerpt(field))).collect();
    if row.width() > LISTED_COLUMNS {
        columns.push("...".to_owned());
    }
    columns.join(", ")
}
