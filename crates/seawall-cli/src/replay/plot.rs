//! Drawing hit ratio against capacity as an SVG file.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::HumanCount;
use plotters::coord::Shift;
use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint};
use plotters::prelude::*;

use super::report;
use super::sweep::{Contender, Sweep};
use super::trace::Source;

const SIZE: (u32, u32) = (900, 540);
const CHART_WIDTH: u32 = 760;
/// A generic family, which the viewer resolves: drawing loads no font.
const FONT: &str = "sans-serif";
const TITLE_CHARS: usize = 60;

/// The capacity axis is logarithmic if the largest is more than this many times the smallest.
const LOG_SPAN: f64 = 10.0;
/// The share of the axis left empty at each end, so that no point sits on the frame.
const AXIS_PADDING: f64 = 0.04;
/// The share of the axis that one character of a label takes.
const LABEL_CHAR_WIDTH: f64 = 0.012;

const COLOURS: [RGBColor; 8] = [
    RGBColor(205, 45, 35),
    RGBColor(20, 105, 190),
    RGBColor(15, 150, 95),
    RGBColor(235, 155, 10),
    RGBColor(145, 75, 185),
    RGBColor(80, 190, 225),
    RGBColor(135, 90, 50),
    RGBColor(155, 155, 155),
];

/// A path that a plot may be written to.
pub struct PlotFile<'a>(&'a Path);

impl<'a> PlotFile<'a> {
    /// Finds out before a long run whether `path` can be written, and leaves it as it was.
    pub fn check(path: &'a Path, trace: Source) -> Result<Self> {
        let file = Self(path);
        file.probe(trace).with_context(|| file.failure())?;
        Ok(file)
    }

    /// Draws `sweep` under `title`, and replaces the file.
    pub fn write(&self, sweep: &Sweep, title: &str) -> Result<()> {
        let mut svg = String::new();
        draw(SVGBackend::with_string(&mut svg, SIZE).into_drawing_area(), sweep, title)?;
        fs::write(self.0, svg).with_context(|| self.failure())
    }

    fn probe(&self, trace: Source) -> Result<()> {
        let path = self.0;
        ensure!(!trace.is_file_at(path), "that is the trace itself");
        let is_svg = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("svg"));
        ensure!(is_svg, "the plot is an SVG image, so its name must end in .svg");
        match File::create_new(path) {
            Ok(file) => {
                drop(file);
                fs::remove_file(path)?;
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                File::options().write(true).open(path)?;
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn failure(&self) -> String {
        format!("cannot write the plot to {}", self.0.display())
    }
}

fn draw(page: DrawingArea<SVGBackend, Shift>, sweep: &Sweep, title: &str) -> Result<()> {
    page.fill(&WHITE)?;
    page.draw(&Text::new(printable(title), (76, 16), (FONT, 24)))?;
    page.draw(&Text::new(report::summary(sweep), (76, 42), (FONT, 16)))?;
    let (chart_area, legend) = page.split_horizontally(CHART_WIDTH);

    let axis = CapacityAxis::new(&sweep.capacities);
    let axis_name =
        if axis.is_log { "Capacity (entries, log scale)" } else { "Capacity (entries)" };
    let best = sweep.curves.iter().flat_map(|curve| &curve.hit_ratios).copied().fold(0.0, f64::max);
    let mut chart = ChartBuilder::on(&chart_area)
        .margin(12)
        .margin_top(70)
        .x_label_area_size(50)
        .y_label_area_size(64)
        .build_cartesian_2d(axis, 0.0..(best * 105.0).clamp(1.0, 100.0))?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .bold_line_style(BLACK.mix(0.12))
        .label_style((FONT, 15))
        .axis_desc_style((FONT, 17))
        .x_desc(axis_name)
        .y_desc("Hit ratio (%)")
        .x_label_formatter(&|&capacity| label(capacity))
        .draw()?;

    // Last to first, so that the policy named first is on top where lines coincide.
    for (row, curve) in sweep.curves.iter().enumerate().rev() {
        let colour = colour(curve.contender);
        let (line, dot) = (colour.stroke_width(2), colour.filled());
        let percentages = curve.hit_ratios.iter().map(|ratio| ratio * 100.0);
        let mut points: Vec<_> = sweep.capacities.iter().copied().zip(percentages).collect();
        points.sort_by_key(|&(capacity, _)| capacity);
        chart.draw_series(LineSeries::new(points.iter().copied(), line))?;
        chart.draw_series(points.iter().map(|&point| Circle::new(point, 4, dot)))?;

        let y = 80 + 24 * row as i32;
        legend.draw(&PathElement::new([(4, y), (32, y)], line))?;
        legend.draw(&Circle::new((18, y), 4, dot))?;
        legend.draw(&Text::new(curve.contender.name(), (40, y - 6), (FONT, 16)))?;
    }
    Ok(page.present()?)
}

/// A policy has the same colour in every plot, whichever others are drawn.
fn colour(contender: Contender) -> RGBColor {
    match Contender::all().position(|other| other == contender) {
        Some(index) if contender != Contender::Optimum => COLOURS[index % COLOURS.len()],
        _ => BLACK,
    }
}

/// The backend escapes markup, but XML has no way at all to hold some characters.
fn printable(title: &str) -> String {
    let is_banned = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    let mut shown: String = title.chars().take(TITLE_CHARS).collect();
    if shown.len() < title.len() {
        shown.push('…');
    }
    shown.replace(is_banned, "\u{fffd}")
}

fn label(capacity: usize) -> String {
    match capacity {
        ..1_000_000_000 => HumanCount(capacity as u64).to_string(),
        _ => format!("{:.2e}", capacity as f64),
    }
}

/// An axis whose ticks are the capacities that were tried.
struct CapacityAxis {
    /// In rising order, and not empty.
    capacities: Vec<usize>,
    is_log: bool,
}

impl CapacityAxis {
    fn new(capacities: &[usize]) -> Self {
        let mut capacities = capacities.to_vec();
        capacities.sort_unstable();
        let is_log = capacities[capacities.len() - 1] as f64 > LOG_SPAN * capacities[0] as f64;
        Self { capacities, is_log }
    }

    /// How far along the axis `capacity` lies, from 0 to 1.
    fn place(&self, capacity: usize) -> f64 {
        let scale = |n: usize| if self.is_log { (n as f64).ln() } else { n as f64 };
        let Range { start, end } = self.range();
        let span = scale(end) - scale(start);
        if span == 0.0 {
            return 0.5;
        }
        AXIS_PADDING + (1.0 - 2.0 * AXIS_PADDING) * (scale(capacity) - scale(start)) / span
    }
}

impl Ranged for CapacityAxis {
    type FormatOption = DefaultFormatting;
    type ValueType = usize;

    fn map(&self, &capacity: &usize, (left, right): (i32, i32)) -> i32 {
        left + (self.place(capacity) * f64::from(right - left)).round() as i32
    }

    /// Leaves out each capacity whose label would run into the one before.
    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<usize> {
        let mut taken_until = f64::NEG_INFINITY;
        let mut ticks = self.capacities.clone();
        ticks.retain(|&capacity| {
            let half_width = (label(capacity).len() + 1) as f64 * LABEL_CHAR_WIDTH / 2.0;
            let fits = self.place(capacity) - half_width >= taken_until;
            if fits {
                taken_until = self.place(capacity) + half_width;
            }
            fits
        });
        ticks
    }

    fn range(&self) -> Range<usize> {
        self.capacities[0]..self.capacities[self.capacities.len() - 1]
    }
}
