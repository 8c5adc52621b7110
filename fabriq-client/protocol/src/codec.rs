//! Records: the one encoding of everything that is sent or stored.
//!
//! A record is an eight-byte header (kind, version, six zeros) and an rkyv archive. rkyv has no schema evolution, so
//! each kind has its own root type: a new kind disturbs no other, and a changed type takes a new version.

use bytes::Bytes;
use rkyv::{
    Archive, Deserialize, Place, Serialize,
    api::high::{HighSerializer, HighValidator},
    bytecheck::CheckBytes,
    rancor::{Failure, Strategy},
    ser::{Positional, Writer, allocator::ArenaHandle},
    util::AlignedVec,
    vec::{ArchivedVec, VecResolver},
    with::{ArchiveWith, DeserializeWith, SerializeWith},
};

/// Records start at multiples of this, and no archived type needs more.
pub const ALIGNMENT: usize = 8;
const HEADER_BYTES: usize = 8;
/// Most records fit in this.
const FIRST_BYTES: usize = 128;
const SHARED_BYTES_MIN: usize = 4096;

// Any crate in a program can switch rkyv's layout with a feature, which would change our formats unseen.
const _: () = assert!(align_of::<rkyv::Archived<u64>>() == 8, "rkyv's `unaligned` feature breaks fabriq's formats");
const _: () = assert!(size_of::<rkyv::Archived<usize>>() == 4, "fabriq needs rkyv's 32-bit pointers");
const _: rkyv::rend::u32_le = <rkyv::Archived<u32>>::from_native(0);

/// Why bytes are not the record that was expected.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("record kind {kind} version {version} is unknown here; the other side may be another release of fabriq")]
    Unknown { kind: u8, version: u8 },
    #[error("malformed {0}")]
    Malformed(&'static str),
}

/// Bytes being encoded. Long byte strings are not copied in, so they can go out as they are, or be copied just once.
pub struct Buffer {
    own: AlignedVec,
    /// Each with its place among the own bytes.
    shared: Vec<(usize, Bytes)>,
    shared_bytes: usize,
}

/// The place of a length that is not known yet.
#[derive(Clone, Copy)]
pub struct Blank {
    own: usize,
    end: usize,
}

impl Default for Buffer {
    fn default() -> Self {
        Self { own: AlignedVec::with_capacity(FIRST_BYTES), shared: Vec::new(), shared_bytes: 0 }
    }
}

impl Buffer {
    pub fn put(&mut self, bytes: &[u8]) {
        self.own.extend_from_slice(bytes);
    }

    fn share(&mut self, bytes: &Bytes) {
        if bytes.len() < SHARED_BYTES_MIN {
            return self.put(bytes);
        }
        self.shared.push((self.own.len(), bytes.clone()));
        self.shared_bytes += bytes.len();
    }

    /// Pads with zeros up to where the next record may start.
    pub fn align(&mut self) {
        self.put(&[0; ALIGNMENT][..self.position().wrapping_neg() % ALIGNMENT]);
    }

    pub fn position(&self) -> usize {
        self.own.len() + self.shared_bytes
    }

    /// Puts a header whose first four bytes are for [`Self::fill_in`].
    pub fn put_header(&mut self, header: &[u8]) -> Blank {
        let own = self.own.len();
        self.put(header);
        Blank { own, end: self.position() }
    }

    /// Gives a header the length of all that follows it.
    pub fn fill_in(&mut self, Blank { own, end }: Blank) {
        let length = (self.position() - end) as u32;
        self.own[own..own + 4].copy_from_slice(&length.to_le_bytes());
    }

    /// Whether it has copied in all of its bytes.
    pub fn is_one_piece(&self) -> bool {
        self.shared.is_empty()
    }

    /// The bytes, in pieces.
    pub fn into_chunks(self) -> Vec<Bytes> {
        let own = Bytes::from_owner(self.own);
        let mut done = 0;
        let mut chunks = Vec::with_capacity(2 * self.shared.len() + 1);
        for (at, shared) in self.shared {
            chunks.extend([own.slice(done..at), shared]);
            done = at;
        }
        chunks.push(own.slice(done..));
        chunks.retain(|chunk| !chunk.is_empty());
        chunks
    }

    /// The bytes, aligned so that they can be decoded in place.
    pub fn freeze(self) -> Bytes {
        if self.is_one_piece() {
            return Bytes::from_owner(self.own);
        }
        let mut whole = AlignedVec::<16>::with_capacity(self.position());
        self.into_chunks().iter().for_each(|chunk| whole.extend_from_slice(chunk));
        Bytes::from_owner(whole)
    }
}

impl Positional for Buffer {
    fn pos(&self) -> usize {
        self.position()
    }
}

impl Writer<Failure> for Buffer {
    fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.put(bytes);
        Ok(())
    }
}

type Encoder<'a, 'b> = HighSerializer<&'b mut Buffer, ArenaHandle<'a>, Failure>;

/// A value, or one of a family of values, that is sent or stored.
pub trait Record: Sized {
    /// Appends the record. The buffer must be aligned.
    fn write(&self, buffer: &mut Buffer);

    /// Validates and decodes exactly one record. Its byte strings share `bytes` where that is aligned.
    fn decode(bytes: &Bytes) -> Result<Self, DecodeError>;

    fn encode(&self) -> Bytes {
        let mut buffer = Buffer::default();
        self.write(&mut buffer);
        buffer.freeze()
    }
}

