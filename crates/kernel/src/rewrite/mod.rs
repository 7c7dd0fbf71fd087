//! Simplifies a function by rules in one forward pass, and expands the ops that the target lacks in another.
//!
//! Expansion comes second because it hides what simplifying rules look for, such as a negation before an `fma`.
//! What a rule builds is rewritten at once, so each op's operands are final by the time it is looked at.

mod expand;
mod host;
mod memo;

pub use memo::Memo;

use cwise_ir::Elem;
use cwise_ir::form::{self, Form};
use cwise_ir::sexpr::Sexpr;
use cwise_ir::table::Table;
use cwise_rules::{Host, OpId, Rules};
use memo::{Recording, RuleSet};
use rustc_hash::FxHashMap;
use std::cell::RefCell;

use crate::{Access, Block, Callee, Function, Inst, Op, Stmt, Ty, Value};

/// How far back a cast looks for its load.
const RECENT_STATEMENTS: usize = 16;

/// The shared rules, and those of one target with the ops that they declare.
pub struct RuleSource {
    table: Table,
    simplify: Vec<Form>,
    expand: Vec<Form>,
}

fn head(form: &Sexpr) -> Option<&str> {
    Some(form.items()?.first()?.word()?)
}

impl RuleSource {
    /// `select` is tried on every op, after the shared rules; `expand` on ops that the target lacks, before them.
    /// The texts are built in, so a fault in them is a panic.
    pub fn new(select: &'static str, expand: &'static str) -> RuleSource {
        let load = |text| Table::load(text, |_| None).expect("built-in rules parse");
        let parse = |text| form::split(text).expect("built-in rules parse");
        let (select, expand) = (load(select), load(expand));
        let (mut simplifying, mut expanding) = (parse(include_str!("simplify.rules")), Vec::new());
        expanding.extend(simplifying.iter().filter(|form| form.head()[0] == "def").cloned());
        expanding.extend(expand.forms().cloned().chain(parse(include_str!("expand.rules"))));
        simplifying.extend(select.forms().cloned());
        let table = load(host::op_rows().leak()).merge(&select).merge(&expand);
        RuleSource { table, simplify: simplifying, expand: expanding }
    }
}

pub struct Rewriter<'a> {
    source: &'a RuleSource,
    simplify: Rules<'a>,
    expand: Rules<'a>,
    /// The engine's number for each kernel op, and for each of the target's.
    ids: Vec<Option<OpId>>,
    machine_ids: Vec<(i64, OpId)>,
    /// By the engine's number, the op, and the `imm` of one that is the target's.
    ops: Vec<(Op, i64)>,
    /// By op, the set of ops among which an operand must be for a simplifying rule to match.
    triggers: Vec<u128>,
}

impl<'a> Rewriter<'a> {
    /// `machine_op` gives the target's number for each op that its rules declare.
    pub fn new(source: &'a RuleSource, machine_op: impl Fn(&str) -> Option<u16>) -> Rewriter<'a> {
        let index = |forms| Rules::new(&source.table, forms).expect("built-in rules are well formed");
        let (simplify, expand) = (index(&source.simplify), index(&source.expand));
        let describe = |(name, id)| match Op::named(name) {
            Some(op) => (op, 0),
            None => {
                let op = [Op::Machine1, Op::Machine2, Op::Machine3][source.table.row(id).operands.len() - 1];
                (op, machine_op(name).expect("the target has the ops of its rules").into())
            }
        };
        let ops: Vec<(Op, i64)> = source.table.names().zip(0..).map(describe).collect();
        let machine_ids =
            ops.iter().zip(0..).filter(|((op, _), _)| op.is_machine()).map(|(op, id)| (op.1, id));
        let mut triggers = vec![0; Op::ALL.len()];
        for rule in source.simplify.iter().filter(|form| form.head()[0] == "rule") {
            let pattern = &rule.parsed().expect("built-in rules parse").items().unwrap_or_default()[2];
            let root = head(pattern).and_then(Op::named).expect("a kernel rule starts with an op");
            let nested = pattern.items().into_iter().flatten().find_map(|item| simplify.op_id(head(item)?));
            triggers[root as usize] |= nested.map_or(u128::MAX, |id| 1 << ops[id as usize].0 as u32);
        }
        let ids = Op::ALL.iter().map(|op| simplify.op_id(op.name())).collect();
        Rewriter { source, ids, machine_ids: machine_ids.collect(), ops, triggers, simplify, expand }
    }

    /// Checks every rule, which otherwise happens when it is first tried.
    pub fn check(&self) -> cwise_ir::Result<()> {
        self.simplify.check().and(self.expand.check())
    }

    /// The rules that simplify, and those that expand.
    pub fn rules(&self) -> [&Rules<'a>; 2] {
        [&self.simplify, &self.expand]
    }

    /// Rules that restate the target's own ops in the shared ones.
    pub fn meanings(&self) -> Rules<'a> {
        Rules::new(&self.source.table, &self.source.expand)
            .expect("built-in rules are well formed")
            .only_meanings()
    }

