//! The chart. It has no background and only middle tones, so it suits light and dark pages.

use super::{entrants, figure, workloads};
use crate::peer::{BASELINE, Peer, Program};
use crate::results::Results;
use crate::workload::Workload;

/// A panel of bars for each of four workloads, each with its own linear scale from zero.
pub fn headline(results: &Results) -> String {
    let mut svg = format!("<title>{HEADING}</title>\n");
    svg += &text(4, 16, r#"font-size="16" font-weight="600""#, HEADING);
    for (index, workload) in workloads(&["fields", "dubbo", "wait", "1000x1"])
        .iter()
        .enumerate()
    {
        let (x, y) = (450 * (index % 2), 52 + 170 * (index / 2));
        let panel = panel(results, workload);
        svg += &format!("<g transform=\"translate({x} {y})\">\n{panel}</g>\n");
    }
    let size = r#"width="900" height="380" viewBox="0 0 900 380""#;
    let font = r##"font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#737d89""##;
    format!("<svg xmlns=\"http://www.w3.org/2000/svg\" {size} {font}>\n{svg}</svg>\n")
}

fn panel(results: &Results, workload: &Workload) -> String {
    let is_ours = |peer: &Peer| peer.name == BASELINE.name;
    let is_rival = |peer: &Peer| !matches!(peer.program, Program::Ringwire(_) | Program::Floor);
    // From the multiples, so that the chart agrees with the tables.
    let bar = |peer: &'static Peer| {
        let ours = results.get(workload, &BASELINE)?.cpu_us()?;
        Some((peer, ours * results.get(workload, peer)?.ratio()?))
    };
    let peers = entrants(results, std::slice::from_ref(workload));
    let bars = Vec::from_iter(
        peers
            .filter(|peer| is_ours(peer) || is_rival(peer))
            .filter_map(bar),
    );
    let most = bars.iter().map(|bar| bar.1).fold(0.0, f64::max);

    let (title, connections, depth) = (workload.title, workload.connections, workload.depth);
    let title = format!("{title}: {connections} connections, {depth} in flight each");
    let mut svg = text(4, 0, BOLD, &title);
    for (row, (peer, cpu_us)) in bars.into_iter().enumerate() {
        let (y, width) = (26 + 24 * row, (240.0 * cpu_us / most).ceil() as usize);
        let (colour, style) = match is_ours(peer) {
            true => ("#2f81f7", BOLD),
            false => ("#939ca7", ""),
        };
        svg += &text(4, y, style, peer.title);
        svg += &format!("<path d=\"M140 {y}h{width}\" stroke=\"{colour}\" stroke-width=\"16\"/>\n");
        svg += &text(146 + width, y, style, &figure(cpu_us));
    }
    svg
}

fn text(x: usize, y: usize, style: &str, text: &str) -> String {
    format!("<text x=\"{x}\" y=\"{y}\" dy=\"0.35em\" {style}>{text}</text>\n")
}

const HEADING: &str = "Server CPU per request in microseconds: shorter is better";
const BOLD: &str = r#"font-weight="600""#;
