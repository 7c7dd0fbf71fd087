//! Writing ops, regions and the module.

use super::attrs::group;
use super::syntax::{Syntaxes, Types};
use super::{OPERAND_MARK, VERBATIM};
use crate::display::{commas, identifier, quoted};
use crate::table::{OpDef, Table};
use crate::{Attr, Attrs, Block, Graph, Op, Value};
use std::fmt::{Display, Write};

pub struct Printer<'a> {
    pub graph: &'a Graph,
    table: &'a Table,
    syntaxes: Syntaxes<'a>,
    out: String,
    indent: usize,
    names: Vec<String>,
    /// How many results and how many arguments the function has named.
    counts: (usize, usize),
}

impl<'a> Printer<'a> {
    pub(super) fn new(graph: &'a Graph, table: &'a Table) -> Printer<'a> {
        let names = vec![String::new(); graph.value_capacity()];
        Printer {
            graph,
            table,
            syntaxes: Syntaxes::default(),
            out: String::new(),
            indent: 0,
            names,
            counts: (0, 0),
        }
    }

    pub(super) fn module(mut self) -> String {
        let mut attrs = self.graph.attrs.clone();
        self.write("module");
        if let Some(Attr::Str(name)) = attrs.remove("sym_name") {
            self.write(format_args!(" @{}", identifier(&name)));
        }
        self.attrs("attributes ", &mut attrs);
        self.region(&[self.graph.top()], false);
        self.out + "\n"
    }

    pub fn write(&mut self, text: impl Display) {
        write!(self.out, "{text}").expect("a string takes any text");
    }

    pub fn space(&mut self) {
        if !self.out.ends_with(' ') {
            self.out.push(' ');
        }
    }

    /// Writes a token, against what precedes it if it is a comma or an op's opening parenthesis.
    pub fn literal(&mut self, token: &str) {
        if matches!(token, "," | "(") {
            self.out.truncate(self.out.trim_end_matches(' ').len());
        }
        self.write(token);
    }

    pub fn new_line(&mut self) {
        self.out.truncate(self.out.trim_end_matches(' ').len());
        self.out.push('\n');
        self.out.extend(std::iter::repeat_n("  ", self.indent));
    }

    /// Writes a value's name. An argument gets its name when it is first written.
    pub fn value(&mut self, value: Value) {
        if self.names[value.index()].is_empty() {
            self.names[value.index()] = format!("%arg{}", self.counts.1);
            self.counts.1 += 1;
        }
        self.out.push_str(&self.names[value.index()]);
    }

    /// Makes `value` go by the name of `other`.
    pub fn share_name(&mut self, value: Value, other: Value) {
        self.names[value.index()] = self.names[other.index()].clone();
    }

    pub fn each<T>(&mut self, items: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut Self, T)) {
        for (i, item) in items.into_iter().enumerate() {
            self.write(if i > 0 { ", " } else { "" });
            write(self, item);
        }
    }

    pub fn values(&mut self, values: &[Value]) {
        self.each(values, |printer, &value| printer.value(value));
    }

    /// `%name: type`.
    pub fn argument(&mut self, value: Value) {
        self.value(value);
        self.write(format_args!(": {}", self.graph.ty(value)));
    }

    /// Writes and removes all the attributes, after `keyword`, if there are any.
    pub fn attrs(&mut self, keyword: &str, attrs: &mut Attrs) {
        if !attrs.is_empty() {
            self.space();
            self.write(format_args!("{keyword}{}", std::mem::take(attrs)));
        }
    }

    /// ` : (a, b) -> c`.
    pub fn signature(&mut self, op: Op) {
        self.space();
        self.write(": ");
        self.types(op, Types::Signature);
    }

    /// ` { ... }`, with a label for the first block if the op's form has not shown its arguments.
    pub fn region(&mut self, blocks: &[Block], has_label: bool) {
        if !self.out.ends_with('(') {
            self.space();
        }
        self.write("{");
        for (i, &block) in blocks.iter().enumerate() {
            if i > 0 || (has_label && !self.graph.arguments(block).is_empty()) {
                self.new_line();
                self.write(format_args!("^bb{i}("));
                self.each(self.graph.arguments(block), |printer, &value| printer.argument(value));
                self.write("):");
            }
            self.indent += 1;
            for op in self.graph.ops(block) {
                self.new_line();
                self.op(op);
            }
            self.indent -= 1;
        }
        self.new_line();
        self.write("}");
    }

    fn op(&mut self, op: Op) {
        let (graph, name) = (self.graph, self.graph.name(op));
        let (row, outer_counts) = (self.table.get(name), self.counts);
        let is_function = row.is_some_and(|row| row.has_trait("function"));
        self.results(graph.results(op));
        let mut attrs = graph.attrs(op).clone();
        if let Some(normalizer) = self.table.normalizer(name) {
            (normalizer.write)(&mut attrs);
        }
        let has_syntax = |row: &&OpDef| {
            // The custom form of an op that carries values states one type for each, in its regions and its results.
            let types = |values: &'a [Value]| values.iter().map(|&value| graph.ty(value));
            let is_alike = |&block: &Block| types(graph.arguments(block)).eq(types(graph.results(op)));
            row.property(":syntax").is_some()
                && (!row.has_trait("carries") || graph.regions(op).iter().flatten().all(is_alike))
        };
        if let Some(text) = graph.attrs(op).str(VERBATIM) {
            self.write(name);
            for (i, part) in text.split(OPERAND_MARK).enumerate() {
                self.write(part);
                self.values(graph.operands(op).get(i..=i).unwrap_or_default());
            }
        } else if let Some(items) =
            row.filter(has_syntax).and_then(|row| self.syntaxes.get(row, self.table).ok())
        {
            let is_in_function = self.indent == 2 && !is_function;
            self.write(name.strip_prefix("func.").filter(|_| is_in_function).unwrap_or(name));
            self.items(&items, op, &mut attrs);
        } else {
            if let Some(row) = row {
                regroup(row, &mut attrs);
            }
            self.generic(op, attrs);
        }
        if is_function {
            self.counts = outer_counts;
        }
    }

    fn results(&mut self, results: &[Value]) {
        let name = format!("%{}", self.counts.0);
        match results {
            [] => return,
            [_] => self.write(format_args!("{name} = ")),
            _ => self.write(format_args!("{name}:{} = ", results.len())),
        }
        self.counts.0 += 1;
        for (i, result) in results.iter().enumerate() {
            self.names[result.index()] = if results.len() > 1 { format!("{name}#{i}") } else { name.clone() };
        }
    }

    /// The op in the generic form, without the names of its results.
    pub fn generic(&mut self, op: Op, mut attrs: Attrs) {
        let graph = self.graph;
        self.write(format_args!("{}(", quoted(graph.name(op))));
        self.values(graph.operands(op));
        self.write(")");
        if !graph.regions(op).is_empty() {
            self.write(" (");
            self.each(graph.regions(op), |printer, region| printer.region(region, true));
            self.write(")");
        }
        self.attrs("", &mut attrs);
        self.signature(op);
    }
}

fn regroup(row: &OpDef, attrs: &mut Attrs) {
    let [name, kind, ref fields @ ..] = group(row).unwrap_or_default()[..] else { return };
    let fields = fields.iter().filter_map(|field| match attrs.remove(field)? {
        Attr::Ints(items) => Some(format!("{field} = [{}]", commas(&*items))),
        Attr::Int(value, _) => Some(format!("{field} = {value}")),
        attr => Some(format!("{field} = {attr}")),
    });
    let text = format!("#{kind}<{}>", fields.collect::<Vec<_>>().join(", "));
    attrs.set(name.clone(), Attr::Opaque(text.into()));
}
