//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^a]` and `\`.

/// Whether all of `text` matches.
///
/// Everything but a star takes exactly one byte, so only the latest star ever needs to take more.
/// That bounds the time by the product of the two lengths.
pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    let (mut rest, mut position) = (pattern, 0);
    let mut latest_star = None;
    loop {
        match (rest, text.get(position)) {
            ([b'*'], _) | ([], None) => return true,
            ([b'*', after @ ..], _) => (rest, latest_star) = (after, Some((after, position))),
            (_, None) => return false,
            (_, Some(&byte)) => match (step(rest, byte), &mut latest_star) {
                (Some(after), _) => (rest, position) = (after, position + 1),
                (None, Some((after, start))) => {
                    *start += 1;
                    (rest, position) = (after, *start);
                }
                (None, None) => return false,
            },
        }
    }
}

/// The rest of `pattern`, if its first element matches `byte`.
#[inline]
fn step(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    match pattern {
        [] => None,
        [b'?', rest @ ..] => Some(rest),
        [b'[', b'^', class @ ..] => Some(search(class, byte)).filter(|it| !it.0).map(|it| it.1),
        [b'[', class @ ..] => Some(search(class, byte)).filter(|it| it.0).map(|it| it.1),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte).then_some(rest),
    }
}

/// Whether a class holds `byte`, and what follows the class.
fn search(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut is_found = false;
    loop {
        let (low, high);
        (low, high, class) = match class {
            [] => return (is_found, class),
            [b']', rest @ ..] => return (is_found, rest),
            [b'\\', only, rest @ ..] => (only, only, rest),
            [from, b'-', to, rest @ ..] => (from.min(to), from.max(to), rest),
            [only, rest @ ..] => (only, only, rest),
        };
        is_found |= (*low..=*high).contains(&byte);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_element_matches_what_it_should() {
        for (pattern, matching, other) in [
            ("h?llo", "hallo", "hllo"),
            ("h*llo", "hllo", "hllox"),
            ("*a*b", "xaxbab", "xaxba"),
            ("h[ae]llo", "hello", "hillo"),
            ("h[^e]llo", "hallo", "hello"),
            ("[z-a]", "m", "A"),
            (r"a\*", "a*", "ab"),
            (r"[\]]", "]", "\\"),
            ("a[bc", "ab", "a["),
            ("a**", "a", ""),
        ] {
            assert!(matches(pattern.as_bytes(), matching.as_bytes()), "{pattern}");
            assert!(!matches(pattern.as_bytes(), other.as_bytes()), "{pattern}");
        }
    }

    #[test]
    fn many_stars_do_not_take_exponential_time() {
        assert!(!matches(format!("{}b", "a*".repeat(500)).as_bytes(), &[b'a'; 100_000]));
    }
}
