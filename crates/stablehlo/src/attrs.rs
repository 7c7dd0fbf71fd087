//! Typed views of the core ops' attributes, so that a misspelt name does not compile.
//!
//! Read them as `attrs::Slice(graph.attrs(op)).strides()`. The op must have been verified, which leaves out only empty
//! lists and attributes that have a default. A dynamic op is read through the view of its fixed form.

use cwise_ir::{Attr, Attrs, Dense};

/// How an attribute of each kind of the op table is read.
macro_rules! getter {
    ($name:ident ints) => {
        pub fn $name(self) -> &'a [i64] {
            self.0.ints(stringify!($name)).unwrap_or_default()
        }
    };
    ($name:ident int $($default:literal)?) => {
        pub fn $name(self) -> i64 {
            self.0.int(stringify!($name))$(.or(Some($default)))?.unwrap_or_default()
        }
    };
    ($name:ident float) => {
        pub fn $name(self) -> f64 {
            self.0.float(stringify!($name)).unwrap_or_default()
        }
    };
    ($name:ident bool) => {
        pub fn $name(self) -> bool {
            self.0.bool(stringify!($name)).unwrap_or_default()
        }
    };
    ($name:ident str $($default:literal)?) => {
        pub fn $name(self) -> &'a str {
            self.0.str(stringify!($name))$(.or(Some($default)))?.unwrap_or_default()
        }
    };
    ($name:ident symbol) => {
        getter!($name str);
    };
    ($name:ident any) => {
        pub fn $name(self) -> Option<&'a Attr> {
            self.0.get(stringify!($name))
        }
    };
    ($name:ident dense) => {
        /// A text may leave the elements out.
        pub fn $name(self) -> Option<&'a Dense> {
            self.0.dense(stringify!($name))
        }
    };
}

macro_rules! views {
    ($($view:ident $op:literal [$($name:ident: $kind:ident $(= $default:literal)?)*])*) => {
        $(
            #[doc = concat!("The attributes of `", $op, "`.")]
            #[derive(Clone, Copy)]
            pub struct $view<'a>(pub &'a Attrs);

            impl<'a> $view<'a> {
                $(getter!($name $kind $($default)?);)*
            }
        )*

        #[test]
        fn each_view_has_just_the_attributes_and_defaults_of_its_row() {
            $(
                let row = crate::table().get($op).unwrap();
                let declared = Vec::from_iter(row.attrs.iter().map(|attr| (&*attr.name, &*attr.kind)));
                assert_eq!(declared, [$((stringify!($name), stringify!($kind))),*], $op);
                let defaults = row.attrs.iter().filter_map(|attr| Some((&*attr.name, attr.default.clone()?)));
                let defaults = Attrs::from_iter(defaults);
                $(assert_eq!($view(&Attrs::default()).$name(), $view(&defaults).$name(), $op);)*
            )*
        }
    };
}

