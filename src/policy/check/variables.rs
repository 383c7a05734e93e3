//! The attributes that a policy reads, each with the values that are worth trying.

use super::domains::{ENUMERATED, TIMESTAMPS};
use crate::htcondor::classad::limits::BYTES_PER_STEP;
use crate::htcondor::classad::{Expr, Kind, Name, NameMap, Side, Value, eval_alone};
use crate::policy::explain::is_constant;
use crate::policy::rules::{Binding, Rule, Rulebook};

const MAX_VARIABLES: usize = 200;
/// The most numbers, and the most strings, that are tried for one attribute.
const MAX_CONSTANTS: usize = 64;
/// How far one comparison is followed through the rules that it names.
const MAX_NODES: usize = 500;

/// The same for all comparisons together.
const MAX_NODES_IN_ALL: usize = 200_000;

pub struct Variable {
    pub name: Name,
    /// The job's, if any reference says `TARGET`.
    pub side: Side,
    /// For a timestamp, how long ago it was.
    pub values: Vec<Value>,
}

impl Variable {
    pub fn is_timestamp(&self) -> bool {
        TIMESTAMPS.iter().any(|it| self.name.is(it))
    }
}

/// How the rules use one attribute, and the constants that they compare it with.
#[derive(Default)]
struct AttributeUses {
    on_target: bool,
    numbers: Vec<f64>,
    strings: Vec<Value>,
}

/// The attributes and constants of one comparison or call.
#[derive(Default)]
struct Comparison<'a> {
    names: Vec<&'a Name>,
    constants: Vec<Value>,
    nodes: usize,
}

impl<'a> Comparison<'a> {
    fn gather(&mut self, expr: &'a Expr, book: &'a Rulebook) {
        self.nodes += 1;
        match expr.kind() {
            _ if self.nodes > MAX_NODES => {}
            Kind::Attribute(_, name) => match book.rule(name) {
                Some(rule) => self.gather(&rule.expr, book),
                None => self.names.push(name),
            },
            Kind::List(members) => members.iter().for_each(|member| self.gather(member, book)),
            Kind::Literal(Value::List(members)) => {
                self.constants.extend(members.iter().take(MAX_CONSTANTS).cloned());
            }
            _ if is_constant(expr) => {
                self.nodes += expr.span().len() / BYTES_PER_STEP;
                self.constants.push(eval_alone(expr, 0));
            }
            _ => expr.children().into_iter().for_each(|child| self.gather(child, book)),
        }
    }

    /// Where the result may change: at a constant, or at two combined, as in `x / 60 > 5`.
    fn thresholds(&self) -> Vec<f64> {
        let numbers = self.constants.iter().filter(|it| !matches!(it, Value::Bool(_)));
        let mut all: Vec<f64> = numbers.filter_map(Value::number).collect();
        if let [a, b] = all[..] {
            all.extend([a * b, a * (b + 1.0), b / a, a + b, b - a]);
        }
        all.retain(|number| number.is_finite());
        all
    }
}

pub fn variables(rules: &[&Rule], book: &Rulebook) -> Vec<Variable> {
    let (mut order, mut seen) = (Vec::new(), NameMap::<AttributeUses>::default());
    let is_free = |side, name: &Name| match book.binding(name) {
        Some(Binding::Rule(_) | Binding::Default(_)) => side == Some(Side::Target),
        _ => !name.is("CurrentTime"),
    };
    let mut nodes = 0;
    let mut visit = |node: &Expr| match node.kind() {
        Kind::Attribute(side, name) if is_free(*side, name) => {
            if order.len() < MAX_VARIABLES && !order.contains(name) {
                order.push(name.clone());
            }
            seen.entry(name.clone()).or_default().on_target |= *side == Some(Side::Target);
        }
        Kind::Chain(_, rest) if !rest[0].0.compares() => {}
        Kind::Chain(..) | Kind::Call(..) if nodes < MAX_NODES_IN_ALL => {
            let mut comparison = Comparison::default();
            comparison.gather(node, book);
            nodes += comparison.nodes;
            let texts = comparison.constants.iter().filter_map(Value::as_str);
            let words = texts.flat_map(|text| [text].into_iter().chain(text.split([',', ' '])));
            let strings: Vec<Value> = words.take(2 * MAX_CONSTANTS).map(Value::from).collect();
            for name in &comparison.names {
                let seen = seen.entry((*name).clone()).or_default();
                add(&mut seen.numbers, &comparison.thresholds());
                add(&mut seen.strings, &strings);
            }
        }
        _ => {}
    };
    rules.iter().for_each(|rule| rule.expr.walk(&mut visit));
    let variable = |name: Name| {
        let seen = seen.remove(&name).unwrap_or_default();
        let side = if seen.on_target { Side::Target } else { Side::My };
        Variable { values: values(&name, book.supplied().has(&name), seen), side, name }
    };
    order.into_iter().map(variable).collect()
}

