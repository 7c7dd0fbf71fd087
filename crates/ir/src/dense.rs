//! Constants, as lazy views of the bytes that the model file holds.

use crate::transfer::Transfer;
use crate::{Elem, Layout, Result, ensure, halves};
use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock, Weak};

/// A shared range of bytes, usually of a mapped file.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<dyn AsRef<[u8]> + Send + Sync>,
    range: Range<usize>,
}

impl Bytes {
    pub fn new(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Bytes {
        Bytes { range: 0..owner.as_ref().len(), owner: Arc::new(owner) }
    }

    /// A part of these bytes, or `None` if it reaches outside them.
    pub fn slice(&self, range: Range<usize>) -> Option<Bytes> {
        self.get(range.clone())?;
        Some(Bytes {
            owner: self.owner.clone(),
            range: self.range.start + range.start..self.range.start + range.end,
        })
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &(*self.owner).as_ref()[self.range.clone()]
    }
}

/// A constant tensor. Viewing or widening it costs nothing until [`Dense::write`] is called.
#[derive(Clone)]
pub struct Dense(Arc<View>);

#[derive(Clone)]
struct View {
    source: Bytes,
    is_hex: bool,
    stored: Elem,
    elem: Elem,
    layout: Layout,
    /// For many stored f32, the narrowest type that holds them all, once it is known. All views share it.
    narrowest: Option<Arc<OnceLock<Elem>>>,
}

/// Fewer stored bytes than this are not worth narrowing.
const LEAST_NARROWED_BYTES: usize = 16 << 10;

/// Which stored elements a constant views. It does not keep them in memory.
pub struct Identity {
    owner: Weak<dyn AsRef<[u8]> + Send + Sync>,
    view: (usize, Elem, Elem, Layout),
}

impl Identity {
    /// Whether no constant is left that could have it.
    pub fn is_gone(&self) -> bool {
        self.owner.strong_count() == 0
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Identity) -> bool {
        self.owner.ptr_eq(&other.owner) && self.view == other.view
    }
}

impl Dense {
    /// A tensor of row-major `bytes`, or one that repeats them if they are a single element.
    pub fn new(elem: Elem, shape: &[i64], bytes: Bytes) -> Result<Dense> {
        Dense::encoded(elem, shape, bytes, false)
    }

    /// Like [`Dense::new`], from two hexadecimal digits a byte.
    pub fn from_hex(elem: Elem, shape: &[i64], digits: Bytes) -> Result<Dense> {
        ensure!(
            digits.len().is_multiple_of(2) && hex_simd::check(&digits).is_ok(),
            "a constant is not valid hexadecimal"
        );
        Dense::encoded(elem, shape, digits, true)
    }

    /// Booleans as MLIR stores them. Older writers pack eight in a byte, and newer ones give each its own.
    pub(crate) fn from_booleans(shape: &[i64], bytes: &[u8]) -> Result<Dense> {
        let count = Layout::dense(shape).count() as usize;
        if bytes.len() == count || matches!(bytes, [0 | 0xff]) || (bytes.len() == 1 && count > 8) {
            return Ok(Dense::from_bits(Elem::Bool, shape, bytes.iter().map(|&byte| u64::from(byte != 0))));
        }
        ensure!(bytes.len() == count.div_ceil(8), "{count} booleans cannot take {} bytes", bytes.len());
        Ok(Dense::from_bits(Elem::Bool, shape, (0..count).map(|i| u64::from(bytes[i / 8] >> (i % 8) & 1))))
    }

    fn encoded(elem: Elem, shape: &[i64], source: Bytes, is_hex: bool) -> Result<Dense> {
        ensure!(shape.iter().all(|&size| size >= 0), "a constant needs a fixed shape");
        let (mut layout, found) = (Layout::dense(shape), source.len() >> u8::from(is_hex));
        let needed = (layout.count() as usize).saturating_mul(elem.bytes());
        if found != needed {
            ensure!(
                found == elem.bytes(),
                "a constant of shape {shape:?} needs {needed} bytes, but has {found}"
            );
            layout.strides.fill(0);
        }
        let narrowest = (elem == Elem::F32 && !is_hex && found >= LEAST_NARROWED_BYTES).then(Arc::default);
        Ok(Dense(Arc::new(View { source, is_hex, stored: elem, elem, layout, narrowest })))
    }

