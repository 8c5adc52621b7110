//! The charts, drawn from a comparison's JSON.

use std::path::Path;

use anyhow::Result;
use plotters::{coord::Shift, prelude::*};
use serde_json::Value;

use crate::load::TIMELINE_STEP;

const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(230, 159, 0),
    RGBColor(120, 80, 40),
    RGBColor(0, 158, 115),
    RGBColor(86, 180, 233),
    RGBColor(204, 121, 167),
    RGBColor(110, 110, 110),
];
const FONT: &str = "sans-serif";

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

/// Each system's name and colour.
fn systems(report: &Value) -> impl Iterator<Item = (&str, RGBColor)> {
    items(&report["systems"]).filter_map(|system| system["system"].as_str()).zip(COLOURS)
}

fn throughput(area: &Area, report: &Value) -> Result<()> {
    let mut workloads: Vec<&str> = items(&report["results"]).filter_map(|result| result["workload"].as_str()).collect();
    workloads.retain(|workload| *workload != "latency");
    workloads.sort_unstable();
    workloads.dedup();
    let names: Vec<_> = systems(report).collect();
    for (panel, workload) in area.split_evenly((workloads.len().max(1), 1)).iter().zip(workloads) {
        let results = items(&report["results"]).filter(|result| result["workload"] == workload);
        let most = results.clone().map(|result| number(&result["messages_per_s"])).fold(1.0, f64::max);
        let mut chart = ChartBuilder::on(panel)
            .caption(format!("{workload}: messages a second"), (FONT, 18))
            .margin(8)
            .build_cartesian_2d(-0.32 * most..1.3 * most, names.len() as f64..0.0)?;
        for (&(name, colour), row) in names.iter().zip((0..).map(f64::from)) {
            let Some(result) = results.clone().find(|result| result["system"] == name) else { continue };
            let rate = number(&result["messages_per_s"]);
            let remark = if workload == "keyed" && result["ordered"] == false { ", unordered" } else { "" };
            chart.draw_series([Rectangle::new([(0.0, row + 0.1), (rate, row + 0.9)], colour.filled())])?;
            let labels = [(name.to_owned(), -0.3 * most), (format!("{rate:.0}{remark}"), rate + 0.01 * most)];
            chart.draw_series(labels.map(|(text, at)| Text::new(text, (at, row + 0.2), (FONT, 15))))?;
        }
    }
    Ok(())
}

fn latency(area: &Area, report: &Value) -> Result<()> {
    let points = items(&report["latency_against_load"]);
    let worst = points.clone().map(|point| number(&point["p99_ms"])).fold(10.0, f64::max);
    let mut chart = ChartBuilder::on(area)
        .caption("Latency against load", (FONT, 18))
        .margin(16)
        .set_left_and_bottom_label_area_size(56)
        .build_cartesian_2d((700.0..250_000.0).log_scale(), (0.5..2.0 * worst).log_scale())?;
    let plain = |value: &f64| format!("{value:.0}");
    let mut mesh = chart.configure_mesh();
    mesh.x_desc("messages a second moved").y_desc("p99, ms").label_style((FONT, 14)).light_line_style(TRANSPARENT);
    mesh.x_label_formatter(&plain).y_label_formatter(&plain).draw()?;
    for (name, colour) in systems(report).filter(|(name, _)| points.clone().any(|point| point["system"] == *name)) {
        let own = points
            .clone()
            .filter(|point| point["system"] == name)
            .map(|point| (number(&point["messages_per_s"]), number(&point["p99_ms"])));
        let line = chart.draw_series(LineSeries::new(own, colour.filled().stroke_width(2)).point_size(3))?;
        line.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2)));
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend
        .position(SeriesLabelPosition::UpperLeft)
        .label_font((FONT, 14))
        .background_style(WHITE.mix(0.8))
        .draw()?)
}

fn kill(area: &Area, report: &Value) -> Result<()> {
    let kills = items(&report["kills"]);
    let step = TIMELINE_STEP.as_secs_f64();
    let seconds = step * kills.clone().map(|kill| items(&kill["timeline"]).count()).max().unwrap_or(1) as f64;
    for (panel, kill) in area.split_evenly((kills.clone().count().max(1), 1)).iter().zip(kills) {
        let (name, colour) = systems(report).find(|(name, _)| kill["system"] == *name).unwrap_or(("", BLACK));
        let top = 2.5 * number(&kill["rate"]);
        let rates =
            items(&kill["timeline"]).zip(0..).map(|(count, at)| (f64::from(at) * step, top.min(number(count) / step)));
        let mut chart = ChartBuilder::on(panel)
            .caption(format!("{name}: received a second, with a node killed at {} s", kill["killed_at_s"]), (FONT, 16))
            .margin(8)
            .x_label_area_size(22)
            .y_label_area_size(56)
            .build_cartesian_2d(0.0..seconds, 0.0..top)?;
        let plain = |value: &f64| format!("{value:.0}");
        chart
            .configure_mesh()
            .disable_mesh()
            .y_labels(3)
            .label_style((FONT, 13))
            .x_label_formatter(&plain)
            .y_label_formatter(&plain)
            .draw()?;
        let killed_at = number(&kill["killed_at_s"]);
        chart.draw_series(LineSeries::new([(killed_at, 0.0), (killed_at, top)], BLACK.mix(0.4)))?;
        chart.draw_series(LineSeries::new(rates, colour.stroke_width(2)))?;
    }
    Ok(())
}

pub fn draw(report: &Value, directory: &Path) -> Result<()> {
    std::fs::create_dir_all(directory)?;
    let chart = |name: &str, height, draw: fn(&Area, &Value) -> Result<()>| {
        let path = directory.join(format!("{name}.svg"));
        let area = SVGBackend::new(&path, (760, height)).into_drawing_area();
        area.fill(&WHITE)?;
        draw(&area, report)?;
        anyhow::Ok(area.present()?)
    };
    chart("throughput", 900, throughput).and(chart("latency", 420, latency)).and(chart("kill", 640, kill))
}
