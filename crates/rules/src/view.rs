//! Views: one name for the ops that mean the same in several dialects.
//!
//! ```lisp
//! (view (any.concat [axis] xs*)
//!   (stablehlo.concatenate [axis] xs*)
//!   (tf.ConcatV2 xs* (as-int axis)))
//! ```
//!
//! A rule is compiled once for each dialect, with that dialect's ops written in place of its views. A pattern
//! matches any of them, and a replacement builds the first.

use crate::Rules;
use crate::compile::{Compiler, is_word, parts, with_word};
use crate::index::head;
use crate::tree::Head;
use cwise_ir::Result;
use cwise_ir::form::Form;
use cwise_ir::sexpr::{Kind, Sexpr};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Pattern,
    Replacement,
}

/// The items of a view's signature after its name, and its ops.
fn definition(view: &Form) -> Result<(&[Sexpr], &[Sexpr])> {
    let found = head(view.parsed()?).and_then(|(_, items)| items.split_first());
    let found = found.and_then(|(signature, ops)| Some((head(signature)?.1, ops)));
    found.ok_or_else(|| view.error("expected `(view (NAME [ATTRIBUTE...] OPERAND...) OP...)`"))
}

/// The ops that have the view, in all dialects.
pub(crate) fn roots(view: &Form, rules: &Rules) -> Result<Vec<Head>> {
    Ok(definition(view)?.1.iter().filter_map(|op| rules.op_id(head(op)?.0)).map(Head::Op).collect())
}

impl Compiler<'_, '_> {
    /// If `name` is a view, what `item` stands for in this dialect.
    pub fn through_view(
        &mut self,
        item: &Sexpr,
        name: &str,
        args: &[Sexpr],
        side: Side,
    ) -> Result<Option<Sexpr>> {
        let rules = self.rules;
        let Some(view) = rules.views.get(name) else { return Ok(None) };
        let (signature, ops) = definition(view)?;
        let (declared, given) = (parts(signature)?, parts(args)?);
        let is_label = |item: &Sexpr| item.word().is_some_and(|word| word.ends_with(':'));
        let is_variadic = declared.operands.iter().filter_map(Sexpr::word).any(|word| word.ends_with('*'));
        let operands: Vec<&[Sexpr]> = match is_variadic {
            true => vec![given.operands],
            false => given.operands.chunk_by(|first, _| is_label(first)).collect(),
        };
        if given.attrs.len() > declared.attrs.len() || given.attrs.iter().any(is_label) {
            return Err(
                item.error(format!("`{name}` has {} attributes, which go by place", declared.attrs.len()))
            );
        } else if operands.len() != declared.operands.len() || !given.regions.is_empty() {
            return Err(item.error(format!("`{name}` takes {} operands", declared.operands.len())));
        }
        let absent = with_word(item, if side == Side::Pattern { "_" } else { "none" });
        let attrs = given.attrs.iter().chain(std::iter::repeat(&absent)).map(std::slice::from_ref);
        let arguments: Vec<_> =
            declared.attrs.iter().zip(attrs).chain(declared.operands.iter().zip(operands)).collect();

        let is_here = |op: &&Sexpr| {
            head(op)
                .and_then(|(name, _)| rules.op_id(name))
                .is_some_and(|op| rules.op_dialect(op) == self.dialect)
        };
        let list = |items| Sexpr { kind: Kind::Parens(items), position: item.position };
        let spell = |op: &Sexpr| {
            let mut items = substitute(op.items().unwrap_or_default(), &arguments, item);
            let ty = given
                .ty
                .iter()
                .flat_map(|ty| [with_word(item, "<"), ty.clone().into_owned(), with_word(item, ">")]);
            items.splice(1..1, ty);
            list(items)
        };
        let mut spelled: Vec<Sexpr> = ops.iter().filter(is_here).map(spell).collect();
        self.lacks_view |= spelled.is_empty();
        Ok(Some(match (side, spelled.len()) {
            (Side::Pattern, 0) => absent.clone(),
            (Side::Replacement, 0) => {
                let message =
                    Sexpr { kind: Kind::Str(format!("this dialect has no `{name}`").into()), ..absent };
                list(vec![with_word(item, "fail"), message])
            }
            (Side::Pattern, 2..) => list([with_word(item, "either")].into_iter().chain(spelled).collect()),
            _ => spelled.swap_remove(0),
        }))
    }
}

/// The items with the arguments in place of the parameters, and all else at the place of `site`.
fn substitute(items: &[Sexpr], arguments: &[(&Sexpr, &[Sexpr])], site: &Sexpr) -> Vec<Sexpr> {
    let each = |item: &Sexpr| {
        let kind = match &item.kind {
            Kind::Word(word)
                if let Some((_, given)) = arguments.iter().find(|(name, _)| is_word(name, word)) =>
            {
                return given.to_vec();
            }
            Kind::Parens(inner) => Kind::Parens(substitute(inner, arguments, site)),
            Kind::Brackets(inner) => Kind::Brackets(substitute(inner, arguments, site)),
            Kind::Braces(inner) => Kind::Braces(substitute(inner, arguments, site)),
            other => other.clone(),
        };
        vec![Sexpr { kind, position: site.position }]
    };
    items.iter().flat_map(each).collect()
}
