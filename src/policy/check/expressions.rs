//! Mistakes inside an expression.

use super::domains::{ENUMERATED, TIMESTAMPS};
use super::finding::{Finding, MAX_FINDINGS};
use crate::htcondor::classad::{BinaryOp, Expr, Function, Kind, Name, Side, Value, eval_alone};
use crate::htcondor::config::{Config, closest};
use crate::job::plain;
use crate::policy::explain::{brief, is_constant};
use crate::policy::rules::{Knob, Policy, Rule, Rulebook};

/// HTCondor's attributes that only look like misspellings of ours. Sites supply them themselves.
const OTHER_ATTRIBUTES: [&str; 6] =
    ["Gpus", "RequestGpus", "TotalGpus", "DetectedGpus", "GpusUsage", "SlotType"];

/// How many references to unknown attributes are looked at. Each is compared with every known name.
const MAX_UNKNOWN: usize = 2000;

pub fn mistakes(config: &Config, book: &Rulebook, policy: &Policy) -> Vec<Finding> {
    let (mut findings, mut unknown) = (Vec::new(), 0);
    for rule in &policy.rules {
        let mut note = |code, node: &Expr, message: Option<String>| {
            let place = || rule.source.text.place_at(node.span().start);
            let message = message.filter(|_| findings.len() < MAX_FINDINGS);
            findings.extend(message.map(|message| Finding::warning(code, place(), message)));
        };
        note("bad-value", &rule.expr, useless_value(rule));
        rule.expr.walk(&mut |node| match node.kind() {
            Kind::Attribute(_, name) if is_of_probe(policy, book, name) => {}
            Kind::Attribute(side, name) => {
                unknown += usize::from(book.binding(name).is_none() && !book.supplied().has(name));
                if unknown <= MAX_UNKNOWN {
                    note("unknown-attribute", node, unknown_attribute(config, book, *side, name));
                }
            }
            Kind::Call(name, function, arguments) => {
                note("unknown-function", node, bad_call(name, *function, arguments.len()));
            }
            Kind::Chain(left, rest) => {
                if let [(op, right)] = &rest[..] {
                    note("bad-value", right, impossible_value(book, left, *op, right));
                    note("bad-value", left, timestamp_as_duration(left, *op, right));
                }
            }
            _ => {}
        });
    }
    findings
}

/// A probe with no prefix could print any name, so it does not excuse one that looks misspelt.
fn is_of_probe(policy: &Policy, book: &Rulebook, name: &Name) -> bool {
    policy.probes.iter().any(|probe| !probe.prefix.is_empty() && probe.may_supply(name))
        && !book.is_reserved(name)
}

fn useless_value(rule: &Rule) -> Option<String> {
    let knob = Knob::ALL.iter().find(|knob| rule.name.is(knob.name()))?;
    let name = knob.name();
    if let Kind::Attribute(None, word) = rule.expr.kind()
        && ["yes", "no", "on", "off"].iter().any(|it| word.is(it))
    {
        return Some(format!("in {name}, {word} is an undefined attribute; write true or false"));
    }
    let value = is_constant(&rule.expr).then(|| eval_alone(&rule.expr, 0))?;
    let is_useful = match knob {
        Knob::WantHoldReason => value.as_str().is_some(),
        _ => value.number().is_some(),
    };
    let wanted = if *knob == Knob::WantHoldReason { "a string" } else { "a boolean or a number" };
    (!is_useful && value != Value::Undefined)
        .then(|| format!("{name} is always {}, and should be {wanted}", plain(brief(&value))))
}

