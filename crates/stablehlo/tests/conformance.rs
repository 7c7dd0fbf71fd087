//! StableHLO's own tests of its text and bytecode, if they lie in `shared` beside the checkout.

use cwise_ir::{Bytes, Graph, Result, text, verify};
use cwise_stablehlo::{portable, table};
use std::path::{Path, PathBuf};

fn files(suite: &str, extension: &str) -> Vec<PathBuf> {
    let shared = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared");
    // Unlike a tool, the folder is nothing that CI can install.
    if !shared.exists() {
        eprintln!("there is no {}, and so no `{suite}` file to test", shared.display());
        return vec![];
    }
    let folder = shared.join("conformance/stablehlo").join(suite);
    let Ok(entries) = folder.read_dir() else {
        cwise_testing::left_out(format!(
            "StableHLO's `{suite}` files, since there is no {}",
            folder.display()
        ));
        return vec![];
    };
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|end| end == extension)).collect()
}

fn parse(source: &str) -> Result<Graph> {
    text::parse(Bytes::new(source.to_owned()), table())
}

fn read(source: &str) -> Result<Graph> {
    parse(source).and_then(|graph| {
        verify(&graph, table()).and_then(|()| cwise_stablehlo::constraints::check(&graph)).map(|()| graph)
    })
}

fn judge(piece: &str) -> Result<(), String> {
    if let Some(line) = piece.lines().find(|line| line.contains("expected-error")) {
        return read(piece).map_or(Ok(()), |_| Err(format!("accepted despite {}", line.trim())));
    }
    let printed = text::print(&read(piece).map_err(|error| error.to_string())?, table());
    let again = read(&printed).map_err(|error| format!("once printed: {error}"))?;
    (text::print(&again, table()) == printed)
        .then_some(())
        .ok_or("it prints differently the second time".into())
}

#[test]
fn right_modules_print_and_parse_again_and_wrong_ones_are_refused() {
    let mut faults = vec![];
    for path in files("syntax", "mlir") {
        let mut line = 1;
        for piece in std::fs::read_to_string(&path).unwrap().split("\n// -----") {
            let name = path.file_name().unwrap().display();
            faults.extend(judge(piece).err().map(|fault| format!("{name}:{line}: {fault}")));
            line += piece.matches('\n').count() + 1;
        }
    }
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
}

/// The printed lines, without the spaces and line breaks that attributes keep from their source.
fn lines(graph: &Graph) -> Vec<String> {
    let printed: String = text::print(graph, table()).split_whitespace().collect();
    printed.split("func.func").map(String::from).collect()
}

#[test]
fn bytecode_reads_as_the_same_module_as_its_text() {
    let mut faults = vec![];
    for path in files("vhlo", "bc") {
        let from_bytecode = portable::read(Bytes::new(std::fs::read(&path).unwrap()), table());
        let Ok(source) = std::fs::read_to_string(path.with_extension("")) else {
            let message = from_bytecode.err().unwrap().message.clone();
            assert!(message.contains("2.0.0") && message.contains("1.25.3"), "{message}");
            continue;
        };
        let (got, want) = (lines(&from_bytecode.unwrap()), lines(&parse(&source).unwrap()));
        assert_eq!(got.len(), want.len(), "{}", path.display());
        let differing = got.iter().zip(&want).filter(|(got, want)| got != want);
        faults.extend(differing.map(|(got, want)| format!("B {got}\nT {want}")));
    }
    faults.sort();
    faults.dedup();
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
}
