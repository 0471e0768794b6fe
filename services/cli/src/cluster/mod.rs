//! The commands that set up, run and steer a cluster.

pub mod allocations;
pub mod dev;
pub mod doctor;
pub mod groups;
pub mod init;
pub mod models;
pub mod nodes;
pub mod policy;
pub mod pools;
pub mod serve;
pub mod services;
pub mod setup;
pub mod sites;
pub mod tools;
pub mod users;

mod apt;
mod children;
mod disk;
mod head;
