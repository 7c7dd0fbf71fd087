"""Lists what cwise has released, and fails if a line of docs/surface.txt is gone or a new one is missing from it."""

import argparse
import ast
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parent.parent
LIST = ROOT / "docs/surface.txt"


def flags(command: list[str], words: str = "cwise") -> Iterator[str]:
    text = subprocess.run([*command, "-h"], capture_output=True, text=True, check=True).stdout
    yield f"command: {words}"
    for short, long, rest in re.findall(r"^ +(?:(-\w), )?(--[\w-]+)(.*)", text, re.MULTILINE):
        values = re.search(r"\[possible values: (.*?)\]", rest)
        for flag in filter(None, [short, long]):
            yield f"command: {words} {flag}"
        for value in values[1].split(", ") if values else []:
            yield f"command: {words} {long} {value}"
    for name in re.findall(r"^  (\w+)", text.partition("Commands:\n")[2].partition("\n\n")[0], re.MULTILINE):
        if name != "help":
            yield from flags([*command, name], f"{words} {name}")


def c_symbols(cwise: str) -> Iterator[str]:
    kinds = ["tensor<2x!quant.uniform<i8:f32, 0.5>>", "tensor<2x!quant.uniform<i8:f32:0, {0.5, 2.0}>>"]
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.mlir")
        types = ", ".join(kinds)
        model.write_text(
            f"func.func @main(%a: {kinds[0]}, %b: {kinds[1]}) -> ({types}) {{ return %a, %b : {types} }}"
        )
        subprocess.run(
            [cwise, "compile", "-q", model, "-o", f"{folder}/model"], capture_output=True, check=True
        )
        header = re.sub(r"/\*.*?\*/", "", Path(folder, "model.h").read_text(), flags=re.DOTALL)
    yield from (f"c: {name}" for name in re.findall(r"#define (MODEL_\w+)", header))
    declarations = r"^typedef struct \{.*?\} \w+|^(?:static inline )?(?:void|int) model_\w+\(.*?\)"
    yield from (f"c: {squeezed(text)}" for text in re.findall(declarations, header, re.MULTILINE | re.DOTALL))


def squeezed(text: str) -> str:
    return re.sub(r"(?<=\() |,? (?=\))|,$", "", " ".join(text.split()))


def rust_items() -> Iterator[str]:
    """Reads the sources as rustfmt lays them out: an item starts in the first column, and its members in the fifth."""
    source = ROOT / "crates/cwise/src"
    exported = set(
        re.findall(
            r"\w+",
            " ".join(
                re.findall(r"^pub use \w+::(.*?);", (source / "lib.rs").read_text(), re.MULTILINE | re.DOTALL)
            ),
        )
    )
    for path in sorted(set(source.rglob("*.rs")) - set(source.glob("bin/**/*")) - {source / "internal.rs"}):
        text = re.sub(r"^ *(//.*|#\[doc\(hidden\)\]\n.*)\n", "", path.read_text(), flags=re.MULTILINE)
        private_traits = set(re.findall(r"trait (\w+)", text)) - exported
        for dtypes in re.findall(r"^dtypes! \{(.*?)^\}", text, re.MULTILINE | re.DOTALL):
            yield from (f"rust: DType {line.split()[0]}" for line in dtypes.strip().splitlines())
        module = "build::" if path.name == "build.rs" else ""
        for signature, name in re.findall(r"^pub (fn (\w+)[^{]*)", text, re.MULTILINE):
            if module or name in exported:
                yield f"rust: {module}{squeezed(signature)}"
        item = r"^(?:#\[derive\(([^)]*)\)\]\n)?(?:#\[.*\]\n)*((?:pub struct|pub enum|pub trait|impl)\b[^{;]*)(?:;|\{\}|\{\n((?: .*\n|\n)*)\})"
        for derived, head, body in re.findall(item, text, re.MULTILINE):
            found = re.search(r"(?:struct|enum|trait|for) &?(\w+)", head) or re.search(
                r"impl(?:<.*?>)? (\w+)", head
            )
            if not found or found[1] not in exported or head.split()[1] in private_traits:
                continue
            if not head.startswith("impl") or " for " in head:
                yield f"rust: {squeezed(head.partition('(')[0]).removeprefix('pub ')}"
            yield from (f"rust: impl {trait} for {found[1]}" for trait in derived.split(", ") if trait)
            members = r"^    (\w+)" if "pub enum" in head else r"^    pub (fn [^{]*|const \w+: [^=]*|\w+: .*)"
            yield from (
                f"rust: {found[1]} {squeezed(member)}" for member in re.findall(members, body, re.MULTILINE)
            )
    features = (ROOT / "crates/cwise/Cargo.toml").read_text().partition("[features]")[2].partition("\n\n[")[0]
    yield from (f"rust: feature {name}" for name in re.findall(r"^(\w+) =", features, re.MULTILINE))


def python_members(name: str, node: ast.stmt) -> Iterator[str]:
    yield f"python: {name}"
    if isinstance(node, ast.FunctionDef):
        yield from (
            f"python: {name}({place}: {argument.arg})" for place, argument in enumerate(node.args.args)
        )
        yield from (f"python: {name}({argument.arg}=)" for argument in node.args.kwonlyargs)
    for member in node.body if isinstance(node, ast.ClassDef) else []:
        own = getattr(member, "name", "") or ast.unparse(member).split(":")[0].split(" =")[0]
        if own.isidentifier() and (not own.startswith("_") or own in ("__init__", "__call__")):
            yield from python_members(f"{name}.{own}", member)


def python_names() -> Iterator[str]:
    package = ROOT / "crates/python"
    modules = {path: ast.parse(path.read_text()).body for path in sorted(package.glob("cwise/**/*.py"))}
    for path, body in modules.items():
        module = ".".join(path.relative_to(package).with_suffix("").parts).removesuffix(".__init__")
        lists = [
            node.value
            for node in body
            if isinstance(node, ast.Assign) and ast.unparse(node).startswith("__all__")
        ]
        for name in (name for names in lists for name in ast.literal_eval(names)):
            private = [
                node for other, nodes in modules.items() if other.name.startswith("_") for node in nodes
            ]
            node = next((node for node in body + private if getattr(node, "name", "") == name), ast.Pass())
            yield from python_members(f"{module}.{name}", node)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cwise")
    parser.add_argument("--add", action="store_true", help="release the new lines")
    arguments = parser.parse_args()
    found = {*flags([arguments.cwise]), *c_symbols(arguments.cwise), *rust_items(), *python_names()}
    released = set(LIST.read_text().splitlines())
    if arguments.add:
        released |= found
        LIST.write_text("".join(f"{line}\n" for line in sorted(released)))
    for line in sorted(released ^ found):
        print(
            f"released, but gone: {line}"
            if line in released
            else f"new, so release it with --add or hide it: {line}"
        )
    print(f"{len(released & found)} of {len(released)} released items are there")
    return int(released != found)


if __name__ == "__main__":
    sys.exit(main())
