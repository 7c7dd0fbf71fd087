//! Models as C, and what any target does for a board's memory.

use super::{Folder, ODD_NAMES, ROOT, TOTAL, digits, has, model, three_models};
use cwise::{Objective, Options, Target};

const STRICTLY: &str = "-Wall -Wextra -pedantic-errors -Werror";

fn options(change: impl FnOnce(&mut Options)) -> Options {
    let mut options = Options::default();
    change(&mut options);
    options
}

/// Layers whose tensors are far larger than the input and the output.
fn swelling() -> cwise::Model {
    let layer = |from: &str, to: &str, channels: [i64; 2], size: i64| {
        let [before, after] = [(size, channels[0]), (size - 2, channels[1])]
            .map(|(size, channels)| format!("tensor<1x{size}x{size}x{channels}xf32>"));
        let filter = format!("tensor<3x3x{}x{}xf32>", channels[0], channels[1]);
        let digits = String::from_iter(
            (0..9 * channels[0] * channels[1]).map(|at| format!("{at:02x}00003e", at = at % 251)),
        );
        format!(
            "%w{to} = stablehlo.constant dense<\"0x{digits}\"> : {filter}
            %{to} = stablehlo.convolution(%{from}, %w{to}) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {{}}
              {{feature_group_count = 1 : i64, batch_group_count = 1 : i64}} : ({before}, {filter}) -> {after} loc(\"{to}\")\n"
        )
    };
    let layers = layer("x", "wide", [1, 32], 64)
        + &layer("wide", "narrow", [32, 8], 62)
        + &layer("narrow", "last", [8, 1], 60);
    let result = "tensor<1x58x58x1xf32>";
    model(&format!(
        "func.func @main(%x: tensor<1x64x64x1xf32>) -> {result} {{\n{layers}return %last : {result}\n}}"
    ))
}

#[test]
fn c_and_cpp_compilers_take_the_files_and_give_an_objects_results() {
    let host = Target::host().unwrap();
    let [objects, sources] = [host, Target::C].map(three_models);
    for folder in [&objects, &sources] {
        folder.write("main.txt", include_str!("together.c"));
    }
    if !has("cc") {
        return;
    }
    let wanted = objects.prints("cc -xc main.txt -xnone *.o -o main && ./main");
    for compiler in
        ["gcc -xc -std=c11", "g++ -xc++ -std=c++11", "clang -xc -std=c11", "clang -xc++ -std=c++20"]
    {
        if has(compiler.split(' ').next().unwrap()) {
            let line = format!("{compiler} {STRICTLY} main.txt *.c -o main && ./main");
            assert_eq!(sources.prints(&line), wanted, "{compiler}");
        }
    }
    let symbols = sources.prints("cc -std=c99 -ffreestanding -c total.c && nm total.o");
    assert!(![" U ", " b ", " B ", " d ", " D "].iter().any(|kind| symbols.contains(kind)), "{symbols}");
    assert!(String::from_utf8(sources.read("digits.c")).unwrap().contains("_digits_conv2_"));
}

#[test]
fn a_layers_name_stays_in_its_comment() {
    let text = ODD_NAMES.replace(": tensor<i1>\n", ": tensor<i1> loc(\"*/ ??/\\0A#error \\\\\")\n");
    assert_ne!(text, ODD_NAMES);
    let folder = Folder::new();
    folder.compile(&model(&text), "odd", Target::C, &Options::default());
    if has("cc") {
        folder.prints(&format!("cc -std=c99 {STRICTLY} -c odd.c"));
    }
}

#[test]
fn a_budget_is_met_or_the_error_names_the_least_that_would_do() {
    for target in [Target::C, Target::X86_64Linux, Target::Aarch64Linux] {
        let ram = |change: &dyn Fn(&mut Options)| {
            swelling().compile_object("m", target, &options(change)).map(|object| object.footprint().ram())
        };
        let [quick, small] =
            [Objective::Speed, Objective::Size].map(|goal| ram(&|o| o.optimize = Some(goal)).unwrap());
        let widest_tensor = 62 * 62 * 32 * 4;
        assert!(small < quick && small < widest_tensor / 4, "{small} and {quick} on {target}");

        let error = ram(&|o| o.max_ram = Some(1000)).unwrap_err().to_string();
        assert!(error.contains("the layer \"wide\""), "{error}");
        let least: usize = error.split(' ').find_map(|word| word.parse().ok()).unwrap();
        assert_eq!(ram(&|o| o.max_ram = Some(least)).unwrap(), least);
        assert!(least <= small && ram(&|o| o.max_ram = Some(least - 1)).is_err());
    }
}

#[test]
fn models_share_their_scratch_and_keep_their_state_in_named_sections() {
    const MAIN: &str = r#"#include <stdio.h>
        #include <string.h>
        #include "digits.h"
        #include "total.h"
        DIGITS_ARENA(scratch);
        static _Alignas(TOTAL_ARENA_ALIGNMENT) char state[TOTAL_STATE_BYTES];
        _Static_assert(DIGITS_STATE_BYTES == 0 && TOTAL_SCRATCH_BYTES <= sizeof scratch, "");
        int main(void) {
          float x[3] = {1, 2, 3}, total[3], image[64] = {0}, scores[10];
          int8_t count;
          total_init(state);
          for (int turn = 0; turn < 3; turn++) {
            memset(scratch, 0xA5, sizeof scratch);
            if (total_run_apart((const void *[]){x}, (void *[]){total, &count}, state, scratch, NULL)) return 1;
            if (digits_run_apart((const void *[]){image}, (void *[]){scores}, NULL, scratch, NULL)) return 1;
            printf("%g %d,", total[2], count);
          }
        }"#;
    let placed =
        options(|o| (o.weights_section, o.arena_section) = (Some(".far".into()), Some(".near".into())));
    for target in [Target::C, Target::host().unwrap()].into_iter().filter(|_| has("cc")) {
        let folder = Folder::new();
        folder.compile(&digits(), "digits", target, &placed);
        folder.compile(&model(TOTAL), "total", target, &Options::default());
        folder.write("main.c", MAIN);
        let line = format!("cc main.c digits.{0} total.{0} -o main && ./main", target.extensions()[0]);
        assert_eq!(folder.prints(&line), "30 1,33 2,36 3,");
        folder.prints(
            "objdump -t main >table && grep '\\.far.*digits_weights' table && grep '\\.near.*scratch' table",
        );
    }
    let quoted = options(|o| o.weights_section = Some("\"))) x".into()));
    assert!(
        digits()
            .compile_object("m", Target::C, &quoted)
            .is_err_and(|error| error.to_string().contains("section"))
    );
}

#[test]
fn the_stack_stays_within_the_headers_bound() {
    const MAIN: &str = r#"#include <stdio.h>
        #include <string.h>
        #include <ucontext.h>
        #include "m.h"
        static M_ARENA(arena);
        static float in[M_INPUT_0_COUNT], out[M_OUTPUT_0_COUNT];
        static const void *inputs[] = {in};
        static void *outputs[] = {out};
        static unsigned char stack[1 << 16];
        static int idle(const void *const *a, void *const *b, void *c, const cwise_pool *d) { return 0; }
        static int (*volatile callee)(const void *const *, void *const *, void *, const cwise_pool *);
        static void call(void) { callee(inputs, outputs, arena, NULL); callee = idle; }
        static size_t depth(void) {
          ucontext_t outer, inner;
          getcontext(&inner);
          inner.uc_stack = (stack_t){.ss_sp = memset(stack, 0xA5, sizeof stack), .ss_size = sizeof stack};
          inner.uc_link = &outer;
          makecontext(&inner, call, 0);
          swapcontext(&outer, &inner);
          size_t unused = 0;
          while (stack[unused] == 0xA5) unused++;
          return sizeof stack - unused;
        }
        int main(void) {
          callee = m_run;
          size_t busy = depth();
          printf("%zu %d", busy - depth(), M_STACK_BYTES);
        }"#;
    for (target, gnu, emulator) in super::runnable() {
        let folder = Folder::new();
        folder.compile(&swelling(), "m", target, &Options::default());
        folder.write("main.c", MAIN);
        let printed = folder.prints(&format!("{gnu}gcc -O2 -static main.c m.o -o main && {emulator} ./main"));
        let (used, bound) = printed.split_once(' ').unwrap();
        let [used, bound] = [used, bound].map(|number| number.parse::<usize>().unwrap());
        assert!((used..3 * used + 1024).contains(&bound), "{used} of {bound} on {target}");
    }
}

#[test]
fn a_quantized_model_has_no_float_and_is_smaller() {
    let folder = Folder::new();
    folder.prints(&format!(
        "cp {ROOT}/examples/digits.tflite float.tflite && mkdir data && cp {ROOT}/examples/seven.png data &&
        $CWISE quantize float.tflite --data data --integer-io -o int8.tflite"
    ));
    let [float, int8] =
        ["float", "int8"].map(|name| cwise::load_bytes(folder.read(&format!("{name}.tflite"))).unwrap());
    for cpu in ["generic", "cortex-m0", "cortex-m4", "cortex-m55", "cortex-a7", "rv32imac"] {
        let options = options(|o| o.cpu = Some(cpu.into()));
        let [float, int8] =
            [&float, &int8].map(|model| model.compile_object("m", Target::C, &options).unwrap());
        assert!(float.has_floats() && !int8.has_floats(), "{cpu}");
    }
    for &target in Target::ALL {
        let [float, int8] =
            [&float, &int8].map(|model| model.compile_object("m", target, &Options::default()).unwrap());
        assert!(int8.footprint().weights < float.footprint().weights, "{target}");
    }
}

#[test]
fn the_bindings_of_c_need_no_std_and_no_heap() {
    const LIBRARY: &str = "#![no_std]
        include!(\"total.rs\");
        pub const MODEL: Model = Model::new();";
    const MAIN: &str = "fn main() {
        let (mut model, mut total, mut count) = (library::MODEL, [0.0; 3], [0]);
        (0..2).for_each(|_| model.run(&[1.0, 2.0, 3.0], &mut total, &mut count));
        print!(\"{total:?} {count:?}\");
    }";
    let folder = Folder::new();
    let object = model(TOTAL).compile_object("total", Target::C, &Options::default()).unwrap();
    folder.write("total.c", object.bytes());
    folder.write("total.rs", cwise_object::bindings(&object));
    folder.write("library.rs", LIBRARY);
    folder.write("main.rs", MAIN);
    if has("cc") && has("rustc") {
        let line = "cc -fPIC -c total.c && rustc --edition 2024 --crate-type lib library.rs &&
            rustc --edition 2024 main.rs --extern library=liblibrary.rlib -C link-arg=total.o && ./main";
        assert_eq!(folder.prints(line), "[11.0, 22.0, 33.0] [2]");
    }
}

#[test]
fn weights_that_an_unrolled_loop_shares_are_stored_once() {
    let (row, matrix) = ("tensor<1x64xf32>", "tensor<64x64xf32>");
    let digits = String::from_iter((0..64 * 64).map(|at| format!("{:02x}01003e", at % 251)));
    let step = |at: usize| {
        let next = at + 1;
        format!(
            "%{next} = stablehlo.dot_general %{at}, %w, contracting_dims = [1] x [0] : ({row}, {matrix}) -> {row}\n"
        )
    };
    let steps = String::from_iter((0..10).map(step));
    let unrolled = model(&format!(
        "func.func @main(%0: {row}) -> {row} {{
          %w = stablehlo.constant dense<\"0x{digits}\"> : {matrix}\n{steps}return %10 : {row}\n}}"
    ));
    for target in [Target::C, Target::Aarch64Linux] {
        let weights = unrolled.compile_object("m", target, &Options::default()).unwrap().footprint().weights;
        assert!(weights < 2 * 4 * 64 * 64, "{weights} on {target}");
    }
}

/// Helium's float lanes flush subnormals, and a fused sum rounds once.
#[test]
fn compilers_neither_vectorize_floats_nor_fuse_them_nor_call_libm() {
    let sum = model(
        "func.func @main(%x: tensor<256xf32>) -> tensor<256xf32> {
          %0 = stablehlo.multiply %x, %x : tensor<256xf32>
          %1 = stablehlo.add %0, %x : tensor<256xf32>
          return %1 : tensor<256xf32>
        }",
    );
    let folder = Folder::new();
    for (model, name, strict) in [(digits(), "fused", false), (sum, "apart", true)] {
        folder.compile(
            &model,
            name,
            Target::C,
            &options(|o| (o.strict, o.cpu) = (strict, Some("cortex-m55".into()))),
        );
    }
    for compiler in ["arm-none-eabi-gcc -DCWISE_NO_PRAGMAS", "clang --target=thumbv8.1m.main-none-eabihf"] {
        if has(compiler.split(' ').next().unwrap()) {
            let line = format!(
                "{compiler} -mcpu=cortex-m55 -mfloat-abi=hard -ffreestanding -O3 -Wall -Werror -S -o -"
            );
            let [fused, apart] =
                ["fused", "apart"].map(|name| folder.prints(&format!("{line} {name}.c")).replace('\t', " "));
            assert!(fused.contains("vfma.f32 s") && !fused.contains("fmaf"), "{fused}");
            assert!(
                apart.contains("vmul.f32 s") && !apart.contains("vfma") && !apart.contains(".f32 q"),
                "{apart}"
            );
        }
    }
}
