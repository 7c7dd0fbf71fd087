"""Loops with scan outputs and sequences, against ONNX Runtime."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_graphs import assert_agree, parsed, session

import cwise

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
CONSTANTS = """zero = Constant <value_int = 0> ()
    one = Constant <value_int = 1> ()
    last = Constant <value_int = -1> ()
    front = Constant <value_ints = [0]> ()
    yes = Cast <to = 9> (one)
    empty = SequenceEmpty ()"""
COUNTS = {
    "constant": "count = Constant <value_int = 3> ()",
    "shape": "sizes = Shape (x)  count = Gather (sizes, zero)",
    "input": "count = Identity (n)",
}
# Each makes the sequence `t` from `s`, and the tensor `w` from `v`.
APPENDS = {
    "once": "row = Gather (x, i)  w = Add (v, row)  t = SequenceInsert (s, w)",
    "twice": "w = Neg (v)  u = SequenceInsert (s, v)  t = SequenceInsert (u, w)",
    "never": "w = Neg (v)  t = Identity (s)",
    "in an inner loop": """w, t = Loop (three, yes, v, s) <body = inner (int64 j, bool e, float[?,3] a, seq(float) p)
        => (bool f, float[?,3] b, seq(float) q) { f = Identity (e)  b = Sin (a)  q = SequenceInsert (p, b) }>""",
    "after a read": "before = SequenceAt (s, last)  w = Add (v, before)  t = SequenceInsert (s, w)",
    "after a read in a branch": """is_later = Greater (i, zero)
        before = If (is_later) <then_branch = a () => (float[?,3] p) { p = SequenceAt (s, last) },
                                else_branch = b () => (float[?,3] q) { q = Neg (v) }>
        w = Add (v, before)  t = SequenceInsert (s, w)""",
    "at the front": "w = Sin (v)  t = SequenceInsert (s, w, zero)",
    "to another": "w = Sin (v)  t = SequenceInsert (empty, w)",
    "as values decide": """w = Sin (v)  cell = Gather (flat, i)  is_high = Greater (cell, nought)
        t = If (is_high) <then_branch = a () => (seq(float) p) { p = SequenceInsert (s, w) },
                          else_branch = b () => (seq(float) q) { q = Identity (s) }>""",
}
RAGGED_APPENDS = {
    "what grows": "w = Concat <axis = 0> (v, x)  t = SequenceInsert (s, w)",
    "two shapes": "w = Neg (v)  u = SequenceInsert (s, x)  t = SequenceInsert (u, w)",
    "prefixes": "w = Neg (v)  end = Unsqueeze (i, front)  u = Slice (x, front, end)  t = SequenceInsert (s, u)",
    "as often as rounds": """w, t = Loop (i, yes, v, s) <body = inner (int64 j, bool e, float[?,3] a, seq(float) p)
        => (bool f, float[?,3] b, seq(float) q) { f = Identity (e)  b = Sin (a)  q = SequenceInsert (p, b) }>""",
    "what an inner loop grows": """w = Neg (v)  u = Loop (i, yes, v) <body = inner (int64 j, bool e, float[?,3] a)
        => (bool f, float[?,3] b) { f = Identity (e)  b = Concat <axis = 0> (a, x) }>  t = SequenceInsert (s, u)""",
}


def looping(count, body, ending, goes_on="d = Identity (c)"):
    """A loop that carries a row and a sequence, which starts with that row, and stacks the rounds' numbers."""
    return parsed(f"""g (float[N,3] x, int64 n) => (float[] y, float[?,3] z, int64[?,1] rounds, int64 length) {{
        {CONSTANTS}
        {COUNTS[count]}
        three = Constant <value_int = 3> ()
        nought = Constant <value_float = 0.0> ()
        all = Constant <value_ints = [-1]> ()
        flat = Reshape (x, all)
        start = Gather (x, front)
        begun = SequenceInsert (empty, start)
        z, items, rounds = Loop (count, yes, start, begun) <body = b (int64 i, bool c, float[?,3] v, seq(float) s)
            => (bool d, float[?,3] w, seq(float) t, int64[1] k) {{ {body}  {goes_on}  k = Unsqueeze (i, front) }}>
        length = SequenceLength (items)
        {ending}
    }}""")


