//! What a later release stored, and this one has no field for.

use std::collections::BTreeMap;

use serde_json::Value;

/// The options of a stored job that this release does not know. They are kept when the job is
/// stored again, and a job that has any must not be started, as it would run without them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct UnknownFields(BTreeMap<String, Value>);

impl UnknownFields {
    /// As if a newer release had stored one field, at a path such as `spec.gpus`.
    #[cfg(test)]
    pub fn named(path: &str) -> Self {
        Self([(path.to_owned(), Value::Bool(true))].into())
    }

    /// Says that the job is from a newer release, and names the fields. `None` if there are none.
    pub fn notice(&self) -> Option<String> {
        let names: Vec<&str> = self.0.keys().map(String::as_str).collect();
        let names = crate::job::plain(names.join(", "));
        (!self.0.is_empty()).then(|| {
            format!("it is from a newer jobpen, and this release does not know its {names}")
        })
    }
}
