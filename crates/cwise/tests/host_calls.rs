//! Calls of the host from code in memory.

use cwise::{Error, Options, Session, Target, Tensor};
use cwise_driver::{HostCall, HostFunction};
use std::sync::{Arc, Mutex};

type Log = Arc<Mutex<Vec<f32>>>;

/// Logs its operand's numbers and gives their doubles. It fails at a negative one, and panics at NaN.
fn doubling(log: Log) -> HostFunction {
    let run = move |mut call: HostCall| {
        assert_eq!((call.options, call.scratch.len()), (&[7][..], 100));
        for (from, to) in call.operands[0].as_chunks().0.iter().zip(call.results[0].as_chunks_mut().0) {
            let number = f32::from_ne_bytes(*from);
            assert!(!number.is_nan());
            log.lock().unwrap().push(number);
            if number < 0.0 {
                return Err(Error::new("it is negative"));
            }
            *to = (2.0 * number).to_ne_bytes();
        }
        Ok(())
    };
    HostFunction { name: "double".into(), run: Arc::new(run) }
}

fn compile(text: &str, threads: usize) -> Result<(Session, Log), Error> {
    let log = Log::default();
    let mut options = Options::default();
    options.threads = Some(threads);
    options.host_functions = vec![doubling(log.clone())];
    Ok((cwise::load_bytes(text.to_string())?.compile(&options)?.session()?, log))
}

fn call(name: &str, operand: &str, ty: &str, tasks: usize) -> String {
    format!(
        r#"%{name}, %{name}_failed = "cwise.host_call"(%{operand})
             {{name = "double", options = array<i64: 7>, tasks = {tasks} : i64, scratch_bytes = 100 : i64}}
             : ({ty}) -> ({ty}, tensor<{tasks}xi32>)"#
    )
}

/// A call on a scalar that is made for its effect.
fn effect(name: &str, operand: &str) -> String {
    let call = call(name, operand, "tensor<f32>", 1);
    format!(
        r#"{call}
           %{name}_status = stablehlo.reshape %{name}_failed : (tensor<1xi32>) -> tensor<i32>
           %{name}_fine = stablehlo.compare EQ, %{name}_status, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
           "cwise.check"(%{name}_fine) {{message = "a call failed"}} : (tensor<i1>) -> ()"#
    )
}

/// Counts down from `x` in steps of 2 until it meets 0, and reports the numbers below 5 on the way.
fn countdown() -> String {
    let [first, second, inner, last] =
        [("a", "x"), ("b", "x"), ("c", "n"), ("d", "five")].map(|(name, operand)| effect(name, operand));
    format!(
        r#"func.func @main(%x: tensor<f32>) -> tensor<f32> {{
          %zero = stablehlo.constant dense<0> : tensor<i32>
          %end = stablehlo.constant dense<0.0> : tensor<f32>
          %two = stablehlo.constant dense<2.0> : tensor<f32>
          %five = stablehlo.constant dense<5.0> : tensor<f32>
          {first}
          {second}
          %rest = stablehlo.while(%n = %x) : tensor<f32> cond {{
            %goes_on = stablehlo.compare NE, %n, %end : (tensor<f32>, tensor<f32>) -> tensor<i1>
            stablehlo.return %goes_on : tensor<i1>
          }} do {{
            %is_small = stablehlo.compare LT, %n, %five : (tensor<f32>, tensor<f32>) -> tensor<i1>
            "stablehlo.if"(%is_small) ({{
              {inner}
              stablehlo.return
            }}, {{
              stablehlo.return
            }}) : (tensor<i1>) -> ()
            %next = stablehlo.subtract %n, %two : tensor<f32>
            stablehlo.return %next : tensor<f32>
          }}
          {last}
          return %x : tensor<f32>
        }}"#
    )
}

#[test]
fn calls_keep_their_order_and_the_first_failure_ends_the_run() {
    let (mut session, log) = compile(&countdown(), 1).unwrap();
    let mut run = |x: f32| {
        let outcome = session.run(&[Tensor::from_f32(&[], &[x]).unwrap()]);
        (outcome.err().map(|error| error.0.message.clone()), std::mem::take(&mut *log.lock().unwrap()))
    };
    // This loop never meets 0.
    assert_eq!(run(7.0), (Some("it is negative".into()), vec![7.0, 7.0, 3.0, 1.0, -1.0]));
    assert!(run(f32::NAN).0.is_some_and(|message| message.contains("internal error")));
    assert_eq!(run(8.0), (None, vec![8.0, 8.0, 4.0, 2.0, 5.0]));
}

fn in_tasks(tasks: usize) -> String {
    let ty = "tensor<12x2xf32>";
    format!("func.func @main(%x: {ty}) -> {ty} {{ {} return %y : {ty} }}", call("y", "x", ty, tasks))
}

#[test]
fn each_task_has_its_own_part() {
    let numbers = |factor: f32| Vec::from_iter((0..24).map(|number| factor * number as f32));
    for threads in [1, 3] {
        let (mut session, log) = compile(&in_tasks(12), threads).unwrap();
        let outputs = session.run(&[Tensor::from_f32(&[12, 2], &numbers(1.0)).unwrap()]).unwrap();
        assert_eq!(outputs[0].bytes(), Tensor::from_f32(&[12, 2], &numbers(2.0)).unwrap().bytes());
        assert_eq!(log.lock().unwrap().len(), 24);
    }
}

#[test]
fn a_call_that_cannot_be_made_is_refused() {
    let refusal = |text: &str| compile(text, 1).err().unwrap().to_string();
    assert!(refusal(&in_tasks(5)).contains("cwise.host_call"));
    assert!(refusal(&in_tasks(1).replace("double", "triple")).contains("no host function \"triple\""));
    let model = cwise::load_bytes(in_tasks(1)).unwrap();
    let error = model.compile_object("model", Target::X86_64Linux, &Options::default()).err().unwrap();
    assert!(error.to_string().contains("an object cannot call"), "{error}");
}
