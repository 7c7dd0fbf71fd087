//! Compiles TFLite and JAX models to native code, in milliseconds.
