//! Evaluates expressions, building ops in the host as it goes.

use crate::datum::Kind;
use crate::tree::*;
use crate::{Build, Datum, Host, NodeId, OpId, RegionId, Rules, Values};
use cwise_ir::table::{Arity, OpDef};
use cwise_ir::{MAX_NESTING, Result, bail, ensure};
use smallvec::{SmallVec, smallvec};
use std::sync::Arc;

/// How many calls, conditions and rounds of loops one op's rules may take, so that a function that never ends is an error.
const MAX_STEPS: usize = 1 << 25;

type Arguments = SmallVec<[Datum; 4]>;

/// The state of the rules that are tried on one op.
pub(crate) struct Machine<'m, 'a> {
    pub rules: &'m Rules<'a>,
    pub host: &'m mut dyn Host,
    pub root: NodeId,
    /// The number of the dialect in which views are built.
    dialect: usize,
    /// The ops that the current match has met.
    pub matched: SmallVec<[NodeId; 8]>,
    /// The frames of the rule and of the functions that are running.
    stack: SmallVec<[Datum; 16]>,
    base: usize,
    depth: usize,
    pub steps: usize,
    /// A bit for each choice of the current match, and how many of them it has made.
    pub choices: u32,
    pub chosen: u32,
}

pub(crate) fn check_operand_count(row: &OpDef, found: usize) -> Result<()> {
    let fixed = row.operands.iter().filter(|operand| operand.arity != Arity::Many).count();
    let fits = if fixed < row.operands.len() { found >= fixed } else { found == fixed };
    ensure!(fits, "`{}` takes {fixed} operands, not {found}", row.name);
    Ok(())
}

pub(crate) fn dialect(op_name: &str) -> &str {
    op_name.split_once('.').map_or("", |(dialect, _)| dialect)
}

impl<'m, 'a> Machine<'m, 'a> {
    #[inline]
    pub fn new(rules: &'m Rules<'a>, host: &'m mut dyn Host, root: NodeId, dialect: usize) -> Self {
        let (stack, matched) = (SmallVec::new(), SmallVec::new());
        Machine {
            rules,
            host,
            root,
            dialect,
            matched,
            stack,
            base: 0,
            depth: 0,
            steps: 0,
            choices: 0,
            chosen: 0,
        }
    }

    #[inline]
    pub fn enter_rule(&mut self, slots: usize) {
        while self.stack.len() < slots {
            self.stack.push(Datum::None);
        }
    }

    #[inline]
    pub fn local(&mut self, slot: Slot) -> &mut Datum {
        &mut self.stack[self.base + slot]
    }

    pub fn result_types(&self, node: NodeId) -> Datum {
        Datum::gather(self.host.results(node).iter().map(|&value| self.host.ty(value)))
    }

    pub fn replacement(&mut self, rule: &Rule) -> Result<Values> {
        let values = self.values(std::slice::from_ref(&rule.replacement))?;
        let count = self.host.results(self.root).len();
        ensure!(values.len() == count, "the op has {count} results, but is given {}", values.len());
        Ok(values)
    }

    #[inline]
    pub fn eval(&mut self, expr: &Expr) -> Result<Datum> {
        match expr {
            Expr::Literal(datum) => Ok(datum.clone()),
            Expr::Local(slot) => Ok(self.local(*slot).clone()),
            _ => {
                ensure!(self.depth < 2 * MAX_NESTING, "functions call each other too deeply");
                self.depth += 1;
                let datum = self.compound(expr);
                self.depth -= 1;
                datum
            }
        }
    }

    fn compound(&mut self, expr: &Expr) -> Result<Datum> {
        match expr {
            Expr::Literal(_) | Expr::Local(_) => self.eval(expr),
            Expr::Splice(list) => self.eval(list),
            Expr::List(items) => Ok(self.arguments(items)?.into_iter().collect()),
            Expr::If(arms) => {
                self.steps += 1;
                let holds = self.eval(&arms[0])?.bool()?;
                self.eval(&arms[if holds { 1 } else { 2 }])
            }
            Expr::Let(bindings, body) => {
                for (pattern, value) in bindings {
                    let value = self.eval(value)?;
                    self.bind(pattern, &value)?;
                }
                self.eval(body)
            }
            Expr::For(lists, body) => self.each(lists, body),
            Expr::Fold(parts) => {
                let (function, first, list) =
                    (self.eval(&parts[0])?, self.eval(&parts[1])?, self.eval(&parts[2])?);
                list.list()?
                    .iter()
                    .try_fold(first, |sum, item| self.call(&function, smallvec![sum, item.clone()]))
            }
            Expr::Lambda(function) => {
                let captured = self.stack[self.base..][..function.captured].to_vec();
                Ok(Datum::Function(Callable(Callee::Closure(Arc::new((function.clone(), captured))))))
            }
            Expr::Builtin(builtin, args) => {
                let args = self.arguments(args)?;
                (builtin.run)(self.host, &args)
            }
            Expr::Def(def, args) => {
                let args = self.arguments(args)?;
                self.run(self.rules.function(*def, self.dialect)?, &[], args)
            }
            Expr::Call(slot, args) => {
                let (function, args) = (self.local(*slot).clone(), self.arguments(args)?);
                self.call(&function, args)
            }
            Expr::Build(build) => self.build(build),
            Expr::RootTypes => Ok(self.result_types(self.root)),
            Expr::At(position, inner) => self.eval(inner).map_err(|error| self.rules.place(error, *position)),
        }
    }