/// Implements [`Record`] for types with fixed kinds, and with `enum`, also for a family of them. A record has version 1
/// unless it says otherwise, as in `1 version 2 => Hello`.
#[macro_export]
macro_rules! records {
    ($(#[$meta:meta])* $vis:vis enum $family:ident {
        $($kind:literal $(version $version:literal)? => $name:ident),+ $(,)?
    }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, PartialEq)]
        $vis enum $family { $($name($name)),+ }

        $crate::records! { $($kind $(version $version)? => $name),+ }

        $(impl From<$name> for $family {
            fn from(record: $name) -> Self {
                Self::$name(record)
            }
        }

        impl TryFrom<$family> for $name {
            type Error = $family;
            fn try_from(record: $family) -> Result<Self, $family> {
                match record {
                    $family::$name(record) => Ok(record),
                    other => Err(other),
                }
            }
        })+

        impl $crate::codec::Record for $family {
            fn write(&self, buffer: &mut $crate::codec::Buffer) {
                match self { $(Self::$name(record) => record.write(buffer)),+ }
            }

            fn decode(bytes: &::bytes::Bytes) -> Result<Self, $crate::codec::DecodeError> {
                match bytes.first() {
                    $(Some($kind) => $name::decode(bytes).map(Self::$name),)+
                    _ => Err($crate::codec::unknown(bytes)),
                }
            }
        }
    };
    ($($kind:literal $(version $version:literal)? => $name:ident),+ $(,)?) => {
        $(impl $crate::codec::Record for $name {
            fn write(&self, buffer: &mut $crate::codec::Buffer) {
                $crate::codec::write([$kind, [$($version,)? 1][0]], self, buffer)
            }

            fn decode(bytes: &::bytes::Bytes) -> Result<Self, $crate::codec::DecodeError> {
                $crate::codec::read([$kind, [$($version,)? 1][0]], bytes)
            }
        })+
    };
}

/// Gives each type the derives that a record or a part of one needs.
#[macro_export]
macro_rules! archived {
    ($($item:item)+) => {
        $(#[derive(Debug, Clone, PartialEq, ::rkyv::Archive, ::rkyv::Serialize, ::rkyv::Deserialize)] $item)+
    };
}

#[doc(hidden)]
pub fn write<T>([kind, version]: [u8; 2], record: &T, buffer: &mut Buffer)
where
    T: for<'a, 'b> Serialize<Encoder<'a, 'b>>,
{
    debug_assert!(buffer.position().is_multiple_of(ALIGNMENT));
    buffer.put(&[kind, version, 0, 0, 0, 0, 0, 0]);
    rkyv::api::high::to_bytes_in(record, buffer).expect("records are far below rkyv's 2 GiB limit");
}

#[doc(hidden)]
pub fn read<T>(kind_and_version: [u8; 2], bytes: &Bytes) -> Result<T, DecodeError>
where
    T: Archive,
    T::Archived: for<'a> CheckBytes<HighValidator<'a, Failure>> + Deserialize<T, Strategy<Source, Failure>>,
{
    if !bytes.starts_with(&kind_and_version) || bytes.len() < HEADER_BYTES {
        return Err(unknown(bytes));
    }
    let body = bytes.slice(HEADER_BYTES..);
    let body = if body.as_ptr().addr().is_multiple_of(ALIGNMENT) && !body.is_empty() {
        body
    } else {
        let mut copy = AlignedVec::<16>::with_capacity(body.len());
        copy.extend_from_slice(&body);
        Bytes::from_owner(copy)
    };
    rkyv::access::<T::Archived, Failure>(&body)
        .and_then(|archived| rkyv::api::deserialize_using(archived, &mut Source(body.clone())))
        .map_err(|_| DecodeError::Malformed("record"))
}

#[doc(hidden)]
pub fn unknown(bytes: &[u8]) -> DecodeError {
    match *bytes {
        [kind, version, ..] if bytes.len() >= HEADER_BYTES => DecodeError::Unknown { kind, version },
        _ => DecodeError::Malformed("record header"),
    }
}

/// The buffer that a record is being decoded from.
#[doc(hidden)]
pub struct Source(Bytes);

/// Archives a [`Bytes`] field so that encoding and decoding share it and copy nothing.
pub struct Shared;

impl ArchiveWith<Bytes> for Shared {
    type Archived = ArchivedVec<u8>;
    type Resolver = VecResolver;

    fn resolve_with(field: &Bytes, resolver: VecResolver, out: Place<Self::Archived>) {
        ArchivedVec::resolve_from_slice(field, resolver, out);
    }
}

impl SerializeWith<Bytes, Encoder<'_, '_>> for Shared {
    fn serialize_with(field: &Bytes, encoder: &mut Encoder) -> Result<VecResolver, Failure> {
        // These bytes are often a record themselves, which decodes in place only if aligned.
        encoder.writer.align();
        let start = encoder.writer.position();
        encoder.writer.share(field);
        Ok(VecResolver::from_pos(start))
    }
}

impl DeserializeWith<ArchivedVec<u8>, Bytes, Strategy<Source, Failure>> for Shared {
    fn deserialize_with(field: &ArchivedVec<u8>, source: &mut Strategy<Source, Failure>) -> Result<Bytes, Failure> {
        Ok(source.0.slice_ref(field.as_slice()))
    }
}
