//! What JAX's `Exported.serialize()` writes: a flatbuffer around the bytecode.
//!
//! The module's `main` takes the index of a platform if there are several, a token for each ordered effect, and
//! those of the function's arguments that it uses. It is read as a `main` that takes just the function's arguments.

use cwise_ir::bytecode::MAGIC;
use cwise_ir::flatbuffer::{self, Buffer, damaged};
use cwise_ir::table::Table;
use cwise_ir::{Attr, Attrs, Bytes, Dense, Elem, Graph, NewOp, OPEN, Op, Place, Result, Type, bail, ensure};

// The fields of the root table.
const ARGUMENTS: usize = 3;
const PLATFORMS: usize = 9;
const MODULE: usize = 13;
const KEPT: usize = 15;
const DISTINCT_TYPES: usize = 19;
const ARGUMENT_TYPES: usize = 22;

/// By their codes. JAX's `float0` has no bits, and is given as booleans.
const DTYPES: &str = "i1 i8 i16 i32 i64 ui8 ui16 ui32 ui64 f16 f32 f64 complex<f32> complex<f64> bf16 i4 ui4 \
    f8E4M3B11FNUZ f8E4M3FN f8E4M3FNUZ f8E5M2 f8E5M2FNUZ i1 f8E4M3 f8E3M4 f8E8M0FNU f4E2M1FN";

pub fn is_export(bytes: &[u8]) -> bool {
    let buffer = Buffer::new(bytes);
    buffer.root().and_then(|root| root.span(MODULE, 1)).is_ok_and(|span| bytes[span].starts_with(MAGIC))
}

pub fn read(bytes: Bytes, table: &Table) -> Result<Graph> {
    let buffer = Buffer::new(&bytes);
    let root = buffer.root()?;
    let module = bytes.slice(root.span(MODULE, 1)?).filter(|module| module.starts_with(MAGIC));
    let mut graph = super::read(module.ok_or_else(damaged)?, table)?;
    cwise_ir::verify(&graph, table)?;

    let distinct = root.tables(DISTINCT_TYPES)?;
    let by_index = root
        .vector::<u32>(ARGUMENT_TYPES)?
        .map(|index| distinct.get(index as usize).copied().ok_or_else(damaged));
    let mut arguments = by_index.collect::<Result<Vec<_>>>()?;
    if arguments.is_empty() {
        arguments = root.tables(ARGUMENTS)?;
    }
    let platforms = root.strings(PLATFORMS)?;
    let platform =
        (platforms.len() > 1).then(|| platforms.iter().position(|name| name == "cpu").unwrap_or(0));
    let kept: Vec<usize> = root.vector::<u16>(KEPT)?.map(usize::from).collect();
    let Some(main) = graph.symbol("main").filter(|&main| graph.regions(main).concat().len() == 1) else {
        bail!("the export has no function `main`")
    };
    restore_arguments(&mut graph, main, &arguments, &kept, platform).map(|()| graph)
}

/// The type of an argument that the module does not take. Its symbolic sizes are left open.
fn unused_type(described: flatbuffer::Table) -> Result<Type> {
    let mut dims: Vec<i64> = described.strings(1)?.iter().map(|size| size.parse().unwrap_or(OPEN)).collect();
    let elem = match described.scalar::<u8>(2)? {
        // A random key is a few words.
        code @ 27..=29 => {
            dims.push(if code == 27 { 2 } else { 4 });
            Some(Elem::UInt(32))
        }
        code => DTYPES.split(' ').nth(code.into()).and_then(|name| Type::named(name).ok()?.elem()),
    };
    elem.map(|elem| Type::tensor(dims, elem)).ok_or_else(damaged)
}

fn restore_arguments(
    graph: &mut Graph,
    main: Op,
    described: &[flatbuffer::Table],
    kept: &[usize],
    platform: Option<usize>,
) -> Result<()> {
    let (old, mut attrs) = (graph.body(main), graph.attrs(main).clone());
    let taken = graph.arguments(old).to_vec();
    let Some(first) = taken.len().checked_sub(kept.len()) else { return Err(damaged()) };
    ensure!(
        kept.is_sorted_by(|a, b| a < b) && kept.iter().all(|&i| i < described.len()),
        "the export's arguments are damaged"
    );
    let old_attrs = if let Some(Attr::List(each)) = attrs.remove("arg_attrs") { each } else { [].into() };
    let (body, mut arg_attrs) = (graph.add_block([]), vec![]);
    for (i, &argument) in taken[..first].iter().enumerate() {
        let (results, mut made) = (vec![graph.ty(argument).clone()], NewOp::default());
        match (platform.filter(|_| i == 0), results[0].elem()) {
            (Some(index), Some(elem)) if elem.is_integer() => {
                made.name = "stablehlo.constant".into();
                made.attrs.set("value", Attr::Dense(Dense::from_bits(elem, &[], [index as u64])));
                made.attrs.set("jax.global_constant", Attr::Str("_platform_index".into()));
            }
            _ if crate::is_token(&results[0]) => made.name = "stablehlo.create_token".into(),
            _ => bail!("the export's `main` takes a {} that is not one of its arguments", results[0]),
        }
        let made = graph.insert(Place::End(body), NewOp { results, ..made });
        graph.replace_uses(argument, graph.results(made)[0]);
    }
    for (i, &description) in described.iter().enumerate() {
        let place = kept.binary_search(&i).ok().map(|rank| first + rank);
        let ty =
            place.map_or_else(|| unused_type(description), |place| Ok(graph.ty(taken[place]).clone()))?;
        let argument = graph.add_argument(body, ty);
        place.into_iter().for_each(|place| graph.replace_uses(taken[place], argument));
        arg_attrs.push(
            place.and_then(|place| old_attrs.get(place).cloned()).unwrap_or(Attr::Dict(Attrs::default())),
        );
    }
    graph.ops(old).collect::<Vec<_>>().into_iter().for_each(|op| graph.move_op(op, Place::End(body)));
    if let Some(Attr::Type(Type::Function(_, results))) = attrs.remove("function_type") {
        let inputs = graph.types(graph.arguments(body)).into();
        attrs.set("function_type", Attr::Type(Type::Function(inputs, results)));
    }
    attrs.set("arg_attrs", Attr::List(arg_attrs.into()));
    graph.replace_with(main, NewOp { attrs, regions: vec![vec![body]], ..graph.like(main, []) });
    Ok(())
}
