//! Following one job's results from Python.

use pyo3::prelude::*;

use crate::convert::{self, Printed, PyOutcomes};
use crate::runtime::{ProcessLocal, block_on};

#[pyclass]
#[derive(Debug)]
pub struct Collector(ProcessLocal<dunlin_client::Collector>);

impl From<dunlin_client::Collector> for Collector {
    fn from(collector: dunlin_client::Collector) -> Self {
        Self(ProcessLocal::new(collector))
    }
}

#[pymethods]
impl Collector {
    fn next(&mut self, py: Python<'_>) -> PyResult<Option<PyOutcomes>> {
        let outcomes = block_on(py, self.0.get_mut()?.next())?;
        Ok(outcomes.map(|outcomes| convert::outcomes(py, outcomes)))
    }

    fn take_printed(&mut self, py: Python<'_>, kind: &str) -> PyResult<Vec<Printed>> {
        Ok(convert::printed(py, kind, self.0.get_mut()?.take_printed()))
    }
}
