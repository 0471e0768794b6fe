//! Reading a job's tasks from Python, a page at a time.

use dunlin_client::Pager;
use dunlin_client::api::GetResults;
use pyo3::prelude::*;

use crate::convert::to_json;
use crate::runtime::{ProcessLocal, block_on};

#[pyclass]
#[derive(Debug)]
pub struct TaskPages(ProcessLocal<Pager<GetResults>>);

impl From<Pager<GetResults>> for TaskPages {
    fn from(pager: Pager<GetResults>) -> Self {
        Self(ProcessLocal::new(pager))
    }
}

#[pymethods]
impl TaskPages {
    fn next(&mut self, py: Python<'_>) -> PyResult<Option<String>> {
        Ok(block_on(py, self.0.get_mut()?.next())?.map(|page| to_json(page.tasks)))
    }
}
