//! The state machine itself, which routes each event to the parts that it concerns.

use std::sync::Arc;
use std::time::Duration;

use dunlin_policy::Seed;
use dunlin_protocol::api::{ApiError, Copies, ErrorCode, FindObject, Found, NodeAction, SetNode};
use dunlin_protocol::message::{Order, Report};
use dunlin_protocol::spans::Part;
use dunlin_protocol::{Epoch, JobId, JobSpec, NodeId, Position, Time};

use crate::dispatch::{Deal, Dispatcher, Expired};
use crate::event::{Effect, Event};
use crate::fleet::{Fleet, drain_name};
use crate::head_starts::{self, HeadStarts};
use crate::heartbeats::Answer;
use crate::intake::Intake;
use crate::journal::{AfterWrite, Commit, Extent, Journal, JournalIo, Quotas};
use crate::ledger::{Change, Ledger};
use crate::notice::Notice;
use crate::objects::{Directory, Roots};
use crate::outbox::Outbox;
use crate::query::{Gauges, RecentActivity, Reply, View};
use crate::requests::{
    Admission, Admitted, Callers, Children, Dependencies, ObjectRequest, Pipes, Query, ReplyWith,
    Request,
};
use crate::rollout::Rollout;
use crate::scaling::Scaler;
use crate::schedules::ScheduleTimer;
use crate::settings::Settings;
use crate::sites::{Answered, Core, Guests, Origin, SiteReply};
use crate::stored::{Job, Record};

/// How often leases, silent nodes and quotas are looked at.
const HOUSEKEEPING: Duration = Duration::from_millis(250);
/// Housekeeping this late means that the controller itself was paused.
const PAUSE: Duration = Duration::from_secs(1);

/// `C` is whatever the driver needs in order to reply to a caller.
#[derive(Debug)]
pub struct Backlog<C> {
    ledger: Ledger,
    journal: Journal<C>,
    quotas: Quotas,
    callers: Callers<C>,
    head_starts: HeadStarts<C>,
    pipes: Pipes<C>,
    schedules: ScheduleTimer,
    dependencies: Dependencies,
    children: Children,
    fleet: Fleet,
    directory: Directory,
    dispatcher: Dispatcher,
    rollout: Rollout,
    scaler: Scaler,
    origin: Origin<C>,
    guests: Guests,
    activity: RecentActivity,
    outbox: Outbox,
    /// When the first event came that no tick has followed yet.
    dirty_since: Option<Time>,
    next_housekeeping: Time,
}

impl<C> Backlog<C> {
    /// Takes charge. The last record in `ledger` must be this controller's own takeover.
    pub fn new(
        mut ledger: Ledger,
        extent: Extent,
        settings: Settings,
        seed: Seed,
        now: Time,
    ) -> Self {
        ledger.reset_totals();
        let fleet = Fleet::new(settings.neighbours, now);
        let mut backlog = Self {
            journal: Journal::new(&ledger, extent, &settings, now),
            quotas: Quotas::new(extent.budget, settings.results_budget),
            callers: Callers::default(),
            head_starts: HeadStarts::new(&ledger, now),
            pipes: Pipes::default(),
            schedules: ScheduleTimer::default(),
            dependencies: Dependencies::default(),
            children: Children::default(),
            directory: Directory::new(settings.results_budget, now),
            origin: Origin::new(&ledger, settings.site_choice, seed.stream("origin"), now),
            guests: Guests::default(),
            dispatcher: Dispatcher::new(&ledger, &fleet, settings, seed.stream("dealer"), now),
            rollout: Rollout::default(),
            scaler: Scaler::new(&ledger.cluster().sources, seed.stream("scaler"), now),
            activity: RecentActivity::new(now),
            outbox: Outbox::new(ledger.epoch()),
            dirty_since: Some(now),
            next_housekeeping: now + HOUSEKEEPING,
            ledger,
            fleet,
        };
        backlog.resume(extent, now);
        backlog
    }

