"""An object cannot call Python. A callback that only raises becomes a check, and any other is refused."""

import dis
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import callback, checkify, core, source_info_util
from jax._src.interpreters import mlir

from .._types import Error

# By the names of their primitives.
_CALLBACKS = {
    "pure_callback": "jax.pure_callback",
    "io_callback": "io_callback",
    "debug_callback": "jax.debug.callback",
    "debug_print": "jax.debug.print",
}


def _function(flattened: Any) -> Any:
    function = getattr(flattened, "callback_func", None)
    while isinstance(function, functools.partial):
        function = function.func
    return function


def _only_raises(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    return code is not None and not any(it.opname.startswith("RETURN") for it in dis.get_instructions(code))


def refuse_callbacks(jaxpr: Any) -> None:
    """Those that need the result of one which only raises are never reached. Equinox has such a pair in each check."""
    never_computed: set[Any] = set()
    for equation in jaxpr.eqns:
        inners = list(core.jaxprs_in_params(equation.params))
        operands = (it for it in equation.invars if isinstance(it, core.Var))
        # An inner function may ignore an operand.
        if not inners and not never_computed.isdisjoint(operands):
            never_computed.update(equation.outvars)
            continue
        kind = _CALLBACKS.get(equation.primitive.name)
        if kind is None:
            for inner in inners:
                refuse_callbacks(inner)
            continue
        function = _function(equation.params.get("callback"))
        if _only_raises(function):
            if equation.effects:
                return
            never_computed.update(equation.outvars)
            continue
        called = f" of {function.__name__}" if hasattr(function, "__name__") else ""
        place = source_info_util.summarize(equation.source_info)
        raise Error(
            f"an object cannot call Python, as the {kind}{called} at {place} does",
            help="remove it, or use checkify.check if it reports an error",
        )


def _check(holds: Any, message: str) -> None:
    mlir.custom_call(
        "cwise.check", operands=[holds], result_types=[], backend_config=message, has_side_effect=True
    )


def _lower_callback(ctx: Any, *_: Any, callback: Any, **_options: Any) -> Any:
    name = getattr(_function(callback), "__qualname__", "a callback")
    _check(mlir.ir_constant(np.False_), f"{name} raises an exception")
    ctx.set_tokens_out(ctx.tokens_in)
    return [mlir.full_like_aval(ctx, 0, aval) for aval in ctx.avals_out]


def _lower_check(ctx: Any, *operands: Any, err_tree: Any, debug: bool) -> list[Any]:
    if debug:
        return []

    def holds(*leaves: Any) -> Any:
        return ~jnp.array([jnp.any(fails) for fails in err_tree.unflatten(leaves)._pred.values()]).any()

    kinds = err_tree.unflatten(operands)._metadata.values()
    errors = [tree.unflatten([None] * tree.num_leaves) for tree in kinds]
    message = ", or ".join(getattr(error, "fmt_string", type(error).__name__) for error in errors)
    scalar = jax.core.ShapedArray((), np.dtype(bool))
    [verdict] = mlir.lower_fun(holds, multiple_results=False)(ctx.replace(avals_out=[scalar]), *operands)
    _check(verdict, message)
    return []


def lowering_parameters() -> Any:
    """For a function that `refuse_callbacks` has passed."""
    rules: Any = (
        (callback.pure_callback_p, _lower_callback),
        (callback.io_callback_p, _lower_callback),
        (checkify.check_p, _lower_check),
    )
    return mlir.LoweringParameters(override_lowering_rules=rules)
