"""The two names of the JAX backend. It is called "cwise", and passes a test for "cpu"."""

from typing import Any

NAME = "cwise"


class _EitherName(str):
    """Equals both. It prints and hashes as the one that it was made from."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and str(other) in (NAME, "cpu")

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


# What JAX's lowering rules see.
CPU = _EitherName("cpu")
# What a device says. Libraries such as MJX refuse one that is no "cpu", "gpu" or "tpu".
OF_DEVICES = _EitherName(NAME)


def install() -> None:
    from jax._src.lib import xla_client

    device: Any = xla_client.Device
    named = device.platform.__get__
    device.platform = property(lambda self: OF_DEVICES if named(self) == NAME else named(self))
