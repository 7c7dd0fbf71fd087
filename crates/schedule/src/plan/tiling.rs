//! Chooses a contraction's register tile, its loop blocks and the packing of its second operand, by a cost model.
//!
//! A tile is `band x row` results high and some vectors wide. Its sums stay in registers. The second operand is
//! packed in panels as wide as a tile, so that a tile reads it as one stream; the first is read where it is.

use super::{Narrow, Plan, Remainders, Role, Work, parts};
use crate::flow::{Contract, Dim, Id, Kind};
use cwise_ir::{Elem, Layout};
use cwise_kernel::{Broadcast, Op, Target};

/// The cycles that a sum of a tile must save to be worth its code, which takes a few microseconds to compile.
const CYCLES_PER_SUM: f64 = 40.0;

/// From this many instructions on, a store and a load more do not slow an epilogue.
const LONG_EPILOGUE: i64 = 16;

/// A dimension of the result, cut into parts of at most two sizes.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub size: i64,
    /// The stride in each operand, then in the result.
    pub strides: [i64; 3],
    /// How many parts there are of each size, in order.
    pub runs: [(i64, i64); 2],
}

pub struct Tiling {
    pub operands: [Id; 2],
    pub offsets: [i64; 2],
    /// The dimensions that a tile does not span, outermost first.
    pub outer: Vec<Axis>,
    /// How many of them the first operand or the result has outside `band`.
    pub batch_rank: usize,
    pub band: Axis,
    pub row: Axis,
    pub columns: Axis,
    /// A term of its last dimension is a whole group.
    pub sum: Vec<Dim>,
    /// The products that a lane adds at once, from neighbouring elements that fill its 32 bits.
    pub group: i64,
    /// What each sum lacks because the first operand was lowered into bytes.
    pub lifts: Option<Id>,
    pub remainders: Option<Remainders>,
    /// The second operand's strides then count the elements that would fill as many bytes.
    pub narrow: Option<Narrow>,
    /// The instructions that a group takes.
    pub(super) instructions: i64,
    /// The lanes of the tile's vectors.
    pub lanes: i64,
    /// Terms per round of the innermost loop.
    pub unroll: i64,
    /// How many parts of `band` are taken through all the panels before the next ones.
    pub block: i64,
    /// Whether the second operand is padded to whole vectors.
    pub is_padded: bool,
    /// Whether to fetch the next panel while this one is in use or, if one tile uses it, its own next lines.
    pub prefetches: bool,
    /// Where each worker puts a tile's sums, if the epilogue is so long that it should be a loop over their rows.
    pub scratch: Option<Id>,
}

impl Axis {
    const SINGLE: Axis = Axis { size: 1, strides: [0; 3], runs: [(1, 1), (0, 0)] };

    /// In parts of one element.
    pub fn of_size(size: i64) -> Axis {
        Axis { size, ..Axis::SINGLE }.even(1)
    }

    /// The first element of a part.
    pub fn start(&self, part: i64) -> i64 {
        let [(count, size), (_, rest)] = self.runs;
        part.min(count) * size + (part - count).max(0) * rest
    }

    /// In as few parts as possible of at most `most` elements, as even as can be.
    fn even(self, most: i64) -> Axis {
        let count = parts(self.size, most);
        let (small, larger) = (self.size / count, self.size % count);
        Axis {
            runs: if larger == 0 {
                [(count, small), (0, 0)]
            } else {
                [(larger, small + 1), (count - larger, small)]
            },
            ..self
        }
    }

    /// In parts of `width` elements, and what is left.
    fn fixed(self, width: i64) -> Axis {
        let (width, left) = (width.min(self.size), self.size % width.min(self.size));
        Axis { runs: [(self.size / width, width), (left.min(1), left)], ..self }
    }

    pub fn parts(&self) -> i64 {
        self.runs[0].0 + self.runs[1].0
    }

    /// The size of the largest part.
    pub fn part(&self) -> i64 {
        self.runs[0].1
    }

    pub(super) fn variants(&self) -> impl Iterator<Item = (i64, i64)> + Clone {
        self.runs.into_iter().filter(|&(count, _)| count > 0)
    }
}

impl Tiling {
    pub fn terms(&self) -> i64 {
        self.sum.iter().map(|dim| dim.size).product()
    }

    /// How often a stage goes through all the bands.
    pub fn batches(&self) -> i64 {
        self.outer[..self.batch_rank].iter().map(|axis| axis.size).product()
    }

