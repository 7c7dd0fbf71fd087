//! Leaves only ops that rules can lower, one at a time and in order.
//!
//! Each public function is built anew. Calls are inlined, so that every op is lowered for one shape. Branches and loops
//! become the core's, with shapes left open. A variable becomes the value that was last assigned to it, and a list a
//! tensor. Then all that no result needs is removed.

mod checks;
mod control;
mod dilation;
mod growth;
mod lists;
mod optionals;
mod prune;
mod replicas;
mod variables;
mod xla;

use crate::executor_to_functional;
use cwise_ir::table::{OpDef, Table};
use cwise_ir::{
    Attr, Block, Error, Graph, Location, MAX_NESTING, NewOp, Op, Place, Result, Value, bail, ensure,
};
use lists::Lists;
use optionals::Optionals;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use variables::Variables;

/// How many ops inlining may add to a module.
const MAX_GROWTH: usize = 500_000;

fn is_tensorflow(name: &str) -> bool {
    name.starts_with("tf.") || name.starts_with("tf_") || name == "tensor.cast"
}

/// Tells whether the module has any op of TensorFlow's. If not, it stays as it is.
pub fn prepare(graph: &mut Graph, table: &Table) -> Result<bool> {
    if table.number("tf.Const").is_none()
        || !graph.walk(graph.top()).iter().any(|&op| is_tensorflow(graph.name(op)))
    {
        return Ok(false);
    }
    let clusters = replicas::Clusters::read(graph)?;
    executor_to_functional(graph, table)?;
    clusters.check(graph)?;
    let source = graph.clone();
    let (module, mut budget) = (Module::new(&source, false), source.op_capacity() + MAX_GROWTH);
    for (op, body) in public_functions(&source) {
        let mut builder = Builder::new(graph, table, &source, op, &mut budget);
        let (block, function) = (builder.block, builder.function(&module, op, body)?);
        let function = graph.insert(Place::Before(op), function);
        graph.restate(function);
        dilation::join_dilations(graph, block);
        prune::prune(graph, table, block);
        if let Some(count) = clusters.replicas(graph, &graph.walk(block))? {
            graph.attrs_mut(function).set("cwise.replicas", Attr::int(count));
        }
        graph.erase(op);
    }
    source
        .ops(source.top())
        .filter(|&op| source.name(op).starts_with("tf_saved_model."))
        .for_each(|op| graph.erase(op));
    Ok(true)
}

/// Marks the variables that any public function changes. Each function that needs one then takes them all as its
/// state, so that their sessions can swap it.
pub fn share_state(graph: &mut Graph, table: &Table) {
    if public_functions(graph).count() < 2 || !variables::may_change(graph, table) {
        return;
    }
    let (source, mut scratch) = (graph.clone(), Graph::default());
    let (module, mut budget) = (Module::new(&source, false), source.op_capacity() + MAX_GROWTH);
    for (op, body) in public_functions(&source) {
        let mut builder = Builder::new(&mut scratch, table, &source, op, &mut budget);
        // A function that fails here never runs, and says why when it is compiled.
        if builder.function(&module, op, body).is_ok() {
            builder.variables.mark_changed(graph);
        }
    }
}

fn public_functions(graph: &Graph) -> impl Iterator<Item = (Op, Block)> {
    graph.ops(graph.top()).filter_map(|op| match graph.regions(op).concat()[..] {
        [body] if graph.is_public(op) && &**graph.name(op) == "func.func" => Some((op, body)),
        _ => None,
    })
}

/// Lists those of a prepared module's `ops` that are TensorFlow's, and that no rule lowers.
pub fn check_supported(graph: &Graph, table: &Table, ops: &[Op]) -> Result<()> {
    let is_lacking = |&op: &Op| {
        let is_lowered = |row: &OpDef| row.property(":means").is_some() || row.has_trait("internal");
        is_tensorflow(graph.name(op)) && !table.get(graph.name(op)).is_some_and(is_lowered)
    };
    let lacking: Vec<Op> = ops.iter().copied().filter(is_lacking).collect();
    let Some(&first) = lacking.first() else { return Ok(()) };
    let names: BTreeSet<&str> = lacking.iter().map(|&op| &**graph.name(op)).collect();
    let help = match names.contains("tf.VariableV2") {
        true => "a variable has its value in a checkpoint: freeze the graph, or give its SavedModel",
        false => {
            "`cwise ops tf.` lists those that run, and `--feeds` and `--fetches` choose a part of a GraphDef"
        }
    };
    let error = Error::new(format!("cannot run these ops: {}", Vec::from_iter(names).join(", ")));
    Err(error.help(help).at(graph.location(first)))
}

