//! Reads the calls of one client, and hands each to the code for its method.

use std::ops::Range;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::connection::{CallFailure, MethodCall, VarlinkConnection, brief};
use super::{actions, listing, node, submit};
use crate::agent::access::Caller;
use crate::agent::api::{self, DESCRIPTION, INTERFACE};
use crate::agent::handle::AgentHandle;
use crate::agent::intake::check_count;
use crate::job::{JobAction, JobId, JobSpec, Moment, OsText, Record, Span, Submission};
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
/// How long reserved ids are good for. Older ids start first, so none may be saved up.
const RESERVATION: Span = Span::from_secs(30);

fn service_error(name: &str, field: &str, value: impl ToString) -> CallFailure {
    CallFailure::Error(format!("{SERVICE}.{name}"), json!({field: brief(value)}))
}

fn invalid(why: impl ToString) -> CallFailure {
    service_error("InvalidParameter", "parameter", why)
}

fn parameters<'a, T: Deserialize<'a>>(call: &MethodCall<'a>) -> Result<T, CallFailure> {
    serde_json::from_str(call.parameters.map_or("{}", |raw| raw.get())).map_err(invalid)
}

/// A null counts as left out. A field that we do not know is refused, as it may be a misspelt limit.
fn submission(mut fields: Map<String, Value>) -> Result<Submission, CallFailure> {
    fields.retain(|_, value| !value.is_null());
    let environment =
        fields.remove("environment").map(Vec::deserialize).transpose().map_err(invalid)?;
    let spec = JobSpec::deserialize(Value::Object(fields)).map_err(invalid)?;
    Ok(Submission { spec, environment: environment.unwrap_or_default() })
}

pub struct Session {
    agent: AgentHandle,
    caller: Caller,
    client: VarlinkConnection,
    /// The ids from `Reserve` for the next `Submit`, and until when they are good.
    reserved: Option<(Range<u64>, Moment)>,
}

impl Session {
    pub fn new(agent: AgentHandle, caller: Caller, client: VarlinkConnection) -> Self {
        Self { agent, caller, client, reserved: None }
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
                let (version, interfaces) = (env!("CARGO_PKG_VERSION"), [INTERFACE, SERVICE]);
                let info = json!({"vendor": "jobpen", "product": "jobpen agent", "version": version, "url": "man:jobpen(1)", "interfaces": interfaces});
                self.client.reply_with(info, false).await
            }
            Some((SERVICE, "GetInterfaceDescription")) => {
                match parameters::<Value>(call)?["interface"].as_str() {
                    Some(INTERFACE) => self.client.reply("description", DESCRIPTION, false).await,
                    Some(SERVICE) => {
                        self.client.reply("description", SERVICE_DESCRIPTION, false).await
                    }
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
                let permit = share.submitting.acquire().await;
                let numbers =
                    submit::reserve(&agent, caller, parameters::<api::Reserve>(call)?.count)
                        .await?;
                drop(permit);
                let first = JobId::Agent(numbers.start);
                self.reserved = Some((numbers, clock::now() + RESERVATION));
                return self.client.reply("first_id", first, false).await;
            }
            "List" => {
                return listing::list(
                    &agent,
                    &mut self.client,
                    parameters::<api::List>(call)?.all == Some(true),
                    more,
                )
                .await;
            }
            "Events" => {
                let api::Events { job, follow } = parameters(call)?;
                let follow = more && follow != Some(false);
                return match job {
                    Some(job) => {
                        listing::events_of(
                            &agent,
                            &mut self.client,
                            actions::resolve(&agent, caller, &job).await?,
                            follow,
                        )
                        .await
                    }
                    None => listing::all_events(&agent, &mut self.client, follow).await,
                };
            }
            "Show" | "Wait" | "Suspend" | "Continue" | "Vacate" | "Kill" | "Signal" => {
                let record = self.on_job(method, parameters(call)?).await?;
                return self.client.reply("job", record, false).await;
            }
            "Node" => {
                // Sensing is slow, so a user's calls do it one at a time.
                let _turn = share.turn.lock().await;
                node::node(&agent).await
            }
            "Drain" => {
                node::drain(&agent, caller, parameters::<api::Drain>(call)?.cancel != Some(true))
                    .await?
            }
            "SetAttributes" => node::set_attributes(&agent, caller, parameters(call)?).await?,
            _ => return Err(service_error("MethodNotFound", "method", &call.method)),
        };
        self.client.reply("node", node, false).await
    }

    async fn submit(&mut self, call: &MethodCall<'_>) -> Result<(), CallFailure> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Submit<'a> {
            #[serde(borrow)]
            jobs: Vec<&'a serde_json::value::RawValue>,
            environment: Option<Vec<OsText>>,
            first_id: Option<JobId>,
        }
        let share = self.client.share();
        let permit = share.submitting.acquire().await;
        let Submit { jobs, environment, first_id } = parameters(call)?;
        check_count(jobs.len())?;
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
        let ids = submit::submit(
            &self.agent,
            self.caller,
            jobs,
            environment.unwrap_or_default(),
            reserved,
        )
        .await?;
        drop(permit);
        self.client.reply("ids", ids, false).await
    }

    async fn on_job(&mut self, method: &str, on: api::OnJob) -> Result<Record, CallFailure> {
        let agent = self.agent.clone();
        let id = actions::resolve(&agent, self.caller, &on.job).await?;
        let action = match method {
            "Suspend" => JobAction::Suspend { reclaim: on.reclaim == Some(true) },
            "Continue" => JobAction::Continue,
            "Vacate" => JobAction::Vacate,
            "Kill" => JobAction::Kill,
            "Signal" => JobAction::Signal(on.signal.ok_or_else(|| invalid("signal"))?),
            "Wait" => return Ok(self.client.until_hang_up(actions::wait(&agent, id)).await??),
            _ => return Ok(actions::show(&agent, id).await?),
        };
        let record = actions::act(&agent, self.caller, id, action).await?;
        match action == JobAction::Kill && on.wait != Some(false) {
            true => Ok(self.client.until_hang_up(actions::wait(&agent, id)).await??),
            false => Ok(record),
        }
    }
}
