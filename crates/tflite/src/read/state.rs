//! What a model keeps between calls: variable tensors, which recurrent ops update, and resource variables.
//!
//! Each becomes a last argument and a last result of the function. The function's `cwise.state` lists their
//! first values.

use super::{Reader, field};
use cwise_ir::flatbuffer::{Table, damaged};
use cwise_ir::table::OpDef;
use cwise_ir::{Dense, Elem, Error, Result, TensorType, Type, Value, bail, ensure};
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

const OPTIONS: usize = 4;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Tensor(i64),
    /// A container and a name in it.
    Resource(String, String),
}

#[derive(Default)]
pub struct State {
    pub types: Vec<Type>,
    pub firsts: Vec<Dense>,
    /// What each holds at the operator being read.
    pub values: Vec<Value>,
    numbers: FxHashMap<Key, usize>,
    /// The variable that each handle tensor names.
    handles: FxHashMap<i64, Key>,
}

/// The subgraph that a `CALL_ONCE` runs.
pub fn initializer(operator: Table) -> Result<usize> {
    Ok(operator.table(OPTIONS)?.map_or(Ok(0), |options| options.scalar::<u32>(0))? as usize)
}

impl State {
    fn add(&mut self, key: Key, ty: TensorType, first: Option<Dense>) {
        if let Entry::Vacant(entry) = self.numbers.entry(key) {
            // LiteRT starts an int8 tensor at its zero point, and any other at 0.
            let zero =
                ty.quant.as_ref().filter(|_| ty.elem == Elem::I8).map_or(0, |quant| quant.zero_points[0]);
            let zeros = || Dense::from_bits(ty.elem, ty.dims.as_deref().unwrap_or_default(), [zero as u64]);
            entry.insert(self.types.len());
            self.firsts.push(first.unwrap_or_else(zeros));
            self.types.push(Type::Tensor(Arc::new(ty)));
        }
    }

    /// The number of the state that a variable tensor is.
    pub fn of_tensor(&self, tensor: i64) -> Option<usize> {
        self.numbers.get(&Key::Tensor(tensor)).copied()
    }

    fn named_by(&self, inputs: &[i64]) -> Result<Key> {
        let key = inputs.first().and_then(|handle| self.handles.get(handle)).cloned();
        key.ok_or_else(|| Error::new("a variable that is passed into a loop or branch is not supported"))
    }
}

impl<'a> Reader<'_, 'a> {
    /// Finds the state of a subgraph. In one that only initialises variables, what is assigned is a first value.
    pub(super) fn find_state(
        &mut self,
        subgraph: Table<'a>,
        rows: &[Option<&OpDef>],
        is_initializer: bool,
    ) -> Result<()> {
        for operator in subgraph.tables(field::OPERATORS)? {
            let row =
                rows[operator.scalar::<u32>(field::CODE_INDEX)? as usize].expect("`rows` refuses the rest");
            let (inputs, outputs) = (operator.ints(field::INPUTS)?, operator.ints(field::OUTPUTS)?);
            match (&*row.name, &inputs[..], &outputs[..]) {
                ("tfl.var_handle", _, &[handle]) => {
                    let options = operator.table(OPTIONS)?;
                    let [container, name] = [0, 1].map(|slot| {
                        options.map_or(Ok(String::new()), |options| Ok(options.string(slot)?.to_string()))
                    });
                    self.state.handles.insert(handle, Key::Resource(container?, name?));
                }
                ("tfl.assign_variable", &[_, value], _) | ("tfl.read_variable", _, &[value]) => {
                    let (tensor, ty) = (self.tensor(value)?, self.tensor(value)?.ty(is_initializer)?);
                    let first =
                        is_initializer.then(|| tensor.contents(&ty, self.buffers, self.file)).transpose()?;
                    self.state.add(self.state.named_by(&inputs)?, ty, first);
                }
                _ if is_initializer => {
                    bail!("{} is not supported where variables get their first values", row.name)
                }
                ("tfl.call_once", ..) => {
                    let once = *self.subgraphs.get(initializer(operator)?).ok_or_else(damaged)?;
                    let own = (
                        std::mem::replace(&mut self.tensors, once.tables(field::TENSORS)?),
                        std::mem::take(&mut self.state.handles),
                    );
                    self.find_state(once, rows, true)?;
                    (self.tensors, self.state.handles) = own;
                }
                _ => {
                    for &input in inputs.iter().filter(|&&input| input >= 0) {
                        if self.tensor(input)?.is_variable()? {
                            self.state.add(Key::Tensor(input), self.tensor(input)?.ty(false)?, None);
                        }
                    }
                }
            }
        }
        ensure!(
            self.is_entry || self.state.types.is_empty(),
            "state inside a loop or branch is not supported"
        );
        Ok(())
    }

    /// Carries out an operator on resource variables, which leaves no op behind.
    pub(super) fn access_variable(&mut self, row: &OpDef, inputs: &[i64], outputs: &[i64]) -> Result<()> {
        let number = |state: &State| state.numbers.get(&state.named_by(inputs)?).copied().ok_or_else(damaged);
        match (&*row.name, inputs, outputs) {
            ("tfl.read_variable", _, &[value]) => {
                self.values[value as usize] = Some(self.state.values[number(&self.state)?])
            }
            ("tfl.assign_variable", &[_, value], _) => {
                let number = number(&self.state)?;
                self.state.values[number] = self.value(value)?;
            }
            ("tfl.var_handle" | "tfl.call_once", ..) => {}
            _ => return Err(damaged()),
        }
        Ok(())
    }
}
