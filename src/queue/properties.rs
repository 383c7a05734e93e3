//! What holds for any queue: seeded scenarios, played through the scheduler and the life cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Scheduler;
use super::fixtures::{at, id, policy, summaries, try_job};
use super::simulate::{Scenario, TimelineEvent, simulate};
use crate::htcondor::config::Source;

const CPUS: u32 = 8;
const GIB: u32 = 16;
const FAIR: &str = "JOBPEN_QUEUE_ORDER = fair";

#[derive(Debug, Clone)]
struct Job {
    user: u32,
    cpus: u32,
    gib: u32,
    priority: i32,
    /// In seconds, as are the others. It has either a time limit, which it reaches, or none.
    runs: u32,
    has_limit: bool,
    grace: u32,
    saves: u32,
}

impl Job {
    fn line(&self, second: u32, name: &str, options: &str) -> String {
        let Self { user, cpus, gib, priority, runs, grace, saves, .. } = self;
        let end = if self.has_limit { "time-limit" } else { "runs" };
        format!(
            "{second} submit {name} --user u{user} --request-cpus {cpus} --request-memory {gib}G \
             --priority {priority} --{end} {runs} --grace {grace} --saves {saves} {options}\n"
        )
    }
}

prop_compose! {
    fn job(most_cpus: u32, longest: u32)(
        user in 0..3u32, cpus in 1..=most_cpus, gib in 0..=2 * most_cpus, priority in -1..2,
        runs in 5..longest, has_limit in prop::bool::weighted(0.8), grace in 0..20u32, saves in 0..30u32,
    ) -> Job {
        Job { user, cpus, gib, priority, runs, has_limit, grace, saves }
    }
}

pub(super) fn play(config: &str, scenario: &str) -> Vec<TimelineEvent> {
    let policy = policy(&format!("NUM_CPUS = {CPUS}\nMEMORY = {GIB}G\n{config}"));
    let scenario = Scenario::read(&Source::new("scenario", scenario.as_bytes())).unwrap();
    simulate(policy, &scenario, None).unwrap().timeline
}

pub(super) fn name_of(line: &TimelineEvent) -> &str {
    line.name.as_ref().map_or("", |name| name.as_str())
}

pub(super) fn start_of(timeline: &[TimelineEvent], name: &str) -> Option<f64> {
    let start = timeline.iter().find(|line| line.event == "started" && name_of(line) == name);
    start.map(|line| line.time_s.seconds())
}

/// The jobs, each named by its index, in the order in which they start.
fn order_of_starts(config: &str, jobs: &[Job]) -> Vec<usize> {
    let lines = jobs.iter().enumerate().map(|(index, job)| job.line(0, &format!("j{index}"), ""));
    let timeline = play(config, &String::from_iter(lines));
    let starts = timeline.iter().filter(|line| line.event == "started");
    starts.map(|line| name_of(line)[1..].parse().unwrap()).collect()
}

/// Whether any job filled the gap, and when the first job started with and without the later ones.
fn starts_of_first(running: &[Job], first: &Job, later: &[(u32, Job)]) -> (bool, [Option<f64>; 2]) {
    let mut scenario = String::new();
    let (mut cpus, mut gib) = (0, 0);
    for job in running {
        if cpus + job.cpus <= CPUS && gib + job.gib <= GIB {
            (cpus, gib) = (cpus + job.cpus, gib + job.gib);
            scenario += &Job { user: job.user + 1, ..job.clone() }.line(0, "running", "");
        }
    }
    // Its user has used nothing, and so is first. Later jobs of that user may change that.
    scenario += &Job { user: 0, priority: 9, ..first.clone() }.line(1, "first", "");
    let alone = play(FAIR, &scenario);
    let mut second = 1;
    for (pause, job) in later {
        second += pause;
        scenario += &job.line(second, "later", "");
    }
    let with_later = play(FAIR, &scenario);
    let is_filled = with_later.iter().any(|line| line.reason.contains("it cannot delay"));
    (is_filled, [alone, with_later].map(|timeline| start_of(&timeline, "first")))
}

