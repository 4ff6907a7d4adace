//! Between Python's values and the client's.
//!
//! Nothing here runs Python code, which a signal could interrupt with another caller's result in
//! hand.

use pyo3::{
    exceptions::PyTypeError,
    intern,
    prelude::*,
    types::{PyByteArray, PyBytes, PyMemoryView, PySequence, PyString},
};
use ringway::{KEY_BYTES_MAX, PAYLOAD_BYTES_MAX, RequestError};
use ringway_proto::client::{Answer, CallError};

/// A key or a payload.
pub enum Data<'py> {
    Bytes(Bound<'py, PyBytes>),
    Text(Bound<'py, PyString>),
}

impl<'py> Data<'py> {
    /// A number is an error, not that many zeros.
    pub fn new(value: &Bound<'py, PyAny>) -> PyResult<Data<'py>> {
        Ok(if let Ok(bytes) = value.cast::<PyBytes>() {
            Data::Bytes(bytes.clone())
        } else if let Ok(text) = value.cast::<PyString>() {
            Data::Text(text.clone())
        } else if let Ok(view) = PyMemoryView::from(value) {
            Data::Bytes(view.call_method0("tobytes")?.cast_into()?)
        } else {
            let kind = value.get_type().name()?;
            return Err(PyTypeError::new_err(format!(
                "a key or payload is bytes or str, not {kind}"
            )));
        })
    }

    /// The two halves of an item that was given to `request_many`.
    pub fn pair(item: &Bound<'py, PyAny>) -> PyResult<(Data<'py>, Data<'py>)> {
        // A key of two letters is a sequence of two, too.
        let is_data = item.is_instance_of::<PyString>()
            || item.is_instance_of::<PyBytes>()
            || item.is_instance_of::<PyByteArray>();
        match item.cast::<PySequence>() {
            Ok(pair) if !is_data && pair.len()? == 2 => {
                Ok((Data::new(&pair.get_item(0)?)?, Data::new(&pair.get_item(1)?)?))
            }
            _ => {
                Err(PyTypeError::new_err(format!("this {} is not a pair", item.get_type().name()?)))
            }
        }
    }

    pub fn bytes(&self) -> PyResult<&[u8]> {
        match self {
            Data::Bytes(bytes) => Ok(bytes.as_bytes()),
            Data::Text(text) => Ok(text.to_str()?.as_bytes()),
        }
    }
}

/// Makes the package's replies and errors.
pub struct Classes {
    errors: Py<PyModule>,
    reply: Py<PyAny>,
    new_object: Py<PyAny>,
}

impl Classes {
    pub fn import(py: Python<'_>) -> PyResult<Classes> {
        Ok(Classes {
            errors: py.import("ringway._errors")?.unbind(),
            reply: py.import("ringway._values")?.getattr("Reply")?.unbind(),
            new_object: py.get_type::<PyAny>().getattr("__new__")?.unbind(),
        })
    }

    pub fn reply<'py>(
        &self,
        py: Python<'py>,
        answer: &Answer<'_>,
        is_named: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let reply = self.new_object.bind(py).call1((&self.reply,))?;
        reply.setattr(intern!(py, "payload"), PyBytes::new(py, answer.payload))?;
        reply.setattr(intern!(py, "epoch"), answer.epoch.0)?;
        reply.setattr(intern!(py, "hops"), answer.hops)?;
        reply.setattr(intern!(py, "owner"), is_named.then(|| answer.owner.as_str()))?;
        Ok(reply)
    }

    pub fn error<'py>(
        &self,
        py: Python<'py>,
        class: &str,
        text: &str,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.errors.bind(py).call_method1(class, (text,))
    }

    /// The error of a call. While connecting, silence is `Unreachable` and no `Timeout`.
    pub fn failure<'py>(
        &self,
        py: Python<'py>,
        error: CallError,
        is_connecting: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let class = match error {
            CallError::Failed(failure) => {
                let (errors, code) = (self.errors.bind(py), failure as u8);
                return match errors.getattr("BY_CODE")?.get_item(code) {
                    Ok(class) => class.call0(),
                    Err(_) => errors.call_method1("from_code", (code,)),
                };
            }
            CallError::Unreachable(..) if is_connecting => "Unreachable",
            CallError::Unreachable(..) => "NotSent",
            CallError::Refused(..) => "Refused",
            CallError::Malformed => "Malformed",
            CallError::Timeout | CallError::Stopped => "Timeout",
        };
        self.error(py, class, &RequestError::from(error).to_string())
    }

    pub fn opening_error(&self, py: Python<'_>, error: &RequestError) -> PyErr {
        let is_refusal = matches!(error, RequestError::Refused { .. });
        let class = if is_refusal { "Refused" } else { "Unreachable" };
        self.error(py, class, &error.to_string()).map_or_else(|fault| fault, PyErr::from_value)
    }

    /// The result of a pair that cannot be sent.
    pub fn pair_error<'py>(&self, py: Python<'py>, error: PyErr) -> PyResult<Bound<'py, PyAny>> {
        let error = error.into_value(py).into_bound(py).into_any();
        if error.is_instance(&self.errors.bind(py).getattr("TooLarge")?)? {
            return Ok(error);
        }
        self.error(py, "BadPair", &format!("expected (key, payload): {error}"))
    }

    /// A `Timeout` for a request that never left.
    pub fn unsent<'py>(&self, py: Python<'py>, why: &str) -> PyResult<Bound<'py, PyAny>> {
        let error = self.error(py, "Timeout", &format!("the request was not sent, since {why}"))?;
        error.setattr("may_have_been_handled", false)?;
        Ok(error)
    }

    /// Raises `TooLarge`, with the limit, for a message that no node would take.
    pub fn check_size(&self, py: Python<'_>, key: &[u8], payload: &[u8]) -> PyResult<()> {
        for (what, size, limit) in
            [("key", key.len(), KEY_BYTES_MAX), ("payload", payload.len(), PAYLOAD_BYTES_MAX)]
        {
            if size > limit {
                let text = format!("a {what} has at most {limit} bytes, not {size}");
                return Err(PyErr::from_value(self.error(py, "TooLarge", &text)?));
            }
        }
        Ok(())
    }
}
