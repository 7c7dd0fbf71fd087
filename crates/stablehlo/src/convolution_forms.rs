//! The text of a convolution's layouts and window.

use crate::CONVOLUTION_DIMS;
use crate::forms::take_ints;
use cwise_ir::display::commas;
use cwise_ir::text::{Parser, Printer};
use cwise_ir::{Attr, Attrs, Graph, NewOp, Op, Result, bail, ensure};

/// What stands before each layout of `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`, and its two letters.
const LAYOUT_MARKS: [[&str; 3]; 3] = [["", "b", "f"], ["x", "i", "o"], ["->", "b", "f"]];

pub fn parse_layouts(parser: &mut Parser, attrs: &mut Attrs) -> Result<()> {
    for ([before, letters @ ..], names) in LAYOUT_MARKS.into_iter().zip(CONVOLUTION_DIMS) {
        parser.expect(before)?;
        let labels = parser.list("[", "]", Parser::word)?;
        ensure!(labels.len() <= cwise_ir::MAX_RANK, "a convolution has too many dimensions");
        let find = |label: &str| match labels.iter().position(|&other| other == label) {
            Some(at) => Ok(at as i64),
            None => bail!("the layout [{}] lacks `{label}`", commas(&labels)),
        };
        for (letter, name) in letters.into_iter().zip(names) {
            attrs.set(name, Attr::int(find(letter)?));
        }
        let spatial = (0..labels.len() - 2).map(|d| find(&d.to_string())).collect::<Result<_>>()?;
        attrs.set(names[2], Attr::Ints(spatial));
    }
    Ok(())
}

pub fn print_layouts(printer: &mut Printer, _: Op, attrs: &mut Attrs) {
    for ([before, letters @ ..], names) in LAYOUT_MARKS.into_iter().zip(CONVOLUTION_DIMS) {
        let positions = names.map(|name| take_ints(attrs, name)).concat();
        let labels = letters.into_iter().map(String::from).chain((0..).map(|d: u32| d.to_string()));
        let mut placed: Vec<_> = positions.into_iter().zip(labels).collect();
        placed.sort();
        printer.write(format_args!("{before}[{}]", commas(placed.iter().map(|(_, label)| label))));
    }
}

pub fn read_layouts(_: &Graph, new: &mut NewOp) -> Result<()> {
    let Some(Attr::Opaque(text)) = new.attrs.remove("dimension_numbers") else { return Ok(()) };
    Parser::over(&text, |parser| {
        if !parser.eat("#mhlo.conv<") {
            parser.expect("#stablehlo.conv<")?;
        }
        if !parser.eat("raw") {
            return parse_layouts(parser, &mut new.attrs);
        }
        let field = |parser: &mut Parser| {
            let (name, ()) = (parser.word()?, parser.expect("=")?);
            let attr = if parser.peek() == b'[' {
                Attr::Ints(parser.ints()?.into())
            } else {
                Attr::int(parser.int()?)
            };
            new.attrs.set(name, attr);
            Ok(())
        };
        parser.list("", ">", field).map(drop)
    })
}

const WINDOW_FIELDS: [(&str, &str); 5] = [
    ("stride", "window_strides"),
    ("pad", "padding"),
    ("lhs_dilate", "lhs_dilation"),
    ("rhs_dilate", "rhs_dilation"),
    ("reverse", "window_reversal"),
];

pub fn parse_window(parser: &mut Parser, new: &mut NewOp) -> Result<()> {
    let field = |parser: &mut Parser| {
        let Some((field, name)) = WINDOW_FIELDS.into_iter().find(|(field, _)| parser.eat(field)) else {
            return Err(parser.expected("`stride`, `pad`, `lhs_dilate`, `rhs_dilate` or `reverse`"));
        };
        parser.expect("=")?;
        let items = if field == "pad" {
            let pairs = parser.list("[", "]", Parser::ints)?;
            ensure!(pairs.iter().all(|pair| pair.len() == 2), "`pad` needs two numbers for each dimension");
            pairs.concat()
        } else {
            parser.ints()?
        };
        new.attrs.set(name, Attr::Ints(items.into()));
        Ok(())
    };
    parser.list("{", "}", field).map(drop)
}

pub fn print_window(printer: &mut Printer, _: Op, attrs: &mut Attrs) {
    let fields = WINDOW_FIELDS.map(|(field, name)| (field, take_ints(attrs, name)));
    printer.write("{");
    printer.each(fields.iter().filter(|(_, items)| !items.is_empty()), |printer, (field, items)| {
        let items: Vec<String> = match *field {
            "pad" => items.chunks(2).map(|pair| format!("[{}]", commas(pair))).collect(),
            "reverse" => items.iter().map(|&item| (item != 0).to_string()).collect(),
            _ => items.iter().map(i64::to_string).collect(),
        };
        printer.write(format_args!("{field} = [{}]", commas(&items)));
    });
    printer.write("}");
}
