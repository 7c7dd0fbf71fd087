//! Runs rules over a graph until none applies.

use crate::eval::dialect;
use crate::{Build, Datum, Host, NodeId, OpId, RegionId, Rewrite, Rules, ValueId, Values};
use cwise_ir::sizes::{Size, Sizes};
use cwise_ir::table::{AttrDef, OpDef, Signature};
use cwise_ir::{
    Attr, Attrs, Block, Dense, Error, Graph, NewOp, Op, Place, Result, Type, Value, bail, ensure,
};
use std::collections::BTreeMap;

/// Gives the elements of a value that can be known before the program runs.
pub type Folder<'f> = &'f dyn Fn(&Graph, Value) -> Option<Dense>;

/// Hands on to a new op the attributes that no row declares. It is given the op that is replaced, and the matched
/// op of the new one's own name.
pub type Heir<'f> = &'f dyn Fn(&Graph, &mut NewOp, Op, Option<Op>);

/// Sees each op before its rules do, and may change the graph. Tells whether rules may now apply to an earlier op. If it
/// keeps the op and adds others before it, those have their turn first, and then it sees the op again.
pub type Guide<'f> = &'f dyn Fn(&mut Graph, Op) -> Result<bool>;

/// A sweep follows each rewrite forward at once. Another is needed only where an earlier op lost a use.
const MAX_SWEEPS: usize = 8;
/// With more than this many rewrites for each op, the rules are taken never to settle.
const FIRINGS_PER_OP: usize = 100;

/// Rewrites every op to which a rule applies, new ones included, and erases pure ops that have no use.
pub fn rewrite_graph(rules: &Rules, graph: &mut Graph, folder: Folder) -> Result<()> {
    rewrite_graph_asking(rules, graph, folder, &|_, _| None, &|_, _| Ok(false))
}

/// Like [`rewrite_graph`]. A rule that needs the elements of a value that `folder` does not know asks `oracle`.
pub fn rewrite_graph_asking(
    rules: &Rules,
    graph: &mut Graph,
    folder: Folder,
    oracle: Folder,
    guide: Guide,
) -> Result<()> {
    drive(rules, graph, folder, oracle, &|_, _, _, _| (), guide).map(drop)
}

/// Like [`rewrite_graph`], for a graph that is its user's to keep. Tells whether any rule fired.
pub fn rewrite_graph_keeping(rules: &Rules, graph: &mut Graph, folder: Folder, heir: Heir) -> Result<bool> {
    drive(rules, graph, folder, &|_, _| None, heir, &|_, _| Ok(false))
}

/// Lets `work` look at a graph as rules do. What it builds goes ahead of the op `root`.
pub fn with_graph_host<T>(
    rules: &Rules,
    graph: &mut Graph,
    folder: Folder,
    root: Op,
    work: impl FnOnce(&mut dyn Host) -> T,
) -> T {
    let (rows, oracle, heir): (_, Folder, Heir) = (rows_of(rules, graph), &|_, _| None, &|_, _, _, _| ());
    work(&mut GraphHost { rules, graph, folder, oracle, heir, rows, root, open: vec![], built: vec![] })
}

fn rows_of(rules: &Rules, graph: &Graph) -> Vec<Option<OpId>> {
    let row = |op: Op| graph.block_of(op).and_then(|_| rules.op_id(graph.name(op)));
    (0..graph.op_capacity()).map(Op::from_index).map(row).collect()
}

