//! Checks rules and expressions, and turns them into trees.

use crate::builtins::{self, Builtin};
use crate::datum::Kind;
use crate::index::{Source, head, rule_items};
use crate::tree::*;
use crate::view::Side;
use crate::{Datum, OpId, Rules};
use cwise_ir::sexpr::{self, Kind as Form, Sexpr};
use cwise_ir::table::{Arity, AttrDef};
use cwise_ir::{Elem, Name, Result, Type};
use std::borrow::Cow;
use std::sync::Arc;

pub(crate) struct Compiler<'r, 'a> {
    pub rules: &'r Rules<'a>,
    /// The names in scope. Each one's place is its slot.
    pub scope: Vec<(Name, Kind)>,
    pub slots: usize,
    /// How many named patterns were expanded, which bounds those that name themselves.
    pub expansions: usize,
    /// Whether the text is a user's, whose own functions and patterns hide the built-in ones.
    is_users: bool,
    /// The number of the dialect whose ops the views stand for.
    pub dialect: usize,
    /// Whether the text names a view that this dialect lacks.
    pub lacks_view: bool,
}

/// The items after the head of `(op <type> [attributes] operands {regions})`.
pub(crate) struct Parts<'s> {
    pub ty: Option<Cow<'s, Sexpr>>,
    pub attrs: &'s [Sexpr],
    pub operands: &'s [Sexpr],
    pub regions: &'s [Sexpr],
}

pub(crate) fn is_word(item: &Sexpr, text: &str) -> bool {
    item.word().is_some_and(|word| &**word == text)
}

pub(crate) fn with_word(item: &Sexpr, word: &str) -> Sexpr {
    Sexpr { kind: Form::Word(word.into()), position: item.position }
}

/// Splits off a leading `<name>` or `<(expression)>`.
fn stated_type(items: &[Sexpr]) -> Result<(Option<Cow<'_, Sexpr>>, &[Sexpr])> {
    Ok(match items {
        [open, ty, close, rest @ ..] if is_word(open, "<") && is_word(close, ">") => {
            (Some(Cow::Borrowed(ty)), rest)
        }
        [first, rest @ ..] if first.word().is_some_and(|word| word.starts_with('<')) => {
            let name = first.word().and_then(|word| word[1..].strip_suffix('>'));
            let name = name.ok_or_else(|| first.error("expected `<NAME>` or `<(EXPRESSION)>`"))?;
            (Some(Cow::Owned(with_word(first, name))), rest)
        }
        _ => (None, items),
    })
}

pub(crate) fn parts(items: &[Sexpr]) -> Result<Parts<'_>> {
    let (ty, rest) = stated_type(items)?;
    let (attrs, rest) = match rest {
        [Sexpr { kind: Form::Brackets(attrs), .. }, rest @ ..] => (&attrs[..], rest),
        _ => (&[][..], rest),
    };
    let regions = rest.iter().rev().take_while(|item| matches!(item.kind, Form::Braces(_))).count();
    let (operands, regions) = rest.split_at(rest.len() - regions);
    Ok(Parts { ty, attrs, operands, regions })
}

pub(crate) fn literal(item: &Sexpr) -> Option<(Datum, Kind)> {
    let word = match &item.kind {
        Form::Str(text) => return Some((Datum::Str(text.clone()), Kind::Str)),
        Form::Word(word) => &**word,
        _ => return None,
    };
    let elem = |elem| Some((Datum::Type(Type::Scalar(elem)), Kind::Type));
    match word {
        "true" | "false" => Some((Datum::Bool(word == "true"), Kind::Bool)),
        "none" => Some((Datum::None, Kind::Any)),
        "inf" | "-inf" | "nan" => Some((Datum::Float(word.parse().ok()?), Kind::Float)),
        "i1" => elem(Elem::Bool),
        "i4" | "i8" | "i16" | "i32" | "i64" => elem(Elem::Int(word[1..].parse().ok()?)),
        "ui4" | "ui8" | "ui16" | "ui32" | "ui64" => elem(Elem::UInt(word[2..].parse().ok()?)),
        "f16" => elem(Elem::F16),
        "bf16" => elem(Elem::BF16),
        "f32" => elem(Elem::F32),
        "f64" => elem(Elem::F64),
        _ if !word.trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit()) => None,
        _ => {
            let hex = word.trim_start_matches('-').starts_with("0x").then(|| word.replacen("0x", "", 1));
            match hex.map_or_else(|| word.parse(), |hex| i128::from_str_radix(&hex, 16)) {
                Ok(value) => Some((Datum::Int(value), Kind::Int)),
                Err(_) => Some((Datum::Float(word.parse().ok()?), Kind::Float)),
            }
        }
    }
}

