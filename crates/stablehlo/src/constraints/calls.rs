//! Ops that reach outside the module: custom calls, composites, and transfers to and from a host.

use super::{Site, fields};
use crate::is_token;
use cwise_ir::{Attr, Attrs, Result, Type, bail, ensure};

pub(super) fn check(op: &Site) -> Result<()> {
    match op.name {
        "composite" => {
            let name = op.attrs.str("name").unwrap_or_default();
            let is_word = |part: &str| {
                !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || "_$".contains(c))
            };
            ensure!(
                name.starts_with(|c: char| c.is_alphabetic() || c == '_')
                    && name.contains('.')
                    && name.split('.').all(is_word),
                "its name must be like `dialect.op`, not {name:?}"
            );
            Ok(())
        }
        "custom_call" => configuration(op).and_then(|()| layouts(op)).and_then(|()| aliases(op)),
        "infeed" => received(op).and_then(|()| infeed_layouts(op)),
        "recv" => received(op).and_then(|()| channel(op, 3)),
        "send" => channel(op, 2),
        _ => Ok(()),
    }
}

fn configuration(op: &Site) -> Result<()> {
    let is_typed = op.attrs.int("api_version") == Some(4);
    let fits = |config: &Attr| matches!(config, Attr::Dict(_)) == is_typed || *config == Attr::Str("".into());
    ensure!(
        op.attrs.get("backend_config").is_none_or(fits),
        "`backend_config` is a dictionary in API version 4, and else a string"
    );
    Ok(())
}

fn layouts(op: &Site) -> Result<()> {
    let results = match op.results[..] {
        [Type::Tuple(items)] => items.iter().collect(),
        _ => op.results.clone(),
    };
    let sides =
        [(op.attrs.list("operand_layouts"), &op.operands), (op.attrs.list("result_layouts"), &results)];
    if sides.iter().all(|(layouts, _)| layouts.is_none()) {
        return Ok(());
    }
    for (layouts, types) in sides {
        let layouts = layouts.unwrap_or_default();
        ensure!(layouts.len() == types.len(), "needs a layout for each operand and result, or none");
        for (layout, ty) in layouts.iter().zip(types) {
            let rank = match ty {
                Type::Tuple(_) => bail!("a tuple cannot have a layout"),
                Type::Opaque(_) if !is_token(ty) => continue,
                _ => ty.dims().map_or(0, <[i64]>::len) as i64,
            };
            let is_order = matches!(layout, Attr::Dense(order) if order.count() == rank && (0..rank).all(|d| order.integers().contains(&d)));
            ensure!(is_order, "a layout must be an order of the dimensions of {ty}");
        }
    }
    Ok(())
}

/// Each result of a custom call without tuples that must start as one of its operands, and that operand's number.
pub fn aliased_operands(attrs: &Attrs) -> Result<Vec<(usize, usize)>> {
    let pair = |alias: &Attr| {
        let alias = fields(alias)?;
        let result = match alias.list("output_tuple_indices").unwrap_or_default() {
            [Attr::Int(number, _)] => *number,
            _ => 0,
        };
        Ok((result as usize, alias.int("operand_index").unwrap_or(0) as usize))
    };
    attrs.list("output_operand_aliases").unwrap_or_default().iter().map(pair).collect()
}

fn aliases(op: &Site) -> Result<()> {
    let all = Type::Tuple(op.results.iter().copied().cloned().collect());
    for alias in op.attrs.list("output_operand_aliases").unwrap_or_default() {
        let alias = fields(alias)?;
        let part = |whole: &Type, path: &str| {
            let steps = alias.list(path).unwrap_or_default();
            steps.iter().try_fold(whole.clone(), |ty, step| match (ty, step) {
                (Type::Tuple(items), Attr::Int(index, _)) => items.get(*index as usize).cloned(),
                _ => None,
            })
        };
        let operand = op.operands.get(alias.int("operand_index").unwrap_or(0) as usize);
        let operand = operand.and_then(|ty| part(ty, "operand_tuple_indices"));
        let output = part(if let [only] = op.results[..] { only } else { &all }, "output_tuple_indices");
        ensure!(
            operand.zip(output).is_some_and(|(a, b)| a.meet(&b).is_some()),
            "an alias must join an operand and a result of one type"
        );
    }
    Ok(())
}

fn received(op: &Site) -> Result<()> {
    let fits = matches!(&op.results[..], [data @ .., last] if is_token(last) && data.iter().all(|ty| ty.as_tensor().is_some()));
    ensure!(fits, "its results must be tensors and then a token");
    Ok(())
}

fn infeed_layouts(op: &Site) -> Result<()> {
    let is_order =
        |layout: &Attr| matches!(layout, Attr::List(dims) if dims.iter().all(|d| matches!(d, Attr::Int(..))));
    let fits = |layouts: &[Attr]| layouts.len() + 1 == op.results.len() && layouts.iter().all(is_order);
    ensure!(op.attrs.list("layout").is_none_or(fits), "`layout` needs a list of dimensions for each tensor");
    Ok(())
}

/// A channel between devices has the type 1.
fn channel(op: &Site, with_host: i64) -> Result<()> {
    let wanted = if op.attrs.bool("is_host_transfer") == Some(true) { with_host } else { 1 };
    let found = op.attrs.get("channel_handle").map(fields).transpose()?.and_then(|handle| handle.int("type"));
    ensure!(found == Some(wanted), "needs a channel of type {wanted}");
    Ok(())
}
