//! Finds one member of a JSON object's top level. serde_json cannot stop and go on, and 32 MiB at once would stall a
//! worker.

use super::{MAX_VALUE_BYTES, Scanned, Value};

/// Each letter of a name can be written as an escape of this many bytes.
const ESCAPE_BYTES: usize = 6;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Default)]
pub(in crate::http) struct JsonScanner {
    name: &'static str,
    /// This can be one past the end of the body so far, after a backslash.
    position: usize,
    depth: usize,
    is_in_string: bool,
    member_start: usize,
    /// The current member has the wanted name, and its value starts here.
    value_start: Option<usize>,
}

impl JsonScanner {
    pub(super) fn new(name: &'static str) -> Self {
        Self { name, ..Self::default() }
    }

    pub(super) fn scan(&mut self, body: &[u8]) -> Scanned {
        while let Some(&byte) = body.get(self.position) {
            if self.is_in_string {
                self.skip_string(body);
                continue;
            }
            match (byte, self.depth) {
                (b'{', 0) => {
                    self.depth = 1;
                    self.member_start = self.position + 1;
                }
                (_, 0) if byte.is_ascii_whitespace() || BYTE_ORDER_MARK.get(self.position) == Some(&byte) => {
                }
                (_, 0) => return Scanned::Absent,
                (b',' | b'}', 1) if let Some(start) = self.value_start => {
                    return Scanned::Found(decode(body[start..self.position].trim_ascii()));
                }
                (b'}' | b']', 1) => return Scanned::Absent,
                (b',', 1) => self.member_start = self.position + 1,
                (b':', 1) => {
                    let name = body[self.member_start..self.position].trim_ascii();
                    self.value_start = self.is_wanted(name).then_some(self.position + 1);
                    self.member_start = self.position + 1;
                }
                (b'"', _) => self.is_in_string = true,
                (b'{' | b'[', _) => self.depth += 1,
                (b'}' | b']', _) => self.depth -= 1,
                _ => {}
            }
            self.position += 1;
        }
        Scanned::NeedsMore
    }

    /// Moves past the string's end, or its next escape, or the rest of the body.
    fn skip_string(&mut self, body: &[u8]) {
        let rest = &body[self.position..];
        let Some(offset) = memchr::memchr2(b'"', b'\\', rest) else {
            self.position = body.len();
            return;
        };
        self.is_in_string = rest[offset] == b'\\';
        self.position += offset + if self.is_in_string { 2 } else { 1 };
    }

    fn is_wanted(&self, quoted: &[u8]) -> bool {
        (self.name.len() + 2..=self.name.len() * ESCAPE_BYTES + 2).contains(&quoted.len())
            && serde_json::from_slice::<String>(quoted).is_ok_and(|name| name == self.name)
    }
}

fn decode(value: &[u8]) -> Value {
    match value {
        b"true" | b"false" => Value::Flag(value == b"true"),
        [b'"', text @ ..] if text.len() > MAX_VALUE_BYTES => {
            Value::Text(String::from_utf8_lossy(&text[..MAX_VALUE_BYTES]).into())
        }
        _ => serde_json::from_slice(value).map_or(Value::Other, Value::Text),
    }
}