fn unknown_attribute(
    config: &Config,
    book: &Rulebook,
    side: Option<Side>,
    name: &Name,
) -> Option<String> {
    let (of_machine, of_job) = (book.binding(name).is_some(), book.supplied().job.has(name));
    match side {
        Some(Side::My) if of_job && !of_machine => {
            return Some(format!("{name} is the job's, so write TARGET.{name}"));
        }
        Some(Side::Target)
            if !of_job && book.supplied().machine.has(name) && !name.is("CurrentTime") =>
        {
            return Some(format!("{name} is the machine's, so write MY.{name}"));
        }
        _ if of_machine || of_job || OTHER_ATTRIBUTES.iter().any(|it| name.is(it)) => return None,
        _ => {}
    }
    if let Some(function) = ["time", "random"].iter().find(|it| side.is_none() && name.is(it)) {
        return Some(format!("{name} is a function; write {function}()"));
    }
    // A short built-in name, such as MPI, may well be a job's attribute too.
    let is_macro = config.definition(name.as_str()).is_some_and(|definition| {
        definition.place.is_some()
            || name.as_str().len() > 8
            || name.is("MINUTE")
            || name.is("HOUR")
    });
    if is_macro && side != Some(Side::Target) {
        return Some(format!(
            "{name} is a macro, not an attribute; write $({name}), or list it in STARTD_ATTRS"
        ));
    }
    let ours = book.rules().map(|rule| rule.name.as_str());
    let knobs = Knob::ALL.iter().map(|knob| knob.name());
    let mut known: Vec<&str> = book.supplied().names().chain(knobs).collect();
    known.extend(ours);
    let meant = closest(name.as_str(), known)?;
    Some(format!("{name} is not a known attribute; did you mean {meant}?"))
}

fn bad_call(name: &Name, function: Option<&Function>, given: usize) -> Option<String> {
    let Some(function) = function else {
        let meant = closest(name.as_str(), Function::all().iter().map(|function| function.name));
        let hint = meant.map(|meant| format!("; did you mean {meant}()?")).unwrap_or_default();
        return Some(format!("there is no function {name}(), so it gives error{hint}"));
    };
    let takes = match function.arguments.clone().into_inner() {
        _ if function.arguments.contains(&given) => return None,
        (least, usize::MAX) => format!("at least {least}"),
        (least, most) if least == most => least.to_string(),
        (least, most) => format!("{least} to {most}"),
    };
    Some(format!("{name}() gives error: its number of arguments is {takes}, not {given}"))
}

/// `CpuBusyTime > 120`, which is common in policies for older HTCondor, where it was a duration.
fn timestamp_as_duration(left: &Expr, op: BinaryOp, right: &Expr) -> Option<String> {
    const YEAR: f64 = 365.0 * 86_400.0;
    let Kind::Attribute(_, name) = left.ungrouped().kind() else { return None };
    let seconds = (op.compares() && is_constant(right)).then(|| eval_alone(right, 0))?.number()?;
    let cure =
        if name.is("CpuBusyTime") { "$(CpuBusyTimer)".into() } else { format!("time() - {name}") };
    let is_of_probe = name.as_str().to_ascii_lowercase().ends_with("lastupdate");
    ((is_of_probe || TIMESTAMPS.iter().any(|it| name.is(it))) && (1.0..YEAR).contains(&seconds))
        .then(|| format!("{name} is a Unix time, not a duration; write {cure}"))
}

/// `Activity == "Suspend"`, or `Activity == Busy`.
fn impossible_value(book: &Rulebook, left: &Expr, op: BinaryOp, right: &Expr) -> Option<String> {
    let Kind::Attribute(_, attribute) = left.ungrouped().kind() else { return None };
    let domain =
        ENUMERATED.iter().find(|it| attribute.is(it.name) && book.rule(attribute).is_none())?;
    let given = [domain.of_running_job, domain.others].concat();
    let words = [&given, domain.only_in_htcondor].concat();
    let is_exact = match op {
        BinaryOp::Is | BinaryOp::Isnt => true,
        BinaryOp::Equal | BinaryOp::NotEqual => false,
        _ => return None,
    };
    match right.kind() {
        Kind::Attribute(None, bare) => {
            let word = words.iter().find(|word| bare.is(word))?;
            Some(format!("{bare} without quotes is an attribute; write \"{word}\""))
        }
        Kind::Literal(Value::Str(text)) => {
            let same =
                |word: &&str| **word == **text || !is_exact && word.eq_ignore_ascii_case(text);
            let values = format!("its values are {}", given.join(", "));
            (!words.iter().any(same))
                .then(|| format!("{attribute} is never {}; {values}", plain(right)))
        }
        _ => None,
    }
}
