//! Turns a `.tflite` file into a graph of `tfl` ops, with one function for each subgraph.

mod state;

use crate::options;
use crate::tensor::Tensor;
use cwise_ir::flatbuffer::{Buffer, Table, damaged};
use cwise_ir::sexpr::Sexpr;
use cwise_ir::table::{Arity, OpDef};
use cwise_ir::{
    Attr, Attrs, Block, Bytes, Error, Graph, Location, Name, NewOp, Place, Result, Type, Value, bail, ensure,
};
use rustc_hash::{FxHashMap, FxHashSet};
use state::State;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Slots in the schema's tables: Model, OperatorCode, SubGraph, Operator, SignatureDef and TensorMap.
mod field {
    pub const OPERATOR_CODES: usize = 1;
    pub const SUBGRAPHS: usize = 2;
    pub const BUFFERS: usize = 4;
    pub const SIGNATURES: usize = 7;

    pub const SHORT_CODE: usize = 0;
    pub const CUSTOM_NAME: usize = 1;
    pub const CODE: usize = 3;

    pub const TENSORS: usize = 0;
    pub const INPUTS: usize = 1;
    pub const OUTPUTS: usize = 2;
    pub const OPERATORS: usize = 3;

    pub const CODE_INDEX: usize = 0;

    pub const SIGNATURE_INPUTS: usize = 0;
    pub const SIGNATURE_OUTPUTS: usize = 1;
    pub const SIGNATURE_KEY: usize = 2;
    pub const SIGNATURE_SUBGRAPH: usize = 4;

    pub const ALIAS: usize = 0;
    pub const ALIASED_TENSOR: usize = 1;
}

/// The names of the builtin operators, in the order of their codes.
const BUILTINS: &str = include_str!("builtins.txt");
const CUSTOM: i32 = 32;

/// Whether the bytes start as a TFLite file does.
pub fn is_tflite(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(b"TFL3")
}

/// Reads a model. Its weights stay views of `file`.
///
/// An entry point's input may have open sizes. Its `arg_attrs` then hold the shape that the file suggests, as
/// `cwise.default_shape`; the pass `legalize` uses that unless the input was given a fixed shape before.
pub fn read(file: Bytes) -> Result<Graph> {
    ensure!(is_tflite(&file), "this is not a TFLite file: it lacks the mark `TFL3`");
    let buffer = Buffer::new(&file);
    let model = buffer.root()?;
    let subgraphs = model.tables(field::SUBGRAPHS)?;
    ensure!(!subgraphs.is_empty(), "the model has no subgraph");
    let rows = rows(model, &subgraphs)?;
    let mut signatures = vec![None; subgraphs.len()];
    for signature in model.tables(field::SIGNATURES)?.into_iter().rev() {
        let subgraph = signature.scalar::<u32>(field::SIGNATURE_SUBGRAPH)? as usize;
        *signatures.get_mut(subgraph).ok_or_else(damaged)? = Some(signature);
    }
    let functions = function_names(&signatures)?;
    let (buffers, mut graph) = (model.tables(field::BUFFERS)?, Graph::default());
    let initializers = initializers(&subgraphs, &rows)?;
    for (number, ((&subgraph, signature), name)) in
        subgraphs.iter().zip(signatures).zip(&functions).enumerate()
    {
        if number > 0 && initializers.contains(&number) {
            continue;
        }
        let tensors = subgraph.tables(field::TENSORS)?;
        let (values, block) = (vec![None; tensors.len()], graph.top());
        let is_entry = signature.is_some() || &**name == "main";
        let mut reader = Reader {
            file: &file,
            buffers: &buffers,
            subgraphs: &subgraphs,
            graph: &mut graph,
            block,
            is_entry,
            tensors,
            values,
            state: State::default(),
        };
        reader.find_state(subgraph, &rows, false)?;
        reader.function(subgraph, signature, name, &rows, &functions)?;
    }
    Ok(graph)
}