fn drive(
    rules: &Rules,
    graph: &mut Graph,
    folder: Folder,
    oracle: Folder,
    heir: Heir,
    guide: Guide,
) -> Result<bool> {
    let mut ops = graph.walk(graph.top());
    let Some(&root) = ops.first() else { return Ok(false) };
    let rows = rows_of(rules, graph);
    let mut host = GraphHost { rules, graph, folder, oracle, heir, rows, root, open: vec![], built: vec![] };
    let (mut budget, mut fired) = (10_000 + FIRINGS_PER_OP * ops.len(), BTreeMap::<&str, usize>::new());
    let mut overdrawn = 0;
    ops.iter().rev().for_each(|&op| host.erase_if_dead(op));
    for _ in 0..MAX_SWEEPS {
        let mut may_enable_more = false;
        ops.reverse();
        while let Some(op) = ops.pop() {
            if host.graph.block_of(op).is_some() {
                let has_changed = guide(host.graph, op);
                may_enable_more |= host.graph.settle_obstacle(op, has_changed)?;
            }
            let added = (host.rows.len()..host.graph.op_capacity()).map(Op::from_index);
            host.rows.extend(added.clone().map(|op| rules.op_id(host.graph.name(op))));
            if added.len() > 0
                && let Some(block) = host.graph.block_of(op)
            {
                budget += FIRINGS_PER_OP * added.len();
                let before = added.filter(|&new| host.graph.block_of(new) == Some(block));
                let before = Vec::from_iter(before.flat_map(|new| host.graph.with_nested(new)));
                ops.push(op);
                ops.extend(before.into_iter().rev());
                continue;
            }
            let rewrite = host.rewrite(op, &mut overdrawn).map_err(|error| host.located(error, op));
            let Some(rewrite) = host.graph.settle_obstacle(op, rewrite)? else { continue };
            // A user's rule pays for its size too, or one that doubles a list would fill the memory first.
            let size = |_| host.built.iter().map(|&op| 1 + host.graph.operands(op).len()).sum::<usize>();
            budget = budget.checked_sub(1 + rewrite.position.map_or(0, size) / 16).ok_or_else(|| {
                let error = Error::new(format!("the rules never settle: `{}` keeps firing", rewrite.rule));
                let error = error.help("make each rule's result simpler than its pattern");
                host.located(host.blame(error, &rewrite), op)
            })?;
            if !rewrite.is_meaning {
                may_enable_more = true;
                *fired.entry(rewrite.rule).or_default() += 1;
            }
            ops.extend(host.built.drain(..).rev());
        }
        if !may_enable_more {
            break;
        }
        ops = host.graph.walk(host.graph.top());
    }
    for (rule, &count) in &fired {
        tracing::info!("rule {rule} fired {}", cwise_ir::display::plural(count, "time"));
    }
    Ok(!fired.is_empty())
}

struct GraphHost<'h> {
    rules: &'h Rules<'h>,
    graph: &'h mut Graph,
    folder: Folder<'h>,
    oracle: Folder<'h>,
    heir: Heir<'h>,
    /// The row of each op.
    rows: Vec<Option<OpId>>,
    root: Op,
    /// The blocks that are being built, the innermost last.
    open: Vec<Block>,
    /// The ops that were built for the root.
    built: Vec<Op>,
}

fn ids(values: &[Value]) -> Values {
    values.iter().map(|value| value.index() as ValueId).collect()
}

fn value(id: ValueId) -> Value {
    Value::from_index(id as usize)
}

fn op(id: NodeId) -> Op {
    Op::from_index(id as usize)
}

fn have_same_elements(a: &Type, b: &Type) -> bool {
    a.as_tensor().zip(b.as_tensor()).map_or_else(|| a == b, |(a, b)| a.elem == b.elem && a.quant == b.quant)
}

