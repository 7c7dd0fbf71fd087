//! Which values a function needs, and how often.

use crate::{Block, Callee, Function, Op, Stmt, Value};

#[derive(Default)]
struct Search {
    /// Uses that are yet to be counted.
    pending: Vec<Value>,
    /// For a value that a loop or branch defines, the values that flow into it.
    sources: rustc_hash::FxHashMap<Value, [Option<Value>; 2]>,
}

impl Search {
    fn scan(&mut self, function: &Function, block: &Block) {
        for stmt in block {
            match stmt {
                Stmt::Inst(value) => self.pending.extend(function[*value].op.has_effect().then_some(value)),
                Stmt::Loop(body) => {
                    self.pending.push(body.repeat);
                    for (i, &next) in body.nexts.iter().enumerate() {
                        self.sources.insert(body.params[i], [Some(next), Some(body.inits[i])]);
                        self.sources.insert(body.results[i], [Some(next), None]);
                    }
                    self.scan(function, &body.body);
                }
                Stmt::If(branch) => {
                    self.pending.push(branch.condition);
                    for (i, &result) in branch.results.iter().enumerate() {
                        self.sources
                            .insert(result, branch.arms.each_ref().map(|(_, yields)| Some(yields[i])));
                    }
                    branch.arms.iter().for_each(|(arm, _)| self.scan(function, arm));
                }
                Stmt::Call(call) => {
                    self.pending.extend(&call.args);
                    if let Callee::Pointer(pointer) = call.callee {
                        self.pending.push(pointer);
                    }
                }
            }
        }
    }
}

impl Function {
    /// For each value, its uses by what the function's effects, control flow and result depend on.
    pub fn use_counts(&self) -> Vec<u32> {
        let mut search = Search { pending: self.result.into_iter().collect(), ..Search::default() };
        search.scan(self, &self.body);
        let mut counts = vec![0; self.insts.len()];
        while let Some(value) = search.pending.pop() {
            counts[value.0 as usize] += 1;
            match &self[value] {
                _ if counts[value.0 as usize] > 1 => {}
                inst if inst.op == Op::Param => {
                    search.pending.extend(search.sources.get(&value).into_iter().flatten().flatten())
                }
                inst => search.pending.extend_from_slice(inst.operands()),
            }
        }
        counts
    }
}
