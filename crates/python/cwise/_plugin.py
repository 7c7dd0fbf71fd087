"""Registers the PJRT plugin. JAX finds this module by its entry point, whichever backend is in use."""

import os
import re
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, get_args

from . import _dlpack, _lowering, _native, _platform
from ._platform import NAME
from ._types import Precision


def _options() -> dict[str, int]:
    import jax

    # Programs ask for several CPU devices in one of these two ways.
    counts = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    configured = jax.config.jax_num_cpu_devices
    options = {"devices": configured if configured > 0 else int(counts[-1]) if counts else 1}
    for option in ("threads", "strict"):
        variable = f"CWISE_{option.upper()}"
        if text := os.environ.get(variable, "").strip():
            if not text.isdecimal():
                raise ValueError(f"{variable} must be a whole number, not {text!r}")
            options[option] = int(text)
    if precision := os.environ.get("CWISE_PRECISION", "").strip():
        if precision not in get_args(Precision):
            raise ValueError(f"CWISE_PRECISION must be f32, bf16 or f16, not {precision!r}")
        options[precision] = 1
    return options


def _for_ever(make_client: Callable[[], Any]) -> Any:
    """jaxlib frees a NumPy view of an array through the client, but does not keep the client until then."""
    client = make_client()
    _native.keep_for_ever(client)
    return client


def _list_kernels_as_text() -> None:
    """The plugin gives that text among an executable's costs."""
    from jax._src.interpreters import pxla

    executable: Any = pxla.MeshExecutable
    as_text, cost_analysis = executable.as_text, executable.cost_analysis

    def is_ours(it: Any) -> bool:
        return bool(it.xla_executable.client.platform == NAME)

    def costs(it: Any) -> Any:
        found = cost_analysis(it)
        return {key: value for key, value in found.items() if key != "kernels"} if is_ours(it) else found

    executable.cost_analysis = costs
    executable.as_text = lambda it: cost_analysis(it)["kernels"] if is_ours(it) else as_text(it)


def _check_compiler_options() -> None:
    """They do nothing here, but a mistyped one should fail as on any backend. Only XLA knows which there are."""
    from jax._src import compiler, xla_bridge
    from jax._src.lib import xla_client

    original = compiler.get_compile_options

    @wraps(original)
    def checked(*arguments: Any, **named: Any) -> Any:
        options, backend = original(*arguments, **named), named.get("backend")
        if named.get("env_options_overrides") and backend and backend.platform == NAME:
            cpu: Any = xla_bridge.get_backend("cpu")
            trial = xla_client.CompileOptions()
            trial.env_option_overrides = options.env_option_overrides
            cpu.compile_and_load("func.func @main() { return }", cpu.local_devices()[:1], trial)
        return options

    compiler.get_compile_options = checked


def initialize() -> None:
    import jax
    from jax._src import xla_bridge

    # The CPU has priority 0, and so stays the default.
    xla_bridge.register_plugin(NAME, priority=-1, library_path=_native.__file__, options=_options)
    # A program that does not ask for cwise sees neither a warning nor an error of it.
    registration = xla_bridge._backend_factories[NAME]
    registration.experimental, registration.fail_quietly = False, True
    registration.factory = partial(_for_ever, registration.factory)

    # JAX and its libraries count on a CPU device for data that stays on the host.
    if jax.config.jax_platforms == NAME:
        jax.config.update("jax_platforms", f"{NAME},cpu")

    _platform.install()
    _lowering.install()
    _dlpack.install()
    _list_kernels_as_text()
    _check_compiler_options()
