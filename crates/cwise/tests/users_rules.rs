//! `--rules` and `--dump-html`, as users meet them.
#![cfg(feature = "cli")]

use std::process::Command;

const MODEL: &str = r#"func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = "tfl.mul"(%x, %x) {note = "</pre><script>"} : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}"#;

/// Runs the words of `line` beside `m.mlir` and `r.rules`. Gives both streams and `d.html`, joined.
#[track_caller]
fn cwise(code: i32, rules: &str, line: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("m.mlir"), MODEL).unwrap();
    std::fs::write(folder.path().join("r.rules"), rules).unwrap();
    let done = Command::new(env!("CARGO_BIN_EXE_cwise"))
        .args(line.split(' '))
        .current_dir(&folder)
        .output()
        .unwrap();
    let page = std::fs::read(folder.path().join("d.html")).unwrap_or_default();
    let all = String::from_utf8([done.stdout, done.stderr, page].concat()).unwrap();
    assert_eq!(done.status.code(), Some(code), "{all}");
    all
}

#[track_caller]
fn has(text: String, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
}

// These rules change the result, which shows that they ran.
#[test]
fn rules_apply_in_the_models_dialect_and_in_the_core() {
    let run = "run m.mlir --input 3,5 --rules r.rules -v";
    has(cwise(0, "", run), &["[9.000, 25.00]"]);
    for rule in [
        "(rule double (tfl.mul x x) => (tfl.add x x))",
        "(rule double (stablehlo.multiply x x) => (add x x))",
        "(rule double (stablehlo.multiply x x) => (tfl.add x x))",
        "\u{feff};; Saved on Windows.\r\n(rule double\r\n  (tfl.mul x x)\r\n  => (tfl.add x x))\r\n",
    ] {
        has(cwise(0, rule, run), &["[6.000, 10.00]", "rule double fired 1 time"]);
        has(cwise(0, rule, "compile m.mlir --emit asm --rules r.rules --target x86_64-linux"), &["vadd"]);
        has(cwise(0, rule, "opt m.mlir --rules r.rules --pass legalize"), &[".add"]);
    }
}

#[test]
fn a_users_function_hides_none_from_the_built_in_ones() {
    let rules = "(def (binary) 1) (rule r (tfl.mul x x) => (add x (binary)))";
    has(cwise(0, rules, "run m.mlir --input 3,5 --rules r.rules"), &["[4.000, 6.000]"]);
}

#[test]
fn faults_are_shown_at_their_place_in_the_file() {
    for (rules, place, message) in [
        ("\n(rule r (tfl.mull x x) => x)", "r.rules:2:9", "no op or view `tfl.mull`"),
        ("(rule r (tfl.mul x x)\n  :if (> x 1) => x)", "r.rules:2:10", "expected a number, found a value"),
        ("(rule r (tfl.mul x x) => x", "r.rules:1:1", "never closed"),
        ("(rule r (tfl.mul x x)\n  => (neg (add x (convert i32 x))))", "r.rules:2:11", "tfl.mul at line 2"),
        ("\n(rule r (tfl.mul x x) => (convert i32 x))", "r.rules:2:1", "gives tensor<2xi32> where"),
        ("\n\n(rule r (tfl.mul x y) => (tfl.mul y x))", "r.rules:3:1", "never settle"),
        (
            "(rule a (tfl.mul x x) => (tfl.add_n x x))\n(rule b (tfl.add_n x* ...) => (tfl.add_n x* x*))",
            "r.rules:2:1",
            "never settle",
        ),
    ] {
        for command in ["opt", "run -q", "compile", "bench -q"] {
            has(cwise(1, rules, &format!("{command} m.mlir --rules r.rules")), &[place, message]);
        }
    }
    has(cwise(1, "", "opt m.mlir --rules absent.rules"), &["cannot read absent.rules"]);
}

#[test]
fn the_page_goes_down_to_machine_code_and_keeps_text_as_text() {
    for line in ["run m.mlir -q", "compile m.mlir"] {
        let page = cwise(0, "", &format!("{line} --dump-html d.html"));
        assert!(!page.contains("<script"), "{page}");
        has(
            page,
            &[
                "&lt;script&gt;",
                "<summary>legalize",
                "<mark>",
                "inline: no change",
                "kernel IR",
                "function_0:",
            ],
        );
    }
    let failed =
        cwise(1, "(rule r (tfl.mul x y) => (tfl.mul y x))", "opt m.mlir --rules r.rules --dump-html d.html");
    has(failed, &["<summary>input", "<summary>error"]);
}

#[test]
fn a_file_of_version_1_is_read() {
    let sample = include_str!("formats/version_1.rules");
    let root = "(rule root (tfl.mul x x) => (tfl.sqrt (tfl.square <(type x)> x)))";
    has(cwise(0, &format!("{sample}{root}"), "opt m.mlir --rules r.rules"), &["%0 = \"tfl.abs\"(%arg0)"]);
    has(
        cwise(1, "(version 2)", "opt m.mlir --rules r.rules"),
        &["r.rules:1:1", "version 2", "a newer cwise"],
    );
    has(cwise(1, "(version one)", "opt m.mlir --rules r.rules"), &["expected `(version 1)`"]);
}

/// What `cwise rules check` says of a file with one rule, and whether it accepts that.
fn checked(rule: &str) -> (bool, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("mine.rules"), rule).unwrap();
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_cwise"));
    let done = command.args(["rules", "check", "mine.rules"]).current_dir(&folder).output().unwrap();
    (done.status.success(), String::from_utf8([done.stdout, done.stderr].concat()).unwrap())
}

#[test]
fn checking_passes_right_rules_and_shows_where_others_are_wrong() {
    let times_zero = |kind| {
        format!(
            "(rule r (stablehlo.multiply x c) :if (= (splat-of c) 0) ({kind} x) (not (is-quantized x)) => c)"
        )
    };
    let halve = |signs, shift| {
        format!(
            "(rule r (stablehlo.divide x c) :if (= (splat-of c) 2) (is-integer x) (not (is-quantized x)) {signs} => (stablehlo.shift_right_{shift} x (splat x 1)))"
        )
    };
    for (rule, passes, expected) in [
        (times_zero("is-integer"), true, "1 passed, 0 wrong, 0 not exercised"),
        (times_zero("is-float"), false, "r is wrong: element"),
        (halve("(is-unsigned x)", "logical"), true, "1 passed"),
        (halve("(not (is-unsigned x))", "arithmetic"), false, "r is wrong: element"),
        (
            "(rule r (tf.Square x) => (tf.Neg (tf.Mul (tf.Neg x) x)))".into(),
            false,
            "r makes an invalid program: this op needs its result type",
        ),
        // Only one value of 256 shows this.
        (
            "(rule r (stablehlo.maximum x c) :if (= (splat-of c) -127) (= (elem x) i8) => x)".into(),
            false,
            "is wrong",
        ),
        (
            "(rule r (stablehlo.abs x) :if (= (rank x) 40) => x)".into(),
            false,
            "0 passed, 0 wrong, 1 not exercised",
        ),
    ] {
        let (has_passed, text) = checked(&rule);
        assert!(has_passed == passes && text.contains(expected), "{rule}\n{text}");
    }
}
