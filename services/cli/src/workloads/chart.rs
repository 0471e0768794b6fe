//! The charts of `dunlin simulate`, as SVG.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use dunlin_protocol::units::milliseconds;
use plotters::prelude::*;

use super::case::{CaseResult, Quantile};

/// Times are drawn on a logarithmic scale, which has no zero. Any shorter wait is drawn as this
/// one.
const SHORTEST_MS: f64 = 0.1;
/// Okabe and Ito's palette, whose colours people with any common colour blindness can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    BLACK,
];

struct Chart {
    x: Axis,
    y: Axis,
    lines: Vec<Line>,
    /// The size of the dot at each point, or 0 for none.
    dot_size: u32,
    legend: SeriesLabelPosition,
}

struct Line {
    name: String,
    /// Each point's x and y.
    points: Vec<(f64, f64)>,
}

struct Axis {
    title: &'static str,
    label: fn(&f64) -> String,
    /// The values are powers of ten. The axis starts and ends at whole ones, and only those are
    /// labelled.
    is_logarithmic: bool,
}

/// The distribution of the waits under each policy, at the highest load.
pub(super) fn cdf(results: &[CaseResult]) -> Result<String> {
    let highest_load = results.iter().filter_map(|result| result.load).reduce(f64::max);
    let line = |CaseResult { policy, load, quantiles, .. }: &CaseResult| {
        let name = match load {
            Some(load) => format!("{policy}, load {load}"),
            None => policy.to_string(),
        };
        let point = |&Quantile { nines, wait }| (log_time(milliseconds(wait)), nines);
        Line { name, points: quantiles.iter().map(point).collect() }
    };
    let percentage = |nines: &f64| {
        let decimals = (nines - 2.0).max(0.0) as usize;
        format!("{:.decimals$}%", 100.0 * (1.0 - 10f64.powf(-nines)))
    };
    let chart = Chart {
        x: Axis::of_time("wait"),
        y: Axis { title: "tasks that waited no longer", label: percentage, is_logarithmic: true },
        lines: results.iter().filter(|result| result.load == highest_load).map(line).collect(),
        dot_size: 0,
        legend: SeriesLabelPosition::LowerRight,
    };
    chart.into_svg()
}

/// The p99 wait under each policy, against the load.
pub(super) fn sweep(results: &[CaseResult]) -> Result<String> {
    let mut lines: Vec<Line> = Vec::new();
    for CaseResult { policy, load, summary, .. } in results {
        let point = (load.unwrap_or_default(), log_time(summary.wait_ms.p99));
        match lines.iter_mut().find(|line| line.name == *policy) {
            Some(line) => line.points.push(point),
            None => lines.push(Line { name: policy.to_string(), points: vec![point] }),
        }
    }
    for line in &mut lines {
        line.points.sort_by(|(a, _), (b, _)| a.total_cmp(b));
    }
    let percentage = |load: &f64| format!("{:.0}%", load * 100.0);
    let chart = Chart {
        x: Axis { title: "load", label: percentage, is_logarithmic: false },
        y: Axis::of_time("p99 wait"),
        lines,
        dot_size: 3,
        legend: SeriesLabelPosition::UpperLeft,
    };
    chart.into_svg()
}

impl Chart {
    fn into_svg(self) -> Result<String> {
        let Self { x, y, lines, dot_size, legend } = self;
        let points = || lines.iter().flat_map(|line| &line.points);
        let x_range = x.range(points().map(|&(x, _)| x));
        let y_range = y.range(points().map(|&(_, y)| y));

        let mut svg = String::new();
        let page = SVGBackend::with_string(&mut svg, (720, 440)).into_drawing_area();
        page.fill(&WHITE)?;
        let mut plot = ChartBuilder::on(&page)
            .margin(24)
            .x_label_area_size(44)
            .y_label_area_size(72)
            .build_cartesian_2d(x_range.clone(), y_range.clone())?;
        let font = ("sans-serif", 16);
        let mut mesh = plot.configure_mesh();
        mesh.max_light_lines(0).label_style(font);
        mesh.x_desc(x.title).x_labels(x.label_count(&x_range)).x_label_formatter(&x.label);
        mesh.y_desc(y.title).y_labels(y.label_count(&y_range)).y_label_formatter(&y.label);
        mesh.draw()?;
        for (Line { name, points }, colour) in lines.into_iter().zip(COLOURS.into_iter().cycle()) {
            let style = colour.filled().stroke_width(2);
            let series = plot.draw_series(LineSeries::new(points, style).point_size(dot_size))?;
            series.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        plot.configure_series_labels()
            .position(legend)
            .label_font(font)
            .background_style(WHITE.mix(0.8))
            .draw()?;
        page.present()?;
        drop((plot, page));
        Ok(svg)
    }
}

impl Axis {
    /// An axis for values that come from [`log_time`].
    fn of_time(title: &'static str) -> Self {
        let label = |power: &f64| {
            let micros = 10f64.powf(power + 3.0).round() as u64;
            format!("{:?}", Duration::from_micros(micros))
        };
        Self { title, label, is_logarithmic: true }
    }

    fn range(&self, values: impl Iterator<Item = f64>) -> Range<f64> {
        let (low, high) = values
            .fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
        if self.is_logarithmic {
            low.floor()..high.ceil().max(low.floor() + 1.0)
        } else {
            low - 0.01..high + 0.01
        }
    }

    fn label_count(&self, range: &Range<f64>) -> usize {
        if self.is_logarithmic { (range.end - range.start) as usize + 1 } else { 10 }
    }
}

fn log_time(milliseconds: f64) -> f64 {
    milliseconds.max(SHORTEST_MS).log10()
}
