//! One loop nest, and what it reads and writes.

use crate::flow::Id;
use crate::fuse::{Extents, Fusion, Reads, Role, Transposition};
use crate::product::Product;
use cwise_ir::Layout;

#[derive(Hash)]
pub enum Work {
    /// Stores a node's own expression in its place.
    Compute(Id),
    /// Stores element `i` of `value` as element `layout(i) + shift` of `into`, which is dense.
    Copy {
        value: Id,
        into: Id,
        layout: Layout,
        shift: Option<Id>,
    },
    /// Fills the borders of a padding.
    Border(Id),
    /// A reduction or a scan.
    Reduce(Id),
    Scatter(Id),
    Algorithm {
        node: Id,
        scratch: Id,
    },
    /// Winograd's transform `node`, with the expression from it to `root` applied to each cell.
    Transform {
        root: Id,
        node: Id,
    },
    Product(Box<Product>),
}

impl Work {
    /// The node whose expression it stores, each element at its own index.
    pub fn root(&self) -> Option<Id> {
        match self {
            Work::Compute(root) | Work::Transform { root, .. } => Some(*root),
            Work::Product(product) => Some(product.root),
            _ => None,
        }
    }

    pub fn product(&self) -> Option<&Product> {
        if let Work::Product(product) = self { Some(product) } else { None }
    }

    /// What its loops read. A product's tiles read their own operands in place of the contraction's.
    pub fn reads<'f>(&self, fusion: &'f Fusion) -> Reads<'f> {
        let flow = &fusion.flow;
        match self {
            Work::Compute(root) | Work::Transform { root, .. } => fusion.reads_to_compute(*root),
            Work::Product(product) => fusion.reads_to_compute(product.root).without_anchor(product.contract),
            Work::Copy { value, .. } => fusion.reads(&[*value]),
            Work::Border(id) => fusion.reads(&[flow.pad(*id).fill]),
            Work::Reduce(id) => fusion.reads(&flow.reduce(*id).inputs),
            Work::Scatter(id) => {
                let scatter = flow.scatter(*id);
                fusion.reads(&[&scatter.updates[..], &[scatter.shift]].concat())
            }
            Work::Algorithm { node, .. } => fusion.reads(&flow.algorithm(*node).operands),
        }
    }

    /// How many results its loops count, and their extents, if they have any.
    pub fn extents(&self, fusion: &Fusion) -> Option<(i64, Extents)> {
        let (counted, extents) = match self {
            Work::Compute(id) | Work::Copy { value: id, .. } => (*id, fusion.extents(*id)),
            Work::Product(product) => (product.root, fusion.extents(product.root)),
            Work::Reduce(id) if fusion.flow.reduce(*id).running.is_none() => {
                (fusion.flow.reduce(*id).results[0], fusion.extents(*id))
            }
            _ => return None,
        };
        (!extents.is_empty()).then_some((fusion[counted].count, extents))
    }

    /// The scalars that it reads beside those.
    pub fn scalars(&self, fusion: &Fusion) -> Vec<Id> {
        match self {
            Work::Copy { shift, .. } => Vec::from_iter(*shift),
            Work::Reduce(id) => {
                let reduce = fusion.flow.reduce(*id);
                [&reduce.inits[..], &reduce.body.captures].concat()
            }
            Work::Scatter(id) => fusion.flow.scatter(*id).body.captures.clone(),
            _ => vec![],
        }
    }

    pub fn written<'a>(&'a self, fusion: &'a Fusion) -> &'a [Id] {
        match self {
            Work::Compute(id)
            | Work::Border(id)
            | Work::Copy { into: id, .. }
            | Work::Transform { root: id, .. } => std::slice::from_ref(id),
            Work::Product(product) => std::slice::from_ref(&product.root),
            Work::Reduce(id) | Work::Scatter(id) | Work::Algorithm { node: id, .. } => {
                fusion[*id].kind.results()
            }
        }
    }

    /// How many elements its loops go through.
    pub fn elements(&self, fusion: &Fusion) -> i64 {
        let flow = &fusion.flow;
        match self {
            Work::Compute(id) | Work::Copy { value: id, .. } | Work::Transform { root: id, .. } => {
                flow[*id].count
            }
            Work::Product(product) => flow[product.root].count,
            Work::Border(id) => flow.pad(*id).borders.iter().map(Layout::count).sum(),
            Work::Reduce(id) => flow[flow.reduce(*id).inputs[0]].count,
            Work::Scatter(id) => flow.scatter(*id).layout.count(),
            Work::Algorithm { node, .. } => flow[flow.algorithm(*node).results[0]].count,
        }
    }

    /// If it only copies a view, and does so in squares.
    pub fn transposition(&self, fusion: &Fusion) -> Option<Transposition> {
        match *self {
            Work::Compute(id) => fusion.lanes().transposition(id),
            Work::Copy { value, .. } if fusion.role(value) == Role::Inline => {
                fusion.lanes().transposition(value)
            }
            _ => None,
        }
    }
}
