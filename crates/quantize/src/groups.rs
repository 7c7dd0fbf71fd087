//! Sets of values that ops tie together.

use cwise_ir::Value;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Groups(FxHashMap<Value, Value>);

impl Groups {
    /// The value that stands for the group of this one.
    pub fn leader(&mut self, value: Value) -> Value {
        let leader = std::iter::successors(Some(value), |at| self.0.get(at).copied()).last().unwrap_or(value);
        if leader != value {
            self.0.insert(value, leader);
        }
        leader
    }

    pub fn join(&mut self, values: &[Value]) {
        for pair in values.windows(2) {
            let (a, b) = (self.leader(pair[0]), self.leader(pair[1]));
            if a != b {
                self.0.insert(a.max(b), a.min(b));
            }
        }
    }
}
