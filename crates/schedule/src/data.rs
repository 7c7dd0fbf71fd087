//! The constants that generated code reads, laid out in the order it reads them.

use crate::abi;
use crate::flow::{Encoding, Fields, Piece};
use cwise_ir::{Dense, Layout};
use cwise_kernel::Target;
use rustc_hash::FxHashMap;

/// A constant that is made from fewer bytes than this is not worth sharing between programs.
const LEAST_SHARED_BYTES: usize = 4096;

#[derive(Default)]
pub struct Data {
    /// Each with the byte at which it starts.
    constants: Vec<(usize, Constant)>,
    /// The constants that lie elsewhere, each with the byte at which the caller must write its address.
    pub apart: Vec<(usize, Constant)>,
    /// The offset that each has got. An unrolled loop packs the same weights for each of its rounds.
    offsets: FxHashMap<(Form, Vec<Dense>), usize>,
    bytes: usize,
}

/// A tensor that is zero but for some pieces.
pub struct Constant {
    pub bytes: usize,
    /// Each with the byte at which it starts.
    pieces: Vec<(usize, Piece)>,
}

/// How a constant is made from its sources. Equal sources in equal forms give equal bytes.
#[derive(PartialEq, Eq, Hash)]
pub struct Form {
    bytes: usize,
    pieces: Vec<(usize, Layout, Encoding)>,
}

impl Data {
    /// Makes room for a constant unless an equal one has some, and gives its offset.
    pub(crate) fn add(&mut self, constant: Constant, target: &Target) -> usize {
        *self.offsets.entry(constant.key()).or_insert_with(|| {
            let start = target.align_up(self.bytes as i64) as usize;
            self.bytes = start + constant.bytes;
            self.constants.push((start, constant));
            start
        })
    }

    /// Likewise for its address alone.
    pub(crate) fn add_apart(&mut self, constant: Constant) -> usize {
        *self.offsets.entry(constant.key()).or_insert_with(|| {
            let start = self.bytes.next_multiple_of(abi::POINTER_BYTES as usize);
            self.bytes = start + abi::POINTER_BYTES as usize;
            self.apart.push((start, constant));
            start
        })
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// With the constants that lie apart.
    pub fn all_bytes(&self) -> usize {
        self.apart.iter().fold(self.bytes, |bytes, (_, constant)| bytes.saturating_add(constant.bytes))
    }

    /// Fills zeroed memory of [`Data::bytes`] bytes. It should start at a cache line.
    pub fn write(&self, out: &mut [u8]) {
        for (start, constant) in &self.constants {
            constant.write(&mut out[*start..]);
        }
    }
}

impl Constant {
    pub(crate) fn new(count: usize, elem_bytes: usize, pieces: &[Piece]) -> Constant {
        let placed = |piece: &Piece| (piece.layout.offset as usize * elem_bytes, piece.clone());
        Constant { bytes: count * elem_bytes, pieces: pieces.iter().map(placed).collect() }
    }

    pub(crate) fn is_worth_sharing(&self) -> bool {
        let read_bytes = self.sources().map(|values| values.count() as usize * values.elem().bytes());
        read_bytes.sum::<usize>() >= LEAST_SHARED_BYTES
    }

    pub fn sources(&self) -> impl Iterator<Item = &Dense> {
        self.pieces.iter().map(|(_, piece)| &piece.values)
    }

    /// The tensor that it is a plain copy of, if that lies in one piece.
    pub fn original(&self) -> Option<&Dense> {
        let [(0, Piece { values, layout, encoding: Encoding::Plain })] = &self.pieces[..] else {
            return None;
        };
        let is_whole =
            layout.is_contiguous() && values.count() as usize * values.elem().bytes() == self.bytes;
        (is_whole && values.stored_bytes().is_some()).then_some(values)
    }

    pub fn form(&self) -> Form {
        let pieces = self.pieces.iter().map(|(start, piece)| (*start, piece.layout.clone(), piece.encoding));
        Form { bytes: self.bytes, pieces: pieces.collect() }
    }

    fn key(&self) -> (Form, Vec<Dense>) {
        (self.form(), self.sources().cloned().collect())
    }