/// The row of each operator code. It is an error if any that is used has none.
fn rows(model: Table, subgraphs: &[Table]) -> Result<Vec<Option<&'static OpDef>>> {
    let key = |row: &'static OpDef| Some((&**row.property(":code")?.first()?.word()?, row));
    let known: FxHashMap<&str, &OpDef> = crate::table().rows().filter_map(key).collect();
    let builtins: Vec<&str> = BUILTINS.split_whitespace().collect();
    let (mut rows, mut names) = (vec![], vec![]);
    for code in model.tables(field::OPERATOR_CODES)? {
        let number = code.scalar::<i32>(field::CODE)?.max(code.scalar::<u8>(field::SHORT_CODE)?.into());
        let name = match builtins.get(number as usize) {
            _ if number == CUSTOM => format!("custom:{}", code.string(field::CUSTOM_NAME)?.escape_debug()),
            Some(name) => name.to_string(),
            None => format!("builtin number {number}"),
        };
        rows.push(known.get(&*name).copied());
        names.push(name);
    }
    let mut unsupported = BTreeMap::<&str, usize>::new();
    for subgraph in subgraphs {
        for operator in subgraph.tables(field::OPERATORS)? {
            let code = operator.scalar::<u32>(field::CODE_INDEX)? as usize;
            if rows.get(code).ok_or_else(damaged)?.is_none() {
                *unsupported.entry(&names[code]).or_default() += 1;
            }
        }
    }
    if unsupported.is_empty() {
        return Ok(rows);
    }
    let listed = |(name, count): (&&str, &usize)| match count {
        1 => name.to_string(),
        _ => format!("{name} ({count} times)"),
    };
    let list = unsupported.iter().map(listed).collect::<Vec<_>>().join(", ");
    let error = Error::new(format!("the model has ops that are not supported: {list}"));
    Err(error.help("export the model without them, or with ops that do the same"))
}

/// The subgraphs that only give variables their first values.
fn initializers(subgraphs: &[Table], rows: &[Option<&OpDef>]) -> Result<FxHashSet<usize>> {
    let mut found = FxHashSet::default();
    for subgraph in subgraphs {
        for operator in subgraph.tables(field::OPERATORS)? {
            if rows[operator.scalar::<u32>(field::CODE_INDEX)? as usize]
                .is_some_and(|row| &*row.name == "tfl.call_once")
            {
                found.insert(state::initializer(operator)?);
            }
        }
    }
    Ok(found)
}

/// The first subgraph is `main`, and another has its signature's key if that is free.
fn function_names(signatures: &[Option<Table>]) -> Result<Vec<Name>> {
    let (mut names, mut taken) = (vec![Name::from("main")], FxHashSet::default());
    for (number, signature) in signatures.iter().enumerate().skip(1) {
        let key = signature.map(|signature| signature.string(field::SIGNATURE_KEY)).transpose()?;
        let key =
            key.filter(|key| key != "main" && !key.starts_with("subgraph.") && taken.insert(key.clone()));
        names.push(key.map_or_else(|| format!("subgraph.{number}").into(), Name::from));
    }
    Ok(names)
}

struct Reader<'r, 'a> {
    file: &'r Bytes,
    buffers: &'r [Table<'a>],
    subgraphs: &'r [Table<'a>],
    graph: &'r mut Graph,
    block: Block,
    /// Whether users call this function, and so choose its open sizes.
    is_entry: bool,
    tensors: Vec<Table<'a>>,
    /// The value of each tensor that has one so far.
    values: Vec<Option<Value>>,
    state: State,
}

