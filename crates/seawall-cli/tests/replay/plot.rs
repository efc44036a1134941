//! `--plot`.

use std::fs;

use roxmltree::Document;

use crate::sandbox::{Run, Sandbox};

const TRACE: &str = "a\nb\nc\na\nb\nc\n";

fn draw(name: &str, capacities: &str) -> String {
    let sandbox = Sandbox::with(name, TRACE);
    let args = format!("{name} --capacity {capacities} --policy lru,optimum --plot out.svg");
    assert_eq!(sandbox.run(&args).counts(), (6, 3));
    fs::read_to_string(sandbox.path("out.svg")).unwrap()
}

/// The x coordinate of the text that reads `wanted`, if there is one.
fn label(svg: &str, wanted: &str) -> Option<i32> {
    let document = Document::parse(svg).unwrap();
    let mut texts = document.descendants().filter(|node| node.has_tag_name("text"));
    let found = texts.find(|node| node.text().map(str::trim) == Some(wanted))?;
    Some(found.attribute("x").unwrap().parse().unwrap())
}

#[test]
fn one_capacity_gets_a_dot_and_a_legend_entry_for_each_policy() {
    let svg = draw("t.txt", "2");
    assert!(["2", "lru", "optimum"].iter().all(|text| label(&svg, text).is_some()));
    assert_eq!(svg.matches("<circle").count(), 4);
}

#[test]
fn the_axis_is_logarithmic_only_for_a_wide_span() {
    for capacities in [["1", "2", "3"], ["1", "30", "900"]] {
        let svg = draw("t.txt", &capacities.join(","));
        let [low, middle, high] = capacities.map(|text| label(&svg, text).unwrap());
        assert!(low < middle && (middle - low).abs_diff(high - middle) <= 1, "{capacities:?}");
    }
}

#[cfg(unix)]
#[test]
fn a_file_name_cannot_break_the_markup() {
    assert!(label(&draw("<a>&\"\u{1}.txt", "2"), "<a>&\"\u{fffd}.txt").is_some());
}

#[test]
fn a_bad_path_is_refused_before_the_trace_is_read() {
    let sandbox = Sandbox::with("empty.txt", "");
    fs::create_dir(sandbox.path("folder.svg")).unwrap();
    for path in ["absent/out.svg", "folder.svg", "out.png"] {
        let run = sandbox.run(&format!("empty.txt --capacity 1 --plot {path}"));
        run.fails_with(&["cannot write the plot", path]);
    }
}

#[test]
fn the_trace_is_never_overwritten() {
    let sandbox = Sandbox::with("t.svg", TRACE);
    fs::hard_link(sandbox.path("t.svg"), sandbox.path("link.svg")).unwrap();
    let refused = |run: Run| run.fails_with(&["the trace itself"]);
    refused(sandbox.run("t.svg --capacity 1 --plot ./t.svg"));
    refused(sandbox.run("t.svg --capacity 1 --plot link.svg"));
    refused(sandbox.run_from("t.svg", "- --capacity 1 --plot t.svg"));
    assert_eq!(fs::read_to_string(sandbox.path("t.svg")).unwrap(), TRACE);
}

#[test]
fn a_failed_run_leaves_the_path_as_it_was() {
    let sandbox = Sandbox::with("old.svg", "earlier plot");
    for path in ["old.svg", "new.svg"] {
        sandbox.run(&format!("- --capacity 1 --plot {path}")).fails_with(&["no requests"]);
    }
    assert_eq!(fs::read_to_string(sandbox.path("old.svg")).unwrap(), "earlier plot");
    assert!(!sandbox.path("new.svg").exists());
}
