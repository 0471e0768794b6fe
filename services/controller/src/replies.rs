//! Sending the backlog's replies, after completing those that need something from JetStream.

use dunlin_backlog::Reply;
use dunlin_protocol::api::{ApiError, Done, Setup};
use dunlin_protocol::sites::Packed;
use dunlin_transport::blobs::Blobs;
use dunlin_transport::{Bus, Store};
use serde::Serialize;

use crate::background::Background;
use crate::caller::Caller;
use crate::durable::DurableStore;
use crate::reading::ResultReader;
use crate::{collecting, models, servers};

#[derive(Debug)]
pub struct Replier {
    bus: Bus,
    reader: ResultReader,
    models: Blobs,
    durable: DurableStore,
}

impl Replier {
    pub async fn new(bus: Bus, reader: ResultReader, durable: DurableStore) -> Self {
        Self { models: Blobs::new(&bus, Store::MODELS).await, bus, reader, durable }
    }

    /// An error means that the caller has been sent nothing.
    pub async fn send(
        &self,
        mut caller: Caller,
        reply: Reply,
        background: &mut Background,
    ) -> Result<(), ApiError> {
        match reply {
            Reply::Done => self.send_now(caller, Done {}).await,
            Reply::Submitted(reply) => self.send_now(caller, reply).await,
            Reply::Withdrawn(reply) => self.send_now(caller, reply).await,
            Reply::Jobs(reply) => self.send_now(caller, reply).await,
            Reply::Calls(reply) => self.send_now(caller, reply).await,
            Reply::Schedules(reply) => self.send_now(caller, reply).await,
            Reply::Pipe(reply) => self.send_now(caller, reply).await,
            Reply::Nodes(reply) => self.send_now(caller, reply).await,
            Reply::Groups(reply) => self.send_now(caller, reply).await,
            Reply::Pools(reply) => self.send_now(caller, reply).await,
            Reply::Sources(reply) => self.send_now(caller, reply).await,
            Reply::Sites(reply) => self.send_now(caller, reply).await,
            Reply::Gateway(reply) => self.send_now(caller, Packed(reply)).await,
            Reply::PartResults(part) => {
                background.reply_later(caller, self.reader.clone().part(*part))
            }
            Reply::Errands(reply) => self.send_now(caller, reply).await,
            Reply::Models(reply) => self.send_now(caller, reply).await,
            Reply::Model(reply) => self.send_now(caller, reply).await,
            Reply::Activity(reply) => self.send_now(caller, reply).await,
            Reply::Found(reply) => self.send_now(caller, reply).await,
            Reply::Kept(reply) => self.send_now(caller, reply).await,
            Reply::Peers(reply) => self.send_now(caller, reply).await,
            Reply::WritePiece => {
                let piece =
                    caller.piece.take().expect("only a caller with a piece asks to write one");
                let writing = self.durable.clone().write(*piece, caller.is_user);
                background.reply_later(caller, writing)
            }
            Reply::Products(page) => {
                background.reply_later(caller, self.reader.clone().products(page))
            }
            Reply::Status(partial) => match partial.only_task {
                None => self.send_now(caller, partial.status).await,
                Some(task) => {
                    background.reply_later(caller, self.reader.clone().status(partial.status, task))
                }
            },
            Reply::Tasks(page) => background.reply_later(caller, self.reader.clone().tasks(page)),
            Reply::Explanation(page) => {
                background.reply_later(caller, self.reader.clone().explain(page))
            }
            Reply::Results(page) => {
                background.reply_later(caller, collecting::collect(self.reader.clone(), page))
            }
            Reply::Output { source, stream, cursor } => {
                let page = self.reader.clone().output(source, stream, cursor, caller.encoding);
                background.reply_later(caller, page)
            }
            Reply::Export { file, from } => {
                background.reply_later(caller, models::export(self.models.clone(), file, from))
            }
            Reply::Setup(setup) => {
                let (bus, store) = (self.bus.clone(), self.durable.backend().clone());
                background.reply_later(caller, async move {
                    let version = env!("CARGO_PKG_VERSION").into();
                    let results_store = store.address().into();
                    let (servers, results_trouble) =
                        tokio::join!(servers::survey(&bus), store.trouble());
                    Ok(Setup { version, servers, results_store, results_trouble, ..setup })
                })
            }
        }
    }

    async fn send_now(&self, caller: Caller, reply: impl Serialize) -> Result<(), ApiError> {
        caller.reply(&self.bus, Ok(reply)).await;
        Ok(())
    }
}
