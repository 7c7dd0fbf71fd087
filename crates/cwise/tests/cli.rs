//! The command line, as users meet it.
#![cfg(feature = "cli")]

#[path = "../../tflite/tests/writer/mod.rs"]
mod writer;

use std::io::Write;
use std::process::Command;

const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits.tflite");
const SEVEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/seven.png");

const ADD: &str = "func.func @main(%x: tensor<?x3xf32>, %n: tensor<i8>) -> (tensor<?x3xf32>, tensor<i8>) {
  %0 = stablehlo.add %x, %x : tensor<?x3xf32>
  %1 = stablehlo.negate %n : tensor<i8>
  return %0, %1 : tensor<?x3xf32>, tensor<i8>
}";

/// A folder to run in, which holds `add.mlir`.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        folder.write("add.mlir", ADD);
        folder
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), content).unwrap();
    }

    /// Runs the words of `line`, in which `DIGITS` and `SEVEN` are the example's files.
    #[track_caller]
    fn exits(&self, code: i32, line: &str) -> (String, String) {
        let words = line.split(' ').map(|word| word.replace("DIGITS", DIGITS).replace("SEVEN", SEVEN));
        let done =
            Command::new(env!("CARGO_BIN_EXE_cwise")).args(words).current_dir(&self.0).output().unwrap();
        let [out, errors] = [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(done.status.code(), Some(code), "{out}{errors}");
        (out, errors)
    }

    #[track_caller]
    fn prints(&self, line: &str, expected: &[&str]) {
        let (out, _) = self.exits(0, line);
        assert!(expected.iter().all(|part| out.contains(part)), "{out}");
    }

    #[track_caller]
    fn refuses(&self, line: &str, expected: &[&str]) {
        let (_, errors) = self.exits(1, line);
        assert_eq!(errors.matches("error:").count(), 1, "{errors}");
        assert!(expected.iter().all(|part| errors.contains(part)), "{errors}");
    }
}

