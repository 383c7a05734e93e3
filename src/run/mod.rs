//! `jobpen run`: a thin front on a keeper. It stands in for the job towards its caller.

mod files;
mod front;
mod terminal;

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use nix::sys::prctl;
use nix::unistd::{Pid, geteuid, setpgid, setsid};

use crate::error::{Context, Result, fail};
use crate::job::{
    JobSpec, Ladder, Owner, Record, Signal, Span, StopSignal, current_environment, plain,
};
use crate::keeper::{self, CgroupPlace, Handles, JobEnd, Launch, StartMode};
use crate::lifecycle::Rules;
use crate::linux::cgroup::settings;
use crate::linux::placement::scope::{self, Bus};
use crate::linux::placement::{Choice, Leaf, Placement, ScopePlan};
use crate::linux::sys::process;
use crate::linux::users::Account;
use crate::linux::{clock, dirs};
use crate::store::spool::{JobAttempt, Runs, Spool, Writer};

use crate::keeper::client::kept::sweep;
use crate::watcher::WatcherClient;
pub use files::Files;
use front::Front;
use terminal::Signals;

pub struct Options {
    pub spec: JobSpec,
    pub placement: Choice,
    pub cgroup_parent: Option<PathBuf>,
    pub vacate_on: Vec<Signal>,
    pub killing_timeout: Span,
    pub files: Files,
}

/// What the front and its keepers share.
struct Shared {
    spool: Spool,
    /// Its lock lasts until the front and the keeper are both dead.
    writer: Writer,
    files: Files,
    leaf: Option<Leaf>,
}

/// Says what cannot be returned as an error. With standard error gone, nobody can be told.
fn complain(result: Result<()>) {
    if let Err(error) = result {
        writeln!(std::io::stderr(), "jobpen: {}", plain(error)).ok();
    }
}

/// Runs a job until it is gone, or stuck.
pub fn run(options: Options) -> Result<Record> {
    let Options { spec, files, .. } = options;
    let account = spec.user.as_deref().map(Account::named).transpose()?;
    let account =
        account.filter(|account| geteuid().is_root() || account.identity.uid != geteuid().as_raw());
    if account.is_some() && !geteuid().is_root() {
        fail!("only root may run a job as another user; drop --user, or use sudo");
    }
    let placement = Placement::choose(options.placement, options.cgroup_parent, false)?;
    let wanted: BTreeSet<_> = settings(&spec.limits).iter().map(|limit| limit.controller).collect();
    if !wanted.is_empty() {
        placement.check_limits(&spec.limits, &placement.controllers()?)?;
    }
    let runs = Runs::own()?;
    let signals = Signals::catch(options.vacate_on)?;
    let (place, bus, leaf) = match &placement {
        Placement::Scope(bus) => (CgroupPlace::Scope, Some(*bus), None),
        Placement::Nested(parent) => {
            parent.check_thawed()?;
            let leaf = if wanted.is_empty() { None } else { parent.hand_down(&wanted)? };
            (CgroupPlace::Nested(parent.cgroup().path().into()), None, leaf)
        }
    };
    let (id, spool, writer) = match runs.claim_next() {
        Ok(claimed) => claimed,
        Err(error) => return leaf.as_ref().map_or(Ok(()), Leaf::leave).and(Err(error)),
    };

    let mut environment = current_environment();
    account.iter().for_each(|account| account.take_over(&mut environment));
    let mut rules = Rules::new(&spec, spec.ladder_or(StopSignal::TERM, Ladder::DEFAULT_GRACE));
    rules.killing_timeout = options.killing_timeout;
    let owner =
        account.as_ref().map_or(Owner { name: String::new(), uid: runs.uid }, Account::owner);
    let launch = Launch {
        place,
        environment,
        identity: account.map(|account| account.identity),
        default_limits: spec.requested_limits(),
        temporary: if spec.private_tmp {
            dirs::temporary().as_path().into()
        } else {
            Default::default()
        },
        seq: 0,
        is_watched: false,
        job: JobAttempt {
            id,
            attempt: 1,
            spec,
            owner,
            submitted_at: clock::wall(),
            rules,
            unknown: Default::default(),
        },
    };
    let mut shared = Shared { spool, writer, files, leaf };
    let record = launch_and_attend(launch, bus, signals, &runs, &mut shared);
    if record.is_err() && matches!(shared.spool.replay(), Ok(None)) {
        complain(shared.spool.clear_false_start().and(shared.spool.remove()));
    }
    if !record.as_ref().is_ok_and(|record| record.stuck) {
        complain(shared.leaf.as_ref().map_or(Ok(()), Leaf::leave));
    }
    if Runs::is_time_to_prune(id) {
        // Under a scheduler, whose SIGKILL leaves sockets behind, no job command may ever be run.
        complain(sweep());
        complain(runs.prune());
    }
    record
}

