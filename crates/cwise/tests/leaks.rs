//! A million calls and a thousand compilations leak nothing. This is the only test here, since it measures its process.
#![allow(unsafe_code)]

use cwise::{Options, Tensor};
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Bytes on the heap, threads, open files, and the kilobytes mapped in all.
fn held() -> [usize; 4] {
    let count = |folder| std::fs::read_dir(folder).unwrap().count();
    let (heap, status) = (HEAP_BYTES.load(Relaxed), std::fs::read_to_string("/proc/self/status").unwrap());
    let mapped =
        status.lines().find_map(|line| line.strip_prefix("VmSize:")?.split_whitespace().next()?.parse().ok());
    [heap, count("/proc/self/task"), count("/proc/self/fd"), mapped.unwrap()]
}

#[test]
fn calls_and_compilations_leak_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.mlir");
    // Each has a size and a name of its own, which no table may keep.
    let compile = |size: usize| {
        let text = format!(
            "!t = tensor<{size}xf32>
            func.func @main(%x: !t {{cwise.name = \"x{size}\"}}) -> !t {{
              %y = stablehlo.tanh %x : !t loc(\"layer{size}\")
              return %y : !t
            }}"
        );
        std::fs::write(&path, text).unwrap();
        let mut options = Options::default();
        options.threads = Some(2);
        let session = cwise::load(&path).unwrap().compile(&options).unwrap().session().unwrap();
        (session, [Tensor::from_f32(&[size], &vec![0.5; size]).unwrap()])
    };
    let work = |first: usize, compilations: usize, calls: usize| {
        for size in first..first + compilations {
            let (mut session, inputs) = compile(size + size % 2 * 100_000);
            session.run(&inputs).unwrap();
        }
        let (mut session, inputs) = compile(8);
        (0..calls).for_each(|_| _ = session.run(&inputs).unwrap());
    };
    // Rows and rules are parsed when first needed, and then kept.
    work(1000, 200, 1);
    let before = held();
    work(1200, 1000, 1_000_000);
    let after = held();
    // A leak would be a byte or a page each time.
    let is_level = after[0] < before[0] + 1000 && after[1..3] <= before[1..3] && after[3] < before[3] + 2000;
    assert!(is_level, "{before:?} became {after:?}");
}
