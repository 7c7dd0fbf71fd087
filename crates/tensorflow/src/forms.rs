//! The parts of the text of `tf_executor` and `tf_device` ops that a row's `:syntax` cannot describe.

use crate::executor::{control, is_control};
use cwise_ir::display::quoted;
use cwise_ir::text::{Hook, Parser, Printer};
use cwise_ir::{Attr, Attrs, Block, Elem, NewOp, Op, Place, Result, Type, Value, ensure};

pub const HOOKS: &[(&str, Hook)] = &[
    ("executor-graph", Hook { parse: parse_graph, print: print_region }),
    ("island", Hook { parse: parse_island, print: print_island }),
    ("executor-types", Hook { parse: parse_types, print: print_types }),
    ("frame", Hook { parse: parse_frame, print: print_frame }),
    ("replicate", Hook { parse: parse_replicate, print: print_replicate }),
];

/// More outputs or replicas than this are refused before their types are made.
const MAX_COPIES: i64 = 1 << 12;

/// Makes `blocks` the op's region, adds the terminator if the text left it out, and gives the types that it takes.
fn close(parser: &mut Parser, new: &mut NewOp, mut blocks: Vec<Block>, terminator: &str) -> Vec<Type> {
    let graph = &mut parser.graph;
    if blocks.is_empty() {
        blocks.push(graph.add_block([]));
    }
    let last =
        graph.terminator(blocks[0]).filter(|&last| &**graph.name(last) == terminator).unwrap_or_else(|| {
            graph.insert(Place::End(blocks[0]), NewOp { name: terminator.into(), ..NewOp::default() })
        });
    new.regions.push(blocks);
    graph.types(graph.operands(last))
}

fn parse_graph(parser: &mut Parser, new: &mut NewOp) -> Result<()> {
    let blocks = parser.region(vec![])?;
    new.results = close(parser, new, blocks, "tf_executor.fetch");
    new.results.retain(|ty| !is_control(ty));
    parser.optional_attrs(&mut new.attrs)
}

fn print_region(printer: &mut Printer, op: Op, attrs: &mut Attrs) {
    printer.region(&printer.graph.regions(op).concat(), false);
    printer.attrs("", attrs);
}

fn parse_island(parser: &mut Parser, new: &mut NewOp) -> Result<()> {
    if parser.peek() == b'(' {
        new.operands = parser.list("(", ")", Parser::value)?;
    }
    let blocks = if parser.eat("wraps") {
        let block = parser.graph.add_block([]);
        let wrapped = parser.op(block)?;
        parser.graph.append(block, NewOp::new("tf_executor.yield", parser.graph.results(wrapped), []));
        vec![block]
    } else {
        parser.region(vec![])?
    };
    new.results = close(parser, new, blocks, "tf_executor.yield");
    new.results.push(control());
    parser.optional_attrs(&mut new.attrs)
}

fn print_island(printer: &mut Printer, op: Op, attrs: &mut Attrs) {
    let graph = printer.graph;
    if !graph.operands(op).is_empty() {
        printer.literal("(");
        printer.values(graph.operands(op));
        printer.write(") ");
    }
    match graph.regions(op).iter().flatten().flat_map(|&block| graph.ops(block)).take(3).collect::<Vec<_>>()[..]
    {
        [only, last]
            if attrs.is_empty()
                && graph.name(only).starts_with("tf.")
                && graph.results(only) == graph.operands(last) =>
        {
            printer.write("wraps ");
            printer.generic(only, graph.attrs(only).clone());
        }
        _ => print_region(printer, op, attrs),
    }
}

/// The result types of an op whose text states only the type of its data.
fn implied_results(name: &str, attrs: &Attrs, data: &Type) -> Vec<Type> {
    let mut results = match name.trim_start_matches("tf_executor.") {
        "NextIteration.Sink" => return vec![],
        "NextIteration.Source" => vec![data.clone(), Type::Opaque("!tf_executor.token".into())],
        "Merge" => vec![data.clone(), Type::tensor([], Elem::I32)],
        "Switch" => vec![data.clone(); 2],
        "_SwitchN" => vec![data.clone(); attrs.int("num_outs").unwrap_or(0).clamp(0, MAX_COPIES) as usize],
        _ => vec![data.clone()],
    };
    results.push(control());
    results
}

fn parse_types(parser: &mut Parser, new: &mut NewOp) -> Result<()> {
    parser.optional_attrs(&mut new.attrs)?;
    new.results = match parser.eat(":").then(|| parser.ty()).transpose()? {
        Some(Type::Function(_, results)) => results.to_vec(),
        Some(data) => implied_results(&new.name, &new.attrs, &data),
        None => vec![control()],
    };
    parser.optional_attrs(&mut new.attrs)
}