    /// Most events only take note. The work is done at the next tick, which is due at once, so that
    /// one deal, one message or one write serves all the events that came together.
    pub fn handle(&mut self, now: Time, event: Event<C>, effects: &mut Vec<Effect<C>>) {
        // This comes before any event, so that a controller that was paused blames no node for it.
        if now - self.next_housekeeping > PAUSE {
            self.fleet.grant_grace(now);
        }
        if !matches!(event, Event::Request(_, Request::Query(_) | Request::Pipe(_))) {
            self.dirty_since.get_or_insert(now);
        }
        match event {
            Event::Tick => self.tick(now, effects),
            Event::Request(caller, request) => self.on_request(caller, request, now, effects),
            Event::Report(report) => self.on_report(*report, now, effects),
            Event::Stored(position, extent) => self.on_stored(position, extent, now, effects),
            Event::WriteFailed(cause) => self.journal.on_write_failed(cause),
            Event::Damaged(position) => self.journal.record_damage(position, &self.ledger),
            Event::Read(entries) => {
                self.journal.on_read(entries, &mut self.ledger);
                self.journal.record_all(self.dependencies.on_segments_loaded(&self.ledger));
                self.journal.after_queued(AfterWrite::ResumeCompaction);
            }
            Event::Trimmed(extent) => self.journal.on_trimmed(extent),
            Event::PiecesListed(pieces) => self.directory.on_listed(pieces, now),
            Event::PieceStored(object, piece) => self.directory.on_piece_stored(object, piece, now),
            Event::ObjectDeleted(object) => self.directory.on_deleted(object),
            Event::Reconnected => self.journal.on_reconnected(),
        }
    }

    /// Adds an [`Effect::Reply`] for each caller whose reply is due. A driver calls this after the
    /// events that it has in hand and their tick, so that a reply shows what those have done.
    pub fn reply(&mut self, now: Time, effects: &mut Vec<Effect<C>>) {
        while let Some((caller, reply)) = self.pipes.pop_reply() {
            effects.push(Effect::Reply(caller, reply.map(Reply::Pipe)));
        }
        for (caller, query) in self.callers.take_due() {
            let reply = query.and_then(|query| self.query(query, now));
            effects.push(Effect::Reply(caller, reply.map_err(|error| self.hedge(error))));
        }
    }

    /// When the controller next needs an [`Event::Tick`]. That may be now, or in the past.
    pub fn next_deadline(&self) -> Time {
        let timers = self
            .next_housekeeping
            .min(self.dispatcher.next_deadline())
            .min(self.journal.next_deadline())
            .min(self.callers.next_deadline())
            .min(self.schedules.next_deadline())
            .min(self.origin.next_deadline())
            .min(self.head_starts.next_deadline());
        self.dirty_since.map_or(timers, |since| since.min(timers))
    }

    /// Answers a query directly, for an observer such as the simulator. A client's query goes through
    /// [`handle`](Self::handle), to be admitted like any other request.
    pub fn query(&self, query: Query, now: Time) -> Result<Reply, ApiError> {
        self.view(now).answer(query)
    }

    pub fn gauges(&self, now: Time) -> Gauges {
        self.view(now).gauges()
    }

