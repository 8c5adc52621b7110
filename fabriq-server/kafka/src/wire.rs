//! Kafka's encoding of fields. A version that is *flexible* has lengths as varints, and tagged fields after each structure.
//!
//! Nothing is reserved on a sender's word: an array grows only as its elements are read.

use std::time::Duration;

use bytes::{Buf, Bytes};

/// In all the arrays of one request.
const ELEMENTS_MAX: usize = 100_000;
/// Longer byte strings go out without being copied.
const SHARED_FROM_BYTES: usize = 4096;

/// Why a request cannot be read. Its connection is closed.
#[derive(Debug, PartialEq)]
pub struct Malformed(pub &'static str);

pub type Parsed<T> = Result<T, Malformed>;
/// Something for each of some partitions of each of some topics.
pub type ByTopic<T> = Vec<(String, Vec<T>)>;

const CUT_SHORT: Malformed = Malformed("it is cut short");
const NULL: Malformed = Malformed("it has a null where none may be");

pub struct Reader {
    rest: Bytes,
    pub version: i16,
    pub is_flexible: bool,
    elements_left: usize,
}

pub trait Get: Sized {
    fn get(from: &mut Reader) -> Parsed<Self>;
}

impl Reader {
    pub fn new(bytes: Bytes, version: i16, is_flexible: bool) -> Self {
        Self { rest: bytes, version, is_flexible, elements_left: ELEMENTS_MAX }
    }

    pub fn get<T: Get>(&mut self) -> Parsed<T> {
        T::get(self)
    }

    /// A field that came with this version.
    pub fn since<T: Get>(&mut self, version: i16) -> Parsed<Option<T>> {
        (self.version >= version).then(|| self.get()).transpose()
    }

    fn take(&mut self, bytes: usize) -> Parsed<Bytes> {
        (bytes <= self.rest.len()).then(|| self.rest.split_to(bytes)).ok_or(CUT_SHORT)
    }

    fn varint(&mut self) -> Parsed<usize> {
        let mut number = 0;
        for shift in (0..35).step_by(7) {
            let byte = self.rest.try_get_u8().map_err(|_| CUT_SHORT)?;
            number |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Malformed("it has a varint of over five bytes"))
    }

    /// `None` is null.
    fn length<Fixed: Get + TryInto<usize>>(&mut self) -> Parsed<Option<usize>> {
        Ok(if self.is_flexible { self.varint()?.checked_sub(1) } else { self.get::<Fixed>()?.try_into().ok() })
    }

    fn count(&mut self, elements: usize) -> Parsed<std::ops::Range<usize>> {
        let left = self.elements_left.checked_sub(elements);
        self.elements_left = left.ok_or(Malformed("its arrays have over 100,000 elements"))?;
        Ok(0..elements)
    }

    pub fn skip_tags(&mut self) -> Parsed<()> {
        let tags = if self.is_flexible { self.varint()? } else { 0 };
        for _ in self.count(tags)? {
            let (_tag, bytes) = (self.varint()?, self.varint()?);
            self.take(bytes)?;
        }
        Ok(())
    }

    fn elements<T>(&mut self, mut element: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Option<Vec<T>>> {
        let Some(count) = self.length::<i32>()? else { return Ok(None) };
        self.count(count)?.map(|_| element(self)).collect::<Parsed<_>>().map(Some)
    }

    pub fn nullable_structs<T>(&mut self, mut fields: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Option<Vec<T>>> {
        self.elements(|from| fields(from).and_then(|element| from.skip_tags().map(|()| element)))
    }

    pub fn structs<T>(&mut self, fields: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.nullable_structs(fields).map(Option::unwrap_or_default)
    }

    pub fn by_topic<T>(&mut self, mut partition: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<ByTopic<T>> {
        self.structs(|from| Ok((from.get()?, from.structs(&mut partition)?)))
    }
}

pub struct Writer {
    chunks: Vec<Bytes>,
    last: Vec<u8>,
    pub version: i16,
    is_flexible: bool,
}

pub trait Put {
    fn put(self, out: &mut Writer);
}

/// A field that came with this version.
pub struct Since<T>(pub i16, pub T);

/// An array of numbers or strings.
pub struct Each<I>(pub I);

/// How long the client is asked to hold back, which is never.
pub const NO_THROTTLE: i32 = 0;
/// What a client may do with something is not told.
pub const NO_OPERATIONS: i32 = i32::MIN;
pub const NO_TEXT: Option<&str> = None;
pub const NO_ELEMENTS: Each<[i32; 0]> = Each([]);

impl Writer {
    pub fn new(version: i16, is_flexible: bool) -> Self {
        Self { chunks: Vec::new(), last: Vec::new(), version, is_flexible }
    }

    pub fn put(&mut self, fields: impl Put) {
        fields.put(self);
    }

    /// `None` is null.
    fn length(&mut self, length: Option<usize>, fixed_bytes: usize) {
        if !self.is_flexible {
            return self.last.extend(&length.map_or(-1, |length| length as i32).to_be_bytes()[4 - fixed_bytes..]);
        }
        let mut number = length.map_or(0, |length| length + 1);
        while number >= 0x80 {
            self.last.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.last.push(number as u8);
    }

    pub fn no_tags(&mut self) {
        self.last.extend(self.is_flexible.then_some(0));
    }

    pub fn structs<T>(
        &mut self,
        elements: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        mut fields: impl FnMut(&mut Self, T),
    ) {
        let elements = elements.into_iter();
        self.length(Some(elements.len()), 4);
        for element in elements {
            fields(self, element);
            self.no_tags();
        }
    }

    pub fn by_topic<T>(&mut self, topics: ByTopic<T>, mut partition: impl FnMut(&mut Self, T)) {
        self.structs(topics, |out, (name, partitions)| {
            out.put(name);
            out.structs(partitions, &mut partition);
        });
    }

    pub fn into_chunks(mut self) -> Vec<Bytes> {
        self.chunks.push(self.last.into());
        self.chunks
    }

    /// All that was written, with its length in the first four bytes, which were left for it.
    pub fn into_frame(self) -> Vec<Bytes> {
        let mut chunks = self.into_chunks();
        let length = chunks.iter().map(Bytes::len).sum::<usize>() - 4;
        let mut first = Vec::from(std::mem::take(&mut chunks[0]));
        first[..4].copy_from_slice(&(length as u32).to_be_bytes());
        chunks[0] = first.into();
        chunks
    }
}

macro_rules! numbers {
    ($($number:ty)+) => {$(
        impl Get for $number {
            fn get(from: &mut Reader) -> Parsed<Self> {
                let number = Self::from_be_bytes(*from.rest.first_chunk().ok_or(CUT_SHORT)?);
                from.rest.advance(size_of::<Self>());
                Ok(number)
            }
        }

        impl Put for $number {
            fn put(self, out: &mut Writer) {
                out.last.extend(self.to_be_bytes());
            }
        }
    )+};
}

numbers!(i8 i16 i32 i64 u128);

/// A tuple is its fields, one after another.
macro_rules! tuples {
    () => {};
    ($first:ident $($field:ident)*) => {
        impl<$first: Get, $($field: Get),*> Get for ($first, $($field),*) {
            fn get(from: &mut Reader) -> Parsed<Self> {
                Ok((from.get()?, $(from.get::<$field>()?),*))
            }
        }

        impl<$first: Put, $($field: Put),*> Put for ($first, $($field),*) {
            #[expect(non_snake_case, reason = "each field is named after its type")]
            fn put(self, out: &mut Writer) {
                let ($first, $($field),*) = self;
                out.put($first);
                $(out.put($field);)*
            }
        }

        tuples!($($field)*);
    };
}

tuples!(A B C D E F G);

impl Get for bool {
    fn get(from: &mut Reader) -> Parsed<Self> {
        Ok(from.get::<i8>()? != 0)
    }
}

/// Milliseconds. Less than none counts as none.
impl Get for Duration {
    fn get(from: &mut Reader) -> Parsed<Self> {
        Ok(Self::from_millis(from.get::<i32>()?.max(0) as u64))
    }
}

impl Get for Option<String> {
    fn get(from: &mut Reader) -> Parsed<Self> {
        let Some(length) = from.length::<i16>()? else { return Ok(None) };
        i16::try_from(length).map_err(|_| Malformed("it has a string of over 32,767 bytes"))?;
        String::from_utf8(from.take(length)?.to_vec())
            .map(Some)
            .map_err(|_| Malformed("it has a string that is not UTF-8"))
    }
}

impl Get for String {
    fn get(from: &mut Reader) -> Parsed<Self> {
        from.get::<Option<Self>>()?.ok_or(NULL)
    }
}

/// Null counts as empty.
impl Get for Bytes {
    fn get(from: &mut Reader) -> Parsed<Self> {
        let length = from.length::<i32>()?;
        from.take(length.unwrap_or(0))
    }
}

/// An array of numbers or strings. Null counts as empty.
impl<T: Get> Get for Vec<T> {
    fn get(from: &mut Reader) -> Parsed<Self> {
        from.elements(T::get).map(Option::unwrap_or_default)
    }
}

impl Put for bool {
    fn put(self, out: &mut Writer) {
        out.put(i8::from(self));
    }
}

/// A text that is too long for the encoding is cut.
impl Put for Option<&str> {
    fn put(self, out: &mut Writer) {
        let text = self.map(|text| &text[..text.floor_char_boundary(i16::MAX as usize)]);
        out.length(text.map(str::len), 2);
        out.last.extend(text.unwrap_or_default().as_bytes());
    }
}

impl Put for &str {
    fn put(self, out: &mut Writer) {
        out.put(Some(self));
    }
}

impl Put for String {
    fn put(self, out: &mut Writer) {
        out.put(self.as_str());
    }
}

impl Put for Bytes {
    fn put(self, out: &mut Writer) {
        out.length(Some(self.len()), 4);
        if self.len() < SHARED_FROM_BYTES {
            return out.last.extend_from_slice(&self);
        }
        out.chunks.extend([std::mem::take(&mut out.last).into(), self]);
    }
}

impl<T: Put> Put for Since<T> {
    fn put(self, out: &mut Writer) {
        if out.version >= self.0 {
            out.put(self.1);
        }
    }
}

impl<I: IntoIterator<Item: Put, IntoIter: ExactSizeIterator>> Put for Each<I> {
    fn put(self, out: &mut Writer) {
        let elements = self.0.into_iter();
        out.length(Some(elements.len()), 4);
        elements.for_each(|element| out.put(element));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_have_the_bytes_that_kafka_gives_them() {
        for (is_flexible, expected) in
            [(false, "00000001 000174 00000001 00000007 ffff 0000000162"), (true, "02 0274 02 00000007 00 0262 00 00")]
        {
            let mut out = Writer::new(1, is_flexible);
            out.by_topic(vec![("t".to_owned(), vec![7])], |out, number: i32| {
                out.put((number, NO_TEXT, Since(2, true), Bytes::from("b")));
            });
            let bytes = out.into_chunks().concat();
            assert_eq!(hex::encode(&bytes), expected.replace(' ', ""));
            let read = Reader::new(bytes.into(), 1, is_flexible).by_topic(Reader::get::<(i32, Option<String>, Bytes)>);
            assert_eq!(read, Ok(vec![("t".to_owned(), vec![(7, None, "b".into())])]));
        }
    }

    #[test]
    fn a_count_that_the_bytes_do_not_back_is_refused() {
        let read = |count: i32| Reader::new(count.to_be_bytes().to_vec().into(), 0, false).get::<Vec<i64>>();
        assert_eq!(read(1000), Err(CUT_SHORT));
        assert!(read(i32::MAX).unwrap_err().0.contains("100,000 elements"));
    }
}
