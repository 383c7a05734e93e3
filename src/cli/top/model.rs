//! What the screen knows, and what each key does to it.

use std::collections::HashMap;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::errands::Report;
use crate::cli::snapshot::{Observed, Snapshot};
use crate::job::{JobAction, JobId, Phase, Record, Span};

/// Over less time than this, the scheduler's ticks make CPU use jump about.
const SHORTEST_MEASURE: Span = Span::from_millis(400);

pub enum Wish {
    Quit,
    Pause,
    Repaint,
    Act(JobId, JobAction),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Order {
    #[default]
    Age,
    Cpu,
    Memory,
}

/// What the foot of the screen says, until the next key.
pub enum Message {
    Plain(String),
    Failure(String),
    ConfirmKill(JobId),
}

/// A job's counters at one look, and its CPU use in percent of one CPU up to then.
#[derive(Clone, Copy)]
struct Meter {
    wall: Span,
    cpu_s: f64,
    percent: Option<f64>,
}

impl Meter {
    fn read(record: &Record, before: Option<&Self>) -> Option<Self> {
        let usage = &record.usage;
        let (wall, cpu_s) = (usage.wall_s?, usage.cpu_user_s? + usage.cpu_system_s?);
        Some(match before {
            Some(before) if wall - before.wall < SHORTEST_MEASURE => *before,
            Some(before) => {
                let share = (cpu_s - before.cpu_s).max(0.0) / (wall - before.wall).seconds();
                Self { wall, cpu_s, percent: Some(share * 100.0) }
            }
            None => Self { wall, cpu_s, percent: None },
        })
    }
}

/// Two users' `run` jobs may share an id, and each attempt counts from zero.
type MeterKey = (JobId, u32, u32);

fn meter_key(record: &Record) -> MeterKey {
    (record.id, record.uid, record.attempt)
}

#[derive(Default)]
pub struct Model {
    /// Its jobs are in the order of the rows.
    pub snapshot: Option<Snapshot>,
    meters: HashMap<MeterKey, Meter>,
    /// Only a key changes this, so that no key meant for one job reaches another.
    pub selected: Option<JobId>,
    pub order: Order,
    pub first_row: usize,
    /// How many rows fit.
    pub page: usize,
    pub message: Option<Message>,
    /// What went wrong in the last look.
    pub trouble: Option<String>,
    pub unanswered_for: Span,
    pub shows_help: bool,
}

impl Model {
    pub fn jobs(&self) -> &[Observed] {
        self.snapshot.as_ref().map_or(&[], |snapshot| &snapshot.jobs)
    }

    pub fn selected_row(&self) -> Option<usize> {
        self.jobs().iter().position(|job| Some(job.record.id) == self.selected)
    }

    pub fn cpu_percent(&self, record: &Record) -> Option<f64> {
        self.meters.get(&meter_key(record))?.percent
    }

    pub fn take_in(&mut self, Report { result, note }: Report<Snapshot>) {
        let snapshot = match result {
            Ok(snapshot) => snapshot,
            Err(error) => return self.trouble = Some(format!("not up to date: {error}")),
        };
        let meter = |record: &Record| {
            let key = meter_key(record);
            Some((key, Meter::read(record, self.meters.get(&key))?))
        };
        let records = snapshot.jobs.iter().map(|job| &job.record);
        self.meters = records.filter(|record| !record.is_finished()).filter_map(meter).collect();
        (self.snapshot, self.trouble) = (Some(snapshot), note);
        self.sort();
        self.selected = self.selected.or(self.jobs().first().map(|job| job.record.id));
    }

    fn sort(&mut self) {
        let Some(mut snapshot) = self.snapshot.take() else { return };
        snapshot.jobs.sort_by_cached_key(|Observed { record, .. }| {
            let weight = match self.order {
                Order::Age => None,
                Order::Cpu => self.cpu_percent(record).map(|percent| percent.round() as u64),
                Order::Memory => record.usage.memory_bytes.map(|size| size.0),
            };
            let is_pending = record.phase == Phase::Pending;
            (is_pending, std::cmp::Reverse(weight), record.submitted_at, record.id)
        });
        self.snapshot = Some(snapshot);
    }

