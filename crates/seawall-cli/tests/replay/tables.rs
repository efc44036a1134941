//! Traces that are a column of a CSV or TSV file.

use crate::sandbox::read;

const TABLE: &str = "time,key,size\n1,a,10\n2,b,20\n3,a,30\n";

#[test]
fn a_column_is_chosen_by_name_or_number() {
    for options in ["--column key", "--column KEY", "--column 2 --header"] {
        assert_eq!(read("t.csv", TABLE, options).counts(), (3, 2), "{options}");
        assert_eq!(read("-", TABLE, options).counts(), (3, 2), "{options}");
        assert_eq!(read("t.tsv", TABLE.replace(',', "\t"), options).counts(), (3, 2), "{options}");
    }
}

#[test]
fn a_column_that_is_not_settled_gets_the_list() {
    let columns = r#"1: "time", 2: "key", 3: "size""#;
    read("t.csv", TABLE, "").fails_with(&[columns, "--column"]);
    read("t.csv", TABLE, "--column url").fails_with(&[columns, "\"url\""]);
    read("t.csv", "key,key\na,b\n", "--column key").fails_with(&["several columns"]);
    assert_eq!(read("t.csv", "KEY,key\n1,a\n2,a\n", "--column key").counts(), (2, 1));
}

#[test]
fn a_first_row_that_may_be_a_header_is_replayed_with_a_note() {
    let run = read("t.csv", TABLE, "--column 2");
    assert!(run.stderr().contains("\"key\" counts as a request; pass --header"));
    assert_eq!(run.0.stdout, read("t.csv", TABLE, "--column 2 --no-header").stdout().as_bytes());
    assert_eq!(read("t.csv", "a\nb\na\n", "").counts(), (3, 2));
}

#[test]
fn another_delimiter_is_used_only_if_given_or_confirmed_by_a_heading() {
    let table = "\"key\";\"size\"\na;1,5\na;2,5\n";
    assert_eq!(read("t.csv", table, "--column key").counts(), (2, 1));
    assert_eq!(read("t.csv", table, "--column 1 --header --delimiter ;").counts(), (2, 1));
    read("t.csv", table, "").fails_with(&["line 1", "--delimiter ';'"]);
    read("-", "a\t1,5\n", "--column 1").fails_with(&["line 1", "--delimiter tab"]);
}

#[test]
fn quoted_fields_may_hold_delimiters_quotes_and_lines() {
    let table = "n,key\n\"1\n\n1\",a\n2,\"a\"\n3,\"a,b\"\n4,\"5\"\"\"\n5,5\"\n";
    assert_eq!(read("t.csv", table, "--column key").counts(), (5, 3));
}

#[test]
fn stray_quotes_do_not_swallow_rows() {
    for table in ["key\na\n\"b\nc\n", "key\na\n\"b\n\"c\n", "key\na\n\"b\"c\nbc\n"] {
        read("t.tsv", table, "--header").fails_with(&["line 3", "--no-quoting"]);
        assert_eq!(read("t.tsv", table, "--header --no-quoting").counts(), (3, 3));
    }
    let endless = format!("a\n\"{}", "b\n".repeat(1 << 20));
    read("t.csv", endless, "").fails_with(&["line 2", "limit"]);
}

#[test]
fn a_bad_row_is_named_by_its_line_under_any_line_end() {
    for end in ["\n", "\r\n", "\r"] {
        for (row, fault) in [("3", "no column 2"), ("3,", "empty key"), ("3,a,b", "3 columns")] {
            let table = ["n,key", "\"1", "1\",a", "", row, "4,a"].join(end);
            read("t.csv", table, "--column key").fails_with(&["t.csv: line 5 ", fault]);
        }
    }
}

#[test]
fn a_spreadsheet_export_reads_like_a_clean_table() {
    let table = "\u{feff}Report,\r\n,\r\nn, Key \r\n1,a,\r\n,\r\n2,a";
    assert_eq!(read("t.csv", table, "--column key --skip-lines 1").counts(), (2, 1));
}

#[test]
fn rows_with_no_header_may_differ_in_width() {
    let options = "--column 2 --delimiter |";
    assert_eq!(read("t.log", "get|a\nset|a|60|10\nget|b\n", options).counts(), (3, 2));
}
