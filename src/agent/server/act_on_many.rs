//! `Act`: one action for many jobs, each of which gets its order without waiting for another.

use std::collections::HashSet;
use std::rc::Rc;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_local;

use super::actions::{act, resolve};
use super::connection::{CallFailure, VarlinkConnection};
use super::records::last_record;
use crate::agent::access::Caller;
use crate::agent::api::act::ActResult;
use crate::agent::api::{ApiError, ApiResult, Fault, MAX_BATCH};
use crate::agent::handle::AgentHandle;
use crate::agent::jobs::ActiveJob;
use crate::agent::main_loop::Agent;
use crate::job::{JobAction, JobId};

/// How many jobs get their orders together. They share turns of the loop and commits, and delay
/// other clients by a few milliseconds.
const JOBS_PER_TURN: usize = 32;

/// What came of each order, by its job's place in the call.
struct Answers {
    sender: UnboundedSender<(usize, ApiResult<()>)>,
    receiver: UnboundedReceiver<(usize, ApiResult<()>)>,
    known: Vec<Option<Result<(), Rc<ApiError>>>>,
    /// Jobs that are refused for the same reason share it.
    refusals: HashSet<Rc<ApiError>>,
}

impl Answers {
    fn new(count: usize) -> Self {
        let (sender, receiver) = unbounded_channel();
        Self { sender, receiver, known: vec![None; count], refusals: HashSet::new() }
    }

    fn add(&mut self, (index, answer): (usize, ApiResult<()>)) {
        self.known[index] = Some(answer.map_err(|error| {
            let error = self.refusals.get(&error).cloned().unwrap_or_else(|| Rc::new(error));
            self.refusals.insert(error.clone());
            error
        }));
    }

    fn take_in(&mut self) {
        while let Ok(answer) = self.receiver.try_recv() {
            self.add(answer);
        }
    }

    async fn of(&mut self, index: usize) -> ApiResult<()> {
        loop {
            if let Some(answer) = self.known[index].take() {
                return answer.map_err(Rc::unwrap_or_clone);
            }
            if let Some(answer) = self.receiver.recv().await {
                self.add(answer);
            }
        }
    }
}

/// Replies once for each job, in order.
pub async fn act_on_many(
    agent: &AgentHandle,
    client: &mut VarlinkConnection,
    caller: Caller,
    ids: Vec<JobId>,
    action: JobAction,
) -> Result<(), CallFailure> {
    if !(1..=MAX_BATCH).contains(&ids.len()) {
        let why = format!("a call acts on 1 to {MAX_BATCH} jobs, not {}", ids.len());
        return Err(ApiError(Fault::LimitExceeded, why).into());
    }
    // Only active jobs get a task. The others need no order, and are read from the history one at
    // a time. No record is held until its turn, as the client may read nothing.
    let (mut answers, mut begun) = (Answers::new(ids.len()), HashSet::new());
    let mut changes = Vec::with_capacity(ids.len());
    for slice in ids.chunks(JOBS_PER_TURN) {
        let firsts = Vec::from_iter(slice.iter().map(|id| begun.insert(*id).then_some(*id)));
        let subscribe = move |agent: &mut Agent| {
            let subscribe = |id| agent.jobs().get(id).map(ActiveJob::subscribe);
            Vec::from_iter(firsts.into_iter().map(|id| id.and_then(subscribe)))
        };
        for (&id, subscribed) in slice.iter().zip(agent.with(subscribe).await) {
            if subscribed.is_some() {
                let (agent, sender, index) = (agent.clone(), answers.sender.clone(), changes.len());
                spawn_local(async move {
                    // The order is carried out even if the client has left.
                    drop(sender.send((index, act(&agent, caller, id, action).await.map(drop))));
                });
            }
            changes.push(subscribed);
        }
        client.take_turn().await;
        answers.take_in();
    }
    drop(begun);
    for (index, (id, changes)) in ids.iter().zip(changes).enumerate() {
        let result = match changes {
            Some(changes) => match answers.of(index).await {
                Ok(()) => last_record(agent, *id, Some(changes)).await,
                Err(error) => Err(error),
            },
            None => match resolve(agent, caller, &id.to_string()).await {
                Ok(id) => act(agent, caller, id, action).await,
                Err(error) => Err(error),
            },
        };
        let result = result.map(|record| caller.view(record));
        client.reply("result", ActResult::from(result), index + 1 < ids.len()).await?;
        if index % JOBS_PER_TURN == 0 {
            client.take_turn().await;
        }
    }
    Ok(())
}
