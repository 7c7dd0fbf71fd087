//! An entry whose sizes are arguments, up to bounds: what an object serves a range of shapes with. Sizes that the model
//! counts, as after `WHERE`, have bounds of their own.

use crate::ports::{inputs, with_fixed_batches};
use crate::ranged::{Failure, Fit, Place, Ranged, Ties, attempt};
use crate::{DType, Error, Model, Options, Result, Shaped, TensorInfo};
use cwise_ir::Type;
use cwise_ir::sizes::CountTies;
use cwise_optimize::padding::Part;
use std::collections::BTreeSet;

impl Model {
    /// Like [`Model::shaped`], where [`Options::bounded_sizes`] are only bounds. The ports have their largest shapes. Each size
    /// that can be chosen is a further input, and each shape that follows from them a further output.
    pub fn bounded(&self, options: &Options) -> Result<Shaped> {
        let infos = self.inputs(options.entry.as_deref())?;
        let open =
            BTreeSet::from_iter(options.bounded_sizes.iter().map(|&(input, axis)| Place { input, axis }));
        let selected = self.selected(&with_fixed_batches(&self.graph, &infos, options)?)?;
        let mut ports = inputs(&selected, cwise_optimize::entry(&selected, None)?)?;
        let shapes = ports.iter().map(|port| {
            port.fixed_shape().ok_or_else(|| Error::new(format!("the input {:?} needs a shape", port.name)))
        });
        let shapes = shapes.collect::<Result<Vec<_>>>()?;
        for &Place { input, axis } in &open {
            let is_open =
                infos.get(input).is_some_and(|info| !info.has_rank || info.shape.get(axis) == Some(&None));
            if !is_open || shapes[input].get(axis).is_none_or(|&bound| bound < 2) {
                let message = format!(
                    "dimension {axis} of input {input} can have a bound only if it is open, and the bound is 2 or more"
                );
                return Err(Error::new(message));
            }
        }
        let example = Vec::from_iter(shapes.iter().map(Vec::as_slice));
        let ranged = least_tied(self, options, &example, &open)?;

        let fit = ranged.fit(&example).expect("it was made for these");
        check_room(&ranged, &fit)?;
        let bounds = &fit.symbols[..ranged.symbols.len()];
        let graph = ranged.template.dense(self.table, &fit.lengths, bounds, &ranged.guards)?;
        cwise_ir::verify(&graph, self.table)?;
        let integers =
            |name: String, dims: &[i64]| TensorInfo::new(name, &Type::tensor(dims, DType::I32.elem()));
        for Place { input, axis } in ranged.symbols.iter().map(|symbol| symbol.place) {
            let name = infos[input].size_names.get(axis).cloned().flatten();
            ports.push(integers(name.unwrap_or_else(|| format!("{}_size_{axis}", infos[input].name)), &[])?);
        }
        let mut outputs = ranged.outputs.clone();
        for (number, dims) in ranged.output_parts.iter().enumerate() {
            let size =
                |parts: &Vec<Part>| Some(parts.iter().map(|part| part.size(&fit.lengths) as usize).product());
            outputs[number].shape = dims.iter().map(size).collect();
            if dims.iter().flatten().any(|part| matches!(part, Part::Open(_))) {
                outputs.push(integers(format!("{}_shape", outputs[number].name), &[dims.len() as i64])?);
            }
        }
        let function = cwise_optimize::entry(&graph, None)?;
        Ok(Shaped { graph, function, inputs: ports, outputs, state: vec![], staged: None })
    }
}

/// Each length has the room that it needs where all counts are at their bounds. That is too little for one that falls with a count.
fn check_room(ranged: &Ranged, fit: &Fit) -> Result<()> {
    for count in ranged.symbols.len()..fit.symbols.len() {
        let mut symbols = fit.symbols.clone();
        symbols[count] = 0;
        let mut lengths = ranged.template.open_lengths().iter().zip(&fit.lengths);
        if lengths.any(|(length, &room)| length.evaluate(&symbols) > room.into()) {
            return Err(Error::new("a size grows as the model counts fewer elements"));
        }
    }
    Ok(())
}

/// Sizes are tied by their bounds only if the model needs that.
fn least_tied(
    model: &Model,
    options: &Options,
    bounds: &[&[usize]],
    open: &BTreeSet<Place>,
) -> Result<Ranged> {
    let tied = |ties| {
        let mut counts = CountTies::new();
        loop {
            let failure = match attempt(model, options, bounds, open, ties, Some(&counts)) {
                Ok((ranged, _)) => return Ok(ranged),
                Err(failure) => failure,
            };
            // Two tensors that one mask has picked from are counted apart.
            let [.., earlier, later] = Vec::from_iter(failure.counts.iter().copied())[..] else {
                return Err(failure);
            };
            counts.insert(later, earlier);
        }
    };
    if open.is_empty() {
        return tied(Ties::None).map_err(|failure| failure.error);
    }
    let outcome = tied(Ties::None).or_else(|_| tied(Ties::Equal)).or_else(|_| tied(Ties::EqualOrSum));
    outcome.map_err(|Failure { error: Error(error), counts, .. }| {
        if !counts.is_empty() {
            return Error(error);
        }
        let help =
            "sizes that must be equal need equal bounds; otherwise fix the size, or run the model in memory";
        error.about("a size that has a bound cannot vary").help(help).into()
    })
}
