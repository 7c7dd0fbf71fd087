//! A contraction as axes that tiles are cut from.

use super::axis::{Axis, PerTensor, Tensor};
use super::feed::{self, Feed};
use super::narrow::{Narrow, WeightUse};
use crate::abi::LANE_BYTES;
use crate::cost::tile::MAX_HELD_TAPS;
use crate::flow::{Contract, Dim, Id, Operand, Operands};
use crate::fuse::Extent;
use crate::numbers::ceil_div;
use cwise_ir::{Elem, Layout};
use cwise_kernel::{Broadcast, Multiply, Stored, Target};

/// No target has a narrower vector.
const FEWEST_LANES: i64 = 4;

#[derive(Clone, Hash)]
pub struct Tiling {
    pub operands: Operands<Id>,
    pub offsets: PerTensor<i64>,
    /// The axes that a tile does not span, outermost first.
    pub outer: Vec<Axis>,
    /// How many of them are batches, which the input or the result has outside `rows`.
    pub batch_rank: usize,
    /// The two axes along which the weights stay the same. A matrix product has only `rows`. The tiles of one part of
    /// `rows` are a *band*.
    pub rows: Axis,
    pub pixels: Axis,
    /// The lanes go along it.
    pub columns: Axis,
    /// A term of its last dimension is a whole group of factors.
    pub sum: Vec<Dim>,
    /// In a lanewise tile, the factors that are put together as such a group. They are not in `sum`.
    pub gathered: Option<Dim>,
    pub multiply: Multiply,
    pub feed: Feed,
    /// The lanes of the tile's vectors.
    pub lanes: i64,
    /// Whether the weights are constant, and so padded with zeros to whole vectors.
    pub is_padded: bool,
    /// The weights' strides then count the factors that would fill as many bytes.
    pub narrow: Option<Narrow>,
    /// The integers that the operands hold, if loads widen them to the type of the sums.
    pub widened: Option<Operands<Elem>>,
    /// How the input holds a group of factors.
    pub stored_group: Stored,
    /// Whether the last panel is only as wide as its own columns need.
    pub has_tight_tail: bool,
    /// The width of the panels in vectors, if that is not for the tiles to choose.
    pub fixed_vectors: Option<i64>,
}

impl Tiling {
    /// With tiles of one result. Dimensions that meet at one of the epilogue's `cuts` stay apart.
    pub fn new(contract: &Contract, cuts: &[i64], multiply: Multiply, target: &Target) -> Tiling {
        let out = Dim::merged(&contract.out, |cut| !cuts.contains(&cut) && contract.filters.is_none());
        let result = Layout::dense(&Vec::from_iter(out.iter().map(|dim| dim.size)));
        let mut outer = vec![];
        for (dim, result) in out.iter().zip(result.strides) {
            outer.push(Axis::new(
                dim.size,
                PerTensor { input: dim.strides.input, weights: dim.strides.weights, result },
            ));
        }
        let columns = outer.pop().expect("a dimension for the lanes");
        let innermost = take_shared_axis(&mut outer);
        let (rows, pixels) = match (take_shared_axis(&mut outer), innermost) {
            (Some(rows), Some(pixels)) => (rows, pixels),
            (_, only) => (only.unwrap_or(Axis::of_size(1)), Axis::of_size(1)),
        };
        let is_batch = |axis: &Axis| {
            axis.strides.input.abs() >= rows.strides.input.abs() || axis.strides.result >= rows.strides.result
        };
        outer.sort_by_key(|axis| !is_batch(axis));

        let mut sum = contract.sum.clone();
        let gathered = sum.pop_if(|_| columns.strides.input != 0 && multiply.arithmetic.group() > 1);
        if let Some(innermost) = sum.last_mut().filter(|_| gathered.is_none()) {
            *innermost = innermost.every(multiply.arithmetic.group());
        }
        let enough_lanes = (columns.size as u64).next_power_of_two() as i64;
        Tiling {
            operands: contract.operands,
            offsets: PerTensor {
                input: contract.offsets.input,
                weights: contract.offsets.weights,
                result: 0,
            },
            batch_rank: outer.partition_point(is_batch),
            outer,
            rows,
            pixels,
            columns,
            sum,
            gathered,
            multiply,
            feed: Feed::Scalars,
            lanes: enough_lanes.max(FEWEST_LANES).min(target.lanes_of(multiply.arithmetic.lane_bytes())),
            is_padded: false,
            narrow: None,
            widened: None,
            stored_group: if multiply.arithmetic.group() > 1 {
                target.word_of_parts()
            } else {
                Stored::Whole
            },
            has_tight_tail: false,
            fixed_vectors: None,
        }
    }

