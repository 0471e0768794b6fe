//! Who may reach what in NATS.
//!
//! Each level of trust has an account of its own, which imports only the subjects that it needs.
//! Permissions within one account would not be enough. Whoever makes a request can name any subject
//! as the address for its reply, even one of JetStream's, and so have another user write there.

use dunlin_client::settings::CLIENT;
use dunlin_protocol::subjects::*;
use dunlin_protocol::users;
use dunlin_transport::{Role, Store};
use serde_json::{Value, json};

use super::passwords::{Passwords, login_of};

const CONTROL: &str = "CONTROL";
const AGENTS: &str = "AGENTS";
const LEARNING: &str = "LEARNING";
const CLIENTS: &str = "CLIENTS";
/// The NATS servers' own account, which has no user.
pub const SYSTEM: &str = "SYSTEM";

/// The `accounts` section of a NATS server's settings.
pub fn all(passwords: &Passwords) -> Value {
    let user = |name: &str, Permissions { publish, subscribe }| {
        let permissions = json!({ "publish": publish, "subscribe": subscribe });
        json!({ "user": name, "password": passwords.of(name), "permissions": permissions })
    };
    let service = |role: Role| user(role.name(), Permissions::of_service(role));
    let client = user(CLIENT, Permissions::of_client());
    let learners = [Role::LogCollector, Role::Labeller, Role::Trainer].map(service);
    let mut accounts = json!({
        CONTROL: { "jetstream": "enabled", "users": [service(Role::Controller)] },
        AGENTS: { "users": [service(Role::Agent)] },
        LEARNING: { "jetstream": "enabled", "users": learners },
        CLIENTS: { "users": [client, service(Role::Dashboard), service(Role::Allocator), service(Role::Gateway)] },
        SYSTEM: {},
    });
    let shared = shared_subjects();
    for account in [CONTROL, AGENTS, LEARNING, CLIENTS, SYSTEM] {
        let imports = shared.iter().filter(|shared| shared.importer == account);
        let exports = shared.iter().filter(|shared| shared.exporter == account);
        accounts[account]["imports"] = imports.map(SharedSubject::as_import).collect();
        accounts[account]["exports"] = exports.map(SharedSubject::as_export).collect();
    }
    // A user's account is theirs alone, so that no other can listen to their replies. Whatever they
    // send reaches the controller under a subject that has their name.
    for name in passwords.users() {
        let token = users::to_token(name);
        let (account, subject) = (format!("USER_{token}"), format!("{FROM_USER}{token}.{PUBLIC}"));
        let requests = SharedSubject::service(CONTROL, &account, &subject).imported_as(PUBLIC);
        accounts[CONTROL]["exports"]
            .as_array_mut()
            .expect("it was just set")
            .push(requests.as_export());
        accounts[&account] = json!({
            "users": [user(&login_of(name), Permissions::of_client())],
            "imports": [requests.as_import()],
        });
    }
    accounts
}

/// The subjects that a user may send on, and those that it may listen on.
struct Permissions {
    publish: Vec<String>,
    subscribe: Vec<String>,
}

impl Permissions {
    fn of_client() -> Self {
        Self { publish: vec![PUBLIC.into()], subscribe: vec![below("_INBOX")] }
    }

    fn of_service(role: Role) -> Self {
        let mut publish = Vec::new();
        let mut subscribe = Vec::new();
        match role {
            Role::Controller => {
                publish.push(">".into());
                subscribe.push(">".into());
            }
            Role::Agent => {
                publish.extend(imported_services(AGENTS));
                publish.push(below(NOTES));
                subscribe.extend([below(ORDERS), below(NOTES)]);
            }
            Role::Dashboard => publish.extend(WATCHING.map(String::from)),
            Role::Allocator => publish.push(ALLOC_SYNC.into()),
            Role::Gateway => publish.extend(GATEWAYS_REQUESTS.map(String::from)),
            Role::LogCollector => {
                publish.extend(subjects_to_create(Store::DECISIONS));
                publish.push(DECISIONS.into());
                subscribe.push(LOG.into());
            }
            Role::Labeller => {
                publish.extend(subjects_to_create(Store::DECISIONS));
                publish.extend(subjects_to_follow(Store::DECISIONS));
                publish.extend(subjects_to_create(Store::SAMPLES));
                publish.push(SAMPLES.into());
            }
            Role::Trainer => {
                publish.extend(subjects_to_create(Store::SAMPLES));
                publish.extend(subjects_to_follow(Store::SAMPLES));
                publish.extend(imported_services(LEARNING));
                // A reply to another account goes to a subject that the server makes up.
                publish.push(below("_R_"));
                subscribe.push(TRAIN.into());
            }
        }
        subscribe.push(below(&role.inbox()));
        Self { publish, subscribe }
    }
}

/// A subject that one account exports and another imports.
struct SharedSubject {
    exporter: &'static str,
    importer: String,
    kind: ExportKind,
    subject: String,
    /// The subject's name in the importing account.
    alias: String,
}

