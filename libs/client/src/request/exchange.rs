//! One request, which is sent again and again until it is answered or the client gives up.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use async_nats::RequestErrorKind;
use bytes::Bytes;
use dunlin_protocol::api::{ApiError, Encoding, ErrorCode};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep, timeout};

use super::link::{EncodedRequest, Link, LinkSnapshot, NatsReply};
use super::pacing::{LargeRequestTimeout, REPLY_TIMEOUT, Window};

/// How long one request for a job's end or its results lets the controller wait. It is short
/// because a controller that dies takes the request with it.
pub const LONG_POLL: Duration = Duration::from_secs(2);
/// How long to keep trying a cluster that has never answered and has no controller.
const NO_CONTROLLER_PATIENCE: Duration = Duration::from_secs(3);
/// Where NATS has several servers, that time must allow for an election and then a takeover.
const ELECTION_PATIENCE: Duration = Duration::from_secs(20);
/// The pause before a request is sent again starts short, for a controller that is just coming up,
/// and doubles each time.
const BACKOFF_INITIAL: Duration = Duration::from_millis(1);
const BACKOFF_MAX: Duration = Duration::from_millis(25);
/// The pause grows to this instead while the controller says that it cannot answer yet.
const BACKOFF_MAX_WHEN_BUSY: Duration = Duration::from_secs(1);
/// How often a request that has no reply yet checks the link.
const TICK: Duration = Duration::from_millis(250);
/// A request that has made no progress for this long pings the server.
const PING_AFTER: Duration = Duration::from_secs(1);
/// No refusal is longer than this, so a longer reply need not be decoded to see whether it is one.
const REFUSAL_BYTES_MAX: usize = 16 << 10;

/// What all the exchanges of one client share.
#[derive(Debug)]
pub struct Connection {
    link: Arc<Link>,
    bulk_window: Window,
    large_request_timeout: LargeRequestTimeout,
}

impl Connection {
    pub fn new(link: Arc<Link>) -> Self {
        Self { link, bulk_window: Window::new(), large_request_timeout: LargeRequestTimeout::new() }
    }
}

/// Why a request has no answer.
#[derive(Clone, Debug)]
pub enum Cause {
    Disconnected,
    /// NATS answers, and says that no controller listens.
    NoController,
    TimedOut,
    Refused(ApiError),
}

#[derive(Debug)]
pub struct GaveUp {
    pub cause: Cause,
    /// A copy of the request was sent, and a controller may have acted on it or may yet do so.
    pub may_have_arrived: bool,
}

#[derive(Debug)]
pub struct Exchange<'a> {
    connection: &'a Connection,
    request: &'a EncodedRequest,
    /// The exchange gives up when `time_without_progress` exceeds this.
    patience: Duration,
    /// The time spent trying since the link was last seen to be working through a queue.
    time_without_progress: Duration,
    /// The replies to earlier copies of the request. They are late, but any of them would still do.
    overdue: FuturesUnordered<Pin<Box<dyn Future<Output = NatsReply> + Send>>>,
    /// Why the latest copy failed.
    cause: Cause,
    may_have_arrived: bool,
}

/// What to do next about the request.
enum Step {
    /// Return this reply, which may be to any copy of the request.
    Finish(Bytes),
    Resend,
    GiveUp,
}

impl<'a> Exchange<'a> {
    pub fn new(
        connection: &'a Connection,
        request: &'a EncodedRequest,
        patience: Duration,
    ) -> Self {
        Self {
            connection,
            request,
            patience,
            time_without_progress: Duration::ZERO,
            overdue: FuturesUnordered::new(),
            cause: Cause::TimedOut,
            may_have_arrived: false,
        }
    }

    /// Returns the reply, which is still encoded and may be a refusal.
    pub async fn run(mut self) -> Result<Bytes, GaveUp> {
        let began = Instant::now();
        let mut backoff = BACKOFF_INITIAL;
        let reply = loop {
            match self.send_copy().await {
                Step::Finish(reply) => break reply,
                Step::Resend if !self.is_out_of_patience() => {}
                Step::Resend | Step::GiveUp => {
                    let Self { cause, may_have_arrived, .. } = self;
                    return Err(GaveUp { cause, may_have_arrived });
                }
            }
            backoff = (backoff * 2).min(match self.cause {
                Cause::Refused(_) => BACKOFF_MAX_WHEN_BUSY,
                _ => BACKOFF_MAX,
            });
            sleep(backoff).await;
            self.time_without_progress += backoff;
        };
        if self.request.is_large() {
            let elapsed = began.elapsed().saturating_sub(self.request.work_time);
            self.connection.link.record_upload();
            self.connection.large_request_timeout.record_reply(elapsed);
        }
        Ok(reply)
    }

