//! Reads the calls of one client, and hands each to the code for its method.

use std::ops::Range;

use serde::Deserialize;
use serde_json::json;

use super::act_on_many::act_on_many;
use super::connection::{CallFailure, MethodCall, SERVICE, VarlinkConnection, brief};
use super::list_batch::list_batch;
use super::parameters::{BadField, Object};
use super::searches::uid_of;
use super::show_spec::show_spec;
use super::{actions, events, listing, node, submit, usage};
use crate::agent::access::Caller;
use crate::agent::api::act::Act;
use crate::agent::api::{self, ApiError, DESCRIPTION, Fault, INTERFACE, MAX_SET_ATTRIBUTES};
use crate::agent::handle::AgentHandle;
use crate::job::{JobAction, JobFilter, JobId, Moment, Record, Span};
use crate::linux::clock;

const SERVICE_DESCRIPTION: &str = "interface org.varlink.service

method GetInfo() -> (vendor: string, product: string, version: string, url: string, interfaces: []string)
method GetInterfaceDescription(interface: string) -> (description: string)

error InterfaceNotFound(interface: string)
error MethodNotFound(method: string)
error MethodNotImplemented(method: string)
error InvalidParameter(parameter: string)
error ExpectedMore()
";
/// How long reserved ids are good for. Older ids start first, so none may be saved up.
const RESERVATION: Span = Span::from_secs(30);

fn service_error(name: &str, field: &str, value: impl ToString) -> CallFailure {
    CallFailure::Error(format!("{SERVICE}.{name}"), json!({field: brief(value)}))
}

fn stops_job(action: JobAction) -> bool {
    matches!(action, JobAction::Vacate | JobAction::Kill | JobAction::Hold | JobAction::Requeue)
}

