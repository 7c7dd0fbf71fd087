//! Where the `tfl` dialect's text differs from what a `.tflite` file is read into.

use crate::stateful::{first_count, updated_operands};
use cwise_ir::table::Table;
use cwise_ir::text::Normalizer;
use cwise_ir::{Attr, Attrs, Block, Dense, Elem, Graph, NewOp, Op, Place, Result, Type, Value, bail, ensure};

pub const NORMALIZERS: &[(&str, Normalizer)] = &[
    ("tfl.while", REGIONS),
    ("tfl.if", REGIONS),
    ("tfl.lstm", LSTM),
    ("tfl.unidirectional_sequence_lstm", LSTM),
    ("tfl.bidirectional_sequence_lstm", LSTM),
    ("tfl.mirror_pad", Normalizer { read: |_, _| Ok(()), write: write_mirror_mode }),
    (
        "tfl.fake_quant",
        Normalizer {
            read: |_, new| {
                rename(&mut new.attrs, ["min", "max"], ["low", "high"]);
                Ok(())
            },
            write: |attrs| rename(attrs, ["low", "high"], ["min", "max"]),
        },
    ),
];

const LSTM_KERNELS: [&str; 2] = ["#tfl<lstm_kernel_type_attr FULL>", "#tfl<lstm_kernel_type_attr BASIC>"];
const FUNCTIONS: [[&str; 2]; 2] = [["cond", "body"], ["then_branch", "else_branch"]];

/// An op with regions names no functions.
const REGIONS: Normalizer = Normalizer {
    read: |_, new| {
        let names =
            FUNCTIONS[usize::from(&*new.name == "tfl.if")].into_iter().filter(|_| !new.regions.is_empty());
        names.for_each(|name| new.attrs.set(name, Attr::Symbol("".into())));
        Ok(())
    },
    write: |attrs| {
        for name in FUNCTIONS.as_flattened() {
            if attrs.str(name) == Some("") {
                attrs.remove(name);
            }
        }
    },
};

const LSTM: Normalizer = Normalizer {
    read: |_, new| {
        let zero = Attr::float(0.0, Elem::F32);
        let mut usual = vec![("cell_clip", zero.clone()), ("proj_clip", zero)];
        match &*new.name {
            "tfl.lstm" => usual.push(("kernel_type", Attr::int(0))),
            "tfl.unidirectional_sequence_lstm" => {
                usual.push(("diagonal_recurrent_tensors", Attr::Bool(false)))
            }
            _ => {}
        }
        usual.retain(|(name, _)| new.attrs.get(name).is_none());
        usual.into_iter().for_each(|(name, attr)| new.attrs.set(name, attr));
        if let Some(Attr::Opaque(text)) = new.attrs.get("kernel_type") {
            new.attrs.set("kernel_type", Attr::int((!text.contains("FULL")).into()));
        }
        Ok(())
    },
    write: |attrs| {
        if let Some(&text) = attrs.int("kernel_type").and_then(|number| LSTM_KERNELS.get(number as usize)) {
            attrs.set("kernel_type", Attr::Opaque(text.into()));
        }
    },
};

fn write_mirror_mode(attrs: &mut Attrs) {
    if let Some(mode @ ("REFLECT" | "SYMMETRIC")) = attrs.str("mode") {
        attrs.set("mode", Attr::Opaque(format!("#tfl<mirror_pad_attr {mode}>").into()));
    }
}

fn rename(attrs: &mut Attrs, old: [&str; 2], new: [&str; 2]) {
    for (old, new) in old.into_iter().zip(new) {
        attrs.remove(old).into_iter().for_each(|attr| attrs.set(new, attr));
    }
}

/// Gives the ops of a text the forms that their rows can lower. It changes nothing in a `.tflite` file's graph.
pub fn adopt_text(graph: &mut Graph, table: &Table) -> Result<()> {
    for op in graph.walk(graph.top()) {
        let name = graph.name(op).clone();
        let adopted = match (&*name, graph.operands(op), graph.results(op)) {
            ("tfl.while" | "tfl.if", ..) if !graph.regions(op).is_empty() => to_core(graph, op),
            // What calibration has measured of a tensor.
            ("quantfork.stats" | "quantization.stats", &[x], [_]) => {
                graph.replace(op, &[x]);
                Ok(())
            }
            (_, &[x], &[y]) if let Some(name) = core_cast(&name, graph.ty(x), graph.ty(y)) => {
                let new = NewOp {
                    name: name.into(),
                    attrs: Attrs::default(),
                    ..graph.like(op, graph.operands(op))
                };
                graph.replace_with(op, new);
                Ok(())
            }
            // The second result is a kernel's own scratch.
            ("tfl.fully_connected", _, &[y, scratch]) if graph.uses(scratch).is_empty() => {
                let new = NewOp { results: vec![graph.ty(y).clone()], ..graph.like(op, graph.operands(op)) };
                graph.replace_with(op, new);
                Ok(())
            }
            _ if name.starts_with("tfl.") => keep_state(graph, table, op),
            _ => Ok(()),
        };
        adopted.map_err(|error| error.at(graph.location(op)))?;
    }
    Ok(())
}

