//! The charts. They have no background and only middle tones, so they suit light and dark pages.

use super::{BODIES, CONNECTIONS, entrants, figure, workloads};
use crate::peer::{Peer, Program};
use crate::results::{Results, Series};

/// A panel of bars for each of four workloads, each with its own linear scale from zero.
pub fn headline(results: &Results) -> String {
    let panels = workloads(&["1x1", "1000x1", "4x64", "64k"]);
    let peers = Vec::from_iter(entrants(results, &panels).filter(is_charted));
    let middle = |row: usize| 98.0 + 26.0 * row as f64;

    let mut svg = Svg::default();
    svg.heading("Server CPU per request in microseconds: shorter is better");
    for (row, peer) in peers.iter().enumerate() {
        svg.text((168.0, middle(row)), "end", emphasis(peer), peer.title);
    }
    for (column, workload) in panels.iter().enumerate() {
        let left = 182.0 + 180.0 * column as f64;
        let plural = if workload.connections == 1 { "" } else { "s" };
        let connections = format!("{} connection{plural}", workload.connections);
        let body = match workload.body {
            bytes @ ..1024 => format!("{bytes} B"),
            bytes => format!("{} KiB", bytes / 1024),
        };
        svg.text((left, 50.0), "start", BOLD, &connections);
        let shape = format!("{} in flight each, {body}", workload.depth);
        svg.text((left, 68.0), "start", "", &shape);

        let cost = |peer: &&Peer| results.get(workload, peer)?.cpu_us();
        let most = peers.iter().filter_map(cost).fold(0.0, f64::max);
        for (row, peer) in peers.iter().enumerate() {
            let Some(cpu_us) = cost(peer) else { continue };
            let (width, y) = (126.0 * cpu_us / most, middle(row));
            let colour = if is_ours(peer) { BLUE } else { PALE };
            svg.line(
                &[(left, y), (left + width, y)],
                colour,
                r#"stroke-width="16""#,
            );
            svg.text(
                (left + width + 6.0, y),
                "start",
                emphasis(peer),
                &figure(cpu_us),
            );
        }
    }
    svg.finish(middle(peers.len()))
}

/// Lines of cost against the floor, on a logarithmic scale.
pub fn growth(results: &Results) -> String {
    let panels = [("Connections", CONNECTIONS), ("Body size, at 4×2", BODIES)];
    let all = workloads(&[CONNECTIONS, BODIES].concat());
    let peers = Vec::from_iter(entrants(results, &all).filter(is_charted));
    let series = |peer| {
        all.iter()
            .filter_map(move |workload| results.get(workload, peer))
    };
    let ratios = peers
        .iter()
        .copied()
        .flat_map(series)
        .filter_map(Series::ratio);
    let (least, most) = ratios.fold((1.0, 2.0), |(least, most), ratio| {
        (ratio.min(least), ratio.max(most))
    });
    let (bottom, top) = (least.log2().floor(), most.log2().ceil());
    let height = |ratio: f64| 330.0 - 255.0 * (ratio.log2() - bottom) / (top - bottom);

    let mut svg = Svg::default();
    svg.heading("Server CPU per request as a multiple of the floor's: lower is better");
    for (panel, (title, names)) in panels.into_iter().enumerate() {
        let left = 44.0 + 340.0 * panel as f64;
        let across = |step: usize| left + 20.0 + 240.0 * step as f64 / (names.len() - 1) as f64;
        svg.text((left, 50.0), "start", BOLD, title);
        for ratio in (bottom as i32..=top as i32).map(|power| 2f64.powi(power)) {
            let y = height(ratio);
            svg.line(&[(left, y), (left + 280.0, y)], GREY, r#"opacity="0.25""#);
            svg.text((left - 6.0, y), "end", "", &format!("{ratio}×"));
        }
        let steps = workloads(names);
        for (step, workload) in steps.iter().enumerate() {
            let label = workload.title.trim_end_matches("×1");
            svg.text((across(step), 348.0), "middle", "", label);
        }
        for peer in &peers {
            let points = steps.iter().enumerate().filter_map(|(step, workload)| {
                Some((across(step), height(results.get(workload, peer)?.ratio()?)))
            });
            svg.curve(&Vec::from_iter(points), peer);
        }
    }
    for (row, peer) in peers.iter().rev().enumerate() {
        let y = 80.0 + 24.0 * row as f64;
        svg.curve(&[(690.0, y), (720.0, y)], peer);
        svg.text((728.0, y), "start", emphasis(peer), peer.title);
    }
    svg.finish(365.0)
}

#[derive(Default)]
struct Svg(String);

impl Svg {
    fn heading(&mut self, text: &str) {
        self.0 += &format!("<title>{text}</title>\n");
        self.text(
            (4.0, 16.0),
            "start",
            r#"font-size="16" font-weight="600""#,
            text,
        );
    }

    fn text(&mut self, (x, y): (f64, f64), anchor: &str, style: &str, text: &str) {
        let place = format!(r#"x="{x:.1}" y="{y:.1}" dy="0.35em" text-anchor="{anchor}""#);
        self.0 += &format!("<text {place} {style}>{text}</text>\n");
    }

    fn line(&mut self, points: &[(f64, f64)], colour: &str, style: &str) {
        let points = Vec::from_iter(points.iter().map(|(x, y)| format!("{x:.1},{y:.1}"))).join(" ");
        self.0 +=
            &format!("<polyline points=\"{points}\" fill=\"none\" stroke=\"{colour}\" {style}/>\n");
    }

    fn curve(&mut self, points: &[(f64, f64)], peer: &Peer) {
        let (colour, dashes) = match peer.program {
            Program::Ringwire("uring") => (BLUE, "none"),
            Program::Ringwire("epoll") => (BLUE, "7 4"),
            Program::Ringwire(_) => (BLUE, "2 3"),
            Program::Netty => ("#d9730d", "none"),
            Program::RocketMq { tuned } => ("#b45ac9", if tuned { "none" } else { "7 4" }),
            Program::Transport => ("#2f9e62", "none"),
            _ => (GREY, "none"),
        };
        self.line(
            points,
            colour,
            &format!(r#"stroke-width="2" stroke-dasharray="{dashes}""#),
        );
    }

    fn finish(self, height: f64) -> String {
        let size = format!(r#"width="900" height="{height}" viewBox="0 0 900 {height}""#);
        let font =
            format!(r#"font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{GREY}""#);
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} {font}>\n{}</svg>\n",
            self.0
        )
    }
}

fn is_charted(peer: &&Peer) -> bool {
    !matches!(peer.program, Program::Variant(..))
}

fn is_ours(peer: &Peer) -> bool {
    matches!(peer.program, Program::Ringwire(_))
}

fn emphasis(peer: &Peer) -> &'static str {
    if is_ours(peer) { BOLD } else { "" }
}

const BOLD: &str = r#"font-weight="600""#;
const BLUE: &str = "#2f81f7";
const GREY: &str = "#737d89";
const PALE: &str = "#939ca7";
