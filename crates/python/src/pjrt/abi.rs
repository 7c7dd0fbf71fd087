//! The C side of PJRT 0.115: its table of functions, and the kinds of pointer in their arguments.
//!
//! The types here are only for the fields of those arguments. They are as safe as jaxlib keeps the contract of
//! `pjrt_c_api.h`: what it passes is live during the call, and it uses what it gets no longer than its owner lives.

use super::{Code, Failure, Result, calls};
use std::ffi::{c_int, c_void};
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

pub type Call = unsafe extern "C" fn(arguments: *mut c_void) -> *mut Failure;

/// Declares functions, each with its place in the table and the fields of its arguments, up to the last one used.
macro_rules! calls {
    ($table:ident: $($($slot:literal $name:ident),+ ($($field:ident: $ty:ty),*) $body:block)*) => {
        pub const $table: &[(&[usize], $crate::pjrt::abi::Call)] = &[$((&[$($slot),+], {
            #[repr(C)]
            struct Arguments { head: [usize; 2], $($field: $ty),* }
            #[allow(unsafe_code)]
            unsafe extern "C" fn call(arguments: *mut std::ffi::c_void) -> *mut $crate::pjrt::Failure {
                // SAFETY: jaxlib passes this function's arguments, which start with these fields.
                let Arguments { head: _, $($field),* } = unsafe { &mut *arguments.cast::<Arguments>() };
                $crate::pjrt::abi::guard(|| { $body; Ok(()) })
            }
            call
        })),*];
    };
}

/// A panic must not unwind into C.
pub fn guard(work: impl FnOnce() -> Result<()>) -> *mut Failure {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(Code::Internal.because(format!("a fault in cwise: {}", text.unwrap_or("it panicked"))))
    });
    outcome.err().map_or(null_mut(), |failure| Box::into_raw(Box::new(failure)))
}

/// A pointer to one value, or to the first of several.
#[repr(transparent)]
pub struct Ref<T>(*const T);

// SAFETY: it stands for a shared reference.
unsafe impl<T: Sync> Send for Ref<T> {}
// SAFETY: the same.
unsafe impl<T: Sync> Sync for Ref<T> {}

impl<T> Copy for Ref<T> {}

impl<T> Clone for Ref<T> {
    fn clone(&self) -> Ref<T> {
        *self
    }
}

impl<T> Deref for Ref<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.get().expect("a pointer that is not null")
    }
}

impl<T> Ref<T> {
    pub const NULL: Ref<T> = Ref(null());

    pub const fn to(value: &T) -> Ref<T> {
        Ref(value)
    }

    pub fn first(items: &[T]) -> Ref<T> {
        Ref(items.as_ptr())
    }

    /// Hands a value to jaxlib, which gives it back to [`Ref::destroy`].
    pub fn new(value: T) -> Ref<T> {
        Ref(Box::into_raw(Box::new(value)))
    }

    pub fn destroy(self) {
        if !self.0.is_null() {
            // SAFETY: jaxlib destroys only what it got from `new`, and only once.
            drop(unsafe { Box::from_raw(self.0.cast_mut()) });
        }
    }

    pub fn address(self) -> usize {
        self.0.addr()
    }

    pub fn get(&self) -> Option<&T> {
        // SAFETY: the contract.
        unsafe { self.0.as_ref() }
    }

    /// `count` items, from the one that is `offset` after this.
    pub fn items(&self, offset: isize, count: usize) -> &[T] {
        // SAFETY: the contract says how many there are. The pointer to none may be null.
        if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.0.offset(offset), count) } }
    }
}

/// A pointer to room that jaxlib has made for results.
#[repr(transparent)]
pub struct Room<T>(*mut T);

impl<T: Copy> Room<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn fill(&self, items: impl IntoIterator<Item = T>) {
        for (at, item) in items.into_iter().enumerate() {
            // SAFETY: the contract says how many there is room for.
            unsafe { self.0.add(at).write(item) };
        }
    }
}

/// Two fields: a pointer and a count.
#[repr(C)]
pub struct List<T>(Ref<T>, usize);

impl<T> List<T> {
    pub const fn of(items: &[T]) -> List<T> {
        List(Ref(items.as_ptr()), items.len())
    }
}

impl List<u8> {
    pub const fn text(text: &str) -> List<u8> {
        List::of(text.as_bytes())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.0.items(0, self.1)
    }
}

/// A `PJRT_NamedValue`.
#[repr(C)]
pub struct Named {
    head: [usize; 2],
    name: List<u8>,
    kind: c_int,
    /// A number or a pointer, as `kind` says.
    value: Ref<i64>,
    count: usize,
}

impl Named {
    pub const fn list(name: &'static str, items: &'static [i64]) -> Named {
        let head = [size_of::<Named>(), 0];
        let value = Ref(items.as_ptr());
        Named { head, name: List::text(name), kind: 2, value, count: items.len() }
    }

    pub fn float(name: &'static str, value: f32) -> Named {
        let value = Ref(std::ptr::without_provenance(value.to_bits() as usize));
        Named { head: [size_of::<Named>(), 0], name: List::text(name), kind: 3, value, count: 1 }
    }

    /// The text must outlive it.
    pub fn text(name: &'static str, text: &str) -> Named {
        let value = Ref(text.as_ptr().cast());
        Named { head: [size_of::<Named>(), 0], name: List::text(name), kind: 0, value, count: text.len() }
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        (&*self.name == name.as_bytes() && self.kind == 1).then(|| self.value.0.addr() as i64)
    }
}

const SLOTS: usize = 138;
const LAYOUTS: c_int = 4;
const SHARDINGS: c_int = 19;

#[repr(C)]
struct Api {
    size: usize,
    extension: Ref<()>,
    version_head: [usize; 2],
    version: [c_int; 2],
    calls: [Call; SLOTS],
}

#[repr(C)]
struct Extension<const N: usize> {
    size: usize,
    kind: c_int,
    next: Ref<()>,
    calls: [Call; N],
}

/// Puts one in front of a chain.
fn extension<const N: usize>(kind: c_int, calls: &[(&[usize], Call)], next: Ref<()>) -> Ref<()> {
    Ref(Ref::new(Extension::<N> { size: size_of::<Extension<N>>(), kind, next, calls: table(calls) })
        .0
        .cast())
}

fn table<const N: usize>(known: &[(&[usize], Call)]) -> [Call; N] {
    extern "C" fn missing(_: *mut c_void) -> *mut Failure {
        guard(|| Err(Code::Unimplemented.because("cwise does not offer this part of PJRT")))
    }
    let find = |slot| known.iter().find(|(slots, _)| slots.contains(&slot));
    std::array::from_fn(|slot| find(slot).map_or(missing as Call, |&(_, call)| call))
}

#[unsafe(no_mangle)]
extern "C" fn GetPjrtApi() -> &'static Api {
    static API: LazyLock<Api> = LazyLock::new(|| Api {
        size: size_of::<Api>(),
        extension: extension::<7>(
            LAYOUTS,
            calls::LAYOUTS,
            extension::<2>(SHARDINGS, calls::SHARDINGS, Ref::NULL),
        ),
        version_head: [24, 0],
        version: [0, 115],
        calls: table(calls::MAIN),
    });
    &API
}
