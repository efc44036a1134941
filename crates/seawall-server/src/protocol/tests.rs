use std::sync::Arc;

use fastrand::Rng;

use super::*;
use crate::value::{Content, Value};

type Commands = (Vec<Vec<Vec<u8>>>, Option<Malformed>);

/// The commands in `input` and its first fault, if it arrives in pieces of these lengths.
fn read(input: &[u8], limits: Limits, mut piece: impl FnMut() -> usize) -> Commands {
    let (mut parser, mut commands, mut start, mut end) = (Parser::default(), Vec::new(), 0, 0);
    loop {
        let mut args = Vec::new();
        let (len, words) = match parser.parse(&input[start..end], limits, &mut args) {
            Err(fault) => return (commands, Some(fault)),
            Ok(Parsed::Incomplete) if end == input.len() => return (commands, None),
            Ok(Parsed::Incomplete) => {
                assert!(args.is_empty());
                end = input.len().min(end.saturating_add(piece()));
                continue;
            }
            Ok(Parsed::Command(len)) => (len, args.iter().map(|arg| arg.to_vec()).collect()),
            Ok(Parsed::Inline(len, words)) => (len, words),
        };
        start += len;
        commands.push(words);
    }
}

fn whole(input: &[u8]) -> Commands {
    read(input, Limits::new(1000), || usize::MAX)
}

fn commands(dice: &mut Rng) -> (Vec<Vec<Vec<u8>>>, Vec<u8>) {
    let word = |dice: &mut Rng| {
        (0..[0, 3, 12, 150][dice.usize(..4)]).map(|_| b"\r\n$*a1"[dice.usize(..6)]).collect()
    };
    let commands: Vec<Vec<Vec<u8>>> = (0..dice.usize(1..5))
        .map(|_| (0..dice.usize(1..13)).map(|_| word(dice)).collect())
        .collect();
    let mut encoded = Reply::new(Protocol::Resp2);
    commands.iter().for_each(|command| encoded.strings(command));
    (commands, encoded.bytes().to_vec())
}

#[test]
fn commands_read_the_same_however_they_are_cut() {
    let mut dice = Rng::with_seed(1);
    for _ in 0..2000 {
        let (commands, bytes) = commands(&mut dice);
        assert_eq!(read(&bytes, Limits::new(1000), || dice.usize(1..40)), (commands, None));
    }
}

#[test]
fn damaged_input_has_one_meaning_however_it_is_cut() {
    let (mut dice, mut faults) = (Rng::with_seed(2), 0);
    let scraps = ["*", "$", "-1", "\r", "\n", "\"", "'", "\\x", "9223372036854775807", "\0", "0"];
    for round in 0..30_000 {
        let mut bytes = commands(&mut dice).1;
        for _ in 0..dice.usize(1..4) {
            let at = dice.usize(..bytes.len());
            let end = bytes.len().min(at + dice.usize(..3));
            bytes.splice(at..end, scraps[dice.usize(..scraps.len())].bytes());
        }
        let limits = if round % 4 == 0 { Limits::BEFORE_AUTH } else { Limits::new(1000) };
        let at_once = read(&bytes, limits, || usize::MAX);
        assert_eq!(read(&bytes, limits, || dice.usize(1..30)), at_once);
        faults += at_once.1.iter().len();
    }
    assert!(faults > 10_000);
}

#[test]
fn a_length_past_a_limit_is_refused_before_its_bytes_come() {
    assert_eq!(whole(b"*3000000000\r\n").1, Some(Malformed::Count));
    assert_eq!(whole(b"*1\r\n$1001\r\n").1, Some(Malformed::Length));
    assert_eq!(whole(b"*1\r\n$1\r\nab\r\n").1, Some(Malformed::Unterminated));
    assert_eq!(whole(&[b'a'; 70_000]).1, Some(Malformed::LongLine("inline request")));
    assert_eq!(read(b"*11\r\n", Limits::BEFORE_AUTH, || 1).1, Some(Malformed::CountBeforeAuth));
}

#[test]
fn inline_words_may_be_quoted() {
    let words = [&b"set"[..], b"a b\n\xff", b"it's", b""].map(<[u8]>::to_vec).to_vec();
    assert_eq!(whole(b" set \"a b\\n\\xff\" 'it\\'s' \"\"\r\n"), (vec![words], None));
    assert_eq!(whole(b"set \"a\"b\n").1, Some(Malformed::Quotes));
}

#[test]
fn shared_values_are_sent_in_place_whatever_the_socket_takes() {
    let (mut dice, mut sent) = (Rng::with_seed(3), Vec::<u8>::new());
    let (mut socket, mut plain) = (Reply::for_socket(), Reply::new(Protocol::Resp2));
    for round in 0.. {
        if round < 300 {
            let value = Value::Text(Arc::new(vec![round as u8; [5, 20_000][dice.usize(..2)]]));
            assert!(
                socket.content(Content::Value(&value)) && plain.content(Content::Value(&value))
            );
        } else if socket.unsent() == 0 {
            break;
        }
        let (before, most) = (sent.len(), [1, 7, 9000][dice.usize(..3)]);
        let write = |slices: &[std::io::IoSlice<'_>]| {
            sent.extend(slices.iter().flat_map(|slice| slice.iter()).take(most));
            Ok(sent.len() - before)
        };
        socket.send(write).unwrap();
    }
    assert!(sent == plain.bytes());
}