type Typed = Result<(Expr, Kind)>;

impl<'r, 'a> Compiler<'r, 'a> {
    pub fn new(rules: &'r Rules<'a>, is_users: bool, dialect: usize) -> Self {
        Compiler { rules, scope: vec![], slots: 0, expansions: 0, is_users, dialect, lacks_view: false }
    }

    fn def(&self, name: &str) -> Option<usize> {
        self.rules.names(self.is_users).find_map(|names| names.defs.get(name).copied())
    }

    pub fn named_pattern(&self, name: &str) -> Option<(&'a [Sexpr], &'a Sexpr)> {
        self.rules.names(self.is_users).find_map(|names| names.patterns.get(name).copied())
    }

    pub fn declare(&mut self, name: &Name, kind: Kind) -> Slot {
        self.scope.push((name.clone(), kind));
        self.slots = self.slots.max(self.scope.len());
        self.scope.len() - 1
    }

    pub fn lookup(&self, name: &str) -> Option<Slot> {
        self.scope.iter().rposition(|(other, _)| &**other == name)
    }

    fn scoped<T>(&mut self, compile: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.scope.len();
        let compiled = compile(self);
        self.scope.truncate(outer);
        compiled
    }

    /// There is none in a dialect that lacks one of the rule's views.
    pub fn rule(mut self, source: Source) -> Result<Option<Rule>> {
        let (form, items) = match source {
            Source::Means(op, [body]) => return self.meaning(op, body).map(Some),
            Source::Means(..) => cwise_ir::bail!("`:means` takes one expression"),
            Source::Rule(form) => rule_items(form)?,
        };
        let (pattern, sections) = sexpr::sections(items, &["=>"]);
        let pattern = self.root_pattern(form, pattern)?;
        if self.lacks_view {
            return Ok(None);
        }
        let Some(((_, [replacement]), sections)) =
            sections.split_last().filter(|(last, _)| &**last.0 == "=>")
        else {
            return Err(form.error("a rule ends with `=>` and one replacement"));
        };
        let mut clauses = vec![];
        for (keyword, items) in sections {
            // Only the checker reads it.
            if let (":within", [share]) = (&***keyword, items)
                && matches!(literal(share), Some((_, Kind::Float)))
            {
                continue;
            }
            for item in *items {
                clauses.push(match &***keyword {
                    ":if" => Clause::If(self.expect(item, Kind::Bool)?),
                    ":let" => self.binding(item).map(|(pattern, value)| Clause::Let(pattern, value))?,
                    _ => {
                        return Err(item.error(format!(
                            "expected `:if`, `:let`, or `:within` and a float, not `{keyword}`"
                        )));
                    }
                });
            }
        }
        let mut replacement = self.expect(replacement, Kind::Value)?;
        give_root_types(&mut replacement);
        Ok((!self.lacks_view).then_some(Rule { pattern, clauses, replacement, slots: self.slots }))
    }

