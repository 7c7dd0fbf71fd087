//! The numbers, lists and sections that bytecode is made of.

use crate::{Bytes, Elem, Error, Result};

pub fn damaged() -> Error {
    Error::new("the MLIR bytecode is cut short or damaged").help("copy or export it again")
}

/// What is left to read of a part of the file.
#[derive(Clone)]
pub struct Cursor {
    file: Bytes,
    at: usize,
    end: usize,
}

impl Cursor {
    pub(super) fn new(file: Bytes) -> Cursor {
        Cursor { end: file.len(), file, at: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.end - self.at
    }

    pub(super) fn is_empty(&self) -> bool {
        self.at == self.end
    }

    fn advance(&mut self, length: u64) -> Result<std::ops::Range<usize>> {
        if length > self.len() as u64 {
            return Err(damaged());
        }
        self.at += length as usize;
        Ok(self.at - length as usize..self.at)
    }

    pub(super) fn next(&mut self, length: u64) -> Result<Cursor> {
        self.advance(length).map(|range| Cursor { file: self.file.clone(), at: range.start, end: range.end })
    }

    pub(super) fn take(&mut self, length: u64) -> Result<Bytes> {
        self.advance(length).and_then(|range| self.file.slice(range).ok_or_else(damaged))
    }

    /// Bytes after their length.
    pub(super) fn part(&mut self) -> Result<Cursor> {
        self.unsigned().and_then(|length| self.next(length))
    }

    pub(super) fn blob(&mut self) -> Result<Bytes> {
        self.unsigned().and_then(|length| self.take(length))
    }

    fn word(&mut self, length: u32) -> Result<u64> {
        let range = self.advance(length.into())?;
        Ok(self.file[range].iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.word(1).map(|byte| byte as u8)
    }

    /// The first byte's trailing zeros count the bytes that follow it.
    pub fn unsigned(&mut self) -> Result<u64> {
        let first = self.byte()?;
        match first.trailing_zeros() {
            8 => self.word(8),
            more => Ok((self.word(more)? << 8 | u64::from(first)) >> (more + 1)),
        }
    }

    /// A number whose lowest bit is a flag.
    pub fn flagged(&mut self) -> Result<(u64, bool)> {
        self.unsigned().map(|both| (both >> 1, both & 1 == 1))
    }

    pub fn signed(&mut self) -> Result<i64> {
        self.flagged().map(|(size, is_negative)| if is_negative { !size } else { size } as i64)
    }

    /// The bits of one integer or float.
    pub fn bits(&mut self, elem: Elem) -> Result<u64> {
        if elem.bits() <= 8 { self.word(1) } else { self.signed().map(|bits| bits as u64) }
    }

    /// Items after their number. Each takes at least a byte, so a false number soon ends in an error.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Cursor) -> Result<T>) -> Result<Vec<T>> {
        (0..self.unsigned()?).map(|_| item(self)).collect()
    }

    /// Text up to a zero byte.
    pub(super) fn terminated(&mut self) -> Result<String> {
        let length = memchr::memchr(0, &self.file[self.at..self.end]).ok_or_else(damaged)?;
        Ok(String::from_utf8_lossy(&self.take(length as u64 + 1)?[..length]).into_owned())
    }

    /// A section and its number.
    pub(super) fn section(&mut self) -> Result<(u8, Cursor)> {
        let (id, length) = (self.byte()?, self.unsigned()?);
        if id & 0x80 != 0 {
            let start = (self.at as u64 + 1)
                .checked_next_multiple_of(self.clone().unsigned()?)
                .ok_or_else(damaged)?;
            self.advance(start - self.at as u64)?;
        }
        Ok((id & 0x7f, self.next(length)?))
    }
}
