//! The few fields of XLA's messages that the plugin reads or writes.

use prost::Message;

#[derive(Message)]
pub struct CompileOptions {
    #[prost(message, tag = "3")]
    pub build: Option<BuildOptions>,
}

#[derive(Message)]
pub struct BuildOptions {
    #[prost(message, tag = "9")]
    pub assignment: Option<Assignment>,
}

#[derive(Message)]
pub struct Assignment {
    #[prost(int32, tag = "1")]
    pub replica_count: i32,
    #[prost(int32, tag = "2")]
    pub partition_count: i32,
    #[prost(message, repeated, tag = "3")]
    pub partitions: Vec<Partition>,
}

#[derive(Message)]
pub struct Partition {
    /// One for each replica.
    #[prost(int64, repeated, tag = "1")]
    pub devices: Vec<i64>,
}

/// By default, every device has the whole array.
#[derive(Message)]
pub struct OpSharding {
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(int64, repeated, tag = "3")]
    pub tiles: Vec<i64>,
    /// For each tile, in row-major order.
    #[prost(int64, repeated, tag = "4")]
    pub devices: Vec<i64>,
    #[prost(bool, tag = "6")]
    pub last_counts_copies: bool,
}

pub const TILED: i32 = 3;