fn npy(descr: &str, is_fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if is_fortran { "True" } else { "False" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn zip_archive(arrays: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(vec![]));
    let options =
        zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated);
    for (name, bytes) in arrays {
        zip.start_file(name, options).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn the_example_shows_a_seven() {
    let folder = Folder::new();
    folder.prints("run DIGITS --input SEVEN", &["largest at index 7"]);
    folder.write(
        "names.txt",
        "\u{feff}zero\r\none\r\ntwo\r\nthree\r\nfour\r\nfive\r\nsix\r\nseven\r\neight\r\nnine\r\n",
    );
    let (out, notes) = folder.exits(0, "run DIGITS --input SEVEN --labels names.txt --engine reference");
    assert!(out.lines().nth(2).unwrap().ends_with("7  seven"), "{out}");
    assert!(notes.contains("grey pixels scaled to 0..1"), "{notes}");
    folder.write("few.txt", "a\nb\n");
    folder.refuses("run DIGITS --labels few.txt", &["2 labels"]);
}

#[test]
fn arrays_are_read_as_users_save_them() {
    let folder = Folder::new();
    let columns: Vec<u8> = [1.0, 4.0, 2.0, 5.0, 3.0, 6.0].into_iter().flat_map(f64::to_be_bytes).collect();
    let (x, n) = (npy(">f8", true, "2, 3", &columns), npy("<i8", false, "", &5i64.to_le_bytes()));
    let expected = ["float32[2, 3]", "[2.000, 4.000, 6.000, 8.000, 10.00, 12.00]", "[-5]"];
    folder.write("x=é.NPY", &x);
    folder.write("in.npz", zip_archive(&[("arr_1.npy", &n), ("arr_0.npy", &x)]));
    folder.prints("run add.mlir --input arr_1=5 --input x=é.NPY", &expected);
    folder.prints("run add.mlir --inputs in.npz", &expected);
    folder.prints("run add.mlir --input [[1,2,3],[4,5,6]] --input 5", &expected);
    folder.prints("run add.mlir --shape 2x3 --input 1,2,3,4,5,6 --input 5", &expected);
    folder.write("short.npy", &x[..x.len() - 1]);
    folder.write("big.npy", npy("<i8", false, "", &128i64.to_le_bytes()));
    folder.refuses("run add.mlir --input short.npy --input 5", &["cut short"]);
    folder.refuses("run add.mlir --input 1 --input big.npy", &["128 does not fit in int8"]);
    folder.refuses("run add.mlir --input 1 --input 0.5", &["0.5 is not a value of int8"]);
    folder.refuses("run add.mlir --input [[1,2,3],[4]] --input 5", &["rectangular"]);
    folder.refuses("run add.mlir --input 1", &["input 1", "is not given"]);
    folder.refuses("run add.mlir --input y=1", &["no input named \"y\""]);
}

#[test]
fn arguments_go_by_the_names_in_their_locations() {
    let folder = Folder::new();
    folder.write("named.mlir", ADD.replace("%n: tensor<i8>", "%n: tensor<i8> loc(\"count\")"));
    folder.prints("run named.mlir --input count=7 --input 0", &["[-7]"]);
}

#[test]
fn a_file_of_another_kind_is_called_that() {
    let folder = Folder::new();
    folder.write("model.mlirbc", b"ML\xefR\x0d");
    folder.refuses("run model.mlirbc", &["MLIR bytecode"]);
    folder.refuses("run SEVEN", &["neither a known kind of model"]);
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(vec![], flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_model_is_taken_out_of_its_archive() {
    let folder = Folder::new();
    let digits = std::fs::read(DIGITS).unwrap();
    let one = zip_archive(&[("labels.txt", b"a"), ("digits.tflite", &digits)]);
    folder.write("one.task", [b"\0\0", &one[..]].concat());
    folder.write("two.task", zip_archive(&[("inner.task", &one), ("models/b", &digits)]));
    folder.write("digits.tflite.gz", gzip(&digits));
    folder.exits(0, "run DIGITS --outputs want.npz");
    for model in ["one.task", "digits.tflite.gz", "two.task/models/b", "two.task/inner.task/digits.tflite"] {
        folder.exits(0, &format!("run {model} --expect want.npz"));
    }
    folder.prints("compile digits.tflite.gz", &["digits.o"]);
    folder.refuses("run two.task", &["inner.task, models/b", "`/inner.task`"]);
    folder.refuses("run one.task/other", &["no member other", "digits.tflite"]);
    folder.refuses("run two.task/models/b --outputs two.task", &["overwrite the model"]);
    assert_eq!(cwise::load_bytes(one).unwrap().inputs(None).unwrap().len(), 1);
}

#[test]
fn what_unpacks_without_end_or_in_part_is_refused() {
    let folder = Folder::new();
    folder.write("large.gz", gzip(&vec![0; 1 << 20]).repeat(300));
    folder.refuses("run large.gz", &["more than"]);
    folder.write("deep.gz", (0..5).fold(ADD.into(), |bytes: Vec<u8>, _| gzip(&bytes)));
    folder.refuses("run deep.gz", &["within each other"]);
    folder.write("short.gz", &gzip(ADD.as_bytes())[..40]);
    folder.refuses("run short.gz", &["cannot unpack"]);
}

#[test]
fn a_model_of_another_framework_is_named_with_the_way_to_export_it() {
    let folder = Folder::new();
    let tar = [&[b'a'; 257][..], b"ustar\0"].concat();
    let index = include_bytes!("tensorflow/counter/variables/variables.index");
    for (bytes, words) in [
        (&b"\x14\0\0\0ORTM"[..], ["ONNX Runtime", ".onnx"]),
        (b"\x89HDF\r\n\x1a\n", ["HDF5", ".export("]),
        (&zip_archive(&[("config.json", b"{}"), ("model.weights.h5", b"")]), ["Keras model,", "load_model"]),
        (&zip_archive(&[("net/data.pkl", b"")]), ["PyTorch", "torch.onnx.export"]),
        (b"\x08\0\0\0\0\0\0\0{\"a\":{}}", ["safetensors", "torch.onnx.export"]),
        (b"GGUF\x03\0\0\0", ["GGUF", "torch.onnx.export"]),
        (index, ["checkpoint", "tf.saved_model.save"]),
        (&gzip(&tar), ["tar archive", "tar -xf"]),
    ] {
        folder.write("model", bytes);
        folder.refuses("run model", &words);
    }
    std::fs::create_dir(folder.0.path().join("saved")).unwrap();
    folder.write("saved/ckpt-1.index", index);
    for path in ["saved", "saved/ckpt-1"] {
        folder.refuses(&format!("info {path}"), &["checkpoint"]);
    }
    folder.refuses("info .", &["such as ./add.mlir"]);
}

#[test]
fn compile_takes_an_open_batch_as_one_and_no_other_size() {
    let folder = Folder::new();
    let (_, notes) = folder.exits(0, "compile add.mlir");
    assert!(notes.contains("input 0") && notes.contains("[1, 3]"), "{notes}");
    folder.write("two.mlir", ADD.replace("<i8>", "<?xi8>"));
    let (_, notes) = folder.exits(0, "compile two.mlir --shape 5x3");
    assert!(notes.contains("input 1") && notes.contains("[5]"), "{notes}");
    folder.write("wide.mlir", ADD.replace("?x3", "?x?"));
    folder.refuses("compile wide.mlir", &["\"arr_0\" has an open size", "--shape arr_0="]);
    let model = cwise::load_bytes(ADD).unwrap();
    assert_eq!(model.compile(&Default::default()).unwrap().inputs()[0].shape, [Some(1), Some(3)]);
}

#[test]
fn an_inverse_keeps_its_open_batch_in_a_tflite_file() {
    let folder = Folder::new();
    let text = r#"func.func @main(%a: tensor<?x2x2xf32>) -> (tensor<?x2x2xf32>, tensor<?xf32>) {
      %0 = "tf.MatrixInverse"(%a) : (tensor<?x2x2xf32>) -> tensor<?x2x2xf32>
      %1 = "tf.MatrixDeterminant"(%a) : (tensor<?x2x2xf32>) -> tensor<?xf32>
      return %0, %1 : tensor<?x2x2xf32>, tensor<?xf32>
    }"#;
    folder.write("inverse.mlir", text);
    let input = "--shape 2x2x2 --input [[[0,2],[4,1]],[[3,1],[1,2]]]";
    folder.exits(0, &format!("run inverse.mlir {input} --outputs want.npz"));
    folder.exits(0, "convert inverse.mlir -o inverse.tflite");
    folder.exits(0, &format!("run inverse.tflite {input} --expect want.npz"));
}

#[test]
fn branches_between_blocks_are_refused_as_such() {
    let folder = Folder::new();
    for branch in ["cf.br ^next", "\"cf.br\"()[^next] : () -> ()"] {
        folder.write("blocks.mlir", ADD.replace("  return", &format!("  {branch}\n^next:\n  return")));
        folder.refuses("run blocks.mlir", &["branches between blocks", "blocks.mlir:4"]);
    }
}

#[test]
fn select_and_scatter_may_leave_out_a_window_of_ones() {
    let folder = Folder::new();
    let text = r#"func.func @main(%x: tensor<4xf32>, %dy: tensor<2xf32>) -> tensor<4xf32> {
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %0 = "stablehlo.select_and_scatter"(%x, %dy, %zero) <{window_strides = array<i64: 2>}> ({
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %stays = stablehlo.compare GE, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
        stablehlo.return %stays : tensor<i1>
      }, {
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %sum = stablehlo.add %a, %b : tensor<f32>
        stablehlo.return %sum : tensor<f32>
      }) : (tensor<4xf32>, tensor<2xf32>, tensor<f32>) -> tensor<4xf32>
      return %0 : tensor<4xf32>
    }"#;
    folder.write("pool.mlir", text);
    folder.prints("run pool.mlir --input 1,2,3,4 --input 5,6", &["[5.000, 0, 6.000, 0]"]);
}

#[test]
fn saved_outputs_can_be_expected() {
    let folder = Folder::new();
    folder.exits(0, "run add.mlir --input 1,2,nan --input -3 --outputs want.npz");
    folder.exits(0, "run add.mlir --input 1,2.0001,nan --input -3 --expect want.npz");
    folder.refuses("run add.mlir --input 1,2.5,nan --input -3 --expect want.npz", &["5.0 at [0, 1]", "4.0"]);
    folder.refuses("run add.mlir --input 1,2,nan --input -4 --expect want.npz", &["output 1"]);
    folder.exits(0, "run add.mlir --input 1,2.5,nan --input -4 --expect want.npz --atol 1");
}

#[test]
fn a_truncated_file_gets_one_error_and_leaves_no_output() {
    let folder = Folder::new();
    folder.write("cut.tflite", &std::fs::read(DIGITS).unwrap()[..9000]);
    folder.write("cut.mlir", &ADD[..110]);
    folder.refuses("run cut.tflite --outputs out.npz", &["cut short"]);
    folder.refuses("run cut.mlir --outputs out.npz", &["cut.mlir:2:", "the file ends"]);
    assert_eq!(std::fs::read_dir(&folder.0).unwrap().count(), 3);
}

#[test]
fn a_wrong_shape_names_both_shapes() {
    Folder::new().refuses("run add.mlir --input [[1,2]] --input 0", &["input 0", "[1, 2]", "[?, 3]"]);
}

#[test]
fn all_unsupported_ops_are_named_at_once() {
    let folder = Folder::new();
    let model = r#"func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %0 = "acme.first"(%x) : (tensor<2xf32>) -> tensor<2xf32>
      %1 = acme.second %0, mode = FAST : tensor<2xf32>
      %2 = stablehlo.custom_call @third(%1) : (tensor<2xf32>) -> tensor<2xf32>
      return %2 : tensor<2xf32>
    }"#;
    folder.write("odd.mlir", model);
    folder.refuses("run odd.mlir", &["acme.first", "acme.second", "third"]);
    folder.prints("info odd.mlir", &["acme.second"]);
}

#[test]
fn a_wrong_command_line_exits_with_2() {
    for line in
        ["run", "run add.mlir --threads 0", "opt add.mlir --pass nothing", "bench add.mlir --seconds nan"]
    {
        Folder::new().exits(2, line);
    }
}

#[test]
fn names_stay_text() {
    let folder = Folder::new();
    folder.write("odd.mlir", "func.func @main() { \"a.\\1B[2J\"() : () -> () loc(\"\\1B[2J\") return }");
    for (code, line) in [(1, "run odd.mlir"), (0, "info odd.mlir"), (0, "opt odd.mlir")] {
        let (out, errors) = folder.exits(code, line);
        let all = out + &errors;
        assert!(all.contains("[2J") && !all.contains('\x1b'), "{all}");
    }
}

#[test]
fn bench_and_info_write_json() {
    let json = |line| serde_json::from_str::<serde_json::Value>(&Folder::new().exits(0, line).0).unwrap();
    let bench = json("bench DIGITS --seconds 0.01 --by-op --json");
    Folder::new().exits(2, "bench DIGITS --by-op --engine reference");
    for key in ["compile_ms", "median_ms", "min_ms", "arena_bytes", "peak_gflops"] {
        assert!(bench[key].as_f64().unwrap() > 0.0, "{bench}");
    }
    assert!(bench["ops"].to_string().contains("conv2"), "{bench}");
    assert_eq!(json("info add.mlir --json")["inputs"][0]["shape"].to_string(), "[null,3]");
}

#[test]
fn opt_prints_the_flow_and_the_plan() {
    let folder = Folder::new();
    folder.prints("opt add.mlir --emit flow --shape 100x3", &["= add %0, %0 : f32[300]"]);
    folder.prints("opt add.mlir --emit plan --shape 100x3 --cpu power9", &["target: 4 lanes", "is output 0"]);
}

#[test]
fn the_listings_of_the_architecture_are_real() {
    let folder = Folder::new();
    folder.exits(
        0,
        "compile DIGITS --target x86_64-linux --cpu x86-64-v3 --threads 1 -o digits --dump-html page.html",
    );
    let page = std::fs::read_to_string(folder.0.path().join("page.html")).unwrap();
    let page = page.replace("&lt;", "<").replace("&gt;", ">");
    let blocks = include_str!("../../../ARCHITECTURE.md").split("```text\n").skip(1);
    let lines = Vec::from_iter(blocks.flat_map(|block| block.lines().take_while(|&line| line != "```")));
    assert!(!lines.is_empty());
    for line in lines {
        let has_all = |shown: &str| line.split("...").all(|part| shown.contains(part.trim()));
        assert!(page.lines().any(has_all), "{line}");
    }
}

#[test]
fn opt_treats_each_part_alone() {
    let folder = Folder::new();
    folder.write("two.mlir", format!("{ADD}\n// -----\n{}", ADD.replace("%0, %1", "%x, %1")));
    let (out, _) = folder.exits(0, "opt two.mlir --split-input-file --pass cse");
    assert_eq!((out.matches("stablehlo.add").count(), out.matches("stablehlo.negate").count()), (1, 2));
    folder.write("bad.mlir", format!("{ADD}\n// -----\n{}", ADD.replace("negate %n", "negate %m")));
    folder.refuses("opt bad.mlir --split-input-file", &["bad.mlir:9:"]);
}

#[test]
fn test_fails_when_one_expected_value_changes() {
    let source = "func.func @sum() {
      %x = stablehlo.constant dense<[1.0, 2.5]> : tensor<2xf32>
      %y = stablehlo.add %x, %x : tensor<2xf32>
      check.expect_almost_eq_const %y, dense<[2.0, 5.05]> : tensor<2xf32> {tolerance = 0.1 : f64}
      func.return
    }
    // -----
    func.func @main() {
      %x = stablehlo.constant dense<1.0> : tensor<f32>
      %y = stablehlo.negate %x : tensor<f32>
      %want = stablehlo.constant dense<0xBF800002> : tensor<f32>
      check.expect_close %y, %want, max_ulp_difference = 2 : tensor<f32>, tensor<f32>
      func.return
    }";
    let folder = Folder::new();
    folder.write("good.mlir", source);
    folder.write("far.mlir", source.replace("5.05", "5.2"));
    folder.write("ulp.mlir", source.replace("0xBF800002", "0xBF800003"));
    folder.write("skip.txt", "far.mlir  # on purpose");
    folder.prints("test good.mlir far.mlir --skip skip.txt --engine reference", &["1 passed, 0 failed"]);
    let (out, _) = folder.exits(1, "test good.mlir far.mlir ulp.mlir");
    assert!(out.contains("far.mlir:4:7: [1] is 5e0, not 5.1") && out.contains("ulp.mlir:12:7"), "{out}");
    assert!(out.ends_with("1 passed, 2 failed\n"), "{out}");
}

