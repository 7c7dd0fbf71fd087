//! A call of a function of the host. It is scheduled as an algorithm whose every task makes one call.

use super::{Lowerer, Site, product};
use crate::flow::{AlgorithmCall, Id, Kind};
use crate::{abi, element};
use cwise_algorithms::{Algorithm, Task, Tensor};
use cwise_ir::{Elem, Type, Value};
use cwise_kernel::{Callee, Target, Ty};
use cwise_stablehlo::attrs;

/// It keeps the sum over all workers from overflowing. The limit on memory refuses far less.
const MOST_SCRATCH_BYTES: i64 = 1 << 48;

struct HostCall {
    /// The index of the op, by which the host knows the call.
    number: i64,
    tasks: i64,
    results: Vec<Tensor>,
    /// The scratch starts with the addresses of the tensors, and of the rest of it.
    list_bytes: i64,
    scratch_bytes: i64,
}

pub fn host_call(lowerer: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    let graph = op.graph;
    let attrs = attrs::HostCall(op.attrs);
    let tasks = attrs.tasks();
    let results = graph.results(op.op);
    let is_divided = |&value: &Value| product(op.dims(value)) % tasks == 0;
    let is_valid = tasks > 0
        && (0..=MOST_SCRATCH_BYTES).contains(&attrs.scratch_bytes())
        && *graph.ty(*results.last()?) == Type::tensor([tasks], Elem::I32)
        && graph.operands(op.op).iter().chain(results).all(is_divided);
    if lowerer.target.is_none() || !is_valid {
        return None;
    }
    let types = results.iter().map(|&value| lowerer.tensor(value)).collect::<Option<Vec<_>>>()?;
    let tensor = |&(elem, count): &(Elem, i64)| Tensor { scalar: element::held_as(elem), dims: vec![count] };
    let algorithm = Box::new(HostCall {
        number: op.op.index() as i64,
        tasks,
        results: types.iter().map(tensor).collect(),
        list_bytes: abi::argument(op.ids.len() + results.len() + 1),
        scratch_bytes: attrs.scratch_bytes(),
    });
    Some(lowerer.flow.add_with_results(&types, |results| {
        let operands = op.ids.clone();
        Kind::Algorithm(Box::new(AlgorithmCall {
            name: "host call",
            algorithm,
            operands,
            results,
            takes_context: true,
        }))
    }))
}

impl Algorithm for HostCall {
    fn results(&self) -> Vec<Tensor> {
        self.results.clone()
    }

    fn tasks(&self, _: &Target) -> i64 {
        self.tasks
    }

    fn scratch_bytes(&self, _: &Target) -> i64 {
        self.list_bytes + self.scratch_bytes
    }

    /// A call with several tasks asks for them to be shared out.
    fn cycles(&self, target: &Target) -> i64 {
        target.sharing_cycles
    }

    fn emit(&self, task: &Task) {
        let (&context, operands) = task.operands.split_last().expect("the context");
        let addresses = [operands, &task.results, &[task.scratch.offset(self.list_bytes)]].concat();
        for (number, &address) in addresses.iter().enumerate() {
            task.scratch.store(abi::argument(number), address);
        }
        let function = Callee::Pointer(context.load(abi::CONTEXT_CALL, Ty::PTR).id);
        task.builder.call(function, &[context, task.builder.index(self.number), task.number, task.scratch]);
    }
}
