//! What a supervisor does for one launch: it gets each run's inputs, and runs them in turn.

use std::time::Duration;

use dunlin_backlog::{Query, Reply, Request, complete_product};
use dunlin_node::Event as NodeEvent;
use dunlin_protocol::api::{GetProducts, JobRef, Product};
use dunlin_protocol::{
    Body, Command, Ending, JobId, Launch, NodeId, ObjectId, Run, TaskId, Template, Time, Timing,
    Value,
};
use rand::RngExt;

use super::answer_log::AnswerLog;
use super::client;
use super::context::Context;
use crate::faults::ids::OperationId;
use crate::faults::judge::MEMBER_MISSED;
use crate::faults::plan::{CallsPlan, JobPlan, TaskBehaviour};
use crate::faults::world::{RESTART_TIME, World};

/// The share of runs that take longer than the others of their job, and by how much.
const STRAGGLER_RATE: f64 = 0.02;
const STRAGGLER_DELAY: Duration = Duration::from_millis(300);
/// How many times a gang's leader talks to its members.
const GANG_STEPS: u32 = 10;

/// One run, from when its turn comes.
struct Turn<'a> {
    context: &'a Context,
    node: NodeId,
    template: &'a Template,
    run: &'a Run,
    operation: OperationId,
    behaviour: TaskBehaviour,
    /// After this time, a run may start only while its node is in contact with a controller.
    start_deadline: Time,
    /// The run before this one in the launch, and its value if it gave one.
    previous: Option<(TaskId, Option<Value>)>,
}

/// A value that a run takes, and the task that an ending should name if the value is lost.
struct Input {
    value: Value,
    producer: Option<TaskId>,
}

pub(super) async fn run(context: Context, node: NodeId, launch: Launch) {
    let (template, runs) = (&launch.template, Vec::from_iter(launch.runs()));
    // A member does nothing by itself, and stays until it is stopped.
    if runs[0].task.as_member().is_some() {
        return;
    }
    let operation = OperationId::of(template);
    let behaviour = context.with(|world| world.clients.job_plan(operation).behaviour);
    let start_deadline = context.now() + Timing::TURN;
    let mut previous = None;
    let are_inline = runs.iter().all(|run| matches!(run.input.value, Some(Value::Inline(_))));
    let is_used = matches!(template.body, Body::Call(_)) && are_inline && runs.len() > 1;
    let mut log = AnswerLog::new(node, is_used);
    for run in &runs {
        let mut product = None;
        if context.with(|world| world.agents.supervisor(node).is_some_and(|it| it.begin(run.id))) {
            let (context, template) = (&context, &**template);
            let turn = Turn {
                context,
                node,
                template,
                run,
                operation,
                behaviour,
                start_deadline,
                previous,
            };
            let ending = turn.take().await.unwrap_or_else(|ending| ending);
            context.with(|world| {
                if let Some(exit) = world.end_run_quietly(node, run.id, ending) {
                    product = exit.product();
                    log.add(run.id, exit, world);
                }
            });
        }
        previous = Some((run.task, product));
    }
    context.with(|world| log.report(world));
}

