//! Whether the agent is in contact with a controller.

use std::mem;

use dunlin_protocol::Time;
use dunlin_transport::{Bus, SWITCH_SERVER_AFTER};

/// Moves the agent to another NATS server whenever it has been without a controller for long.
pub struct Contact {
    has_controller: bool,
    switch_server_at: Time,
}

impl Contact {
    pub fn new(now: Time) -> Self {
        Self { has_controller: false, switch_server_at: now + SWITCH_SERVER_AFTER }
    }

    /// Returns true if contact has just been made or lost.
    pub fn update(&mut self, has_controller: bool, now: Time) -> bool {
        if has_controller {
            self.switch_server_at = now + SWITCH_SERVER_AFTER;
        }
        mem::replace(&mut self.has_controller, has_controller) != has_controller
    }

    pub async fn switch_server_if_due(&mut self, bus: &Bus, now: Time) {
        if now > self.switch_server_at {
            bus.try_another_server().await;
            self.switch_server_at = now + SWITCH_SERVER_AFTER;
        }
    }
}
