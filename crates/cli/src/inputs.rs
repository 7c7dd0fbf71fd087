//! Matching the user's arrays to the model's inputs.

use crate::npy::{self, Archive};
use crate::port::{Port, describe};
use crate::report::{io_error, note};
use crate::{array, picture};
use cwise_ir::display::commas;
use cwise_ir::{Dense, Error, Layout, OPEN, Result, Type, bail, check_type, ensure};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(next_help_heading = "Inputs (seeded random values if none is given)")]
pub struct Inputs {
    /// All inputs, by name or as arr_0, arr_1, ...
    #[arg(long, value_name = "FILE.npz", conflicts_with = "input")]
    inputs: Option<PathBuf>,
    /// One input: a .npy, PNG or JPEG file, or a literal such as 0.5 or [[1,2],[3,4]]
    #[arg(long, value_name = "[NAME=]FILE_OR_LITERAL", allow_hyphen_values = true)]
    input: Vec<String>,
    /// What black and white in a picture become [default: as the model's metadata says, else 0,1 for floats, else
    /// all of the 8-bit type]
    #[arg(long, value_name = "LOW,HIGH", allow_hyphen_values = true, value_parser = range, requires = "input")]
    pixel_range: Option<(f64, f64)>,
    /// Fix an input's open dimensions, as in image=1x224x224x3
    #[arg(long, value_name = "[NAME=]SHAPE", value_parser = shape)]
    shape: Vec<(Option<String>, Vec<i64>)>,
}

pub fn range(text: &str) -> Result<(f64, f64), &'static str> {
    let number = |text: &str| text.trim().parse().ok().filter(|value: &f64| value.is_finite());
    text.split_once(',')
        .and_then(|(low, high)| number(low).zip(number(high)))
        .ok_or("expected two numbers, as in -1,1")
}

pub fn shape(text: &str) -> Result<(Option<String>, Vec<i64>), &'static str> {
    let (name, sizes) =
        text.rsplit_once('=').map_or((None, text), |(name, sizes)| (Some(name.into()), sizes));
    let sizes = sizes.split(['x', ',']).map(|size| size.trim().parse().ok().filter(|&size| size >= 0));
    Ok((name, sizes.collect::<Option<_>>().ok_or("expected sizes, as in 1x224x224x3")?))
}

/// A `--shape` in which a size such as `..128` is only a bound.
#[derive(Clone)]
pub struct BoundedShape {
    pub shape: (Option<String>, Vec<i64>),
    pub bounded_axes: Vec<usize>,
}

pub fn bounded_shape(text: &str) -> Result<BoundedShape, &'static str> {
    let (name, sizes) = text.split_at(text.rfind('=').map_or(0, |at| at + 1));
    let sizes = Vec::from_iter(sizes.split(['x', ',']).map(str::trim));
    let plain = Vec::from_iter(sizes.iter().map(|size| size.strip_prefix("..").unwrap_or(size)));
    let bounded_axes = (0..sizes.len()).filter(|&axis| sizes[axis] != plain[axis]).collect();
    Ok(BoundedShape { shape: shape(&format!("{name}{}", plain.join("x")))?, bounded_axes })
}

/// The input and the dimension of each bound.
pub fn bounded_sizes(ports: &[Port], flags: &[BoundedShape]) -> Result<Vec<(usize, usize)>> {
    let named = flags.iter().map(|flag| (flag.shape.0.as_deref(), &flag.bounded_axes[..])).collect();
    let each = assign(ports, "input", named)?.into_iter().enumerate();
    Ok(each
        .flat_map(|(input, axes)| axes.unwrap_or_default().iter().map(move |&axis| (input, axis)))
        .collect())
}

pub fn listing(ports: &[Port]) -> String {
    let each = ports.iter().map(|port| format!("{:?} ({})", port.name, port.describe()));
    if ports.is_empty() { "the model has none".into() } else { format!("the model has {}", commas(each)) }
}