/// Where functions are copied from.
struct Module<'a> {
    graph: &'a Graph,
    functions: FxHashMap<&'a str, Op>,
    /// Whether it lies in an op's attribute, so that none of its functions remains to be referred to.
    is_embedded: bool,
}

impl<'a> Module<'a> {
    fn new(graph: &'a Graph, is_embedded: bool) -> Module<'a> {
        let named = graph.ops(graph.top()).filter_map(|op| Some((graph.attrs(op).str("sym_name")?, op)));
        Module { graph, functions: named.collect(), is_embedded }
    }

    fn body(&self, name: Option<&str>) -> Result<Block> {
        let name = name.unwrap_or_default();
        match self.functions.get(name).map(|&function| self.graph.regions(function).concat()).as_deref() {
            Some(&[body]) => Ok(body),
            _ => bail!("there is no function {name:?} with a body of one block"),
        }
    }
}

/// From the values of a function to their copies.
type Copies = FxHashMap<Value, Value>;

struct Builder<'a> {
    graph: &'a mut Graph,
    table: &'a Table,
    /// Where ops are added, and the place in the model that they come from.
    block: Block,
    location: Location,
    depth: usize,
    budget: &'a mut usize,
    variables: Variables,
    lists: Lists,
    optionals: Optionals,
}

