//! Internal to cwise: executable memory, threads and MPI. It does not know how code was made.

#[allow(unsafe_code)]
mod fork;
#[allow(unsafe_code)]
mod mapped;
#[allow(unsafe_code)]
mod memory;
#[allow(unsafe_code)]
mod mpi;
mod pace;
pub mod parallel;
#[allow(unsafe_code)]
mod placement;
#[allow(unsafe_code)]
mod pool;
#[allow(unsafe_code)]
mod signals;

pub use fork::{Locked, NoFork, guard_forks, lock};
pub use mapped::{MappedFile, release_pages};
pub use memory::{Buffer, Code, physical_memory, prefer_huge_pages};
pub use mpi::{Group, Mpi, abort_without_mpi};
pub use pace::Pace;
pub use pool::{Pool, default_threads};
pub use signals::{Hold, defer_signals};