    /// The elements of an operand or of the result, in the order in which a stage comes to its bands.
    pub fn layout(&self, side: usize) -> Layout {
        let (batches, inner) = self.outer.split_at(self.batch_rank);
        let axes = batches.iter().chain([&self.band]).chain(inner).chain([&self.row]);
        let mut dims: Vec<(i64, i64)> = axes.map(|axis| (axis.size, axis.strides[side])).collect();
        let Axis { size, strides, .. } = self.columns;
        match side {
            1 if strides[1] != 1 => dims.extend([
                (self.columns.parts(), self.columns.part() * strides[1]),
                (self.panel_bytes() / 4 / self.terms(), self.group),
            ]),
            _ => dims.push((size, strides[side])),
        }
        if side < 2 {
            dims.extend(self.sum.iter().map(|dim| (dim.size, dim.strides[side])).chain([(self.group, 1)]));
        }
        Layout::from_dims(dims, self.offsets.get(side).copied().unwrap_or(0))
    }

    /// All of the second operand that one batch reads.
    fn weight_bytes(&self) -> i64 {
        self.outer[self.batch_rank..]
            .iter()
            .fold(self.panel_bytes() * self.columns.parts(), |bytes, axis| bytes * axis.size)
    }

    /// Fits the loops to runs of at most `bands`.
    pub fn run_in_stages(&mut self, bands: i64, target: &Target) {
        let is_large = self.weight_bytes() > target.l2_bytes / 4;
        self.block =
            if is_large { bands } else { parts(bands, parts(bands, self.block)) }.min(self.band.parts());
        self.prefetches =
            self.is_padded && is_large && self.block * self.row.parts() > 1 && !self.is_lanewise();
    }

    /// Whether each lane has its own element of the first operand, as in a depthwise convolution.
    pub fn is_lanewise(&self) -> bool {
        self.columns.strides[0] != 0
    }

    pub fn panel_bytes(&self) -> i64 {
        4 * self.terms() * self.padded_width() / self.narrow.map_or(1, Narrow::ratio)
    }

    pub(super) fn padded_width(&self) -> i64 {
        parts(self.columns.part(), self.lanes) * self.lanes
    }

    /// The taps of a lanewise tile that are in registers at once.
    fn taps(&self) -> i64 {
        self.sum.last().map_or(1, |dim| if dim.size <= 7 { dim.size } else { 1 })
    }

    /// About how many cycles one term of a tile takes.
    fn term_cycles(&self, target: &Target, rows: i64, vectors: i64) -> f64 {
        let (r, v, taps) = (rows as f64, vectors as f64, self.taps() as f64);
        let (loads, folded) = match target.broadcast {
            _ if self.is_lanewise() => (v * (1.0 + (r + taps - 1.0) / taps), 0.0),
            _ if rows == 1 => (1.0 + v, v),
            Broadcast::Memory if vectors == 1 && self.group == 1 => (r + v, r),
            _ => (r + v, 0.0),
        };
        let arithmetic = r * v * self.instructions as f64;
        let issue = (arithmetic + loads - folded + 2.0) / 3.6;
        let busiest =
            (arithmetic / f64::from(target.fma_ports)).max(loads / f64::from(target.load_ports)).max(issue);
        let lines = v * self.lanes as f64 / 16.0;
        let streaming = match self.panel_bytes() {
            // A lanewise tile reads each input once, so it does best on long runs of neighbouring lines.
            _ if self.is_lanewise() => {
                if self.columns.parts() > 1 {
                    0.4 * r
                } else {
                    0.0
                }
            }
            bytes if bytes <= target.l1_bytes / 2 => 0.0,
            bytes => lines * (0.3 + 0.5 * bytes as f64 / target.l2_bytes as f64).min(2.0),
        };
        // Rows a multiple of 4 KiB apart compete for one set of the first-level cache.
        let stride = if self.row.size > 1 { self.row.strides[0] } else { self.band.strides[0] };
        let sets = 1024 / super::common_divisor([stride / self.group, 1024]);
        let conflicts = if rows > 7 * sets { (rows as f64 / (28 * sets) as f64) * busiest } else { 0.0 };
        busiest.max(target.fma_latency.into()) + 0.08 * loads + streaming + conflicts
    }

