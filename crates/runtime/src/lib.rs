//! Internal to cwise: executable memory and threads.
