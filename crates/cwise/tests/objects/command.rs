//! `cwise compile`, and `cwise test --target`.

use crate::{Folder, TOTAL, runnable};
use cwise::Target;

const OPEN: &str = "func.func @main(%x: tensor<?x3xf32>) -> tensor<?x3xf32> { return %x : tensor<?x3xf32> }";
const RANGE: &str = r#"func.func @main(%n: tensor<i32>) -> tensor<?xi32> {
  %0 = "tfl.range"(%n, %n, %n) : (tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<?xi32>
  return %0 : tensor<?xi32>
}"#;

fn folder() -> Folder {
    let folder = Folder::new();
    [("total.mlir", TOTAL), ("open.mlir", OPEN), ("range.mlir", RANGE)]
        .into_iter()
        .for_each(|(name, text)| folder.write(name, text));
    folder.prints(r#"cp "$ROOT/examples/digits.tflite" ."#);
    folder
}

#[test]
fn files_go_where_they_are_asked_for_and_are_always_the_same() {
    let folder = folder();
    for place in ["", "-o a/b/digits", "-o c/", "-o d/digits.o", "--emit asm -o e/digits"] {
        folder.prints(&format!(r#""$CWISE" compile digits.tflite {place}"#));
    }
    for file in ["a/b", "c", "d", "e"].into_iter().flat_map(|place| ["o", "h"].map(|end| (place, end))) {
        assert!(
            folder.read(&format!("{}/digits.{}", file.0, file.1))
                == folder.read(&format!("digits.{}", file.1))
        );
    }
    let listing = folder.prints(r#""$CWISE" compile digits.tflite --emit asm"#);
    assert!(listing.contains("digits_main:\n") && listing.as_bytes() == folder.read("e/digits.s"));

    let header =
        folder.prints(r#""$CWISE" compile open.mlir --shape 5x3 --threads 7 -o my.v2 && cat my.v2.h"#);
    assert!(
        header.contains("MY_V2_INPUT_0_SHAPE {5, 3}\n") && header.contains("MY_V2_MAX_THREADS 7\n"),
        "{header}"
    );
    let (_, notes) = folder.exits(0, r#""$CWISE" compile open.mlir"#);
    assert!(notes.contains("is taken as float32[1, 3]") && notes.contains("--shape"), "{notes}");
}

#[test]
fn a_refusal_explains_itself_and_leaves_no_file() {
    let folder = folder();
    folder.prints("mkdir -p taken.h other && cp total.mlir other");
    let before = folder.prints("ls -AR");
    for (code, flags, cause) in [
        (1, "range.mlir", "a shape depends on the values of the inputs"),
        (1, "open.mlir --shape 5x4", "must be ?x3xf32"),
        (1, "total.mlir -o taken", "cannot write taken.h"),
        (2, "total.mlir --target mips-linux", "there are x86_64-linux, "),
        (2, "total.mlir --target x86_64-linux --cpu z80", "x86-64-v3"),
        (2, "total.mlir open.mlir -o both", "need --out-dir"),
        (2, "total.mlir other/total.mlir --out-dir out", "the same files"),
    ] {
        let (_, errors) = folder.exits(code, &format!(r#""$CWISE" compile {flags}"#));
        assert!(errors.contains(cause), "{errors}");
    }
    assert_eq!(folder.prints("ls -AR"), before);
}

#[test]
fn jobs_keep_their_logs_together_and_outlast_a_failure() {
    let (folder, count) = (folder(), Target::ALL.len());
    let flags: String = Target::ALL.iter().map(|target| format!(" --target {target}")).collect();
    for level in ["-q", "-v", "-vv"] {
        let line = format!(
            r#""$CWISE" compile missing.tflite digits.tflite total.mlir {flags} --out-dir out -j 4 {level}"#
        );
        let (summary, log) = folder.exits(1, &line);
        assert!(summary.ends_with(&format!("{} compiled, {count} failed\n", 2 * count)), "{summary}");
        let lines: Vec<&str> = log.lines().collect();
        let pieces: Vec<String> =
            lines.chunk_by(|_, next| next.starts_with("  ")).map(|piece| piece.join("\n")).collect();
        assert_eq!(pieces.len(), if level == "-q" { count } else { 3 * count }, "{log}");
        for piece in pieces {
            let causes = piece.contains("error: cannot compile missing.tflite for ")
                && piece.contains("caused by: cannot read missing.tflite: ");
            let is_whole = [" read: ", " object: "].iter().all(|stage| piece.matches(stage).count() == 1);
            assert!(if piece.starts_with("missing.tflite for ") { causes } else { is_whole }, "{piece}");
        }
    }
    for target in Target::ALL {
        folder.prints(&format!(
            r#""$CWISE" compile digits.tflite --target {target} && cmp digits.o out/{target}/digits.o"#
        ));
    }
}

#[test]
fn self_checking_files_run_as_objects() {
    let folder = Folder::new();
    let test = |square| {
        format!(
            "func.func @main() {{
              %x = stablehlo.constant dense<[3, 4]> : tensor<2xi32>
              %0 = stablehlo.multiply %x, %x : tensor<2xi32>
              check.expect_eq_const %0, dense<[9, {square}]> : tensor<2xi32>
              func.return
            }}"
        )
    };
    folder.write("right.mlir", test(16));
    folder.write("wrong.mlir", format!("{}\n// -----\n{}", test(16), test(17)));
    for (target, ..) in runnable() {
        let (out, _) = folder.exits(1, &format!(r#""$CWISE" test . --target {target}"#));
        assert!(out.starts_with("FAIL ./wrong.mlir:11:") && out.ends_with("\n1 passed, 1 failed\n"), "{out}");
    }
}
