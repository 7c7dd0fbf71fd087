//! The attributes and types of VHLO and `sdy`, by their codes. Each is read as StableHLO's text would be.

use cwise_ir::bytecode::{Cursor, Reader, unknown};
use cwise_ir::display::commas;
use cwise_ir::{Attr, Elem, Quant, Result, TensorType, Type, bail, ensure};

/// For each code, the attribute's name and its cases in order.
const ENUMERATIONS: [(u64, &str, &str); 8] = [
    (3, "comparison_direction", "EQ NE GE GT LE LT"),
    (4, "comparison_type", "NOTYPE FLOAT TOTALORDER SIGNED UNSIGNED"),
    (7, "fft_type", "FFT IFFT RFFT IRFFT"),
    (11, "precision", "DEFAULT HIGH HIGHEST"),
    (12, "rng_algorithm", "DEFAULT THREE_FRY PHILOX"),
    (13, "rng_distribution", "NONE UNIFORM NORMAL"),
    (16, "transpose", "TRANSPOSE_INVALID NO_TRANSPOSE TRANSPOSE ADJOINT"),
    (19, "result_accuracy_mode", "DEFAULT HIGHEST TOLERANCE"),
];

/// The types without parameters, in the order of their codes. `-` stands for one that has some.
const PLAIN_TYPES: &str = "i1 - bf16 f16 f32 f64 f8E4M3FN f8E5M2 - index i4 i8 i16 i32 i64 ui4 ui8 ui16 ui32 ui64 - - \
    !stablehlo.token - - - !shape.witness f8E4M3FNUZ f8E5M2FNUZ f8E4M3B11FNUZ - i2 ui2 none tf32 f8E4M3 f8E3M4 \
    f4E2M1FN f6E2M3FN f6E3M2FN f8E8M0FNU";

fn text(text: String) -> Attr {
    Attr::Opaque(text.into())
}

fn float(from: &mut Cursor) -> Result<f64> {
    from.bits(Elem::F64).map(f64::from_bits)
}

/// VHLO says first whether an attribute follows.
fn optional(reader: &mut Reader, from: &mut Cursor) -> Result<Option<Attr>> {
    (from.unsigned()? != 0).then(|| reader.attr(from)).transpose()
}

pub fn attr(reader: &mut Reader, dialect: &str, code: u64, from: &mut Cursor) -> Result<Attr> {
    match dialect {
        "vhlo" => vhlo_attr(reader, code, from),
        "sdy" => sdy_attr(reader, code, from).map(text),
        _ => Ok(text(format!("#{dialect}.unread"))),
    }
}

fn vhlo_attr(reader: &mut Reader, code: u64, from: &mut Cursor) -> Result<Attr> {
    if let Some((_, name, cases)) = ENUMERATIONS.iter().find(|row| row.0 == code) {
        let number = from.unsigned()?;
        let case = cases.split(' ').nth(number as usize).ok_or_else(|| unknown("vhlo", name, number))?;
        return Ok(text(if code == 19 {
            format!("#stablehlo.{name}<{case}>")
        } else {
            format!("#stablehlo<{name} {case}>")
        }));
    }
    Ok(match code {
        1 => Attr::List(reader.attrs(from)?.into()),
        2 => Attr::Bool(from.unsigned()? != 0),
        5 => Attr::Int(from.unsigned()? as i64, Elem::I32),
        6 => reader.dictionary(from)?,
        8 | 9 => reader.number(from)?,
        10 => text(format!(
            "#stablehlo.output_operand_alias<output_tuple_indices = {:?}, operand_index = {}, operand_tuple_indices = {:?}>",
            from.list(Cursor::signed)?,
            from.signed()?,
            from.list(Cursor::signed)?
        )),
        14 => reader.string(from)?,
        15 => reader.dense(from)?,
        17 => Attr::Type(reader.ty(from)?),
        18 => Attr::Ints(from.list(Cursor::signed)?.into()),
        20 => crate::plumbing::accuracy(float(from)?, float(from)?, from.signed()?, &reader.attr(from)?),
        21 => text(format!("({}){}", from.signed()?, from.signed()?)),
        22 => {
            let (name, part) = (reader.attr(from)?, optional(reader, from)?);
            let part = part.map_or(String::new(), |part| format!(", sub_axis_info = {part}"));
            text(format!("#stablehlo.axis_ref<name = {name}{part}>"))
        }
        23 => {
            let mesh = match reader.attr(from)? {
                Attr::Str(name) => Attr::Symbol(name),
                mesh => mesh,
            };
            text(format!("#stablehlo.replica_group_mesh_axes<mesh = {mesh}, axes = {}>", reader.attr(from)?))
        }
        24 => text(format!("#stablehlo.mesh_axis<name = {}, size = {}>", reader.attr(from)?, from.signed()?)),
        25 => {
            let (axes, order) = (reader.attr(from)?, optional(reader, from)?);
            text(format!(
                "#stablehlo.mesh<axes = {axes}{}>",
                order.map_or(String::new(), |ids| format!(", device_ids = {ids}"))
            ))
        }
        _ => return Err(unknown("vhlo", "attribute", code)),
    })
}

