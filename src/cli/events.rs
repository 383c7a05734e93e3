//! `jobpen events`: prints the events of one job or of all, and can follow them.

use std::collections::HashMap;
use std::process::ExitCode;
use std::sync::mpsc::{self, Sender};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use super::output::{local_time, note, say, say_json};
use crate::agent::api;
use crate::client::{CallError, Jobs};
use crate::error::{Context, Result};
use crate::job::{Event, JobId, Span, plain};
use crate::store::spool::RunSpools;

#[derive(clap::Args)]
pub struct EventsArgs {
    /// An id or a name; without one, those of your runs and the agent's newest 1,000
    job: Option<String>,
    /// Go on as events happen, until the job has finished
    #[arg(long, short)]
    follow: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

/// How often to look for an agent when none is running. It sends its earlier events too.
const AGENT_POLL_INTERVAL: Span = Span::from_secs(1);

type EventSender = Sender<Result<Vec<Event>>>;

pub fn run(args: EventsArgs) -> Result<ExitCode> {
    let print = |event: &Event| match args.json {
        true => say_json(event),
        false => {
            let Event { time, job, event, reason, .. } = event;
            say(format!(
                "{}  {:<5} {event:<12} {}",
                local_time(*time),
                job.to_string(),
                plain(reason)
            ))
        }
    };
    let mut jobs = Jobs::open(note)?;
    match &args.job {
        Some(job) => jobs.resolve(job).and_then(|id| jobs.events(id, args.follow, print))?,
        None => of_all_jobs(jobs, args.follow, print)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn of_all_jobs(mut jobs: Jobs, follow: bool, print: impl Fn(&Event) -> Result<()>) -> Result<()> {
    // Start watching before reading the past, so that no event falls between the two.
    let watch = follow.then(|| RunSpools::own().and_then(|runs| Ok((watch(&runs)?, runs))));
    let watch = match watch.transpose() {
        // In another user's runtime directory, the caller can have no runs to follow.
        Err(error) if jobs.agent().is_some() => {
            note(format!("following only the agent's jobs: {error}"));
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
    let mut seen: HashMap<JobId, u64> = HashMap::new();
    for events in [Ok(past)].into_iter().chain(receiver) {
        for event in events? {
            if seen.get(&event.job).is_none_or(|seq| event.seq > *seq) {
                seen.insert(event.job, event.seq);
                print(&event)?;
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
            let name = change.name.unwrap_or_default();
            let id = name.to_str().and_then(|name| name.strip_suffix(".spool")?.parse().ok());
            if let Some(replay) = id.map(|id| runs.spool(id).replay()).transpose()?.flatten()
                && sender.send(Ok(replay.events)).is_err()
            {
                return Ok(());
            }
        }
    }
}

fn follow_agent(mut jobs: Jobs, sender: &EventSender) -> Result<()> {
    let ask = |jobs: &mut Jobs| {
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