    fn cycles(&self, target: &Target) -> f64 {
        let (mut cycles, mut sums) = (0.0, 0);
        for (bands, height) in self.band.variants() {
            for (rows, length) in self.row.variants() {
                for (panels, width) in self.columns.variants() {
                    let (tile_rows, vectors) = (height * length, parts(width, self.lanes));
                    let tile = self.terms() as f64 * self.term_cycles(target, tile_rows, vectors)
                        + (16 + 2 * tile_rows * vectors) as f64;
                    (cycles, sums) =
                        (cycles + (bands * rows * panels) as f64 * tile, sums + 8 + tile_rows * vectors);
                }
            }
        }
        // Each sum of each variant of the tile is more code to compile and to fetch.
        cycles * self.outer.iter().map(|axis| axis.size as f64).product::<f64>() * (1.0 + 3e-4 * sums as f64)
            + CYCLES_PER_SUM * sums as f64
    }

    /// Sets the parts of `band`, `row` and `columns` to the cheapest that fit in `registers`.
    fn choose_tile(&mut self, target: &Target, registers: i64) {
        let mut best = (f64::INFINITY, [self.band, self.row, self.columns]);
        for vectors in 1..=parts(self.columns.size, self.lanes).min(registers / 2) {
            self.columns = self.columns.fixed(vectors * self.lanes);
            let spare = 1 + if self.is_lanewise() { self.taps() } else { vectors };
            let most = ((registers - spare) / vectors).max(1);
            for rows in (most / 3).max(1)..=most {
                self.row = self.row.even(rows);
                self.band = self.band.even(if self.row.parts() == 1 { rows / self.row.size } else { 1 });
                let cycles = self.cycles(target);
                if cycles < best.0 {
                    best = (cycles, [self.band, self.row, self.columns]);
                }
            }
        }
        [self.band, self.row, self.columns] = best.1;
    }

    fn choose_loops(&mut self, target: &Target) {
        let sums =
            self.instructions * self.band.part() * self.row.part() * parts(self.columns.part(), self.lanes);
        let inner = self.sum.last().map_or(1, |dim| dim.size);
        let most =
            if inner * sums <= 48 { inner } else { (if inner >= 128 { 56 } else { 32 } / sums).clamp(1, 8) };
        self.unroll = if self.is_lanewise() {
            self.taps()
        } else {
            let least = self.narrow.map_or(1, Narrow::terms);
            (1..=most).rev().find(|unroll| inner % unroll == 0 && unroll % least == 0).unwrap_or(least)
        };

        let results = self.band.part() * self.row.size;
        let read = 4
            * (results * self.terms())
                .min(self.band.part() * (self.band.strides[0].abs() / self.group).max(1));
        let (written, weights) = (4 * results * self.columns.size, self.panel_bytes() * self.columns.parts());
        let block = match weights {
            _ if self.is_lanewise() => target.l2_bytes / 4 / (read + written),
            _ if self.batch_rank < self.outer.len() => self.band.parts(),
            bytes if bytes <= target.l1_bytes / 2 => 1,
            bytes if bytes <= target.l2_bytes / 4 => target.l2_bytes / 4 / (read + written),
            _ => (target.l2_bytes / 2).max(weights / 4) / read,
        };
        self.block = parts(self.band.parts(), parts(self.band.parts(), block.max(1)));
        let is_reused = self.block * self.row.parts() > 1;
        let least = if is_reused { target.l1_bytes } else { 4 * target.l2_bytes };
        self.prefetches =
            !self.is_lanewise() && self.weight_bytes() > least && self.block * 8 >= self.band.parts();
    }
}

/// Joins neighbouring dimensions that every operand runs straight through, unless `may_join` their boundary.
fn merged(dims: &[Dim], may_join: impl Fn(i64) -> bool) -> Vec<Dim> {
    let (mut inner_first, mut unit) = (Vec::<Dim>::new(), 1);
    for &dim in dims.iter().rev() {
        match inner_first.last_mut() {
            Some(inner)
                if dim.strides == inner.strides.map(|stride| stride * inner.size) && may_join(unit) =>
            {
                inner.size *= dim.size
            }
            _ => inner_first.push(dim),
        }
        unit *= dim.size;
    }
    inner_first.reverse();
    inner_first
}

