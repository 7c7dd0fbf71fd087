//! The fields of ONNX's protocol buffers that are read. Large ones stay views of the file.

use prost::bytes::Bytes;

cwise_ir::messages! {
    Model {
        producer_name: Bytes = (bytes = "bytes", tag = "2"),
        domain: Bytes = (bytes = "bytes", tag = "4"),
        version: i64 = (int64, tag = "5"),
        description: Bytes = (bytes = "bytes", tag = "6"),
        graph: Option<Subgraph> = (message, optional, tag = "7"),
        opsets: Vec<Opset> = (message, repeated, tag = "8"),
        metadata: Vec<Entry> = (message, repeated, tag = "14"),
        functions: Vec<Function> = (message, repeated, tag = "25"),
    }
    Opset {
        domain: String = (string, tag = "1"),
        version: i64 = (int64, tag = "2"),
    }
    Entry {
        key: String = (string, tag = "1"),
        value: String = (string, tag = "2"),
    }
    Function {
        name: String = (string, tag = "1"),
        inputs: Vec<String> = (string, repeated, tag = "4"),
        outputs: Vec<String> = (string, repeated, tag = "5"),
        nodes: Vec<Node> = (message, repeated, tag = "7"),
        opsets: Vec<Opset> = (message, repeated, tag = "9"),
        domain: String = (string, tag = "10"),
        defaults: Vec<Attribute> = (message, repeated, tag = "11"),
        overload: String = (string, tag = "13"),
    }
    Subgraph {
        nodes: Vec<Node> = (message, repeated, tag = "1"),
        name: Bytes = (bytes = "bytes", tag = "2"),
        initializers: Vec<Tensor> = (message, repeated, tag = "5"),
        description: Bytes = (bytes = "bytes", tag = "10"),
        inputs: Vec<Port> = (message, repeated, tag = "11"),
        outputs: Vec<Port> = (message, repeated, tag = "12"),
        sparse_initializers: Vec<SparseTensor> = (message, repeated, tag = "15"),
    }
    Node {
        inputs: Vec<String> = (string, repeated, tag = "1"),
        outputs: Vec<String> = (string, repeated, tag = "2"),
        name: String = (string, tag = "3"),
        op: String = (string, tag = "4"),
        attributes: Vec<Attribute> = (message, repeated, tag = "5"),
        domain: String = (string, tag = "7"),
        overload: String = (string, tag = "8"),
    }
    Attribute {
        name: String = (string, tag = "1"),
        float: f32 = (float, tag = "2"),
        int: i64 = (int64, tag = "3"),
        text: Bytes = (bytes = "bytes", tag = "4"),
        tensor: Option<Box<Tensor>> = (message, optional, boxed, tag = "5"),
        graph: Option<Box<Subgraph>> = (message, optional, boxed, tag = "6"),
        floats: Vec<f32> = (float, repeated, tag = "7"),
        ints: Vec<i64> = (int64, repeated, tag = "8"),
        texts: Vec<Bytes> = (bytes = "bytes", repeated, tag = "9"),
        ty: Option<Box<ValueType>> = (message, optional, boxed, tag = "14"),
        kind: i32 = (int32, tag = "20"),
        reference: String = (string, tag = "21"),
        sparse_tensor: Option<Box<SparseTensor>> = (message, optional, boxed, tag = "22"),
    }
    Tensor {
        dims: Vec<i64> = (int64, repeated, tag = "1"),
        data_type: i32 = (int32, tag = "2"),
        floats: Vec<f32> = (float, repeated, tag = "4"),
        ints: Vec<i32> = (int32, repeated, tag = "5"),
        longs: Vec<i64> = (int64, repeated, tag = "7"),
        name: String = (string, tag = "8"),
        content: Bytes = (bytes = "bytes", tag = "9"),
        doubles: Vec<f64> = (double, repeated, tag = "10"),
        unsigned_longs: Vec<u64> = (uint64, repeated, tag = "11"),
        external: Vec<Entry> = (message, repeated, tag = "13"),
        is_external: bool = (bool, tag = "14"),
    }
    SparseTensor {
        values: Option<Tensor> = (message, optional, tag = "1"),
        indices: Option<Tensor> = (message, optional, tag = "2"),
        dims: Vec<i64> = (int64, repeated, tag = "3"),
    }
    Port {
        name: String = (string, tag = "1"),
        ty: Option<ValueType> = (message, optional, tag = "2"),
    }
    ValueType {
        tensor: Option<TensorType> = (message, optional, tag = "1"),
        sequence: Option<Box<Container>> = (message, optional, boxed, tag = "4"),
        optional: Option<Box<Container>> = (message, optional, boxed, tag = "9"),
    }
    Container { item: Option<Box<ValueType>> = (message, optional, boxed, tag = "1"), }
    TensorType {
        data_type: i32 = (int32, tag = "1"),
        shape: Option<Shape> = (message, optional, tag = "2"),
    }
    Shape { dims: Vec<Dim> = (message, repeated, tag = "1"), }
    Dim {
        size: Option<i64> = (int64, optional, tag = "1"),
        name: String = (string, tag = "2"),
    }
}
