//! Packs the codes, scales and zero points of weights in blocks, each as `[panel][block][word][column]`.

use super::tiling::Tiling;
use crate::abi::LANE_BYTES;
use crate::flow::{Blocks, Encoding, Fields, Id, Kind, Operand, Piece};
use crate::fuse::Added;
use cwise_ir::{Dense, Elem, Layout};

/// What a tile reads once for each block, beside the codes.
#[derive(Clone, Copy, Hash)]
pub struct BlockTables {
    pub scales: Id,
    pub zeros: Option<Id>,
}

/// Gives the packed codes too.
pub fn pack(
    tiling: &Tiling,
    codes: &Dense,
    blocks: &Blocks,
    fields: Fields,
    added: &mut Added,
) -> (Id, BlockTables) {
    let flipped = if blocks.code_bias == 0 { 0 } else { 0x8080_8080 };
    let words = in_panels(tiling, &codes.as_words(), Encoding::Codes { fields, flipped });
    // Panels are addressed in factors.
    let per_word = LANE_BYTES / tiling.factor_bytes(Operand::Weights);
    let in_factors = |piece: Piece| Piece {
        layout: Layout { offset: piece.layout.offset * per_word, ..piece.layout },
        ..piece
    };
    let factor = Elem::Int(8 * tiling.factor_bytes(Operand::Weights) as u8);
    let pieces = words.pieces.into_iter().map(in_factors).collect();
    let codes = added.stored(Kind::Packed(pieces), factor, words.count * per_word);

    let mut table = |values: &Dense| {
        let Table { pieces, count } = in_panels(tiling, values, Encoding::Plain);
        added.stored(Kind::Packed(pieces), values.elem(), count)
    };
    (codes, BlockTables { scales: table(&blocks.scales), zeros: blocks.zeros.as_ref().map(table) })
}

struct Table {
    pieces: Vec<Piece>,
    count: i64,
}

/// `values` has a row for each column of the product.
fn in_panels(tiling: &Tiling, values: &Dense, encoding: Encoding) -> Table {
    let row = values.count() / tiling.columns.size;
    let width = tiling.padded_width();
    let mut pieces = vec![];
    let mut first = 0;
    for panels in tiling.columns.variants() {
        let from = Layout::from_dims(
            [(panels.count, width * row), (row, 1), (panels.size, row)],
            first * width * row,
        );
        let to =
            Layout::from_dims([(panels.count, width * row), (row, width), (panels.size, 1)], from.offset);
        pieces.push(Piece { values: values.view(&from), layout: to, encoding });
        first += panels.count;
    }
    Table { pieces, count: first * width * row }
}
