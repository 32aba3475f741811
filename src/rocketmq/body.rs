//! Bodies as structs, in the JSON that RocketMQ writes.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Command;
use crate::log::{Escaped, beginning};

impl Command {
    /// Reads a JSON body. Numbers may stand as keys without quotes, as Java writes them in routes.
    ///
    /// ```
    /// # use std::collections::BTreeMap;
    /// # use ringwire::rocketmq::Command;
    /// # fn main() -> std::io::Result<()> {
    /// let reply = Command::new(0).with_body(r#"{0:"a:10911", -1 :"\"{2:","3":"c"}"#);
    /// let brokers: BTreeMap<i64, String> = reply.body_as()?;
    /// let again = Command::new(0).with_body_from(&brokers)?;
    /// assert_eq!(again.body(), br#"{"-1":"\"{2:","0":"a:10911","3":"c"}"#);
    /// assert!(reply.body_as::<Vec<i64>>().is_err());
    /// # Ok(()) }
    /// ```
    pub fn body_as<T: DeserializeOwned>(&self) -> io::Result<T> {
        serde_json::from_slice(&quote_number_keys(self.body())).map_err(|error| {
            let cause = beginning(Escaped(without_value(error.to_string())), 200);
            let text = format!("the body cannot be read: {cause}");
            io::Error::new(io::ErrorKind::InvalidData, text)
        })
    }

    /// Replaces the body with `value` in standard JSON, where NaN and the infinities are null.
    pub fn with_body_from(self, value: &impl Serialize) -> io::Result<Self> {
        Ok(self.with_body(serde_json::to_vec(value)?))
    }
}

/// serde quotes a string that it did not expect, and that may hold a secret.
fn without_value(mut error: String) -> String {
    if let Some(start) = error.find(": string \"")
        && let Some(len) = error[start..].rfind("\", expected ")
    {
        error.replace_range(start..=start + len, ": a string");
    }
    error
}

fn quote_number_keys(json: &[u8]) -> Vec<u8> {
    let mut quoted = Vec::with_capacity(json.len());
    let (mut in_string, mut escaped) = (false, false);
    for &byte in json {
        if byte == b':' && !in_string {
            quoted.truncate(quoted.trim_ascii_end().len());
            let is_numeric = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'-');
            let digits = quoted.iter().rev().take_while(is_numeric).count();
            if digits > 0 {
                quoted.insert(quoted.len() - digits, b'"');
                quoted.push(b'"');
            }
        }
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        quoted.push(byte);
    }
    quoted
}