    /// The rule that a row's `:means` stands for. It binds the row's names, and `out` to the result's type.
    fn meaning(mut self, op: OpId, body: &Sexpr) -> Result<Rule> {
        let row = self.rules.row(op);
        let mut operands = Sequence::default();
        for operand in &row.operands {
            if operand.arity != Arity::Many {
                let pattern = Pattern::Bind(self.declare(&operand.name, Kind::Value));
                if operands.repeat.is_some() { &mut operands.after } else { &mut operands.before }
                    .push(pattern);
                continue;
            }
            let slot = self.declare(&format!("{}*", operand.name).into(), Kind::List);
            let repeat = Repeat { pattern: Pattern::Bind(slot), starred: vec![slot], plain: vec![] };
            if operands.repeat.replace(Box::new(repeat)).is_some() {
                return Err(body.error("`:means` allows one starred operand"));
            }
        }
        let bind = |attr: &AttrDef| Pattern::Bind(self.declare(&attr.name, Kind::of_attr(attr)));
        let attrs = row.attrs.iter().map(bind).enumerate().collect();
        let ty = Some(Pattern::Bind(self.declare(&"out".into(), Kind::Any)));
        let node = NodePattern { head: Head::Op(op), ty, attrs, operands, regions: vec![] };
        let replacement = self.expect(body, Kind::Value)?;
        Ok(Rule {
            pattern: Pattern::Node(None, Box::new(node)),
            clauses: vec![],
            replacement,
            slots: self.slots,
        })
    }

    pub fn function(&mut self, parameters: &[Sexpr], body: &Sexpr) -> Result<Function> {
        let captured = self.scope.len();
        for parameter in parameters {
            let name = parameter.word().filter(|_| literal(parameter).is_none());
            self.declare(name.ok_or_else(|| parameter.error("expected a parameter's name"))?, Kind::Any);
        }
        let body = self.expect(body, Kind::Any)?;
        self.scope.truncate(captured);
        Ok(Function { captured, parameters: parameters.len(), slots: self.slots, body })
    }

    pub fn expect(&mut self, item: &Sexpr, wanted: Kind) -> Result<Expr> {
        Ok(self.checked(item, wanted)?.0)
    }

    fn checked(&mut self, item: &Sexpr, wanted: Kind) -> Typed {
        let (expr, kind) = self.expr(item, wanted)?;
        // Where values or types are wanted, a list of them will do.
        if kind.fits(wanted) || kind == Kind::List && matches!(wanted, Kind::Value | Kind::Type) {
            return Ok((expr, kind));
        }
        Err(item.error(format!("expected {wanted}, found {kind}")))
    }

    fn expr(&mut self, item: &Sexpr, wanted: Kind) -> Typed {
        if let Some((datum, kind)) = literal(item) {
            return Ok((Expr::Literal(datum), kind));
        }
        match &item.kind {
            Form::Word(name) => self.name(item, name),
            Form::Brackets(items) => {
                let inner = if wanted == Kind::Value { wanted } else { Kind::Any };
                let items = self.spliced(items, inner)?;
                let known =
                    |item: &Expr| if let Expr::Literal(datum) = item { Some(datum.clone()) } else { None };
                let literal = items.iter().map(known).collect::<Option<Datum>>();
                Ok((literal.map_or(Expr::List(items), Expr::Literal), Kind::List))
            }
            _ => {
                let (name, args) = head(item).ok_or_else(|| item.error("expected `(NAME ARGUMENT...)`"))?;
                let (expr, kind) = self.form(item, name, args, wanted)?;
                Ok((if self.is_users { Expr::At(item.position, Box::new(expr)) } else { expr }, kind))
            }
        }
    }

    fn name(&self, item: &Sexpr, name: &str) -> Typed {
        let function = |callee| Ok((Expr::Literal(Datum::Function(Callable(callee))), Kind::Any));
        if let Some(slot) = self.lookup(name) {
            Ok((Expr::Local(slot), self.scope[slot].1))
        } else if let Some(def) = self.def(name) {
            function(Callee::Def(def))
        } else if let Some(builtin) = builtins::find(name) {
            function(Callee::Builtin(builtin))
        } else if let Some(op) = self.rules.op_id(name) {
            Ok((Expr::Literal(Datum::Op(op)), Kind::Op))
        } else {
            Err(item.error(format!("`{name}` is not bound")))
        }
    }

