//! Shows an enum to users by the names that it has in the API.

/// Implements `Display` for an enum without fields, with the names that serde gives its variants.
macro_rules! display_as_serialized {
    ($type:ty) => {
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    };
}
pub(crate) use display_as_serialized;
