//! Objects, linked and run as users do. What needs a tool that is not installed is left out, and says so.
#![cfg(feature = "cli")]

mod boards;
mod bounds;
mod builds;
mod checks;
mod command;
mod division;
mod protection;
mod web;

use cwise::{Model, Options, Target, Tensor};
use cwise_testing::has;
use std::process::Command;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

const TOTAL: &str = "func.func @main(%x: tensor<3xf32>, %total: tensor<3xf32>, %count: tensor<i8>)
    -> (tensor<3xf32>, tensor<i8>, tensor<3xf32>, tensor<i8>)
    attributes {cwise.state = [dense<[10.0, 20.0, 30.0]> : tensor<3xf32>, dense<0> : tensor<i8>]} {
  %0 = stablehlo.add %x, %total : tensor<3xf32>
  %one = stablehlo.constant dense<1> : tensor<i8>
  %1 = stablehlo.add %count, %one : tensor<i8>
  return %total, %1, %0, %1 : tensor<3xf32>, tensor<i8>, tensor<3xf32>, tensor<i8>
}";

const ODD_NAMES: &str = r#"func.func @main(
    %q: tensor<!quant.uniform<i8:f32, 0.5:-3>> {cwise.name = "*/ \22); ??/\0A#error \C3\A9\\"},
    %a: tensor<i1> {cwise.name = "int"}, %b: tensor<i1> {cwise.name = "-int-"})
    -> (tensor<!quant.uniform<i8:f32, 0.5:-3>> {cwise.name = ""}, tensor<i1> {cwise.name = "0"}) {
  %0 = stablehlo.xor %a, %b : tensor<i1>
  return %q, %0 : tensor<!quant.uniform<i8:f32, 0.5:-3>>, tensor<i1>
}"#;

fn model(text: &str) -> Model {
    cwise::load_bytes(text.to_owned()).unwrap()
}

fn digits() -> Model {
    cwise::load(format!("{ROOT}/examples/digits.tflite")).unwrap()
}

/// Each Linux target whose tools are here, with the start of their names and the emulator that it needs.
fn runnable() -> impl Iterator<Item = (Target, &'static str, &'static str)> {
    let tools = |target| match target {
        _ if !target.to_string().ends_with("linux") => None,
        _ if Target::host().is_ok_and(|host| host == target) => Some((target, "", "env")),
        Target::Aarch64Linux => Some((target, "aarch64-linux-gnu-", "qemu-aarch64")),
        Target::Ppc64leLinux => Some((target, "powerpc64le-linux-gnu-", "qemu-ppc64le")),
        _ => Some((target, "x86_64-linux-gnu-", "qemu-x86_64")),
    };
    Target::ALL
        .iter()
        .copied()
        .filter_map(tools)
        .filter(|(_, gnu, emulator)| has(&format!("{gnu}gcc")) && has(emulator))
}

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Folder {
        Folder(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), content).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.path().join(name)).unwrap()
    }

    fn compile(&self, model: &Model, name: &str, target: Target, options: &Options) {
        model.compile_object(name, target, options).unwrap().save(self.0.path().join(name)).unwrap();
    }

    /// Runs a shell line, and gives its standard output and standard error.
    #[track_caller]
    fn exits(&self, code: i32, line: &str) -> (String, String) {
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).env("ROOT", ROOT).env("CWISE", env!("CARGO_BIN_EXE_cwise"));
        let done = shell.current_dir(&self.0).output().unwrap();
        let [out, errors] = [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(done.status.code(), Some(code), "{line}\n{out}{errors}");
        (out, errors)
    }

    #[track_caller]
    fn prints(&self, line: &str) -> String {
        self.exits(0, line).0
    }
}

fn three_models(target: Target) -> Folder {
    let folder = Folder::new();
    for (model, name) in [(digits(), "digits"), (model(TOTAL), "total"), (model(ODD_NAMES), "2 odd")] {
        folder.compile(&model, name, target, &Options::default());
    }
    folder
}

#[test]
fn models_link_together_and_keep_their_state() {
    const PRINTED: &str = "10 20 30 1\n11 22 33 2\n12 24 36 3\n10 20 30 1\n11 22 33 2\n8x8 1.000\n\
                           4 1 */ \"); ??/\n#error é\\\n";
    let strictly = "-Wall -Wextra -pedantic -Werror -Wl,--fatal-warnings";
    for (target, gnu, emulator) in runnable() {
        let folder = three_models(target);
        folder.write("main.c", include_str!("together.c"));
        let line = format!("{gnu}gcc -std=c11 {strictly} main.c *.o -static -o main && {emulator} ./main");
        assert_eq!(folder.prints(&line), PRINTED, "{target}");

        // `-z text` refuses code that is not position-independent.
        folder.prints(&format!(
            "{gnu}gcc {strictly} -shared -nostdlib -Wl,-z,text,-z,defs *.o -o libmodels.so"
        ));
        let segments = folder.prints(&format!("{gnu}readelf -lW libmodels.so"));
        assert!(
            segments.lines().any(|line| line.contains("GNU_STACK") && line.contains(" RW ")),
            "{segments}"
        );
        let symbols = folder.prints(&format!("{gnu}nm digits.o"));
        let wanted = [" T digits_init\n", " T digits_run\n", " r digits_weights\n", "_digits_conv2_"];
        assert!(wanted.iter().all(|symbol| symbols.contains(symbol)), "{symbols}");
        assert!(!symbols.contains(" U ") && symbols.matches(" T ").count() == 3, "{symbols}");

        if gnu.is_empty() && has("g++") {
            let line =
                format!("g++ -std=c++11 {strictly} main.c -L. -lmodels -o main && LD_LIBRARY_PATH=. ./main");
            assert_eq!(folder.prints(&line), PRINTED);
        }
    }
}

