//! What a node has, and what a job asks for.

use std::fmt;
use std::ops::{Add, Sub};

use super::Size;

/// Processors and memory, as admission counts them. Subtraction stops at zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resources {
    pub millicpus: u64,
    pub memory: Size,
}

impl Resources {
    pub fn cpus(self) -> f64 {
        self.millicpus as f64 / 1e3
    }

    pub fn memory(self) -> Size {
        self.memory
    }

    pub fn holds(self, other: Self) -> bool {
        self.millicpus >= other.millicpus && self.memory >= other.memory
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            millicpus: self.millicpus.saturating_add(other.millicpus),
            memory: Size(self.memory.0.saturating_add(other.memory.0)),
        }
    }
}

impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            millicpus: self.millicpus.saturating_sub(other.millicpus),
            memory: Size(self.memory.0.saturating_sub(other.memory.0)),
        }
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} CPU{}", self.cpus(), if self.millicpus == 1000 { "" } else { "s" })?;
        match self.memory {
            Size(0) => Ok(()),
            memory => write!(f, " and {memory} of memory"),
        }
    }
}
