//! `cwise run`.

use crate::job::{Compiled, Job};
use crate::metadata::{self, Labels};
use crate::port::Port;
use crate::report::{note, output, read_text};
use crate::summary::{Tolerance, is_scores, summary};
use crate::{inputs, npy};
use cwise_ir::{Dense, Error, Result};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("comparison").args(["expect", "verify"]).multiple(true)))]
pub struct Run {
    /// Write the results as arr_0, arr_1, ...
    #[arg(long, value_name = "FILE.npz")]
    outputs: Option<PathBuf>,
    /// Show the best classes by name, from a file with one name a line [default: the model's own labels]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// Fail unless the results match these
    #[arg(long, value_name = "FILE.npz")]
    expect: Option<PathBuf>,
    /// Fail unless the reference evaluator agrees, and name the first layer that differs
    #[arg(long, conflicts_with = "engine")]
    verify: bool,
    #[command(flatten)]
    dump: crate::dump::Dump,
    #[command(flatten)]
    tolerance: Tolerance,
    #[command(flatten)]
    pub job: Job,
}

impl Run {
    pub fn execute(&self) -> Result<()> {
        let read = self.job.paths().chain(self.labels.as_deref()).chain(self.expect.as_deref());
        crate::outputs::check(&self.job.model, read, self.outputs.iter().chain(&self.dump.dump_html))?;
        self.dump.around(&self.job.model, || self.run())
    }

    fn run(&self) -> Result<()> {
        let given = self.labels.as_deref().map(read_text).transpose()?.map(|text| Labels::new(&text, false));
        let Compiled { program, inputs, model, metadata, options, .. } = self.job.compile()?;
        let own = metadata::labels(&model, &metadata);
        // The weights are packed by now, so the file's pages can go.
        let model = Some(model).filter(|_| self.verify);

        let ports = Port::all("output", program.outputs());
        let fits = |labels: &Labels, dims: &[i64]| {
            labels.names_values || (is_scores(dims) && dims.last() == Some(&(labels.names.len() as i64)))
        };
        if let Some(given) = given.as_ref().filter(|given| !ports.iter().any(|port| fits(given, &port.dims)))
        {
            let message =
                format!("there are {} labels, but no output is a row of as many scores", given.names.len());
            return Err(Error::new(message).help(inputs::listing(&ports)));
        }
        let expected =
            self.expect.as_ref().map(|path| inputs::read_archive(path, &ports, "output")).transpose()?;

        let results: Vec<Dense> =
            program.session()?.run(&inputs)?.into_iter().map(|x| x.to_dense()).collect();
        crate::ranks::leave();
        if let Some(path) = &self.outputs {
            npy::save(path, &results)?;
        }
        let describe = |(port, result): (&Port, &Dense)| {
            let mut labels = given.iter().chain(own.get(port.index).into_iter().flatten());
            summary(port, result, labels.find(|labels| fits(labels, result.shape())))
        };
        output(&ports.iter().zip(&results).map(describe).collect::<String>())?;
        if let Some(model) = &model {
            crate::verify::verify(model, &options, &inputs, &results, &self.tolerance)?;
            let is_narrow = options.precision != cwise_driver::Precision::F32;
            note(format!(
                "the reference evaluator agrees{}",
                if is_narrow { " with the results in f32" } else { "" }
            ));
        }
        if let Some(expected) = expected {
            for ((port, got), want) in ports.iter().zip(&results).zip(&expected) {
                self.tolerance.check(port, got, want)?;
            }
            note("all results are as expected".into());
        }
        Ok(())
    }
}
