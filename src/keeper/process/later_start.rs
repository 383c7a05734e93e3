//! What it takes to start the command later: after its prolog, its inputs or a checkpoint.
//! It is kept in the attempt's directory, so that a keeper that takes over has it too.

use serde::{Deserialize, Serialize};

use super::spawn::ExecContext;
use crate::error::{Context, Result, fail};
use crate::job::{InheritedLimits, OsText};
use crate::keeper::launch::StartMode;
use crate::lifecycle::Lifecycle;
use crate::linux::users::Identity;
use crate::store::scratch::{OwnDirectory, Part};
use crate::store::spool;

/// A later release's keeper may read this, so fields are only ever added.
#[derive(Serialize, Deserialize)]
struct StoredContext {
    environment: Vec<OsText>,
    identity: Option<Identity>,
    limits: InheritedLimits,
    appends: bool,
}

pub fn store(directory: &OwnDirectory, context: &ExecContext) -> Result<()> {
    let ExecContext { environment, identity, mode: StartMode::Clean(limits), appends, .. } =
        context.clone()
    else {
        fail!("file transfer and checkpoints need the agent; use `jobpen submit`");
    };
    directory.write(
        Part::ExecContext,
        &spool::line(&StoredContext { environment, identity, limits, appends }),
        None,
    )
}

pub fn load(directory: &OwnDirectory, life: &Lifecycle) -> Result<ExecContext> {
    let stored = serde_json::from_str(&directory.read(Part::ExecContext)?);
    let StoredContext { environment, identity, limits, appends } =
        stored.context(|| "cannot read the job's environment")?;
    let appends = appends || life.has_started();
    Ok(ExecContext {
        environment,
        identity,
        mode: StartMode::Clean(limits),
        appends,
        is_suspended: life.is_suspended(),
    })
}
