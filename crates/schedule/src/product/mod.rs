//! Decides how each contraction runs: its arithmetic, its register tile, the form of its weights, and its loops.
//!
//! A *tile* is the block of results whose sums stay in registers: some `rows` times some `pixels` high, and some vectors
//! of `columns` wide. [`search`] picks the one that `cost::tile` finds cheapest. The weights are laid out in *panels* as
//! wide as a tile, so that a tile reads them as one stream ([`packing`]). The input is read where it is.
//!
//! Nothing here knows an instruction set or a type of layer: a depthwise convolution is the case where the input varies
//! along the lanes. `emit/product` writes the code.

mod axis;
mod blocks;
mod feed;
mod loops;
mod narrow;
mod packing;
mod remainders;
mod search;
mod tiling;

pub use axis::{Axis, Parts, PerTensor, Tensor};
pub use blocks::BlockTables;
pub use feed::Feed;
pub use loops::Loops;
pub use narrow::Narrow;
pub use packing::Packing;
pub use remainders::Remainders;
pub use search::candidates;
pub use tiling::Tiling;

use crate::cost;
use crate::flow::{Contract, Fields, Flow, Id, Kind, Operand, Scope, WeightSums};
use crate::fuse::{Added, Fusion};
use cwise_ir::Elem;
use cwise_kernel::{Arithmetic, Multiply, Op};
use packing::Panels;
use rustc_hash::FxHashMap;

/// A contraction and its epilogue, ready to be emitted.
#[derive(Clone, Hash)]
pub struct Product {
    /// The node that is stored. It is `contract` if there is no epilogue.
    pub root: Id,
    pub contract: Id,
    pub tiling: Tiling,
    pub loops: Loops,
    /// The copies that fill the panels, if the weights are packed but not constant. They must run first.
    pub packing: Vec<Packing>,
    /// Whether those are the same in every round of the loop that holds the product.
    pub packs_before_loop: bool,
    /// What each sum lacks for the contraction's `input_bias`.
    pub compensation: Option<Id>,
    pub remainders: Option<Remainders>,
    pub block_tables: Option<BlockTables>,
    /// Whether a run may need only the first of the rows that its tiles span. Then there is a tile of half the height too.
    pub is_ragged: bool,
    /// Where each worker puts a tile's sums, if the epilogue is so long that it is a loop over their rows.
    pub scratch: Option<Id>,
}

/// By their roots.
pub type Products = FxHashMap<Id, Product>;

pub fn choose(fusion: &Fusion) -> (Products, Added) {
    let mut chooser = Chooser { fusion, constant_bytes: fusion.constant_bytes(), added: fusion.additions() };
    let mut products = Products::default();
    for root in fusion.flow.ids() {
        if let Some(anchor) = fusion.anchor(root)
            && matches!(fusion[anchor].kind, Kind::Contract(_))
        {
            products.insert(root, chooser.product(root, anchor));
        }
    }
    (products, chooser.added)
}

struct Chooser<'f> {
    fusion: &'f Fusion,
    constant_bytes: i64,
    added: Added,
}

