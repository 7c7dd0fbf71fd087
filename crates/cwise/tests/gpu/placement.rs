//! Decisions for a described GPU, on a machine that seems to have none.

use crate::{BIG, FAST, Folder, function};
use serde_json::Value;

/// Each part as its device, its ops, and how many tensors go to the GPU and come back.
fn outline(placement: &Value) -> Vec<String> {
    let part = |part: &Value| {
        let ops = part["ops"].as_array().unwrap().iter();
        let ops = Vec::from_iter(ops.map(|op| op["op"].as_str().unwrap().trim_start_matches("stablehlo.")));
        let [up, down] = ["uploads", "downloads"].map(|key| part[key].as_array().unwrap().len());
        let crossing = if part["device"] == "gpu" { format!(" {up} up {down} down") } else { String::new() };
        format!("{}{crossing}: {}", part["device"].as_str().unwrap(), ops.join(" "))
    };
    placement["parts"].as_array().unwrap().iter().map(part).collect()
}

fn placed(device: &str, ty: &str, body: &str) -> Vec<String> {
    outline(&Folder::new(&function(ty, body)).placement(device))
}

const LAYER: &str = "%a = stablehlo.dot_general %x, %w, DOT\n%y = stablehlo.tanh %a : T";

#[test]
fn a_large_model_moves_and_a_tiny_one_stays() {
    assert_eq!(placed("auto", BIG, LAYER), ["gpu 2 up 1 down: dot_general tanh"]);
    assert_eq!(placed("auto", "tensor<16x16xf32>", LAYER), ["cpu: dot_general tanh"]);
    assert_eq!(placed("gpu", "tensor<16x16xf32>", LAYER), ["gpu 2 up 1 down: dot_general tanh"]);
    // Large, but with less to do than to carry.
    assert_eq!(placed("auto", "tensor<4096x4096xf32>", "%y = stablehlo.add %x, %w : T"), ["cpu: add"]);
}

#[test]
fn a_slow_gpu_gets_nothing() {
    let folder = Folder::new(&function(BIG, LAYER));
    folder.write("gpu.json", &FAST.replace("10000", "150"));
    assert_eq!(outline(&folder.placement("auto")), ["cpu: dot_general tanh"]);
}

#[test]
fn an_unsupported_op_in_the_middle_costs_one_trip() {
    // The weights and `%a` stay on the GPU meanwhile, and the negation is not worth a second trip.
    let body = "%a = stablehlo.dot_general %x, %w, DOT
        %b = stablehlo.cbrt %a : T
        %c = stablehlo.negate %b : T
        %d = stablehlo.cbrt %c : T
        %e = stablehlo.dot_general %d, %w, DOT
        %y = stablehlo.add %e, %a : T";
    let parts = ["gpu 2 up 1 down: dot_general", "cpu: cbrt negate cbrt", "gpu 1 up 1 down: dot_general add"];
    assert_eq!(placed("auto", BIG, body), parts);
    assert_eq!(placed("gpu", BIG, body).len(), 5);
}

#[test]
fn branches_share_their_submissions() {
    let body = "%a = stablehlo.dot_general %x, %w, DOT
        %b = stablehlo.cbrt %a : T
        %c = stablehlo.dot_general %w, %x, DOT
        %d = stablehlo.cbrt %c : T
        %y = stablehlo.dot_general %b, %d, DOT";
    let parts =
        ["gpu 2 up 2 down: dot_general dot_general", "cpu: cbrt cbrt", "gpu 2 up 1 down: dot_general"];
    assert_eq!(placed("auto", BIG, body), parts);
}

