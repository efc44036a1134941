//! The picture of the database's load.

use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::service::Stack;
use super::traffic::{Outcome, PHASES};

const FONT: &str = "sans-serif";

pub fn draw(file: &Path, outcomes: &[(Stack, Outcome)]) -> anyhow::Result<()> {
    let seconds = PHASES.iter().map(|phase| phase.seconds).sum::<u64>() as f64;
    let top = outcomes
        .iter()
        .flat_map(|(_, outcome)| &outcome.load)
        .map(|&(_, load)| load)
        .fold(0.0, f64::max)
        * 1.15;
    let area = SVGBackend::new(file, (880, 380)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area);
    chart.margin(14).x_label_area_size(42).y_label_area_size(64);
    let mut chart = chart.build_cartesian_2d(0.0..seconds, 0.0..top)?;

    let (mut start, centred) =
        (0.0, TextStyle::from((FONT, 16)).pos(Pos::new(HPos::Center, VPos::Top)));
    for (phase, shade) in PHASES.iter().zip([255, 243].into_iter().cycle()) {
        let end = start + phase.seconds as f64;
        chart.draw_series([Rectangle::new(
            [(start, 0.0), (end, top)],
            RGBColor(shade, shade, shade).filled(),
        )])?;
        chart.draw_series([Text::new(
            phase.name,
            ((start + end) / 2.0, top * 0.98),
            centred.clone(),
        )])?;
        start = end;
    }
    let whole = |number: &f64| format!("{number:.0}");
    let mut axes = chart.configure_mesh();
    axes.disable_mesh().label_style((FONT, 15)).x_label_formatter(&whole).y_label_formatter(&whole);
    axes.x_desc("Seconds").y_desc("Product queries a second").draw()?;

    let colours = [RGBColor(130, 130, 130), RGBColor(213, 94, 0), RGBColor(0, 114, 178)];
    for ((stack, outcome), colour) in outcomes.iter().zip(colours) {
        let (style, line) = (colour.stroke_width(2), outcome.load.iter().copied());
        let series = chart.draw_series(LineSeries::new(line, style))?.label(stack.name());
        series.legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::Coordinate(590, 40))
        .label_font((FONT, 16))
        .background_style(WHITE)
        .draw()?;
    Ok(area.present()?)
}
