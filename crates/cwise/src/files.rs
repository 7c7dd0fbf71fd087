//! Files that appear whole or not at all.

use cwise_runtime::Hold;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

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
