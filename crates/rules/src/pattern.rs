//! Checks patterns, and turns them into trees. The first mention of a name binds it; later ones compare.

use crate::compile::{Compiler, Parts, is_word, literal, parts, with_word};
use crate::datum::Kind;
use crate::index::head;
use crate::tree::*;
use crate::view::{self, Side};
use cwise_ir::sexpr::{self, Kind as Form, Sexpr};
use cwise_ir::{MAX_NESTING, Name, Result};

impl Compiler<'_, '_> {
    /// What the root of a rule may be.
    pub fn roots(&mut self, form: &Sexpr, items: &[Sexpr]) -> Result<Vec<Head>> {
        let root = sexpr::sections(items, &["=>"]).0.last().unwrap_or(form);
        let Some((name, _)) = head(root).filter(|_| !std::ptr::eq(root, form)) else {
            return Err(root.error("a rule's pattern is an op in parentheses"));
        };
        if let Some(view) = self.rules.views.get(name).filter(|_| self.named_pattern(name).is_none()) {
            return view::roots(view, self.rules);
        } else if name == "either" || self.named_pattern(name).is_some() {
            return Ok(heads(self.root_pattern(form, sexpr::sections(items, &["=>"]).0)?));
        }
        Ok(vec![self.node_head(root, name, 0)?])
    }

    pub fn root_pattern(&mut self, form: &Sexpr, items: &[Sexpr]) -> Result<Pattern> {
        match self.labelled(items, Kind::Value, 0)? {
            Some((pattern, [])) => Ok(pattern),
            _ => Err(form.error("a rule has one pattern")),
        }
    }

    /// A pattern whose names hide those in scope.
    pub fn fresh_pattern(&mut self, item: &Sexpr, kind: Kind) -> Result<Pattern> {
        self.pattern(item, kind, self.scope.len())
    }

