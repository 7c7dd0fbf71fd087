//! Stands for `adapter` in a build without wgpu, where no GPU can be opened.

use crate::{Job, Limits, Schedule};
use cwise_ir::{Error, Result};

pub enum Gpu {}
pub enum Code {}
pub enum Memory {}

impl Gpu {
    pub fn open() -> Result<&'static Gpu> {
        Err(Error::new("this cwise was built without its `gpu` feature").help("choose `--device cpu`"))
    }

    pub fn name(&self) -> &str {
        match *self {}
    }

    pub fn limits(&self) -> Limits {
        match *self {}
    }

    pub fn load(&self, _: Schedule) -> Result<Code> {
        match *self {}
    }
}

impl Code {
    pub fn memory(&self) -> Result<Memory> {
        match *self {}
    }

    pub fn run(&self, _: &mut Memory, _: Job) -> Result<()> {
        match *self {}
    }
}