    /// Sends one copy of the request, and waits for its reply.
    async fn send_copy(&mut self) -> Step {
        let Connection { link, bulk_window, .. } = self.connection;
        let mut slot = None;
        if self.request.is_bulk() {
            match self.wait_for(bulk_window.acquire(), None, || false).await {
                Ok(acquired) => slot = Some(acquired),
                Err(step) => return step,
            }
        }

        let before_queuing = link.snapshot();
        let sending = link.send(self.request);
        let mut pending_reply = match self.wait_for(sending, Some(REPLY_TIMEOUT), || false).await {
            Ok(pending_reply) => Box::pin(pending_reply),
            Err(step) => {
                self.blame_silence();
                link.reconnect_if_suspect(before_queuing);
                return step;
            }
        };

        let before_sending = link.snapshot();
        let sent_at = Instant::now();
        let earlier_copy_may_have_arrived = std::mem::replace(&mut self.may_have_arrived, true);
        match self.wait_for_reply(&mut pending_reply, sent_at, before_sending).await {
            Ok(Ok(reply)) => {
                let Some(reply) = self.accept(reply) else { return Step::Resend };
                if let Some(slot) = slot {
                    bulk_window.release(slot, sent_at.elapsed());
                }
                return Step::Finish(reply);
            }
            Ok(Err(RequestErrorKind::MaxPayloadExceeded)) => {
                let message =
                    "the request is larger than NATS allows; set its `max_payload` to 1MB";
                self.cause = Cause::Refused(ErrorCode::Invalid.because(message));
                self.may_have_arrived = earlier_copy_may_have_arrived;
                return Step::GiveUp;
            }
            Ok(Err(RequestErrorKind::NoResponders)) => {
                self.cause = Cause::NoController;
                self.may_have_arrived = earlier_copy_may_have_arrived;
            }
            Ok(Err(_)) => self.cause = Cause::Disconnected,
            Err(Step::Resend) => {
                self.blame_silence();
                self.overdue.push(pending_reply);
            }
            Err(Step::GiveUp) => {
                self.blame_silence();
                return Step::GiveUp;
            }
            Err(finish @ Step::Finish(_)) => return finish,
        }
        link.reconnect_if_suspect(before_sending);
        Step::Resend
    }

    /// Waits out the time that the request allows for its work, and then the reply's timeout. The
    /// link is watched only during the second, since silence is to be expected during the first.
    async fn wait_for_reply(
        &mut self,
        mut reply: impl Future<Output = NatsReply> + Unpin,
        sent_at: Instant,
        before_sending: LinkSnapshot,
    ) -> Result<NatsReply, Step> {
        let work_time = self.request.work_time;
        let reply_timeout = self.reply_timeout();
        if let Ok(reply) = timeout(work_time.saturating_add(TICK), &mut reply).await {
            self.time_without_progress += sent_at.elapsed().min(TICK);
            return Ok(reply);
        }
        self.time_without_progress += work_time.min(LONG_POLL) + TICK;
        let link = &self.connection.link;
        let has_broken = || link.has_broken_since(before_sending);
        self.wait_for(reply, Some(reply_timeout - TICK), has_broken).await
    }

    /// Waits for `event`, or else returns the step to take in its place. The wait ends early if an
    /// earlier copy is answered, if patience runs out, if `has_broken` says so, or if the link has
    /// been idle for `idle_limit`.
    ///
    /// Time is counted in ticks and not by the clock. So a process that was paused, or whose caller
    /// was busy elsewhere, is charged for one tick at most.
    async fn wait_for<T>(
        &mut self,
        event: impl Future<Output = T>,
        idle_limit: Option<Duration>,
        has_broken: impl Fn() -> bool,
    ) -> Result<T, Step> {
        let link = &self.connection.link;
        let mut event = pin!(event);
        let mut idle = Duration::ZERO;
        loop {
            tokio::select! {
                biased;
                value = &mut event => return Ok(value),
                Some(late) = self.overdue.next() => {
                    match late.ok().and_then(|reply| self.accept(reply)) {
                        Some(reply) => return Err(Step::Finish(reply)),
                        None => continue,
                    }
                }
                // The block puts off making the timer, which an event that is ready does not need.
                () = async { sleep(TICK).await } => {}
            }
            if link.is_congested() {
                self.time_without_progress = Duration::ZERO;
                idle = Duration::ZERO;
            } else {
                self.time_without_progress += TICK;
                idle = if link.may_be_sending() { Duration::ZERO } else { idle + TICK };
            }
            if self.is_out_of_patience() {
                return Err(Step::GiveUp);
            }
            if has_broken() || idle_limit.is_some_and(|limit| idle >= limit) {
                return Err(Step::Resend);
            }
            if self.time_without_progress >= PING_AFTER {
                link.ping();
            }
        }
    }

    /// Returns the reply, unless it says that the controller cannot answer yet.
    fn accept(&mut self, reply: Bytes) -> Option<Bytes> {
        self.connection.link.record_controller_reply();
        if reply.len() <= REFUSAL_BYTES_MAX
            && let Err(error) =
                Encoding::of(&self.request.payload).decode_reply::<IgnoredAny>(&reply)
            && error.code == ErrorCode::Unavailable
        {
            self.cause = Cause::Refused(error);
            return None;
        }
        Some(reply)
    }

    /// Records why no reply has come at all.
    fn blame_silence(&mut self) {
        let is_connected = self.connection.link.is_connected();
        self.cause = if is_connected { Cause::TimedOut } else { Cause::Disconnected };
    }

    fn reply_timeout(&self) -> Duration {
        if self.request.is_large() {
            self.connection.large_request_timeout.get(self.overdue.len() as u32)
        } else {
            REPLY_TIMEOUT
        }
    }

    fn is_out_of_patience(&self) -> bool {
        let link = &self.connection.link;
        // A controller that listens but is slow gets the full patience. One that has never been
        // there is given up on sooner.
        let is_controller_missing = matches!(self.cause, Cause::NoController)
            && !self.may_have_arrived
            && !link.has_reached_controller();
        let mut patience = self.patience;
        if is_controller_missing {
            let shorter =
                if link.is_clustered() { ELECTION_PATIENCE } else { NO_CONTROLLER_PATIENCE };
            patience = patience.min(shorter);
        }
        self.time_without_progress > patience
    }
}