#[test]
fn the_self_checking_programs_pass_on_both_engines() {
    for engine in ["native", "reference"] {
        let programs = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");
        let done =
            Command::new(env!("CARGO_BIN_EXE_cwise")).args(["test", programs, "--engine", engine]).output();
        let out = String::from_utf8(done.unwrap().stdout).unwrap();
        assert!(out.ends_with(" passed, 0 failed\n") && !out.starts_with('0'), "{out}");
    }
}

#[test]
fn ops_lists_the_types_that_compile() {
    let (out, _) = Folder::new().exits(0, "ops stablehlo.popcnt");
    assert!(out.contains("popcnt") && out.contains(" i32 ") && !out.contains("f32"), "{out}");
}

/// Each of these texts holds programs that a test runs, and whose results it checks. `tensorflow/ops.rs` answers for `tf`, and
/// the Python package's `test_every_onnx_op.py` for `onnx`.
#[test]
fn ops_lists_only_what_a_test_executes() {
    let programs = [
        include_str!("programs/every_op.mlir"),
        include_str!("programs/plumbing.mlir"),
        include_str!("elementwise/chlo.rs"),
        include_str!("sessions.rs"),
        include_str!("replicas/main.rs"),
        include_str!("../../convert/tests/files/annotations.mlir"),
        include_str!("../../tflite/tests/ops.rs"),
        include_str!("../../tflite/tests/ops.txt"),
    ];
    let lines =
        programs.iter().flat_map(|text| text.lines()).filter(|line| !line.trim().starts_with(['/', '#']));
    let words = lines.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c)));
    let executed: std::collections::HashSet<&str> = words.collect();
    let is_own = |name: &&str| !name.starts_with("tf.") && !name.starts_with("onnx.");
    let listed = cwise_driver::supported_ops().map(|row| &*row.name).filter(is_own);
    assert_eq!(Vec::from_iter(listed.filter(|name| !executed.contains(name))), [""; 0]);
}

