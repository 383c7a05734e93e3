//! Admission, and preemption by rank.

use crate::{URGENT, assert_has, play};

const LEVELS: &str = "RANK = Level ?: 0\nMaxJobRetirementTime = 100";

#[test]
fn grace_comes_after_retirement() {
    let arrive = |at: u32, options: &str| {
        play(
            URGENT,
            &format!(
                "node --cpus 1; 0 submit a {options}; {at} submit u --attr Urgent=True; 30m end"
            ),
        )
    };
    let day = arrive(30, "");
    assert_eq!(
        day.of("a"),
        "0 started, 30 retiring, 120 vacating, 120 signaled, 420 killing, 420 finished"
    );
    assert_eq!(day.of("u"), "30 waiting, 420 started");
    assert_has(day.reason("signaled"), "SIGHUP");
    assert_has(day.reason("retiring"), "RANK: job 2 ranks 1 (Urgent is true) and this job 0");
    assert_has(day.reason("notice"), "did you mean time()?");
    assert_eq!(day.all("finished")[0]["cause"], "preempted");
    assert_eq!(arrive(30, "--saves 7").of("u"), "30 waiting, 127 started");
    let late = "0 started, 1000 vacating, 1000 signaled, 1300 killing, 1300 finished";
    assert_eq!(arrive(1000, "").of("a"), late);
}

#[test]
fn as_few_jobs_go_as_need_to_and_the_lowest_first() {
    let retired = |running: &str, cpus: u32| {
        let day = play(
            LEVELS,
            &format!(
                "node --cpus 6; {running}; 9 submit u --attr Level=5 --request-cpus {cpus}; 10 end"
            ),
        );
        day.all("retiring").iter().map(|it| it["name"].as_str().unwrap()).collect::<String>()
    };
    let mixed = "0 submit a; 1 submit b; 2 submit c --request-cpus 4";
    assert_eq!([1, 2, 4, 5].map(|cpus| retired(mixed, cpus)), ["b", "c", "c", "bc"]);
    let ranked = "0 submit a; 1 submit b --attr Level=1 --request-cpus 3; 2 submit c --attr Level=5 --request-cpus 2";
    assert_eq!([1, 3, 4, 5].map(|cpus| retired(ranked, cpus)), ["a", "b", "ab", ""]);
}

#[test]
fn memory_is_made_free_too_and_the_room_is_kept() {
    let steps = "node --memory 4G; 0 submit a --request-memory 2G --saves 1; 0 submit b --request-memory 1G --saves 9; \
                 5 submit u --attr Level=1 --request-memory 4G --runs 10; 6 submit c --request-memory 1G";
    let day = play(LEVELS, steps);
    assert_eq!(day.of("u"), "5 waiting, 109 started, 119 finished");
    assert_eq!(day.of("c"), "6 waiting, 119 started");
    assert_eq!(day.reason("waiting"), "waiting for jobs 1, 2 to make room");
}

#[test]
fn jobs_run_on_when_their_room_is_no_longer_needed() {
    let begin = "node --cpus 2; 0 submit a; 1 submit b; 5 submit u --attr Level=1";
    for (then, urgent) in
        [("9 kill u", "5 waiting, 9 finished"), ("9 exit a", "5 waiting, 9 started")]
    {
        let day = play(LEVELS, &format!("{begin}; {then}"));
        assert_eq!(
            (day.of("b"), day.of("u")),
            ("1 started, 5 retiring, 9 reprieved".into(), urgent.into())
        );
    }
}

#[test]
fn each_waiting_job_makes_its_own_room_unless_it_may_not_start() {
    let steps = "0 submit a --count 4; 5 submit u --count 2 --attr Level=1; 6 submit x --attr Level=2 --user eve; 9 end";
    let day = play(&format!("{LEVELS}\nSTART = Owner != \"eve\""), steps);
    assert_eq!(day.all("retiring").len(), 2);
}

#[test]
fn jobs_wait_in_order_but_not_behind_one_that_may_not_start() {
    let steps = "0 submit picky --attr 'Requirements=Rack == 2'; 0 submit a --request-cpus 3 --runs 10; \
                 0 submit big --request-cpus 2; 0 submit small; 20 set Rack = 2";
    let day = play("", steps);
    let expected = ["0 waiting, 20 started", "0 waiting, 10 started", "0 waiting, 10 started"];
    assert_eq!(["picky", "big", "small"].map(|name| day.of(name)), expected);
    let reasons: Vec<_> =
        day.all("waiting").iter().map(|it| it["reason"].as_str().unwrap()).collect();
    let expected = [
        "Requirements is undefined: Rack is undefined",
        "waiting for 2 CPUs; the node has 1 CPU free",
        "waiting behind job 3, which needs the room first",
    ];
    assert_eq!(reasons, expected);
}

#[test]
fn what_can_never_fit_is_refused() {
    let config = "NUM_CPUS = $(DETECTED_CPUS) - 1\nMEMORY = 2048\nRESERVED_MEMORY = 1024";
    let day = play(
        config,
        "0 submit a --request-cpus 3.5; 0 submit b --request-memory 1025M; 0 submit c --request-memory 1G",
    );
    assert_eq!(["a", "b", "c"].map(|name| day.of(name)), ["0 refused", "0 refused", "0 started"]);
    assert_has(day.reason("refused"), "3.5 CPUs, and this node has 3 (NUM_CPUS)");
}

#[test]
fn start_follows_the_clock_and_evicts_nothing() {
    let steps = "clock 2026-03-06 23:58; 0 submit a; 3m submit b; 4m end";
    let day = play("START = ClockDay == 6 && ClockMin == 0", steps);
    assert_eq!((day.of("a"), day.of("b")), ("0 waiting, 120 started".into(), "180 waiting".into()));
}
