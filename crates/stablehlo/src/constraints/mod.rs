//! What StableHLO demands of a user's module beyond what the type rules check. No pass relies on these, so they are
//! checked once, after the verifier, and not on the ops that passes make.

mod calls;
mod quantized;

pub use calls::aliased_operands;

use crate::attrs;
use cwise_ir::text::{Parser, conform};
use cwise_ir::{Attr, Attrs, Elem, Error, Graph, NewOp, Op, Result, Type, ensure};

pub fn check(graph: &Graph) -> Result<()> {
    graph.attrs.iter().try_for_each(|(_, attr)| dimension_numbers(graph, attr))?;
    for op in graph.walk(graph.top()) {
        if let Some(Attr::Type(Type::Function(inputs, results))) = graph.attrs(op).get("function_type")
            && let Some(ty) = inputs.iter().chain(results.iter()).find(|ty| is_unknown(ty))
        {
            return Err(Error::new(format!("StableHLO has no type {ty}")).at(graph.location(op)));
        }
        let Some(name) =
            ["stablehlo.", "chlo."].iter().find_map(|dialect| graph.name(op).strip_prefix(dialect))
        else {
            continue;
        };
        let types = |values: &[cwise_ir::Value]| values.iter().map(|&value| graph.ty(value)).collect();
        let (operands, results) = (types(graph.operands(op)), types(graph.results(op)));
        let site = Site { graph, op, name, attrs: graph.attrs(op), operands, results };
        [precision, shapes, bounds, calls::check, quantized::check]
            .iter()
            .try_for_each(|check| check(&site))
            .map_err(|error| error.about(graph.name(op)).at(graph.location(op)))?;
    }
    Ok(())
}

fn is_unknown(ty: &Type) -> bool {
    matches!(ty, Type::Opaque(text) if text.starts_with("!stablehlo.") && !text.starts_with("!stablehlo.future<"))
        && !crate::is_token(ty)
}

struct Site<'a> {
    graph: &'a Graph,
    op: Op,
    /// Without its dialect.
    name: &'a str,
    attrs: &'a Attrs,
    operands: Vec<&'a Type>,
    results: Vec<&'a Type>,
}

/// Sizes stay within their bounds, and a broadcast says how large its result is.
fn bounds(op: &Site) -> Result<()> {
    let Some(result) = op.results.first().and_then(|ty| ty.as_tensor()) else { return Ok(()) };
    let sizes = result.dims.as_deref().unwrap_or_default();
    if op.name == "broadcast_in_dim" {
        let open = sizes.iter().filter(|&&size| size == cwise_ir::OPEN).count();
        ensure!(
            open <= result.open_bounds().iter().flatten().count().min(1),
            "its result may have one open size, with a bound"
        );
    }
    if crate::table().get(op.graph.name(op.op)).is_some_and(|row| row.has_trait("cwise")) {
        for operand in op.operands.iter().filter_map(|ty| ty.as_tensor()) {
            let fits = |(bound, &size): (&Option<i64>, &i64)| bound.is_none_or(|bound| size <= bound);
            ensure!(
                operand.open_bounds().iter().zip(sizes).all(fits),
                "its result is larger than its operands can be"
            );
        }
    }
    Ok(())
}

/// The fields of an attribute such as `#stablehlo.channel_handle<handle = 1, type = 2>`.
pub(crate) fn fields(attr: &Attr) -> Result<Attrs> {
    let text = attr.to_string();
    Parser::over(text.split_once('<').unwrap_or_default().1, |parser| parser.entries("", ">"))
}

/// Reads dimension numbers that stand on no op as the op would that takes them.
fn dimension_numbers(graph: &Graph, attr: &Attr) -> Result<()> {
    let Attr::Opaque(text) = attr else { return Ok(()) };
    let with = |name: &str| Attrs::default().with(name, attr.clone());
    let (op, mut attrs) = match text.split('<').next().unwrap_or_default() {
        "#stablehlo.conv" => {
            return crate::convolution_forms::read_layouts(
                graph,
                &mut NewOp { attrs: with("dimension_numbers"), ..NewOp::default() },
            );
        }
        "#stablehlo.gather" => ("stablehlo.gather", with("dimension_numbers")),
        "#stablehlo.scatter" => ("stablehlo.scatter", with("scatter_dimension_numbers")),
        "#stablehlo.dot" => ("stablehlo.dot_general", with("dot_dimension_numbers")),
        _ => return Ok(()),
    };
    crate::table().get(op).map_or(Ok(()), |row| conform(row, &mut attrs))
}

fn precision(op: &Site) -> Result<()> {
    if let Some(accuracy) = op.attrs.get("result_accuracy") {
        let fields = fields(accuracy)?;
        let tolerances =
            [fields.float("atol"), fields.float("rtol"), fields.int("ulps").map(|ulps| ulps as f64)];
        let allows_some = accuracy.to_string().contains("TOLERANCE");
        let fits = |&tolerance: &f64| tolerance == 0.0 || allows_some && tolerance > 0.0;
        ensure!(
            tolerances.iter().flatten().all(fits),
            "a tolerance must be positive, and needs the mode TOLERANCE"
        );
    }
    let levels: Vec<String> =
        op.attrs.list("precision_config").unwrap_or_default().iter().map(Attr::to_string).collect();
    let all_among =
        |cases: &[&str]| levels.iter().all(|level| cases.iter().any(|case| level.ends_with(case)));
    ensure!(
        levels.len() <= 2 && all_among(&["DEFAULT>", "HIGH>", "HIGHEST>"]),
        "`precision_config` takes DEFAULT, HIGH or HIGHEST for each operand"
    );
    if let Some(algorithm) = op.attrs.get("algorithm").filter(|_| op.name == "dot_general") {
        ensure!(all_among(&["DEFAULT>"]), "an `algorithm` needs the DEFAULT precision");
        for (name, value) in fields(algorithm)?.iter() {
            let is_wrong =
                matches!(value, Attr::Int(..=0, _) | Attr::Type(Type::Scalar(Elem::Int(_) | Elem::UInt(_))));
            ensure!(!is_wrong, "the algorithm's `{name}` cannot be {value}");
        }
    }
    Ok(())
}

fn shapes(op: &Site) -> Result<()> {
    if let ("convolution", [lhs, rhs]) = (op.name, &op.operands[..]) {
        let is_plain = |ty: &Type| ty.as_tensor().is_some_and(|tensor| tensor.quant.is_none());
        // Narrow floats of two kinds may meet.
        let is_wide = |ty: &Type| ty.elem().is_some_and(|elem| !elem.is_float() || elem.bits() > 8);
        let differ = [lhs, rhs].iter().all(|ty| is_plain(ty) && is_wide(ty)) && lhs.elem() != rhs.elem();
        ensure!(!differ, "{lhs} and {rhs} must have the same element type");
    }
    if let ("reduce_window", Some(init)) = (op.name, op.operands.last().and_then(|ty| ty.dims())) {
        let mut window = attrs::ReduceWindow(op.attrs).window_dimensions().iter();
        ensure!(
            init.iter().all(|size| window.any(|other| other == size)),
            "an initial value does not fit its window"
        );
    }
    let has_root = op.attrs.get("has_dynamic_root").is_some();
    if let (true, [data @ .., root]) = (has_root, &op.operands[..]) {
        let wanted = Type::tensor([data.len() as i64], Elem::I32);
        ensure!(
            !data.is_empty() && root.meet(&wanted).is_some(),
            "needs data, and then the roots as a {wanted}"
        );
    }
    Ok(())
}
