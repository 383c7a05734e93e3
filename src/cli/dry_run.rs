//! `submit --dry-run`: prints the jobs that a submit file would queue.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::output::print;
use crate::client::TRIAL_CLUSTER;
use crate::error::Result;
use crate::htcondor::classad::Expr;
use crate::htcondor::submit::SubmitJob;
use crate::job::{OsText, Submission, plain, shell_words};

pub fn show(jobs: &[SubmitJob], as_json: bool) -> Result<()> {
    print(|out| match as_json {
        true => writeln!(out, "{:#}", jobs.iter().map(to_json).collect::<Value>()),
        false => describe(out, jobs),
    })
}

fn texts(words: &[OsText]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

fn attribute_json(expression: &Expr) -> Value {
    match expression.literal() {
        Some(value) if value.number().is_some() || value.as_str().is_some() => {
            value.to_json()["value"].take()
        }
        _ => json!({"expr": expression.to_string()}),
    }
}

fn to_json(job: &SubmitJob) -> Value {
    let Submission { spec, environment } = &job.submission;
    let mut object: Map<String, Value> =
        job.ad.iter().map(|(name, value)| (name.clone(), attribute_json(value))).collect();
    let environment = texts(environment);
    object.insert("argv".into(), texts(&spec.command).into_iter().skip(1).collect());
    object.insert(
        "env".into(),
        environment.iter().filter_map(|entry| entry.split_once('=')).collect(),
    );
    object.into()
}

fn describe(out: &mut dyn Write, jobs: &[SubmitJob]) -> io::Result<()> {
    for (process, job) in jobs.iter().enumerate() {
        let Submission { spec, environment } = &job.submission;
        writeln!(out, "{TRIAL_CLUSTER}.{process}  {}", shell_words(&texts(&spec.command)))?;
        let is_shown =
            |(name, value): &&(String, Expr)| name != "Cmd" && *value != "/dev/null".into();
        for (name, value) in job.ad.iter().filter(is_shown) {
            writeln!(out, "    {name} = {}", plain(value))?;
        }
        if !environment.is_empty() {
            writeln!(out, "    Environment = {}", shell_words(&texts(environment)))?;
        }
    }
    let plural = if jobs.len() == 1 { "" } else { "s" };
    writeln!(out, "{} job{plural} would be queued", jobs.len())
}
