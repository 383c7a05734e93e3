//! `jobpen policy eval`.

use std::io::{self, Write};
use std::sync::Arc;

use serde_json::json;

use super::common::{CommonArgs, print_json};
use crate::cli::output::{note, print};
use crate::error::{ErrorKind, Result, fail};
use crate::htcondor::classad::{Ad, Context, Expr, Name, Side};
use crate::htcondor::config::{Config, Expansion, closest, quoted};
use crate::job::plain;
use crate::linux::sensors;
use crate::policy::{
    Explainer, Knob, Policy, Rule, Rulebook, Settings, ValueTree, brief, knob_names,
};
use crate::queue::simulate::assignment;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobpen policy eval --knob SUSPEND --machine KeyboardIdle=5 --explain
  jobpen policy eval --job Owner='\"ann\"' 'regexp(\"^a\", Owner)'")]
pub struct EvalArgs {
    /// An attribute of the machine
    #[arg(long, value_name = "NAME=EXPR", value_parser = assignment)]
    machine: Vec<(String, String)>,
    /// An attribute of the job
    #[arg(long, value_name = "NAME=EXPR", value_parser = assignment)]
    job: Vec<(String, String)>,
    /// Show the value of every part
    #[arg(long)]
    explain: bool,
    /// Evaluate this knob or macro
    #[arg(long, conflicts_with = "expr")]
    knob: Option<String>,
    /// A ClassAd expression
    #[arg(required_unless_present = "knob", allow_negative_numbers = true)]
    expr: Option<String>,
}

pub fn run(common: &CommonArgs, args: EvalArgs) -> Result<()> {
    let host = sensors::host()?;
    let config = Config::load(common.config.as_deref(), &host)?;
    let policy = Policy::compile(&config, &host)?;
    let (mut machine, mut job) = (Vec::new(), Ad::default());
    let given = args.machine.iter().map(|it| (Side::My, it));
    for (side, (name, text)) in given.chain(args.job.iter().map(|it| (Side::Target, it))) {
        // A witness of `policy check` names the job's attributes this way.
        let of_job =
            name.split_once('.').filter(|(prefix, _)| prefix.eq_ignore_ascii_case("TARGET"));
        let rule = Rule::given(of_job.map_or(name, |(_, name)| name), text)?;
        match side == Side::Target || of_job.is_some() {
            true => job.insert(rule.name, rule.expr),
            false => machine.push(Arc::new(rule)),
        }
    }
    let book = Rulebook::new(&policy, machine);
    let rule = match &args.knob {
        Some(name) => knob(&config, &policy, &book, name)?,
        None => expression(&config, &args.expr.unwrap_or_default())?.into(),
    };
    let utc_offset = jiff::ZonedDateTime::now().offset().seconds();
    let context = Context { utc_offset, ..Context::new(&book, &job, host.now) };
    let evaluation = context.run(Side::My, &rule.expr);
    if let Some(limit) = evaluation.exceeded {
        note(format!("{limit}, which gives error"));
    }
    let explanation = args.explain.then(|| {
        let reason = Explainer::new(context, &book, Side::My).reason(&rule.expr, &rule.source.uses);
        (reason, ValueTree::of(&rule, context, &book))
    });
    if common.json {
        let mut json = evaluation.value.to_json();
        if let Some((reason, tree)) = explanation {
            (json["reason"], json["tree"]) = (reason.into(), tree_json(&tree));
        }
        return print_json(&json);
    }
    print(|out| {
        writeln!(out, "{}", plain(&evaluation.value))?;
        let Some((reason, tree)) = explanation else { return Ok(()) };
        writeln!(out, "because {reason}\n")?;
        write_tree(out, &tree, "", "")
    })
}

fn knob(config: &Config, policy: &Policy, book: &Rulebook, name: &str) -> Result<Arc<Rule>> {
    if let Some(rule) = book.rule(&name.into()) {
        return Ok(rule.clone());
    }
    let default = Knob::ALL.iter().find(|knob| knob.name().eq_ignore_ascii_case(name));
    let upper = name.to_ascii_uppercase();
    let (setting, is_text) =
        (policy.settings.show(&upper), Settings::TEXT_KNOBS.contains(&&*upper));
    let expr = match (default, setting, config.get(name)?) {
        (Some(knob), ..) => knob.default().into(),
        (_, Some(text), _) if is_text => text.as_str().into(),
        (_, Some(text), _) => expression(config, &text)?.expr,
        // One that is in quotes is a string already.
        (.., Some(source)) if is_text && !source.as_str().trim().starts_with('"') => {
            source.as_str().trim().into()
        }
        (.., Some(source)) => return Ok(Rule::expanded(name, source)?.into()),
        (.., None) => {
            let mut known: Vec<&str> = knob_names().collect();
            known.extend(config.definitions().map(|definition| definition.name.as_str()));
            let meant = closest(name, known).filter(|meant| !meant.eq_ignore_ascii_case(name));
            let hint = meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
            fail!(kind: ErrorKind::Invalid, "{} is not set{hint}", plain(quoted(name)));
        }
    };
    Ok(unnamed(expr, Expansion::default()).into())
}

fn unnamed(expr: Expr, source: Expansion) -> Rule {
    Rule { name: Name::from("EXPR"), expr, source }
}

/// The text may use the macros of a configuration file, if there is one.
fn expression(config: &Config, text: &str) -> Result<Rule> {
    let expands = text.parse::<Expr>().is_err() && !config.files().is_empty();
    let source = if expands { config.expand_text(text)? } else { Expansion::default() };
    if let Some(missing) = source.undefined.first() {
        fail!(kind: ErrorKind::Invalid, "$({}) is not defined", plain(&missing.name));
    }
    let text = if expands { source.as_str() } else { text };
    match text.parse() {
        Ok(expr) => Ok(unnamed(expr, source)),
        Err(error) => {
            let (before, after) = text.split_at(text.floor_char_boundary(error.span.start));
            let before =
                plain(&before[before.floor_char_boundary(before.len().saturating_sub(60))..])
                    .to_string();
            let after = plain(&after[..after.floor_char_boundary(30)]);
            let indent = unicode_width::UnicodeWidthStr::width(before.as_str());
            fail!(kind: ErrorKind::Invalid, "{error}\n  {before}{after}\n  {:indent$}^", "")
        }
    }
}

fn tree_json(part: &ValueTree) -> serde_json::Value {
    let mut json = part.value.to_json();
    json["expr"] = json!(part.text);
    json["macros"] = json!(part.macros);
    json["parts"] = part.parts.iter().map(tree_json).collect();
    json
}

/// `head` goes before the part's own line, and `stem` before those of its parts.
fn write_tree(out: &mut dyn Write, part: &ValueTree, head: &str, stem: &str) -> io::Result<()> {
    let names: String = part.macros.iter().map(|name| format!("$({name}) = ")).collect();
    let line = format!("{:<9} {head}{names}{}", brief(&part.value), part.text);
    writeln!(out, "{}", plain(line))?;
    for (at, inner) in part.parts.iter().enumerate() {
        let (head, more) =
            if at + 1 == part.parts.len() { ("└ ", "  ") } else { ("├ ", "│ ") };
        write_tree(out, inner, &format!("{stem}{head}"), &format!("{stem}{more}"))?;
    }
    Ok(())
}