impl Plan {
    /// Tiles the contraction inside `root`. The works pack its second operand, and must run first.
    /// `packs_once` says that they serve many runs of it.
    pub(super) fn tile(&mut self, root: Id, id: Id, packs_once: bool) -> (Tiling, Vec<Work>) {
        let Kind::Contract(contract) = &self.flow[id].kind else { unreachable!("a contraction") };
        let mut contract = Contract::clone(contract);
        if let Some(place) = self.strided(contract.operands[0]) {
            contract
                .set_layout(0, &place.compose(&contract.layout(0)).expect("checked before it was placed"));
        }
        let reads = self.own_reads(root);
        let cuts: Vec<i64> = self.cuts(&reads).into_iter().chain(self.place_cuts(root)).collect();
        let is_strided = self.strided(contract.operands[1]).is_some();
        let out = merged(&contract.out, |unit| !cuts.contains(&unit) && contract.filters.is_none());
        let steps = Layout::dense(&out.iter().map(|dim| dim.size).collect::<Vec<_>>()).strides;
        let axis = |(dim, step): (&Dim, i64)| {
            Axis { size: dim.size, strides: [dim.strides[0], dim.strides[1], step], ..Axis::SINGLE }.even(1)
        };
        let mut outer: Vec<Axis> = out.iter().zip(steps).map(axis).collect();
        let columns = outer.pop().expect("a dimension for the lanes");
        let mut shared_axis = || {
            let shared = (0..outer.len()).rev().filter(|&at| outer[at].strides[1] == 0);
            shared
                .min_by_key(|&at| outer[at].strides[0].abs().max(outer[at].strides[2]))
                .map(|at| outer.remove(at))
        };
        let (band, row) = match (shared_axis(), shared_axis()) {
            (Some(row), Some(band)) => (band, row),
            (only, _) => (only.unwrap_or(Axis::SINGLE), Axis::SINGLE),
        };
        let lanes = (columns.size as u64).next_power_of_two().clamp(4, self.lanes() as u64) as i64;
        let is_batch =
            |axis: &Axis| [0, 2].iter().any(|&side| axis.strides[side].abs() >= band.strides[side].abs());
        outer.sort_by_key(|axis| !is_batch(axis));
        let lifts = (contract.lift != 0).then(|| self.lifts(&contract));
        let Contract { operands, offsets, mut sum, filters, .. } = contract;
        let group = 4 / self.flow[operands[0]].elem.bytes() as i64;
        if let Some(dim) = sum.last_mut() {
            *dim = Dim { size: dim.size / group, strides: dim.strides.map(|stride| stride * group) };
        }
        let instructions = match self.flow[id].elem {
            Elem::F32 => 1 + i64::from(self.options.strict),
            _ if group == 2 => self.options.target.pair_instructions.map_or(2, i64::from),
            _ if group == 4 => self.options.target.quads.map_or(1, |quads| quads.1.into()),
            _ => 3,
        };
        let mut tiling = Tiling {
            operands,
            offsets,
            batch_rank: outer.partition_point(is_batch),
            outer,
            band,
            row,
            columns,
            sum,
            group,
            lifts,
            remainders: None,
            narrow: None,
            instructions,
            lanes,
            unroll: 1,
            block: 1,
            is_padded: false,
            prefetches: false,
            scratch: None,
        };

        let target = self.options.target.clone();
        tiling.is_padded = matches!(self.flow[operands[1]].kind, Kind::Constant(_));

        tiling.narrow = filters.is_none().then(|| self.narrow(&tiling)).flatten();

        let needs_mask = columns.size % lanes != 0 && (tiling.is_lanewise() || !tiling.is_padded);
        tiling.choose_tile(
            &target,
            i64::from(target.vector_registers)
                - (instructions - 1).min(1 + i64::from(group == 4))
                - i64::from(needs_mask)
                - tiling.narrow.map_or(0, Narrow::instructions),
        );

        let reach: i64 = tiling.sum.iter().map(|dim| 4 * dim.size * dim.strides[1].abs()).max().unwrap_or(0);
        let gains_by_packing =
            tiling.band.size * tiling.row.size > if packs_once { 1 } else { 32 } && reach > target.l1_bytes;
        let is_packed = tiling.is_padded || is_strided || columns.strides[1] != 1 || gains_by_packing;
        let packing = if is_packed { self.pack(&mut tiling, filters) } else { vec![] };
        tiling.sum = merged(&tiling.sum, |_| !tiling.is_lanewise());
        tiling.choose_loops(&target);
        if group == 4 && tiling.narrow.is_none() && matches!(target.quads, Some((Op::DotSaturating, _))) {
            self.clip_pairs(&mut tiling);
        }
        tiling.prefetches &= is_packed;
        let rows = tiling.band.part() * tiling.row.part();
        if reads.cost >= LONG_EPILOGUE && rows >= 3 {
            let sums = parts(rows * tiling.padded_width(), 16) * 16;
            let scratch = self.flow.add(Kind::Held, self.flow[id].elem, sums * self.options.threads as i64);
            tiling.scratch = Some(self.added(scratch, Role::Stored));
        }
        (tiling, packing)
    }
}
