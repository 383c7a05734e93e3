use nix::unistd::Pid;
use tokio::sync::oneshot;

use super::{Attempt, Effect, End, Input};
use crate::agent::mailbox::RETRY;
use crate::error::{Error, ErrorKind};
use crate::job::{Cause, EventKind, Stop};
use crate::keeper::client::KeeperStatus::{Dead, Listening, NoSpool, Unknown};
use crate::keeper::protocol::{Message, Request};
use crate::keeper::samples::{as_entry, entry, finished_spool, header, spool_with};
use crate::lifecycle::Order;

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
    assert_eq!(names(&effects), "ForkToStart");
    attempt
}

fn launched() -> Attempt {
    let mut attempt = new();
    play(&mut attempt, [(forked(), "Launch")]);
    attempt
}

fn running() -> Attempt {
    let mut attempt = launched();
    let header = heard(Some(Message::Header(Box::new(header()))));
    play(&mut attempt, [(header, ""), (heard(entry(1..=1)), "Changed")]);
    attempt
}

fn lose_keeper(attempt: &mut Attempt) {
    play(attempt, [(heard(None), "Wait"), (Input::Woken, "FindKeeper")]);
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
fn a_start_that_the_node_cannot_make_is_no_fault_of_the_job() {
    let full = || Error::new("full");
    let put_back = [Effect::End(End::NodeFault(full()))];
    assert_eq!(new().step(Input::Forked(Err(full()))), put_back);

    let mut attempt = launched();
    let declined = heard(Some(Message::Declined { error: Some("full".into()) }));
    play(&mut attempt, [(declined, "Wait"), (Input::Woken, "FindKeeper")]);
    assert_eq!(attempt.step(Input::LookedUp(NoSpool, Ok(None))), put_back);
}

#[test]
fn a_job_that_is_killed_during_a_start_that_fails_is_not_started_again() {
    let mut failed = finished_spool();
    failed.state.is_node_fault = true;
    for last in [heard(as_entry(failed)), heard(None)] {
        let mut attempt = launched();
        assert_eq!(attempt.cancel(stop(Cause::Operator)), None);
        let inputs = [last, Input::Woken, Input::LookedUp(Dead, Ok(None))];
        let effects: Vec<Effect> = inputs.into_iter().flat_map(|it| attempt.step(it)).collect();
        assert_eq!(effects.last(), Some(&Effect::End(End::Cancelled(stop(Cause::Operator)))));
    }
}

#[test]
fn a_kill_needs_no_keeper_if_none_can_be_forked() {
    let mut attempt = running();
    let no_fork = || Input::Forked(Err(Error::new("no fork")));
    let dead = || Input::LookedUp(Dead, Ok(None));
    lose_keeper(&mut attempt);
    play(&mut attempt, [(dead(), "Trouble ForkToReplace"), (no_fork(), "Trouble Wait")]);
    let kill = Order::Kill { cause: Cause::Operator, reason: String::new() };
    attempt.follower_mut().call(Request::Order(kill), None);
    play(
        &mut attempt,
        [
            (Input::Woken, "FindKeeper"),
            (dead(), "ForkToReplace"),
            (no_fork(), "Trouble KillJob"),
            (Input::Killed(Ok(false)), "Changed Wait"),
            (Input::Woken, "KillJob"),
            (Input::Killed(Ok(true)), "End"),
        ],
    );
}

#[test]
fn a_job_can_be_cancelled_until_it_is_launched() {
    let kill = || stop(Cause::Operator);
    let mut between_keepers = launched();
    lose_keeper(&mut between_keepers);
    play(&mut between_keepers, [(Input::LookedUp(NoSpool, Ok(None)), "Trouble Wait")]);
    assert_eq!(between_keepers.cancel(kill()), Some(vec![Effect::End(End::Cancelled(kill()))]));
    assert_eq!(launched().cancel(kill()), None);
    for causes in [[Cause::Operator, Cause::Shutdown], [Cause::Shutdown, Cause::Operator]] {
        let mut attempt = new();
        assert_eq!(causes.map(|cause| attempt.cancel(stop(cause))), [Some(vec![]), Some(vec![])]);
        assert_eq!(attempt.step(forked()), [Effect::End(End::Cancelled(kill()))]);
    }
}

#[test]
fn a_job_whose_keepers_die_before_the_header_is_tried_five_times() {
    let mut attempt = launched();
    for _ in 0..4 {
        lose_keeper(&mut attempt);
        play(&mut attempt, [(Input::LookedUp(Dead, Ok(None)), "DiscardUnstarted Trouble Wait")]);
        play(&mut attempt, [(Input::Woken, "ForkToStart"), (forked(), "Launch")]);
    }
    lose_keeper(&mut attempt);
    let effects = attempt.step(Input::LookedUp(NoSpool, Ok(None)));
    assert!(matches!(effects[..], [Effect::End(End::CannotStart(_))]), "{effects:?}");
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
            (Input::LookedUp(Unknown, spool()), "Changed Wait"),
            (Input::Woken, "FindKeeper"),
            (Input::LookedUp(Dead, spool()), "Changed Trouble ForkToReplace"),
            (forked(), "Resume"),
            (heard(entry(2..=2)), "Changed NewKeeper"),
        ],
    );
    assert_eq!(attempt.follower_mut().take_calls().len(), 1);
    attempt.step(heard(Some(Message::Reply { id: 1, error: None })));
    assert_eq!(answer.try_recv(), Ok(Ok(())));
    lose_keeper(&mut attempt);
    play(&mut attempt, [(Input::LookedUp(NoSpool, Ok(None)), "Trouble ForkToReplace")]);
}

#[test]
fn a_replacement_that_declines_is_followed_by_a_pause() {
    let mut attempt = running();
    let dead = || Input::LookedUp(Dead, Ok(Some(spool_with(1..=1))));
    lose_keeper(&mut attempt);
    play(&mut attempt, [(dead(), "Changed Trouble ForkToReplace"), (forked(), "Resume")]);
    let declined = heard(Some(Message::Declined { error: Some("no".into()) }));
    assert_eq!(attempt.step(declined), [Effect::Wait(RETRY)]);
    attempt.step(Input::Woken);
    let logged = Effect::Trouble("the job's keeper failed (no); starting another".into());
    assert!(attempt.step(dead()).contains(&logged));
}

#[test]
fn an_adopted_job_is_lost_only_if_its_keeper_is_dead_and_its_spool_damaged() {
    for (keeper, kind, expected) in [
        (Listening, ErrorKind::Damaged, ""),
        (Unknown, ErrorKind::Damaged, "Wait"),
        (Dead, ErrorKind::Damaged, "End"),
    ] {
        let (mut attempt, effects) = Attempt::adopt(None, 0);
        assert_eq!(effects, [Effect::FindKeeper]);
        play(&mut attempt, [(Input::LookedUp(keeper, Err(Error::of(kind, "a"))), expected)]);
    }
}

#[test]
fn a_job_with_a_newer_spool_is_never_lost() {
    let newer = || Error::of(ErrorKind::FromNewerRelease, "a");
    for keeper in [Listening, Unknown, Dead] {
        let effects = Attempt::adopt(None, 0).0.step(Input::LookedUp(keeper, Err(newer())));
        assert_eq!(effects, [Effect::End(End::FromNewerRelease(newer()))]);
    }
}
