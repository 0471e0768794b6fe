//! Converts what an earlier release stored into the types that the code uses now: the *live* types.
//!
//! MessagePack stores a struct's fields by position, so any change to a live type changes its
//! encoding. Each released format therefore has frozen types of its own, which never change.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;

use crate::{AttemptId, JobId, NodeId, TaskId, Time};

/// A value of a released format, which converts to the live type that has taken its place.
pub trait Upgrade {
    type Live;

    fn upgrade(self) -> Self::Live;
}

/// A stored value whose live form is in an [`Arc`].
#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub struct Shared<T>(pub T);

/// Declares frozen structs whose fields have the same names as the live ones.
///
/// If the live type has gained fields, follow the struct with `=> { field: value }` to give each a
/// value, or with `..value;` to take them all from another value of the live type.
#[macro_export]
macro_rules! frozen_structs {
    ($($visibility:vis struct $name:ident => $live:ty { $($field:ident: $type:ty),* $(,)? }
       $(=> { $($new:ident: $value:expr),* $(,)? })? $(..$rest:expr;)?)*) => {$(
        #[derive(Debug, serde::Deserialize)]
        $visibility struct $name { $($field: $type),* }

        impl $crate::upgrade::Upgrade for $name {
            type Live = $live;

            fn upgrade(self) -> Self::Live {
                Self::Live { $($field: self.$field.upgrade(),)* $($($new: $value,)*)? $(..$rest)? }
            }
        }
    )*};
}

/// Declares frozen enums whose variants have no fields, and have the same names as the live ones.
#[macro_export]
macro_rules! frozen_enums {
    ($($visibility:vis enum $name:ident => $live:ty { $($variant:ident $(= $stored:literal)?),* $(,)? })*) => {$(
        #[derive(Debug, serde::Deserialize)]
        $visibility enum $name { $($(#[serde(rename = $stored)])? $variant),* }

        impl $crate::upgrade::Upgrade for $name {
            type Live = $live;

            fn upgrade(self) -> Self::Live {
                match self { $(Self::$variant => Self::Live::$variant),* }
            }
        }
    )*};
}

macro_rules! same_in_every_format {
    ($($type:ty),*) => {$(
        impl Upgrade for $type {
            type Live = Self;

            fn upgrade(self) -> Self {
                self
            }
        }
    )*};
}

same_in_every_format!(bool, u8, u16, u32, u64, i32, f32, f64, String, Bytes, Duration, Range<u64>);
// The encodings of ids and times are part of every format, and must not change.
same_in_every_format!(AttemptId, JobId, NodeId, TaskId, Time, BTreeSet<JobId>, BTreeSet<String>);

impl<T: Upgrade> Upgrade for Shared<T> {
    type Live = Arc<T::Live>;

    fn upgrade(self) -> Self::Live {
        Arc::new(self.0.upgrade())
    }
}

impl<T: Upgrade> Upgrade for Option<T> {
    type Live = Option<T::Live>;

    fn upgrade(self) -> Self::Live {
        self.map(T::upgrade)
    }
}

impl<T: Upgrade> Upgrade for Vec<T> {
    type Live = Vec<T::Live>;

    fn upgrade(self) -> Self::Live {
        self.into_iter().map(T::upgrade).collect()
    }
}

impl<T: Upgrade> Upgrade for VecDeque<T> {
    type Live = VecDeque<T::Live>;

    fn upgrade(self) -> Self::Live {
        self.into_iter().map(T::upgrade).collect()
    }
}

impl<K: Ord, V: Upgrade> Upgrade for BTreeMap<K, V> {
    type Live = BTreeMap<K, V::Live>;

    fn upgrade(self) -> Self::Live {
        self.into_iter().map(|(key, value)| (key, value.upgrade())).collect()
    }
}

impl<A: Upgrade, B: Upgrade> Upgrade for (A, B) {
    type Live = (A::Live, B::Live);

    fn upgrade(self) -> Self::Live {
        (self.0.upgrade(), self.1.upgrade())
    }
}
