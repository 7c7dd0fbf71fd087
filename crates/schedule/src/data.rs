//! The constants that generated code reads, laid out in the order it reads them.

use crate::flow::{Encoding, Piece};
use crate::plan::write_fields;

#[derive(Default)]
pub struct Data {
    /// Each piece with the byte at which its tensor starts, and its elements' size.
    pieces: Vec<(usize, usize, Piece)>,
    bytes: usize,
}

impl Data {
    /// Makes room for a tensor that is zero but for `pieces`, and gives its offset.
    pub(crate) fn add(&mut self, count: usize, elem_bytes: usize, pieces: &[Piece]) -> usize {
        let start = self.bytes.next_multiple_of(64);
        self.pieces.extend(pieces.iter().map(|piece| (start, elem_bytes, piece.clone())));
        self.bytes = start + count * elem_bytes;
        start
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Fills zeroed memory of [`Data::bytes`] bytes. It should start at a multiple of 64.
    pub fn write(&self, out: &mut [u8]) {
        for (start, elem_bytes, piece) in &self.pieces {
            let out = &mut out[start + piece.layout.offset as usize * elem_bytes..];
            match piece.encoding {
                Encoding::Winograd(variant) => variant.write_filters(piece, out),
                Encoding::Fields(bits) => write_fields(&piece.values, &piece.layout, bits, out),
                Encoding::Plain => piece.values.write_strided(out, &piece.layout.strides),
            }
        }
    }
}
