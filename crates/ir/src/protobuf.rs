//! How a reader lists the fields of its format's protocol buffers.

/// Declares a struct for each message, with a line for each field: its type, and how `prost` decodes it.
#[macro_export]
macro_rules! messages {
    ($($name:ident { $($field:ident: $ty:ty = ($($how:tt)*),)* })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name { $(#[prost($($how)*)] pub $field: $ty,)* }
    )*};
}
