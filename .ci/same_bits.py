"""Fail unless two .npz files hold the same arrays, bit for bit."""

import sys

import numpy as np

got, want = (np.load(path) for path in sys.argv[1:])
if list(got) != list(want) or any(got[key].tobytes() != want[key].tobytes() for key in want):
    sys.exit(f"{sys.argv[2]} was not matched bit for bit")
