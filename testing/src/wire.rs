//! A bare connection, which shows replies exactly as they come.

use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

/// A reply or a message.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reply {
    /// The byte that it starts with, and the rest of its line or the bytes of its string.
    Leaf(u8, Vec<u8>),
    /// The byte that it starts with, and its parts. A map's are its names and values in turn.
    Node(u8, Vec<Reply>),
    /// The server closed the connection.
    Closed,
}

impl Reply {
    /// The parts of an aggregate.
    #[track_caller]
    pub fn parts(self) -> Vec<Reply> {
        if let Self::Node(_, parts) = self { parts } else { panic!("{self} has no parts") }
    }

    /// The bytes of anything else.
    #[track_caller]
    pub fn bytes(self) -> Vec<u8> {
        if let Self::Leaf(_, bytes) = self { bytes } else { panic!("{self} is not a string") }
    }
}

/// Briefly: `OK`, `-ERR why`, `7`, `nil`, `[a b]`, and `>[a b]` for a push.
impl fmt::Display for Reply {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leaf(b'_', _) => formatter.write_str("nil"),
            Self::Leaf(kind, bytes) => write!(
                formatter,
                "{}{}",
                if *kind == b'-' { "-" } else { "" },
                String::from_utf8_lossy(bytes)
            ),
            Self::Node(kind, parts) => {
                let parts: Vec<_> = parts.iter().map(Self::to_string).collect();
                write!(formatter, "{}[{}]", if *kind == b'>' { ">" } else { "" }, parts.join(" "))
            }
            Self::Closed => formatter.write_str("closed"),
        }
    }
}

/// Adds a command to `bytes`, in the wire format.
pub fn encode(words: &[impl AsRef<[u8]>], bytes: &mut Vec<u8>) {
    write!(bytes, "*{}\r\n", words.len()).unwrap();
    for word in words.iter().map(AsRef::as_ref) {
        write!(bytes, "${}\r\n", word.len()).unwrap();
        bytes.extend_from_slice(word);
        bytes.extend_from_slice(b"\r\n");
    }
}

/// It panics if the server is silent for a minute.
pub struct Wire(BufReader<TcpStream>);

impl Wire {
    /// To a port on 127.0.0.1.
    pub fn connect(port: u16) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::with_capacity(64 << 10, stream))
    }

    /// Sends bytes as they are. If the server has closed the connection, the next read shows it.
    pub fn write(&mut self, bytes: &[u8]) {
        _ = self.0.get_mut().write_all(bytes);
    }

    /// Sends a command whose words are separated by spaces.
    pub fn send(&mut self, command: &str) {
        self.send_words(&command.split(' ').collect::<Vec<_>>());
    }

    /// Sends a command.
    pub fn send_words(&mut self, words: &[impl AsRef<[u8]>]) {
        let mut bytes = Vec::new();
        encode(words, &mut bytes);
        self.write(&bytes);
    }

    /// Sends a command and reads one reply.
    pub fn call(&mut self, words: &[impl AsRef<[u8]>]) -> Reply {
        self.send_words(words);
        self.read()
    }

    /// As [`send`](Self::send), and then [`hear`](Self::hear).
    pub fn ask(&mut self, command: &str) -> String {
        self.send(command);
        self.hear()
    }

    /// The next reply or message, in brief.
    pub fn hear(&mut self) -> String {
        self.read().to_string()
    }

    /// Sends commands in pipelines, and fails if any is answered with an error.
    pub fn load(&mut self, commands: impl IntoIterator<Item = String>) {
        self.pipeline(commands, |reply| {
            assert!(!matches!(reply, Reply::Leaf(b'-', _) | Reply::Closed), "{reply}")
        });
    }

    /// Sends commands in pipelines, and passes on each reply.
    pub fn pipeline(
        &mut self,
        commands: impl IntoIterator<Item = String>,
        mut take: impl FnMut(Reply),
    ) {
        let mut commands = commands.into_iter().peekable();
        while commands.peek().is_some() {
            let mut bytes = Vec::new();
            let count = commands
                .by_ref()
                .take(1000)
                .map(|it| encode(&it.split(' ').collect::<Vec<_>>(), &mut bytes))
                .count();
            self.write(&bytes);
            (0..count).for_each(|_| take(self.read()));
        }
    }

    /// The next reply or message. A null is `_`, followed by what RESP2 made it a null of.
    pub fn read(&mut self) -> Reply {
        let mut line = Vec::new();
        match self.0.read_until(b'\n', &mut line) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                panic!("the server is silent")
            }
            Ok(3..) => {}
            _ => return Reply::Closed,
        }
        let (kind, text) = (line[0], &line[1..line.len() - 2]);
        match (kind, String::from_utf8_lossy(text).parse::<usize>()) {
            (b'$' | b'*', Err(_)) => Reply::Leaf(b'_', vec![kind]),
            (b'$' | b'=', Ok(len)) => {
                let mut bytes = vec![0; len + 2];
                self.0
                    .read_exact(&mut bytes)
                    .map_or(Reply::Closed, |()| Reply::Leaf(kind, bytes[..len].into()))
            }
            (b'*' | b'~' | b'>' | b'%', Ok(len)) => Reply::Node(
                kind,
                (0..len << usize::from(kind == b'%')).map(|_| self.read()).collect(),
            ),
            _ => Reply::Leaf(kind, text.into()),
        }
    }
}