impl Chooser<'_> {
    fn product(&mut self, root: Id, id: Id) -> Product {
        let fusion = self.fusion;
        let target = fusion.target();
        let contract = self.with_input_in_place(id);
        let weights = &fusion[contract.operands.weights];
        let epilogue = fusion.reads_to_compute(root);

        let multiply = self.multiply(&contract);
        // A tile that keeps to one run of an extent's dimension can be skipped.
        let mut cuts = epilogue.cuts_into(root);
        cuts.extend(fusion.extents(root).iter().map(|extent| extent.period()));
        let mut tiling = Tiling::new(&contract, &cuts, multiply, target);
        if contract.arithmetic.is_some() && tiling.group() == 1 {
            tiling.widened = Some(contract.operands.map(|operand| fusion[operand].elem));
        }
        let varies = fusion.options.calling.varies_sizes;
        if let Some(values) = weights.constant() {
            tiling.is_padded = true;
            if let Some(blocks) = &contract.blocks {
                tiling.narrow = Some(Narrow::Codes(Fields {
                    bits: blocks.bits,
                    slot_bits: 32 / tiling.group(),
                    are_signed_bytes: false,
                }));
            } else if contract.filters.is_none() {
                let usage = tiling.weight_use(self.constant_bytes, varies);
                tiling.narrow =
                    usage.and_then(|usage| narrow::choose(values, &contract, &usage, &fusion.options));
            }
        }
        if varies && tiling.is_padded && !tiling.is_lanewise() {
            tiling.fixed_vectors = Some(search::width_for_any_rows(&tiling, target));
        }
        tiling.feed = tiling.best_feed(varies, target);
        let mut tiling = search::cheapest(tiling, target);
        let is_ragged = tiling.is_padded && tiling.prepare_for_extents(&fusion.extents(root));

        let scope = fusion[id].scope;
        let packs_before_loop = matches!(scope, Scope::Loop(_)) && weights.scope != scope;
        let is_packed = tiling.is_padded || self.should_copy_weights(&tiling, packs_before_loop);
        let mut packing = vec![];
        let mut remainders = None;
        let mut block_tables = None;
        if is_packed {
            let is_one_set = tiling.outer.iter().all(|axis| axis.strides.weights == 0);
            tiling.has_tight_tail = target.is_small_core
                && tiling.lanes == 1
                && is_one_set
                && !tiling.has_blocks()
                && weights.constant().is_some();
            let panels = Panels::of(&tiling);
            let packed = match weights.constant() {
                Some(values)
                    if let (Some(blocks), Some(Narrow::Codes(fields))) =
                        (&contract.blocks, tiling.narrow) =>
                {
                    let (codes, tables) = blocks::pack(&tiling, values, blocks, fields, &mut self.added);
                    block_tables = Some(tables);
                    codes
                }
                Some(values) => {
                    let pieces = panels.pieces(values, contract.filters);
                    if multiply.saturates() && tiling.narrow.is_none() {
                        let clipped = remainders::clip(&tiling, &pieces, panels.count(), &mut self.added);
                        remainders = clipped.remainders;
                        clipped.weights
                    } else {
                        self.added.stored(Kind::Packed(pieces), weights.elem, panels.count())
                    }
                }
                None => {
                    packing = panels.copies(contract.operands.weights, weights.elem, &mut self.added);
                    self.added.buffer(weights.elem, panels.count())
                }
            };
            tiling = panels.read_by(tiling, packed);
        }
        tiling.merge_sum();

        Product {
            root,
            contract: id,
            loops: Loops::choose(&tiling, is_packed, &fusion.options),
            packing,
            packs_before_loop,
            compensation: self.compensation(&contract),
            remainders,
            block_tables,
            is_ragged,
            scratch: self.scratch(&tiling, epilogue.instructions, fusion[id].elem),
            tiling,
        }
    }

    /// The contraction, with its input addressed within the slice that it may be stored in.
    fn with_input_in_place(&self, id: Id) -> Contract {
        let mut contract = self.fusion.flow.contract(id).clone();
        if let Some(place) = self.fusion.strided(contract.operands.input) {
            let layout =
                place.compose(&contract.layout(Operand::Input)).expect("checked before it was placed");
            contract.set_layout(Operand::Input, &layout);
        }
        contract
    }

    /// How the target multiplies factors of a type that lowering chose for it.
    fn multiply(&self, contract: &Contract) -> Multiply {
        let factor = self.fusion[contract.operands.input].elem;
        let arithmetic = match (factor, factor.bytes()) {
            _ if let Some(stated) = contract.arithmetic => stated,
            (Elem::F32, _) => Arithmetic::F32,
            (Elem::F64, _) => Arithmetic::F64,
            (Elem::BF16, _) => Arithmetic::Bf16,
            (_, 8) => Arithmetic::I64,
            (_, 1) => Arithmetic::Quads,
            (_, 2) => Arithmetic::Pairs,
            _ => Arithmetic::I32,
        };
        if self.fusion.options.strict && factor.is_float() {
            return Multiply::new(arithmetic, Op::Mul, 2);
        }
        self.fusion.target().multiply(arithmetic).expect("lowering asked the target")
    }

    /// Whether weights that are not constant are copied into panels: if a tile could not read them where they are, or
    /// if many tiles would have to look for them beyond L1.
    fn should_copy_weights(&self, tiling: &Tiling, packs_before_loop: bool) -> bool {
        let is_in_rows = tiling.columns.strides.weights == 1 && tiling.group() == 1;
        if self.fusion.strided(tiling.operands.weights).is_some() || !is_in_rows {
            return true;
        }
        let spans = tiling.sum.iter().map(|dim| tiling.lane_bytes() * dim.size * dim.strides.weights.abs());
        let least_reuse = if packs_before_loop { 1 } else { cost::tile::REUSE_TO_PACK };
        tiling.reuse() > least_reuse && spans.max().unwrap_or(0) > self.fusion.target().l1_bytes
    }

    /// The input's bias times the sum of each result's weights, as a tensor like the result.
    fn compensation(&mut self, contract: &Contract) -> Option<Id> {
        let weights =
            self.fusion[contract.operands.weights].constant().filter(|_| contract.input_bias != 0)?;
        let WeightSums { piece, layout } = contract.weight_sums(weights, contract.input_bias);
        let distinct = piece.layout.count();
        let sums = self.added.stored(Kind::Packed(vec![piece]), Elem::I32, distinct);
        Some(self.added.view(sums, Elem::I32, &layout))
    }

    fn scratch(&mut self, tiling: &Tiling, epilogue_instructions: i64, elem: Elem) -> Option<Id> {
        if !cost::tile::loops_over_epilogue(epilogue_instructions, tiling.height(), self.fusion.target()) {
            return None;
        }
        let bytes =
            self.fusion.target().align_up(tiling.height() * tiling.padded_width() * tiling.lane_bytes());
        Some(self.added.buffer(elem, bytes / tiling.lane_bytes()))
    }
}

impl Product {
    /// The tensors that its tiles read or write, apart from the epilogue's.
    pub fn tile_operands(&self, flow: &Flow) -> Vec<Id> {
        let mut operands = Vec::from(self.tiling.operands.both());
        operands.extend(self.scratch);
        if let Some((blocks, tables)) = flow.contract(self.contract).blocks.as_ref().zip(self.block_tables) {
            operands.extend(
                [tables.scales].into_iter().chain(tables.zeros).chain(blocks.of_input.into_iter().flatten()),
            );
        }
        if let Some(Remainders { firsts, offsets, weights }) = self.remainders {
            operands.extend([firsts, offsets, weights]);
        }
        operands
    }
}
