//! What the agent's own signals mean, and the deadlines of a shutdown. Pure.

use crate::job::{Moment, Signal, Span};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Serving,
    Vacating { until: Moment },
    Killing { until: Moment },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ShutdownStep {
    Reload,
    VacateAll(Signal),
    KillAll(String),
    /// Exit, and let the jobs run on.
    Leave,
    /// Exit, although some jobs would not die.
    GiveUp,
}

/// `SHUTDOWN_GRACEFUL_TIMEOUT` and `SHUTDOWN_FAST_TIMEOUT`.
#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    pub graceful: Span,
    pub fast: Span,
}

impl Mode {
    pub fn deadline(self) -> Option<Moment> {
        match self {
            Self::Serving => None,
            Self::Vacating { until } | Self::Killing { until } => Some(until),
        }
    }

    /// `signal` is `None` if only time has passed.
    pub fn step(
        &mut self,
        signal: Option<Signal>,
        timeouts: Timeouts,
        now: Moment,
    ) -> Option<ShutdownStep> {
        let step = match (*self, signal) {
            (_, Some(Signal::USR2)) => ShutdownStep::Leave,
            (Self::Serving, Some(Signal::HUP)) => ShutdownStep::Reload,
            (Self::Serving, Some(signal @ (Signal::TERM | Signal::INT))) => {
                ShutdownStep::VacateAll(signal)
            }
            (
                Self::Serving | Self::Vacating { .. },
                Some(signal @ (Signal::QUIT | Signal::INT)),
            ) => ShutdownStep::KillAll(format!(
                "the agent got {signal}, and is shutting down at once"
            )),
            (Self::Vacating { until }, _) if now >= until => ShutdownStep::KillAll(format!(
                "SHUTDOWN_GRACEFUL_TIMEOUT ({}) ran out while the agent shut down",
                timeouts.graceful
            )),
            (Self::Killing { until }, _) if now >= until => ShutdownStep::GiveUp,
            _ => return None,
        };
        match step {
            ShutdownStep::VacateAll(_) => *self = Self::Vacating { until: now + timeouts.graceful },
            ShutdownStep::KillAll(_) => *self = Self::Killing { until: now + timeouts.fast },
            ShutdownStep::Reload | ShutdownStep::Leave | ShutdownStep::GiveUp => {}
        }
        Some(step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first word of the step that each signal leads to, at that second.
    fn play(inputs: &[(u64, Option<Signal>)]) -> Vec<String> {
        let timeouts = Timeouts { graceful: Span::from_secs(60), fast: Span::from_secs(5) };
        let mut mode = Mode::Serving;
        let step = |&(second, signal)| match mode.step(
            signal,
            timeouts,
            Moment(0) + Span::from_secs(second),
        ) {
            Some(step) => format!("{step:?}").split('(').next().unwrap().to_owned(),
            None => "-".into(),
        };
        inputs.iter().map(step).collect()
    }

    #[test]
    fn a_shutdown_goes_from_vacating_to_killing_to_giving_up() {
        let (term, hup) = (Some(Signal::TERM), Some(Signal::HUP));
        let inputs =
            [(0, hup), (0, term), (30, term), (59, hup), (60, None), (64, None), (65, None)];
        assert_eq!(play(&inputs), ["Reload", "VacateAll", "-", "-", "KillAll", "-", "GiveUp"]);
    }

    #[test]
    fn a_second_ctrl_c_kills_and_usr2_always_leaves() {
        let int = (0, Some(Signal::INT));
        let inputs = [int, int, int, (0, Some(Signal::USR2))];
        assert_eq!(play(&inputs), ["VacateAll", "KillAll", "-", "Leave"]);
        assert_eq!(play(&[(0, Some(Signal::QUIT))]), ["KillAll"]);
    }
}
