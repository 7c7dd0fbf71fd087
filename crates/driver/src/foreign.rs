//! Files that cwise does not read, but that users take for models. Once reading has failed, the error says what the file
//! is and how to get a model from it.

use crate::front_end;
use cwise_ir::Error;
use std::path::Path;

/// How many entries of a folder are looked at.
const MOST_ENTRIES: usize = 1000;

struct Format {
    what: &'static str,
    has_contents: fn(&[u8]) -> bool,
    /// How the names of its files end.
    names: &'static [&'static str],
    help: &'static str,
}

const FROM_PYTORCH: &str = "load the network with its weights in PyTorch, and export it: \
    `torch.onnx.export(model.eval(), sample_inputs, \"model.onnx\")`";

const FORMATS: &[Format] = &[
    Format {
        what: "in ONNX Runtime's own format",
        has_contents: |bytes| bytes.get(4..8) == Some(b"ORTM"),
        names: &[".ort"],
        help: "name the .onnx file that it was made from",
    },
    Format {
        what: "the weights of a Keras model, without its graph",
        has_contents: |_| false,
        names: &[".weights.h5"],
        help: "build the model, call `model.load_weights`, and export it: `model.export(\"exported\")`",
    },
    Format {
        what: "a Keras model, which holds layers and no graph",
        has_contents: |_| false,
        names: &[".keras"],
        help: "export it as a SavedModel: `keras.saving.load_model(\"model.keras\").export(\"exported\")`",
    },
    Format {
        what: "an HDF5 file, in which Keras saves layers or weights, and no graph",
        has_contents: |bytes| bytes.starts_with(b"\x89HDF\r\n\x1a\n"),
        names: &[".h5", ".hdf5"],
        help: "export it as a SavedModel: `keras.saving.load_model(\"model.h5\").export(\"exported\")`",
    },
    Format {
        what: "a PyTorch file",
        // The number that `torch.save` pickled first, before it wrote ZIP archives.
        has_contents: |bytes| bytes.get(2..8) == Some(b"\x8a\x0a\x6c\xfc\x9c\x46"),
        names: &[".pt", ".pth", ".pt2", ".ptl", "data.pkl", "pytorch_model.bin"],
        help: FROM_PYTORCH,
    },
    Format {
        what: "a safetensors file, which holds weights and no graph",
        has_contents: |bytes| bytes.get(4..10) == Some(b"\0\0\0\0{\""),
        names: &[".safetensors"],
        help: FROM_PYTORCH,
    },
    Format {
        what: "a GGUF file, which holds weights and no graph",
        has_contents: |bytes| bytes.starts_with(b"GGUF"),
        names: &[".gguf"],
        help: FROM_PYTORCH,
    },
    Format {
        what: "the graph of a SavedModel, apart from its folder",
        has_contents: |bytes| bytes.starts_with(b"\x08\x01\x12") || bytes.starts_with(b"saved_model_schema"),
        names: &[],
        help: "name the folder that holds it as saved_model.pb, beside `variables`",
    },
    Format {
        what: "a part of a TensorFlow checkpoint, which holds no graph to run",
        has_contents: |bytes| {
            cwise_tensorflow::is_checkpoint_index(bytes) || bytes.starts_with(b"model_checkpoint_path")
        },
        names: &[".index", ".meta", ".ckpt", ".data-00000-of-00001"],
        help: "name the SavedModel that it belongs to, or restore it into its model and export that: \
            `tf.saved_model.save(model, \"exported\", signatures=...)`",
    },
    Format {
        what: "a tar archive",
        has_contents: |bytes| bytes.get(257..262) == Some(b"ustar"),
        names: &[".tar", ".tar.gz", ".tgz"],
        help: "extract it with `tar -xf`, and name the model",
    },
    Format {
        what: "compressed with xz, bzip2 or zstd",
        has_contents: |bytes| {
            [&b"\xfd7zXZ"[..], b"BZh", b"\x28\xb5\x2f\xfd"].iter().any(|it| bytes.starts_with(it))
        },
        names: &[".xz", ".bz2", ".zst"],
        help: "unpack it first; only gzip and ZIP are opened",
    },
];

impl Format {
    fn named(name: &str) -> Option<&'static Format> {
        let name = name.to_ascii_lowercase();
        FORMATS.iter().find(|format| format.names.iter().any(|end| name.ends_with(end)))
    }

    fn refusal(&self, subject: &str) -> Error {
        Error::new(format!("cwise cannot run {subject}: it is {}", self.what)).help(self.help)
    }
}

/// For a file that no front end has read.
pub fn in_file(path: Option<&Path>, bytes: &[u8]) -> Option<Error> {
    if cwise_tflite::is_tflite(bytes) || cwise_onnx::is_onnx(bytes) {
        return None;
    }
    let by_name = path.and_then(|path| Format::named(&path.to_string_lossy()));
    let by_contents = FORMATS.iter().find(|format| (format.has_contents)(bytes));
    // Only its name tells Keras's weights from a whole model.
    let is_weights = path.is_some_and(|path| path.to_string_lossy().ends_with(".weights.h5"));
    Some(by_contents.filter(|_| !is_weights).or(by_name)?.refusal("this file"))
}

/// For a ZIP archive with these members, of which none is a model.
pub fn in_archive(members: &[String]) -> Option<Error> {
    let has = |end: &str| members.iter().any(|member| member.ends_with(end));
    if has("saved_model.pb") {
        let error = Error::new("the ZIP archive holds a SavedModel, which is read only as a folder");
        return Some(error.help("extract it with `unzip`, and name the folder of saved_model.pb"));
    }
    let own = [("model.weights.h5", ".keras"), ("data.pkl", ".pt"), ("archive_format", ".pt2")];
    match own.into_iter().find(|(member, _)| has(member)) {
        Some((_, extension)) => Some(Format::named(extension)?.refusal("this file")),
        None => members
            .iter()
            .find_map(|name| Some(Format::named(name)?.refusal(&format!("the archive's {name}")))),
    }
}

/// For a path that is no file: a folder, or the prefix of a checkpoint's files.
pub fn at_path(path: &Path) -> Option<Error> {
    if !path.exists() && path.with_added_extension("index").is_file() {
        return Some(Format::named(".index")?.refusal(&path.display().to_string()));
    }
    let mut entries = Vec::from_iter(path.read_dir().ok()?.flatten().take(MOST_ENTRIES).map(|it| it.path()));
    entries.sort();
    let is_model = |entry: &&std::path::PathBuf| {
        let extension = entry.extension().and_then(|end| end.to_str());
        matches!(extension, Some("tflite" | "task" | "onnx" | "pb" | "mlir"))
            || front_end::of_folder(entry).is_some()
    };
    if let Some(model) = entries.iter().find(is_model) {
        let error = Error::new(format!("{} is a folder that holds no saved_model.pb", path.display()));
        return Some(error.help(format!("name a model in it, such as {}", model.display())));
    }
    let mut names = entries.iter().map(|entry| entry.display().to_string());
    names.find_map(|name| Some(Format::named(&name)?.refusal(&name)))
}
