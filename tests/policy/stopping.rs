use crate::{assert_has, play};

const EVICT: &str = "PREEMPT = Evict =?= true\n";

fn evicted(config: &str, options: &str) -> crate::Timeline {
    play(
        &format!("{EVICT}{config}"),
        &format!("0 submit a {options}; 10 set Evict = true; 11 unset Evict"),
    )
}

#[test]
fn machine_max_vacate_time_caps_a_grace_and_fills_a_missing_one() {
    for (config, options, killed_at) in [
        ("", "", 40),
        ("", "--grace 1h", 610),
        ("MachineMaxVacateTime = 100", "", 110),
        ("MachineMaxVacateTime = 100", "--grace 5", 15),
        ("MachineMaxVacateTime = 100", "--ladder USR1:90,TERM:90", 110),
        ("MachineMaxVacateTime = Missing", "", 40),
    ] {
        let day = evicted(config, options);
        assert_eq!(day.all("killing")[0]["time_s"], f64::from(killed_at), "{config} {options}");
    }
    assert_has(evicted("JOBPEN_KILL_SIG = usr2", "").reason("signaled"), "SIGUSR2");
    assert_has(evicted("JOBPEN_KILL_SIG = usr2", "--signal INT").reason("signaled"), "SIGINT");
}

#[test]
fn a_job_may_shorten_its_retirement_and_never_lengthen_it() {
    for (own, signaled_at) in [("999999", 100), ("50", 50), ("\"long\"", 100), ("-1", 10)] {
        let day =
            evicted("MaxJobRetirementTime = 100", &format!("--attr MaxJobRetirementTime={own}"));
        assert_eq!(day.all("signaled")[0]["time_s"], f64::from(signaled_at), "{own}");
    }
    assert_eq!(
        evicted("", "--attr MaxJobRetirementTime=999999").all("signaled")[0]["time_s"],
        10.0
    );
}

#[test]
fn owner_stays_true() {
    let steps = "0 submit a --user eve --attr Owner='\"root\"'; 0 submit b --user eve; 0 submit c --user root";
    let day = play("START = Owner == \"root\"", steps);
    assert_eq!(["a", "b", "c"].map(|name| day.of(name)), ["0 refused", "0 waiting", "0 started"]);
    assert_eq!(day.reason("waiting"), "START is false: Owner \"eve\" != \"root\"");
}

#[test]
fn grace_is_on_top_of_retirement_unless_asked() {
    let config = "MaxJobRetirementTime = 100\n";
    let told = |at: u32| {
        format!(
            "0 started, 10 retiring, {at} vacating, {at} signaled, {0} killing, {0} finished",
            at + 30
        )
    };
    assert_eq!(evicted(config, "").of("a"), told(100));
    assert_eq!(
        evicted(&format!("{config}JOBPEN_VACATE_WITHIN_RETIREMENT = true"), "").of("a"),
        told(70)
    );
}

#[test]
fn retirement_counts_running_time_and_follows_its_knob() {
    let config = format!("{EVICT}SUSPEND = Hot =?= true\nMaxJobRetirementTime = Allowed ?: 100");
    let steps = "0 submit a --saves 0; 10 set Evict = true; 20 set Hot = true; 50 unset Hot";
    assert_has(
        &play(&config, steps).of("a"),
        "10 retiring, 20 suspended, 50 continued, 130 vacating",
    );
    assert_has(
        &play(&config, &format!("{steps}; 55 set Allowed = 60")).of("a"),
        "55 retiring, 90 vacating",
    );
    let drifting = evicted("MaxJobRetirementTime = 600 - TotalJobRunTime", "--saves 0");
    assert_has(&drifting.of("a"), "300 vacating");
    assert!(drifting.all("retiring").len() < 10);
}

#[test]
fn only_kill_and_want_vacate_cut_the_grace() {
    let day = evicted("KILL = $(ActivityTimer) > 5", "");
    assert_eq!(day.of("a"), "0 started, 10 vacating, 10 signaled, 16 killing, 16 finished");
    assert_has(day.reason("killing"), "KILL: 6s since EnteredCurrentActivity > 5");
    let day = evicted("WANT_VACATE = Owner == \"ann\"", "");
    assert_eq!(day.of("a"), "0 started, 10 killing, 10 finished");
    assert_eq!(day.all("finished")[0]["outcome"], "killed");
    assert_has(day.reason("finished"), "WANT_VACATE is false: Owner \"user\" != \"ann\"");
    assert_has(&evicted("WANT_VACATE = Missing", "").of("a"), "10 signaled, 40 killing");
}

#[test]
fn a_hold_ends_the_job_with_its_reason() {
    let steps = "0 submit a --request-memory 1G --uses 1G --saves 1 --requeue; 10 job a --uses 1025M; 1m end";
    let day = play("use POLICY : Hold_If_Memory_Exceeded", steps);
    assert_eq!(day.of("a"), "0 started, 10 vacating, 10 signaled, 11 finished");
    assert_eq!(day.all("finished")[0]["cause"], "hold");
    assert_has(
        day.reason("vacating"),
        "WANT_HOLD: memory usage exceeded request_memory; subcode 102",
    );
    assert_has(day.reason("vacating"), "MEMORY_EXCEEDED (MemoryUsage 1025 > Memory 1024)");
}

#[test]
fn cpu_use_is_damped() {
    let steps =
        "0 submit a --saves 0; 60 job a --load 2; 65 job a --load 1; 2m job a --load 2; 5m end";
    let day = play("use POLICY : Preempt_If_Cpus_Exceeded", steps);
    assert_has(&day.of("a"), "0 started, 137 vacating");
}

#[test]
fn a_requeued_job_waits_while_preempt_would_stop_it_again() {
    let day = evicted("", "--requeue --saves 0");
    assert_has(&day.of("a"), "10 finished, 10 requeued, 10 flapping, 10 waiting, 11 started");
    let cycling =
        play("PREEMPT = $(ActivationTimer) > 2", "0 submit a --requeue --saves 0; 1m end");
    assert_eq!(cycling.all("flapping").len(), 1);
}

#[test]
fn a_drain_stops_admission_and_can_be_cancelled() {
    let steps =
        "0 submit a --saves 1; 10 drain; 11 submit b --saves 1; 20 drain --cancel; 30 drain";
    let day = play("MaxJobRetirementTime = 60", steps);
    let expected =
        "0 started, 10 retiring, 20 reprieved, 30 retiring, 60 vacating, 60 signaled, 61 finished";
    assert_eq!(day.of("a"), expected);
    assert_has(&day.of("b"), "11 waiting, 20 started, 30 retiring, 80 vacating");
    assert_eq!(day.reason("waiting"), "the node is draining");
    assert_eq!(day.all("finished")[0]["cause"], "drain");
}