    fn bind(&mut self, pattern: &Pattern, datum: &Datum) -> Result<()> {
        match pattern {
            _ if self.matches(pattern, datum) => Ok(()),
            Pattern::List(Sequence { before, repeat: None, .. }) => {
                bail!("expected a list of {} items, found {datum}", before.len())
            }
            _ => bail!("{datum} has not the expected form"),
        }
    }

    fn step(&mut self) -> Result<()> {
        self.steps += 1;
        ensure!(self.steps < MAX_STEPS, "a function did not end after {MAX_STEPS} steps");
        Ok(())
    }

    fn each(&mut self, lists: &[(Pattern, Expr)], body: &Expr) -> Result<Datum> {
        let data = lists.iter().map(|(_, list)| self.eval(list)).collect::<Result<Arguments>>()?;
        let count = data[0].list()?.len();
        for list in &data {
            ensure!(list.list()?.len() == count, "{} and {list} differ in length", data[0]);
        }
        let mut results = Vec::with_capacity(count);
        for at in 0..count {
            self.step()?;
            for ((pattern, _), list) in lists.iter().zip(&data) {
                self.bind(pattern, &list.spread()[at])?;
            }
            results.push(self.eval(body)?);
        }
        Ok(Datum::List(results.into()))
    }

    #[inline]
    fn arguments(&mut self, items: &[Expr]) -> Result<Arguments> {
        let mut data = Arguments::new();
        for item in items {
            match (item, self.eval(item)?) {
                (Expr::Splice(_), list) => data.extend(list.list()?.iter().cloned()),
                (_, datum) => data.push(datum),
            }
        }
        Ok(data)
    }

    /// The values of some expressions, where a list stands for its items.
    fn values(&mut self, items: &[Expr]) -> Result<Values> {
        let mut values = Values::new();
        for item in items {
            for datum in self.eval(item)?.spread() {
                values.push(datum.value()?);
            }
        }
        Ok(values)
    }

    fn call(&mut self, function: &Datum, args: Arguments) -> Result<Datum> {
        match function {
            Datum::Function(Callable(Callee::Builtin(builtin))) => {
                builtin.check_count(args.len())?;
                (builtin.run)(self.host, &args)
            }
            Datum::Function(Callable(Callee::Def(def))) => {
                self.run(self.rules.function(*def, self.dialect)?, &[], args)
            }
            Datum::Function(Callable(Callee::Closure(closure))) => self.run(&closure.0, &closure.1, args),
            Datum::Op(op) => {
                let operands =
                    args.iter().flat_map(Datum::spread).map(Datum::value).collect::<Result<Values>>()?;
                let attrs = vec![Datum::None; self.rules.row(*op).attrs.len()];
                self.emit(*op, &operands, &attrs, None, &[])
            }
            _ => bail!("{function} is not a function"),
        }
    }

    fn run(&mut self, function: &Function, captured: &[Datum], args: Arguments) -> Result<Datum> {
        let count = function.parameters;
        ensure!(args.len() == count, "a function of {count} arguments is given {}", args.len());
        self.step()?;
        let (caller, base) = (self.base, self.stack.len());
        self.stack.extend(captured.iter().cloned().chain(args));
        self.enter_rule(base + function.slots);
        self.base = base;
        let result = self.eval(&function.body);
        self.stack.truncate(base);
        self.base = caller;
        result
    }

    fn build(&mut self, build: &BuildExpr) -> Result<Datum> {
        let rules = self.rules;
        let op = match build.target {
            Target::Op(op) => op,
            Target::Variable(slot) => match self.local(slot) {
                Datum::Op(op) => *op,
                other => return Err(other.is_not(Kind::Op)),
            },
        };
        let row = rules.row(op);
        let operands = self.values(&build.operands)?;
        let mut attrs: Arguments = smallvec![Datum::None; row.attrs.len()];
        for (number, attr) in &build.attrs {
            let datum = self.eval(attr)?;
            if let Target::Variable(_) = build.target {
                ensure!(
                    datum.list()?.len() == attrs.len(),
                    "`{}` cannot have the attributes {datum}",
                    row.name
                );
                attrs.clone_from_slice(datum.spread());
            } else {
                attrs[*number] = datum;
            }
        }
        let types = build.types.as_ref().map(|types| self.eval(types)).transpose()?;
        let regions =
            build.regions.iter().map(|region| self.region(row, region)).collect::<Result<Vec<_>>>()?;
        self.emit(op, &operands, &attrs, types.as_ref().map(Datum::spread), &regions)
    }

    fn region(&mut self, owner: &OpDef, region: &RegionExpr) -> Result<RegionId> {
        let types = match self.eval(&region.types)? {
            Datum::List(types) => types.to_vec(),
            ty => vec![ty; region.arguments.before.len()],
        };
        let arguments = self.host.open_region(&types)?;
        ensure!(
            self.matches_values(&region.arguments, &arguments),
            "a region needs one type for each argument"
        );
        let results = self.values(std::slice::from_ref(&region.body))?;
        self.host.close_region(owner, &results)
    }

    fn emit(
        &mut self,
        op: OpId,
        operands: &[u32],
        attrs: &[Datum],
        types: Option<&[Datum]>,
        regions: &[RegionId],
    ) -> Result<Datum> {
        let row = self.rules.row(op);
        check_operand_count(row, operands.len())?;
        let like = self.matched.iter().copied().find(|&node| self.host.op(node) == Some(op));
        let results = self.host.build(Build { op, row, operands, attrs, types, regions, like })?;
        Ok(Datum::gather(results.into_iter().map(Datum::Value)))
    }
}
