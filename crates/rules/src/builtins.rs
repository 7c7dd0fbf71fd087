//! The functions that rules cannot define for themselves, or that run for every channel of a layer. The rest are in `prelude.rules`.

use crate::datum::Kind::{self, *};
use crate::equality::{contains, equal, position};
use crate::{Datum, Host};
use cwise_ir::sizes::Size;
use cwise_ir::{Attr, Dense, Elem, Error, Layout, MAX_RANK, OPEN, Quant, Result, TensorType, bail, ensure};
use std::cmp::Ordering;
use std::sync::Arc;

/// The longest list that a function makes from a number or a constant.
const MAX_LIST: i128 = 1 << 22;

#[derive(Debug)]
pub(crate) struct Builtin {
    name: &'static str,
    pub parameters: &'static [Kind],
    /// Whether the last parameter may be given several times.
    repeats: bool,
    pub result: Kind,
    pub run: fn(&dyn Host, &[Datum]) -> Result<Datum>,
}

impl Builtin {
    pub fn check_count(&self, found: usize) -> Result<()> {
        let count = self.parameters.len();
        ensure!(
            found == count || self.repeats && found > count,
            "`{}` takes {count} arguments, not {found}",
            self.name
        );
        Ok(())
    }
}

macro_rules! builtins {
    ($host:ident $args:ident: $($name:literal ($($kind:ident)*) $($repeats:literal)? -> $result:ident = $body:expr;)*) => {
        pub(crate) fn find(name: &str) -> Option<&'static Builtin> {
            match name {
                $($name => Some(const { &Builtin {
                    name: $name,
                    parameters: &[$($kind),*],
                    repeats: false $(|| !$repeats.is_empty())?,
                    result: $result,
                    run: |#[allow(unused_variables)] $host, #[allow(unused_variables)] $args| Ok(Datum::from($body)),
                } }),)*
                _ => None,
            }
        }
    };
}