    /// Lets `work` look at a function as rules do, with an `I32` as an integer of `bits`. What it builds is not rewritten.
    pub fn inspect<T>(&self, function: &mut Function, bits: u32, work: impl FnOnce(&mut dyn Host) -> T) -> T {
        work(&mut Pass {
            lacking: Lacking::Ignored,
            word: Elem::Int(bits as u8),
            ..self.pass(function, &|_, _| true, &mut Memo::default())
        })
    }

    fn pass<'p>(
        &'p self,
        function: &'p mut Function,
        supports: &'p dyn Fn(&Function, &Inst) -> bool,
        memo: &'p mut Memo,
    ) -> Pass<'p, 'a> {
        let (replaced, block, built) = Default::default();
        Pass {
            rewriter: self,
            function,
            supports,
            memo,
            recording: RefCell::default(),
            replaced,
            block,
            built,
            lacking: Lacking::None,
            word: Elem::I32,
        }
    }

    /// Rewrites `function` until all of its ops are ones that the target `supports`.
    pub fn run(&self, function: &mut Function, supports: &dyn Fn(&Function, &Inst) -> bool, memo: &mut Memo) {
        let mut pass = self.pass(function, supports, memo);
        pass.run();
        if pass.lacking == Lacking::Kept {
            pass.lacking = Lacking::Expanded;
            pass.run();
        }
    }
}

/// What has been done with ops that the target lacks.
#[derive(PartialEq)]
enum Lacking {
    None,
    Kept,
    Expanded,
    /// No rule is applied at all.
    Ignored,
}

struct Pass<'p, 'a> {
    rewriter: &'p Rewriter<'a>,
    function: &'p mut Function,
    supports: &'p dyn Fn(&Function, &Inst) -> bool,
    memo: &'p mut Memo,
    /// Of the rules that are being tried.
    recording: RefCell<Recording>,
    /// What became of each value that the function began with.
    replaced: Vec<Value>,
    /// The statements so far of the block that is being rewritten.
    block: Block,
    /// The casts and the target's own ops that rules have built in that block, so that each is built once.
    built: FxHashMap<Inst, Value>,
    lacking: Lacking,
    word: Elem,
}

impl Pass<'_, '_> {
    fn run(&mut self) {
        self.replaced = (0..self.function.insts.len() as u32).map(Value).collect();
        let body = std::mem::take(&mut self.function.body);
        self.function.body = self.block(body);
        self.function.result = self.function.result.map(|value| self.replaced[value.0 as usize]);
    }

