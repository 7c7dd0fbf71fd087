//! Gives each stored tensor its bytes: first the buffer that it is in ([`alias`]), then each buffer's live range
//! ([`lives`]), and then an offset in the one arena ([`arena`]).
//!
//! What each worker of a team needs for itself is planned apart, and the arena ends with one such *stall* for each. So a
//! core always writes the same lines, and never has to take them from another.

mod alias;
mod arena;
mod lives;

pub use alias::Aliases;

use crate::flow::Id;
use crate::fuse::Fusion;
use crate::order::Step;
use cwise_ir::{Result, ensure};
use cwise_kernel::Target;
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;

pub struct Memory {
    pub aliases: Aliases,
    /// In the order in which they come to life, and then likewise those of the first worker's stall.
    pub buffers: Vec<Buffer>,
    /// The same offsets, by buffer.
    pub offsets: FxHashMap<Id, i64>,
    pub arena_bytes: i64,
    /// From a buffer of one worker to that of the next.
    pub stall_bytes: i64,
}

/// Bytes between stalls, across which a core's prefetching does not reach. Hardware.
const STALL_GAP: i64 = 4096;

/// A part of the arena.
pub struct Buffer {
    /// The tensor that it was made for.
    pub id: Id,
    pub offset: i64,
    pub bytes: i64,
    /// The first and the last step that need it, as the plan's listing numbers them.
    pub steps: RangeInclusive<usize>,
}

pub fn place(fusion: &Fusion, steps: &[Step]) -> Result<Memory> {
    let aliases = Aliases::choose(fusion, steps);
    let (own, common): (Vec<_>, Vec<_>) =
        lives::of(fusion, &aliases, steps).into_iter().partition(|life| life.is_per_worker);
    let (mut buffers, common_bytes) = packed(common, 0, fusion.target());
    let (in_stalls, own_bytes) = packed(own, common_bytes + STALL_GAP, fusion.target());
    let stall_bytes = if in_stalls.is_empty() { 0 } else { own_bytes + STALL_GAP };
    let arena_bytes = stall_bytes.saturating_mul(fusion.workers()).saturating_add(common_bytes);
    ensure!(
        arena_bytes < arena::MAX_BYTES,
        "the model's tensors need more than {} TiB of memory",
        arena::MAX_BYTES >> 40
    );
    buffers.extend(in_stalls);
    let offsets = buffers.iter().map(|buffer| (buffer.id, buffer.offset)).collect();
    Ok(Memory { aliases, buffers, offsets, arena_bytes, stall_bytes })
}

/// Buffers from the byte `start` on, and how many bytes they span.
fn packed(lives: Vec<lives::Life>, start: i64, target: &Target) -> (Vec<Buffer>, i64) {
    let requests =
        Vec::from_iter(lives.iter().map(|life| arena::Request::new(life.bytes, life.times.clone(), target)));
    let (offsets, bytes) = arena::pack(&requests);
    let mut buffers = vec![];
    for ((life, request), offset) in lives.into_iter().zip(requests).zip(offsets) {
        buffers.push(Buffer {
            id: life.buffer,
            offset: start + offset,
            bytes: request.bytes,
            steps: life.steps,
        });
    }
    (buffers, bytes)
}