    /// Items of which any may be followed by `...`, to repeat it for each element of its starred names.
    fn spliced(&mut self, mut items: &[Sexpr], wanted: Kind) -> Result<Vec<Expr>> {
        let mut compiled = vec![];
        while let Some((item, rest)) = items.split_first() {
            let repeats = rest.first().is_some_and(|next| is_word(next, "..."));
            items = &rest[usize::from(repeats)..];
            if !repeats {
                compiled.push(self.expect(item, wanted)?);
                continue;
            }
            let mut starred = vec![];
            self.starred_in(item, &mut starred);
            let list = if starred.is_empty() || item.word().is_some() {
                self.expect(item, Kind::List)?
            } else {
                self.scoped(|this| {
                    let each = |slot: Slot| {
                        let name = this.scope[slot].0.clone();
                        (Pattern::Bind(this.declare(&name, Kind::Any)), Expr::Local(slot))
                    };
                    let lists = starred.into_iter().map(each).collect();
                    this.expect(item, wanted).map(|body| Expr::For(lists, Box::new(body)))
                })?
            };
            compiled.push(Expr::Splice(Box::new(list)));
        }
        Ok(compiled)
    }

    fn starred_in(&self, item: &Sexpr, found: &mut Vec<Slot>) {
        let name = item.word().map(|word| word.trim_start_matches('<').trim_end_matches('>'));
        let slot = name.filter(|name| name.ends_with('*')).and_then(|name| self.lookup(name));
        found.extend(slot.filter(|slot| !found.contains(slot)));
        item.items().into_iter().flatten().for_each(|inner| self.starred_in(inner, found));
    }

    /// `(NAME EXPRESSION)`, where a list of names may stand for the name.
    fn binding(&mut self, item: &Sexpr) -> Result<(Pattern, Expr)> {
        let Some([target, value]) = item.items() else {
            return Err(item.error("expected `(NAME EXPRESSION)`"));
        };
        let (value, kind) = self.expr(value, Kind::Any)?;
        // Rows do not say how many results an op has.
        let bare = if let Expr::At(_, inner) = &value { inner } else { &value };
        let may_be_several = matches!(bare, Expr::Build(_)) && target.items().is_some();
        Ok((self.fresh_pattern(target, if may_be_several { Kind::Any } else { kind })?, value))
    }

    fn form(&mut self, item: &Sexpr, name: &str, args: &[Sexpr], wanted: Kind) -> Typed {
        let rules = self.rules;
        if let Some(slot) = self.lookup(name).filter(|&slot| self.scope[slot].1.fits(Kind::Op)) {
            if self.scope[slot].1 == Kind::Op || stated_type(args)?.0.is_some() {
                return self.build(item, Target::Variable(slot), args);
            }
            return Ok((Expr::Call(slot, self.spliced(args, Kind::Any)?), Kind::Any));
        }
        let op = rules.op_id(name);
        if let Some(op) = op.filter(|_| self.means_op(args, wanted)) {
            return self.build(item, Target::Op(op), args);
        }
        if let Some(compiled) = self.special(item, name, args, wanted)? {
            Ok(compiled)
        } else if let Some(def) = self.def(name) {
            let count = rules.parameter_count(def)?;
            if args.iter().any(|arg| is_word(arg, "...")) {
                return Ok((Expr::Def(def, self.spliced(args, Kind::Any)?), Kind::Any));
            } else if args.len() != count {
                return Err(item.error(format!("`{name}` takes {count} arguments, not {}", args.len())));
            }
            let args = args.iter().map(|arg| self.expect(arg, Kind::Any)).collect::<Result<_>>()?;
            Ok((Expr::Def(def, args), Kind::Any))
        } else if let Some(builtin) = builtins::find(name) {
            self.builtin(item, builtin, args)
        } else if let Some(op) = op {
            self.build(item, Target::Op(op), args)
        } else if let Some(spelled) = self.through_view(item, name, args, Side::Replacement)? {
            self.expr(&spelled, wanted)
        } else {
            Err(item.error(format!("there is no op or function `{name}`")))
        }
    }

