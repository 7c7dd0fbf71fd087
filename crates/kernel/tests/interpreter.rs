//! What the interpreter and the verifier refuse, and what a listing looks like.

use cwise_kernel::{
    Access, Builder, Callee, Function, FunctionId, Interpreter, Module, Op, Scalar, Stored, Ty, V,
};

fn function(body: impl for<'b> FnOnce(&'b Builder, V<'b>)) -> Function {
    let b = Builder::default();
    body(&b, b.param(Ty::PTR));
    b.finish(None)
}

/// Runs the last function on a buffer of the numbers below 16.
fn run(functions: Vec<Function>) -> Result<Vec<u8>, String> {
    let module = Module { functions };
    let mut interpreter = Interpreter::new(&module);
    let [_, pointer, _] = [(); 3].map(|()| interpreter.add_buffer((0..16).collect()));
    interpreter.call(FunctionId(module.functions.len() as u32 - 1), &[pointer])?;
    Ok(interpreter.buffer(pointer).to_vec())
}

#[test]
fn an_access_may_reach_the_end_of_its_buffer_and_no_further() {
    let copy = |offset, lanes| {
        let access = Access { stored: Stored::U8, lanes };
        run(vec![function(|_, p| p.store_as(0, p.load_as(offset, Ty::new(Scalar::I32, 8), access), access))])
    };
    assert_eq!(copy(13, 3).unwrap()[..4], [13, 14, 15, 3]);
    assert!(copy(13, 4).unwrap_err().contains("1 bytes at 16 are outside buffer 1 of 16 bytes"));
    assert!(copy(-1, 1).unwrap_err().contains("at -1 are outside"));
}

#[test]
fn pointers_and_function_addresses_survive_memory() {
    let callee = function(|b, p| p.store(0, b.index(7)));
    let caller = function(|b, p| {
        p.store(0, b.op(Op::FunctionAddress, Ty::PTR, &[], 0));
        p.store(8, p.offset(-100));
        b.call(Callee::Pointer(p.load(0, Ty::PTR).id), &[p.load(8, Ty::PTR).offset(100)]);
    });
    assert_eq!(run(vec![callee, caller]).unwrap()[..8], 7i64.to_le_bytes());
}

#[test]
fn null_and_division_by_zero_are_errors() {
    let null = function(|b, p| p.store(0, b.bits(Ty::PTR, 0).load(0, Ty::I32)));
    assert!(run(vec![null]).unwrap_err().contains("to no buffer"));
    let division = function(|_, p| p.store(0, p.load(0, Ty::I32).sdiv(0)));
    assert!(run(vec![division]).unwrap_err().contains("not defined"));
}

#[test]
fn the_verifier_finds_wrong_types_and_values_out_of_scope() {
    let mixed = function(|_, p| p.store(0, p.load(0, Ty::F32) + p.load(0, Ty::I32)));
    assert_eq!(mixed.verify(), Err("v3 = add.f32 cannot take (f32, i32)".into()));
    let escaped = function(|b, p| {
        let mut inner = p;
        b.each(2, |i| inner = i);
        p.store(0, inner);
    });
    assert_eq!(escaped.verify(), Err("v2 is used where it is not visible".into()));
}

#[test]
fn a_listing_shows_structure() {
    let listed = function(|b, p| b.each(2, |i| p.offset(i).store(4, b.float(Ty::F32, 0.5))));
    let expected = "function(v0: ptr) {
  v1 = const.i64 0
  v4 = const.f32 0.5
  v6 = const.i64 1
  v8 = const.i64 2
  (v10) = loop (v2) = (v1) {
    v3 = offset.ptr v0, v2
    v5 = store.f32 v3, v4 [4]
    v7 = add.i64 v2, v6
    v9 = lt.bool v7, v8
  } then (v7) while v9
}
";
    assert_eq!(listed.to_string(), expected);
}