#[test]
fn strict_code_gives_the_same_bits_on_every_target_with_every_pool() {
    let model = model(
        "func.func @main(%x: tensor<192x96xf32>) -> tensor<192x192xf32> {
          %0 = stablehlo.dot_general %x, %x, contracting_dims = [1] x [1]
            : (tensor<192x96xf32>, tensor<192x96xf32>) -> tensor<192x192xf32>
          %1 = stablehlo.tanh %0 : tensor<192x192xf32>
          return %1 : tensor<192x192xf32>
        }",
    );
    let (mut options, mut rng) = (Options::default(), fastrand::Rng::with_seed(1));
    options.strict = true;
    let input =
        [Tensor::from_f32(&[192, 96], &Vec::from_iter((0..192 * 96).map(|_| rng.f32() - 0.5))).unwrap()];
    let expected = model.compile(&options).unwrap().session().unwrap().run(&input).unwrap();
    for (target, gnu, emulator) in runnable() {
        let folder = Folder::new();
        folder.compile(&model, "model", target, &options);
        folder.write("main.c", include_str!("pools.c"));
        folder.write("in", input[0].bytes());
        let pool = r#"-I"$ROOT/examples/c" "$ROOT/examples/c/pool.c" -pthread"#;
        folder.prints(&format!(
            "{gnu}gcc -static main.c model.o {pool} -o main && {emulator} ./main shared <in >out"
        ));
        assert!(folder.read("out") == expected[0].bytes(), "{target}");
    }
}

#[test]
fn lld_links_objects_for_apples_systems() {
    let platforms = [
        (Target::Aarch64Macos, "arm64 -platform_version macos 11.0 11.0"),
        (Target::X86_64Macos, "x86_64 -platform_version macos 11.0 11.0"),
        (Target::Aarch64Ios, "arm64 -platform_version ios 12.0 12.0"),
    ];
    for (target, platform) in platforms.into_iter().filter(|_| has("lld") && has("llvm-objdump")) {
        let folder = three_models(target);
        let roots = "-exported_symbol _digits_run -exported_symbol _total_init -dead_strip";
        folder.prints(&format!(
            "lld -flavor darwin -arch {platform} -fatal_warnings -dylib {roots} *.o -o models.dylib -map map"
        ));
        if target == Target::X86_64Macos {
            let stub = folder.prints("llvm-objdump --disassemble-symbols=_digits_run models.dylib");
            assert!(stub.contains("<_digits_weights>"), "{stub}");
        }
        // Nothing refers to a kernel, which must stay where it is all the same.
        let map = String::from_utf8(folder.read("map")).unwrap();
        let (kept, _) = map.split_once("# Dead Stripped").unwrap_or((&map, ""));
        assert!(
            ["_digits_run", "_digits_weights", "_digits_k1_"].iter().all(|name| kept.contains(name)),
            "{map}"
        );
    }
}

#[test]
fn triples_name_their_targets() {
    for (target, triples) in [
        (
            Some(Target::X86_64Linux),
            "x86_64-redhat-linux x86_64-alpine-linux-musl x86_64-pc-linux-gnu amd64-linux x86_64-linux-gnu",
        ),
        (
            Some(Target::Aarch64Linux),
            "aarch64-none-linux-gnu aarch64-poky-linux aarch64-unknown-linux-musl arm64-linux",
        ),
        (Some(Target::Ppc64leLinux), "powerpc64le-unknown-linux-gnu ppc64le-redhat-linux powerpc64le-linux"),
        (
            Some(Target::Aarch64Macos),
            "arm64-apple-darwin23.1.0 aarch64-apple-darwin arm64-darwin arm64-macos arm64-apple-macosx14.0.0 aarch64-apple-macos",
        ),
        (Some(Target::X86_64Macos), "x86_64-apple-darwin x86_64-darwin"),
        (
            Some(Target::Aarch64Android),
            "aarch64-linux-android aarch64-linux-android24 aarch64-none-linux-android21",
        ),
        (Some(Target::Aarch64Ios), "aarch64-apple-ios arm64-apple-ios15.0 arm64-ios"),
        (Some(Target::Aarch64None), "aarch64-unknown-none aarch64-none-elf aarch64-generic"),
        (Some(Target::Wasm32), "wasm32-unknown-unknown"),
        (
            None,
            "aarch64-apple-ios-sim aarch64-unknown-none-softfloat aarch64_be-linux-gnu x86_64-linux-gnux32 x86_64-pc-windows-gnu",
        ),
        (
            None,
            "aarch64-linux-gnu_ilp32 armv7-linux-gnueabihf powerpc64-linux-gnu x86_64-linux-android aarch64-apple-none-macho",
        ),
    ] {
        for triple in triples.split(' ') {
            assert_eq!(triple.parse::<Target>().ok(), target, "{triple}");
        }
    }
}
