//! Internal to cwise: the core's op table.
