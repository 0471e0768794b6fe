//! Makes a part whole. A site can ask the origin nothing, so whatever a node at home would ask for is
//! put in the part.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_protocol::api::{ApiError, ErrorCode, GetProducts, JobRef, Product, TaskProduct};
use dunlin_protocol::sites::{Refusal, Work};
use dunlin_protocol::{Body, FetchedFiles, JobId, ObjectId, TaskId, Value, limits, wire};

use crate::ferry::Made;
use crate::host::{Cluster, Host, may_pass, until};

/// A value that is shorter than this takes less room than the name of an object.
const TINY_BYTES: usize = 64;

/// Returns the objects that had to be made for the part to fit in a message.
pub(crate) async fn complete<H: Host>(work: &mut Work, host: &H) -> Result<Made<H>, Refusal> {
    let mut wanted: Vec<_> = work.values().flat_map(Value::results).collect();
    if let Body::Command(command) = &work.template.body {
        wanted.extend(command.inputs.iter().filter(|it| it.archive.is_none()).map(|it| it.task));
    }
    let values = values_of(wanted, host).await?;
    for (place, input) in (0..).zip(&mut work.inputs) {
        let Some(arguments) = &mut input.value else { continue };
        arguments.resolve(|producer| values.get(&producer).cloned());
        if arguments.results().next().is_some() {
            return Err(Refusal::InputLost(place, None));
        }
    }
    if let Body::Command(command) = &mut work.template.body {
        for input in command.inputs.iter_mut().filter(|it| it.archive.is_none()) {
            input.archive = Some(
                values.get(&input.task).cloned().ok_or(Refusal::InputLost(0, Some(input.task)))?,
            );
        }
        for job in command.inputs_from.clone() {
            let files =
                products(job, Product::Files, None, host).await.map_err(|error| error.message);
            let files = files.and_then(|files| FetchedFiles::of(job, command, files));
            command.fetched.extend(files.map_err(|cause| {
                Refusal::Declined(format!("cannot get the files of job {job}: {cause}"))
            })?);
        }
        command.inputs_from.clear();
    }
    let mut made = Made::<H>::new();
    if work.bytes() > wire::MESSAGE_BYTES {
        for value in movable_values(work) {
            let Value::Inline(bytes) = value else { continue };
            if bytes.len() > TINY_BYTES {
                let object = ObjectId::of(bytes);
                made.insert(
                    object,
                    host.hold(bytes).map_err(|error| Refusal::Declined(error.message))?,
                );
                *value = Value::Object(object);
            }
        }
    }
    if work.bytes() > limits::CHUNK_BYTES + wire::MESSAGE_BYTES / 4 {
        return Err(Refusal::Declined(
            "a task takes too many files to be sent to another site".into(),
        ));
    }
    Ok(made)
}

/// The refusal for a part that names an object of which the origin has no copy left.
pub(crate) fn lacking(object: ObjectId, work: &Work) -> Refusal {
    let names = |value: &Value| value.objects().any(|other| other == object);
    let place = work.inputs.iter().position(|input| input.value.as_ref().is_some_and(names));
    let producer = match &work.template.body {
        Body::Command(command) => {
            command.inputs.iter().find(|it| it.archive.as_ref().is_some_and(names))
        }
        Body::Call(_) => None,
    };
    Refusal::InputLost(place.unwrap_or(0) as u32, producer.map(|input| input.task))
}

/// The values that may be objects: archives, and the parts of calls' arguments.
fn movable_values(work: &mut Work) -> Vec<&mut Value> {
    match &mut work.template.body {
        Body::Command(command) => {
            let outputs = command.inputs.iter_mut().filter_map(|input| input.archive.as_mut());
            outputs.chain(command.fetched.iter_mut().map(|files| &mut files.archive)).collect()
        }
        Body::Call(_) => {
            let arguments = work.inputs.iter_mut().filter_map(|input| input.value.as_mut());
            let parts = arguments.flat_map(|value| match value {
                Value::Parts(parts) => Arc::make_mut(parts),
                only => std::slice::from_mut(only),
            });
            parts.collect()
        }
    }
}

/// The values or outputs of these tasks. Any that is no longer kept is left out.
async fn values_of(
    mut tasks: Vec<TaskId>,
    host: &impl Host,
) -> Result<BTreeMap<TaskId, Value>, Refusal> {
    tasks.sort_unstable();
    tasks.dedup();
    let mut values = BTreeMap::new();
    for tasks in tasks.chunk_by(|a, b| a.job == b.job) {
        let (job, places) = (tasks[0].job, tasks.iter().map(|task| task.ordinal).collect());
        let found = match products(job, Product::Value, Some(places), host).await {
            Err(error) if error.code == ErrorCode::Expired => Vec::new(),
            found => found.map_err(|error| Refusal::Declined(error.message))?,
        };
        values.extend(
            found.iter().filter_map(|it| Some((TaskId { job, ordinal: it.place }, it.value()?))),
        );
    }
    Ok(values)
}

async fn products(
    job: JobId,
    product: Product,
    places: Option<Vec<u32>>,
    host: &impl Host,
) -> Result<Vec<TaskProduct>, ApiError> {
    let mut request = GetProducts { job: JobRef(job), product, places, from: 0 };
    let mut all = Vec::new();
    loop {
        let mut page =
            until(host, |error| !may_pass(error), async || host.origin().ask(&request).await)
                .await?;
        all.append(&mut page.products);
        let Some(next) = page.next else { return Ok(all) };
        request.from = next;
    }
}
