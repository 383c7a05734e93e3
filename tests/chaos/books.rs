//! What the actors did and the jobs wrote, held against what jobpen says.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::hooks;
use crate::pipelines::{self, Stage};
use crate::strays::Straying;
use crate::support::Output;
use crate::world::World;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Work {
    Exits(u8),
    /// It says `signal`, and a moment later `saved`.
    Saves,
    #[default]
    Other,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub work: Work,
    pub grace: Duration,
    /// Set once the agent has acknowledged the job.
    pub id: Option<String>,
    /// How `jobpen run` ended.
    pub front: Option<Output>,
    pub may_be_killed: bool,
    pub straying: Option<Straying>,
    pub stage: Option<Stage>,
}

#[derive(Default)]
pub struct Books {
    /// By name.
    pub plans: BTreeMap<String, Plan>,
    /// The record and events of each job of `run`.
    pub runs: Vec<(Value, Vec<Value>)>,
    pub killed: BTreeSet<i32>,
    pub faults: Vec<String>,
}

/// Asks over one connection, as a command for each of many thousand jobs would take too long.
fn agents_jobs(world: &World) -> Vec<(Value, Vec<Value>)> {
    let mut agent =
        BufReader::new(UnixStream::connect(world.sandbox.runtime().join("agent.sock")).unwrap());
    let with_events = |record: Value| {
        let call = json!({"method": "io.jobpen.Agent.Events", "parameters": {"job": record["id"]}});
        agent.get_mut().write_all(format!("{call}\0").as_bytes()).unwrap();
        let mut reply = Vec::new();
        agent.read_until(0, &mut reply).unwrap();
        let reply: Value = serde_json::from_slice(&reply[..reply.len() - 1]).unwrap();
        (record, reply["parameters"]["events"].as_array().unwrap().clone())
    };
    let is_wanted = |it: &Value| !text(&it["id"]).starts_with('r') && it["name"] != "probe";
    world.records("--all").into_iter().filter(is_wanted).map(with_events).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

macro_rules! require {
    ($holds:expr, $($why:tt)+) => {
        if !$holds {
            return Err(format!($($why)+));
        }
    };
}

struct Case<'a> {
    plan: &'a Plan,
    record: &'a Value,
    events: &'a [Value],
    runs: u64,
    output: String,
    was_keeper_killed: bool,
}

impl Case<'_> {
    fn check_record(&self) -> Result<(), String> {
        let Self { plan, record, events, runs, .. } = self;
        let (outcome, attempts) = (text(&record["outcome"]), record["attempt"].as_u64().unwrap());
        require!(record["phase"] == "finished", "it has not finished");
        require!(plan.id.as_ref().is_none_or(|id| record["id"] == *id), "it has another id");
        require!(*runs <= attempts, "it ran {runs} times");
        let has_exited = outcome == "exited";
        require!(!has_exited || *runs > 0, "it exited, and never ran");
        require!(outcome != "not-started" || *runs < attempts, "it ran, and never started");
        let is_front_killed = plan.front.as_ref().is_some_and(|it| it.status.code().is_none());
        let has_met_full_disk = text(&record["start_failure"]["message"]).contains("No space");
        let is_called_off = record["stop"].is_object()
            || is_front_killed
            || has_met_full_disk
            || plan.stage.as_ref().is_some_and(|stage| stage.after.is_some());
        require!(outcome != "not-started" || is_called_off, "it could not start");
        require!(outcome != "lost" || self.was_keeper_killed, "it was lost with its keeper alive");
        require!(outcome != "signaled", "it died of a signal that nobody sent");
        if let (Work::Exits(code), true) = (plan.work, has_exited) {
            require!(record["exit_code"] == code, "it exited {code}");
        }
        if let Some(code) = plan.front.as_ref().and_then(|front| front.status.code()) {
            require!(record["exit_status"] == code, "run exited {code}");
        }
        // A job that goes back to the queue keeps its first 16 events, and at least its last 64.
        let may_be_cut = record["attempt"] != 1 && events.len() >= 16 + 64;
        let seqs = Vec::from_iter(events.iter().map(|event| event["seq"].as_u64().unwrap()));
        let follows = |(before, seq): (&u64, &u64)| {
            *seq == before + 1 || (may_be_cut && *before == 16 && *seq > 16)
        };
        let in_order = [0].iter().chain(&seqs).zip(&seqs).all(follows);
        require!(in_order, "an event is missing or repeated");
        require!(events.last().is_some_and(|last| last["event"] == "finished"), "no last event");
        Ok(())
    }

    fn check_strays(&self) -> Result<(), String> {
        let Some(straying) = &self.plan.straying else { return Ok(()) };
        // Nobody knows a new stray if its keeper and whoever watched it have both died.
        let was_unwatched = match &self.plan.front {
            Some(front) => front.status.signal() == Some(libc::SIGKILL),
            None => straying.was_agent_stopped,
        };
        let is_excused = self.was_keeper_killed && was_unwatched;
        require!(!straying.outlived || is_excused, "a stray outlived it");
        Ok(())
    }

    fn check_grace(&self) -> Result<(), String> {
        let time = |event: &Value| text(&event["time"]).parse::<Timestamp>().unwrap();
        let (mut asked, mut was_cut) = (None, false);
        for event in self.events {
            let reason = text(&event["reason"]);
            match text(&event["event"]) {
                "requeued" | "held" => asked = None,
                "vacating" => asked = Some(time(event)),
                "killing"
                    if reason.contains("SIGQUIT")
                        || reason.contains("`jobpen kill`") && self.plan.may_be_killed =>
                {
                    was_cut = true;
                }
                "killing" => {
                    // Times are cut to milliseconds.
                    let given =
                        asked.map(|asked| time(event).duration_since(asked).as_millis() + 1);
                    let grace = self.plan.grace.as_millis() as i128;
                    require!(given >= Some(grace), "it got a grace of {given:?} ms");
                }
                _ => {}
            }
        }
        let is_interrupted = self.output.contains("signal") && !self.output.contains("saved");
        require!(was_cut || !is_interrupted, "it was not left to save its work");
        Ok(())
    }
}

