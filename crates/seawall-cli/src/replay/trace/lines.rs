//! Cutting text into numbered lines of bounded length.

use std::io::BufRead;

use anyhow::{Result, ensure};

/// The longest line, and the longest row of a table, in bytes. It keeps a file that has no line
/// ends from filling memory.
pub const MAX_LINE_BYTES: usize = 1 << 20;

/// A cursor over lines that end in LF, CRLF or CR.
pub struct Lines<R> {
    input: R,
    text: Vec<u8>,
    number: u64,
    /// The last line ended in CR, so an LF that comes next belongs to it.
    after_cr: bool,
    stepped_back: bool,
}

impl<R: BufRead> Lines<R> {
    /// Starts before the first line.
    pub fn new(input: R) -> Self {
        Self { input, text: Vec::new(), number: 0, after_cr: false, stepped_back: false }
    }

    /// The present line, without its end.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// The present line's number, as an editor would show it.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Passes over `count` lines, or all if there are fewer.
    pub fn skip(&mut self, count: u64) -> Result<()> {
        while self.number < count && self.advance()? {}
        Ok(())
    }

    /// Makes the present line the next one too.
    pub fn step_back(&mut self) {
        self.stepped_back = true;
    }

    /// Moves to the next line that has more than white space, and returns whether there is one.
    pub fn advance_past_blanks(&mut self) -> Result<bool> {
        while self.advance()? {
            if !self.text.trim_ascii().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Moves to the next line, and returns whether there is one.
    pub fn advance(&mut self) -> Result<bool> {
        if std::mem::take(&mut self.stepped_back) {
            return Ok(true);
        }
        self.text.clear();
        self.number += 1;
        if self.after_cr && self.input.fill_buf()?.first() == Some(&b'\n') {
            self.input.consume(1);
        }
        loop {
            let buffer = self.input.fill_buf()?;
            if buffer.is_empty() {
                self.after_cr = false;
                return Ok(!self.text.is_empty());
            }
            let len = memchr::memchr3(b'\n', b'\r', 0, buffer).unwrap_or(buffer.len());
            let stop = buffer.get(len).copied();
            ensure!(
                stop != Some(0),
                "line {} has a NUL byte: this is binary data, or UTF-16 with no byte-order mark; \
                 convert it to UTF-8 text",
                self.number
            );
            ensure!(
                self.text.len() + len <= MAX_LINE_BYTES,
                "line {} is longer than the limit of {MAX_LINE_BYTES} bytes",
                self.number
            );
            self.text.extend_from_slice(&buffer[..len]);
            self.input.consume(len + usize::from(stop.is_some()));
            if let Some(stop) = stop {
                self.after_cr = stop == b'\r';
                return Ok(true);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    #[test]
    fn lines_are_the_same_wherever_the_buffer_ends() {
        let text = b"ab\r\n\r\nc\rd\n\n\re";
        for buffer in 1..=text.len() {
            let mut lines = Lines::new(BufReader::with_capacity(buffer, &text[..]));
            for (number, line) in (1..).zip(["ab", "", "c", "d", "", "", "e"]) {
                assert!(lines.advance().unwrap());
                assert_eq!((lines.number(), lines.text()), (number, line.as_bytes()));
            }
            assert!(!lines.advance().unwrap());
        }
    }
}
