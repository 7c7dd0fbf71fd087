"""From a function to an object file and a header."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.backend import backends
from jax.extend.mlir import ir

from .. import _files
from .._model import Path
from .._platform import NAME
from .._types import Error, Precision
from . import _checks


def _name_inputs(module: Any, paths: Sequence[str]) -> None:
    """Calls the leaf `params['w']` of the arguments `params_w`."""
    main: Any = ir.SymbolTable(module.operation)["main"]
    old: Any = main.attributes["arg_attrs"] if "arg_attrs" in main.attributes else [()] * len(paths)
    with module.context:
        names: list[Any] = [ir.StringAttr.get("_".join(re.findall(r"\w+", path))) for path in paths]
        each = [{it.name: it.attr for it in attrs} | {"cwise.name": name} for attrs, name in zip(old, names)]
        main.attributes["arg_attrs"] = ir.ArrayAttr.get([ir.DictAttr.get(attrs) for attrs in each])


def compile(
    f: Callable[..., Any],
    *args: Any,
    output: Path | None = None,
    target: str | None = None,
    threads: int | None = None,
    strict: bool = False,
    precision: Precision = "f32",
    cpu: str | None = None,
) -> None:
    """Writes `OUTPUT.o` and `OUTPUT.h` for `f`, as `cwise compile` does. `output` is by default the name of `f`.

    Only the shapes and types of `args` count. The inputs and outputs are the leaves of the arguments and of the
    result, in JAX's order. The arrays that `f` closes over become constants.
    """
    if output is None:
        output = getattr(f, "__name__", "")
        if not output.isidentifier():
            raise Error("the function has no name for its files", help='give one, as in output="model"')
    backends()  # Loads the plugin, which has the lowerings.
    traced = jax.jit(f, keep_unused=True).trace(*args)
    _checks.refuse_callbacks(traced.jaxpr)
    lowered = traced.lower(lowering_platforms=(NAME,), _private_parameters=_checks.lowering_parameters())
    module = lowered.compiler_ir()
    _name_inputs(module, traced.jaxpr.debug_info.arg_names or ())
    text = module.operation.get_asm(binary=True, enable_debug_info=True)
    _files.compile(text, output, target=target, threads=threads, strict=strict, precision=precision, cpu=cpu)
