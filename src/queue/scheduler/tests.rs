//! What no scenario can show: restarts, reloads, stuck jobs and cost.

use std::collections::BTreeSet;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::job::{Cause, Phase, Span, Suspender};
use crate::lifecycle::Order;
use crate::queue::fixtures::{
    RUNNING, at, id, in_line, job, job_with_tapes, policy, policy_with_tapes, summaries, try_job,
};

fn adopt(scheduler: &mut Scheduler, number: u64, slot: u32, status: Status) {
    let status = Status { running_time: Span::from_secs(50), ..status };
    let unchanged_for = Span::from_secs(20);
    let adopted = Adopted {
        slot,
        resources: <_>::default(),
        status,
        grace: Span::ZERO,
        unchanged_for,
        flapped: false,
    };
    scheduler.adopt(job(number, &[]), adopted, at(0));
}

/// Decides until nothing is left, and tells each decision in a few words.
fn settle(scheduler: &mut Scheduler, now: Now) -> Vec<String> {
    let mut told = Vec::new();
    while scheduler.has_work() {
        let decisions = scheduler.decide(now);
        for decision in &decisions {
            if let Decision::Start { job, .. } = decision {
                scheduler.update(*job, RUNNING, now);
            }
        }
        told.extend(summaries(decisions));
    }
    told
}

#[test]
fn adopted_jobs_keep_their_slots_and_room() {
    let mut scheduler = Scheduler::new(policy("NUM_CPUS = 4"), at(0));
    adopt(&mut scheduler, 1, 3, RUNNING);
    adopt(&mut scheduler, 2, 1, Status { suspended_by_others: true, ..RUNNING });
    (3..6).for_each(|number| scheduler.enqueue_ad(job(number, &[]), at(0)));
    assert_eq!(settle(&mut scheduler, at(0)), ["start 3 in 2", "start 4 in 4"]);
    scheduler.remove(id(1), at(1));
    assert_eq!(settle(&mut scheduler, at(1)), ["start 5 in 3"]);
}

#[test]
fn a_long_queue_of_jobs_set_aside_moves_without_waiting_for_a_poll() {
    let mut scheduler = Scheduler::new(policy("NUM_CPUS = 2"), at(0));
    let needs_idle_node = [("Requirements", "TARGET.Cpus >= 2")];
    (1..=100).for_each(|number| scheduler.enqueue_ad(job(number, &needs_idle_node), at(0)));
    for number in 1..=100 {
        assert_eq!(settle(&mut scheduler, at(0)), [format!("start {number} in 1")]);
        scheduler.remove(id(number), at(0));
    }
}

#[test]
fn a_refusal_names_the_job_of_a_batch() {
    let scheduler = Scheduler::new(policy("NUM_CPUS = 2"), at(0));
    let jobs = [job(1, &[]), try_job(2, 9.0, &[]).unwrap(), job(3, &[])];
    assert!(
        scheduler.check(&jobs, 0).unwrap_err().0.starts_with("job 2 of 3: the job can never fit")
    );
    assert!(scheduler.check(&jobs[1..2], 0).unwrap_err().0.starts_with("the job can never fit"));
}

#[test]
fn an_adopted_suspension_lasts_as_long_as_the_policy_says() {
    let text = "SUSPEND = false\nCONTINUE = $(ActivityTimer) > 25";
    let mut scheduler = Scheduler::new(policy(text), at(0));
    adopt(&mut scheduler, 1, 1, Status { suspended_by_policy: true, ..RUNNING });
    scheduler.poll(Readings::default(), at(5));
    assert!(settle(&mut scheduler, at(5)).is_empty());
    scheduler.poll(Readings::default(), at(6));
    assert_eq!(settle(&mut scheduler, at(6)), ["continue 1"]);
}