fn launch_and_attend(
    launch: Launch,
    bus: Option<Bus>,
    signals: Signals,
    runs: &Runs,
    shared: &mut Shared,
) -> Result<Record> {
    prctl::set_child_subreaper(true).context(|| "cannot become a subreaper")?;
    let request =
        bus.map(|bus| (bus, ScopePlan::new(launch.job.id, &launch.job.spec, &launch.job.rules)));
    let (ours, mut theirs) = UnixStream::pair().context(|| "cannot make a socket pair")?;
    let mut ours = Some(ours);
    let inheritance = signals.inheritance();
    let keeper = process::fork(|| {
        drop(ours.take());
        // Only a process in the terminal's session can put the job in the caller's group.
        shared.be_keeper(inheritance.group.is_some(), |spool, writer| {
            if bus.is_some() && !matches!(theirs.read(&mut [0]), Ok(1)) {
                return Ok(None);
            }
            let post = Handles { spool, writer, first_peer: Some(theirs) };
            keeper::start(launch, StartMode::Transparent(inheritance), post).map(Some)
        })
    });
    let keeper = keeper.context(|| "cannot start the job's keeper")?;
    let Some(mut lifeline) = ours else { fail!("the lifeline is missing") };
    if let Some((bus, request)) = request {
        let placed = scope::start_scope_blocking(bus, request.for_keeper(keeper))
            .or_else(|error| scope::start_scope_blocking(bus, request.second_try(keeper, error)?))
            .map_err(Into::into)
            .and_then(|()| signals.refuse_if_stopped())
            .and_then(|()| lifeline.write_all(b"!").context(|| "the job's keeper died"));
        if let Err(error) = placed {
            drop(lifeline);
            process::reap(keeper);
            complain(shared.spool.remove());
            return Err(error);
        }
    }
    // Meanwhile the keeper makes the cgroup.
    let lookout = WatcherClient::open(runs, keeper);
    // A keeper that has died is dealt with below.
    drop(lifeline.write_all(&[lookout.is_watching().into()]));
    Front::new(keeper, lifeline, signals, lookout, shared).attend()
}

impl Shared {
    /// The whole life of a keeper process. If the front has died, the keeper does its last chores.
    fn be_keeper(
        &mut self,
        stays_in_session: bool,
        keep: impl FnOnce(&Spool, &mut Writer) -> Result<Option<JobEnd>>,
    ) -> u8 {
        let own = Pid::from_raw(0);
        let apart = if stays_in_session { setpgid(own, own) } else { setsid().map(drop) };
        let kept = apart
            .and(prctl::set_name(keeper::PROCESS_NAME))
            .context(|| "cannot set up the keeper")
            .and_then(|()| keep(&self.spool, &mut self.writer));
        match kept {
            Ok(Some(parting)) if !parting.is_attended => {
                complain(
                    self.files
                        .rewrite(&self.spool, &parting.header.record_with_owner(&parting.state)),
                );
                complain(self.leaf.as_ref().map_or(Ok(()), Leaf::leave));
                0
            }
            Ok(_) => 0,
            Err(error) => {
                complain(Err(error));
                125
            }
        }
    }
}
