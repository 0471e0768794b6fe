//! A simulation's charts, as SVG.

use std::time::Duration;

use anyhow::Result;
use dunlin_protocol::units::milliseconds;
use plotters::prelude::*;

use super::simulate::Outcome;

/// Both charts draw times by their logarithm, so a wait of zero is drawn as this many milliseconds.
const SHORTEST: f64 = 0.1;
/// Okabe and Ito's, which people with any common colour blindness can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    BLACK,
];

pub type Curve = Vec<(f64, f64)>;

struct Axis {
    title: &'static str,
    label: fn(&f64) -> String,
    /// It runs between whole numbers, and only those are marked.
    is_whole: bool,
}

const fn time_axis(title: &'static str) -> Axis {
    Axis {
        title,
        label: |power| {
            format!("{:?}", Duration::from_micros(10f64.powf(power + 3.0).round() as u64))
        },
        is_whole: true,
    }
}

/// Each wait against the number of nines in the share of tasks that waited no longer, which gives
/// the tail as much room as the median.
pub fn distribution(mut waits: Vec<Duration>) -> Curve {
    waits.sort_unstable();
    let steps = (0..=400).map(|step| f64::from(step) / 100.0);
    let points = steps.take_while(|nines| 10f64.powf(*nines) <= waits.len() as f64).map(|nines| {
        let rank = (waits.len() as f64 * (1.0 - 10f64.powf(-nines))) as usize;
        (log_time(milliseconds(waits[rank.min(waits.len() - 1)])), nines)
    });
    points.collect()
}

/// At the highest load.
pub fn cdf(outcomes: &[Outcome]) -> Result<String> {
    let highest = outcomes.iter().filter_map(|outcome| outcome.load).reduce(f64::max);
    let outcomes = outcomes.iter().filter(|outcome| outcome.load == highest);
    let name = |Outcome { policy, load, .. }: &Outcome| {
        load.map_or(policy.to_string(), |load| format!("{policy}, load {load}"))
    };
    let label = |nines: &f64| {
        format!("{:.*}%", (nines - 2.0).max(0.0) as usize, 100.0 * (1.0 - 10f64.powf(-nines)))
    };
    let share = Axis { title: "tasks that waited no longer", label, is_whole: true };
    draw(
        outcomes.map(|outcome| (name(outcome), outcome.curve.clone())).collect(),
        [time_axis("wait"), share],
    )
}

pub fn sweep(outcomes: &[Outcome]) -> Result<String> {
    let mut lines: Vec<(String, Curve)> = Vec::new();
    for Outcome { policy, load, summary, .. } in outcomes {
        let point = (load.unwrap_or_default(), log_time(summary.wait_ms.p99));
        match lines.iter_mut().find(|(name, _)| name == policy) {
            Some((_, curve)) => curve.push(point),
            None => lines.push((policy.to_string(), vec![point])),
        }
    }
    lines.iter_mut().for_each(|(_, curve)| curve.sort_by(|a, b| a.0.total_cmp(&b.0)));
    let load =
        Axis { title: "load", label: |load| format!("{:.0}%", load * 100.0), is_whole: false };
    draw(lines, [load, time_axis("p99 wait")])
}

fn draw(lines: Vec<(String, Curve)>, [x, y]: [Axis; 2]) -> Result<String> {
    let points = || lines.iter().flat_map(|(_, curve)| curve);
    let (across, up) =
        (x.range(points().map(|point| point.0)), y.range(points().map(|point| point.1)));
    let marks = |axis: &Axis, range: &std::ops::Range<f64>| {
        if axis.is_whole { (range.end - range.start) as usize + 1 } else { 10 }
    };

    let mut svg = String::new();
    let page = SVGBackend::with_string(&mut svg, (720, 440)).into_drawing_area();
    page.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&page)
        .margin(24)
        .x_label_area_size(44)
        .y_label_area_size(72)
        .build_cartesian_2d(across.clone(), up.clone())?;
    let font = ("sans-serif", 16);
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).label_style(font);
    mesh.x_desc(x.title).x_labels(marks(&x, &across)).x_label_formatter(&x.label);
    mesh.y_desc(y.title).y_labels(marks(&y, &up)).y_label_formatter(&y.label).draw()?;
    for ((name, curve), colour) in lines.into_iter().zip(COLOURS.into_iter().cycle()) {
        let (style, dots) = (colour.filled().stroke_width(2), if x.is_whole { 0 } else { 3 });
        let series = chart.draw_series(LineSeries::new(curve, style).point_size(dots))?;
        series.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let corner =
        if x.is_whole { SeriesLabelPosition::LowerRight } else { SeriesLabelPosition::UpperLeft };
    chart
        .configure_series_labels()
        .position(corner)
        .label_font(font)
        .background_style(WHITE.mix(0.8))
        .draw()?;
    page.present()?;
    drop((chart, page));
    Ok(svg)
}

impl Axis {
    fn range(&self, values: impl Iterator<Item = f64>) -> std::ops::Range<f64> {
        let (low, high) = values
            .fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
        if self.is_whole {
            low.floor()..high.ceil().max(low.floor() + 1.0)
        } else {
            low - 0.01..high + 0.01
        }
    }
}

fn log_time(milliseconds: f64) -> f64 {
    milliseconds.max(SHORTEST).log10()
}
