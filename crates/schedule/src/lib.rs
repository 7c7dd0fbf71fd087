//! Internal to cwise: turns core graphs into kernel IR.
