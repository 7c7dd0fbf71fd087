//! Internal to cwise: the rule language and its engine.