def assert_agree_for(proto, *counts):
    for n in counts:
        assert_agree(proto, {"x": X, "n": np.array(n)})


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("body", APPENDS | RAGGED_APPENDS)
def test_a_loop_appends(body, count):
    proto = looping(count, (APPENDS | RAGGED_APPENDS)[body], "y = ConcatFromSequence <axis = 0> (items)")
    assert_agree_for(proto, *([0, 1, 4] if count == "input" else [0]))


@pytest.mark.parametrize(
    "ending",
    [
        *(f"y = ConcatFromSequence <axis = {axis}, new_axis = 1> (items)" for axis in [0, 1, 2, -1]),
        "y = ConcatFromSequence <axis = -1> (items)",
        "y = SequenceAt (items, last)",
        "y = SequenceAt (items, n)",
        "more = SequenceInsert (items, x)  y = SequenceAt (more, three)",
        "more = SequenceInsert (items, x)  y = SequenceAt (more, last)",
        "more = SequenceInsert (items, x)  y = ConcatFromSequence <axis = 0> (more)",
        "fewer = SequenceErase (items, one)  y = ConcatFromSequence <axis = 1> (fewer)",
    ],
)
def test_what_a_loop_has_appended_is_read(ending):
    assert_agree_for(looping("shape", APPENDS["twice"], ending), 2)


@pytest.mark.parametrize("body", ["once", "after a read"])
def test_values_stop_a_loop_that_appends(body):
    goes_on = "half = Constant <value_float = 0.5> ()  cell = Gather (flat, i)  d = Less (cell, half)"
    proto = looping("input", APPENDS[body], "y = ConcatFromSequence <axis = 0> (items)", goes_on)
    assert_agree_for(proto, 0, 2, 2**62)


def test_appending_is_not_unrolled_and_other_uses_have_a_limit():
    ending = "y = SequenceAt (items, last)"
    assert_agree_for(looping("input", "w = Sin (v)  t = SequenceInsert (s, w)", ending), 5000)
    with pytest.raises(cwise.Error, match="too long for that after 4096 rounds"):
        session(looping("input", "w = Neg (v)  t = SequenceConstruct (w)", ending)).run(
            None, {"x": X, "n": np.array(2**62)}
        )


def test_a_stage_for_each_round_takes_no_more_stack():
    body = """turn = Transpose (v)  square = MatMul (turn, v)  product = MatMul (v, square)  w = Sign (product)
        kept = Greater (w, nought)  row = Squeeze (kept, front)  u = Compress <axis = 1> (v, row)
        t = SequenceInsert (s, u)"""
    proto = looping("input", body, "y = ConcatFromSequence <axis = 1> (items)")
    usual = threading.stack_size(512 << 10)
    try:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(assert_agree_for, proto, 500).result()
    finally:
        threading.stack_size(usual)


@pytest.mark.parametrize("split", ["", ", one"])
def test_rows_that_are_split_off_lose_their_dimension(split):
    proto = parsed(f"""g (float[N,3] x, int64 n) => (float[] y) {{
        {CONSTANTS}
        rows = SplitToSequence <keepdims = 0> (x{split})
        y = SequenceAt (rows, n)
    }}""")
    assert_agree_for(proto, 0, 2)


@pytest.mark.parametrize("sizes", ["[2, 2]", "[1, 3]"])
def test_a_loop_reads_a_sequence_from_outside(sizes):
    proto = parsed(f"""g (float[4,3] x) => (float[?,1,3] y, float[?,3] z) {{
        {CONSTANTS}
        sizes = Constant <value_ints = {sizes}> ()
        parts = SplitToSequence (x, sizes)
        count = SequenceLength (parts)
        y = Loop (count, yes) <body = b (int64 i, bool c) => (bool d, float[1,3] total) {{
            d = Identity (c)  part = SequenceAt (parts, i)  total = ReduceSum (part, front)
        }}>
        mapped, doubled = SequenceMap (parts, x) <body = m (float[?,3] a, float[4,3] all) => (float[?,3] b, float[?,3] c) {{
            top = ReduceMax (all, front)  b = Sub (a, top)  c = Add (a, a)
        }}>
        z = ConcatFromSequence <axis = 0> (mapped)
    }}""")
    assert_agree(proto, {"x": X})


