use super::Signal;

/// Something that a person does to a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobAction {
    Suspend { reclaim: bool },
    Continue,
    Vacate,
    Kill,
    Signal(Signal),
}

impl JobAction {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Suspend { .. } => "suspend",
            Self::Continue => "continue",
            Self::Vacate => "vacate",
            Self::Kill => "kill",
            Self::Signal(_) => "signal",
        }
    }

    pub fn reason(self, who: &str) -> String {
        match self {
            Self::Signal(signal) => format!("{who} sent {signal} with `jobpen signal`"),
            _ => format!("{who} ran `jobpen {}`", self.verb()),
        }
    }

    /// Whether the action only makes sense while the job has processes. The others are harmless to
    /// repeat on a job that has finished.
    pub fn needs_processes(self) -> bool {
        matches!(self, Self::Suspend { .. } | Self::Signal(_))
    }
}