#[test]
fn convert_writes_both_formats() {
    let folder = Folder::new();
    for name in ["new/add.tflite", "new/add.mlir"] {
        folder.exits(0, &format!("convert add.mlir -o {name}"));
        folder.prints(&format!("run {name} --input [[1,2,3],[4,5,6]] --input 7"), &["12", "-7"]);
    }
    folder.exits(2, "convert add.mlir -o add.onnx");
}

#[test]
fn quantize_reads_pictures_and_warns_of_a_large_loss() {
    let folder = Folder::new();
    std::fs::create_dir_all(folder.0.path().join("data/7")).unwrap();
    folder.write("data/7/seven.PNG", std::fs::read(SEVEN).unwrap());
    folder.prints("quantize DIGITS --data data -o small.tflite", &["output error", "conv1", "on 1 sample."]);
    folder.prints("run small.tflite --input SEVEN", &["float32"]);
    folder.exits(2, "quantize DIGITS -o small.tflite");

    let model = r#"func.func @main(%x: tensor<1x2xf32>) -> tensor<1x1xf32> {
      %gains = stablehlo.constant dense<[[1000.0, 1.0]]> : tensor<1x2xf32>
      %0 = stablehlo.multiply %x, %gains : tensor<1x2xf32> loc("gain")
      %1 = stablehlo.slice %0 [0:1, 1:2] : (tensor<1x2xf32>) -> tensor<1x1xf32>
      return %1 : tensor<1x1xf32>
    }"#;
    folder.write("gain.mlir", model);
    folder.write(
        "rows.npy",
        npy("<f4", false, "2, 2", [1f32, 0.5, -1.0, 1.0].map(f32::to_le_bytes).as_flattened()),
    );
    let (_, notes) = folder.exits(0, "quantize gain.mlir --data rows.npy -o gain.tflite");
    assert!(notes.contains("kept in float") && !notes.contains("warning"), "{notes}");
    let (_, errors) = folder.exits(0, "quantize gain.mlir --data rows.npy --no-equalize -o gain.tflite");
    assert!(errors.contains("warning") && errors.contains("\"gain\""), "{errors}");
    let within = "quantize gain.mlir --data rows.npy --no-equalize --max-error 1% -o gain.tflite";
    assert_eq!(folder.exits(0, within).1, "");
}

