use nix::unistd::Pid;
use tokio::sync::oneshot;

use super::{Attempt, Effect, End, Input};
use crate::error::{Error, ErrorKind};
use crate::job::{Cause, EventKind, Stop};
use crate::keeper::client::KeeperStatus::{Dead, Listening, NoSpool, Unknown};
use crate::keeper::protocol::{Message, Request};
use crate::keeper::samples::{as_entry, entry, finished_spool, header, spool_with};

/// The names of the effects, without their fields.
fn names(effects: &[Effect]) -> String {
    let name = |effect| format!("{effect:?}").split('(').next().unwrap().to_owned();
    effects.iter().map(name).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn play(attempt: &mut Attempt, steps: impl IntoIterator<Item = (Input, &'static str)>) {
    for (input, expected) in steps {
        let shown = format!("{input:?}");
        assert_eq!(names(&attempt.step(input)), expected, "after {shown}");
    }
}

fn forked() -> Input {
    Input::Forked(Ok(Pid::from_raw(10)))
}

fn heard(message: Option<Message>) -> Input {
    Input::Heard(message, None)
}

fn stop(cause: Cause) -> Stop {
    super::stop_before_start(cause, String::new())
}

fn new() -> Attempt {
    let (attempt, effects) = Attempt::start(header().job.rules, 0);
    assert_eq!(effects, [Effect::StoreClaim]);
    attempt
}

fn launched() -> Attempt {
    let mut attempt = new();
    play(&mut attempt, [(Input::ClaimStored(Ok(())), "ForkToStart"), (forked(), "Launch")]);
    attempt
}

fn running() -> Attempt {
    let mut attempt = launched();
    let header = heard(Some(Message::Header(Box::new(header()))));
    play(&mut attempt, [(header, ""), (heard(entry(1..=1)), "Changed")]);
    attempt
}

fn lose_keeper(attempt: &mut Attempt) {
    play(attempt, [(heard(None), "Wait"), (Input::Woken, "Probe")]);
}

#[test]
fn the_end_of_an_attempt_is_not_announced_as_the_end_of_the_job() {
    let effects = running().step(heard(as_entry(finished_spool())));
    let [Effect::Changed(events), Effect::End(End::Finished)] = &effects[..] else {
        panic!("{effects:?}")
    };
    assert!(!events.is_empty() && events.iter().all(|event| event.event != EventKind::Finished));
}

#[test]
fn no_keeper_is_forked_until_the_claim_is_stored_however_long_that_takes() {
    let mut attempt = new();
    for _ in 0..20 {
        let effects = attempt.step(Input::ClaimStored(Err(Error::new("full"))));
        assert!(names(&effects).starts_with("Wait"), "{effects:?}");
        play(&mut attempt, [(forked(), ""), (Input::Woken, "StoreClaim")]);
    }
    play(&mut attempt, [(Input::ClaimStored(Ok(())), "ForkToStart")]);
}

#[test]
fn a_job_can_be_cancelled_until_it_is_launched() {
    let kill = || stop(Cause::Operator);
    assert_eq!(new().cancel(kill()), Some(vec![Effect::End(End::Cancelled(kill()))]));
    assert_eq!(launched().cancel(kill()), None);
    for causes in [[Cause::Operator, Cause::Shutdown], [Cause::Shutdown, Cause::Operator]] {
        let mut attempt = new();
        attempt.step(Input::ClaimStored(Ok(())));
        assert_eq!(causes.map(|cause| attempt.cancel(stop(cause))), [Some(vec![]), Some(vec![])]);
        assert_eq!(attempt.step(forked()), [Effect::End(End::Cancelled(kill()))]);
    }
}

#[test]
fn a_start_that_left_no_header_is_tried_five_times_and_ends_with_the_keepers_reason() {
    let mut attempt = launched();
    for expected in ["Wait Retrying", "Wait Retrying", "Wait", "Wait Retrying"] {
        lose_keeper(&mut attempt);
        let effects = attempt.step(Input::Probed(Dead, Ok(None)));
        assert_eq!(names(&effects), format!("DiscardUnstarted {expected}"));
        play(&mut attempt, [(Input::Woken, "ForkToStart"), (forked(), "Launch")]);
    }
    let declined = heard(Some(Message::Declined { error: Some("no room".into()) }));
    play(&mut attempt, [(declined, "Wait"), (Input::Woken, "Probe")]);
    let end = Effect::End(End::CannotStart(Error::new("no room")));
    assert_eq!(attempt.step(Input::Probed(NoSpool, Ok(None))), [end]);
}

#[test]
fn a_job_with_a_header_gets_a_new_keeper_and_is_never_launched_again() {
    let mut attempt = launched();
    let (reply, mut answer) = oneshot::channel();
    attempt.follower_mut().call(Request::Reclaim, Some(reply));
    lose_keeper(&mut attempt);
    let spool = || Ok(Some(spool_with(1..=1)));
    play(
        &mut attempt,
        [
            (Input::Probed(Unknown, spool()), "Changed Wait"),
            (Input::Woken, "Probe"),
            (Input::Probed(Dead, spool()), "Changed ForkToReplace"),
            (forked(), "Resume"),
            (heard(entry(2..=2)), "Changed NewKeeper"),
        ],
    );
    assert_eq!(attempt.follower_mut().take_calls().len(), 1);
    attempt.step(heard(Some(Message::Reply { id: 1, error: None })));
    assert_eq!(answer.try_recv(), Ok(Ok(())));
    lose_keeper(&mut attempt);
    play(&mut attempt, [(Input::Probed(NoSpool, Ok(None)), "DiscardUnstarted End")]);
}

#[test]
fn a_replacement_that_declines_is_followed_by_a_pause() {
    let mut attempt = running();
    let dead = || Input::Probed(Dead, Ok(Some(spool_with(1..=1))));
    lose_keeper(&mut attempt);
    play(
        &mut attempt,
        [
            (dead(), "Changed ForkToReplace"),
            (forked(), "Resume"),
            (heard(Some(Message::Declined { error: Some("no".into()) })), "Wait"),
            (Input::Woken, "Probe"),
            (dead(), "Changed Wait Retrying"),
            (Input::Woken, "Probe"),
            (dead(), "Changed ForkToReplace"),
        ],
    );
}

#[test]
fn an_adopted_job_is_lost_only_if_its_keeper_is_dead_and_its_spool_damaged() {
    for (keeper, kind, expected) in [
        (Listening, ErrorKind::Damaged, ""),
        (Unknown, ErrorKind::Damaged, "Wait"),
        (Dead, ErrorKind::Damaged, "End"),
    ] {
        let (mut attempt, effects) = Attempt::adopt(None, 0);
        assert_eq!(effects, [Effect::Probe]);
        play(&mut attempt, [(Input::Probed(keeper, Err(Error::of(kind, "a"))), expected)]);
    }
}

#[test]
fn a_job_with_a_newer_spool_is_never_lost() {
    let newer = || Error::of(ErrorKind::FromNewerRelease, "a");
    for keeper in [Listening, Unknown, Dead] {
        let effects = Attempt::adopt(None, 0).0.step(Input::Probed(keeper, Err(newer())));
        assert_eq!(effects, [Effect::End(End::FromNewerRelease(newer()))]);
    }
}