/// Meshes and shardings. The rest of `sdy` only guides a partitioner, and is not read.
fn sdy_attr(reader: &mut Reader, code: u64, from: &mut Cursor) -> Result<String> {
    let list =
        |reader: &mut Reader, from: &mut Cursor| reader.attrs(from).map(|items| commas(&items).to_string());
    let named =
        |name: &str, items: String| if items.is_empty() { items } else { format!(", {name}={{{items}}}") };
    Ok(match code {
        0 => format!("#sdy<manual_axes{{{}}}>", list(reader, from)?),
        1 => format!("{}={}", reader.string(from)?, from.signed()?),
        2 => match (list(reader, from)?, from.list(Cursor::signed)?) {
            (axes, ids) if ids.is_empty() => format!("#sdy.mesh<[{axes}]>"),
            (axes, ids) => format!("#sdy.mesh<[{axes}], device_ids={ids:?}>"),
        },
        3 => format!(":({}){}", from.signed()?, from.signed()?),
        4 => format!("{}{}", reader.string(from)?, commas(&reader.optional_attr(from)?)),
        5 => match (list(reader, from)?, from.byte()? != 0) {
            (axes, true) => format!("{{{axes}}}"),
            (axes, false) => format!("{{{axes}{}?}}", if axes.is_empty() { "" } else { ", " }),
        },
        6 | 15 | 17 => format!(
            "#sdy.sharding<{}, [{}]{}{}>",
            reader.attr(from)?.to_string().trim_start_matches("#sdy."),
            list(reader, from)?,
            named("replicated", list(reader, from)?),
            named("unreduced", if code == 6 { String::new() } else { list(reader, from)? })
        ),
        7 | 16 => {
            let each: Vec<String> = reader.attrs(from)?.iter().map(Attr::to_string).collect();
            format!(
                "#sdy.sharding_per_value<[{}]>",
                commas(each.iter().map(|one| one.trim_start_matches("#sdy.sharding")))
            )
        }
        _ => "#sdy.unread".into(),
    })
}

pub fn ty(reader: &mut Reader, dialect: &str, code: u64, from: &mut Cursor) -> Result<Type> {
    Ok(match code {
        0 if dialect == "stablehlo" => Type::Opaque("!stablehlo.token".into()),
        _ if dialect != "vhlo" => return Err(unknown(dialect, "type", code)),
        1 => reader.complex_type(from)?,
        8 => reader.function_type(from)?,
        20 => reader.tensor_type(from, true)?,
        21 => match (reader.attr(from)?, reader.tensor_type(from, true)?) {
            (Attr::Ints(bounds), Type::Tensor(tensor)) => {
                let bounds =
                    cwise_ir::Bounds(bounds.iter().map(|&bound| bound.max(cwise_ir::OPEN)).collect());
                Type::Tensor(TensorType { bounds, ..TensorType::clone(&tensor) }.into())
            }
            (_, ty) => ty,
        },
        23 => Type::Tuple(reader.types(from)?.into()),
        24 | 30 => quantized(reader, from, code == 30)?,
        25 => reader.tensor_type(from, false)?,
        41 => {
            Type::Opaque(reader.tensor_type(from, true)?.to_string().replacen("tensor", "memref", 1).into())
        }
        42 => Type::Opaque(format!("!stablehlo.future<{}>", commas(&reader.types(from)?)).into()),
        _ => Type::named(
            PLAIN_TYPES.split(' ').nth(code as usize).ok_or_else(|| unknown("vhlo", "type", code))?,
        )?,
    })
}

fn quantized(reader: &mut Reader, from: &mut Cursor, has_axis: bool) -> Result<Type> {
    let is_signed = from.unsigned()? & 1 == 1;
    let (Type::Scalar(Elem::Int(bits) | Elem::UInt(bits)), Type::Scalar(Elem::Float(expressed))) =
        (reader.ty(from)?, reader.ty(from)?)
    else {
        bail!("a quantized type must store integers that stand for floats")
    };
    let elem = if is_signed { Elem::Int(bits) } else { Elem::UInt(bits) };
    let (axis, range, scales, zero_points);
    if has_axis {
        (axis, range) = (Some(from.unsigned()? as i64), (from.signed()?, from.signed()?));
        (scales, zero_points) = (from.list(float)?, from.list(Cursor::signed)?);
    } else {
        (axis, scales, zero_points) = (None, vec![float(from)?], vec![from.signed()?]);
        range = (from.signed()?, from.signed()?);
    }
    let are_valid =
        scales.len() == zero_points.len() && scales.iter().all(|&scale| scale.is_finite() && scale > 0.0);
    ensure!(are_valid, "quantization needs positive, finite scales and a zero point for each");
    let range = Some(range).filter(|&(least, most)| (least.into(), most.into()) != elem.integer_range());
    let quant = Some(Quant { expressed, axis, scales, zero_points, range }.into());
    Ok(Type::Tensor(TensorType { dims: None, elem, quant, bounds: Default::default() }.into()))
}