#[test]
fn ops_refuses_an_unknown_name() {
    Folder::new().refuses("ops tfl.mystery", &["no op or dialect", "\"tfl.mystery\"", "stablehlo, tf, tfl"]);
}

/// A model that gives back one RGB pixel, with a scaling for it, and with a label file of this kind.
fn described_model(label_kind: i32) -> Vec<u8> {
    use writer::Field::{Absent, Table, Tables, Vector, Word};
    use writer::{F32, floats, text};
    let only = |fields| Tables(vec![Table(fields)]);
    let scaling = Table(vec![Vector(3, floats(&[8.0, 16.0, 28.0])), Vector(1, floats(&[2.0]))]);
    let input = only(vec![Absent, Absent, Absent, Absent, only(vec![Word(1), scaling])]);
    let output =
        only([vec![Absent; 6], vec![only(vec![text("names.txt"), Absent, Word(label_kind)])]].concat());
    let metadata = writer::file(
        "M001",
        vec![text("Colours"), Absent, Absent, only(vec![Absent, Absent, input, output])],
    );
    let mut model = writer::Model::default();
    let pixel = model.tensor("pixel", F32, &[1, 1, 1, 3], &[]);
    model.tensor("metadata", F32, &[], &metadata);
    model.metadata.push(Table(vec![text("TFLITE_METADATA"), Word(2)]));
    model.end_subgraph(&[pixel], &[pixel]);
    model.bytes()
}

