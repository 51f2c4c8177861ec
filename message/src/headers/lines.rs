//! HTTP/1 headers, kept as the lines that are written again. That costs far less than hashing each into a map.

use std::{cell::Cell, ops::Range};

use http::{HeaderMap, HeaderName, HeaderValue};

/// This leaves room for the headers that a gateway adds.
const SPARE_BYTES: usize = 192;
const SPARE_LINES: usize = 4;
/// Buffers are used again only up to this size, because a held request keeps whichever it gets.
const MAX_REUSED_BYTES: usize = 1024;

thread_local! {
    /// A response's lines are dropped right after they were made, so the next can have memory that is still in the
    /// processor's cache.
    static DROPPED: Cell<(Vec<u8>, Vec<Place>)> = const { Cell::new((Vec::new(), Vec::new())) };
}

#[derive(Clone, Debug)]
pub(crate) struct Lines {
    /// Each line is preceded by its name in lower case, so that finding it needs no folding of case.
    text: Vec<u8>,
    places: Vec<Place>,
}

/// A head's limit keeps these numbers within 32 bits.
#[derive(Clone, Copy, Debug)]
struct Place {
    start: u32,
    name_length: u32,
    end: u32,
}

impl Place {
    fn name(self) -> Range<usize> {
        self.start as usize..(self.start + self.name_length) as usize
    }

    fn line(self) -> Range<usize> {
        self.name().end..self.end as usize
    }

    fn value(self) -> Range<usize> {
        self.line().start + self.name_length as usize + ": ".len()..self.end as usize - "\r\n".len()
    }
}

impl Lines {
    pub(crate) fn new(parsed: &[httparse::Header<'_>]) -> Self {
        let bytes: usize = parsed.iter().map(|header| 2 * header.name.len() + header.value.len() + 4).sum();
        let (mut text, mut places) = DROPPED.take();
        text.clear();
        text.reserve_exact(bytes + SPARE_BYTES);
        places.clear();
        places.reserve_exact(parsed.len() + SPARE_LINES);
        let mut lines = Self { text, places };
        for header in parsed {
            let place = lines.write(header.name.as_bytes(), header.value, write_line);
            lines.places.push(place);
        }
        lines
    }

    fn write(&mut self, name: &[u8], value: &[u8], write: impl Fn(&mut Vec<u8>, &[u8], &[u8])) -> Place {
        let start = self.text.len() as u32;
        self.text.extend(name.iter().map(u8::to_ascii_lowercase));
        write(&mut self.text, name, value);
        Place { start, name_length: name.len() as u32, end: self.text.len() as u32 }
    }

    /// Replaces the line ends within values by spaces, as RFC 9112, section 5.2, asks of a proxy.
    pub(crate) fn unfold(&mut self) {
        for place in &self.places {
            for byte in self.text[place.value()].iter_mut().filter(|byte| matches!(byte, b'\r' | b'\n')) {
                *byte = b' ';
            }
        }
    }

    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.places.iter().map(|place| (&self.text[place.name()], &self.text[place.value()]))
    }

    /// Returns each name in lower case, with its whole line as that is written.
    pub(crate) fn whole(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.places.iter().map(|place| (&self.text[place.name()], &self.text[place.line()]))
    }

    /// Returns a number of bytes that is enough for writing the lines.
    pub(crate) fn most_bytes(&self) -> usize {
        self.text.len()
    }

    #[inline]
    fn is_named(&self, place: Place, name: &[u8]) -> bool {
        place.name_length as usize == name.len() && self.text[place.name()] == *name
    }

    #[inline]
    pub(super) fn values<'a, 'name>(
        &'a self,
        name: &'name [u8],
    ) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a, 'name> {
        self.places.iter().filter(|place| self.is_named(**place, name)).map(|place| &self.text[place.value()])
    }

    pub(super) fn append(&mut self, name: &[u8], value: &[u8]) {
        let place = self.write(name, value, write_title_case_line);
        self.places.push(place);
    }

    pub(super) fn insert(&mut self, name: &[u8], value: &[u8]) {
        let Some(first) = self.places.iter().position(|place| self.is_named(*place, name)) else {
            return self.append(name, value);
        };
        let spelling = self.text[self.places[first].line()][..name.len()].to_vec();
        self.remove_where(|other| other == name);
        let place = self.write(&spelling, value, write_line);
        self.places.insert(first, place);
    }

    pub(super) fn remove_where(&mut self, is_unwanted: impl Fn(&[u8]) -> bool) {
        self.places.retain(|place| !is_unwanted(&self.text[place.name()]));
    }

    /// Each value is copied by itself, because h2 keeps some in its table, where one must not keep the rest alive.
    pub(crate) fn to_map(&self) -> HeaderMap {
        let mut map = HeaderMap::with_capacity(self.places.len());
        for (name, value) in self.iter() {
            // The parser accepts only what a map can hold.
            if let (Ok(name), Ok(value)) = (HeaderName::from_bytes(name), HeaderValue::from_bytes(value)) {
                map.append(name, value);
            }
        }
        map
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        if self.text.capacity() <= MAX_REUSED_BYTES {
            let buffers = (std::mem::take(&mut self.text), std::mem::take(&mut self.places));
            // A thread that is ending needs no buffers.
            let _ = DROPPED.try_with(|dropped| dropped.set(buffers));
        }
    }
}

pub(crate) fn write_line(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    out.extend_from_slice(name);
    out.extend_from_slice(b": ");
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}

/// Writes a line whose name has no spelling of its own, in the one that careless HTTP/1 peers expect.
pub(crate) fn write_title_case_line(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    let start = out.len();
    write_line(out, name, value);
    let mut previous = b'-';
    for byte in &mut out[start..start + name.len()] {
        if std::mem::replace(&mut previous, *byte) == b'-' {
            byte.make_ascii_uppercase();
        }
    }
}
