//! Internal to cwise: a plain evaluator of core graphs.