#[derive(Clone, Copy, PartialEq)]
enum ExportKind {
    /// The importer may send requests on the subject, and get replies.
    Service,
    /// The importer may listen on the subject.
    Stream,
}

impl SharedSubject {
    fn service(exporter: &'static str, importer: &str, subject: &str) -> Self {
        let kind = ExportKind::Service;
        Self {
            exporter,
            importer: importer.into(),
            kind,
            subject: subject.into(),
            alias: subject.into(),
        }
    }

    fn stream(exporter: &'static str, importer: &'static str, subject: &str) -> Self {
        Self { kind: ExportKind::Stream, ..Self::service(exporter, importer, subject) }
    }

    fn imported_as(self, alias: &str) -> Self {
        Self { alias: alias.into(), ..self }
    }

    fn as_import(&self) -> Value {
        let source = json!({ "account": self.exporter, "subject": self.subject });
        json!({ self.kind_name(): source, "to": self.alias })
    }

    fn as_export(&self) -> Value {
        let mut export = json!({ self.kind_name(): self.subject, "accounts": [self.importer] });
        // The reply to a wait or a training request may come long after NATS would forget its route.
        if self.subject.ends_with(PUBLIC) || self.subject == TRAIN {
            export["response_threshold"] = json!("24h");
        }
        // Every server replies to the one request for their settings.
        if self.exporter == SYSTEM {
            export["response_type"] = json!("stream");
        }
        export
    }

    fn kind_name(&self) -> &'static str {
        match self.kind {
            ExportKind::Service => "service",
            ExportKind::Stream => "stream",
        }
    }
}

fn shared_subjects() -> Vec<SharedSubject> {
    let service = SharedSubject::service;
    let mut shared = vec![
        service(SYSTEM, CONTROL, "$SYS.REQ.SERVER.PING.VARZ").imported_as(SERVERS),
        service(SYSTEM, CONTROL, "$SYS.REQ.SERVER.*.RELOAD").imported_as(&format!("{RELOAD}.*")),
        service(CONTROL, CLIENTS, PUBLIC),
        service(CONTROL, AGENTS, REPORT),
        service(CONTROL, AGENTS, LEADER),
        // The controller decides which of these it carries out.
        service(CONTROL, AGENTS, &format!("{FROM_AGENT}{PUBLIC}")),
        service(CONTROL, AGENTS, &format!("{FROM_USERS_TASK}*.{PUBLIC}")),
        service(CONTROL, AGENTS, &below(OUTPUT_BLOBS)),
        SharedSubject::stream(CONTROL, AGENTS, &below(ORDERS)),
        service(LEARNING, AGENTS, LOG),
        service(CONTROL, LEARNING, MODEL_LIST),
        service(CONTROL, LEARNING, MODEL_EXPORT),
        service(CONTROL, LEARNING, MODEL_PUBLISH),
        service(CONTROL, LEARNING, &below(MODEL_BLOBS)),
        service(LEARNING, CONTROL, TRAIN),
    ];
    shared.extend(read_access(AGENTS, Store::MODELS));
    shared.extend(read_access(AGENTS, Store::VALUES));
    shared.extend(read_access(LEARNING, Store::UPLOADS));
    shared
}

/// Lets `importer` read single messages from one of the controller's stores.
fn read_access(importer: &'static str, Store { name, .. }: Store) -> [SharedSubject; 2] {
    ["DIRECT.GET", "STREAM.MSG.GET"].map(|request| {
        SharedSubject::service(CONTROL, importer, &format!("$JS.API.{request}.{name}"))
            .imported_as(&format!("{LENT_API}.{request}.{name}"))
    })
}

/// The subjects on which `account` may send requests to other accounts.
fn imported_services(account: &str) -> impl Iterator<Item = String> {
    shared_subjects()
        .into_iter()
        .filter(move |shared| shared.importer == account && shared.kind == ExportKind::Service)
        .map(|shared| shared.alias)
}

/// The subjects that a user needs in order to make sure that a store exists.
fn subjects_to_create(Store { name, .. }: Store) -> [String; 3] {
    ["INFO", "CREATE", "UPDATE"].map(|verb| format!("$JS.API.STREAM.{verb}.{name}"))
}

/// The subjects that a user needs in order to read a store as it grows.
fn subjects_to_follow(Store { name, .. }: Store) -> Vec<String> {
    let verbs = ["CREATE", "INFO", "DELETE", "MSG.NEXT"];
    let mut subjects = Vec::from(verbs.map(|verb| format!("$JS.API.CONSUMER.{verb}.{name}.>")));
    subjects.push(format!("$JS.API.CONSUMER.CREATE.{name}"));
    subjects
}

/// The wildcard for every subject that begins with `subject`.
fn below(subject: &str) -> String {
    format!("{subject}.>")
}
