//! The events of all jobs as one stream: those in the spools of `run`, and the agent's.

use std::collections::HashMap;
use std::sync::mpsc::{self, Sender};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use super::agent::CallError;
use super::jobs::JobClient;
use crate::agent::api;
use crate::error::{Context, Result};
use crate::job::{Event, JobId, Span};
use crate::store::spool::RunSpools;

/// How often to look for an agent when none is running. It sends its earlier events too.
const AGENT_POLL_INTERVAL: Span = Span::from_secs(1);

type EventSender = Sender<Result<Vec<Event>>>;

/// Gives `each` the past events in order of time, and with `follow` new ones as they happen.
pub fn all_events(
    mut jobs: JobClient,
    follow: bool,
    each: impl Fn(&Event) -> Result<()>,
) -> Result<()> {
    // Start watching before reading the past, so that no event falls between the two.
    let watch = follow.then(|| RunSpools::own().and_then(|runs| Ok((watch(&runs)?, runs))));
    let watch = match watch.transpose() {
        // In another user's runtime directory, the caller can have no runs to follow.
        Err(error) if jobs.agent().is_some() => {
            jobs.warn(format!("following only the agent's jobs: {error}"));
            None
        }
        watch => watch?,
    };
    let mut past: Vec<Event> =
        jobs.all_spooled(true)?.iter().flat_map(|job| job.events().to_vec()).collect();
    if let Some(agent) = jobs.agent() {
        agent.send("Events", api::Events { job: None, follow: Some(follow) }, true)?;
        past.extend(agent.next::<Vec<Event>>()?.0);
    }
    past.sort_by_key(|event| (event.time, event.job, event.seq));

    let (sender, receiver) = mpsc::channel();
    if let Some((inotify, runs)) = watch {
        let sender = sender.clone();
        std::thread::spawn(move || {
            sender.send(follow_runs(&inotify, &runs, &sender).map(|()| Vec::new()))
        });
    }
    if follow {
        std::thread::spawn(move || sender.send(follow_agent(jobs, &sender).map(|()| Vec::new())));
    } else {
        drop(sender);
    }
    // A changed spool and a new connection to the agent both repeat earlier events.
    let mut seen: HashMap<JobId, u64> = HashMap::new();
    for events in [Ok(past)].into_iter().chain(receiver) {
        for event in events? {
            if seen.get(&event.job).is_none_or(|seq| event.seq > *seq) {
                seen.insert(event.job, event.seq);
                each(&event)?;
            }
        }
    }
    Ok(())
}

fn watch(runs: &RunSpools) -> Result<Inotify> {
    let inotify = Inotify::init(InitFlags::IN_CLOEXEC).and_then(|inotify| {
        inotify.add_watch(runs.dir(), AddWatchFlags::IN_MODIFY).map(|_| inotify)
    });
    inotify.context(|| "cannot watch for jobs of `jobpen run`")
}

fn follow_runs(inotify: &Inotify, runs: &RunSpools, sender: &EventSender) -> Result<()> {
    loop {
        for change in inotify.read_events().context(|| "cannot watch for jobs of `jobpen run`")? {
            let id = change.name.as_deref().and_then(RunSpools::id_of_file);
            if let Some(replay) = id.map(|id| runs.spool(id).replay()).transpose()?.flatten()
                && sender.send(Ok(replay.events)).is_err()
            {
                return Ok(());
            }
        }
    }
}

fn follow_agent(mut jobs: JobClient, sender: &EventSender) -> Result<()> {
    let ask = |jobs: &mut JobClient| {
        let all = api::Events { job: None, follow: Some(true) };
        jobs.agent().map(|agent| agent.send("Events", all, true)).transpose()
    };
    while jobs.agent().is_none() {
        std::thread::sleep(AGENT_POLL_INTERVAL.duration());
        jobs.look_for_agent()?;
        ask(&mut jobs)?;
    }
    while let Some(agent) = jobs.agent() {
        match agent.next::<Vec<Event>>() {
            Ok((events, _)) => {
                if sender.send(Ok(events)).is_err() {
                    break;
                }
            }
            Err(CallError::Gone) => {
                jobs.reconnect()?;
                ask(&mut jobs)?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
