//! A node's capacity, and how much of it is free.

use std::ops::Deref;
use std::sync::Arc;

use dunlin_protocol::message::Probe;
use dunlin_protocol::{GPUS, Resources, RunId, Template};

use crate::task::OwnedTask;

/// The only thing that changes what is free. It never gives out more than the node has.
#[derive(Debug)]
pub(crate) struct Allocator {
    capacity: Resources,
    free: Resources,
    /// The thousandths of CPUs that calls have taken back after lending them, but that `free` has not
    /// yet had to give.
    owed_millicpus: u64,
    gpus: Vec<Gpu>,
}

#[derive(Debug)]
struct Gpu {
    name: String,
    /// The first run of the launch that is using it.
    launch: Option<RunId>,
}

/// Something that can hold room: a guarded task, a probe that has an offer, or a launch's template.
pub(crate) trait Holder {
    fn needs(&self) -> &Resources;
}

/// A holder together with its room. Only [`Allocator::release`] unwraps it, so the room is freed
/// once, and by exactly the amount that was taken.
#[derive(Debug)]
#[must_use = "the room stays taken until this is released"]
pub(crate) struct Allocated<T>(T);

impl Allocator {
    pub fn new(capacity: Resources, gpu_names: &[String]) -> Self {
        let gpus = gpu_names.iter().map(|name| Gpu { name: name.clone(), launch: None });
        Self { free: capacity.clone(), capacity, owed_millicpus: 0, gpus: gpus.collect() }
    }

    pub fn capacity(&self) -> &Resources {
        &self.capacity
    }

    pub fn free(&self) -> &Resources {
        &self.free
    }

    pub fn has_room_for(&self, needs: &Resources) -> bool {
        needs.fits_in(&self.free)
    }

    /// Panics unless the caller has made sure that there is room.
    pub fn allocate<T: Holder>(&mut self, holder: T) -> Allocated<T> {
        let needs = holder.needs();
        assert!(self.has_room_for(needs), "a request for {needs} would overfill the node");
        self.free -= needs;
        Allocated(holder)
    }

    pub fn release<T: Holder>(&mut self, Allocated(holder): Allocated<T>) -> T {
        self.free += holder.needs();
        holder
    }

    /// Frees the CPUs of a call that waits for other calls. It keeps the rest of its room.
    pub fn lend(&mut self, needs: &Resources) {
        self.free.millicpus += needs.millicpus;
        self.collect_debt();
    }

    /// The call goes on at once. If its CPUs are in use, no task starts until as many have come free.
    pub fn take_back(&mut self, needs: &Resources) {
        self.owed_millicpus += needs.millicpus;
        self.collect_debt();
    }

    /// Whether calls have taken back CPUs that other tasks still use or hold.
    pub fn is_in_debt(&self) -> bool {
        self.owed_millicpus > self.free.millicpus
    }

    /// Must be called before the free room is shared out.
    pub fn collect_debt(&mut self) {
        let paid = self.owed_millicpus.min(self.free.millicpus);
        self.owed_millicpus -= paid;
        self.free.millicpus -= paid;
    }

    /// Chooses the devices for a launch, and returns their names with commas between them. Returns
    /// `None` on a node that has no GPUs.
    pub fn assign_gpus(&mut self, needs: &Resources, launch: RunId) -> Option<String> {
        if self.gpus.is_empty() {
            return None;
        }
        let idle = self.gpus.iter_mut().filter(|gpu| gpu.launch.is_none());
        let mut names = Vec::new();
        for gpu in idle.take(needs.amount_of(GPUS) as usize) {
            gpu.launch = Some(launch);
            names.push(gpu.name.as_str());
        }
        Some(names.join(","))
    }

    pub fn release_gpus(&mut self, launch: RunId) {
        for gpu in &mut self.gpus {
            if gpu.launch == Some(launch) {
                gpu.launch = None;
            }
        }
    }
}

impl<T> Deref for Allocated<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl Holder for OwnedTask {
    fn needs(&self) -> &Resources {
        OwnedTask::needs(self)
    }
}

impl Holder for Probe {
    fn needs(&self) -> &Resources {
        &self.needs
    }
}

impl Holder for Arc<Template> {
    fn needs(&self) -> &Resources {
        &self.needs
    }
}
