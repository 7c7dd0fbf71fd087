//! Types and attributes in MLIR's notation.

use crate::{Attr, Attrs, Dense, Elem, FloatKind, Layout, OPEN, Quant, Type};
use std::fmt::{Display, Formatter, Result, from_fn};

/// Constants with more elements than this are written in hexadecimal.
const LONGEST_LITERAL: i64 = 100;

/// The items, with commas between them.
pub fn commas<T: Display>(items: impl IntoIterator<Item = T, IntoIter: Clone>) -> impl Display {
    let items = items.into_iter();
    from_fn(move |f| {
        let separators = std::iter::once("").chain(std::iter::repeat(", "));
        separators.zip(items.clone()).try_for_each(|(separator, item)| write!(f, "{separator}{item}"))
    })
}

pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// An amount of memory.
pub fn size(bytes: usize) -> String {
    match bytes {
        0..1024 => format!("{bytes} B"),
        1024..0x100000 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MiB", bytes as f64 / 1048576.0),
    }
}

/// A string literal. It holds printable ASCII only, whatever the text.
pub fn quoted(text: &str) -> impl Display {
    quoted_bytes(text.as_bytes())
}

pub(crate) fn quoted_bytes(text: &[u8]) -> impl Display {
    from_fn(move |f| {
        f.write_str("\"")?;
        text.iter().try_for_each(|&byte| match byte {
            b' '..=b'~' if !b"\"\\".contains(&byte) => write!(f, "{}", char::from(byte)),
            _ => write!(f, "\\{byte:02X}"),
        })?;
        f.write_str("\"")
    })
}

/// A name, quoted unless it is a bare word.
pub fn identifier(name: &str) -> impl Display {
    let is_bare = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_$.".contains(&byte));
    from_fn(move |f| if is_bare { f.write_str(name) } else { quoted(name).fmt(f) })
}

impl Display for FloatKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(self.name())
    }
}

impl Display for Elem {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Elem::Bool | Elem::Int(_) => write!(f, "i{}", self.bits()),
            Elem::UInt(bits) => write!(f, "ui{bits}"),
            Elem::Float(kind) => kind.fmt(f),
            Elem::Complex(kind) => write!(f, "complex<{kind}>"),
            Elem::Index => f.write_str("index"),
        }
    }
}

fn write_quant(f: &mut Formatter<'_>, storage: Elem, quant: &Quant) -> Result {
    write!(
        f,
        "!quant.uniform<{}{}",
        if matches!(storage, Elem::UInt(_)) { 'u' } else { 'i' },
        storage.bits()
    )?;
    if let Some((least, most)) = quant.range {
        write!(f, "<{least}:{most}>")?;
    }
    let pairs = commas(quant.scales.iter().enumerate().map(|(i, scale)| {
        let scale = float(FloatKind::F64, scale.to_bits());
        match quant.zero_points.get(i).or(quant.zero_points.first()) {
            None | Some(0) => scale,
            Some(zero_point) => format!("{scale}:{zero_point}"),
        }
    }));
    match quant.axis {
        Some(axis) => write!(f, ":{}:{axis}, {{{pairs}}}>", quant.expressed),
        None => write!(f, ":{}, {pairs}>", quant.expressed),
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Type::Tensor(tensor) => {
                f.write_str(if tensor.dims.is_some() { "tensor<" } else { "tensor<*x" })?;
                for &size in tensor.dims.iter().flatten() {
                    if size == OPEN { f.write_str("?x")? } else { write!(f, "{size}x")? }
                }
                match &tensor.quant {
                    Some(quant) => write_quant(f, tensor.elem, quant)?,
                    None => tensor.elem.fmt(f)?,
                }
                let bounds = tensor.open_bounds();
                if bounds.iter().any(Option::is_some) {
                    let sizes =
                        bounds.iter().map(|bound| bound.map_or("?".into(), |bound| bound.to_string()));
                    write!(f, ", #stablehlo.bounds<{}>", commas(sizes))?;
                }
                f.write_str(">")
            }
            Type::Scalar(elem) => elem.fmt(f),
            Type::Tuple(items) => write!(f, "tuple<{}>", commas(&**items)),
            Type::Function(inputs, results) => match &**results {
                [result] if !matches!(result, Type::Function(..)) => {
                    write!(f, "({}) -> {result}", commas(&**inputs))
                }
                _ => write!(f, "({}) -> ({})", commas(&**inputs), commas(&**results)),
            },
            Type::None => f.write_str("none"),
            Type::Opaque(text) => f.write_str(text),
        }
    }
}

