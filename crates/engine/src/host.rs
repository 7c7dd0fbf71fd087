//! The context that generated code is given, and through which it calls functions of this process.

use crate::interrupt;
use cwise_driver::function::bytes_of;
use cwise_driver::{Error, HostCall, HostFunction, Options, Result, contained, host_calls};
use cwise_ir::{Graph, Location, Op, Value};
use cwise_stablehlo::attrs;
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::SeqCst};

/// A `cwise.host_call`, with the bytes of each tensor that one task has.
struct Site {
    op: Op,
    function: HostFunction,
    options: Vec<i64>,
    operand_bytes: Vec<usize>,
    result_bytes: Vec<usize>,
    scratch_bytes: usize,
    location: Location,
}

/// The host calls of one function.
pub struct HostTable(Vec<Site>);

impl HostTable {
    /// The graph must have been scheduled, which checks that the tasks divide each tensor.
    pub fn new(graph: &Graph, options: &Options) -> Result<HostTable> {
        let site = |op: Op| {
            let attrs = attrs::HostCall(graph.attrs(op));
            let location = graph.location(op).clone();
            let Some(function) = options.host_functions.iter().find(|it| it.name == attrs.name()).cloned()
            else {
                let message = format!("there is no host function {:?}", attrs.name());
                return Err(cwise_ir::Error::new(message).at(&location).into());
            };
            let parts = |values: &[Value]| {
                Vec::from_iter(
                    values.iter().map(|&value| bytes_of(graph.ty(value), 0) / attrs.tasks() as usize),
                )
            };
            Ok(Site {
                op,
                function,
                options: attrs.options().to_vec(),
                operand_bytes: parts(graph.operands(op)),
                result_bytes: parts(graph.results(op)),
                scratch_bytes: attrs.scratch_bytes() as usize,
                location,
            })
        };
        let mut sites = host_calls(graph).map(site).collect::<Result<Vec<_>>>()?;
        sites.sort_unstable_by_key(|site| site.op.index());
        Ok(HostTable(sites))
    }
}

/// One run's, on all devices that share the code. Generated code reads the first three fields, at the offsets in `cwise_schedule`'s `abi.rs`.
#[repr(C)]
pub struct Context<'a> {
    /// The count that loops watch. After a failure it is `other_count`, so that they end.
    interrupts: AtomicPtr<u32>,
    call: unsafe extern "C" fn(&Context, usize, usize, *const *mut u8),
    count_at_start: u32,
    /// None if the run cannot be interrupted.
    watched: Option<&'static AtomicU32>,
    table: &'a HostTable,
    /// The first. No function is called after it.
    failure: OnceLock<Error>,
    other_count: u32,
}

impl Context<'_> {
    pub fn new<'a>(
        table: &'a HostTable,
        interrupts: &'static AtomicU32,
        is_interruptible: bool,
    ) -> Context<'a> {
        let count_at_start = interrupts.load(SeqCst);
        Context {
            interrupts: interrupts.as_ptr().into(),
            call,
            count_at_start,
            watched: is_interruptible.then_some(interrupts),
            table,
            failure: OnceLock::new(),
            other_count: count_at_start.wrapping_sub(1),
        }
    }

    pub fn is_for(&self, table: &HostTable) -> bool {
        std::ptr::eq(self.table, table)
    }

    /// Ends the loops of the run, and keeps it from calling any more functions.
    pub fn fail(&self, error: Error) {
        _ = self.failure.set(error);
        self.interrupts.store((&raw const self.other_count).cast_mut(), SeqCst);
    }

    /// An interrupt is a failure too: the loops that it cut short have left wrong values.
    pub fn outcome(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)?;
        interrupt::check(|| self.watched.is_some_and(|count| count.load(SeqCst) != self.count_at_start))
    }
}

/// Runs a task of the op with this index.
///
/// # Safety
/// `addresses` has those of the op's operands, its results and the worker's scratch. Nothing else may use the task's
/// part of a result meanwhile, or the scratch, or write an operand.
unsafe extern "C" fn call(context: &Context, op: usize, task: usize, addresses: *const *mut u8) {
    let sites = &context.table.0;
    let site = &sites[sites.partition_point(|site| site.op.index() < op)];
    // SAFETY: the list is as long as the caller says, and each buffer has a part of this size for each task.
    let (operands, mut results, scratch) = unsafe {
        let count = site.operand_bytes.len() + site.result_bytes.len();
        let (operands, results) =
            std::slice::from_raw_parts(addresses, count).split_at(site.operand_bytes.len());
        let operands = operands.iter().zip(&site.operand_bytes);
        let results = results.iter().zip(&site.result_bytes);
        (
            Vec::from_iter(
                operands.map(|(at, &bytes)| std::slice::from_raw_parts(at.add(task * bytes), bytes)),
            ),
            Vec::from_iter(
                results.map(|(at, &bytes)| std::slice::from_raw_parts_mut(at.add(task * bytes), bytes)),
            ),
            std::slice::from_raw_parts_mut(
                addresses.add(count).read().cast::<MaybeUninit<u8>>(),
                site.scratch_bytes,
            ),
        )
    };
    let has_failed = results.pop().expect("the status");
    if context.outcome().is_ok() {
        let call = HostCall { options: &site.options, operands, results, scratch };
        // A panic must not unwind into generated code.
        if let Err(error) = contained(|| Ok((site.function.run)(call)?)) {
            context.fail(error.at(&site.location).into());
        }
    }
    has_failed.copy_from_slice(&i32::from(context.outcome().is_err()).to_ne_bytes());
}
