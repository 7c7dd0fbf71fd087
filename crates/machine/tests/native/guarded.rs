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