fn print_types(printer: &mut Printer, op: Op, attrs: &mut Attrs) {
    let (graph, name) = (printer.graph, &**printer.graph.name(op));
    let results = graph.types(graph.results(op));
    let data = results.first().or(graph.operands(op).get(1).map(|&value| graph.ty(value)));
    let keeps_type = |data: &Type| {
        !["Switch", "Merge", "Enter", "LoopCond"].iter().any(|kind| name.ends_with(kind))
            || graph.operands(op).first().is_some_and(|&first| graph.ty(first) == data)
    };
    match data {
        // Without operands, the next line's result would be read as one.
        _ if results == [control()] && graph.operands(op).is_empty() && attrs.is_empty() => {
            printer.write(" {}")
        }
        _ if results == [control()] => {}
        Some(data) if keeps_type(data) && implied_results(name, graph.attrs(op), data) == results => {
            printer.space();
            printer.write(format_args!(": {data}"));
        }
        _ => printer.signature(op),
    }
    printer.attrs("", attrs);
}

fn parse_frame(parser: &mut Parser, new: &mut NewOp) -> Result<()> {
    parser.expect("frame")?;
    new.attrs.set("frame_name", Attr::Str(parser.string()?));
    if parser.eat("parallel_iterations") {
        new.attrs.set("parallel_iterations", Attr::int(parser.int()?));
    }
    new.attrs.set("is_constant", Attr::Bool(parser.eat("constant")));
    Ok(())
}

fn print_frame(printer: &mut Printer, _: Op, attrs: &mut Attrs) {
    printer.write(format_args!("frame {}", quoted(attrs.str("frame_name").unwrap_or_default())));
    attrs.remove("frame_name");
    if let Some(Attr::Int(count, _)) = attrs.remove("parallel_iterations")
        && count != 10
    {
        printer.write(format_args!(" parallel_iterations {count}"));
    }
    if attrs.remove("is_constant") == Some(Attr::Bool(true)) {
        printer.write(" constant");
    }
}

/// An argument stands for one operand in each replica, or for the same in all. Those of the first kind come first.
fn parse_replicate(parser: &mut Parser, new: &mut NewOp) -> Result<()> {
    let input = |parser: &mut Parser<'_>| -> Result<Vec<Value>> {
        let values =
            if parser.peek() == b'[' { parser.list("[", "]", Parser::value)? } else { vec![parser.value()?] };
        parser.expect("as").map(|()| values)
    };
    let mut inputs = match parser.peek() {
        b'(' => parser.list("(", ")", |parser| Ok((input(parser)?, parser.argument()?)))?,
        _ => vec![],
    };
    inputs.sort_by_key(|(values, _)| values.len() == 1);
    parser.optional_attrs(&mut new.attrs)?;
    let count = new.attrs.int("n").unwrap_or(0);
    ensure!((2..=MAX_COPIES).contains(&count), "`n` must be from 2 to {MAX_COPIES}");
    let is_complete = inputs.iter().all(|(values, _)| [1, count as usize].contains(&values.len()));
    ensure!(is_complete, "an input must have one value, or one for each of the {count} replicas");
    let (values, arguments): (Vec<_>, Vec<_>) = inputs.into_iter().unzip();
    new.operands = values.concat();
    let blocks = parser.region(arguments)?;
    let each = close(parser, new, blocks, "tf_device.return");
    new.results = each.into_iter().flat_map(|ty| std::iter::repeat_n(ty, count as usize)).collect();
    Ok(())
}

fn print_replicate(printer: &mut Printer, op: Op, attrs: &mut Attrs) {
    let (graph, count) = (printer.graph, attrs.int("n").unwrap_or(0).max(2) as usize);
    let blocks = graph.regions(op).concat();
    let (operands, arguments) =
        (graph.operands(op), blocks.first().map_or(&[][..], |&block| graph.arguments(block)));
    let spread = operands.len().saturating_sub(arguments.len()) / (count - 1);
    let (replicated, packed) = operands.split_at((spread * count).min(operands.len()));
    if !arguments.is_empty() {
        printer.literal("(");
        printer.each(
            replicated.chunks(count).chain(packed.chunks(1)).zip(arguments),
            |printer, (values, &argument)| {
                let (open, close) = if values.len() > 1 { ("[", "] as ") } else { ("", " as ") };
                printer.write(open);
                printer.values(values);
                printer.write(close);
                printer.argument(argument);
            },
        );
        printer.write(")");
    }
    attrs.remove("operandSegmentSizes");
    printer.attrs("", attrs);
    printer.region(&blocks, false);
}