    /// A tensor whose elements are the low bits of each item. Panics unless there is one item, or one per element.
    pub fn from_bits(elem: Elem, shape: &[i64], items: impl IntoIterator<Item = u64>) -> Dense {
        let (items, width) = (items.into_iter(), elem.bytes().min(8));
        let mut bytes = Vec::with_capacity(items.size_hint().0 * width + 8);
        for bits in items {
            bytes.extend(bits.to_le_bytes());
            bytes.truncate(bytes.len() - (8 - width));
        }
        Dense::new(elem, shape, Bytes::new(bytes)).expect("one item per element")
    }

    pub fn elem(&self) -> Elem {
        self.0.elem
    }

    pub fn shape(&self) -> &[i64] {
        &self.0.layout.shape
    }

    pub fn count(&self) -> i64 {
        self.0.layout.count()
    }

    /// How the elements map to the stored ones. A stride of 0 marks a dimension that only repeats.
    pub fn layout(&self) -> &Layout {
        &self.0.layout
    }

    /// Whether all elements are one stored element.
    pub fn is_splat(&self) -> bool {
        self.count() > 0 && self.0.layout.dims().all(|(size, stride)| size == 1 || stride == 0)
    }

    /// The elements that `view` picks out of this tensor's, if no copy is needed for that.
    pub fn try_view(&self, view: &Layout) -> Option<Dense> {
        let layout = self.0.layout.compose(view)?;
        Some(Dense(Arc::new(View { layout, ..View::clone(&self.0) })))
    }

    /// The elements that `view` picks out of this tensor's, taken in row-major order.
    pub fn view(&self, view: &Layout) -> Dense {
        self.try_view(view).unwrap_or_else(|| {
            let copy = Dense::new(self.elem(), self.shape(), Bytes::new(self.bytes().into_owned()));
            Dense(Arc::new(View { layout: view.clone(), ..View::clone(&copy.expect("its own bytes").0) }))
        })
    }

    /// The type that the values are stored in, which holds them all.
    pub fn stored_elem(&self) -> Elem {
        self.0.stored
    }

    /// The same values in a type as wide as the stored one or wider, for the conversions that weights go through.
    pub fn widen(&self, elem: Elem) -> Option<Dense> {
        let is_lazy = match self.0.stored {
            Elem::F32 => elem == Elem::F32,
            Elem::F16 => matches!(elem, Elem::F16 | Elem::F32),
            Elem::I8 => matches!(elem, Elem::Int(8 | 16 | 32) | Elem::F32),
            Elem::UInt(8) => matches!(elem, Elem::UInt(8) | Elem::Int(16 | 32) | Elem::F32),
            Elem::Int(16) => matches!(elem, Elem::Int(16 | 32) | Elem::F32),
            _ => false,
        };
        is_lazy.then(|| Dense(Arc::new(View { elem, ..View::clone(&self.0) })))
    }

    /// The narrowest of bf16, f16 and the stored type that holds every stored element exactly.
    pub fn narrowest_float(&self) -> Elem {
        fn all(source: &[u8], holds: impl Fn(u32) -> bool) -> bool {
            let mut runs = source.as_chunks::<4>().0.chunks(1024);
            runs.all(|run| run.iter().fold(true, |all, &word| all & holds(u32::from_le_bytes(word))))
        }
        let search = || match &self.0.source {
            source if all(source, |bits| bits & 0xffff == 0) => Elem::BF16,
            source if all(source, halves::fits) => Elem::F16,
            _ => Elem::F32,
        };
        self.0.narrowest.as_ref().map_or(self.0.stored, |known| *known.get_or_init(search))
    }

    /// These f32 as the nearest bf16, or as the nearest f16 if they are within its range.
    pub fn rounded(&self, elem: Elem) -> Dense {
        if ![elem, Elem::F32].contains(&self.0.stored) {
            let plain = Dense::new(Elem::F32, self.shape(), Bytes::new(self.bytes().into_owned()));
            return plain.expect("its own bytes").rounded(elem);
        }
        Dense(Arc::new(View { elem, ..View::clone(&self.0) }))
    }

