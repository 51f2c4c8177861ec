//! Finds one field of a multipart form (RFC 7578).

use memchr::memmem::{self, Finder};
use mime_guess::Mime;

use super::{MAX_VALUE_BYTES, Scanned, Value};

/// A part whose head is longer than this is not looked at.
const MAX_HEAD_BYTES: usize = 1024;

pub(in crate::http) struct FormScanner {
    name: &'static str,
    delimiter: Finder<'static>,
    /// No delimiter that has yet to be found starts before this.
    position: usize,
    part_start: usize,
}

impl FormScanner {
    pub(super) fn new(boundary: &str, name: &'static str) -> Self {
        let delimiter = Finder::new(&format!("\r\n--{boundary}")).into_owned();
        Self { name, delimiter, position: 0, part_start: 0 }
    }

    /// The first delimiter usually has no line end before it, and is then read as a line of the first part's head.
    pub(super) fn scan(&mut self, body: &[u8]) -> Scanned {
        let length = self.delimiter.needle().len();
        while let Some(offset) = self.delimiter.find(&body[self.position..]) {
            let end = self.position + offset;
            if let Some(value) = self.value_of(&body[self.part_start..end]) {
                let value = &value[..value.len().min(MAX_VALUE_BYTES)];
                return Scanned::Found(Value::Text(String::from_utf8_lossy(value).into()));
            }
            self.part_start = end + length;
            self.position = self.part_start;
        }
        self.position = self.position.max(body.len().saturating_sub(length));
        Scanned::NeedsMore
    }

    /// Returns the content of a part that is the wanted field, and not a file.
    fn value_of<'a>(&self, part: &'a [u8]) -> Option<&'a [u8]> {
        let head_length = memmem::find(&part[..part.len().min(MAX_HEAD_BYTES)], b"\r\n\r\n")?;
        let head = str::from_utf8(&part[..head_length]).ok()?;
        let mut fields = head.lines().filter_map(|line| line.split_once(':'));
        let (_, disposition) = fields.find(|(name, _)| name.eq_ignore_ascii_case("content-disposition"))?;
        // A disposition's parameters have the syntax of a media type's.
        let disposition = format!("disposition/{}", disposition.trim()).parse::<Mime>().ok()?;
        let is_file = disposition.params().any(|(key, _)| key == "filename" || key == "filename*");
        (disposition.get_param("name")?.as_str() == self.name && !is_file).then(|| &part[head_length + 4..])
    }
}