    /// Whether a name that is both an op and a function, as `and` or `max` may be, is the op here.
    fn means_op(&self, args: &[Sexpr], wanted: Kind) -> bool {
        let is_value = |arg: &Sexpr| match (arg.word(), head(arg)) {
            (Some(word), _) => {
                word.starts_with('<')
                    || self.lookup(word).is_some_and(|slot| self.scope[slot].1 == Kind::Value)
            }
            (_, Some((name, args))) => self.rules.op_id(name).is_some() && self.means_op(args, Kind::Any),
            _ => false,
        };
        wanted == Kind::Value || wanted == Kind::Any && args.iter().any(is_value)
    }

    fn builtin(&mut self, item: &Sexpr, builtin: &'static Builtin, args: &[Sexpr]) -> Typed {
        builtin.check_count(args.len()).map_err(|error| item.error(error.message.clone()))?;
        let kinds = builtin.parameters.iter().chain(builtin.parameters.last().into_iter().cycle());
        let args =
            args.iter().zip(kinds).map(|(arg, &kind)| self.expect(arg, kind)).collect::<Result<_>>()?;
        Ok((Expr::Builtin(builtin, args), builtin.result))
    }

    /// The forms that bind names or leave some arguments unevaluated.
    fn special(
        &mut self,
        item: &Sexpr,
        name: &str,
        args: &[Sexpr],
        wanted: Kind,
    ) -> Result<Option<(Expr, Kind)>> {
        let branch = |condition, yes, no| Expr::If(Box::new([condition, yes, no]));
        let truth = |value| Expr::Literal(Datum::Bool(value));
        Ok(Some(match (name, args) {
            ("if", [_, _, _, ..]) if args.len() % 2 == 1 => {
                let (mut expr, mut kind) = self.checked(&args[args.len() - 1], wanted)?;
                for arm in args.chunks_exact(2).rev() {
                    let (value, other) = self.checked(&arm[1], wanted)?;
                    expr = branch(self.expect(&arm[0], Kind::Bool)?, value, expr);
                    kind = if other == kind { kind } else { Kind::Any };
                }
                (expr, kind)
            }
            ("and" | "or", _) => {
                let mut expr = truth(name == "and");
                for arg in args.iter().rev() {
                    let test = self.expect(arg, Kind::Bool)?;
                    expr = if name == "or" {
                        branch(test, truth(true), expr)
                    } else {
                        branch(test, expr, truth(false))
                    };
                }
                (expr, Kind::Bool)
            }
            ("let", [bindings @ .., body]) => self.scoped(|this| {
                let bindings = bindings.iter().map(|binding| this.binding(binding)).collect::<Result<_>>()?;
                this.checked(body, wanted).map(|(body, kind)| (Expr::Let(bindings, Box::new(body)), kind))
            })?,
            ("for", [bindings @ .., body]) if !bindings.is_empty() => self.scoped(|this| {
                let mut lists = vec![];
                for binding in bindings {
                    let Some([target, list]) = binding.items() else {
                        return Err(binding.error("expected `(NAME LIST)`"));
                    };
                    lists.push((target, this.expect(list, Kind::List)?));
                }
                let each = |(target, list)| Ok((this.fresh_pattern(target, Kind::Any)?, list));
                let lists = lists.into_iter().map(each).collect::<Result<_>>()?;
                Ok((Expr::For(lists, Box::new(this.expect(body, Kind::Any)?)), Kind::List))
            })?,
            ("fn", [Sexpr { kind: Form::Parens(parameters), .. }, body]) => {
                (Expr::Lambda(Arc::new(self.function(parameters, body)?)), Kind::Any)
            }
            ("fold", [function, first, list]) => {
                let (function, first) = (self.expect(function, Kind::Any)?, self.expect(first, Kind::Any)?);
                (Expr::Fold(Box::new([function, first, self.expect(list, Kind::List)?])), Kind::Any)
            }
            ("if", _) => return Err(item.error("expected `(if CONDITION VALUE ... OTHERWISE)`")),
            ("let" | "for", _) => return Err(item.error(format!("expected `({name} (NAME VALUE)... BODY)`"))),
            ("fn", _) => return Err(item.error("expected `(fn (PARAMETER...) BODY)`")),
            ("fold", _) => return Err(item.error("expected `(fold FUNCTION FIRST LIST)`")),
            _ => return Ok(None),
        }))
    }

