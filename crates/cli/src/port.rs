//! A model's inputs and outputs, as the command line describes and checks them.

use cwise_driver::TensorInfo;
use cwise_ir::display::commas;
use cwise_ir::{Elem, OPEN, Result, ensure, meet_dims};
use cwise_tflite::{Metadata, Normalization};

#[derive(Clone)]
pub struct Port {
    /// `input` or `output`.
    role: &'static str,
    pub index: usize,
    pub name: String,
    pub elem: Elem,
    pub dims: Vec<i64>,
    size_names: Vec<Option<String>>,
    /// If not, `dims` is empty and any shape fits.
    pub has_rank: bool,
    /// The scale and the zero point, if the whole tensor has one of each.
    pub quant: Option<(f64, f64)>,
    /// Also where it has a scale for each channel.
    pub is_quantized: bool,
    /// How the model's metadata says to scale pixels.
    pub normalization: Option<Normalization>,
    /// The most bytes that an array for it may take.
    pub max_bytes: usize,
}

impl Port {
    pub fn all(role: &'static str, infos: &[TensorInfo]) -> Vec<Port> {
        let port = |(index, info): (usize, &TensorInfo)| Port {
            role,
            index,
            name: info.name.clone(),
            elem: info.dtype.elem(),
            dims: info.shape.iter().map(|size| size.map_or(OPEN, |size| size as i64)).collect(),
            size_names: info.size_names.clone(),
            has_rank: info.has_rank,
            quant: info.quantization.as_ref().and_then(|quant| {
                match (&quant.scales[..], &quant.zero_points[..]) {
                    (&[scale], &[zero_point]) => Some((scale, zero_point as f64)),
                    _ => None,
                }
            }),
            is_quantized: info.quantization.is_some(),
            normalization: None,
            max_bytes: cwise_runtime::physical_memory(),
        };
        infos.iter().enumerate().map(port).collect()
    }

    pub fn inputs(infos: &[TensorInfo], metadata: &Metadata) -> Vec<Port> {
        let mut ports = Port::all("input", infos);
        for (port, stated) in ports.iter_mut().zip(&metadata.normalizations) {
            port.normalization.clone_from(stated);
        }
        ports
    }

    pub fn title(&self) -> String {
        let has_name = self.name != format!("arr_{}", self.index);
        format!(
            "{} {}{}",
            self.role,
            self.index,
            if has_name { format!(" ({})", self.name) } else { String::new() }
        )
    }

    pub fn describe(&self) -> String {
        let size = |(&size, name): (&i64, &Option<String>)| match size {
            OPEN => name.as_deref().map_or("?".into(), |name| name.escape_debug().to_string()),
            _ => size.to_string(),
        };
        let sizes = commas(self.dims.iter().zip(&self.size_names).map(size)).to_string();
        format!("{}[{}]", type_name(self.elem), if self.has_rank { &sizes } else { "..." })
    }

    /// The shape with 1 for each open size.
    pub fn least_dims(&self) -> Vec<i64> {
        self.dims.iter().map(|&size| if size == OPEN { 1 } else { size }).collect()
    }

    /// Refuses an array of another shape.
    pub fn accept(&self, elem: Elem, dims: &[i64]) -> Result<()> {
        let found = describe(elem, dims);
        let wanted = describe(self.elem, &self.dims);
        ensure!(
            !self.has_rank || meet_dims(&self.dims, dims).is_some(),
            "it is {found}, but the model has {wanted}"
        );
        if dims.iter().fold(elem.bytes(), |bytes, &size| bytes.saturating_mul(size as usize)) > self.max_bytes
        {
            let message = format!("it is {found}, which needs more memory than is allowed");
            return Err(cwise_ir::Error::new(message).help("`--max-memory` sets the limit"));
        }
        Ok(())
    }

    /// The stored integer that is nearest to a real value, if the port is quantized.
    pub fn quantize(&self, value: f64) -> Option<u64> {
        let (scale, zero_point) = self.quant.filter(|_| !value.is_nan())?;
        let (least, most) = self.elem.integer_range();
        Some((((value / scale).round() + zero_point) as i128).clamp(least, most) as u64)
    }

    pub fn dequantize(&self, stored: f64) -> f64 {
        self.quant.map_or(stored, |(scale, zero_point)| scale * (stored - zero_point))
    }
}

/// NumPy's name for an element type.
pub fn type_name(elem: Elem) -> String {
    match elem {
        Elem::Bool => "bool".into(),
        Elem::BF16 => "bfloat16".into(),
        Elem::Float(_) => format!("float{}", elem.bits()),
        Elem::Complex(_) => format!("complex{}", elem.bits()),
        Elem::UInt(bits) => format!("uint{bits}"),
        _ => format!("int{}", elem.bits()),
    }
}

/// As in `float32[?, 3]`.
pub fn describe(elem: Elem, dims: &[i64]) -> String {
    let sizes = dims.iter().map(|&size| if size == OPEN { "?".into() } else { size.to_string() });
    format!("{}[{}]", type_name(elem), commas(sizes))
}
