//! The fields of TensorFlow's protocol buffers that are read. Large ones stay views of the file.

use super::text::{FromText, Scanner};
use cwise_ir::{Error, Result};
use prost::Message;
use prost::bytes::Bytes;
use std::collections::BTreeMap;

/// Messages that also have a text form. A field's name in that follows its own, if they differ.
macro_rules! text_messages {
    ($($name:ident { $($field:ident $($in_text:literal)?: $ty:ty = ($($how:tt)*),)* })*) => {$(
        cwise_ir::messages! { $name { $($field: $ty = ($($how)*),)* } }

        impl FromText for $name {
            fn read(&mut self, text: &mut Scanner) -> Result<()> {
                text.message(|text, name| match name {
                    $(_ if name == [$($in_text,)? stringify!($field)][0] => self.$field.read(text),)*
                    _ => text.skip_value(),
                })
            }
        }
    )*};
}

text_messages! {
    SavedModel { meta_graphs: Vec<MetaGraph> = (message, repeated, tag = "2"), }
    MetaGraph {
        info "meta_info_def": Option<MetaInfo> = (message, optional, tag = "1"),
        graph "graph_def": Option<GraphDef> = (message, optional, tag = "2"),
        saver "saver_def": Option<Saver> = (message, optional, tag = "3"),
        collections "collection_def": BTreeMap<String, Collection> = (btree_map = "string, message", tag = "4"),
        signatures "signature_def": BTreeMap<String, Signature> = (btree_map = "string, message", tag = "5"),
    }
    Saver { restore_op "restore_op_name": String = (string, tag = "3"), }
    Collection { nodes "node_list": Option<NodeList> = (message, optional, tag = "1"), }
    NodeList { names "value": Vec<String> = (string, repeated, tag = "1"), }
    MetaInfo { tags: Vec<String> = (string, repeated, tag = "4"), }
    Signature {
        inputs: BTreeMap<String, TensorInfo> = (btree_map = "string, message", tag = "1"),
        outputs: BTreeMap<String, TensorInfo> = (btree_map = "string, message", tag = "2"),
    }
    TensorInfo {
        name: String = (string, tag = "1"),
        shape "tensor_shape": Option<Shape> = (message, optional, tag = "3"),
    }
    GraphDef {
        nodes "node": Vec<Node> = (message, repeated, tag = "1"),
        library: Option<Library> = (message, optional, tag = "2"),
        versions: Option<Versions> = (message, optional, tag = "4"),
    }
    Versions { producer: i32 = (int32, tag = "1"), }
    FunctionHead { signature: Option<OpDef> = (message, optional, tag = "1"), }
    FunctionBody {
        signature: Option<OpDef> = (message, optional, tag = "1"),
        nodes "node_def": Vec<Node> = (message, repeated, tag = "3"),
        returns "ret": BTreeMap<String, String> = (btree_map = "string, string", tag = "4"),
        effects "control_ret": BTreeMap<String, String> = (btree_map = "string, string", tag = "6"),
    }
    OpDef {
        name: String = (string, tag = "1"),
        inputs "input_arg": Vec<Argument> = (message, repeated, tag = "2"),
        outputs "output_arg": Vec<Argument> = (message, repeated, tag = "3"),
    }
    Argument {
        name: String = (string, tag = "1"),
        dtype "type": i32 = (int32, tag = "3"),
    }
    Node {
        name: String = (string, tag = "1"),
        op: String = (string, tag = "2"),
        inputs "input": Vec<String> = (string, repeated, tag = "3"),
        device: String = (string, tag = "4"),
        attrs "attr": BTreeMap<String, AttrValue> = (btree_map = "string, message", tag = "5"),
    }
    AttrValue {
        list: Option<Box<List>> = (message, optional, boxed, tag = "1"),
        text "s": Option<Bytes> = (bytes = "bytes", optional, tag = "2"),
        int "i": Option<i64> = (int64, optional, tag = "3"),
        float "f": Option<f32> = (float, optional, tag = "4"),
        flag "b": Option<bool> = (bool, optional, tag = "5"),
        dtype "type": Option<i32> = (int32, optional, tag = "6"),
        shape: Option<Shape> = (message, optional, tag = "7"),
        tensor: Option<Box<Tensor>> = (message, optional, boxed, tag = "8"),
        function "func": Option<Named> = (message, optional, tag = "10"),
    }
    List {
        texts "s": Vec<Bytes> = (bytes = "bytes", repeated, tag = "2"),
        ints "i": Vec<i64> = (int64, repeated, tag = "3"),
        floats "f": Vec<f32> = (float, repeated, tag = "4"),
        flags "b": Vec<bool> = (bool, repeated, tag = "5"),
        dtypes "type": Vec<i32> = (int32, repeated, tag = "6"),
        shapes "shape": Vec<Shape> = (message, repeated, tag = "7"),
        functions "func": Vec<Named> = (message, repeated, tag = "9"),
    }
    Named { name: String = (string, tag = "1"), }
    Shape {
        dims "dim": Vec<Dim> = (message, repeated, tag = "2"),
        is_unranked "unknown_rank": bool = (bool, tag = "3"),
    }
    Dim { size: i64 = (int64, tag = "1"), }
    Tensor {
        dtype: i32 = (int32, tag = "1"),
        shape "tensor_shape": Option<Shape> = (message, optional, tag = "2"),
        content "tensor_content": Bytes = (bytes = "bytes", tag = "4"),
        floats "float_val": Vec<f32> = (float, repeated, tag = "5"),
        doubles "double_val": Vec<f64> = (double, repeated, tag = "6"),
        ints "int_val": Vec<i32> = (int32, repeated, tag = "7"),
        texts "string_val": Vec<Bytes> = (bytes = "bytes", repeated, tag = "8"),
        complex_floats "scomplex_val": Vec<f32> = (float, repeated, tag = "9"),
        longs "int64_val": Vec<i64> = (int64, repeated, tag = "10"),
        flags "bool_val": Vec<bool> = (bool, repeated, tag = "11"),
        complex_doubles "dcomplex_val": Vec<f64> = (double, repeated, tag = "12"),
        halves "half_val": Vec<i32> = (int32, repeated, tag = "13"),
        unsigned_ints "uint32_val": Vec<u32> = (uint32, repeated, tag = "16"),
        unsigned_longs "uint64_val": Vec<u64> = (uint64, repeated, tag = "17"),
    }
    BundleHeader {
        shards: i32 = (int32, tag = "1"),
        endianness: i32 = (int32, tag = "2"),
    }
    BundleEntry {
        dtype: i32 = (int32, tag = "1"),
        shape: Option<Shape> = (message, optional, tag = "2"),
        shard: i32 = (int32, tag = "3"),
        offset: u64 = (uint64, tag = "4"),
        size: u64 = (uint64, tag = "5"),
        checksum: u32 = (fixed32, tag = "6"),
        slices: Vec<Slice> = (message, repeated, tag = "7"),
    }
    Slice { extents: Vec<Extent> = (message, repeated, tag = "1"), }
    Extent {
        start: i64 = (int64, tag = "1"),
        length: Option<i64> = (int64, optional, tag = "2"),
    }
}

/// Its functions stay encoded until they are needed.
#[derive(Clone, PartialEq, Message)]
pub struct Library {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub functions: Vec<Bytes>,
}

impl FromText for Library {
    fn read(&mut self, text: &mut Scanner) -> Result<()> {
        let mut functions = Vec::<FunctionBody>::new();
        text.message(|text, name| if name == "function" { functions.read(text) } else { text.skip_value() })?;
        self.functions.extend(functions.iter().map(|function| function.encode_to_vec().into()));
        Ok(())
    }
}

/// `what` is the kind of file, for an error.
pub fn decode<M: Message + Default>(bytes: impl prost::bytes::Buf, what: &str) -> Result<M> {
    M::decode(bytes).map_err(|error| {
        Error::new(format!("this is not a whole {what}: {error}")).help("it may be cut short")
    })
}
