//! Opening a trace, and undoing its compression and encoding.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use same_file::Handle;

use crate::replay::progress;

const BUFFER_BYTES: usize = 1 << 16;
/// The longest signature that [`Packing::detect`] looks for.
const SIGNATURE_BYTES: u64 = 10;
/// The largest window that `zstd --long` writes. Memory is taken only if an archive uses it.
const ZSTD_WINDOW_LOG: u32 = if usize::BITS >= 64 { 31 } else { 30 };
const ARCHIVE_EXTENSIONS: [&str; 3] = ["gz", "zst", "zstd"];

/// Where a trace comes from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// Standard input.
    Stdin,
    /// A file, or a named pipe.
    Path(&'a Path),
}

impl<'a> Source<'a> {
    /// Takes `-` for standard input.
    pub fn new(path: &'a Path) -> Self {
        if path.as_os_str() == "-" { Self::Stdin } else { Self::Path(path) }
    }

    /// The name without its directory.
    pub fn short_name(self) -> String {
        match self {
            Self::Stdin => self.to_string(),
            Self::Path(path) => path.file_name().unwrap_or_default().display().to_string(),
        }
    }

    /// Whether writing to `other` would overwrite the trace, through whatever links.
    pub fn is_file_at(self, other: &Path) -> bool {
        // Only regular files are opened: opening a named pipe would disturb its other end.
        let handle = |path: &Path| path.is_file().then(|| Handle::from_path(path).ok()).flatten();
        let trace = match self {
            Self::Stdin => Handle::stdin().ok(),
            Self::Path(path) => handle(path),
        };
        trace.is_some() && trace == handle(other)
    }

    /// The lower-case extension under that of any compression: `csv` for `log.CSV.gz`.
    pub(super) fn text_extension(self) -> Option<String> {
        let Self::Path(path) = self else { return None };
        extension(if self.is_named_as_archive() { Path::new(path.file_stem()?) } else { path })
    }

    /// The trace's text, with no byte-order mark. A progress bar shows until it is dropped.
    pub(super) fn open(self) -> Result<impl BufRead> {
        let stored: Box<dyn Read> = match self {
            Self::Stdin => Box::new(progress::reading(None).wrap_read(io::stdin())),
            Self::Path(path) => {
                let file = File::open(path)?;
                let metadata = file.metadata()?;
                let size = metadata.is_file().then_some(metadata.len());
                Box::new(progress::reading(size).wrap_read(file))
            }
        };
        let text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(self.unpack(stored)?);
        Ok(BufReader::with_capacity(BUFFER_BYTES, text))
    }

    /// Goes by content, since a pipe has no name and a file may have the wrong one.
    fn unpack(self, stored: Box<dyn Read>) -> Result<Box<dyn Read>> {
        let (packing, stored) = Packing::detect(stored)?;
        let archive = match packing {
            Packing::Gzip => {
                Archive { format: "gzip", data: Box::new(MultiGzDecoder::new(stored)) }
            }
            Packing::Zstd => {
                let mut decoder = zstd::Decoder::new(stored)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                Archive { format: "zstd", data: Box::new(decoder) }
            }
            Packing::Other(format) => {
                bail!("this is {format} data; unpack it first, as only gzip and zstd are read")
            }
            Packing::Plain if self.is_named_as_archive() => {
                bail!("named as an archive, but neither gzip nor zstd; if it is text, rename it")
            }
            Packing::Plain => return Ok(stored),
        };
        match Packing::detect(Box::new(archive))? {
            (Packing::Plain, text) => Ok(text),
            _ => bail!("the archive holds another archive; unpack the outer one first"),
        }
    }

    fn is_named_as_archive(self) -> bool {
        let Self::Path(path) = self else { return false };
        extension(path).is_some_and(|ending| ARCHIVE_EXTENSIONS.contains(&ending.as_str()))
    }
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdin => formatter.write_str("standard input"),
            Self::Path(path) => path.display().fmt(formatter),
        }
    }
}

fn extension(path: &Path) -> Option<String> {
    Some(path.extension()?.to_str()?.to_ascii_lowercase())
}

/// What a stream's first bytes say that it is.
enum Packing {
    Plain,
    Gzip,
    Zstd,
    /// A format that is recognised only so as to be refused by name.
    Other(&'static str),
}

impl Packing {
    /// Hands the stream back whole.
    fn detect(mut stream: Box<dyn Read>) -> io::Result<(Self, Box<dyn Read>)> {
        let mut start = Vec::new();
        stream.by_ref().take(SIGNATURE_BYTES).read_to_end(&mut start)?;
        let packing = match start[..] {
            [0x1f, 0x8b, ..] => Self::Gzip,
            // The second is a skippable frame, which `pzstd` starts with.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Self::Other("xz"),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', b'S', b'Y'] => Self::Other("bzip2"),
            [0x04, 0x22, 0x4d, 0x18, ..] => Self::Other("lz4"),
            [b'P', b'K', 3, 4, ..] => Self::Other("zip or xlsx"),
            _ => Self::Plain,
        };
        Ok((packing, Box::new(Cursor::new(start).chain(stream))))
    }
}

/// A decompressor whose errors say that they come from one.
struct Archive {
    format: &'static str,
    data: Box<dyn Read>,
}

impl Read for Archive {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.data.read(buffer).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None => io::Error::new(
                error.kind(),
                format!("the {} data is truncated or corrupt ({error})", self.format),
            ),
        })
    }
}
