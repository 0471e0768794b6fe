//! The parts of the supervisor that all launches share.

use std::rc::Rc;
use std::sync::Arc;

use super::agent::AgentLink;
use super::process::spawner::Spawner;
use super::shutdown::ShutdownSignal;
use super::values::ValueFetcher;
use super::workers::WorkerPools;

#[derive(Debug)]
pub(super) struct Context {
    pub agent: Rc<AgentLink>,
    pub spawner: Rc<Spawner>,
    pub pools: Rc<WorkerPools>,
    pub values: ValueFetcher,
    pub shutdown: ShutdownSignal,
}

impl Context {
    pub fn new(agent: AgentLink, spawner: Rc<Spawner>) -> Self {
        let agent = Rc::new(agent);
        Self {
            pools: Rc::new(WorkerPools::new(Rc::clone(&spawner))),
            values: ValueFetcher::new(Rc::clone(&agent), Arc::clone(spawner.objects())),
            shutdown: ShutdownSignal::default(),
            agent,
            spawner,
        }
    }
}