impl<'a> Reader<'_, 'a> {
    fn function(
        &mut self,
        subgraph: Table,
        signature: Option<Table>,
        name: &Name,
        rows: &[Option<&OpDef>],
        functions: &[Name],
    ) -> Result<()> {
        let (inputs, outputs) = (subgraph.ints(field::INPUTS)?, subgraph.ints(field::OUTPUTS)?);
        let input_types = [self.types(&inputs)?, self.state.types.clone()].concat();
        self.block = self.graph.add_block(input_types.iter().cloned());
        self.state.values = self.graph.arguments(self.block)[inputs.len()..].to_vec();
        for (&tensor, &value) in inputs.iter().zip(self.graph.arguments(self.block)) {
            self.values[tensor as usize] = Some(value);
        }
        for operator in subgraph.tables(field::OPERATORS)? {
            let row =
                rows[operator.scalar::<u32>(field::CODE_INDEX)? as usize].expect("`rows` refuses the rest");
            self.operator(operator, row, functions)?;
        }
        let mut operands = outputs.iter().map(|&tensor| self.value(tensor)).collect::<Result<Vec<_>>>()?;
        operands.extend(&self.state.values);
        let output_types = operands.iter().map(|&value| self.graph.ty(value).clone()).collect();
        self.insert(NewOp { name: "func.return".into(), operands, ..NewOp::default() });
        let mut attrs = Attrs::default()
            .with("sym_name", Attr::Str(name.clone()))
            .with("function_type", Attr::Type(Type::Function(input_types.into(), output_types)))
            .with("arg_attrs", self.names(&inputs, signature, field::SIGNATURE_INPUTS)?)
            .with("res_attrs", self.names(&outputs, signature, field::SIGNATURE_OUTPUTS)?);
        if !self.state.firsts.is_empty() {
            attrs
                .set("cwise.state", Attr::List(self.state.firsts.iter().cloned().map(Attr::Dense).collect()));
        }
        if let Some(signature) = signature {
            let key = Attr::Str(signature.string(field::SIGNATURE_KEY)?.into());
            attrs.set("tf_saved_model.exported_names", Attr::List([key].into()));
        } else if !self.is_entry {
            attrs.set("sym_visibility", Attr::Str("private".into()));
        }
        let function =
            NewOp { name: "func.func".into(), attrs, regions: vec![vec![self.block]], ..NewOp::default() };
        self.graph.insert(Place::End(self.graph.top()), function);
        Ok(())
    }

    fn names(&self, tensors: &[i64], signature: Option<Table>, slot: usize) -> Result<Attr> {
        let mut aliases = FxHashMap::default();
        for alias in signature.map_or(Ok(vec![]), |signature| signature.tables(slot))? {
            aliases
                .insert(i64::from(alias.scalar::<u32>(field::ALIASED_TENSOR)?), alias.string(field::ALIAS)?);
        }
        let named = |&tensor: &i64| {
            let name = aliases
                .get(&tensor)
                .map_or_else(|| self.tensor(tensor)?.name(), |name| Ok(Name::from(&**name)));
            let mut attrs = Attrs::default().with("cwise.name", Attr::Str(name?));
            let (suggested, open) =
                (self.tensor(tensor)?.ty(false)?.dims, self.tensor(tensor)?.open_ty()?.dims);
            if slot == field::SIGNATURE_INPUTS && self.is_entry && suggested != open {
                attrs.set("cwise.default_shape", Attr::Ints(suggested.unwrap_or_default().into()));
            }
            Ok(Attr::Dict(attrs))
        };
        let unnamed = self.state.types.iter().map(|_| Ok(Attr::Dict(Attrs::default())));
        Ok(Attr::List(tensors.iter().map(named).chain(unnamed).collect::<Result<_>>()?))
    }

    fn operator(&mut self, operator: Table, row: &OpDef, functions: &[Name]) -> Result<()> {
        let (mut inputs, outputs) = (operator.ints(field::INPUTS)?, operator.ints(field::OUTPUTS)?);
        if row.has_trait("variable") {
            return self.access_variable(row, &inputs, &outputs);
        }
        let updates = row.property(":updates").and_then(|list| list.first()?.items()).unwrap_or_default();
        let Some(&first) = outputs.first() else { bail!("a {} has no output", row.name) };
        let location = self.location(first)?;
        let arity = |at: usize| row.operands.get(at).map(|operand| operand.arity);
        // The long operand lists of recurrent ops have gaps.
        let may_lack = |at: usize| {
            arity(at) == Some(Arity::Optional) || (!updates.is_empty() && arity(0) == Some(Arity::Many))
        };
        while arity(inputs.len()) == Some(Arity::Optional) {
            inputs.push(-1);
        }
        let operand = |(at, &tensor): (usize, &i64)| match (tensor, may_lack(at)) {
            (-1, true) => {
                let absent =
                    NewOp { name: "tfl.no_value".into(), results: vec![Type::None], ..NewOp::default() };
                Ok(self.insert(absent)[0])
            }
            (-1, _) => Err(Error::new(format!("{} lacks its operand {at}", row.name)).at(&location)),
            _ => self.value(tensor),
        };
        let operands = inputs.iter().enumerate().map(operand).collect::<Result<_>>()?;
        let attrs = options::read(row, operator, functions).map_err(|error| error.at(&location))?;
        let updated = |at: &Sexpr| self.state.of_tensor(*inputs.get(at.word()?.parse::<usize>().ok()?)?);
        let updated = updates.iter().map(updated).collect::<Option<Vec<usize>>>();
        let updated = updated.ok_or_else(|| {
            Error::new(format!("the state of {} is not a variable tensor", row.name)).at(&location)
        })?;
        let (name, mut results) = (row.name.clone(), self.types(&outputs)?);
        results.extend(updated.iter().map(|&number| self.state.types[number].clone()));
        let results =
            self.insert(NewOp { name, operands, attrs, results, regions: vec![], location }).to_vec();
        updated
            .iter()
            .zip(&results[outputs.len()..])
            .for_each(|(&number, &next)| self.state.values[number] = next);
        for (tensor, value) in outputs.into_iter().zip(results) {
            self.values[tensor as usize] = Some(value);
        }
        Ok(())
    }

    fn insert(&mut self, new: NewOp) -> &[Value] {
        let op = self.graph.insert(Place::End(self.block), new);
        self.graph.results(op)
    }

    fn tensor(&self, number: i64) -> Result<Tensor<'a>> {
        self.tensors.get(number as usize).copied().map(Tensor).ok_or_else(damaged)
    }

    fn location(&self, tensor: i64) -> Result<Location> {
        Ok(Location { layer: Some(self.tensor(tensor)?.name()?), position: None })
    }

    fn placed<T>(&self, tensor: i64, result: Result<T>) -> Result<T> {
        result.or_else(|error| Err(error.at(&self.location(tensor)?)))
    }

    fn types(&self, tensors: &[i64]) -> Result<Vec<Type>> {
        let read = if self.is_entry { Tensor::open_ty } else { |tensor: Tensor<'a>| tensor.ty(false) };
        let ty = |&tensor: &i64| Ok(Type::Tensor(Arc::new(self.placed(tensor, read(self.tensor(tensor)?))?)));
        tensors.iter().map(ty).collect()
    }

    /// The value of a tensor. One that has none yet is a constant.
    fn value(&mut self, number: i64) -> Result<Value> {
        let tensor = self.tensor(number)?;
        if let Some(value) =
            self.values[number as usize].or(self.state.of_tensor(number).map(|at| self.state.values[at]))
        {
            return Ok(value);
        }
        let ty = self.placed(number, tensor.ty(true))?;
        let contents = self.placed(number, tensor.contents(&ty, self.buffers, self.file))?;
        let constant = NewOp {
            name: if ty.quant.is_some() { "tfl.pseudo_qconst" } else { "tfl.pseudo_const" }.into(),
            attrs: Attrs::default().with("value", Attr::Dense(contents)),
            results: vec![Type::Tensor(Arc::new(ty))],
            location: self.location(number)?,
            ..NewOp::default()
        };
        let value = self.insert(constant)[0];
        Ok(*self.values[number as usize].insert(value))
    }
}

#[test]
fn every_code_is_a_builtin_or_custom() {
    for code in crate::table().rows().filter_map(|row| row.property(":code")?[0].word()) {
        assert!(
            code.starts_with("custom:") || BUILTINS.split_whitespace().any(|name| name == &**code),
            "{code}"
        );
    }
}
