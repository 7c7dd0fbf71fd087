//! The memory of an output's large results, which is used again once their caller has let go of them.
//!
//! The allocator gives such memory back to the system, and faulting it in again can take as long as the model does.

use crate::arrays::{Blank, Kind, is_only_reference};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use std::collections::VecDeque;
use std::sync::Mutex;

/// From here on, `malloc` may map and unmap.
const LEAST_BYTES: usize = 128 << 10;
/// A caller mostly still holds one result while it asks for the next.
const MOST_KEPT: usize = 2;

/// Each is an array of bytes, and the base of at most one result and its views. The lock is only held while attached.
#[derive(Default)]
pub struct Rooms(Mutex<VecDeque<Room>>);

struct Room {
    array: Py<PyAny>,
    /// Where a cache line starts in it, and the bytes from there.
    start: usize,
    bytes: usize,
}

impl Rooms {
    pub fn blank<'py>(&self, py: Python<'py>, kind: &Kind, shape: &[usize]) -> PyResult<Blank<'py>> {
        let bytes = shape.iter().fold(kind.dtype.elem().bytes(), |bytes, &size| bytes.saturating_mul(size));
        let shape = PyTuple::new(py, shape)?;
        if bytes < LEAST_BYTES {
            return kind.blank(&shape);
        }
        let room = self.take(py, bytes).map_or_else(|| Room::new(py, bytes), Ok)?;
        let blank = kind.within(&shape, &room.array, room.start)?;
        drop(self.keep(room));
        Ok(blank)
    }

    fn take(&self, py: Python, bytes: usize) -> Option<Room> {
        let mut rooms = self.0.try_lock().ok()?;
        let at =
            rooms.iter().position(|room| room.bytes == bytes && is_only_reference(room.array.bind(py)))?;
        rooms.remove(at)
    }

    /// Gives the one that it no longer keeps.
    fn keep(&self, room: Room) -> Option<Room> {
        let mut rooms = self.0.try_lock().ok()?;
        rooms.push_back(room);
        if rooms.len() > MOST_KEPT { rooms.pop_front() } else { None }
    }
}

impl Room {
    fn new(py: Python, bytes: usize) -> PyResult<Room> {
        let (array, start) = py.import("cwise._arrays")?.call_method1("room", (bytes,))?.extract()?;
        Ok(Room { array, start, bytes })
    }
}
