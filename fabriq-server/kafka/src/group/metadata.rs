//! Who is in a group and what each was assigned, as the shard stores it.
//!
//! ```text
//! metadata = i8 1, i32 generation, protocol type, protocol, leader, member*
//! member   = id, instance, client id, host, i32 session ms, i32 rebalance ms, assignment, (name, metadata)*
//! ```
//!
//! The fields are encoded as in a flexible request.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;

use crate::wire::{Malformed, Parsed, Reader, Writer};

const FORMAT: i8 = 1;
const CONSUMER: &str = "consumer";
/// Stands for every name where a right is checked.
const ALL_TOPICS: &str = "";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Member {
    /// Only a static member has one.
    pub instance: Option<String>,
    pub client_id: String,
    pub host: String,
    pub session: Duration,
    pub rebalance: Duration,
    /// The ways of assigning that it knows, its favourite first, each with what it wants.
    pub protocols: Vec<(String, Bytes)>,
    pub assignment: Bytes,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct GroupMetadata {
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub members: BTreeMap<String, Member>,
}

impl Member {
    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, metadata)| metadata)
    }

    /// About what it takes in a group's metadata, without its assignment.
    pub fn bytes(&self) -> usize {
        let protocols = self.protocols.iter().map(|(name, metadata)| 16 + name.len() + metadata.len());
        128 + 2 * self.client_id.len() + self.instance.as_ref().map_or(0, String::len) + protocols.sum::<usize>()
    }

    /// What it subscribes to. Where that cannot be told, it may be anything.
    pub fn topics(&self, protocol_type: &str) -> Vec<String> {
        let subscribed = |(_, metadata): &(String, Bytes)| {
            let subscription = Reader::new(metadata.clone(), 0, false).get::<(i16, Vec<String>)>();
            subscription
                .ok()
                .filter(|_| protocol_type == CONSUMER)
                .map_or_else(|| vec![ALL_TOPICS.to_owned()], |(_, topics)| topics)
        };
        self.protocols.iter().flat_map(subscribed).collect()
    }
}

impl GroupMetadata {
    /// A group without members has only its offsets, which consumers stored.
    pub fn kind(&self) -> &str {
        if self.members.is_empty() { CONSUMER } else { &self.protocol_type }
    }

    pub fn topics(&self) -> BTreeSet<String> {
        self.members.values().flat_map(|member| member.topics(&self.protocol_type)).collect()
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::new(0, true);
        out.put((FORMAT, self.generation, &*self.protocol_type, &*self.protocol, &*self.leader));
        out.structs(&self.members, |out, (id, member)| {
            out.put((&**id, member.instance.as_deref(), &*member.client_id, &*member.host));
            out.put((
                member.session.as_millis() as i32,
                member.rebalance.as_millis() as i32,
                member.assignment.clone(),
            ));
            out.structs(&member.protocols, |out, protocol| out.put(protocol.clone()));
        });
        out.into_chunks().concat()
    }

    pub fn decode(bytes: Bytes) -> Parsed<Self> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let mut from = Reader::new(bytes, 0, true);
        let (FORMAT, generation, protocol_type, protocol, leader) = from.get()? else {
            return Err(Malformed("it is of a later format"));
        };
        let members = from.structs(|from| {
            let (id, instance, client_id, host, session, rebalance, assignment) = from.get()?;
            let protocols = from.structs(Reader::get)?;
            Ok((id, Member { instance, client_id, host, session, rebalance, protocols, assignment }))
        })?;
        Ok(Self { generation, protocol_type, protocol, leader, members: members.into_iter().collect() })
    }
}

#[test]
fn stored_metadata_keeps_its_bytes() {
    let member = Member {
        instance: Some("i".into()),
        client_id: "c".into(),
        host: "h".into(),
        session: Duration::from_millis(3),
        rebalance: Duration::from_millis(4),
        protocols: vec![("p".into(), "w".into())],
        assignment: "a".into(),
    };
    let members = [("m".to_owned(), member)].into();
    let metadata =
        GroupMetadata { generation: 2, protocol_type: "t".into(), protocol: "p".into(), leader: "m".into(), members };
    let stored = "01 00000002 0274 0270 026d 02 026d 0269 0263 0268 00000003 00000004 0261 02 0270 0277 00 00";
    assert_eq!(hex::encode(metadata.encode()), stored.replace(' ', ""));
    assert_eq!(GroupMetadata::decode(metadata.encode().into()), Ok(metadata));
}