#[test]
fn metadata_scales_pixels_and_names_classes() {
    let (folder, names) = (Folder::new(), zip_archive(&[("names.txt", b"red\r\ngreen\r\nblue\r\n")]));
    image::RgbImage::from_pixel(1, 1, [10, 20, 30].into()).save(folder.0.path().join("dot.png")).unwrap();
    folder.write("scores.tflite", [described_model(2), names.clone()].concat());
    let (out, notes) = folder.exits(0, "run scores.tflite --input dot.png");
    assert!(out.contains("[1.000, 2.000, 1.000]") && out.lines().nth(2).unwrap().ends_with("green"), "{out}");
    assert!(notes.contains("(pixel - [8.0, 16.0, 28.0]) / 2"), "{notes}");
    folder.exits(0, "convert scores.tflite -o again.tflite");
    assert_eq!(folder.exits(0, "run again.tflite --input dot.png"), (out, notes));
    folder.write("other.txt", "r\ng\nbleu");
    let line = "run scores.tflite --input dot.png --pixel-range 0,255 --labels other.txt";
    folder.prints(line, &["[10.00, 20.00, 30.00]", "bleu"]);
    folder.prints("info scores.tflite", &["Colours", "(pixel - [8.0", "3 labels: red, green, blue"]);
    folder.prints("info scores.tflite --json", &[r#""labels":[["red","green","blue"]]"#, r#""std":[2.0]"#]);

    folder.write("classes.tflite", [described_model(3), names].concat());
    folder.prints("run classes.tflite --input 2,0,3", &["as labels: blue, red, ?"]);
    folder.write("bare.tflite", described_model(2));
    let (out, notes) = folder.exits(0, "run bare.tflite --input dot.png");
    assert!(
        out.contains("largest at index 1") && notes.contains("without its file \"names.txt\""),
        "{out}{notes}"
    );
}

const SCALED: &[u8] = include_bytes!("exports/scaled.jaxexport");
const SHARDED: &[u8] = include_bytes!("exports/sharded.mlirbc");

#[test]
fn an_export_takes_its_original_arguments_and_checks_their_shapes() {
    let folder = Folder::new();
    folder.write("scaled.jaxexport", SCALED);
    folder.write("sharded.mlirbc", SHARDED);
    let line = "run scaled.jaxexport --input 1,2,3 --input 0,0 --input";
    folder.prints(&format!("{line} 2,2,2"), &["[2.000, 5.000, 8.000]"]);
    folder.refuses(&format!("{line} 2,2"), &["args[2].shape[0] (= 2)", "'n' (= 3)"]);
    folder.prints("run sharded.mlirbc --input 1,2,10,20", &["[12.00, 24.00, 21.00, 42.00]"]);
}

#[test]
fn damaged_bytecode_is_refused_without_a_panic() {
    let read = |bytes: Vec<u8>| cwise::load_bytes(bytes);
    assert!((4..SHARDED.len()).all(|length| read(SHARDED[..length].to_vec()).is_err()));
    let (mut rng, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for file in [SCALED, SHARDED] {
        for _ in 0..3000 {
            let mut bytes = file.to_vec();
            bytes[rng.usize(..file.len())] = rng.u8(..);
            let mut options = cwise::Options::default();
            options.input_shapes = vec![Some(vec![4])];
            refused += usize::from(read(bytes).and_then(|model| model.lowered(&options)).is_err());
        }
    }
    assert!(refused > 1000, "{refused}");
}

#[test]
fn verify_names_the_first_layer_that_differs() {
    let folder = Folder::new();
    let (_, notes) = folder.exits(0, "run DIGITS --input SEVEN --verify");
    assert!(notes.contains("the reference evaluator agrees"), "{notes}");
    let ops = ["abs", "sqrt", "negate", "sine", "negate", "tanh", "exponential"].iter().zip(1..);
    let lines: String = ops.map(|(op, i)| format!("%{i} = stablehlo.{op} %{} : !t\n", i - 1)).collect();
    folder.write(
        "chain.mlir",
        format!("!t = tensor<40xf32>\nfunc.func @main(%0: !t) -> !t {{\n{lines}return %7 : !t\n}}"),
    );
    folder.write("wrong.rules", "(rule wrong (stablehlo.sine x) => (stablehlo.cosine x))");
    folder.refuses(
        "run chain.mlir --verify --rules wrong.rules",
        &["first at stablehlo.sine", "chain.mlir:6", "output 0"],
    );
    folder.exits(0, "run chain.mlir --verify --rules wrong.rules --atol 3");
}

#[test]
fn verify_allows_for_requantizing_in_float() {
    let folder = Folder::new();
    folder.write(
        "layer.mlir",
        r#"!x = tensor<64x64x!quant.uniform<i8:f32, 0.01>>
        !y = tensor<64x64x!quant.uniform<i8:f32, 0.0003>>
        func.func @main(%x: !x) -> tensor<64x64xf32> {
          %0 = "tfl.mul"(%x, %x) {fused_activation_function = "NONE"} : (!x, !x) -> !y
          %1 = "tfl.dequantize"(%0) : (!y) -> tensor<64x64xf32>
          return %1 : tensor<64x64xf32>
        }"#,
    );
    let (_, notes) = folder.exits(0, "run layer.mlir --verify");
    assert!(notes.contains("requantizing in float"), "{notes}");
    folder.refuses("run layer.mlir --verify --atol 0", &["differs from the reference"]);
}

#[test]
fn help_has_examples_and_shells_have_completions() {
    let folder = Folder::new();
    let (help, _) = folder.exits(0, "--help");
    let commands = help
        .lines()
        .skip_while(|&line| line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    for command in commands.filter(|&command| command != "help") {
        folder.prints(&format!("{command} --help"), &[&format!("Examples:\n  cwise {command} ")]);
    }
    folder.prints("completions zsh", &["#compdef cwise", "--by-op"]);
}

/// What headless Chromium makes of a page, if it is installed.
fn rendered(folder: &Folder, name: &str) -> Option<String> {
    use std::os::unix::fs::MetadataExt;
    let (mut browser, place) = (Command::new("chromium"), folder.0.path());
    let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync";
    browser.args(quiet.split(' ')).args((place.metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    browser
        .arg(format!("--user-data-dir={}", place.join("browser").display()))
        .arg("--dump-dom")
        .arg(place.join(name));
    let done = browser.output().inspect_err(|_| cwise_testing::left_out("what needs chromium")).ok()?;
    Some(String::from_utf8(done.stdout).unwrap())
}

#[test]
fn the_report_shows_every_part_and_keeps_names_as_text() {
    let (folder, name) =
        (Folder::new(), "</title></text></svg></table><img src=x><script>alert(1)</script>&amp;");
    let model = format!(
        r#"!m = tensor<?x64xf32>
        !q = tensor<?x64x!quant.uniform<i8:f32, 0.5:-3>>
        func.func @main(%x: !m, %w: tensor<64x64xf32>) -> !q {{
          %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (!m, tensor<64x64xf32>) -> !m loc("{name}")
          %1 = stablehlo.dot_general %0, %w, contracting_dims = [1] x [0] : (!m, tensor<64x64xf32>) -> !m loc("second")
          %2 = stablehlo.uniform_quantize %1 : (!m) -> !q loc("{name}")
          return %2 : !q
        }}"#
    );
    folder.write("<b>.mlir", model);
    folder.exits(0, "info <b>.mlir --html page.html --shape 32x64 --threads 1 --target c --cpu cortex-m4");
    let source = std::fs::read_to_string(folder.0.path().join("page.html")).unwrap();
    let text = name.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    for page in [source].into_iter().chain(rendered(&folder, "page.html")) {
        let part = |id: &str| {
            page.split_once(&format!("<section id=\"{id}\">")).unwrap().1.split_once("</section>").unwrap().0
        };
        for (id, expected) in [
            ("kernels", "matmul"),
            ("before", "<path"),
            ("after", "<path"),
            ("arena", "8.0 KiB"),
            ("memory", "KiB</td>"),
            ("quantization", "zero -3"),
        ] {
            assert!(part(id).contains(expected) && part(id).contains(&text), "{}", part(id));
        }
        assert!(
            part("placement").contains("CPU")
                && !["<img", "<script", "<b>", "://"].iter().any(|tag| page.contains(tag)),
            "{page}"
        );
    }
}