    /// The row-major bytes, as a list of i32.
    pub fn as_words(&self) -> Dense {
        let source = match self.bytes() {
            Cow::Borrowed(bytes) => {
                let start = self.0.layout.offset as usize * self.elem().bytes();
                self.0.source.slice(start..start + bytes.len()).expect("within the source")
            }
            Cow::Owned(bytes) => Bytes::new(bytes),
        };
        Dense::new(Elem::I32, &[source.len() as i64 / 4], source).expect("whole words")
    }

    pub fn identity(&self) -> Identity {
        let View { source, stored, elem, layout, .. } = &*self.0;
        Identity {
            owner: Arc::downgrade(&source.owner),
            view: (source.range.start, *stored, *elem, layout.clone()),
        }
    }

    /// All the bytes that it is a view of.
    pub fn source(&self) -> &[u8] {
        &self.0.source
    }

    /// A complex tensor as a real one with a last dimension of 2. Any other tensor stays as it is.
    pub fn as_pairs(&self) -> Dense {
        let Elem::Complex(kind) = self.elem() else { return self.clone() };
        let dims = self.0.layout.dims().map(|(size, stride)| (size, 2 * stride)).chain([(2, 1)]);
        let (layout, elem) = (Layout::from_dims(dims, 2 * self.0.layout.offset), Elem::Float(kind));
        Dense(Arc::new(View { layout, elem, stored: elem, ..View::clone(&self.0) }))
    }

    /// The row-major bytes, if they are stored that way.
    pub fn stored_bytes(&self) -> Option<&[u8]> {
        let View { source, is_hex, stored, elem, layout, .. } = &*self.0;
        let length = self.count() as usize * elem.bytes();
        let is_plain = length > 0 && !is_hex && stored == elem && layout.is_contiguous();
        is_plain.then(|| &source[layout.offset as usize * elem.bytes()..][..length])
    }

    /// The row-major bytes, which are copied only if they have to be.
    pub fn bytes(&self) -> Cow<'_, [u8]> {
        if let Some(stored) = self.stored_bytes() {
            return Cow::Borrowed(stored);
        }
        let mut bytes = vec![0; self.count() as usize * self.elem().bytes()];
        self.write(&mut bytes);
        Cow::Owned(bytes)
    }

    /// Each element's bits, zero-extended. For a complex type, those of its first 8 bytes.
    pub fn bits(&self) -> Vec<u64> {
        match self.elem().bytes() {
            8 => self.bytes().as_chunks().0.iter().copied().map(u64::from_le_bytes).collect(),
            4 => self.bytes().as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes).into()).collect(),
            width => self.bytes().chunks_exact(width).map(word).collect(),
        }
    }

    /// The elements of an integer tensor.
    pub fn integers(&self) -> Vec<i64> {
        self.bits().into_iter().map(|bits| self.elem().decode_integer(bits) as i64).collect()
    }

    /// The first of [`Dense::bits`], without making the rest.
    pub fn first_bits(&self) -> u64 {
        let View { source, is_hex, stored, elem, layout, .. } = &*self.0;
        if *is_hex || stored != elem {
            return self.view(&Layout::dense(&[])).bits()[0];
        }
        word(&source[layout.offset as usize * elem.bytes()..][..elem.bytes()])
    }

    /// Writes the row-major bytes to the start of `out`.
    pub fn write(&self, out: &mut [u8]) {
        self.write_strided(out, &Layout::dense(self.shape()).strides);
    }

    /// Writes the element at coordinates `c` to element `Σ c[d] * strides[d]` of `out`.
    pub fn write_strided(&self, out: &mut [u8], strides: &[i64]) {
        let View { source, is_hex, stored, elem, layout, .. } = &*self.0;
        if self.count() == 0 {
            return;
        }
        let reach = |bound: fn(i64, i64) -> i64| {
            layout.offset + layout.dims().map(|(size, stride)| bound((size - 1) * stride, 0)).sum::<i64>()
        };
        let (first, last) = (reach(i64::min), reach(i64::max));
        let width = stored.bytes() << u8::from(*is_hex);
        let mut source = Cow::Borrowed(&source[first as usize * width..(last as usize + 1) * width]);
        if *is_hex {
            if stored == elem && layout.is_contiguous() && layout.strides == strides {
                hex_simd::decode(&source, hex_simd::Out::from_slice(out)).expect("checked when read");
                return;
            }
            source = Cow::Owned(hex_simd::decode_to_vec(&source).expect("checked when read"));
        }
        let copy = Transfer::new(layout, layout.offset - first, strides);
        match (stored.bytes(), elem.bytes()) {
            (1, 1) => match (copy.in_groups(4), copy.in_groups(8)) {
                (Some(quads), _) => quads.run::<4, 4>(&source, out, |x| x),
                (_, Some(eights)) => eights.run::<8, 8>(&source, out, |x| x),
                _ => copy.run::<1, 1>(&source, out, |x| x),
            },
            (2, 2) if let Some(pairs) = copy.in_groups(2) => pairs.run::<4, 4>(&source, out, |x| x),
            (2, 2) => copy.run::<2, 2>(&source, out, |x| x),
            (4, 4) => copy.run::<4, 4>(&source, out, |x| x),
            (8, 8) => copy.run::<8, 8>(&source, out, |x| x),
            (4, 2) if *elem == Elem::BF16 => {
                copy.run(&source, out, |x| halves::to_bf16(u32::from_le_bytes(x)).to_le_bytes())
            }
            (4, 2) => copy.run(&source, out, |x| halves::to_f16(u32::from_le_bytes(x)).to_le_bytes()),
            (1, _) if *stored == Elem::UInt(8) => widen(copy, &source, out, *elem, |[x]| x.into()),
            (2, 4) if stored.is_integer() => widen(copy, &source, out, *elem, i16::from_le_bytes),
            (2, 4) => copy.run(&source, out, |x| half::f16::from_le_bytes(x).to_f32_const().to_le_bytes()),
            (1, 2) if let Some(pairs) = copy.in_groups(2) => {
                pairs.run(&source, out, |[x, y]: [u8; 2]| [x, (x as i8 >> 7) as u8, y, (y as i8 >> 7) as u8])
            }
            (1, _) => widen(copy, &source, out, *elem, |x| i8::from_le_bytes(x).into()),
            _ => copy.run::<16, 16>(&source, out, |x| x),
        }
    }
}

