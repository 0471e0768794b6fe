//! Objects and references, as Python holds them.

use std::path::PathBuf;

use bytes::BytesMut;
use dunlin_client::objects::LocalObject;
use dunlin_client::{Arguments, Client, Part, Returned};
use dunlin_protocol::{ObjectId, limits};
use futures_util::FutureExt;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::runtime::{ProcessLocal, block_on};
use crate::{buffer, convert, errors};

pyo3::import_exception!(concurrent.futures, TimeoutError);

const SHORT_BYTES: usize = 128;

/// An object that a client has on its own machine.
#[pyclass(frozen)]
#[derive(Debug)]
pub struct Object(pub ProcessLocal<LocalObject>);

#[pymethods]
impl Object {
    #[getter]
    fn id(&self) -> PyResult<String> {
        Ok(self.0.get()?.id().to_string())
    }
}

#[pyclass(frozen)]
#[derive(Debug)]
pub struct Reference(pub ProcessLocal<dunlin_client::Reference>);

impl From<dunlin_client::Reference> for Reference {
    fn from(reference: dunlin_client::Reference) -> Self {
        Self(ProcessLocal::new(reference))
    }
}

#[pymethods]
impl Reference {
    fn value(&self, py: Python<'_>, seconds: Option<f64>) -> PyResult<Py<PyAny>> {
        let reference = self.0.get()?;
        let fetched = block_on(py, async {
            Ok(tokio::time::timeout(convert::time_limit(seconds), reference.value()).await)
        })?;
        match fetched.map_err(|_| TimeoutError::new_err(()))? {
            Ok(Returned::Bytes(bytes)) => PyBytes::new(py, &bytes).into_py_any(py),
            Ok(Returned::Object(object)) => {
                buffer::contents(py, object.open()?, object.id().length())
            }
            Err(failure) => errors::from_failure(py, failure).into_value(py).into_py_any(py),
        }
    }

    fn share(&self, py: Python<'_>) -> PyResult<Option<(u64, u32)>> {
        let task = block_on(py, self.0.get()?.share().map(Ok))?;
        Ok(task
            .map_err(|failure| errors::from_failure(py, failure))?
            .map(|it| (it.job.0, it.ordinal)))
    }

    fn fetch_on_demand(&self) -> PyResult<()> {
        self.0.get()?.fetch_on_demand();
        Ok(())
    }

    fn fetch_eagerly(&self) -> PyResult<()> {
        self.0.get()?.fetch_eagerly();
        Ok(())
    }
}

/// A node's folder of objects, as its workers use it.
#[pyclass(frozen)]
#[derive(Debug)]
pub struct Folder(dunlin_objects::Folder);

#[pymethods]
impl Folder {
    #[new]
    fn new(path: PathBuf) -> PyResult<Self> {
        Ok(Self(dunlin_objects::Folder::at(path)?))
    }

    fn read(&self, py: Python<'_>, id: &str) -> PyResult<Py<PyAny>> {
        let object: ObjectId = id.parse().map_err(PyValueError::new_err)?;
        buffer::contents(py, self.0.open(object)?, object.length())
    }

    fn write(&self, py: Python<'_>, parts: Vec<Bound<'_, PyAny>>) -> PyResult<String> {
        buffer::with_bytes(py, &parts, |parts| Ok(self.0.write(parts)?.to_string()))
    }
}

pub fn put(py: Python<'_>, client: &Client, parts: &[Bound<'_, PyAny>]) -> PyResult<LocalObject> {
    buffer::with_bytes(py, parts, |parts| client.objects().local()?.put(parts))
}

/// `arguments` are either bytes, or a list of bytes, objects and references.
pub fn arguments(client: &Client, arguments: &Bound<'_, PyAny>) -> PyResult<Arguments> {
    if arguments.is_instance_of::<PyBytes>() {
        return Ok(match part(client, arguments)? {
            Part::Bytes(bytes) => Arguments::Bytes(bytes),
            object => Arguments::Parts(vec![object]),
        });
    }
    let parts = arguments.try_iter()?.map(|item| part(client, &item?));
    parts.collect::<PyResult<_>>().map(Arguments::Parts)
}

fn part(client: &Client, item: &Bound<'_, PyAny>) -> PyResult<Part> {
    Ok(if let Ok(bytes) = item.cast::<PyBytes>() {
        if bytes.as_bytes().len() <= limits::INLINE_VALUE_BYTES {
            Part::Bytes(convert::copy_bytes(bytes))
        } else {
            Part::Object(put(item.py(), client, std::slice::from_ref(item))?)
        }
    } else if let Ok(object) = item.cast::<Object>() {
        Part::Object(object.get().0.get()?.clone())
    } else {
        item.cast::<Reference>()?.get().0.get()?.part()
    })
}

/// Does [`arguments`] for many calls. Short ones share a buffer, which saves allocating each.
pub fn arguments_of_all(client: &Client, all: &[Bound<'_, PyAny>]) -> PyResult<Vec<Arguments>> {
    let mut shared = BytesMut::new();
    let convert = |one: &Bound<'_, PyAny>| match one.cast::<PyBytes>().map(|it| it.as_bytes()) {
        Ok(short) if short.len() <= SHORT_BYTES => {
            if shared.capacity() < short.len() {
                shared = BytesMut::with_capacity(SHORT_BYTES * all.len().min(64));
            }
            shared.extend_from_slice(short);
            Ok(Arguments::Bytes(shared.split().freeze()))
        }
        _ => arguments(client, one),
    };
    all.iter().map(convert).collect()
}
