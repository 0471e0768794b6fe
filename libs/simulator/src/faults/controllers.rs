//! The simulated controllers. The one that took over last is in charge, and a deposed one runs on
//! until the journal refuses it.

use std::mem;
use std::time::Duration;

use dunlin_backlog::Settings;
use dunlin_policy::Seed;
use dunlin_protocol::Time;
use rand::RngExt;

use super::environment::Environment;
use super::event::{ControllerEffect, ControllerEvent, Delivery, FaultEvent};
use super::ids::{Caller, ControllerId};
use super::journal::Journal;
use super::judge::Judge;
use super::plan::ProcessFault;
use crate::controller::Controller;

/// Finished calls and jobs are kept so briefly that some expire in every run.
const KEEP_CALLS: Duration = Duration::from_secs(3);
const KEEP_JOBS: Duration = Duration::from_secs(40);
/// How long a standby waits for a silent controller before it takes over.
const STANDBY_TIMEOUT: Duration = Duration::from_secs(2);
/// A controller's clock counts from 1970. This is what a correct one reads when the run starts.
const START_DATE: Duration = Duration::from_secs(1 << 30);
/// A clock step makes the next controller's date wrong by this many times the size of the step.
const DATE_ERROR_FACTOR: u32 = 30;

pub(super) struct Controllers {
    seed: Seed,
    /// Every controller that has taken charge, by its id. One that has exited is `None`.
    processes: Vec<Option<ControllerProcess>>,
    /// How far ahead or behind the date will be on the next controller to take over.
    next_date_error: Duration,
}

struct ControllerProcess {
    controller: Controller<Caller>,
    paused_until: Time,
    /// The controller cannot reach the journal before this time.
    partitioned_until: Time,
}

impl Controllers {
    pub fn new(seed: Seed) -> Self {
        Self { seed, processes: Vec::new(), next_date_error: Duration::ZERO }
    }

    pub fn running(&self) -> impl Iterator<Item = ControllerId> {
        (0..self.processes.len()).filter(|&id| self.processes[id].is_some()).map(ControllerId)
    }

    /// The controller in charge, unless it has exited and has no successor yet.
    pub fn in_charge(&self) -> Option<&Controller<Caller>> {
        Some(&self.processes.last()?.as_ref()?.controller)
    }

    pub fn is_in_charge(&self, id: ControllerId) -> bool {
        id.0 + 1 == self.processes.len()
    }

    /// The time from which a controller can reach the journal, or `None` if it has exited.
    pub fn partitioned_until(&self, id: ControllerId) -> Option<Time> {
        Some(self.processes[id.0].as_ref()?.partitioned_until)
    }

    /// Starts a new controller from what the journal holds, and puts it in charge.
    pub fn take_over(&mut self, journal: &mut Journal, env: &mut Environment) -> ControllerId {
        let id = ControllerId(self.processes.len());
        let error = mem::take(&mut self.next_date_error);
        let clock_lead = if env.random.random() { START_DATE + error } else { START_DATE - error };
        let ledger = journal.take_over(id, env.now() + clock_lead);
        let settings =
            Settings { keep_calls: KEEP_CALLS, keep_jobs: KEEP_JOBS, ..Settings::default() };
        let mut controller =
            Controller::new(ledger, journal.extent(), settings, self.seed, env.now(), clock_lead);
        controller.expect_tick(env.now());
        self.processes.push(Some(ControllerProcess {
            controller,
            paused_until: Time::ZERO,
            partitioned_until: Time::ZERO,
        }));
        id
    }

    pub fn exit(&mut self, id: ControllerId) {
        self.processes[id.0] = None;
    }

    /// Has each controller that is running now hear at `time` that it had been cut off from NATS.
    pub fn reconnect_at(&self, time: Time, env: &mut Environment) {
        for to in self.running() {
            let delivery = Delivery { to, event: ControllerEvent::Reconnected, sent_at: time };
            env.at(time, FaultEvent::AtController(delivery));
        }
    }

    /// Applies a fault to the controller in charge, and schedules the takeover that it leads to.
    pub fn inject(&mut self, fault: ProcessFault, judge: &mut Judge, env: &mut Environment) {
        let now = env.now();
        let Some(slot) = self.processes.last_mut() else { return };
        let Some(process) = slot else { return };
        match fault {
            ProcessFault::Crash(downtime) | ProcessFault::Stop(downtime) => {
                *slot = None;
                judge.on_listening(None, now);
                env.after(downtime / 2, FaultEvent::Takeover);
            }
            ProcessFault::Pause(duration) => {
                process.paused_until = process.paused_until.max(now + duration);
                if duration > STANDBY_TIMEOUT {
                    judge.on_listening(Some(process.paused_until), now);
                    let has_standby = env.random.random();
                    if has_standby {
                        env.after(STANDBY_TIMEOUT, FaultEvent::Takeover);
                    }
                }
            }
            ProcessFault::Partition(duration) => {
                process.partitioned_until = now + duration;
                env.after(duration.min(STANDBY_TIMEOUT) / 2, FaultEvent::Takeover);
                self.reconnect_at(now + duration, env);
            }
            ProcessFault::ClockStep(step) => self.next_date_error = DATE_ERROR_FACTOR * step,
        }
    }

    /// Hands an event to a controller, and returns the effects. A paused controller gets the event
    /// when it resumes, and one that has exited never does.
    pub fn deliver(
        &mut self,
        delivery: Delivery,
        judge: &mut Judge,
        env: &mut Environment,
    ) -> Vec<ControllerEffect> {
        let now = env.now();
        let is_in_charge = self.is_in_charge(delivery.to);
        let Some(process) = &mut self.processes[delivery.to.0] else { return Vec::new() };
        if now < process.paused_until {
            env.at(process.paused_until, FaultEvent::AtController(delivery));
            return Vec::new();
        }

        let Delivery { to, event, sent_at } = delivery;
        match &event {
            ControllerEvent::Tick if !process.controller.alarm_rings(now) => return Vec::new(),
            ControllerEvent::Report(report) if is_in_charge && report.heartbeat.is_some() => {
                judge.on_heartbeat(report.node, sent_at, now);
                report
                    .heartbeat
                    .iter()
                    .flat_map(|it| &it.unstored)
                    .for_each(|_| judge.on_job_given());
            }
            _ => {}
        }
        let mut effects = Vec::new();
        process.controller.handle(now, event, &mut effects);
        if let Some(time) = process.controller.reset_alarm(now) {
            let tick = Delivery { to, event: ControllerEvent::Tick, sent_at: now };
            env.at(time, FaultEvent::AtController(tick));
        }
        effects
    }
}
