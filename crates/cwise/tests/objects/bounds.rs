//! Objects whose sizes are arguments.

use crate::{Folder, runnable};

/// Each row of `x` is weighed by a softmax along the length. `extra` is appended to it.
const MODEL: &str = r#"
func.func @main(%x: tensor<?x?x2xf32> {cwise.name = "x"}, %mask: tensor<?x?x1xf32> {cwise.name = "mask"}, %extra: tensor<?x?x2xf32> {cwise.name = "extra"})
    -> (tensor<*xf32> {cwise.name = "y"}) {
  %shares = "onnx.Softmax"(%mask) {axis = 1 : i64} : (tensor<?x?x1xf32>) -> tensor<*xf32>
  %weighed = "onnx.Mul"(%x, %shares) : (tensor<?x?x2xf32>, tensor<*xf32>) -> tensor<*xf32>
  %y = "onnx.Concat"(%weighed, %extra) {axis = 1 : i64} : (tensor<*xf32>, tensor<?x?x2xf32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}"#;

const MAIN: &str = r#"#include <math.h>
#include <stdio.h>
#include <string.h>
#include "net.h"

static _Alignas(64) unsigned char arena[NET_ARENA_BYTES];
static float x[NET_INPUT_0_COUNT], mask[NET_INPUT_1_COUNT], extra[NET_INPUT_2_COUNT], y[NET_OUTPUT_0_COUNT];

static int call(int32_t batch, int32_t length, int32_t more) {
  int32_t shape[3];
  memset(arena, 0xff, sizeof arena);
  for (int i = 0; i < NET_INPUT_0_COUNT; i++) x[i] = i < batch * length * 2 ? i : NAN;
  for (int i = 0; i < NET_INPUT_1_COUNT; i++) mask[i] = i < batch * length ? 1 : NAN;
  for (int i = 0; i < NET_INPUT_2_COUNT; i++) extra[i] = i < batch * more * 2 ? -i : NAN;
  int status = net_call(x, mask, extra, &batch, &more, &length, y, shape, arena, NULL);
  if (status) return puts(net_error(status)), 0;
  int wrong = shape[0] != batch || shape[1] != length + more || shape[2] != 2;
  for (int b = 0; b < batch; b++)
    for (int i = 0; i < (length + more) * 2; i++) {
      float want = i < length * 2 ? (b * length * 2 + i) / (float)length : -(b * more * 2 + i - length * 2);
      wrong += !(fabsf(y[b * (length + more) * 2 + i] - want) < 1e-4f);
    }
  return wrong;
}

int main(void) {
  int wrong = 0;
  net_init(arena);
  for (int batch = 1; batch <= 3; batch++)
    for (int length = 1; length <= 70; length++) wrong += call(batch, length, 1 + length % 5);
  call(4, 1, 1), call(1, 0, 1), call(1, 1, -7);
  printf("%d wrong\n", wrong);
}
"#;

const SHAPES: &str = "--shape x=..3x..70x2 --shape mask=..3x..70x1 --shape extra=..3x..5x2";

#[test]
fn sizes_are_arguments_up_to_their_bounds() {
    let cwise = env!("CARGO_BIN_EXE_cwise");
    for (target, gnu, emulator) in runnable() {
        let folder = Folder::new();
        folder.write("net.mlir", MODEL);
        folder.write("main.c", MAIN);
        folder.prints(&format!("{cwise} compile net.mlir --target {target} {SHAPES}"));
        let printed = folder.prints(&format!(
            "{gnu}gcc -Wall -Wextra -Werror main.c net.o -static -o main && {emulator} ./main"
        ));
        let lines = Vec::from_iter(printed.lines());
        assert!(
            lines.len() == 4 && lines[..3].iter().all(|line| line.contains("the sizes are not among")),
            "{printed}"
        );
        assert_eq!(lines[3], "0 wrong", "{target}");
    }
}

#[test]
fn a_bound_that_cannot_be_kept_is_refused() {
    let cwise = env!("CARGO_BIN_EXE_cwise");
    let folder = Folder::new();
    folder.write("net.mlir", MODEL);
    for (shapes, cause) in [
        (SHAPES.replace("..5x2", "..5x..2"), "only if it is open"),
        (SHAPES.replace("..70x1", "..60x1"), "need equal bounds"),
    ] {
        let (_, error) = folder.exits(1, &format!("{cwise} compile net.mlir {shapes}"));
        assert!(error.contains(cause), "{error}");
    }
}