    /// `varies` says that other code uses the same packed weights for another number of rows.
    pub fn best_feed(&self, varies: bool, target: &Target) -> Feed {
        let Some(terms) = self.sum.last().filter(|dim| dim.strides.input == self.group()) else {
            return Feed::Scalars;
        };
        let has_rows = self.reuse() > 1;
        let names_lane = target.broadcast == Broadcast::Lane
            && self.multiply.instructions == 1
            && self.lane_bytes() == LANE_BYTES
            && self.widened.is_none();
        match self.multiply.in_squares {
            _ if self.is_lanewise() || self.has_blocks() || self.lanes != feed::LANES => Feed::Scalars,
            Some(op) if terms.size % 2 == 0 && self.narrow.is_none() && (has_rows || varies) => {
                Feed::Squares(op)
            }
            _ if names_lane && terms.size % feed::LANES == 0 && has_rows => Feed::Lanes,
            _ => Feed::Scalars,
        }
    }

    /// Joins the loops of the sum where it can. A lanewise tile keeps the innermost for its taps.
    pub fn merge_sum(&mut self) {
        self.sum = Dim::merged(&self.sum, |_| !self.is_lanewise() && !self.has_blocks());
    }

    /// If an extent ends among the rows of a tile, makes all tiles but the last equally high, and says so.
    pub fn prepare_for_extents(&mut self, extents: &[Extent]) -> bool {
        let axis = if self.pixels.size > 1 { &mut self.pixels } else { &mut self.rows };
        let is_along = |extent: &Extent| (extent.size, extent.stride) == (axis.size, axis.strides.result);
        let is_ragged = extents.iter().any(is_along) && axis.main.size > 1;
        if is_ragged {
            *axis = axis.in_parts_of(axis.main.size);
        }
        is_ragged
    }

    /// Whether each result has a total, and a sum for the block at hand.
    pub fn has_blocks(&self) -> bool {
        matches!(self.narrow, Some(Narrow::Codes(_)))
    }

    /// The factors in a lane.
    pub fn group(&self) -> i64 {
        self.multiply.arithmetic.group()
    }

    /// The terms whose weights lie side by side in a panel, for each column.
    pub fn terms_per_column(&self) -> i64 {
        if let Feed::Squares(_) = self.feed {
            self.feed.terms()
        } else {
            self.narrow.map_or(1, Narrow::terms_per_lane)
        }
    }

    /// Those of a group that are not padding.
    pub fn factors_per_term(&self) -> i64 {
        self.gathered.map_or(self.group(), |dim| dim.size)
    }

    pub fn lane_bytes(&self) -> i64 {
        self.multiply.arithmetic.lane_bytes()
    }

    pub fn factor_bytes(&self, operand: Operand) -> i64 {
        self.widened.map_or(self.multiply.arithmetic.factor_bytes(), |elems| elems[operand].bytes() as i64)
    }

    /// Those of one column's weights for one term, unless they are `narrow`.
    pub fn term_bytes(&self) -> i64 {
        self.group() * self.factor_bytes(Operand::Weights)
    }

    pub fn terms(&self) -> i64 {
        Dim::count(&self.sum)
    }

    /// Whether each lane has its own element of the input, as in a depthwise convolution.
    pub fn is_lanewise(&self) -> bool {
        self.columns.strides.input != 0
    }

    /// For a lanewise tile, the taps that are in registers at once.
    pub fn lanewise_taps(&self) -> Option<i64> {
        let taps = self.sum.last().map(|dim| dim.size).filter(|&taps| taps <= MAX_HELD_TAPS);
        self.is_lanewise().then_some(taps.unwrap_or(1))
    }

