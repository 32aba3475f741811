//! The one way in which our JSON differs from that of `serde_json`. The fuzzer uses this file too.

/// Escapes the control characters inside strings, which we accept and `serde_json` does not.
pub fn strict(json: &str) -> String {
    let (mut strict, mut in_string, mut escaped) = (String::new(), false, false);
    for character in json.chars() {
        match character {
            ..' ' if in_string && !escaped => strict += &format!("\\u{:04x}", character as u32),
            _ => strict.push(character),
        }
        in_string ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
    }
    strict
}