pub(super) fn config(cases: u32) -> ProptestConfig {
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(13), None);
    ProptestConfig { cases, rng_seed, failure_persistence, ..ProptestConfig::default() }
}

#[test]
fn filling_a_gap_never_delays_the_first_job() {
    let later = prop::collection::vec((0..20u32, job(3, 150)), 1..12);
    let cases = (prop::collection::vec(job(4, 300), 1..6), job(CPUS, 100), later);
    let filled = std::cell::Cell::new(0);
    let check = |(running, first, later): (Vec<Job>, Job, Vec<(u32, Job)>)| {
        let (is_filled, [alone, with_later]) = starts_of_first(&running, &first, &later);
        filled.set(filled.get() + u32::from(is_filled && alone > Some(1.0)));
        prop_assert!(alone.is_some());
        prop_assert_eq!(alone, with_later);
        Ok(())
    };
    proptest::test_runner::TestRunner::new(config(300)).run(&cases, check).unwrap();
    assert!(filled.get() > 50, "only {} cases had a gap that was filled", filled.get());
}

#[test]
fn once_room_is_kept_for_a_job_no_job_of_its_rank_delays_it() {
    let later = prop::collection::vec((0..20u32, job(3, 150), 0..3usize), 1..12);
    let cases = (prop::collection::vec(job(3, 300), 1..3), job(1, 100), later);
    let check = |(running, first, later): (Vec<Job>, Job, Vec<(u32, Job, usize)>)| {
        // Its user has used the most, and has earlier jobs that come back into the queue.
        let own = |job: &Job| Job { user: 0, priority: 0, ..job.clone() };
        let mut base = String::from_iter(running.iter().map(|job| own(job).line(0, "running", "")));
        let cpus = CPUS + 1 - running[0].cpus;
        let first = Job { cpus, ..own(&first) }.line(1, "first", "");
        let alone = start_of(&play(FAIR, &format!("{base}{first}")), "first");
        let (mut rest, mut second) = (String::new(), 2);
        for (index, (pause, job, kind)) in later.iter().enumerate() {
            second += pause;
            if *kind == 0 {
                base += &own(job).line(0, &format!("held{index}"), "--hold");
                writeln!(rest, "{second} release held{index}").unwrap();
            } else {
                rest += &job.line(second, "later", &format!("--retries {} --ends 1,0", kind - 1));
            }
        }
        prop_assert!(alone > Some(1.0));
        prop_assert_eq!(alone, start_of(&play(FAIR, &format!("{base}{first}{rest}")), "first"));
        Ok(())
    };
    proptest::test_runner::TestRunner::new(config(200)).run(&cases, check).unwrap();
}