/// Gives every broken promise.
pub fn audit(world: &World) -> Vec<String> {
    let mut jobs = agents_jobs(world);
    let mut books = world.books.lock().unwrap();
    jobs.append(&mut books.runs);
    books.plans.values_mut().flat_map(|plan| &mut plan.straying).for_each(|it| it.settle(world));
    let mut faults = std::mem::take(&mut books.faults);
    let ran = world.sandbox.read("ran");
    let mut runs = HashMap::<&str, u64>::new();
    ran.lines().for_each(|name| *runs.entry(name).or_default() += 1);
    let records = jobs.iter().map(|(record, _)| (text(&record["name"]), record)).collect();
    let hook_log = world.sandbox.read("hooks");
    let (hooks, mut known) = (hooks::by_job(&hook_log), BTreeSet::new());
    for (record, events) in &jobs {
        let name = text(&record["name"]);
        let output = std::fs::read_to_string(world.sandbox.path(&format!("{name}.out")));
        let is_killed = |pid| books.killed.contains(&(pid as i32));
        let case = Case {
            plan: &books.plans[name],
            record,
            events,
            runs: runs.get(name).copied().unwrap_or(0),
            output: output.unwrap_or_default(),
            // A keeper that dies before its first word is named nowhere.
            was_keeper_killed: record["keeper_pid"].as_i64().is_none_or(is_killed)
                || events.iter().any(|event| text(&event["reason"]).contains("keeper died")),
        };
        let its_hooks = hooks.get(text(&record["id"])).map_or(&[][..], Vec::as_slice);
        let checked = match known.insert(name) {
            true => (case.check_record().and(case.check_strays()).and(case.check_grace()))
                .and(hooks::check(its_hooks, record, case.was_keeper_killed))
                .and(pipelines::check(case.plan, record, events, &records)),
            false => Err("it is in the books twice".into()),
        };
        if let Err(why) = checked {
            let events: String = events.iter().map(|event| format!("\n  {event}")).collect();
            faults.push(format!("{name}: {why}\n  {:?}\n  {record}{events}", case.plan));
        }
        let side = if text(&record["id"]).starts_with('r') { "run" } else { "the agent" };
        world.count(&format!("jobs of {side}: {}", text(&record["outcome"])));
        if !its_hooks.is_empty() {
            world.count("jobs with hooks");
        }
        if record["strays"][0].is_object() {
            world.count("jobs with strays");
        }
        (1..record["attempt"].as_u64().unwrap()).for_each(|_| world.count("requeues"));
    }
    for (name, plan) in books.plans.iter().filter(|(name, _)| !known.contains(name.as_str())) {
        let has_exited = |front: &Output| front.status.code().is_some_and(|code| code != 125);
        match plan.id.is_some()
            || runs.contains_key(name.as_str())
            || plan.front.as_ref().is_some_and(has_exited)
        {
            true => faults.push(format!("{name} is missing from the books: {plan:?}")),
            false => world.count("jobs that were never taken"),
        }
    }
    if known.len() * 4 < books.plans.len() {
        faults.push("most jobs were never taken, so the run shows little".into());
    }
    faults
}
