//! The active controller's loop, which turns messages into the backlog's events and carries out its
//! effects.

use std::mem;

use async_nats::{Message, SubscribeError, Subscriber};
use dunlin_backlog::{
    Backlog, Effect, Event, Ledger, Notice, ObjectRequest, Query, Request, Settings,
};
use dunlin_policy::Seed;
use dunlin_protocol::api::{ApiError, ErrorCode, ReloadUsers};
use dunlin_protocol::message::{Greeting, ToNode};
use dunlin_protocol::{Epoch, subjects, users, wire};
use dunlin_transport::journal::{Reader, Writer};
use dunlin_transport::marks::{self, Mark};
use dunlin_transport::{Bus, Clock, Decoder};
use futures_util::future::try_join_all;
use futures_util::stream::{SelectAll, select_all};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, watch};
use tracing::{error, info, warn};

use crate::background::Background;
use crate::caller::Caller;
use crate::deleting::Deleter;
use crate::durable::DurableStore;
use crate::late::{LateReceiver, LateSender, Stop};
use crate::metrics::Metrics;
use crate::reading::ResultReader;
use crate::replies::Replier;
use crate::routes::{Asker, Route, route};
use crate::storage::Backend;
use crate::uploads::Uploads;
use crate::writing::{self, JournalChange};
use crate::{models, servers};

/// How many messages are taken in before the backlog gets to act on them.
const MESSAGES_PER_TICK: usize = 1024;

#[derive(Debug)]
pub struct Leader {
    bus: Bus,
    clock: Clock,
    epoch: Epoch,
    backlog: Backlog<Caller>,
    effects: Vec<Effect<Caller>>,
    /// The number of the connection to NATS on which the last message came.
    connection: u64,
    decoder: Decoder,
    journal_changes: mpsc::UnboundedSender<JournalChange>,
    journal_reader: Reader,
    late_sender: LateSender,
    late_events: LateReceiver,
    background: Background,
    replier: Replier,
    uploads: Uploads,
    deleter: Deleter,
    durable: DurableStore,
    metrics: Metrics,
}

/// What a controller opens before it takes charge.
#[derive(Debug)]
pub struct Stores {
    pub journal: Writer,
    pub pieces: Backend,
}

/// The subscriptions take turns, so a flood of requests cannot starve heartbeats.
pub async fn inbox(bus: &Bus) -> Result<SelectAll<Subscriber>, SubscribeError> {
    let control =
        [subjects::REPORT, subjects::MODEL_PUBLISH, subjects::LEADER, subjects::ALL_NODES];
    let mut inbox = select_all(try_join_all(control.map(|subject| bus.subscribe(subject))).await?);
    for prefix in Asker::prefixes() {
        inbox.push(bus.data().subscribe(format!("{prefix}{}", subjects::BULK_REQUESTS)).await?);
        for pattern in subjects::LIGHT_REQUESTS {
            inbox.push(bus.subscribe(format!("{prefix}{pattern}")).await?);
        }
    }
    Ok(inbox)
}

impl Leader {
    pub async fn new(
        bus: Bus,
        clock: Clock,
        ledger: Ledger,
        settings: Settings,
        Stores { journal: writer, pieces }: Stores,
        metrics: Metrics,
        marks: watch::Sender<Mark>,
    ) -> Self {
        let (late_sender, late_events) = mpsc::unbounded_channel();
        let (journal_changes, changes) = mpsc::unbounded_channel();
        let journal_reader = Reader::new(&bus).await;
        let durable = DurableStore::new(pieces, late_sender.clone());
        let results = ResultReader::new(
            &bus,
            journal_reader.clone(),
            durable.clone(),
            writer.first,
            late_sender.clone(),
        )
        .await;
        let extent = writing::extent(&writer);
        let mut background = Background::new(bus.clone());
        background.spawn(durable.clone().list());
        background.spawn(marks::keep(bus.clone(), marks.subscribe()));
        background.spawn(writing::write(
            writer,
            changes,
            results.clone(),
            metrics.clone(),
            marks,
            late_sender.clone(),
        ));
        Self {
            epoch: ledger.epoch(),
            connection: bus.connection(),
            backlog: Backlog::new(ledger, extent, settings, Seed(rand::random()), clock.now()),
            effects: Vec::new(),
            decoder: Decoder::default(),
            replier: Replier::new(bus.clone(), results, durable.clone()).await,
            durable,
            uploads: Uploads::new(bus.clone(), late_sender.clone()).await,
            deleter: Deleter::new(bus.clone()).await,
            bus,
            clock,
            journal_changes,
            journal_reader,
            late_sender,
            late_events,
            background,
            metrics,
        }
    }

    pub async fn lead(mut self, mut inbox: SelectAll<Subscriber>) -> Stop {
        loop {
            if let Err(stop) = self.turn(&mut inbox).await {
                return stop;
            }
        }
    }

    /// Waits for something to happen, takes in all else that has come, and then acts once.
    async fn turn(&mut self, inbox: &mut SelectAll<Subscriber>) -> Result<(), Stop> {
        tokio::select! {
            biased;
            Some(late) = self.late_events.recv() => self.handle(late?),
            Some(message) = inbox.next() => self.receive(message).await?,
            () = self.clock.sleep_until(self.backlog.next_deadline()) => {}
        }
        for _ in 0..MESSAGES_PER_TICK {
            let Some(Some(message)) = inbox.next().now_or_never() else { break };
            self.receive(message).await?;
        }
        if self.backlog.next_deadline() <= self.clock.now() {
            self.handle(Event::Tick);
        }
        self.backlog.reply(self.clock.now(), &mut self.effects);
        self.metrics.post(Some(self.backlog.gauges(self.clock.now())));
        for effect in mem::take(&mut self.effects) {
            self.carry_out(effect).await;
        }
        self.background.reap();
        Ok(())
    }