#[test]
fn auto_honours_the_device_attribute_through_lowering() {
    let body = r#"%a = "tf.MatMul"(%x, %w) {device = "/job:a/device:CPU:0"} : (T, T) -> T
        %y = "tf.Sin"(%a) {device = "/device:GPU:0"} : (T) -> T"#;
    assert_eq!(placed("auto", BIG, body), ["cpu: dot_general", "gpu 1 up 1 down: sine"]);
    assert_eq!(placed("gpu", BIG, body), ["gpu 2 up 1 down: dot_general sine"]);

    let ty = "tensor<2xf32>";
    let callee = function(ty, "%y = stablehlo.add %x, %w : T").replace("@main", "private @sum");
    let caller = function(ty, r#"%y = func.call @sum(%x, %w) {device = "GPU"} : (T, T) -> T"#);
    assert_eq!(outline(&Folder::new(&(caller + &callee)).placement("auto")), ["gpu 2 up 1 down: add"]);
}

#[test]
fn a_rewrite_keeps_a_table_with_wide_indices_on_the_gpu() {
    let model = "func.func @main(%x: tensor<512x512xf32>, %i: tensor<i64>) -> tensor<512x512xf32> {
        %a = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0] : (T, T) -> T
        %b = stablehlo.dynamic_slice %a, %i, %i, sizes = [1, 1] : (T, tensor<i64>, tensor<i64>) -> tensor<1x1xf32>
        %c = stablehlo.dynamic_update_slice %a, %b, %i, %i : (T, tensor<1x1xf32>, tensor<i64>, tensor<i64>) -> T
        %y = stablehlo.dot_general %c, %c, contracting_dims = [1] x [0] : (T, T) -> T
        return %y : T
    }";
    let placement = Folder::new(&model.replace('T', BIG)).placement("auto");
    let chosen = placement["alternatives"].as_array().unwrap().iter().find(|way| way["chosen"] == true);
    assert_eq!(chosen.unwrap()["name"], "on the GPU, rewritten");
    let parts = outline(&placement);
    assert!(
        parts.len() == 2 && parts[1].ends_with("dot_general dynamic_slice dynamic_update_slice dot_general")
    );
}

#[test]
fn info_says_why_an_op_stays_behind() {
    let why = |ty: &str, body: &str| {
        Folder::new(&function(ty, body)).exits(0, "info model.mlir --device gpu --device-file gpu.json").0
    };
    let add = "%y = stablehlo.add %x, %w : T";
    assert!(why("tensor<4xf64>", add).contains("stablehlo.add at line 2  the GPU lacks f64"));
    assert!(why("tensor<4xbf16>", add).contains("the GPU lacks bf16"));
    assert!(why("tensor<8192x8192xf32>", add).contains("too large for the GPU's buffers"));
    assert!(why(BIG, LAYER).contains("1 kernel, 2097152 bytes in and 1048576 out"));
}

#[test]
fn a_faulty_description_is_refused_with_its_cause() {
    let folder = Folder::new(&function(BIG, LAYER));
    for (right, wrong, cause) in [
        ("\"version\": 1", "\"version\": 2", "reads version 1"),
        ("\"kernel_us\": 5,", "", "\"kernel_us\" is missing"),
        ("\"bindings\"", "\"binding\"", "no key called \"binding\""),
        ("\"bindings\": 8", "\"bindings\": 2", "from 4 on"),
        ("10000", "0", "above 0"),
        ("stablehlo.cbrt", "cbrt", "not a core op"),
        ("}", "", "line"),
    ] {
        folder.write("gpu.json", &FAST.replace(right, wrong));
        let (_, errors) = folder.exits(1, "info model.mlir --device --device-file gpu.json");
        assert!(errors.contains(cause) && errors.contains("gpu.json"), "{errors}");
    }
    folder.write("gpu.json", &format!("\u{feff}{}", FAST.replace('\n', "\r\n")));
    assert_eq!(folder.placement("auto")["gpu"]["name"], "a fast GPU");
}

#[test]
fn without_a_gpu_only_asking_for_one_fails() {
    let folder = Folder::new(&function("tensor<8x8xf32>", LAYER));
    assert!(folder.exits(1, "run model.mlir --device gpu").1.contains("--device cpu"));
    assert!(folder.exits(1, "run model.mlir --device gpu --strict").1.contains("--strict"));
    let (on_cpu, log) = folder.exits(0, "run model.mlir -v");
    assert!(!log.contains("GPU"), "{log}");
    assert_eq!(folder.exits(0, "run model.mlir --device auto").0, on_cpu);
    assert!(folder.exits(0, "info model.mlir --device").0.contains("all on the CPU, because"));
}
