//! Where a quantized tensor is narrow: after a product's sums have been requantized, and before a reader widens it again.
//! If size matters, that is the form to store.

use crate::element::ElementOp::{Convert, Exact, Subtract};
use crate::flow::{Flow, Id, Kind};

#[derive(Clone, Copy, PartialEq)]
enum Width {
    Other,
    /// A product's sums, or what is computed from them at their width or more.
    Sums,
    /// The first narrower tensor after those.
    Narrowed,
    /// A narrower integer tensor at a greater width, perhaps less a zero point.
    Widened,
}

pub struct Widths(Vec<Width>);

impl Widths {
    pub fn of(flow: &Flow) -> Widths {
        let mut widths: Vec<Width> = vec![];
        for node in &flow.nodes {
            widths.push(match &node.kind {
                Kind::Contract(_) => Width::Sums,
                Kind::Map(op, operands) => {
                    let from = flow[operands[0]].elem;
                    let is_after_sums = operands.iter().any(|operand| widths[operand.0] == Width::Sums);
                    match op {
                        _ if is_after_sums && node.elem.is_integer() && node.elem.bits() < 32 => {
                            Width::Narrowed
                        }
                        _ if is_after_sums => Width::Sums,
                        Convert | Exact if from.is_integer() && from.bits() < node.elem.bits() => {
                            Width::Widened
                        }
                        Subtract
                            if widths[operands[0].0] == Width::Widened
                                && flow.splat_bits(operands[1]).is_some() =>
                        {
                            Width::Widened
                        }
                        _ => Width::Other,
                    }
                }
                _ => Width::Other,
            });
        }
        Widths(widths)
    }

    pub fn narrows_product(&self, id: Id) -> bool {
        self.0[id.0] == Width::Narrowed
    }

    /// Whether it costs less to compute a node for each reader than to store it.
    pub fn only_widens(&self, id: Id) -> bool {
        self.0[id.0] == Width::Widened
    }
}