    pub fn acted(&mut self, id: JobId, action: JobAction, Report { result, note }: Report<()>) {
        let done = match action {
            JobAction::Suspend { .. } => "suspended",
            JobAction::Continue => "continued",
            JobAction::Vacate => "asked to stop",
            JobAction::Kill => "killed",
            JobAction::Signal(_) => "signaled",
        };
        // A failure takes the place even of a question, which `y` then no longer answers.
        match (result, &self.message) {
            (Err(error), _) => self.message = Some(Message::Failure(error.to_string())),
            (Ok(()), Some(Message::ConfirmKill(_) | Message::Failure(_))) => {}
            (Ok(()), _) => {
                let text = note.unwrap_or_else(|| format!("job {id} was {done}"));
                self.message = Some(Message::Plain(text));
            }
        }
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<Wish> {
        let (message, had_help) = (self.message.take(), std::mem::take(&mut self.shows_help));
        if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) {
            return match (key.modifiers, key.code) {
                (KeyModifiers::CONTROL, KeyCode::Char('c')) => Some(Wish::Quit),
                (KeyModifiers::CONTROL, KeyCode::Char('z')) => Some(Wish::Pause),
                (KeyModifiers::CONTROL, KeyCode::Char('l')) => Some(Wish::Repaint),
                _ => None,
            };
        }
        if let Some(Message::ConfirmKill(id)) = message {
            if matches!(key.code, KeyCode::Char('y' | 'Y')) {
                return Some(self.begin(id, JobAction::Kill));
            }
            self.message = Some(Message::Plain(format!("job {id} was left alone")));
            return None;
        }
        let page = self.page.max(1) as isize;
        match key.code {
            _ if had_help => {}
            KeyCode::Char('q') => return Some(Wish::Quit),
            KeyCode::Char('?' | 'h') | KeyCode::F(1) => self.shows_help = true,
            KeyCode::Up => self.step(-1),
            KeyCode::Down => self.step(1),
            KeyCode::PageUp => self.step(-page),
            KeyCode::PageDown => self.step(page),
            KeyCode::Home | KeyCode::Char('g') => self.select(0),
            KeyCode::End | KeyCode::Char('G') => self.select(usize::MAX),
            KeyCode::Char('o') => {
                self.order = match self.order {
                    Order::Age => Order::Cpu,
                    Order::Cpu => Order::Memory,
                    Order::Memory => Order::Age,
                };
                self.sort();
            }
            KeyCode::Char('s') => return self.ask(JobAction::Suspend { reclaim: false }),
            KeyCode::Char('c') => return self.ask(JobAction::Continue),
            KeyCode::Char('v') => return self.ask(JobAction::Vacate),
            KeyCode::Char('k') => return self.ask(JobAction::Kill),
            _ => {}
        }
        None
    }

    fn step(&mut self, rows: isize) {
        let row = self.selected_row().map(|row| row.saturating_add_signed(rows));
        self.select(row.unwrap_or(self.first_row));
    }

    fn select(&mut self, row: usize) {
        let job = self.jobs().get(row).or(self.jobs().last());
        self.selected = job.map(|job| job.record.id);
    }

    fn ask(&mut self, action: JobAction) -> Option<Wish> {
        let record = self.selected_row().map(|row| &self.jobs()[row].record);
        self.message = Some(match record.map(|record| (record.id, record.is_finished())) {
            None => Message::Failure("no job is selected".into()),
            Some((id, true)) => Message::Failure(format!("job {id} has finished")),
            Some((id, false)) if action == JobAction::Kill => Message::ConfirmKill(id),
            Some((id, false)) => return Some(self.begin(id, action)),
        });
        None
    }

    fn begin(&mut self, id: JobId, action: JobAction) -> Wish {
        self.message = Some(Message::Plain(format!("waiting to {} job {id}...", action.verb())));
        Wish::Act(id, action)
    }
}
