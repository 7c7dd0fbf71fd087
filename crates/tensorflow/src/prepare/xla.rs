//! `tf.XlaCallModule`, which holds a StableHLO module.

use super::{Builder, Copies, Module};
use cwise_ir::text::Parser;
use cwise_ir::{Attr, Bytes, Dense, Elem, Error, NewOp, Op, Result, Value, ensure};
use cwise_stablehlo::{OPEN_SIZES, build, portable};

impl Builder<'_> {
    fn index(&mut self, number: usize) -> Value {
        self.add(build::constant(Dense::from_bits(Elem::I32, &[], [number as u64])))[0]
    }

    pub(super) fn xla_module(
        &mut self,
        module: &Module,
        op: Op,
        mut operands: Vec<Value>,
    ) -> Result<Vec<Value>> {
        let attrs = module.graph.attrs(op);
        if let Some(Attr::List(platforms)) = attrs.get("platforms")
            && platforms.len() > 1
        {
            let cpu = platforms.iter().position(|platform| *platform == Attr::Str("CPU".into()));
            operands.insert(0, self.index(cpu.unwrap_or(0)));
        }
        if let Some(name) = attrs.str("_entry_function") {
            return self.specialized(module, name, &operands);
        }
        let bytes = Bytes::new(match attrs.get("module") {
            Some(Attr::Str(text)) => text.as_bytes().to_vec(),
            Some(Attr::Opaque(text)) => Parser::over(text, |parser| parser.string_bytes())?,
            Some(Attr::Dense(bytes)) => bytes.bytes().into_owned(),
            _ => vec![],
        });
        let read = if portable::is_portable(&bytes) { portable::read } else { cwise_ir::text::parse };
        let checked = read(bytes, self.table).and_then(|graph| {
            cwise_ir::verify(&graph, self.table)?;
            cwise_stablehlo::constraints::check(&graph).map(|()| graph)
        });
        let graph =
            checked.map_err(|error| Error::new(format!("in the module of tf.XlaCallModule: {error}")))?;
        self.specialized(&Module::new(&graph, true), "main", &operands)
    }

    /// The function's ops, as the only branch of a `case` whose sizes are worked out when its operands' are known.
    fn specialized(&mut self, module: &Module, name: &str, operands: &[Value]) -> Result<Vec<Value>> {
        let (body, block) = (module.body(Some(name))?, self.graph.add_block([]));
        for (declared, given) in
            module.graph.types(module.graph.arguments(body)).iter().zip(self.graph.types(operands))
        {
            ensure!(declared.meet(&given).is_some(), "the module takes {declared}, but is given {given}");
        }
        let values =
            self.within(block, |builder| builder.inline(module, body, operands, &mut Copies::default()))?;
        let new = NewOp::new("stablehlo.case", [self.index(0)], self.graph.types(&values));
        self.graph.append(block, NewOp::new("stablehlo.return", values, []).at(&self.location));
        Ok(self.add(NewOp { regions: vec![vec![block]], ..new.with(OPEN_SIZES, Attr::Unit) }))
    }
}
