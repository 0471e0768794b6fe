//! Passing large runs of bytes to and from Python without copying them.
//!
//! PyO3 offers the buffer protocol only from Python 3.11 on, when it joined the stable interface.
//! Python 3.10 has the same two functions with the same layout, so they are declared here.

#![expect(unsafe_code, reason = "Python's buffer protocol is a C interface")]

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::Read;
use std::marker::PhantomData;
use std::{ptr, slice};

use memmap2::MmapMut;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use pyo3::{IntoPyObjectExt, ffi};
use rustix::mm::{Advice, madvise};

/// A shorter object is read and not mapped, because a process may have only some 65,000 mappings.
const MAPPED_BYTES_MIN: u64 = 512 << 10;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Asks for the bytes as one contiguous run.
const SIMPLE: c_int = 0;

/// Python's `Py_buffer`.
#[repr(C)]
#[derive(Debug)]
struct RawBuffer {
    start: *const u8,
    owner: *mut ffi::PyObject,
    length: isize,
    item_size: isize,
    is_read_only: c_int,
    dimensions: c_int,
    layout: [*mut c_void; 5],
}

unsafe extern "C" {
    fn PyObject_GetBuffer(
        exporter: *mut ffi::PyObject,
        view: *mut RawBuffer,
        flags: c_int,
    ) -> c_int;
    fn PyBuffer_Release(view: *mut RawBuffer);
}

/// The bytes of a Python object, such as an array. They cannot be freed or moved while this lives.
#[derive(Debug)]
pub struct Buffer<'py> {
    raw: Box<RawBuffer>,
    _attached: PhantomData<Python<'py>>,
}

impl<'py> Buffer<'py> {
    pub fn of(exporter: &Bound<'py, PyAny>) -> PyResult<Self> {
        let mut raw = Box::new(RawBuffer {
            start: ptr::null(),
            owner: ptr::null_mut(),
            length: 0,
            item_size: 0,
            is_read_only: 0,
            dimensions: 0,
            layout: [ptr::null_mut(); 5],
        });
        // SAFETY: This thread holds the GIL, and `raw` has the layout of a `Py_buffer`.
        if unsafe { PyObject_GetBuffer(exporter.as_ptr(), &raw mut *raw, SIMPLE) } != 0 {
            return Err(PyErr::fetch(exporter.py()));
        }
        Ok(Self { raw, _attached: PhantomData })
    }

    pub fn bytes(&self) -> &[u8] {
        if self.raw.length == 0 {
            return &[];
        }
        // SAFETY: The exporter keeps this many bytes in place until the buffer is released. Another
        // thread could still write to them, but then the object would only fail its hash.
        unsafe { slice::from_raw_parts(self.raw.start, self.raw.length as usize) }
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        // SAFETY: The buffer was filled in and is released once, by the thread that holds the GIL.
        unsafe { PyBuffer_Release(&raw mut *self.raw) }
    }
}

/// Calls `write` with the bytes of these objects, and lets other threads run meanwhile.
pub fn with_bytes<T: Send>(
    py: Python<'_>,
    exporters: &[Bound<'_, PyAny>],
    write: impl FnOnce(&[&[u8]]) -> std::io::Result<T> + Send,
) -> PyResult<T> {
    let buffers = exporters.iter().map(Buffer::of).collect::<PyResult<Vec<_>>>()?;
    let parts: Vec<_> = buffers.iter().map(Buffer::bytes).collect();
    Ok(py.detach(|| write(&parts))?)
}

/// Does what `bytes(exporter)` does. A long copy is several times quicker, as it gets huge pages.
#[pyfunction]
pub fn to_bytes<'py>(exporter: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let buffer = Buffer::of(exporter)?;
    let source = buffer.bytes();
    // SAFETY: This thread holds the GIL. Given no contents, Python makes a `bytes` that its caller may
    // fill in. The advice covers only pages within that, and does not change what they hold.
    unsafe {
        let made = ffi::PyBytes_FromStringAndSize(ptr::null(), source.len() as isize);
        let copy = Bound::from_owned_ptr_or_err(exporter.py(), made)?;
        let start = ffi::PyBytes_AsString(copy.as_ptr()).cast::<u8>();
        let skipped = start.align_offset(HUGE_PAGE_BYTES);
        if let Some(rest @ HUGE_PAGE_BYTES..) = source.len().checked_sub(skipped) {
            let whole_pages = rest - rest % HUGE_PAGE_BYTES;
            let _ = madvise(start.add(skipped).cast(), whole_pages, Advice::LinuxHugepage);
        }
        ptr::copy_nonoverlapping(source.as_ptr(), start, source.len());
        Ok(copy)
    }
}

/// A private, writable mapping of an object. `dunlin.values` makes a `memoryview` of it.
#[pyclass(frozen)]
#[derive(Debug)]
pub struct Mapping {
    #[pyo3(get)]
    address: usize,
    #[pyo3(get)]
    length: usize,
    _memory: MmapMut,
}

/// A writable copy of an object's contents, as a `bytearray` or a `Mapping`.
pub fn contents(py: Python<'_>, mut file: File, length: u64) -> PyResult<Py<PyAny>> {
    if length < MAPPED_BYTES_MIN {
        return PyByteArray::new_with(py, length as usize, |bytes| Ok(file.read_exact(bytes)?))?
            .into_py_any(py);
    }
    let mut memory = dunlin_objects::map_private(&file)?;
    Mapping {
        address: memory.as_mut_ptr().expose_provenance(),
        length: memory.len(),
        _memory: memory,
    }
    .into_py_any(py)
}
