//! `cwise run --verify`: compares native code with the reference evaluator.

use crate::port::Port;
use crate::report::note;
use crate::summary::{Tolerance, number};
use cwise_driver::{Engine, Model, Options, Precision, Probe, TensorInfo};
use cwise_engine::Tensor;
use cwise_ir::{Dense, Error, Result};

/// By default a float may differ by this share of its tensor's largest, or by a few of its type's own steps there.
const SHARE: f64 = 1e-3;
const ROUNDINGS: f64 = 8.0;
/// Requantizing in float moves a value by a step now and then, and later layers spread that.
const SHARE_OF_STEPS: f64 = 1.0 / 16.0;

struct Judge<'a> {
    model: &'a Model,
    options: &'a Options,
    inputs: &'a [Tensor],
    tolerance: &'a Tolerance,
    /// It leaves out the user's rules, so they are checked too.
    reference: Options,
}

pub fn verify(
    model: &Model,
    options: &Options,
    inputs: &[Tensor],
    results: &[Dense],
    tolerance: &Tolerance,
) -> Result<()> {
    if options.precision != Precision::F32 {
        return verify_in_f32(model, options, inputs, results, tolerance);
    }
    let mut reference = options.clone();
    reference.engine = Engine::Reference;
    reference.rules = vec![];
    reference.mpi = None;
    reference.device = cwise_driver::Device::Cpu;
    let mut judge = Judge { model, options, inputs, tolerance, reference };
    let Some(mut differs) = judge.difference(results)? else { return Ok(()) };
    // Later layers can turn one step of a quantized value into any difference, so no bound would do.
    if !options.strict && !tolerance.is_given() && is_quantized(model) {
        judge.reference.relaxed_reference = true;
        let Some(remaining) = judge.difference(results)? else {
            note(format!("requantizing in float, which `--strict` leaves out, is why {}", differs.message));
            return Ok(());
        };
        differs = remaining;
    }
    let error = judge.first_layer().ok().flatten().map_or(differs.clone(), |layer| {
        layer.changed(|it| it.message += &format!("\nIn the end, {}", differs.message))
    });
    let error = error.about("native code differs from the reference");
    Err(if options.strict { error } else { error.help("`--strict` shows whether rounding is the cause") })
}

/// No bound suits a narrower precision, so this tells its error, and checks the code that the model has without it.
fn verify_in_f32(
    model: &Model,
    options: &Options,
    inputs: &[Tensor],
    results: &[Dense],
    tolerance: &Tolerance,
) -> Result<()> {
    let mut options = options.clone();
    options.precision = Precision::F32;
    options.mpi = None;
    let (infos, exact) = run(model, &options, inputs)?;
    verify(model, &options, inputs, &exact, tolerance)?;
    let ports = Port::all("output", &infos);
    for (port, (got, want)) in ports.iter().zip(results.iter().zip(&exact)) {
        note(format!("under `--precision`, {} {}", port.title(), cost(got, want)));
        if tolerance.is_given() {
            tolerance.check(port, got, want)?;
        } else if got.shape() == want.shape() && count_not_finite(got) > count_not_finite(want) {
            return Err(Error::new(format!(
                "{} is not finite under `--precision`, but is in f32",
                port.title()
            )));
        }
    }
    Ok(())
}

fn count_not_finite(values: &Dense) -> usize {
    let numbers = values.as_pairs();
    let elem = numbers.elem();
    numbers.bits().into_iter().filter(|&bits| elem.is_float() && !elem.decode(bits).is_finite()).count()
}

