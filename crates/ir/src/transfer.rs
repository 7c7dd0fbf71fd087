//! A strided copy. Packing weights is one, and takes most of the time that a large model needs to compile.

use crate::Layout;

/// The side of the squares in which a plane is transposed.
const SIDE: usize = 8;

/// A dimension's size, and its strides in the source and the destination.
type Dim = (i64, i64, i64);

pub struct Transfer {
    /// The destination's densest dimension is the last.
    dims: Vec<Dim>,
    offset: i64,
}

impl Transfer {
    pub fn new(from: &Layout, offset: i64, to: &[i64]) -> Transfer {
        let mut dims: Vec<Dim> = vec![];
        for ((size, from), &to) in from.dims().zip(to).filter(|((size, _), _)| *size > 1) {
            match dims.last_mut() {
                Some(outer) if (outer.1, outer.2) == (size * from, size * to) => {
                    *outer = (outer.0 * size, from, to)
                }
                _ => dims.push((size, from, to)),
            }
        }
        Transfer { dims, offset }
    }

    /// The same copy in elements `n` times as wide, if that many neighbours always move together.
    pub fn in_groups(&self, n: i64) -> Option<Transfer> {
        let outer = self.dims.strip_suffix(&[(n, 1, 1)]).filter(|_| self.offset % n == 0)?;
        let wider =
            |&(size, from, to): &Dim| (from % n == 0 && to % n == 0).then_some((size, from / n, to / n));
        Some(Transfer { dims: outer.iter().map(wider).collect::<Option<_>>()?, offset: self.offset / n })
    }

    pub fn run<const A: usize, const B: usize>(
        mut self,
        source: &[u8],
        out: &mut [u8],
        convert: impl Fn([u8; A]) -> [u8; B],
    ) {
        let (source, out) = (source.as_chunks::<A>().0, out.as_chunks_mut::<B>().0);
        let (columns, from_column, to_column) = self.dims.pop().unwrap_or((1, 0, 0));
        // Two or four elements are too few for a loop, so they are taken together along the next dimension.
        let groups = self.dims.iter().position(|dim| dim.2 == columns && dim.1 > 0);
        let groups = groups.filter(|_| to_column == 1 && matches!(columns, 2 | 4));
        let densest = (0..self.dims.len()).min_by_key(|&d| self.dims[d].1.abs());
        let (rows, from_row, to_row) = groups.or(densest).map_or((1, 0, 0), |d| self.dims.remove(d));
        let side = if (from_row, to_column) == (1, 1) { SIDE as i64 } else { i64::MAX };
        let (square_rows, square_columns) = (rows / side * side, columns / side * side);
        let planes = [
            Layout::from_dims(self.dims.iter().map(|dim| (dim.0, dim.1)), self.offset),
            Layout::from_dims(self.dims.iter().map(|dim| (dim.0, dim.2)), 0),
        ];
        for (from, to) in planes[0].indices().zip(planes[1].indices()) {
            if groups.is_some() {
                let line = |i: usize| &source[(from + i as i64 * from_column) as usize..];
                let out = &mut out[to as usize..][..(rows * columns) as usize];
                match columns {
                    2 => interleave([0, 1].map(line), from_row as usize, out, &convert),
                    _ => interleave([0, 1, 2, 3].map(line), from_row as usize, out, &convert),
                }
                continue;
            }
            for row in (0..square_rows).step_by(SIDE) {
                for column in (0..square_columns).step_by(SIDE) {
                    let line = |i: usize| {
                        source[(from + row + (column + i as i64) * from_column) as usize..]
                            .first_chunk::<SIDE>()
                    };
                    let mut square = [[[0; A]; SIDE]; SIDE];
                    for (i, copy) in square.iter_mut().enumerate() {
                        *copy = *line(i).expect("within the plane");
                    }
                    for i in 0..SIDE {
                        let line = out[(to + (row + i as i64) * to_row + column) as usize..]
                            .first_chunk_mut::<SIDE>();
                        for (out, from) in line.expect("within the plane").iter_mut().zip(&square) {
                            *out = convert(from[i]);
                        }
                    }
                }
            }
            for row in 0..rows {
                let (from, to, first) = (
                    from + row * from_row,
                    to + row * to_row,
                    if row < square_rows { square_columns } else { 0 },
                );
                if (from_column, to_column) == (1, 1) {
                    let [from, to] =
                        [from, to].map(|start| (start + first) as usize..(start + columns) as usize);
                    out[to].iter_mut().zip(&source[from]).for_each(|(out, &element)| *out = convert(element));
                } else {
                    (first..columns).for_each(|i| {
                        out[(to + i * to_column) as usize] =
                            convert(source[(from + i * from_column) as usize])
                    });
                }
            }
        }
    }
}

/// Takes every `step`th element of each line in turn, as the terms that share a lane are packed.
fn interleave<const N: usize, const A: usize, const B: usize>(
    lines: [&[[u8; A]]; N],
    step: usize,
    out: &mut [[u8; B]],
    convert: impl Fn([u8; A]) -> [u8; B],
) {
    let groups = out.as_chunks_mut::<N>().0;
    let length = (groups.len() - 1) * step + 1;
    let lines = lines.map(|line| &line[..length]);
    let mut fill = |step: usize| {
        for (at, group) in groups.iter_mut().enumerate() {
            *group = std::array::from_fn(|i| convert(lines[i][at * step]));
        }
    };
    // With a step that is known, the loop vectorises.
    if step == 1 { fill(1) } else { fill(step) }
}
