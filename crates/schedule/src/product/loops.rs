//! The loops around and inside a tile.

use super::tiling::Tiling;
use crate::Options;
use crate::cost::tile::{self, Band};
use crate::numbers::{ceil_div, common_divisor};
use cwise_kernel::Target;

#[derive(Clone, Copy, Hash)]
pub struct Loops {
    /// Terms in a round of the innermost loop.
    pub unroll: i64,
    /// How many bands are taken through all the panels before the next ones.
    pub block: i64,
    /// Whether to fetch the next panel while this one is in use or, if one tile uses it, its own next lines.
    pub prefetches: bool,
}

impl Loops {
    pub(super) fn choose(tiling: &Tiling, is_packed: bool, options: &Options) -> Loops {
        let target = &options.target;
        let bands = tiling.rows.parts();
        let block = even_block(bands, most_bands(tiling, target).max(1));
        let tiles_per_panel = block * tiling.pixels.parts();
        let prefetches = is_packed
            && !target.is_small_core
            && !tiling.is_lanewise()
            && tile::prefetches_weights(tiling.weight_bytes(), bands, block, tiles_per_panel, target);
        Loops { unroll: unroll(tiling, options), block, prefetches }
    }

    /// With enough blocks to keep a team busy. A worker then has the rows that it had of the layer before, unless the
    /// weights are so many that each had better fetch only some panels.
    pub fn for_team(self, tiling: &Tiling, workers: i64, target: &Target) -> Loops {
        let has_large_weights = tile::crowds_l2(tiling.weight_bytes(), target);
        let panels = if has_large_weights { tiling.columns.parts() } else { 1 };
        let other_tasks = tiling.outer.iter().map(|axis| axis.size).fold(panels, i64::saturating_mul);
        let blocks = ceil_div(tile::BLOCKS_PER_WORKER * workers, other_tasks);
        Loops { block: self.block.min(ceil_div(tiling.rows.parts(), blocks)), ..self }
    }

    /// For a pipeline that runs at most `bands` at once.
    pub fn in_pipeline(self, tiling: &Tiling, bands: i64, target: &Target) -> Loops {
        // Large weights are fetched once for each block, so a round is one block.
        let has_large_weights = tile::crowds_l2(tiling.weight_bytes(), target);
        let block = if has_large_weights { bands } else { even_block(bands, self.block) };
        let block = block.min(tiling.rows.parts());
        let is_reused = block * tiling.pixels.parts() > 1;
        let prefetches = tiling.is_padded
            && !tiling.is_lanewise()
            && !target.is_small_core
            && has_large_weights
            && is_reused;
        Loops { block, prefetches, ..self }
    }
}

/// The size of as few blocks as possible of at most `most` bands, as even as can be.
fn even_block(bands: i64, most: i64) -> i64 {
    ceil_div(bands, ceil_div(bands, most))
}

fn unroll(tiling: &Tiling, options: &Options) -> i64 {
    if let Some(taps) = tiling.lanewise_taps() {
        return taps;
    }
    let terms = tiling.sum.last().map_or(1, |dim| dim.size);
    let instructions = i64::from(tiling.multiply.instructions) * tiling.height() * tiling.vectors();
    // Terms whose weights share a lane, or that are loaded together, must be in one round.
    let least = tiling.terms_per_column().max(tiling.feed.terms());
    if tiling.has_blocks() {
        return common_divisor([terms, tile::MAX_UNROLL]).max(least);
    }
    let fits = |unroll: &i64| terms % unroll == 0 && unroll % least == 0;
    let most = match options.target.is_small_core {
        true => tile::most_unrolled_on_small_core(terms, tiling.term_cost(&options.target).cycles()),
        false if options.wants_small() => 1,
        false => tile::most_unrolled(terms, instructions),
    };
    (1..=most).rev().find(fits).unwrap_or(least)
}

fn most_bands(tiling: &Tiling, target: &Target) -> i64 {
    let rows = tiling.rows.main.size;
    let pixels = rows * tiling.pixels.size;
    // The windows of a convolution overlap, so a band reads little more than its own rows.
    let input_row = (tiling.rows.strides.input.abs() / tiling.group()).max(1);
    let band = Band {
        read_bytes: tiling.lane_bytes() * (pixels * tiling.terms()).min(rows * input_row),
        written_bytes: tiling.lane_bytes() * pixels * tiling.columns.size,
        weight_bytes: tiling.panel_bytes() * tiling.columns.parts(),
    };
    if tiling.is_lanewise() {
        band.cached(target)
    } else if tiling.batch_rank < tiling.outer.len() {
        // Each of the other outer axes has weights of its own, so a second block would find none of them cached.
        tiling.rows.parts()
    } else {
        band.per_block(target)
    }
}
