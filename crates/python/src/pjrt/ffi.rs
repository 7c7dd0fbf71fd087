//! Calls a handler of XLA's foreign function interface, as `xla/ffi/api/c_api.h` in jaxlib lays it out.
//!
//! Each structure starts with its size and a pointer to extensions. A handler is trusted, like any library that the user
//! has loaded.

use super::Code;
use super::buffer::Elem;
use cwise_driver::HostCall;
use cwise_engine::ForeignCall;
use cwise_ir::{Attr, Attrs, Type};
use std::any::Any;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::offset_of;
use std::ptr::{null, null_mut};
use std::sync::{Arc, OnceLock};

const TOKEN: c_int = 17;
const EXECUTE: c_int = 3;
/// The kind of every argument and result.
const BUFFER: c_int = 1;
const ARRAY: c_int = 1;
const DICTIONARY: c_int = 2;
const SCALAR: c_int = 3;
const STRING: c_int = 4;

/// An `XLA_FFI_Error`, which is null for none.
type Failure = Option<Box<String>>;
/// Its maker and the caller of the handler each hold one.
type Future = OnceLock<Failure>;

#[repr(C)]
struct Buffer {
    head: [usize; 2],
    dtype: c_int,
    data: *const u8,
    rank: usize,
    dims: *const i64,
}

/// The arguments, or the results.
#[repr(C)]
struct Buffers {
    head: [usize; 2],
    count: usize,
    kinds: *const c_int,
    buffers: *const *const Buffer,
}

#[repr(C)]
struct Span(*const u8, usize);

#[repr(C)]
struct Scalar(c_int, *const u8);

#[repr(C)]
struct Array(c_int, usize, *const u8);

#[repr(C)]
struct Dictionary {
    head: [usize; 2],
    count: usize,
    kinds: *const c_int,
    names: *const *const Span,
    values: *const *const c_void,
}

#[repr(C)]
struct Frame {
    head: [usize; 2],
    api: &'static Api,
    context: *const Context,
    stage: c_int,
    arguments: Buffers,
    results: Buffers,
    attributes: Dictionary,
    future: *const Future,
}

/// jaxlib's `FfiLoadedHostCallbacks`, the only data that a handler can ask a run for.
#[repr(C)]
struct Callbacks {
    objects: *const usize,
    count: u32,
}

/// What a handler hands back when it asks about its run.
struct Context {
    callbacks: Callbacks,
    device: Option<i32>,
}

/// Owns what the structures of one call point to.
#[derive(Default)]
struct Kept(Vec<Box<dyn Any>>);

impl Kept {
    fn all<T: 'static>(&mut self, items: Vec<T>) -> *const T {
        let first = items.as_ptr();
        self.0.push(Box::new(items));
        first
    }

    fn one<T: 'static>(&mut self, item: T) -> *const T {
        self.all(vec![item])
    }

    /// A copy that is aligned for any element.
    fn bytes(&mut self, bytes: &[u8]) -> *const u8 {
        let word = |part: &[u8]| part.iter().rev().fold(0u64, |word, &byte| word << 8 | u64::from(byte));
        self.all(bytes.chunks(8).map(word).collect()).cast()
    }

    fn buffers(
        &mut self,
        types: &[Type],
        mut addresses: impl Iterator<Item = *const u8>,
    ) -> Result<Buffers, String> {
        let mut buffers = vec![];
        for ty in types {
            let (dtype, data) = match ty.elem() {
                Some(elem) => (data_type(elem)?, addresses.next().unwrap_or(null())),
                None => (TOKEN, null()),
            };
            let dims = ty.dims().unwrap_or_default();
            let head = [size_of::<Buffer>(), 0];
            buffers.push(self.one(Buffer { head, dtype, data, rank: dims.len(), dims: dims.as_ptr() }));
        }
        let kinds = self.all(vec![BUFFER; types.len()]);
        Ok(Buffers { head: [size_of::<Buffers>(), 0], count: types.len(), kinds, buffers: self.all(buffers) })
    }

    fn scalar(&mut self, elem: cwise_ir::Elem, bits: u64) -> Result<(c_int, *const c_void), String> {
        let value = self.bytes(&bits.to_le_bytes());
        Ok((SCALAR, self.one(Scalar(data_type(elem)?, value)).cast()))
    }

    fn attribute(&mut self, attr: &Attr) -> Result<(c_int, *const c_void), String> {
        Ok(match attr {
            &Attr::Bool(holds) => self.scalar(cwise_ir::Elem::Bool, holds.into())?,
            &Attr::Int(number, elem) => self.scalar(elem, number as u64)?,
            &Attr::Float(bits, elem @ cwise_ir::Elem::Float(kind)) => {
                self.scalar(elem, kind.encode(f64::from_bits(bits)))?
            }
            Attr::Str(text) => (STRING, self.one(Span(text.as_ptr(), text.len())).cast()),
            Attr::Ints(numbers) => (
                ARRAY,
                self.one(Array(data_type(cwise_ir::Elem::I64)?, numbers.len(), numbers.as_ptr().cast()))
                    .cast(),
            ),
            Attr::Dense(values) => {
                let first = self.bytes(&values.bytes());
                (ARRAY, self.one(Array(data_type(values.elem())?, values.count() as usize, first)).cast())
            }
            Attr::Dict(attrs) => {
                let dictionary = self.dictionary(attrs)?;
                (DICTIONARY, self.one(dictionary).cast())
            }
            _ => return Err(format!("cannot be given the attribute {attr}")),
        })
    }

    fn dictionary(&mut self, attrs: &Attrs) -> Result<Dictionary, String> {
        let names = attrs.iter().map(|(name, _)| self.one(Span(name.as_ptr(), name.len()))).collect();
        let (kinds, values) = attrs.iter().map(|(_, attr)| self.attribute(attr)).collect::<Result<_, _>>()?;
        Ok(Dictionary {
            head: [size_of::<Dictionary>(), 0],
            count: attrs.iter().len(),
            kinds: self.all(kinds),
            names: self.all(names),
            values: self.all(values),
        })
    }
}

