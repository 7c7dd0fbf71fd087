"""Has JAX lower a program for cwise as it would for its own CPU.

JAX's extension points add rules for a platform, but cannot say that it is a CPU: `platform_dependent`, the calls of
exported functions and callbacks all compare the platform's name. So this wraps the function that is given that name.
"""

import collections
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from functools import partial, wraps
from types import FunctionType, SimpleNamespace
from typing import Any

from . import _callbacks
from ._platform import CPU, NAME

# cwise makes better code of the rules that these have for any platform.
_GENERAL = {
    "bcsr_dot_general",
    "cholesky",
    "conv_general_dilated",
    "erfc",
    "geqrf",
    "householder_product",
    "ormqr",
    "random_gamma_grad",
    "threefry2x32",
    "triangular_solve",
}


class _CpuRules(Mapping[Any, Any]):
    """A view, since libraries add their rules at any time."""

    def __init__(self, rules: Mapping[Any, Any]) -> None:
        self.rules = rules

    def __getitem__(self, primitive: Any) -> Any:
        if primitive.name in _GENERAL:
            raise KeyError(primitive)
        return self.rules[primitive]

    def __iter__(self) -> Iterator[Any]:
        return (primitive for primitive in self.rules if primitive.name not in _GENERAL)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _RulesByPlatform(MutableMapping[str, Any]):
    """Tells the CPU that is cwise from JAX's own."""

    def __init__(self, rules: dict[str, Any]) -> None:
        self.rules = rules

    @staticmethod
    def _key(platform: Any) -> Any:
        return NAME if platform is CPU else platform

    def __getitem__(self, platform: str) -> Any:
        return self.rules[self._key(platform)]

    def __setitem__(self, platform: str, rules: Any) -> None:
        self.rules[self._key(platform)] = rules

    def __delitem__(self, platform: str) -> None:
        del self.rules[self._key(platform)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.rules)

    def __len__(self) -> int:
        return len(self.rules)

    # JAX's dictionary adds any key that is looked up, so these two must not look one up.
    def __contains__(self, platform: object) -> bool:
        return self._key(platform) in self.rules

    def get(self, platform: str, default: Any = None) -> Any:
        return self.rules.get(self._key(platform), default)


def _in_scope(function: Any, scope: dict[str, Any]) -> FunctionType:
    copy = FunctionType(function.__code__, scope)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _register_linear_algebra() -> None:
    """The CPU's rules load LAPACK, from SciPy, which takes as long as hundreds of compilations.

    cwise has routines for these calls, so it takes copies of their rules that see a module which only names the calls.
    """
    from jax._src.interpreters import mlir
    from jax._src.lax import linalg

    names = vars(linalg.lapack) | {"prepare_lapack_call": linalg.lapack.build_lapack_fn_target}
    scope: dict[str, Any] = vars(linalg) | {"lapack": SimpleNamespace(**names)}
    for op in ("eigh", "lu", "svd"):
        rule = partial(_in_scope(scope[f"_{op}_cpu_gpu_lowering"], scope), target_name_prefix="cpu")
        mlir.register_lowering(scope[f"{op}_p"], rule, platform=NAME)
    pivoting = _in_scope(linalg._tridiagonal_solve_cpu_lowering, scope)
    mlir.register_lowering(linalg.tridiagonal_solve_p, pivoting, platform=NAME)


def _register_callbacks() -> None:
    from jax._src import buffer_callback, debugging
    from jax._src.interpreters import mlir

    def on_buffers(context: Any, *operands: Any, callback: Callable[..., None], **options: Any) -> Any:
        def on_host(run: Any, /, *arguments: Any, **named: Any) -> None:
            return callback(_callbacks.HostContext(run), *arguments, **named)

        return buffer_callback._buffer_callback_lowering(context, *operands, callback=on_host, **options)

    mlir.register_lowering(buffer_callback.buffer_callback_p, on_buffers, platform=NAME)

    # JAX's rule writes the address of a function of XLA's partitioner into the program. This copy writes a key.
    client = SimpleNamespace(encode_inspect_sharding_callback=_callbacks.announce_inspector, HloSharding=Any)
    inspecting = _in_scope(debugging._inspect_sharding_lowering_rule, vars(debugging) | {"xc": client})
    mlir.register_lowering(debugging.inspect_sharding_p, inspecting, platform=NAME)


def _lowering_for_cpu(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def lower(*arguments: Any, platforms: Any, **options: Any) -> Any:
        if tuple(platforms) != (NAME,):
            return original(*arguments, platforms=platforms, **options)
        lowered = original(*arguments, platforms=(CPU,), **options)
        if lowered.host_callbacks:
            _callbacks.announce(lowered.module, lowered.host_callbacks)
        return lowered

    return lower


def install() -> None:
    from jax._src.interpreters import mlir

    rules: Any = mlir._platform_specific_lowerings
    rules[NAME] = collections.ChainMap(rules[NAME], _CpuRules(rules["cpu"]))  # type: ignore[arg-type]
    mlir._platform_specific_lowerings = _RulesByPlatform(rules)  # type: ignore[assignment]
    mlir._platforms_with_donation.append(NAME)
    mlir.lower_jaxpr_to_module = _lowering_for_cpu(mlir.lower_jaxpr_to_module)
    _register_linear_algebra()
    _register_callbacks()
