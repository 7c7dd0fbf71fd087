//! The text of `chlo.scan`, and of the format in `stablehlo.reduce_precision`.

use cwise_ir::text::{Hook, Parser, Printer};
use cwise_ir::{Attr, Attrs, Elem, NewOp, Op, Result};

pub const HOOKS: &[(&str, Hook)] = &[
    ("float-format", Hook { parse: parse_format, print: print_format }),
    ("scan", Hook { parse: parse_scan, print: print_scan }),
];

const WIDTHS: [&str; 2] = ["exponent_bits", "mantissa_bits"];

fn parse_format(parser: &mut Parser, new: &mut NewOp) -> Result<()> {
    let widths = |word: &str| {
        let (exponent, mantissa) = word.strip_prefix('e')?.split_once('m')?;
        Some([exponent.parse::<i32>().ok()?, mantissa.parse().ok()?])
    };
    let widths = widths(parser.word()?).ok_or_else(|| parser.error("expected a format such as `e5m10`"))?;
    WIDTHS
        .into_iter()
        .zip(widths)
        .for_each(|(name, bits)| new.attrs.set(name, Attr::Int(bits.into(), Elem::I32)));
    Ok(())
}

fn print_format(printer: &mut Printer, op: Op, attrs: &mut Attrs) {
    let [exponent, mantissa] = WIDTHS.map(|name| {
        attrs.remove(name);
        printer.graph.attrs(op).int(name).unwrap_or(0)
    });
    printer.write(format_args!("e{exponent}m{mantissa}"));
}

fn parse_scan(parser: &mut Parser, new: &mut NewOp) -> Result<()> {
    new.operands = parser.list("(", ")", Parser::value)?;
    let inputs = new.operands.len();
    parser.expect("inits")?;
    new.operands.extend(parser.list("(", ")", Parser::value)?);
    parser.expect("dimension")?;
    parser.expect("=")?;
    new.attrs.set("dimension", Attr::int(parser.int()?));
    if parser.eat("attributes") {
        parser.optional_attrs(&mut new.attrs)?;
    }
    new.regions.push(parser.region(vec![])?);
    // From here on, only ranks tell the carries from the inputs.
    let rank = |&value: &cwise_ir::Value| parser.graph.ty(value).dims().map(<[i64]>::len);
    let arguments = new.regions[0].iter().flat_map(|&block| parser.graph.arguments(block));
    if new.operands.iter().zip(arguments).skip(inputs).any(|(init, argument)| rank(init) != rank(argument)) {
        return Err(parser.error("each of `inits` must have the type of its argument in the region"));
    }
    parser.expect(":")?;
    parser.signature(new)
}

fn print_scan(printer: &mut Printer, op: Op, attrs: &mut Attrs) {
    let graph = printer.graph;
    let (inputs, carries) = graph.operands(op).split_at(crate::scan_inputs(graph, op));
    printer.literal("(");
    printer.values(inputs);
    printer.write(") inits(");
    printer.values(carries);
    printer.write(format_args!(") dimension={}", attrs.int("dimension").unwrap_or(0)));
    attrs.remove("dimension");
    printer.attrs("attributes ", attrs);
    graph.regions(op).iter().for_each(|region| printer.region(region, true));
    printer.signature(op);
}