proptest! {
    #![proptest_config(config(64))]

    #[test]
    fn no_resource_is_given_twice_and_no_user_passes_the_cap(
        jobs in prop::collection::vec((0..30u32, job(5, 200), 0..2u8), 1..40),
        order in prop::sample::select(&["fair", "submission"][..]),
        cap in 5..=CPUS,
    ) {
        let (mut scenario, mut second) = (String::new(), 0);
        for (index, (pause, job, level)) in jobs.iter().enumerate() {
            second += pause;
            scenario += &job.line(second, &format!("j{index}"), &format!("--requeue --attr Level={level}"));
        }
        let config = format!(
            "JOBPEN_QUEUE_ORDER = {order}\nJOBPEN_MAX_PER_USER = Cpus:{cap}, Memory:12G\n\
             RANK = Level\nMaxJobRetirementTime = 20"
        );
        let timeline = play(&config, &scenario);
        let mut running = BTreeMap::new();
        for line in &timeline {
            match line.event {
                "started" => {
                    let job = &jobs[name_of(line)[1..].parse::<usize>().unwrap()].1;
                    let slot = line.reason.split(' ').nth(1).unwrap();
                    prop_assert!(running.insert(line.job, (slot, job)).is_none());
                }
                "finished" => prop_assert!(running.remove(&line.job).is_some()),
                _ => continue,
            }
            let slots = BTreeSet::from_iter(running.values().map(|(slot, _)| slot));
            prop_assert_eq!(slots.len(), running.len());
            let fits = |user: Option<u32>, cpus, gib| {
                let jobs = || running.values().map(|(_, job)| job).filter(|job| user.is_none_or(|it| it == job.user));
                jobs().map(|job| job.cpus).sum::<u32>() <= cpus && jobs().map(|job| job.gib).sum::<u32>() <= gib
            };
            prop_assert!(fits(None, CPUS, GIB) && (0..3).all(|user| fits(Some(user), cap, 12)));
        }
        prop_assert_eq!(&timeline.last().unwrap().reason, "0 running, 0 waiting");
    }

    #[test]
    fn no_job_waits_for_ever_while_the_node_has_work_for_others(
        others in prop::collection::vec(job(3, 60), 1..5),
        waits in job(CPUS, 60),
        order in prop::sample::select(&["fair", "submission"][..]),
        cap in prop::sample::select(&["", "Cpus:8", "Memory:16G"][..]),
    ) {
        // Its own user is among those who keep the node busy, with jobs that have no more priority.
        let mut scenario = String::new();
        for second in (0..3000).step_by(100) {
            if second == 200 {
                scenario += &Job { priority: 1, ..waits.clone() }.line(second, "waits", "");
            }
            others.iter().for_each(|job| scenario += &job.line(second, "other", "--count 4"));
        }
        let config = format!("JOBPEN_QUEUE_ORDER = {order}\nJOBPEN_MAX_PER_USER = {cap}\nPRIORITY_HALFLIFE = 100");
        let start = start_of(&play(&config, &(scenario + "3000 end")), "waits");
        prop_assert!(start.is_some_and(|second| second < 2000.0), "{start:?}");
    }

    #[test]
    fn no_job_waits_for_ever_beside_jobs_that_never_end(
        servers in prop::collection::vec((0..3u32, 1..=2u32), 1..=2),
        streams in prop::collection::vec((job(2, 150), 40..200u32, 0..2u8, any::<bool>()), 1..5),
        waits in job(1, 60),
        leaves in 0..3u32,
        order in prop::sample::select(&["fair", "fair", "fair", "submission"][..]),
    ) {
        const END: u32 = 6000;
        let server = |(user, cpus)| format!("0 submit server --user u{user} --request-cpus {cpus}\n");
        let mut lines = Vec::from_iter(servers.iter().map(|it| (0, server(*it))));
        let cpus = CPUS - servers.iter().map(|(_, cpus)| cpus).sum::<u32>() - leaves;
        let waits = Job { user: servers[0].0, cpus, priority: 2, ..waits };
        lines.push((300, waits.line(300, "waits", "")));
        for (job, pause, retries, rises) in &streams {
            for second in (1..END).step_by(*pause as usize) {
                // A user who keeps putting jobs before their own has asked it to wait.
                let is_own = job.user == waits.user;
                let priority = if *rises && !is_own { second.cast_signed() } else { job.priority };
                let options = format!("--retries {retries} --ends 1,0");
                lines.push((second, Job { priority, ..job.clone() }.line(second, "other", &options)));
            }
        }
        lines.sort_by_key(|(second, _)| *second);
        let scenario = String::from_iter(lines.into_iter().map(|(_, line)| line));
        let config = format!("JOBPEN_QUEUE_ORDER = {order}\nPRIORITY_HALFLIFE = 100");
        let timeline = play(&config, &format!("{scenario}{END} end"));
        prop_assert!(start_of(&timeline, "waits").is_some());
    }

    #[test]
    fn priorities_reorder_a_users_own_jobs_and_nothing_else(
        jobs in prop::collection::vec(job(4, 60), 1..30),
    ) {
        let plain = Vec::from_iter(jobs.iter().map(|job| Job { priority: 0, ..job.clone() }));
        prop_assert_eq!(order_of_starts("", &plain), Vec::from_iter(0..jobs.len()));
        let started = order_of_starts("", &jobs);
        prop_assert!(started.iter().map(|index| jobs[*index].user).eq(jobs.iter().map(|job| job.user)));
        let whole = Vec::from_iter(jobs.iter().map(|job| Job { cpus: CPUS, ..job.clone() }));
        for started in [started, order_of_starts(FAIR, &whole)] {
            for user in 0..3 {
                let own = started.iter().filter(|index| jobs[**index].user == user);
                prop_assert!(own.is_sorted_by_key(|index| (-jobs[*index].priority, index)));
            }
        }
    }

    #[test]
    fn positions_are_the_order_in_which_the_jobs_would_start(
        jobs in prop::collection::vec((0..4u32, -1..2, 0..2u8, prop::bool::weighted(0.8)), 1..40),
        order in prop::sample::select(&["fair", "submission"][..]),
        used in [0..12u8, 0..12u8, 0..12u8, 0..12u8],
    ) {
        let config = format!("NUM_CPUS = 99\nJOBPEN_QUEUE_ORDER = {order}\nRANK = Level");
        let mut scheduler = Scheduler::new(policy(&config), at(0));
        let by_name = |used: u8| BTreeMap::from([("cpus".into(), f64::from(used))]);
        let are_distinct = BTreeSet::from(used).len() == used.len();
        let used = (0..).zip(used.map(by_name)).collect();
        scheduler.restore_use(&used, <_>::default(), at(0).moment);
        scheduler.drain(true);
        for (number, (uid, priority, level, may_start)) in (1..).zip(&jobs) {
            let attrs = [("Level", &*level.to_string()), ("Requirements", &*may_start.to_string())];
            let mut job = try_job(number, 1.0, &attrs).unwrap();
            (job.owner.uid, std::sync::Arc::make_mut(&mut job.spec).priority) = (*uid, *priority);
            scheduler.enqueue_ad(job, at(0));
        }
        scheduler.decide(at(0));
        let place = |number| Some((scheduler.place(id(number), at(0))?.position, number));
        let places = BTreeMap::from_iter((1..=jobs.len() as u64).filter_map(place));
        prop_assert!(places.keys().copied().eq(1..=jobs.iter().filter(|job| job.3).count()), "{places:?}");
        scheduler.drain(false);
        let started = summaries(scheduler.decide(at(0)));
        let expected = places.iter().map(|(slot, number)| format!("start {number} in {slot}"));
        // Between users who are level, the size of each start decides who has the next.
        if order == "submission" || are_distinct {
            prop_assert_eq!(started, Vec::from_iter(expected));
        }
    }
}

