//! An amount that may differ among the tasks of a sweep.

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};

use super::TextOrNumber;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Swept<T> {
    Same(T),
    /// Text with placeholders, such as `{gigabytes}G`, which gives each task's amount.
    Each(String),
}

impl<T: Copy> Swept<T> {
    pub fn same(&self) -> Option<T> {
        if let Self::Same(amount) = self { Some(*amount) } else { None }
    }

    pub fn text(&self) -> Option<&String> {
        if let Self::Each(text) = self { Some(text) } else { None }
    }
}

impl<T> From<T> for Swept<T> {
    fn from(amount: T) -> Self {
        Self::Same(amount)
    }
}

impl<T: FromStr> FromStr for Swept<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        if text.contains('{') {
            Ok(Self::Each(text.to_owned()))
        } else {
            text.parse().map(Self::Same)
        }
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Swept<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrNumber::new("an amount, or text with placeholders"))
    }
}

impl<T> JsonSchema for Swept<T> {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "number"], "description": "an amount, or text with placeholders" })
    }
}