builtins! { host a:
    "+" (Number Number) "..." -> Number = arithmetic(a, i128::checked_add, |x, y| x + y, Size::plus)?;
    "*" (Number Number) "..." -> Number = arithmetic(a, i128::checked_mul, |x, y| x * y, Size::times)?;
    "-" (Number) "..." -> Number = match a {
        [x] => arithmetic(&[x.clone(), Datum::Int(-1)], i128::checked_mul, |x, y| x * y, Size::times)?,
        _ => arithmetic(a, i128::checked_sub, |x, y| x - y, Size::minus)?,
    };
    "/" (Number Number) -> Number = arithmetic(a, i128::checked_div_euclid, |x, y| x / y, Size::over)?;
    "mod" (Int Int) -> Int = integers(&a[0], &a[1], i128::checked_rem_euclid, Size::modulo)?;
    "common-size" (Int Int) -> Int = integers(&a[0], &a[1], |m, n| Some(if m == 1 { n } else { m }), Size::common)?;
    "min" (Number Number) "..." -> Number = arithmetic(a, |x, y| Some(x.min(y)), f64::min, Size::minimum)?;
    "max" (Number Number) "..." -> Number = arithmetic(a, |x, y| Some(x.max(y)), f64::max, Size::maximum)?;
    "bit-and" (Int Int) -> Int = a[0].int()? & a[1].int()?;
    "bit-or" (Int Int) -> Int = a[0].int()? | a[1].int()?;
    "bit-xor" (Int Int) -> Int = a[0].int()? ^ a[1].int()?;
    "shift-left" (Int Int) -> Int = exact(a[0].int()?.checked_mul(1 << shift(&a[1])?))?;
    "shift-right" (Int Int) -> Int = a[0].int()? >> shift(&a[1])?;
    "power-of-two" (Int) -> Bool = a[0].int()? > 0 && a[0].int()?.count_ones() == 1;
    "log2" (Int) -> Int = exact(a[0].int()?.checked_ilog2().map(i128::from))?;
    "wrap" (Typed Int) -> Int = wrap(elem(host, &a[0])?, a[1].int()?);
    "float" (Number) -> Float = a[0].float()?;
    "round-to" (Typed Number) -> Float = { let elem = elem(host, &a[0])?; decode(elem, encode(elem, &a[1])?)? };
    "floor" (Number) -> Int = whole(a[0].float()?.floor())?;
    "round" (Number) -> Int = whole(a[0].float()?.round())?;
    "exp" (Number) -> Float = libm::exp(a[0].float()?);
    "log" (Number) -> Float = libm::log(a[0].float()?);
    "sqrt" (Number) -> Float = a[0].float()?.sqrt();
    "frexp" (Number) -> List = { let (m, e) = libm::frexp(a[0].float()?); Datum::from_iter([Datum::from(m), e.into()]) };

    "=" (Any Any) -> Bool = equal(host, &a[0], &a[1])?;
    "!=" (Any Any) -> Bool = !equal(host, &a[0], &a[1])?;
    "identical" (Any Any) -> Bool = a[0] == a[1];
    "<" (Number Number) "..." -> Bool = ordered(a, Ordering::is_lt)?;
    "<=" (Number Number) "..." -> Bool = ordered(a, Ordering::is_le)?;
    ">" (Number Number) "..." -> Bool = ordered(a, Ordering::is_gt)?;
    ">=" (Number Number) "..." -> Bool = ordered(a, Ordering::is_ge)?;
    "not" (Bool) -> Bool = !a[0].bool()?;
    "is-value" (Any) -> Bool = matches!(a[0], Datum::Value(_));
    "is-list" (Any) -> Bool = matches!(a[0], Datum::List(_));
    "is-open" (Any) -> Bool = a[0].is_open();
    "fail" (Any) "..." -> Any = Err::<Datum, _>(failure(a))?;
    "text" (Any) "..." -> Any = Datum::Str(failure(a).message.clone().into());
    "require" (Bool Any) "..." -> Bool = a[0].bool()? || Err(failure(&a[1..]))?;

    "length" (List) -> Int = a[0].list()?.len();
    "at" (List Int) -> Any = a[0].list()?[index(&a[0], &a[1], 0)?].clone();
    "first" (List) -> Any = a[0].list()?[index(&a[0], &Datum::Int(0), 0)?].clone();
    "repeat" (Int Any) -> List = std::iter::repeat_n(a[1].clone(), list_length(a[0].int()?)?).collect::<Datum>();
    "rescale" (List Number Number) -> List = {
        let (factor, divisor) = (a[1].float()?, a[2].float()?);
        a[0].list()?.iter().map(|x| Ok(x.float()? * factor / divisor)).collect::<Result<Vec<_>>>()?.into_iter().collect::<Datum>()
    };
    "take" (List Int) -> List = Datum::List(a[0].list()?[..index(&a[0], &a[1], 1)?].into());
    "drop" (List Int) -> List = Datum::List(a[0].list()?[index(&a[0], &a[1], 1)?..].into());
    "range" (Int Int) -> List = range(a[0].int()?, a[1].int()?)?;
    "flatten" (List) -> List = a[0].list()?.iter().flat_map(Datum::spread).cloned().collect::<Datum>();
    "position" (List Any) -> Any = position(host, a[0].list()?, &a[1])?;
    "contains" (List Any) -> Bool = contains(host, a[0].list()?, &a[1])?;

    "type" (Typed) -> Type = type_of(host, &a[0])?;
    "elem" (Typed) -> Type = cwise_ir::Type::Scalar(elem(host, &a[0])?);
    "bits" (Typed) -> Int = elem(host, &a[0])?.bits() as usize;
    "is-float" (Typed) -> Bool = elem(host, &a[0])?.is_float();
    "is-complex" (Typed) -> Bool = matches!(elem(host, &a[0])?, Elem::Complex(_));
    "is-integer" (Typed) -> Bool = elem(host, &a[0])?.is_integer();
    "is-unsigned" (Typed) -> Bool = matches!(elem(host, &a[0])?, Elem::UInt(_));
    "absent" () -> Type = cwise_ir::Type::None;
    "is-absent" (Typed) -> Bool = matches!(type_of(host, &a[0])?, Datum::Type(cwise_ir::Type::None));
    "lanes" (Typed) -> Int = match type_of(host, &a[0])? {
        Datum::Lanes(_, lanes) => lanes as usize,
        other => bail!("{other} has no lanes"),
    };
    "vector" (Int Typed) -> Type = Datum::Lanes(elem(host, &a[1])?, a[0].int()?.clamp(1, 1 << 16) as u32);
    "shape" (Typed) -> List = with_dims(host, &a[0], |dims| shape(host, dims))?;
    "rank" (Typed) -> Int = with_dims(host, &a[0], <[i64]>::len)?;
    "tensor" (List Typed) -> Type = tensor(Some(stated_dims(host, &a[0])?), elem(host, &a[1])?, quant(host, &a[1]).ok())?;
    "with-elem" (Typed Typed) -> Type = match type_of(host, &a[0])?.ty()?.as_tensor() {
        Some(shaped) => tensor(shaped.dims.clone(), elem(host, &a[1])?, quant(host, &a[1]).ok())?,
        None => bail!("expected a tensor, found {}", type_of(host, &a[0])?),
    };
    "is-ranked" (Typed) -> Bool = type_of(host, &a[0])?.ty()?.dims().is_some();
    "is-quantized" (Typed) -> Bool = type_of(host, &a[0])?.ty()?.quant().is_some();
    "scales" (Typed) -> List = quant(host, &a[0])?.scales.iter().copied().collect::<Datum>();
    "zero-points" (Typed) -> List = quant(host, &a[0])?.zero_points.iter().copied().collect::<Datum>();
    "quantized-axis" (Typed) -> Any = quant(host, &a[0])?.axis;

    "use-count" (Value) -> Int = host.use_count(a[0].value()?);
    "single-use" (Value) -> Bool = host.use_count(a[0].value()?) == 1;
    "operands-of" (Any Value) -> Any = host.producer(a[1].value()?).filter(|&node| host.op(node).map(Datum::Op).as_ref() == Some(&a[0]))
        .map(|node| host.operands(node).into_iter().map(Datum::Value).collect::<Datum>());
    "is-constant" (Value) -> Bool = host.constant(a[0].value()?).is_some();
    "is-known" (Value) -> Bool = host.constant(a[0].value()?).is_some() || host.open_elements(a[0].value()?).is_some();
    "within-table" (Number Number) -> Number = arithmetic(a, |x, y| Some(x.min(y)), f64::min, Size::within_table)?;
    "new-count" (Value Number) -> Any = new_count(host, &a[0], &a[1])?;
    "at-bounds" (Number) -> Number = match &a[0] {
        Datum::Size(size) if let Some(bound) = size.bound() => Datum::Int(bound.into()),
        other => other.clone(),
    };
    "elements" (Any) -> List = elements_of(host, &a[0])?;
    "splat-of" (Any) -> Any = match constant(host, &a[0]).filter(Dense::is_splat) {
        Some(dense) => decode(dense.elem(), dense.first_bits())?,
        None => Datum::None,
    };
    "dense" (Typed Any) -> Any = dense(type_of(host, &a[0])?.ty()?, a[1].spread())?;
}

