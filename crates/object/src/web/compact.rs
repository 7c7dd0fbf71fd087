//! Keeps the download small. Kernels read weights that are wider than the model's, so the file holds them narrow, and the
//! module widens them once, as it starts.

use cwise_ir::FloatKind;
use cwise_kernel::{Access, Builder, Function, LINE_BYTES, Scalar, Stored, Ty};

const LINE: usize = LINE_BYTES as usize;
/// A shorter run saves less than the code that widens it.
const LEAST_LINES: usize = 4;
/// Engines limit the segments of a module and the size of a function.
const MAX_RUNS: usize = 2000;

/// What a run of weights can be stored as, in half its bytes.
#[derive(Clone, Copy, PartialEq)]
enum Narrow {
    /// From i16.
    Bytes,
    /// From f32.
    Halves,
}

impl Narrow {
    /// None if that would lose anything.
    fn of(self, line: &[u8]) -> Option<Vec<u8>> {
        let mut narrow = vec![];
        match self {
            Narrow::Bytes => {
                for &wide in line.as_chunks().0 {
                    narrow.push(i8::try_from(i16::from_le_bytes(wide)).ok()? as u8);
                }
            }
            Narrow::Halves => {
                for &wide in line.as_chunks().0 {
                    let value = f64::from(f32::from_le_bytes(wide));
                    let half = FloatKind::F16.encode(value);
                    (!value.is_nan() && FloatKind::F16.decode(half).to_bits() == value.to_bits())
                        .then_some(())?;
                    narrow.extend((half as u16).to_le_bytes());
                }
            }
        }
        Some(narrow)
    }
}

pub struct Compact {
    /// What memory starts with, each at its address.
    pub segments: Vec<(usize, Vec<u8>)>,
    /// It takes nothing, and must run before any other.
    pub widen: Function,
}

/// `data` is whole lines, which belong at `address`. The narrow runs wait from `spare` on.
pub fn compact(data: &[u8], address: usize, spare: usize) -> Compact {
    let builder = &Builder::default();
    let mut segments = vec![];
    let mut waiting = vec![];
    let (mut plain_from, mut at) = (0, 0);
    while at < data.len() {
        let run = |narrow: Narrow| {
            (narrow, Vec::from_iter(data[at..].chunks(LINE).map_while(|line| narrow.of(line))))
        };
        let (narrow, lines) = [Narrow::Halves, Narrow::Bytes]
            .map(run)
            .into_iter()
            .max_by_key(|(_, lines)| lines.len())
            .expect("two");
        if lines.len() < LEAST_LINES.max(data.len() / LINE / MAX_RUNS) {
            at += lines.len().max(1) * LINE;
            continue;
        }
        segments.push((address + plain_from, data[plain_from..at].to_vec()));
        let [from, to] =
            [spare + waiting.len(), address + at].map(|address| builder.bits(Ty::PTR, address as i64));
        let (scalar, stored, from_bytes, to_bytes) = match narrow {
            Narrow::Bytes => (Scalar::I32, [Stored::I8, Stored::I16], 4, 8),
            Narrow::Halves => (Scalar::F32, [Stored::F16, Stored::Whole], 8, 16),
        };
        let [load, store] = stored.map(|stored| Access { stored, lanes: 4 });
        builder.each((lines.len() * LINE) as i64 / to_bytes, |vector| {
            let lanes = from.offset(vector * from_bytes).load_as(0, Ty::new(scalar, 4), load);
            to.offset(vector * to_bytes).store_as(0, lanes, store);
        });
        at += lines.len() * LINE;
        plain_from = at;
        waiting.extend(lines.concat());
    }
    segments.extend([(address + plain_from, data[plain_from..].to_vec()), (spare, waiting)]);
    segments.retain(|(_, bytes)| !bytes.is_empty());
    Compact { segments, widen: builder.finish(None) }
}