    /// The first of `items`, with the label before it if there is one, and the items after it.
    fn labelled<'s>(
        &mut self,
        items: &'s [Sexpr],
        kind: Kind,
        floor: Slot,
    ) -> Result<Option<(Pattern, &'s [Sexpr])>> {
        let Some((first, rest)) = items.split_first() else { return Ok(None) };
        let (Some(label), [item, rest @ ..]) = (first.word().and_then(|word| word.strip_suffix(':')), rest)
        else {
            return Ok(Some((self.pattern(first, kind, floor)?, rest)));
        };
        let both = [self.pattern(&with_word(first, label), kind, floor)?, self.pattern(item, kind, floor)?];
        Ok(Some((Pattern::Both(Box::new(both)), rest)))
    }

    /// Names in the slots below `floor` are not this pattern's own.
    fn pattern(&mut self, item: &Sexpr, kind: Kind, floor: Slot) -> Result<Pattern> {
        let mismatch = |found| Err(item.error(format!("expected {kind}, found {found}")));
        if let Some((datum, found)) = literal(item) {
            return if found.fits(kind) { Ok(Pattern::Equal(Expr::Literal(datum))) } else { mismatch(found) };
        }
        match &item.kind {
            Form::Word(name) if &**name == "_" => Ok(Pattern::Any),
            Form::Word(name) if name.contains([':', '<', '>']) || name.starts_with('.') => {
                Err(item.error(format!("`{name}` cannot stand here")))
            }
            Form::Word(name) => match self.lookup(name).filter(|&slot| slot >= floor) {
                Some(slot) if self.scope[slot].1.fits(kind) || name.ends_with('*') => Ok(Pattern::Same(slot)),
                Some(slot) => mismatch(self.scope[slot].1),
                None => Ok(Pattern::Bind(self.declare(name, kind))),
            },
            Form::Brackets(items) if Kind::List.fits(kind) => {
                Ok(Pattern::List(self.sequence(items, Kind::Any, floor)?))
            }
            Form::Brackets(_) => mismatch(Kind::List),
            _ => {
                let (name, args) = head(item).ok_or_else(|| item.error("expected a pattern"))?;
                match name {
                    "either" => self.either(item, args, kind, floor),
                    "as-int" | "as-ints" if let ([inner], Kind::Value) = (args, kind) => {
                        let inner = Box::new(self.pattern(inner, Kind::Any, floor)?);
                        Ok(Pattern::Integers { is_list: name == "as-ints", inner })
                    }
                    _ if kind == Kind::Value => self.op_pattern(item, name, args, floor),
                    _ => Ok(Pattern::Equal(self.expect(item, kind)?)),
                }
            }
        }
    }

    pub fn sequence(&mut self, mut items: &[Sexpr], kind: Kind, floor: Slot) -> Result<Sequence> {
        let mut sequence = Sequence::default();
        loop {
            let (first, outer) = (items.first(), self.scope.len());
            let (Some(first), Some((pattern, rest))) = (first, self.labelled(items, kind, floor)?) else {
                return Ok(sequence);
            };
            let has_dots = rest.first().is_some_and(|next| is_word(next, "..."));
            items = &rest[usize::from(has_dots)..];
            if !has_dots {
                if sequence.repeat.is_some() { &mut sequence.after } else { &mut sequence.before }
                    .push(pattern);
                continue;
            }
            let (starred, plain): (Vec<Slot>, _) =
                (outer..self.scope.len()).partition(|&slot| self.scope[slot].0.ends_with('*'));
            starred.iter().for_each(|&slot| self.scope[slot].1 = Kind::List);
            if sequence.repeat.replace(Box::new(Repeat { pattern, starred, plain })).is_some() {
                return Err(first.error("only one item of a list may repeat"));
            }
        }
    }

    /// `(either A B ...)`. The alternatives bind the same names, in the same order.
    fn either(&mut self, item: &Sexpr, args: &[Sexpr], kind: Kind, floor: Slot) -> Result<Pattern> {
        let outer = self.scope.len();
        let (first, rest) =
            self.labelled(args, kind, floor)?.ok_or_else(|| item.error("expected a pattern"))?;
        if rest.is_empty() {
            return Ok(first);
        }
        let bound = self.scope.split_off(outer);
        let second = self.either(item, rest, kind, floor)?;
        let is_alike =
            bound.iter().map(|local| &local.0).eq(self.scope[outer..].iter().map(|local| &local.0));
        if !is_alike && !self.lacks_view {
            return Err(item.error("the alternatives must bind the same names in the same order"));
        }
        Ok(Pattern::Either(Box::new([first, second])))
    }

    fn op_pattern(&mut self, item: &Sexpr, name: &str, args: &[Sexpr], floor: Slot) -> Result<Pattern> {
        if let Some((parameters, body)) = self.named_pattern(name) {
            self.expansions += 1;
            if args.len() != parameters.len() {
                return Err(item.error(format!("`{name}` takes {} arguments", parameters.len())));
            } else if self.expansions > MAX_NESTING {
                return Err(item.error(format!("`{name}` expands without end")));
            }
            return self.pattern(&substitute(body, parameters, args), Kind::Value, floor);
        }
        if let Some(spelled) = self.through_view(item, name, args, Side::Pattern)? {
            return self.pattern(&spelled, Kind::Value, floor);
        }
        if let ("result", [number, inner]) = (name, args) {
            let number = number.word().and_then(|word| word.parse().ok());
            return match (number, self.pattern(inner, Kind::Value, floor)?) {
                (Some(_), Pattern::Node(None, node)) => Ok(Pattern::Node(number, node)),
                _ => Err(item.error("expected `(result NUMBER (OP ...))`")),
            };
        }
        let Parts { ty, attrs, operands, regions } = parts(args)?;
        let head = self.node_head(item, name, floor)?;
        let target = match head {
            Head::Op(op) => Target::Op(op),
            Head::Variable(..) => Target::Variable(0),
        };
        let ty = ty.map(|ty| self.pattern(&ty, Kind::Type, floor)).transpose()?;
        let attrs = self.numbered_attrs(target, attrs)?.into_iter();
        let attrs = attrs.map(|(number, kind, item)| Ok((number, self.pattern(item, kind, floor)?)));
        let attrs = attrs.collect::<Result<_>>()?;
        let operands = self.sequence(operands, Kind::Value, floor)?;
        if operands.repeat.is_none() {
            self.check_operand_count(item, target, operands.before.len())?;
        }
        let region = |region: &Sexpr| match region.items() {
            Some([Sexpr { kind: Form::Parens(arguments), .. }, returned @ ..]) => Ok([
                self.sequence(arguments, Kind::Value, floor)?,
                self.sequence(returned, Kind::Value, floor)?,
            ]),
            _ => Err(region.error("expected `{(ARGUMENT...) RETURNED...}`")),
        };
        let regions = regions.iter().map(region).collect::<Result<_>>()?;
        Ok(Pattern::Node(None, Box::new(NodePattern { head, ty, attrs, operands, regions })))
    }

    /// An op, `variable:trait:trait`, or a variable that is bound already.
    fn node_head(&mut self, item: &Sexpr, name: &str, floor: Slot) -> Result<Head> {
        let rules = self.rules;
        if let Some(op) = rules.op_id(name) {
            return Ok(Head::Op(op));
        }
        let (variable, traits) = name.split_once(':').unwrap_or((name, ""));
        if traits.is_empty() && self.lookup(variable).is_none() {
            return Err(item.error(format!("there is no op or view `{name}`")));
        }
        let traits: Vec<Name> = traits.split(':').filter(|name| !name.is_empty()).map(Name::from).collect();
        if let Some(name) = traits.iter().find(|name| !rules.table.has_trait(name)) {
            return Err(item.error(format!("no op has the trait `{name}`")));
        }
        Ok(Head::Variable(traits, self.pattern(&with_word(item, variable), Kind::Op, floor)?))
    }
}

fn heads(pattern: Pattern) -> Vec<Head> {
    match pattern {
        Pattern::Node(_, node) => vec![node.head],
        Pattern::Both(both) | Pattern::Either(both) => (*both).into_iter().flat_map(heads).collect(),
        _ => vec![],
    }
}

fn substitute(item: &Sexpr, parameters: &[Sexpr], args: &[Sexpr]) -> Sexpr {
    let all = |items: &[Sexpr]| items.iter().map(|item| substitute(item, parameters, args)).collect();
    let argument = |name: &str| parameters.iter().position(|other| is_word(other, name)).map(|at| &args[at]);
    let kind = match &item.kind {
        Form::Word(word) => {
            // The name may be a label, or stand in angle brackets.
            let name = word.trim_matches(['<', '>', ':']);
            match argument(name) {
                Some(argument) if name == &**word => return argument.clone(),
                Some(Sexpr { kind: Form::Word(new), .. }) => Form::Word(word.replace(name, new).into()),
                _ => item.kind.clone(),
            }
        }
        Form::Str(_) => item.kind.clone(),
        Form::Parens(items) => Form::Parens(all(items)),
        Form::Brackets(items) => Form::Brackets(all(items)),
        Form::Braces(items) => Form::Braces(all(items)),
    };
    Sexpr { kind, position: item.position }
}
