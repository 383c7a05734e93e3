//! What a later release stored, and this one has no field for.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::job::plain;

/// The options of a stored job that this release does not know. They are kept when the job is
/// stored again, and a job that has any must not be started, as it would run without them.
///
/// Each is found by its path: the keys and indices that lead to it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct UnknownFields(BTreeMap<Vec<String>, Value>);

impl UnknownFields {
    /// As if a newer release had stored one field, at a path such as `spec.gpus`.
    #[cfg(test)]
    pub fn named(path: &str) -> Self {
        Self([(path.split('.').map(str::to_owned).collect(), Value::Bool(true))].into())
    }

    /// Says that the job is from a newer release, and names the fields. `None` if there are none.
    pub fn notice(&self) -> Option<String> {
        let names: Vec<String> = self.0.keys().map(|path| path.join(".")).collect();
        let names = plain(names.join(", "));
        (!self.is_empty()).then(|| {
            format!("it is from a newer jobpen, and this release does not know its {names}")
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn insert(&mut self, path: Vec<String>, value: Value) {
        self.0.insert(path, value);
    }

    /// Leaves out the top-level field `name`.
    pub(super) fn without(mut self, name: &str) -> Self {
        self.0.remove(&[name.to_owned()][..]);
        self
    }

    /// Makes the paths that lead through the top-level field `name` start inside it.
    pub(super) fn relative_to(self, name: &str) -> Self {
        let shorten = |(path, value): (Vec<String>, Value)| match &path[..] {
            [first, rest @ ..] if first == name => (rest.to_vec(), value),
            _ => (path, value),
        };
        Self(self.0.into_iter().map(shorten).collect())
    }

    /// Puts each field back where it was. One whose parent has since been cleared goes with it.
    pub(super) fn restore(&self, root: &mut Value) {
        for (path, value) in &self.0 {
            if let Some((name, parents)) = path.split_last()
                && let Some(Value::Object(parent)) = parents.iter().try_fold(&mut *root, child)
            {
                parent.entry(name).or_insert_with(|| value.clone());
            }
        }
    }
}

/// An object that is missing is made: it is left out when none of its known fields is set.
fn child<'a>(parent: &'a mut Value, step: &String) -> Option<&'a mut Value> {
    match parent {
        Value::Object(fields) => Some(fields.entry(step).or_insert_with(|| Map::new().into())),
        Value::Array(items) => items.get_mut(step.parse::<usize>().ok()?),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn restored(path: &str, mut root: Value) -> Value {
        UnknownFields::named(path).restore(&mut root);
        root
    }

    #[test]
    fn a_field_goes_back_unless_its_parent_was_cleared_or_its_name_is_taken() {
        assert_eq!(restored("a.b.c", json!({"a": {}})), json!({"a": {"b": {"c": true}}}));
        assert_eq!(restored("a.1.c", json!({"a": [{}, {}]})), json!({"a": [{}, {"c": true}]}));
        assert_eq!(restored("a.c", json!({"a": null})), json!({"a": null}));
        assert_eq!(restored("a", json!({"a": 1})), json!({"a": 1}));
    }

    #[test]
    fn the_notice_is_safe_to_print() {
        assert_eq!(UnknownFields::default().notice(), None);
        let notice = UnknownFields::named("spec.\x1b[2J").notice().unwrap();
        assert!(notice.ends_with(r"does not know its spec.\x1b[2J"), "{notice}");
    }
}
