//! What the specification asks of tensors that have a scale for each index along one dimension, and of products.

use super::{Tensor, stated, tensors};
use cwise_ir::table::Signature;
use cwise_ir::{Result, Type, ensure};

impl Tensor<'_> {
    fn quantized_axis(self) -> Option<i64> {
        self.tensor.quant.as_ref()?.axis
    }
}

/// Most ops take only one scale for each tensor.
pub fn per_tensor(op: &Signature) -> Result<()> {
    for x in tensors(op, op.operands)? {
        ensure!(x.quantized_axis().is_none(), "is not defined on {}, which has several scales", x.ty);
    }
    Ok(())
}

pub fn add(op: &Signature) -> Result<Vec<Type>> {
    let result = super::elementwise::any_quantization(op, |_| true)?;
    for x in tensors(op, op.operands)?.into_iter().filter(|x| x.quantized_axis().is_some()) {
        let is_alike = x.quantized_axis() == Tensor::of(&result[0])?.quantized_axis();
        ensure!(is_alike, "{} and {} must be quantized along the same dimension", x.ty, result[0]);
    }
    Ok(result)
}

/// Checks that the scales go with their dimension, which becomes `place(d)`, and are repeated if it is stretched.
pub fn follows(op: &Signature, x: Tensor, place: impl Fn(i64) -> Option<i64>) -> Result<()> {
    let Some((from, d)) = x.tensor.quant.as_ref().zip(x.quantized_axis()).filter(|_| op.results.is_some())
    else {
        return Ok(());
    };
    let result = stated(op)?;
    let is_kept = result.tensor.quant.as_ref().is_some_and(|to| {
        to.axis == place(d)
            && to.scales.iter().zip(from.scales.iter().cycle()).all(|(a, b)| a == b)
            && to.zero_points.iter().zip(from.zero_points.iter().cycle()).all(|(a, b)| a == b)
    });
    ensure!(is_kept, "the scales and zero points of {} must follow their dimension into {}", x.ty, result.ty);
    Ok(())
}

/// Either all are quantized, or the weights alone.
pub fn product(lhs: Tensor, rhs: Tensor, result: Tensor) -> Result<()> {
    let is_plain = ![lhs, rhs, result].iter().any(|x| x.is_quantized());
    let fits = rhs.is_quantized()
        && lhs.is_quantized() == result.is_quantized()
        && [lhs, result].iter().all(|x| x.real_elem() == rhs.real_elem())
        && (!lhs.is_quantized() || lhs.elem == rhs.elem)
        && lhs.quantized_axis().is_none()
        && (rhs.quantized_axis().is_some() || result.quantized_axis().is_none());
    ensure!(is_plain || fits, "a product of {} and {} cannot be {}", lhs.ty, rhs.ty, result.ty);
    Ok(())
}

pub fn dot_weights(rhs: Tensor, summed: &[i64]) -> Result<()> {
    let Some(quant) = &rhs.tensor.quant else { return Ok(()) };
    ensure!(quant.zero_points.iter().all(|&point| point == 0), "the zero points of {} must be 0", rhs.ty);
    ensure!(
        quant.axis.is_none_or(|d| !summed.contains(&d)),
        "the scales of {} must not vary along its sum",
        rhs.ty
    );
    Ok(())
}

pub fn along_features(x: Tensor, features: i64) -> Result<()> {
    ensure!(
        x.quantized_axis().is_none_or(|d| d == features),
        "the scales of {} may vary only by output feature",
        x.ty
    );
    Ok(())
}