    fn view(&self, now: Time) -> View<'_, C> {
        let Self {
            ledger,
            journal,
            quotas,
            fleet,
            dispatcher,
            directory,
            rollout,
            scaler,
            activity,
            ..
        } = self;
        View {
            ledger,
            journal,
            quotas,
            fleet,
            dispatcher,
            directory,
            rollout,
            scaler,
            sites: self.origin.view(now),
            activity,
            now,
        }
    }

    /// A controller that may have been replaced must not deny that its successor's jobs exist.
    fn hedge(&self, error: ApiError) -> ApiError {
        if error.code == ErrorCode::NotFound && self.journal.authority().is_in_doubt() {
            let message = "the controller has just reconnected, and may have been replaced";
            return ErrorCode::Unavailable.because(message);
        }
        error
    }

    /// Picks up where the predecessor left off.
    fn resume(&mut self, extent: Extent, now: Time) {
        self.outbox.broadcast(Order::RollCall);
        for position in self.journal.damage(&self.ledger) {
            self.outbox.log(Notice::Damaged(position));
        }
        // The journal is never trimmed past what is needed, so in this case messages have been lost.
        let low_water_mark = self.ledger.retained().low_water_mark();
        if (1..extent.first).contains(&low_water_mark) {
            self.journal.record_damage(low_water_mark, &self.ledger);
        }
        self.quotas.survey(self.ledger.retained());
        let unfinished: Vec<_> = self.ledger.jobs().unfinished().map(|(id, _)| id).collect();
        for id in unfinished {
            self.link_job(id, now);
        }
    }

    /// Ties a job that the dispatcher has just been given to its quota, and to the jobs around it.
    fn link_job(&mut self, id: JobId, now: Time) {
        let (origin, guests, mut core) = self.federation(now);
        origin.add_job(id, core.ledger, now);
        guests.add_job(id, &mut core);
        self.assess_quota(id);
        self.children.add_job(id, &self.ledger);
        self.journal.record_all(self.dependencies.add_job(id, &self.ledger));
        self.journal.record_all(self.dispatcher.await_producers(id, &self.ledger));
    }

    fn tick(&mut self, now: Time, effects: &mut Vec<Effect<C>>) {
        self.dirty_since = None;
        if self.next_housekeeping <= now {
            self.housekeep(now, effects);
        }
        self.callers.time_out(now);
        self.head_starts.time_out(&mut self.journal, now);
        if self.schedules.next_deadline() <= now {
            let copies = &|object| self.directory.known_copies(object);
            let admission =
                Admission { ledger: &self.ledger, journal: self.journal.load(now), copies, now };
            self.journal.record_all(self.schedules.advance(&admission, now));
        }
        self.dispatcher.fire_timers(now);
        self.journal.record_all(self.dispatcher.plan(&self.fleet, now));

        let (origin, _, mut core) = self.federation(now);
        origin.place(&mut core);
        if self.journal.hold(now).is_none() {
            let dealt =
                self.dispatcher.deal(&mut self.fleet, &self.ledger, self.directory.holders(), now);
            for Deal { node, batch, permit } in dealt.deals {
                self.outbox.send(node, Order::Deal(batch, permit));
            }
            self.journal.record_all(dealt.unstartable);
        }

        for node in self.dispatcher.take_calls() {
            self.outbox.send(node, Order::RollCall);
        }
        while let Some((node, numbers)) = self.journal.pop_acknowledgement() {
            self.outbox.send(node, Order::Recorded(numbers));
        }
        let (origin, _, mut core) = self.federation(now);
        let replies = origin.serve(&mut core).into_iter();
        effects.extend(
            replies.map(|(caller, reply)| Effect::Reply(caller, Ok(Reply::Gateway(reply)))),
        );
        let has_work = !self.dispatcher.tasks().is_empty()
            || self.directory.needs_term()
            || self.origin.has_work();
        let is_in_use = |part: &Job| self.guests.is_in_use(part) == Some(true);
        self.journal.advance(&self.ledger, has_work, is_in_use, now, |io| {
            effects.push(match io {
                JournalIo::Append(entry) => Effect::Append(entry),
                JournalIo::Read { positions, bytes_max } => Effect::Read(positions, bytes_max),
                JournalIo::Trim(position) => Effect::Trim(position),
            });
        });
        self.outbox.flush(effects);
    }

    fn housekeep(&mut self, now: Time, effects: &mut Vec<Effect<C>>) {
        self.dispatcher.housekeep(now - self.next_housekeeping + HOUSEKEEPING, &self.fleet, now);
        self.next_housekeeping = now + HOUSEKEEPING;

        if self.journal.authority().is_stalled(now) {
            self.fleet.grant_grace(now);
        }
        for name in self.fleet.detect_failures(now) {
            self.outbox.log(Notice::Lost(name));
        }
        if self.fleet.may_expire_leases(now) {
            let Expired { records, taken_back } =
                self.dispatcher.expire_leases(&mut self.fleet, now);
            self.journal.record_all(records);
            self.journal.record_all(self.head_starts.expire(now));
            for ((node, job), tasks) in taken_back {
                let node = self.ledger.cluster().names.of(node);
                self.outbox.log(Notice::TakenBack { node, job, tasks });
            }
        }

        for job in self.quotas.survey(self.ledger.retained()) {
            self.assess_quota(job);
        }
        if let Some(expiry) =
            self.journal.housekeep(&self.ledger, self.quotas.must_expire_calls(), now)
        {
            effects.push(Effect::Expire(expiry));
        }
        self.journal.record_all(self.children.cancel_orphans(&self.ledger));
        self.pipes.time_out(now);
        self.scaler.review(&self.dispatcher, &mut self.fleet, now);
        self.journal.record_all(self.scaler.take_records());
        let (origin, guests, mut core) = self.federation(now);
        origin.housekeep(&mut core);
        guests.housekeep(&mut core);
        self.sweep_objects(now, effects);
        self.advance_rollout(now);
        self.activity.advance(self.ledger.cluster().catalogue.active().version, now);
    }

    fn sweep_objects(&mut self, now: Time, effects: &mut Vec<Effect<C>>) {
        let Self { ledger, journal, directory, fleet, outbox, .. } = self;
        directory.forget_lost_nodes(fleet);
        if directory.begin_listing(now) {
            effects.push(Effect::ListPieces);
        }
        if directory.is_sweep_due(now) && ledger.jobs().is_loaded() {
            let keep_outputs = self.dispatcher.settings().keep_calls;
            let is_wanted = |part: &Job| self.guests.may_want(part, now);
            let roots = Roots::find(ledger, journal.unstored(), keep_outputs, is_wanted, now);
            let has_term = journal.authority().is_held(now);
            let deleted = directory.sweep(&roots, fleet, has_term, now, outbox);
            effects.extend(deleted.into_iter().map(Effect::DeleteObject));
        }
    }

    fn on_request(&mut self, caller: C, request: Request, now: Time, effects: &mut Vec<Effect<C>>) {
        let copies = &|object| self.directory.known_copies(object);
        let admission =
            Admission { ledger: &self.ledger, journal: self.journal.load(now), copies, now };
        let is_too_soon = self.head_starts.is_too_soon(&request, &self.ledger);
        match admission.admit(request) {
            Err(_) if is_too_soon => self.callers.reply(caller, Err(head_starts::put_off())),
            Err(error) => self.callers.reply(caller, Err(error)),
            Ok(Admitted::Reply(query)) => self.callers.reply(caller, Ok(query)),
            Ok(Admitted::Wait(wait)) => {
                let collected = wait.collected_job();
                self.callers.wait(caller, wait, &self.ledger, now);
                if let Some(job) = collected {
                    self.intake(now).send_early_results(job);
                }
            }
            Ok(Admitted::Write(record, reply)) => self.write(record, caller, reply, now),
            Ok(Admitted::WriteAll(records, query)) => {
                self.journal.record_all(records);
                self.journal.after_queued(AfterWrite::Reply(caller, ReplyWith::Query(query)));
            }
            Ok(Admitted::Pipe(request)) => self.pipes.handle(caller, request, now),
            Ok(Admitted::SubmitTo(epoch, spec)) => {
                self.submit_to(epoch, spec, caller, now, effects)
            }
            Ok(Admitted::Repeat(job)) => {
                head_starts::reply_once_stored(caller, job, &mut self.journal)
            }
            Ok(Admitted::Sites(request)) => {
                let (origin, _, mut core) = self.federation(now);
                match origin.handle(caller, request, &mut core) {
                    Answered::Now(caller, reply) => {
                        effects.push(Effect::Reply(caller, reply.map(Reply::Gateway)))
                    }
                    Answered::OnceStored(caller) => self
                        .journal
                        .after_queued(AfterWrite::Reply(caller, ReplyWith::Query(Query::Done))),
                    Answered::Later => {}
                }
            }
            Ok(Admitted::Renew(owner, renewal)) => {
                let (_, guests, mut core) = self.federation(now);
                let news = guests.renew(&owner, *renewal, &mut core);
                effects.push(Effect::Reply(
                    caller,
                    news.map(|news| Reply::Gateway(SiteReply::News(news))),
                ));
            }
            Ok(Admitted::Objects {
                request: ObjectRequest::Find(FindObject { object, .. }),
                ..
            }) if self.directory.copies(object) == Copies::None
                && self.origin.want(object, now) =>
            {
                effects.push(Effect::Reply(caller, Ok(Reply::Found(Found::Pending))));
            }
            Ok(Admitted::Objects { request, is_from_agent }) => {
                let Self { directory, fleet, outbox, .. } = self;
                let has_term = self.journal.authority().is_held(now);
                let reply = directory.answer(request, is_from_agent, fleet, has_term, now, outbox);
                effects.push(Effect::Reply(caller, reply));
            }
            Ok(Admitted::Withdraw(request)) => {
                let job = request.job.0;
                self.journal.record_all(self.dispatcher.withdraw(job, request.places.clone()));
                self.outbox.broadcast(Order::GiveBack { job, ordinals: request.places.clone() });
                let reply = ReplyWith::Query(Query::Withdrawn(request));
                self.journal.after_queued(AfterWrite::Reply(caller, reply));
            }
            Ok(Admitted::SetNode(request)) => self.set_node(request, caller),
            Ok(Admitted::Scaling(request)) => match self.scaler.handle(request, now) {
                // An allocator asks twice a second, which must not keep the disk awake.
                Ok(Some(errands)) if errands.is_empty() => {
                    self.callers.reply(caller, Ok(Query::Errands(errands)))
                }
                Ok(errands) => {
                    self.journal.record_all(self.scaler.take_records());
                    let reply = ReplyWith::Query(errands.map_or(Query::Done, Query::Errands));
                    self.journal.after_queued(AfterWrite::Reply(caller, reply));
                }
                Err(error) => self.callers.reply(caller, Err(error)),
            },
        }
    }

    fn set_node(&mut self, SetNode { name, action }: SetNode, caller: C) {
        let mut names = self.fleet.drain_names(&name);
        names.extend(self.ledger.cluster().drained.get(&name).cloned());
        if names.is_empty() {
            let message = format!("there is no node `{name}`; `dunlin nodes` lists them");
            return self.callers.reply(caller, Err(ErrorCode::NotFound.because(message)));
        }
        self.fleet.apply(&name, action);
        self.journal.record_all(
            names.into_iter().map(|it| Record::Drained(it, action == NodeAction::Drain)),
        );
        self.journal.after_queued(AfterWrite::Reply(caller, ReplyWith::Query(Query::Done)));
    }

    fn submit_to(
        &mut self,
        epoch: Epoch,
        spec: Arc<JobSpec>,
        caller: C,
        now: Time,
        effects: &mut Vec<Effect<C>>,
    ) {
        match self.head_starts.grant(epoch, &spec, &self.ledger, &mut self.journal, now) {
            Err(error) => self.callers.reply(caller, Err(error)),
            Ok(None) => {
                self.write(Record::Submitted(spec), caller, ReplyWith::Created { wait: None }, now)
            }
            Ok(Some(id)) => {
                let (due, expected) = (self.journal.due(), self.dispatcher.expected_run(&spec));
                self.start_ahead(id, epoch, spec, now, effects);
                self.journal.linger(due.min(now + head_starts::LINGER));
                self.head_starts.wait(caller, id, expected, &mut self.journal, now);
            }
        }
    }

    /// Adds a job to the ledger before its record is stored.
    fn start_ahead(
        &mut self,
        id: JobId,
        epoch: Epoch,
        spec: Arc<JobSpec>,
        now: Time,
        effects: &mut Vec<Effect<C>>,
    ) {
        spec.objects().for_each(|object| self.directory.on_named(object, now));
        let record = Record::HeadStart(id, epoch, spec);
        self.journal.record(record.clone());
        if let Ok(change) = self.ledger.apply(record, 0, now) {
            self.follow(&change, now, effects);
            self.dispatcher.give_head_start(
                id,
                self.ledger.job(id).expect("it was just added"),
                now,
            );
        }
    }

    fn write(&mut self, record: Record, caller: C, reply: ReplyWith, now: Time) {
        if let Some(spec) = record.job_spec() {
            spec.objects().for_each(|object| self.directory.on_named(object, now));
        }
        self.journal.record_then(record, AfterWrite::Reply(caller, reply));
    }

    fn on_report(&mut self, report: Report, now: Time, effects: &mut Vec<Effect<C>>) {
        let Report {
            node,
            state,
            room_forecast,
            last_deal,
            results,
            result_numbers,
            mut heartbeat,
        } = report;
        let stamp = state.stamp;
        if let Some(heartbeat) = &mut heartbeat {
            let drained = &self.ledger.cluster().drained;
            let is_drained = !drained.is_empty()
                && drained.contains(&drain_name(node, &heartbeat.name, heartbeat.tenure.is_some()));
            let allocation = heartbeat.tenure.as_ref().and_then(|it| it.allocation.as_deref());
            let is_drained = is_drained || allocation.is_some_and(|tag| self.scaler.is_ending(tag));
            if self.fleet.on_heartbeat(node, heartbeat, &state, is_drained, now) {
                self.on_joined(node, &heartbeat.name);
            }
            for (task, _) in heartbeat.usage.iter().filter(|(_, usage)| usage.has_printed) {
                self.dispatcher.on_printing(*task);
                self.callers.on_results(task.job);
            }
            for (id, epoch, spec) in heartbeat.unstored.drain(..) {
                if self.head_starts.may_adopt(id, &spec, &self.ledger) {
                    self.start_ahead(id, epoch, spec.into(), now, effects);
                }
            }
        }
        if !self.fleet.on_report(node, state, room_forecast, last_deal, now) {
            self.outbox.send(node, Order::RollCall);
        }
        if !results.is_empty() {
            let leases = self.dispatcher.tasks().leases();
            if self.fleet.on_results(node, &results, |job| leases.running(job), now) {
                self.outbox.send(node, Order::RollCall);
            }
            for (caller, value) in self.intake(now).take(node, results, result_numbers) {
                effects.push(Effect::Reply(caller, Ok(Reply::Submitted(value))));
            }
        }
        if let Some(heartbeat) = heartbeat {
            let is_wanted = self.scaler.is_wanted(node);
            let Self {
                ledger,
                fleet,
                journal,
                directory,
                dispatcher,
                head_starts,
                rollout,
                outbox,
                ..
            } = self;
            Answer {
                node,
                stamp,
                is_wanted,
                ledger,
                fleet,
                journal,
                directory,
                dispatcher,
                head_starts,
                rollout,
                outbox,
                now,
            }
            .send(heartbeat);
        }
    }

    fn intake(&mut self, now: Time) -> Intake<'_, C> {
        let Self {
            ledger,
            fleet,
            journal,
            directory,
            dispatcher,
            callers,
            head_starts,
            origin,
            ..
        } = self;
        Intake { ledger, fleet, journal, directory, dispatcher, callers, head_starts, origin, now }
    }

    fn federation(&mut self, now: Time) -> (&mut Origin<C>, &mut Guests, Core<'_, C>) {
        let Self {
            origin,
            guests,
            ledger,
            journal,
            dispatcher,
            outbox,
            fleet,
            directory,
            scaler,
            ..
        } = self;
        (
            origin,
            guests,
            Core { ledger, journal, dispatcher, outbox, fleet, directory, scaler, now },
        )
    }

    fn on_joined(&mut self, node: NodeId, name: &str) {
        self.outbox.log(Notice::Joined(name.to_owned()));
        if !self.ledger.cluster().names.contains(node) {
            self.journal.record(Record::Joined(node, name.to_owned()));
        }
        // Its neighbours hear of it in the replies to their heartbeats.
        for neighbour in self.fleet.neighbours(node) {
            self.outbox.send(neighbour, Order::RollCall);
        }
    }

    /// Applies the entry that is now on disk to the ledger, and does all that waited for it.
    fn on_stored(
        &mut self,
        position: Position,
        extent: Extent,
        now: Time,
        effects: &mut Vec<Effect<C>>,
    ) {
        let (began, commits) = self.journal.finish_write(now);
        for Commit { record, then } in commits {
            let mut change = Ok(Change::None);
            if let Some(record) = record {
                self.observe(&record, now, effects);
                let closed = self.ledger.tasks_closed_by(&record);
                change = self.ledger.apply(record, position, began);
                if let Ok(change) = &change {
                    self.follow(change, now, effects);
                }
                for task in closed {
                    self.journal.record_all(self.dispatcher.on_closed(task, &self.ledger));
                }
            }
            match then {
                Some(AfterWrite::Acknowledge(node, numbers)) => {
                    self.outbox.send(node, Order::Recorded(numbers))
                }
                Some(AfterWrite::Send(node, order)) => self.outbox.send(node, *order),
                Some(AfterWrite::Reply(caller, reply)) => {
                    self.callers.on_stored(caller, reply, change, &self.ledger, now);
                }
                Some(AfterWrite::ResumeCompaction) => self.journal.resume_compaction(),
                None => {}
            }
        }
        // The reply to a submission says whether its deadline can be met, so plan before replying.
        self.journal.record_all(self.dispatcher.plan(&self.fleet, now));
        if self.origin.has_new_jobs() {
            let (origin, _, mut core) = self.federation(now);
            origin.place(&mut core);
        }
        self.journal.on_applied(position, extent, &self.ledger);
    }

    /// Does what a stored record calls for, whether or not it changes the ledger.
    fn observe(&mut self, record: &Record, now: Time, effects: &mut Vec<Effect<C>>) {
        if let Record::Damaged(position) = record {
            self.outbox.log(Notice::Damaged(*position));
        }
        if let Record::Schedule(record) = record {
            self.schedules.on_stored(record);
        }
        if let Record::Site(record) = record {
            let (origin, _, mut core) = self.federation(now);
            origin.on_stored(record, &mut core);
        }
        if let Record::Finished(result) = record {
            self.dispatcher.on_result_stored(result);
            self.activity.observe(result);
            let settings = self.dispatcher.settings();
            let whole = Part::Whole { succeeded: result.exit.ending.is_success() };
            if settings.span_one_in.is_some()
                && let Some(Job { submitted, .. }) = self.ledger.jobs().get_live(result.task.job)
                && let Some(sampling) = settings.sampling(*submitted)
                && let Some(span) = sampling.span(result.task, now - *submitted, whole)
            {
                effects.push(Effect::Span(span));
            }
        }
    }

    /// Brings the other parts in line with a change to the ledger.
    fn follow(&mut self, change: &Change, now: Time, effects: &mut Vec<Effect<C>>) {
        match *change {
            Change::JobAdded(id) => {
                let stored = self.ledger.jobs().get(id).expect("it was just added");
                self.dispatcher.add_job(id, stored, self.ledger.cluster().policy, &self.fleet, now);
                self.link_job(id, now);
            }
            Change::Reserved(ref ids) => self.head_starts.on_reserved(ids.clone()),
            Change::DependencyMet(id) => {
                let stored = self.ledger.jobs().get(id).expect("it was just changed");
                self.dispatcher.follow_dependencies(id, stored);
            }
            Change::JobAdvanced(id) => {
                self.assess_quota(id);
                self.callers.on_results(id);
            }
            Change::JobOver(id) => {
                self.assess_quota(id);
                self.on_job_end(id, effects);
            }
            Change::JobCancelled(id) => {
                self.dispatcher.cancel_job(id);
                self.outbox.broadcast(Order::Cancel(id));
                self.on_job_end(id, effects);
            }
            Change::TaskWithdrawn(task) => {
                // The task's node hears of this in the reply to its next heartbeat.
                if let Some(holder) = self.dispatcher.cancel_task(task) {
                    self.outbox.send(holder, Order::RollCall);
                }
                self.origin.on_stopped(task.job, &self.ledger);
                match self.ledger.jobs().get(task.job) {
                    Some(job) if job.is_over() => self.on_job_end(task.job, effects),
                    Some(job) if job.spec.options.part.is_some() => {
                        self.callers.on_results(task.job)
                    }
                    _ => {}
                }
            }
            Change::TaskReopened(task) => {
                let stored = self.ledger.jobs().get(task.job).expect("it was just changed");
                self.dispatcher.reopen(
                    task,
                    stored,
                    self.ledger.cluster().policy,
                    &self.fleet,
                    now,
                );
            }
            Change::Pools => self.outbox.broadcast(self.ledger.cluster().pools_order()),
            Change::Drains => self.outbox.broadcast(Order::RollCall),
            Change::Groups => self.dispatcher.set_shares(&self.ledger.cluster().groups),
            Change::Models(ref change) => {
                effects.push(Effect::DiscardModels(change.evicted.clone()));
                self.advance_rollout(now);
                self.outbox.broadcast(Order::RollCall);
            }
            Change::None | Change::JobRepeated(_) => {}
        }
    }

    fn on_job_end(&mut self, id: JobId, effects: &mut Vec<Effect<C>>) {
        self.callers.on_end(id);
        self.origin.on_stopped(id, &self.ledger);
        if let Some(job) = self.ledger.jobs().get(id)
            && !job.uploads.is_empty()
        {
            effects.push(Effect::DiscardValues(job.uploads.clone()));
        }
        self.journal.record_all(self.dependencies.on_end(id, &self.ledger));
        self.journal.record_all(self.dispatcher.on_job_end(id, &self.ledger));
    }

    fn assess_quota(&mut self, id: JobId) {
        if let Some(stored) = self.ledger.jobs().get_live(id) {
            self.dispatcher.set_quota(id, self.quotas.assess(id, stored));
        }
    }

    fn advance_rollout(&mut self, now: Time) {
        if let Some(verdict) =
            self.rollout.advance(&self.ledger.cluster().catalogue, &self.fleet, now)
        {
            self.journal.record(Record::Model(verdict));
        }
    }
}
