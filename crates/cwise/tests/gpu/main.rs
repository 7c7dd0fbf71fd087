//! Placement, which needs no GPU, and what the random graphs leave untested on one.
#![cfg(feature = "cli")]

mod adapter;
mod placement;

use serde_json::Value;
use std::process::Command;

const FAST: &str = include_str!("../formats/gpu_version_1.json");
const BIG: &str = "tensor<512x512xf32>";

/// A function of `%x` and `%w` that returns `%y`. In `body`, `T` stands for their type.
fn function(ty: &str, body: &str) -> String {
    let body = body.replace("DOT", "contracting_dims = [1] x [0] : (T, T) -> T").replace('T', ty);
    format!("func.func @main(%x: {ty}, %w: {ty}) -> {ty} {{\n{body}\nreturn %y : {ty}\n}}")
}

/// A folder to run in, with `model.mlir`, `gpu.json` and a cache of its own.
struct Folder {
    folder: tempfile::TempDir,
    hides_gpu: bool,
}

impl Folder {
    fn new(model: &str) -> Folder {
        let folder = Folder { folder: tempfile::tempdir().unwrap(), hides_gpu: true };
        folder.write("model.mlir", model);
        folder.write("gpu.json", FAST);
        folder
    }

    fn write(&self, name: &str, content: &str) {
        std::fs::write(self.folder.path().join(name), content).unwrap();
    }

    #[track_caller]
    fn exits(&self, code: i32, line: &str) -> (String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cwise"));
        command.args(line.split(' ')).current_dir(&self.folder).env("XDG_CACHE_HOME", self.folder.path());
        let done = command.envs(self.hides_gpu.then_some(("WGPU_BACKEND", "noop"))).output().unwrap();
        let [out, errors] = [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(done.status.code(), Some(code), "{out}{errors}");
        (out, errors)
    }

    /// Where the ops would be, with the GPU of `gpu.json`.
    fn placement(&self, device: &str) -> Value {
        let line = format!("info model.mlir --json --threads 2 --device {device} --device-file gpu.json");
        serde_json::from_str::<Value>(&self.exits(0, &line).0).unwrap()["placement"].take()
    }
}