impl<'h> GraphHost<'h> {
    fn rewrite(&mut self, root: Op, overdrawn: &mut usize) -> Result<Option<Rewrite<'h>>> {
        let has_rules = self.rows[root.index()].is_some_and(|row| self.rules.has_rules(row));
        if !has_rules || self.graph.block_of(root).is_none() {
            return Ok(None);
        }
        if self.takes_shape_from_meaning(root)
            && self.rules.has_meaning(self.rows[root.index()])
            && let Some(open) =
                self.graph.operands(root).iter().map(|&value| self.graph.ty(value)).find(|ty| ty.is_open())
        {
            let error =
                Error::new(format!("{} needs a fixed shape, but is given {open}", self.graph.name(root)));
            return Err(error.help("give the shapes of the model's inputs"));
        }
        self.root = root;
        self.built.clear();
        self.open.clear();
        let results = ids(self.graph.results(root));
        let rewrite = self.rules.rewrite_in_pass(self, root.index() as NodeId, overdrawn)?;
        let rewrite = rewrite.filter(|rewrite| results.is_empty() || rewrite.values != results);
        if let Some(rewrite) = &rewrite {
            self.replace(root, rewrite).map_err(|error| self.blame(error, rewrite))?;
        }
        (0..self.built.len()).rev().for_each(|at| self.erase_if_dead(self.built[at]));
        Ok(rewrite)
    }

    fn replace(&mut self, root: Op, Rewrite { rule, values, is_meaning, .. }: &Rewrite) -> Result<()> {
        let is_used =
            |op: &Op| self.graph.operands(*op).iter().any(|&v| self.graph.producer(v) == Some(root));
        ensure!(!self.built.iter().any(is_used), "rule {rule}: the replacement uses what it replaces");
        for (old, &new) in ids(self.graph.results(root)).into_iter().zip(values) {
            let (wanted, found) = (self.graph.ty(value(old)), self.graph.ty(value(new)));
            // An op that is yet to be lowered takes any shape, and the caller sees to what a function returns.
            let adapts =
                |&(user, _): &(Op, u32)| self.takes_shape_from_meaning(user) || self.graph.is_last(user);
            let fits = wanted.meet(found).is_some()
                || *is_meaning
                    && self.takes_shape_from_meaning(root)
                    && have_same_elements(wanted, found)
                    && self.graph.uses(value(old)).iter().all(adapts);
            ensure!(fits, "{rule} gives {found} where {wanted} is needed");
            self.graph.replace_uses(value(old), value(new));
        }
        self.erase(root);
        Ok(())
    }

    fn blame(&self, error: Error, rewrite: &Rewrite) -> Error {
        rewrite.position.into_iter().fold(error, |error, position| self.rules.place(error, position))
    }

    /// An error in a user's rule stays at its place in their file, and names the op too.
    fn located(&self, mut error: Error, op: Op) -> Error {
        let (name, location) = (self.graph.name(op), self.graph.location(op));
        if error.file.is_some() {
            error.location.layer = location.layer.clone();
            let line = location.position.map(|position| format!(" at line {} of the model", position.line));
            error.message += &format!(" (on {name}{})", line.unwrap_or_default());
        }
        error.at(location)
    }

    fn takes_shape_from_meaning(&self, op: Op) -> bool {
        self.rows[op.index()].is_some_and(|row| &*self.rules.row(row).type_rule == "meaning")
    }

    fn is_pure(&self, op: Op) -> bool {
        let has_trait = |op: Op| self.rows[op.index()].is_some_and(|row| self.rules.op(row).is_pure);
        has_trait(op) && self.graph.nested(op).all(|op| has_trait(op) || self.graph.is_last(op))
    }

    fn is_dead(&self, op: Op) -> bool {
        let results = self.graph.results(op);
        let is_unused =
            !results.is_empty() && results.iter().all(|&result| self.graph.uses(result).is_empty());
        is_unused && self.graph.block_of(op).is_some() && self.is_pure(op)
    }

    fn erase_if_dead(&mut self, op: Op) {
        if self.is_dead(op) {
            self.erase(op);
        }
    }

    /// Erases the op, and the pure ops that only it used.
    fn erase(&mut self, first: Op) {
        let mut pending = smallvec::SmallVec::<[Op; 8]>::from_slice(&[first]);
        while let Some(op) = pending.pop() {
            if op == first || self.is_dead(op) {
                pending.extend(
                    self.graph.operands(op).iter().filter_map(|&operand| self.graph.producer(operand)),
                );
                self.graph.erase(op);
            }
        }
    }

    fn insert(&mut self, new: NewOp, row: Option<OpId>) -> Op {
        let place = self.open.last().map_or(Place::Before(self.root), |&block| Place::End(block));
        let op = self.graph.insert(place, new);
        self.rows.push(row);
        self.built.push(op);
        op
    }
}