/// Copies small integers as i16, i32 or f32.
fn widen<const N: usize>(
    copy: Transfer,
    source: &[u8],
    out: &mut [u8],
    elem: Elem,
    read: impl Fn([u8; N]) -> i16,
) {
    match elem {
        Elem::F32 => copy.run(source, out, |x| f32::from(read(x)).to_le_bytes()),
        Elem::I32 => copy.run(source, out, |x| i32::from(read(x)).to_le_bytes()),
        _ => copy.run(source, out, |x| read(x).to_le_bytes()),
    }
}

/// The little-endian number in the first 8 bytes.
fn word(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// Constants of up to this many elements compare by value, larger ones by where they are stored.
const COMPARED_BY_VALUE: i64 = 256;

impl Dense {
    fn compared_bytes(&self) -> Option<Cow<'_, [u8]>> {
        if self.is_splat() && self.count() > 1 {
            return Some(Cow::Owned(self.view(&Layout::dense(&[])).bytes().into_owned()));
        }
        (self.count() <= COMPARED_BY_VALUE).then(|| self.bytes())
    }
}

impl PartialEq for Dense {
    fn eq(&self, other: &Dense) -> bool {
        let (a, b) = (&*self.0, &*other.0);
        let same_view =
            || (a.source.as_ptr(), a.stored, &a.layout) == (b.source.as_ptr(), b.stored, &b.layout);
        let same_values = || match (self.compared_bytes(), other.compared_bytes()) {
            (Some(x), Some(y)) => {
                x == y
                    || (x.len() != y.len()
                        && self.count() <= COMPARED_BY_VALUE
                        && self.bytes() == other.bytes())
            }
            _ => false,
        };
        a.elem == b.elem && self.shape() == other.shape() && (same_view() || same_values())
    }
}

impl Eq for Dense {}

impl Hash for Dense {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.elem(), self.shape()).hash(state);
        match self.compared_bytes() {
            Some(bytes) => {
                // One element stands for a constant that repeats it, however that is stored.
                let first = bytes.get(..self.elem().bytes()).unwrap_or_default();
                let repeats = bytes.chunks(self.elem().bytes()).all(|element| element == first);
                if repeats { first.hash(state) } else { bytes.hash(state) }
            }
            None => (self.0.source.as_ptr(), self.0.layout.offset).hash(state),
        }
    }
}

impl std::fmt::Debug for Dense {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Dense({:?} {:?})", self.elem(), self.shape())
    }
}