#[test]
fn an_adopted_retirement_goes_on_only_if_its_cause_does() {
    let retiring = |cause| Status { phase: Phase::Retiring, cause: Some(cause), ..RUNNING };
    let text = "NUM_CPUS = 4\nRANK = Urgent ?: 0\nMaxJobRetirementTime = 100";
    let mut scheduler = Scheduler::new(policy(text), at(0));
    adopt(&mut scheduler, 1, 1, retiring(Cause::Preempted));
    adopt(&mut scheduler, 2, 2, RUNNING);
    adopt(&mut scheduler, 3, 3, retiring(Cause::Drain));
    adopt(&mut scheduler, 4, 4, RUNNING);
    scheduler.enqueue_ad(job(5, &[("Urgent", "1")]), at(0));
    let told = settle(&mut scheduler, at(0));
    assert_eq!(told, ["retire 1 for preempted after 1m40s", "reprieve 3"]);
    scheduler.remove(id(5), at(1));
    assert_eq!(settle(&mut scheduler, at(1)), ["reprieve 1"]);
    adopt(&mut scheduler, 2, 2, retiring(Cause::Policy));
    assert!(settle(&mut scheduler, at(1)).is_empty());
}

#[test]
fn a_reload_takes_effect_at_once_and_keeps_the_overrides() {
    let mut scheduler = Scheduler::new(policy("SUSPEND = Hot"), at(0));
    scheduler.set(&[("Hot".into(), "1 < 2".into())]).unwrap();
    scheduler.enqueue_ad(job(1, &[]), at(0));
    scheduler.enqueue_ad(try_job(2, 2.0, &[]).unwrap(), at(0));
    scheduler.enqueue_ad(try_job(3, 0.5, &[]).unwrap(), at(0));
    assert_eq!(settle(&mut scheduler, at(0)), ["start 1 in 1", "suspend 1"]);
    assert!(scheduler.why_waiting(id(3), at(0)).unwrap().contains("behind job 2"));
    scheduler.reload(policy("NUM_CPUS = 1.5"));
    assert_eq!(settle(&mut scheduler, at(1)), ["start 3 in 2", "continue 1"]);
    assert!(scheduler.why_waiting(id(2), at(1)).unwrap().contains("can never fit"));
    assert_eq!(scheduler.machine().overrides().texts(), [("Hot".to_owned(), "1 < 2".to_owned())]);
    assert!(scheduler.set(&[("Cold".into(), "1".into()), ("Bad".into(), "1 +".into())]).is_err());
    assert!(!scheduler.unset("Cold") && scheduler.unset("hot"));
}

#[test]
fn a_stuck_job_keeps_its_room_and_another_makes_way() {
    let mut scheduler = Scheduler::new(policy("RANK = Urgent ?: 0"), at(0));
    let killing = Status { phase: Phase::Killing, cause: Some(Cause::Operator), ..RUNNING };
    adopt(&mut scheduler, 1, 1, killing);
    adopt(&mut scheduler, 2, 2, RUNNING);
    scheduler.enqueue_ad(job(3, &[("Urgent", "1")]), at(0));
    assert!(settle(&mut scheduler, at(0)).is_empty());
    scheduler.update(id(1), Status { stuck: true, ..killing }, at(30));
    assert_eq!(settle(&mut scheduler, at(30)), ["retire 2 for preempted after 0s"]);
}

#[test]
fn a_closed_scheduler_starts_nothing() {
    let mut scheduler = Scheduler::new(policy(""), at(0));
    scheduler.close();
    scheduler.enqueue_ad(job(1, &[]), at(0));
    assert!(settle(&mut scheduler, at(0)).is_empty());
    assert_eq!(scheduler.why_waiting(id(1), at(0)).unwrap(), "the agent is shutting down");
}

