//! The directories that a keeper makes before its header can name them.
//!
//! They are the header's first member, which is written ahead of the rest. Whoever finds a header
//! that was never completed so knows what to remove.

use std::io::{self, Write};
use std::path::PathBuf;

use serde::Deserialize;

use super::{Spool, Writer};
use crate::error::{Context, Result};
use crate::job::OsText;
use crate::linux::dirs;

const OPENING: &[u8] = b"{\"making\":";

impl Writer {
    pub fn begin_header(&mut self, making: &[PathBuf]) -> io::Result<()> {
        let making: Vec<OsText> = making.iter().map(|path| path.as_path().into()).collect();
        self.torn = true;
        self.file.write_all(&[OPENING, super::line(&making).trim_ascii_end(), b","].concat())
    }

    /// `header` is a whole line, as if none had been begun.
    pub fn complete_header(&mut self, header: &[u8]) -> io::Result<()> {
        self.torn = false;
        self.append(header.strip_prefix(b"{").unwrap_or(header))
    }
}

/// Nothing was made if the list itself is cut short.
fn listed(text: &[u8]) -> Option<Vec<OsText>> {
    Vec::deserialize(&mut serde_json::Deserializer::from_slice(text.strip_prefix(OPENING)?)).ok()
}

impl Spool {
    /// For a spool with no header and no keeper. No process was born, so all is still empty.
    pub fn clear_false_start(&self) -> Result<()> {
        let text = match std::fs::read(self.0.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            text => text.context(|| format!("cannot read {self}"))?,
        };
        let mut cleared = Ok(());
        for directory in listed(&text).unwrap_or_default() {
            cleared = cleared.and(dirs::remove_if_unused(directory.path()));
        }
        cleared
    }
}
