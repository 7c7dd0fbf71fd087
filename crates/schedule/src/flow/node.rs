//! The kinds of node.

use super::Id;
use super::contract::{Contract, Transform};
use super::piece::Piece;
use crate::element::ElementOp;
use cwise_algorithms::Algorithm;
use cwise_ir::{Dense, Elem, Layout, Op};
use smallvec::SmallVec;

pub struct Node {
    pub kind: Kind,
    pub elem: Elem,
    pub count: i64,
    pub scope: Scope,
    /// The op of the graph that it was made for.
    pub origin: Option<Op>,
}

/// What directly holds a node. The numbers tell scopes apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Function,
    /// The condition and the body of a loop.
    Loop(usize),
    Arm(usize),
    /// A [`Body`].
    Body(usize),
}

pub enum Kind {
    Input(usize),
    Constant(Dense),
    /// A constant that is zero but for these pieces.
    Packed(Vec<Piece>),
    /// Each element is its own index.
    Iota,
    /// A tensor that something else fills: a carried value, a parameter of a body, a buffer for a copy.
    Held,
    /// A result of a `Reduce`, `Scatter`, `Algorithm`, `While` or `Case`.
    Result(Id),
    Map(ElementOp, SmallVec<[Id; 3]>),
    View(View),
    /// Each of `rows` rows is a row of each piece in turn.
    Concat {
        rows: i64,
        pieces: Vec<Id>,
    },
    Pad(Box<Pad>),
    /// `base`, with `piece` written where `layout` and the scalar `shift` say.
    Update {
        base: Id,
        piece: Id,
        layout: Layout,
        shift: Id,
    },
    Reduce(Box<Reduce>),
    Contract(Box<Contract>),
    Transform(Box<Transform>),
    Scatter(Box<Scatter>),
    Algorithm(Box<AlgorithmCall>),
    While(Box<While>),
    Case(Box<Case>),
}

/// Element `i` is element `layout(i) + shift[i]` of `source`.
#[derive(Hash)]
pub struct View {
    pub source: Id,
    /// In as few dimensions as possible.
    pub layout: Layout,
    pub shift: Option<Id>,
}

/// `source` at the elements that `inside` names, and the scalar `fill` at those of `borders`.
#[derive(Clone, Hash)]
pub struct Pad {
    pub source: Id,
    pub fill: Id,
    pub axes: Vec<PadAxis>,
    pub inside: Layout,
    pub borders: Vec<Layout>,
    /// A dimension before which none is padded.
    pub row_axis: usize,
    /// The product of the sizes up to and with that one.
    pub rows: i64,
    /// Whether `borders` cover `inside` too.
    pub fills_all: bool,
}

/// A dimension of a padded tensor: its size, and where along it the source's elements are.
#[derive(Clone, Copy, Hash)]
pub struct PadAxis {
    pub size: i64,
    pub start: i64,
    pub step: i64,
}

/// An element-wise function of scalars, made of nodes that only it uses.
#[derive(Hash)]
pub struct Body {
    pub params: Vec<Id>,
    pub results: Vec<Id>,
    /// Scalars from outside that it reads.
    pub captures: Vec<Id>,
    /// Whether it computes anything in 64 bits.
    pub is_wide: bool,
}

/// Folds each run of `terms` consecutive elements.
#[derive(Hash)]
pub struct Reduce {
    pub inputs: Vec<Id>,
    pub inits: Vec<Id>,
    pub terms: i64,
    /// For a CPU, it may instead keep the total after each term. Its terms are then so many elements apart.
    pub running: Option<i64>,
    /// Whether it finds the best value and its place, which is the second input and counts the terms. The results for
    /// any two sets of terms then combine, that of the earlier place first.
    pub finds_place: bool,
    pub body: Body,
    pub results: Vec<Id>,
}

/// Combines update `i` into element `layout(i) + shift[i]` of its base, in order, unless the shift is out of range.
pub struct Scatter {
    pub bases: Vec<Id>,
    pub updates: Vec<Id>,
    pub layout: Layout,
    pub shift: Id,
    /// A shift is in range from 0 to less than this.
    pub shift_end: i64,
    /// This many consecutive updates share a shift.
    pub window: i64,
    pub body: Body,
    pub results: Vec<Id>,
}

/// A sort, transform or factorization that has a generator of its own. Its tensors are all dense.
pub struct AlgorithmCall {
    pub name: &'static str,
    pub algorithm: Box<dyn Algorithm>,
    /// It is given the entry's context after its operands.
    pub takes_context: bool,
    pub operands: Vec<Id>,
    pub results: Vec<Id>,
}

/// The nodes of a block in order, and the ones that it gives back.
#[derive(Clone, Default)]
pub struct Region {
    pub nodes: Vec<Id>,
    pub yields: Vec<Id>,
}

pub struct While {
    pub inits: Vec<Id>,
    pub carried: Vec<Id>,
    pub condition: Region,
    pub body: Region,
    pub results: Vec<Id>,
    /// If a counter bounds them.
    pub most_rounds: Option<i64>,
}

/// Runs the arm that the `i32` scalar `index` names, or the last if it names none.
pub struct Case {
    pub index: Id,
    pub arms: Vec<Region>,
    /// Outer tensors that an arm updates.
    pub inits: Vec<Id>,
    /// For each of those, the number of the result that starts as it.
    pub init_results: Vec<usize>,
    /// For each arm, the tensors that stand for `inits` in it, so that it can update them in place.
    pub params: Vec<Vec<Id>>,
    pub results: Vec<Id>,
}

impl Node {
    /// A node of the function itself, which no op of the graph asked for.
    pub fn new(kind: Kind, elem: Elem, count: i64) -> Node {
        let kind = match kind {
            Kind::Map(..) | Kind::View(_) | Kind::Iota | Kind::Concat { .. } | Kind::Pad(_) if count == 0 => {
                Kind::Packed(vec![])
            }
            kind => kind,
        };
        Node { kind, elem, count, scope: Scope::Function, origin: None }
    }

    pub fn bytes(&self) -> i64 {
        self.count.saturating_mul(self.elem.bytes() as i64)
    }

    /// Whether the model or the caller supplies the tensor.
    pub fn is_given(&self) -> bool {
        matches!(self.kind, Kind::Input(_) | Kind::Constant(_) | Kind::Packed(_))
    }

    pub fn constant(&self) -> Option<&Dense> {
        if let Kind::Constant(values) = &self.kind { Some(values) } else { None }
    }
}

impl Kind {
    pub fn view(source: Id, layout: &Layout, shift: Option<Id>) -> Kind {
        Kind::View(View { source, layout: layout.merged(), shift })
    }

    /// The results of a node that has several.
    pub fn results(&self) -> &[Id] {
        match self {
            Kind::Reduce(reduce) => &reduce.results,
            Kind::Scatter(scatter) => &scatter.results,
            Kind::Algorithm(call) => &call.results,
            Kind::While(looped) => &looped.results,
            Kind::Case(case) => &case.results,
            _ => &[],
        }
    }

    /// The tensors that its results start as, and may take the places of.
    pub fn bases(&self) -> &[Id] {
        match self {
            Kind::Update { base, .. } => std::slice::from_ref(base),
            Kind::Scatter(scatter) => &scatter.bases,
            Kind::While(looped) => &looped.inits,
            Kind::Case(case) => &case.inits,
            _ => &[],
        }
    }

    pub fn regions(&self) -> Vec<&Region> {
        match self {
            Kind::While(looped) => vec![&looped.condition, &looped.body],
            Kind::Case(case) => case.arms.iter().collect(),
            _ => vec![],
        }
    }
}
