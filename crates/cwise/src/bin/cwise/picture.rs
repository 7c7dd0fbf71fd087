//! PNG and JPEG files as inputs.

use crate::port::{Port, describe};
use crate::report::note;
use cwise_ir::{Dense, Elem, Error, Layout, OPEN, Result, bail};
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader, ImageResult};
use std::io::{BufRead, Seek};

fn decode(file: impl BufRead + Seek) -> ImageResult<DynamicImage> {
    let mut decoder = ImageReader::new(file).with_guessed_format()?.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture)
}

/// Which dimensions are the height, the width and the channels, if there is one for those.
fn roles(dims: &[i64]) -> Option<(usize, usize, Option<usize>)> {
    let is_single = |size: i64| size == 1 || size == OPEN;
    match *dims {
        [_, _] => Some((0, 1, None)),
        [_, _, 1 | 3 | 4] => Some((0, 1, Some(2))),
        [1 | 3 | 4, _, _] => Some((1, 2, Some(0))),
        [batch, _, _] if is_single(batch) => Some((1, 2, None)),
        [batch, _, _, 1 | 3 | 4] if is_single(batch) => Some((1, 2, Some(3))),
        [batch, 1 | 3 | 4, _, _] if is_single(batch) => Some((2, 3, Some(1))),
        _ => None,
    }
}

/// Reads a picture at the port's size. Black and white become the ends of `range`. Without one, the model's
/// metadata decides; without that, they are 0 and 1 for floats, and the ends of an 8-bit type.
pub fn read(file: impl BufRead + Seek, port: &Port, range: Option<(f64, f64)>) -> Result<Dense> {
    let Some((rows, columns, channels)) = roles(&port.dims).filter(|_| !port.dims.contains(&0)) else {
        bail!("it is a picture, but the model needs {}", describe(port.elem, &port.dims))
    };
    let mut picture = decode(file).map_err(|error| Error::new(error.to_string()))?;
    let found = (picture.width(), picture.height());
    let mut dims: Vec<i64> = port.dims.iter().map(|&size| size.max(1)).collect();
    for (d, size) in [(columns, found.0), (rows, found.1)].into_iter().filter(|(d, _)| port.dims[*d] == OPEN)
    {
        dims[d] = size.into();
    }
    crate::array::reserve(Elem::F64, &dims)?;
    let (width, height, depth) = (dims[columns], dims[rows], channels.map_or(1, |d| dims[d]));
    let loses_alpha = depth < 4
        && picture.color().has_alpha()
        && picture.to_rgba16().pixels().any(|pixel| pixel[3] < u16::MAX);
    let mut steps = vec![];
    if found != (width as u32, height as u32) {
        picture = picture.resize_exact(width as u32, height as u32, FilterType::Triangle);
        steps.push(format!("resized from {}x{} to {width}x{height}", found.0, found.1));
    }
    let (samples, colours) = match depth {
        1 => (picture.into_luma16().into_raw(), "grey"),
        3 => (picture.into_rgb16().into_raw(), "RGB"),
        _ => (picture.into_rgba16().into_raw(), "RGBA"),
    };
    let (low, high) = range.unwrap_or(match port.elem {
        Elem::Float(_) | Elem::Bool => (0.0, 1.0),
        Elem::I8 => (-128.0, 127.0),
        _ => (0.0, 255.0),
    });
    let takes_reals = port.elem.is_float() || port.quant.is_some();
    let stated = port.normalization.as_ref().filter(|_| range.is_none() && takes_reals);
    let fits = |numbers: &[f32]| [1, depth].contains(&(numbers.len() as i64));
    if stated.is_some_and(|stated| !fits(&stated.mean) || !fits(&stated.deviation)) {
        let error = Error::new(format!("the scaling in the model's metadata does not fit {depth} channels"));
        return Err(error.help("set the scale with --pixel-range"));
    }
    steps.push(match stated {
        Some(stated) => format!("{colours} pixels scaled to {stated}, as the model's metadata says"),
        None => format!("{colours} pixels scaled to {low}..{high}"),
    });
    note(format!("{}: {} (set the scale with --pixel-range)", port.title(), steps.join(", ")));
    if loses_alpha {
        note(format!(
            "{}: transparency is dropped, so pixels that are not opaque count with their stored colour",
            port.title()
        ));
    }

    let mut layout = Layout { strides: vec![0; dims.len()], shape: dims, offset: 0 };
    (layout.strides[rows], layout.strides[columns]) = (width * depth, depth);
    channels.into_iter().for_each(|d| layout.strides[d] = 1);
    let values = layout.indices().map(|at| {
        let share = f64::from(samples[at as usize]) / f64::from(u16::MAX);
        let of_channel = |numbers: &[f32]| f64::from(numbers[at as usize % numbers.len()]);
        stated.map_or(low + (high - low) * share, |stated| {
            (255.0 * share - of_channel(&stated.mean)) / of_channel(&stated.deviation)
        })
    });
    // A scale that is given is of real values, which a quantized input then stores by its own scale.
    Ok(match port.elem.is_float() || (takes_reals && (range.is_some() || stated.is_some())) {
        true => Dense::from_bits(Elem::F64, &layout.shape, values.map(f64::to_bits)),
        false => Dense::from_bits(Elem::I64, &layout.shape, values.map(|value| value.round() as i64 as u64)),
    })
}
