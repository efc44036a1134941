//! Grouping lines into the rows of a table, and splitting those into fields.
//!
//! The parser is fed a line at a time, so that a message has the right line number and an open
//! quote cannot take the rest of the file into memory.

use std::io::BufRead;

use anyhow::{Result, ensure};
use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::lines::{Lines, MAX_LINE_BYTES};

const QUOTING_ADVICE: &str = "if quotes are only text in this file, pass --no-quoting";

/// How a row is split.
#[derive(Clone, Copy)]
pub struct Dialect {
    /// The byte between fields.
    pub delimiter: u8,
    /// Whether a field that starts with a double quote runs to the closing one.
    pub quoting: bool,
}

/// A cursor over the rows that are not blank.
pub struct Rows<R> {
    lines: Lines<R>,
    dialect: Dialect,
    parser: Reader,
    first_line: u64,
    /// The row as it is written, with an LF after each of its lines.
    written: Vec<u8>,
    /// The fields end to end, unquoted. The first `width` of `ends` say where each stops.
    contents: Vec<u8>,
    ends: Vec<usize>,
    width: usize,
}

impl<R: BufRead> Rows<R> {
    /// Starts before the first row.
    pub fn new(lines: Lines<R>, dialect: Dialect) -> Self {
        let parser =
            ReaderBuilder::new().delimiter(dialect.delimiter).quoting(dialect.quoting).build();
        let (written, contents, ends) = Default::default();
        Self { lines, dialect, parser, first_line: 0, written, contents, ends, width: 0 }
    }

    /// The number of the line that the present row starts on.
    pub fn line(&self) -> u64 {
        self.first_line
    }

    /// The number of fields in the present row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// A field of the present row, counting from 0.
    pub fn field(&self, index: usize) -> Option<&[u8]> {
        let end = *self.ends[..self.width].get(index)?;
        Some(&self.contents[index.checked_sub(1).map_or(0, |before| self.ends[before])..end])
    }

    /// The fields of the present row.
    pub fn fields(&self) -> impl Iterator<Item = &[u8]> {
        (0..).map_while(|index| self.field(index))
    }

    /// Moves to the next row, and returns whether there is one.
    pub fn advance(&mut self) -> Result<bool> {
        // A spreadsheet saves an empty row as a run of delimiters.
        let delimiter = self.dialect.delimiter;
        let is_filler = |byte: &u8| byte.is_ascii_whitespace() || *byte == delimiter;
        loop {
            if !self.lines.advance()? {
                return Ok(false);
            }
            if !self.lines.text().iter().all(is_filler) {
                break;
            }
        }
        let line = self.lines.number();
        (self.first_line, self.width) = (line, 0);
        self.written.clear();

        let mut filled = 0;
        while !self.parse_line(&mut filled) {
            ensure!(
                self.lines.advance()?,
                "line {line} opens a quote that is never closed; {QUOTING_ADVICE}"
            );
            ensure!(
                self.written.len() + self.lines.text().len() <= MAX_LINE_BYTES,
                "line {line} opens a quote that is not closed within the limit of \
                 {MAX_LINE_BYTES} bytes; {QUOTING_ADVICE}"
            );
        }
        ensure!(
            !self.dialect.quoting || self.quotes_enclose_whole_fields(),
            "line {line} has a field that goes on after its closing quote; {QUOTING_ADVICE}"
        );
        Ok(true)
    }

    /// Adds the present line to the row, and returns whether that completes it. `filled` counts
    /// the bytes of `contents` in use.
    fn parse_line(&mut self, filled: &mut usize) -> bool {
        let start = self.written.len();
        self.written.extend_from_slice(self.lines.text());
        self.written.push(b'\n');
        // A row has no more fields, nor bytes in them, than it has bytes: neither can run out.
        if self.contents.len() <= self.written.len() {
            self.contents.resize(self.written.len() + 1, 0);
            self.ends.resize(self.written.len() + 1, 0);
        }
        let (result, _, bytes, fields) = self.parser.read_record(
            &self.written[start..],
            &mut self.contents[*filled..],
            &mut self.ends[self.width..],
        );
        *filled += bytes;
        self.width += fields;
        result == ReadRecordResult::Record
    }

    /// The parser accepts anything: it reads `"a"b` as `ab`, and all the rows between two stray
    /// quotes as one field. Either would change the result without a word.
    fn quotes_enclose_whole_fields(&self) -> bool {
        let mut rest = &self.written[..];
        self.fields().all(|field| {
            let mut len = field.len();
            if rest.starts_with(b"\"") {
                len += 2 + field.iter().filter(|&&byte| byte == b'"').count();
                match rest.get(len - 1..=len) {
                    Some(&[b'"', next]) if next == self.dialect.delimiter || next == b'\n' => {}
                    _ => return false,
                }
            }
            rest = rest.get(len + 1..).unwrap_or_default();
            true
        })
    }
}
