//! A model as it was read, and the way to one entry with fixed shapes.

use crate::front_end::FRONT_ENDS;
use crate::function::{state, tensor_bytes};
use crate::origin::Origin;
use crate::pipeline::{lower, shape, shape_devices};
use crate::ports::{fix_shapes, inputs, outputs, with_fixed_batches};
use crate::rules::apply_rules;
use crate::staging::Staging;
use crate::{DType, Device, Error, Options, Result, TensorInfo, Weights};
use cwise_ir::table::Table;
use cwise_ir::{Attr, Bytes, Dense, Graph, Op};
use cwise_optimize::replicas::{stack_devices, stacked_devices};
use cwise_optimize::{entry, select_entry};

/// A verified model, in the dialect of its file.
pub struct Model {
    pub graph: Graph,
    pub table: &'static Table,
    /// For what the file says and its graph does not hold, such as metadata.
    pub tflite_file: Option<Bytes>,
    pub origin: Origin,
    pub weights: Weights,
}

impl Model {
    /// The options, with which all programs share this model's packed weights.
    #[doc(hidden)]
    pub fn sharing_weights(&self, options: &Options) -> Options {
        Options { weights: self.weights.clone(), ..options.clone() }
    }

    /// A model of a graph that was derived from this one's.
    pub fn with_graph(&self, graph: Graph) -> Model {
        Model {
            graph,
            table: self.table,
            tflite_file: None,
            origin: self.origin.clone(),
            weights: self.weights.clone(),
        }
    }

    /// The names of the functions or signatures that can be run.
    pub fn entries(&self) -> Vec<&str> {
        cwise_optimize::entries(&self.graph)
    }

    /// The inputs of an entry, or of the default one.
    pub fn inputs(&self, entry_name: Option<&str>) -> Result<Vec<TensorInfo>> {
        inputs(&self.graph, entry(&self.graph, entry_name)?).map(|infos| self.of_all_devices(infos))
    }

    pub fn outputs(&self, entry_name: Option<&str>) -> Result<Vec<TensorInfo>> {
        outputs(&self.graph, entry(&self.graph, entry_name)?).map(|infos| self.of_all_devices(infos))
    }

    fn of_all_devices(&self, mut infos: Vec<TensorInfo>) -> Vec<TensorInfo> {
        if let Some(count) = stacked_devices(&self.graph, self.table) {
            for info in &mut infos {
                info.shape.insert(0, Some(count));
                info.size_names.insert(0, None);
            }
        }
        infos
    }

    /// The entry alone, with the given input shapes and the user's rules applied.
    pub fn selected(&self, options: &Options) -> Result<Graph> {
        let mut graph = self.graph.clone();
        if options.device == Device::Auto {
            note_wishes(&mut graph);
        }
        select_entry(&mut graph, options.entry.as_deref())?;
        stack_devices(&mut graph, self.table)?;
        let function = entry(&graph, None)?;
        fix_shapes(&mut graph, function, &options.input_shapes)?;
        crate::dump::graph("input", &graph, self.table);
        apply_rules(&options.rules, &mut graph, self.table)?;
        for front_end in FRONT_ENDS {
            front_end.adapt_to_inputs(&mut graph, function);
        }
        Ok(graph)
    }

    /// The entry alone, in core ops with fixed shapes.
    pub fn lowered(&self, options: &Options) -> Result<(Graph, Op)> {
        let mut graph = self.selected(options)?;
        let function = shape(&mut graph, self.table)?;
        lower(&mut graph, self.table, options)?;
        Ok((graph, function))
    }

    /// The entry alone after the shaping passes, or as far as they get without values.
    pub fn shaped(&self, options: &Options) -> Result<Shaped> {
        let options = &with_fixed_batches(&self.graph, &self.inputs(options.entry.as_deref())?, options)?;
        let mut graph = self.selected(options)?;
        let (function, staged) = match shape_devices(&mut graph, self.table) {
            Ok(function) => (function, None),
            Err(error) => match Staging::new(self.selected(options)?, self.table)? {
                Some(staged) => (entry(&graph, None)?, Some(staged)),
                None => return Err(error),
            },
        };
        let inputs = inputs(&graph, function)?;
        let outputs = outputs(&graph, function)?;
        if let Some(open) = inputs.iter().find(|input| input.fixed_shape().is_none()) {
            let error = cwise_ir::Error::new(format!("the input {:?} has an open size", open.name));
            return Err(error.help("`--shape` fixes it, as does `Options::input_shapes`").into());
        }
        let state = state(&graph, function).iter().map(first_value).collect::<Result<Vec<_>>>()?;
        let sizes = Vec::from_iter(
            state.iter().map(|value| value.elem().bytes().saturating_mul(value.count() as usize)),
        );
        let [argument_sizes, result_sizes] = tensor_bytes(&graph, function);
        if !argument_sizes.ends_with(&sizes) || (staged.is_none() && !result_sizes.ends_with(&sizes)) {
            return Err(Error::new("the model's state must keep its shape from call to call"));
        }
        Ok(Shaped { graph, function, inputs, outputs, state, staged })
    }
}

fn first_value(attr: &Attr) -> Result<Dense> {
    match attr {
        Attr::Dense(values) if DType::of(values.elem()).is_some() => Ok(values.clone()),
        Attr::Dense(values) => Err(Error::new(format!("a tensor cannot hold {}", values.elem()))),
        _ => Err(Error::new("`cwise.state` must list tensors")),
    }
}

/// An entry after the shaping passes.
pub struct Shaped {
    pub graph: Graph,
    pub function: Op,
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
    /// The first values of what the model keeps between calls.
    pub state: Vec<Dense>,
    /// If a shape depends on values: the way to run the model.
    pub staged: Option<Staging>,
}

/// What a `device` attribute asks for, such as `/job:worker/device:GPU:0` or `CPU`.
fn names_gpu(device: &str) -> Option<bool> {
    let device = device.to_ascii_lowercase();
    device
        .split(['/', ':', '_'])
        .rev()
        .find_map(|word| matches!(word, "cpu" | "gpu").then_some(word == "gpu"))
}

/// Notes each op's `device`, or that of an op around it, in its location, which every pass hands on.
fn note_wishes(graph: &mut Graph) {
    for op in graph.walk(graph.top()) {
        let own = ["device", "tac.device"].into_iter().find_map(|key| names_gpu(graph.attrs(op).str(key)?));
        let outer = graph.owner(op);
        graph.location_mut(op).wants_gpu = own.or_else(|| graph.location(outer?).wants_gpu);
    }
}
