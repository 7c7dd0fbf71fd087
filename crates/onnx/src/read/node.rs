//! One node, as an op of its row.

use super::{NEWEST_OPSET, Reader, einsum, tensors, trees, unranked, upgrade};
use crate::proto::{Attribute, Node, Subgraph, ValueType};
use cwise_ir::table::{Arity, OpDef};
use cwise_ir::{Attr, Attrs, Dense, Elem, NewOp, Result, Type, Value, bail, ensure};
use std::hash::BuildHasher;

/// Each domain that has rows: what their names start with, and its newest version.
const DOMAINS: [(&str, &str, i64); 5] = [
    ("", "onnx.", NEWEST_OPSET),
    ("ai.onnx", "onnx.", NEWEST_OPSET),
    ("ai.onnx.ml", "onnx.ml.", 5),
    ("ai.onnx.preview", "onnx.preview.", 1),
    ("com.microsoft", "onnx.microsoft.", 1),
];

/// The attributes whose number is an element type, or 0 for none.
const TYPES: [&str; 8] = [
    "to",
    "dtype",
    "output_dtype",
    "output_datatype",
    "output_type",
    "precision",
    "softmax_precision",
    "stash_type",
];

/// A node on its way to the form of a row.
pub struct Draft<'a> {
    pub name: String,
    /// The version of its domain.
    pub opset: i64,
    pub operands: Vec<Value>,
    pub attrs: Attrs,
    pub subgraphs: Vec<(&'a str, &'a Subgraph)>,
    pub result_count: usize,
}

impl<'a> Draft<'a> {
    pub fn subgraph(&self, name: &str) -> Option<&'a Subgraph> {
        self.subgraphs.iter().find(|(key, _)| *key == name).map(|(_, graph)| *graph)
    }
}

impl<'a> Reader<'a> {
    pub(super) fn node(&mut self, node: &'a Node) -> Result<Vec<Value>> {
        let operand = |name: &String| if name.is_empty() { Ok(self.absent()) } else { self.value(name) };
        let operands = node.inputs.iter().map(operand).collect::<Result<Vec<_>>>()?;
        if let Some(function) = self.functions.get(&[&*node.domain, &node.op, &node.overload]) {
            return self.call(function, node, &operands);
        }
        let result_count = node.outputs.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let title =
            || if node.domain.is_empty() { node.op.clone() } else { format!("{}.{}", node.domain, node.op) };
        let Some((_, start, newest)) = DOMAINS.into_iter().find(|row| row.0 == node.domain) else {
            return Ok(self.lack(title(), result_count));
        };
        let is_own = |domain: &str| DOMAINS.iter().any(|row| (row.0, row.1) == (domain, start));
        let opsets = self.frame.opsets.iter().filter(|opset| is_own(&opset.domain));
        let Some(opset) = opsets.map(|opset| opset.version).max() else {
            bail!("the model does not say which opset {} is from", title())
        };
        if opset > newest {
            return Ok(self.lack(format!("opset {opset} (the newest is {newest})"), result_count));
        }
        let name = [start, &node.op].concat();
        let mut draft =
            Draft { name, opset, operands, attrs: Attrs::default(), subgraphs: vec![], result_count };
        for (name, attribute) in self.attributes(node) {
            match &attribute.graph {
                Some(graph) => draft.subgraphs.push((name, graph)),
                None if TYPES.contains(&name) && attribute.int == 0 => {}
                None => draft.attrs.set(name, self.attr(name, attribute)?),
            }
        }
        if !upgrade::to_newest(&mut draft) {
            return Ok(self.lack(format!("{} of opset {opset}", title()), result_count));
        }
        let row = self.table.get(&draft.name).filter(|row| !row.has_trait("internal"));
        let Some(row) = row else { return Ok(self.lack(title(), result_count)) };
        match &*draft.name {
            "onnx.Constant" => Ok(vec![self.constant_node(&draft)?]),
            "onnx.Identity" => Ok(draft.operands),
            "onnx.If" => self.branches(&draft),
            "onnx.Loop" => self.loop_node(&draft, node),
            "onnx.SequenceMap" => self.sequence_map(&draft),
            "onnx.Scan" => self.scan(&draft),
            "onnx.preview.FlexAttention" => self.flex_attention(&draft),
            "onnx.Einsum" => self.einsum(&draft),
            "onnx.ml.ZipMap" => {
                let scores = self.helper("onnx.Identity", &draft.operands, [])?;
                self.labels.extend(draft.attrs.iter().next().map(|(_, labels)| (scores, labels.clone())));
                Ok(vec![scores])
            }
            "onnx.ml.LinearClassifier" | "onnx.ml.SVMClassifier" => {
                self.classifier(draft, row, "classlabels_ints", Self::op)
            }
            "onnx.ml.TreeEnsembleClassifier" => {
                self.classifier(draft, row, "classlabels_int64s", Self::trees)
            }
            name if name.starts_with("onnx.ml.TreeEnsemble") => self.trees(draft, row),
            _ if row.has_trait("random") => {
                self.add_random_state(&mut draft, row, &node.outputs);
                self.op(draft, row)
            }
            _ => self.op(draft, row),
        }
    }

