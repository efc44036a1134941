//! Traces with one key a line.

use crate::sandbox::read;

#[test]
fn keys_are_compared_as_bytes() {
    let keys = b"7\n007\n7 \na\nA\n\"a\"\na,1\na,2\n\"\n\xff\n\xfe\n".repeat(2);
    assert_eq!(read("t.txt", keys, "").counts(), (22, 11));
}

#[test]
fn line_ends_blank_lines_and_a_byte_order_mark_change_nothing() {
    for text in
        ["a\nb\na", "a\r\nb\r\na", "a\rb\ra\r", "\u{feff}a\nb\na\n", "\na\n \t\nb\r\n\na\n\n"]
    {
        assert_eq!(read("t.txt", text, "").counts(), (3, 2), "{text:?}");
        assert_eq!(read("-", text, "").counts(), (3, 2), "{text:?}");
    }
}

#[test]
fn utf16_is_decoded_with_a_byte_order_mark_and_refused_without() {
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let encode = |text: &str| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
        assert_eq!(read("t.txt", encode("\u{feff}é\r\n上\r\né"), "").counts(), (3, 2));
        read("t.txt", encode("a\nb\n"), "").fails_with(&["line 1", "UTF-16"]);
    }
}

#[test]
fn a_line_past_the_limit_is_named() {
    let longest = "k".repeat(1 << 20);
    assert_eq!(read("t.txt", format!("a\n{longest}\r\n"), "").counts(), (2, 2));
    read("t.txt", format!("a\r\n\r{longest}k\n"), "").fails_with(&["t.txt: line 3", "1048576"]);
}

#[test]
fn a_trace_with_no_requests_is_an_error() {
    read("t.txt", "", "").fails_with(&["t.txt", "no requests"]);
    read("-", "\u{feff}\n \n", "").fails_with(&["standard input", "no requests"]);
    read("t.csv", "key\n", "--column key").fails_with(&["no requests"]);
}

#[test]
fn a_title_and_a_header_can_be_left_out() {
    assert_eq!(read("t.txt", "Monday\n\nkey\na\na\n", "--skip-lines 1 --header").counts(), (2, 1));
}
