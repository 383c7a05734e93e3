//! The two steps that give a job its private mounts.
//!
//! Root makes the namespace and the mounts, which have no place yet. The process then becomes the
//! job's user, and finds its directory and streams as the submitter saw them. Only then are the
//! mounts put in place, with the job's own directories bound back at their paths. So each path that
//! a user named, and each that the job may have changed in an earlier start, is opened as that user.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::{Mode, fchmod, mkdirat, umask};
use nix::unistd::{chdir, getcwd};

use crate::error::{Context, Result, fail};
use crate::job::{OsText, PrivateMounts, StartFailure, StartStep, plain, variable};
use crate::linux::mounts::{self, Mount, PLACE, RightToMount};
use crate::linux::tree::DIRECTORY;
use crate::linux::users::Identity;
use crate::store::scratch::{OwnDirectory, Part};
use crate::store::spool::Header;

const NEEDS_PRIVILEGE: &str = "give the agent CAP_SYS_ADMIN and permission to mount, or unset \
                               MOUNT_UNDER_SCRATCH and MOUNT_PRIVATE_DEV_SHM";

/// A private directory, and the host's that it hides.
struct Cover {
    path: PathBuf,
    point: OwnedFd,
    mount: Mount,
}

impl Cover {
    fn new(path: &Path, mount: io::Result<Mount>) -> Result<Self> {
        let what = || cannot_make_private(path);
        let point = mounts::open_mount_point(path).context(what)?;
        Ok(Self { path: path.into(), point, mount: mount.context(what)? })
    }

    /// What follows the hidden directory in `path`, if anything does.
    fn rest_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let rest = path.strip_prefix(&self.path).ok().filter(|it| !it.as_os_str().is_empty());
        rest.filter(|it| it.components().all(|part| matches!(part, Component::Normal(_))))
    }

    /// Makes `rest` inside the private directory, and follows no link that the job has left there.
    fn make_place(&self, rest: &Path) -> io::Result<OwnedFd> {
        rest.iter().try_fold(self.mount.as_fd().try_clone_to_owned()?, |parent, name| {
            make_directory(&parent, name.as_ref())?;
            Ok(openat(&parent, name, PLACE | OFlag::O_NOFOLLOW, Mode::empty())?)
        })
    }
}

fn cannot_make_private(path: &Path) -> String {
    format!("cannot give the job a {} of its own", plain(path.display()))
}

/// With the same mode whatever the job's umask is.
fn make_directory(parent: impl AsFd, name: &Path) -> nix::Result<()> {
    let mask = umask(Mode::empty());
    let made = mkdirat(parent, name, Mode::from_bits_truncate(0o755));
    umask(mask);
    if made == Err(Errno::EEXIST) { Ok(()) } else { made }
}

/// The parent of the private directories. Only root can enter it, so only the mounts lead to them.
fn open_store(header: &Header) -> Result<OwnedFd> {
    let Some(made) = &header.directory else { fail!("the job has no directory under EXECUTE") };
    let directory = OwnDirectory::open(made.path.path())?;
    directory.make_part(Part::Mounts, None)?;
    directory.open_part(Part::Mounts)
}

fn private_directory(store: &OwnedFd, number: usize) -> io::Result<Mount> {
    let name = number.to_string();
    make_directory(store, name.as_ref())?;
    let directory = openat(store, name.as_str(), DIRECTORY, Mode::empty())?;
    fchmod(&directory, Mode::from_bits_truncate(0o1777))?;
    Mount::of(directory)
}

/// What the first step leaves for the second.
pub struct PendingMounts {
    covers: Vec<Cover>,
    /// A job of root's needs none.
    right: Option<RightToMount>,
}

/// The first step. Call it as root.
pub fn prepare(header: &Header, user: Option<&Identity>) -> Result<Option<PendingMounts>> {
    if header.mounts.is_empty() {
        return Ok(None);
    }
    let entered = mounts::enter_new_namespace().context(|| "cannot give the job private mounts");
    entered.map_err(|error| error.with_cure(NEEDS_PRIVILEGE))?;
    let mut covers: Vec<Cover> = Vec::new();
    if !header.mounts.directories.is_empty() {
        let store = open_store(header)?;
        for (number, path) in header.mounts.directories.iter().map(OsText::path).enumerate() {
            if !covers.iter().any(|outer| path.starts_with(&outer.path)) {
                covers.push(Cover::new(path, private_directory(&store, number))?);
            }
        }
    }
    if header.mounts.dev_shm {
        covers.push(Cover::new(PrivateMounts::DEV_SHM.as_ref(), Mount::tmpfs())?);
    }
    let right = user.filter(|user| user.uid != 0).map(|_| RightToMount::reserve()).transpose();
    Ok(Some(PendingMounts { covers, right: right.context(|| "cannot keep the right to mount")? }))
}

