//! How a keeper comes by its job: by starting it, or from the spool of a keeper that died.

use std::io::Read;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{chdir, dup2_stdin, dup2_stdout, getpid};

use super::job_cgroup::JobCgroup;
use super::journal::{Journal, as_message};
use super::main_process::MainProcess;
use super::peers::{PeerId, Peers};
use super::spawning::ExecContext;
use super::{JobEnd, Keeper, private_tmp};
use crate::error::{Context, Error, Result, fail};
use crate::job::{Cause, Coverage, EventKind, Phase, Span};
use crate::keeper::launch::{Launch, Resumption, StartMode};
use crate::lifecycle::{Input, Lifecycle};
use crate::linux::cgroup::CgroupRef;
use crate::linux::sys::descriptors;
use crate::linux::{clock, dirs};
use crate::store::spool::{self, Header, MainId, Spool, State, VERSION, Writer};

/// A keeper's spool, locked, and its connection to whoever started it.
pub struct Handles<'a> {
    pub spool: &'a Spool,
    pub writer: &'a mut Writer,
    pub first_peer: Option<UnixStream>,
}

impl<'a> Keeper<'a> {
    fn new(
        header: Header,
        mut state: State,
        pen: Option<JobCgroup>,
        post: Handles<'a>,
    ) -> Result<Self> {
        let what = || "cannot set up the keeper";
        let every = SigSet::all();
        every.thread_block().context(what)?;
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        state.keeper_pid = Some(getpid().as_raw());
        Ok(Self {
            signals: SignalFd::with_flags(&every, flags).context(what)?,
            journal: Journal::new(header.job.id, state, post.writer),
            peers: Peers::new(post.first_peer).context(what)?,
            header,
            spool: post.spool,
            pen,
            facts: Default::default(),
            recheck_until: Default::default(),
            main: MainProcess::Gone,
            signalling: Default::default(),
            gauges: Default::default(),
            waiters: Vec::new(),
            watcher: None,
            let_go_at: None,
            ending: Default::default(),
        })
    }

    fn listen(&mut self, listener: Result<UnixListener>) -> Result<()> {
        self.peers.listen(listener?).context(|| format!("cannot listen beside {}", self.spool))
    }

    /// Lets go of the caller's pipes and directory, so that only the job keeps them in use.
    pub(super) fn let_go(&mut self) {
        let released = release_streams().and(chdir("/").context(|| "cannot leave the directory"));
        self.tolerate(released);
    }
}

/// When to [`release_streams`]. A job that is over by then is spared that work.
pub const LET_GO_AFTER: Span = Span::from_millis(20);

/// Closes all that this process inherited but standard error.
pub fn release_streams() -> Result<()> {
    let release = || -> std::io::Result<()> {
        drop(descriptors::take_inherited()?);
        let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
        Ok(dup2_stdin(&null).and(dup2_stdout(&null))?)
    };
    release().context(|| "cannot close the job's descriptors")
}

fn bind(spool: &Spool) -> Result<UnixListener> {
    let socket = spool.socket();
    let bind = |path: &Path| UnixListener::bind(path);
    match dirs::with_socket_path(&socket, bind) {
        // A job with no socket would pass for one that is over, if this keeper died too.
        Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => {
            dirs::replace_socket(&socket, bind)
        }
        bound => bound.context(|| format!("cannot make a socket beside {spool}")),
    }
}

/// Makes all that the job needs. Whatever was made is in `header`, even after a failure.
fn prepare(
    launch: &Launch,
    tmp: Option<&Path>,
    header: &mut Header,
    pen: &mut Option<JobCgroup>,
) -> Result<()> {
    pen.insert(JobCgroup::build(&launch.place, header)?).limit(header, &launch.default_limits)?;
    header.private_tmp =
        tmp.map(|path| private_tmp::create(path, launch.identity.as_ref())).transpose()?;
    Ok(())
}

