//! Tensor lists and `TensorArray`s. Each becomes a tensor with room for its items, and a scalar that counts them.
//!
//! `ops/lists.ops` explains the keywords of their rows.

use super::Builder;
use cwise_ir::table::OpDef;
use cwise_ir::{Attr, Dense, Elem, NewOp, Op, Result, Type, Value, bail};
use cwise_stablehlo::build;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy)]
pub struct List {
    pub length: Value,
    /// Whether any write past its end makes it longer.
    may_grow: bool,
    /// The length at which it takes no more, unless that is -1.
    limit: Option<Value>,
}

#[derive(Default)]
pub struct Lists {
    known: FxHashMap<Value, List>,
    /// The writes that may make a list longer, and whose loop is yet to say by how much. Their last two operands are
    /// the new length, and the room that the loop needs.
    pub growing: Vec<Op>,
}

impl Lists {
    /// The places of the lists among these values.
    pub fn places(&self, values: &[Value]) -> Vec<usize> {
        (0..values.len()).filter(|&at| self.known.contains_key(&values[at])).collect()
    }

    pub fn lengths(&self, values: &[Value], places: &[usize]) -> Result<Vec<Value>> {
        let length = |&at: &usize| match self.known.get(&values[at]) {
            Some(list) => Ok(list.length),
            None => bail!("a value is a list in one branch or round, and not in another"),
        };
        places.iter().map(length).collect()
    }

    /// Notes that `new` is what the list `old` has become.
    pub fn follow(&mut self, old: Value, new: Value, length: Value) {
        self.known.insert(new, List { length, ..self.known[&old] });
    }
}

/// The operand that a row's keyword names.
fn operand(row: &OpDef, new: &NewOp, keyword: &str) -> Option<Value> {
    let name = row.property(keyword)?.first()?.word()?;
    new.operands.get(row.operands.iter().position(|operand| operand.name == *name)?).copied()
}

fn has_growth_flag(new: &NewOp) -> bool {
    ["resize_if_index_out_of_bounds", "dynamic_size"].iter().any(|name| new.attrs.bool(name) == Some(true))
}

