//! The page's pictures, as SVG.

use super::size;
use crate::html::escaped;
use cwise_driver::ArenaBuffer;

/// A browser takes long over more rows or boxes than this.
pub const MOST_SHOWN: usize = 3000;
const ROW: usize = 20;
const SPINE: f64 = 56.0;

pub struct Node {
    pub title: String,
    pub detail: String,
    /// The earlier nodes that it reads.
    pub sources: Vec<usize>,
}

/// A row for each node, in order. An edge bows out by its length.
pub fn graph(nodes: &[Node]) -> String {
    let nodes = &nodes[..nodes.len().min(MOST_SHOWN)];
    let y = |row: usize| row * ROW + 14;
    let mut svg = format!("<svg width=\"1400\" height=\"{}\">", y(nodes.len()));
    for (row, Node { title, detail, sources }) in nodes.iter().enumerate() {
        for &source in sources {
            let bow = SPINE - (18.0 * ((row - source) as f64).log2()).min(SPINE * 1.25);
            svg += &format!(
                "<path d=\"M{SPINE} {0}C{bow:.0} {0} {bow:.0} {1} {SPINE} {1}\"/>",
                y(source),
                y(row)
            );
        }
        let title = escaped(title);
        let detail = escaped(detail);
        svg += &format!(
            "<circle cx=\"{SPINE}\" cy=\"{}\" r=\"3\"/><text x=\"68\" y=\"{}\">{title} <tspan>{detail}</tspan></text>\n",
            y(row),
            y(row) + 4
        );
    }
    svg + "</svg>"
}

/// A box for each buffer: steps to the right, addresses upward.
pub fn arena(buffers: &[ArenaBuffer]) -> String {
    let left = 70.0;
    let width = 1100.0;
    let height = 170.0;
    let steps = buffers.iter().map(|buffer| buffer.steps.end).max().unwrap_or(1) as f64;
    let end = buffers.iter().map(|buffer| buffer.offset + buffer.bytes).max().unwrap_or(0);
    let label = |y: f64, text: &str| {
        format!("<text class=\"axis\" x=\"64\" y=\"{y}\" text-anchor=\"end\">{text}</text>")
    };
    let mut svg = format!(
        "<svg viewBox=\"0 0 1170 {}\">{}{}",
        height + 2.0,
        label(10.0, &size(end)),
        label(height, "0")
    );
    for ArenaBuffer { layer, offset, bytes, steps: life } in buffers.iter().take(MOST_SHOWN) {
        let [x, long] = [life.start, life.len()].map(|count| count as f64 * width / steps);
        let [top, high] = [offset + bytes, *bytes].map(|bytes| bytes as f64 * height / end as f64);
        svg += &format!(
            "<rect x=\"{:.1}\" y=\"{:.1}\" width=\"{long:.1}\" height=\"{:.1}\"><title>{}: {}</title></rect>\n",
            left + x,
            height - top,
            high.max(1.0),
            size(*bytes),
            escaped(layer.as_deref().unwrap_or("scratch"))
        );
    }
    svg + "</svg>"
}
