//! What changed between opsets, besides attributes that became operands of the same name.

use super::node::Draft;
use cwise_ir::{Attr, Elem};

/// Gives a node the form of its op's newest version. Tells whether it has one.
pub fn to_newest(draft: &mut Draft) -> bool {
    let Draft { name, opset, attrs, operands, .. } = draft;
    let mut default = |key: &str, attr: Attr| {
        if attrs.get(key).is_none() {
            attrs.set(key, attr);
        }
    };
    let text = |text: &str| Attr::Str(text.into());
    match (name.strip_prefix("onnx.").unwrap_or(name), *opset) {
        ("BatchNormalization" | "Dropout" | "PRelu" | "Upsample", ..7) | ("Scan", ..9) => return false,
        ("Softmax" | "LogSoftmax" | "Hardmax", ..13) => {
            default("axis", Attr::int(1));
            default("joins_later_axes", Attr::int(1));
        }
        ("DFT", ..20) => default("axis", Attr::int(1)),
        ("RoiAlign", ..16) => default("coordinate_transformation_mode", text("output_half_pixel")),
        ("HammingWindow", ..29) => {
            default("alpha", Attr::float(25.0 / 46.0, Elem::F64));
            default("beta", Attr::float(21.0 / 46.0, Elem::F64));
        }
        ("Resize", ..11) => *name = "onnx.Upsample".into(),
        ("Scatter", _) => *name = "onnx.ScatterElements".into(),
        // With more results than one it trained.
        ("BatchNormalization", ..14) => return draft.result_count == 1 && operands.len() == 5,
        (
            "microsoft.QuantizeLinear"
            | "microsoft.DequantizeLinear"
            | "microsoft.Trilu"
            | "microsoft.GridSample",
            _,
        ) => *name = name.replace("microsoft.", ""),
        _ => {}
    }
    true
}