fn add<T: Clone + PartialEq>(all: &mut Vec<T>, more: &[T]) {
    for item in more {
        if all.len() < MAX_CONSTANTS && !all.contains(item) {
            all.push(item.clone());
        }
    }
}

/// One value in each interval between the thresholds, and the thresholds themselves.
fn around(mut thresholds: Vec<f64>, is_whole: bool) -> Vec<f64> {
    thresholds.extend([0.0]);
    thresholds.sort_by(f64::total_cmp);
    let mut all = Vec::new();
    for (at, &threshold) in thresholds.iter().enumerate() {
        let gap = thresholds.get(at + 1).map_or(f64::INFINITY, |next| next - threshold);
        match is_whole {
            true => all.extend([threshold.floor(), threshold.floor() + 1.0]),
            false => {
                all.extend([threshold, ((threshold + (gap / 2.0).min(0.1)) * 1e9).round() / 1e9])
            }
        }
    }
    all.extend([thresholds[0] - 1.0, 1e6]);
    all.dedup();
    all
}

/// `is_ours` if jobpen supplies the attribute.
fn values(name: &Name, is_ours: bool, seen: AttributeUses) -> Vec<Value> {
    let is = |names: &[&str]| names.iter().any(|it| name.is(it));
    if let Some(domain) = ENUMERATED.iter().find(|it| name.is(it.name)) {
        return domain.of_running_job.iter().map(|word| Value::from(*word)).collect();
    }
    let text = name.as_str().to_ascii_lowercase();
    let is_real = ["loadavg", "pressure", "cpususage", "cpu"].iter().any(|it| text.ends_with(it));
    let range = match text.as_str() {
        "jobuniverse" => return vec![5.into()],
        "jobstatus" => return vec![7.into(), 2.into()],
        "cpubusyvalue" => 0.0..=1.0,
        "clockmin" => 0.0..=1439.0,
        "clockday" => 0.0..=6.0,
        "slotid" | "cpus" | "requestcpus" | "numjobstarts" => 1.0..=1e15,
        _ if text.ends_with("pressure") => 0.0..=100.0,
        _ if is_ours => 0.0..=1e15,
        _ => -1e15..=1e15,
    };
    let is_number = !seen.numbers.is_empty();
    let is_whole = !is_real && (is_ours || seen.numbers.iter().all(|it| it.fract() == 0.0));
    let numbers = around(seen.numbers, is_whole).into_iter().filter(|it| range.contains(it));
    let numbers = numbers.map(|it| if is_whole { Value::Int(it as i64) } else { Value::Real(it) });
    let is_flag = is(&["Draining", "CpuIsBusy"]) || is_ours && text.starts_with("has");
    if is_flag || !is_ours && !is_number && seen.strings.is_empty() {
        vec![true.into(), false.into()]
    } else if is(&["Owner", "User", "RemoteOwner", "Cmd", "Machine", "OpSys", "Arch"])
        || !is_number && (!is_ours || !seen.strings.is_empty())
    {
        seen.strings.into_iter().chain(["other".into()]).collect()
    } else {
        numbers.collect()
    }
}
