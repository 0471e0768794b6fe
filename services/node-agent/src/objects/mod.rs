//! The node's objects. They are moved on threads of their own, so no transfer delays a heartbeat.

mod listener;
pub mod relay;
mod service;
mod store;

pub use self::service::ObjectService;
pub use self::store::Store;
