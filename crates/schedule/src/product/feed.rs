//! How a tile's input reaches its multipliers.

use cwise_kernel::Op;

/// The lanes of a target that multiplies by lane or in squares.
pub const LANES: i64 = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Feed {
    /// Each term of each row is loaded by itself, into all lanes.
    Scalars,
    /// A row's terms are loaded a vector at a time, and an instruction names the lane of each.
    Lanes,
    /// This op takes two terms of two rows, and the weights of two columns.
    Squares(Op),
}

impl Feed {
    /// Those that it takes at once.
    pub fn terms(self) -> i64 {
        match self {
            Feed::Scalars => 1,
            Feed::Squares(_) => 2,
            Feed::Lanes => LANES,
        }
    }

    /// The tallest tile of so many vectors that fits in these registers with its operands.
    pub fn tallest(self, registers: i64, vectors: i64) -> i64 {
        match self {
            // One input, and a term's weights.
            Feed::Scalars => (registers - 1 - vectors) / vectors,
            // The inputs of all rows, and one vector of weights with the next on its way.
            Feed::Lanes => (registers - 2) / (vectors + 1),
            Feed::Squares(_) => (registers - 2) / (2 * vectors + 1) * 2,
        }
    }
}