impl Builder<'_> {
    pub(super) fn count(&mut self, number: i64) -> Value {
        let constant = build::constant(Dense::from_bits(Elem::I32, &[], [number as u64]));
        self.add(NewOp { name: "tf.Const".into(), ..constant })[0]
    }

    pub(super) fn arithmetic(&mut self, name: &str, operands: &[Value]) -> Value {
        self.add(NewOp::new(name, operands, [Type::tensor([], Elem::I32).with_dims(None)]))[0]
    }

    pub(super) fn plus(&mut self, x: Value, number: i64) -> Value {
        let number = self.count(number);
        self.arithmetic("tf.AddV2", &[x, number])
    }

    pub(super) fn is_list_op(&self, row: &OpDef, operands: &[Value]) -> bool {
        let takes_lists =
            matches!(&*row.name, "tf.AddN" | "tf.ZerosLike") && !self.lists.places(operands).is_empty();
        match row.property(":list") {
            // An op that has its counts has been here before.
            Some(_) => row.has_trait("structural") || operands.len() < row.operands.len(),
            None => takes_lists || row.has_trait("makes-list"),
        }
    }

    pub(super) fn list_op(&mut self, row: &OpDef, mut new: NewOp) -> Result<Vec<Value>> {
        let given = operand(row, &new, ":list");
        let Some(list) = given.or(new.operands.first().copied().filter(|_| !row.has_trait("makes-list")))
        else {
            return self.new_list(row, new);
        };
        let Some(&old) = self.lists.known.get(&list) else {
            bail!("{} takes a list that comes from an input, a variable or another list", row.name)
        };
        match &*row.name {
            "tf.TensorListLength" | "tf.TensorArraySizeV3" => Ok(vec![old.length]),
            "tf.TensorListPushBack" => self.push(old, new),
            "tf.TensorListPopBack" => self.pop(old, new),
            // Gradients add lists, and clear them.
            "tf.AddN" | "tf.ZerosLike" => {
                new.name = row.name.replace("tf.", "tf._List").into();
                Ok(vec![self.changed(list, new, old.length)?])
            }
            _ if !row.has_trait("makes-list") => {
                new.operands.push(old.length);
                Ok(self.add(new))
            }
            _ => Ok(vec![self.write(row, list, old, new)?]),
        }
    }

    fn new_list(&mut self, row: &OpDef, mut new: NewOp) -> Result<Vec<Value>> {
        let Some(stated) = new.results.pop() else { bail!("{} must have a result", new.name) };
        let count = operand(row, &new, ":length");
        let in_stated_type = || Type::named(stated.to_string().split_once("variant<")?.1).ok()?.elem();
        let elem =
            match (operand(row, &new, ":items"), new.attrs.get("element_dtype").or(new.attrs.get("dtype"))) {
                (Some(items), _) => self.graph.ty(items).elem(),
                (_, Some(Attr::Type(ty))) => ty.elem(),
                _ => in_stated_type(),
            };
        let ty = elem.map_or(stated.clone(), |elem| Type::tensor([], elem).with_dims(None));
        let may_grow = has_growth_flag(&new);
        let limit = operand(row, &new, ":limit");
        new.results.fill(Type::tensor([], Elem::I32));
        new.results.push(ty);
        let results = self.add(new);
        let list = results[results.len() - 1];
        let length = match (count, limit) {
            (Some(count), _) => count,
            (_, Some(_)) => self.count(0),
            _ => self.arithmetic("tf._Length", &[list]),
        };
        self.lists.known.insert(list, List { length, may_grow, limit });
        Ok(results)
    }

    /// A loop gives a blank list its items' shape, so it needs its own where a converter has merged equal ones.
    pub(super) fn own_list(&mut self, list: Value) -> Value {
        let is_blank =
            |&op: &Op| matches!(&**self.graph.name(op), "tf.TensorListReserve" | "tf.EmptyTensorList");
        let Some(op) = self.graph.producer(list).filter(is_blank) else { return list };
        let own = self.add(self.graph.like(op, self.graph.operands(op)))[0];
        self.lists.known.insert(own, self.lists.known[&list]);
        own
    }

    /// Adds an op whose one result is what `list` becomes.
    fn changed(&mut self, list: Value, mut new: NewOp, length: Value) -> Result<Value> {
        let [result] = &mut new.results[..] else { bail!("{} must have one result", new.name) };
        *result = self.graph.ty(list).with_dims(None);
        let changed = self.add(new)[0];
        self.lists.follow(list, changed, length);
        Ok(changed)
    }

    fn write(&mut self, row: &OpDef, list: Value, old: List, mut new: NewOp) -> Result<Value> {
        let may_grow = old.may_grow || has_growth_flag(&new) || row.has_trait("grows");
        let last = match (operand(row, &new, ":place"), operand(row, &new, ":places")) {
            (Some(place), _) if may_grow => place,
            (_, Some(places)) if may_grow => self.arithmetic("tf._Greatest", &[places]),
            _ => {
                let length = operand(row, &new, ":length").unwrap_or(old.length);
                new.operands.push(old.length);
                return self.changed(list, new, length);
            }
        };
        let end = self.plus(last, 1);
        let length = self.arithmetic("tf.Maximum", &[old.length, end]);
        self.grow(list, new, length)
    }

    fn grow(&mut self, list: Value, mut new: NewOp, length: Value) -> Result<Value> {
        new.operands.extend([length, self.count(-1)]);
        let grown = self.changed(list, new, length)?;
        self.lists.growing.extend(self.graph.producer(grown));
        Ok(grown)
    }

    fn push(&mut self, old: List, new: NewOp) -> Result<Vec<Value>> {
        let [list, item] = new.operands[..] else { bail!("{} takes a list and an item", new.name) };
        if let Some(limit) = old.limit {
            self.add(NewOp::new("tf._CheckRoom", [old.length, limit], []));
        }
        let length = self.plus(old.length, 1);
        let write = NewOp::new("tf.TensorListSetItem", [list, old.length, item], new.results);
        Ok(vec![self.grow(list, write, length)?])
    }

    /// The item's place is cleared, since a list that grows again has zeros where nothing was written.
    fn pop(&mut self, old: List, new: NewOp) -> Result<Vec<Value>> {
        let [list, sizes] = new.operands[..] else { bail!("{} takes a list and a shape", new.name) };
        let ty = [self.graph.ty(list).with_dims(None)];
        let last = self.plus(old.length, -1);
        let item =
            self.add(NewOp::new("tf.TensorListGetItem", [list, last, sizes, old.length], ty.clone()))[0];
        let zeros = self.add(NewOp::new("tf.ZerosLike", [item], ty.clone()))[0];
        let write = NewOp::new("tf.TensorListSetItem", [list, last, zeros, old.length], ty);
        Ok(vec![self.changed(list, write, last)?, item])
    }
}
