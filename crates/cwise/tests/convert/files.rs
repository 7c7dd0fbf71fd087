//! `to_tflite` and `to_stablehlo`.

use crate::{DIGITS, assert_agree, bytes, converted, evaluate, operators, parse, random_inputs, reread};
use cwise::{ConvertOptions, DType, Options, Tensor, internal};
use cwise_ir::{Bytes, text};
use cwise_tflite::{Extras, Part};

/// Each module in `crates/convert/tests/files` lists the operators of its file after `// OPS:`, and text that the file
/// has when it is printed after `// HAS:`. Its results may move by what follows `// ERROR:`.
#[test]
fn modules_become_the_operators_that_they_list() {
    let mut count = 0;
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../convert/tests/files")).unwrap() {
        for module in std::fs::read_to_string(file.unwrap().path()).unwrap().split("// -----") {
            let stated = |key: &'static str| module.lines().filter_map(move |line| line.strip_prefix(key));
            println!("{module}");
            let (model, file) = (parse(module), converted(&parse(module)));
            let printed = text::print(internal::graph(&file), internal::all_ops());
            assert_eq!(Some(&*operators(&file)), stated("// OPS: ").next(), "{printed}");
            stated("// HAS: ").for_each(|part| assert!(printed.contains(part), "{printed}"));
            assert_agree(
                &model,
                &file,
                stated("// ERROR: ").next().map_or(0.0, |error| error.parse().unwrap()),
            );
            assert_eq!(operators(&converted(&file)), operators(&file));
            count += 1;
        }
    }
    assert!(count > 10);
}

#[test]
fn a_file_survives_both_formats() {
    let model = cwise::load(DIGITS).unwrap();
    let text = reread(&model.to_stablehlo(&ConvertOptions::default()).unwrap());
    assert_eq!(operators(&text), "");
    for file in [converted(&model), converted(&text)] {
        assert_eq!(operators(&file), operators(&model));
        assert_eq!(file.inputs(None).unwrap()[0].name, model.inputs(None).unwrap()[0].name);
        assert_agree(&model, &file, 0.0);
    }
}

#[test]
fn constants_can_lie_past_the_flatbuffer() {
    let model = cwise::load(DIGITS).unwrap();
    let part = Part { graph: internal::graph(&model).clone(), suggested: Default::default() };
    let (extras, mut bytes) = (Extras { has_outside_buffers: true, ..Extras::default() }, vec![]);
    cwise_tflite::write(&[part], &extras).unwrap().write(&mut bytes).unwrap();
    let mark = bytes.windows(19).position(|window| window == b"outside flatbuffers").unwrap();
    assert!(mark < bytes.len() / 2, "a buffer of the flatbuffer lies past the weights");
    assert_agree(&model, &internal::read(Bytes::new(bytes)).unwrap(), 0.0);
}

#[test]
fn each_public_function_is_a_signature() {
    let function = |name: &str, op: &str| {
        format!(
            "func.func @{name}(%x: tensor<2xf32>) -> tensor<2xf32> {{
               %y = stablehlo.{op} %x : tensor<2xf32>
               return %y : tensor<2xf32>
             }}\n"
        )
    };
    let model = parse(&(function("size", "abs") + &function("flip", "negate")));
    let file = converted(&model);
    assert_eq!(cwise_optimize::entries(internal::graph(&file)), ["size", "flip"]);
    let mut options = ConvertOptions::default();
    options.entry = Some("flip".into());
    for source in [&model, &file] {
        assert_eq!(operators(&reread(&source.to_tflite(&options).unwrap())), "neg");
    }
}

#[test]
fn all_that_cannot_be_expressed_is_listed_at_once() {
    let model = parse(
        "func.func @main(%x: tensor<2xf64>, %n: tensor<2xi32>) -> (tensor<2xf64>, tensor<2xi32>) {
           %0 = stablehlo.tanh %x : tensor<2xf64>
           %1 = stablehlo.custom_call @mystery(%n) : (tensor<2xi32>) -> tensor<2xi32>
           return %0, %1 : tensor<2xf64>, tensor<2xi32>
         }",
    );
    let error = model.to_tflite(&ConvertOptions::default()).err().unwrap().to_string();
    assert!(error.contains("tanh on f64") && error.contains("@mystery"), "{error}");
}