views! {
    Algorithm "cwise.algorithm" [name: str options: ints]
    AllGather "stablehlo.all_gather" [all_gather_dim: int replica_groups: any]
    AllToAll "stablehlo.all_to_all" [split_dimension: int concat_dimension: int split_count: int replica_groups: any]
    BatchNorm "stablehlo.batch_norm_inference" [epsilon: float feature_index: int]
    BlockDot "cwise.block_dot" [bits: int block_size: int]
    Broadcast "stablehlo.broadcast" [broadcast_sizes: ints]
    BroadcastBinary "chlo.broadcast_add" [broadcast_dimensions: ints]
    BroadcastInDim "stablehlo.broadcast_in_dim" [broadcast_dimensions: ints]
    Call "func.call" [callee: symbol]
    Check "cwise.check" [message: str]
    Cholesky "stablehlo.cholesky" [lower: bool]
    CollectivePermute "stablehlo.collective_permute" [source_target_pairs: dense]
    Compare "stablehlo.compare" [comparison_direction: str compare_type: str = "NOTYPE"]
    Composite "stablehlo.composite" [name: str decomposition: symbol composite_attributes: any version: any]
    Concatenate "stablehlo.concatenate" [dimension: int]
    Constant "stablehlo.constant" [value: dense]
    Convolution "stablehlo.convolution" [
        window_strides: ints padding: ints lhs_dilation: ints rhs_dilation: ints window_reversal: ints
        input_batch_dimension: int input_feature_dimension: int input_spatial_dimensions: ints
        kernel_input_feature_dimension: int kernel_output_feature_dimension: int kernel_spatial_dimensions: ints
        output_batch_dimension: int output_feature_dimension: int output_spatial_dimensions: ints
        feature_group_count: int = 1 batch_group_count: int = 1
    ]
    DotGeneral "stablehlo.dot_general" [
        lhs_batching_dimensions: ints rhs_batching_dimensions: ints
        lhs_contracting_dimensions: ints rhs_contracting_dimensions: ints
    ]
    DynamicBroadcastInDim "stablehlo.dynamic_broadcast_in_dim" [
        broadcast_dimensions: ints known_expanding_dimensions: ints known_nonexpanding_dimensions: ints
    ]
    DynamicSlice "stablehlo.dynamic_slice" [slice_sizes: ints]
    Einsum "stablehlo.einsum" [einsum_config: str]
    FakeQuant "cwise.fake_quant" [num_bits: int narrow_range: bool]
    Fft "stablehlo.fft" [fft_type: str fft_length: ints]
    Func "func.func" [sym_name: str function_type: any]
    Gather "stablehlo.gather" [
        offset_dims: ints collapsed_slice_dims: ints operand_batching_dims: ints start_indices_batching_dims: ints
        start_index_map: ints index_vector_dim: int slice_sizes: ints
    ]
    GetDimensionSize "stablehlo.get_dimension_size" [dimension: int]
    GetTupleElement "stablehlo.get_tuple_element" [index: int]
    InRange "cwise.in_range" [message: str bounds: ints]
    HostCall "cwise.host_call" [name: str options: ints tasks: int scratch_bytes: int]
    Iota "stablehlo.iota" [iota_dimension: int]
    Map "stablehlo.map" [dimensions: ints]
    Pad "stablehlo.pad" [edge_padding_low: ints edge_padding_high: ints interior_padding: ints]
    RaggedDot "chlo.ragged_dot" [
        lhs_batching_dimensions: ints rhs_batching_dimensions: ints
        lhs_contracting_dimensions: ints rhs_contracting_dimensions: ints
        lhs_ragged_dimensions: ints rhs_group_dimensions: ints
    ]
    Reduce "stablehlo.reduce" [dimensions: ints]
    ReduceScatter "stablehlo.reduce_scatter" [scatter_dimension: int replica_groups: any]
    ReduceWindow "stablehlo.reduce_window" [
        window_dimensions: ints window_strides: ints base_dilations: ints window_dilations: ints padding: ints
    ]
    Reverse "stablehlo.reverse" [dimensions: ints]
    Rng "stablehlo.rng" [rng_distribution: str]
    RngBitGenerator "stablehlo.rng_bit_generator" [rng_algorithm: str]
    Scan "chlo.scan" [dimension: int is_reverse: bool]
    Scatter "stablehlo.scatter" [
        update_window_dims: ints inserted_window_dims: ints input_batching_dims: ints
        scatter_indices_batching_dims: ints scatter_dims_to_operand_dims: ints index_vector_dim: int
    ]
    SetDimensionSize "stablehlo.set_dimension_size" [dimension: int]
    Slice "stablehlo.slice" [start_indices: ints limit_indices: ints strides: ints]
    Sort "stablehlo.sort" [dimension: int]
    Transpose "stablehlo.transpose" [permutation: ints]
    TriangularSolve "stablehlo.triangular_solve" [left_side: bool lower: bool unit_diagonal: bool transpose_a: str]
}

/// The attributes that play the same parts in a gather and in a scatter.
#[derive(Clone, Copy)]
pub struct Indexing<'a> {
    /// The dimensions of the result, or of the updates, that run along a window.
    pub window_dims: &'a [i64],
    /// The operand's dimensions that a window drops.
    pub dropped_dims: &'a [i64],
    pub operand_batch_dims: &'a [i64],
    pub index_batch_dims: &'a [i64],
    /// The operand's dimensions that an index vector addresses.
    pub index_map: &'a [i64],
    pub index_vector_dim: i64,
}

impl<'a> Gather<'a> {
    pub fn indexing(self) -> Indexing<'a> {
        Indexing {
            window_dims: self.offset_dims(),
            dropped_dims: self.collapsed_slice_dims(),
            operand_batch_dims: self.operand_batching_dims(),
            index_batch_dims: self.start_indices_batching_dims(),
            index_map: self.start_index_map(),
            index_vector_dim: self.index_vector_dim(),
        }
    }
}

impl<'a> Scatter<'a> {
    pub fn indexing(self) -> Indexing<'a> {
        Indexing {
            window_dims: self.update_window_dims(),
            dropped_dims: self.inserted_window_dims(),
            operand_batch_dims: self.input_batching_dims(),
            index_batch_dims: self.scatter_indices_batching_dims(),
            index_map: self.scatter_dims_to_operand_dims(),
            index_vector_dim: self.index_vector_dim(),
        }
    }
}

/// What a custom call calls, or `None` for any other op.
pub fn call_target(attrs: &Attrs) -> Option<&str> {
    attrs.str("call_target_name")
}