#[test]
fn only_what_is_read_is_sensed_and_only_while_there_are_jobs() {
    for (text, attrs, needs) in [
        ("", &[][..], Needs::NOTHING),
        ("use POLICY : Always_Run_Jobs\nRANK = Urgent", &[], Needs::NOTHING),
        ("SUSPEND = $(KeyboardBusy)", &[], Needs::KEYBOARD),
        ("use POLICY : Preempt_If_Memory_Exceeded", &[], Needs::JOB_MEMORY | Needs::CLOCK),
        ("STARTD_ATTRS = Hot\nHot = IoPressure > 9\nKILL = Hot", &[], Needs::PRESSURE),
        ("", &[("Requirements", "LoadAvg < 1")], Needs::LOAD),
    ] {
        let mut scheduler = Scheduler::new(policy(text), at(0));
        assert_eq!(scheduler.next_poll(), None);
        scheduler.enqueue_ad(job(1, attrs), at(0));
        assert_eq!(scheduler.needs(), needs, "{text}");
        let is_due = scheduler.next_poll().map(|next| next <= at(0).moment);
        assert_eq!(is_due, (needs != Needs::NOTHING).then_some(true), "{text}");
        scheduler.poll(Readings::default(), at(0));
        assert_eq!(scheduler.next_poll(), is_due.map(|_| at(1).moment));
        scheduler.remove(id(1), at(0));
        assert_eq!(scheduler.next_poll(), None);
    }
}

#[test]
fn setting_the_wall_clock_changes_no_duration() {
    let mut scheduler = Scheduler::new(policy("PREEMPT = time() - JobStart > 60"), at(0));
    scheduler.enqueue_ad(job(1, &[]), at(0));
    settle(&mut scheduler, at(0));
    for (seconds, step, expected) in [(60, 9_999, 0), (61, -9_999, 1)] {
        let now = Now { unix: at(seconds).unix + step, ..at(seconds) };
        scheduler.poll(Readings::default(), now);
        assert_eq!(settle(&mut scheduler, now).len(), expected);
    }
}

#[test]
fn the_machine_ad_has_local_time_readings_and_overrides() {
    let mut scheduler = Scheduler::new(policy("RESERVED_MEMORY = 1G"), at(0));
    // Tuesday, 22:13 UTC.
    let now = Now { utc_offset: 7200, ..at(0) };
    scheduler
        .poll(Readings { keyboard_idle: Some(Span::from_secs(7)), ..Readings::default() }, now);
    scheduler.set(&[("TotalLoadAvg".into(), "2.5".into())]).unwrap();
    let all = scheduler.machine().attributes(now);
    let get = |name| all.iter().find(|(it, _)| it.is(name)).unwrap().1.to_string();
    let names = ["ClockDay", "ClockMin", "KeyboardIdle", "ConsoleIdle", "LoadAvg", "Memory"];
    assert_eq!(names.map(get), ["3", "13", "7", "undefined", "2.5", "3072"]);
}

#[test]
fn bad_jobs_are_refused_with_the_cause() {
    let long = "1".repeat(JobAd::MAX_ATTRIBUTE_BYTES);
    for (attrs, words) in [
        (&[("owner", "\"root\"")][..], "sets the attribute Owner itself"),
        (&[("MemoryUsage", "0")], "sets the attribute MemoryUsage itself"),
        (&[("A", "1"), ("a", "2")], "given twice"),
        (&[("A\x1b", "1")], "'A\\x1b' cannot name"),
        (&[("A", "1 +")], "should follow"),
        (&[("A", &long)], "at most 128 attributes"),
    ] {
        let refusal = try_job(1, 1.0, attrs).unwrap_err().0;
        assert!(refusal.contains(words), "{refusal}");
    }
    let mut scheduler = Scheduler::new(policy("JOBPEN_MAX_PENDING_PER_USER = 2"), at(0));
    scheduler.enqueue_ad(job(1, &[]), at(0));
    let two = [job(2, &[]), job(3, &[])];
    assert!(scheduler.check(&two, 0).unwrap_err().0.contains("JOBPEN_MAX_PENDING_PER_USER"));
    settle(&mut scheduler, at(0));
    assert_eq!(scheduler.check(&two, 0), Ok(()));
    let mut greedy = job(4, &[]);
    Arc::make_mut(&mut greedy.spec).limits.pids = Some(32_769);
    assert!(scheduler.check(&[greedy], 0).unwrap_err().0.contains("JOBPEN_JOB_PIDS"));
}