fn cannot_keep(path: &Path) -> String {
    format!("cannot keep {} in the job's private mounts", plain(path.display()))
}

fn path_in(bytes: &[u8]) -> &Path {
    Path::new(std::ffi::OsStr::from_bytes(bytes))
}

impl PendingMounts {
    /// The second step. Call it as the job's user, once its streams are open.
    pub fn attach(self, header: &Header, environment: &[OsText]) -> Result<()> {
        let (kept, here) = (self.open_hidden_directories(header)?, getcwd());
        let what = || "cannot give the job private mounts";
        self.right.as_ref().map_or(Ok(()), RightToMount::take_up).context(what)?;
        for cover in &self.covers {
            cover.mount.attach(&cover.point).context(|| cannot_make_private(&cover.path))?;
        }
        for (path, directory) in &kept {
            let bind = |point| Mount::of(directory)?.attach(point);
            let bound = self.make_place(path).and_then(|point| point.map_or(Ok(()), bind));
            bound.context(|| cannot_keep(path))?;
        }
        // Programs expect these to exist, though they may be empty.
        let tmp = variable(environment, "TMPDIR").map(path_in);
        let is_kept = |path: &Path| kept.keys().any(|kept| path.starts_with(kept));
        let expected = header.mounts.directories.iter().map(OsText::path).chain(tmp);
        for path in expected.filter(|path| !is_kept(path)) {
            self.make_place(path).context(|| cannot_make_private(path))?;
        }
        self.right.map_or(Ok(()), RightToMount::give_up).context(what)?;
        // A file could not be renamed between a relative path and an absolute one otherwise.
        let here = here.ok().filter(|here| is_kept(here));
        here.map_or(Ok(()), |here| chdir(&here).context(|| cannot_keep(&here)))
    }

    /// `None` if the path is not hidden.
    fn make_place(&self, path: &Path) -> io::Result<Option<OwnedFd>> {
        let place = |cover: &Cover| Some(cover.make_place(cover.rest_of(path)?));
        self.covers.iter().find_map(place).transpose()
    }

    /// The job's own directories that would be hidden, by each of their paths. None is in another.
    fn open_hidden_directories(&self, header: &Header) -> Result<BTreeMap<PathBuf, OwnedFd>> {
        let attempt = header.directory.as_ref().filter(|_| header.job.spec.has_scratch());
        let made = attempt.into_iter().chain(&header.private_tmp).map(|made| &made.path);
        let named = made.chain(&header.job.spec.directory).map(OsText::path);
        // One that cannot be reached now is no worse off for being hidden.
        let both = |path: &Path| Some([path.canonicalize().ok()?, path.components().collect()]);
        let mut paths = Vec::from_iter(named.filter_map(both).flatten());
        paths.retain(|path| self.covers.iter().any(|cover| cover.rest_of(path).is_some()));
        paths.sort();
        paths.dedup_by(|inner, outer| inner.starts_with(outer));
        let open = |path: PathBuf| {
            let directory = open(&path, PLACE, Mode::empty()).context(|| cannot_keep(&path))?;
            Ok((path, directory))
        };
        paths.into_iter().map(open).collect()
    }
}

/// Adds the likely cause to the failure to find a program that the private mounts hide.
pub fn explain(
    mut failure: StartFailure,
    header: &Header,
    program: Option<&OsText>,
    environment: &[OsText],
) -> StartFailure {
    let Some(program) = program.filter(|_| failure.step == StartStep::NotFound) else {
        return failure;
    };
    let search = variable(environment, "PATH").unwrap_or_default().split(|byte| *byte == b':');
    let places = match program.bytes().contains(&b'/') {
        true => vec![program.path().parent().unwrap_or(program.path())],
        false => search.map(path_in).collect(),
    };
    let shm = header.mounts.dev_shm.then_some(Path::new(PrivateMounts::DEV_SHM));
    let hides = |hidden: &&Path| {
        let is_lost = |place: &&Path| place == hidden || !place.exists();
        places.iter().filter(|place| place.starts_with(hidden)).any(is_lost)
    };
    if let Some(hidden) = header.mounts.directories.iter().map(OsText::path).chain(shm).find(hides)
    {
        failure.message += &format!(
            "; this node gives each job an empty {0} of its own, so keep the program outside {0}, \
             or submit the job from a directory beneath it that holds the program",
            plain(hidden.display())
        );
    }
    failure
}