impl Host for GraphHost<'_> {
    fn producer(&self, id: ValueId) -> Option<NodeId> {
        self.graph.producer(value(id)).map(|op| op.index() as NodeId)
    }

    fn op(&self, node: NodeId) -> Option<OpId> {
        self.rows[node as usize]
    }

    fn operands(&self, node: NodeId) -> Values {
        ids(self.graph.operands(op(node)))
    }

    fn results(&self, node: NodeId) -> Values {
        ids(self.graph.results(op(node)))
    }

    fn attr(&self, node: NodeId, attr: &AttrDef) -> Datum {
        let attrs = self.graph.attrs(op(node));
        match (attrs.get(&attr.name).or(attr.default.as_ref()), &self.graph.sizes) {
            (None, _) if &*attr.kind == "ints" => Datum::List([].into()),
            (Some(Attr::Ints(_)), Some(sizes)) if Sizes::has_formulas(attrs) => {
                sizes.attr(attrs, &attr.name).into_iter().collect()
            }
            (found, _) => found.into(),
        }
    }

    fn ty(&self, id: ValueId) -> Datum {
        self.graph.ty(value(id)).clone().into()
    }

    fn use_count(&self, id: ValueId) -> usize {
        self.graph.uses(value(id)).len()
    }

    fn build(
        &mut self,
        Build { op, row, operands, attrs: given, types, regions, like }: Build,
    ) -> Result<Values> {
        let mut attrs = Attrs::default();
        for (def, datum) in row.attrs.iter().zip(given) {
            match (datum, &def.default) {
                (Datum::None, None) => {}
                (Datum::None, Some(default)) => attrs.set(def.name.clone(), default.clone()),
                (Datum::List(items), _)
                    if let Some(sizes) = &self.graph.sizes
                        && &*def.kind == "ints" =>
                {
                    let items = items.iter().map(|item| item.size(sizes)).collect::<Result<Vec<_>>>()?;
                    sizes.set_attr(&mut attrs, &def.name, &items);
                }
                _ => attrs.set(def.name.clone(), datum.to_attr(def)?),
            }
        }
        let operands: Vec<Value> = operands.iter().copied().map(value).collect();
        let regions: Vec<Vec<Block>> =
            regions.iter().map(|&id| vec![Block::from_index(id as usize)]).collect();
        let stated = types.map(|types| types.iter().map(|ty| ty.ty().cloned()).collect::<Result<Vec<_>>>());
        let stated = stated.transpose()?;
        let (graph, results) = (&*self.graph, stated.as_deref());
        let signature = Signature { graph, operands: &operands, attrs: &attrs, regions: &regions, results };
        let inferred = row.infer.map(|infer| infer(&signature)).transpose();
        if let (Some(sizes), Err(_), []) = (&graph.sizes, &inferred, &self.open[..]) {
            sizes.dialect().explain(sizes, graph, self.root, &row.name, &operands, &attrs);
        }
        let results = match (stated.as_ref(), inferred?) {
            (Some(stated), Some(inferred)) => {
                let fits = stated.len() == inferred.len()
                    && stated.iter().zip(&inferred).all(|(a, b)| a.meet(b).is_some());
                let show = |types: &[Type]| Datum::gather(types.iter().cloned().map(Datum::Type));
                ensure!(fits, "`{}` gives {}, not {}", row.name, show(&inferred), show(stated));
                stated.clone()
            }
            (Some(stated), None) => stated.clone(),
            (None, Some(inferred)) => inferred,
            (None, None) => bail!("`{}` needs its result type, as `<TYPE>`", row.name),
        };
        let (name, location) = (row.name.clone(), self.graph.location(self.root).clone());
        let mut new = NewOp { name, operands, attrs, results, regions, location };
        (self.heir)(self.graph, &mut new, self.root, like.map(self::op));
        let built = self.insert(new, Some(op));
        if let Some(sizes) = &self.graph.sizes {
            sizes.dialect().derive(sizes, self.graph, built)?;
        }
        Ok(ids(self.graph.results(built)))
    }

    fn constant(&self, id: ValueId) -> Option<Dense> {
        (self.folder)(self.graph, value(id))
    }

    fn sizes(&self) -> Option<&Sizes> {
        self.graph.sizes.as_ref()
    }

    fn open_elements(&self, id: ValueId) -> Option<Vec<Size>> {
        self.sizes()?.dialect().elements(self.graph, value(id))
    }

    fn needed(&self, id: ValueId) -> Option<Dense> {
        (self.oracle)(self.graph, value(id))
    }

    fn region(&self, node: NodeId, index: usize) -> Option<(Values, Values)> {
        let &[block] = &self.graph.regions(op(node)).get(index)?[..] else { return None };
        let last = self.graph.terminator(block)?;
        let is_pure = self.graph.ops(block).all(|op| op == last || self.is_pure(op));
        is_pure.then(|| (ids(self.graph.arguments(block)), ids(self.graph.operands(last))))
    }

    fn open_region(&mut self, types: &[Datum]) -> Result<Values> {
        let block =
            self.graph.add_block(types.iter().map(|ty| ty.ty().cloned()).collect::<Result<Vec<_>>>()?);
        self.open.push(block);
        Ok(ids(self.graph.arguments(block)))
    }

    fn close_region(&mut self, owner: &OpDef, results: &[ValueId]) -> Result<RegionId> {
        let name = format!("{}.return", dialect(&owner.name));
        let row = self.rules.op_id(&name);
        self.insert(
            NewOp::new(&name, Vec::from_iter(results.iter().copied().map(value)), [])
                .at(self.graph.location(self.root)),
            row,
        );
        Ok(self.open.pop().expect("the engine closes what it opened").index() as RegionId)
    }
}
