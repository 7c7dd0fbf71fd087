//! The text of the ops in `plumbing.ops`, and the other names under which core ops are read.

use cwise_ir::display::{commas, identifier};
use cwise_ir::text::{Hook, Normalizer, Parser, Printer};
use cwise_ir::{Attr, Attrs, Elem, Graph, NewOp, Op, Result, Type};

/// The start of a name that has no row, and what it stands for. The first that leads to a row counts.
pub const SPELLINGS: &[(&str, &str)] = &[
    ("mhlo.", "stablehlo."),
    ("mhlo.", "chlo."),
    ("sdy.constant", "stablehlo.constant"),
    ("arith.constant", "stablehlo.constant"),
    ("arith.select", "stablehlo.select"),
    ("arith.addf", "stablehlo.add"),
    ("arith.subf", "stablehlo.subtract"),
    ("arith.mulf", "stablehlo.multiply"),
    ("arith.muli", "stablehlo.multiply"),
    ("arith.divf", "stablehlo.divide"),
    ("arith.divsi", "stablehlo.divide"),
    ("arith.remf", "stablehlo.remainder"),
    ("arith.remsi", "stablehlo.remainder"),
    ("arith.negf", "stablehlo.negate"),
    ("arith.maximumf", "stablehlo.maximum"),
    ("arith.minimumf", "stablehlo.minimum"),
    ("arith.andi", "stablehlo.and"),
    ("arith.ori", "stablehlo.or"),
    ("arith.xori", "stablehlo.xor"),
    ("arith.shli", "stablehlo.shift_left"),
    ("arith.shrsi", "stablehlo.shift_right_arithmetic"),
    ("arith.shrui", "stablehlo.shift_right_logical"),
    ("arith.extf", "stablehlo.convert"),
    ("arith.truncf", "stablehlo.convert"),
    ("arith.fptosi", "stablehlo.convert"),
    ("arith.index_cast", "stablehlo.convert"),
    ("arith.bitcast", "stablehlo.bitcast_convert"),
];

pub const HOOKS: &[(&str, Hook)] = &[
    ("barrier", Hook { parse: parse_barrier, print: print_barrier }),
    ("mesh", Hook { parse: parse_mesh, print: print_mesh }),
    ("manual-computation", Hook { parse: parse_manual, print: print_manual }),
];

pub const NORMALIZERS: &[(&str, Normalizer)] = &[
    ("stablehlo.dynamic_conv", Normalizer { read: crate::convolution_forms::read_layouts, write: |_| () }),
    ("stablehlo.get_tuple_element", Normalizer { read: read_index, write: |_| () }),
    ("stablehlo.cbrt", ACCURACY),
    ("stablehlo.cosine", ACCURACY),
    ("stablehlo.exp2", ACCURACY),
    ("stablehlo.exponential", ACCURACY),
    ("stablehlo.exponential_minus_one", ACCURACY),
    ("stablehlo.log", ACCURACY),
    ("stablehlo.log2", ACCURACY),
    ("stablehlo.log_plus_one", ACCURACY),
    ("stablehlo.logistic", ACCURACY),
    ("stablehlo.rsqrt", ACCURACY),
    ("stablehlo.sine", ACCURACY),
    ("stablehlo.sqrt", ACCURACY),
    ("stablehlo.tan", ACCURACY),
    ("stablehlo.tanh", ACCURACY),
    ("stablehlo.custom_call", Normalizer { read: read_call, write: |_| () }),
    ("arith.cmpi", Normalizer { read: read_comparison, write: |_| () }),
    ("arith.cmpf", Normalizer { read: read_comparison, write: |_| () }),
];

const ACCURACY: Normalizer = Normalizer { read: read_accuracy, write: |_| () };

pub fn accuracy(atol: f64, rtol: f64, ulps: i64, mode: &Attr) -> Attr {
    let [atol, rtol] =
        [atol, rtol].map(|value| Attr::float(value, Elem::F64).to_string().replace(" : f64", ""));
    Attr::Opaque(
        format!("#stablehlo.result_accuracy<atol = {atol}, rtol = {rtol}, ulps = {ulps}, mode = {mode}>")
            .into(),
    )
}

/// Spells an accuracy in one way, and leaves out the default one.
fn read_accuracy(_: &Graph, new: &mut NewOp) -> Result<()> {
    let Some(given) = new.attrs.remove("result_accuracy") else { return Ok(()) };
    let (fields, usual) = (
        crate::constraints::fields(&given)?,
        Attr::Opaque("#stablehlo.result_accuracy_mode<DEFAULT>".into()),
    );
    let [atol, rtol] = ["atol", "rtol"].map(|name| fields.float(name).unwrap_or(0.0));
    let spelled = accuracy(atol, rtol, fields.int("ulps").unwrap_or(0), fields.get("mode").unwrap_or(&usual));
    if spelled != accuracy(0.0, 0.0, 0, &usual) {
        new.attrs.set("result_accuracy", spelled);
    }
    Ok(())
}

