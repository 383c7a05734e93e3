//! `jobpen top`: the jobs on a live screen, with keys to act on them.

mod errands;
mod model;
mod terminal;
mod view;

use std::io::{IsTerminal, stdin, stdout};
use std::process::ExitCode;
use std::sync::mpsc::channel;
use std::time::Duration;

use ratatui::crossterm::event::Event;

use self::errands::{Errands, Report};
use self::model::{Model, Wish};
use self::terminal::Screen;
use super::output::say_json;
use super::snapshot::Snapshot;
use crate::cli::output::note;
use crate::client::Jobs;
use crate::error::{Context, Error, Result, fail};
use crate::job::{JobAction, JobId, Signal, Span};
use crate::linux::clock;
use crate::linux::sys::signals;

const SHORTEST_INTERVAL: Span = Span::from_millis(100);
/// CPU use takes two looks, so the second comes early.
const SECOND_LOOK: Span = Span::from_millis(500);
/// Countdowns move between looks.
const REDRAW: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// The pause between two looks at the jobs
    #[arg(long, short = 'd', value_name = "TIME", default_value = "2s", value_parser = interval)]
    interval: Span,
    /// Print one snapshot of the node and its jobs, and exit
    #[arg(long)]
    json: bool,
    /// A job to include even if it has finished
    #[arg(long, hide = true, requires = "json")]
    keep: Option<JobId>,
}

fn interval(text: &str) -> Result<Span> {
    match text.parse()? {
        span if span < SHORTEST_INTERVAL => fail!("the least is {SHORTEST_INTERVAL}"),
        span => Ok(span),
    }
}

/// All that the screen's loop waits for.
enum News {
    Input(Event),
    Signal(Signal),
    Looked(Box<Report<Snapshot>>),
    Acted(JobId, JobAction, Report<()>),
    Broken(Error),
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.json {
        return print_snapshot(args.keep).map(|()| ExitCode::SUCCESS);
    }
    let instead = "use `jobpen list` or `jobpen top --json`";
    if !stdin().is_terminal() || !stdout().is_terminal() {
        fail!("top needs a terminal for its input and output; {instead}");
    }
    if std::env::var_os("TERM").is_some_and(|name| name == "dumb") {
        fail!("top needs a terminal that can move its cursor, and TERM is dumb; {instead}");
    }
    if let Some(signal) = watch(args.interval)? {
        signals::suffer(signal).context(|| format!("cannot end by {signal}"))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_snapshot(keep: Option<JobId>) -> Result<()> {
    let mut jobs = Jobs::open(note)?;
    let mut snapshot = Snapshot::take(&mut jobs)?;
    if let Some(id) = keep.filter(|id| snapshot.count(|job| job.id == *id) == 0) {
        // The screen says so if the job cannot be found.
        snapshot.jobs.extend(jobs.show(id).ok().map(Into::into));
    }
    say_json(&snapshot)
}

/// Gives the signal that ended it, if one did. The terminal is as it was when this returns.
fn watch(interval: Span) -> Result<Option<Signal>> {
    let (sender, news) = channel();
    let mut screen = Screen::open(&sender)?;
    let (mut model, mut errands) = (Model::default(), Errands::new(sender));
    let (mut look_at, mut pause) = (clock::now(), interval.min(SECOND_LOOK));
    let mut is_outdated = false;
    loop {
        if errands.looking_for().is_none() && (is_outdated || clock::now() >= look_at) {
            errands.look(model.selected);
            is_outdated = false;
        }
        model.unanswered_for = errands.looking_for().unwrap_or_default();
        screen.draw(|frame| view::draw(frame, &mut model))?;
        for item in news.recv_timeout(REDRAW).into_iter().chain(news.try_iter()) {
            let wish = match item {
                News::Input(Event::Key(key)) => model.press(key),
                News::Input(_) => None,
                News::Signal(Signal::TSTP) => Some(Wish::Pause),
                News::Signal(signal) => return Ok(Some(signal)),
                News::Broken(error) => return Err(error),
                News::Looked(report) => {
                    errands.looked();
                    model.take_in(*report);
                    look_at = clock::now() + std::mem::replace(&mut pause, interval);
                    None
                }
                News::Acted(id, action, report) => {
                    errands.acted(id, action);
                    model.acted(id, action, report);
                    is_outdated = true;
                    None
                }
            };
            match wish {
                Some(Wish::Quit) => return Ok(None),
                Some(Wish::Pause) => screen.pause()?,
                Some(Wish::Repaint) => screen.repaint()?,
                Some(Wish::Act(id, action)) => errands.act(id, action),
                None => {}
            }
        }
    }
}