impl Turn<'_> {
    /// Returns how the run ends, as an error if it does not get as far as running.
    async fn take(&self) -> Result<Ending, Ending> {
        let Self { context, node, run, behaviour, .. } = *self;
        if context.with(|world| world.env.random.random_bool(behaviour.unstartable_rate)) {
            return Err(Ending::Unstartable("the scratch disk is full".into()));
        }
        context.with(|World { judge, clients, env, .. }| {
            judge.on_start(node, run, clients.job_plan(self.operation), env.now());
        });
        let inputs = match &self.template.body {
            Body::Call(_) => self.arguments().await?,
            Body::Command(command) => self.files(command).await?,
        };
        self.obtain(&inputs).await?;
        context.with(|world| self.check_start(inputs, world))?;

        if behaviour.kills_its_node {
            context.with(|world| world.restart_agent(node, RESTART_TIME));
            return Err(Ending::Stopped);
        }
        if let Some(calls) = behaviour.children {
            self.call_children(calls).await;
        }
        if self.template.is_gang() {
            self.lead().await?;
        } else {
            let straggles = context.with(|world| world.env.random.random_bool(STRAGGLER_RATE));
            context.sleep(behaviour.run_time + STRAGGLER_DELAY * straggles.into()).await;
        }
        let fails = context.with(|world| world.env.random.random_bool(behaviour.failure_rate));
        if fails && self.template.is_gang() {
            context.with(|world| world.judge.on_gang_failed(node, run.id));
        }
        Ok(Ending::Exited(fails.into()))
    }

    /// Like mpirun, a gang's leader fails as soon as it misses a member.
    async fn lead(&self) -> Result<(), Ending> {
        let Self { context, node, run, .. } = *self;
        let is_whole = |world: &mut World| {
            world.agents.members_of(run) == usize::from(self.template.further_nodes)
        };
        context.with(|world| {
            let is_whole = is_whole(world);
            world.judge.on_gang_started(run.task, is_whole);
        });
        for _ in 0..GANG_STEPS {
            context.sleep(self.behaviour.run_time / GANG_STEPS).await;
            if !context.with(is_whole) {
                context.with(|world| world.judge.on_gang_broken(node, run.id));
                return Err(MEMBER_MISSED);
            }
        }
        Ok(())
    }

    /// A call that takes the value of the run before it is returned if that run gave none.
    async fn arguments(&self) -> Result<Vec<Input>, Ending> {
        let mut inputs = Vec::new();
        for part in self.run.input.value.iter().flat_map(Value::parts) {
            let value = match (part, &self.previous) {
                (Value::Result(task), Some((previous, value))) if task == previous => {
                    value.clone().ok_or(Ending::Returned)?
                }
                (Value::Result(task), _) => {
                    self.value_of(*task).await.ok_or(Ending::InputLost(None))?
                }
                _ => part.clone(),
            };
            inputs.push(Input { value, producer: None });
        }
        Ok(inputs)
    }

    async fn files(&self, command: &Command) -> Result<Vec<Input>, Ending> {
        let given = |value| Input { value, producer: None };
        let mut inputs: Vec<_> = command.files().map(|(_, value)| given(value.clone())).collect();
        for input in &command.inputs {
            let producer = Some(input.task);
            let value = match &input.archive {
                Some(archive) => archive.clone(),
                None => self.value_of(input.task).await.ok_or(Ending::InputLost(producer))?,
            };
            inputs.push(Input { value, producer });
        }
        for job in &command.inputs_from {
            let archives = self.products(*job, Product::Files, None).await;
            let expired = || Ending::Unstartable("the job is no longer kept".into());
            inputs.extend(archives.ok_or_else(expired)?.into_iter().map(given));
        }
        Ok(inputs)
    }

    async fn value_of(&self, task: TaskId) -> Option<Value> {
        self.products(task.job, Product::Value, Some(vec![task.ordinal])).await?.pop()
    }

    /// Returns `None` if the job has expired.
    async fn products(
        &self,
        job: JobId,
        product: Product,
        places: Option<Vec<u32>>,
    ) -> Option<Vec<Value>> {
        let query = Query::Products(GetProducts { job: JobRef(job), product, places, from: 0 });
        loop {
            let reply = self.context.request(|| Request::Query(query.clone())).await;
            let Ok(Reply::Products(page)) = reply else { return None };
            if let Some(results) = self.context.read_results(page.tasks.iter().map(|it| it.1)) {
                let values = page.tasks.into_iter().zip(results).filter_map(|((task, _), it)| {
                    complete_product(task, product, &it.exit)?.value()
                });
                return Some(values.collect());
            }
        }
    }

    /// Waits until each object among the inputs has reached the node's folder.
    async fn obtain(&self, inputs: &[Input]) -> Result<(), Ending> {
        let Self { context, node, .. } = *self;
        for Input { value, producer } in inputs {
            let Value::Object(object) = *value else { continue };
            if context.with(|world| self.is_here(object, world)) {
                continue;
            }
            context.with(|it| it.agents.fetch(node, object, Some(context.id), &mut it.env));
            let has_arrived = context.until(|world| {
                let folder = world.agents.folder(node)?;
                if !folder.is_arriving(object) {
                    return Some(folder.contains(object));
                }
                // Another launch may have begun a new fetch since the one that woke this one.
                folder.await_arrival(object, Some(context.id));
                None
            });
            if !has_arrived.await {
                return Err(Ending::InputLost(*producer));
            }
        }
        Ok(())
    }

    /// Makes the supervisor's last checks, and shows the judge what the run is given.
    fn check_start(&self, inputs: Vec<Input>, world: &mut World) -> Result<(), Ending> {
        let Self { node, run, .. } = *self;
        let now = world.env.now();
        if !world.agents.supervisor(node).is_some_and(|supervisor| supervisor.is_wanted(run.id))
            || (now > self.start_deadline && !world.agents.has_controller(node, now))
        {
            return Err(Ending::Returned);
        }
        let values: Vec<_> = inputs.into_iter().map(|input| input.value).collect();
        if let Some(gone) =
            values.iter().flat_map(Value::objects).find(|it| !self.is_here(*it, world))
        {
            // A node cannot know of an object that the supervisor had to ask the controller for.
            let named = self.template.body.values().chain(&run.input.value);
            let is_named = named.flat_map(Value::objects).any(|object| object == gone);
            assert!(!is_named, "{gone} was dropped before {} began", run.task);
            return Err(Ending::Unstartable("an input has been dropped".into()));
        }
        world.judge.on_running(node, run, &values);
        Ok(())
    }

    /// Submits calls on behalf of this one, and lends its CPUs while it waits for them.
    async fn call_children(&self, calls: CallsPlan) {
        let Self { context, node, run, .. } = *self;
        let argument = Value::from(run.task.to_string());
        let plan = |id| JobPlan::transient(id, calls, argument, Some(run.task));
        context.with(|world| {
            world.judge.on_lending();
            world.tell_soon(node, NodeEvent::Lending(run.id, true));
        });
        if let Some(job) = client::submit(context, plan, None).await {
            client::await_end(context, job).await;
        }
        context.with(|world| world.tell_soon(node, NodeEvent::Lending(run.id, false)));
    }

    fn is_here(&self, object: ObjectId, world: &mut World) -> bool {
        world.agents.folder(self.node).is_some_and(|folder| folder.contains(object))
    }
}