fn exact(value: Option<i128>) -> Result<i128> {
    value.ok_or_else(|| Error::new("a size or count is zero, negative or too large"))
}

fn arithmetic(
    args: &[Datum],
    int: fn(i128, i128) -> Option<i128>,
    float: fn(f64, f64) -> f64,
    open: fn(&Size, &Size) -> Result<Size>,
) -> Result<Datum> {
    args[1..].iter().try_fold(args[0].clone(), |x, y| match (&x, y) {
        (Datum::Int(_) | Datum::Size(_), Datum::Int(_) | Datum::Size(_)) => integers(&x, y, int, open),
        _ => Ok(float(x.float()?, y.float()?).into()),
    })
}

fn integers(
    x: &Datum,
    y: &Datum,
    int: fn(i128, i128) -> Option<i128>,
    open: fn(&Size, &Size) -> Result<Size>,
) -> Result<Datum> {
    match (x, y) {
        (Datum::Size(size), _) | (_, Datum::Size(size)) => {
            Ok(open(&x.size(size.sizes())?, &y.size(size.sizes())?)?.into())
        }
        _ => Ok(exact(int(x.int()?, y.int()?))?.into()),
    }
}

fn shift(amount: &Datum) -> Result<i128> {
    exact(Some(amount.int()?).filter(|amount| (0..127).contains(amount)))
}

