//! Calibration data: arrays with one row for each sample, or a folder of pictures.

use crate::inputs;
use crate::npy::{self, Archive};
use crate::port::{Port, describe};
use crate::report::{held, io_error, note};
use crate::{array, picture};
use cwise_driver::files::has_extension;
use cwise_engine::Tensor;
use cwise_ir::{Dense, Error, Layout, OPEN, Result, bail, ensure, meet_dims};
use std::fs::File;
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};

/// How many samples are made up when there are none.
const RANDOM_SAMPLES: usize = 8;

pub type Samples = Vec<Vec<Tensor>>;

fn tensor(values: &Dense, port: &Port) -> Result<Tensor> {
    let converted = array::convert(values, port).map_err(|error| error.about(port.title()))?;
    Ok(Tensor::from_dense(&converted)?)
}

pub fn random(ports: &[Port]) -> Result<Samples> {
    note("no --data is given, so errors are measured on seeded random inputs".into());
    let mut rng = fastrand::Rng::with_seed(0);
    let mut one = |port: &Port| tensor(&array::random(port, &port.least_dims(), &mut rng)?, port);
    (0..RANDOM_SAMPLES).map(|_| ports.iter().map(&mut one).collect()).collect()
}

/// `progress` is told how many pictures are read out of how many.
pub fn read(
    path: &Path,
    ports: &[Port],
    range: Option<(f64, f64)>,
    progress: &dyn Fn(usize, usize),
) -> Result<Samples> {
    if path.is_dir() {
        return pictures(path, ports, range, progress);
    }
    let arrays = if let ([_], true) = (ports, has_extension(path, "npy")) {
        let file = File::open(path).map_err(|error| io_error("read", path, error))?;
        vec![npy::read(BufReader::new(file), |_, _| Ok(()))?]
    } else {
        let help = "--data takes a file from numpy.savez, or for a model with one input a .npy file or a folder of pictures";
        let mut archive = Archive::open(path, help)?;
        // The only array is meant for the only input, whatever its name.
        let is_plain = ports.len() == 1 && archive.names.len() == 1;
        let entries = archive
            .names
            .iter()
            .enumerate()
            .map(|(entry, name)| (Some(&**name).filter(|_| !is_plain), entry));
        let entries =
            inputs::assign(ports, "input", entries.collect()).map_err(|error| error.about(path.display()))?;
        let read = |(port, entry): (&Port, Option<usize>)| match entry {
            Some(entry) => archive.read(entry, |_, _| Ok(())),
            None => bail!("{} has no array for {}", path.display(), port.title()),
        };
        ports.iter().zip(entries).map(read).collect::<Result<_>>()?
    };
    let columns = arrays.iter().zip(ports).map(|(all, port)| split(all, port)).collect::<Result<Vec<_>>>()?;
    let count = columns.first().map_or(1, Vec::len);
    ensure!(
        columns.iter().all(|column| column.len() == count),
        "the arrays in {} differ in their numbers of samples",
        path.display()
    );
    let mut columns: Vec<_> = columns.into_iter().map(Vec::into_iter).collect();
    Ok((0..count).map(|_| columns.iter_mut().filter_map(Iterator::next).collect()).collect())
}

/// Samples lie along a dimension of their own, or one after another along the batch.
fn split(all: &Dense, port: &Port) -> Result<Vec<Tensor>> {
    let batch = port.dims.first().map_or(1, |&size| if size == OPEN { 1 } else { size.max(1) });
    let (count, shape) = match all.shape() {
        [count, rest @ ..] if rest.len() == port.dims.len() => (*count, rest.to_vec()),
        [rows, rest @ ..] if rows % batch == 0 => (rows / batch, [&[batch], rest].concat()),
        whole => (1, whole.to_vec()),
    };
    if meet_dims(&shape, &port.dims).is_none() {
        let found = describe(all.elem(), all.shape());
        let wanted = describe(port.elem, &port.dims);
        let error = Error::new(format!("{}: the data is {found}, but the model has {wanted}", port.title()));
        return Err(error.help("stack the samples along the first dimension"));
    }
    let one = Layout::dense(&shape);
    let sample = |at: i64| tensor(&all.view(&Layout { offset: at * one.count(), ..one.clone() }), port);
    (0..count).map(sample).collect()
}

/// The file of `--data`, or the PNG and JPEG files in its folder and in the folders under it, by name.
pub fn files(data: &Path) -> Result<Vec<PathBuf>> {
    if !data.is_dir() {
        return Ok(vec![data.to_owned()]);
    }
    let mut pending = vec![data.to_owned()];
    let mut paths = vec![];
    while let Some(folder) = pending.pop() {
        for entry in folder.read_dir().map_err(|error| io_error("read", &folder, error))? {
            let entry = entry.map_err(|error| io_error("read", &folder, error))?;
            let path = entry.path();
            let is_hidden = entry.file_name().to_string_lossy().starts_with('.');
            if !is_hidden && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(path);
            } else if !is_hidden && ["png", "jpg", "jpeg"].iter().any(|kind| has_extension(&path, kind)) {
                paths.push(path);
            }
        }
    }
    ensure!(!paths.is_empty(), "{} has no PNG or JPEG file", data.display());
    paths.sort();
    Ok(paths)
}

fn pictures(
    folder: &Path,
    ports: &[Port],
    range: Option<(f64, f64)>,
    progress: &dyn Fn(usize, usize),
) -> Result<Samples> {
    let [port] = ports else {
        bail!("pictures are for a model with one input, and this one has {}", ports.len())
    };
    let paths = files(folder)?;
    let mut shown = std::collections::HashSet::new();
    let read = |(at, path): (usize, &PathBuf)| {
        let file = File::open(path).map_err(|error| io_error("read", path, error))?;
        let (values, notes) = held(|| picture::read(file, port, range));
        // The first picture's note on size and scale stands for all, and any other note is shown once.
        for line in notes.lines().skip(usize::from(at > 0)).filter(|&line| shown.insert(line.to_owned())) {
            _ = writeln!(std::io::stderr(), "{line}");
        }
        progress(at + 1, paths.len());
        Ok(vec![tensor(&values.map_err(|error| error.about(path.display()))?, port)?])
    };
    paths.iter().enumerate().map(read).collect()
}