/// How far a result is from the one in f32.
fn cost(got: &Dense, want: &Dense) -> String {
    if got.shape() != want.shape() {
        return format!("has the shape {:?} in place of {:?}", got.shape(), want.shape());
    }
    let [got, want] = [got, want].map(Dense::as_pairs);
    let elem = want.elem();
    let pairs = Vec::from_iter(
        got.bits().into_iter().zip(want.bits()).map(|(x, y)| [x, y].map(|it| elem.decode(it))),
    );
    let differing = || pairs.iter().filter(|[x, y]| x != y && !(x.is_nan() && y.is_nan()));
    if differing().next().is_none() {
        return "is unchanged".into();
    }
    if !elem.is_float() {
        return format!("differs in {} of {} elements", differing().count(), pairs.len());
    }
    let errors = || differing().map(|[x, y]| (x - y).abs());
    let energy: f64 = pairs.iter().map(|[_, y]| y * y).filter(|square| square.is_finite()).sum();
    let share = (errors().map(|error| error * error).sum::<f64>() / energy).sqrt();
    let largest = errors().max_by(f64::total_cmp).unwrap_or(0.0);
    format!("has an RMS error of {}%, and at most {} in one element", number(100.0 * share), number(largest))
}

fn run(model: &Model, options: &Options, inputs: &[Tensor]) -> Result<(Vec<TensorInfo>, Vec<Dense>)> {
    let program = cwise_engine::compile(model, options)?;
    let results = program.session()?.run(inputs)?;
    Ok((program.outputs().to_vec(), results.iter().map(Tensor::to_dense).collect()))
}

fn is_quantized(model: &Model) -> bool {
    let graph = &model.graph;
    let mut values = graph.walk(graph.top()).into_iter().flat_map(|op| graph.results(op));
    values.any(|&value| graph.ty(value).quant().is_some())
}

impl Judge<'_> {
    fn difference(&self, results: &[Dense]) -> Result<Option<Error>> {
        let (infos, wanted) = run(self.model, &self.reference, self.inputs)?;
        let ports = Port::all("output", &infos);
        let mut each = ports.iter().zip(&infos).zip(results.iter().zip(&wanted));
        Ok(each.find_map(|((port, info), (got, want))| self.compare(port, info, got, want).err()))
    }

    fn compare(&self, port: &Port, info: &TensorInfo, got: &Dense, want: &Dense) -> Result<()> {
        let numbers = want.as_pairs();
        let elem = numbers.elem();
        let slack = if let cwise_ir::Elem::Float(kind) = elem {
            let sizes = numbers.bits().into_iter().map(|bits| elem.decode(bits).abs());
            let step = kind.decode(kind.encode(1.0) + 1) - 1.0;
            sizes.filter(|size| size.is_finite()).fold(0.0, f64::max) * SHARE.max(ROUNDINGS * step)
        } else if info.quantization.is_some() && !self.options.strict {
            SHARE_OF_STEPS * f64::from(elem.bits()).exp2()
        } else {
            0.0
        };
        self.tolerance.or_within(slack).check(port, got, want)
    }

    /// Halves the model until it finds the first layer after which something that is still needed differs. Returning
    /// all layers at once would keep the compiler from fusing them, and so could hide the fault.
    fn first_layer(&self) -> Result<Option<Error>> {
        let probe = Probe::new(self.model, self.reference.entry.as_deref())?;
        let all = Vec::from_iter(0..probe.layers.len());
        let (infos, wanted) = run(&probe.returning(&all), &self.reference, self.inputs)?;
        let mut options = self.options.clone();
        let mut first = None;
        let mut range = 0..all.len();
        options.mpi = None;
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            let needed =
                Vec::from_iter((0..=middle).filter(|&number| probe.layers[number].needed_until > middle));
            let (_, found) = run(&probe.returning(&needed), &options, self.inputs)?;
            let differs = needed.iter().zip(&found).find_map(|(&number, got)| {
                let layer = &probe.layers[number];
                let info = &infos[number];
                let port = Port::all("result", std::slice::from_ref(info)).remove(0);
                let error = self.compare(&port, info, got, &wanted[number]).err()?;
                let detail = error.message.trim_start_matches(&port.title());
                Some(Error::new(format!("first at {}, whose result{detail}", layer.op)).at(&layer.location))
            });
            range = if differs.is_some() { range.start..middle } else { middle + 1..range.end };
            first = differs.or(first);
        }
        Ok(first)
    }
}
