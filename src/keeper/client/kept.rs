//! A job as the job commands reach it with no agent: through its spool and its keeper.

use std::os::fd::AsFd;

use nix::sys::prctl;
use nix::unistd::{dup2_stderr, geteuid, setsid};

use crate::error::{Context, Error, Result, fail};
use crate::job::{JobId, Record, Span};
use crate::keeper::client::link::{self, Link};
use crate::keeper::protocol::{Message, Request};
use crate::keeper::{self, Handles, Resumption};
use crate::linux::clock;
use crate::linux::sys::{descriptors, process};
use crate::store::spool::{Replay, Runs, Spool, Writer};

/// How long a keeper has to answer, or to appear.
const PATIENCE: Span = Span::from_secs(10);
/// How long to wait for a keeper's own word, when its spool will do. An outer job or a scheduler
/// may have frozen it.
const GLANCE: Span = Span::from_millis(200);
const RETRY: Span = Span::from_millis(2);

pub struct Kept {
    pub spool: Spool,
    /// Only the user who started a job gives it a new keeper: root does not trust another's spool.
    is_own: bool,
    pub replay: Replay,
    /// `None` once the job has finished.
    link: Option<Link>,
    /// Whether the keeper has yet to say anything.
    is_silent: bool,
}

/// Finds the caller's jobs whose front and keeper are both dead. Each gets a new keeper, or is
/// cleared away if it never started.
pub fn sweep() -> Result<()> {
    // One spool that cannot be read must not keep the other jobs without a keeper.
    let mut swept = Ok(());
    for runs in Runs::readable().iter().filter(|runs| runs.uid == geteuid().as_raw()) {
        for spool in runs.ids()?.into_iter().map(|id| runs.spool(id)) {
            if spool.socket().exists() {
                swept = swept.and(look_after(spool));
            }
        }
    }
    swept
}

fn look_after(spool: Spool) -> Result<()> {
    let Some(lock) = spool.take_over()? else { return Ok(()) };
    if spool.replay()?.is_none() {
        return spool.clear_false_start().and(spool.remove());
    }
    drop(lock);
    Kept::open(spool, true).map(drop)
}

fn revive(spool: &Spool, mut writer: Writer, id: JobId) -> Result<()> {
    let keeper = process::fork(|| {
        descriptors::close_others_in_child(&[writer.as_fd()]);
        let null = std::fs::File::options().write(true).open("/dev/null");
        let apart = null.is_ok_and(|null| {
            setsid().and(dup2_stderr(null)).and(prctl::set_name(keeper::PROCESS_NAME)).is_ok()
        });
        let resumption =
            Resumption { must_vacate: matches!(id, JobId::Run(_)), ..Resumption::default() };
        let post = Handles { spool, writer: &mut writer, first_peer: None };
        u8::from(!apart || keeper::resume(&resumption, post).is_err())
    });
    keeper.map(drop).context(|| format!("cannot give job {id} a new keeper"))
}

impl Kept {
    /// Gives `None` if there is no such job, or none yet.
    pub fn open(spool: Spool, is_own: bool) -> Result<Option<Self>> {
        let (give_up, mut is_revived) = (clock::now() + PATIENCE, false);
        loop {
            let mut link = link::connect(&spool)?.map(Link::new);
            let (mut greeting, mut is_silent) = (None, false);
            if let Some(link) = &mut link {
                is_silent = !link.is_readable_within(GLANCE)?;
                greeting = if is_silent { None } else { link.receive()? };
            }
            // Read second, so that no event falls between the spool and the link.
            let Some(mut replay) = spool.replay()? else { return Ok(None) };
            let is_greeted = greeting.is_some();
            if let Some(Message::Entry(entry)) = greeting {
                replay.add(*entry);
            }
            if is_greeted || is_silent || replay.state.is_finished() {
                return Ok(Some(Self { spool, is_own, replay, link, is_silent }));
            }
            let id = replay.header.job.id;
            if let Some(writer) =
                (is_own && !is_revived).then(|| spool.take_over()).transpose()?.flatten()
            {
                revive(&spool, writer, id)?;
                is_revived = true;
            }
            if clock::now() > give_up {
                fail!("job {id} has no keeper; a jobpen command of its owner gives it a new one");
            }
            std::thread::sleep(RETRY.duration());
        }
    }

    /// Hangs up, so that a list of many jobs holds no descriptors.
    pub fn detached(self) -> Self {
        Self { link: None, ..self }
    }

    pub fn record(&self) -> Record {
        self.replay.header.record_with_owner(&self.replay.state)
    }

    /// Waits for the keeper's next message. If the keeper goes, this finds out what became of the
    /// job, and gives `None`.
    fn hear(&mut self) -> Result<Option<Message>> {
        match self.link.as_mut().map(Link::receive).transpose()?.flatten() {
            Some(Message::Entry(entry)) => {
                self.replay.add((*entry).clone());
                Ok(Some(Message::Entry(entry)))
            }
            None if !self.replay.state.is_finished() => {
                let Some(again) = Self::open(self.spool.clone(), self.is_own)? else {
                    fail!("the spool of job {} has gone", self.replay.header.job.id)
                };
                *self = again;
                Ok(None)
            }
            other => Ok(other),
        }
    }

    /// Waits until the job changes. It must not have finished.
    pub fn await_change(&mut self) -> Result<()> {
        self.hear().map(drop)
    }

    /// Gives `false` if the job finished first.
    pub fn call(&mut self, request: &Request) -> Result<bool> {
        if self.is_silent
            && let Some(link) = &self.link
            && !link.is_readable_within(PATIENCE)?
        {
            fail!("its keeper does not answer; is it stopped, or inside a job that is suspended?");
        }
        self.is_silent = false;
        let mut is_sent = false;
        while !self.replay.state.is_finished() {
            if let (false, Some(link)) = (is_sent, &mut self.link) {
                link.send(Some(1), request.clone())?;
            }
            let message = self.hear()?;
            is_sent = message.is_some();
            if let Some(Message::Reply { error, .. }) = message {
                return error.map_or(Ok(true), |error| Err(Error::new(error)));
            }
        }
        // The reply follows the entry, and a signal may be what ended the job.
        Ok(is_sent && matches!(self.hear()?, Some(Message::Reply { error: None, .. })))
    }
}