    fn build(&mut self, item: &Sexpr, target: Target, args: &[Sexpr]) -> Typed {
        let Parts { ty, attrs, operands, regions } = parts(args)?;
        let types = ty.map(|ty| self.expect(&ty, Kind::Type)).transpose()?;
        let attrs = self.numbered_attrs(target, attrs)?;
        let attr = |(number, kind, item)| Ok((number, self.expect(item, kind)?));
        let attrs = attrs.into_iter().map(attr).collect::<Result<_>>()?;
        let is_open = |item: &Sexpr| item.word().is_some_and(|word| word.ends_with('*') || &**word == "...");
        if !operands.iter().any(is_open) {
            self.check_operand_count(item, target, operands.len())?;
        }
        let operands = self.spliced(operands, Kind::Value)?;
        let regions = regions.iter().map(|region| self.region(region)).collect::<Result<Vec<_>>>()?;
        // An op with a region often has several results, and then it is a list.
        let kind = if regions.is_empty() && types.is_none() { Kind::Value } else { Kind::Any };
        Ok((Expr::Build(Box::new(BuildExpr { target, types, attrs, operands, regions })), kind))
    }

    fn region(&mut self, item: &Sexpr) -> Result<RegionExpr> {
        let malformed = || item.error("expected `{(ARGUMENT...) <TYPE> BODY}`");
        let (arguments, rest) = item.items().and_then(<[_]>::split_first).ok_or_else(malformed)?;
        let (Some(arguments), (Some(types), [body])) = (arguments.items(), stated_type(rest)?) else {
            return Err(malformed());
        };
        let types = self.expect(&types, Kind::Type)?;
        self.scoped(|this| {
            let arguments = this.sequence(arguments, Kind::Value, this.scope.len())?;
            Ok(RegionExpr { arguments, types, body: this.expect(body, Kind::Value)? })
        })
    }

    pub fn check_operand_count(&self, item: &Sexpr, target: Target, found: usize) -> Result<()> {
        let row = match target {
            Target::Op(op) => self.rules.row(op),
            Target::Variable(_) => return Ok(()),
        };
        crate::eval::check_operand_count(row, found).map_err(|error| item.error(error.message.clone()))
    }

    /// Gives each item of `[a b name: c]` the number and kind of its attribute.
    pub fn numbered_attrs<'s>(
        &self,
        target: Target,
        mut items: &'s [Sexpr],
    ) -> Result<Vec<(usize, Kind, &'s Sexpr)>> {
        let (owner, declared): (&str, Vec<(&str, Kind)>) = match target {
            Target::Op(op) => {
                let row = self.rules.row(op);
                (&row.name, row.attrs.iter().map(|attr| (&*attr.name, Kind::of_attr(attr))).collect())
            }
            Target::Variable(_) => ("an op variable", vec![("", Kind::List)]),
        };
        let mut numbered: Vec<(usize, Kind, &Sexpr)> = vec![];
        while let Some((first, rest)) = items.split_first() {
            let (number, item);
            (number, item, items) = match (first.word().and_then(|word| word.strip_suffix(':')), rest) {
                (Some(name), [item, rest @ ..]) => {
                    let number = declared.iter().position(|(other, _)| *other == name);
                    (
                        number.ok_or_else(|| first.error(format!("`{owner}` has no attribute `{name}`")))?,
                        item,
                        rest,
                    )
                }
                _ => (numbered.last().map_or(0, |last| last.0 + 1), first, rest),
            };
            let too_many = || item.error(format!("`{owner}` has only {} attributes", declared.len()));
            numbered.push((number, declared.get(number).ok_or_else(too_many)?.1, item));
        }
        Ok(numbered)
    }
}

/// The op that replaces the matched one has its types, unless the rule states others.
fn give_root_types(expr: &mut Expr) {
    match expr {
        Expr::Build(build) if build.types.is_none() => build.types = Some(Expr::RootTypes),
        Expr::If(arms) => arms[1..].iter_mut().for_each(give_root_types),
        Expr::Let(_, body) | Expr::At(_, body) => give_root_types(body),
        _ => {}
    }
}