fn data_type(elem: cwise_ir::Elem) -> Result<c_int, String> {
    let known = Elem::named(&elem.to_string()).ok().and_then(Elem::in_ffi);
    known.ok_or_else(|| format!("cannot be given elements of {elem}"))
}

pub struct Handler {
    execute: unsafe extern "C" fn(&mut Frame) -> Failure,
    call: ForeignCall,
    /// The addresses of the program's Python callbacks, for jaxlib's own handlers.
    callbacks: Vec<usize>,
    /// None in a program for several, where a call does not know its own.
    device: Option<i32>,
}

impl Handler {
    /// `address` is that of an `XLA_FFI_Handler`.
    pub fn new(
        address: usize,
        call: ForeignCall,
        callbacks: Vec<usize>,
        device: Option<i32>,
    ) -> Result<Handler, String> {
        // SAFETY: jaxlib has registered it as a function of this type.
        let execute =
            unsafe { std::mem::transmute::<usize, unsafe extern "C" fn(&mut Frame) -> Failure>(address) };
        let handler = Handler { execute, call, callbacks, device };
        handler.frame(&mut Kept::default(), &[], &[])?;
        Ok(handler)
    }

    fn frame(&self, kept: &mut Kept, operands: &[*const u8], results: &[*const u8]) -> Result<Frame, String> {
        let callbacks = Callbacks { objects: self.callbacks.as_ptr(), count: self.callbacks.len() as u32 };
        Ok(Frame {
            head: [offset_of!(Frame, future), 0],
            api: &API,
            context: kept.one(Context { callbacks, device: self.device }),
            stage: EXECUTE,
            arguments: kept.buffers(&self.call.operands, operands.iter().copied())?,
            results: kept.buffers(&self.call.results, results.iter().copied())?,
            attributes: kept.dictionary(&self.call.config)?,
            future: null(),
        })
    }

    pub fn run(&self, mut tensors: HostCall) -> Result<(), String> {
        let mut operands = Vec::from_iter(tensors.operands.iter().map(|bytes| bytes.as_ptr()));
        let tensors_before = |types: &[Type], at: usize| types[..at].iter().filter_map(Type::elem).count();
        let aliases =
            self.call.aliases.iter().filter(|(result, _)| self.call.results[*result].elem().is_some());
        let aliases = Vec::from_iter(aliases.map(|&(result, operand)| {
            (tensors_before(&self.call.results, result), tensors_before(&self.call.operands, operand))
        }));
        for &(result, operand) in &aliases {
            tensors.results[result].copy_from_slice(tensors.operands[operand]);
        }
        let results = Vec::from_iter(tensors.results.iter_mut().map(|bytes| bytes.as_mut_ptr().cast_const()));
        for &(result, operand) in &aliases {
            operands[operand] = results[result];
        }
        let mut kept = Kept::default();
        let mut frame = self.frame(&mut kept, &operands, &results)?;
        // SAFETY: each buffer is as large as its type says, and all that the frame points to outlives the call. A future
        // is one that `create_future` made, whose other holder is the handler.
        let failure = unsafe {
            let failure = (self.execute)(&mut frame);
            if frame.future.is_null() { failure } else { Arc::from_raw(frame.future).wait().clone() }
        };
        failure.map_or(Ok(()), |message| Err(format!("{}: {message}", self.call.target)))
    }
}