/// MLIR's usual seven digits where they are enough to read the same bits back, otherwise all that it takes.
fn float(kind: FloatKind, bits: u64) -> String {
    let value = kind.decode(bits);
    if !value.is_finite() {
        return format!("0x{bits:X}");
    }
    let is_exact = |text: &String| text.parse().is_ok_and(|read| kind.encode(read) == bits);
    let text = (6..17).map(|digits| format!("{value:.digits$e}")).find(is_exact).unwrap_or_default();
    let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
    format!("{mantissa}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
}

fn element(elem: Elem, bytes: &[u8]) -> String {
    let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    match elem {
        Elem::Bool => (bits(bytes) != 0).to_string(),
        Elem::Float(kind) => float(kind, bits(bytes)),
        Elem::Complex(kind) => {
            let (real, imaginary) = bytes.split_at(bytes.len() / 2);
            format!("({},{})", float(kind, bits(real)), float(kind, bits(imaginary)))
        }
        _ => elem.decode_integer(bits(bytes)).to_string(),
    }
}

fn nested(elem: Elem, shape: &[i64], bytes: &[u8]) -> String {
    let Some((&size, inner)) = shape.split_first() else { return element(elem, bytes) };
    format!("[{}]", commas(bytes.chunks(bytes.len() / size as usize).map(|part| nested(elem, inner, part))))
}

impl Display for Dense {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let body = match self.count() {
            0 => String::new(),
            _ if self.is_splat() => element(self.elem(), &self.view(&Layout::dense(&[])).bytes()),
            count if count <= LONGEST_LITERAL || self.elem() == Elem::Bool => {
                nested(self.elem(), self.shape(), &self.bytes())
            }
            _ => format!("\"0x{}\"", hex_simd::encode_to_string(self.bytes(), hex_simd::AsciiCase::Upper)),
        };
        write!(f, "dense<{body}> : {}", Type::tensor(self.shape(), self.elem()))
    }
}

impl Display for Attr {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Attr::Unit => f.write_str("unit"),
            Attr::Bool(value) => value.fmt(f),
            Attr::Int(value, elem) => write!(f, "{} : {elem}", elem.decode_integer(*value as u64)),
            Attr::Float(bits, elem) => {
                let kind = if let Elem::Float(kind) = elem { *kind } else { FloatKind::F64 };
                write!(f, "{} : {kind}", float(kind, kind.encode(f64::from_bits(*bits))))
            }
            Attr::Str(text) => quoted(text).fmt(f),
            Attr::Symbol(name) => write!(f, "@{}", identifier(name)),
            Attr::Ints(values) if values.is_empty() => f.write_str("array<i64>"),
            Attr::Ints(values) => write!(f, "array<i64: {}>", commas(&**values)),
            Attr::List(items) => {
                let items = items.iter().map(|item| match item {
                    Attr::Int(value, Elem::I64) => value as &dyn Display,
                    _ => item,
                });
                write!(f, "[{}]", commas(items))
            }
            Attr::Dict(attrs) => attrs.fmt(f),
            Attr::Dense(dense) => dense.fmt(f),
            Attr::Type(ty) => ty.fmt(f),
            Attr::Opaque(text) => f.write_str(text),
        }
    }
}

impl Display for Attrs {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let entries = self.iter().map(|(name, attr)| match attr {
            Attr::Unit => identifier(name).to_string(),
            _ => format!("{} = {attr}", identifier(name)),
        });
        write!(f, "{{{}}}", entries.collect::<Vec<_>>().join(", "))
    }
}