proptest! {
    #![proptest_config(config(24))]

    #[test]
    fn two_users_with_long_queues_end_within_a_tenth_of_equal_use(
        shapes in [job(4, 300), job(4, 300)],
        half_life in 3600..200_000u32,
        head_start in 0..600u32,
    ) {
        const END: u32 = 20_000;
        let shapes = [0, 1].map(|user| {
            let job = &shapes[user as usize];
            Job { user, gib: job.gib.min(2 * job.cpus), runs: job.runs + 60, ..job.clone() }
        });
        let mut scenario = String::new();
        for (job, second) in shapes.iter().zip([0, head_start]) {
            let count = END * CPUS / (job.runs * job.cpus);
            scenario += &job.line(second, &format!("j{}", job.user), &format!("--count {count}"));
        }
        writeln!(scenario, "{END} end").unwrap();
        let mut used = [0.0; 2];
        for line in play(&format!("{FAIR}\nPRIORITY_HALFLIFE = {half_life}"), &scenario) {
            let left = f64::from(END) - line.time_s.seconds();
            let change = match line.event {
                "started" => left,
                "finished" => -left,
                _ => continue,
            };
            let user = usize::from(name_of(&line) == "j1");
            used[user] += change * f64::from(shapes[user].cpus);
        }
        let [less, more] = [used[0].min(used[1]), used[0].max(used[1])];
        prop_assert!(less > 0.9 * more && less + more > 0.6 * f64::from(END * CPUS), "{used:?}");
    }
}
