use crate::job::Moment;
use crate::linux::clock;

/// The clock that the kernel stamps events with. In a time namespace it differs from ours by a
/// fixed offset.
#[derive(Debug, Clone, Copy)]
pub struct EventClock {
    offset_micros: i64,
}

impl EventClock {
    /// From the stamp of an event that happened between `before` and `after` on our own clock.
    pub(super) fn calibrate(stamp: Moment, before: Moment, after: Moment) -> Self {
        Self { offset_micros: stamp.0 as i64 - stamp.clamp(before, after).0 as i64 }
    }

    pub fn now(self) -> Moment {
        Moment(clock::now().0.saturating_add_signed(self.offset_micros))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stamp_outside_the_interval_shows_an_offset() {
        let offset = |stamp| EventClock::calibrate(Moment(stamp), Moment(100), Moment(110));
        assert_eq!([40, 105, 500].map(|stamp| offset(stamp).offset_micros), [-60, 0, 390]);
    }
}
