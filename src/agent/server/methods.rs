//! The methods of `io.jobpen.Agent`, and those that every Varlink service has.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::sync::broadcast::error::RecvError;

use super::connection::{Call, Connection, Stop, brief};
use crate::agent::Denial;
use crate::agent::api::{self, DESCRIPTION, Fault, INTERFACE};
use crate::job::{Event, EventKind, JobAction, JobId, JobSpec, OsText, Record, Span, Submission};
use crate::linux::clock;

const SERVICE: &str = "org.varlink.service";
const SERVICE_DESCRIPTION: &str = "interface org.varlink.service

method GetInfo() -> (vendor: string, product: string, version: string, url: string, interfaces: []string)
method GetInterfaceDescription(interface: string) -> (description: string)

error InterfaceNotFound(interface: string)
error MethodNotFound(method: string)
error MethodNotImplemented(method: string)
error InvalidParameter(parameter: string)
";
/// Records in one reply. Reading a running job's cgroup takes tens of microseconds.
const PAGE: usize = 100;
/// About what a record takes without its command.
const RECORD_BYTES: usize = 1 << 10;
const MAX_UNPAGED_BYTES: usize = 16 << 20;
/// Of finished jobs, or of events, where the caller asks for no pages.
const NEWEST: usize = 1000;
/// An id is a place in the queue, so it cannot be kept for later.
const RESERVATION: Span = Span::from_secs(30);

fn service_error(name: &str, field: &str, value: impl ToString) -> Stop {
    Stop::Error(format!("{SERVICE}.{name}"), json!({field: brief(value)}))
}

fn invalid(why: impl ToString) -> Stop {
    service_error("InvalidParameter", "parameter", why)
}

fn parameters<'a, T: Deserialize<'a>>(call: &Call<'a>) -> Result<T, Stop> {
    serde_json::from_str(call.parameters.map_or("{}", |raw| raw.get())).map_err(invalid)
}

/// A null counts as left out. A field that we do not know is refused, as it may be a misspelt limit.
fn submission(mut fields: Map<String, Value>) -> Result<Submission, Stop> {
    fields.retain(|_, value| !value.is_null());
    let environment =
        fields.remove("environment").map(Vec::deserialize).transpose().map_err(invalid)?;
    let spec = JobSpec::deserialize(Value::Object(fields)).map_err(invalid)?;
    Ok(Submission { spec, environment: environment.unwrap_or_default() })
}

impl Connection {
    pub async fn answer(&mut self, call: &Call<'_>) -> Result<(), Stop> {
        match call.method.rsplit_once('.') {
            Some((INTERFACE, method)) => self.answer_ours(method, call).await,
            Some((SERVICE, "GetInfo")) => {
                let (version, interfaces) = (env!("CARGO_PKG_VERSION"), [INTERFACE, SERVICE]);
                let info = json!({"vendor": "jobpen", "product": "jobpen agent", "version": version, "url": "man:jobpen(1)", "interfaces": interfaces});
                self.reply_with(info, false).await
            }
            Some((SERVICE, "GetInterfaceDescription")) => {
                match parameters::<Value>(call)?["interface"].as_str() {
                    Some(INTERFACE) => self.reply("description", DESCRIPTION, false).await,
                    Some(SERVICE) => self.reply("description", SERVICE_DESCRIPTION, false).await,
                    Some(other) => Err(service_error("InterfaceNotFound", "interface", other)),
                    None => Err(invalid("interface")),
                }
            }
            Some((SERVICE, _)) | None => {
                Err(service_error("MethodNotFound", "method", &call.method))
            }
            Some((other, _)) => Err(service_error("InterfaceNotFound", "interface", other)),
        }
    }

