//! Reading users' text, and writing files that appear whole or not at all.

use crate::error::io_error;
use cwise_runtime::Hold;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

pub fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// A text file with LF line ends, whichever it was saved with.
pub fn read_text(path: &Path) -> cwise_ir::Result<String> {
    let bytes = std::fs::read(path).map_err(|cause| io_error("read", path, cause))?;
    // UTF-16 without a byte order mark can be valid UTF-8, but has zeros.
    let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
    text.map(cwise_ir::text::with_line_feeds).ok_or_else(|| {
        io_error("read", path, "it is not UTF-8 text").help("save it as UTF-8, and not as UTF-16 or Latin-1")
    })
}

/// A temporary file that is written in full. Dropping it removes it.
pub struct Draft {
    file: tempfile::TempPath,
    target: PathBuf,
    _hold: Hold,
}

impl Draft {
    /// Makes the folder if need be.
    pub fn new(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<Draft> {
        // A link keeps pointing where it did.
        let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        if target.exists() && !target.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let (folder, _hold) = (target.parent().unwrap_or(&target), Hold::default());
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        write(file.as_file_mut())?;
        Ok(Draft { file: file.into_temp_path(), target, _hold })
    }

    pub fn publish(self) -> io::Result<()> {
        Ok(self.file.persist(self.target)?)
    }
}
