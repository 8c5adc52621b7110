//! Between the `raft` crate's types and ours.

use fabriq_protocol::{GroupId, NodeId};
use protobuf::ProtobufEnum;
use raft::eraftpb::{Entry, EntryType, Message, MessageType};

use crate::peer::{LogEntry, RaftMessage};

impl LogEntry {
    pub(crate) fn from_raft(entry: &Entry) -> Self {
        Self { term: entry.term, is_conf_change: entry.entry_type != EntryType::EntryNormal, data: entry.data.clone() }
    }

    pub(crate) fn into_raft(self, index: u64) -> Entry {
        let entry_type = if self.is_conf_change { EntryType::EntryConfChangeV2 } else { EntryType::EntryNormal };
        Entry { entry_type, term: self.term, index, data: self.data, ..Entry::default() }
    }
}

impl RaftMessage {
    pub(crate) fn from_raft(group: GroupId, floor: u64, message: &Message) -> Self {
        Self {
            group,
            kind: message.msg_type.value() as u8,
            reject: message.reject,
            term: message.term,
            log_term: message.log_term,
            index: message.index,
            commit: message.commit,
            commit_term: message.commit_term,
            reject_hint: message.reject_hint,
            floor,
            context: message.context.to_vec(),
            entries: message.entries.iter().map(LogEntry::from_raft).collect(),
        }
    }

    pub(crate) fn is_from_leader(&self) -> bool {
        matches!(self.message_type(), Some(MessageType::MsgAppend | MessageType::MsgHeartbeat))
    }

    pub(crate) fn into_raft(self, from: NodeId, to: NodeId) -> Option<Message> {
        Some(Message {
            msg_type: self.message_type()?,
            to,
            from,
            term: self.term,
            log_term: self.log_term,
            index: self.index,
            commit: self.commit,
            commit_term: self.commit_term,
            reject: self.reject,
            reject_hint: self.reject_hint,
            context: self.context.into(),
            entries: (self.index + 1..).zip(self.entries).map(|(index, entry)| entry.into_raft(index)).collect(),
            ..Message::default()
        })
    }
}
