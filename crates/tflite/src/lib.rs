//! Internal to cwise: TFLite files, ops and their rules.
