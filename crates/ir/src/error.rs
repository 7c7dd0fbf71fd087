//! Errors that speak of the user's file.

use crate::Name;
use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A place in a text file. Both numbers count from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

/// Where an op came from. Rewrites hand it on to the ops they make.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    /// The user's name for the layer: a TFLite tensor name, or the name in an MLIR `loc`.
    pub layer: Option<Name>,
    pub position: Option<Position>,
    /// Whether the model wants the op on the GPU or on the CPU, if it says and placement has asked.
    pub wants_gpu: Option<bool>,
    /// Whether the model states the precision of a product, which a narrower one must then not replace.
    pub states_precision: bool,
}

/// It is boxed so that a `Result` is small: rules hand on millions of those.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Details {
    /// What was found.
    pub message: String,
    pub location: Location,
    /// The file that the position is in, if that is not the model's.
    pub file: Option<Name>,
    /// What to do about it.
    pub help: Option<String>,
}

impl Error {
    #[cold]
    pub fn new(message: impl Into<String>) -> Self {
        Error(Box::new(Details { message: message.into(), ..Details::default() }))
    }

    pub fn changed(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(&mut self);
        self
    }

    /// Puts `subject` and a colon before the message.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        self.changed(|error| error.message = format!("{subject}: {}", error.message))
    }

    /// Places the error, unless a more exact place is known already.
    pub fn at(mut self, location: &Location) -> Self {
        if self.location == Location::default() {
            self.location = location.clone();
        }
        self
    }

    /// Places the error in a file other than the model's, unless a more exact place is known already.
    pub fn in_file(mut self, file: &Name, position: Position) -> Self {
        if self.file.is_none() {
            self.file = Some(file.clone());
            self.location = position.into();
        }
        self
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        self.changed(|error| error.help = Some(help.into()))
    }
}

impl std::ops::Deref for Error {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl std::ops::DerefMut for Error {
    fn deref_mut(&mut self) -> &mut Details {
        &mut self.0
    }
}

impl From<Position> for Location {
    fn from(position: Position) -> Self {
        Location { position: Some(position), ..Location::default() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{file}:")?;
        }
        if let Some(Position { line, column }) = self.location.position {
            write!(f, "{line}:{column}: ")?;
        }
        if let Some(layer) = &self.location.layer {
            write!(f, "in {layer:?}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Returns an [`Error`] with a formatted message.
#[macro_export]
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::Error::new(format!($($message)*))) };
}

/// Returns an [`Error`] with a formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => { if !($condition) { $crate::bail!($($message)*) } };
}
