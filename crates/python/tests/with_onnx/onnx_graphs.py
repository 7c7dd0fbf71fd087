"""Makes ONNX models, and compares cwise with ONNX Runtime on them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import cwise.onnxruntime


def port(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def model(nodes, inputs, outputs, weights=None):
    constants = [numpy_helper.from_array(np.asarray(x), name) for name, x in (weights or {}).items()]
    ports = [port(name, x) for name, x in inputs.items()]
    graph = helper.make_graph(nodes, "test", ports, [onnx.ValueInfoProto(name=y) for y in outputs], constants)
    opsets = [("", 21), ("com.microsoft", 1), ("ai.onnx.ml", 3)]
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(*it) for it in opsets], ir_version=10)


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "local": 1]> {text}')


def session(proto):
    return cwise.onnxruntime.InferenceSession(proto.SerializeToString())


def assert_agree(proto, inputs, atol=1e-5):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    options.add_session_config_entry("session.x64quantprecision", "1")
    wants = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, inputs)
    for got, want in zip(session(proto).run(None, inputs), wants, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=atol, strict=True)


def assert_op_agrees(op, operands, results=1, constants=(), atol=1e-5, **attributes):
    """An operand may be None. Those at the places `constants` are weights."""
    names = ["" if x is None else f"x{place}" for place, x in enumerate(operands)]
    given = {name: np.asarray(x) for name, x in zip(names, operands, strict=True) if name}
    weights = {names[place]: given.pop(names[place]) for place in constants if names[place]}
    outputs = [f"y{place}" for place in range(results)]
    domain, _, name = op.rpartition(".")
    node = helper.make_node(name, names, outputs, domain=domain, **attributes)
    assert_agree(model([node], given, outputs, weights), given, atol)
