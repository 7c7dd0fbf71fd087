//! Attributes: what is known of an op before the program runs.

use crate::{Dense, Elem, Name, Type};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Attr {
    Unit,
    Bool(bool),
    Int(i64, Elem),
    /// The bits of an `f64`, so that attributes compare and hash exactly.
    Float(u64, Elem),
    /// A string, or a case of an enumeration that the op's row names.
    Str(Name),
    /// A reference to a function, without the `@`.
    Symbol(Name),
    Ints(Arc<[i64]>),
    List(Arc<[Attr]>),
    Dict(Attrs),
    Dense(Dense),
    Type(Type),
    /// Any other attribute, as its text.
    Opaque(Name),
}

impl Attr {
    pub fn int(value: i64) -> Attr {
        Attr::Int(value, Elem::I64)
    }

    pub fn float(value: f64, elem: Elem) -> Attr {
        Attr::Float(value.to_bits(), elem)
    }

    /// The items of a list. Any other attribute is its own one item.
    pub fn items(&self) -> &[Attr] {
        if let Attr::List(items) = self { items } else { std::slice::from_ref(self) }
    }
}

/// Named attributes, sorted by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attrs(Vec<(Name, Attr)>);

macro_rules! getters {
    ($($getter:ident -> $ty:ty: $pattern:pat => $value:expr;)*) => {
        $(pub fn $getter(&self, name: &str) -> Option<$ty> {
            match self.get(name)? {
                $pattern => Some($value),
                _ => None,
            }
        })*
    };
}

impl Attrs {
    pub fn get(&self, name: &str) -> Option<&Attr> {
        self.0.iter().find(|(key, _)| &**key == name).map(|(_, attr)| attr)
    }

    pub fn set(&mut self, name: impl Into<Name>, attr: Attr) {
        let name = name.into();
        match self.0.binary_search_by(|(key, _)| key.cmp(&name)) {
            Ok(at) => self.0[at].1 = attr,
            Err(at) => self.0.insert(at, (name, attr)),
        }
    }

    pub fn with(mut self, name: impl Into<Name>, attr: Attr) -> Self {
        self.set(name, attr);
        self
    }

    pub fn remove(&mut self, name: &str) -> Option<Attr> {
        let at = self.0.iter().position(|(key, _)| &**key == name)?;
        Some(self.0.remove(at).1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &(Name, Attr)> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    getters! {
        bool -> bool: Attr::Bool(value) => *value;
        int -> i64: Attr::Int(value, _) => *value;
        float -> f64: Attr::Float(bits, _) => f64::from_bits(*bits);
        str -> &str: Attr::Str(text) | Attr::Symbol(text) => text;
        ints -> &[i64]: Attr::Ints(values) => values;
        list -> &[Attr]: Attr::List(items) => items;
        dense -> &Dense: Attr::Dense(dense) => dense;
    }
}

impl<N: Into<Name>> FromIterator<(N, Attr)> for Attrs {
    fn from_iter<I: IntoIterator<Item = (N, Attr)>>(pairs: I) -> Self {
        pairs.into_iter().fold(Attrs::default(), |attrs, (name, attr)| attrs.with(name, attr))
    }
}
