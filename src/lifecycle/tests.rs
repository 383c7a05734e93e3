use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::job::{
    Cause, EventKind, Exit, JobId, JobSpec, Moment, OnMainExit, OomScope, OutOfMemory, Outcome,
    Owner, Phase, Process, Record, Signal, Span, Suspender,
};

/// Stands in for the keeper and the kernel, and checks the promises at each action.
struct Driver {
    job: Lifecycle,
    rules: AttemptRules,
    now: Moment,
    frozen: bool,
    signals: Vec<(Moment, Signal)>,
    killed_at: Option<Moment>,
    told_to_kill: bool,
    tasks: Vec<TaskKind>,
    warnings: Vec<String>,
}

impl Driver {
    fn new(ladder: &str) -> Self {
        let spec = JobSpec { command: ["work".into()].into(), ..JobSpec::default() };
        let mut driver = Self {
            job: Lifecycle::new(Moment(0)),
            rules: AttemptRules::new(&spec, ladder.parse().unwrap()),
            now: Moment(0),
            frozen: false,
            signals: Vec::new(),
            killed_at: None,
            told_to_kill: false,
            tasks: Vec::new(),
            warnings: Vec::new(),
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
                Action::StartTask(kind) => self.tasks.push(kind),
                Action::CancelTask(_) | Action::Spawn => panic!("it has no files to copy"),
                Action::Report(EventKind::Warning, reason) => self.warnings.push(reason),
                Action::Report(_, reason) => assert!(!reason.is_empty()),
            }
        }
        if self.killed_at.is_none() && !self.job.is_emptied() {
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
        self.record()
    }

    fn record(&self) -> Record {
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

fn suspend(suspender: Suspender) -> Order {
    Order::Suspend { suspender, reason: "asked".into() }
}

fn resume(suspender: Suspender) -> Order {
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
    driver.order(suspend(Suspender::Operator));
    driver.order(suspend(Suspender::Policy));
    driver.pass(50);
    driver.order(resume(Suspender::Operator));
    driver.pass(50);
    assert!(driver.frozen);
    driver.order(resume(Suspender::Policy));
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

const REMOVAL: TaskKind = TaskKind::RemovePrivateTmp;

fn activity() -> String {
    "removing /x".into()
}

/// A job that ran for 10 s with a time limit, and whose `TMPDIR` is being removed.
fn cleaning_up() -> Driver {
    let mut driver = Driver::new("TERM:5s");
    driver.rules.time_limit = Some(Span::from_secs(20));
    driver.feed(Input::CleanupNeeded(REMOVAL));
    driver.pass(10);
    driver.end(Some(Exit::Code(3)));
    driver.feed(Input::TaskStarted { kind: REMOVAL, pid: 9, activity: activity() });
    driver
}

#[test]
fn a_job_is_finished_only_when_its_cleanup_has_ended_however_that_ends() {
    let cases = [
        (TaskEnd::Succeeded, None),
        (TaskEnd::Failed("cannot".into()), Some("cannot")),
        (
            TaskEnd::Killed { activity: activity(), signal: "SEGV".parse().unwrap() },
            Some("the process removing /x died of SIGSEGV"),
        ),
        (
            TaskEnd::TimedOut { activity: activity(), limit: Span::from_secs(5) },
            Some("gave up removing /x after 5s"),
        ),
    ];
    for (end, warning) in cases {
        let mut driver = cleaning_up();
        driver.feed(Input::TaskEnded { kind: TaskKind::ReclaimMemory, end: TaskEnd::Cancelled });
        let record = driver.record();
        assert_eq!((record.outcome, record.reason.as_str()), (None, "work exited 3; removing /x"));
        driver.feed(Input::TaskEnded { kind: REMOVAL, end });
        assert_eq!(driver.warnings, Vec::from_iter(warning));
        assert_eq!(driver.record().exit_status, Some(3));
    }
}

#[test]
fn a_cleanup_that_is_killed_is_started_twice_more_and_then_given_up() {
    let mut driver = cleaning_up();
    for _ in 0..3 {
        assert_eq!((driver.record().outcome, driver.warnings.len()), (None, 0));
        let end = TaskEnd::Killed { activity: activity(), signal: Signal::KILL };
        driver.feed(Input::TaskEnded { kind: REMOVAL, end });
    }
    assert_eq!(driver.warnings, ["the process removing /x died of SIGKILL"]);
    assert_eq!(driver.record().exit_status, Some(3));
}

#[test]
fn each_task_has_its_own_restarts() {
    let (mut driver, kinds) = (Driver::new("TERM:5s"), [TaskKind::Epilog, REMOVAL]);
    kinds.into_iter().for_each(|kind| driver.feed(Input::CleanupNeeded(kind)));
    driver.end(Some(Exit::Code(3)));
    for kind in kinds {
        let killed = || TaskEnd::Killed { activity: activity(), signal: Signal::KILL };
        for end in [killed(), killed(), TaskEnd::Succeeded] {
            driver.feed(Input::TaskEnded { kind, end });
        }
    }
    assert_eq!((driver.tasks.len(), driver.warnings.len()), (6, 0));
    assert_eq!(driver.record().exit_status, Some(3));
}

#[test]
fn neither_time_nor_an_order_during_the_cleanup_changes_how_the_job_ended() {
    let mut driver = cleaning_up();
    let order = Input::Order(suspend(Suspender::Operator));
    assert_eq!(driver.job.step(&driver.rules, order, driver.now), Err(Refusal::Finished));
    driver.order(kill());
    driver.pass(1000);
    driver.feed(Input::TaskEnded { kind: REMOVAL, end: TaskEnd::Succeeded });
    let record = driver.record();
    assert_eq!((record.outcome, record.stop), (Some(Outcome::Exited), None));
    assert_eq!(record.usage.wall_s, Some(Span::from_secs(10)));
}

#[test]
fn a_new_keeper_starts_the_unfinished_cleanup_again_without_the_tasks_of_later_releases() {
    let mut driver = cleaning_up();
    let mut stored = serde_json::to_value(&driver.job).unwrap();
    stored["cleanup"].as_array_mut().unwrap().insert(0, "from-a-later-release".into());
    driver.job = serde_json::from_value(stored).unwrap();
    assert!(driver.job.is_task(9));
    driver.pass(5);
    driver.feed(Input::CleanupNeeded(REMOVAL));
    driver.feed(Input::Emptied);
    assert_eq!(driver.tasks, [REMOVAL; 2]);
    assert_eq!(driver.record().usage.wall_s, Some(Span::from_secs(10)));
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
        4 => suspender().prop_map(suspend),
        4 => suspender().prop_map(resume),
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