/// Starts a job, and keeps it to its end.
pub fn start(mut launch: Launch, manner: StartMode, mut post: Handles) -> Result<JobEnd> {
    let mut header = Header {
        version: VERSION,
        job: launch.job.clone(),
        boot_id: clock::boot_id()?,
        cgroup: None,
        keeper_cgroup: None,
        limits: Default::default(),
        oom_counts: Default::default(),
        private_tmp: None,
        seq: launch.seq,
    };
    let (id, unwritable) = (launch.job.id, || format!("cannot write {}", post.spool));
    let tmp = launch.job.spec.private_tmp.then(|| private_tmp::choose(launch.temporary.path(), id));
    let mut making = launch.place.candidates(id);
    making.extend(tmp.clone());
    let begun = post.writer.begin_header(&making).context(unwritable);
    let mut pen = None;
    // The socket comes first, as it is the sign of a job that may have left something.
    let listener = begun.clone().and_then(|()| bind(post.spool)).and_then(|listener| {
        prepare(&launch, tmp.as_deref(), &mut header, &mut pen).map(|()| listener)
    });
    // No process starts unless its spool says where: a keeper that dies can then be replaced.
    let header_line = spool::line(&header);
    let noted = begun.and_then(|()| post.writer.complete_header(&header_line).context(unwritable));
    let mut ready = listener.and_then(|listener| noted.map(|()| listener));
    if let (StartMode::Transparent(_), Some(front)) = (&manner, &mut post.first_peer) {
        let mut is_watched = [0];
        if front.read_exact(&mut is_watched).is_err() {
            ready = Err(Error::new("`jobpen run` was killed before the job started"));
        }
        launch.is_watched = is_watched == [1];
    }
    let state = State {
        life: Lifecycle::new(clock::now()),
        seq: launch.seq,
        coverage: if launch.is_watched { Coverage::Full } else { Coverage::Partial },
        ..State::default()
    };
    let mut keeper = Keeper::new(header, state, pen, post)?;
    keeper.watcher = launch.is_watched.then_some(PeerId::FIRST);
    if keeper.is_of_run() {
        keeper.journal.report(EventKind::Submitted, "given to `jobpen run`");
    }
    keeper.peers.queue(PeerId::FIRST, &as_message("header", &header_line));
    keeper.let_go_at =
        matches!(manner, StartMode::Transparent(_)).then(|| clock::now() + LET_GO_AFTER);
    let outfit = ExecContext { environment: launch.environment, identity: launch.identity, manner };
    if let Err(error) = keeper.listen(ready).and_then(|()| keeper.spawn(outfit)) {
        keeper.fail_to_start(error);
    }
    keeper.publish();
    keeper.run()
}

/// Takes over from a keeper that died, and keeps its job to the end.
pub fn resume(resumption: &Resumption, post: Handles) -> Result<JobEnd> {
    let Some(replay) = post.spool.replay()? else { fail!("the job never started") };
    let (header, mut state) = (replay.header, replay.state);
    if state.is_finished() {
        return Ok(JobEnd { header, state, is_attended: post.first_peer.is_some() });
    }
    post.writer.distrust_end();
    let is_this_boot = header.boot_id == clock::boot_id()?;
    let open = |cgroup: &Option<CgroupRef>| match cgroup {
        Some(cgroup) if is_this_boot => cgroup.open(),
        _ => Ok(None),
    };
    let (pen, seat) =
        (open(&header.cgroup)?.map(JobCgroup::new).transpose()?, open(&header.keeper_cgroup)?);
    state.coverage = Coverage::Partial;
    let main = state.main.filter(|_| is_this_boot);
    let mut keeper = Keeper::new(header, state, pen, post)?;
    let listening = keeper.listen(bind(keeper.spool));
    keeper.tolerate(listening);
    keeper.let_go();
    if let Some(seat) = seat.filter(|_| !keeper.is_of_run()) {
        keeper.tolerate(seat.join());
    }
    keeper.journal.warn(match is_this_boot {
        true => "the job's keeper died, and another took over",
        false => "the machine was restarted while the job ran",
    });
    keeper.restore(main, resumption);
    keeper.run()
}

impl Keeper<'_> {
    fn restore(&mut self, main: Option<MainId>, resumption: &Resumption) {
        self.look();
        if self.life().main_is_alive() {
            self.main = MainProcess::adopt(main, resumption.has_reaper, clock::now());
            // The word of a child that failed to start went to the keeper that died.
            if main.is_some() || self.facts.populated {
                self.feed(Input::Started);
            }
            if let Some(exit) = resumption.main_exit {
                self.main_exited(Some(exit));
            }
        }
        match (self.life().phase(), self.life().unsent_signal(&self.header.job.rules)) {
            (Phase::Killing, _) => self.start_killing(),
            (_, Some(signal)) => self.queue_step(signal),
            (_, None) => self.apply_suspensions(),
        }
        if resumption.must_vacate && (self.facts.populated || self.main.pid().is_some()) {
            self.vacate(Cause::KeeperDied, "the job's keeper died".into());
        }
    }
}