    async fn answer_ours(&mut self, method: &str, call: &Call<'_>) -> Result<(), Stop> {
        let (agent, caller, more) = (self.agent.clone(), self.caller, call.more == Some(true));
        let node = match method {
            "Submit" => return self.submit(call).await,
            "Reserve" => {
                let permit = self.share.submitting.acquire().await;
                let numbers =
                    agent.reserve(caller, parameters::<api::Reserve>(call)?.count).await?;
                drop(permit);
                let first = JobId::Agent(numbers.start);
                self.reserved = Some((numbers, clock::now() + RESERVATION));
                return self.reply("first_id", first, false).await;
            }
            "List" => {
                return self.list(parameters::<api::List>(call)?.all == Some(true), more).await;
            }
            "Events" => {
                let api::Events { job, follow } = parameters(call)?;
                let follow = more && follow != Some(false);
                return match job {
                    Some(job) => self.events_of(agent.resolve(caller, &job).await?, follow).await,
                    None => self.all_events(follow).await,
                };
            }
            "Show" | "Wait" | "Suspend" | "Continue" | "Vacate" | "Kill" | "Signal" => {
                let record = self.on_job(method, parameters(call)?).await?;
                return self.reply("job", record, false).await;
            }
            "Node" => {
                // Sensing is slow, so a user's calls do it one at a time.
                let _turn = self.share.turn.lock().await;
                agent.node().await
            }
            "Drain" => {
                agent.drain(caller, parameters::<api::Drain>(call)?.cancel != Some(true)).await?
            }
            "SetAttributes" => agent.set_attributes(caller, parameters(call)?).await?,
            _ => return Err(service_error("MethodNotFound", "method", &call.method)),
        };
        self.reply("node", node, false).await
    }

    async fn submit(&mut self, call: &Call<'_>) -> Result<(), Stop> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Submit<'a> {
            #[serde(borrow)]
            jobs: Vec<&'a serde_json::value::RawValue>,
            environment: Option<Vec<OsText>>,
            first_id: Option<JobId>,
        }
        let share = self.share.clone();
        let permit = share.submitting.acquire().await;
        let Submit { jobs, environment, first_id } = parameters(call)?;
        crate::agent::queueing::check_batch(jobs.len())?;
        let read = |raw: &serde_json::value::RawValue| {
            submission(serde_json::from_str(raw.get()).map_err(invalid)?)
        };
        let jobs = jobs.into_iter().map(read).collect::<Result<_, _>>()?;
        let reserved = match (first_id, self.reserved.take().filter(|(_, by)| clock::now() <= *by))
        {
            (None, _) => None,
            (Some(first), Some((numbers, _))) if first == JobId::Agent(numbers.start) => {
                Some(numbers)
            }
            (Some(_), _) => {
                return Err(invalid(
                    "first_id is not from a Reserve of the last 30 s on this connection",
                ));
            }
        };
        let ids =
            self.agent.submit(self.caller, jobs, environment.unwrap_or_default(), reserved).await?;
        drop(permit);
        self.reply("ids", ids, false).await
    }

    async fn on_job(&mut self, method: &str, on: api::OnJob) -> Result<Record, Stop> {
        let agent = self.agent.clone();
        let id = agent.resolve(self.caller, &on.job).await?;
        let action = match method {
            "Suspend" => JobAction::Suspend { reclaim: on.reclaim == Some(true) },
            "Continue" => JobAction::Continue,
            "Vacate" => JobAction::Vacate,
            "Kill" => JobAction::Kill,
            "Signal" => JobAction::Signal(on.signal.ok_or_else(|| invalid("signal"))?),
            "Wait" => return Ok(self.patiently(agent.wait(id)).await??),
            _ => return Ok(agent.show(id).await?),
        };
        let record = agent.act(self.caller, id, action).await?;
        match action == JobAction::Kill && on.wait != Some(false) {
            true => Ok(self.patiently(agent.wait(id)).await??),
            false => Ok(record),
        }
    }