/// The port with this name, or else the one that `arr_N` counts to.
fn find(ports: &[Port], name: &str) -> Option<usize> {
    let numbered = || name.strip_prefix("arr_")?.parse().ok().filter(|&index| index < ports.len());
    let mut named = ports.iter().filter(|port| port.name == name);
    named.next().filter(|_| named.next().is_none()).map(|port| port.index).or_else(numbered)
}

/// Gives each item to the port that it names, and those without a name to the remaining ports in order.
pub fn assign<T>(ports: &[Port], kind: &str, items: Vec<(Option<&str>, T)>) -> Result<Vec<Option<T>>> {
    let mut slots: Vec<Option<T>> = ports.iter().map(|_| None).collect();
    let (named, unnamed): (Vec<_>, Vec<_>) = items.into_iter().partition(|(name, _)| name.is_some());
    for (name, item) in named.into_iter().chain(unnamed) {
        let (index, problem) = match name {
            Some(name) => (find(ports, name), format!("there is no {kind} named {name:?}")),
            None => (slots.iter().position(Option::is_none), format!("too many {kind}s are given")),
        };
        let index = index.ok_or_else(|| Error::new(problem).help(listing(ports)))?;
        ensure!(slots[index].replace(item).is_none(), "{} is given twice", ports[index].title());
    }
    Ok(slots)
}

/// Reads one array for each port, without converting it.
pub fn read_archive(path: &Path, ports: &[Port], kind: &str) -> Result<Vec<Dense>> {
    let help = match kind {
        "input" => "write it with numpy.savez; to run on one .npy array or picture, pass it with --input",
        _ => "write it with numpy.savez",
    };
    let mut archive = Archive::open(path, help)?;
    let entries = archive.names.iter().enumerate().map(|(entry, name)| (Some(&**name), entry)).collect();
    let entries = assign(ports, kind, entries).map_err(|error| error.about(path.display()))?;
    let read = |(port, entry): (&Port, Option<usize>)| {
        let missing = || {
            Error::new(format!("{} has no array for {}", path.display(), port.title())).help(listing(ports))
        };
        let array = archive.read(entry.ok_or_else(missing)?, |elem, shape| port.accept(elem, shape));
        array.map_err(|error| error.about(format!("{} in {}", port.title(), path.display())))
    };
    ports.iter().zip(entries).map(read).collect()
}

/// The shapes that `--shape` and the arrays of `--inputs` give to the inputs.
pub fn shapes(
    ports: &[Port],
    flags: &[(Option<String>, Vec<i64>)],
    arrays: Option<&Path>,
) -> Result<Vec<Option<Vec<usize>>>> {
    let arrays = arrays.map(|path| read_archive(path, ports, "input")).transpose()?;
    let named = flags.iter().map(|(name, dims)| (name.as_deref(), &dims[..])).collect();
    let shape = |(index, dims): (usize, Option<&[i64]>)| {
        let dims = dims.or(arrays.as_ref().map(|arrays| arrays[index].shape()))?;
        Some(dims.iter().map(|&size| size as usize).collect())
    };
    Ok(assign(ports, "input", named)?.into_iter().enumerate().map(shape).collect())
}

impl Inputs {
    pub fn are_random(&self) -> bool {
        self.inputs.is_none() && self.input.is_empty()
    }

