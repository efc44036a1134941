//! The progress bars. They draw on standard error only if it is a terminal, and erase themselves
//! when dropped.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Counts bytes read, out of `size` if that is known.
pub fn reading(size: Option<u64>) -> ProgressBar {
    match size {
        Some(size) => styled(ProgressBar::new(size), "reading   {wide_bar} {bytes}/{total_bytes}"),
        None => styled(ProgressBar::no_length(), "reading   {spinner} {bytes}"),
    }
}

/// Counts requests replayed, over all policies and capacities.
pub fn replaying(requests: u64) -> ProgressBar {
    styled(ProgressBar::new(requests), "replaying {wide_bar} {percent:>3}%, {eta} left")
}

fn styled(bar: ProgressBar, template: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates above are valid");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
