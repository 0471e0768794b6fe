//! The limits that users can meet. `docs/limits.md` says what happens when each is exceeded.

/// Tasks in one job.
pub const TASKS_PER_JOB: u32 = 100_000_000;
/// Lines, rows or calls in one job. Each takes memory in the controller.
pub const LISTED_TASKS: usize = 20_000_000;
/// Bytes in one submission, its lines included.
pub const SUBMISSION_BYTES: usize = 128 << 20;
/// Bytes in a command's arguments, environment and folder together.
pub const COMMAND_BYTES: usize = 128 << 10;
/// Tasks in one graph.
pub const GRAPH_TASKS: usize = 1_000_000;
/// Different sets of resources that the tasks of one graph or sweep ask for.
pub const GRAPH_SHAPES: usize = 1024;
/// Jobs that one job waits for.
pub const AFTER_JOBS: usize = 10_000;
/// Tasks in a sweep whose tasks each have files or resources of their own.
pub const SEND_EACH_TASKS: u32 = 1_000_000;
/// Files that are sent to one task.
pub const SEND_FILES: usize = 1000;
/// Labels and counted resources of one task or one node.
pub const NAMED_RESOURCES: usize = 64;
/// Bytes that one task's lists of files, or of parts and references, may take in a message.
pub const TASK_BYTES: usize = 640 << 10;
/// Objects or tasks that one request about objects may name.
pub const OBJECTS_PER_REQUEST: usize = 8192;
/// Groups that have a weight or a cap.
pub const GROUPS: usize = 1024;
/// Bytes at the end of standard error that always travel inside the result.
pub const STDERR_TAIL_BYTES: usize = 1024;
/// Bytes in one input line or row.
pub const LINE_BYTES: usize = 32 << 10;
/// Bytes of a call's function or arguments that can travel with the call. Anything larger must be
/// uploaded.
pub const INLINE_VALUE_BYTES: usize = 64 << 10;
/// Bytes in an upload, or in one frame of the worker protocol. An object has no such limit.
pub const VALUE_BYTES: u64 = OUTPUT_BYTES;
/// Tasks in a job that is resumed, and in the job that resumes it.
pub const RESUMED_TASKS: u32 = 1_000_000;
/// Tasks that one retry may name.
pub const NAMED_TASKS: usize = 10_000;
/// Schedules, and bytes in the job of each.
pub const SCHEDULES: usize = 256;
pub const SCHEDULED_JOB_BYTES: usize = 128 << 10;
/// Bytes that one request puts in an actor's pipe.
pub const PIPE_BYTES: usize = 128 << 10;
/// Nodes that one task may ask for, and tasks in a job that has such tasks.
pub const NODES_PER_TASK: u16 = 1000;
pub const GANG_TASKS: u32 = 1_000_000;
/// The longest that a task may be given to save its state.
pub const GRACE: std::time::Duration = std::time::Duration::from_hours(1);
/// Sources of allocations, and nodes that each may have.
pub const SOURCES: usize = 32;
pub const NODES_PER_SOURCE: u32 = 4096;
/// Other sites, and tasks in one part that is forwarded to a site.
pub const SITES: usize = 32;
pub const PART_TASKS: u32 = 8192;
/// The longest lease that a site may be given.
pub const LEASE: std::time::Duration = std::time::Duration::from_hours(12);
/// Pools that have names.
pub const POOLS: usize = 256;
/// Bytes in a key, kind, group or node name.
pub const NAME_BYTES: usize = 256;
/// CPUs that one task may ask for, or one node offer.
pub const CPUS: f64 = 65_536.0;
/// Bytes kept of each of a task's two output streams.
pub const OUTPUT_BYTES: u64 = 256 << 20;
/// Output up to this size travels inside the result, and needs no write of its own.
pub const OUTPUT_INLINE_BYTES: usize = 16 << 10;
/// Output up to this size is included in replies that describe a task.
pub const OUTPUT_REPLY_BYTES: u64 = 64 << 10;
/// Bytes in a model file.
pub const MODEL_BYTES: usize = 8 << 20;
/// The size of the pieces in which anything large is sent and stored. Each piece costs a synced
/// write.
pub const CHUNK_BYTES: usize = 768 << 10;
/// Bytes of data in one reply that may be JSON. Even when they are escaped, the reply stays under
/// NATS's default payload limit of 1 MiB.
pub const PAGE_BYTES: usize = 128 << 10;
/// The tasks that one `dunlin.withdraw` request may name.
pub const WITHDRAWN_TASKS: u32 = 1 << 16;
