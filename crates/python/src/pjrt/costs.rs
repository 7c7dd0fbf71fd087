//! What an executable reports of its work. A loop counts one round, and a branch all its arms.

use super::abi::Named;
use cwise_engine::Jitted;

pub struct Costs {
    pub properties: [Named; 3],
    _listing: String,
}

impl Costs {
    /// `gathered` has the number and the bytes of each argument whose shards are copied into a whole before a run.
    pub fn of(module: &Jitted, gathered: impl Iterator<Item = (usize, usize)>) -> Costs {
        let kernels = module.kernels();
        let line = |kernel: &&cwise_driver::Kernel| {
            format!("{}, {} bytes: {}\n", kernel.kind, kernel.bytes, kernel.layers.join(", "))
        };
        let gathers = gathered.map(|(at, bytes)| format!("all-gather, {bytes} bytes: argument {at}\n"));
        let listing: String = gathers.chain(kernels.iter().map(line)).collect();
        let properties = [
            Named::float("flops", module.operations as f32),
            Named::float("bytes accessed", kernels.iter().map(|kernel| kernel.bytes as f32).sum()),
            // PJRT has no other place for a text that is not HLO. `_plugin.py` moves it to `as_text`.
            Named::text("kernels", &listing),
        ];
        Costs { properties, _listing: listing }
    }
}
