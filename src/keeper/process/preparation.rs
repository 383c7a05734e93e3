//! What a keeper makes before a job's first process: its socket, the cgroup, the directories, the
//! fence, and the spool's header that names them.

use std::os::unix::net::UnixListener;
use std::path::Path;

use super::job_cgroup::JobCgroup;
use super::parent_run::is_of_run;
use super::{
    cgroup_setup, disk_watch, fencing, job_directory, private_mounts, private_tmp, reserve, wrapper,
};
use crate::error::{Context, Result};
use crate::keeper::launch::Launch;
use crate::linux::clock;
use crate::store::scratch::OwnDirectory;
use crate::store::spool::{self, Header, Spool, VERSION, Writer};

/// Whatever was made is here even after a failure, so that the keeper removes it.
pub struct Preparation {
    pub header: Header,
    pub header_line: Vec<u8>,
    pub cgroup: JobCgroup,
    pub directory: Option<OwnDirectory>,
    /// The keeper's socket, if the job may start.
    pub ready: Result<UnixListener>,
    pub fault: Option<Fault>,
}

/// The failures that are not treated as the job's own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The fence could not be attached, or the spool written.
    Node,
    /// The directory under `EXECUTE` could not be made.
    Directory,
}

pub fn prepare(launch: &Launch, spool: &Spool, writer: &mut Writer) -> Result<Preparation> {
    let (mut header, mut cgroup) = (new_header(launch)?, JobCgroup::default());
    let (id, unwritable) = (launch.job.id, || format!("cannot write {spool}"));
    let tmp = launch.job.spec.private_tmp.then(|| private_tmp::choose(launch.temporary.path(), id));
    let mut making = launch.place.candidates(id);
    making.extend(tmp.clone());
    making.extend(launch.directory.as_ref().map(|plan| plan.path.path().into()));
    let (mut directory, mut fault) = (None, None);
    let room = if is_of_run(&header) { reserve::keep(writer, 0) } else { Ok(()) };
    let begun = room.and_then(|()| writer.begin_header(&making)).context(unwritable);
    // The socket comes first: others take it as the sign that a job may have left something.
    let listener = begun.clone().and_then(|()| spool.listen()).and_then(|listener| {
        let hooks = header.job.rules.hooks.as_mut();
        hooks.map_or(Ok(()), |hooks| wrapper::check(hooks, launch.identity.as_ref()))?;
        make_cgroup_and_tmp(launch, tmp.as_deref(), &mut header, &mut cgroup)?;
        directory =
            make_directory(launch, &mut header).inspect_err(|_| fault = Some(Fault::Directory))?;
        fencing::attach(launch.gpu_fence.as_ref(), &mut header, &cgroup)
            .inspect_err(|_| fault = Some(Fault::Node))?;
        Ok(listener)
    });
    // No process starts until the spool names its cgroup, so a keeper that dies can be replaced.
    let header_line = spool::line(&header);
    let noted = begun.and_then(|()| writer.complete_header(&header_line).context(unwritable));
    let ready = listener.and_then(|listener| match noted {
        Ok(()) => Ok(listener),
        Err(error) if spool.is_header_too_large(header_line.len(), error.kind()) => {
            Err(error.with_cure("the job's arguments need more room than that disk has for jobs"))
        }
        Err(error) => {
            fault = Some(Fault::Node);
            Err(error)
        }
    });
    Ok(Preparation { header, header_line, cgroup, directory, ready, fault })
}

fn new_header(launch: &Launch) -> Result<Header> {
    Ok(Header {
        version: VERSION,
        job: launch.job.clone(),
        boot_id: clock::boot_id()?,
        cgroup: None,
        keeper_cgroup: None,
        limits: Default::default(),
        oom_counts: Default::default(),
        private_tmp: None,
        directory: None,
        transfer: job_directory::transfer_context(launch),
        mounts: Default::default(),
        measures_disk_often: launch.measures_disk_often,
        resources: launch.resources.clone(),
        fence: None,
        seq: launch.seq,
    })
}

/// Whatever was made is in `header`, even after a failure.
fn make_cgroup_and_tmp(
    launch: &Launch,
    tmp: Option<&Path>,
    header: &mut Header,
    cgroup: &mut JobCgroup,
) -> Result<()> {
    *cgroup = cgroup_setup::create(&launch.place, header)?;
    cgroup_setup::apply_limits(cgroup, header, &launch.default_limits)?;
    header.private_tmp =
        tmp.map(|path| private_tmp::create(path, launch.identity.as_ref())).transpose()?;
    Ok(())
}

/// Makes the attempt's directory under `EXECUTE`, if it has one, and notes what depends on that.
fn make_directory(launch: &Launch, header: &mut Header) -> Result<Option<OwnDirectory>> {
    let made = launch.directory.as_ref().map(|plan| OwnDirectory::make(plan.path.path()));
    let directory = made.transpose()?;
    header.directory = directory.as_ref().map(|it| it.made().clone());
    private_mounts::choose(&launch.mounts, header);
    disk_watch::note_limit(header);
    Ok(directory)
}
