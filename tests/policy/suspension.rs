use crate::{FLAPPING, assert_has, play};

#[test]
fn the_desktop_that_flaps_is_suspended_once() {
    let day = play(FLAPPING, "0 submit a --load 0.2; 1m load 1.1; 10m load 0; 20m load 1; 30m end");
    assert_eq!(day.of("a"), "0 started, 60 suspended, 60 flapping, 600 continued, 1200 suspended");
    let reason = "SUSPEND: OwnerLoadHigh (LoadAvg 1.3 - CondorLoadAvg 0.2 > 0.7)";
    assert_eq!(day.reason("suspended"), reason);
    assert_has(day.reason("flapping"), "CONTINUE: SlotID 1 <= 2 and OwnerAway (KeyboardIdle");
    assert_has(day.reason("flapping"), reason);
}

#[test]
fn without_continue_a_job_goes_on_when_suspend_turns_false() {
    let day = play("SUSPEND = KeyboardIdle < 60", "0 submit a; 10 keyboard --for 5; 5m end");
    assert_eq!(day.of("a"), "0 started, 10 suspended, 75 continued");
    assert_has(day.reason("continued"), "SUSPEND is no longer true: KeyboardIdle 60 >= 60");
}

#[test]
fn an_undefined_knob_does_nothing_and_is_logged_once() {
    let day = play("SUSPEND = KeybordIdle < 60", "0 submit a; 0 submit b; 10 set X = 1; 1m end");
    assert_eq!((day.of("a").as_str(), day.all("notice").len()), ("0 started", 1));
    assert_has(day.reason("notice"), "a.conf:1:11: SUSPEND is undefined");
    assert_has(day.reason("notice"), "KeybordIdle is undefined; did you mean KeyboardIdle?");
    let day =
        play("SUSPEND = Hot\nCONTINUE = Cool", "0 submit a; 1 set Hot = true; 2 set Hot = false");
    assert_eq!(day.of("a"), "0 started, 1 suspended");
}

#[test]
fn fast_cycling_raises_one_event_that_names_both_sides() {
    let config = "SUSPEND = $(ActivityTimer) > 4\nCONTINUE = $(ActivityTimer) > 2";
    let day = play(config, "0 submit a; 10m end");
    assert_eq!(day.all("flapping").len(), 1);
    assert_has(day.reason("flapping"), "4 times in 24s. SUSPEND: 5s since");
    assert_has(day.reason("flapping"), "CONTINUE: 3s since");
    let slow = play(&config.replace("> 4", "> 60"), "0 submit a; 10m end");
    assert!(slow.all("flapping").is_empty() && slow.all("continued").len() > 4);
}

#[test]
fn policy_and_operator_each_lift_only_their_own_suspension() {
    let steps = "0 submit a; 1 suspend a; 2 set Hot = true; 3 continue a; 4 unset Hot; 5 suspend a; 6 set X = 1";
    let day = play("SUSPEND = Hot =?= true\nJOBPEN_SUSPEND_RECLAIM = true", steps);
    let expected =
        "0 started, 1 suspended, 2 suspended, 2 reclaimed, 3 suspended, 4 continued, 5 suspended";
    assert_eq!(day.of("a"), expected);
}

#[test]
fn foreign_load_is_dealt_out_in_order_and_a_jobs_own_is_not_foreign() {
    let steps =
        "0 submit a --load 8; 0 submit b; 0 submit c; 10 load 1.2; 20 load 1.8; 30 load 5; 40 end";
    let day = play("SUSPEND = $(CPUBusy)", steps);
    let expected = [10, 20, 30].map(|at| format!("0 started, {at} suspended"));
    assert_eq!(["a", "b", "c"].map(|name| day.of(name)), expected);
    assert_has(
        day.all("suspended")[2]["reason"].as_str().unwrap(),
        "LoadAvg 4.0 - CondorLoadAvg 1.0",
    );
}

#[test]
fn want_suspend_chooses_between_suspend_and_preempt() {
    let steps = "0 submit a --saves 0; 1 set Hot = true; 2 set Evict = true";
    let rules = "SUSPEND = Hot =?= true\nPREEMPT = Evict =?= true\n";
    let stop = "2 vacating, 2 signaled, 2 finished";
    assert_eq!(play(rules, steps).of("a"), format!("0 started, 1 suspended, {stop}"));
    let never = play(&format!("{rules}WANT_SUSPEND = false"), steps);
    assert_eq!(never.of("a"), format!("0 started, {stop}"));
    let always = format!("{rules}WANT_SUSPEND = true");
    let day = play(&always, "0 submit a --saves 0; 1 set Evict = true; 2 set Hot = true");
    assert_eq!(day.of("a"), format!("0 started, 2 suspended, {stop}"));
}

#[test]
fn the_desktop_template_sees_a_load_that_lasts() {
    let day = play("use POLICY : Desktop", "0 submit a --saves 1; 100 set LoadAvg = 2; 1h end");
    assert_eq!(day.of("a"), "0 started, 221 suspended, 822 vacating, 822 signaled, 823 finished");
    assert_has(day.reason("suspended"), "121s since CpuBusyTime > 120");
}

#[test]
fn a_job_supplies_no_knob_and_no_reading() {
    let attrs = "--attr WANT_SUSPEND=false --attr KeyboardIdle=999 --attr CurrentTime=0 --attr PREEMPT=true";
    let config = "SUSPEND = KeyboardIdle < 5 && CurrentTime > 0 && !PREEMPT";
    let day = play(config, &format!("0 submit a {attrs}; 1 keyboard; 3 end"));
    assert_eq!(day.of("a"), "0 started, 1 suspended");
}
