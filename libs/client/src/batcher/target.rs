//! What a batch's calls have in common.

use std::io;
use std::sync::{Arc, Mutex};

use dunlin_protocol::Value;
use dunlin_protocol::api::Submit;

use crate::objects::{LocalObject, Objects};

/// A function up to this size travels with its calls. A larger one becomes an object.
const INLINE_CODE_BYTES: usize = 4 << 10;

/// A function to call and the options to call it with: a submission that lacks only the arguments.
#[derive(Debug)]
pub struct Target {
    template: Submit,
    /// The further parts of the function.
    buffers: Vec<LocalObject>,
    /// The object of a function that is large, once it has been needed.
    code: Mutex<Option<LocalObject>>,
}

impl Target {
    pub fn new(template: Submit) -> Arc<Self> {
        Self::with_buffers(template, Vec::new())
    }

    /// The worker gets these objects as further parts of the template's `code`.
    pub fn with_buffers(template: Submit, buffers: Vec<LocalObject>) -> Arc<Self> {
        Arc::new(Self { template, buffers, code: Mutex::default() })
    }

    pub(super) fn kind(&self) -> String {
        self.template.kind.as_ref().or(self.template.function.as_ref()).cloned().unwrap_or_default()
    }

    pub(super) fn may_run_again(&self) -> bool {
        !self.template.at_most_once
    }

    pub(super) fn code_bytes(&self) -> usize {
        self.template.code.as_ref().map_or(0, Value::bytes)
    }

    /// The submission for these calls. Adds the objects of its function to `named`.
    pub(super) fn submission(
        &self,
        payloads: Vec<Value>,
        objects: &Objects,
        named: &mut Vec<LocalObject>,
    ) -> io::Result<Submit> {
        let mut submit = Submit { payloads: Some(payloads), ..self.template.clone() };
        let Some(code) = &mut submit.code else { return Ok(submit) };
        if let Value::Inline(bytes) = &code
            && bytes.len() > INLINE_CODE_BYTES
        {
            let mut cached = self.code.lock().expect("no holder panics");
            let object = cached.take().map_or_else(|| objects.local()?.put(&[bytes]), Ok)?;
            *code = Value::Object(object.id());
            named.push(cached.insert(object).clone());
        }
        if !self.buffers.is_empty() {
            let buffers = self.buffers.iter().map(|object| Value::Object(object.id()));
            *code = Value::Parts([code.clone()].into_iter().chain(buffers).collect());
            named.extend_from_slice(&self.buffers);
        }
        Ok(submit)
    }
}
