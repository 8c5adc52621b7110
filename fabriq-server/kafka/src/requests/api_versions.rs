//! ApiVersions: what is served.

use super::{APIS, Header};
use crate::{
    error::Error,
    wire::{NO_THROTTLE, Since, Writer},
};

pub fn write(header: &Header, out: &mut Writer) {
    out.put(if header.is_served() { Error::None } else { Error::UnsupportedVersion });
    out.structs(&APIS, |out, api| out.put((api.key, *api.versions.start(), *api.versions.end())));
    out.put(Since(1, NO_THROTTLE));
}
