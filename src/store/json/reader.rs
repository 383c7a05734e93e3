//! A serde deserializer over parsed JSON. Unlike serde_json's own, it notes each field that the
//! type ignores, and its errors have a kind and a path.

use std::cell::RefCell;

use serde::de::value::{MapAccessDeserializer, SeqDeserializer};
use serde::de::{DeserializeSeed, Error, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use serde_json::{Map, Value};

use super::mismatch::Mismatch;
use crate::store::UnknownFields;

#[derive(Clone, Copy)]
enum PathStep<'a> {
    Field(&'a str),
    Index(usize),
}

#[derive(Clone, Copy)]
pub struct LenientReader<'a> {
    value: &'a Value,
    /// The object or array that holds `value`, and where.
    parent: Option<(&'a LenientReader<'a>, PathStep<'a>)>,
    unknown: &'a RefCell<UnknownFields>,
}

impl<'a> LenientReader<'a> {
    pub fn new(value: &'a Value, unknown: &'a RefCell<UnknownFields>) -> Self {
        Self { value, parent: None, unknown }
    }

    fn child(&'a self, step: PathStep<'a>, value: &'a Value) -> Self {
        Self { value, parent: Some((self, step)), unknown: self.unknown }
    }

    fn fields(&'a self, object: &'a Map<String, Value>) -> Fields<'a> {
        Fields { object: self, rest: object.iter(), current: None }
    }

    fn path(&self) -> Vec<String> {
        let Some((parent, step)) = self.parent else { return Vec::new() };
        let mut path = parent.path();
        path.push(match step {
            PathStep::Field(name) => name.to_owned(),
            PathStep::Index(index) => index.to_string(),
        });
        path
    }
}

impl<'de> Deserializer<'de> for LenientReader<'_> {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(truth) => visitor.visit_bool(*truth),
            Value::Number(number) => match (number.as_u64(), number.as_i64()) {
                (Some(whole), _) => visitor.visit_u64(whole),
                (_, Some(negative)) => visitor.visit_i64(negative),
                _ => visitor.visit_f64(number.as_f64().unwrap_or(f64::NAN)),
            },
            Value::String(text) => visitor.visit_str(text),
            Value::Array(items) => {
                let item = |(index, item)| self.child(PathStep::Index(index), item);
                SeqDeserializer::new(items.iter().enumerate().map(item)).deserialize_any(visitor)
            }
            Value::Object(object) => visitor.visit_map(self.fields(object)),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        match self.value {
            Value::String(variant) => visitor.visit_enum(variant.as_str().into_deserializer()),
            Value::Object(object) if object.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(self.fields(object)))
            }
            // The visitor refuses any other shape.
            _ => self.deserialize_any(visitor),
        }
    }

    /// A struct asks for this for each field that it does not have.
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        self.unknown.borrow_mut().insert(self.path(), self.value.clone());
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct identifier
    }
}

impl IntoDeserializer<'_, Mismatch> for LenientReader<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct Fields<'a> {
    object: &'a LenientReader<'a>,
    rest: serde_json::map::Iter<'a>,
    /// The value of the key that was read last.
    current: Option<LenientReader<'a>>,
}

impl<'de> MapAccess<'de> for Fields<'_> {
    type Error = Mismatch;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Mismatch> {
        let Some((name, value)) = self.rest.next() else { return Ok(None) };
        self.current = Some(self.object.child(PathStep::Field(name), value));
        seed.deserialize(Key(name)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Mismatch> {
        let value = self.current.take().ok_or_else(|| Mismatch::missing_field("key"))?;
        seed.deserialize(value).map_err(|error| error.within(|| value.path().join(".")))
    }
}

/// The key of an object. In JSON it is text, even where the type has a number.
struct Key<'a>(&'a str);

macro_rules! number_from_key {
    ($($method:ident)+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
            match (self.0.parse(), self.0.parse()) {
                (Ok(whole), _) => visitor.visit_u64(whole),
                (_, Ok(negative)) => visitor.visit_i64(negative),
                _ => self.deserialize_any(visitor),
            }
        }
    )+};
}

impl<'de> Deserializer<'de> for Key<'_> {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_str(self.0)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        visitor.visit_enum(self.0.into_deserializer())
    }

    number_from_key! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    forward_to_deserialize_any! {
        bool i128 u128 f32 f64 char str string bytes byte_buf option unit unit_struct seq tuple
        tuple_struct map struct identifier ignored_any
    }
}
