//! The files that a model was read from.
//!
//! A small file is copied. A large one is mapped, so that loading costs neither time nor memory, and then the model's
//! weights change with it. So all work on them runs inside [`Origin::reading`], which refuses a file that has changed.

use crate::error::io_error;
use crate::{Result, Rules};
use cwise_ir::Bytes;
use cwise_runtime::{MappedFile, NoFork};
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// Copying less than this takes about as long as mapping it.
const LEAST_MAPPED_BYTES: u64 = 1 << 20;

#[derive(Clone, Default)]
pub struct Origin {
    /// The model's own files, unless it was loaded from bytes.
    model: Vec<PathBuf>,
    rules: Vec<PathBuf>,
    mapped: Vec<Arc<Mapped>>,
}

struct Mapped {
    path: PathBuf,
    /// It stays the file that is mapped, whatever becomes of its path.
    file: File,
    at_first: Metadata,
    bytes: MappedFile,
}

struct SharedBytes(Arc<Mapped>);

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes.as_ref()
    }
}

impl Origin {
    /// Runs `read`, which opens the model's files through the origin that it is given.
    pub(crate) fn of<T>(
        model: Vec<PathBuf>,
        read: impl FnOnce(&mut Origin) -> Result<T>,
    ) -> Result<(T, Origin)> {
        let _no_fork = NoFork::default();
        let mut origin = Origin { model, ..Origin::default() };
        let outcome = catch_unwind(AssertUnwindSafe(|| read(&mut origin)));
        Ok((origin.vouch_for(outcome)?, origin))
    }

    /// The bytes of one of the model's files.
    pub(crate) fn open(&mut self, path: &Path) -> Result<Bytes> {
        let bytes = self.copy_or_map(path).map_err(|cause| io_error("read", path, cause))?;
        if bytes.starts_with(b"version https://git-lfs.") {
            let error =
                io_error("read", path, "it is a Git LFS pointer, and not the file that it stands for");
            return Err(error.help("`git lfs pull` fetches that").into());
        }
        Ok(bytes)
    }

    /// Like [`Origin::open`], for a file that only the model itself names.
    pub(crate) fn open_part(&mut self, path: &Path) -> Result<Bytes> {
        self.model.extend(path.canonicalize());
        self.open(path)
    }

    fn copy_or_map(&mut self, path: &Path) -> io::Result<Bytes> {
        let mut file = File::open(path)?;
        let at_first = file.metadata()?;
        if !at_first.is_file() {
            return Err(io::Error::other("it is not a regular file, nor a folder that holds saved_model.pb"));
        }
        if at_first.len() < LEAST_MAPPED_BYTES || is_fresh(&at_first) {
            let mut bytes = vec![];
            file.read_to_end(&mut bytes)?;
            if is_written(&at_first, &file.metadata()?) {
                return Err(io::Error::other("it is still being written"));
            }
            return Ok(Bytes::new(bytes));
        }
        let (path, bytes) = (path.canonicalize()?, MappedFile::new(&file)?);
        let mapped = Arc::new(Mapped { path, file, at_first, bytes });
        self.mapped.push(mapped.clone());
        Ok(Bytes::new(SharedBytes(mapped)))
    }

    /// The origin of what is made from the model with these rules.
    pub fn with_rules(&self, rules: &[Rules]) -> Origin {
        Origin { rules: rules.iter().filter_map(|rules| rules.path.clone()).collect(), ..self.clone() }
    }

    /// Every file of the model, and those of its rules.
    pub fn files(&self) -> Vec<PathBuf> {
        [&self.model[..], &self.rules].concat()
    }

    /// Refuses to write over one of the files.
    pub fn spare(&self, output: &Path) -> cwise_ir::Result<()> {
        crate::files::spare_model(&self.model, output)?;
        self.rules.iter().try_for_each(|rules| crate::files::spare_input(rules, output))
    }

    /// Does work that reads the model, and gives its outcome only if no file has changed by its end. The compiler fills
    /// in its tables as it goes, so a fork waits meanwhile.
    pub fn reading<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _no_fork = NoFork::default();
        self.check()?;
        self.vouch_for(catch_unwind(AssertUnwindSafe(work)))
    }

    /// A change explains any error, and any panic.
    fn vouch_for<T>(&self, outcome: std::thread::Result<Result<T>>) -> Result<T> {
        self.check()?;
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    pub fn check(&self) -> Result<()> {
        let Some(changed) = self.mapped.iter().find(|mapped| mapped.has_changed()) else { return Ok(()) };
        let message = format!("{} has changed since the model was loaded", changed.path.display());
        let help = "load it again; a loaded model outlasts a new file that is renamed over its own";
        Err(cwise_ir::Error::new(message).help(help).into())
    }
}

impl Mapped {
    fn has_changed(&self) -> bool {
        let Ok(now) = self.file.metadata() else { return true };
        self.bytes.has_lost_pages() || is_written(&self.at_first, &now) || self.hides_a_write(&now)
    }

    /// `cp -p` can put back the time of the last write, but not that of the last change of status. That also moves when
    /// the file is renamed or linked or gets new rights, all of which leave its bytes alone.
    fn hides_a_write(&self, now: &Metadata) -> bool {
        let status = |it: &Metadata| (it.dev(), it.ino(), it.nlink(), it.mode(), it.uid(), it.gid());
        status_time(now) != status_time(&self.at_first)
            && self.path.metadata().is_ok_and(|named| status(&named) == status(&self.at_first))
    }
}

fn is_written(before: &Metadata, now: &Metadata) -> bool {
    (before.len(), before.modified().ok()) != (now.len(), now.modified().ok())
}

fn status_time(metadata: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}

/// Whether the file changed within the present tick of its file system's clock, so that a write now could leave no trace.
fn is_fresh(metadata: &Metadata) -> bool {
    let counts_whole_seconds = metadata.ctime_nsec() == 0;
    let tick = if counts_whole_seconds { Duration::from_secs(2) } else { Duration::from_millis(10) };
    status_time(metadata).elapsed().is_ok_and(|age| age < tick)
}
