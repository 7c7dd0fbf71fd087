//! The attributes, types and locations of the `builtin` dialect. Other dialects encode their own alike.

use super::{Cursor, Reader, at, damaged, unknown};
use crate::{Attr, Dense, Elem, Name, OPEN, Result, TensorType, Type, bail};

impl Reader<'_> {
    pub(super) fn builtin_attr(&mut self, code: u64, from: &mut Cursor) -> Result<Attr> {
        Ok(match code {
            0 => Attr::List(self.attrs(from)?.into()),
            1 => self.dictionary(from)?,
            2 | 3 => self.string(from)?,
            4 => Attr::Symbol(self.name(from)?),
            6 => Attr::Type(self.ty(from)?),
            7 => Attr::Unit,
            8 | 9 => self.number(from)?,
            17 => {
                let (elem, count) = (self.ty(from)?.elem().ok_or_else(damaged)?, from.unsigned()?);
                let bytes =
                    Some(from.blob()?).filter(|bytes| count <= bytes.len() as u64).ok_or_else(damaged)?;
                let array = Dense::new(elem, &[count as i64], bytes)?;
                if elem == Elem::I64 { Attr::Ints(array.integers().into()) } else { Attr::Dense(array) }
            }
            18 => self.dense(from)?,
            _ => return Err(unknown("builtin", "attribute", code)),
        })
    }

    pub(super) fn builtin_type(&mut self, code: u64, from: &mut Cursor) -> Result<Type> {
        Ok(match code {
            0 => {
                let both = from.unsigned()?;
                Type::named(&format!("{}{}", if both & 3 == 2 { "ui" } else { "i" }, both >> 2))?
            }
            1 => Type::Scalar(Elem::Index),
            2 => self.function_type(from)?,
            3..=6 => Type::Scalar([Elem::BF16, Elem::F16, Elem::F32, Elem::F64][code as usize - 3]),
            9 => self.complex_type(from)?,
            12 => Type::None,
            13 => self.tensor_type(from, true)?,
            14 => from.unsigned().and_then(|_encoding| self.tensor_type(from, true))?,
            15 => Type::Tuple(self.types(from)?.into()),
            18 => self.tensor_type(from, false)?,
            _ => return Err(unknown("builtin", "type", code)),
        })
    }

    /// An attribute that must be a string.
    pub fn name(&mut self, from: &mut Cursor) -> Result<Name> {
        let Attr::Str(name) = self.attr(from)? else { return Err(damaged()) };
        Ok(name)
    }

    pub fn dictionary(&mut self, from: &mut Cursor) -> Result<Attr> {
        let mut entries = from.list(|from| Ok((self.name(from)?, self.attr(from)?)))?;
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Attr::Dict(entries.into_iter().collect()))
    }

    pub fn number(&mut self, from: &mut Cursor) -> Result<Attr> {
        let Type::Scalar(elem) = self.ty(from)? else { return Err(damaged()) };
        let bits = from.bits(elem)?;
        Ok(match elem {
            Elem::Bool => Attr::Bool(bits != 0),
            Elem::Float(kind) => Attr::float(kind.decode(bits & (u64::MAX >> (64 - kind.bits()))), elem),
            _ => Attr::Int(elem.decode_integer(bits) as i64, elem),
        })
    }

    pub fn dense(&mut self, from: &mut Cursor) -> Result<Attr> {
        let (ty, bytes) = (self.ty(from)?, from.blob()?);
        Ok(Attr::Dense(match (ty.elem(), ty.fixed_dims()) {
            (Some(Elem::Bool), Some(shape)) => Dense::from_booleans(shape, &bytes)?,
            (Some(elem), Some(shape)) => Dense::new(elem, shape, bytes)?,
            _ => bail!("a constant cannot have the type {ty}"),
        }))
    }

    pub fn function_type(&mut self, from: &mut Cursor) -> Result<Type> {
        Ok(Type::Function(self.types(from)?.into(), self.types(from)?.into()))
    }

    pub fn complex_type(&mut self, from: &mut Cursor) -> Result<Type> {
        Type::named(&format!("complex<{}>", self.ty(from)?))
    }

    /// A quantized element type comes as an unranked tensor of it.
    pub fn tensor_type(&mut self, from: &mut Cursor, is_ranked: bool) -> Result<Type> {
        let size = |from: &mut Cursor| from.signed().map(|size| if size == i64::MIN { OPEN } else { size });
        let dims = is_ranked.then(|| from.list(size)).transpose()?;
        let tensor = match self.ty(from)? {
            Type::Scalar(elem) => TensorType { dims, elem, quant: None, bounds: Default::default() },
            Type::Tensor(element) => TensorType { dims, ..TensorType::clone(&element) },
            other => bail!("a tensor of {other} is not supported"),
        };
        Ok(Type::Tensor(tensor.into()))
    }

    /// The first name in a location. One that cannot be read has none, since it changes no result.
    pub(super) fn layer(&mut self, index: u64) -> Option<Name> {
        if let Some(known) = self.layers.get_mut(index as usize)?.replace(None) {
            return self.layers[index as usize].insert(known).clone();
        }
        let entry =
            at(&self.attrs, index).ok().filter(|entry| &*entry.dialect == "builtin" && !entry.is_text)?;
        let mut from = entry.bytes.clone();
        let layer = self.nested(|reader| {
            let parts = match from.unsigned()? {
                10 => vec![from.unsigned()?, from.unsigned()?],
                12 | 13 => from.list(Cursor::unsigned)?,
                14 => match reader.name(&mut from)? {
                    name if name.is_empty() || name.ends_with(':') => vec![from.unsigned()?],
                    name => return Ok(Some(name)),
                },
                _ => vec![],
            };
            Ok(parts.into_iter().find_map(|part| reader.layer(part)))
        });
        self.layers[index as usize].insert(layer.ok().flatten()).clone()
    }
}
