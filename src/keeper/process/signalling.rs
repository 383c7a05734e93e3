//! Freezing, signalling and killing the whole job.

use std::collections::VecDeque;

use super::Keeper;
use crate::error::Result;
use crate::job::{EventKind, Moment, Signal, SignalTo, Span};
use crate::lifecycle::Input;
use crate::linux::clock;

/// How long a signal waits for a job to hold still. A task that waits on storage may never.
const FREEZE_PATIENCE: Span = Span::from_secs(2);
const FIRST_SWEEP: Span = Span::from_millis(100);
const SLOWEST_SWEEP: Span = Span::from_secs(60);

struct Delivery {
    signal: Signal,
    main_only: bool,
    /// `None` for a step of the ladder.
    reason: Option<String>,
}

#[derive(Default)]
pub struct Signalling {
    queue: VecDeque<Delivery>,
    /// Set while the job is being frozen for the first delivery.
    freeze_by: Option<Moment>,
    /// Set while a freeze waits for a newborn. Frozen with our descriptors, it would hide our death.
    pub is_freeze_put_off: bool,
    /// When to kill again, and how long after that.
    sweep: Option<(Moment, Span)>,
}

impl Signalling {
    pub fn is_waiting(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.freeze_by.into_iter().chain(self.sweep.map(|(at, _)| at)).min()
    }
}

impl Keeper<'_> {
    /// Makes the freezer agree with the holds, and with a signal that is on its way.
    pub(super) fn apply_suspensions(&mut self) {
        let is_suspended = !self.life().suspended_by().is_empty();
        let is_wanted = is_suspended || self.signalling.freeze_by.is_some();
        self.signalling.is_freeze_put_off = is_wanted && self.main.is_newborn();
        let frozen = is_wanted && !self.signalling.is_freeze_put_off;
        if !is_suspended {
            self.stop_reclaiming();
        }
        self.with_pen(|pen| pen.cgroup.set_frozen(frozen));
        self.expect_change();
        self.look();
    }

    pub(super) fn queue_step(&mut self, signal: Signal) {
        // With no main process to pass it on, the others would only sit out their grace.
        let main_only =
            self.header.job.spec.signal_to == SignalTo::Main && !self.life().main_missed_the_stop();
        self.stop_reclaiming();
        self.signalling.queue.push_back(Delivery { signal, main_only, reason: None });
    }

    pub(super) fn queue_signal(&mut self, signal: Signal, main_only: bool, reason: String) {
        let main_only = main_only || self.header.job.spec.signal_to == SignalTo::Main;
        self.signalling.queue.push_back(Delivery { signal, main_only, reason: Some(reason) });
    }

    /// Noted before it is sent, so that the watcher never takes our signal for a crash.
    fn note_sent(&mut self, signal: Signal) {
        if !self.journal.state.sent.contains(&signal) {
            self.journal.state.sent.push(signal);
            self.journal.touch();
        }
    }

    /// A walk over a running job misses a process that keeps forking, so the job is frozen first.
    pub(super) fn deliver_signals(&mut self) {
        while let Some(next) = self.signalling.queue.front() {
            if !next.main_only && self.signalling.freeze_by.is_none() {
                self.signalling.freeze_by = Some(clock::now() + FREEZE_PATIENCE);
                self.apply_suspensions();
            }
            let is_still = self.facts.frozen || !self.facts.populated;
            if !is_still && self.signalling.freeze_by.is_some_and(|by| clock::now() < by) {
                return;
            }
            let Some(delivery) = self.signalling.queue.pop_front() else { return };
            self.note_sent(delivery.signal);
            self.publish();
            let sent = self.send(&delivery);
            self.tolerate(sent);
            self.signalling.freeze_by = None;
            match delivery.reason {
                Some(reason) => {
                    self.apply_suspensions();
                    self.journal.report(EventKind::Signaled, &reason);
                }
                None => {
                    self.with_pen(|pen| pen.cgroup.thaw_every_level());
                    self.look();
                    self.feed(Input::Signaled);
                }
            }
        }
    }

    fn send(&self, delivery: &Delivery) -> Result<()> {
        // A process that stopped itself cannot act on a stop signal until it is continued.
        let signals = [delivery.signal, Signal::CONT];
        let signals = if delivery.reason.is_none() { &signals[..] } else { &signals[..1] };
        let reached = match &self.pen {
            Some(pen) if !delivery.main_only => pen.cgroup.signal(signals)?,
            _ => Default::default(),
        };
        match self.main.pid() {
            Some(main) if !reached.contains(&main) => self.main.signal(signals),
            _ => Ok(()),
        }
    }

    pub(super) fn start_killing(&mut self) {
        self.stop_reclaiming();
        self.signalling = Signalling::default();
        self.signalling.sweep = Some((clock::now() + FIRST_SWEEP, FIRST_SWEEP));
        self.note_sent(Signal::KILL);
        self.with_pen(|pen| pen.cgroup.kill());
        let sent = self.main.signal(&[Signal::KILL]);
        self.tolerate(sent);
        self.expect_change();
    }

    pub(super) fn keep_killing(&mut self) {
        let now = clock::now();
        if let Some((_, pause)) = self.signalling.sweep.filter(|(at, _)| now >= *at) {
            self.with_pen(|pen| pen.cgroup.kill().and(pen.cgroup.kill_stragglers()));
            let pause = (pause + pause).min(SLOWEST_SWEEP);
            self.signalling.sweep = Some((clock::now() + pause, pause));
        }
    }
}
