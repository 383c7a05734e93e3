use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::job::{JobId, Moment, OomScope, Outcome, Owner, Phase, Record};

/// Stands in for the keeper and the kernel, and checks the promises at each action.
struct Driver {
    job: Lifecycle,
    rules: Rules,
    now: Moment,
    frozen: bool,
    signals: Vec<(Moment, Signal)>,
    killed_at: Option<Moment>,
    told_to_kill: bool,
}

impl Driver {
    fn new(ladder: &str) -> Self {
        let spec = JobSpec { command: vec!["work".into()], ..JobSpec::default() };
        let mut driver = Self {
            job: Lifecycle::new(Moment(0)),
            rules: Rules::new(&spec, ladder.parse().unwrap()),
            now: Moment(0),
            frozen: false,
            signals: Vec::new(),
            killed_at: None,
            told_to_kill: false,
        };
        driver.feed(Input::Started);
        driver
    }

    fn feed(&mut self, input: Input) {
        self.told_to_kill |= matches!(
            input,
            Input::Order(Order::Kill { .. } | Order::Retire { no_grace: Some(_), .. })
                | Input::OutOfMemory(_)
        );
        for action in self.job.step(&self.rules, input, self.now).unwrap_or_default() {
            match action {
                Action::Freeze => self.frozen = true,
                Action::Thaw => self.frozen = false,
                Action::Signal(signal) => {
                    self.frozen = false;
                    self.signals.push((self.now, signal));
                    self.feed(Input::Signaled);
                }
                Action::Kill => self.killed(),
                Action::ListLeftovers => {
                    self.feed(Input::Leftovers(vec![Process { pid: 2, command: None }]));
                }
                Action::ListStuck => self.feed(Input::Stuck(Vec::new())),
                Action::Report(_, reason) => assert!(!reason.is_empty()),
            }
        }
        if self.killed_at.is_none() && self.job.phase() != Phase::Finished {
            assert_eq!(self.frozen, !self.job.suspended_by().is_empty());
        }
    }

    fn killed(&mut self) {
        assert_eq!(self.killed_at.replace(self.now), None);
        if !self.told_to_kill && self.rules.on_main_exit != OnMainExit::Kill {
            assert_eq!(self.now, self.signals[0].0 + self.rules.grace());
        }
    }

    fn order(&mut self, order: Order) {
        self.feed(Input::Order(order));
    }

    fn pass(&mut self, seconds: u64) {
        let end = self.now + Span::from_secs(seconds);
        while let Some(deadline) = self.job.deadline(&self.rules).filter(|at| *at <= end) {
            self.now = self.now.max(deadline);
            self.feed(Input::Tick);
        }
        self.now = end;
    }

    fn end(&mut self, exit: Option<Exit>) -> Record {
        self.feed(Input::MainExited(exit));
        self.feed(Input::Emptied);
        let owner = Owner { name: "root".into(), uid: 0 };
        let time = jiff::Timestamp::UNIX_EPOCH;
        let mut record = Record::pending(JobId::Run(1), &JobSpec::default(), &owner, time);
        self.job.describe(&mut record, self.now);
        record
    }
}

fn at(seconds: u64) -> Moment {
    Moment(0) + Span::from_secs(seconds)
}

fn hold(suspender: Suspender) -> Order {
    Order::Suspend { suspender, reason: "asked".into() }
}

fn release(suspender: Suspender) -> Order {
    Order::Continue { suspender, reason: "asked".into() }
}

fn vacate(cause: Cause) -> Order {
    Order::Vacate { cause, reason: "asked".into() }
}

fn kill() -> Order {
    Order::Kill { cause: Cause::Operator, reason: "asked".into() }
}

fn retire(seconds: u64, no_grace: bool) -> Order {
    Order::Retire {
        cause: Cause::Preempted,
        reason: "outranked".into(),
        after: Span::from_secs(seconds),
        no_grace: no_grace.then(|| "WANT_VACATE is false".into()),
    }
}

#[test]
fn each_step_of_a_ladder_gets_its_whole_time() {
    let mut driver = Driver::new("HUP:180s,TERM:30s");
    driver.order(vacate(Cause::Operator));
    driver.feed(Input::MainExited(Some(Exit::Signal(Signal::HUP))));
    driver.pass(1000);
    assert_eq!(driver.signals, [(at(0), Signal::HUP), (at(180), Signal::TERM)]);
    assert_eq!(driver.killed_at, Some(at(210)));
    assert!(driver.job.is_stuck());
    let record = driver.end(None);
    assert_eq!((record.outcome, record.stuck), (Some(Outcome::Vacated), false));
}

#[test]
fn suspended_time_counts_against_no_limit() {
    let mut driver = Driver::new("TERM:5s");
    driver.rules.time_limit = Some(Span::from_secs(10));
    driver.pass(4);
    driver.order(hold(Suspender::Operator));
    driver.order(hold(Suspender::Policy));
    driver.pass(50);
    driver.order(release(Suspender::Operator));
    driver.pass(50);
    assert!(driver.frozen);
    driver.order(release(Suspender::Policy));
    driver.pass(7);
    assert_eq!(driver.signals, [(at(110), Signal::TERM)]);
    let record = driver.end(Some(Exit::Code(0)));
    assert_eq!((record.outcome, record.exit_status), (Some(Outcome::TimedOut), Some(124)));
    assert_eq!(record.usage.suspended_s, Some(Span::from_secs(100)));
}

