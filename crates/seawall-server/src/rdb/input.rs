//! The format's lengths and strings, from a source whose size is known. No claim in the input gets
//! more memory than the rest of the input could fill.

use std::io::Read;

use crc_fast::Digest;

use super::Fault::{self, Corrupt, Truncated};
use crate::number;

const READ_BYTES: usize = 256 << 10;
/// Three bytes of LZF stand for 264 at most.
const LZF_RATIO: usize = 88;

pub struct Input<R> {
    source: R,
    /// What the source still has.
    unread: u64,
    buffer: Vec<u8>,
    start: usize,
    /// Of what is no longer in the buffer.
    checksum: Digest,
    decoded: Vec<u8>,
}

impl<R: Read> Input<R> {
    pub fn new(source: R, len: u64) -> Self {
        Self {
            source,
            unread: len,
            buffer: Vec::new(),
            start: 0,
            checksum: super::checksum(),
            decoded: Vec::new(),
        }
    }

    pub fn remaining(&self) -> u64 {
        self.unread + (self.buffer.len() - self.start) as u64
    }

    /// Of all that has been taken.
    pub fn checksum(&mut self) -> u64 {
        self.forget_taken();
        self.checksum.finalize()
    }

    #[inline(always)]
    pub fn take(&mut self, len: usize) -> Result<&[u8], Fault> {
        if self.buffer.len() - self.start < len {
            self.fill(len)?;
        }
        self.start += len;
        Ok(&self.buffer[self.start - len..self.start])
    }

    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        Ok(self.take(N)?.as_chunks().0[0])
    }

    #[inline(always)]
    pub fn byte(&mut self) -> Result<u8, Fault> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn number(&mut self) -> Result<u64, Fault> {
        let first = self.byte()?;
        self.number_from(first)
    }

    /// The number of some things that follow, each of which takes a byte at least.
    pub fn count(&mut self) -> Result<usize, Fault> {
        Some(self.number()?)
            .filter(|&count| count <= self.remaining())
            .map(|count| count as usize)
            .ok_or(Truncated)
    }

    #[inline(always)]
    pub fn string(&mut self) -> Result<&[u8], Fault> {
        match self.byte()? {
            len @ ..0x40 => self.take(len.into()),
            first => self.long_string(first),
        }
    }

    fn long_string(&mut self, first: u8) -> Result<&[u8], Fault> {
        let integer = match first {
            0xC0 => i8::from_le_bytes(self.array()?).into(),
            0xC1 => i16::from_le_bytes(self.array()?).into(),
            0xC2 => i32::from_le_bytes(self.array()?).into(),
            0xC3 => return self.compressed(),
            _ => {
                let len = self.number_from(first)?;
                return self.take(
                    u32::try_from(len).map_err(|_| Corrupt("a string is over 4 GiB"))? as usize,
                );
            }
        };
        self.decoded.clear();
        self.decoded.extend(number::integer_text(integer));
        Ok(&self.decoded)
    }

    fn compressed(&mut self) -> Result<&[u8], Fault> {
        let (packed_len, len, mut decoded) =
            (self.count()?, self.number()?, std::mem::take(&mut self.decoded));
        let len = u32::try_from(len)
            .ok()
            .map(|len| len as usize)
            .filter(|&len| len <= packed_len * LZF_RATIO);
        let packed = self.take(packed_len)?;
        len.and_then(|len| decompress(packed, len, &mut decoded))
            .ok_or(Corrupt("a compressed string is malformed"))?;
        self.decoded = decoded;
        Ok(&self.decoded)
    }

    fn number_from(&mut self, first: u8) -> Result<u64, Fault> {
        Ok(match first {
            ..0x40 => first.into(),
            0x40..0x80 => u16::from_be_bytes([first & 0x3F, self.byte()?]).into(),
            0x80 => u32::from_be_bytes(self.array()?).into(),
            0x81 => u64::from_be_bytes(self.array()?),
            _ => return Err(Corrupt("a length is malformed")),
        })
    }

    fn forget_taken(&mut self) {
        self.checksum.update(self.buffer.drain(..std::mem::take(&mut self.start)).as_slice());
    }

    #[cold]
    fn fill(&mut self, len: usize) -> Result<(), Fault> {
        if len as u64 > self.remaining() {
            return Err(Truncated);
        }
        self.forget_taken();
        let wanted = self.unread.min((len - self.buffer.len()).max(READ_BYTES) as u64);
        self.buffer.reserve_exact(wanted as usize);
        self.unread -= self.source.by_ref().take(wanted).read_to_end(&mut self.buffer)? as u64;
        if self.buffer.len() < len { Err(Truncated) } else { Ok(()) }
    }
}

/// LZF is runs of bytes, each either given or copied from a little way back.
fn decompress(mut packed: &[u8], len: usize, text: &mut Vec<u8>) -> Option<()> {
    text.clear();
    text.reserve_exact(len);
    while let Some(&control) = packed.split_off_first().filter(|_| text.len() <= len) {
        let (mut run, low) = (usize::from(control >> 5), usize::from(control & 0x1F));
        if run == 0 {
            text.extend_from_slice(packed.split_off(..=low)?);
            continue;
        }
        run += 2 + if run == 7 { usize::from(*packed.split_off_first()?) } else { 0 };
        let from =
            text.len().checked_sub((low << 8) + usize::from(*packed.split_off_first()?) + 1)?;
        // A copy may reach into what it is making.
        while run > 0 {
            let piece = run.min(text.len() - from);
            text.extend_from_within(from..from + piece);
            run -= piece;
        }
    }
    (text.len() == len).then_some(())
}