/// The core's name for a cast of MLIR's `quant` dialect, or of one of the converter's copies of it.
fn core_cast(name: &str, from: &Type, to: &Type) -> Option<&'static str> {
    match name
        .split_once('.')
        .filter(|(dialect, _)| ["quant", "quantfork", "quantization"].contains(dialect))?
    {
        (_, "qcast") if to.quant().is_some() => Some("stablehlo.uniform_quantize"),
        (_, "dcast") if from.quant().is_some() => Some("stablehlo.uniform_dequantize"),
        ("quantfork" | "quantization", "scast") => Some("quant.scast"),
        _ => None,
    }
}

/// A condition of one element, without dimensions.
fn truth(graph: &mut Graph, user: Op, values: &[Value]) -> Result<Vec<Value>> {
    let holds = |x: Value| {
        graph.ty(x).elem() == Some(Elem::Bool)
            && graph.ty(x).dims().into_iter().flatten().all(|size| size.abs() == 1)
    };
    ensure!(matches!(*values, [x] if holds(x)), "a condition must be one value of the type i1");
    let mut add = |new: NewOp| graph.add(Place::Before(user), new.at(graph.location(user)));
    // Unlike the core's reshape, this one takes a tensor whose rank is not yet known.
    let no_sizes = add(cwise_stablehlo::build::constant(Dense::from_bits(Elem::I32, &[0], [])))[0];
    Ok(add(NewOp::new("tfl.reshape", [values[0], no_sizes], [Type::tensor([], Elem::Bool)])))
}

fn to_core(graph: &mut Graph, op: Op) -> Result<()> {
    let (mut new, is_loop) = (graph.like(op, graph.operands(op)), &**graph.name(op) == "tfl.while");
    let blocks: Vec<Block> = graph.regions(op).concat();
    ensure!(blocks.len() == 2 && graph.regions(op).len() == 2, "{} needs two regions of one block", new.name);
    let carried = if is_loop { graph.types(&new.operands) } else { vec![] };
    for (number, old) in blocks.into_iter().enumerate() {
        let ops: Vec<Op> = graph.ops(old).collect();
        let Some((&last, ops)) = ops.split_last().filter(|_| graph.arguments(old).len() == carried.len())
        else {
            bail!("a region of {} must take {} values and end with tfl.yield", new.name, carried.len())
        };
        let block = graph.add_block(carried.clone());
        (0..carried.len())
            .for_each(|i| graph.replace_uses(graph.arguments(old)[i], graph.arguments(block)[i]));
        ops.iter().for_each(|&op| graph.move_op(op, Place::End(block)));
        graph.move_op(last, Place::End(block));
        let mut end = NewOp {
            name: "stablehlo.return".into(),
            results: vec![],
            ..graph.like(last, graph.operands(last))
        };
        if is_loop && number == 0 {
            end.operands = truth(graph, last, &end.operands)?;
        }
        graph.replace_with(last, end);
        new.regions.push(vec![block]);
    }
    if is_loop {
        ensure!(new.results.len() == carried.len(), "tfl.while needs a result for each operand");
        (new.name, new.results) = ("stablehlo.while".into(), carried);
    } else {
        (new.name, new.operands) = ("stablehlo.if".into(), truth(graph, op, &new.operands)?);
    }
    graph.replace_with(op, NewOp { attrs: Attrs::default(), ..new });
    Ok(())
}

/// In text, a recurrent op updates its constant operands in place, and a random op counts by itself. Here they
/// become the entry's state. A state that is no constant is the model's own to pass.
fn keep_state(graph: &mut Graph, table: &Table, op: Op) -> Result<()> {
    let Some(row) = table.get(graph.name(op)) else { return Ok(()) };
    let mut places = updated_operands(row);
    let lacks_counter = row.has_trait("random") && graph.operands(op).len() < row.operands.len();
    if !lacks_counter && (places.is_empty() || graph.results(op).len() > places.len()) {
        return Ok(());
    }
    let (mut new, block) = (graph.like(op, graph.operands(op)), graph.block_of(op).expect("a live op"));
    let function = graph.parent(block).filter(|&function| graph.ops(graph.top()).next() == Some(function));
    let (Some(function), Some(last)) = (function, graph.terminator(block)) else {
        bail!("in text, {} must stand directly in the entry, since it has state", row.name)
    };
    let mut firsts = graph.attrs(function).list("cwise.state").unwrap_or_default().to_vec();
    let mut kept = vec![];
    if lacks_counter {
        firsts.push(Attr::Dense(first_count(&new.attrs, firsts.len())));
        places.push(new.operands.len());
        new.operands.push(graph.add_argument(block, Type::tensor([], Elem::UInt(64))));
        kept.push(new.results.len());
    }
    for place in places {
        let Some(&state) = new.operands.get(place) else { bail!("{} lacks its operand {place}", row.name) };
        if let Some(first) = graph.producer(state).and_then(|source| graph.attrs(source).dense("value")) {
            firsts.push(Attr::Dense(first.clone()));
            new.operands[place] = graph.add_argument(block, graph.ty(state).clone());
            kept.push(new.results.len());
        }
        new.results.push(graph.ty(state).clone());
    }
    if let Some(Attr::Type(hidden)) = new.attrs.remove("effective_hidden_scale_intermediate")
        && hidden.quant().is_some()
    {
        new.attrs.set("hidden", Attr::Type(hidden));
    }
    let results = graph.replace_with(op, new);
    let mut end = graph.like(last, graph.operands(last));
    end.operands.extend(kept.into_iter().map(|at| results[at]));

    graph.replace_with(last, end);
    graph.restate(function);
    graph.attrs_mut(function).set("cwise.state", Attr::List(firsts.into()));
    Ok(())
}
