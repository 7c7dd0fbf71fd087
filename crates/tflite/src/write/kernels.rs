//! Which elements an op's kernel takes, and which version an operator needs, as `kernels.txt` lists them.

use super::{code, row};
use cwise_ir::{Attr, Elem, Graph, Op, Type, Value};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

fn cases(name: &str) -> impl Iterator<Item = (&'static str, i64)> + Clone + use<> {
    static LINES: LazyLock<FxHashMap<&str, &str>> = LazyLock::new(|| {
        let lines = include_str!("kernels.txt").lines().filter(|line| !line.starts_with('#'));
        let lines = lines.filter_map(|line| line.split_once(": "));
        lines.flat_map(|(codes, cases)| codes.split(' ').map(move |code| (code, cases))).collect()
    });
    let line = row(name).and_then(code).and_then(|code| LINES.get(code)).unwrap_or(&"");
    line.split_whitespace().map(|case| {
        case.split_once('=').map_or((case, 1), |(case, version)| (case, version.parse().expect("a version")))
    })
}

/// How the list spells the elements of a type.
fn spelled(ty: &Type) -> String {
    match (ty.elem(), ty.quant()) {
        (Some(Elem::Int(bits)), Some(_)) => format!("q{bits}"),
        (Some(Elem::UInt(bits)), Some(_)) => format!("qu{bits}"),
        (Some(elem @ Elem::Complex(_)), _) => format!("c{}", elem.bits()),
        (elem, _) => elem.map(|elem| elem.to_string()).unwrap_or_default(),
    }
}

/// Whether the kernel of the op with this name takes the elements of `ty`.
pub fn takes(name: &str, ty: &Type) -> bool {
    let is_type = |case: &&str| !case.contains(['>', '@']) && case.len() <= 4 && *case != "int4";
    let mut types = cases(name).map(|case| case.0).filter(is_type);
    types.clone().next().is_none() || types.any(|listed| listed == spelled(ty))
}

/// The operands and results whose elements choose an op's kernel.
pub fn deciding_values(graph: &Graph, op: Op) -> Vec<Value> {
    let named = cases(graph.name(op)).filter_map(|case| case.0.strip_prefix('@'));
    let value =
        |place: &str| place.parse().map_or(graph.results(op).first(), |at: usize| graph.operands(op).get(at));
    let named: Vec<Value> = named.filter_map(value).copied().collect();
    if named.is_empty() { graph.operands(op).iter().take(1).copied().collect() } else { named }
}

pub fn is_int4(ty: &Type) -> bool {
    ty.elem() == Some(Elem::I8) && ty.quant().is_some_and(|quant| quant.range == Some((-8, 7)))
}

pub fn version(graph: &Graph, op: Op) -> i64 {
    let types: Vec<&Type> = graph.operands(op).iter().map(|&x| graph.ty(x)).collect();
    let results = || graph.results(op).iter().map(|&x| graph.ty(x));
    let elements: Vec<String> =
        deciding_values(graph, op).into_iter().map(|x| spelled(graph.ty(x))).collect();
    let rank = types.iter().filter_map(|ty| ty.dims()).map(<[i64]>::len).max().unwrap_or(0);
    let is_float = types.first().and_then(|ty| ty.elem()) == Some(Elem::F32);
    let mut quants = types.iter().copied().chain(results()).filter_map(Type::quant);
    let (is_quantized, has_channels) =
        (quants.clone().next().is_some(), quants.any(|quant| quant.axis.is_some()));
    let dims = |at: usize| types.get(at).and_then(|ty| ty.dims());
    let scale = |ty: Option<&Type>| ty.and_then(Type::quant).map_or(f64::NAN, |quant| quant.scales[0]);
    let holds = |case: &str| match (case, case.split_once('>')) {
        (_, Some((kind, limit))) => {
            limit.parse().is_ok_and(|n: usize| rank > n) && (kind == "rank" || dims(0) != dims(1))
        }
        ("always", _) => true,
        ("not-rank-4", _) => rank != 4,
        ("hybrid", _) => is_float && is_quantized,
        ("hybrid-channels", _) => is_float && has_channels,
        ("channels", _) => has_channels,
        ("int4", _) => types.iter().any(|ty| is_int4(ty)),
        ("blocks", _) => {
            let mut producers = graph.operands(op).iter().filter_map(|&x| graph.producer(x));
            producers.any(|producer| &**graph.name(producer) == "tfl.dequantize_blocks")
        }
        ("grouped", _) => dims(0).and_then(<[i64]>::last) != dims(1).and_then(<[i64]>::last),
        ("biased", _) => dims(3).is_some(),
        ("amplifies", _) => {
            scale(types.first().copied()) * scale(types.get(1).copied()) >= scale(results().next())
        }
        ("long-indices", _) => types.last().and_then(|ty| ty.elem()) == Some(Elem::I64),
        _ => match case.strip_prefix('.') {
            Some(name) => {
                let declared =
                    row(graph.name(op)).and_then(|row| row.attrs.iter().find(|def| &*def.name == name));
                match (graph.attrs(op).get(name), declared.and_then(|def| def.default.as_ref())) {
                    (None | Some(Attr::Bool(false) | Attr::Int(0, _)), _) => false,
                    (Some(Attr::Int(found, _)), Some(Attr::Int(default, _))) => found != default,
                    (found, default) => found != default,
                }
            }
            None => elements.iter().any(|found| found == case),
        },
    };
    cases(graph.name(op))
        .filter(|&(case, version)| version > 1 && holds(case))
        .fold(1, |most, case| most.max(case.1))
}

#[test]
fn the_list_names_builtins() {
    let lines = include_str!("kernels.txt").lines().filter(|line| !line.starts_with('#'));
    for name in lines.flat_map(|line| line.split_once(": ").unwrap().0.split(' ')) {
        assert!(crate::read::BUILTINS.split_whitespace().any(|known| known == name), "{name}");
    }
}
