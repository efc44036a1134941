//! Commands as a person types them: words, with quotes and escapes.

/// Nothing if a quote is left open, or is closed in the middle of a word.
pub fn split_words(mut line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    loop {
        line = line.trim_ascii_start();
        if line.is_empty() {
            return Some(words);
        }
        let end = line.iter().position(|byte| byte.is_ascii_whitespace() || b"\"'".contains(byte));
        let (bare, rest) = line.split_at(end.unwrap_or(line.len()));
        let mut word = bare.to_vec();
        line = match rest {
            [quote @ (b'"' | b'\''), inside @ ..] => unquote(*quote, inside, &mut word)?,
            _ => rest,
        };
        words.push(word);
    }
}

/// Returns what follows the closing quote.
fn unquote<'a>(quote: u8, mut text: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        let (byte, mut decoded);
        decoded = [0];
        (byte, text) = match (quote, text) {
            (b'"', [b'\\', b'x', high, low, rest @ ..])
                if hex::decode_to_slice([*high, *low], &mut decoded).is_ok() =>
            {
                (decoded[0], rest)
            }
            (b'"', [b'\\', letter, rest @ ..]) => {
                let known = b"nrtba".iter().position(|known| known == letter);
                (known.map_or(*letter, |index| b"\n\r\t\x08\x07"[index]), rest)
            }
            (b'\'', [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [last, rest @ ..]) if *last == quote => {
                return rest.first().is_none_or(u8::is_ascii_whitespace).then_some(rest);
            }
            (_, [byte, rest @ ..]) => (*byte, rest),
            (_, []) => return None,
        };
        word.push(byte);
    }
}