    fn update<'v>(&self, values: impl IntoIterator<Item = &'v mut Value>) {
        values.into_iter().for_each(|value| *value = self.replaced[value.0 as usize]);
    }

    fn block(&mut self, block: Block) -> Block {
        let outer = std::mem::replace(&mut self.block, Block::with_capacity(block.len()));
        let built_outside = std::mem::take(&mut self.built);
        for mut stmt in block {
            match &mut stmt {
                Stmt::Inst(value) => {
                    let inst = &mut self.function.insts[value.0 as usize];
                    for operand in &mut inst.args[..inst.op.arity()] {
                        *operand = self.replaced[operand.0 as usize];
                    }
                    self.replaced[value.0 as usize] = self.visit(*value);
                    continue;
                }
                Stmt::Loop(body) => {
                    body.body = self.block(std::mem::take(&mut body.body));
                    self.update(body.inits.iter_mut().chain(&mut body.nexts).chain([&mut body.repeat]));
                }
                Stmt::If(branch) => {
                    self.update([&mut branch.condition]);
                    for (arm, yields) in &mut branch.arms {
                        *arm = self.block(std::mem::take(arm));
                        self.update(yields);
                    }
                }
                Stmt::Call(call) => {
                    self.update(&mut call.args);
                    if let Callee::Pointer(pointer) = &mut call.callee {
                        self.update([pointer]);
                    }
                }
            }
            self.block.push(stmt);
        }
        self.built = built_outside;
        std::mem::replace(&mut self.block, outer)
    }

    /// Gives `value`, or what replaces it, a statement.
    fn visit(&mut self, value: Value) -> Value {
        let (rewriter, inst) = (self.rewriter, self.function[value]);
        let triggers = rewriter.triggers[inst.op as usize];
        if triggers != 0
            && inst.operands().iter().any(|&operand| triggers >> self.function[operand].op as u32 & 1 == 1)
            && let Some(simpler) = self.apply(RuleSet::Simplify, value)
        {
            return simpler;
        }
        if let Some(direct) = self.access_without_cast(inst) {
            return self.add(direct);
        }
        let accesses_nothing =
            matches!(inst.op, Op::Load | Op::Store) && inst.ty.is_vector() && inst.access.lanes == 0;
        if accesses_nothing || !(self.supports)(self.function, &inst) {
            if self.lacking == Lacking::Expanded {
                return self.apply(RuleSet::Expand, value).unwrap_or_else(|| self.expand(inst));
            }
            self.lacking = Lacking::Kept;
        }
        self.block.push(Stmt::Inst(value));
        value
    }

    /// A scalar that is cast just after it is loaded, or before it is stored, is accessed in its other type. It then
    /// stays in one kind of register.
    fn access_without_cast(&self, inst: Inst) -> Option<Inst> {
        let function = &*self.function;
        let is_whole = |access: &Inst| !access.ty.is_vector() && access.access == Access::whole(access.ty);
        let retyped = |access: Inst, ty: Ty| Inst { ty, access: Access::whole(ty), ..access };
        match inst.op {
            Op::Store if is_whole(&inst) && function[inst.args[1]].op == Op::Bitcast => {
                let mut store = retyped(inst, function[function[inst.args[1]].args[0]].ty);
                store.args[1] = function[inst.args[1]].args[0];
                Some(store)
            }
            Op::Bitcast if function[inst.args[0]].op == Op::Load && is_whole(&function[inst.args[0]]) => {
                let recent = self.block.iter().rev().take(RECENT_STATEMENTS);
                let mut since_a_store = recent.map_while(|stmt| match *stmt {
                    Stmt::Inst(value) if function[value].op.is_pure() || function[value].op == Op::Load => {
                        Some(value)
                    }
                    _ => None,
                });
                since_a_store
                    .any(|value| value == inst.args[0])
                    .then(|| retyped(function[inst.args[0]], inst.ty))
            }
            _ => None,
        }
    }

    fn apply(&mut self, set: RuleSet, value: Value) -> Option<Value> {
        if let Some((script, met)) = self.memo.recall(set, self.function, value) {
            return Some(script?.replay(&met, |inst| self.add(inst)));
        }
        let outer = self.recording.replace(Recording::new(self.function, value));
        let rewrite = self.rewriter.rules()[set as usize].rewrite(self, value.0);
        let rewrite = rewrite.unwrap_or_else(|error| panic!("a kernel rule failed: {error}"));
        let result = rewrite.map(|rewrite| Value(rewrite.values[0]));
        self.memo.remember(set, self.recording.replace(outer), result);
        result
    }

    fn add(&mut self, inst: Inst) -> Value {
        let is_shared = matches!(inst.op, Op::Bitcast | Op::Machine1 | Op::Machine2);
        if is_shared && let Some(&value) = self.built.get(&inst) {
            return value;
        }
        let value = self.function.define(inst);
        let value = if self.lacking == Lacking::Ignored { value } else { self.visit(value) };
        self.built.extend(is_shared.then_some((inst, value)));
        value
    }
}
