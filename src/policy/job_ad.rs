//! A job, as a policy sees it.

use std::sync::Arc;

use super::attributes::{JobAttribute, Supplied, SuppliedAttributes};
use super::needs::Needs;
use crate::htcondor::classad::{Ad, Expr, Name};
use crate::htcondor::config::quoted;
use crate::job::{Invalid, JobId, JobSpec, Owner, Resources, plain};

#[derive(Debug, Clone)]
pub struct JobAd {
    /// Among jobs of one rank, the lower id goes first. `Scheduler::check` ignores it.
    pub id: JobId,
    /// Counts from 1.
    pub attempt: u32,
    pub spec: Arc<JobSpec>,
    pub owner: Owner,
    /// Unix time.
    pub submitted: i64,
    pub request: Resources,
    /// Those that its owner gave. The others are worked out as they are read.
    pub attributes: Ad,
    /// What `attributes` read.
    pub needs: Needs,
}

impl JobAd {
    pub const MAX_ATTRIBUTES: usize = 128;
    /// Of all names and expressions together.
    pub const MAX_ATTRIBUTE_BYTES: usize = 16 << 10;

    /// Refuses attributes that are malformed, too large or not the job's to set.
    pub fn new(
        id: JobId,
        spec: Arc<JobSpec>,
        owner: Owner,
        submitted: i64,
    ) -> Result<Self, Invalid> {
        let bytes: usize = spec.attrs.iter().map(|(name, text)| name.len() + text.len()).sum();
        if spec.attrs.len() > Self::MAX_ATTRIBUTES || bytes > Self::MAX_ATTRIBUTE_BYTES {
            return Err(Invalid(format!(
                "a job has at most {} attributes of {} bytes in all, and this one has {} of {bytes}",
                Self::MAX_ATTRIBUTES,
                Self::MAX_ATTRIBUTE_BYTES,
                spec.attrs.len()
            )));
        }
        let supplied = SuppliedAttributes::built_in();
        let (mut attributes, mut needs) = (Ad::default(), Needs::NOTHING);
        for (name, text) in &spec.attrs {
            let (name, expr) = parse_attribute(name, text)?;
            if let Some(ours) = supplied.job.get(&name) {
                return Err(reserved_name(ours));
            }
            if attributes.get(&name).is_some() {
                return Err(Invalid(format!("the attribute {name} is given twice")));
            }
            needs = needs | supplied.needs_of(&expr, |_| false);
            attributes.insert(name, expr);
        }
        let request = Resources::requested_by(&spec);
        Ok(Self { id, attempt: 1, spec, owner, submitted, request, attributes, needs })
    }
}

fn reserved_name(ours: &Supplied<JobAttribute>) -> Invalid {
    let cure = match &ours.attribute {
        JobAttribute::Request(resource) => format!("use --request-{}", resource.lowercase()),
        _ => "choose another name".into(),
    };
    Invalid(format!("jobpen sets the attribute {} itself; {cure}", ours.name))
}

/// Parses the two halves of a `NAME=EXPR`.
pub fn parse_attribute(name: &str, text: &str) -> Result<(Name, Expr), Invalid> {
    const MAX_NAME_BYTES: usize = 255;
    let name = Name::from(name.trim());
    if !name.is_plain() || name.as_str().len() > MAX_NAME_BYTES {
        return Err(Invalid(format!(
            "{} cannot name an attribute; use up to {MAX_NAME_BYTES} letters, digits and '_', \
             with no digit first, and no keyword",
            plain(quoted(name.as_str()))
        )));
    }
    match text.parse() {
        Ok(expr) => Ok((name, expr)),
        Err(error) => {
            let hint = match text.contains('"') {
                true => String::new(),
                false => format!(" (a string keeps its quotes: {name}='\"text\"')"),
            };
            Err(Invalid(format!("{name} = {}: {error}{hint}", plain(quoted(text)))))
        }
    }
}
