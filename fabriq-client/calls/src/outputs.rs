//! The messages that one settlement pushes.

use fabriq_protocol::{batch::MessageRef, fault::Fault, limits};

#[derive(Default)]
pub struct Outputs {
    /// The queue or topic of each.
    pub targets: Vec<String>,
    pub bytes: Vec<u8>,
}

impl Outputs {
    /// Checks every limit, since a leader would refuse the whole request that this shares with others.
    pub fn add(&mut self, target: String, message: &MessageRef) -> Result<(), Fault> {
        message.check()?;
        limits::check_name(&target)?;
        message.write(&mut self.bytes);
        self.targets.push(target);
        limits::check_size("the list of outputs", self.targets.len(), limits::OUTPUTS_MAX, "messages")?;
        limits::check_size("the list of outputs", self.bytes.len(), limits::BATCH_BYTES_MAX, "bytes")
    }
}
