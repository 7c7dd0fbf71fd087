//! Rules after checking: names have become slots of a frame, and ops the numbers of their rows.

use crate::builtins::Builtin;
use crate::{Datum, OpId};
use std::sync::Arc;

pub(crate) type Slot = usize;

#[derive(Debug)]
pub(crate) struct Rule {
    pub pattern: Pattern,
    pub clauses: Vec<Clause>,
    pub replacement: Expr,
    pub slots: usize,
}

#[derive(Debug)]
pub(crate) enum Clause {
    If(Expr),
    Let(Pattern, Expr),
}

#[derive(Debug)]
pub(crate) enum Pattern {
    Any,
    Bind(Slot),
    Same(Slot),
    Equal(Expr),
    List(Sequence),
    Both(Box<[Pattern; 2]>),
    Either(Box<[Pattern; 2]>),
    /// An operand that stands for an attribute: its integers if it is a constant, and else the value itself.
    Integers {
        is_list: bool,
        inner: Box<Pattern>,
    },
    /// The result with this number, or the only one, of a matching op.
    Node(Option<usize>, Box<NodePattern>),
}

/// Patterns for the items of a list, of which one may repeat.
#[derive(Debug, Default)]
pub(crate) struct Sequence {
    pub before: Vec<Pattern>,
    pub repeat: Option<Box<Repeat>>,
    pub after: Vec<Pattern>,
}

#[derive(Debug)]
pub(crate) struct Repeat {
    pub pattern: Pattern,
    /// Names that gather a list.
    pub starred: Vec<Slot>,
    /// Names that must match the same thing every time.
    pub plain: Vec<Slot>,
}

#[derive(Debug)]
pub(crate) struct NodePattern {
    pub head: Head,
    pub ty: Option<Pattern>,
    /// Each with the number of the attribute in the row. An op variable has one, for the list of all.
    pub attrs: Vec<(usize, Pattern)>,
    pub operands: Sequence,
    /// The arguments and the returned values of each region.
    pub regions: Vec<[Sequence; 2]>,
}

#[derive(Debug)]
pub(crate) enum Head {
    Op(OpId),
    /// Any op with these traits, which is then matched as a datum.
    Variable(Vec<cwise_ir::Name>, Pattern),
}

#[derive(Debug)]
pub(crate) enum Expr {
    Literal(Datum),
    Local(Slot),
    List(Vec<Expr>),
    /// `e ...`: the items of this list stand in its place.
    Splice(Box<Expr>),
    If(Box<[Expr; 3]>),
    Let(Vec<(Pattern, Expr)>, Box<Expr>),
    /// The body for each position of some lists of one length.
    For(Vec<(Pattern, Expr)>, Box<Expr>),
    Fold(Box<[Expr; 3]>),
    Lambda(Arc<Function>),
    Builtin(&'static Builtin, Vec<Expr>),
    Def(usize, Vec<Expr>),
    Call(Slot, Vec<Expr>),
    Build(Box<BuildExpr>),
    RootTypes,
    /// An expression of a user's file, with its place there.
    At(cwise_ir::Position, Box<Expr>),
}

#[derive(Debug)]
pub(crate) struct BuildExpr {
    pub target: Target,
    pub types: Option<Expr>,
    /// As in [`NodePattern::attrs`].
    pub attrs: Vec<(usize, Expr)>,
    pub operands: Vec<Expr>,
    pub regions: Vec<RegionExpr>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    Op(OpId),
    Variable(Slot),
}

#[derive(Debug)]
pub(crate) struct RegionExpr {
    pub arguments: Sequence,
    pub types: Expr,
    pub body: Expr,
}

#[derive(Debug)]
pub(crate) struct Function {
    /// The slots below the parameters, which a lambda copies from the frame around it.
    pub captured: usize,
    pub parameters: usize,
    pub slots: usize,
    pub body: Expr,
}

/// A function as a datum.
#[derive(Clone, Debug)]
pub struct Callable(pub(crate) Callee);

#[derive(Clone, Debug)]
pub(crate) enum Callee {
    Builtin(&'static Builtin),
    Def(usize),
    Closure(Arc<(Arc<Function>, Vec<Datum>)>),
}