    /// The results that each weight goes into.
    pub fn reuse(&self) -> i64 {
        self.rows.size * self.pixels.size
    }

    /// The rows of sums in the largest tile.
    pub fn height(&self) -> i64 {
        self.rows.main.size * self.pixels.main.size
    }

    /// The vectors in each of those.
    pub fn vectors(&self) -> i64 {
        ceil_div(self.columns.main.size, self.lanes)
    }

    pub fn padded_width(&self) -> i64 {
        self.padded(self.vectors() * self.lanes)
    }

    fn padded(&self, columns: i64) -> i64 {
        let step = self.vector_multiple() * self.lanes;
        ceil_div(columns, step) * step
    }

    /// The padded width of a panel that has so many columns.
    pub fn panel_width(&self, columns: i64) -> i64 {
        if self.has_tight_tail { self.padded(columns) } else { self.padded_width() }
    }

    /// The dimensions of the sum in such a panel.
    pub fn sum_in_panel(&self, columns: i64) -> Vec<Dim> {
        let mut dims = self.sum.to_vec();
        for dim in &mut dims {
            dim.strides.weights = dim.strides.weights * self.panel_width(columns) / self.padded_width();
        }
        dims
    }

    /// A panel has a multiple of so many vectors, since the narrow weights of a term must fill whole factors.
    pub fn vector_multiple(&self) -> i64 {
        ceil_div(self.narrow.map_or(1, Narrow::ratio), self.group() * self.lanes)
    }

    pub fn panel_bytes(&self) -> i64 {
        self.term_bytes() * self.terms() * self.padded_width() / self.narrow.map_or(1, Narrow::ratio)
    }

    /// All the weights that one batch reads.
    pub fn weight_bytes(&self) -> i64 {
        let sets: i64 = self.outer[self.batch_rank..].iter().map(|axis| axis.size).product();
        sets * self.columns.parts() * self.panel_bytes()
    }

    pub fn batches(&self) -> i64 {
        self.outer[..self.batch_rank].iter().map(|axis| axis.size).product()
    }

    pub(super) fn weight_use(&self, constant_bytes: i64, varies: bool) -> Option<WeightUse> {
        let innermost_terms = self.sum.last().filter(|_| !self.is_lanewise())?.size;
        Some(WeightUse {
            multiply: self.multiply,
            lanes: self.lanes,
            reuse: self.reuse(),
            terms: self.terms(),
            innermost_terms,
            varies,
            constant_bytes,
        })
    }

    /// The elements of a tensor, in the order in which a pipeline comes to the bands.
    pub fn layout_by_bands(&self, tensor: Tensor) -> Layout {
        let (batches, inner) = self.outer.split_at(self.batch_rank);
        let axes = batches.iter().chain([&self.rows]).chain(inner).chain([&self.pixels]);
        let mut dims = Vec::from_iter(axes.map(|axis| (axis.size, axis.strides[tensor])));
        let column_stride = self.columns.strides[tensor];
        if tensor == Tensor::Weights && column_stride != 1 {
            dims.push((self.columns.parts(), self.columns.main.size * column_stride));
            dims.push((self.panel_bytes() / self.term_bytes() / self.terms(), self.group()));
        } else {
            dims.push((self.columns.size, column_stride));
        }
        let operand = match tensor {
            Tensor::Input => Operand::Input,
            Tensor::Weights => Operand::Weights,
            Tensor::Result => return Layout::from_dims(dims, 0),
        };
        dims.extend(self.sum.iter().map(|dim| dim.of(operand)));
        let gathered = self.gathered.filter(|_| operand == Operand::Input);
        dims.push(gathered.map_or((self.group(), 1), |dim| dim.of(operand)));
        Layout::from_dims(dims, self.offsets[tensor])
    }
}

/// Of the axes along which the weights stay the same, removes the one whose elements are closest together.
fn take_shared_axis(axes: &mut Vec<Axis>) -> Option<Axis> {
    let shared = (0..axes.len()).rev().filter(|&at| axes[at].strides.weights == 0);
    let closest = shared.min_by_key(|&at| axes[at].strides.input.abs().max(axes[at].strides.result))?;
    Some(axes.remove(closest))
}
