//! Mistakes on the command line.

use crate::sandbox::{Sandbox, read};

#[test]
fn a_bad_capacity_is_explained() {
    let sandbox = Sandbox::with("t", "a\n");
    for (capacity, reason) in [
        ("0", "at least 1"),
        ("-5,10", "at least 1"),
        ("1.5", "whole number"),
        ("10MB", "whole number"),
        ("5,", "whole number"),
        ("1,024", "commas separate capacities"),
        ("99999999999999999999999", "at most"),
    ] {
        sandbox.run(&format!("t --capacity {capacity}")).is_misuse(&["--capacity", reason]);
    }
}

#[test]
fn an_unknown_policy_gets_the_list() {
    read("t", "a\n", "--policy arc").is_misuse(&["'arc'", "adaptive, ", "optimum"]);
}

#[test]
fn column_zero_and_a_long_delimiter_are_explained() {
    read("t", "a\n", "--column 0").is_misuse(&["count from 1"]);
    read("t", "a\n", "--delimiter ::").is_misuse(&["one ASCII character"]);
}

#[test]
fn a_missing_trace_is_named() {
    Sandbox::with("t", "a\n").run("absent.txt --capacity 1").fails_with(&["absent.txt"]);
}
