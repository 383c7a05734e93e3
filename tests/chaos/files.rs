//! Jobs with file transfer, each of which destroys its copy of one shared input.

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;

use crate::books::Plan;
use crate::support::wait_for;
use crate::users::acknowledge;
use crate::world::{World, nap, pick};

pub static INPUT: LazyLock<String> =
    LazyLock::new(|| (0..40_000).map(|line| format!("{line}\n")).collect());

pub fn submit(world: &World, rng: &mut Rng) {
    let (name, ran) = (world.new_name(), world.sandbox.path("ran"));
    let plan = Plan { grace: Duration::from_millis(200), ..Plan::default() };
    world.books.lock().unwrap().plans.insert(name.clone(), plan);
    let (ran, rest) = (ran.display(), pick(rng, &["true", "true", "sleep 0.1", "sleep 9"]));
    let file = format!(
        "shell = echo {name} >>{ran}; cp input {name}.result && : >input && {rest}
         batch_name = {name}
         should_transfer_files = YES
         when_to_transfer_output = ON_SUCCESS
         transfer_input_files = input
         transfer_output_files = {name}.result
         jobpen_time_limit = 500ms
         jobpen_grace = 200ms
         queue\n"
    );
    let Some(id) = world.submit_file(&file).pop() else {
        return nap(rng, 200);
    };
    acknowledge(world, &name, &id);
    world.count("jobs with file transfer");
    let record = await_end(world, &id);
    let result = world.sandbox.path(&format!("{name}.result"));
    let fault = match fs::read_to_string(&result) {
        Ok(text) => (text != *INPUT).then_some("its output is not whole"),
        Err(_) => (record["exit_status"] == 0).then_some("it succeeded, and has no output"),
    };
    fs::remove_file(result).ok();
    world
        .books
        .lock()
        .unwrap()
        .faults
        .extend(fault.map(|why| format!("{name}: {why}\n  {record}")));
}

fn await_end(world: &World, id: &str) -> Value {
    wait_for("the end of a job with file transfer", || {
        let record = serde_json::from_str::<Value>(&world.jobpen(&format!("wait --json {id}")).out);
        record.ok().filter(|record| record["phase"] == "finished")
    })
}

pub fn check_input(world: &World) -> Option<String> {
    (world.sandbox.read("input") != *INPUT).then(|| "the shared input has changed".into())
}