    /// Notes what is not supported, and gives values with which reading can go on.
    fn lack(&mut self, what: String, result_count: usize) -> Vec<Value> {
        self.unsupported.entry(what).or_insert_with(|| self.location.clone());
        vec![self.constant(Dense::from_bits(Elem::F32, &[], [0])); result_count]
    }

    fn attr(&mut self, name: &str, attribute: &Attribute) -> Result<Attr> {
        let float = |value: &f32| Attr::float((*value).into(), Elem::F32);
        let text = |bytes: &prost::bytes::Bytes| Attr::Str((*String::from_utf8_lossy(bytes)).into());
        Ok(match attribute {
            Attribute { tensor: Some(tensor), .. } => Attr::Dense(self.tensors.dense(tensor)?),
            Attribute { sparse_tensor: Some(tensor), .. } => Attr::Dense(self.tensors.sparse(tensor)?),
            Attribute { ty: Some(ty), .. } => Attr::Type(Type::Scalar(innermost_elem(ty)?)),
            Attribute { kind: 1, .. } => float(&attribute.float),
            Attribute { kind: 2, int, .. } if TYPES.contains(&name) => {
                Attr::Type(Type::Scalar(tensors::elem(*int)?))
            }
            Attribute { kind: 2, int, .. } => Attr::int(*int),
            Attribute { kind: 3, .. } => text(&attribute.text),
            Attribute { kind: 6, floats, .. } => Attr::List(floats.iter().map(float).collect()),
            Attribute { kind: 7, ints, .. } => Attr::Ints(ints[..].into()),
            Attribute { kind: 8, texts, .. } => Attr::List(texts.iter().map(text).collect()),
            _ => bail!("the attribute {name:?} is of a kind that is not supported"),
        })
    }

    fn constant_node(&mut self, draft: &Draft) -> Result<Value> {
        let Some((_, value)) = draft.attrs.iter().next() else { bail!("a Constant needs a value") };
        Ok(self.constant(as_tensor(value)?))
    }

    fn einsum(&mut self, draft: &Draft) -> Result<Vec<Value>> {
        let Some(equation) = draft.attrs.str("equation") else { bail!("an Einsum needs an equation") };
        let steps = einsum::in_pairs(equation, draft.operands.len())?;
        let mut product = draft.operands[0];
        for (step, equation) in steps.iter().enumerate() {
            let operands = [&[product], draft.operands.get(step + 1).copied().as_slice()].concat();
            product =
                self.helper("onnx.Einsum", &operands, [("equation", Attr::Str(equation.as_str().into()))])?;
        }
        Ok(vec![product])
    }

    /// Labels that are strings become their places, under the name `numbers`.
    fn classifier(
        &mut self,
        mut draft: Draft<'a>,
        row: &OpDef,
        numbers: &str,
        add: fn(&mut Self, Draft, &OpDef) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let strings = draft.attrs.remove("classlabels_strings");
        if let Some(strings) = &strings {
            draft.attrs.set(numbers, Attr::Ints((0..strings.items().len() as i64).collect()));
        }
        let results = add(self, draft, row)?;
        self.labels.extend(results.first().copied().zip(strings));
        Ok(results)
    }

    fn trees(&mut self, mut draft: Draft, row: &OpDef) -> Result<Vec<Value>> {
        let is_double = draft.operands.first().is_some_and(|&x| self.graph.ty(x).elem() == Some(Elem::F64));
        trees::flatten(&mut draft.attrs, if is_double { Elem::F64 } else { Elem::F32 })?;
        self.op(draft, row)
    }

    /// Such a row's operands end with the counts of calls and of the rounds of each loop. Its `stream` is its own.
    fn add_random_state(&mut self, draft: &mut Draft, row: &OpDef, outputs: &[String]) {
        let calls = *self
            .calls
            .get_or_insert_with(|| self.graph.add_argument(self.entry, Type::tensor([], Elem::I64)));
        let absent = self.absent();
        draft.operands.resize(row.operands.len() - 1, absent);
        draft.operands.push(calls);
        draft.operands.extend(&self.rounds);
        let stream = match draft.attrs.remove("seed") {
            Some(seed) => rustc_hash::FxBuildHasher.hash_one(seed),
            None => rustc_hash::FxBuildHasher.hash_one((&self.frame.path, outputs)),
        };
        draft.attrs.set("stream", Attr::int(stream as i64));
    }

    /// Adds an op of one result that the file does not have.
    pub(super) fn helper<const N: usize>(
        &mut self,
        name: &str,
        operands: &[Value],
        attrs: [(&str, Attr); N],
    ) -> Result<Value> {
        let (operands, attrs) = (operands.to_vec(), Attrs::from_iter(attrs));
        let draft =
            Draft { name: name.into(), opset: 0, operands, attrs, subgraphs: vec![], result_count: 1 };
        Ok(self.op(draft, self.table.get(name).expect("a row"))?[0])
    }

