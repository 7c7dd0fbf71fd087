//! A model compiled ahead of time: an object file that needs no library or a file of C, and its C header.

use crate::header::{Interface, MADE_BY, header};
use crate::{Footprint, Target, web};
use cwise_driver::files::{Draft, check_distinct, spare_users_text};
use cwise_driver::{Origin, Result, TensorInfo, io_error};
use std::io::Write;
use std::path::{Path, PathBuf};

/// A model as a relocatable object or as C, which defines `NAME_init` and `NAME_run`, and the C header that declares them.
pub struct Object {
    pub(crate) interface: Interface,
    pub(crate) bytes: Vec<u8>,
    pub(crate) listing: Option<String>,
    pub(crate) origin: Origin,
    pub(crate) has_floats: bool,
    /// Where WebAssembly has each input and then each output.
    pub(crate) addresses: Vec<usize>,
}

impl Object {
    pub(crate) fn new(interface: Interface, bytes: Vec<u8>) -> Object {
        Object {
            interface,
            bytes,
            listing: None,
            origin: Origin::default(),
            has_floats: false,
            addresses: vec![],
        }
    }

    /// What its symbols start with.
    pub fn name(&self) -> &str {
        &self.interface.name
    }

    pub fn target(&self) -> Target {
        self.interface.target
    }

    /// The name of the CPU that it is tuned for.
    pub fn cpu(&self) -> &str {
        self.interface.cpu
    }

    pub fn inputs(&self) -> &[TensorInfo] {
        &self.interface.inputs
    }

    pub fn outputs(&self) -> &[TensorInfo] {
        &self.interface.outputs
    }

    /// The ELF, Mach-O or WebAssembly file, or the text of C.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn header(&self) -> String {
        header(&self.interface)
    }

    pub fn arena_bytes(&self) -> usize {
        self.footprint().state + self.footprint().scratch
    }

    pub fn footprint(&self) -> &Footprint {
        &self.interface.footprint
    }

    /// Whether it is C that computes with floats.
    #[doc(hidden)]
    pub fn has_floats(&self) -> bool {
        self.has_floats
    }

    /// Its instructions, if `Options::listing` was set.
    #[doc(hidden)]
    pub fn listing(&self) -> Option<&str> {
        self.listing.as_deref()
    }

    /// The files that it was made from.
    #[doc(hidden)]
    pub fn files_read(&self) -> Vec<PathBuf> {
        self.origin.files()
    }

    /// Writes a file for each of the target's [extensions](Target::extensions), and makes their folder. None is replaced until
    /// all are written in full. It refuses to replace the model, its rules, or source that cwise did not write.
    pub fn save(&self, prefix: impl AsRef<Path>) -> Result<()> {
        let path = |extension: &str| prefix.as_ref().with_added_extension(extension);
        let extensions = self.target().extensions();
        let code = path(extensions[0]);
        let sources = match self.target() {
            Target::Wasm32 => {
                let file = code.file_name().unwrap_or_default().as_encoded_bytes();
                vec![web::script(&self.interface, &self.addresses, file), web::types(&self.interface)]
            }
            _ => vec![self.header()],
        };
        let contents = [&self.bytes[..]].into_iter().chain(sources.iter().map(String::as_bytes));
        let mut files = Vec::from_iter(extensions.iter().map(|extension| path(extension)).zip(contents));
        files.extend(self.listing.iter().map(|listing| (path("s"), listing.as_bytes())));
        for (path, _) in &files {
            self.origin.spare(path)?;
        }
        check_distinct(files.iter().map(|(path, _)| path.as_path()))?;
        for extension in &extensions[usize::from(self.target() != Target::C)..] {
            spare_users_text(&path(extension), |start| start.starts_with(MADE_BY))?;
        }
        if self.listing.is_some() {
            spare_users_text(&path("s"), |start| start.lines().nth(1) == Some("function_0:"))?;
        }

        let mut drafts = vec![];
        for (path, bytes) in &files {
            let draft = Draft::new(path, |file| file.write_all(bytes));
            drafts.push((path, draft.map_err(|cause| io_error("write", path, cause))?));
        }
        for (path, draft) in drafts {
            draft.publish().map_err(|cause| io_error("write", path, cause))?;
        }
        Ok(())
    }
}
