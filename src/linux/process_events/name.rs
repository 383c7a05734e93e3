use std::fmt;

use crate::job::OsText;

/// The kernel's short name for a process, its `comm`: at most 15 bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProcessName([u8; 15]);

impl ProcessName {
    pub fn new(bytes: &[u8]) -> Self {
        let mut name = [0; 15];
        for (to, from) in name.iter_mut().zip(bytes.iter().take_while(|byte| **byte != 0)) {
            *to = *from;
        }
        Self(name)
    }

    fn bytes(&self) -> &[u8] {
        self.0.split(|byte| *byte == 0).next().unwrap_or_default()
    }

    /// Whether this is a tool such as `memcheck-amd64-`, which runs a program inside itself.
    pub fn is_valgrind(&self) -> bool {
        let tools = "memcheck- cachegrind- callgrind- helgrind- drd- massif- dhat- lackey- none-";
        tools.split(' ').any(|tool| self.bytes().starts_with(tool.as_bytes()))
    }
}

impl fmt::Display for ProcessName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        OsText::from(self.bytes().to_vec()).fmt(f)
    }
}