#[test]
fn special_functions_are_written_in_f32() {
    let model = parse(
        "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
           %0 = stablehlo.exponential %x : tensor<4xf32>
           %1 = chlo.digamma %0 : tensor<4xf32> -> tensor<4xf32>
           return %1 : tensor<4xf32>
         }",
    );
    assert_agree(&model, &converted(&model), 0.0);
}

#[test]
fn a_model_that_takes_unsigned_integers_computes_in_them() {
    let model = parse(
        r#"!x = tensor<1x2x!quant.uniform<u8:f32, 0.5:128>>
           !w = tensor<2x2x!quant.uniform<u4:f32, 0.25:8>>
           func.func @main(%x: !x) -> !x {
             %w = arith.constant dense<[[0.5, -1.0], [1.5, 0.5]]> : tensor<2x2xf32>
             %b = arith.constant dense<1.0> : tensor<2xf32>
             %0 = "tfl.dequantize"(%x) : (!x) -> tensor<1x2xf32>
             %1 = "tfl.quantize"(%w) : (tensor<2x2xf32>) -> !w
             %2 = "tfl.dequantize"(%1) : (!w) -> tensor<2x2xf32>
             %3 = "tfl.fully_connected"(%0, %2, %b) : (tensor<1x2xf32>, tensor<2x2xf32>, tensor<2xf32>) -> tensor<1x2xf32>
             %4 = "tfl.quantize"(%3) : (tensor<1x2xf32>) -> !x
             return %4 : !x
           }"#,
    );
    let (file, input) = (converted(&model), Tensor::from_bytes(DType::U8, &[1, 2], &[132, 124]).unwrap());
    assert_eq!(operators(&file), "fully_connected");
    let outputs = file.compile(&Options::default()).unwrap().session().unwrap().run(&[input]).unwrap();
    assert_eq!(outputs[0].bytes(), [136, 134]);
}

#[test]
fn attention_is_a_composite_on_request() {
    let (heads, mask) = ("tensor<1x3x2x4xf32>", "tensor<1x1x3x3xf32>");
    let model = parse(&format!(
        r#"func.func @main(%q: {heads}, %k: {heads}, %v: {heads}, %mask: {mask}) -> {heads} {{
             %y = "cwise.attention"(%q, %k, %v, %mask) {{scale = 0.125 : f32}} : ({heads}, {heads}, {heads}, {mask}) -> {heads}
             return %y : {heads}
           }}"#
    ));
    for is_wrapped in [false, true] {
        let mut options = ConvertOptions::default();
        options.attention_composite = is_wrapped;
        let file = model.to_tflite(&options).unwrap();
        let is_named = bytes(&file).windows(33).any(|window| window == b"odml.scaled_dot_product_attention");
        let names = operators(&reread(&file));
        assert_eq!((is_named, names.starts_with("composite ")), (is_wrapped, is_wrapped), "{names}");
        assert!(names.contains("softmax"), "{names}");
        assert_agree(&model, &reread(&file), 0.0);
    }
}

#[test]
fn a_batch_that_cannot_stay_open_is_fixed_with_a_note() {
    let model = parse(
        "func.func @main(%x: tensor<?x3xf32>) -> tensor<f32> {
           %0 = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?x3xf32>) -> tensor<i32>
           %1 = stablehlo.convert %0 : (tensor<i32>) -> tensor<f32>
           %2 = stablehlo.sqrt %1 : tensor<f32>
           return %2 : tensor<f32>
         }",
    );
    let file = model.to_tflite(&ConvertOptions::default()).unwrap();
    assert!(file.notes()[0].contains("--shape"));
    let file = reread(&file);
    assert_eq!(file.inputs(None).unwrap()[0].shape, [Some(1), Some(3)]);
    assert_eq!(evaluate(&file, &random_inputs(&file, 1, &mut fastrand::Rng::with_seed(0))), [1.0]);
}

/// Rules for layers run in one table with every dialect's lowerings, which would call the wrong function. One is meant to.
#[test]
fn the_rules_redefine_no_function_by_accident() {
    let defined =
        internal::all_ops().forms().filter(|form| form.head()[0] == "def" && form.head()[1] != "in-f64");
    let defined = Vec::from_iter(defined.map(|form| format!("(def ({} ", form.head()[1])));
    assert!(defined.contains(&"(def (horner ".into()));
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../convert/src/rules")).unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        assert_eq!(defined.iter().find(|start| text.contains(*start)), None);
    }
}