    /// All that may be the path of a file to read.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let after_names =
            self.input.iter().flat_map(|text| text.match_indices('=').map(|(at, _)| &text[at + 1..]));
        let values = self.input.iter().map(String::as_str).chain(after_names);
        values.map(Path::new).chain(self.inputs.as_deref())
    }

    /// One array for each input, of its type and of a shape that it allows.
    pub fn read(&self, mut ports: Vec<Port>, max_memory: usize) -> Result<Vec<Dense>> {
        let shapes = self.shape.iter().map(|(name, dims)| (name.as_deref(), dims)).collect();
        for (dims, port) in assign(&ports, "input", shapes)?.into_iter().zip(&mut ports) {
            if let Some(dims) = dims {
                let fits = check_type(&Type::tensor(&dims[..], port.elem)).and(port.accept(port.elem, dims));
                fits.map_err(|error| error.about(format!("--shape of {}", port.title())))?;
                port.dims = dims.clone();
                port.has_rank = true;
            }
        }
        let bytes = |port: &Port| Layout::dense(&port.least_dims()).count() as f64 * port.elem.bytes() as f64;
        if let Some(port) = ports.iter().max_by(|a, b| bytes(a).total_cmp(&bytes(b)))
            && ports.iter().map(bytes).sum::<f64>() > max_memory as f64
        {
            let title = port.title();
            let ty = describe(port.elem, &port.dims);
            let message = format!("the inputs need more memory than is allowed: {title} is {ty}");
            return Err(Error::new(message).help("`--max-memory` sets the limit"));
        }
        for port in &mut ports {
            port.max_bytes = max_memory;
        }
        let arrays = match &self.inputs {
            Some(path) => read_archive(path, &ports, "input")?,
            None if self.input.is_empty() => random(&ports)?,
            None => self.read_each(&ports)?,
        };
        let convert = |(array, port): (&Dense, &Port)| {
            if array.elem().is_float() && port.quant.is_some() {
                note(format!("{}: its real values are quantized", port.title()));
            }
            array::convert(array, port).map_err(|error| error.about(port.title()))
        };
        arrays.iter().zip(&ports).map(convert).collect()
    }

    fn read_each(&self, ports: &[Port]) -> Result<Vec<Dense>> {
        // Both a name and a path may hold `=`.
        let items = self.input.iter().map(|text| {
            let mut splits = text.match_indices('=').map(|(at, _)| (&text[..at], &text[at + 1..]));
            let named = splits.clone().find(|(name, _)| find(ports, name).is_some());
            let named = named.or_else(|| splits.next().filter(|_| !Path::new(text).exists()));
            named.map_or((None, &**text), |(name, value)| (Some(name), value))
        });
        let read = |(port, value): (&Port, Option<&str>)| {
            let missing = || Error::new(format!("{} is not given", port.title())).help(listing(ports));
            self.read_one(value.ok_or_else(missing)?, port).map_err(|error| error.about(port.title()))
        };
        ports.iter().zip(assign(ports, "input", items.collect())?).map(read).collect()
    }

    fn read_one(&self, value: &str, port: &Port) -> Result<Dense> {
        let path = Path::new(value);
        if array::is_literal(value) && !path.exists() {
            let array = array::literal(value, port, &port.least_dims())?;
            return port.accept(array.elem(), array.shape()).map(|()| array);
        }
        let mut file = BufReader::new(File::open(path).map_err(|error| io_error("read", path, error))?);
        match file.fill_buf().map_err(|error| io_error("read", path, error))? {
            start if start.starts_with(npy::MAGIC) => npy::read(file, |elem, shape| port.accept(elem, shape)),
            start if image::guess_format(start).is_ok() => picture::read(file, port, self.pixel_range),
            [b'P', b'K', ..] => {
                Err(Error::new(format!("{value} holds several arrays")).help("pass it with --inputs"))
            }
            _ => bail!("{value} is not a .npy, PNG or JPEG file"),
        }
    }
}

pub fn random(ports: &[Port]) -> Result<Vec<Dense>> {
    if let Some(port) = ports.iter().find(|port| !port.has_rank) {
        return Err(
            Error::new(format!("the model gives no shape to {}", port.title())).help("set it with --shape")
        );
    }
    if !ports.is_empty() {
        note("no inputs are given, so seeded random ones are used".into());
    }
    if ports.iter().any(|port| port.dims.contains(&OPEN)) {
        note("open dimensions are taken as 1 (set them with --shape)".into());
    }
    let mut rng = fastrand::Rng::with_seed(0);
    ports.iter().map(|port| array::random(port, &port.least_dims(), &mut rng)).collect()
}