def test_a_loop_starts_the_sequence_that_an_optional_lacks():
    proto = parsed(f"""g (float[4,3] x, int64 n) => (float[?,3] y) {{
        {CONSTANTS}
        nothing = Optional <type = seq(float)> ()
        maybe = Loop (n, yes, nothing) <body = b (int64 i, bool c, optional(seq(float)) o)
            => (bool d, optional(seq(float)) p) {{
            d = Identity (c)
            has = OptionalHasElement (o)
            s = If (has) <then_branch = a () => (seq(float) held) {{ held = OptionalGetElement (o) }},
                          else_branch = b () => (seq(float) new) {{ new = SequenceEmpty () }}>
            t = SequenceInsert (s, x)
            p = Optional (t)
        }}>
        items = OptionalGetElement (maybe)
        y = ConcatFromSequence <axis = 0> (items)
    }}""")
    assert_agree_for(proto, 1, 3)


def test_a_sequence_across_a_loop_that_grows_a_tensor_is_refused():
    proto = parsed(f"""g (float[4,3] x, int64 n) => (float[?,3] y) {{
        {CONSTANTS}
        begun = SequenceInsert (empty, x)
        z = Loop (n, yes, x) <body = b (int64 i, bool c, float[?,3] v) => (bool d, float[?,3] w) {{
            d = Identity (c)  w = Concat <axis = 0> (v, x)
        }}>
        both = SequenceInsert (begun, z)
        y = ConcatFromSequence <axis = 0> (both)
    }}""")
    with pytest.raises(cwise.Error, match="cannot last across another loop whose shapes change"):
        session(proto).run(None, {"x": X, "n": np.array(2)})


@pytest.mark.parametrize("count", COUNTS)
def test_a_loop_with_scan_outputs_grows_a_value(count):
    proto = parsed(f"""g (float[N,3] x, int64 n) => (float[?,3] y, float[?,1,3] totals) {{
        {CONSTANTS}
        {COUNTS[count].replace("3", "1")}
        y, totals = Loop (count, yes, x) <body = b (int64 i, bool c, float[?,3] v) => (bool d, float[?,3] w, float[1,3] s) {{
            d = Identity (c)  w = Concat <axis = 0> (v, x)  s = ReduceSum (v, front)
        }}>
    }}""")
    for n in [0, 1, 2]:
        assert_agree(proto, {"x": X[:n], "n": np.array(n)})


@pytest.mark.parametrize("count", ["shape", "input"])
def test_a_loop_that_runs_no_round_makes_no_checks(count):
    proto = parsed(f"""g (float[N,3] x, int64 n, int64 k) => (float[?,3] rows, int64[?] shares) {{
        {CONSTANTS}
        {COUNTS[count]}
        rows, shares = Loop (count, yes) <body = b (int64 i, bool c) => (bool d, float[3] row, int64 share) {{
            d = Identity (c)  place = Add (i, k)  row = Gather (x, place)  share = Div (k, n)
        }}>
    }}""")
    assert_agree(proto, {"x": X[: 0 if count == "shape" else 4], "n": np.array(0), "k": np.array(9)})
    assert_agree(proto, {"x": X, "n": np.array(2), "k": np.array(0)})
    with pytest.raises(cwise.Error, match="an index must be from -4 to 3"):
        session(proto).run(None, {"x": X, "n": np.array(1), "k": np.array(9)})


def test_a_scan_of_nothing_makes_no_checks():
    proto = parsed("""g (int64[N] xs, int64 k) => (int64[?] ys) {
        ys = Scan (xs) <num_scan_inputs = 1, body = b (int64 x) => (int64 y) { y = Div (k, x) }>
    }""")
    assert session(proto).run(None, {"xs": np.int64([]), "k": np.array(6)})[0].shape == (0,)
    assert_agree(proto, {"xs": np.int64([2, 3]), "k": np.array(6)})
