//! Models as WebAssembly, called from Node.

use super::{Folder, ODD_NAMES, TOTAL, has, model};
use cwise::{Options, Target};

/// What a script prints that has `load`, and `fails`, which prints a call's error.
fn in_node(text: &str, name: &str, script: &str) -> Option<String> {
    let folder = Folder::new();
    folder.compile(&model(text), name, Target::Wasm32, &Options::default());
    folder.write(
        "main.mjs",
        format!(
            "const load = (await import('./' + encodeURIComponent({name:?}) + '.mjs')).default;
            const fails = (call) => {{ try {{ call() }} catch (error) {{ console.log(String(error)) }} }};
            {script}"
        ),
    );
    has("node").then(|| folder.prints("node main.mjs"))
}

#[test]
fn each_model_keeps_its_own_state_and_results_stay_as_they_are() {
    let script = "const [a, b, x] = [await load(), await load(), Float32Array.of(1, 2, 3)];
        const results = [a.run(x), a.run(x), b.run(x), (a.reset(), a.run(x))];
        console.log(results.join(' '), results[0][1].constructor.name);";
    if let Some(printed) = in_node(TOTAL, "50% #1 model", script) {
        assert_eq!(printed, "10,20,30,1 11,22,33,2 10,20,30,1 10,20,30,1 Int8Array\n");
    }
}

#[test]
fn a_wrong_input_is_an_exception_that_names_it() {
    let script = "const model = await load(), [q, yes] = [Int8Array.of(5), Uint8Array.of(1)];
        console.log(JSON.stringify(model.inputs[0]));
        fails(() => model.run(q));
        fails(() => model.run(q, [1], yes));
        fails(() => model.run(q, undefined, yes));
        fails(() => model.run(q, Uint8Array.of(1, 0), yes));
        fails(() => model.run(q, Uint8Array.of(2), yes));
        console.log(model.run(q, Uint8ClampedArray.of(0), yes).join());";
    let wanted = [
        r#"{"name":"*/ \"); ??/\n#error é\\","dtype":"i8","shape":[],"length":1,"quantization":{"scales":[0.5],"zeroPoints":[-3],"axis":null}}"#,
        "TypeError: the model takes 3 input(s), but got 1",
        "TypeError: input 1 (int) must be a Uint8Array, but is Array",
        "TypeError: input 1 (int) must be a Uint8Array, but is undefined",
        "RangeError: input 1 (int) must have 1 elements, for [], but has 2",
        "RangeError: input 1 (int) holds booleans, which must be 0 or 1",
        "5,1",
    ];
    if let Some(printed) = in_node(ODD_NAMES, "odd", script) {
        assert_eq!(Vec::from_iter(printed.lines()), wanted);
    }
}

#[test]
fn a_failed_check_is_an_exception_and_the_model_goes_on() {
    let text = r#"func.func @main(%x: tensor<i1>) -> tensor<i1> {
      "cwise.check"(%x) {message = "it is </script> false"} : (tensor<i1>) -> ()
      return %x : tensor<i1>
    }"#;
    let script = "const model = await load();
        fails(() => model.run(Uint8Array.of(0)));
        console.log(model.run(Uint8Array.of(1)).join());";
    if let Some(printed) = in_node(text, "checked", script) {
        assert!(printed.starts_with("Error: ") && printed.contains("it is </script> false"), "{printed}");
        assert!(printed.ends_with("\n1\n"), "{printed}");
    }
}

#[test]
fn weights_that_were_f16_are_downloaded_so() {
    let (rows, matrix) = ("tensor<64x128xf32>", "tensor<128x128xf16>");
    let digits = String::from_iter((0..128 * 128).map(|at| format!("{:02x}3c", at % 251)));
    let text = format!(
        "func.func @main(%x: {rows}) -> {rows} {{
          %h = stablehlo.constant dense<\"0x{digits}\"> : {matrix}
          %w = stablehlo.convert %h : ({matrix}) -> tensor<128x128xf32>
          %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : ({rows}, tensor<128x128xf32>) -> {rows}
          return %y : {rows}
        }}"
    );
    let object = model(&text).compile_object("m", Target::Wasm32, &Options::default()).unwrap();
    assert!(object.bytes().len() < 3 * 128 * 128, "{}", object.bytes().len());
    let script = "const [y] = (await load()).run(new Float32Array(64 * 128).map((_, at) => at == 1));
        console.log(y[2]);";
    if let Some(printed) = in_node(&text, "halves", script) {
        assert_eq!(printed.trim().parse(), Ok(1.0 + 130.0 / 1024.0));
    }
}

#[test]
fn a_script_refuses_the_module_of_another_model() {
    let folder = Folder::new();
    folder.compile(&model(TOTAL), "total", Target::Wasm32, &Options::default());
    folder.compile(&model(ODD_NAMES), "odd", Target::Wasm32, &Options::default());
    folder.write("main.mjs", "import load from './total.mjs'; await load();");
    if has("node") {
        let (_, errors) =
            folder.exits(1, "node main.mjs && cp odd.wasm total.wasm && echo swapped >&2 && node main.mjs");
        assert!(
            errors.starts_with("swapped") && errors.contains("Error: the .wasm file is not from"),
            "{errors}"
        );
    }
}