#[test]
fn an_event_looks_at_a_few_jobs_however_many_there_are() {
    let policy_text = "START = Owner != \"eve\"\nRANK = Urgent ?: 0\nSUSPEND = Hot =?= true";
    for text in ["", policy_text] {
        let mut scheduler = Scheduler::new(policy(&format!("NUM_CPUS = 1000\n{text}")), at(0));
        (1..=11_000).for_each(|number| scheduler.enqueue_ad(job(number, &[]), at(0)));
        assert_eq!(settle(&mut scheduler, at(0)).len(), 1_000);
        let before = scheduler.machine.steps().total();
        scheduler.enqueue_ad(job(11_001, &[]), at(1));
        assert!(settle(&mut scheduler, at(1)).is_empty());
        scheduler.remove(id(7), at(1));
        assert_eq!(settle(&mut scheduler, at(1)), ["start 1001 in 7"]);
        assert!(scheduler.machine.steps().total() - before < 3_000);
    }
}

#[test]
fn costly_jobs_delay_neither_a_suspension_nor_the_queue_for_ever() {
    let names: Vec<String> = (0..40).map(|level| format!("A{level}")).collect();
    let sums: Vec<String> = names.iter().map(|name| format!("{name} + {name}")).collect();
    let mut attrs = vec![("A0", "time()"), ("Requirements", "A39 > 0")];
    attrs.extend(names[1..].iter().zip(&sums).map(|(name, sum)| (name.as_str(), sum.as_str())));
    let mut scheduler = Scheduler::new(policy("SUSPEND = Hot =?= true"), at(0));
    adopt(&mut scheduler, 1, 1, RUNNING);
    (2..200).for_each(|number| scheduler.enqueue_ad(job(number, &attrs), at(0)));
    scheduler.enqueue_ad(job(200, &[]), at(0));
    scheduler.set(&[("Hot".into(), "true".into())]).unwrap();
    let first = scheduler.decide(at(0));
    assert!(matches!(
        &first[..],
        [Decision::Order { order: Order::Suspend { suspender: Suspender::Policy, .. }, .. }]
    ));
    assert!(scheduler.has_work() && scheduler.machine.steps().total() < 2 * STEPS_PER_CALL);
    let started = (1..20).flat_map(|second| {
        scheduler.poll(Readings::default(), at(second));
        scheduler.decide(at(second))
    });
    assert_eq!(started.filter(|it| matches!(it, Decision::Start { .. })).count(), 1);
    assert!(scheduler.why_waiting(id(2), at(0)).unwrap().contains("more than 5000 steps"));
}

