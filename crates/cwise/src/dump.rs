//! Collects the program as it is after each stage of compilation.

use cwise_ir::table::Table;
use cwise_ir::{Attr, Graph, text};
use std::cell::RefCell;

/// Constants of more elements are left out.
const MOST_ELEMENTS: i64 = 64;

/// The name of a stage, and the program after it.
pub type Stage = (String, String);

thread_local! {
    static STAGES: RefCell<Option<Vec<Stage>>> = const { RefCell::new(None) };
}

/// Does some work, and gives the stages that it went through on this thread.
pub fn recorded<T>(work: impl FnOnce() -> T) -> (T, Vec<Stage>) {
    STAGES.set(Some(vec![]));
    (work(), STAGES.take().unwrap_or_default())
}

/// The text is only made within [`recorded`].
pub(crate) fn text(stage: &str, text: impl FnOnce() -> String) {
    STAGES.with_borrow_mut(|stages| stages.as_mut().map(|stages| stages.push((stage.into(), text()))));
}

pub fn graph(stage: &str, graph: &Graph, table: &Table) {
    text(stage, || {
        let mut graph = graph.clone();
        for op in graph.walk(graph.top()) {
            if graph.attrs(op).dense("value").is_some_and(|value| value.count() > MOST_ELEMENTS) {
                graph.attrs_mut(op).set("value", Attr::Opaque("dense<...>".into()));
            }
        }
        text::print(&graph, table)
    });
}
