//! Drives the scheduler: senses what it needs, and carries out what it decides.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use jiff::tz::TimeZone;
use nix::unistd::Pid;
use tokio::sync::Mutex;

use super::live::{Attempt, Stage};
use super::{Agent, aside};
use crate::error::Result;
use crate::job::{EventKind, JobId, Moment, Span, plain};
use crate::keeper::protocol::Request;
use crate::linux::clock;
use crate::linux::sensors::{Sensors, Tenant};
use crate::policy::{Needs, Now, Readings};
use crate::queue::Decision;

#[derive(Default)]
pub struct Sensing {
    /// `None` until a policy needs them.
    sensors: Mutex<Option<Sensors>>,
    /// What the log has already said of them.
    troubles: RefCell<BTreeSet<String>>,
    /// When the scheduler's readings were taken, if every sensor was asked.
    all_at: Cell<Option<Moment>>,
}

pub fn now() -> Now {
    let wall = clock::wall();
    Now {
        moment: clock::now(),
        unix: wall.as_second(),
        utc_offset: TimeZone::system().to_offset(wall).seconds(),
    }
}

impl Agent {
    /// Sleeps while neither the clock nor anything else can change a decision.
    pub(super) async fn keep_deciding(self: Rc<Self>) {
        loop {
            self.decide().await;
            let (has_work, next_poll) = {
                let scheduler = self.scheduler.borrow();
                (scheduler.has_work(), scheduler.next_poll())
            };
            match next_poll {
                _ if has_work => tokio::task::yield_now().await,
                Some(at) => drop(
                    tokio::time::timeout((at - clock::now()).duration(), self.has_work.notified())
                        .await,
                ),
                None => self.has_work.notified().await,
            }
        }
    }

    pub(super) async fn decide(self: &Rc<Self>) {
        let is_due = self.scheduler.borrow().next_poll().is_some_and(|at| at <= clock::now());
        if is_due {
            let needs = self.scheduler.borrow().needs();
            self.poll(needs).await;
        }
        let decisions = self.scheduler.borrow_mut().decide(now());
        for decision in decisions {
            match decision {
                Decision::Start { job, slot, rules, .. } => self.start(job, slot, rules),
                Decision::Order { job, order } => self.ask(job, Request::Order(order)),
                Decision::Reclaim { job } => self.reclaim(job),
                Decision::Flapping { job, reason } => self.note(job, EventKind::Flapping, reason),
                Decision::Notice(line) => tracing::warn!("{}", plain(line)),
            }
        }
    }

    /// Asks a job's keeper, and does not wait for the answer.
    pub(super) fn ask(&self, id: JobId, request: Request) {
        self.with_job(id, |live| live.attempt().map(|attempt| attempt.call(request, None)));
    }

    fn reclaim(self: &Rc<Self>, id: JobId) {
        let (agent, reclaimed) = (self.clone(), self.call(id, Request::Reclaim));
        tokio::task::spawn_local(async move {
            if let Some(Err(error)) = reclaimed.await {
                agent.note(id, EventKind::Warning, format!("JOBPEN_SUSPEND_RECLAIM: {error}"));
            }
        });
    }

    /// Adds an event to a job. While it has a keeper, that numbers its events.
    pub(super) fn note(self: &Rc<Self>, id: JobId, event: EventKind, reason: String) {
        let own = self.with_job(id, |live| match &live.stage {
            Stage::Started(attempt) => {
                attempt.call(Request::Note { event, reason }, None);
                None
            }
            Stage::Pending => Some(live.next_event(event, &reason)),
            Stage::Finished { .. } => None,
        });
        if let Some(Some(event)) = own {
            self.announce(vec![event]);
            self.store_lazily(id);
        }
    }

    fn tenants(&self) -> Vec<Tenant> {
        let jobs = self.jobs.borrow();
        let started = jobs.iter().filter_map(|(id, live)| match &live.stage {
            Stage::Started(attempt) => Some((*id, &**attempt)),
            Stage::Pending | Stage::Finished { .. } => None,
        });
        let tenant = |(id, attempt): (JobId, &Attempt)| Tenant {
            id,
            cgroup: attempt
                .header
                .as_ref()
                .and_then(|h| Some(h.cgroup.as_ref()?.path.path().to_owned())),
            keeper: attempt.state.as_ref().and_then(|state| state.keeper_pid).map(Pid::from_raw),
        };
        started.map(tenant).collect()
    }

    /// Gives the scheduler fresh readings. What cannot be sensed is undefined to a policy.
    async fn poll(&self, needs: Needs) {
        let readings = match Needs::CLOCK.has(needs) {
            true => Ok(Readings::default()),
            false => self.sense(needs).await,
        };
        let readings = readings.unwrap_or_else(|error| {
            self.mention_once(error.to_string());
            Readings::default()
        });
        self.sensing.all_at.set((needs == Needs::ALL).then(clock::now));
        self.scheduler.borrow_mut().poll(readings, now());
    }

    /// For people to look at. Anyone may ask, so this senses at most once a second.
    pub(super) async fn poll_everything(&self) {
        if self.sensing.all_at.get().is_none_or(|at| clock::now() - at >= Span::from_secs(1)) {
            self.poll(Needs::ALL).await;
            self.has_work.notify_one();
        }
    }

    async fn sense(&self, needs: Needs) -> Result<Readings> {
        let mut home = self.sensing.sensors.lock().await;
        let (sensors, tenants) = (home.take(), self.tenants());
        let sense = move || {
            let mut sensors = sensors.map_or_else(Sensors::new, Ok)?;
            let readings = sensors.sense(needs, &tenants);
            Ok::<_, crate::error::Error>((sensors, readings))
        };
        let (sensors, readings) = aside(sense).await??;
        home.insert(sensors).blind_spots().into_iter().for_each(|spot| self.mention_once(spot));
        readings
    }

    fn mention_once(&self, trouble: String) {
        const MOST: usize = 100;
        let mut troubles = self.sensing.troubles.borrow_mut();
        if troubles.len() < MOST && troubles.insert(trouble.clone()) {
            tracing::warn!("{}", plain(trouble));
        }
    }
}