#[test]
fn a_third_resource_is_admitted_waited_for_and_preempted_like_the_others() {
    let text = "NUM_CPUS = 8\nRANK = Urgent ?: 0\nMaxJobRetirementTime = 100";
    let mut scheduler = Scheduler::new(policy_with_tapes(text, 3.0), at(0));
    let refusal = scheduler.check(&[job_with_tapes(1, 4.0, &[])], 0).unwrap_err().0;
    let too_many = "it asks for 4 units of Tapes, and this node has 3 (MACHINE_RESOURCE_Tapes)";
    assert!(refusal.ends_with(too_many), "{refusal}");

    scheduler.enqueue_ad(job_with_tapes(1, 2.0, &[]), at(0));
    scheduler.enqueue_ad(job(2, &[]), at(0));
    scheduler.enqueue_ad(job_with_tapes(3, 2.0, &[]), at(0));
    assert_eq!(settle(&mut scheduler, at(0)), ["start 1 in 1", "start 2 in 2"]);
    let why = scheduler.why_waiting(id(3), at(0)).unwrap();
    assert_eq!(why, "waiting for 2 units of Tapes; the node has 1 free");

    scheduler.enqueue_ad(job_with_tapes(4, 3.0, &[("Urgent", "1")]), at(1));
    assert_eq!(settle(&mut scheduler, at(1)), ["retire 1 for preempted after 1m40s"]);
    assert_eq!(scheduler.why_waiting(id(4), at(1)).unwrap(), "waiting for job 1 to make room");
    scheduler.remove(id(1), at(2));
    assert_eq!(settle(&mut scheduler, at(2)), ["start 4 in 1"]);
    assert_eq!(
        scheduler.machine().occupancy().free().to_string(),
        "6 CPUs, 4G of memory and 0 units of Tapes"
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn room_is_never_overbooked_and_no_job_retires_in_vain(
        events in prop::collection::vec((0..6u8, 1..5u8, 0..4u8, any::<prop::sample::Index>()), 1..60)
    ) {
        let text = "NUM_CPUS = 6\nRANK = Level\nMaxJobRetirementTime = 9999";
        let mut scheduler = Scheduler::new(policy(text), at(0));
        for (number, (kind, cpus, level, which)) in (1..).zip(events) {
            let mut known: Vec<JobId> = scheduler.ads().map(|ad| ad.id).collect();
            known.sort();
            match (kind, known.is_empty()) {
                (0, false) => drop(scheduler.remove(*which.get(&known), at(number))),
                (1, false) => scheduler.requeue(*which.get(&known), at(number)),
                _ => {
                    let job = try_job(number, cpus.into(), &[("Level", &level.to_string())]);
                    scheduler.enqueue_ad(job.unwrap(), at(number));
                }
            }
            settle(&mut scheduler, at(number));
            let Scheduler { running, waiting, admission, .. } = &scheduler;
            let slots: BTreeSet<u32> = running.iter().map(|it| it.progress().slot_number()).collect();
            prop_assert_eq!(slots.len(), running.iter().count());
            let used: f64 = running.iter().map(|it| it.job().ad.request.cpus()).sum();
            prop_assert!(used <= 6.0 && scheduler.machine().occupancy().free().cpus() == 6.0 - used);
            let in_line = in_line(waiting);
            prop_assert_eq!(in_line.len(), waiting.iter().count());
            for one in running.iter() {
                let by = admission.reservations().preemptor_of(one.job().ad.id);
                prop_assert_eq!(one.progress().status().phase == Phase::Retiring, by.is_some());
                prop_assert!(by.is_none_or(|by| waiting.get(by).unwrap().rank > one.job().rank));
            }
            if let Some(&first) = in_line.first() {
                let request = &waiting.get(first).unwrap().ad.request;
                prop_assert!(!scheduler.machine().occupancy().free().covers(request));
                let victims = admission.reservations().victims_of(first).iter();
                let sizes: Vec<_> = victims.map(|id| &running.get(*id).unwrap().job().ad.request).collect();
                let mut freed = scheduler.machine().occupancy().free().clone();
                sizes.iter().for_each(|more| freed += more);
                prop_assert!(sizes.iter().all(|one| freed.covers(request) && !freed.minus(one).covers(request)));
            }
        }
    }
}

#[test]
fn the_wait_of_a_user_who_is_passed_over_goes_on_after_a_restart() {
    let restarted = |owed_in: &_, age| {
        let mut scheduler =
            Scheduler::new(policy("NUM_CPUS = 1\nJOBPEN_QUEUE_ORDER = fair"), at(0));
        for number in 1..=2 {
            let mut job = job(number, &[]);
            job.owner.uid = number as u32;
            scheduler.enqueue_ad(job, at(0));
        }
        scheduler.restore_turns_owed(owed_in, age, at(0).moment);
        assert_eq!(summaries(scheduler.decide(at(0))), ["start 1 in 1"]);
        scheduler
    };
    let week = Span::from_secs(7 * 86_400);
    let stored = restarted(&BTreeMap::new(), Span::ZERO).turns_owed_in(at(0).moment);
    assert_eq!(stored, BTreeMap::from([(2, week)]));
    assert_eq!(restarted(&stored, week - Span::from_secs(1)).kept_first().count(), 0);
    let mut owed = restarted(&stored, week);
    assert!(owed.kept_first().eq([id(2)]));
    owed.reload(policy("NUM_CPUS = 1"));
    assert_eq!(owed.kept_first().count(), 0);
}