fn whole(value: f64) -> Result<i128> {
    ensure!(value.abs() < 1e38, "{value} is too large for an integer");
    Ok(value as i128)
}

fn ordered(args: &[Datum], holds: fn(Ordering) -> bool) -> Result<bool> {
    args.windows(2).try_fold(true, |all, pair| match pair {
        [Datum::Int(x), Datum::Int(y)] => Ok(all && holds(x.cmp(y))),
        [Datum::Size(size), _] | [_, Datum::Size(size)] => {
            Ok(all && pair[0].size(size.sizes())?.compare(&pair[1].size(size.sizes())?, holds)?)
        }
        _ => Ok(all && pair[0].float()?.partial_cmp(&pair[1].float()?).is_some_and(holds)),
    })
}

fn failure(parts: &[Datum]) -> Error {
    let text = |part: &Datum| if let Datum::Str(text) = part { text.to_string() } else { part.to_string() };
    Error::new(parts.iter().map(text).collect::<String>())
}

/// A place in a list, counted from its end if negative. It may be `beyond` past the last item.
fn index(list: &Datum, place: &Datum, beyond: i128) -> Result<usize> {
    let (count, place) = (list.list()?.len() as i128, place.int()?);
    ensure!((-count..count + beyond).contains(&place), "{list} has no item {place}");
    Ok((if place < 0 { place + count } else { place }) as usize)
}

fn list_length(count: i128) -> Result<usize> {
    ensure!(count <= MAX_LIST, "a list may have at most {MAX_LIST} items");
    Ok(count.max(0) as usize)
}

fn range(start: i128, end: i128) -> Result<Datum> {
    list_length(end.saturating_sub(start))?;
    Ok((start..end).collect())
}

fn type_of(host: &dyn Host, datum: &Datum) -> Result<Datum> {
    match datum {
        Datum::Value(value) => Ok(host.ty(*value)),
        Datum::Type(_) | Datum::Lanes(..) => Ok(datum.clone()),
        _ => Err(datum.is_not(Typed)),
    }
}

fn elem(host: &dyn Host, datum: &Datum) -> Result<Elem> {
    match type_of(host, datum)? {
        Datum::Lanes(elem, _) => Ok(elem),
        ty => ty.ty()?.elem().ok_or_else(|| Error::new(format!("expected a tensor, found {ty}"))),
    }
}

fn with_dims<T>(host: &dyn Host, datum: &Datum, read: impl Fn(&[i64]) -> T) -> Result<T> {
    let ty = type_of(host, datum)?;
    ty.ty()?
        .dims()
        .map(read)
        .ok_or_else(|| Error::new(format!("expected a tensor of known rank, found {ty}")))
}

fn shape(host: &dyn Host, dims: &[i64]) -> Datum {
    match host.sizes() {
        Some(sizes) => sizes.dimensions(dims).into_iter().collect(),
        None => dims.iter().copied().collect(),
    }
}

/// The dimensions that a type states for a list of sizes.
fn stated_dims(host: &dyn Host, shape: &Datum) -> Result<Vec<i64>> {
    let Some(sizes) = host.sizes() else { return shape.ints() };
    shape.list()?.iter().map(|size| sizes.state_dimension(&size.size(sizes)?)).collect()
}

fn quant(host: &dyn Host, datum: &Datum) -> Result<Arc<Quant>> {
    type_of(host, datum)?.ty()?.quant().cloned().ok_or_else(|| Error::new("expected a quantized tensor"))
}

