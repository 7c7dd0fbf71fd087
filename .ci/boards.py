"""Checks models as C, where `../shared/boards/check_board.py` does not.

usage: boards.py CWISE sanitized COMPILER CPU FOLDER...   each case on this machine, with sanitizers
       boards.py CWISE streamed FOLDER...                 many calls on a Cortex-M4, against LiteRT's plain kernels
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT.parent / "shared"))
from check import MODELS, Failure, arrays, call, compare

FIRMWARE = ROOT / "examples" / "firmware"
STRICTLY = ["-std=c99", "-pedantic-errors", "-Wall", "-Wextra", "-Werror"]
SANITIZED = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
CALLS = 200

# Each tensor is an array of its own, so that a sanitizer guards it. The outputs are printed in hex, a call to a line.
DRIVER = """
#include "board.h"
#include "model.h"
extern const unsigned char given[];
__asm__(".section .rodata\\ngiven: .incbin \\"{folder}/given\\"\\n.text");
static MODEL_ARENA(arena);
{tensors}
int main(void) {{
  void *const all[] = {{{names}}};
  const size_t bytes[] = {{{sizes}}};
  const unsigned char *next = given;
  for (size_t i = 0; i < sizeof arena; i++) ((unsigned char *)arena)[i] = 0xa5;
  model_init(arena);
  for (int turn = 0; turn < {calls}; turn++) {{
    for (int t = 0; t < MODEL_INPUTS; t++)
      for (size_t i = 0; i < bytes[t]; i++) ((unsigned char *)all[t])[i] = *next++;
    if (model_run((const void *const *)all, all + MODEL_INPUTS, arena, NULL)) return 1;
    for (int t = MODEL_INPUTS; t < MODEL_INPUTS + MODEL_OUTPUTS; t++)
      for (size_t i = 0; i < bytes[t]; i++) {{
        unsigned char byte = ((unsigned char *)all[t])[i];
        board_print((char[]){{"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15], 0}});
      }}
    board_print("\\n");
  }}
  return 0;
}}
"""
HOST = "#include <stdio.h>\nvoid board_print(const char *text) { fputs(text, stdout); }\n"

Tensors = list[np.ndarray]


def write_sources(cwise: str, model: Path, cpu: str, calls: list[Tensors], wants: Tensors, to: Path) -> None:
    case = json.loads(model.with_name("case.json").read_text())
    entry = ["--entry", case["signature"]] if "signature" in case else []
    flags = ["--target", "c", "--cpu", cpu, "--inputs", model.with_name("inputs.npz"), *entry]
    call(cwise, "compile", model, *flags, "-o", to / "model")
    (to / "given").write_bytes(b"".join(tensor.tobytes() for inputs in calls for tensor in inputs))
    tensors = calls[0] + wants
    declared = (
        f"static _Alignas({tensor.dtype.alignment}) unsigned char t{at}[{tensor.nbytes or 1}];"
        for at, tensor in enumerate(tensors)
    )
    names = ", ".join(f"t{at}" for at in range(len(tensors)))
    sizes = ", ".join(str(tensor.nbytes) for tensor in tensors)
    source = DRIVER.format(folder=to, tensors="\n".join(declared), names=names, sizes=sizes, calls=len(calls))
    (to / "main.c").write_text(source)


def parsed(line: str, wants: Tensors) -> Tensors:
    raw, starts = bytes.fromhex(line), np.cumsum([0] + [want.nbytes for want in wants])
    return [np.frombuffer(raw, it.dtype, it.size, at).reshape(it.shape) for it, at in zip(wants, starts)]


def sanitized(cwise: str, model: Path, compiler: str, cpu: str, folder: Path) -> None:
    inputs, wants = arrays(model.with_name("inputs.npz")), arrays(model.with_name("outputs.npz"))
    write_sources(cwise, model, cpu, [inputs], wants, folder)
    (folder / "host.c").write_text(HOST)
    call(compiler, *STRICTLY, *SANITIZED, "-O1", "-c", folder / "model.c", "-o", folder / "model.o")
    files = [folder / name for name in ("main.c", "host.c", "model.o")]
    call(compiler, *SANITIZED, f"-I{FIRMWARE}", *files, "-o", folder / "main")
    limits = json.loads(model.with_name("case.json").read_text())
    compare(parsed(call(folder / "main").decode(), wants), wants, limits["rtol"], limits["atol"])


def with_features(model: Path, folder: Path) -> Path:
    """A copy of the case that also gives what the last dense layer reads. A detector's own outputs hardly ever move."""
    copy = Path(shutil.copytree(model.parent, folder / "case", copy_function=shutil.copyfile)) / model.name
    file = schema.ModelT.InitFromPackedBuf(model.read_bytes())
    graph, codes = (
        file.subgraphs[0],
        [max(it.builtinCode, it.deprecatedBuiltinCode) for it in file.operatorCodes],
    )
    dense = [op for op in graph.operators if codes[op.opcodeIndex] == schema.BuiltinOperator.FULLY_CONNECTED]
    graph.outputs, file.signatureDefs = [*graph.outputs, dense[-1].inputs[0]], []
    builder = flatbuffers.Builder()
    builder.Finish(file.Pack(builder), b"TFL3")
    copy.write_bytes(builder.Output())
    return copy


def streamed(cwise: str, model: Path, folder: Path) -> None:
    """The inputs are the case's own, shuffled, so that they keep their range."""
    model = with_features(model, folder)
    random, first = np.random.default_rng(0), arrays(model.with_name("inputs.npz"))
    calls = [[random.permuted(tensor) for tensor in first] for _ in range(CALLS)]
    litert = Interpreter(str(model), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()
    wanted = []
    for inputs in calls:
        for details, tensor in zip(litert.get_input_details(), inputs):
            litert.set_tensor(details["index"], tensor)
        litert.invoke()
        wanted.append([litert.get_tensor(details["index"]) for details in litert.get_output_details()])

    write_sources(cwise, model, "cortex-m4", calls, wanted[0], folder)
    flags = f"-mcpu=cortex-m4 -mfloat-abi=hard -O2 -ffreestanding -nostdlib -I{FIRMWARE}".split()
    files = ["-T", FIRMWARE / "board.ld", FIRMWARE / "board.c", folder / "main.c", folder / "model.c"]
    call("arm-none-eabi-gcc", *flags, *files, "-lgcc", "-o", folder / "main.elf")
    qemu = [
        "qemu-system-arm",
        "-M",
        "mps2-an386",
        "-nodefaults",
        "-display",
        "none",
        "-chardev",
        "stdio,id=out",
    ]
    lines = call(*qemu, "-semihosting-config", "enable=on,chardev=out", "-kernel", folder / "main.elf")
    for line, wants in zip(lines.decode().split(), wanted, strict=True):
        compare(parsed(line, wants), wants, 0, 0)
    if (different := len(set(lines.split()))) < CALLS / 4:
        raise Failure(f"only {different} of the results differ")


def main(cwise: str, mode: str, *rest: str) -> int:
    tools, folders = (rest[:2], rest[2:]) if mode == "sanitized" else ((), rest)
    cases = [file.parent for folder in folders for file in sorted(Path(folder).rglob("case.json"))]
    models = [case / name for case in cases for name in MODELS if (case / name).exists()]
    failed = 0
    for model in models:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                if tools:
                    sanitized(cwise, model, tools[0], tools[1], Path(scratch))
                else:
                    streamed(cwise, model, Path(scratch))
            except Failure as problem:
                failed += 1
                print(f"FAIL {model.parent.name}/{model.name}: {problem}", flush=True)
    print(f"{len(models) - failed} passed, {failed} failed")
    return int(failed > 0 or not models)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
