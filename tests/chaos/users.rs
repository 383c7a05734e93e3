//! Those who start jobs. Each job first writes its name to the file `ran`.

use std::time::Duration;

use fastrand::Rng;
use nix::unistd::geteuid;

use crate::books::{Plan, Work};
use crate::strays::{self, Straying};
use crate::support::json_lines;
use crate::world::{World, nap, pick};

/// Gives the job's name, and its options and command.
fn plan(world: &World, rng: &mut Rng) -> (String, String) {
    let name = world.new_name();
    let unruly = |mode: &str| format!("exec unruly {mode} {name} 600 20");
    let (work, mut script) = match rng.u8(..10) {
        0..4 => {
            let code = rng.u8(..100);
            (Work::Exits(code), format!("{}exit {code}", pick(rng, &["", "sleep 0.1; "])))
        }
        4 | 5 => (Work::Saves, unruly("checkpoint")),
        6 => (Work::Other, unruly("ignore-term")),
        _ => {
            let modes = "double-fork daemon hopper storm self-stop threads ticker crash-child";
            (Work::Other, unruly(pick(rng, &modes.split(' ').collect::<Vec<_>>())))
        }
    };
    let (stopping, millis) = match work {
        Work::Saves => (pick(rng, &["--grace 10m", "--signal USR1 --grace 10m"]), 600_000),
        _ => (pick(rng, &["--grace 200ms", "--ladder HUP:100ms,TERM:100ms"]), 200),
    };
    let extra = pick(
        rng,
        &["", "", "--private-tmp", "--scratch", "--on-main-exit wait", "--fail-on-crash"],
    );
    let mut plan = Plan { work, grace: Duration::from_millis(millis), ..Plan::default() };
    if !matches!(work, Work::Exits(_)) && rng.bool() && geteuid().is_root() {
        let (straying, leaving) = Straying::plan(world, rng, &name, &script);
        (plan.straying, script) = (Some(straying), leaving);
    }
    world.books.lock().unwrap().plans.insert(name.clone(), plan);
    let limit = rng.u32(20..600);
    let options = format!("--name {name} --time-limit {limit}ms {stopping} {extra}");
    let litter = match extra {
        "--private-tmp" => ": >$TMPDIR/litter; ",
        "--scratch" => "mkdir litter; ",
        _ => "",
    };
    let command = format!("sh -c 'echo {name} >>~/ran; exec >~/{name}.out; {litter}{script}'");
    (name, format!("{options} {command}"))
}

pub fn acknowledge(world: &World, name: &str, id: &str) {
    world.note_job();
    world.books.lock().unwrap().plans.get_mut(name).unwrap().id = Some(id.into());
}

fn submit_file(world: &World, count: usize) -> Vec<String> {
    let names: Vec<String> = (0..count).map(|_| world.new_name()).collect();
    let plan = |name: &String| (name.clone(), Plan { work: Work::Exits(0), ..Plan::default() });
    world.books.lock().unwrap().plans.extend(names.iter().map(plan));
    let file = format!(
        "executable = /bin/sh\narguments = \"-c 'echo $(name) >>ran'\"\nbatch_name = $(name)\n\
         log = log\nqueue name in ({})\n",
        names.join(", ")
    );
    let ids = world.submit_file(&file);
    names.iter().zip(&ids).for_each(|(name, id)| acknowledge(world, name, id));
    ids
}

pub fn submit(world: &World, rng: &mut Rng) {
    let mut ids = if rng.bool() { submit_file(world, rng.usize(1..30)) } else { Vec::new() };
    let mut names = Vec::new();
    for _ in 0..rng.u8(1..6) {
        let (name, job) = plan(world, rng);
        let traits = ["", "--attr Tender=true", "--attr Tender=true --requeue", "--requeue"];
        let size = pick(rng, &["", "", "", "--request-cpus 3 --attr Urgent=true"]);
        let streams = "--output /dev/null --error /dev/null";
        let output = world.jobpen(&format!("submit {} {size} {streams} {job}", pick(rng, &traits)));
        match output.out.strip_suffix('\n') {
            Some(id) => {
                acknowledge(world, &name, id);
                ids.push(id.into());
                names.push(name);
            }
            None => nap(rng, 200),
        }
    }
    if !ids.is_empty() {
        world.jobpen(&format!("wait {}", ids.join(" ")));
    }
    names.iter().for_each(|name| strays::check_end(world, name));
}

/// Only the last hundred of these jobs stay readable, so their records are collected at once.
pub fn run(world: &World, rng: &mut Rng) {
    let (name, job) = plan(world, rng);
    let front = world.sandbox.spawn(&format!("exec jobpen run --quiet {job}"));
    if rng.u8(..8) == 0 {
        nap(rng, 150);
        let signal = [libc::SIGKILL, libc::SIGKILL, libc::SIGTERM][rng.usize(..3)];
        front.signal(signal);
        world.count(if signal == libc::SIGKILL { "fronts killed" } else { "fronts given TERM" });
    }
    let output = world.finish(front);
    let record = crate::support::wait_for("the end of a job of run", || {
        let waited = world.jobpen(&format!("wait --json {name}"));
        match waited.out.is_empty() {
            true => waited.err.contains("you have no job named").then_some(None),
            false => Some(Some(waited.json())),
        }
    });
    if let Some(record) = record {
        strays::check_end(world, &name);
        world.note_job();
        let events = world.insist(&format!("events --json {}", record["id"].as_str().unwrap()));
        world.books.lock().unwrap().runs.push((record, json_lines(&events.out)));
    }
    world.books.lock().unwrap().plans.get_mut(&name).unwrap().front = Some(output);
}
