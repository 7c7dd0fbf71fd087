//! Checks the built-in texts while cwise is built.

use crate::Rules;
use cwise_ir::table::Table;
use cwise_ir::{Result, form};
use std::path::Path;

/// For a build script: checks the `.ops` files in some folders, each folder against those before it, and the
/// `.rules` files among them against all, and against the file of views. A fault fails the build.
pub fn check_folders(folders: &[&str]) {
    fn passed<T>(path: &Path, result: Result<T, impl std::fmt::Display>) -> T {
        result.unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }
    let (mut table, mut rule_files) = (Table::default(), vec![]);
    for folder in folders.iter().map(Path::new) {
        for entry in passed(folder, folder.read_dir()) {
            let path = passed(folder, entry).path();
            let Some(kind @ ("ops" | "rules")) = path.extension().and_then(|kind| kind.to_str()) else {
                continue;
            };
            println!("cargo::rerun-if-changed={}", path.display());
            let text = passed(&path, std::fs::read_to_string(&path)).leak();
            if kind == "ops" {
                let own = passed(&path, Table::load(text, |_| None));
                passed(&path, own.check().and(own.forms().try_for_each(|form| form.parsed().map(drop))));
                table = table.merge(&own);
            } else {
                rule_files.push((passed(&path, form::split(text)), path));
            }
        }
        passed(folder, Rules::lowering(&table, |_| true).and_then(|rules| rules.check()));
    }
    let views =
        || rule_files.iter().filter(|(_, path)| path.ends_with("views.rules")).flat_map(|file| &file.0);
    for (forms, path) in &rule_files {
        passed(path, Rules::new(&table, views().chain(forms)).and_then(|rules| rules.check()));
    }
}