#[test]
fn grace_is_on_top_of_retirement_and_a_reprieve_ends_it() {
    let mut driver = Driver::new("HUP:300s");
    driver.order(retire(60, false));
    driver.order(Order::Reprieve { reason: "withdrawn".into() });
    driver.pass(90);
    driver.order(retire(120, false));
    driver.pass(1000);
    assert_eq!(driver.signals, [(at(120), Signal::HUP)]);
    assert_eq!(driver.killed_at, Some(at(420)));
}

#[test]
fn a_cap_that_cuts_grace_is_named() {
    let mut driver = Driver::new("USR1:60s,TERM:60s");
    driver.rules.grace_cap = Some(Span::from_secs(90));
    driver.order(vacate(Cause::Policy));
    driver.pass(100);
    assert_eq!(driver.killed_at, Some(at(90)));
    let record = driver.end(Some(Exit::Signal(Signal::KILL)));
    assert_eq!(record.outcome, Some(Outcome::Killed));
    assert!(record.stop.unwrap().grace_cut_by.unwrap().contains("MachineMaxVacateTime"));
}

#[test]
fn exiting_0_on_a_signal_is_success_only_for_the_caller() {
    for (cause, status) in [(Cause::Caller, 0), (Cause::Operator, 143), (Cause::Shutdown, 143)] {
        let mut driver = Driver::new("TERM:5s");
        driver.order(vacate(cause));
        assert_eq!(driver.end(Some(Exit::Code(0))).exit_status, Some(status), "{cause}");
    }
}

#[test]
fn a_job_with_no_grace_is_killed() {
    let mut driver = Driver::new("TERM:0");
    driver.order(vacate(Cause::Operator));
    driver.pass(0);
    assert_eq!(driver.end(Some(Exit::Signal(Signal::KILL))).outcome, Some(Outcome::Killed));
}

#[test]
fn an_unseen_status_is_lost() {
    let record = Driver::new("TERM:5s").end(None);
    assert_eq!((record.outcome, record.exit_status), (Some(Outcome::Lost), Some(125)));
}

#[derive(Debug, Clone)]
enum Happening {
    Input(Input),
    Pass(u64),
    /// The keeper is replaced from its spool.
    Restore,
}

fn happening() -> impl Strategy<Value = Happening> {
    use Suspender::{Admin, Operator, Policy, Terminal};
    let suspender = || prop::sample::select(vec![Operator, Admin, Policy, Terminal]);
    let order = prop_oneof![
        4 => suspender().prop_map(hold),
        4 => suspender().prop_map(release),
        2 => (0..200u64, prop::bool::weighted(0.2)).prop_map(|(after, no)| retire(after, no)),
        2 => Just(Order::Reprieve { reason: "withdrawn".into() }),
        2 => Just(vacate(Cause::Operator)),
        1 => Just(kill()),
    ];
    let oom = OutOfMemory { scope: OomScope::Node, limit_bytes: None, cgroup: None };
    let fact = prop::sample::select(vec![
        Input::Started,
        Input::Signaled,
        Input::Tick,
        Input::MainExited(Some(Exit::Code(0))),
        Input::MainExited(None),
        Input::Leftovers(Vec::new()),
        Input::OutOfMemory(oom),
        Input::Emptied,
    ]);
    prop_oneof![
        8 => order.prop_map(|order| Happening::Input(Input::Order(order))),
        2 => fact.prop_map(Happening::Input),
        6 => (0..40u64).prop_map(Happening::Pass),
        1 => Just(Happening::Restore),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_order_of_inputs_keeps_the_promises(
        happenings in prop::collection::vec(happening(), 0..30),
        ladder in prop::sample::select(vec!["TERM:0", "TERM:30", "USR1:20,HUP:0,TERM:45"]),
        time_limit in prop::option::of(1..150u64),
        grace_cap in prop::option::of(0..80u64),
        on_main_exit in prop::sample::select(vec![OnMainExit::Vacate, OnMainExit::Wait, OnMainExit::Kill]),
    ) {
        let mut driver = Driver::new(ladder);
        driver.rules.time_limit = time_limit.map(Span::from_secs);
        driver.rules.grace_cap = grace_cap.map(Span::from_secs);
        driver.rules.on_main_exit = on_main_exit;
        for happening in happenings {
            match happening {
                Happening::Input(input) => driver.feed(input),
                Happening::Pass(seconds) => driver.pass(seconds),
                Happening::Restore => {
                    let stored = serde_json::to_string(&driver.job).unwrap();
                    prop_assert_eq!(&serde_json::from_str::<Lifecycle>(&stored).unwrap(), &driver.job);
                }
            }
        }
        driver.order(vacate(Cause::Operator));
        driver.pass(1000);
        prop_assert!(driver.killed_at.is_some() || driver.job.phase() == Phase::Finished);
        prop_assert_eq!(driver.job.deadline(&driver.rules), None);
        let record = driver.end(Some(Exit::Code(0)));
        prop_assert!(record.is_finished() && record.outcome.is_some() && record.suspended_by.is_empty());
    }
}
