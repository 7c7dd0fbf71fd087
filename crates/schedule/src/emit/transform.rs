//! The generator of Winograd's transforms: one square, a vector of channels at a time.

use super::index::Index;
use super::nest::{Nest, Tasks, digits};
use super::reader::{Known, Reader};
use crate::flow::Id;
use crate::plan::parts;
use cwise_ir::Layout;
use cwise_kernel::V;

impl<'b> Reader<'_, 'b> {
    /// Transforms square number `square`, and stores it through the expression from `node` to `root`.
    pub fn transform(&self, root: Id, node: Id, square: V<'b>) {
        let (builder, transform) = (self.builder, self.plan.transform(node));
        let ([from, to], variant) = (&transform.layouts, transform.variant);
        let line = variant.lines[usize::from(transform.size.is_some())];
        let (rows, columns) = (from.shape[1], from.shape[2]);
        let place = digits(square, &from.shape[..3]);
        // The number of squares, down or across, that have a cell this far in.
        let having = |axis: usize, cell: i64| {
            transform.size.map_or(from.shape[axis + 1], |size| parts(size[axis] - cell, variant.side).max(0))
        };
        let index = |layout: &Layout, channels: &Index<'b>, [i, j]: [i64; 2], bounds: [i64; 2]| {
            let terms = place.iter().copied().zip([from.shape[0], bounds[0], bounds[1]]).zip(&layout.strides);
            let cell = channels.clone().plus(i * layout.strides[3] + j * layout.strides[4]);
            terms.fold(cell, |index, ((at, bound), &stride)| index.plus_term(at, bound, stride))
        };
        let lanes = self.plan.lanes_to_read(transform.source).min(self.plan.lanes_to_read(root));
        Nest::new(from.shape[5], [], lanes, 1).each(&Tasks::alone(builder), &Index::at(0), &|channels| {
            let read =
                |i, j| self.read(transform.source, &index(from, &channels[0], [i, j], [rows, columns]));
            let down = |j| line(&(0..from.shape[3]).map(|i| read(i, j)).collect::<Vec<_>>());
            let halfway: Vec<Vec<V>> = (0..from.shape[4]).map(down).collect();
            for i in 0..to.shape[3] {
                self.if_among(place[1], having(0, i), rows, || {
                    let cells = line(&halfway.iter().map(|column| column[i as usize]).collect::<Vec<_>>());
                    for (j, cell) in (0..).zip(cells) {
                        self.if_among(place[2], having(1, j), columns, || {
                            let index = index(to, &channels[0], [i, j], [having(0, i), having(1, j)]);
                            let cell = if transform.size.is_some() { variant.unscaled(cell) } else { cell };
                            self.write(root, &index, self.finish(root, &index, (node, cell)));
                        });
                    }
                });
            }
        });
    }

    /// Runs `body` if `at`, which is below `all`, is below `count`.
    fn if_among(&self, at: V<'b>, count: i64, all: i64, body: impl FnOnce()) {
        match count {
            0 => {}
            _ if count == all => body(),
            _ => self.builder.when(at.lt(count), body),
        }
    }

    /// The value of `root`, given that of a node in its expression.
    pub fn finish(&self, root: Id, index: &Index<'b>, given: (Id, V<'b>)) -> V<'b> {
        if root == given.0 { given.1 } else { self.compute(root, index, &mut Known::from_iter([given])) }
    }
}
