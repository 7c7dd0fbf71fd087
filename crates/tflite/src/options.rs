//! Reads an operator's options as its row describes them.
//!
//! `:options TAG (name:encoding ...)` lists the fields of the options table with that union tag, in slot order,
//! with `_` for a field that does not matter. `:options2` does so for the schema's second union.
//! `:struct (name:encoding ...)` lists the 32-bit fields of a custom
//! operator's options. `:flexbuffer ()` says that they are a map with the attributes' names as keys.
//! An absent field has its attribute's default, or else is zero.

use crate::flexbuffer;
use cwise_ir::flatbuffer::{Table, damaged};
use cwise_ir::sexpr::Sexpr;
use cwise_ir::table::OpDef;
use cwise_ir::{Attr, Attrs, Elem, Error, Name, Result};

mod field {
    /// Each of these is a union: its tag, then its table.
    pub const OPTIONS: [(&str, usize); 2] = [(":options", 3), (":options2", 11)];
    pub const CUSTOM_OPTIONS: usize = 5;
}

const ENUMERATIONS: &[(&str, &[&str])] = &[
    ("activation", &["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"]),
    ("padding", &["SAME", "VALID"]),
    ("c-padding", &["UNKNOWN", "SAME", "VALID"]),
    ("mirror", &["REFLECT", "SYMMETRIC"]),
    ("weights", &["DEFAULT", "SHUFFLED4x16INT8"]),
];

/// The slot, attribute and encoding of each field.
fn fields(list: &Sexpr) -> impl Iterator<Item = (usize, &str, &str)> {
    let items = list.items().into_iter().flatten().enumerate();
    items.filter_map(|(slot, item)| {
        item.word()?.split_once(':').map(|(name, encoding)| (slot, name, encoding))
    })
}

/// `functions` names the model's subgraphs.
pub fn read(row: &OpDef, operator: Table, functions: &[Name]) -> Result<Attrs> {
    let decode = |name: &str, encoding: &str, number: i32| {
        let item = usize::try_from(number).ok();
        let attr = match ENUMERATIONS.iter().find(|(name, _)| *name == encoding) {
            Some((_, cases)) => item.and_then(|at| cases.get(at)).map(|&case| Attr::Str(case.into())),
            None if encoding == "subgraph" => {
                item.and_then(|at| functions.get(at)).cloned().map(Attr::Symbol)
            }
            None if encoding == "bool" => Some(Attr::Bool(number != 0)),
            None if encoding == "f32" => Some(Attr::float(f32::from_bits(number as u32).into(), Elem::F32)),
            None => Some(Attr::Int(number.into(), Elem::I32)),
        };
        attr.ok_or_else(|| Error::new(format!("`{name}` of {} cannot be {number}", row.name)))
    };
    let mut attrs = Attrs::default();
    for (keyword, union) in field::OPTIONS {
        let Some([tag, list]) = row.property(keyword) else { continue };
        let is_present = tag.word().and_then(|tag| tag.parse().ok()) == Some(operator.scalar::<u8>(union)?);
        let options = operator.table(union + 1)?.filter(|_| is_present);
        for (slot, name, encoding) in fields(list) {
            let declared = row.attrs.iter().find(|attr| &*attr.name == name).expect("the rows are tested");
            let number = |options: Table| match encoding {
                "i32" | "f32" | "subgraph" => options.optional::<i32>(slot),
                _ => Ok(options.optional::<u8>(slot)?.map(i32::from)),
            };
            let items = || options.map_or(Ok(vec![]), |options| options.ints(slot));
            let attr = match encoding {
                "ints" => Attr::Ints(items()?.into()),
                "floats" => Attr::List(
                    items()?.iter().map(|&bits| decode(name, "f32", bits as i32)).collect::<Result<_>>()?,
                ),
                _ => match (options.map_or(Ok(None), number)?, &declared.default) {
                    (None, Some(default)) => default.clone(),
                    (number, _) => decode(name, encoding, number.unwrap_or(0))?,
                },
            };
            attrs.set(declared.name.clone(), attr);
        }
    }
    if let Some([list]) = row.property(":struct") {
        let bytes: Vec<u8> = operator.vector(field::CUSTOM_OPTIONS)?.collect();
        for (slot, name, encoding) in fields(list) {
            let word = bytes.as_chunks().0.get(slot).ok_or_else(damaged)?;
            attrs.set(name, decode(name, encoding, i32::from_le_bytes(*word))?);
        }
    }
    if row.property(":flexbuffer").is_some() {
        let bytes: Vec<u8> = operator.vector(field::CUSTOM_OPTIONS)?.collect();
        for declared in &row.attrs {
            let stored = flexbuffer::number(&bytes, &declared.name).map(|number| match &*declared.kind {
                "bool" => Attr::Bool(number != 0.0),
                "float" => Attr::float((number as f32).into(), Elem::F32),
                _ => Attr::Int((number as i32).into(), Elem::I32),
            });
            let missing = || Error::new(format!("{} lacks its option `{}`", row.name, declared.name));
            attrs.set(declared.name.clone(), stored.or(declared.default.clone()).ok_or_else(missing)?);
        }
    }
    Ok(attrs)
}

#[test]
fn options_name_declared_attributes_and_known_encodings() {
    for row in crate::table().rows() {
        let lists =
            [":options", ":options2", ":struct"].into_iter().filter_map(|key| row.property(key)?.last());
        for (_, name, encoding) in lists.flat_map(fields) {
            assert!(row.attrs.iter().any(|attr| &*attr.name == name), "{}: {name}", row.name);
            let is_plain = ["byte", "i32", "f32", "bool", "ints", "floats", "subgraph"].contains(&encoding);
            assert!(
                is_plain || ENUMERATIONS.iter().any(|known| known.0 == encoding),
                "{}: {encoding}",
                row.name
            );
        }
    }
}
