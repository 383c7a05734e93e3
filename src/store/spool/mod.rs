//! A job's spool: one append-only file of JSON lines, with its keeper's socket beside it.
//!
//! Creating the file claims the job. Whoever keeps the job holds a lock on it, so a spool that is
//! neither finished nor locked belongs to a job that needs a new keeper.

mod agent;
mod format;
mod making;
mod runs;

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Context, Result, fail};
use crate::job::{Event, OsText, plain};
use crate::lifecycle::Lifecycle;
use crate::linux::{clock, dirs};

pub use agent::AgentSpools;
pub use format::{Entry, Header, JobAttempt, MainId, PrivateTmp, State, VERSION};
pub use runs::Runs;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spool(OsText);

/// All that a spool says.
#[derive(Debug, Clone)]
pub struct Replay {
    pub header: Header,
    pub events: Vec<Event>,
    pub state: State,
}

impl Spool {
    pub fn at(dir: &Path, stem: &str) -> Self {
        Self(dir.join(format!("{stem}.spool")).as_path().into())
    }

    pub fn socket(&self) -> PathBuf {
        self.0.path().with_extension("sock")
    }

    fn open(&self, create: bool) -> io::Result<File> {
        File::options().append(true).create_new(create).mode(0o600).open(self.0.path())
    }

    /// Claims the job. Gives `None` if it has been claimed before.
    pub fn claim(&self) -> Result<Option<Writer>> {
        match self.open(true) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(None),
            file => {
                let file = file.context(|| format!("cannot create {self}"))?;
                file.lock().context(|| format!("cannot lock {self}"))?;
                Ok(Some(Writer { file, torn: false }))
            }
        }
    }

    /// Takes over a job that nobody keeps. Gives `None` if somebody does, or the spool is gone.
    pub fn take_over(&self) -> Result<Option<Writer>> {
        let file = match self.open(false) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.context(|| format!("cannot open {self}"))?,
        };
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            locked => locked
                .map(|()| Some(Writer { file, torn: true }))
                .context(|| format!("cannot lock {self}")),
        }
    }

    pub fn exists(&self) -> bool {
        self.0.path().exists()
    }

    /// Gives `None` if there is no header, and so no process was ever started.
    pub fn replay(&self) -> Result<Option<Replay>> {
        match File::open(self.0.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => {
                let file = file.context(|| format!("cannot open {self}"))?;
                replay(BufReader::new(file)).context(|| format!("cannot read {self}"))
            }
        }
    }

    fn dismissal(&self) -> PathBuf {
        self.0.path().with_extension("dismissed")
    }

    /// Tells the next agent not to queue the job again. The keeper may be gone, so this is a file.
    pub fn dismiss(&self) -> Result<()> {
        File::create(self.dismissal()).map(drop).context(|| format!("cannot write beside {self}"))
    }

    pub fn is_dismissed(&self) -> bool {
        self.dismissal().exists()
    }

    pub fn remove(&self) -> Result<()> {
        let beside = [dirs::draft_of_socket(&self.socket()), self.socket(), self.dismissal()];
        let beside = beside.iter().map(|file| dirs::remove_file(file)).fold(Ok(()), Result::and);
        beside.and(dirs::remove_file(self.0.path()))
    }
}

impl std::fmt::Display for Spool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        plain(&self.0).fmt(f)
    }
}

/// What `parse` makes of the names of the spools in `dir`, sorted.
fn list<T: Ord>(dir: &Path, parse: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
    let list = || -> io::Result<Vec<T>> {
        let mut found = Vec::new();
        for entry in std::fs::read_dir(dir)? {
            let name = entry?.file_name();
            found.extend(name.to_str().and_then(|name| parse(name.strip_suffix(".spool")?)));
        }
        found.sort_unstable();
        Ok(found)
    };
    list().context(|| format!("cannot list {}", plain(dir.display())))
}

pub fn replay(mut text: impl BufRead) -> Result<Option<Replay>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let mut line = Vec::new();
    text.read_until(b'\n', &mut line).context(|| "its header is unreadable")?;
    if !line.ends_with(b"\n") {
        return Ok(None);
    }
    let damaged = || "its header is damaged";
    let Versioned { version } = serde_json::from_slice(&line).context(damaged)?;
    if version > VERSION {
        fail!("it has format {version}, from a newer jobpen; use that release");
    }
    let header: Header = serde_json::from_slice(&line).context(damaged)?;
    // Until its keeper's first entry, a job has used no time.
    let state = State { life: Lifecycle::new(clock::now()), seq: header.seq, ..State::default() };
    let mut replay = Replay { header, events: Vec::new(), state };
    for line in text.split(b'\n') {
        // A line is torn if the disk was full or its keeper was killed; the next makes up for it.
        if let Ok(entry) = serde_json::from_slice(&line.context(|| "an entry is unreadable")?) {
            replay.add(entry);
        }
    }
    Ok(Some(replay))
}

impl Replay {
    /// Takes in an entry, which may repeat events or be older than what is known.
    pub fn add(&mut self, entry: Entry) {
        let known = self.events.last().map_or(0, |event| event.seq);
        self.events.extend(entry.events.into_iter().filter(|event| event.seq > known));
        if entry.state.seq >= self.state.seq {
            self.state = entry.state;
        }
    }
}

#[derive(Debug)]
pub struct Writer {
    file: File,
    /// Whether the file may end in the middle of a line.
    torn: bool,
}

impl Writer {
    /// `lines` ends with a newline.
    pub fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        if std::mem::replace(&mut self.torn, true) {
            self.file.write_all(b"\n")?;
        }
        self.file.write_all(lines)?;
        self.torn = false;
        Ok(())
    }

    /// Another writer may have died in the middle of a line.
    pub fn distrust_end(&mut self) {
        self.torn = true;
    }
}

impl AsFd for Writer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// One value as a line of JSON.
pub fn line(value: &impl Serialize) -> Vec<u8> {
    // Our types have only text keys and no failing serializers.
    let mut line = serde_json::to_vec(value).unwrap_or_default();
    line.push(b'\n');
    line
}
