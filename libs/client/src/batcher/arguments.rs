//! Turns the arguments of calls into what a submission says of them.

use std::sync::Arc;

use bytes::Bytes;
use dunlin_protocol::api::{Schedules, SetSchedule, Submit, Submitted};
use dunlin_protocol::{JobId, TaskId, Value, limits};

use super::call::{Arguments, Call, Part, Returned, Stage};
use super::target::Target;
use crate::client::Client;
use crate::collector::Failure;
use crate::error::Error;
use crate::objects::{LocalObject, Objects};

/// Encodes arguments, and collects the objects on this machine that they name.
pub(super) struct Encoder<'a> {
    objects: &'a Objects,
    pub single: Vec<LocalObject>,
    /// The objects that other jobs are likely to name too.
    pub shared: Vec<LocalObject>,
}

impl<'a> Encoder<'a> {
    pub fn new(objects: &'a Objects) -> Self {
        Self { objects, single: Vec::new(), shared: Vec::new() }
    }

    /// `earlier` are the calls before this one in the same job. If a call whose value it takes has
    /// failed, this returns that call's failure.
    pub fn encode(
        &mut self,
        arguments: &Arguments,
        earlier: &[Arc<Call>],
    ) -> Result<Value, Failure> {
        let mut room = limits::INLINE_VALUE_BYTES;
        let parts = match arguments {
            Arguments::Bytes(bytes) => return self.bytes(bytes, &mut room),
            Arguments::Parts(parts) => parts.iter().map(|part| match part {
                Part::Bytes(bytes) => self.bytes(bytes, &mut room),
                Part::Object(object) => Ok(name(object, &mut self.single)),
                Part::Result(producer) => self.result(producer, earlier, &mut room),
            }),
        };
        let value = Value::Parts(parts.collect::<Result<_, _>>()?);
        // The controller would refuse this too, but along with every other call of the same job.
        value.check_size().map_err(Error::invalid)?;
        Ok(value)
    }

    /// `room` is how many more bytes may travel inside this call.
    fn bytes(&mut self, bytes: &Bytes, room: &mut usize) -> Result<Value, Failure> {
        // An object's id would take more room than so few bytes do.
        if bytes.len() <= (*room).max(48) {
            *room = room.saturating_sub(bytes.len());
            return Ok(Value::Inline(bytes.clone()));
        }
        let object =
            self.objects.local().and_then(|local| local.put(&[bytes])).map_err(Error::from)?;
        Ok(name(&object, &mut self.single))
    }

    fn result(
        &mut self,
        producer: &Arc<Call>,
        earlier: &[Arc<Call>],
        room: &mut usize,
    ) -> Result<Value, Failure> {
        let state = producer.state();
        match &state.stage {
            Stage::Failed(failure) => Err(failure.clone()),
            Stage::Here(Returned::Bytes(bytes)) => self.bytes(bytes, room),
            // Only a value that was put has no task, and that is meant for many calls.
            Stage::Here(Returned::Object(object)) if state.task.is_none() => {
                Ok(name(object, &mut self.shared))
            }
            Stage::Here(Returned::Object(object)) => Ok(name(object, &mut self.single)),
            Stage::Remote(object) => Ok(Value::Object(*object)),
            Stage::Unsent | Stage::Stored => {
                let position = earlier.binary_search_by_key(&producer.id, |call| call.id).ok();
                let position =
                    position.filter(|position| Arc::ptr_eq(&earlier[*position], producer));
                let own =
                    position.map(|position| TaskId { job: JobId::OWN, ordinal: position as u32 });
                let unknown =
                    || Error::invalid("a call takes the value of one that has not been submitted");
                Ok(Value::Result(own.or(state.task).ok_or_else(unknown)?))
            }
        }
    }
}

fn name(object: &LocalObject, named: &mut Vec<LocalObject>) -> Value {
    named.push(object.clone());
    Value::Object(object.id())
}

impl Target {
    /// Stores one job, with a call for each of `arguments`. It outlives this client, so all that it
    /// names is put in the durable store first. Any value that it takes must be on this machine.
    pub async fn submit(
        &self,
        client: &Client,
        arguments: Vec<impl Into<Arguments>>,
    ) -> Result<Submitted, Error> {
        self.store_then(client, arguments, |job| client.submit(job)).await
    }

    /// Like [`submit`](Self::submit), but the calls become the job of this schedule.
    pub async fn schedule(
        &self,
        client: &Client,
        arguments: Vec<impl Into<Arguments>>,
        schedule: SetSchedule,
    ) -> Result<Schedules, Error> {
        let set = |job: Submit| client.set_schedule(SetSchedule { job: job.into(), ..schedule });
        self.store_then(client, arguments, set).await
    }

    async fn store_then<T, F: Future<Output = Result<T, Error>>>(
        &self,
        client: &Client,
        arguments: Vec<impl Into<Arguments>>,
        send: impl FnOnce(Submit) -> F,
    ) -> Result<T, Error> {
        let objects = client.objects();
        let mut encoder = Encoder::new(objects);
        let payloads =
            arguments.into_iter().map(|arguments| encoder.encode(&arguments.into(), &[]));
        let payloads =
            payloads.collect::<Result<_, _>>().map_err(|it| Error::invalid(it.to_string()))?;
        let submit = self.submission(payloads, objects, &mut encoder.shared)?;
        let mut named = [encoder.single, encoder.shared].concat();
        named.sort_by_key(LocalObject::id);
        named.dedup_by_key(|object| object.id());
        let ids: Vec<_> = named.iter().map(LocalObject::id).collect();
        objects.store_then(&ids, |position| Ok(named[position].open()?), send(submit)).await
    }
}
