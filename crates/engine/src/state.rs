//! Code for one set of input shapes with its sessions, and the state that goes from one such code to another.

use crate::{Program, Session};
use cwise_driver::Result;
use cwise_runtime::lock;
use std::sync::{Arc, Mutex};

pub struct Exact {
    pub program: Program,
    pub shapes: Vec<Vec<usize>>,
    /// `None` if they depend on the inputs' values.
    pub output_shapes: Option<Vec<Vec<usize>>>,
    /// There are as many sessions as there have been calls at once.
    idle: Mutex<Vec<Session>>,
}

/// What a model keeps between calls, for all its entries and shapes. It lies in the session that ran last.
#[derive(Default)]
pub struct State(Mutex<Option<(Arc<Exact>, Session)>>);

impl Exact {
    pub(crate) fn new(program: Program, shapes: &[&[usize]]) -> Exact {
        Exact {
            shapes: shapes.iter().map(|shape| shape.to_vec()).collect(),
            output_shapes: program.outputs().iter().map(|info| info.fixed_shape()).collect(),
            idle: Mutex::default(),
            program,
        }
    }

    fn session(&self) -> Result<Session> {
        let idle = lock(&self.idle).pop();
        idle.map_or_else(|| self.program.session(), Ok)
    }

    /// Those of its sessions, of which it soon has one at least.
    pub(crate) fn arena_bytes(&self) -> usize {
        self.program.arena_bytes() * lock(&self.idle).len().max(1)
    }
}

impl State {
    pub fn reset(&self) {
        *lock(&self.0) = None;
    }

    /// Gives the state its first values again, apart from the tensors with these numbers.
    pub fn reset_all_but(&self, lasting: &[i64]) {
        if let Some((_, session)) = &mut *lock(&self.0) {
            session.reset_all_but(lasting);
        }
    }

    /// Lends a session of this code that has the state.
    pub fn run<T>(&self, code: &Arc<Exact>, run: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        if !code.program.has_state() {
            let mut session = code.session()?;
            let outcome = run(&mut session);
            lock(&code.idle).push(session);
            return outcome;
        }
        let mut holder = lock(&self.0);
        let (last, session) = match &mut *holder {
            Some(held) => held,
            // An idle session's state is stale.
            none => none.insert((code.clone(), code.program.session()?)),
        };
        if !Arc::ptr_eq(last, code) {
            let mut next = code.session()?;
            next.swap_state(session)?;
            *lock(&last.idle) = vec![std::mem::replace(session, next)];
            *last = code.clone();
        }
        run(session)
    }
}
