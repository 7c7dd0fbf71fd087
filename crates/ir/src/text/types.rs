//! Reading types.

use super::Parser;
use super::scan::{integer, is_word_byte};
use crate::{Elem, FloatKind, OPEN, Quant, Result, TensorType, Type, check_type};
use std::sync::Arc;

fn scalar(word: &str) -> Option<Elem> {
    let (sign, width) = word.split_at(word.find(|c: char| c.is_ascii_digit()).unwrap_or(word.len()));
    match (sign, width.parse::<u8>()) {
        ("i", Ok(1)) => Some(Elem::Bool),
        ("i" | "si", Ok(bits @ (2 | 4 | 8 | 16 | 32 | 64))) => Some(Elem::Int(bits)),
        ("u" | "ui", Ok(bits @ (2 | 4 | 8 | 16 | 32 | 64))) => Some(Elem::UInt(bits)),
        ("index", _) => Some(Elem::Index),
        _ => FloatKind::named(word).map(Elem::Float),
    }
}

impl Type {
    /// The type that MLIR writes so.
    pub fn named(text: &str) -> Result<Type> {
        Parser::over(text, |parser| parser.ty())
    }
}

impl Parser<'_> {
    pub fn ty(&mut self) -> Result<Type> {
        if let Some(ty) = self.through_alias(Self::ty)? {
            return Ok(ty);
        }
        let start = self.cursor;
        let known = if self.peek() == b'(' {
            let inputs = self.nested(Self::types_in_parens)?;
            self.expect("->")?;
            Some(Type::Function(inputs.into(), self.nested(Self::result_types)?.into()))
        } else if self.eat("tensor<") {
            self.tensor()?
        } else if self.eat("tuple") {
            Some(Type::Tuple(self.nested(|parser| parser.list("<", ">", Self::ty))?.into()))
        } else if self.eat("none") {
            Some(Type::None)
        } else {
            self.element()?.filter(|(_, quant)| quant.is_none()).map(|(elem, _)| Type::Scalar(elem))
        };
        let Some(ty) = known else {
            self.cursor = start;
            self.skip_named("a type")?;
            return Ok(Type::Opaque(self.since(start)));
        };
        self.visit(start, |parser| check_type(&ty).map_err(|error| parser.error(error.message.clone())))?;
        Ok(ty)
    }

    /// Moves past a name such as `!dialect.type` or `vector`, and the angle brackets after it.
    pub(super) fn skip_named(&mut self, what: &str) -> Result<()> {
        if !self.peek().is_ascii_alphabetic() && !b"#!".contains(&self.peek()) {
            return Err(self.expected(what));
        }
        let name = self.take(self.span(1, is_word_byte));
        if name.starts_with('!') && !name.contains('.') && self.peek() != b'<' {
            return Err(self.error(format!("the type `{name}` is not defined")));
        }
        if self.peek() == b'<' && self.token_end == self.cursor.at { self.skip_brackets() } else { Ok(()) }
    }

    pub(super) fn types_in_parens(&mut self) -> Result<Vec<Type>> {
        self.list("(", ")", Self::ty)
    }

    fn result_types(&mut self) -> Result<Vec<Type>> {
        if self.peek() == b'(' { self.types_in_parens() } else { Ok(vec![self.ty()?]) }
    }

    /// One or more types, with commas between them.
    pub fn types(&mut self) -> Result<Vec<Type>> {
        let mut types = vec![self.ty()?];
        while self.eat(",") {
            types.push(self.ty()?);
        }
        Ok(types)
    }

    /// What follows `tensor<`. It is `None` if the elements are of an unknown type.
    fn tensor(&mut self) -> Result<Option<Type>> {
        let is_ranked = !self.eat("*");
        let mut dims = vec![];
        while !is_ranked && dims.is_empty() || self.peek() == b'?' || self.peek().is_ascii_digit() {
            dims.push(match self.span(0, |byte| byte.is_ascii_digit()) {
                0 if !is_ranked || self.eat("?") => OPEN,
                length => {
                    self.take(length).parse().map_err(|_| self.error("a size does not fit in 64 bits"))?
                }
            });
            if self.peek() != b'x' {
                return Err(self.expected("`x`"));
            }
            self.advance(1);
        }
        let Some((elem, quant)) = self.element()? else { return Ok(None) };
        // Any other encoding says how to store the values, and does not change them.
        let mut bounds = crate::Bounds::default();
        if self.eat(",") {
            let encoding = self.nested(Self::attr)?.to_string();
            if let Some((_, sizes)) = encoding.split_once("bounds") {
                let sizes =
                    sizes.split(|c: char| c != '?' && !c.is_ascii_digit()).filter(|size| !size.is_empty());
                bounds.0 = sizes.map(|size| size.parse().unwrap_or(OPEN)).collect();
            }
        }
        self.expect(">")?;
        Ok(Some(Type::Tensor(Arc::new(TensorType { dims: is_ranked.then_some(dims), elem, quant, bounds }))))
    }

    fn element(&mut self) -> Result<Option<(Elem, Option<Arc<Quant>>)>> {
        if let Some(element) = self.through_alias(Self::element)? {
            return Ok(element);
        }
        if self.eat("!quant.uniform<") {
            return self.quantized();
        }
        let is_complex = self.eat("complex<");
        let word = self.take(self.span(0, is_word_byte));
        let elem = match is_complex {
            true => {
                FloatKind::named(word).filter(|kind| kind.bits() >= 16 && self.eat(">")).map(Elem::Complex)
            }
            false => scalar(word),
        };
        Ok(elem.map(|elem| (elem, None)))
    }

    /// What follows `!quant.uniform<`, as in `i8<-127:127>:f32:0, {0.5:1, 0.25}>`.
    fn quantized(&mut self) -> Result<Option<(Elem, Option<Arc<Quant>>)>> {
        let word = self.word()?;
        if word.starts_with("si") {
            return Err(self.error("a quantized type is stored as `i8`, `u8` or their like, not with `si`"));
        }
        let Some(storage) = scalar(word).filter(|elem| elem.is_integer()) else { return Ok(None) };
        let mut range = None;
        if self.eat("<") {
            range = Some((self.int()?, self.expect(":").and_then(|()| self.int())?));
            self.expect(">")?;
        }
        self.expect(":")?;
        let Some(expressed) = FloatKind::named(self.word()?) else { return Ok(None) };
        let has_axis = self.eat(":");
        if has_axis && self.peek() == b'{' {
            return Ok(None);
        }
        let axis = has_axis.then(|| self.int()).transpose()?;
        self.expect(",")?;
        let pairs = if has_axis { self.list("{", "}", Self::scale)? } else { vec![self.scale()?] };
        self.expect(">")?;
        let (scales, zero_points) = pairs.into_iter().unzip();
        let range = range.filter(|&(least, most)| (least.into(), most.into()) != storage.integer_range());
        Ok(Some((storage, Some(Arc::new(Quant { expressed, axis, scales, zero_points, range })))))
    }

    fn scale(&mut self) -> Result<(f64, i64)> {
        let text = self.number()?;
        let scale = text.parse().ok().or_else(|| integer(text).map(|bits| f64::from_bits(bits as u64)));
        let Some(scale) = scale.filter(|scale: &f64| scale.is_finite() && *scale > 0.0) else {
            return Err(self.error(format!("a quantization scale must be positive and finite, not {text}")));
        };
        Ok((scale, if self.eat(":") { self.int()? } else { 0 }))
    }
}