impl<'a> Builder<'a> {
    fn new(
        graph: &'a mut Graph,
        table: &'a Table,
        source: &Graph,
        function: Op,
        budget: &'a mut usize,
    ) -> Builder<'a> {
        let (block, location) = (graph.add_block([]), source.location(function).clone());
        let variables = Variables::new(graph, block, source, table);
        Builder {
            graph,
            table,
            block,
            location,
            depth: 0,
            budget,
            variables,
            lists: Lists::default(),
            optionals: Optionals::default(),
        }
    }

    fn function(&mut self, module: &Module, function: Op, body: Block) -> Result<NewOp> {
        let (mut new, mut arguments, mut kept) = (module.graph.like(function, vec![]), vec![], vec![]);
        for (i, ty) in module.graph.types(module.graph.arguments(body)).into_iter().enumerate() {
            let attrs = module.graph.port_attrs(function, "arg_attrs", i).cloned().unwrap_or_default();
            if let Some(name) = attrs.str("tf_saved_model.bound_input") {
                arguments.push(self.handle(name, ty));
            } else {
                arguments.push(self.graph.add_argument(self.block, ty));
                kept.push(Attr::Dict(attrs));
            }
        }
        if matches!(new.attrs.remove("arg_attrs"), Some(Attr::List(all)) if !all.is_empty()) {
            new.attrs.set("arg_attrs", Attr::List(kept.into()));
        }
        let results = self.inline(module, body, &arguments, &mut Copies::default())?;
        let last = self
            .graph
            .insert(Place::End(self.block), NewOp::new("func.return", results, []).at(&self.location));
        self.keep_state(last, &mut new.attrs);
        Ok(NewOp { regions: vec![vec![self.block]], ..new })
    }

    fn add(&mut self, new: NewOp) -> Vec<Value> {
        self.graph.append(self.block, new.at(&self.location))
    }

    /// Copies all of a block but its last op, and gives what that takes.
    fn inline(
        &mut self,
        module: &Module,
        block: Block,
        arguments: &[Value],
        copies: &mut Copies,
    ) -> Result<Vec<Value>> {
        let (source, expected) = (module.graph, module.graph.arguments(block));
        ensure!(
            expected.len() == arguments.len(),
            "a function of {} arguments is given {}",
            expected.len(),
            arguments.len()
        );
        ensure!(
            self.depth < MAX_NESTING / 2,
            "a function calls itself, or calls nest deeper than {}",
            MAX_NESTING / 2
        );
        copies.extend(expected.iter().copied().zip(arguments.iter().copied()));
        let caller = self.location.clone();
        self.depth += 1;
        for op in source.ops(block) {
            let own = source.location(op);
            self.location = Location {
                layer: own.layer.clone().or(caller.layer.clone()),
                position: if module.is_embedded { caller.position } else { own.position },
                wants_gpu: own.wants_gpu.or(caller.wants_gpu),
                ..own.clone()
            };
            let operands: Vec<Value> = source.operands(op).iter().map(|value| copies[value]).collect();
            if source.terminator(block) == Some(op) {
                (self.depth, self.location) = (self.depth - 1, caller);
                return Ok(operands);
            }
            let location = self.location.clone();
            let results = self.op(module, op, operands, copies).map_err(|error| error.at(&location))?;
            if results.len() != source.results(op).len() {
                return Err(Error::new(format!("{} must have {} results", source.name(op), results.len()))
                    .at(&location));
            }
            copies.extend(source.results(op).iter().copied().zip(results));
        }
        bail!("a region is empty")
    }

    /// Fills a new block, without ending it.
    fn within<T>(&mut self, block: Block, fill: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = std::mem::replace(&mut self.block, block);
        let filled = fill(self);
        self.block = outer;
        filled
    }

    fn op(
        &mut self,
        module: &Module,
        op: Op,
        operands: Vec<Value>,
        copies: &mut Copies,
    ) -> Result<Vec<Value>> {
        let exhausted =
            || Error::new(format!("inlining its calls would add more than {MAX_GROWTH} ops to the model"));
        *self.budget = self.budget.checked_sub(1).ok_or_else(exhausted)?;
        let (source, name) = (module.graph, &**module.graph.name(op));
        let Some(row) = self.table.get(name) else { return self.copy(module, op, operands, copies) };
        if let Some(callee) =
            row.callee(source.attrs(op)).filter(|_| module.is_embedded || name != "stablehlo.composite")
        {
            return self.inline(module, module.body(Some(callee))?, &operands, &mut Copies::default());
        }
        match name.replace("Stateless", "").as_str() {
            _ if row.has_trait("identity") => Ok(operands),
            _ if row.has_trait("ignored") => Ok(vec![]),
            "tf.If" | "tf.IfRegion" | "tf.Case" | "tf.CaseRegion" => {
                self.branches(module, op, &operands, copies)
            }
            "tf.While" | "tf.WhileRegion" => self.repeat(module, op, operands, copies),
            "tf_device.replicate" | "tf_device.cluster" | "tf_device.launch" => {
                self.on_devices(module, op, &operands, copies)
            }
            "tf.Assert" => Ok(self.assert(source.like(op, operands))),
            "tf.EnsureShape" => self.ensure_shape(source.like(op, operands)),
            "tf.OptionalNone" | "tf.OptionalFromValue" => self.optional(&operands),
            "tf.OptionalGetValue" => self.optional_value(source.like(op, operands)),
            "tf.XlaCallModule" => self.xla_module(module, op, operands),
            "tf.VarHandleOp" => {
                let name = source.attrs(op).str("shared_name").filter(|name| !name.is_empty());
                let name = name.map_or(format!("#{}", self.graph.op_capacity()), String::from);
                Ok(source.types(source.results(op)).into_iter().map(|ty| self.handle(&name, ty)).collect())
            }
            _ if variables::is_random(row) => self.draw(row, op, source.like(op, operands)),
            _ if self.is_list_op(row, &operands) => self.list_op(row, source.like(op, operands)),
            _ if row.has_trait("structural") => self.access(row, source.like(op, operands)),
            _ => self.copy(module, op, operands, copies),
        }
    }

    fn copy(
        &mut self,
        module: &Module,
        op: Op,
        operands: Vec<Value>,
        copies: &mut Copies,
    ) -> Result<Vec<Value>> {
        let (source, mut new) = (module.graph, module.graph.like(op, operands));
        for region in source.regions(op) {
            let [inner] = region[..] else { bail!("a region of {} must have one block", new.name) };
            let block = self.graph.add_block(source.types(source.arguments(inner)));
            let (arguments, before) = (self.graph.arguments(block).to_vec(), self.variables.values.clone());
            let operands = self.within(block, |builder| builder.inline(module, inner, &arguments, copies))?;
            ensure!(
                self.variables.values.starts_with(&before),
                "a variable cannot be assigned inside {}",
                new.name
            );
            self.variables.restore(&before);
            self.graph.append(block, source.like(source.terminator(inner).expect("inlined"), operands));
            new.regions.push(vec![block]);
        }
        Ok(self.add(new))
    }
}