fn tensor(dims: Option<Vec<i64>>, elem: Elem, quant: Option<Arc<Quant>>) -> Result<cwise_ir::Type> {
    let sizes = dims.as_deref().unwrap_or_default();
    let count =
        sizes.iter().try_fold(16i64, |count, &size| count.checked_mul(size.max(1)).filter(|_| size >= OPEN));
    ensure!(sizes.len() <= MAX_RANK && count.is_some(), "no tensor can have the shape {sizes:?}");
    Ok(cwise_ir::Type::Tensor(Arc::new(TensorType { dims, elem, quant, bounds: Default::default() })))
}

/// The integer of this type that has the low bits of `value`.
fn wrap(elem: Elem, value: i128) -> i128 {
    let spare = 128 - elem.bits().clamp(1, 64);
    match elem {
        Elem::UInt(_) | Elem::Bool => ((value << spare) as u128 >> spare) as i128,
        _ => value << spare >> spare,
    }
}

fn encode(elem: Elem, datum: &Datum) -> Result<u64> {
    Ok(match (elem, datum) {
        (Elem::Float(kind), _) => kind.encode(datum.float()?),
        (Elem::Complex(_), _) => bail!("rules have no complex numbers"),
        (_, Datum::Bool(value)) => u64::from(*value),
        _ => wrap(elem, datum.int()?) as u64,
    })
}

fn decode(elem: Elem, bits: u64) -> Result<Datum> {
    Ok(match elem {
        Elem::Float(kind) => kind.decode(bits).into(),
        Elem::Complex(_) => bail!("rules have no complex numbers"),
        Elem::Bool => (bits != 0).into(),
        _ => wrap(elem, bits.into()).into(),
    })
}

fn constant(host: &dyn Host, datum: &Datum) -> Option<Dense> {
    match datum {
        Datum::Value(value) => host.constant(*value),
        Datum::Attr(Attr::Dense(dense)) => Some(dense.clone()),
        _ => None,
    }
}

fn not_constant() -> Error {
    Error::new("an operand that gives a shape, an axis or another option is not a constant")
}

fn elements_of(host: &dyn Host, datum: &Datum) -> Result<Datum> {
    let Some(dense) = constant(host, datum) else {
        let value = datum.value().map_err(|_| not_constant())?;
        return match host.open_elements(value) {
            Some(sizes) => Ok(sizes.into_iter().collect()),
            None => elements(&host.needed(value).ok_or_else(not_constant)?),
        };
    };
    // A constant may repeat its elements along an open dimension, and then no list has them all.
    if host.sizes().is_some() {
        shape(host, dense.shape()).ints()?;
    }
    elements(&dense)
}

/// An open size for what a scalar counts, unless that is known now or cannot stay open.
fn new_count(host: &dyn Host, count: &Datum, most: &Datum) -> Result<Option<Datum>> {
    let Some(sizes) = host.sizes().filter(|_| elements_of(host, count).is_err()) else { return Ok(None) };
    Ok(sizes.add_count(&most.size(sizes)?).map(Datum::from))
}

pub(crate) fn elements(dense: &Dense) -> Result<Datum> {
    list_length(dense.count().into())?;
    dense.bits().into_iter().map(|bits| decode(dense.elem(), bits)).collect()
}

/// A constant of these items, or of one item throughout.
fn dense(ty: &cwise_ir::Type, items: &[Datum]) -> Result<Datum> {
    let (Some(elem), Some(dims)) = (ty.elem(), ty.fixed_dims()) else {
        bail!("a constant needs a fixed shape")
    };
    let count = Layout::dense(dims).count();
    ensure!(items.len() == 1 || items.len() as i64 == count, "{} items do not fill {dims:?}", items.len());
    if let Elem::Complex(kind) = elem {
        let real =
            |item: &Datum| Ok(u128::from(kind.encode(item.float()?)).to_le_bytes()[..elem.bytes()].to_vec());
        let bytes = items.iter().map(real).collect::<Result<Vec<_>>>()?.concat();
        return Ok(Datum::Attr(Attr::Dense(Dense::new(elem, dims, cwise_ir::Bytes::new(bytes))?)));
    }
    let bits = items.iter().map(|item| encode(elem, item)).collect::<Result<Vec<u64>>>()?;
    Ok(Datum::Attr(Attr::Dense(Dense::from_bits(elem, dims, bits))))
}