    fn handle(&mut self, event: Event<Caller>) {
        self.backlog.handle(self.clock.now(), event, &mut self.effects);
    }

    async fn receive(&mut self, message: Message) -> Result<(), Stop> {
        // The sender may already have heard of what the background has done, such as storing a piece.
        while let Ok(late) = self.late_events.try_recv() {
            self.handle(late?);
        }
        let connection = self.bus.connection();
        if mem::replace(&mut self.connection, connection) != connection {
            self.handle(Event::Reconnected);
        }
        match message.subject.as_str() {
            subjects::REPORT => {
                if let Some(report) = self.decoder.decode(&message) {
                    self.handle(Event::Report(report));
                }
            }
            // A successor's first act is to call on all nodes, which is how this one hears of it.
            subjects::ALL_NODES => match self.decoder.decode(&message) {
                Some(ToNode::Orders { epoch, .. }) if epoch > self.epoch => {
                    return Err(Stop::Deposed);
                }
                _ => {}
            },
            subjects::LEADER => {
                let greeting =
                    Greeting { epoch: self.epoch, protocols: vec![wire::PROTOCOL.version] };
                Caller::of(&message).reply(&self.bus, Ok(greeting)).await
            }
            _ => {
                if let Err(error) = self.on_request(&message) {
                    Caller::of(&message).refuse(&self.bus, error).await;
                }
            }
        }
        Ok(())
    }

    fn on_request(&mut self, message: &Message) -> Result<(), ApiError> {
        let mut caller = Caller::of(message);
        let (asker, subject) = Asker::of(&message.subject)?;
        caller.is_user = asker.is_user();
        match route(subject, caller.encoding, &message.payload)? {
            Route::Backlog(request) => self.handle(Event::Request(caller, asker.sign(request))),
            Route::WritePiece(piece) => {
                let request = Request::Objects(ObjectRequest::Write(piece.object, piece.piece));
                caller.piece = Some(piece.into());
                self.handle(Event::Request(caller, asker.sign(request)));
            }
            Route::ReadPiece(request) => {
                self.background.reply_later(caller, self.durable.clone().read(request))?
            }
            Route::Upload(piece) => {
                self.uploads.store_piece(caller, piece, &mut self.background)?
            }
            Route::UploadedSubmission(upload) => {
                self.uploads.submit(caller, asker, upload, &mut self.background)?
            }
            Route::GrowingSubmission(submit) => {
                self.uploads.submit_growing(caller, asker, submit, &mut self.background)?
            }
            Route::AppendLog(request) => {
                self.uploads.append_log(caller, request, &mut self.background)?
            }
            Route::ReloadUsers(request) => self.reload_users(caller, request)?,
            Route::Trainer(request) => {
                self.background
                    .reply_later(caller, models::ask_trainer(self.bus.clone(), request))?;
            }
        }
        Ok(())
    }

    /// A removed user's work is ended only once NATS has shut them out, so that none comes after that.
    fn reload_users(
        &mut self,
        caller: Caller,
        ReloadUsers { removed }: ReloadUsers,
    ) -> Result<(), ApiError> {
        let removed = removed.as_deref().map(users::parse_name).transpose();
        let removed = removed.map_err(|cause| ErrorCode::Invalid.because(cause))?;
        let (bus, late) = (self.bus.clone(), self.late_sender.clone());
        self.background.spawn_limited(async move {
            let request = removed.map_or(Request::Query(Query::Done), Request::Evict);
            match servers::reload(&bus).await {
                Ok(()) => _ = late.send(Ok(Event::Request(caller, request))),
                Err(error) => caller.refuse(&bus, error).await,
            }
        });
        Ok(())
    }

    async fn carry_out(&mut self, effect: Effect<Caller>) {
        let Self { bus, background, deleter, .. } = self;
        match effect {
            Effect::Append(entry) => _ = self.journal_changes.send(JournalChange::Append(entry)),
            Effect::Trim(position) => _ = self.journal_changes.send(JournalChange::Trim(position)),
            Effect::Read(positions, bytes) => {
                let journal = self.journal_reader.clone();
                let late = self.late_sender.clone();
                background.spawn(async move {
                    let entries = journal.read_some(positions, bytes).await;
                    let _ = late.send(entries.map(Event::Read).map_err(Stop::Unreadable));
                });
            }
            Effect::Send(node, message) => bus.send(subjects::orders(node), &message).await,
            Effect::Broadcast(message) => bus.send(subjects::ALL_NODES, &message).await,
            Effect::Reply(caller, Ok(reply)) => {
                if let Err(error) = self.replier.send(caller.clone(), reply, background).await {
                    caller.refuse(bus, error).await;
                }
            }
            Effect::Reply(caller, Err(error)) => caller.refuse(bus, error).await,
            Effect::DiscardModels(files) => background.spawn_limited(deleter.models(&files)),
            Effect::DiscardValues(values) => background.spawn_limited(deleter.values(&values)),
            Effect::DeleteObject(object) => background.spawn(self.durable.clone().delete(object)),
            Effect::ListPieces => background.spawn(self.durable.clone().list()),
            Effect::Expire(expiry) => background.spawn_limited(deleter.expired(expiry)),
            Effect::Log(notice @ Notice::Joined(_)) => info!("{notice}"),
            Effect::Log(notice @ Notice::Damaged(_)) => error!("{notice}"),
            Effect::Log(notice) => warn!("{notice}"),
            Effect::Span(span) => self.metrics.telemetry.send(span, "controller"),
        }
    }
}
