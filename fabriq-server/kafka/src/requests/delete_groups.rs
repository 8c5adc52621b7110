//! DeleteGroups: forgets groups that have no members, with their offsets.

use fabriq_protocol::fault::Code;

use super::Request;
use crate::{
    call::{Call, gather},
    error::Error,
    wire::{NO_THROTTLE, Parsed, Reader, Writer},
};

pub struct DeleteGroups(Vec<String>);

impl Request for DeleteGroups {
    fn read(from: &mut Reader) -> Parsed<Self> {
        from.get().map(Self)
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let caller = call.client.caller();
        let deleted = gather(self.0.iter().map(|name| caller.delete_group(name))).await;
        out.put(NO_THROTTLE);
        out.structs(self.0.into_iter().zip(deleted), |out, (name, deleted)| {
            let error = match deleted {
                Ok(()) => Error::None,
                Err(failure) if failure.is(Code::NOT_FOUND) => Error::GroupIdNotFound,
                Err(failure) => Error::about_group(&failure, Error::NonEmptyGroup),
            };
            out.put((name, error));
        });
    }
}
