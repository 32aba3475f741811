//! Charts of latency, as SVG. They hold numbers only, never a peer's text.

use plotters::prelude::*;

use crate::text;

pub struct Chart {
    pub x_title: &'static str,
    pub x_label: fn(f64) -> String,
    pub curves: Vec<Curve>,
}

pub struct Curve {
    /// Which of [`COLOURS`].
    pub colour: usize,
    pub style: Style,
    /// Latency is on the second axis, in nanoseconds.
    pub points: Vec<(f64, f64)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Line,
    FaintLine,
    Dots,
    DottedLine,
}

impl Chart {
    pub fn svg(&self) -> anyhow::Result<String> {
        let points = || self.curves.iter().flat_map(|curve| &curve.points);
        let right = points().map(|point| point.0).fold(1e-3, f64::max) * 1.04;
        let low = points().map(|point| point.1).fold(1e12, f64::min).max(1.0);
        let high = points().map(|point| point.1).fold(low, f64::max);
        // Whole decades, so that there is always a label above and below.
        let decades = 10f64.powf(low.log10().floor())..10f64.powf(high.log10().floor() + 1.0);

        let mut svg = String::new();
        {
            let area = SVGBackend::with_string(&mut svg, (420, 300)).into_drawing_area();
            let mut chart = ChartBuilder::on(&area)
                .margin(10)
                .margin_right(30)
                .x_label_area_size(40)
                .y_label_area_size(56)
                .build_cartesian_2d(0.0..right, decades.log_scale())?;
            chart
                .configure_mesh()
                .x_desc(self.x_title)
                .x_labels(7)
                .y_labels(7)
                .x_max_light_lines(0)
                .x_label_formatter(&|x| (self.x_label)(*x))
                .y_label_formatter(&|y| text::nanos(*y))
                .label_style(("sans-serif", 14).into_font().color(&INK))
                .axis_style(INK)
                .bold_line_style(INK.mix(0.3))
                .light_line_style(INK.mix(0.08))
                .draw()?;
            for Curve {
                colour,
                style,
                points,
            } in &self.curves
            {
                let opacity = if *style == Style::FaintLine { 0.4 } else { 0.9 };
                let colour = COLOURS[colour % COLOURS.len()].mix(opacity);
                let points = points.iter().map(|&(x, y)| (x, y.max(1.0)));
                if *style != Style::Dots {
                    chart.draw_series(LineSeries::new(points.clone(), colour.stroke_width(2)))?;
                }
                if matches!(style, Style::Dots | Style::DottedLine) {
                    chart
                        .draw_series(points.map(|point| Circle::new(point, 3, colour.filled())))?;
                }
            }
            area.present()?;
        }
        Ok(svg)
    }
}

/// Distinct also to the colour-blind.
pub const COLOURS: [RGBColor; 3] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
];
/// Legible on a light page and on a dark one.
const INK: RGBColor = RGBColor(120, 126, 134);
