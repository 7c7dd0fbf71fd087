//! Partial accesses next to a page that may not be touched.

use cwise_kernel::{Access, Builder, Module, Scalar, Stored, Ty};

use crate::{Native, cpus};

const PAGE: usize = 1 << 16;

#[allow(unsafe_code)]
fn page_before_a_guard() -> &'static mut [u8] {
    // SAFETY: this maps fresh memory, of which the half that stays accessible is lent out once.
    unsafe {
        let start =
            libc::mmap(std::ptr::null_mut(), 2 * PAGE, 0, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
        assert_eq!(libc::mprotect(start, PAGE, libc::PROT_READ | libc::PROT_WRITE), 0);
        std::slice::from_raw_parts_mut(start.cast(), PAGE)
    }
}

#[test]
fn no_byte_beyond_the_accessed_lanes_is_touched() {
    let page = page_before_a_guard();
    for cpu in cpus() {
        let types =
            [1, 4, 8, 16].into_iter().filter(|&n| n <= cpu.target().lanes).map(|n| Ty::new(Scalar::I32, n));
        for (ty, lanes) in types.flat_map(|ty| (1..=ty.lanes).map(move |lanes| (ty, lanes))) {
            for stored in [Stored::Whole, Stored::I8, Stored::U8, Stored::I16, Stored::U16] {
                let (b, access) = (Builder::default(), Access { stored, lanes });
                let bytes = stored.bytes(ty.scalar) as usize * usize::from(lanes);
                let end = b.param(Ty::PTR).offset((PAGE - bytes) as i64);
                end.store_as(0, b.bits(ty, 0x0303_0303) ^ end.load_as(0, ty, access), access);
                page[PAGE - 128..].fill(1);
                Native::new(Module { functions: vec![b.finish(None)] }, cpu).run(page, 0);
                assert_eq!(
                    page[PAGE - 128..],
                    [vec![1; 128 - bytes], vec![2; bytes]].concat(),
                    "{ty} {access:?}"
                );
            }
        }
    }
}

#[test]
fn every_f16_is_loaded_as_its_value() {
    for cpu in cpus() {
        for lanes in [4, 8, 16].into_iter().filter(|&lanes| lanes <= cpu.target().lanes) {
            let (b, ty) = (Builder::default(), Ty::new(Scalar::F32, lanes));
            let (memory, step) = (b.param(Ty::PTR), i64::from(lanes));
            b.each((1 << 16) / step, |at| {
                let halves =
                    memory.offset(at * (2 * step)).load_as(0, ty, Access { stored: Stored::F16, lanes });
                memory.offset(at * (4 * step)).store(2 << 16, halves);
            });
            let mut bytes: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).chain([0; 4 << 16]).collect();
            Native::new(Module { functions: vec![b.finish(None)] }, cpu).run(&mut bytes, 0);
            for (&got, bits) in bytes[2 << 16..].as_chunks().0.iter().zip(0..) {
                let (got, want) = (f32::from_le_bytes(got), cwise_ir::Elem::F16.decode(bits) as f32);
                assert!(got.to_bits() == want.to_bits() || got.is_nan() && want.is_nan(), "{bits:#x}: {got}");
            }
        }
    }
}