    /// Fills the start of zeroed memory.
    pub fn write(&self, out: &mut [u8]) {
        for (start, Piece { values, layout, encoding }) in &self.pieces {
            let out = &mut out[*start..];
            match *encoding {
                Encoding::Plain => values.write_strided(out, &layout.strides),
                Encoding::Winograd(variant) => variant.write_filters(values, layout, out),
                Encoding::Fields(fields) => write_fields(values, layout, fields, out),
                Encoding::Codes { fields, flipped } => {
                    values.write_strided(out, &layout.strides);
                    let words = &mut out.as_chunks_mut().0[..(layout.shape[0] * layout.strides[0]) as usize];
                    deal_codes(words, fields, flipped);
                }
                Encoding::Sums { factor } => write_sums(values, layout.count(), factor, out),
            }
        }
    }
}

/// Where the weight with this number in its word goes, if each slot holds a field for several terms.
fn field_shifts<const PER_WORD: usize>(slot_bits: usize) -> [usize; PER_WORD] {
    let slots = 32 / slot_bits;
    std::array::from_fn(|at| at % slots * slot_bits + at / slots * (32 / PER_WORD))
}

/// Writes each row of the last dimension of `weights`, which are bytes, as one word of fields.
fn write_fields(weights: &Dense, layout: &Layout, fields: Fields, out: &mut [u8]) {
    let squeeze = match fields.bits {
        2 => squeeze::<16>,
        4 => squeeze::<8>,
        _ => squeeze::<4>,
    };
    let rank = layout.shape.len();
    let per_word = 32 / fields.bits;
    let starts = Layout::from_dims(layout.dims().take(rank - 2), 0);
    let row_length = layout.shape[rank - 2] * per_word;
    for (row, start) in weights.bytes().chunks(row_length as usize).zip(starts.indices()) {
        squeeze(row, fields, &mut out[(abi::LANE_BYTES * start / per_word) as usize..]);
    }
}

fn squeeze<const PER_WORD: usize>(weights: &[u8], fields: Fields, out: &mut [u8]) {
    let bias = if fields.are_signed_bytes { 0 } else { 1 << (32 / PER_WORD - 1) };
    let shifts = field_shifts::<PER_WORD>(fields.slot_bits as usize);
    for (word, weights) in out.as_chunks_mut().0.iter_mut().zip(weights.as_chunks::<PER_WORD>().0) {
        let field = |at: usize| u32::from(weights[at].wrapping_add(bias)) << shifts[at];
        *word = (0..PER_WORD).map(field).sum::<u32>().to_le_bytes();
    }
}

/// Moves the codes of each word, which are in order from its lowest bits, to their fields.
fn deal_codes(words: &mut [[u8; 4]], fields: Fields, flipped: u32) {
    fn deal<const PER_WORD: usize>(words: &mut [[u8; 4]], slot_bits: usize, flipped: u32) {
        let bits = 32 / PER_WORD;
        let shifts = field_shifts::<PER_WORD>(slot_bits);
        for word in words {
            let codes = u32::from_le_bytes(*word) ^ flipped;
            let field = |at: usize| (codes >> (at * bits) & ((1 << bits) - 1)) << shifts[at];
            *word = (0..PER_WORD).map(field).sum::<u32>().to_le_bytes();
        }
    }
    let is_in_order = fields.slot_bits == 32 || fields.slot_bits == fields.bits;
    match fields.bits {
        _ if is_in_order && flipped == 0 => {}
        2 => deal::<16>(words, fields.slot_bits as usize, flipped),
        4 => deal::<8>(words, fields.slot_bits as usize, flipped),
        _ => deal::<4>(words, fields.slot_bits as usize, flipped),
    }
}

/// Writes `factor` times the sum of each of `count` equal runs of signed bytes, as i32.
fn write_sums(weights: &Dense, count: i64, factor: i32, out: &mut [u8]) {
    let terms = weights.count() / count;
    let mut sums = vec![0i32; count as usize];
    let add = |sum: i32, weight: &u8| sum.wrapping_add((*weight as i8).into());
    // They are read in the order that they are stored in.
    let by_terms = weights.try_view(&Layout::dense(&[count, terms]).transpose(&[1, 0]));
    if let Some(rows) = by_terms.as_ref().and_then(Dense::stored_bytes) {
        for row in rows.chunks(sums.len()) {
            sums.iter_mut().zip(row).for_each(|(sum, weight)| *sum = add(*sum, weight));
        }
    } else {
        for (sum, run) in sums.iter_mut().zip(weights.bytes().chunks(terms as usize)) {
            *sum = run.iter().fold(0, add);
        }
    }
    for (word, sum) in out.as_chunks_mut().0.iter_mut().zip(sums) {
        *word = sum.wrapping_mul(factor).to_le_bytes();
    }
}
