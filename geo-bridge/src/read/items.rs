//! What the readers of all formats share: where their items go, and their limits.

use crate::{Code, Error, Result, feature::NewFeature};

/// Of a row, a line or a feature.
pub(super) const ITEM_BYTES_MAX: usize = 16 << 20;
pub(super) const NOT_UTF8: &str =
    "is not UTF-8; save the file as that, or import it with its --encoding, such as windows-1252";

/// Takes what the user should know of a file, though it is no fault.
pub type Remark<'a> = &'a dyn Fn(String);

/// A feature of a file. Without an id of its own, it has a hash of its content.
pub(super) struct Found {
    pub new_feature: NewFeature,
    pub has_id: bool,
}

/// Takes each item with the line that it starts on. An error ends the reading.
pub type Sink<'a, T> = &'a mut dyn FnMut(u64, Result<T>) -> Result<()>;

pub(super) fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the file cannot be read: {error}"))
}

pub(super) fn too_large(line: u64) -> Error {
    Error::new(
        Code::TooLarge,
        format!("line {line}: a row or feature is too large: the limit is {ITEM_BYTES_MAX} bytes"),
    )
}
