//! How one field of a request also becomes a flag of the command line and a keyword in Python.
//!
//! A field that is marked `#[option(..)]` inside [`with_options`] gets an [`OptionSpec`]. The
//! command line builds its flags from those when it starts, and `./run schemas` writes Python's
//! list of keywords from them. A job file and a NATS request need nothing more, because they are
//! decoded straight into the request.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use super::JobRef;
use super::checks::check_resource_name;
use crate::units::{Delay, Rate, Size, Span, Swept};
use crate::{Policy, RetryCause, Sensitivity, limits};

/// Declares a request, and gives it a method `options` that describes its marked fields.
///
/// A field has its doc comment, then any `#[serde(..)]`, then any `#[option(..)]`. The last must
/// give `heading`, and may then give `value_name` and `is_of_one_job`, as in [`OptionSpec`].
macro_rules! with_options {
    (
        $(#[$attribute:meta])*
        pub struct $request:ident {$(
            $(#[doc = $doc:literal])+
            $(#[serde $serde:tt])?
            $(#[option(heading = $heading:expr $(, $setting:ident = $value:expr)*)])?
            pub $field:ident: $type:ty,
        )*}
    ) => {
        $(#[$attribute])*
        pub struct $request {$(
            $(#[doc = $doc])+
            $(#[serde $serde])?
            pub $field: $type,
        )*}

        impl $request {
            /// Describes the fields that are marked as options, in the order of their declaration.
            pub fn options() -> Vec<$crate::api::OptionSpec<Self>> {
                use $crate::api::options::{OptionField, OptionSpec};

                let mut options = Vec::new();
                $(
                    let _doc = concat!($($doc, "\n"),+);
                    $(
                        let set = |request: &mut Self, text: &str| request.$field.set(text);
                        let option = OptionSpec::new::<$type>(stringify!($field), _doc, $heading, set);
                        options.push(OptionSpec { $($setting: $value.into(),)* ..option });
                    )?
                )*
                options
            }
        }
    };
}
pub(super) use with_options;

/// Describes one option of the request `R`.
#[derive(Clone, Debug)]
pub struct OptionSpec<R> {
    /// The name of the field. The flag has the same name, with hyphens for underscores.
    pub name: &'static str,
    /// The field's doc comment.
    pub doc: &'static str,
    /// The heading under which `--help` lists the flag.
    pub heading: &'static str,
    /// What `--help` calls the flag's value, if the usual name for its kind will not do.
    pub value_name: Option<&'static str>,
    /// Whether the option has a meaning only for one whole job. Python's `submit` and `map` refuse
    /// such an option, because they store their calls as any number of jobs.
    pub is_of_one_job: bool,
    pub shape: Shape,
    pub kind: ValueKind,
    /// Parses one value as a user types it, and puts it in the field. The value is added to a list
    /// or a map, and replaces anything else.
    pub set: fn(&mut R, &str) -> Result<(), String>,
}

/// How many values an option holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    One,
    List,
    /// Values by name, each typed as `NAME=VALUE`.
    Map,
}

/// What each value of an option is. This decides how its flag is parsed, and its type in Python.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    /// On or off. Its flag takes no value.
    Switch,
    /// A whole number that cannot be negative.
    Count,
    Integer,
    Number,
    NumberOrText,
    Duration,
    DurationOrDate,
    Size,
    Text,
    Job,
    RetryCause,
}

/// A type of single value that an option may hold. Implement it beside a new type, such as an
/// enum, to use that type in an option.
pub trait OptionValue: FromStr<Err: Display> {
    const KIND: ValueKind;

    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|error: Self::Err| error.to_string())
    }
}

/// A type that an option's field may have: a value, an optional value, a list or a map.
pub(super) trait OptionField {
    const SHAPE: Shape;
    type Value: OptionValue;

    /// See [`OptionSpec::set`].
    fn set(&mut self, text: &str) -> Result<(), String>;
}

impl<R> OptionSpec<R> {
    pub(super) fn new<F: OptionField>(
        name: &'static str,
        doc: &'static str,
        heading: &'static str,
        set: fn(&mut R, &str) -> Result<(), String>,
    ) -> Self {
        Self {
            name,
            doc,
            heading,
            value_name: None,
            is_of_one_job: false,
            shape: F::SHAPE,
            kind: F::Value::KIND,
            set,
        }
    }
}

macro_rules! option_values {
    ($($type:ty => $kind:ident,)*) => {$(
        impl OptionValue for $type {
            const KIND: ValueKind = ValueKind::$kind;
        }
    )*};
}

option_values! {
    bool => Switch,
    u64 => Count,
    f32 => Number,
    f64 => Number,
    Span => Duration,
    Delay => DurationOrDate,
    Size => Size,
    Swept<Size> => Size,
    Swept<f64> => NumberOrText,
    Rate => NumberOrText,
    RetryCause => RetryCause,
    String => Text,
    Policy => Text,
    Sensitivity => Text,
    JobRef => Job,
}

impl OptionValue for u32 {
    const KIND: ValueKind = ValueKind::Count;

    fn parse(text: &str) -> Result<Self, String> {
        parse_within(text, Self::MIN, Self::MAX)
    }
}

impl OptionValue for i32 {
    const KIND: ValueKind = ValueKind::Integer;

    fn parse(text: &str) -> Result<Self, String> {
        parse_within(text, Self::MIN, Self::MAX)
    }
}

/// Parses a whole number. If that does not fit in `T`, the error gives the range that does.
fn parse_within<T: TryFrom<i64> + Display>(text: &str, min: T, max: T) -> Result<T, String> {
    let number = text.parse::<i64>().map_err(|error| error.to_string())?;
    number.try_into().map_err(|_| format!("{number} is not in {min}..={max}"))
}

impl<T: OptionValue> OptionField for T {
    const SHAPE: Shape = Shape::One;
    type Value = T;

    fn set(&mut self, text: &str) -> Result<(), String> {
        T::parse(text).map(|value| *self = value)
    }
}

impl<T: OptionValue> OptionField for Option<T> {
    const SHAPE: Shape = Shape::One;
    type Value = T;

    fn set(&mut self, text: &str) -> Result<(), String> {
        T::parse(text).map(|value| *self = Some(value))
    }
}

impl<T: OptionValue> OptionField for Vec<T> {
    const SHAPE: Shape = Shape::List;
    type Value = T;

    fn set(&mut self, text: &str) -> Result<(), String> {
        T::parse(text).map(|value| self.push(value))
    }
}

impl OptionField for BTreeMap<String, String> {
    const SHAPE: Shape = Shape::Map;
    type Value = String;

    fn set(&mut self, text: &str) -> Result<(), String> {
        let (key, value) = parse_label(text)?;
        self.insert(key, value);
        Ok(())
    }
}

impl OptionField for BTreeMap<String, u32> {
    const SHAPE: Shape = Shape::Map;
    type Value = u32;

    fn set(&mut self, text: &str) -> Result<(), String> {
        let (name, amount) = parse_resource(text)?;
        self.insert(name, amount);
        Ok(())
    }
}

/// Parses a label that is typed as `KEY=VALUE`.
pub fn parse_label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((check_resource_name(key)?.to_owned(), parse_name(value)?))
}

/// Parses a counted resource that is typed as `NAME=N`.
pub fn parse_resource(text: &str) -> Result<(String, u32), String> {
    let (name, amount) = parse_label(text)?;
    Ok((name, amount.parse().map_err(|_| "write NAME=N, with a whole number")?))
}

/// Parses a node's name or a label's value.
pub fn parse_name(text: &str) -> Result<String, String> {
    if !(1..=limits::NAME_BYTES).contains(&text.len()) || text.contains(char::is_control) {
        return Err(format!("give 1 to {} bytes of printable text", limits::NAME_BYTES));
    }
    Ok(text.to_owned())
}
