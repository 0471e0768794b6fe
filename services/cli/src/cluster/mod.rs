//! The commands that set up, run and steer a cluster.

pub mod dev;
pub mod doctor;
pub mod groups;
pub mod init;
pub mod inspect;
pub mod models;
pub mod pools;
pub mod services;
pub mod setup;
pub mod tools;

mod children;