fn parameters<'a, T: Deserialize<'a>>(call: &MethodCall<'a>) -> Result<T, BadField> {
    call.parameters.map(Object::parse).transpose()?.unwrap_or_default().read()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoParameters {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GetInterfaceDescription {
    interface: String,
}

pub struct Session {
    agent: AgentHandle,
    caller: Caller,
    client: VarlinkConnection,
    /// The ids from `Reserve` for the next `Submit`, and until when they are good.
    reserved: Option<(Range<u64>, Moment)>,
    /// Whether it has stopped a job, or asked `Act` to. It may then wait for jobs even past a limit.
    has_stopped: bool,
}

impl Session {
    pub fn new(agent: AgentHandle, client: VarlinkConnection) -> Self {
        Self { agent, caller: client.caller(), client, reserved: None, has_stopped: false }
    }

    /// Returns when the client has left, or has broken the protocol.
    pub async fn serve(mut self) {
        let share = self.client.share();
        let fatal = loop {
            let mut permit = None;
            let message = match self.client.next_message(&share, &mut permit).await {
                Ok(Some(message)) => message,
                Ok(None) => return,
                Err(error) => break error,
            };
            self.client.take_turn().await;
            let call = match self.client.parse(&message) {
                Ok(call) => call,
                Err(error) => break error,
            };
            if let Err(failure) = self.answer(&call).await
                && self.client.send_error(failure).await.is_err()
            {
                return;
            }
        };
        // The connection is closed whether or not the client can be told why.
        drop(self.client.send_error(fatal.into()).await);
    }

    async fn answer(&mut self, call: &MethodCall<'_>) -> Result<(), CallFailure> {
        match call.method.rsplit_once('.') {
            Some((INTERFACE, method)) => self.answer_ours(method, call).await,
            Some((SERVICE, "GetInfo")) => {
                parameters::<NoParameters>(call)?;
                let (version, interfaces) = (env!("CARGO_PKG_VERSION"), [INTERFACE, SERVICE]);
                let info = json!({"vendor": "jobpen", "product": "jobpen agent", "version": version, "url": "man:jobpen(1)", "interfaces": interfaces});
                self.client.reply_with(info, false).await
            }
            Some((SERVICE, "GetInterfaceDescription")) => {
                match parameters::<GetInterfaceDescription>(call)?.interface.as_str() {
                    INTERFACE => self.client.reply("description", DESCRIPTION, false).await,
                    SERVICE => self.client.reply("description", SERVICE_DESCRIPTION, false).await,
                    other => Err(service_error("InterfaceNotFound", "interface", other)),
                }
            }
            Some((SERVICE, _)) | None => {
                Err(service_error("MethodNotFound", "method", &call.method))
            }
            Some((other, _)) => Err(service_error("InterfaceNotFound", "interface", other)),
        }
    }

    async fn answer_ours(
        &mut self,
        method: &str,
        call: &MethodCall<'_>,
    ) -> Result<(), CallFailure> {
        let (agent, caller, more) = (self.agent.clone(), self.caller, call.more == Some(true));
        let share = self.client.share();
        let node = match method {
            "Submit" => return self.submit(call).await,
            "Reserve" => {
                self.client.require_quota()?;
                let permit = share.submitting.acquire().await;
                let numbers =
                    submit::reserve(&agent, caller, parameters::<api::Reserve>(call)?.count)
                        .await?;
                drop(permit);
                let first = JobId::Agent(numbers.start);
                self.reserved = Some((numbers, clock::now() + RESERVATION));
                return self.client.reply("first_id", first, false).await;
            }
            "List" => return self.list(parameters(call)?, more).await,
            "Usage" => {
                return usage::usage(&agent, &mut self.client, parameters(call)?, more).await;
            }
            "ShowSpec" => {
                let job = parameters::<api::OnJob>(call)?.job;
                let id = actions::resolve(&agent, caller, &job).await?;
                return self.client.reply("job", show_spec(&agent, caller, id).await?, false).await;
            }
            "ListSetAside" => {
                parameters::<NoParameters>(call)?;
                let jobs = agent.with(|agent| agent.runner().running_set_aside()).await?;
                return self.client.reply("jobs", jobs, false).await;
            }
            "Events" => {
                let api::Events { job, follow } = parameters(call)?;
                let follow = more && follow != Some(false);
                if follow {
                    self.client.require_quota()?;
                }
                return match job {
                    Some(job) => {
                        events::events_of(
                            &agent,
                            &mut self.client,
                            actions::resolve(&agent, caller, &job).await?,
                            follow,
                        )
                        .await
                    }
                    None => events::all_events(&agent, &mut self.client, follow).await,
                };
            }
            "Show" | "Wait" | "Suspend" | "Continue" | "Vacate" | "Kill" | "Signal" | "Hold"
            | "Release" | "Requeue" => {
                let record = self.on_job(method, parameters(call)?, more).await?;
                return self.client.reply("job", caller.view(record), false).await;
            }
            "Act" => return self.act(parameters(call)?, more).await,
            "Node" => {
                parameters::<NoParameters>(call)?;
                // Sensing is slow, so a user's calls do it one at a time.
                let _turn = share.turn.lock().await;
                node::node(&agent).await
            }
            "Drain" => {
                node::drain(&agent, caller, parameters::<api::Drain>(call)?.cancel != Some(true))
                    .await?
            }
            "SetAttributes" => {
                if call.parameters.is_some_and(|it| it.get().len() as u64 > MAX_SET_ATTRIBUTES.0) {
                    let why =
                        format!("at most {MAX_SET_ATTRIBUTES} of attributes can be set at once");
                    return Err(ApiError(Fault::LimitExceeded, why).into());
                }
                node::set_attributes(&agent, caller, parameters(call)?).await?
            }
            _ => return Err(service_error("MethodNotFound", "method", &call.method)),
        };
        self.client.reply("node", node, false).await
    }

    async fn list(&mut self, call: api::List, more: bool) -> Result<(), CallFailure> {
        let api::List { all, batch, user, phase, failed, since } = call;
        let (agent, client) = (&self.agent, &mut self.client);
        let (uid, failed) = (uid_of(client, user).await?, failed == Some(true));
        let filter = JobFilter { uid, phase, failed, since };
        let all = filter.wants_finished(all.unwrap_or(batch.is_some()));
        let Some(job) = batch else { return listing::list(agent, client, filter, all, more).await };
        let id = actions::resolve(agent, self.caller, &job).await?;
        list_batch(agent, client, id, filter, all, more).await
    }

    async fn submit(&mut self, call: &MethodCall<'_>) -> Result<(), CallFailure> {
        self.client.require_quota()?;
        let share = self.client.share();
        let permit = share.submitting.acquire().await;
        let reserved = self.reserved.take().filter(|(_, by)| clock::now() <= *by);
        let (parameters, reserved) =
            (call.parameters.map(ToOwned::to_owned), reserved.map(|it| it.0));
        let submitted = submit::submit(&self.agent, self.caller, parameters, reserved).await?;
        drop(permit);
        self.client.reply_with(submitted, false).await
    }

    async fn act(&mut self, call: Act, more: bool) -> Result<(), CallFailure> {
        let action = call.action().ok_or_else(|| BadField::new("signal", "it is required"))?;
        if !more && call.jobs.len() > 1 {
            return Err(CallFailure::Error(format!("{SERVICE}.ExpectedMore"), json!({})));
        }
        self.has_stopped |= stops_job(action);
        act_on_many(&self.agent, &mut self.client, self.caller, call.jobs, action).await
    }

    async fn on_job(
        &mut self,
        method: &str,
        on: api::OnJob,
        more: bool,
    ) -> Result<Record, CallFailure> {
        let agent = self.agent.clone();
        let id = actions::resolve(&agent, self.caller, &on.job).await?;
        let action = match method {
            "Suspend" => JobAction::Suspend { reclaim: on.reclaim == Some(true) },
            "Continue" => JobAction::Continue,
            "Vacate" => JobAction::Vacate,
            "Kill" => JobAction::Kill,
            "Hold" => JobAction::Hold,
            "Release" => JobAction::Release,
            "Requeue" => JobAction::Requeue,
            "Signal" => JobAction::Signal(
                on.signal.ok_or_else(|| BadField::new("signal", "it is required"))?,
            ),
            "Wait" => {
                if !self.has_stopped {
                    self.client.require_quota()?;
                }
                if more {
                    match self.client.until_hang_up(actions::wait_or_unstored(&agent, id)).await?? {
                        (unstored, true) => {
                            self.client.reply("job", self.caller.view(unstored), true).await?
                        }
                        (record, false) => return Ok(record),
                    }
                }
                return Ok(self.client.until_hang_up(actions::wait(&agent, id)).await??);
            }
            _ => return Ok(actions::show(&agent, id).await?),
        };
        let record = actions::act(&agent, self.caller, id, action).await?;
        self.has_stopped |= stops_job(action);
        match action == JobAction::Kill && on.wait != Some(false) {
            true => Ok(self.client.until_hang_up(actions::wait(&agent, id)).await??),
            false => Ok(record),
        }
    }
}
