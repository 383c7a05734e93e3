//! What to do about a keeper that does not answer. Pure: the owner looks at it once a second.
//!
//! Looks are counted, and not time, so that a pause of the whole machine counts against no keeper.

/// A keeper's own waits for the kernel are shorter than this many looks.
const LOOKS_UNTIL_SLOW: u32 = 10;
/// A keeper that can run may only be short of processor time, or wait for a disk.
const LOOKS_UNTIL_HUNG: u32 = 60;
/// Whoever stopped a keeper may be about to continue it, and one with no socket to make it again.
const LOOKS_UNTIL_ABSENT: u32 = 5;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum KeeperCondition {
    /// Nothing that can be seen keeps it from answering.
    #[default]
    Running,
    /// By a signal.
    Stopped,
    /// With its cgroup, by an outer job or a scheduler. A new keeper would be frozen too.
    Frozen,
    /// It has no socket.
    Unreachable,
}

impl KeeperCondition {
    /// Such as `the job's keeper (pid 7) does not answer, as a signal has stopped it`.
    pub fn describe(self, pid: Option<i32>) -> String {
        let pid = pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
        let cause = match self {
            Self::Running => "",
            Self::Stopped => ", as a signal has stopped it",
            Self::Frozen => ", as its own cgroup is frozen",
            Self::Unreachable => ", as its socket has been deleted",
        };
        format!("the job's keeper{pid} does not answer{cause}")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remedy {
    Wait,
    Report,
    Replace,
}

#[derive(Default)]
pub struct Silence {
    condition: KeeperCondition,
    /// How many looks in a row have found that condition.
    looks: u32,
}

impl Silence {
    /// `has_orders` says that an order waits for the keeper. One that only lacks its socket is
    /// otherwise left alone, as it still has the job's deadlines and will learn its exit status.
    pub fn look(&mut self, condition: KeeperCondition, has_orders: bool) -> Remedy {
        let looks = if condition == self.condition { self.looks.saturating_add(1) } else { 1 };
        *self = Self { condition, looks };
        match (condition, looks) {
            (KeeperCondition::Running, LOOKS_UNTIL_HUNG..)
            | (KeeperCondition::Stopped, LOOKS_UNTIL_ABSENT..) => Remedy::Replace,
            (KeeperCondition::Unreachable, LOOKS_UNTIL_ABSENT..) if has_orders => Remedy::Replace,
            (KeeperCondition::Running, ..LOOKS_UNTIL_SLOW) | (_, ..2) => Remedy::Wait,
            _ => Remedy::Report,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::KeeperCondition::{Frozen, Running, Stopped, Unreachable};
    use super::*;

    #[test]
    fn only_a_keeper_that_will_not_answer_by_itself_is_replaced() {
        for (condition, has_orders, reported_at, replaced_at) in [
            (Stopped, false, 2, Some(5)),
            (Running, true, 10, Some(60)),
            (Frozen, true, 2, None),
            (Unreachable, true, 2, Some(5)),
            (Unreachable, false, 2, None),
        ] {
            let first = |remedy| {
                let mut silence = Silence::default();
                (1..1000).find(|_| silence.look(condition, has_orders) == remedy)
            };
            let found = (first(Remedy::Report), first(Remedy::Replace));
            assert_eq!(found, (Some(reported_at), replaced_at), "{condition:?}");
        }
    }

    #[test]
    fn time_in_a_frozen_cgroup_does_not_count() {
        let mut silence = Silence::default();
        (0..100).for_each(|_| _ = silence.look(Frozen, true));
        assert_eq!(silence.look(Running, true), Remedy::Wait);
    }
}