/// Leaves out what a custom call has by default.
fn read_call(_: &Graph, new: &mut NewOp) -> Result<()> {
    let none = Attr::List([].into());
    for (name, default) in
        [("api_version", &Attr::Int(1, Elem::I32)), ("operand_layouts", &none), ("result_layouts", &none)]
    {
        if new.attrs.get(name) == Some(default) {
            new.attrs.remove(name);
        }
    }
    Ok(())
}

/// The predicates of `arith.cmpi` and `arith.cmpf`, in the order that the generic form numbers them.
pub fn predicates(is_float: bool) -> impl Iterator<Item = &'static str> {
    let names = match is_float {
        true => "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true",
        false => "eq ne slt sle sgt sge ult ule ugt uge",
    };
    names.split(' ')
}

/// The custom form states the type of the operands alone.
fn read_comparison(_: &Graph, new: &mut NewOp) -> Result<()> {
    let number = new.attrs.int("predicate");
    if let Some(name) = number.and_then(|n| predicates(new.name.ends_with('f')).nth(n as usize)) {
        new.attrs.set("predicate", Attr::Str(name.into()));
    }
    for ty in &mut new.results {
        *ty = ty.dims().map_or(ty.clone(), |dims| Type::tensor(dims, Elem::Bool));
    }
    Ok(())
}

fn read_index(_: &Graph, new: &mut NewOp) -> Result<()> {
    if let Some(index) = new.attrs.int("index") {
        new.attrs.set("index", Attr::int(index));
    }
    Ok(())
}

/// An attribute that the custom form writes without the start and the end of its text.
struct Bare {
    name: &'static str,
    start: &'static str,
    end: &'static str,
}

const MESH: Bare = Bare { name: "mesh", start: "#sdy.mesh", end: "" };
const MANUAL: [Bare; 3] = [
    Bare { name: "in_shardings", start: "#sdy.sharding_per_value<", end: ">" },
    Bare { name: "out_shardings", start: "#sdy.sharding_per_value<", end: ">" },
    Bare { name: "manual_axes", start: "#sdy<manual_axes", end: ">" },
];

impl Bare {
    fn parse(&self, parser: &mut Parser, attrs: &mut Attrs) -> Result<()> {
        parser.expect("=")?;
        let text = format!("{}{}{}", self.start, parser.bracketed()?, self.end);
        attrs.set(self.name, Attr::Opaque(text.into()));
        Ok(())
    }

    fn print(&self, printer: &mut Printer, attrs: &mut Attrs) {
        let text = attrs.remove(self.name).map(|attr| attr.to_string()).unwrap_or_default();
        printer.write(
            text.strip_prefix(self.start).and_then(|text| text.strip_suffix(self.end)).unwrap_or("<>"),
        );
    }
}

/// `()` keeps an op without operands from taking the next line's result for one.
fn parse_barrier(parser: &mut Parser, new: &mut NewOp) -> Result<()> {
    if parser.eat("(") {
        return parser.expect(")");
    }
    parser.values(&mut new.operands)?;
    parser.expect(":").and_then(|()| parser.signature(new))
}

fn print_barrier(printer: &mut Printer, op: Op, _: &mut Attrs) {
    let graph = printer.graph;
    if graph.operands(op).is_empty() {
        printer.literal("(");
        return printer.write(")");
    }
    printer.values(graph.operands(op));
    printer.write(format_args!(" : {}", commas(graph.operands(op).iter().map(|&value| graph.ty(value)))));
}

fn parse_mesh(parser: &mut Parser, new: &mut NewOp) -> Result<()> {
    new.attrs.set("sym_name", Attr::Str(parser.symbol()?));
    MESH.parse(parser, &mut new.attrs)?;
    parser.optional_attrs(&mut new.attrs)
}

fn print_mesh(printer: &mut Printer, _: Op, attrs: &mut Attrs) {
    printer.write(format_args!("@{} = ", identifier(attrs.str("sym_name").unwrap_or_default())));
    attrs.remove("sym_name");
    MESH.print(printer, attrs);
    printer.attrs("", attrs);
}

fn parse_manual(parser: &mut Parser, new: &mut NewOp) -> Result<()> {
    new.operands = parser.list("(", ")", Parser::value)?;
    for attr in MANUAL {
        parser.expect(attr.name)?;
        attr.parse(parser, &mut new.attrs)?;
    }
    let arguments = parser.list("(", ")", Parser::argument)?;
    new.regions.push(parser.region(arguments)?);
    parser.optional_attrs(&mut new.attrs)?;
    parser.expect(":")?;
    parser.signature(new)
}

fn print_manual(printer: &mut Printer, op: Op, attrs: &mut Attrs) {
    let graph = printer.graph;
    printer.literal("(");
    printer.values(graph.operands(op));
    printer.write(")");
    for attr in MANUAL {
        printer.write(format_args!(" {}=", attr.name));
        attr.print(printer, attrs);
    }
    let blocks = graph.regions(op).first().map_or(&[][..], Vec::as_slice);
    printer.write(" (");
    printer.each(blocks.iter().take(1).flat_map(|&block| graph.arguments(block)).copied(), Printer::argument);
    printer.write(")");
    printer.region(blocks, false);
    printer.attrs("", attrs);
    printer.signature(op);
}
