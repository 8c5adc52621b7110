//! The actions, by name.

use fabriq_protocol::access::Scope;
use serde_json::Value;

use super::{call::Call, error::Result};

/// What an action takes on its queue. The cluster checks again, but some answers come from this node's catalog.
pub(super) fn scope_of(action: &str) -> Scope {
    match action.trim_end_matches("Batch") {
        "SendMessage" => Scope::PUSH,
        "ReceiveMessage" | "DeleteMessage" | "ChangeMessageVisibility" => Scope::POP,
        _ if action.starts_with("Get") || action.starts_with("List") => Scope::SEE,
        _ => Scope::ADMIN,
    }
}

/// The parameters of the actions that destroy or move messages. AWS passes over others, but one such as `DryRun` was
/// meant to hold the action back.
fn parameters_of(action: &str) -> Option<&[&str]> {
    match action {
        "PurgeQueue" | "DeleteQueue" => Some(&["QueueUrl"]),
        "StartMessageMoveTask" => Some(&["SourceArn", "DestinationArn", "MaxNumberOfMessagesPerSecond"]),
        _ => None,
    }
}

impl Call<'_> {
    /// `None` for an action that does not exist.
    pub async fn perform(&self, action: &str) -> Option<Result<Value>> {
        if let Some(Err(error)) = parameters_of(action).map(|known| self.params.check_known(known)) {
            return Some(Err(error));
        }
        Some(match action {
            "SendMessage" => self.send_message().await,
            "SendMessageBatch" => self.send_message_batch().await,
            "ReceiveMessage" => self.receive_message().await,
            "DeleteMessage" => self.delete_message().await,
            "DeleteMessageBatch" => self.delete_message_batch().await,
            "ChangeMessageVisibility" => self.change_message_visibility().await,
            "ChangeMessageVisibilityBatch" => self.change_message_visibility_batch().await,
            "CreateQueue" => self.create_queue().await,
            "GetQueueUrl" => self.get_queue_url().await,
            "ListQueues" => self.list_queues().await,
            "ListDeadLetterSourceQueues" => self.list_dead_letter_source_queues().await,
            "DeleteQueue" => self.delete_queue().await,
            "PurgeQueue" => self.purge_queue().await,
            "GetQueueAttributes" => self.get_queue_attributes().await,
            "SetQueueAttributes" => self.set_queue_attributes().await,
            "TagQueue" => self.tag_queue().await,
            "UntagQueue" => self.untag_queue().await,
            "ListQueueTags" => self.list_queue_tags().await,
            "AddPermission" => self.add_permission().await,
            "RemovePermission" => self.remove_permission().await,
            "StartMessageMoveTask" => self.start_message_move_task().await,
            "ListMessageMoveTasks" => self.list_message_move_tasks().await,
            "CancelMessageMoveTask" => self.cancel_message_move_task().await,
            _ => return None,
        })
    }
}