    async fn list(&mut self, all: bool, more: bool) -> Result<(), Stop> {
        let (agent, share) = (self.agent.clone(), self.share.clone());
        let _permit = if more { None } else { share.unpaged.acquire().await.ok() };
        // A job that moves to the history meanwhile is listed from here alone.
        let ids: Vec<JobId> = agent.jobs.borrow().keys().copied().collect();
        let is_past = |record: &Record| ids.binary_search(&record.id).is_err();
        let mut records = Vec::new();
        if all && !more {
            let newest = agent
                .history
                .read(|history| history.newest(NEWEST as u32))
                .await
                .map_err(Denial::from)?;
            records.extend(newest.into_iter().rev().map(|job| job.record).filter(is_past));
        }
        let mut after = Some(JobId::Agent(0)).filter(|_| all && more);
        while let Some(last) = after {
            let page = agent
                .history
                .read(move |history| history.page(last, PAGE as u32))
                .await
                .map_err(Denial::from)?;
            after = page.last().map(|(id, _)| *id);
            let page: Vec<Record> =
                page.into_iter().filter_map(|(_, record)| record).filter(is_past).collect();
            self.reply("jobs", page, true).await?;
        }
        let (mut page, mut total) = (0, 0);
        for id in &ids {
            let record = if all { agent.show(*id).await.ok() } else { agent.record(*id) };
            let Some(record) = record.filter(|record| all || !record.is_finished()) else {
                continue;
            };
            let bytes =
                RECORD_BYTES + record.command.iter().map(|word| word.len() + 24).sum::<usize>();
            (page, total) = (page + bytes, total + bytes);
            records.push(record);
            if !more && total > MAX_UNPAGED_BYTES {
                let why = "the list is too long for one reply; call List with \"more\"".into();
                return Err(Denial(Fault::LimitExceeded, why).into());
            }
            if page >= PAGE * RECORD_BYTES {
                page = 0;
                if more {
                    self.reply("jobs", std::mem::take(&mut records), true).await?;
                }
                self.take_turn().await;
            }
        }
        self.reply("jobs", records, false).await
    }

    async fn events_of(&mut self, id: JobId, follow: bool) -> Result<(), Stop> {
        let agent = self.agent.clone();
        let mut changed = agent.with_job(id, |live| live.changed.subscribe());
        let mut seen = 0;
        loop {
            let unseen = |events: &[Event]| {
                events.iter().filter(|event| event.seq > seen).cloned().collect::<Vec<_>>()
            };
            let events = match agent.with_job(id, |live| unseen(&live.events)) {
                Some(events) => events,
                None => {
                    changed = None;
                    unseen(&agent.archived(id).await?.events)
                }
            };
            let is_over = events.last().is_some_and(|event| event.event == EventKind::Finished);
            let Some(changes) = changed.as_mut().filter(|_| follow && !is_over) else {
                return self.reply("events", events, false).await;
            };
            if let Some(last) = events.last() {
                seen = last.seq;
                self.reply("events", events, true).await?;
            }
            // If the job has moved to the history, the next round finds it there.
            drop(self.patiently(changes.changed()).await?);
        }
    }

    async fn all_events(&mut self, follow: bool) -> Result<(), Stop> {
        let agent = self.agent.clone();
        let mut news = agent.events.subscribe();
        let mut events: Vec<Event> =
            agent.jobs.borrow().values().flat_map(|live| live.events.clone()).collect();
        let past = agent
            .history
            .read(|history| history.newest_events(NEWEST as u32 / 2))
            .await
            .map_err(Denial::from)?;
        events.extend(past.into_iter().flatten());
        events.sort_by_key(|event| (event.time, event.job, event.seq));
        events.dedup();
        self.reply("events", &events[events.len().saturating_sub(NEWEST)..], follow).await?;
        if !follow {
            return Ok(());
        }
        loop {
            match self.patiently(news.recv()).await? {
                Ok(events) => self.reply("events", &*events, true).await?,
                Err(RecvError::Closed) => return Err(Stop::HungUp),
                Err(RecvError::Lagged(_)) => {
                    let why = "events came faster than you read them, and some were missed".into();
                    return Err(Denial(Fault::LimitExceeded, why).into());
                }
            }
        }
    }
}
