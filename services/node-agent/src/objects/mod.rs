//! The node's objects. They are moved on threads of their own, so no transfer delays a heartbeat.

mod listener;
mod service;
mod store;

pub use self::service::ObjectService;