/// What a function of the interface is given: two words, and then fields of its own.
#[repr(C)]
struct Given<A, B = (), C = (), D = ()>([usize; 2], A, B, C, D);

extern "C" fn create_error(given: &Given<*const c_char>) -> Failure {
    // SAFETY: the message ends in a zero.
    Some(Box::new(unsafe { CStr::from_ptr(given.1) }.to_string_lossy().into_owned()))
}

/// Handlers read only the errors that this table gives them.
extern "C" fn describe_error(given: &mut Given<usize, *const c_char, Code>) {
    given.2 = MISSING.as_ptr();
    // An old handler has no room for a code.
    if given.0[0] > offset_of!(Given<usize, usize, Code>, 3) {
        given.3 = Code::Unimplemented;
    }
}

extern "C" fn destroy_error(given: &mut Given<Failure>) {
    given.1.take();
}

const MISSING: &CStr = c"it asks for a part of XLA's interface that cwise does not offer";

extern "C" fn missing(_: usize) -> Failure {
    Some(Box::new(MISSING.to_string_lossy().into_owned()))
}

extern "C" fn user_data(given: &mut Given<&Context, usize, *const Callbacks>) -> Failure {
    let Given(_, context, _type, data, ()) = given;
    *data = &context.callbacks;
    if context.callbacks.count == 0 { missing(0) } else { None }
}

extern "C" fn allocate(given: &mut Given<usize, usize, usize, *mut c_void>) -> Failure {
    let Given(_, _context, bytes, alignment, address) = given;
    *address = null_mut();
    // SAFETY: it only writes the address.
    let code = unsafe { libc::posix_memalign(address, (*alignment).max(size_of::<usize>()), *bytes) };
    (code != 0).then(|| Box::new(format!("cwise cannot get {bytes} bytes of memory")))
}

extern "C" fn free(given: &Given<usize, usize, *mut c_void>) -> Failure {
    // SAFETY: the handler got it from `allocate`.
    unsafe { libc::free(given.3) };
    None
}

/// The pool is the calling thread.
extern "C" fn schedule(given: &Given<usize, extern "C" fn(usize), usize>) -> Failure {
    given.2(given.3);
    None
}

extern "C" fn count_threads(given: &mut Given<usize, &mut i64>) -> Failure {
    *given.2 = 1;
    None
}

extern "C" fn create_future(given: &mut Given<*const Future>) -> Failure {
    let future = Arc::new(Future::new());
    std::mem::forget(future.clone());
    given.1 = Arc::into_raw(future);
    None
}

fn settle(future: *const Future, failure: Failure) -> Failure {
    // SAFETY: a handler settles a future once, and so gives up its hold.
    _ = unsafe { Arc::from_raw(future) }.set(failure);
    None
}

extern "C" fn complete_future(given: &Given<*const Future>) -> Failure {
    settle(given.1, None)
}

extern "C" fn fail_future(given: &mut Given<*const Future, Failure>) -> Failure {
    settle(given.1, given.2.take())
}

extern "C" fn device_ordinal(given: &mut Given<&Context, i32>) -> Failure {
    let Some(device) = given.1.device else { return missing(0) };
    given.2 = device;
    None
}

#[repr(C)]
struct Api {
    head: [usize; 2],
    version_head: [usize; 2],
    version: [c_int; 2],
    internal: usize,
    functions: [*const (); 20],
}

// SAFETY: it points only to functions.
unsafe impl Sync for Api {}

static API: Api = Api {
    head: [size_of::<Api>(), 0],
    version_head: [24, 0],
    version: [0, 5],
    internal: 0,
    functions: {
        let mut functions = [missing as *const (); 20];
        functions[0] = create_error as _;
        functions[1] = describe_error as _;
        functions[2] = destroy_error as _;
        functions[6] = user_data as _;
        functions[9] = allocate as _;
        functions[10] = free as _;
        functions[11] = schedule as _;
        functions[12] = count_threads as _;
        functions[13] = create_future as _;
        functions[14] = complete_future as _;
        functions[15] = fail_future as _;
        functions[17] = device_ordinal as _;
        functions
    },
};