    fn op(&mut self, mut draft: Draft, row: &OpDef) -> Result<Vec<Value>> {
        let is_open_ended = row.operands.last().is_some_and(|operand| operand.arity == Arity::Many);
        while draft.operands.len() > row.operands.len()
            && self.is_absent(draft.operands[draft.operands.len() - 1])
        {
            draft.operands.pop();
        }
        if !is_open_ended && draft.operands.len() > row.operands.len() {
            let what = format!("{} with {} inputs", draft.name, draft.operands.len());
            return Ok(self.lack(what, draft.result_count));
        }
        for (place, operand) in row.operands.iter().enumerate().filter(|(_, it)| it.arity != Arity::Many) {
            if draft.operands.len() == place {
                draft.operands.push(self.absent());
            }
            // Many operands were attributes in older opsets.
            if let Some(attr) = draft.attrs.remove(&operand.name) {
                draft.operands[place] = self.constant(as_tensor(&attr)?);
            }
            let is_missing = operand.arity == Arity::One && self.is_absent(draft.operands[place]);
            ensure!(!is_missing, "{} needs its operand `{}`", draft.name, operand.name);
        }
        let mut attrs = Attrs::default();
        for (name, attr) in draft.attrs.iter() {
            match (row.attrs.iter().find(|def| def.name == *name), attr) {
                (Some(def), Attr::Int(number, _)) if &*def.kind == "bool" => {
                    attrs.set(name.clone(), Attr::Bool(*number != 0))
                }
                (Some(_), _) => attrs.set(name.clone(), attr.clone()),
                // ONNX Runtime keeps notes of its own so.
                (None, _) if name.starts_with("__") => {}
                (None, _) => {
                    let what = format!("{} with the attribute {name}", draft.name);
                    return Ok(self.lack(what, draft.result_count));
                }
            }
        }
        let results = (0..draft.result_count).map(|place| self.result_elem(&draft, row, place).map(unranked));
        let results = results.collect::<Result<Vec<_>>>()?;
        let results = self.add(NewOp { attrs, ..NewOp::new(&draft.name, draft.operands, results) });
        if row.has_trait("gives-sequence") {
            self.sequences.extend(&results);
        }
        Ok(results)
    }

    pub(super) fn is_absent(&self, value: Value) -> bool {
        *self.graph.ty(value) == Type::None
    }

    /// By the row's `:gives`.
    fn result_elem(&self, draft: &Draft, row: &OpDef, place: usize) -> Result<Elem> {
        let of_operand = |place: usize| self.graph.ty(*draft.operands.get(place)?).elem();
        let named = |word: &str| match draft.attrs.get(word) {
            Some(Attr::Type(Type::Scalar(elem))) => Some(*elem),
            Some(Attr::Dense(values)) => Some(values.elem()),
            _ => match row.operands.iter().position(|operand| &*operand.name == word) {
                Some(place) => of_operand(place),
                None => [Elem::Bool, Elem::UInt(8), Elem::I32, Elem::I64, Elem::F32]
                    .into_iter()
                    .find(|elem| elem.to_string() == word),
            },
        };
        let elem = match row.property(":gives").and_then(|gives| gives.get(place).or(gives.last())) {
            Some(choices) => choices
                .items()
                .unwrap_or(std::slice::from_ref(choices))
                .iter()
                .find_map(|it| named(it.word()?)),
            None => of_operand(0),
        };
        let Some(elem) = elem else {
            bail!("{} lacks the operand or attribute that gives its type", draft.name)
        };
        Ok(elem)
    }
}

fn innermost_elem(ty: &ValueType) -> Result<Elem> {
    match (&ty.tensor, ty.sequence.as_ref().or(ty.optional.as_ref()).and_then(|it| it.item.as_ref())) {
        (Some(tensor), _) => tensors::elem(tensor.data_type.into()),
        (None, Some(item)) => innermost_elem(item),
        (None, None) => bail!("maps are not supported"),
    }
}

pub fn as_tensor(attr: &Attr) -> Result<Dense> {
    let single = |attr: &Attr| match attr {
        Attr::Float(bits, _) => Ok(u64::from((f64::from_bits(*bits) as f32).to_bits())),
        _ => bail!("strings are not supported"),
    };
    Ok(match attr {
        Attr::Dense(values) => values.clone(),
        Attr::Int(value, _) => Dense::from_bits(Elem::I64, &[], [*value as u64]),
        Attr::Ints(values) => {
            Dense::from_bits(Elem::I64, &[values.len() as i64], values.iter().map(|&it| it as u64))
        }
        Attr::List(items) => Dense::from_bits(
            Elem::F32,
            &[items.len() as i64],
            items.iter().map(single).collect::<Result<Vec<_>>>()?,
        ),
        _ => Dense::from_bits(Elem::F32, &[], [single(attr)?]),
    })
}
