//! A function to call, with its options.

use std::sync::Arc;

use dunlin_client::api::{Encoding, Submit};
use dunlin_protocol::Value;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::objects::Object;
use crate::runtime::ProcessLocal;
use crate::{convert, errors};

#[pyclass(frozen)]
#[derive(Debug)]
pub struct Target(pub ProcessLocal<Arc<dunlin_client::Target>>);

#[pymethods]
impl Target {
    #[new]
    fn new(
        body: &str,
        code: Option<Bound<'_, PyBytes>>,
        buffers: Vec<Bound<'_, Object>>,
    ) -> PyResult<Self> {
        let template: Submit = Encoding::Json
            .decode(body.as_bytes())
            .map_err(|error| errors::from_error(&error.into()))?;
        let code = code.map(|code| Value::Inline(convert::copy_bytes(&code)));
        let buffers = buffers.iter().map(|object| object.get().0.get().cloned());
        let buffers = buffers.collect::<PyResult<_>>()?;
        Ok(Self(ProcessLocal::new(dunlin_client::Target::with_buffers(
            Submit { code, ..template },
            buffers,
        ))))
    }
}
