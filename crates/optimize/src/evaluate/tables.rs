//! An element-wise op on many stored bytes, such as taking a zero point from weights. It is evaluated on the 256 that
//! there can be, and the rest is looking up.

use cwise_ir::{Bytes, Dense, Elem, Graph, Layout, Op};

const BYTE_VALUES: i64 = 256;

/// The result, if one operand is such bytes and the others each repeat one element.
pub fn by_table(graph: &Graph, op: Op, operands: &[Dense]) -> Option<Dense> {
    let mut varying = operands.iter().filter(|operand| !operand.is_splat());
    let x = varying.next().filter(|x| x.count() > 2 * BYTE_VALUES && varying.next().is_none())?;
    let stored = Some(x.stored_elem()).filter(|elem| elem.is_integer() && elem.bits() == 8)?;
    let all_bytes = Dense::from_bits(stored, &[BYTE_VALUES], 0..BYTE_VALUES as u64).widen(x.elem())?;
    let repeated = Layout::from_dims([(BYTE_VALUES, 0)], 0);
    let stand_in = |operand: &Dense| match operand.is_splat() {
        true if operand.shape().is_empty() => operand.clone(),
        true => operand.view(&repeated),
        false => all_bytes.clone(),
    };
    let table =
        cwise_reference::evaluate(graph, op, &Vec::from_iter(operands.iter().map(stand_in))).ok()?.pop()?;
    let narrow = narrowest(&table);
    let (entries, keys) = (narrow.bytes(), x.widen(stored)?);
    let bytes = match narrow.elem().bytes() {
        1 => look_up::<1>(&entries, &keys.bytes()),
        2 => look_up::<2>(&entries, &keys.bytes()),
        4 => look_up::<4>(&entries, &keys.bytes()),
        _ => return None,
    };
    let result = Dense::new(narrow.elem(), x.shape(), Bytes::new(bytes)).ok()?;
    Some(result.widen(table.elem()).unwrap_or(result))
}

fn look_up<const N: usize>(entries: &[u8], keys: &[u8]) -> Vec<u8> {
    let entries: &[[u8; N]; 256] = entries.as_chunks().0.try_into().expect("one for each byte");
    Vec::from_iter(keys.iter().map(|&key| entries[usize::from(key)])).into_flattened()
}

/// Small numbers of i32 in fewer bytes.
fn narrowest(table: &Dense) -> Dense {
    let holds = |elem: &Elem| {
        let (low, high) = elem.integer_range();
        table.elem() == Elem::I32 && table.integers().iter().all(|&n| (low..=high).contains(&n.into()))
    };
    let elem = [Elem::I8, Elem::Int(16)].into_iter().find(holds);
    elem.map_or(table.clone(), |elem| Dense::from_bits(elem, table.shape(), table.bits()))
}
